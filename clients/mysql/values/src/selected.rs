//! Rows from a prepared `SELECT`.
//!
//! The binary protocol sends floats by their bits, where text would have only six digits of a FLOAT.
//! Text is sent unconverted, because the server would put `?` for what it cannot convert. That is
//! also the least work for the server.

use mysql_async::{Row, Value as Sent};
use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::quote_ident;
use rowtide_model::decimal::Digits;
use rowtide_model::{Arena, Result, Value};

use crate::Mapping;
use crate::bytes::big;
use crate::fault::{Decoded, Fault, OrMalformed};
use crate::reader::{Reader, vector};
use crate::temporal::{Clock, Day};

/// Decodes one table's rows.
pub struct Selected {
    readers: Vec<Reader>,
    select_list: String,
}

impl Selected {
    /// What a connection must run before it prepares the query.
    pub const SESSION: &str = "SET character_set_results = binary, time_zone = '+00:00'";

    pub fn new(definition: &Definition, mappings: &[Mapping], is_mariadb: bool) -> Result<Self> {
        let expression = |column: &Column| {
            let name = quote_ident(&column.name);
            match column.ty {
                // As in the log. A number also spares the driver an allocation.
                DataType::Enum(_) | DataType::Set(_) => format!("CAST({name} AS UNSIGNED)"),

                _ => name,
            }
        };
        Ok(Self {
            readers: Reader::all(definition, mappings, is_mariadb)?,
            select_list: Vec::from_iter(definition.columns.iter().map(expression)).join(", "),
        })
    }

    /// What stands between `SELECT` and `FROM`.
    pub fn select_list(&self) -> &str {
        &self.select_list
    }

    pub fn row<'a>(&'a self, row: &'a Row, arena: &'a Arena) -> Result<&'a [Value<'a>]> {
        let values = arena.alloc_slice_fill_copy(self.readers.len(), Value::Null);
        for (place, (reader, slot)) in self.readers.iter().zip(&mut *values).enumerate() {
            *slot = (row.as_ref(place).or_malformed())
                .and_then(|sent| value(reader, sent, arena))
                .map_err(|fault| fault.in_column(&reader.name))?;
        }
        Ok(values)
    }
}

#[inline]
fn value<'a>(reader: &'a Reader, sent: &'a Sent, arena: &'a Arena) -> Decoded<Value<'a>> {
    use DataType as T;
    let whole = |number: i128| match &reader.ty {
        T::Boolean | T::Int { .. } | T::Year => reader.whole(number, arena),
        T::Enum(all) => reader.label(all, number as u64, arena),
        T::Set(all) => reader.labels(all, number as u64, arena),
        _ => Err(Fault::Malformed),
    };
    match (sent, &reader.ty) {
        (Sent::NULL, _) => Ok(Value::Null),
        (&Sent::Int(number), _) => whole(number.into()),
        (&Sent::UInt(number), _) => whole(number.into()),
        (&Sent::Float(number), T::Float) => Ok(Value::Float32(reader.float(number))),
        (&Sent::Double(number), T::Double) => Ok(Value::Float64(reader.float(number))),
        (Sent::Bytes(bytes), ty) => match ty {
            T::Varchar(_) | T::Text(_) | T::Uuid | T::Inet4 | T::Inet6 => reader.text(bytes, arena),
            T::Char(_) => reader.padded(bytes, arena),
            T::Json => reader.json(bytes, arena),
            T::Binary(_) | T::Varbinary(_) | T::Blob(_) | T::Geometry(_) => Ok(Value::Bytes(bytes)),
            &T::Decimal { precision, scale } => Digits::parse(bytes)
                .and_then(|digits| digits.value(precision.into(), scale.into(), arena))
                .or_malformed(),
            T::Bit(_) => reader.whole(big(bytes).into(), arena),
            T::Vector(_) => vector(bytes, arena),
            _ => Err(Fault::Malformed),
        },
        (&Sent::Date(year, month, day, hours, minutes, seconds, micros), ty) => {
            let day = Day {
                year: year.into(),
                month: month.into(),
                day: day.into(),
            };
            let moment = (day, clock(false, hours.into(), minutes, seconds, micros));
            match *ty {
                T::Date => Ok(reader.date(day, arena)),
                T::Datetime(digits) => reader.moment(moment, digits, Value::Timestamp, arena),
                T::Timestamp(digits) => reader.moment(moment, digits, Value::Instant, arena),
                _ => Err(Fault::Malformed),
            }
        }
        (&Sent::Time(is_negative, days, hours, minutes, seconds, micros), &T::Time(digits)) => {
            let hours = days.saturating_mul(24).saturating_add(hours.into());
            let clock = clock(is_negative, hours, minutes, seconds, micros);
            reader.time(clock, digits, arena)
        }
        _ => Err(Fault::Malformed),
    }
}

#[inline]
fn clock(is_negative: bool, hours: u32, minutes: u8, seconds: u8, micros: u32) -> Clock {
    Clock {
        is_negative,
        hours,
        minutes: minutes.into(),
        seconds: seconds.into(),
        micros,
    }
}
