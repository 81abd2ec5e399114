//! The next bytes of a file, with what is needed to make lines of them.

use crc32fast::hash;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use rowtide_model::Result;

use crate::followed::{Followed, WINDOW};

/// What is read at once, unless a line is longer.
pub const USUAL: u64 = 256 << 10;

pub struct Chunk {
    /// From a little before the cursor, so that one read gives the new bytes and their proof.
    pub bytes: Vec<u8>,
    /// The offset of `bytes` in the file.
    pub start: u64,
    /// Where in `bytes` the next line begins.
    pub next: usize,
    pub encoding: &'static Encoding,
    /// The beginning of the first line, where copies made before a truncation hold that.
    pub carried: Vec<u8>,
    unmarked: &'static Encoding,
}

impl Chunk {
    /// `unmarked` is the encoding of a file with no byte order mark.
    pub fn new(unmarked: &'static Encoding) -> Self {
        Self {
            bytes: Vec::new(),
            start: 0,
            next: 0,
            encoding: unmarked,
            carried: Vec::new(),
            unmarked,
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Reads on in the last of `files`. Says whether that still has what was read before.
    pub fn fill(&mut self, files: &[Followed]) -> Result<bool> {
        let (file, earlier) = files.split_last().expect("a trail is never empty");
        let offset = file.cursor.offset;
        let reach = USUAL.max(2 * file.searched.saturating_sub(offset));
        self.carried.clear();
        if !file.read(0, file.size().min(3), &mut self.bytes)? {
            return Ok(false);
        }
        let mark;
        (self.encoding, mark) = Encoding::for_bom(&self.bytes).unwrap_or((self.unmarked, 0));

        if file.cursor.lines == 0 {
            for copy in &earlier[carriers(earlier)..] {
                if copy.read(copy.cursor.offset, copy.size(), &mut self.bytes)? {
                    self.carried.extend(&self.bytes);
                }
            }
        }
        self.bytes.shrink_to((reach + WINDOW) as usize);
        self.start = offset.saturating_sub(WINDOW);
        self.next = (offset - self.start) as usize;
        let end = file.size().clamp(offset, offset + reach);
        if !file.read(self.start, end, &mut self.bytes)?
            || hash(&self.bytes[..self.next]) != file.cursor.tail
        {
            return Ok(false);
        }
        if offset == 0 {
            self.next = mark;
        }
        // A program that does not append leaves a hole where its file was truncated.
        if file.cursor.lines == 0 && mark == 0 {
            let rest = self.bytes[self.next..].iter();
            let zeros = rest.take_while(|byte| **byte == 0).count();
            // In UTF-16, an odd zero is half of the first character.
            let is_wide = self.encoding == UTF_16LE || self.encoding == UTF_16BE;
            self.next += zeros - if is_wide { zeros % 2 } else { 0 };
        }
        Ok(true)
    }
}

/// Where the copies begin whose last bytes belong to the first line after `files`.
pub fn carriers(files: &[Followed]) -> usize {
    let mut first = files.len();
    while first > 0 && files[first - 1].cursor.continued {
        first -= 1;
        if files[first].cursor.lines > 0 {
            break;
        }
    }
    first
}
