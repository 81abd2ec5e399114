//! Values as Postgres reads them, in text and in binary.

use rowtide_model::Value;
use rowtide_model::calendar::MICROS_PER_DAY;

use crate::dialect::{Column, Form, Holds, Misfit};
use crate::fit::{NUL, ODD_DATE, ODD_TIME, is_odd_date, is_odd_time, write_text};

/// From 1970 to 2000, where Postgres counts from.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
const TEXT: (&str, u32) = ("text", 25);

/// The types that we send in binary, with their OIDs.
const PACKED: &[(&str, u32)] = &[
    ("boolean", 16),
    ("bytea", 17),
    ("bigint", 20),
    ("smallint", 21),
    ("integer", 23),
    TEXT,
    ("json", 114),
    ("real", 700),
    ("double precision", 701),
    ("bpchar", 1042),
    ("character varying", 1043),
    ("date", 1082),
    ("time without time zone", 1083),
    ("timestamp without time zone", 1114),
    ("timestamp with time zone", 1184),
    ("numeric", 1700),
    ("uuid", 2950),
    ("jsonb", 3802),
];
/// An enum's binary form is its label, but as a parameter it must be text: we do not know its OID.
const ENUM: &str = "enum:";
/// Marks an array whose elements are separated by semicolons.
const SEMICOLON: char = ';';

/// How a column's cells reach the server as parameters.
pub struct Wire<'a> {
    pub sent: &'static str,
    pub oid: u32,
    /// The column's type without its modifier: a cast to `varchar(3)` would cut silently.
    base: &'a str,
}

impl<'a> Wire<'a> {
    pub fn of(column: &'a Column, form: Form) -> Self {
        let base = column
            .wire
            .trim_start_matches(SEMICOLON)
            .trim_start_matches(ENUM);
        let packed = PACKED
            .iter()
            .find(|(name, _)| form == Form::Packed && *name == column.wire);
        let &(sent, oid) = packed.unwrap_or(&TEXT);
        Self { sent, oid, base }
    }

    pub fn cast(&self, sent: &str) -> String {
        match self.sent == self.base {
            true => sent.to_owned(),
            false => format!("{sent}::{}", self.base),
        }
    }

    pub fn cast_array(&self, sent: &str) -> String {
        format!("{sent}::{}[]", self.base)
    }
}

pub fn packs(column: &Column) -> bool {
    column.wire.starts_with(ENUM) || PACKED.iter().any(|(name, _)| *name == column.wire)
}

/// Whether its binary form means the same in every database and version. That of a user's type may
/// hold OIDs, and a domain or an extension's type may be something else under the same name.
pub fn has_portable_binary(column: &Column) -> bool {
    const ALSO: &[&str] = &[
        "interval",
        "time with time zone",
        "inet",
        "cidr",
        "macaddr",
        "\"bit\"",
        "bit varying",
        "point",
        "tsvector",
        "int4range",
        "int8range",
        "numrange",
        "daterange",
        "tsrange",
        "tstzrange",
    ];
    let scalar = column.wire.strip_suffix("[]").unwrap_or(&column.wire);
    let is_built_in = ALSO.contains(&scalar) || PACKED.iter().any(|(name, _)| *name == scalar);
    let name = column.ty.sql.split(" COLLATE ").next().unwrap_or_default();
    column.wire.starts_with(ENUM) || (is_built_in && !name.contains('.'))
}

/// Whether `=` tells all its values apart. It does not for 1.0 and 1.00, and JSON has none.
pub fn compares_exactly(column: &Column) -> bool {
    use Holds::{Bool, Bytes, Date, Instant, Int, Text, Time, Timestamp, Uuid};
    let is_exact = matches!(
        column.ty.holds,
        Bool | Int { .. }
            | Text { .. }
            | Uuid
            | Bytes { .. }
            | Date
            | Time { .. }
            | Timestamp { .. }
            | Instant { .. }
    );
    is_exact && !column.loose && packs(column)
}

#[inline]
fn string(text: &str, column: &Column, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let is_jsonb = column.ty.holds == Holds::Json && column.wire == "jsonb";
    if memchr::memchr(0, text.as_bytes()).is_some() || (is_jsonb && escapes_nul(text)) {
        return Err(NUL);
    }
    out.extend_from_slice(text.as_bytes());
    Ok(())
}

/// Postgres holds the end of a day.
fn is_midnight(time: &str) -> bool {
    let fraction = time.strip_prefix("24:00:00");
    fraction.is_some_and(|it| it.trim_matches(['.', '0']).is_empty())
}

fn escapes_nul(json: &str) -> bool {
    let is_escape = |start: usize| {
        let backslashes = start - json[..start].trim_end_matches('\\').len();
        backslashes.is_multiple_of(2) && json[start..].starts_with(r"\u0000")
    };
    let starts = memchr::memchr_iter(b'\\', json.as_bytes());
    starts
        .filter(|start| json[start + 1..].starts_with('u'))
        .any(is_escape)
}

pub fn text(value: Value<'_>, column: &Column, out: &mut Vec<u8>) -> Result<(), Misfit> {
    match value {
        // As it is read back, so that equal values have equal cells.
        Value::Text(text) if column.ty.holds == Holds::Uuid => {
            out.extend(text.bytes().map(|digit| digit.to_ascii_lowercase()));
            Ok(())
        }
        Value::Verbatim(text) if is_odd_date(text) => Err(ODD_DATE),
        Value::Verbatim(text) if is_odd_time(text) && !is_midnight(text) => Err(ODD_TIME),
        Value::Text(text) | Value::Verbatim(text) => string(text, column, out),
        Value::List(items) => {
            let delimiter = if column.wire.starts_with(SEMICOLON) {
                b';'
            } else {
                b','
            };
            let mut item_text = Vec::new();
            out.push(b'{');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(delimiter));
                if item.is_missing() {
                    out.extend_from_slice(b"NULL");
                    continue;
                }
                item_text.clear();
                text(*item, column, &mut item_text)?;
                out.push(b'"');
                for &byte in &item_text {
                    out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                    out.push(byte);
                }
                out.push(b'"');
            }
            out.push(b'}');
            Ok(())
        }
        _ => write_text(value, out),
    }
}

/// Says `false` for a value that has to go as text.
#[inline]
pub fn binary(value: Value<'_>, column: &Column, out: &mut Vec<u8>) -> Result<bool, Misfit> {
    match (value, &column.ty.holds) {
        (Value::Verbatim(_), _) => return Ok(false),
        (Value::Int(number), Holds::Int { max, .. }) => {
            let bytes = (*max as u64).ilog2() as usize / 8 + 1;
            out.extend_from_slice(&number.to_be_bytes()[8 - bytes..]);
        }
        (_, Holds::Decimal { .. } | Holds::Numeric) => return numeric(value, out),
        (Value::Text(text), Holds::Uuid) => {
            let mut nibbles = text
                .bytes()
                .filter(|byte| *byte != b'-')
                .map(|digit| (digit & 15) + 9 * (digit >> 6));
            let byte = |_| nibbles.next().unwrap_or(0) << 4 | nibbles.next().unwrap_or(0);
            out.extend_from_slice(&std::array::from_fn::<u8, 16, _>(byte));
        }
        (Value::Text(text), holds) => {
            // The version of jsonb's binary form, which is then its text.
            out.extend((*holds == Holds::Json && column.wire == "jsonb").then_some(1));
            string(text, column, out)?;
        }
        (Value::Bool(value), _) => out.push(value.into()),
        (Value::Float32(number), _) => out.extend_from_slice(&number.to_be_bytes()),
        (Value::Float64(number), _) => out.extend_from_slice(&number.to_be_bytes()),
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::Date(days), _) => {
            out.extend_from_slice(&days.saturating_sub(EPOCH_DAYS).to_be_bytes())
        }
        (Value::Time(micros), _) => out.extend_from_slice(&micros.to_be_bytes()),
        (Value::Timestamp(micros) | Value::Instant(micros), _) => {
            out.extend_from_slice(&micros.saturating_sub(EPOCH_MICROS).to_be_bytes());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Four counts, then groups of four digits, aligned at the point. The server strips zero groups.
fn numeric(value: Value<'_>, out: &mut Vec<u8>) -> Result<bool, Misfit> {
    const LONGEST: usize = 16_000;
    let start = out.len();
    write_text(value, out)?;
    let end = out.len();
    if end - start > LONGEST {
        return Ok(false);
    }
    let is_negative = out[start..].starts_with(b"-");
    let first = start + usize::from(is_negative);
    let point = out[first..]
        .iter()
        .position(|byte| *byte == b'.')
        .map_or(end, |at| first + at);
    let (whole, scale) = (point - first, (end - point).saturating_sub(1));
    let (whole_groups, groups) = (whole.div_ceil(4), whole.div_ceil(4) + scale.div_ceil(4));
    let weight = (whole_groups as u16).wrapping_sub(1);
    for count in [
        groups as u16,
        weight,
        if is_negative { 0x4000 } else { 0 },
        scale as u16,
    ] {
        out.extend_from_slice(&count.to_be_bytes());
    }
    let padding = 4 * whole_groups - whole;
    for group in 0..groups {
        let digit = |place: usize| match place.checked_sub(padding) {
            Some(index) if index < whole + scale => {
                out[first + index + usize::from(index >= whole)] - b'0'
            }
            _ => 0,
        };
        let number = (4 * group..4 * group + 4)
            .fold(0u16, |number, place| number * 10 + u16::from(digit(place)));
        out.extend_from_slice(&number.to_be_bytes());
    }
    out.drain(start..end);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_grouped_around_its_point() {
        for (text, expected) in [
            ("-12345.60", vec![3u16, 1, 0x4000, 2, 1, 2345, 6000]),
            ("0.00001", vec![3, 0, 0, 5, 0, 0, 1000]),
            ("1000", vec![1, 0, 0, 0, 1000]),
            (".5", vec![1, u16::MAX, 0, 1, 5000]),
        ] {
            let mut out = vec![7];
            assert_eq!(numeric(Value::Text(text), &mut out), Ok(true));
            let words = out[1..]
                .as_chunks::<2>()
                .0
                .iter()
                .map(|word| u16::from_be_bytes(*word));
            assert_eq!((out[0], Vec::from_iter(words)), (7, expected), "{text}");
        }
    }
}
