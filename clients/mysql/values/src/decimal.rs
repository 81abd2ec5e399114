//! A DECIMAL as the server stores it: groups of up to nine digits, counted outward from the point,
//! each a big-endian number. The first bit is flipped, and in a negative number so is every bit.

use std::io::Write;

use rowtide_model::decimal::{Digits, unscaled};
use rowtide_model::{Arena, Value};

use crate::fault::{Decoded, Fault, OrMalformed};

const GROUP_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const TENS: [u32; 10] = [
    1,
    10,
    100,
    1000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    100_000_000,
    1_000_000_000,
];
/// Columns stop at 65 digits, but a number that was computed for a JSON document may have these.
const MOST_DIGITS: u8 = 81;

#[derive(Clone, Copy)]
pub(crate) struct Packing {
    whole: u8,
    scale: u8,
    size: u8,
}

impl Packing {
    pub fn new(precision: u8, scale: u8) -> Option<Self> {
        let whole = precision.checked_sub(scale)?;
        let bytes = |digits: u8| digits / 9 * 4 + GROUP_BYTES[usize::from(digits % 9)];
        let size = bytes(whole) + bytes(scale);
        ((1..=MOST_DIGITS).contains(&precision)).then_some(Self { whole, scale, size })
    }

    pub fn size(self) -> u8 {
        self.size
    }

    /// Passes each group and its count of digits to `each`, and says whether the number is negative.
    #[inline]
    fn groups(self, bytes: &[u8], mut each: impl FnMut(u32, u8)) -> Decoded<bool> {
        let is_negative = *bytes.first().or_malformed()? < 0x80;
        let inverted = if is_negative { 0xff } else { 0 };
        let (mut bytes, mut flipped) = (bytes, inverted ^ 0x80);
        let mut left = self.whole + self.scale;
        let mut digits = match self.whole % 9 {
            0 => left.min(9),
            short => short,
        };
        while left > 0 {
            let size = GROUP_BYTES[usize::from(digits)].into();
            let mut group = 0;
            for byte in bytes.split_off(..size).or_malformed()? {
                (group, flipped) = (group << 8 | u32::from(byte ^ flipped), inverted);
            }
            if group >= TENS[usize::from(digits)] {
                return Err(Fault::Malformed);
            }
            each(group, digits);
            left -= digits;
            digits = left.min(9);
        }
        Ok(is_negative)
    }

    #[inline]
    pub fn value<'a>(self, bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        if self.whole + self.scale > 38 {
            return self.long_value(bytes, arena);
        }
        let mut size = 0;
        let is_negative = self.groups(bytes, |group, digits| {
            size = size * i128::from(TENS[usize::from(digits)]) + i128::from(group);
        })?;
        let bytes = unscaled(if is_negative { -size } else { size }, arena);
        Ok(Value::Decimal(bytes, self.scale.into()))
    }

    fn long_value<'a>(self, bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        let digits = Digits::parse(self.text(bytes, arena)?).or_malformed()?;
        (digits.value(MOST_DIGITS.into(), self.scale.into(), arena)).or_malformed()
    }

    /// As `SELECT` shows it.
    pub fn text<'a>(self, bytes: &[u8], arena: &'a Arena) -> Decoded<&'a [u8]> {
        // In front of the digits there is room for a sign, a zero and the point.
        let (whole, scale) = (usize::from(self.whole), usize::from(self.scale));
        let text = arena.alloc_slice_fill_copy(3 + whole + scale, b'0');
        let mut rest = &mut text[3..];
        let is_negative = self.groups(bytes, |group, digits| {
            let written = write!(rest, "{group:00$}", digits.into());
            written.expect("a group has no more digits than its room");
        })?;
        let is_zero = text.iter().all(|&digit| digit == b'0');
        text.copy_within(3..3 + whole, 2);
        let point = 2 + whole;
        text[point] = b'.';
        let first = text[..point].iter().position(|&digit| digit != b'0');
        let mut start = first.unwrap_or(point - 1);
        if is_negative && !is_zero {
            start -= 1;
            text[start] = b'-';
        }
        Ok(&text[start..if scale == 0 { point } else { text.len() }])
    }
}
