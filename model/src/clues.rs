//! Narrows thousands of patterns down to the few that may match a name.
//!
//! Each is filed under a clue: a piece of text that all its matches contain. One automaton for all
//! would be simpler, but patterns that begin with `.*` stay alive in each of its states.

use std::collections::{BTreeMap, HashMap};

/// Patterns, by their places in the caller's list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clues {
    by_length: BTreeMap<usize, HashMap<Vec<u8>, Vec<usize>>>,
    clueless: Vec<usize>,
}

impl Clues {
    /// Takes the clue that the fewest patterns share, since many begin with the same schema.
    pub fn add(&mut self, place: usize, clues: &[String]) {
        let sharers = |clue: &Vec<u8>| {
            let filed = self.by_length.get(&clue.len()).and_then(|it| it.get(clue));
            filed.map_or(0, Vec::len)
        };
        let clues = clues.iter().filter(|it| !it.is_empty()).map(|it| fold(it));
        let Some(clue) = clues.min_by_key(sharers) else {
            self.clueless.push(place);
            return;
        };
        let filed = self.by_length.entry(clue.len()).or_default();
        filed.entry(clue).or_default().push(place);
    }

    /// Every pattern that matches `name` or a part of it is among them.
    pub fn suspects(&self, name: &str) -> Vec<usize> {
        let (name, mut places) = (fold(name), self.clueless.clone());
        for (&length, filed) in &self.by_length {
            for found in name.windows(length).filter_map(|piece| filed.get(piece)) {
                places.extend_from_slice(found);
            }
        }
        places
    }
}

/// To a regular expression, the Kelvin sign and the long s are cases of ASCII letters.
fn fold(text: &str) -> Vec<u8> {
    let fold = |letter: char| match letter {
        '\u{212A}' => 'k',
        '\u{17F}' => 's',
        _ => letter.to_ascii_lowercase(),
    };
    String::from_iter(text.chars().map(fold)).into_bytes()
}

/// The words of a regular expression, as far as it has only words, dots, `.*` and anchors.
pub(crate) fn in_regex(regex: &str) -> Vec<String> {
    if regex.contains('|') {
        return Vec::new();
    }
    let text = regex.replace(r"\.", ".").replace(".*", ".");
    let other = text.find(|it: char| !it.is_ascii_alphanumeric() && !"_.^$".contains(it));
    // What follows may make the last letter optional.
    let end = other.map_or(text.len(), |at| at.saturating_sub(1));
    Vec::from_iter(text[..end].split(['.', '^', '$']).map(str::to_owned))
}

#[test]
fn patterns_of_one_schema_are_told_apart() {
    let mut clues = Clues::default();
    for place in 0..5000 {
        clues.add(place, &in_regex(&format!(r"public\..*_t{place:04}")));
    }
    assert_eq!(clues.suspects("PUBLIC.old_T0042"), [0, 42]);
}
