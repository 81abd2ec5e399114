//! A cell is a SQL literal, which `LOAD DATA` reads as well unless it holds bytes.
//!
//! What the server would change even in its strict mode, and without a warning, is refused here.

use std::io::Write;

use rowtide_client_mysql::write_literal;
use rowtide_model::Value;

use super::json;
use crate::dialect::{Holds, Misfit};
use crate::fit::{is_odd_date, is_odd_time, write_text};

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
    pub const YEAR: &str = "a";
    /// `float(m,d)`. Two characters follow, whose numbers are m and d.
    pub const ROUNDED: &str = "r";
    pub const GEOMETRY: &str = "g";
    /// A type that we do not know.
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
            let text = json::check(text, wire == wire::ROUGH_JSON)?;
            write_literal(text.as_bytes(), out);
        }
        (Value::Text(text), _) => write_literal(text.as_bytes(), out),
        (Value::Verbatim(text), Holds::Time { .. }) if is_odd_time(text) => {
            write_literal(text.as_bytes(), out);
        }
        (Value::Verbatim(text), Holds::Date | Holds::Timestamp { .. } | Holds::Instant { .. })
            if is_odd_date(text) =>
        {
            write_literal(text.as_bytes(), out);
        }
        (Value::List(items), _) => vector(items, out)?,
        // `LOAD DATA` would take a single zero for the year 2000.
        (Value::Int(0), _) if wire == wire::YEAR => out.extend_from_slice(b"0000"),
        (Value::Float32(number), _) if !wire.is_empty() => {
            let is_it = |stored: f64| stored as f32 == number;
            unrounded(number.into(), wire, is_it, out)?;
        }
        (Value::Float64(number), _) if !wire.is_empty() => {
            unrounded(number, wire, |stored| stored == number, out)?;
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

/// Writes what makes a `float(m,d)` store `number`, which `is_it` recognises. The server's
/// rounding, which this repeats, may move a number by its last bit even if it came from there.
fn unrounded(
    number: f64,
    wire: &str,
    is_it: impl Fn(f64) -> bool,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let mut counts = wire.chars().skip(1).map(|count| count as i32);
    let [digits, scale] = [(); 2].map(|()| counts.next().unwrap_or(0));
    let unit = 10f64.powi(scale);
    let most = 10f64.powi(digits - scale) - 1.0 / unit;
    let rounded = |it: f64| it.floor() + ((it - it.floor()) * unit).round_ties_even() / unit;
    let nearby = [
        number,
        number.next_up(),
        number.next_down(),
        most.copysign(number),
    ];
    let is_stored = |it: &f64| rounded(*it).abs() <= most && is_it(rounded(*it));
    match nearby.into_iter().find(is_stored) {
        Some(found) if found == number => double(number, out),
        Some(found) => write!(out, "{found:E}").map_err(|_| NOT_FINITE),
        None => Err(Misfit("that it would round")),
    }
}

/// Whether the cell of a `float(m,d)` is another number than it is to store, so that it must not be
/// rounded twice. The capital letter says so.
pub fn is_nudged(cell: &[u8]) -> bool {
    cell.contains(&b'E')
}

fn vector(items: &[Value<'_>], out: &mut Vec<u8>) -> Result<(), Misfit> {
    out.extend_from_slice(b"_binary'");
    for item in items {
        let Value::Float32(number) = item else {
            return Err(Misfit("of another kind"));
        };
        // Each piece comes in quotes of its own.
        let start = out.len();
        write_literal(&number.to_le_bytes(), out);
        out.pop();
        out.remove(start);
    }
    out.push(b'\'');
    Ok(())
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
        (wire::BITS, Value::Decimal([0..0x80, ..], 0)) => return Ok(()),
        (wire::YEAR, Value::Int(year)) => (year == 0 || year > 1900, "that is out of its range"),
        // An SRID, and then WKB in little-endian order.
        (wire::GEOMETRY, Value::Bytes(bytes)) => (
            matches!(bytes, [_, _, _, _, 1, 1..=7, 0, 0, 0, ..]),
            "that is not a geometry as MySQL stores it",
        ),
        (wire::BITS, _) => (false, "of another kind"),
        // The server would take another letter case, or a number, for a label. See `blanks` for none.
        (wire::ENUM, Value::Text(text)) => (
            text.is_empty() || labels.any(|label| label == text),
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
            (Float64(1.5), "double(7,2)", Some("1.5e0")),
            (Float64(1.555), "double(7,2)", None),
            (Float32(1e8), "float(10,2)", Some("9.999999999E7")),
            (Verbatim("2024-00-15"), "date", Some("'2024-00-15'")),
            (Verbatim("0044-03-15 BC"), "date", None),
            (Verbatim("-838:59:59"), "time", Some("'-838:59:59'")),
            (Int(0), "year", Some("0000")),
            (Text("POINT(1 2)"), "point", None),
            (
                Value::List(&[Float32(0.0), Float32(0.5)]),
                "vector(2)",
                Some(r"_binary'\0\0\0\0\0\0\0?'"),
            ),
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
