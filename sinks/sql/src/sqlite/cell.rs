//! A cell is one byte for the storage class, and then the value.
//!
//! A value is bound only in a class that its column's affinity leaves alone, or converts without
//! loss. SQLite itself never parses one of our numbers.

use rowtide_model::{Arena, Value};
use rusqlite::types::ValueRef;

use super::types::Storage;
use crate::dialect::{Cell, Holds, Misfit};
use crate::fit::{fit, write_text};

const INTEGER: u8 = b'i';
const REAL: u8 = b'r';
const TEXT: u8 = b't';
const BLOB: u8 = b'b';

const MADE_A_NUMBER: Misfit = Misfit("that its numeric affinity would alter");

#[inline]
pub fn encode(
    value: Value<'_>,
    holds: &Holds,
    storage: Storage,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    match value {
        Value::Bool(value) => put(INTEGER, &i64::from(value).to_le_bytes(), out),
        Value::Int(number) => put(INTEGER, &number.to_le_bytes(), out),
        Value::Float32(number) => {
            return encode(Value::Float64(number.into()), holds, storage, out);
        }
        // SQLite would store NULL for it.
        Value::Float64(number) if number.is_nan() => match storage {
            Storage::StrictReal => return Err(Misfit("that is not a number")),
            _ => put(TEXT, b"NaN", out),
        },
        Value::Float64(number) => {
            if number.to_bits() == (-0f64).to_bits() && storage != Storage::Untouched {
                return Err(Misfit("that is a zero whose sign it would drop"));
            }
            put(REAL, &number.to_le_bytes(), out);
        }
        Value::Bytes(bytes) => put(BLOB, bytes, out),
        _ => return encode_text(value, holds, storage, out),
    }
    Ok(())
}

fn put(class: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(class);
    out.extend_from_slice(bytes);
}

fn encode_text(
    value: Value<'_>,
    holds: &Holds,
    storage: Storage,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let start = out.len();
    out.push(TEXT);
    write_text(value, out)?;
    if let Holds::Decimal { scale, .. } = *holds
        && !matches!(value, Value::Verbatim(_))
    {
        // Equal numbers must be equal texts, or a row could not be found by one.
        let point = out[start..].iter().rev().position(|&byte| byte == b'.');
        out.extend((point.is_none() && scale > 0).then_some(b'.'));
        let missing = (scale.max(0) as usize).saturating_sub(point.unwrap_or(0));
        out.resize(out.len() + missing, b'0');
    } else if matches!(storage, Storage::Decimal | Storage::Numeric)
        && let Ok(text) = str::from_utf8(&out[start + 1..])
        && looks_like_a_number(text)
    {
        let is_quantity = storage == Storage::Decimal || matches!(value, Value::Decimal(..));
        let number = same_number(text, is_quantity).ok_or(MADE_A_NUMBER)?;
        out.truncate(start);
        return encode(number, holds, storage, out);
    }
    Ok(())
}

/// True of every text that affinity converts.
fn looks_like_a_number(text: &str) -> bool {
    let text = text.split('\0').next().unwrap_or_default().trim();
    text.bytes().any(|byte| byte.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

/// The number that prints as `text` again. The fraction of a quantity may lose trailing zeros.
fn same_number(text: &str, is_quantity: bool) -> Option<Value<'static>> {
    let text = match is_quantity && text.contains('.') && !text.contains(['e', 'E']) {
        true => text.trim_end_matches('0').trim_end_matches('.'),
        false => text,
    };
    if let Ok(number) = text.parse::<i64>() {
        return (itoa::Buffer::new().format(number) == text).then_some(Value::Int(number));
    }
    let number: f64 = text.parse().ok()?;
    (number.fract() != 0.0 && number.to_string() == text).then_some(Value::Float64(number))
}

#[inline]
pub fn decode(cell: Cell<'_>) -> ValueRef<'_> {
    match cell.bytes().and_then(<[u8]>::split_first) {
        Some((&TEXT, text)) => ValueRef::Text(text),
        Some((&class, bytes)) => match (class, bytes.try_into()) {
            (INTEGER, Ok(bytes)) => ValueRef::Integer(i64::from_le_bytes(bytes)),
            (REAL, Ok(bytes)) => ValueRef::Real(f64::from_le_bytes(bytes)),
            _ => ValueRef::Blob(bytes),
        },
        None => ValueRef::Null,
    }
}

/// What to store for any value, by way of `buffer`.
pub fn stored<'a>(
    value: Value<'_>,
    holds: &Holds,
    storage: Storage,
    arena: &Arena,
    buffer: &'a mut Vec<u8>,
) -> Result<ValueRef<'a>, Misfit> {
    buffer.clear();
    if !value.is_missing() {
        encode(fit(value, holds, arena)?, holds, storage, buffer)?;
    }
    Ok(decode(Cell::Bytes(buffer)))
}

/// What a stored value means, in a column that holds `holds`.
pub fn meaning<'a>(stored: ValueRef<'a>, holds: &Holds) -> Result<Value<'a>, Misfit> {
    Ok(match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number @ (0 | 1)) if *holds == Holds::Bool => Value::Bool(number == 1),
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Float64(number),
        ValueRef::Text(text) => {
            Value::Text(str::from_utf8(text).map_err(|_| Misfit("that is not UTF-8"))?)
        }
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    })
}

/// The constant that SQL reads as this value.
pub fn spell(stored: ValueRef<'_>) -> String {
    match stored {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}").replace("inf", "9e999"),
        ValueRef::Text(text) if text.contains(&0) => {
            format!("(CAST(x'{}' AS TEXT))", hex::encode(text))
        }
        ValueRef::Text(text) => super::SQL.literal(&String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => format!("x'{}'", hex::encode(bytes)),
    }
}

/// SQL for a column's value, with a mark before a text: all else is [spelt](spell) when it is read.
pub fn shown(name: &str) -> String {
    format!("CASE typeof({name}) WHEN 'text' THEN 't' || {name} ELSE {name} END")
}

pub fn read_back(shown: &str, out: &mut Vec<u8>) -> Option<()> {
    if let Some(text) = shown.strip_prefix('t') {
        put(TEXT, text.as_bytes(), out);
    } else if let Some(digits) = shown.strip_prefix("x'") {
        put(BLOB, &hex::decode(digits.strip_suffix('\'')?).ok()?, out);
    } else if let Ok(number) = shown.parse::<i64>() {
        put(INTEGER, &number.to_le_bytes(), out);
    } else {
        put(REAL, &shown.parse::<f64>().ok()?.to_le_bytes(), out);
    }
    Some(())
}
