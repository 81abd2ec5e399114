//! For settings that a class hands to its pipeline, or must refuse.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowtide_model::settings::{Definition, Reader, Settings};

/// Those of `definitions` that are given, as they are.
pub fn passed_on(reader: &mut Reader<'_>, definitions: &[Definition]) -> Settings {
    let given = definitions.iter().filter_map(|Definition { key, .. }| {
        let text = reader.take(key).filter(|text| !text.is_empty())?;
        Some((key.to_string(), text.to_owned()))
    });
    given.collect()
}

/// Refuses `key`, unless it is empty or has the value that does nothing.
pub fn lacks(reader: &mut Reader<'_>, key: &str, idle: &str, why: &str) {
    let is_idle = |text: &str| text.is_empty() || text.eq_ignore_ascii_case(idle);
    if !reader.take(key).is_none_or(is_idle) {
        reader.refuse(key, why);
    }
}

/// Whether Kafka allows the letter in a topic's name.
pub fn suits_topic(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "._-".contains(letter)
}

/// For any part of a URL.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
