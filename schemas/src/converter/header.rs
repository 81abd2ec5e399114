//! The values of headers. They have no schema, so each value decides for itself.

use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::{Arena, Error, Record, Result, Schema, Type, Value, Width};

use super::{Converted, Converter, number};
use crate::json::scalar;
use crate::{ReadFormat, java, json};

pub struct HeaderWriter {
    converter: Option<Converter>,
    /// One for each type that has come.
    bound: Vec<(Type, Converted)>,
    scratch: Vec<u8>,
}

impl HeaderWriter {
    pub fn new(converter: Option<Converter>) -> Self {
        Self {
            converter,
            bound: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// The bytes for `value`, which is a header of `record`.
    pub fn write<'a>(&'a mut self, value: &Value<'a>, record: &Record) -> Result<Option<&'a [u8]>> {
        let out = &mut self.scratch;
        out.clear();
        let converter = self.converter.as_ref();
        let is_simple = converter.is_none_or(|it| it.class.format == ReadFormat::Auto);
        match (*value, converter) {
            (Value::Null | Value::Absent, _) => return Ok(None),
            (Value::Text(text) | Value::Verbatim(text), _) if is_simple => {
                return Ok(Some(text.as_bytes()));
            }
            // A header that came from a topic and is not text goes on as it came.
            (Value::Bytes(bytes), _)
                if converter.is_none() || is_simple && record.origin.spot.is_some() =>
            {
                return Ok(Some(bytes));
            }
            (_, None) => {
                json::write_any(value, out)?;
                return Ok(Some(match &out[..] {
                    [b'"', text @ .., b'"'] if !text.contains(&b'\\') => text,
                    json => json,
                }));
            }
            _ if is_simple => simple(value, 0, out)?,
            (_, Some(converter)) => {
                let ty = type_of(value);
                let place = self.bound.iter().position(|(known, _)| *known == ty);
                let (_, bound) = match place {
                    Some(place) => &mut self.bound[place],
                    None => {
                        let schema = Schema::required(ty.clone());
                        let bound = Converted::without_registry(converter, &schema)?;
                        self.bound.push_mut((ty, bound))
                    }
                };
                bound.write(value, out)?;
            }
        }
        Ok(Some(out))
    }
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int(Width::W64),
        Value::Float32(_) => Type::Float32,
        Value::Float64(_) => Type::Float64,
        Value::Text(_) => Type::Text,
        Value::Bytes(_) => Type::Bytes,
        _ => Type::Any,
    }
}

/// As `SimpleHeaderConverter`: nearly JSON, but with no quotes at the outermost level.
fn simple(value: &Value, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let quote = (depth > 0).then_some(b'"');
    match *value {
        Value::Text(text) | Value::Verbatim(text) => {
            out.extend(quote);
            for byte in text.bytes() {
                out.extend(quote.filter(|_| b"\"\\".contains(&byte)).map(|_| b'\\'));
                out.push(byte);
            }
            out.extend(quote);
        }
        Value::Bytes(bytes) => {
            out.extend(quote);
            scalar::base64(bytes, out);
            out.extend(quote);
        }
        Value::Date(days) => scalar::date(days.into(), out)?,
        Value::Time(micros) => moment(micros, out)?,
        Value::Timestamp(micros) | Value::Instant(micros) => moment(micros, out)?,
        _ if depth == json::MAX_DEPTH => return Err(json::too_deep()),
        Value::Wire(codec, _) if *codec == json::CODEC => {
            simple(&java::opened(*value, &Arena::new())?, depth, out)?;
        }
        Value::List(items) => {
            json::enclose(["[", ",", "]"], items, out, |item, out| {
                simple(item, depth + 1, out)
            })?;
        }
        Value::Map(entries) => {
            json::enclose(["{", ",", "}"], entries, out, |[key, value], out| {
                simple(key, depth + 1, out)?;
                out.push(b':');
                simple(value, depth + 1, out)
            })?;
        }
        _ => java::write(&Schema::optional(Type::Any), value, out)?,
    }
    Ok(())
}

/// Java goes by the number: within the first day it is a time, and at midnight a date.
fn moment(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    if (0..MICROS_PER_DAY).contains(&micros) {
        scalar::time(micros, out)?;
    } else if micros % MICROS_PER_DAY == 0 {
        return scalar::date(micros / MICROS_PER_DAY, out);
    } else {
        scalar::timestamp(micros, out)?;
    }
    java::end_in_millis(micros, out);
    out.push(b'Z');
    Ok(())
}

/// With no converter or the simple one, a value is text if it can be, and bytes otherwise. Java
/// would guess a type, and make 7 of `007`.
#[inline]
pub fn read_header<'a>(
    converter: Option<&Converter>,
    bytes: &'a [u8],
    arena: &'a Arena,
) -> Result<Value<'a>> {
    match converter.map_or(ReadFormat::Auto, |it| it.class.format) {
        ReadFormat::Auto | ReadFormat::String => {
            Ok(str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text))
        }
        ReadFormat::Bytes => Ok(Value::Bytes(bytes)),
        ReadFormat::Json => match json::open(bytes, arena)? {
            Value::Map(_) | Value::List(_) if !converter.is_some_and(Converter::wraps) => {
                Ok(Value::Wire(&json::CODEC, bytes))
            }
            scalar if !converter.is_some_and(Converter::wraps) => Ok(scalar),
            Value::Map(
                &[
                    [Value::Text("schema"), _],
                    [Value::Text("payload"), payload],
                ]
                | &[
                    [Value::Text("payload"), payload],
                    [Value::Text("schema"), _],
                ],
            ) => Ok(payload),
            _ => Err(Error::bad_record("a header lacks `schema` and `payload`")
                .help("set header.converter.schemas.enable=false")),
        },
        format => number::read(format, bytes),
    }
}
