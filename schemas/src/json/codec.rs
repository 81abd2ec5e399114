//! Takes JSON documents apart without loss: members keep their order and their repeats, and
//! numbers keep their digits.

use std::fmt;

use bumpalo::collections::Vec as ArenaVec;
use rowtide_model::{Arena, Codec, Error, Result, Value};
use serde::de::{Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{MAX_DEPTH, too_deep};

/// JSON text. A number that is not exactly an `i64` decodes to a `Value::Wire` of [`NUMBER`].
pub static CODEC: Codec = Codec {
    name: "json",
    decode: |bytes, arena| descend(open(bytes, arena)?, arena, 0),
    write_json: None,
};

/// One JSON number. It is written back as that number, and decodes to its digits as text.
pub static NUMBER: Codec = Codec {
    name: "json-number",
    decode: |bytes, _| Ok(Value::Text(validate(bytes)?)),
    write_json: None,
};

/// The text of exactly one document, without the space around it.
pub(crate) fn validate(bytes: &[u8]) -> Result<&str> {
    let document: &RawValue = serde_json::from_str(utf8(bytes)?).map_err(invalid)?;
    Ok(document.get())
}

/// Decodes the outermost level. The objects and arrays inside stay `Value::Wire`s of [`CODEC`].
pub fn open<'a>(bytes: &'a [u8], arena: &'a Arena) -> Result<Value<'a>> {
    if !matches!(bytes.trim_ascii_start().first(), Some(b'[' | b'{')) {
        return shallow(validate(bytes)?, arena).map_err(invalid);
    }
    let mut parser = serde_json::Deserializer::from_str(utf8(bytes)?);
    let value = parser.deserialize_any(Level(arena)).map_err(invalid)?;
    parser.end().map(|()| value).map_err(invalid)
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8"))
}

/// A syntax error names a place, never the text there.
fn invalid(cause: impl fmt::Display) -> Error {
    Error::bad_record("a document is not valid JSON").because(cause)
}

/// Opens what [`open`] left closed.
fn descend<'a>(opened: Value<'a>, arena: &'a Arena, depth: usize) -> Result<Value<'a>> {
    let inner = |value: &Value<'a>| match *value {
        Value::Wire(codec, bytes) if *codec == CODEC => {
            descend(open(bytes, arena)?, arena, depth + 1)
        }
        scalar => Ok(scalar),
    };
    Ok(match opened {
        Value::List(_) | Value::Map(_) if depth == MAX_DEPTH => return Err(too_deep()),
        Value::List(items) => {
            Value::List(arena.alloc_slice_try_fill_iter(items.iter().map(inner))?)
        }
        Value::Map(entries) => {
            let entries = (entries.iter()).map(|[name, value]| inner(value).map(|v| [*name, v]));
            Value::Map(arena.alloc_slice_try_fill_iter(entries)?)
        }
        scalar => scalar,
    })
}

/// `text` is one valid JSON value.
#[inline]
fn shallow<'a>(text: &'a str, arena: &'a Arena) -> serde_json::Result<Value<'a>> {
    Ok(match text.as_bytes().first() {
        Some(b'[' | b'{') => Value::Wire(&CODEC, text.as_bytes()),
        Some(b'"') if text.contains('\\') => {
            Value::Text(arena.alloc_str(&serde_json::from_str::<String>(text)?))
        }
        Some(b'"') => Value::Text(&text[1..text.len() - 1]),
        Some(b'n') => Value::Null,
        Some(b't') => Value::Bool(true),
        Some(b'f') => Value::Bool(false),
        _ => match text.parse() {
            Ok(number) if text != "-0" => Value::Int(number),
            _ => Value::Wire(&NUMBER, text.as_bytes()),
        },
    })
}

#[derive(Clone, Copy)]
struct Level<'a>(&'a Arena);

impl<'a> Level<'a> {
    fn value<E: serde::de::Error>(self, raw: &'a RawValue) -> Result<Value<'a>, E> {
        shallow(raw.get(), self.0).map_err(|_| E::custom("a string has half a surrogate pair"))
    }
}

impl<'a> Visitor<'a> for Level<'a> {
    type Value = Value<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = ArenaVec::with_capacity_in(16, self.0);
        while let Some((name, value)) = map.next_entry()? {
            entries.push([self.value(name)?, self.value(value)?]);
        }
        entries.shrink_to_fit();
        Ok(Value::Map(entries.into_bump_slice()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = ArenaVec::new_in(self.0);
        while let Some(item) = seq.next_element()? {
            items.push(self.value(item)?);
        }
        Ok(Value::List(items.into_bump_slice()))
    }
}
