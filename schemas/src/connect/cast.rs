//! Makes a value fit the schema that [`Lowering`](super::Lowering) gave. A struct is copied only if
//! one of its members changes, and then into the arena.

use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::decimal::Digits;
use rowtide_model::{Arena, Context, Error, Literal, Name, Result, Type, Value};

use crate::json::scalar;
use crate::{calendar, decimal, java, json};

/// What Debezium has for Postgres's `infinity` and `-infinity`.
pub const ENDLESS_DAYS: [i64; 2] = [2_146_033_979, -2_147_472_691];
pub const ENDLESS_MOMENTS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

#[derive(Clone)]
pub struct Conversion {
    pub(super) cast: Cast,
    pub(super) missing: Missing,
}

/// What becomes of a value that is null or absent.
#[derive(Clone)]
pub(super) enum Missing {
    Stays,
    Refused,
    Default(Literal),
    DefaultForNull(Literal),
}

#[derive(Clone)]
pub(super) enum Cast {
    Keep,
    /// Keeps a value of this plain type, and refuses any other.
    Expect(Type),
    Count(Count),
    Iso,
    /// To its unscaled bytes, or if `numeric` to a JSON number.
    Decimal {
        scale: i32,
        numeric: bool,
    },
    /// To a string of JSON.
    Document,
    List(Box<Conversion>),
    Map {
        entry: Box<[Conversion; 2]>,
        hashed: bool,
    },
    /// Only the members that need something, with their places.
    Struct(Box<[(usize, Name, Conversion)]>),
}

/// The unit of a date or time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    Days,
    Millis,
    Micros,
}

impl Conversion {
    pub(super) fn is_idle(&self) -> bool {
        matches!((&self.cast, &self.missing), (Cast::Keep, Missing::Stays))
    }

    #[inline]
    pub fn apply<'a>(
        &'a self,
        value: Value<'a>,
        arena: &'a Arena,
        scratch: &mut Vec<u8>,
    ) -> Result<Value<'a>> {
        let value = match (&self.missing, value) {
            _ if !value.is_missing() => value,
            (Missing::Default(default), _) | (Missing::DefaultForNull(default), Value::Null) => {
                default.value()
            }
            (Missing::Refused, _) => {
                return Err(Error::bad_record("it is required, but has no value"));
            }
            _ => return Ok(value),
        };
        self.cast.apply(value, arena, scratch)
    }

    /// Spares most members the call.
    #[inline]
    fn keeps(&self, value: &Value) -> bool {
        match (&self.cast, value) {
            (_, Value::Null | Value::Absent) => matches!(self.missing, Missing::Stays),
            (Cast::Expect(ty), _) => is_of(ty, value),
            (cast, _) => matches!(cast, Cast::Keep),
        }
    }
}

#[inline]
fn is_of(ty: &Type, value: &Value) -> bool {
    matches!(
        (ty, value),
        (Type::Text, Value::Text(_) | Value::Verbatim(_))
            | (Type::Int(_), Value::Int(_))
            | (Type::Bool, Value::Bool(_))
            | (Type::Float32, Value::Float32(_))
            | (Type::Float64, Value::Float32(_) | Value::Float64(_))
            | (Type::Bytes, Value::Bytes(_))
    )
}

impl Cast {
    pub(super) fn with_bytes_for_decimals(&self) -> Self {
        match *self {
            Self::Decimal { scale, .. } => Self::Decimal {
                scale,
                numeric: false,
            },
            _ => self.clone(),
        }
    }

    pub(super) fn apply<'a>(
        &'a self,
        value: Value<'a>,
        arena: &'a Arena,
        scratch: &mut Vec<u8>,
    ) -> Result<Value<'a>> {
        let text = |bytes: &[u8]| Value::Text(arena.alloc_str(&String::from_utf8_lossy(bytes)));
        scratch.clear();
        Ok(match (self, value) {
            (Self::Keep, _) | (Self::Iso, Value::Verbatim(_)) => value,
            (Self::Expect(ty), _) if is_of(ty, &value) => value,
            (Self::Struct(members), Value::Struct(values)) => {
                let mut copy = None;
                for (index, name, conversion) in members {
                    let member = values.get(*index).ok_or_else(|| misfit(&value))?;
                    if !conversion.keeps(member) {
                        let member = conversion.apply(*member, arena, scratch);
                        let member = member.during(|| format!("in `{name}`"))?;
                        copy.get_or_insert_with(|| arena.alloc_slice_copy(values))[*index] = member;
                    }
                }
                Value::Struct(copy.map_or(values, |copy| copy))
            }
            (&Self::Count(count), _) => Value::Int(count.of(value).ok_or_else(|| misfit(&value))?),
            (Self::Iso, Value::Instant(micros)) => {
                scalar::instant(micros, scratch)?;
                text(scratch)
            }
            (&Self::Decimal { scale, numeric }, _) => {
                let unscaled = unscaled(value, scale, arena).ok_or_else(|| misfit(&value))?;
                if !numeric {
                    return Ok(Value::Bytes(unscaled));
                }
                java::big_decimal(unscaled, scale, scratch);
                Value::Wire(&json::NUMBER, arena.alloc_slice_copy(scratch))
            }
            (Self::Document, _) => {
                json::write_any(&value, scratch)?;
                text(scratch)
            }
            (Self::List(each), Value::List(_)) if each.is_idle() => value,
            (Self::List(each), Value::List(items)) => {
                let items = items.iter().map(|item| each.apply(*item, arena, scratch));
                Value::List(arena.alloc_slice_try_fill_iter(items)?)
            }
            (Self::Map { entry, hashed }, Value::Map(entries)) => {
                let entries = arena.alloc_slice_copy(entries);
                for (part, each) in entries.iter_mut().flatten().zip(entry.iter().cycle()) {
                    *part = each.apply(*part, arena, scratch)?;
                }
                if *hashed {
                    java::hash_order(entries);
                }
                Value::Map(entries)
            }
            _ => return Err(misfit(&value)),
        })
    }
}

impl Count {
    /// `None` if it would be rounded.
    fn of(self, value: Value<'_>) -> Option<i64> {
        let endless = match self {
            Self::Days => ENDLESS_DAYS,
            Self::Millis | Self::Micros => ENDLESS_MOMENTS,
        };
        let micros_each = match self {
            Self::Days => MICROS_PER_DAY,
            Self::Millis => 1000,
            Self::Micros => 1,
        };
        match value {
            Value::Int(count) => Some(count),
            Value::Date(days) if self == Self::Days => Some(days.into()),
            Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => {
                (micros % micros_each == 0).then_some(micros / micros_each)
            }
            Value::Verbatim("infinity") => Some(endless[0]),
            Value::Verbatim("-infinity") => Some(endless[1]),
            Value::Verbatim(text) => {
                let (nanos, each) = (calendar::nanos(text)?, i128::from(micros_each) * 1000);
                i64::try_from(nanos / each)
                    .ok()
                    .filter(|_| nanos % each == 0)
            }
            _ => None,
        }
    }
}

fn unscaled<'a>(value: Value<'a>, scale: i32, arena: &'a Arena) -> Option<&'a [u8]> {
    let digits = match value {
        Value::Decimal(unscaled, own) if own as i32 == scale => return Some(unscaled),
        Value::Bytes(unscaled) => return Some(unscaled),
        Value::Decimal(unscaled, own) => decimal::digits(unscaled, own.into(), arena)?,
        Value::Text(digits) => digits,
        _ => return None,
    };
    let plain = Digits::parse(digits.as_bytes()).zip(usize::try_from(scale).ok());
    match plain.and_then(|(digits, scale)| digits.value(1000, scale, arena)) {
        Some(Value::Decimal(unscaled, _)) => Some(unscaled),
        _ => Some(arena.alloc_slice_copy(&decimal::unscaled(digits, scale)?.to_signed_bytes_be())),
    }
}

#[cold]
pub(crate) fn misfit(value: &Value) -> Error {
    match value {
        Value::Verbatim(_) => Error::bad_record(
            "Kafka Connect's type cannot hold the value, as with NaN in a decimal, a date that no \
             calendar has, or an array of arrays",
        )
        .help("correct the row, exclude the column, or write with `format` and no converter"),
        Value::Time(_) | Value::Timestamp(_) | Value::Instant(_) => {
            Error::bad_record("the time does not fit its type, which may count whole milliseconds")
        }
        _ => Error::bad_record("the value does not fit its type"),
    }
}
