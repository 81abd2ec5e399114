//! Finds the ends of lines in undecoded bytes, so that a position is one in the file.
//!
//! LF, CR LF and CR each end a line. [`Edge`] carries what the bytes so far leave open, so the lines
//! are the same wherever a read happens to end.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};

/// What lies just before a position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    #[default]
    Break,
    /// A CR, to which an LF would belong.
    Return,
    /// A line that was sent without its break.
    Unended,
    /// A part of a line that is being passed over.
    Skipping,
}

/// The bytes up to the next break, or all of them.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// With the break.
    pub length: usize,
    /// `None` if there is no break.
    pub ending: Option<Edge>,
}

impl<'a> Piece<'a> {
    #[inline]
    pub fn first(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        let search = |read: fn([u8; 2]) -> u16| {
            let mut units = bytes
                .as_chunks()
                .0
                .iter()
                .map(|unit| read(*unit))
                .enumerate();
            let found = units.find(|(_, unit)| matches!(unit, 0x0a | 0x0d));
            found.map(|(at, unit)| (2 * at, unit as u8))
        };
        // No other encoding uses these bytes within a character.
        let (width, found) = match encoding {
            _ if encoding == UTF_16LE => (2, search(u16::from_le_bytes)),
            _ if encoding == UTF_16BE => (2, search(u16::from_be_bytes)),
            _ => {
                let found = memchr::memchr2(b'\n', b'\r', bytes);
                (1, found.map(|at| (at, bytes[at])))
            }
        };
        let (end, length, ending) = match found {
            Some((at, b'\r')) => (at, at + width, Some(Edge::Return)),
            Some((at, _)) => (at, at + width, Some(Edge::Break)),
            None => (bytes.len(), bytes.len() / width * width, None),
        };
        Self {
            bytes: &bytes[..end],
            length,
            ending,
        }
    }

    /// Whether it belongs to a line that has been dealt with.
    #[inline]
    pub fn trails(&self, edge: Edge) -> bool {
        match edge {
            Edge::Break => false,
            Edge::Return => self.bytes.is_empty() && self.ending == Some(Edge::Break),
            Edge::Unended => self.bytes.is_empty(),
            Edge::Skipping => true,
        }
    }
}
