//! Makes a script's value one of its field's type, exactly or not at all.

use std::sync::Arc;

use jiff::civil;
use rowtide_model::calendar::{Iso, MICROS_PER_DAY};
use rowtide_model::decimal::Digits;
use rowtide_model::{Arena, Error, Field, Schema, Type, Value, Width};
use rowtide_schemas::calendar::{self, Unit};
use rowtide_schemas::json;
use rowtide_transforms::is_uuid;

use crate::declared::type_name;
use crate::loose::{ANY, Lens, Loose, MAX_SAFE, Members, find, spell, widen};

pub(crate) enum Misfit<'a> {
    /// A row has this member, and its schema does not.
    Stray(&'a str, Loose<'a>),
    Refused(Error),
}

impl From<Error> for Misfit<'_> {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(crate) type Fitted<'a, T = Value<'a>> = Result<T, Misfit<'a>>;

/// `name` is the field's, for messages.
pub(crate) fn value<'a>(
    lens: Lens<'a>,
    given: Loose<'a>,
    schema: &Schema,
    name: &str,
) -> Fitted<'a> {
    if let Loose::Kept(value, own) = given
        && (value.is_missing() || suits(value, &own.ty, &schema.ty))
    {
        return Ok(value);
    }
    let (arena, seen) = (lens.arena, lens.unfold(given)?);
    let list = |items: &[Loose<'a>], schema| -> Fitted<'a, &'a [Value<'a>]> {
        let items = items.iter().map(|item| value(lens, *item, schema, name));
        Ok(arena.alloc_slice_try_fill_iter(items)?)
    };
    let map = |members: Members<'a>, schema| -> Fitted<'a> {
        let mut entries = bumpalo::collections::Vec::with_capacity_in(members.len(), arena);
        for &(key, member) in members {
            if !matches!(member, Loose::Undefined | Loose::Kept(Value::Absent, _)) {
                entries.push([Value::Text(key), value(lens, member, schema, name)?]);
            }
        }
        Ok(Value::Map(entries.into_bump_slice()))
    };
    Ok(match (seen, &schema.ty) {
        (Loose::Undefined | Loose::Null, _) if schema.optional => Value::Null,
        (Loose::Undefined | Loose::Null, _) => return Err(required(name)),
        (_, Type::Json) => Value::Text(spell(value(lens, given, &ANY, name)?, arena)?),
        // Only as Extended JSON does a sink take it for the BSON that it was.
        (Loose::Object(members), Type::Any) if schema.native.is_some() => {
            Value::Wire(&json::CODEC, spell(map(members, &ANY)?, arena)?.as_bytes())
        }
        (Loose::Object(members), Type::Any) => map(members, &ANY)?,
        (Loose::Object(members), Type::Map(entry)) if entry[0].ty == Type::Text => {
            map(members, &entry[1])?
        }
        (Loose::Object(members), Type::Struct(fields)) => {
            let fit = |place: usize, member| {
                value(lens, member, &fields[place].schema, &fields[place].name)
            };
            structure(arena, members, fields, name, fit)?
        }
        (Loose::List(items), Type::Any) => Value::List(list(items, &ANY)?),
        (Loose::List(items), Type::List(item)) => Value::List(list(items, item)?),
        (Loose::List(pairs), Type::Map(entry)) => {
            let entries = pairs.iter().map(|pair| match *pair {
                Loose::List(&[key, member]) => Ok([
                    value(lens, key, &entry[0], name)?,
                    value(lens, member, &entry[1], name)?,
                ]),
                other => Err(unfit(other, &schema.ty, name)),
            });
            Value::Map(arena.alloc_slice_try_fill_iter(entries)?)
        }
        // A column of numbers that is declared to be text.
        (Loose::Number(_) | Loose::BigInt(_), Type::Text) if matches!(given, Loose::Kept(..)) => {
            Value::Text(digits(seen, arena).ok_or_else(|| unfit(seen, &schema.ty, name))?)
        }
        (_, ty) => single(seen, ty, arena).ok_or_else(|| unfit(seen, ty, name))?,
    })
}

/// Whether a value of the type `own` is one of `ty` as it is.
#[inline]
fn suits(value: Value<'_>, own: &Type, ty: &Type) -> bool {
    match (own, ty) {
        (Type::Struct(own), Type::Struct(fields)) if Arc::ptr_eq(own, fields) => true,
        (Type::Json | Type::List(_) | Type::Map(_) | Type::Struct(_), Type::Any) => false,
        (_, Type::Any) => !matches!(value, Value::Struct(_)),
        _ => own == ty,
    }
}

/// A struct that is no row, so it cannot gain fields. `fit` is given each member with its place.
pub(crate) fn structure<'a>(
    arena: &'a Arena,
    members: Members<'a>,
    fields: &[Field],
    name: &str,
    mut fit: impl FnMut(usize, Loose<'a>) -> Fitted<'a>,
) -> Fitted<'a> {
    let (given, mut guess) = (
        arena.alloc_slice_fill_copy(fields.len(), Loose::Undefined),
        0,
    );
    for &(own, member) in members {
        match find(fields.len(), &mut guess, |place| {
            *fields[place].name == *own
        }) {
            Some(place) => given[place] = member,
            None if member.is_missing() => {}
            None => {
                let error = Error::bad_record(format!("`{name}` cannot have further fields"));
                return Err(error
                    .help("add fields to the row, or to the headers")
                    .into());
            }
        }
    }
    let values = (given.iter().enumerate()).map(|(place, member)| fit(place, *member));
    Ok(Value::Struct(arena.alloc_slice_try_fill_iter(values)?))
}

fn single<'a>(given: Loose<'a>, ty: &Type, arena: &'a Arena) -> Option<Value<'a>> {
    let value = match (given, ty) {
        (Loose::Bool(truth), Type::Bool | Type::Any) => Value::Bool(truth),
        (Loose::Text(text), Type::Text | Type::Any) => Value::Text(text),
        (Loose::Bytes(bytes), Type::Bytes | Type::Any) => Value::Bytes(bytes),
        (Loose::Number(number), Type::Float64) => Value::Float64(number),
        (Loose::Number(number), Type::Float32) => {
            let narrow = number as f32;
            let is_exact = f64::from(narrow) == number || widen(narrow, arena) == number;
            (is_exact || number.is_nan()).then_some(Value::Float32(narrow))?
        }
        (_, Type::Int(width)) => Value::Int(integer(given).filter(|it| is_within(*it, *width))?),
        (_, Type::Any) if let Some(number) = integer(given) => Value::Int(number),
        (Loose::Number(number), Type::Any) if number.is_finite() => Value::Float64(number),
        (Loose::BigInt(digits), Type::Any) => Value::Wire(&json::NUMBER, digits.as_bytes()),
        (_, Type::Numeric) => Value::Text(digits(given, arena)?),
        (_, &Type::Decimal { precision, scale }) => {
            let digits = match digits(given, arena)? {
                digits if digits.contains('.') => digits.trim_end_matches('0'),
                digits => digits,
            };
            Digits::parse(digits.as_bytes())?.value(precision as usize, scale as usize, arena)?
        }
        (Loose::Text(text), Type::Uuid) if is_uuid(text) => {
            let lower = arena.alloc_str(text);
            lower.make_ascii_lowercase();
            Value::Text(lower)
        }
        (Loose::Text(text), Type::Time) => {
            // jiff would also take a date or a zone, and ignore them.
            let is_bare = !text.contains(|it: char| !it.is_ascii_digit() && !":.".contains(it));
            let time: civil::Time = text.parse().ok().filter(|_| is_bare && !is_leap(text))?;
            let nanos = time.duration_since(civil::Time::midnight()).as_nanos();
            calendar::time(nanos as i64, Unit::Nanos, arena)
        }
        (_, Type::Date) => {
            let micros = moment(given, false).filter(|it| it % MICROS_PER_DAY == 0)?;
            calendar::date((micros / MICROS_PER_DAY).try_into().ok()?, arena)
        }
        (_, Type::Timestamp) => calendar::moment(moment(given, false)?, Unit::Micros, false, arena),
        (_, Type::Instant) | (Loose::Date(_), Type::Any) => {
            calendar::moment(moment(given, true)?, Unit::Micros, true, arena)
        }
        _ => return None,
    };
    (!matches!(value, Value::Verbatim(_))).then_some(value)
}

/// A number beyond [`MAX_SAFE`] may have been rounded already.
fn integer(given: Loose<'_>) -> Option<i64> {
    match given {
        Loose::Number(it) if it.fract() == 0.0 && it.abs() <= MAX_SAFE as f64 => Some(it as i64),
        Loose::BigInt(digits) => digits.parse().ok(),
        _ => None,
    }
}

fn is_within(number: i64, width: Width) -> bool {
    match width {
        Width::W8 => i8::try_from(number).is_ok(),
        Width::W16 => i16::try_from(number).is_ok(),
        Width::W32 => i32::try_from(number).is_ok(),
        Width::W64 => true,
    }
}

/// With no exponent.
fn digits<'a>(given: Loose<'a>, arena: &'a Arena) -> Option<&'a str> {
    let digits = match given {
        Loose::Number(number) if number.abs() <= MAX_SAFE as f64 => {
            bumpalo::format!(in arena, "{}", number).into_bump_str()
        }
        Loose::BigInt(digits) | Loose::Text(digits) => digits,
        _ => return None,
    };
    (Digits::parse(digits.as_bytes()).is_some() && !digits.ends_with('.')).then_some(digits)
}

/// jiff would make a leap second the one before it.
fn is_leap(text: &str) -> bool {
    text.contains(":60")
}

/// Microseconds since 1970. An instant must say its zone, and anything else may say only UTC.
fn moment(given: Loose<'_>, is_zoned: bool) -> Option<i64> {
    let since = match given {
        Loose::Date(millis) => return integer(Loose::Number(millis))?.checked_mul(1000),
        Loose::Text(text) if is_zoned => Iso::parse(text)?.instant()?,
        Loose::Text(text) => Iso::parse(text)?.local()?,
        _ => return None,
    };
    (since.subsec_nanos() % 1000 == 0).then(|| since.as_micros() as i64)
}

pub(crate) fn required<'a>(name: &str) -> Misfit<'a> {
    let error = Error::bad_record(format!("`{name}` must have a value"));
    error.help("give it one, or drop the record").into()
}

#[cold]
pub(crate) fn unfit<'a>(given: Loose<'_>, ty: &Type, name: &str) -> Misfit<'a> {
    let kind = match given {
        Loose::Bool(_) => "boolean",
        Loose::Number(_) => "number",
        Loose::BigInt(_) => "BigInt",
        Loose::Text(_) => "string",
        Loose::Bytes(_) => "Uint8Array",
        Loose::Date(_) => "Date",
        Loose::List(_) => "array",
        Loose::Object(_) => "object",
        Loose::Kept(..) | Loose::Undefined | Loose::Null => "value",
    };
    let takes = match ty {
        Type::Bool => "true or false",
        Type::Int(_) => "a whole number in its range, and from 2^53 on a BigInt",
        Type::Float32 => "what Math.fround gives",
        Type::Float64 => "a number",
        Type::Decimal { .. } => "a number or plain digits that need no rounding, as from toFixed",
        Type::Numeric => "a number or plain digits",
        Type::Text => "a string",
        Type::Uuid => "a UUID with its hyphens",
        Type::Bytes => "a Uint8Array",
        Type::Date => "a string such as 2024-02-29",
        Type::Time => "a string such as 13:05:00.25",
        Type::Timestamp => "a Date, or a string such as 2024-02-29T13:05:00",
        Type::Instant => "a Date, or a string such as 2024-02-29T13:05:00Z",
        Type::List(_) => "an array",
        Type::Map(_) | Type::Struct(_) => "an object",
        Type::Json | Type::Any => "what JSON can hold",
    };
    let ty = type_name(ty);
    Error::bad_record(format!("`{name}` is {ty}, and cannot hold this {kind}"))
        .help(format!(
            "give it {takes}, or declare another type for it in the script's `fields`"
        ))
        .into()
}
