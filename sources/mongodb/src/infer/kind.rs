//! The types that fields are given, and the values that each holds.
//!
//! A type holds a value only if every sink stores that exactly, so no sink refuses a typed value.

use rowtide_client_mongodb::bson::{self, Decimal, Element, kind};
use rowtide_client_mongodb::row;
use rowtide_model::{Arena, Codec, Field, Result, Schema, Type, Value, Width};
use rowtide_schemas::avro_name;
use serde::{Deserialize, Serialize};

/// The last field of each record: a document of whatever the others do not hold.
pub const REST: &str = "_rest";

/// Up to here, a double holds every integer.
const EXACT: i64 = 1 << 53;
/// MySQL's decimals have no more digits after the point.
const LONGEST_FRACTION: i32 = 30;

/// A whole array, as [`bson::CODEC`] is a whole document.
static ARRAY: Codec = Codec {
    name: "bson-array",
    decode: |bytes, arena| match (bson::CODEC.decode)(bytes, arena)? {
        Value::Map(items) => Ok(Value::List(
            arena.alloc_slice_fill_iter(items.iter().map(|[_, item]| *item)),
        )),
        other => Ok(other),
    },
    write_json: Some(|bytes, out| {
        let (kind, name) = (kind::ARRAY, &[][..]);
        bson::write_value(Element { kind, name, bytes }, out)
    }),
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Bool,
    Int,
    Long,
    Double,
    Decimal,
    String,
    ObjectId,
    Uuid,
    Binary,
    Date,
    /// A document or an array, as Extended JSON.
    Json,
    Record(Vec<Column>),
    List(Box<Kind>),
}

impl Kind {
    /// The type that a value has by itself, if that holds it. What nests is [`Kind::Json`].
    pub fn of(element: Element<'_>, arena: &Arena) -> Result<Option<Self>> {
        let kind = match element.kind {
            kind::BOOL => Self::Bool,
            kind::INT32 => Self::Int,
            kind::INT64 => Self::Long,
            kind::DOUBLE => Self::Double,
            kind::DECIMAL => Self::Decimal,
            kind::STRING => Self::String,
            kind::OBJECT_ID => Self::ObjectId,
            kind::BINARY if element.binary()?.0 == 4 => Self::Uuid,
            kind::BINARY => Self::Binary,
            kind::DATE => Self::Date,
            kind::DOCUMENT | kind::ARRAY => Self::Json,
            _ => return Ok(None),
        };
        Ok(kind.value(element, arena)?.map(|_| kind))
    }

    /// `None` unless it holds the value. Records and lists are taken apart by the caller.
    #[inline]
    pub fn value<'a>(&self, element: Element<'a>, arena: &'a Arena) -> Result<Option<Value<'a>>> {
        let text = |bytes: &[u8]| bson::utf8(bytes).map(|text| Value::Text(arena.alloc_str(text)));
        Ok(match (self, element.kind) {
            (Self::String, kind::STRING) => {
                let string = element.string()?;
                // Postgres has no NUL in text.
                match memchr::memchr(0, string) {
                    None => Some(Value::Text(bson::utf8(string)?)),
                    Some(_) => None,
                }
            }
            (Self::Bool, kind::BOOL) => Some(Value::Bool(element.bytes != [0])),
            (Self::Int, _) => (integer(element)?)
                .filter(|number| i32::try_from(*number).is_ok())
                .map(Value::Int),
            (Self::Long, _) => integer(element)?.map(Value::Int),
            (Self::Double, kind::DOUBLE) => double(element)?.map(Value::Float64),
            (Self::Double, _) => (integer(element)?)
                .filter(|number| (-EXACT..=EXACT).contains(number))
                .map(|number| Value::Float64(number as f64)),
            (Self::Decimal, kind::DECIMAL) => digits(element, arena)?.map(Value::Text),
            (Self::Decimal, _) => (integer(element)?)
                .map(|number| Value::Text(arena.alloc_str(itoa::Buffer::new().format(number)))),
            (Self::ObjectId, kind::OBJECT_ID) => {
                Some(text(element.fixed::<12>()?.map(bson::hex).as_flattened())?)
            }
            (Self::Uuid, kind::BINARY) => match element.binary()? {
                (4, bytes) if let Ok(bytes) = bytes.try_into() => Some(text(&uuid(bytes))?),
                _ => None,
            },
            (Self::Binary, kind::BINARY) => match element.binary()? {
                (0, bytes) => Some(Value::Bytes(bytes)),
                _ => None,
            },
            (Self::Date, kind::DATE) => {
                let micros = i64::from_le_bytes(element.fixed()?).saturating_mul(1000);
                (bson::INSTANTS.contains(&micros)).then_some(Value::Instant(micros))
            }
            (Self::Json, kind::DOCUMENT) => Some(Value::Wire(&bson::CODEC, element.bytes)),
            (Self::Json, kind::ARRAY) => Some(Value::Wire(&ARRAY, element.bytes)),
            _ => None,
        })
    }

    /// A record is named for `path`, which is the way to it in dotted names.
    fn schema(&self, path: &str) -> Schema {
        Schema::optional(match self {
            Self::Bool => Type::Bool,
            Self::Int => Type::Int(Width::W32),
            Self::Long => Type::Int(Width::W64),
            Self::Double => Type::Float64,
            Self::Decimal => Type::Numeric,
            Self::String => Type::Text,
            Self::ObjectId => {
                return Schema {
                    native: Some("objectId".into()),
                    ..Schema::optional(Type::Text)
                };
            }
            Self::Uuid => Type::Uuid,
            Self::Binary => Type::Bytes,
            Self::Date => Type::Instant,
            Self::Json => return row::document().or_null(),
            Self::Record(columns) => {
                return Schema::structure(format!("{path}.Value"), fields(columns, path)).or_null();
            }
            Self::List(item) => Type::List(item.schema(path).into()),
        })
    }
}

/// The fields of a record with `columns`.
pub fn fields(columns: &[Column], path: &str) -> Vec<Field> {
    let field = |Column { name, kind }: &Column| {
        Field::new(&**name, kind.schema(&format!("{path}.{}", avro_name(name))))
    };
    let rest = Field::new(REST, Kind::Json.schema(path));
    columns.iter().map(field).chain([rest]).collect()
}

/// MongoDB takes 1 and 1.0 for the same, and most drivers write whichever is shorter.
#[inline]
fn integer(element: Element<'_>) -> Result<Option<i64>> {
    Ok(match element.kind {
        kind::INT32 => Some(i32::from_le_bytes(element.fixed()?).into()),
        kind::INT64 => Some(i64::from_le_bytes(element.fixed()?)),
        kind::DOUBLE => (double(element)?)
            .filter(|number| number.fract() == 0.0 && number.abs() <= EXACT as f64)
            .map(|number| number as i64),
        _ => None,
    })
}

/// MySQL has no NaN or infinity, and MariaDB no -0.
#[inline]
fn double(element: Element<'_>) -> Result<Option<f64>> {
    let number = f64::from_le_bytes(element.fixed()?);
    Ok((number.is_finite() && number.to_bits() != (-0.0f64).to_bits()).then_some(number))
}

/// A decimal with no exponent, and with all its trailing zeros.
fn digits<'a>(element: Element<'_>, arena: &'a Arena) -> Result<Option<&'a str>> {
    let Decimal::Finite {
        negative,
        coefficient,
        exponent,
    } = Decimal::from_le_bytes(element.fixed()?)
    else {
        return Ok(None);
    };
    if !(-LONGEST_FRACTION..=0).contains(&exponent) || (negative && coefficient == 0) {
        return Ok(None);
    }
    let (scale, mut buffer) = (-exponent as usize, itoa::Buffer::new());
    let digits = buffer.format(coefficient);
    let mut text = bumpalo::collections::String::with_capacity_in(40, arena);
    text.extend(negative.then_some('-'));
    text.extend(std::iter::repeat_n(
        '0',
        (scale + 1).saturating_sub(digits.len()),
    ));
    text.push_str(digits);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    Ok(Some(text.into_bump_str()))
}

fn uuid(bytes: [u8; 16]) -> [u8; 36] {
    let (mut text, mut at) = ([b'-'; 36], 0);
    for (index, byte) in bytes.into_iter().enumerate() {
        at += usize::from(matches!(index, 4 | 6 | 8 | 10));
        text[at..at + 2].copy_from_slice(&bson::hex(byte));
        at += 2;
    }
    text
}
