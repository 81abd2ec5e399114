//! Turns our values into Debezium's. It allocates only in the row's arena.

use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::decimal::{self, Digits};
use rowtide_model::{Arena, Value};
use rowtide_schemas::calendar;
use rowtide_schemas::connect::{ENDLESS_DAYS, ENDLESS_MOMENTS};
use rowtide_schemas::json::scalar;

use super::text::{self, Interval, written};

#[derive(Clone, Debug, PartialEq)]
pub enum Cast {
    Keep,
    /// Refuses what the column's type could not hold.
    Exact,
    Each(Box<Cast>),
    Then(Box<[Cast; 2]>),

    Days,
    Millis,
    Micros,
    Nanos,
    /// For Connect's own types, which end at milliseconds.
    ConnectTime,
    ConnectTimestamp,
    IsoDate,
    IsoTime,
    IsoTimestamp,
    /// With so many digits after the second; 0 means as many as it takes.
    Zoned(usize),
    ZonedTime,
    IntervalMicros,
    IntervalText,

    Money,
    DecimalText,
    DecimalDouble,
    VariableScale,
    Long,
    Bool,

    Utf8,
    Base64,
    Base64Url,
    Hex,
    BitsOfText,
    /// In so many bytes.
    BitsOfNumber(usize),
    HstoreMap,
    HstoreJson,
    Floats,
    Doubles,

    PostgresPoint,
    PostgisGeometry,
    PostgisGeography,
    MysqlPoint,
    MysqlShape,
}

impl Cast {
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self::Then([self, next].into())
    }

    /// `value` is present. `None` if Debezium's type cannot hold it.
    pub fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        use Value::{Bytes, Int, Text, Verbatim};
        Some(match (self, value) {
            (Self::Exact, Verbatim(_)) => return None,
            (Self::Keep | Self::Exact, _) => value,
            (Self::Each(cast), Value::List(_)) if **cast == Self::Keep => value,
            (Self::Each(cast), Value::List(items)) => {
                let items = arena.alloc_slice_copy(items);
                for item in items.iter_mut().filter(|item| !item.is_missing()) {
                    *item = cast.apply(*item, arena)?;
                }
                Value::List(items)
            }
            (Self::Then(casts), _) => casts[1].apply(casts[0].apply(value, arena)?, arena)?,

            (_, Verbatim(text @ ("infinity" | "-infinity"))) => return self.endless(text),
            (Self::Days, Value::Date(days)) => Int(days.into()),
            (Self::Days, Verbatim(text)) => {
                let days = calendar::nanos(text)? / 1000 / i128::from(MICROS_PER_DAY);
                Int(i32::try_from(days).ok()?.into())
            }
            (Self::Millis, _) => Int(micros(value)?.div_euclid(1000)),
            (Self::Micros, _) => Int(micros(value)?),
            (Self::Nanos, _) => Int(micros(value)?.checked_mul(1000)?),
            (Self::ConnectTime, Value::Time(micros)) => Value::Time(micros - micros % 1000),
            (Self::ConnectTimestamp, Value::Timestamp(micros)) => {
                Value::Instant(micros - micros.rem_euclid(1000))
            }
            (Self::ConnectTimestamp, Verbatim(_)) => Self::Millis.apply(value, arena)?,
            (Self::IsoDate, Value::Date(days)) => written(arena, |out| {
                scalar::date(days.into(), out).map(|()| out.push(b'Z')).ok()
            })?,
            (Self::IsoTime, Value::Time(micros)) => written(arena, |out| {
                scalar::time(micros, out)
                    .map(|()| text::end_in_utc(micros, 0, out))
                    .ok()
            })?,
            (Self::IsoTimestamp, Value::Timestamp(micros)) => {
                Self::Zoned(0).apply(Value::Instant(micros), arena)?
            }
            (&Self::Zoned(digits), Value::Instant(micros)) => written(arena, |out| {
                scalar::timestamp(micros, out)
                    .map(|()| text::end_in_utc(micros, digits, out))
                    .ok()
            })?,
            (Self::ZonedTime, Text(text)) => text::zoned_time(text, arena)?,
            (Self::IntervalMicros, Text(text)) => Int(Interval::parse(text)?.micros()?),
            (Self::IntervalText, Text(text)) => {
                written(arena, |out| Interval::parse(text)?.write(out))?
            }

            (Self::Money, Text(text)) => {
                let digits = text.bytes().filter(u8::is_ascii_digit);
                let cents = digits
                    .take(30)
                    .fold(0, |sum, it| sum * 10 + i128::from(it - b'0'));
                let cents = if text.starts_with('-') { -cents } else { cents };
                Value::Decimal(decimal::unscaled(cents, arena), 2)
            }
            (Self::DecimalText, Verbatim("NaN")) => Text("NAN"),
            (Self::DecimalText, Verbatim("Infinity")) => Text("POSITIVE_INFINITY"),
            (Self::DecimalText, Verbatim("-Infinity")) => Text("NEGATIVE_INFINITY"),
            (Self::DecimalText, _) => Text(digits(value, arena)?),
            (Self::DecimalDouble, _) => Value::Float64(digits(value, arena)?.parse().ok()?),
            (Self::VariableScale, Text(text)) => variable_scale(text, arena)?,
            (Self::Long, Value::Decimal(unscaled, _)) => {
                Int(i64::try_from(unsigned(unscaled)).ok()?)
            }
            (Self::Bool, Int(number)) => Value::Bool(number != 0),
            (Self::Bool, Text(bit)) => Value::Bool(bit == "1"),

            (Self::Utf8, Text(text)) => Bytes(text.as_bytes()),
            (Self::Base64 | Self::Base64Url, Bytes(bytes)) => written(arena, |out| {
                scalar::base64(bytes, out);
                for letter in out.iter_mut().filter(|_| *self == Self::Base64Url) {
                    *letter = match *letter {
                        b'+' => b'-',
                        b'/' => b'_',
                        other => other,
                    };
                }
                Some(())
            })?,
            (Self::Hex, Bytes(bytes)) => Text(text::hex(bytes, arena)),
            (Self::BitsOfText, Text(text)) => Bytes(text::bits(text, arena)),
            (&Self::BitsOfNumber(length), _) => {
                let number = match value {
                    Int(number) => number as u64,
                    Value::Decimal(unscaled, _) => unsigned(unscaled),
                    _ => return None,
                };
                Bytes(arena.alloc(number.to_le_bytes()).get(..length)?)
            }
            (Self::HstoreMap, Text(text)) => Value::Map(text::hstore(text, arena)?),
            (Self::HstoreJson, Text(text)) => {
                let entries = Value::Map(text::hstore(text, arena)?);
                written(arena, |out| {
                    rowtide_schemas::json::write_any(&entries, out).ok()
                })?
            }
            (Self::Floats, Text(text)) => vector(text, Value::Float32, arena)?,
            (Self::Doubles, Text(text)) => vector(text, Value::Float64, arena)?,

            (Self::PostgresPoint, Text(text)) => {
                let (x, y) = text.trim_matches(['(', ')']).split_once(',')?;
                let [x, y]: [f64; 2] = [x.parse().ok()?, y.parse().ok()?];
                let wkb = text::bytes(arena, |out| {
                    out.extend([1, 1, 0, 0, 0]);
                    out.extend([x, y].into_iter().flat_map(f64::to_le_bytes));
                });
                point(wkb, Value::Null, arena)?
            }
            (Self::PostgisGeometry, Text(text)) => postgis(text, arena)?,
            (Self::PostgisGeography, Text(text)) => {
                Value::Struct(postgis(text, arena)?.members()?.get(..2)?)
            }
            (Self::MysqlPoint | Self::MysqlShape, Bytes(bytes)) => {
                let (srid, wkb) = bytes.split_first_chunk()?;
                let srid = match i32::from_le_bytes(*srid) {
                    0 => Value::Null,
                    srid => Int(srid.into()),
                };
                match self {
                    Self::MysqlPoint => point(wkb, srid, arena)?,
                    _ => shape(wkb, srid, arena),
                }
            }
            _ => return None,
        })
    }

    /// For Postgres's `infinity` and `-infinity`.
    fn endless<'a>(&self, text: &'a str) -> Option<Value<'a>> {
        const DATES: [&str; 2] = ["+5877611-06-21Z", "-5877611-06-22Z"];
        const MOMENTS: [&str; 2] = ["+292278994-08-16T23:00:00Z", "-292275055-05-16T23:00:00Z"];
        let side = usize::from(text.starts_with('-'));
        Some(Value::Int(match self {
            Self::Days => ENDLESS_DAYS[side],
            Self::Millis | Self::ConnectTimestamp => ENDLESS_MOMENTS[side],
            Self::Micros | Self::Nanos => [i64::MAX, i64::MIN][side],
            Self::IsoDate => return Some(Value::Text(DATES[side])),
            Self::IsoTimestamp => return Some(Value::Text(MOMENTS[side])),
            Self::Zoned(_) => return Some(Value::Text(text)),
            _ => return None,
        }))
    }
}

fn micros(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Time(micros) | Value::Timestamp(micros) => Some(micros),
        Value::Verbatim(text) => (calendar::nanos(text)? / 1000).try_into().ok(),
        _ => None,
    }
}

fn digits<'a>(number: Value<'a>, arena: &'a Arena) -> Option<&'a str> {
    match number {
        Value::Decimal(unscaled, scale) => {
            rowtide_schemas::decimal::digits(unscaled, scale.into(), arena)
        }
        Value::Text(digits) | Value::Verbatim(digits) => Some(digits),
        _ => None,
    }
}

/// A decimal that MySQL keeps in 64 bits.
fn unsigned(unscaled: &[u8]) -> u64 {
    (unscaled.iter()).fold(0, |high, &byte| high << 8 | u64::from(byte))
}

fn variable_scale<'a>(digits: &str, arena: &'a Arena) -> Option<Value<'a>> {
    let digits = match digits.contains('.') {
        true => digits.trim_end_matches('0'),
        false => digits,
    };
    let scale = digits
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len());
    let Value::Decimal(unscaled, _) =
        Digits::parse(digits.as_bytes())?.value(usize::MAX, scale, arena)?
    else {
        return None;
    };
    Some(Value::Struct(
        arena.alloc([Value::Int(scale as i64), Value::Bytes(unscaled)]),
    ))
}

fn vector<'a, N: std::str::FromStr>(
    text: &str,
    value: fn(N) -> Value<'a>,
    arena: &'a Arena,
) -> Option<Value<'a>> {
    let numbers = text.trim_matches(['[', ']']).split_terminator(',');
    let items = arena.alloc_slice_fill_copy(numbers.clone().count(), Value::Null);
    for (item, number) in items.iter_mut().zip(numbers) {
        *item = value(number.parse().ok()?);
    }
    Some(Value::List(items))
}

/// Both servers write WKB with the low byte first.
fn point<'a>(wkb: &'a [u8], srid: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
    let (&[x, y], []) = wkb.get(5..)?.as_chunks() else {
        return None;
    };
    let [x, y] = [x, y].map(|bytes| Value::Float64(f64::from_le_bytes(bytes)));
    Some(Value::Struct(arena.alloc([x, y, Value::Bytes(wkb), srid])))
}

fn shape<'a>(wkb: &'a [u8], srid: Value<'a>, arena: &'a Arena) -> Value<'a> {
    Value::Struct(arena.alloc([Value::Bytes(wkb), srid, Value::Null]))
}

/// PostGIS prints its extended WKB in hexadecimal. A flag in the type says whether an SRID follows.
fn postgis<'a>(text: &str, arena: &'a Arena) -> Option<Value<'a>> {
    const HAS_SRID: i32 = 0x2000_0000;
    let wkb = arena.alloc_slice_fill_copy(text.len() / 2, 0);
    hex::decode_to_slice(text, wkb).ok()?;
    let word = |at: usize| {
        let bytes = *wkb.get(at..)?.first_chunk()?;
        Some(if wkb[0] == 0 {
            i32::from_be_bytes(bytes)
        } else {
            i32::from_le_bytes(bytes)
        })
    };
    let srid = match word(1)? & HAS_SRID {
        0 => Value::Null,
        _ => Value::Int(word(5)?.into()),
    };
    Some(shape(wkb, srid, arena))
}
