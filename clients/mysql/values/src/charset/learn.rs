//! Has the server convert every character of a set, once in the life of the process.
//!
//! Tables are shared by name between servers. Stored text would change its meaning if a release
//! changed one, and the tests hold MySQL and MariaDB to the same.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use rowtide_client_mysql::definition::{Definition, charset_width};
use rowtide_client_mysql::{Connection, quote_ident};
use rowtide_model::{Context, Error, Result, lock};

use super::{Charset, names};

static TABLES: Mutex<BTreeMap<String, &'static Table>> = Mutex::new(BTreeMap::new());

/// How many places each length of sequence has in a table. Each starts where the last one ends.
const SINGLES: usize = 0x100;
const PAIRS: usize = 0x8000;
const TRIPLES: usize = 0x8000;
/// gb18030 has these sequences of four bytes for the rest of the basic plane.
const QUADS: usize = 4 * 10 * 126 * 10;
/// The one of its sequences from which on it counts through the other planes.
const FIRST_SUPPLEMENTARY: usize = (0x90 - 0x81) * 10 * 126 * 10;

pub(crate) struct Table {
    pub extends_ascii: bool,
    /// By [`place`].
    characters: Vec<Option<char>>,
}

/// Where a table has `sequence`, if any set could have such a character.
#[inline]
fn place(sequence: &[u8]) -> Option<usize> {
    let pair = |lead: u8, trail: u8| usize::from(u16::from_be_bytes([lead - 0x80, trail]));
    Some(match *sequence {
        [byte] => byte.into(),
        [lead @ 0x80..=0xff, trail] => SINGLES + pair(lead, trail),
        [0x8f, lead @ 0x80..=0xff, trail] => SINGLES + PAIRS + pair(lead, trail),
        _ => SINGLES + PAIRS + TRIPLES + quad(sequence).filter(|&number| number < QUADS)?,
    })
}

/// The number of one of gb18030's sequences of four bytes.
fn quad(sequence: &[u8]) -> Option<usize> {
    let &[
        a @ 0x81..=0xfe,
        b @ 0x30..=0x39,
        c @ 0x81..=0xfe,
        d @ 0x30..=0x39,
    ] = sequence
    else {
        return None;
    };
    let [a, b, c, d] = [a - 0x81, b - 0x30, c - 0x81, d - 0x30].map(usize::from);
    Some(((a * 10 + b) * 126 + c) * 10 + d)
}

impl Table {
    pub fn learnt(name: &str) -> Option<&'static Self> {
        lock(&TABLES).get(name).copied()
    }

    /// No character of these sets begins with another, so the shortest match is the only one.
    #[inline]
    pub fn first(&self, bytes: &[u8]) -> Option<(char, usize)> {
        let listed = |size| Some(((*self.characters.get(place(bytes.get(..size)?)?)?)?, size));
        (1..=4).find_map(listed).or_else(|| {
            let has_quads = self.characters.len() > SINGLES + PAIRS + TRIPLES;
            let number = quad(bytes.get(..4).filter(|_| has_quads)?)?;
            let code = number.checked_sub(FIRST_SUPPLEMENTARY)? + 0x1_0000;
            Some((char::from_u32(code as u32)?, 4))
        })
    }

    async fn ask(connection: &mut Connection, name: &str) -> Result<Self> {
        const HIGH: RangeInclusive<u8> = 0x81..=0xfe;
        const DIGIT: RangeInclusive<u8> = 0x30..=0x39;
        let widest = charset_width(name).unwrap_or(1);
        let mut patterns = vec![vec![0..=0xff]];
        patterns.extend((widest > 1).then(|| vec![HIGH, 0x40..=0xfe]));
        patterns.extend((widest == 3).then(|| vec![0x8f..=0x8f, HIGH, HIGH]));
        patterns.extend((widest == 4).then(|| vec![0x81..=0x84, DIGIT, HIGH, DIGIT]));

        let mut characters = Vec::new();
        for pattern in patterns {
            for [sequence, code] in connection.texts(&conversions(name, &pattern)).await? {
                let read = || {
                    let sequence = u32::from_str_radix(&sequence, 16).ok()?.to_be_bytes();
                    let character = char::from_u32(u32::from_str_radix(&code, 16).ok()?)?;
                    Some((place(&sequence[4 - pattern.len()..])?, character))
                };
                let senseless = || Error::stop("cannot make sense of the server's answer");
                let (place, character) = read().ok_or_else(senseless)?;
                // Only gb18030 has U+FFFD as a character. In the others it marks a hole.
                let is_hole = match character {
                    '?' => place != usize::from(b'?'),
                    char::REPLACEMENT_CHARACTER => widest < 4,
                    _ => false,
                };
                if !is_hole {
                    characters.resize(characters.len().max(place + 1), None);
                    characters[place] = Some(character);
                }
            }
        }
        let is_itself = |byte: u8| characters.get(usize::from(byte)) == Some(&Some(byte.into()));
        Ok(Self {
            extends_ascii: (0..0x80).all(is_itself),
            characters,
        })
    }
}

/// A query for each sequence of bytes in those ranges that is one character, and for its code point.
fn conversions(charset: &str, pattern: &[RangeInclusive<u8>]) -> String {
    let (mut tables, mut bytes) = (Vec::new(), Vec::new());
    for (place, range) in pattern.iter().enumerate() {
        let rows = Vec::from_iter(range.clone().map(|byte| format!("SELECT {byte} AS n")));
        tables.push(format!("({}) AS b{place}", rows.join(" UNION ALL ")));
        bytes.push(format!("b{place}.n"));
    }
    let sequence = format!("CHAR({})", bytes.join(", "));
    let text = format!("CONVERT({sequence} USING {})", quote_ident(charset));
    let code = format!("CONVERT({text} USING utf32)");
    // For bytes that are no character a server may give `?`, NULL or nothing, at either step.
    format!(
        "SELECT HEX({sequence}), HEX({code}) FROM {}
         WHERE LENGTH({code}) = 4 AND HEX({text}) = HEX({sequence})",
        tables.join(", ")
    )
}

async fn learn(connection: &mut Connection, name: &str) -> Result<()> {
    if Charset::known(name).is_none() {
        let table = Table::ask(connection, name).await;
        let table = table.during(|| format!("cannot learn the character set {name}"))?;
        let keep = || &*Box::leak(Box::new(table));
        lock(&TABLES).entry(name.into()).or_insert_with(keep);
    }
    Ok(())
}

/// Those of its values, and of its labels as a table map has them.
fn of_table(definition: &Definition) -> impl Iterator<Item = &str> {
    let all = (definition.columns.iter()).filter_map(|column| column.charset.as_deref());
    all.filter(|name| *name != "binary")
}

fn of_client(collation: Option<u16>) -> Option<&'static str> {
    names::of_collation(collation?.into()).filter(|name| *name != "binary")
}

/// Must precede the making of a table's decoders. It reads no table, so it may run in a read view.
pub async fn learn_charsets(connection: &mut Connection, definition: &Definition) -> Result<()> {
    for name in Vec::from_iter(of_table(definition)) {
        learn(connection, name).await?;
    }
    Ok(())
}

/// Whether [`learn_charsets`] has nothing to ask.
pub fn knows_charsets(definition: &Definition) -> bool {
    of_table(definition).all(|name| Charset::known(name).is_some())
}

/// Must precede [`statement_text`](super::statement_text).
pub async fn learn_client_charset(
    connection: &mut Connection,
    client_collation: Option<u16>,
) -> Result<()> {
    match of_client(client_collation) {
        Some(name) => learn(connection, name).await,
        None => Ok(()),
    }
}

/// Whether `sql` can be read without [`learn_client_charset`].
pub fn knows_client_charset(sql: &[u8], client_collation: Option<u16>) -> bool {
    sql.is_ascii() || of_client(client_collation).is_none_or(|name| Charset::known(name).is_some())
}
