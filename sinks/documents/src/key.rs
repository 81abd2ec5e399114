//! What a collection's ids are made of, and a row's id.
//!
//! Invariant: a key gets one id, however a topic spells it. A record's key may have no schema where
//! its value has one, and a tombstone has only the key.

use jiff::{SignedDuration, civil};
use rowtide_model::calendar::{EPOCH, Iso};
use rowtide_model::{Arena, Basis, Error, Field, Name, Result, Schema, Shape, Type, Value, Width};
use rowtide_schemas::{decimal, json};
use serde::{Deserialize, Serialize};

use crate::Form;

/// Types of one kind give a value the same id.
const KINDS: [(&str, Type); 12] = [
    ("integer", Type::Int(Width::W64)),
    ("boolean", Type::Bool),
    ("float32", Type::Float32),
    ("float64", Type::Float64),
    ("numeric", Type::Numeric),
    ("text", Type::Text),
    ("uuid", Type::Uuid),
    ("bytes", Type::Bytes),
    ("date", Type::Date),
    ("time", Type::Time),
    ("timestamp", Type::Timestamp),
    ("instant", Type::Instant),
];
/// Its scale follows.
const DECIMAL: &str = "decimal ";
const MOST_DIGITS: u32 = 1000;

fn kind_of(ty: &Type) -> String {
    let known = KINDS.iter().find(|(_, it)| it == ty);
    match ty {
        Type::Int(_) => KINDS[0].0.to_owned(),
        Type::Decimal { scale, .. } => format!("{DECIMAL}{scale}"),
        _ => known.map_or("nested", |(kind, _)| kind).to_owned(),
    }
}

fn type_of(kind: &str) -> Option<Type> {
    match kind.strip_prefix(DECIMAL) {
        Some(scale) => Some(Type::Decimal {
            precision: MOST_DIGITS,
            scale: scale.parse().ok()?,
        }),
        None => Some(KINDS.iter().find(|(it, _)| *it == kind)?.1.clone()),
    }
}

/// Each field's name, and the kind of its type where that is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key(pub Vec<(Name, Option<String>)>);

impl Key {
    pub fn of(shape: &Shape) -> Self {
        let is_guessed = shape.table.iter().any(|it| it.basis == Basis::Guessed);
        let parts = fields_of(shape).iter().map(|Field { name, schema, .. }| {
            let is_known = !is_guessed && schema.ty != Type::Any;
            (name.clone(), is_known.then(|| kind_of(&schema.ty)))
        });
        Self(parts.collect())
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree =
            |((name, kind), (other_name, other_kind)): (&(_, Option<_>), &(_, Option<_>))| {
                name == other_name && (kind == other_kind || kind.is_none() || other_kind.is_none())
            };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(agree)
    }

    /// A key of as many fields, with our types in the place of its guessed ones.
    pub fn retype(&self, guessed: &Schema) -> Schema {
        let parts = guessed.fields().iter().zip(&self.0);
        guessed.with_fields(parts.map(
            |(field, (_, kind))| match kind.as_deref().and_then(type_of) {
                Some(ty) => Field::new(field.name.clone(), Schema::required(ty)),
                None => field.clone(),
            },
        ))
    }
}

fn fields_of(shape: &Shape) -> &[Field] {
    shape.key.as_ref().map_or(&[], Schema::fields)
}

/// `None` if a field of the key is not in the rows.
pub fn key_places(shape: &Shape) -> Option<Vec<usize>> {
    let (row, fields) = (shape.row()?, fields_of(shape).iter());
    fields.map(|field| row.position(&field.name)).collect()
}

/// Makes the ids of one shape's rows.
pub struct Ids {
    places: Vec<usize>,
    /// The key's fields, where a value may not have its field's type.
    doubted: Vec<Field>,
    arena: Arena,
}

impl Ids {
    /// `None` if a field of the key is not in the rows.
    pub fn new(shape: &Shape, from_topic: bool) -> Option<Self> {
        Some(Self {
            places: key_places(shape)?,
            doubted: Vec::from_iter(fields_of(shape).iter().filter(|_| from_topic).cloned()),
            arena: Arena::new(),
        })
    }

    pub fn is_keyless(&self) -> bool {
        self.places.is_empty()
    }

    #[inline]
    pub fn write(
        &mut self,
        form: &mut dyn Form,
        row: &[Value<'_>],
        id: &mut Vec<u8>,
    ) -> Result<()> {
        self.arena.reset();
        let arena = &self.arena;
        let key = arena.alloc_slice_fill_iter(self.places.iter().map(|&place| row[place]));
        if key.iter().any(|value| value.is_missing()) {
            return Err(Error::bad_record(
                "a row has no value in a column of its key",
            ));
        }
        for (value, Field { name, schema, .. }) in key.iter_mut().zip(&self.doubted) {
            *value = convert(*value, &schema.ty, arena).ok_or_else(|| {
                let kind = kind_of(&schema.ty);
                Error::bad_record(format!(
                    "the `{name}` of a record's key cannot be read as that of the rows, whose type is {kind}"
                ))
                .help("have the producer write keys with a schema, as it writes values")
            })?;
        }
        id.clear();
        form.id(key, id)
    }
}

/// `None` if it is no value of that type, or could be several.
#[inline]
fn convert<'a>(value: Value<'a>, ty: &Type, arena: &'a Arena) -> Option<Value<'a>> {
    let text = || match value {
        Value::Text(text) => Some(text),
        Value::Bool(truth) => Some(if truth { "true" } else { "false" }),
        Value::Decimal(unscaled, scale) => decimal::digits(unscaled, scale.into(), arena),
        _ => json::number(value, arena),
    };
    let micros = |since: SignedDuration| {
        let is_exact = since.subsec_nanos() % 1000 == 0;
        i64::try_from(since.as_micros()).ok().filter(|_| is_exact)
    };
    Some(match (ty, value) {
        (Type::Json | Type::List(_) | Type::Map(_) | Type::Struct(_) | Type::Any, _)
        | (_, Value::Verbatim(_))
        | (Type::Int(_), Value::Int(_))
        | (Type::Float32, Value::Float32(_))
        | (Type::Float64, Value::Float64(_))
        | (Type::Bytes, Value::Bytes(_))
        | (Type::Date, Value::Date(_))
        | (Type::Time, Value::Time(_)) => value,
        (Type::Decimal { scale, .. }, Value::Decimal(_, own)) if own == *scale => value,
        (Type::Timestamp, Value::Timestamp(it) | Value::Instant(it)) => Value::Timestamp(it),
        (Type::Instant, Value::Timestamp(it) | Value::Instant(it)) => Value::Instant(it),
        // Debezium counts days. Its counts for times have several units.
        (Type::Date, Value::Int(days)) => Value::Date(days.try_into().ok()?),
        (Type::Time | Type::Timestamp | Type::Instant | Type::Bytes, Value::Int(_)) => return None,

        (Type::Bool, _) => Value::Bool(text()?.parse().ok()?),
        (Type::Int(_), _) => Value::Int(text()?.parse().ok()?),
        (Type::Float32, _) => Value::Float32(text()?.parse().ok()?),
        (Type::Float64, _) => Value::Float64(text()?.parse().ok()?),
        (Type::Numeric, _) => Value::Text(text().filter(|it| it.parse::<f64>().is_ok())?),
        (&Type::Decimal { scale, .. }, _) => {
            let unscaled = decimal::unscaled(text()?, scale.try_into().ok()?)?;
            Value::Decimal(
                arena.alloc_slice_copy(&unscaled.to_signed_bytes_be()),
                scale,
            )
        }
        (Type::Text | Type::Uuid, _) => Value::Text(text()?),
        (Type::Bytes, _) => Value::Bytes(json::base64(text()?, arena)?),
        (Type::Date, _) => {
            let since = text()?
                .parse::<civil::Date>()
                .ok()?
                .duration_since(EPOCH.date());
            Value::Date((since.as_hours() / 24).try_into().ok()?)
        }
        (Type::Time, _) => {
            let time: civil::Time = text()?.trim_end_matches('Z').parse().ok()?;
            Value::Time(micros(time.duration_since(EPOCH.time()))?)
        }
        (Type::Timestamp, _) => Value::Timestamp(micros(Iso::parse(text()?)?.local()?)?),
        (Type::Instant, _) => Value::Instant(micros(Iso::parse(text()?)?.instant()?)?),
    })
}

#[cfg(test)]
mod tests {
    use Value::{Bytes, Date, Decimal, Instant, Int, Text, Time, Timestamp};

    use super::*;

    #[test]
    fn a_key_is_read_as_its_stored_kind_or_not_at_all() {
        for (kind, given, wanted) in [
            ("integer", Text("7"), Some(Int(7))),
            ("integer", Text("x"), None),
            ("text", Int(7), Some(Text("7"))),
            ("numeric", Text("1.5"), Some(Text("1.5"))),
            ("numeric", Text("AQ=="), None),
            ("decimal 2", Int(1), Some(Decimal(&[100], 2))),
            ("decimal 1", Text("1.50"), Some(Decimal(&[15], 1))),
            ("decimal 1", Text("1.55"), None),
            ("bytes", Text("AQ=="), Some(Bytes(&[1]))),
            ("date", Text("1969-12-30"), Some(Date(-2))),
            ("date", Int(3), Some(Date(3))),
            ("time", Text("00:00:01.000002"), Some(Time(1_000_002))),
            (
                "timestamp",
                Text("1970-01-01T00:00:01"),
                Some(Timestamp(1_000_000)),
            ),
            ("timestamp", Instant(5), Some(Timestamp(5))),
            ("timestamp", Int(5), None),
            (
                "instant",
                Text("1970-01-01T01:00:00+01:00"),
                Some(Instant(0)),
            ),
            ("instant", Text("1970-01-01T00:00:00.000000001Z"), None),
        ] {
            let (ty, arena) = (type_of(kind).unwrap(), Arena::new());
            assert_eq!(kind_of(&ty), kind);
            assert_eq!(convert(given, &ty, &arena), wanted, "{given:?} as {kind}");
        }
    }
}
