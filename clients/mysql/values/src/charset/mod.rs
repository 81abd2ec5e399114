//! Text in each of the server's character sets, exactly as the server itself converts it.
//!
//! The server's tables differ from the standards of the same names, and so from any library's. So we
//! keep none: the Unicode encodings are computed, and the rest is [learnt](learn) from the server.
//! Where the server would put `?` or U+FFFD for bytes that mean nothing, we refuse them.

mod learn;
pub(crate) mod names;

use std::borrow::Cow;

use bumpalo::collections::String as ArenaString;
use learn::Table;
pub use learn::{knows_charsets, knows_client_charset, learn_charsets, learn_client_charset};
use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_model::{Arena, Error, Result};
use simdutf8::basic::from_utf8;

/// The bytes 0x80 to 0x9f of latin1: Windows-1252, with its five holes left as control characters.
const LATIN1_EXTRAS: [char; 32] = [
    '€', '\u{81}', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\u{8d}', 'Ž', '\u{8f}',
    '\u{90}', '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\u{9d}', 'ž', 'Ÿ',
];

#[derive(Clone, Copy)]
pub(crate) enum Charset {
    Utf8,
    Ascii,
    Latin1,
    Ucs2,
    Utf16,
    Utf16Le,
    Utf32,
    Learnt(&'static Table),
}

impl Charset {
    /// The name of the set that a column's values come in. Those of ENUM and SET come as numbers.
    pub fn needed_by(column: &Column) -> Option<&str> {
        let is_text = matches!(
            column.ty,
            DataType::Char(_) | DataType::Varchar(_) | DataType::Text(_)
        );
        column.charset.as_deref().filter(|_| is_text)
    }

    pub fn known(name: &str) -> Option<Self> {
        Some(match name {
            "utf8mb3" | "utf8mb4" => Self::Utf8,
            "ascii" => Self::Ascii,
            "latin1" => Self::Latin1,
            "ucs2" => Self::Ucs2,
            "utf16" => Self::Utf16,
            "utf16le" => Self::Utf16Le,
            "utf32" => Self::Utf32,
            _ => Self::Learnt(Table::learnt(name)?),
        })
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::known(name).ok_or_else(|| {
            Error::stop(format!("its character set {name} is not known"))
                .help("convert it to utf8mb4, or leave the table out with --tables")
        })
    }

    /// `None` if some bytes have no Unicode form.
    #[inline]
    pub fn decode<'a>(self, bytes: &'a [u8], arena: &'a Arena) -> Option<&'a str> {
        match self {
            Self::Utf8 => from_utf8(bytes).ok(),
            _ => self.convert(bytes, arena),
        }
    }

    fn convert<'a>(self, mut bytes: &'a [u8], arena: &'a Arena) -> Option<&'a str> {
        if self.extends_ascii() && bytes.is_ascii() {
            return from_utf8(bytes).ok();
        }
        let mut text = ArenaString::with_capacity_in(bytes.len() * 3 / 2, arena);
        while !bytes.is_empty() {
            let (character, size) = self.first(bytes)?;
            text.push(character);
            bytes = &bytes[size..];
        }
        Some(text.into_bump_str())
    }

    fn extends_ascii(self) -> bool {
        match self {
            Self::Utf8 | Self::Ascii | Self::Latin1 => true,
            Self::Ucs2 | Self::Utf16 | Self::Utf16Le | Self::Utf32 => false,
            Self::Learnt(table) => table.extends_ascii,
        }
    }

    /// The first character, and how many bytes it takes.
    #[inline]
    fn first(self, bytes: &[u8]) -> Option<(char, usize)> {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let units = bytes.as_chunks().0.iter().map(|pair| unit(*pair));
            let character = char::decode_utf16(units).next()?.ok()?;
            Some((character, character.len_utf16() * 2))
        };
        match (self, bytes) {
            (Self::Utf8, _) => {
                let start = bytes[..bytes.len().min(4)].utf8_chunks().next()?;
                let character = start.valid().chars().next()?;
                Some((character, character.len_utf8()))
            }
            (Self::Latin1, &[byte @ 0x80..0xa0, ..]) => {
                Some((LATIN1_EXTRAS[usize::from(byte - 0x80)], 1))
            }
            (Self::Latin1, &[byte, ..]) | (Self::Ascii, &[byte @ ..0x80, ..]) => {
                Some((byte.into(), 1))
            }
            (Self::Ucs2, _) => utf16(u16::from_be_bytes).filter(|&(_, size)| size == 2),
            (Self::Utf16, _) => utf16(u16::from_be_bytes),
            (Self::Utf16Le, _) => utf16(u16::from_le_bytes),
            (Self::Utf32, _) => Some((
                u32::from_be_bytes(*bytes.first_chunk()?).try_into().ok()?,
                4,
            )),
            (Self::Learnt(table), _) => table.first(bytes),
            (Self::Latin1 | Self::Ascii, _) => None,
        }
    }
}

/// A logged statement as text. Bytes that mean nothing, as in a binary string, become U+FFFD.
pub fn statement_text(mut sql: &[u8], client_collation: Option<u16>) -> Cow<'_, str> {
    let charset = client_collation.and_then(|id| Charset::known(names::of_collation(id.into())?));
    let charset = match charset {
        // The server also logs statements of its own, which are ASCII whatever the client speaks.
        Some(charset @ (Charset::Latin1 | Charset::Learnt(_))) if !sql.is_ascii() => charset,
        _ => return String::from_utf8_lossy(sql),
    };
    let mut text = String::with_capacity(sql.len());
    while !sql.is_empty() {
        let (character, size) = (charset.first(sql)).unwrap_or((char::REPLACEMENT_CHARACTER, 1));
        text.push(character);
        sql = &sql[size..];
    }
    text.into()
}
