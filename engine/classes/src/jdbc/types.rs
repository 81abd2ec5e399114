//! The Connect type that the JDBC source gives a column, by what its driver reports.
//!
//! Invariant: a value that such a type cannot hold is refused, or keeps a type of ours. Only the
//! microseconds of Connect's times are taken off, and those travel beside the row.

use jiff::SignedDuration;
use rowtide_model::calendar::{EPOCH, MICROS_PER_DAY, days};
use rowtide_model::{Arena, Error, Field, Name, Result, Schema, Type, Value, Width, choice};
use rowtide_schemas::Zone;
use rowtide_schemas::connect::{DATE, DECIMAL, PRECISION, SCALE, TIME, TIMESTAMP};
use rowtide_schemas::numeric::{self, Conversion, NumericMapping};

use super::url::System;

/// What the connector takes for a decimal that declares no scale.
const ANY_SCALE: u32 = 127;

choice! {
    pub enum Granularity {
        Logical = "connect_logical",
        MicrosLong = "micros_long",
        MicrosString = "micros_string",
        MicrosIso = "micros_iso_datetime_string",
        NanosLong = "nanos_long",
        NanosString = "nanos_string",
        NanosIso = "nanos_iso_datetime_string",
    }
}

#[derive(Clone)]
pub struct Types {
    pub system: System,
    pub numeric: NumericMapping,
    pub granularity: Granularity,
    pub zone: Zone,
    pub plain_years: bool,
    pub wide_integers: bool,
}

/// What is done to a column's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Cast {
    Number(Conversion),
    /// From `bigint unsigned`.
    Signed,
    Narrow(Width),
    BitAsNumber,
    BitAsBool,
    Year,
    Time,
    Moment,
}

impl Types {
    pub fn of(&self, column: &Schema, in_key: bool) -> (Schema, Option<Cast>) {
        use {System::*, Width::*};
        let native = column.native.as_deref().unwrap_or_default().to_lowercase();
        let (word, size) = native.split_once('(').unwrap_or((&native, ""));
        let int = |width, cast| (Schema::required(Type::Int(width)), cast);
        let narrow = |width| int(width, Some(Cast::Narrow(width)));
        let logical = |ty, name| {
            Schema::required(ty)
                .named(name)
                .noting(|it| it.version = Some(1))
        };
        let decimal = |ty, precision: u32, scale: u32| {
            let parameters = [(SCALE, scale), (PRECISION, precision)];
            let parameters = parameters.map(|(key, it)| (key.into(), Name::from(it.to_string())));
            (
                logical(ty, DECIMAL).noting(|it| it.parameters = parameters.into()),
                None,
            )
        };
        match (self.system, word.trim(), &column.ty) {
            (Mysql, "bit", Type::Bool) => int(W8, Some(Cast::BitAsNumber)),
            (Mysql, "mediumint unsigned", Type::Int(_)) => int(W64, None),
            (Mysql, "bigint unsigned", Type::Decimal { .. }) => int(W64, Some(Cast::Signed)),
            (Mysql, "year", Type::Int(_)) if !self.plain_years => {
                (logical(Type::Date, DATE), Some(Cast::Year))
            }
            (Postgres, "bit", Type::Text) if size == "1)" => {
                (Schema::required(Type::Bool), Some(Cast::BitAsBool))
            }
            // The driver takes only `INTEGER` for signed, and any other is one step wider.
            (Sqlite, "tinyint", Type::Int(_)) if !self.wide_integers => narrow(W16),
            (Sqlite, "integer" | "smallint" | "int2", Type::Int(_)) if !self.wide_integers => {
                narrow(W32)
            }
            // The other drivers report DECIMAL, which the connector never maps.
            (Postgres, _, ty) if let Some((ty, conversion)) = self.numeric.of(ty) => {
                let keeps_apart = in_key && conversion == Conversion::RoundedFloat;
                let conversion = if keeps_apart {
                    Conversion::ExactFloat
                } else {
                    conversion
                };
                (Schema::required(ty), Some(Cast::Number(conversion)))
            }
            (_, _, ty @ &Type::Decimal { precision, scale }) => {
                decimal(ty.clone(), precision, scale)
            }
            (_, _, Type::Numeric) => {
                let mut numbers = size.split([',', ')']).map(|it| it.trim().parse().ok());
                match (numbers.next().flatten(), numbers.next().flatten()) {
                    (Some(precision), scale) => {
                        decimal(Type::Numeric, precision, scale.unwrap_or(0))
                    }
                    (None, _) => decimal(Type::Numeric, 0, ANY_SCALE),
                }
            }
            (_, _, Type::Uuid | Type::Json) => (Schema::required(Type::Text), None),
            (_, _, Type::Date) => (logical(Type::Date, DATE), None),
            (_, _, Type::Time) => (logical(Type::Time, TIME), Some(Cast::Time)),
            (_, _, Type::Timestamp | Type::Instant) => {
                let schema = match self.granularity {
                    Granularity::Logical => logical(Type::Instant, TIMESTAMP),
                    Granularity::MicrosLong | Granularity::NanosLong => int(W64, None).0,
                    _ => Schema::required(Type::Text),
                };
                (schema, Some(Cast::Moment))
            }
            (_, _, ty) => (Schema::required(ty.clone()), None),
        }
    }

    /// Also gives the microseconds that a time has lost.
    #[inline]
    pub fn apply<'a>(
        &self,
        (cast, column): (Cast, &Field),
        value: Value<'a>,
        arena: &'a Arena,
    ) -> Result<(Value<'a>, i64)> {
        let refuse = |what: &str, remedy: &str| {
            Error::bad_record(format!("column {} holds {what}", column.name)).help(remedy)
        };
        let value = match (cast, value) {
            (_, Value::Null | Value::Absent) => value,
            (Cast::Number(conversion), _) => {
                (conversion.apply(value, arena)).ok_or_else(|| numeric::refusal(&column.name))?
            }
            (Cast::Signed, _) => Conversion::Integer.apply(value, arena).ok_or_else(|| {
                refuse(
                    "a number beyond int64",
                    "leave it out with rowtide.column.exclude.list",
                )
            })?,
            (Cast::Narrow(width), Value::Int(number))
                if i32::try_from(number).is_err()
                    || (width == Width::W16 && i16::try_from(number).is_err()) =>
            {
                return Err(refuse(
                    "a number that is too large for its type",
                    "set sqlite.wide.integers=true",
                ));
            }
            (Cast::BitAsNumber, Value::Bool(bit)) => Value::Int(bit.into()),
            (Cast::BitAsBool, Value::Text(bit)) => Value::Bool(bit == "1"),
            (Cast::Year, Value::Int(year)) => {
                let first_day = days(year as u32, 1, 1).filter(|_| year > 0);
                let remedy = "add yearIsDateType=false to connection.url";
                Value::Date(first_day.ok_or_else(|| refuse("the year 0", remedy))?)
            }
            (Cast::Time, Value::Time(micros)) => {
                let micros = self.zone.instant(micros).rem_euclid(MICROS_PER_DAY);
                return Ok((Value::Time(micros - micros % 1000), micros % 1000));
            }
            (Cast::Moment, Value::Timestamp(shown) | Value::Instant(shown)) => {
                let times = match value {
                    Value::Timestamp(_) => [self.zone.instant(shown), shown],
                    _ => [shown, self.zone.wall_clock(shown)],
                };
                let remedy = "set timestamp.granularity to one of `micros_long` and `nanos_string`";
                let far = || refuse("a time that is too far from 1970 for its type", remedy);
                return self.granularity.write(times, arena).ok_or_else(far);
            }
            (Cast::Moment, _) if self.granularity != Granularity::Logical => {
                let remedy = "correct the row; for MySQL, add zeroDateTimeBehavior=CONVERT_TO_NULL to connection.url";
                return Err(refuse("a time that no calendar has", remedy));
            }
            _ => value,
        };
        Ok((value, 0))
    }
}

impl Granularity {
    #[inline]
    fn write(self, [instant, shown]: [i64; 2], arena: &Arena) -> Option<(Value<'_>, i64)> {
        let digits = |number: i128| bumpalo::format!(in arena, "{}", number).into_bump_str();
        let value = match self {
            Self::Logical => {
                let rest = instant.rem_euclid(1000);
                return Some((Value::Instant(instant - rest), rest));
            }
            Self::MicrosLong => Value::Int(instant),
            Self::NanosLong => Value::Int(instant.checked_mul(1000)?),
            Self::MicrosString => Value::Text(digits(instant.into())),
            Self::NanosString => Value::Text(digits(i128::from(instant) * 1000)),
            Self::MicrosIso | Self::NanosIso => Value::Text(self.iso(shown, arena)?),
        };
        Some((value, 0))
    }

    /// Java's pattern has every digit of the fraction.
    fn iso(self, micros: i64, arena: &Arena) -> Option<&str> {
        let time = EPOCH
            .checked_add(SignedDuration::from_micros(micros))
            .ok()?;
        let digits = if self == Self::NanosIso { 9 } else { 6 };
        Some(bumpalo::format!(in arena, "{:.*}", digits, time).into_bump_str())
    }
}
