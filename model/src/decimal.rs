//! The bytes of a [`Value::Decimal`], made digit by digit and never through a float.

use std::iter::repeat_n;

use crate::{Arena, Value};

/// A number in plain digits, such as `-012.50`.
pub struct Digits<'a> {
    is_negative: bool,
    /// Without leading zeros.
    whole: &'a [u8],
    fraction: &'a [u8],
}

impl<'a> Digits<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit());
        let (mut whole, rest) = unsigned.split_at(digits.count());
        let fraction = match rest {
            _ if whole.is_empty() => return None,
            [] => rest,
            [b'.', fraction @ ..] if fraction.iter().all(u8::is_ascii_digit) => fraction,
            _ => return None,
        };
        while let [b'0', rest @ ..] = whole {
            whole = rest;
        }
        Some(Self {
            is_negative: unsigned.len() < text.len(),
            whole,
            fraction,
        })
    }

    /// `None` if there are too many digits on either side of the point.
    #[inline]
    pub fn value<'b>(&self, precision: usize, scale: usize, arena: &'b Arena) -> Option<Value<'b>> {
        let count = self.whole.len() + scale;
        if self.fraction.len() > scale || count > precision {
            return None;
        }
        let digits = (self.whole.iter().chain(self.fraction))
            .map(|digit| digit - b'0')
            .chain(repeat_n(0, scale - self.fraction.len()));
        let bytes = if count <= 38 {
            let size = digits.fold(0i128, |value, digit| value * 10 + i128::from(digit));
            unscaled(if self.is_negative { -size } else { size }, arena)
        } else {
            long_unscaled(digits, count, self.is_negative, arena)
        };
        Some(Value::Decimal(bytes, scale as u32))
    }
}

/// `number` in the fewest bytes.
#[inline]
pub fn unscaled(number: i128, arena: &Arena) -> &[u8] {
    let repeated_sign_bits = (number ^ (number >> 127)).leading_zeros() - 1;
    &arena.alloc(number.to_be_bytes())[repeated_sign_bits as usize / 8..]
}

fn long_unscaled(
    digits: impl Iterator<Item = u8>,
    count: usize,
    is_negative: bool,
    arena: &Arena,
) -> &[u8] {
    // A word holds 19 digits, and the spare one holds the sign.
    let words = arena.alloc_slice_fill_copy(count / 19 + 2, [0u8; 8]);
    let mut digits = digits.peekable();
    while digits.peek().is_some() {
        let (factor, addend) = (digits.by_ref().take(19))
            .fold((1, 0), |(factor, addend), digit| {
                (factor * 10, addend * 10 + u64::from(digit))
            });
        multiply_add(words, factor, addend);
    }
    if is_negative {
        words
            .as_flattened_mut()
            .iter_mut()
            .for_each(|byte| *byte = !*byte);
        multiply_add(words, 1, 1);
    }
    let mut bytes = words.as_flattened();
    while let [0x00, 0x00..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}

fn multiply_add(big_endian: &mut [[u8; 8]], factor: u64, mut carry: u64) {
    for word in big_endian.iter_mut().rev() {
        let low;
        (low, carry) = u64::from_be_bytes(*word).carrying_mul(factor, carry);
        *word = low.to_be_bytes();
    }
}
