//! BSON as the values of a Connect schema.
//!
//! Invariant: an integer is never cut or wrapped to fit its field, as Java's is.

use bumpalo::collections::Vec as ArenaVec;
use rowtide_client_mongodb::bson::{Decimal, Element, Elements, kind, utf8};
use rowtide_model::{Arena, Context, Error, Field, Result, Schema, Type, Value, Width, decimal};
use rowtide_schemas::calendar::{self, Unit};

use super::json::Formatter;
use crate::mongodb::at_path;

/// Among more members than this, a search pays for sorting them.
const WIDE: usize = 128;

/// How many more fields a document's objects may lack. An inferred schema gives each object of an
/// array the fields of all others, so the work could grow with the square of their count.
pub(super) struct Gaps(pub usize);

impl Gaps {
    pub const INFERRED: Self = Self(4_000_000);
    pub const UNLIMITED: Self = Self(usize::MAX);

    #[inline]
    pub fn spend(&mut self, count: usize) -> Result<()> {
        self.0 = self.0.checked_sub(count).ok_or_else(|| {
            let most = Self::INFERRED.0;
            Error::bad_record(format!(
                "the objects in a document's arrays lack over {most} of each other's fields"
            ))
            .help("set output.schema.value in place of inferring one, or use `pipeline`")
        })?;
        Ok(())
    }
}

pub(super) struct Fitter<'a, 's> {
    pub formatter: Formatter,
    pub arena: &'a Arena,
    pub scratch: &'s mut Vec<u8>,
    pub gaps: Gaps,
}

impl<'a> Fitter<'a, '_> {
    pub fn value(&mut self, element: Element<'a>, schema: &'a Schema) -> Result<Value<'a>> {
        let arena = self.arena;
        Ok(match (&schema.ty, element.kind) {
            (_, kind::NULL) if schema.optional => Value::Null,
            (Type::Text, kind::STRING) => Value::Text(utf8(element.string()?)?),
            (Type::Text, _) => {
                self.scratch.clear();
                self.formatter.write(element, self.scratch)?;
                let json = match &self.scratch[..] {
                    [b'"', inside @ .., b'"'] => inside,
                    whole => whole,
                };
                Value::Text(arena.alloc_str(utf8(json)?))
            }
            (Type::Bool, kind::BOOL) => Value::Bool(element.bytes != [0]),
            (Type::Float64, kind::DOUBLE) => Value::Float64(double(element)?),
            (Type::Float32, kind::DOUBLE) => Value::Float32(double(element)? as f32),
            (Type::Float64, _) => Value::Float64(whole(element)? as f64),
            (Type::Float32, _) => Value::Float32(whole(element)? as f32),
            (Type::Int(width), _) => match whole(element)? {
                fitting if *width == Width::W64 || i32::try_from(fitting).is_ok() => {
                    Value::Int(fitting)
                }
                _ => return Err(misfit("a number is too large for an int")),
            },
            (Type::Instant, _) => calendar::moment(whole(element)?, Unit::Millis, true, arena),
            (Type::Numeric, kind::DECIMAL) => {
                let (unscaled, scale) = finite(element)?;
                let unscaled = decimal::unscaled(unscaled, arena);
                let digits = rowtide_schemas::decimal::digits(unscaled, scale.into(), arena);
                Value::Text(digits.ok_or_else(|| misfit("a decimal is too long"))?)
            }
            (Type::Bytes, kind::STRING) => Value::Bytes(element.string()?),
            (Type::Bytes, kind::BINARY) => Value::Bytes(element.binary()?.1),
            (Type::Bytes, kind::DOCUMENT) => Value::Bytes(element.bytes),
            (Type::List(each), kind::ARRAY) => {
                let mut items = ArenaVec::new_in(arena);
                for item in Elements::of(element.bytes)? {
                    items.push(self.value(item?, each)?);
                }
                Value::List(items.into_bump_slice())
            }
            (Type::Map(entry), kind::DOCUMENT) => {
                let mut entries = ArenaVec::new_in(arena);
                for member in Elements::of(element.bytes)? {
                    let member = member?;
                    entries.push([
                        Value::Text(utf8(member.name)?),
                        self.value(member, &entry[1])?,
                    ]);
                }
                Value::Map(entries.into_bump_slice())
            }
            (Type::Struct(fields), kind::DOCUMENT) => self.record(element.bytes, fields)?,
            _ => return Err(other_type()),
        })
    }

    fn record(&mut self, document: &'a [u8], fields: &'a [Field]) -> Result<Value<'a>> {
        let mut members = ArenaVec::with_capacity_in(fields.len(), self.arena);
        for member in Elements::of(document)? {
            members.push(member?);
        }
        self.gaps
            .spend(fields.len().saturating_sub(members.len()))?;
        // A document that serves as a map has a field for each key, if its schema is inferred.
        let is_wide = members.len() > WIDE;
        if is_wide {
            members.sort_by_key(|it| it.name);
        }
        let values = self.arena.alloc_slice_fill_copy(fields.len(), Value::Null);
        for (value, Field { name, schema, .. }) in values.iter_mut().zip(fields) {
            let is_it = |it: &&Element<'_>| it.name == name.as_bytes();
            let own = match is_wide {
                true => members
                    .get(members.partition_point(|it| it.name < name.as_bytes()))
                    .filter(is_it),
                false => members.iter().find(is_it),
            };
            let default = schema.notes.as_ref().and_then(|it| it.default.as_ref());
            *value = match (
                own.copied()
                    .or_else(|| name.contains('.').then(|| at_path(document, name))?),
                default,
            ) {
                (Some(found), _) => self
                    .value(found, schema)
                    .during(|| format!("in `{name}`"))?,
                (None, Some(default)) => default.value(),
                (None, None) if schema.optional => Value::Null,
                (None, None) => return Err(misfit(&format!("a document has no `{name}`"))),
            };
        }
        Ok(Value::Struct(values))
    }
}

fn double(element: Element<'_>) -> Result<f64> {
    element.fixed().map(f64::from_le_bytes)
}

/// A date and a timestamp count as their milliseconds.
fn whole(element: Element<'_>) -> Result<i64> {
    Ok(match element.kind {
        kind::INT32 => i32::from_le_bytes(element.fixed()?).into(),
        kind::INT64 | kind::DATE => i64::from_le_bytes(element.fixed()?),
        kind::TIMESTAMP => (u64::from_le_bytes(element.fixed()?) >> 32) as i64 * 1000,
        kind::DOUBLE => match double(element)? {
            // The cast saturates, and the greatest integer is no double.
            number if number as i64 as f64 == number && number as i64 != i64::MAX => number as i64,
            _ => return Err(misfit("a double is no integer")),
        },
        _ => return Err(other_type()),
    })
}

/// A decimal's unscaled number and its scale.
pub(super) fn finite(element: Element<'_>) -> Result<(i128, i32)> {
    let Decimal::Finite {
        negative,
        coefficient,
        exponent,
    } = Decimal::from_le_bytes(element.fixed()?)
    else {
        return Err(misfit("Connect's decimal has no NaN and no infinity"));
    };
    Ok((
        coefficient as i128 * if negative { -1 } else { 1 },
        -exponent,
    ))
}

fn other_type() -> Error {
    misfit("a value has another type than its schema")
}

fn misfit(problem: &str) -> Error {
    Error::bad_record(problem).help(
        "give the field a schema that holds it, such as an optional string, or use `pipeline`",
    )
}

#[cfg(test)]
mod tests {
    use rowtide_client_mongodb::bson;

    use super::*;

    #[test]
    fn a_wide_document_fills_its_fields_by_name() {
        const COUNT: i64 = 20_000;
        let document = bson::document(|out| {
            for number in (1..=COUNT).rev() {
                Element::new(kind::INT64, &number.to_string(), &number.to_le_bytes())
                    .append_to(out);
            }
        });
        let field = |it: i64| Field::new(it.to_string(), Schema::optional(Type::Int(Width::W64)));
        let fields = Vec::from_iter((0..=COUNT).map(field));
        let mut fitter = Fitter {
            formatter: Formatter::Default,
            arena: &Arena::new(),
            scratch: &mut Vec::new(),
            gaps: Gaps(1),
        };
        let expected = Vec::from_iter([Value::Null].into_iter().chain((1..=COUNT).map(Value::Int)));
        assert!(fitter.record(&document, &fields).unwrap() == Value::Struct(&expected));
        assert!(fitter.record(&document, &fields).is_err(), "no gap is left");
    }
}
