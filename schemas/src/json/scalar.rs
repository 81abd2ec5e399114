//! The JSON text of single values.

use std::io::Write as _;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use num_bigint::BigInt;
use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::{Error, Result};
use serde::Serialize;

/// 0001-01-01 to 9999-12-31, in days since 1970.
pub(crate) const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// Text, a boolean, an integer or a finite float.
#[inline]
pub fn plain(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a scalar can always be written to memory");
}

pub fn float<F: Serialize + Into<f64> + Copy>(number: F, out: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => plain("Infinity", out),
        f64::NEG_INFINITY => plain("-Infinity", out),
        wide if wide.is_nan() => plain("NaN", out),
        _ => plain(&number, out),
    }
}

/// Text as Java's Jackson escapes it: in upper case, and with a surrogate pair for each emoji.
pub fn java_text(mut text: &str, out: &mut Vec<u8>) {
    let is_escaped = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\' | 0xf0..);
    out.push(b'"');
    // This look has no early end, so the compiler takes many bytes at a time.
    if text
        .as_bytes()
        .iter()
        .fold(false, |found, byte| found | is_escaped(byte))
    {
        while let Some(place) = text.as_bytes().iter().position(is_escaped) {
            out.extend_from_slice(&text.as_bytes()[..place]);
            let mut rest = text[place..].chars();
            escape(rest.next().unwrap_or_default(), out);
            text = rest.as_str();
        }
    }
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn escape(letter: char, out: &mut Vec<u8>) {
    let short = match letter {
        '"' | '\\' => letter as u8,
        '\u{8}' => b'b',
        '\t' => b't',
        '\n' => b'n',
        '\u{c}' => b'f',
        '\r' => b'r',
        _ => {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04X}").expect("memory takes any text");
            }
            return;
        }
    };
    out.extend([b'\\', short]);
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = STANDARD.encode_slice(bytes, &mut out[start..]);
    written.expect("room was made for the padded text");
}

pub fn decimal(unscaled: &[u8], scale: u32, out: &mut impl for<'b> Extend<&'b u8>) {
    if unscaled.len() > size_of::<i128>() {
        let text = BigInt::from_signed_bytes_be(unscaled).to_string();
        return place_point(&text, scale as usize, out);
    }
    let sign = -i128::from(unscaled.first().is_some_and(|&byte| byte >= 0x80));
    let number = (unscaled.iter()).fold(sign, |high, &byte| high << 8 | i128::from(byte));
    place_point(itoa::Buffer::new().format(number), scale as usize, out);
}

fn place_point(integer: &str, scale: usize, out: &mut impl for<'b> Extend<&'b u8>) {
    let (sign, digits) = integer.split_at(integer.starts_with('-').into());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(sign.as_bytes());
    out.extend(if whole.is_empty() { "0" } else { whole }.as_bytes());
    if scale > 0 {
        out.extend(b".");
        out.extend(std::iter::repeat_n(&b'0', scale - fraction.len()));
        out.extend(fraction.as_bytes());
    }
}

pub fn date(days: i64, out: &mut Vec<u8>) -> Result<()> {
    if !DAYS.contains(&days) {
        return Err(Error::bad_record("a date is outside the years 1 to 9999"));
    }
    // Years are counted from 1 March of year 0, so that a leap day is the last of its year.
    let quarters = 4 * (days + 719_468) + 3;
    let (century, quarters) = (quarters / 146_097, (quarters % 146_097) | 3);
    let (year, day_of_year) = (100 * century + quarters / 1461, quarters % 1461 / 4);
    let fifths = 5 * day_of_year + 2;
    let (month, day) = (fifths / 153 + 2, fifths % 153 / 5);
    digits::<4>(year + month / 12, out);
    out.push(b'-');
    digits::<2>(month % 12 + 1, out);
    out.push(b'-');
    digits::<2>(day + 1, out);
    Ok(())
}

pub fn time(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    if !(0..MICROS_PER_DAY).contains(&micros) {
        return Err(Error::bad_record("a time is outside the day"));
    }
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    digits::<2>(seconds / 3600, out);
    out.push(b':');
    digits::<2>(seconds / 60 % 60, out);
    out.push(b':');
    digits::<2>(seconds % 60, out);
    if fraction != 0 {
        out.push(b'.');
        digits::<6>(fraction, out);
    }
    Ok(())
}

pub fn timestamp(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    date(micros.div_euclid(MICROS_PER_DAY), out)?;
    out.push(b'T');
    time(micros.rem_euclid(MICROS_PER_DAY), out)
}

pub fn instant(micros: i64, out: &mut Vec<u8>) -> Result<()> {
    timestamp(micros, out).map(|()| out.push(b'Z'))
}

fn digits<const WIDTH: usize>(mut number: i64, out: &mut Vec<u8>) {
    let mut text = [b'0'; WIDTH];
    for digit in text.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&text);
}
