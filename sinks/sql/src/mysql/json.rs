//! Finds what MySQL's JSON type would lose: the digits of a long number, or a key that is given twice.
//!
//! It keeps integers of 64 bits, and reads every other number as a double. Whether the text is JSON
//! at all is left to the server.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{Cursor, Write};
use std::ops::Range;

use crate::dialect::Misfit;

const LONG_NUMBER: Misfit = Misfit("with a number that it would round");
const REPEATED_KEY: Misfit = Misfit("with the same key twice");

/// Each zero after a number's digits, and each nudge to them, is another chance to be read right.
const MOST_ZEROS: usize = 280;
const NUDGES: [i64; 7] = [0, 1, -1, 2, -2, 3, -3];

thread_local! {
    /// The keys of the open objects, each object's behind an empty range. Kept for its capacity.
    static KEYS: RefCell<Vec<Range<usize>>> = const { RefCell::new(Vec::new()) };
}

/// Returns the text to send. A `rough` server multiplies a number's digits by a power of ten, which
/// is exact only if both are. For its sake the other numbers are spelt so that it gets them right.
pub fn check(text: &str, rough: bool) -> Result<Cow<'_, str>, Misfit> {
    let (mut respelt, mut copied) = (String::new(), 0);
    KEYS.with_borrow_mut(|keys| {
        keys.clear();
        let (bytes, mut next, mut string) = (text.as_bytes(), 0, 0..0);
        while let Some(byte) = bytes.get(next) {
            let start = next;
            next += 1;
            match byte {
                b'"' => {
                    next = end_of_string(bytes, next);
                    string = start..next;
                }
                b'{' => keys.push(0..0),
                b':' => keys.push(string.clone()),
                b'}' => {
                    let opened = keys.iter().rposition(Range::is_empty).unwrap_or(0);
                    if has_repeats(&mut keys[opened..], bytes) {
                        return Err(REPEATED_KEY);
                    }
                    keys.truncate(opened);
                }
                b'-' | b'0'..=b'9' => {
                    let is_part =
                        |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    next += bytes[next..].iter().take_while(is_part).count();
                    let number = &text[start..next];
                    if !is_simple(number).ok_or(LONG_NUMBER)? && rough {
                        respelt += &text[copied..start];
                        respelt += &for_rough_server(number).ok_or(LONG_NUMBER)?;
                        copied = next;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    })?;
    Ok(match copied {
        0 => text.into(),
        _ => (respelt + &text[copied..]).into(),
    })
}

/// `keys` are strings in `text`, quotes and all. One key has many spellings, through escapes.
fn has_repeats(keys: &mut [Range<usize>], text: &[u8]) -> bool {
    let spelt = |key: &Range<usize>| &text[key.clone()];
    if keys.iter().any(|key| spelt(key).contains(&b'\\')) {
        let read = |key| serde_json::from_slice::<String>(spelt(key)).ok();
        let mut seen = HashSet::new();
        return keys.iter().filter_map(read).any(|key| !seen.insert(key));
    }
    keys.sort_unstable_by_key(spelt);
    keys.windows(2)
        .any(|pair| spelt(&pair[0]) == spelt(&pair[1]))
}

fn end_of_string(bytes: &[u8], mut next: usize) -> usize {
    while let Some(found) = bytes
        .get(next..)
        .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        if bytes[next + found] == b'"' {
            return next + found + 1;
        }
        next += found + 2;
    }
    bytes.len()
}

/// `None` if no server keeps the number. Otherwise whether a rough one reads it right as it is.
fn is_simple(number: &str) -> Option<bool> {
    if number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok() {
        return Some(true);
    }
    let (digits, exponent) = split(number)?;
    let mut shortest = Cursor::new([0; 32]);
    write!(shortest, "{:e}", number.parse::<f64>().ok()?).ok()?;
    let shortest = str::from_utf8(&shortest.get_ref()[..shortest.position() as usize]).ok()?;
    let survives = reduced(split(shortest)?) == reduced((digits, exponent));
    survives.then_some(digits < 1 << 53 && exponent.abs() <= 22)
}

/// Whole digits and an exponent, which both an exact server and a rough one read as `number`.
fn for_rough_server(number: &str) -> Option<String> {
    let number: f64 = number.parse().ok()?;
    let (sign, size) = (
        if number.is_sign_negative() { "-" } else { "" },
        number.abs(),
    );
    // Its parser, RapidJSON, gathers digits in an integer up to here, and in a double from then on.
    let limit = if sign.is_empty() { u64::MAX } else { 1 << 63 } / 10;
    let read = |mut digits: u64, mut zeros: usize, exponent: i64| {
        while zeros > 0 && digits < limit {
            (digits, zeros) = (digits * 10, zeros - 1);
        }
        let digits = (0..zeros).fold(digits as f64, |digits, _| digits * 10.0);
        let power = |exponent: i64| format!("1e{exponent}").parse::<f64>().ok();
        Some(match exponent {
            0.. => digits * power(exponent)?,
            -308.. => digits / power(-exponent)?,
            _ => digits / power(308)? / power(-308 - exponent)?,
        })
    };
    let (nearest, exponent) = split(&format!("{size:.17e}"))?;
    let mut candidates = (0..MOST_ZEROS).flat_map(|zeros| NUDGES.map(|nudge| (zeros, nudge)));
    candidates.find_map(|(zeros, nudge)| {
        let digits = nearest.checked_add_signed(nudge * (nearest >> 55) as i64)?;
        let exponent = exponent - zeros as i64;
        (digits != limit && read(digits, zeros, exponent)? == size).then_some(())?;
        let spelt = format!("{sign}{digits}{}e{exponent}", "0".repeat(zeros));
        (spelt.parse() == Ok(number)).then_some(spelt)
    })
}

/// The digits as written, and the power of ten that goes with them. Zeros that do not fit go there.
fn split(number: &str) -> Option<(u64, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let mut digits = 0u64;
    for digit in whole
        .trim_start_matches('-')
        .chars()
        .chain(fraction.chars())
    {
        match digits.checked_mul(10) {
            Some(tens) => digits = tens.checked_add(digit.to_digit(10)?.into())?,
            None if digit == '0' => exponent += 1,
            None => return None,
        }
    }
    Some((digits, exponent))
}

fn reduced((digits, exponent): (u64, i64)) -> (u64, i64) {
    match digits {
        0 => (0, 0),
        _ if digits.is_multiple_of(10) => reduced((digits / 10, exponent + 1)),
        _ => (digits, exponent),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rt7_a_number_passes_only_if_it_comes_back_the_same() {
        for (number, passes, is_simple) in [
            ("9007199254740993", true, true),
            ("18446744073709551615", true, true),
            ("-1.10", true, true),
            ("0.0", true, true),
            ("9.204938554384977", true, false),
            ("7.2629366e+57", true, false),
            ("1.500000000000000000000000000000", true, false),
            ("18446744073709551616", false, false),
            ("-9223372036854775809", false, false),
            ("0.12345678901234567890", false, false),
            ("1e-400", false, false),
            ("1e400", false, false),
        ] {
            let text = format!(r#"{{"\"1e400\\": [true, {number}]}}"#);
            let [for_exact, for_rough] = [false, true].map(|rough| check(&text, rough));
            assert_eq!(
                [for_exact.is_ok(), for_rough.is_ok()],
                [passes; 2],
                "{number}"
            );
            assert_eq!(
                for_rough.is_ok_and(|sent| sent == text),
                is_simple,
                "{number}"
            );
        }
    }

    #[test]
    fn nearly_any_double_can_be_spelt_for_a_rough_server() {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = (0..20_000).map(|_| random.f64().to_string());
        assert!(numbers.filter(|it| check(it, true).is_err()).count() <= 1);
    }

    #[test]
    fn a_key_may_come_again_only_in_another_object() {
        assert!(check(r#"{"a": {"a": "a"}, "": [{"a": 1}]}"#, false).is_ok());
        assert!(check(r#"{"a": 1, "\u0062": 2}"#, false).is_ok());
        for text in [r#"{"a": {}, "b": 1, "a": 2}"#, r#"{"a": 1, "\u0061": 2}"#] {
            assert_eq!(check(text, false), Err(REPEATED_KEY), "{text}");
        }
    }

    #[test]
    fn what_is_not_json_does_not_panic() {
        for text in ["}}", ":}", "\"é\\", "{\"a", "é"] {
            assert_eq!(check(text, false), Ok(text.into()));
        }
    }
}
