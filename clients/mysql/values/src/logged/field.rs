//! One column's logged bytes to its value.

use rowtide_client_mysql::definition::DataType;
use rowtide_model::{Arena, Value};

use super::layout::{Encoding, Frame};
use super::{mariadb, temporal};
use crate::bytes::{big, little, signed};
use crate::fault::{Decoded, Fault, OrMalformed};
use crate::json;
use crate::reader::{Reader, vector};

pub(super) struct Field {
    pub frame: Frame,
    pub encoding: Encoding,
    pub reader: Reader,
}

impl Field {
    /// `bytes` are what its frame has taken.
    #[inline(always)]
    pub fn value<'a>(&'a self, bytes: &'a [u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        let reader = &self.reader;
        match self.encoding {
            Encoding::Signed => reader.whole(signed(bytes).into(), arena),
            Encoding::Unsigned => reader.whole(little(bytes).into(), arena),
            Encoding::Bits => reader.whole(big(bytes).into(), arena),
            Encoding::Year => Ok(Value::Int(match little(bytes) {
                0 => 0,
                since => 1900 + since as i64,
            })),
            Encoding::Decimal(packing) => packing.value(bytes, arena),
            Encoding::Float => Ok(Value::Float32(
                reader.float(f32::from_bits(little(bytes) as u32)),
            )),
            Encoding::Double => Ok(Value::Float64(reader.float(f64::from_bits(little(bytes))))),
            Encoding::Date => Ok(reader.date(temporal::date(bytes), arena)),
            Encoding::Time(format, digits) => {
                reader.time(format.time(bytes, digits), digits, arena)
            }
            Encoding::Datetime(format, digits) => {
                let moment = format.datetime(bytes, digits);
                reader.moment(moment, digits, Value::Timestamp, arena)
            }
            Encoding::Timestamp(format, digits) => match format.timestamp(bytes, digits) {
                (0, 0) => reader.moment(Default::default(), digits, Value::Instant, arena),
                (seconds, micros @ ..1_000_000) => Ok(Value::Instant(
                    i64::from(seconds) * 1_000_000 + i64::from(micros),
                )),
                _ => Err(Fault::Malformed),
            },
            Encoding::Char => reader.padded(bytes, arena),
            Encoding::Text => reader.text(bytes, arena),
            Encoding::Bytes => Ok(Value::Bytes(bytes)),
            Encoding::Binary(length) if bytes.len() == usize::from(length) => {
                Ok(Value::Bytes(bytes))
            }
            Encoding::Binary(length) => {
                let whole = arena.alloc_slice_fill_copy(length.into(), 0);
                (whole.get_mut(..bytes.len()).or_malformed()?).copy_from_slice(bytes);
                Ok(Value::Bytes(whole))
            }
            Encoding::Labels => match &reader.ty {
                DataType::Enum(all) => reader.label(all, little(bytes), arena),
                DataType::Set(all) => reader.labels(all, little(bytes), arena),
                _ => Err(Fault::Malformed),
            },
            Encoding::Json => reader.json(json::text(bytes, arena)?, arena),
            Encoding::Vector => vector(bytes, arena),
            Encoding::Uuid => mariadb::uuid(bytes, arena),
            Encoding::Inet4 => mariadb::inet4(bytes, arena),
            Encoding::Inet6 => mariadb::inet6(bytes, arena),
            Encoding::CompressedText(most) => {
                reader.text(mariadb::inflate(bytes, most, arena)?, arena)
            }
            Encoding::CompressedBytes(most) => {
                mariadb::inflate(bytes, most, arena).map(Value::Bytes)
            }
        }
    }

    /// A JSON column's value, from the one it had and the changes to that. `Absent` if the log has
    /// only the changes.
    #[cold]
    pub fn patched<'a>(
        &self,
        before: Option<&Value<'a>>,
        diffs: &[u8],
        arena: &'a Arena,
    ) -> Decoded<Value<'a>> {
        let strips_nul = self.reader.mapping.strip_nul;
        match before {
            Some(&unchanged) if diffs.is_empty() => Ok(unchanged),
            Some(Value::Text(before)) => {
                let text = json::diff::apply(before, diffs, strips_nul, arena)?;
                self.reader.json(text, arena)
            }
            _ => Ok(Value::Absent),
        }
    }
}
