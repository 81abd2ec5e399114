//! The source compares text under a collation, so a row with `ABC` may be a child of `abc`.
//!
//! Rows are found by their exact values, so we must know every spelling of the one sought. While it
//! and the column are printable ASCII in one letter case, there is no other. Otherwise we look for
//! *strays*: values that no parent has in that very spelling. In ASCII we can tell whether the source
//! takes one for the value sought. Beyond it we can often tell that it does not, and else we give up.

use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::cascade::Collation;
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

/// How many values one is compared with, one by one.
const MOST_COMPARISONS: usize = 4096;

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
        for ((part, is_text), collation) in self.parts(value).zip(&self.link.key.collations) {
            if !is_text {
                folded.extend_from_slice(part);
                continue;
            }
            (collation.is_some_and(|it| !it.ignores_case) || part.iter().all(is_plain))
                .then_some(())?;
            folded.extend(unpadded(part).iter().map(u8::to_ascii_lowercase));
            folded.push(0);
        }
        Some(folded)
    }

    /// Whether the source takes them for equal. `None` if we cannot tell.
    fn are_equal(&self, one: &[u8], other: &[u8]) -> Option<bool> {
        let mut so_far = Some(true);
        let pairs = self.parts(one).zip(self.parts(other));
        for (((one, is_text), (other, _)), collation) in pairs.zip(&self.link.key.collations) {
            match is_text.then(|| are_equal(one, other, *collation)) {
                Some(None) => so_far = None,
                Some(Some(true)) => {}
                None if one == other => {}
                _ => return Some(false),
            }
        }
        so_far
    }
}

fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .rposition(|byte| *byte != b' ')
        .map_or(0, |last| last + 1)]
}

/// In a cell, a backslash may begin the escape of a character that a collation ignores.
fn is_plain(byte: &u8) -> bool {
    matches!(byte, b' '..=b'~') && *byte != b'\\'
}

/// A character that is not plain may stand for several plain ones or none, so then only the plain
/// ones at either end can tell two texts apart.
fn are_equal(one: &[u8], other: &[u8], collation: Option<Collation>) -> Option<bool> {
    fn differ<'t>(pairs: impl Iterator<Item = (&'t u8, &'t u8)>) -> bool {
        let mut plain = pairs.take_while(|(one, other)| is_plain(one) && is_plain(other));
        plain.any(|(one, other)| !one.eq_ignore_ascii_case(other))
    }
    let (one, other) = match collation {
        _ if one == other => return Some(true),
        Some(collation) if !collation.ignores_trailing_spaces => (one, other),
        _ => (unpadded(one), unpadded(other)),
    };
    let is_judged = one.iter().chain(other).all(is_plain);
    let differs = match is_judged {
        true => !one.eq_ignore_ascii_case(other),
        false => differ(one.iter().zip(other)) || differ(one.iter().rev().zip(other.iter().rev())),
    };
    match collation {
        Some(collation) if !collation.ignores_case => Some(one == other),
        Some(_) if is_judged || one == other => Some(!differs),
        _ => differs.then_some(false),
    }
}

/// Values of one link, among which to look for other spellings.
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

    /// The other spellings of `value` among them. `None` if we cannot tell.
    pub fn of(&self, speller: Speller<'_>, value: &[u8]) -> Option<Vec<&[u8]>> {
        let folded = speller.folded(value);
        let alike = folded.as_ref().and_then(|folded| self.plain.get(folded));
        let all = match folded {
            None => self.plain.values(),
            Some(_) => Default::default(),
        };
        if self.exotic.len() + all.len() > MOST_COMPARISONS {
            return None;
        }
        let mut spellings = Vec::new();
        for known in all.chain(alike).flatten().chain(&self.exotic) {
            if **known != *value && speller.are_equal(known, value)? {
                spellings.push(&**known);
            }
        }
        Some(spellings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn my2_texts_are_judged_only_where_the_collation_leaves_no_doubt() {
        let collation = |ignores_case, ignores_trailing_spaces| {
            Some(Collation {
                ignores_case,
                ignores_trailing_spaces,
            })
        };
        let collations = [
            collation(true, true),
            collation(true, false),
            collation(false, true),
            None,
        ];
        for (one, other, expected) in [
            ("abc", "ABC", "yyn?"),
            ("abc", "abc  ", "yny?"),
            ("abc", "abcd", "nnnn"),
            ("café", "CAFE", "??n?"),
            ("straße", "strasse", "??n?"),
            ("a\u{200b}b", "ab", "??n?"),
            ("🍣", "🍺", "??n?"),
            ("café", "cola", "nnnn"),
            ("émile", "emily", "nnnn"),
        ] {
            let judge = |collation| match are_equal(one.as_bytes(), other.as_bytes(), collation) {
                Some(true) => 'y',
                Some(false) => 'n',
                None => '?',
            };
            assert_eq!(
                String::from_iter(collations.map(judge)),
                expected,
                "{one} and {other}"
            );
        }
    }
}
