//! How a table map says that a column is stored, held against the column's definition.
//!
//! A column gets a layout only if the map has exactly what the server logs for its type. So a
//! definition that has gone stale is refused here, and not used to misread rows.

use rowtide_client_mysql::definition::{Column, DataType, Size, charset_width};

use super::code;
use super::temporal::Format;
use crate::bytes::{little, take};
use crate::decimal::Packing;
use crate::fault::{Decoded, Fault};

/// A column's type in a table map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stored {
    pub code: u8,
    /// A size, a count of digits or two such, as the type has it.
    pub detail: u32,
}

impl Stored {
    pub fn all(types: &[u8], mut metadata: &[u8]) -> Decoded<Vec<Self>> {
        let all = types.iter().map(|&code| Self::read(code, &mut metadata));
        let all = all.collect::<Decoded<_>>()?;
        metadata.is_empty().then_some(all).ok_or(Fault::Malformed)
    }

    fn read(code: u8, metadata: &mut &[u8]) -> Decoded<Self> {
        use code::*;
        let size = match code {
            FLOAT | DOUBLE | TIMESTAMP | DATETIME | TIME => 1,
            BLOB | COMPRESSED_BLOB | JSON | GEOMETRY | VECTOR => 1,
            VARCHAR | COMPRESSED_VARCHAR | BIT | DECIMAL | STRING => 2,
            _ => 0,
        };
        let bytes = take(metadata, size)?;
        Ok(match (code, bytes) {
            // The first byte is the real type, with two inverted bits of the length in it.
            (STRING, &[real, low]) => Self {
                code: real | 0x30,
                detail: u32::from(!real & 0x30) << 4 | u32::from(low),
            },
            _ => Self {
                code,
                detail: little(bytes) as u32,
            },
        })
    }
}

/// Where a value's bytes end.
#[derive(Clone, Copy)]
pub(super) enum Frame {
    Fixed(u8),
    /// They follow their count, which takes so many bytes.
    Counted(u8),
}

impl Frame {
    #[inline]
    pub fn take<'a>(self, data: &mut &'a [u8]) -> Decoded<&'a [u8]> {
        let count = match self {
            Self::Fixed(size) => size.into(),
            Self::Counted(size) => little(take(data, size.into())?) as usize,
        };
        take(data, count)
    }
}

/// What a value's bytes are.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Signed,
    Unsigned,
    Bits,
    Year,
    Decimal(Packing),
    Float,
    Double,
    Date,
    /// These three have their count of digits after the second.
    Time(Format, u8),
    Datetime(Format, u8),
    Timestamp(Format, u8),
    Char,
    Text,
    /// With its length. The log leaves out the zeros at the end, here and in the next three.
    Binary(u8),
    Uuid,
    Inet4,
    Inet6,
    Bytes,
    /// With the most bytes that the column holds.
    CompressedText(u32),
    CompressedBytes(u32),
    /// An ENUM's number, or a SET's bits.
    Labels,
    Json,
    Vector,
}

/// `None` if the server would not log `column` so.
pub(super) fn layout(column: &Column, stored: Stored) -> Option<(Frame, Encoding)> {
    use {DataType as T, Encoding as E, Frame::*};
    let Stored { code, detail } = stored;
    let is = |expected: u8, expected_detail: u32| code == expected && detail == expected_detail;
    let width = column.charset.as_deref().and_then(charset_width);
    let bytes = |length: u32| length.saturating_mul(width.unwrap_or(1));
    let string = Counted(if detail > 255 { 2 } else { 1 });
    let varying = |most: u32, plain, compressed: fn(u32) -> E| match code {
        code::VARCHAR if detail == most => Some((string, plain)),
        // One byte says whether the rest is compressed.
        code::COMPRESSED_VARCHAR if detail.checked_sub(1)? == most => {
            Some((string, compressed(most)))
        }
        _ => None,
    };
    let blob = |size: Size, plain, compressed: fn(u32) -> E| {
        let size = size as u8 + 1;
        let encoding = match code {
            code::BLOB => plain,
            code::COMPRESSED_BLOB => compressed(u32::MAX >> (32 - 8 * size)),
            _ => return None,
        };
        (detail == u32::from(size)).then_some((Counted(size), encoding))
    };
    let format = |digits: u8, current: u8, old: u8| match digits {
        ..=6 if is(current, digits.into()) => Some(Format::Current),
        0 if code == old => Some(Format::Old),
        1..=6 if code == old => Some(Format::Mariadb),
        _ => None,
    };
    Some(match column.ty {
        T::Boolean if code == code::TINY => (Fixed(1), E::Signed),
        T::Int { bytes, unsigned } if Some(code) == integer_code(bytes) => {
            (Fixed(bytes), if unsigned { E::Unsigned } else { E::Signed })
        }
        T::Bit(bits @ 1..=64) if is(code::BIT, pair(bits % 8, bits / 8)) => {
            (Fixed(bits.div_ceil(8)), E::Bits)
        }
        T::Year if code == code::YEAR => (Fixed(1), E::Year),
        T::Decimal { precision, scale } if is(code::DECIMAL, pair(precision, scale)) => {
            let packing = Packing::new(precision, scale)?;
            (Fixed(packing.size()), E::Decimal(packing))
        }
        T::Float if code == code::FLOAT => (Fixed(4), E::Float),
        T::Double if code == code::DOUBLE => (Fixed(8), E::Double),
        T::Date if code == code::DATE => (Fixed(3), E::Date),
        T::Time(digits) => {
            let format = format(digits, code::TIME, code::OLD_TIME)?;
            (Fixed(format.time_size(digits)), E::Time(format, digits))
        }
        T::Datetime(digits) => {
            let format = format(digits, code::DATETIME, code::OLD_DATETIME)?;
            let size = format.datetime_size(digits);
            (Fixed(size), E::Datetime(format, digits))
        }
        T::Timestamp(digits) => {
            let format = format(digits, code::TIMESTAMP, code::OLD_TIMESTAMP)?;
            (Fixed(4 + digits.div_ceil(2)), E::Timestamp(format, digits))
        }
        T::Char(length) if is(code::STRING, bytes(length)) => (string, E::Char),
        T::Binary(length) if is(code::STRING, length) => {
            (string, E::Binary(length.try_into().ok()?))
        }
        T::Uuid if is(code::STRING, 16) => (string, E::Uuid),
        T::Inet4 if is(code::STRING, 4) => (string, E::Inet4),
        T::Inet6 if is(code::STRING, 16) => (string, E::Inet6),
        T::Varchar(length) => varying(bytes(length), E::Text, E::CompressedText)?,
        T::Varbinary(length) => varying(length, E::Bytes, E::CompressedBytes)?,
        T::Text(size) => blob(size, E::Text, E::CompressedText)?,
        T::Blob(size) => blob(size, E::Bytes, E::CompressedBytes)?,
        T::Enum(ref labels) if is(code::ENUM, if labels.len() < 256 { 1 } else { 2 }) => {
            (Fixed(detail as u8), E::Labels)
        }
        T::Set(ref labels) if is(code::SET, set_size(labels.len())) => {
            (Fixed(detail as u8), E::Labels)
        }
        T::Json if is(code::JSON, 4) => (Counted(4), E::Json),
        T::Vector(_) if is(code::VECTOR, 4) => (Counted(4), E::Vector),
        // MariaDB's.
        T::Vector(length) if is(code::VARCHAR, length.saturating_mul(4)) => (string, E::Vector),
        T::Geometry(_) if is(code::GEOMETRY, 4) => (Counted(4), E::Bytes),
        _ => return None,
    })
}

fn integer_code(bytes: u8) -> Option<u8> {
    Some(match bytes {
        1 => code::TINY,
        2 => code::SHORT,
        3 => code::INT24,
        4 => code::LONG,
        8 => code::LONGLONG,
        _ => return None,
    })
}

fn set_size(labels: usize) -> u32 {
    match labels.div_ceil(8) {
        size @ ..=4 => size as u32,
        _ => 8,
    }
}

fn pair(first: u8, second: u8) -> u32 {
    u16::from_le_bytes([first, second]).into()
}
