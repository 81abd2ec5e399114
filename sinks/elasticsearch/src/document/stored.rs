//! Reads and patches a document that the server has given back.

use rowtide_model::{Arena, Error, Result, Type, Value, calendar, seek};
use rowtide_schemas::json;

use super::digest_of;
use crate::names::{ASIDE_FIELD, DIGEST_FIELD};

pub(super) fn members<'a>(body: &'a [u8], arena: &'a Arena) -> Result<&'a [[Value<'a>; 2]]> {
    match json::open(body, arena)? {
        Value::Map(members) => Ok(members),
        _ => Err(Error::stop("a stored document is not an object")),
    }
}

/// The field that a member is the value of, wherever that had to go.
pub(super) fn field_of<'a>([name, _]: &[Value<'a>; 2]) -> &'a str {
    let Value::Text(name) = name else { return "" };
    let aside = name.strip_prefix(ASIDE_FIELD);
    aside
        .and_then(|rest| rest.strip_prefix('.'))
        .unwrap_or(name)
}

/// A field is replaced whole. The server's own partial update would merge objects, and so keep a
/// key that has left a JSON column.
pub fn overlay(body: &[u8], part: &[u8], id: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let arena = Arena::new();
    let (mut all, part) = (members(body, &arena)?.to_vec(), members(part, &arena)?);
    let mut next = 0;
    for member in part {
        let field = field_of(member);
        match seek(&all, &mut next, |it| field_of(it) == field) {
            Some(place) => all[place] = *member,
            None => all.push(*member),
        }
    }
    if let Some([_, digest]) = all.iter_mut().find(|it| field_of(it) == DIGEST_FIELD) {
        *digest = Value::Text(digest_of(id));
    }
    json::write_any(&Value::Map(&all), out)
}

/// As [`Form::field`](rowtide_documents::Form::field).
pub fn field<'a>(body: &'a [u8], field: &str, ty: &Type, arena: &'a Arena) -> Option<Value<'a>> {
    let mut members = members(body, arena).ok()?.iter();
    let value = match members.find(|member| field_of(member) == field) {
        None => Value::Null,
        Some([name, value]) => Some(*value).filter(|_| *name == Value::Text(field))?,
    };
    match (ty, value) {
        (_, Value::Null) | (Type::Int(_), Value::Int(_)) => Some(value),
        (Type::Decimal { .. } | Type::Numeric | Type::Text | Type::Uuid, Value::Text(_)) => {
            Some(value)
        }
        (Type::Decimal { .. } | Type::Numeric, _) => json::number(value, arena).map(Value::Text),
        (Type::Bytes, Value::Text(base64)) => json::base64(base64, arena).map(Value::Bytes),
        (Type::Date, Value::Text(date)) => {
            let mut parts = date.splitn(3, '-').map(|part| part.parse::<u16>().ok());
            let mut next = || parts.next().flatten().map(u32::from);
            calendar::days(next()?, next()?, next()?).map(Value::Date)
        }
        _ => None,
    }
}
