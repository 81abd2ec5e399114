//! The table for records with certain key fields and row fields, and how their values fill it.
//!
//! The columns are the row's fields, and then the key's fields that the row lacks. A row in which
//! nothing has to change is passed on as the slice that it is.

use rowtide_model::{Arena, Basis, Context, Envelope, Error, Field, Result, Table, Type, Value};
use rowtide_schemas::json;

use super::logical::{self, Conversion};
use super::placeholder::Placeholder;
use super::{Row, SCALAR};
use crate::content::{Named, unlike_rows};
use crate::rows::{KAFKA, is_same_column};

/// The column for a key that is a single value.
const ID: &str = "id";

rowtide_model::choice! {
    /// Whose conventions a record follows.
    pub(super) enum Writer {
        Rowtide = "rowtide",
        Debezium = "debezium",
        Flat = "flat",
        Tombstone = "tombstone",
    }
}

/// What a record tells of its table, besides fields.
pub(super) struct Outline<'a> {
    pub topic: &'a str,
    pub name: Named<'a>,
    pub system: &'a str,
    pub writer: Writer,
    pub basis: Basis,
}

pub(super) struct Plan {
    pub envelope: Envelope,
    pub writer: Writer,
    /// For each field of the row.
    conversions: Vec<Option<Conversion>>,
    /// The fields that need a look in every row.
    converted: Vec<usize>,
    may_be_placeholders: Vec<usize>,
    key: Vec<KeyPart>,
    /// Whether a flat record's key and value must agree where they share a field.
    checks_key: bool,
}

struct KeyPart {
    column: usize,
    /// Its place in the record's key, unless only the row has it.
    member: Option<usize>,
    conversion: Option<Conversion>,
}

impl Plan {
    /// `chosen` is `pk.fields`.
    pub fn new(
        outline: &Outline<'_>,
        key: &[Field],
        row: &[Field],
        chosen: &[String],
    ) -> Result<Self> {
        let is_flat = matches!(outline.writer, Writer::Flat | Writer::Tombstone);
        let chosen = if is_flat { chosen } else { &[] };
        let column_for = |field| logical::column(field, outline);
        let (mut columns, conversions): (Vec<_>, Vec<_>) = row.iter().map(column_for).unzip();

        let is_scalar = matches!(key, [only] if *only.name == *SCALAR);
        let id = row
            .iter()
            .map(|field| &*field.name)
            .filter(|name| name.eq_ignore_ascii_case(ID));
        let mut names: Vec<&str> = match chosen {
            [] if is_scalar => vec![id.max().unwrap_or(ID)],
            [] => key.iter().map(|field| &*field.name).collect(),
            _ => chosen.iter().map(String::as_str).collect(),
        };
        let member_of = |name: &str| match is_scalar {
            true => (chosen.len() <= 1).then_some(0),
            false => key
                .iter()
                .position(|field| is_same_column(&field.name, name)),
        };
        // The topic may have envelopes, to which `pk.fields` does not apply.
        if outline.writer == Writer::Tombstone
            && !is_scalar
            && names.iter().any(|name| member_of(name).is_none())
        {
            names = key.iter().map(|field| &*field.name).collect();
        }

        let mut parts = Vec::new();
        for name in names {
            let member = member_of(name);
            let (own, conversion) = member.map(|member| column_for(&key[member])).unzip();
            let found = columns
                .iter()
                .position(|column| is_same_column(name, &column.name));
            let column = match (found, own) {
                (Some(column), _) => column,
                (None, Some(own)) => {
                    columns.push(Field::new(name, own.schema));
                    columns.len() - 1
                }
                (None, None) => {
                    let problem = format!("a record has no field `{name}` in its key or its value");
                    return Err(Error::bad_record(problem).help("correct `pk.fields`"));
                }
            };
            parts.push(KeyPart {
                column,
                member,
                conversion: conversion.flatten(),
            });
        }

        let may_be_placeholder = |&index: &usize| {
            outline.writer != Writer::Rowtide && Placeholder::fits(&row[index].schema.ty)
        };
        let key = parts.iter().map(|part| part.column).collect();
        let table = Table {
            topic: outline.topic.to_owned(),
            basis: outline.basis,
            ..Table::new(outline.system, outline.name.owned(), columns, key)
        };
        Ok(Self {
            envelope: Envelope::new(table, KAFKA.into(), &[]),
            writer: outline.writer,
            converted: (0..row.len())
                .filter(|&index| conversions[index].is_some())
                .collect(),
            may_be_placeholders: (0..row.len()).filter(may_be_placeholder).collect(),
            conversions,
            key: parts,
            checks_key: is_flat && chosen.is_empty(),
        })
    }

    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn has_table_of(&self, other: &Self) -> bool {
        self.envelope.table().name == other.envelope.table().name
    }

    fn columns(&self) -> &[Field] {
        &self.envelope.table().columns
    }

    /// The table's row, and whether a placeholder has left a gap in it.
    #[inline]
    pub fn row<'a>(
        &self,
        given: Row<'a>,
        key: Row<'a>,
        placeholder: &Placeholder,
        arena: &'a Arena,
    ) -> Result<(Row<'a>, bool)> {
        self.check_width(given)?;
        let (mut copy, mut has_gaps) = (None, false);
        let mut set = |index: usize, value| {
            let row = copy.get_or_insert_with(|| {
                let row = self.blank(arena);
                row[..given.len()].copy_from_slice(given);
                row
            });
            row[index] = value;
        };
        for &index in &self.converted {
            let is_gap = self.writer != Writer::Rowtide && placeholder.is(&given[index]);
            if !is_gap {
                set(
                    index,
                    self.convert(&self.conversions[index], given[index], index, arena)?,
                );
            }
        }
        for &index in &self.may_be_placeholders {
            if placeholder.is(&given[index]) {
                set(index, Value::Absent);
                has_gaps = true;
            }
        }
        for part in &self.key {
            let own = given.get(part.column).filter(|value| !value.is_missing());
            match own {
                None => set(part.column, self.in_key(part, key, arena)?),
                Some(own) if self.checks_key => self.check_key(part, *own, key, arena)?,
                Some(_) => {}
            }
        }
        Ok((copy.map_or(given, |copy| copy), has_gaps))
    }

    /// A row with just its key, from `given` where that has it. `None` if a part is missing.
    pub fn key_row<'a>(
        &self,
        given: Option<Row<'a>>,
        key: Row<'a>,
        arena: &'a Arena,
    ) -> Result<Option<Row<'a>>> {
        given.map_or(Ok(()), |given| self.check_width(given))?;
        let row = self.blank(arena);
        for part in &self.key {
            let own = given.and_then(|given| given.get(part.column));
            row[part.column] = match own.filter(|value| !value.is_missing()) {
                Some(own) => {
                    self.convert(&self.conversions[part.column], *own, part.column, arena)?
                }
                None => self.in_key(part, key, arena)?,
            };
            if row[part.column].is_missing() {
                return Ok(None);
            }
        }
        Ok(Some(row))
    }

    /// A row of ours with the key that `row` of `other` has. `None` if it lacks a part of ours.
    pub fn adopt<'a>(&self, other: &Self, row: Row<'a>, arena: &'a Arena) -> Option<Row<'a>> {
        let ours = self.blank(arena);
        for part in &self.key {
            let column = &self.columns()[part.column];
            let is_it = |theirs: &Field| {
                is_same_column(&theirs.name, &column.name)
                    || (*theirs.name == *ID && column.name.eq_ignore_ascii_case(ID))
            };
            let theirs = other.columns().iter().position(is_it)?;
            ours[part.column] = respell(row[theirs], &column.schema.ty, arena);
        }
        self.is_keyed().then_some(ours)
    }

    fn blank<'a>(&self, arena: &'a Arena) -> &'a mut [Value<'a>] {
        arena.alloc_slice_fill_copy(self.columns().len(), Value::Absent)
    }

    fn check_width(&self, given: Row<'_>) -> Result<()> {
        (given.len() == self.conversions.len())
            .then_some(())
            .ok_or_else(unlike_rows)
    }

    #[inline]
    fn convert<'a>(
        &self,
        conversion: &Option<Conversion>,
        value: Value<'a>,
        column: usize,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let Some(conversion) = conversion else {
            return Ok(value);
        };
        (conversion
            .apply(value, arena)
            .ok_or_else(|| Error::bad_record("a value is not of its logical type")))
        .during(|| format!("in `{}`", self.columns()[column].name))
    }

    /// What the record's key has for a column.
    fn in_key<'a>(&self, part: &KeyPart, key: Row<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        let value = part.member.and_then(|member| key.get(member));
        let value = self.convert(
            &part.conversion,
            *value.unwrap_or(&Value::Null),
            part.column,
            arena,
        )?;
        Ok(respell(
            value,
            &self.columns()[part.column].schema.ty,
            arena,
        ))
    }

    /// Else rows would be found by one value and deleted by another, and one of the two be lost.
    fn check_key(&self, part: &KeyPart, own: Value<'_>, key: Row<'_>, arena: &Arena) -> Result<()> {
        let own = self.convert(&self.conversions[part.column], own, part.column, arena)?;
        let in_key = self.in_key(part, key, arena)?;
        if own == in_key || spelling(own)? == spelling(in_key)? {
            return Ok(());
        }
        let name = &self.columns()[part.column].name;
        Err(Error::bad_record(format!("a record's key differs from the `{name}` of its value")).help(format!(
            "name the columns that identify a row in `pk.fields`: `{name}` to go by the value, or a new name to go by a key that is a single value"
        )))
    }
}

/// A key is often a string where the row has a number, or the other way round.
fn respell<'a>(value: Value<'a>, ty: &Type, arena: &'a Arena) -> Value<'a> {
    match (value, ty) {
        (Value::Text(text), Type::Int(_)) => match text.parse().map(Value::Int) {
            Ok(number) if json::number(number, arena) == Some(text) => number,
            _ => value,
        },
        (_, Type::Text | Type::Numeric) => json::number(value, arena).map_or(value, Value::Text),
        _ => value,
    }
}

/// As JSON, without quotes.
fn spelling(value: Value<'_>) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    json::write_any(&value, &mut text)?;
    text.retain(|&byte| byte != b'"');
    Ok(text)
}
