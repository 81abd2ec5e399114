//! Lays a document out in its columns.
//!
//! Invariant: each element of the document is either one column's value or is in `_rest`, with its
//! very bytes. A column's null means that its field is not there, so a field's null is in `_rest`.

use bumpalo::collections::Vec as ArenaVec;
use rowtide_client_mongodb::bson::{self, Element, Elements, kind};
use rowtide_model::{Arena, Result, Value, seek};

use super::kind::{Column, Kind};
use super::learn::{self, WIDEST};

pub struct Fitter<'a> {
    pub arena: &'a Arena,
    /// Whether the collection has room for another column.
    pub has_room: bool,
    /// As [`learn::Room::nests`].
    pub nests: bool,
    /// Set on meeting a value that more or wider columns might hold.
    pub may_grow: bool,
}

impl<'a> Fitter<'a> {
    /// The key, a value for each column, and the rest. `is_key` is asked about `_id`, which a
    /// pipeline may have changed.
    #[inline]
    pub fn row(
        &mut self,
        (key, document): (Value<'a>, &'a [u8]),
        columns: &[Column],
        is_key: impl FnOnce(Element<'a>) -> Result<bool>,
    ) -> Result<&'a [Value<'a>]> {
        let row = (self.arena).alloc_slice_fill_copy(columns.len() + 2, Value::Null);
        row[0] = key;
        let id = match Elements::named(document, "_id")? {
            Some(id) if is_key(id)? => Some(id.name.as_ptr()),
            _ => None,
        };
        let is_other = |it: &Result<Element>| !matches!(it, Ok(it) if id == Some(it.name.as_ptr()));
        let elements = Elements::of(document)?.filter(is_other);
        self.fill(elements, columns, &mut row[1..], true)?;
        Ok(row)
    }

    #[inline]
    fn fill(
        &mut self,
        elements: impl Iterator<Item = Result<Element<'a>>>,
        columns: &[Column],
        values: &mut [Value<'a>],
        is_row: bool,
    ) -> Result<()> {
        let (mut rest, mut next) = (ArenaVec::new_in(self.arena), 0);
        for element in elements {
            let element = element?;
            match seek(columns, &mut next, |it| it.name.as_bytes() == element.name) {
                Some(place) => {
                    if matches!(values[place], Value::Null)
                        && let Some(value) = self.value(&columns[place].kind, element)?
                    {
                        values[place] = value;
                        continue;
                    }
                }
                None if self.has_room && columns.len() < WIDEST && !self.may_grow => {
                    self.may_grow = self.may_get_column(element, columns, is_row)?;
                }
                None => {}
            }
            if rest.is_empty() {
                rest.extend_from_slice_copy(&[0; 4]);
            }
            rest.extend_from_slices_copy(&[&[element.kind], element.name, &[0], element.bytes]);
        }
        if !rest.is_empty() {
            rest.push(0);
            let size = rest.len() as u32;
            rest[..4].copy_from_slice(&size.to_le_bytes());
            values[columns.len()] = Value::Wire(&bson::CODEC, rest.into_bump_slice());
        }
        Ok(())
    }

    /// Spares the usual fields that never get one a try in every document.
    fn may_get_column(&self, field: Element<'a>, columns: &[Column], is_row: bool) -> Result<bool> {
        let name = str::from_utf8(field.name).unwrap_or_default();
        let is_untyped_list = self.nests && field.kind == kind::ARRAY && field.bytes.len() == 5;
        Ok(Kind::of(field, self.arena)?.is_some()
            && !is_untyped_list
            && learn::is_allowed(name, is_row)
            && !(columns.iter()).any(|column| column.name.eq_ignore_ascii_case(name)))
    }

    #[inline]
    fn value(&mut self, kind: &Kind, element: Element<'a>) -> Result<Option<Value<'a>>> {
        match (kind, element.kind) {
            (Kind::Record(columns), kind::DOCUMENT) => self.record(columns, element).map(Some),
            (Kind::List(item), kind::ARRAY) => self.list(item, element),
            _ => {
                let value = kind.value(element, self.arena)?;
                if value.is_none() && matches!(kind, Kind::Int) {
                    self.may_grow |= matches!(element.kind, kind::INT64 | kind::DOUBLE);
                }
                Ok(value)
            }
        }
    }

    fn record(&mut self, columns: &[Column], document: Element<'a>) -> Result<Value<'a>> {
        let values = (self.arena).alloc_slice_fill_copy(columns.len() + 1, Value::Null);
        self.fill(Elements::of(document.bytes)?, columns, values, false)?;
        Ok(Value::Struct(values))
    }

    /// `None` unless every item fits.
    fn list(&mut self, kind: &Kind, array: Element<'a>) -> Result<Option<Value<'a>>> {
        let mut items = ArenaVec::new_in(self.arena);
        for item in Elements::of(array.bytes)? {
            let item = item?;
            items.push(match self.value(kind, item)? {
                Some(value) => value,
                None if item.kind == kind::NULL => Value::Null,
                None => return Ok(None),
            });
        }
        Ok(Some(Value::List(items.into_bump_slice())))
    }
}
