//! Keeps notes on rows in a nameless temporary file, in piles by key that each fit into memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rowtide_model::{Error, Result};

use crate::scan::Side;

const NOTES_PER_PILE: u64 = 100_000;
const MOST_PILES: u64 = 2048;
/// For all piles together.
const BUFFER_BYTES: usize = 16 << 20;
const HEAD_BYTES: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    InSource,
    InSink,
    /// The source's log has this version of the row, or says that it has gone.
    Written,
    Removed,
}

impl From<Side> for Seen {
    fn from(side: Side) -> Self {
        match side {
            Side::Source => Self::InSource,
            Side::Sink => Self::InSink,
        }
    }
}

const ALL_SEEN: [Seen; 4] = [Seen::InSource, Seen::InSink, Seen::Written, Seen::Removed];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Note<'a> {
    pub table: u32,
    pub seen: Seen,
    pub key: u64,
    pub hash: u64,
    pub load: &'a [u8],
}

#[derive(Clone, Default)]
struct Pile {
    /// Their offsets and lengths in the file.
    chunks: Vec<(u64, usize)>,
    buffer: Vec<u8>,
}

pub struct Spill {
    piles: Vec<Pile>,
    file: Option<File>,
    length: u64,
}

fn trouble(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::stop(format!(
        "cannot keep the rows that differ in {}",
        folder.display()
    ))
    .because(cause)
    .help("set TMPDIR to a folder with more room")
}

impl Spill {
    pub fn new(notes: u64) -> Self {
        Self {
            piles: vec![
                Pile::default();
                notes.div_ceil(NOTES_PER_PILE).clamp(1, MOST_PILES) as usize
            ],
            file: None,
            length: 0,
        }
    }

    pub fn piles(&self) -> usize {
        self.piles.len()
    }

    pub fn push(&mut self, note: Note<'_>) -> Result<()> {
        let (count, size) = (self.piles.len(), HEAD_BYTES + note.load.len());
        // The low bits have chosen the bucket.
        let pile = &mut self.piles[(note.key >> 32) as usize % count];
        let room = (BUFFER_BYTES / count).min(1 << 20);
        if pile.buffer.len() + size > room && !pile.buffer.is_empty() {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().map_err(trouble)?),
            };
            file.write_all(&pile.buffer).map_err(trouble)?;
            pile.chunks.push((self.length, pile.buffer.len()));
            self.length += pile.buffer.len() as u64;
            pile.buffer.clear();
            pile.buffer.shrink_to(room);
        }
        let buffer = &mut pile.buffer;
        buffer.reserve_exact(room.max(size).saturating_sub(buffer.len()));
        buffer.push(note.seen as u8);
        buffer.extend_from_slice(&note.table.to_le_bytes());
        buffer.extend_from_slice(&note.key.to_le_bytes());
        buffer.extend_from_slice(&note.hash.to_le_bytes());
        buffer.extend_from_slice(&(note.load.len() as u32).to_le_bytes());
        buffer.extend_from_slice(note.load);
        Ok(())
    }

    /// The pile's notes in the order in which they came, some at a time.
    pub fn chunks(&self, pile: usize) -> impl Iterator<Item = Result<Vec<u8>>> {
        let read = |&(offset, length): &(u64, usize)| {
            let (mut chunk, file) = (vec![0; length], self.file.as_ref());
            let read = file.map_or(Ok(()), |file| file.read_exact_at(&mut chunk, offset));
            read.map(|()| chunk).map_err(trouble)
        };
        let Pile { chunks, buffer } = &self.piles[pile];
        chunks
            .iter()
            .map(read)
            .chain(std::iter::once_with(|| Ok(buffer.clone())))
    }
}

pub fn notes(mut chunk: &[u8]) -> impl Iterator<Item = Note<'_>> {
    std::iter::from_fn(move || {
        let head = chunk.split_off(..HEAD_BYTES)?;
        Some(Note {
            seen: ALL_SEEN[usize::from(head[0])],
            table: u32::from_le_bytes(*head[1..].first_chunk()?),
            key: u64::from_le_bytes(*head[5..].first_chunk()?),
            hash: u64::from_le_bytes(*head[13..].first_chunk()?),
            load: chunk.split_off(..u32::from_le_bytes(*head.last_chunk()?) as usize)?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_notes_in_one_pile_and_in_order() {
        let (mut spill, load) = (Spill::new(3 * NOTES_PER_PILE), [7; 1000]);
        let note = |number: u64| Note {
            table: 9,
            seen: ALL_SEEN[number as usize % 4],
            key: (number % 30) << 32,
            hash: number,
            load: &load[..number as usize % 1000],
        };
        (0..30_000).for_each(|number| spill.push(note(number)).unwrap());
        assert!(spill.length > 10 << 20);
        for pile in 0..3 {
            let chunks = Vec::from_iter(spill.chunks(pile).map(Result::unwrap));
            let found = Vec::from_iter(chunks.iter().flat_map(|chunk| notes(chunk)));
            assert!(found == Vec::from_iter((pile as u64..30_000).step_by(3).map(note)));
        }
    }
}
