//! A cell is a SQL literal, which `LOAD DATA` reads as well unless it holds bytes.
//!
//! What the server would change even in its strict mode, and without a warning, is refused here.

use std::io::Write;

use rowtide_client_mysql::write_literal;
use rowtide_model::Value;

use super::json;
use crate::dialect::{Holds, Misfit};
use crate::fit::write_text;

/// What [`Column::wire`](crate::dialect::Column::wire) starts with, where the type needs care.
pub mod wire {
    pub const CHAR: &str = "c";
    pub const BINARY: &str = "y";
    /// The count of bits follows.
    pub const BITS: &str = "b";
    /// The labels follow, with zero bytes between them.
    pub const ENUM: &str = "e";
    pub const SET: &str = "s";
    /// JSON on a server that misreads the last digit of some doubles.
    pub const ROUGH_JSON: &str = "j";
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub const STAMPED: &str = "t";
    /// A type that we cannot write exactly, such as `float(7,2)` or a geometry.
    pub const REFUSED: &str = "x";
}

const NOT_FINITE: Misfit =
    Misfit("that MySQL has no place for, such as NaN, infinity or a year BC");

/// `value` has been fitted to `holds`.
#[inline]
pub fn encode(
    value: Value<'_>,
    holds: &Holds,
    wire: &str,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if !wire.is_empty() {
        check(value, holds, wire)?;
    }
    match (value, holds) {
        (Value::Text(digits), Holds::Int { .. } | Holds::Decimal { .. }) => {
            out.extend_from_slice(digits.as_bytes());
        }
        (Value::Text(bits), Holds::Any) => {
            let number = u64::from_str_radix(bits, 2).map_err(|_| Misfit("of another kind"))?;
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        (Value::Text(text), Holds::Json) => {
            json::check(text, wire == wire::ROUGH_JSON)?;
            write_literal(text.as_bytes(), out);
        }
        (Value::Text(text), _) | (Value::Verbatim(text @ "24:00:00"), Holds::Time { .. }) => {
            write_literal(text.as_bytes(), out);
        }
        (Value::Bytes(bytes), _) => {
            out.extend_from_slice(b"_binary");
            write_literal(bytes, out);
        }
        (Value::Bool(value), _) => out.push(b'0' + u8::from(value)),
        (Value::Int(_) | Value::Decimal(..), _) => write_text(value, out)?,
        // The server reads a double and then narrows it, which is exact only for these digits.
        (Value::Float32(number), _) => double(number.into(), out)?,
        (Value::Float64(number), _) => double(number, out)?,
        (Value::Instant(micros), _) => quoted(Value::Timestamp(micros), out)?,
        (Value::Date(_) | Value::Time(_) | Value::Timestamp(_), _) => quoted(value, out)?,
        _ => return Err(NOT_FINITE),
    }
    Ok(())
}

/// Without an exponent, the literal would be a decimal.
fn double(number: f64, out: &mut Vec<u8>) -> Result<(), Misfit> {
    if !number.is_finite() {
        return Err(NOT_FINITE);
    }
    write!(out, "{number:e}").map_err(|_| NOT_FINITE)
}

fn quoted(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Misfit> {
    out.push(b'\'');
    write_text(value, out)?;
    out.push(b'\'');
    Ok(())
}

#[inline]
fn check(value: Value<'_>, holds: &Holds, wire: &str) -> Result<(), Misfit> {
    let (kind, detail) = wire.split_at(1);
    let mut labels = detail.split('\0');
    let (fits, why) = match (kind, value) {
        (wire::CHAR, Value::Text(text)) => (!text.ends_with(' '), "that ends in a space"),
        (wire::BINARY, Value::Bytes(bytes)) => {
            let most = Some(bytes.len() as u64);
            (*holds == Holds::Bytes { most }, "that it would pad")
        }
        (wire::BITS, Value::Text(bits)) => (detail.parse() == Ok(bits.len()), "of another length"),
        (wire::BITS, Value::Int(0..) | Value::Bool(_)) => return Ok(()),
        (wire::BITS, _) => (false, "of another kind"),
        // The server would take another letter case, or a number, for a label.
        (wire::ENUM, Value::Text(text)) => (
            labels.any(|label| label == text),
            "that is not one of its labels",
        ),
        (wire::SET, Value::Text(text)) => (
            text.is_empty()
                || text
                    .split(',')
                    .all(|item| labels.any(|label| label == item)),
            "that is not some of its labels, in their order",
        ),
        (wire::REFUSED, _) => (false, "exactly"),
        _ => return Ok(()),
    };
    fits.then_some(()).ok_or(Misfit(why))
}

#[cfg(test)]
mod tests {
    use rowtide_client_mysql::Server;
    use rowtide_model::Arena;

    use super::*;
    use crate::fit::fit;
    use crate::mysql::types::SqlType;

    fn literal(value: Value<'_>, ty: &str) -> Option<String> {
        let (ty, arena, mut out) = (SqlType::parse(ty, ""), Arena::new(), Vec::new());
        let holds = ty.column_type().holds;
        let value = fit(value, &holds, &arena).ok()?;
        encode(value, &holds, &ty.wire(Server::default()), &mut out).ok()?;
        String::from_utf8(out).ok()
    }

    #[test]
    fn sq5_what_the_server_would_change_quietly_is_refused() {
        use Value::{Bytes, Float32, Float64, Instant, Int, Text, Verbatim};
        for (value, ty, expected) in [
            (Float32(0.1), "float", Some("1.0000000149011612e-1")),
            (Float64(f64::NAN), "double", None),
            (Float64(1.5), "double(7,2)", None),
            (Verbatim("NaN"), "decimal(5,2)", None),
            (Verbatim("infinity"), "date", None),
            (Verbatim("24:00:00"), "time(6)", Some("'24:00:00'")),
            (
                Instant(1),
                "timestamp(6)",
                Some("'1970-01-01 00:00:00.000001'"),
            ),
            (Text("a "), "varchar(2)", Some("'a '")),
            (Text("a "), "char(2)", None),
            (Bytes(b"'"), "binary(1)", Some(r"_binary'\''")),
            (Bytes(b"a"), "binary(2)", None),
            (Text("a"), "enum('a')", Some("'a'")),
            (Text("A"), "enum('a')", None),
            (Int(1), "enum('a')", None),
            (Text("a,c"), "set('a','b','c')", Some("'a,c'")),
            (Text("c,a"), "set('a','b','c')", None),
            (Text("0101"), "bit(4)", Some("5")),
            (Text("101"), "bit(4)", None),
            (Int(-1), "bit(64)", None),
            (Int(99), "year", None),
            (Int(-1), "int unsigned", None),
            (Text("1); --"), "int", None),
        ] {
            assert_eq!(literal(value, ty).as_deref(), expected, "{value:?} as {ty}");
        }
    }
}
