//! The source compares text under a collation, so a row with `ABC` may be a child of `abc`.
//!
//! We match exactly, and make sure that this misses nothing. While a column and the value sought
//! are printable ASCII in one letter case, no other spelling is possible. Otherwise we look for
//! *strays*: values that no parent has in that very spelling. One that might equal the value sought
//! is its *rival*.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use super::web::Link;
use crate::dialect::{Cell, Dialect, Row};

const LOWER: u8 = 1;
const UPPER: u8 = 2;
const EXOTIC: u8 = 4;
/// The rows that were in the table before are counted in.
pub const SURVEYED: u8 = 8;
/// Each kind with its characters, as they stand between the brackets of a pattern.
pub const KINDS: [(u8, &str); 3] = [(LOWER, "a-z"), (UPPER, "A-Z"), (EXOTIC, "^!-~")];

fn kinds(text: &[u8]) -> u8 {
    let kind = |byte: &u8| match byte {
        b'a'..=b'z' => LOWER,
        b'A'..=b'Z' => UPPER,
        b'!'..=b'~' => 0,
        _ => EXOTIC,
    };
    text.iter().map(kind).fold(0, |all, one| all | one)
}

/// Takes note of a text that is written to one of the link's columns.
#[inline]
pub fn note(link: &Link, text: &[u8]) {
    let kinds = kinds(text);
    if link.spellings.load(Relaxed) & kinds != kinds {
        link.spellings.fetch_or(kinds, Relaxed);
    }
}

/// A link's values, which are cells in its order.
#[derive(Clone, Copy)]
pub struct Speller<'a> {
    pub dialect: &'a dyn Dialect,
    pub link: &'a Link,
}

impl Speller<'_> {
    /// Each cell, or the text in it, and which of the two it is.
    fn parts<'v>(&self, value: &'v [u8]) -> impl Iterator<Item = (&'v [u8], bool)> {
        Row(value).framed().enumerate().map(|(place, cell)| {
            match Cell::of(cell)
                .bytes()
                .filter(|_| self.link.texts.contains(&place))
            {
                Some(cell) => (self.dialect.text_in(cell), true),
                None => (cell, false),
            }
        })
    }

    fn texts<'v>(&self, value: &'v [u8]) -> impl Iterator<Item = &'v [u8]> {
        (self.parts(value)).filter_map(|(text, is_text)| is_text.then_some(text))
    }

    pub fn note(&self, value: &[u8]) {
        self.texts(value).for_each(|text| note(self.link, text));
    }

    /// Whether a row can equal `value` only in that very spelling. `None` until it is [`SURVEYED`].
    pub fn is_beyond_doubt(&self, value: &[u8]) -> Option<bool> {
        let held = self.link.spellings.load(Relaxed);
        let all = self.texts(value).fold(held, |all, text| all | kinds(text));
        let is_uniform = all & EXOTIC == 0 && all & (LOWER | UPPER) != LOWER | UPPER;
        (!is_uniform || held & SURVEYED != 0).then_some(is_uniform)
    }

    /// What all spellings of it have in common. `None` if it has a character that we cannot judge.
    fn folded(&self, value: &[u8]) -> Option<Vec<u8>> {
        let mut folded = Vec::with_capacity(value.len());
        for (part, is_text) in self.parts(value) {
            if !is_text {
                folded.extend_from_slice(part);
                continue;
            }
            part.iter().all(is_plain).then_some(())?;
            folded.extend(part.trim_ascii_end().iter().map(u8::to_ascii_lowercase));
            folded.push(0);
        }
        Some(folded)
    }

    fn are_rivals(&self, one: &[u8], other: &[u8]) -> bool {
        let mut pairs = self.parts(one).zip(self.parts(other));
        one != other
            && pairs.all(|((one, is_text), (other, _))| match is_text {
                true => may_be_equal(one, other),
                false => one == other,
            })
    }
}

/// In a cell, a backslash may begin the escape of a character that a collation ignores.
fn is_plain(byte: &u8) -> bool {
    matches!(byte, b' '..=b'~') && *byte != b'\\'
}

/// Whether some collation might take them for equal. Any other character may stand for several
/// plain ones or none, so only the plain ones at either end can tell them apart.
fn may_be_equal(one: &[u8], other: &[u8]) -> bool {
    fn differ<'t>(pairs: impl Iterator<Item = (&'t u8, &'t u8)>) -> bool {
        let mut plain = pairs.take_while(|(one, other)| is_plain(one) && is_plain(other));
        plain.any(|(one, other)| !one.eq_ignore_ascii_case(other))
    }
    let (one, other) = (one.trim_ascii_end(), other.trim_ascii_end());
    if one.iter().chain(other).all(is_plain) {
        return one.eq_ignore_ascii_case(other);
    }
    !differ(one.iter().zip(other)) && !differ(one.iter().rev().zip(other.iter().rev()))
}

/// Values of one link, among which to look for a rival.
#[derive(Default)]
pub struct Spellings {
    plain: FxHashMap<Vec<u8>, Vec<Box<[u8]>>>,
    exotic: FxHashSet<Box<[u8]>>,
}

impl Spellings {
    pub fn add(&mut self, speller: Speller<'_>, value: &[u8]) {
        let Some(folded) = speller.folded(value) else {
            self.exotic.insert(value.into());
            return;
        };
        let alike = self.plain.entry(folded).or_default();
        if alike.iter().all(|known| **known != *value) {
            alike.push(value.into());
        }
    }

    pub fn has_rival(&self, speller: Speller<'_>, value: &[u8]) -> bool {
        let has_one = |alike: &Vec<Box<[u8]>>| alike.iter().any(|it| speller.are_rivals(it, value));
        self.exotic.iter().any(|it| speller.are_rivals(it, value))
            || match speller.folded(value) {
                Some(folded) => self.plain.get(&folded).is_some_and(has_one),
                None => self.plain.values().any(has_one),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::may_be_equal;

    #[test]
    fn my2_texts_differ_only_if_no_collation_would_confuse_them() {
        for (one, other, expected) in [
            ("abc", "ABC  ", true),
            ("abc", "abcd", false),
            ("café", "CAFE", true),
            ("straße", "strasse", true),
            ("a\u{200b}b", "ab", true),
            ("🍣", "🍺", true),
            ("café", "cola", false),
            ("émile", "emily", false),
        ] {
            let found = may_be_equal(one.as_bytes(), other.as_bytes());
            assert_eq!(found, expected, "{one} and {other}");
        }
    }
}
