//! Reading from the front of a slice, with every length checked.

use crate::fault::{Decoded, Fault, OrMalformed};

#[inline]
pub fn take<'a>(data: &mut &'a [u8], count: usize) -> Decoded<&'a [u8]> {
    data.split_off(..count).or_malformed()
}

#[inline]
pub fn byte(data: &mut &[u8]) -> Decoded<u8> {
    data.split_off_first().copied().or_malformed()
}

/// The number in up to eight bytes, of which the last counts most.
#[inline]
pub fn little(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => (bytes.iter().rev()).fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

/// As [`little`], in two's complement. There must be a byte.
#[inline]
pub fn signed(bytes: &[u8]) -> i64 {
    let spare = 64 - 8 * bytes.len();
    (little(bytes) << spare) as i64 >> spare
}

/// The number in up to eight bytes, of which the first counts most.
#[inline]
pub fn big(bytes: &[u8]) -> u64 {
    (bytes.iter()).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The protocol's length-encoded integer.
pub fn packed(data: &mut &[u8]) -> Decoded<u64> {
    let size = match byte(data)? {
        small @ ..=250 => return Ok(small.into()),
        252 => 2,
        253 => 3,
        254 => 8,
        _ => return Err(Fault::Malformed),
    };
    take(data, size).map(little)
}

/// Bytes that follow their [`packed`] count.
pub fn counted<'a>(data: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let count = packed(data)?.try_into().ok().or_malformed()?;
    take(data, count)
}

/// Bits past the end are clear.
#[inline]
pub fn bit(bitmap: &[u8], place: usize) -> bool {
    (bitmap.get(place / 8)).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
}
