//! Typed, lossless values. They borrow the receive buffer, or an arena that is reset for each row.

use crate::{Arena, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// The source did not send it: an unchanged large value, or a column outside a deleted row's key.
    Absent,
    Null,
    Bool(bool),
    Int(i64),
    Float32(f32),
    Float64(f64),
    /// The unscaled number in big-endian two's complement, in the fewest bytes, and its scale.
    Decimal(&'a [u8], u32),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Days since 1970-01-01, within the years 1 to 9999.
    Date(i32),
    /// Microseconds since midnight, less than a day.
    Time(i64),
    /// Microseconds since 1970-01-01 00:00 on a wall clock, within the years 1 to 9999.
    Timestamp(i64),
    /// Microseconds since 1970-01-01 00:00 UTC, within the years 1 to 9999.
    Instant(i64),
    List(&'a [Value<'a>]),
    Map(&'a [[Value<'a>; 2]]),
    /// One value for each field of the schema, in its order.
    Struct(&'a [Value<'a>]),
    /// The source's own text for a value that its column's type cannot hold: `NaN` in a decimal,
    /// `infinity` or a year BC in a date, a two-dimensional array in a list.
    Verbatim(&'a str),
    /// A document still in its own encoding. A sink that speaks the codec copies the bytes.
    Wire(&'a Codec, &'a [u8]),
}

impl<'a> Value<'a> {
    /// Whether there is no value, for either reason.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Absent | Self::Null)
    }

    /// A struct's members.
    pub fn members(&self) -> Option<&'a [Value<'a>]> {
        match *self {
            Self::Struct(members) => Some(members),
            _ => None,
        }
    }
}

/// An encoding of self-describing documents, such as JSON or BSON.
#[derive(Debug)]
pub struct Codec {
    pub name: &'static str,
    /// Decodes a document into maps, lists and scalars.
    pub decode: for<'a> fn(&'a [u8], &'a Arena) -> Result<Value<'a>>,
    /// Appends a document as JSON on one line, where decoding it first would lose or cost something.
    pub write_json: Option<WriteJson>,
}

type WriteJson = fn(&[u8], &mut Vec<u8>) -> Result<()>;

impl PartialEq for Codec {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
