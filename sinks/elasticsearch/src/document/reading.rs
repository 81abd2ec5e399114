//! Documents as the rows that they tell.

use rowtide_documents::Reading;
use rowtide_model::{Arena, Result, Type, Value, seek};
use rowtide_schemas::json::{self, CODEC};

use super::fit::WRAPPER;
use super::stored::{field_of, members};
use super::{JsonForm, plain};
use crate::names;

/// A member's value as it was before it was wrapped or set aside.
fn value_of<'a>(member: &[Value<'a>; 2], arena: &'a Arena) -> Result<Value<'a>> {
    Ok(match *member {
        [Value::Text(name), Value::Text(text)] if name != field_of(member) => {
            Value::Wire(&CODEC, text.as_bytes())
        }
        [_, Value::Wire(_, object @ [b'{', ..])]
            if let Ok(Value::Map([[Value::Text(WRAPPER), inner]])) = json::open(object, arena) =>
        {
            as_json(inner, arena)?
        }
        [_, value] => value,
    })
}

fn as_json<'a>(value: &Value<'_>, arena: &'a Arena) -> Result<Value<'a>> {
    let mut text = Vec::new();
    json::write_any(value, &mut text)?;
    Ok(Value::Wire(&CODEC, arena.alloc_slice_copy(&text)))
}

impl Reading for JsonForm {
    fn row<'a>(&self, body: &'a [u8], arena: &'a Arena) -> Result<&'a [Value<'a>]> {
        let members = members(body, arena)?;
        if self.has_documents {
            let plain = |it| value_of(it, arena).map(|value| [Value::Text(field_of(it)), value]);
            let members = arena.alloc_slice_try_fill_iter(members.iter().map(plain))?;
            return Ok(arena.alloc([Value::Null, Value::Map(members)]));
        }
        let mut next = 0;
        let values = self.columns.iter().map(|column| {
            let place = seek(members, &mut next, |it| *field_of(it) == *column.field);
            place.map_or(Ok(Value::Null), |it| value_of(&members[it], arena))
        });
        Ok(arena.alloc_slice_try_fill_iter(values)?)
    }

    /// JSON's null is stored as NULL is, and a MongoDB document as plain JSON.
    fn blur<'a>(&mut self, _: &[u8], row: &mut [Value<'a>], arena: &'a Arena) -> Result<()> {
        for (value, column) in row.iter_mut().zip(&self.columns) {
            let is_null = matches!(value, Value::Text(text) if text.trim_ascii() == "null");
            if is_null && column.ty == Type::Json {
                *value = Value::Null;
            }
        }
        let ([id, document], true) = (row, self.has_documents) else {
            return Ok(());
        };
        let text = match *document {
            Value::Null | Value::Absent => b"{}",
            Value::Text(text) => text.as_bytes(),
            _ if let Value::Wire(_, text) = as_json(document, arena)? => text,
            _ => return Ok(()),
        };
        let plain = members(text, arena)?.iter().map(|[name, value]| {
            let Value::Text(name) = name else {
                return [*name, *value];
            };
            let field = arena.alloc_str(&names::field(name));
            [Value::Text(field), plain::of(*value, arena).0]
        });
        (*id, *document) = (Value::Null, Value::Map(arena.alloc_slice_fill_iter(plain)));
        Ok(())
    }
}
