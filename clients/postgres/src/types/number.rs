//! Integers and decimals, digit by digit and never through a float.

use rowtide_model::decimal::Digits;
use rowtide_model::{Arena, Value};

use super::decoder::{utf8, verbatim};

/// The value of up to 19 digits, which always fits.
#[inline]
pub fn digits(text: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    text.iter().try_fold(0, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| value * 10 + u64::from(digit))
    })
}

#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', magnitude @ ..] => 0i64.checked_sub_unsigned(digits(magnitude)?),
        _ => digits(text)?.try_into().ok(),
    }
}

fn not_finite(text: &[u8]) -> Option<Value<'_>> {
    verbatim(text).filter(|_| matches!(text, b"NaN" | b"Infinity" | b"-Infinity"))
}

pub fn numeric(text: &[u8]) -> Option<Value<'_>> {
    match Digits::parse(text) {
        Some(_) => utf8(text).map(Value::Text),
        None => not_finite(text),
    }
}

#[inline]
pub fn decimal<'a>(
    text: &'a [u8],
    precision: usize,
    scale: usize,
    arena: &'a Arena,
) -> Option<Value<'a>> {
    match Digits::parse(text) {
        Some(digits) => (digits.value(precision, scale, arena)).or_else(|| verbatim(text)),
        None => not_finite(text),
    }
}
