//! Values as Java's `toString` prints them: `Struct{id=1}`, `{a=1, b=2}`, `[1, 2]`, `1.0E10`.
//!
//! Where Java's text loses something, this one does not: bytes are base64 and not an address, a
//! time keeps its fraction of a second, and a document's number keeps digits that a double lacks.

use std::io::Write as _;

use jiff::SignedDuration;
use num_bigint::BigInt;
use rowtide_model::calendar::{EPOCH, MICROS_PER_DAY};
use rowtide_model::{Arena, Error, Result, Schema, Type, Value};
use serde::Serialize;

use crate::decimal::scientific;
use crate::json::scalar;
use crate::{connect, decimal, json};

/// 1582-10-15. Before it, Java's `Date` counts in the Julian calendar.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Appends `value`. After an error `out` may end in a part of it.
pub fn write(schema: &Schema, value: &Value, out: &mut Vec<u8>) -> Result<()> {
    part(Some(schema), value, out, 0)
}

fn part(schema: Option<&Schema>, value: &Value, out: &mut Vec<u8>, depth: usize) -> Result<()> {
    let ty = schema.map_or(&Type::Any, |schema| &schema.ty);
    let is_ours = *ty != Type::Any && schema.is_some_and(|schema| schema.name.is_none());
    match *value {
        Value::Absent | Value::Null | Value::Bool(_) | Value::Int(_) => {
            json::write_any(value, out)?
        }
        Value::Float32(number) => float(number, out),
        Value::Float64(number) => double(number, out),
        Value::Text(digits)
            if let Some(scale) = schema.and_then(connect::decimal_scale)
                && let Some(unscaled) = decimal::unscaled(digits, scale) =>
        {
            big_decimal(&unscaled.to_signed_bytes_be(), scale, out);
        }
        Value::Text(text) | Value::Verbatim(text) => out.extend_from_slice(text.as_bytes()),
        Value::Bytes(bytes) => scalar::base64(bytes, out),
        Value::Decimal(unscaled, scale) => big_decimal(unscaled, scale as i32, out),
        Value::Date(days) => date(i64::from(days).saturating_mul(MICROS_PER_DAY), out)?,
        Value::Time(micros) if is_ours => scalar::time(micros, out)?,
        Value::Timestamp(micros) if is_ours => scalar::timestamp(micros, out)?,
        Value::Instant(micros) if is_ours => scalar::instant(micros, out)?,
        Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => {
            date(micros, out)?;
        }
        Value::Wire(codec, digits) if *codec == json::NUMBER => match exact_double(digits) {
            Some(number) => double(number, out),
            None => out.extend_from_slice(digits),
        },
        Value::Wire(codec, bytes) if let Some(write) = codec.write_json => write(bytes, out)?,
        _ if depth == json::MAX_DEPTH => return Err(json::too_deep()),
        Value::Wire(..) => part(None, &opened(*value, &Arena::new())?, out, depth)?,
        Value::List(items) => {
            let schema = match ty {
                Type::List(item) => Some(&**item),
                _ => None,
            };
            json::enclose(["[", ", ", "]"], items, out, |item, out| {
                part(schema, item, out, depth + 1)
            })?;
        }
        Value::Map(entries) => {
            let [keys, values] = match ty {
                Type::Map(entry) => entry.each_ref().map(Some),
                _ => [None; 2],
            };
            json::enclose(["{", ", ", "}"], entries, out, |[key, value], out| {
                part(keys, key, out, depth + 1)?;
                out.push(b'=');
                part(values, value, out, depth + 1)
            })?;
        }
        Value::Struct(values) => {
            let fields = schema.map_or(&[][..], Schema::fields);
            if fields.len() != values.len() {
                return Err(Error::bad_record("a struct does not match its schema"));
            }
            let present = fields.iter().zip(values).filter(|it| !it.1.is_missing());
            json::enclose(
                ["Struct{", ",", "}"],
                present,
                out,
                |(field, value), out| {
                    out.extend_from_slice(field.name.as_bytes());
                    out.push(b'=');
                    part(Some(&field.schema), value, out, depth + 1)
                },
            )?;
        }
    }
    Ok(())
}

/// A document's outermost level, as Connect's JSON converter would have read it.
pub(crate) fn opened<'a>(document: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    Ok(match document {
        Value::Wire(codec, bytes) if *codec == json::CODEC => match json::open(bytes, arena)? {
            Value::Map(entries) => {
                let entries = arena.alloc_slice_copy(entries);
                hash_order(entries);
                Value::Map(entries)
            }
            other => other,
        },
        Value::Wire(codec, bytes) => (codec.decode)(bytes, arena)?,
        other => other,
    })
}

/// Sorts entries with text keys as a new `HashMap` would give them back.
pub fn hash_order(entries: &mut [[Value<'_>; 2]]) {
    let buckets = (entries.len() * 4).div_ceil(3).next_power_of_two().max(16);
    entries.sort_by_key(|[key, _]| {
        let Value::Text(key) = key else { return 0 };
        let mix = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = key.encode_utf16().fold(0, mix);
        (hash ^ hash >> 16) as usize % buckets
    });
}

/// The double that prints as the same number as `digits`, unless those are an integer's.
pub(crate) fn exact_double(digits: &[u8]) -> Option<f64> {
    let digits = str::from_utf8(digits).ok()?;
    decimal::exact_double(digits).filter(|_| digits.contains(['.', 'e', 'E']))
}

/// Follows an ISO 8601 time in `out` whose microseconds are `micros`. Java always prints its
/// milliseconds, and here the rest stays if there is one.
pub fn end_in_millis(micros: i64, out: &mut Vec<u8>) {
    match micros.rem_euclid(1_000_000) {
        0 => out.extend_from_slice(b".000"),
        fraction if fraction % 1000 == 0 => out.truncate(out.len() - 3),
        _ => {}
    }
}

pub fn double(number: f64, out: &mut Vec<u8>) {
    real(number, out);
}

pub fn float(number: f32, out: &mut Vec<u8>) {
    real(number, out);
}

pub(crate) fn real<F: Serialize + Into<f64> + Copy>(number: F, out: &mut Vec<u8>) {
    let wide: f64 = number.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return scalar::plain(&number, out);
    }
    if wide < 0.0 {
        out.push(b'-');
    }
    if !wide.is_finite() {
        let word = if wide.is_nan() { "NaN" } else { "Infinity" };
        return out.extend_from_slice(word.as_bytes());
    }
    let shortest = serde_json::to_string(&number).ok();
    let shortest = shortest.and_then(|text| scientific(&text));
    // Java always prints two digits, and takes the nearest two: 4.9E-324, where 5E-324 would do.
    let (digits, power) = (shortest.filter(|(digits, _)| digits.len() > 1))
        .or_else(|| scientific(&format!("{wide:.1e}")))
        .expect("a finite number prints as digits");
    let (first, rest) = digits.split_at(1);
    write!(out, "{first}.{rest:0<1}E{power}").expect("memory takes any text");
}

/// As `BigDecimal` prints it, which is with an exponent if it is tiny or its scale is negative.
pub fn big_decimal(unscaled: &[u8], scale: i32, out: &mut Vec<u8>) {
    if let Ok(scale @ ..=6) = u32::try_from(scale) {
        return scalar::decimal(unscaled, scale, out);
    }
    let integer = BigInt::from_signed_bytes_be(unscaled).to_string();
    let (sign, digits) = integer.split_at(integer.starts_with('-').into());
    let power = digits.len() as i64 - 1 - i64::from(scale);
    if scale > 0 && power >= -6 {
        return scalar::decimal(unscaled, scale.unsigned_abs(), out);
    }
    let (first, rest) = digits.split_at(1);
    let point = if rest.is_empty() { "" } else { "." };
    write!(out, "{sign}{first}{point}{rest}E{power:+}").expect("memory takes any text");
}

/// As `java.util.Date` prints it where the zone is UTC.
fn date(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    match EPOCH.checked_add(SignedDuration::from_micros(micros)) {
        Ok(time) if micros >= FIRST_GREGORIAN_DAY * MICROS_PER_DAY => {
            let text = time.strftime("%a %b %d %H:%M:%S%.f UTC %Y");
            write!(out, "{text}").expect("memory takes any text");
            Ok(())
        }
        _ => scalar::instant(micros, out),
    }
}
