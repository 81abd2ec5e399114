//! Finds what MySQL's JSON type would lose: the digits of a long number, or a key that is given twice.
//!
//! It keeps integers of 64 bits, and reads every other number as a double. Whether the text is JSON
//! at all is left to the server.

use std::cell::RefCell;
use std::io::{Cursor, Write};
use std::ops::Range;

use crate::dialect::Misfit;

const LONG_NUMBER: Misfit = Misfit("with a number that it would round");
const REPEATED_KEY: Misfit = Misfit("with the same key twice");

thread_local! {
    /// The keys of the open objects, each object's behind an empty range. Kept for its capacity.
    static KEYS: RefCell<Vec<Range<usize>>> = const { RefCell::new(Vec::new()) };
}

/// A `rough` server multiplies the digits by a power of ten, so it is exact only if both are.
pub fn check(text: &str, rough: bool) -> Result<(), Misfit> {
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
                    let (own, name) = (&mut keys[opened..], |key: &Range<usize>| {
                        &bytes[key.clone()]
                    });
                    own.sort_unstable_by_key(name);
                    if own.windows(2).any(|pair| name(&pair[0]) == name(&pair[1])) {
                        return Err(REPEATED_KEY);
                    }
                    keys.truncate(opened);
                }
                b'-' | b'0'..=b'9' => {
                    let is_part =
                        |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    next += bytes[next..].iter().take_while(is_part).count();
                    survives(&text[start..next], rough).ok_or(LONG_NUMBER)?;
                }
                _ => {}
            }
        }
        Ok(())
    })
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

fn survives(number: &str, rough: bool) -> Option<()> {
    if number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok() {
        return Some(());
    }
    let (digits, exponent) = split(number)?;
    if rough && (digits >= 1 << 53 || exponent.abs() > 22) {
        return None;
    }
    let mut shortest = Cursor::new([0; 32]);
    write!(shortest, "{:e}", number.parse::<f64>().ok()?).ok()?;
    let shortest = str::from_utf8(&shortest.get_ref()[..shortest.position() as usize]).ok()?;
    (reduced(split(shortest)?) == reduced((digits, exponent))).then_some(())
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
        for (number, exact, rough) in [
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
            let passes = [false, true].map(|rough| check(&text, rough).is_ok());
            assert_eq!(passes, [exact, rough], "{number}");
        }
    }

    #[test]
    fn a_key_may_come_again_only_in_another_object() {
        assert_eq!(check(r#"{"a": {"a": "a"}, "": [{"a": 1}]}"#, false), Ok(()));
        assert_eq!(
            check(r#"{"a": {}, "b": 1, "a": 2}"#, false),
            Err(REPEATED_KEY)
        );
    }

    #[test]
    fn what_is_not_json_does_not_panic() {
        for text in ["}}", ":}", "\"é\\", "{\"a", "é"] {
            assert_eq!(check(text, false), Ok(()), "{text}");
        }
    }
}
