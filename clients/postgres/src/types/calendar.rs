//! Dates and times in the fixed forms of `DateStyle = ISO`, for the years 1 to 9999.

use rowtide_model::Value;
use rowtide_model::calendar::{MICROS_PER_DAY, days};

use super::{decoder::verbatim, number::digits};

#[inline]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens * 10 + ones))
}

/// Days since 1970.
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let &[c0, c1, y0, y1, b'-', m0, m1, b'-', d0, d1] = text else {
        return None;
    };
    let year = pair(c0, c1)? * 100 + pair(y0, y1)?;
    days(year, pair(m0, m1)?, pair(d0, d1)?)
}

/// Microseconds since midnight.
#[inline]
pub fn time(text: &[u8]) -> Option<i64> {
    let &[h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = text else {
        return None;
    };
    let (hour, minute, second) = (pair(h0, h1)?, pair(m0, m1)?, pair(s0, s1)?);
    let micros = match rest {
        [] => 0,
        [b'.', fraction @ ..] => {
            let unit = [0, 100_000, 10_000, 1_000, 100, 10, 1].get(fraction.len())?;
            digits(fraction)? * unit
        }
        _ => return None,
    };
    let seconds = i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * 1_000_000 + micros as i64)
}

/// Microseconds since 1970.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<i64> {
    let (day, rest) = text.split_at_checked(10)?;
    Some(i64::from(date(day)?) * MICROS_PER_DAY + time(rest.strip_prefix(b" ")?)?)
}

/// An infinity, a year BC, or a year of more than four digits.
#[cold]
pub fn beyond_range(text: &[u8]) -> Option<Value<'_>> {
    let year_digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_dated = year_digits >= 4 && text.get(year_digits) == Some(&b'-');
    let is_beyond = matches!(text, b"infinity" | b"-infinity")
        || is_dated && (year_digits > 4 || text.ends_with(b" BC"));
    verbatim(text).filter(|_| is_beyond)
}
