//! What the sizes and the labels of a column owe to its character set.

use rowtide_client_mysql::definition::{Size, has_all_characters};

const SIZES: [Size; 4] = [Size::Tiny, Size::Plain, Size::Medium, Size::Long];

/// The most bytes that one character takes.
pub fn width(charset: &str) -> Option<u64> {
    Some(match charset {
        "armscii8" | "ascii" | "binary" | "cp1250" | "cp1251" | "cp1256" | "cp1257" | "cp850"
        | "cp852" | "cp866" | "dec8" | "geostd8" | "greek" | "hebrew" | "hp8" | "keybcs2"
        | "koi8r" | "koi8u" | "latin1" | "latin2" | "latin5" | "latin7" | "macce" | "macroman"
        | "swe7" | "tis620" => 1,
        "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" | "ucs2" => 2,
        "eucjpms" | "ujis" | "utf8mb3" => 3,
        "gb18030" | "utf16" | "utf16le" | "utf32" | "utf8mb4" => 4,
        _ => return None,
    })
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
