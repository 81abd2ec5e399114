//! Cells as constants of a query, and columns as text that loses nothing.

use super::encode::wire;
use super::types::SqlType;
use crate::dialect::{Column, Holds};

/// A cell is a literal already, but one of bytes is not text.
pub fn constant(cell: &[u8]) -> String {
    let quoted = cell.strip_prefix(b"_binary'");
    let Some(escaped) = quoted.and_then(|rest| rest.strip_suffix(b"'")) else {
        return String::from_utf8_lossy(cell).into_owned();
    };
    let mut escaped = escaped.iter().copied();
    let bytes = std::iter::from_fn(|| match escaped.next()? {
        b'\\' => escaped.next().map(|it| if it == b'0' { 0 } else { it }),
        byte => Some(byte),
    });
    format!("x'{}'", hex::encode(Vec::from_iter(bytes)))
}

pub fn shown(name: &str, column: &Column) -> String {
    if let Some(bits) = column.wire.strip_prefix(wire::BITS) {
        return format!("LPAD(BIN({name}), {bits}, '0')");
    }
    match column.ty.holds {
        Holds::Bytes { .. } | Holds::List(_) => format!("HEX({name})"),
        // A FLOAT shows only six digits, and ZEROFILL pads a decimal.
        Holds::Float32 | Holds::Float64 => format!("{name} + 0e0"),
        Holds::Decimal { .. } => format!("{name} + 0"),
        _ => name.to_owned(),
    }
}

/// What a `float(m,d)` stores for a cell, which is not always the cell's own number.
pub fn as_rounded(cell: &str, column: &Column) -> String {
    let ty = SqlType::of(&column.ty);
    let (base, scale) = (&ty.base, ty.argument(1));
    let rounded = format!("FLOOR(x) + ROUND((x - FLOOR(x)) * 1e{scale}) / 1e{scale}");
    format!("(SELECT CAST({rounded} AS {base}) FROM (SELECT {cell} x) given)")
}
