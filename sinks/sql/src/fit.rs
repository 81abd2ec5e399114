//! Turns a value into what its column holds, or says why that would change it.
//!
//! Databases round and cut even in their strict modes, so this is checked here, for all of them.
//!
//! | The column holds | The result is |
//! |-|-|
//! | `Int` | `Int`, or the digits as `Text` beyond 63 bits |
//! | `Decimal`, `Numeric` | `Decimal`, or plain digits as `Text` |
//! | `Text`, `Uuid`, `Json`, `Other` | `Text` |
//! | `Any` | the scalar itself, and JSON as `Text` for the rest |
//! | anything else | the variant of that name |
//!
//! `Verbatim` passes into decimals, dates, times and lists: only the dialect knows if it can hold it.

use std::io::Write;

use jiff::civil;
use rowtide_model::calendar::{Iso, MICROS_PER_DAY};
use rowtide_model::{Arena, Value};
use rowtide_schemas::json::{CODEC, scalar, write_any};

use crate::dialect::{Holds, Misfit};

/// Keeps `1e999999999` from being spelt out.
const LONGEST_EXPONENT: i32 = 1000;

const OTHER_KIND: Misfit = Misfit("of another kind");
const OUT_OF_RANGE: Misfit = Misfit("that is out of its range");
const TOO_PRECISE: Misfit = Misfit("that it would round");
const TOO_LONG: Misfit = Misfit("that is too long for it");
pub const ODD_DATE: Misfit = Misfit("that no calendar has, such as 0000-00-00");
pub const ODD_TIME: Misfit = Misfit("that is outside a day");
pub const NUL: Misfit = Misfit("with a NUL character");

#[inline]
pub fn fit<'a>(value: Value<'a>, holds: &Holds, arena: &'a Arena) -> Result<Value<'a>, Misfit> {
    match (value, holds) {
        (Value::Int(number), Holds::Int { min, max }) if (*min..=*max).contains(&number.into()) => {
            Ok(value)
        }
        (Value::Text(text), Holds::Text { chars, bytes })
            if [chars, bytes]
                .iter()
                .all(|most| most.is_none_or(|most| text.len() as u64 <= most)) =>
        {
            Ok(value)
        }
        (Value::Text(_), Holds::Json | Holds::Other { .. })
        | (Value::Bool(_), Holds::Bool)
        | (Value::Float32(_), Holds::Float32)
        | (Value::Float64(_), Holds::Float64)
        | (Value::Decimal(..), Holds::Numeric)
        | (Value::Date(_), Holds::Date)
        | (Value::Timestamp(_), Holds::Timestamp { digits: 6 })
        | (Value::Instant(_), Holds::Instant { digits: 6 })
        | (Value::Null | Value::Absent, _) => Ok(value),
        // Each byte has room for at most 2.41 digits.
        (Value::Decimal(unscaled, scale), Holds::Decimal { whole, scale: most })
            if scale as i32 <= *most
                && (unscaled.len() as i32 * 241 + 99) / 100 <= whole + scale as i32 =>
        {
            Ok(value)
        }
        _ => convert(value, holds, arena),
    }
}

fn convert<'a>(value: Value<'a>, holds: &Holds, arena: &'a Arena) -> Result<Value<'a>, Misfit> {
    match (value, holds) {
        (Value::Wire(codec, bytes), _)
            if !matches!(holds, Holds::Json | Holds::Text { .. } | Holds::Any) =>
        {
            match (codec.decode)(bytes, arena).map_err(|_| OTHER_KIND)? {
                // A number too long for any of our types stays in its own encoding.
                Value::Wire(..) => fit(Value::Text(text(value, arena)?), holds, arena),
                decoded => fit(decoded, holds, arena),
            }
        }
        (Value::List(_) | Value::Map(_) | Value::Struct(_) | Value::Wire(..), Holds::Any)
        | (_, Holds::Other { .. }) => text(value, arena).map(Value::Text),
        (_, Holds::Any) => Ok(value),
        (_, Holds::Text { chars, bytes }) => {
            let text = text(value, arena)?;
            let fits = bytes.is_none_or(|most| text.len() as u64 <= most)
                && chars.is_none_or(|most| text.chars().count() as u64 <= most);
            fits.then_some(Value::Text(text)).ok_or(TOO_LONG)
        }
        (_, Holds::Json) => {
            written(arena, |out| write_any(&value, out).map_err(|_| OTHER_KIND)).map(Value::Text)
        }
        (Value::Text(text), Holds::Uuid) if is_uuid(text.as_bytes()) => Ok(value),
        (Value::Bytes(_) | Value::Text(_), Holds::Bytes { most }) => {
            let bytes = match value {
                Value::Text(text) => text.as_bytes(),
                Value::Bytes(bytes) => bytes,
                _ => return Err(OTHER_KIND),
            };
            let fits = most.is_none_or(|most| bytes.len() as u64 <= most);
            fits.then_some(Value::Bytes(bytes)).ok_or(TOO_LONG)
        }
        (Value::List(items), Holds::List(item)) => {
            let items = arena.alloc_slice_copy(items);
            for value in items.iter_mut() {
                *value = fit(*value, item, arena)?;
            }
            Ok(Value::List(items))
        }
        (Value::Verbatim(_), Holds::List(_)) => Ok(value),
        (Value::Text(text), Holds::List(_)) if text.ends_with('}') => Ok(Value::Verbatim(text)),
        // Nothing tells how a JSON array would spell bytes.
        (Value::Text(json), Holds::List(item))
            if json.starts_with('[') && !matches!(**item, Holds::Bytes { .. }) =>
        {
            fit(Value::Wire(&CODEC, json.as_bytes()), holds, arena)
        }
        (_, Holds::Bool) => match text(value, arena)? {
            "true" | "t" | "1" => Ok(Value::Bool(true)),
            "false" | "f" | "0" => Ok(Value::Bool(false)),
            _ => Err(OTHER_KIND),
        },
        (Value::Bool(value), Holds::Int { .. }) => fit(Value::Int(value.into()), holds, arena),
        (Value::Float32(number), Holds::Float64) => Ok(Value::Float64(number.into())),
        (Value::Float64(number), Holds::Float32) if f64::from(number as f32) == number => {
            Ok(Value::Float32(number as f32))
        }
        (
            _,
            Holds::Int { .. }
            | Holds::Float32
            | Holds::Float64
            | Holds::Decimal { .. }
            | Holds::Numeric,
        ) => number(text(value, arena)?, holds, arena),
        (_, Holds::Date | Holds::Time { .. } | Holds::Timestamp { .. } | Holds::Instant { .. }) => {
            moment(value, holds)
        }
        _ => Err(OTHER_KIND),
    }
}

fn is_uuid(text: &[u8]) -> bool {
    let is_right = |(place, byte): (usize, &u8)| match place {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == 36
        && text
            .iter()
            .enumerate()
            .fold(true, |so_far, pair| so_far & is_right(pair))
}

/// A number as its significant digits, and how many of them stand before the point.
#[derive(PartialEq)]
struct Digits {
    negative: bool,
    digits: String,
    point: i32,
}

impl Digits {
    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent
            .parse::<i32>()
            .ok()
            .filter(|exponent| exponent.unsigned_abs() <= LONGEST_EXPONENT as u32)?;
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_start_matches('0');
        let point =
            i32::try_from(digits.len()).ok()? - i32::try_from(fraction.len()).ok()? + exponent;
        Some(Self {
            negative: mantissa.starts_with('-') && !digits.is_empty(),
            point: if digits.is_empty() { 0 } else { point },
            digits: digits.trim_end_matches('0').to_owned(),
        })
    }

    fn scale(&self) -> i32 {
        self.digits.len() as i32 - self.point
    }

    fn plain(&self) -> String {
        let zeros = |count: i32| "0".repeat(count.max(0) as usize);
        let padded = [
            zeros(1 - self.point),
            self.digits.clone(),
            zeros(-self.scale()),
        ]
        .concat();
        let (whole, fraction) = padded.split_at(self.point.max(1) as usize);
        let (sign, point) = (
            if self.negative { "-" } else { "" },
            if fraction.is_empty() { "" } else { "." },
        );
        [sign, whole, point, fraction].concat()
    }
}

fn number<'a>(text: &'a str, holds: &Holds, arena: &'a Arena) -> Result<Value<'a>, Misfit> {
    let parsed = Digits::parse(text);
    if parsed.is_none() && !matches!(text, "NaN" | "Infinity" | "-Infinity") {
        return Err(OTHER_KIND);
    }
    // A float keeps a number if it prints as that number again.
    let survives = |printed: String| {
        (Digits::parse(&printed) == parsed)
            .then_some(())
            .ok_or(TOO_PRECISE)
    };
    match (holds, &parsed) {
        (Holds::Float32, _) => {
            let number: f32 = text.parse().map_err(|_| OTHER_KIND)?;
            survives(format!("{number:e}")).map(|()| Value::Float32(number))
        }
        (Holds::Float64, _) => {
            let number: f64 = text.parse().map_err(|_| OTHER_KIND)?;
            survives(format!("{number:e}")).map(|()| Value::Float64(number))
        }
        (Holds::Int { .. }, None) => Err(OUT_OF_RANGE),
        (_, None) => Ok(Value::Verbatim(text)),
        (Holds::Int { .. }, Some(digits)) if digits.scale() > 0 => Err(TOO_PRECISE),
        (Holds::Int { min, max }, Some(digits)) => {
            let plain = digits.plain();
            let number = plain
                .parse()
                .ok()
                .filter(|number| (min..=max).contains(&number))
                .ok_or(OUT_OF_RANGE)?;
            Ok(i64::try_from(number)
                .map_or_else(|_| Value::Text(arena.alloc_str(&plain)), Value::Int))
        }
        (Holds::Decimal { whole, scale }, Some(digits))
            if !digits.digits.is_empty() && (digits.point > *whole || digits.scale() > *scale) =>
        {
            Err(if digits.point > *whole {
                OUT_OF_RANGE
            } else {
                TOO_PRECISE
            })
        }
        // Trailing zeros are part of a value whose scale is its own.
        (Holds::Numeric, Some(_)) if !text.contains(['e', 'E', '+']) => Ok(Value::Text(text)),
        (_, Some(digits)) => Ok(Value::Text(arena.alloc_str(&digits.plain()))),
    }
}

fn moment<'a>(value: Value<'a>, holds: &Holds) -> Result<Value<'a>, Misfit> {
    let digits = match *holds {
        Holds::Time { digits } | Holds::Timestamp { digits } | Holds::Instant { digits } => {
            digits.min(6)
        }
        _ => 0,
    };
    let is_time = matches!(holds, Holds::Time { .. });
    let micros = match value {
        Value::Time(micros) if is_time => micros,
        Value::Timestamp(micros) | Value::Instant(micros) if !is_time => micros,
        Value::Date(days) if !is_time => i64::from(days)
            .checked_mul(MICROS_PER_DAY)
            .ok_or(OUT_OF_RANGE)?,
        Value::Text(text) if !is_beyond_the_calendar(text) => parse_moment(text, holds)?,
        Value::Text(text) | Value::Verbatim(text) => {
            let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
            let given = fraction.bytes().take_while(u8::is_ascii_digit).count();
            let loses_time = *holds == Holds::Date && text.contains(':');
            return (given <= digits as usize && !loses_time)
                .then_some(Value::Verbatim(text))
                .ok_or(TOO_PRECISE);
        }
        _ => return Err(OTHER_KIND),
    };
    let unit = if *holds == Holds::Date {
        MICROS_PER_DAY
    } else {
        10i64.pow(6 - digits)
    };
    if micros % unit != 0 {
        return Err(TOO_PRECISE);
    }
    Ok(match holds {
        Holds::Date => Value::Date((micros / unit) as i32),
        Holds::Time { .. } => Value::Time(micros),
        Holds::Timestamp { .. } => Value::Timestamp(micros),
        _ => Value::Instant(micros),
    })
}

/// How a JSON topic spells the values that were `Verbatim` before.
fn is_beyond_the_calendar(text: &str) -> bool {
    let year_digits = text.bytes().take_while(u8::is_ascii_digit).count();
    matches!(text, "infinity" | "-infinity" | "24:00:00")
        || text.ends_with(" BC")
        || (is_odd_date(text) && (text.starts_with("0000") || text.contains("-00")))
        || (is_odd_time(text) && text.parse::<civil::Time>().is_err())
        || (year_digits > 4 && text[year_digits..].starts_with('-'))
}

/// Whether `text` is `pattern` with any digit for each 0, and perhaps a fraction.
fn is_shaped(text: &str, pattern: &str) -> bool {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let shape = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
    whole.bytes().map(shape).eq(pattern.bytes()) && fraction.bytes().all(|it| it.is_ascii_digit())
}

/// Whether a `Verbatim` date or timestamp is one of MySQL's, such as `2024-00-15`.
pub fn is_odd_date(text: &str) -> bool {
    is_shaped(text, "0000-00-00") || is_shaped(text, "0000-00-00 00:00:00")
}

/// Whether a `Verbatim` time is one of MySQL's, such as `-838:59:59`.
pub fn is_odd_time(text: &str) -> bool {
    let size = text.strip_prefix('-').unwrap_or(text);
    is_shaped(size, "00:00:00") || is_shaped(size, "000:00:00")
}

/// What the user of a MySQL source can set, so that the column `table.column` takes such a value.
pub fn remedy(misfit: Misfit, column: &str, holds: &Holds) -> Option<String> {
    let (mapping, ty) = match misfit {
        ODD_DATE => (Some("zero-date-as-null makes it NULL"), "text"),
        ODD_TIME => (None, "interval"),
        NUL if *holds == Holds::Json => (Some("strip-nul takes it out"), "json"),
        NUL => (Some("strip-nul takes it out"), "bytea"),
        _ => return None,
    };
    let mapping = mapping.map_or(String::new(), |it| {
        format!("--set column.map.{column}={it}, or ")
    });
    Some(format!(
        "{mapping}--set column.type.{column}={ty} keeps it; `rowtide check` finds all such columns"
    ))
}

/// ISO 8601. A time with an offset is brought to UTC.
fn parse_moment(text: &str, holds: &Holds) -> Result<i64, Misfit> {
    // The parser would take a leap second for the one before it.
    if text.contains(":60") {
        return Err(OUT_OF_RANGE);
    }
    let since = match holds {
        Holds::Time { .. } if text.contains(['+', '-', 'Z', '[']) => None,
        Holds::Time { .. } => (text.parse().ok())
            .map(|time: civil::Time| time.duration_since(civil::Time::midnight())),
        _ => Iso::parse(text).map(Iso::in_utc),
    };
    let since = since.ok_or(OTHER_KIND)?;
    (since.subsec_nanos() % 1000 == 0)
        .then_some(since.as_micros() as i64)
        .ok_or(TOO_PRECISE)
}

fn text<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a str, Misfit> {
    match value {
        Value::Text(text) | Value::Verbatim(text) => Ok(text),
        _ => written(arena, |out| write_text(value, out)),
    }
}

fn written(
    arena: &Arena,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), Misfit>,
) -> Result<&str, Misfit> {
    let mut out = Vec::with_capacity(40);
    write(&mut out)?;
    Ok(arena.alloc_str(str::from_utf8(&out).map_err(|_| OTHER_KIND)?))
}

/// The text of a value, as SQL databases read it. Times sort as text, bytes are `\x` and hex, and
/// what is not a scalar is JSON.
pub fn write_text(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let timestamp = |micros: i64, out: &mut Vec<u8>| {
        scalar::date(micros.div_euclid(MICROS_PER_DAY), out)?;
        out.push(b' ');
        scalar::time(micros.rem_euclid(MICROS_PER_DAY), out)
    };
    match value {
        Value::Text(text) | Value::Verbatim(text) => out.extend_from_slice(text.as_bytes()),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Float32(number) if !number.is_finite() => {
            return write_text(Value::Float64(number.into()), out);
        }
        Value::Float64(number) if number.is_nan() => out.extend_from_slice(b"NaN"),
        Value::Float64(f64::INFINITY) => out.extend_from_slice(b"Infinity"),
        Value::Float64(f64::NEG_INFINITY) => out.extend_from_slice(b"-Infinity"),
        Value::Decimal(unscaled, scale) => scalar::decimal(unscaled, scale, out),
        Value::Bytes(bytes) => write!(out, "\\x{}", hex::encode(bytes)).map_err(|_| OTHER_KIND)?,
        Value::Date(days) => scalar::date(days.into(), out).map_err(|_| OUT_OF_RANGE)?,
        Value::Time(micros) => scalar::time(micros, out).map_err(|_| OUT_OF_RANGE)?,
        Value::Timestamp(micros) => timestamp(micros, out).map_err(|_| OUT_OF_RANGE)?,
        Value::Instant(micros) => {
            timestamp(micros, out).map_err(|_| OUT_OF_RANGE)?;
            out.extend_from_slice(b"+00:00");
        }
        _ => write_any(&value, out).map_err(|_| OTHER_KIND)?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sq5_a_value_is_converted_exactly_or_refused() {
        use Value::{Date, Decimal, Float32, Float64, Instant, Int, Text, Timestamp, Verbatim};
        let money = Holds::Decimal { whole: 3, scale: 2 };
        let short = Holds::Text {
            chars: Some(2),
            bytes: None,
        };
        let unsigned = Holds::Int {
            min: 0,
            max: u64::MAX.into(),
        };
        let seconds = Holds::Instant { digits: 0 };
        let arena = Arena::new();
        for (value, holds, expected) in [
            (
                Decimal(&[0x30, 0x39], 2),
                &money,
                Ok(Decimal(&[0x30, 0x39], 2)),
            ),
            (Decimal(&[0x30, 0x39], 3), &money, Err(TOO_PRECISE)),
            (Decimal(&[0x30, 0x34], 3), &money, Ok(Text("12.34"))),
            (Int(1000), &money, Err(OUT_OF_RANGE)),
            (Text("-5e-2"), &money, Ok(Text("-0.05"))),
            (Text("0.000"), &money, Ok(Text("0"))),
            (Text("1.50"), &Holds::Numeric, Ok(Text("1.50"))),
            (Text("1e999999999"), &Holds::Numeric, Err(OTHER_KIND)),
            (Float64(f64::NAN), &money, Ok(Verbatim("NaN"))),
            (Int(40_000), &Holds::int(16), Err(OUT_OF_RANGE)),
            (Float64(2.5), &Holds::int(16), Err(TOO_PRECISE)),
            (Text("1.8e19"), &unsigned, Ok(Text("18000000000000000000"))),
            (Int((1 << 53) + 1), &Holds::Float64, Err(TOO_PRECISE)),
            (Text("1e999"), &Holds::Float64, Err(TOO_PRECISE)),
            (Float64(0.1), &Holds::Float32, Ok(Float32(0.1))),
            (
                Float64(0.123_456_789_012),
                &Holds::Float32,
                Err(TOO_PRECISE),
            ),
            (Text("éé"), &short, Ok(Text("éé"))),
            (Text("ab "), &short, Err(TOO_LONG)),
            (Timestamp(1_000_001), &seconds, Err(TOO_PRECISE)),
            (
                Text("1970-01-01T01:00:01+01:00"),
                &seconds,
                Ok(Instant(1_000_000)),
            ),
            (
                Verbatim("0044-03-15 00:00:00.5 BC"),
                &seconds,
                Err(TOO_PRECISE),
            ),
            (Text("1969-12-31"), &Holds::Date, Ok(Date(-1))),
            (Timestamp(1), &Holds::Date, Err(TOO_PRECISE)),
            (Text("2024-00-15"), &Holds::Date, Ok(Verbatim("2024-00-15"))),
            (Text("2024-02-31"), &Holds::Date, Err(OTHER_KIND)),
            (Int(19_000), &Holds::Date, Err(OTHER_KIND)),
            (
                Text("[1, null]"),
                &Holds::List(Holds::int(16).into()),
                Ok(Value::List(&[Int(1), Value::Null])),
            ),
            (
                Instant(-1),
                &Holds::TEXT,
                Ok(Text("1969-12-31 23:59:59.999999+00:00")),
            ),
        ] {
            assert_eq!(
                fit(value, holds, &arena),
                expected,
                "{value:?} into {holds:?}"
            );
        }
    }

    #[test]
    fn a_time_in_text_keeps_its_offset_and_its_second_or_is_refused() {
        const LAST_SECOND: i64 = 253_402_300_799;
        let at = |seconds: i64| Ok(Value::Instant(seconds * 1_000_000));
        let (instant, time) = (Holds::Instant { digits: 6 }, Holds::Time { digits: 6 });
        let arena = Arena::new();
        for (text, holds, expected) in [
            ("9999-12-31T23:59:59Z", &instant, at(LAST_SECOND)),
            (
                "9999-12-31T23:59:59+02:00",
                &instant,
                at(LAST_SECOND - 7200),
            ),
            ("1970-01-01 00:00:01", &instant, at(1)),
            ("1970-01-01T01:00:00+01:00[Europe/Paris]", &instant, at(0)),
            (
                "1970-01-01T01:00:00[Europe/Paris]",
                &instant,
                Err(OTHER_KIND),
            ),
            ("2016-12-31T23:59:60Z", &instant, Err(OUT_OF_RANGE)),
            ("23:59:60", &time, Err(OUT_OF_RANGE)),
            ("01:00:00[Europe/Paris]", &time, Err(OTHER_KIND)),
        ] {
            assert_eq!(fit(Value::Text(text), holds, &arena), expected, "{text}");
        }
    }
}
