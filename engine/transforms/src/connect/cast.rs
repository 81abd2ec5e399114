//! Cast. An integer loses the fraction and a float rounds, as asked. A value that the new type has
//! no room for is a bad record, where Java would wrap around.

use std::sync::{Arc, Mutex};

use rowtide_model::settings::{Reader, Setting};
use rowtide_model::transform::Transform;
use rowtide_model::{
    Arena, Error, Literal, Result, Schema, Type, Value, Width, choice, lock, settings,
};
use rowtide_schemas::json::{self, scalar};
use rowtide_schemas::{decimal, java};

use super::retype::{self, Retype};
use crate::content;
use crate::named::Given;
use crate::per_column::Convert;

settings! {
    pub(crate) struct Config {
        /// Pairs such as `price:float64`, or one type for the whole key or value. The types are
        /// `int8`, `int16`, `int32`, `int64`, `float32`, `float64`, `boolean` and `string`.
        "spec" spec: Vec<Spec> = "",
    }
}

choice! {
    enum Target {
        Int8 = "int8",
        Int16 = "int16",
        Int32 = "int32",
        Int64 = "int64",
        Float32 = "float32",
        Float64 = "float64",
        Bool = "boolean",
        Text = "string",
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Spec(Option<String>, Target);

impl Setting for Spec {
    fn parse(text: &str) -> Result<Self, String> {
        let (field, target) = text.rsplit_once(':').unzip();
        let field = field.map(|field| field.trim().to_owned());
        Ok(Self(field, Target::parse(target.unwrap_or(text))?))
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, given: &mut Given) -> Arc<dyn Transform> {
    let spec = Config::read(reader).spec;
    if let [Spec(None, target)] = spec[..] {
        return retype::whole(given, target);
    }
    if spec.iter().any(|Spec(field, _)| field.is_none()) {
        reader.refuse("spec", "a type for the whole value must stand alone");
    }
    let each = spec.into_iter().filter_map(|it| Some((it.0?, it.1)));
    retype::fields(given, each.collect())
}

impl Retype for Target {
    fn plan(&self, from: &Schema) -> Result<(Schema, Box<dyn Convert>)> {
        let cast = Cast {
            target: *self,
            from: from.clone(),
            scratch: Mutex::default(),
        };
        if matches!(from.ty, Type::List(_) | Type::Map(_) | Type::Struct(_)) {
            return Err(cast.refusal("it is not a single value"));
        }
        let mut schema = Schema::required(match self {
            Self::Int8 => Type::Int(Width::W8),
            Self::Int16 => Type::Int(Width::W16),
            Self::Int32 => Type::Int(Width::W32),
            Self::Int64 => Type::Int(Width::W64),
            Self::Float32 => Type::Float32,
            Self::Float64 => Type::Float64,
            Self::Bool => Type::Bool,
            Self::Text => Type::Text,
        });
        schema.optional = from.optional;
        if let Some(default) = from.notes.as_ref().and_then(|it| it.default.as_ref())
            && let Ok(default) = cast.apply(default.value(), &Arena::new()).map(Literal::of)
        {
            schema = schema.noting(|notes| notes.default = default);
        }
        Ok((schema, Box::new(cast)))
    }
}

struct Cast {
    target: Target,
    from: Schema,
    scratch: Mutex<Vec<u8>>,
}

/// A value on its way to a number or a boolean.
#[derive(Clone, Copy)]
enum Number<'a> {
    Whole(i64),
    Float(f64),
    /// Exact, with or without a fraction or an exponent.
    Digits(&'a str),
    /// It must be in the target's own form.
    Text(&'a str),
}

/// Digit by digit, since a float would round what is beyond 2^53.
fn whole_part(number: &str) -> Option<i64> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let sign = if whole.starts_with('-') { -1 } else { 1 };
    let whole = whole.trim_start_matches(['-', '+']);
    let count = whole.len().saturating_add_signed(exponent.parse().ok()?);
    // Twenty more zeros overflow any number but 0.
    let digits = whole.chars().chain(fraction.chars()).chain(['0'; 20]);
    digits.take(count).try_fold(0i64, |sum, digit| {
        sum.checked_mul(10)?
            .checked_add(sign * i64::from(digit.to_digit(10)?))
    })
}

#[test]
fn the_whole_part_is_exact() {
    for (number, whole) in [
        ("9007199254740993e0", Some(9_007_199_254_740_993)),
        ("-9.223372036854775808E+18", Some(i64::MIN)),
        ("9223372036854775808", None),
        ("-12.9", Some(-12)),
        ("15e-1", Some(1)),
        ("7e-400", Some(0)),
        ("0e400", Some(0)),
        ("1e400", None),
        ("NaN", None),
    ] {
        assert_eq!(whole_part(number), whole, "{number}");
    }
}

impl Number<'_> {
    fn whole(self) -> Option<i64> {
        match self {
            Self::Whole(number) => Some(number),
            Self::Text(text) => text.parse().ok(),
            Self::Digits(digits) => whole_part(digits),
            Self::Float(number) => (number as i128)
                .try_into()
                .ok()
                .filter(|_| !number.is_nan()),
        }
    }

    /// Infinite only if it was before.
    fn float(self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Digits(text) | Self::Text(text) => {
                let is_meant =
                    |it: &f64| it.is_finite() || !text.contains(|it: char| it.is_ascii_digit());
                text.trim().parse().ok().filter(is_meant)
            }
        }
    }

    fn truth(self) -> Option<bool> {
        match self {
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) => text.eq_ignore_ascii_case("false").then_some(false),
            _ => self.float().filter(|it| !it.is_nan()).map(|it| it != 0.0),
        }
    }
}

impl Cast {
    #[cold]
    fn refusal(&self, why: &str) -> Error {
        Error::bad_record(format!("cannot cast to {}: {why}", self.target.as_str()))
            .help("choose a type that holds every value, or leave the field out of `spec`")
    }

    fn number<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<Number<'a>> {
        Some(match value {
            Value::Bool(truth) => Number::Whole(truth.into()),
            Value::Int(number) => Number::Whole(number),
            Value::Float32(number) => Number::Float(number.into()),
            Value::Float64(number) => Number::Float(number),
            Value::Date(days) => Number::Whole(days.into()),
            // Connect counts milliseconds.
            Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => {
                Number::Whole(micros.div_euclid(1000))
            }
            Value::Wire(..) => Number::Digits(json::number(value, arena)?),
            Value::Decimal(unscaled, scale) => {
                Number::Digits(decimal::digits(unscaled, scale.into(), arena)?)
            }
            Value::Text(digits) if self.from.ty == Type::Numeric => Number::Digits(digits),
            Value::Text(text) | Value::Verbatim(text) => Number::Text(text),
            _ => return None,
        })
    }

    fn fitted(&self, number: Number<'_>) -> Option<Value<'static>> {
        let within = |bits: u32| {
            let fits = |it: &i64| matches!(it >> (bits - 1), 0 | -1);
            number.whole().filter(fits).map(Value::Int)
        };
        match self.target {
            Target::Int8 => within(8),
            Target::Int16 => within(16),
            Target::Int32 => within(32),
            Target::Int64 => within(64),
            Target::Float32 => {
                let fits = |it: &f64| (*it as f32).is_finite() == it.is_finite();
                (number.float().filter(fits)).map(|it| Value::Float32(it as f32))
            }
            Target::Float64 => number.float().map(Value::Float64),
            Target::Bool | Target::Text => number.truth().map(Value::Bool),
        }
    }

    /// As Connect writes it, but with a time's microseconds if it has any.
    fn text<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<&'a str> {
        if let Value::Int(number) = value {
            return Some(arena.alloc_str(itoa::Buffer::new().format(number)));
        }
        let out = &mut *lock(&self.scratch);
        out.clear();
        let clock = |micros: i64, zone: &str, out: &mut Vec<u8>| {
            java::end_in_millis(micros, out);
            out.extend_from_slice(zone.as_bytes());
        };
        let written = match value {
            Value::List(_) | Value::Map(_) | Value::Struct(_) => return None,
            Value::Date(days) => scalar::date(days.into(), out),
            Value::Time(it) => scalar::time(it, out).map(|()| clock(it, "Z", out)),
            Value::Instant(it) => scalar::timestamp(it, out).map(|()| clock(it, "Z", out)),
            Value::Timestamp(it) => scalar::timestamp(it, out).map(|()| clock(it, "", out)),
            _ => java::write(&self.from, &value, out),
        };
        Some(arena.alloc_str(written.ok().and(str::from_utf8(out).ok())?))
    }
}

impl Convert for Cast {
    fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        let value = content::open(value, arena)?;
        let cast = match self.target {
            _ if value.is_missing() => Some(value),
            Target::Text => self.text(value, arena).map(Value::Text),
            _ => self.number(value, arena).and_then(|it| self.fitted(it)),
        };
        cast.ok_or_else(|| self.refusal("a value does not fit"))
    }
}
