//! Documents as the rows that they tell.

use rowtide_client_mongodb::bson::{self, Decimal, Element, Elements, kind};
use rowtide_documents::Reading;
use rowtide_model::{Arena, Result, Type, Value, seek};
use rowtide_schemas::json::{self, scalar};

use super::id::Key;
use super::value::UUID;
use super::{Column, EXACT, Id, RowForm};

impl Reading for RowForm {
    fn usual_id<'a>(&self, id: &'a [u8], arena: &'a Arena) -> &'a [u8] {
        match self.key {
            Key::Mongodb if let Ok(usual) = Id::of_stored(Id(id).element()) => {
                arena.alloc_slice_copy(&usual)
            }
            _ => id,
        }
    }

    fn row<'a>(&self, body: &'a [u8], arena: &'a Arena) -> Result<&'a [Value<'a>]> {
        let row = arena.alloc_slice_fill_copy(self.columns.len(), Value::Null);
        if let Some(at) = self.document {
            row[at] = Value::Wire(&bson::CODEC, body);
            return Ok(row);
        }
        let (columns, exact, mut next) = (&self.columns, Elements::named(body, EXACT)?, 0);
        for field in Elements::of(body)? {
            let field = field?;
            let is_its = |column: &Column| !column.is_id && column.name.as_bytes() == field.name;
            if let Some(place) = seek(columns, &mut next, is_its) {
                row[place] = columns[place].read(field, exact, arena)?;
            }
        }
        Ok(row)
    }

    fn blur<'a>(&mut self, id: &[u8], row: &mut [Value<'a>], arena: &'a Arena) -> Result<()> {
        if let Some(at) = self.document.filter(|&at| !row[at].is_missing()) {
            let mut whole = Vec::new();
            self.whole(Id(id), (at, row), &mut whole)?;
            row[at] = Value::Wire(&bson::CODEC, arena.alloc_slice_copy(&whole));
        }
        let ids = row.iter_mut().zip(&self.columns).filter(|(_, it)| it.is_id);
        ids.for_each(|(value, _)| *value = Value::Null);
        Ok(())
    }
}

impl Column {
    fn read<'a>(
        &self,
        field: Element<'a>,
        exact: Option<Element<'a>>,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let is_json = matches!(self.schema.ty, Type::Json | Type::Any);
        if is_json && field.kind != kind::NULL && self.schema.native.as_deref() == Some("bson") {
            let mut text = Vec::new();
            bson::write_value(field, &mut text)?;
            return Ok(Value::Wire(&json::CODEC, arena.alloc_slice_copy(&text)));
        }
        read(field, exact, &self.schema.ty, arena)
    }
}

/// `exact` is what `_exact` has for the document or the array that `field` is in.
fn read<'a>(
    field: Element<'a>,
    exact: Option<Element<'a>>,
    ty: &Type,
    arena: &'a Arena,
) -> Result<Value<'a>> {
    let exact = match exact.filter(|it| it.kind == kind::DOCUMENT) {
        Some(exact) => Elements::named(exact.bytes, bson::utf8(field.name)?)?,
        None => None,
    };
    let exact_text = exact.filter(|it| it.kind == kind::STRING);
    let exact_text = exact_text.map(|it| it.string()).transpose()?;
    let mut written = Vec::new();
    Ok(match field.kind {
        kind::NULL if exact_text.is_some() => Value::Wire(&json::CODEC, b"null"),
        kind::NULL => Value::Null,
        kind::BOOL => Value::Bool(field.bytes != [0]),
        kind::INT32 => Value::Int(i32::from_le_bytes(field.fixed()?).into()),
        kind::INT64 => Value::Int(i64::from_le_bytes(field.fixed()?)),
        kind::DOUBLE => Value::Float64(f64::from_le_bytes(field.fixed()?)),
        kind::DECIMAL => {
            Decimal::from_le_bytes(field.fixed()?).write(&mut written);
            Value::Wire(&json::NUMBER, arena.alloc_slice_copy(&written))
        }
        kind::STRING if let Ok(text) = bson::utf8(field.string()?) => {
            if !matches!(ty, Type::Json | Type::Any) || is_unfit_json(text) {
                return Ok(Value::Text(text));
            }
            scalar::plain(text, &mut written);
            Value::Wire(&json::CODEC, arena.alloc_slice_copy(&written))
        }
        kind::BINARY => match field.binary()? {
            (UUID, bytes) if let Ok(bytes) = bytes.try_into() => {
                Value::Text(arena.alloc_str(&mongodb::bson::Uuid::from_bytes(bytes).to_string()))
            }
            (_, bytes) => Value::Bytes(bytes),
        },
        kind::DATE => {
            let micros = i64::from_le_bytes(field.fixed()?).saturating_mul(1000);
            // `_exact` counts only if it begins as the date does, so that neither hides a change to the other.
            let is_spelt = scalar::timestamp(micros.saturating_add(1), &mut written).is_ok();
            let start = &written[..written.len().saturating_sub(3)];
            match exact_text.filter(|text| is_spelt && text.starts_with(start)) {
                Some(text) => Value::Text(bson::utf8(text)?),
                None => Value::Instant(micros),
            }
        }
        kind::ARRAY | kind::DOCUMENT => {
            let inner = match ty {
                Type::List(item) => &item.ty,
                _ => &Type::Text,
            };
            let mut members = Vec::new();
            for member in Elements::of(field.bytes)? {
                let member = member?;
                let name = Value::Text(bson::utf8(member.name)?);
                members.push([name, read(member, exact, inner, arena)?]);
            }
            match field.kind {
                kind::ARRAY => {
                    Value::List(arena.alloc_slice_fill_iter(members.iter().map(|it| it[1])))
                }
                _ => Value::Map(arena.alloc_slice_copy(&members)),
            }
        }
        _ => Value::Bytes(field.bytes),
    })
}

/// Whether it is a whole JSON document that stayed text, as BSON cannot hold it.
fn is_unfit_json(text: &str) -> bool {
    text.trim_ascii_start().starts_with(['[', '{', '"'])
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        && bson::read_plain(text, &mut Vec::new()).is_none()
}
