//! What the sizes and the labels of a column owe to its character set.

use rowtide_client_mysql::definition::{Size, charset_width, has_all_characters};

const SIZES: [Size; 4] = [Size::Tiny, Size::Plain, Size::Medium, Size::Long];

pub fn width(charset: &str) -> Option<u64> {
    charset_width(charset).map(u64::from)
}

/// Whether `text` is sure to come back unchanged from a column of this character set.
pub fn holds(charset: &str, text: &str) -> bool {
    text.chars().all(|character| match (charset, character) {
        // It stands for bytes of the statement that were no text.
        (_, char::REPLACEMENT_CHARACTER) => false,
        ("swe7", _) => character.is_ascii_alphanumeric(),
        ("sjis" | "ujis", '\\') => false,
        (_, ..='\x7e') | ("latin1", '\u{a0}'..='ÿ') | ("utf8mb3" | "ucs2", ..='\u{ffff}') => true,
        _ => has_all_characters(charset),
    })
}

/// How many bytes a text or a blob holds.
pub fn capacity(size: Size) -> u64 {
    (1 << (8 * (size as u32 + 1))) - 1
}

pub fn size_for(bytes: u64) -> Size {
    let fitting = SIZES.into_iter().find(|&size| capacity(size) >= bytes);
    fitting.unwrap_or(Size::Long)
}
