//! Sends lines, and tells the runtime where it may commit.
//!
//! Invariant: the cursors noted before a boundary stand just behind the last line that was sent
//! before it. The runtime commits only at boundaries, so a crash loses and repeats nothing.

use rowtide_model::source::{Outbox, Pace, SetAside, Tolerance};
use rowtide_model::{Error, Origin, Position, Result, now_ms};
use tokio::task::block_in_place;

use crate::chunk::{self, Chunk};
use crate::config::{Config, LastLine};
use crate::decode::{Decoder, Rest};
use crate::followed::WINDOW;
use crate::lines::{Edge, Piece};
use crate::position::{Cursor, Progress};
use crate::trail::Trail;

pub struct Stream {
    trail: Trail,
    chunk: Chunk,
    decoder: Decoder,
    config: Config,
    pub position: Position,
    noted: Progress,
    /// Once an end is asked for: the size that each generation had then.
    ends: Option<Vec<(u64, u64)>>,
    has_told_of_rest: bool,
}

/// A chunk is of this file.
#[derive(Clone, Copy)]
struct Turn {
    index: usize,
    /// Whether no more is expected of its last line.
    is_finished: bool,
}

impl Stream {
    pub fn new(trail: Trail, decoder: Decoder, config: Config, position: Position) -> Self {
        Self {
            noted: trail.progress(),
            chunk: Chunk::new(config.encoding.0),
            ends: None,
            has_told_of_rest: false,
            trail,
            decoder,
            config,
            position,
        }
    }

    pub async fn step(&mut self, end: Option<Position>, out: &mut dyn Outbox) -> Result<Pace> {
        if let Some(turn) = block_in_place(|| self.read(end.is_some()))? {
            self.send(turn, out).await?;
        }
        self.note(out);
        if let Some(end) = end.filter(|_| self.has_reached_ends()) {
            self.position = end;
        }
        let caught_up = self.trail.files.iter().all(|file| file.is_caught_up());
        Ok(if caught_up {
            Pace::CaughtUp
        } else {
            Pace::Behind
        })
    }

    pub fn note(&mut self, out: &mut dyn Outbox) {
        let progress = self.trail.progress();
        if progress != self.noted {
            out.note(progress.entries());
            self.noted = progress;
            self.position.log += 1;
        }
    }

    /// Fills the chunk from the oldest file that has something to give.
    fn read(&mut self, ending: bool) -> Result<Option<Turn>> {
        let are_others = self.trail.look()?;
        if ending && (are_others || self.ends.is_none()) {
            let files = self.trail.files.iter();
            self.ends = Some(files.map(|it| (it.cursor.generation, it.size())).collect());
        }
        let Some(turn) = (0..self.trail.files.len()).find_map(|index| self.turn(index, ending))
        else {
            return Ok(None);
        };
        let files = &self.trail.files[..=turn.index];
        if !self.chunk.fill(files)? {
            self.ends = None;
            return self.trail.search(false).map(|_| None);
        }
        // Near its start, the chunk does not prove that the file was not truncated meanwhile.
        let is_latest = files.len() == self.trail.files.len();
        if is_latest && files[turn.index].cursor.proves_little() && self.trail.search(true)? {
            self.ends = None;
            return Ok(None);
        }
        Ok(Some(turn))
    }

    fn turn(&mut self, index: usize, ending: bool) -> Option<Turn> {
        let is_rotated = index + 1 < self.trail.files.len();
        let file = &mut self.trail.files[index];
        let may_finish = is_rotated || (ending && self.config.last_line == LastLine::Send);
        let has_rest = file.cursor.offset < file.size() && !file.cursor.continued;
        if !file.is_caught_up() {
            let is_finished = false;
            return Some(Turn { index, is_finished });
        }
        if !has_rest || file.left_unended || (!may_finish && self.has_told_of_rest) {
            return None;
        }
        let is_finished = file.is_finished();
        if is_finished && !may_finish && !ending {
            self.has_told_of_rest = true;
            let name = file.path.display();
            tracing::info!("the last line of {name} waits for its line break; --once sends it");
        }
        (is_finished && may_finish).then_some(Turn { index, is_finished })
    }

    /// Whether every line that began before the end is sent, or known to be half a line.
    fn has_reached_ends(&self) -> bool {
        let Some(ends) = &self.ends else {
            return false;
        };
        let mut unsent = Vec::new();
        for file in &self.trail.files {
            let end = ends.iter().find(|(it, _)| *it == file.cursor.generation);
            let Some(&(_, end)) = end.filter(|(_, end)| file.cursor.offset < *end) else {
                continue;
            };
            let is_half = file.cursor.continued
                || file.left_unended
                || file.has_writer()
                || file.size() > end
                || self.config.last_line == LastLine::Wait;
            if !file.is_caught_up() || !is_half {
                return false;
            }
            unsent.push(file);
        }
        for file in unsent {
            tracing::warn!(
                "line {} of {} is not finished, and is left for a later run",
                file.cursor.lines + 1,
                file.path.display()
            );
        }
        true
    }

    /// Sends the chunk's lines. The cursor follows them, also if one fails.
    async fn send(&mut self, turn: Turn, out: &mut dyn Outbox) -> Result<()> {
        let mut cursor = self.trail.files[turn.index].cursor;
        if let [.., copy] = &self.trail.files[..turn.index]
            && copy.cursor.continued
            && cursor.offset == 0
            && self.chunk.carried.is_empty()
        {
            cursor.edge = copy.cursor.edge;
        }
        let outcome = self.send_lines(turn, &mut cursor, out).await;
        let (Chunk { bytes, .. }, trail) = (&self.chunk, &mut self.trail);
        let is_latest = turn.index + 1 == trail.files.len();
        let (earlier, later) = trail.files.split_at_mut(turn.index);
        let file = &mut later[0];
        if cursor.lines > file.cursor.lines && is_latest {
            trail.horizon = trail.horizon.max(file.modified());
        }
        let has_begun = cursor.lines > 0 && file.cursor.lines == 0;
        file.cursor = cursor;
        file.advance(self.chunk.start, &bytes[..self.chunk.next]);
        if outcome.is_ok() {
            file.searched = self.chunk.end();
            file.left_unended = turn.is_finished;
        }
        if has_begun {
            let (first, mut rest) = (chunk::carriers(earlier), Vec::new());
            for copy in &mut earlier[first..] {
                let start = copy.cursor.offset.saturating_sub(WINDOW);
                if copy.read(start, copy.size(), &mut rest)? {
                    copy.advance(start, &rest);
                }
            }
        }
        outcome
    }

    async fn send_lines(
        &mut self,
        turn: Turn,
        cursor: &mut Cursor,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let (file, chunk) = (&self.trail.files[turn.index], &mut self.chunk);
        let (is_at_end, longest) = (chunk.end() == file.size(), self.config.longest_line.get());
        let mut origin = Origin {
            position: Position::at(self.position.log + 1),
            committed_ms: now_ms(),
            one_partition: true,
            ..Origin::default()
        };
        while chunk.next < chunk.bytes.len() {
            let piece = Piece::first(&chunk.bytes[chunk.next..], chunk.encoding);
            if piece.length == 0 && !turn.is_finished {
                break;
            }
            if piece.trails(cursor.edge) && piece.length > 0 {
                chunk.next += piece.length;
                cursor.edge = piece.ending.unwrap_or(Edge::Skipping);
                continue;
            }
            let joined;
            let line = match cursor.lines == 0 && !chunk.carried.is_empty() {
                true => {
                    joined = [&chunk.carried, piece.bytes].concat();
                    &joined
                }
                false => piece.bytes,
            };
            let number = cursor.lines + 1;
            let (sent, edge) = if line.len() > longest {
                (Err(too_long(longest)), Edge::Skipping)
            } else {
                let is_whole = |rest| match rest {
                    Rest::Whole => true,
                    Rest::Cut => false,
                    Rest::Unknown => turn.is_finished,
                };
                if piece.ending.is_none()
                    && !(is_at_end && is_whole(self.decoder.judge(line, chunk.encoding)))
                {
                    break;
                }
                if cursor.edge == Edge::Unended && !self.decoder.reads_json() {
                    tracing::warn!(
                        "line {} of {} was sent without a line break and has grown since; the rest \
                         is sent as a line of its own",
                        cursor.lines,
                        file.path.display()
                    );
                }
                origin.serial = (cursor.generation << 40).wrapping_add(number);
                let sent = self.decoder.send((line, chunk.encoding), origin, out);
                (sent.await?, Edge::Unended)
            };
            if let Err(error) = sent {
                let error = error.during(format_args!("line {number} of {}", file.path.display()));
                match self.config.tolerance {
                    Tolerance::None => return Err(error),
                    Tolerance::All => tracing::warn!("passing over {}", error.message()),
                }
                out.set_aside(SetAside::PassedOver);
            }
            chunk.next += match (piece.ending, edge) {
                (None, Edge::Unended) => piece.bytes.len(),
                _ => piece.length,
            };
            (cursor.lines, cursor.edge) = (number, piece.ending.unwrap_or(edge));
        }
        Ok(())
    }
}

fn too_long(limit: usize) -> Error {
    Error::bad_record(format!("it is longer than {limit} bytes"))
        .help("raise `file.max.line.bytes`, or pass over it with --set errors.tolerance=all")
}
