//! A column's constants, such as its default, from the text that the server shows for them.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_model::decimal::Digits;
use rowtide_model::design::Literal;
use rowtide_model::{Arena, Value};

use crate::Mapping;
use crate::reader::Reader;
use crate::temporal::{Clock, Day, unit};

/// The server shows a FLOAT rounded to so many digits.
const FLOAT_DIGITS: usize = 6;

/// `text` as the stream would carry it in `column`, with a TIMESTAMP taken as UTC. `None` if unsure.
pub fn literal(column: &Column, mapping: Mapping, text: &str) -> Option<Literal> {
    Literal::of(&value(&Reader::new(column, mapping), text, &Arena::new())?)
}

fn value<'a>(reader: &Reader, text: &'a str, arena: &'a Arena) -> Option<Value<'a>> {
    use DataType as T;
    match reader.ty {
        T::Boolean | T::Int { .. } => reader.whole(text.parse().ok()?, arena).ok(),
        T::Year if text.len() == 4 || text == "0" => reader.whole(text.parse().ok()?, arena).ok(),
        T::Bit(_) => {
            let bits = u64::from_str_radix(text.strip_prefix("b'")?.strip_suffix('\'')?, 2);
            reader.whole(bits.ok()?.into(), arena).ok()
        }
        T::Decimal { precision, scale } => {
            Digits::parse(text.as_bytes())?.value(precision.into(), scale.into(), arena)
        }
        T::Float => {
            let digits = text.split('e').next()?.replace(['-', '.'], "");
            let is_unrounded = digits.trim_matches('0').len() < FLOAT_DIGITS;
            let number = text.parse().ok().filter(|it: &f32| it.is_finite());
            number.filter(|_| is_unrounded).map(Value::Float32)
        }
        T::Double => (text.parse().ok().filter(|it: &f64| it.is_finite())).map(Value::Float64),
        T::Date => Some(reader.date(day(text)?, arena)),
        T::Time(digits) => reader.time(clock(text)?, digits, arena).ok(),
        T::Datetime(digits) => (reader.moment(moment(text)?, digits, Value::Timestamp, arena)).ok(),
        T::Timestamp(digits) => (reader.moment(moment(text)?, digits, Value::Instant, arena)).ok(),
        T::Char(_) => reader.padded(text.as_bytes(), arena).ok(),
        T::Varchar(_) | T::Text(_) | T::Enum(_) | T::Set(_) | T::Uuid | T::Inet4 | T::Inet6 => {
            reader.text(text.as_bytes(), arena).ok()
        }
        // Servers show other bytes as text or in hex, and do not say which.
        T::Varbinary(_) | T::Blob(_) if text.is_empty() => Some(Value::Bytes(&[])),
        _ => None,
    }
}

fn numbers(text: &str, separator: char) -> Option<[u32; 3]> {
    let numbers = text.split(separator).map(|part| part.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn day(text: &str) -> Option<Day> {
    let [year, month, day] = numbers(text, '-')?;
    (text.len() == 10).then_some(Day { year, month, day })
}

fn clock(text: &str) -> Option<Clock> {
    let unsigned = text.strip_prefix('-');
    let size = unsigned.unwrap_or(text);
    let (whole, fraction) = size.split_once('.').unwrap_or((size, "0"));
    let [hours, minutes, seconds] = numbers(whole, ':')?;
    let digits = u8::try_from(fraction.len()).ok().filter(|&it| it <= 6)?;
    Some(Clock {
        is_negative: unsigned.is_some(),
        hours,
        minutes,
        seconds,
        micros: fraction.parse::<u32>().ok()? * unit(digits),
    })
}

fn moment(text: &str) -> Option<(Day, Clock)> {
    let (date, time) = text.split_once(' ')?;
    day(date).zip(clock(time))
}
