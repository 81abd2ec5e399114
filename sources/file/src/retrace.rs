//! Finds where reading goes on, after a restart or when the path no longer leads to what was read.
//!
//! Invariant: each cursor ends up on a file that has the bytes before it, and each file that was at
//! the path in between gets a new one. Where that fails it stops if a person could still fetch the
//! lines, and warns if nobody can. It changes nothing, so it can be tried again.

use std::path::Path;

use rowtide_model::{Error, Result};

use crate::folder::{Entry, Folder};
use crate::followed::Followed;
use crate::position::{Cursor, FileId, Modified};

/// A cursor, and its file if that is open.
pub struct Trace {
    pub cursor: Cursor,
    pub open: Option<Followed>,
}

pub struct Circumstances {
    pub horizon: Modified,
    /// Whether the file at the path was read to its end a moment ago.
    pub caught_up: bool,
    /// Whether the user accepts that lines are lost or repeated.
    pub accept_gap: bool,
}

#[derive(Default)]
pub struct Retraced {
    pub files: Vec<Followed>,
    pub warnings: Vec<String>,
    /// Whether the file at the path is not what was read, and no rotation explains that. It may be
    /// in the middle of being saved.
    pub is_doubtful: bool,
}

struct Search<'a> {
    path: &'a Path,
    given: &'a Circumstances,
    folder: &'a Folder,
    /// The files that have a cursor.
    known: &'a [FileId],
    /// The file at the path.
    live: Option<Followed>,
    found: Retraced,
}

pub fn retrace(path: &Path, traces: &[Trace], given: &Circumstances) -> Result<Retraced> {
    let (latest, earlier) = traces.split_last().expect("a trail is never empty");
    let live = Followed::open(path)?;
    let known = Vec::from_iter(traces.iter().map(|trace| trace.cursor.id));
    let mut search = Search {
        folder: &Folder::around(path, &known)?,
        known: &known,
        path,
        given,
        live,
        found: Retraced::default(),
    };
    for trace in earlier {
        search.earlier(trace)?;
    }
    search.latest(latest)?;
    let last = traces.iter().map(|trace| trace.cursor.generation).max();
    let new = (search.found.files.iter_mut()).filter(|file| file.cursor.generation == 0);
    for (file, generation) in new.zip(last.unwrap_or_default() + 1..) {
        file.cursor.generation = generation;
    }
    Ok(search.found)
}

impl<'a> Search<'a> {
    fn earlier(&mut self, trace: &Trace) -> Result<()> {
        let cursor = &trace.cursor;
        let file = match self.itself(trace)? {
            // A rotation was undone.
            Some(file) if self.is_live(file.cursor.id) => {
                self.live = Some(file);
                return Ok(());
            }
            None if cursor.drained && cursor.proves_little() => None,
            None => self.copy(cursor, Modified::default())?,
            file => file,
        };
        let problem = format!(
            "a file that was rotated out of {} is gone, after its line {}",
            self.path.display(),
            cursor.lines
        );
        match file {
            Some(file) => self.found.files.push(file),
            None if cursor.drained => {
                self.warn(format!(
                    "{problem}; only lines that were written to it late can be lost"
                ));
            }
            None => self.gap(problem)?,
        }
        Ok(())
    }

    fn latest(&mut self, trace: &Trace) -> Result<()> {
        let cursor = &trace.cursor;
        let is_at_path = self.is_live(cursor.id);
        let is_copied = is_at_path && self.hides_truncation(cursor)?;
        let itself = self.itself(trace)?.filter(|_| !is_copied);
        let is_backup = self.folder.find(cursor.id).is_some_and(Entry::is_backup);
        let is_renamed = (itself.as_ref()).is_some_and(|it| !it.is_deleted() && !is_backup);
        let is_saved_anew = match (&self.live, &itself) {
            _ if is_renamed || is_copied => false,
            (Some(live), _) if is_backup => live.holds(cursor)?,
            // Each file of a rotation may begin with the same few lines.
            _ if cursor.proves_little() && self.newer().next().is_some() => false,
            (Some(live), _) if cursor.lines > 0 => live.holds(cursor)?,
            (Some(live), Some(old)) => old.size() > 0 && old.is_start_of(live)?,
            _ => false,
        };
        if is_saved_anew || (is_at_path && itself.is_some()) {
            let live = itself.filter(|_| is_at_path).or(self.live.take());
            self.live = live.map(|live| live.at(cursor));
            // With no line read, a truncation leaves no sign but the copy.
            if cursor.lines == 0 {
                let count = self.found.files.len();
                self.unread(cursor, true)?;
                if self.found.files.len() > count {
                    self.live = self.live.take().map(Followed::rewound);
                }
            }
        } else {
            self.found.is_doubtful = !is_renamed;
            match itself {
                Some(file) => {
                    if !is_renamed {
                        self.refuse_edit(cursor)?;
                    }
                    self.found.files.push(file);
                }
                None => self.replaced(cursor, is_at_path)?,
            }
            if self.live.is_some() {
                self.unread(cursor, is_at_path)?;
            }
        }
        self.found.files.extend(self.live.take());
        match self.found.files.is_empty() {
            true => Err(Error::stop(format!("{} is gone", self.path.display()))
                .help("start again when there is a file")),
            false => Ok(()),
        }
    }

    /// Whether a copy shows that the file was truncated, which then began with the same few lines.
    fn hides_truncation(&self, cursor: &Cursor) -> Result<bool> {
        let live = self.live.as_ref();
        let Some(live) = live.filter(|_| cursor.lines > 0 && cursor.proves_little()) else {
            return Ok(false);
        };
        for entry in self.newer() {
            if entry.is_compressed() {
                if self.given.caught_up {
                    continue;
                }
                return Ok(true);
            }
            let copy = entry.open()?;
            if copy.holds(cursor)? && !copy.is_start_of(live)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The file of `cursor` is gone, or has other bytes now.
    fn replaced(&mut self, cursor: &Cursor, is_truncated: bool) -> Result<()> {
        let (path, lines) = (self.path.display(), cursor.lines);
        if let Some(mut copy) = self.copy(cursor, self.given.horizon)? {
            let entry = self.folder.find(copy.cursor.id);
            if !entry.is_some_and(|entry| self.folder.is_rotated(entry, &[])) {
                self.refuse_edit(cursor)?;
            }
            copy.cursor.continued = is_truncated;
            if is_truncated {
                self.warn(format!(
                    "{path} was copied to {} and truncated; both are read, but any lines written \
                     between those two steps are lost",
                    copy.path.display()
                ));
            }
            self.found.files.push(copy);
            self.found.is_doubtful = false;
            return Ok(());
        }
        self.refuse_edit(cursor)?;
        let is_compressed = !self.given.caught_up && self.newer().any(Entry::is_compressed);
        if is_compressed || (!is_truncated && lines > 0) {
            return self.gap(format!(
                "the file that was {path} is gone, and may have had lines after line {lines}"
            ));
        }
        self.warn(format!(
            "{path} was truncated or replaced, and is read from its start; any lines that it had \
             after line {lines} are lost"
        ));
        Ok(())
    }

    /// Adds the files that came to the path after that of `cursor`, and have left it since.
    fn unread(&mut self, cursor: &Cursor, are_copies: bool) -> Result<()> {
        let path = self.path.display();
        for entry in self.newer() {
            let name = entry.path.display();
            if entry.is_compressed() {
                if !self.given.caught_up {
                    self.warn(format!(
                        "{name} is compressed and is not read; any lines that went from {path} \
                         into it unread are missing"
                    ));
                }
                continue;
            }
            let mut file = entry.open()?;
            // We may have read on after a copy was made.
            let mut is_copy = file.begins_like(cursor)?
                && (file.holds(cursor)? || (are_copies && file.size() < cursor.offset));
            for other in self.found.files.iter().chain(&self.live) {
                is_copy |= file.is_start_of(other)?;
            }
            if is_copy {
                self.warn(format!("{name} is not read: it is a copy of {path}"));
                continue;
            }
            file.cursor.continued = are_copies;
            self.found.files.push(file);
        }
        Ok(())
    }

    /// The rotated files that were written since the horizon and have no cursor.
    fn newer(&self) -> std::vec::IntoIter<&'a Entry> {
        let ours = Vec::from_iter(self.found.files.iter().map(|file| file.cursor.id));
        let is_unread = |entry: &&Entry| {
            entry.modified > self.given.horizon
                && entry.size > 0
                && !self.is_taken(entry)
                && self.folder.is_rotated(entry, &ours)
        };
        Vec::from_iter(self.folder.entries.iter().filter(is_unread)).into_iter()
    }

    /// The very file of a cursor, under any name, if it still has what was read.
    fn itself(&self, Trace { cursor, open }: &Trace) -> Result<Option<Followed>> {
        let entry = self.folder.find(cursor.id);
        let mut file = match (open, entry) {
            (Some(open), _) => open.clone(),
            _ if self.is_live(cursor.id) => self.live.clone().expect("it was just seen"),
            (None, Some(entry)) => entry.open()?,
            (None, None) => return Ok(None),
        };
        file.refresh()?;
        if let Some(entry) = entry.filter(|_| !self.is_live(cursor.id)) {
            file.path.clone_from(&entry.path);
        }
        Ok(file.holds(cursor)?.then(|| file.at(cursor)))
    }

    /// The first file beside ours since `since` that has what was read, or a longer copy of that.
    fn copy(&self, cursor: &Cursor, since: Modified) -> Result<Option<Followed>> {
        let may_be_it = |entry: &&Entry| {
            cursor.lines > 0
                && entry.size >= cursor.offset
                && entry.modified >= since
                && !self.known.contains(&entry.id)
                && !(entry.is_backup() || entry.is_compressed() || self.is_taken(entry))
        };
        let mut entries = Vec::from_iter(self.folder.entries.iter().filter(may_be_it));
        // One of just that time is a copy that has kept it, or else an earlier file.
        entries.sort_by_key(|entry| entry.modified == since);
        let mut found = None::<Followed>;
        for entry in entries {
            let file = entry.open()?;
            if file.holds(cursor)?
                && found
                    .as_ref()
                    .map_or(Ok(true), |it| it.is_start_of(&file))?
            {
                found = Some(file);
            }
        }
        Ok(found.map(|file| file.at(cursor)))
    }

    /// Reading an edited file from its start would repeat its lines.
    fn refuse_edit(&self, cursor: &Cursor) -> Result<()> {
        match &self.live {
            Some(live) if !self.given.accept_gap && live.begins_like(cursor)? => {
                Err(Error::stop(format!(
                    "{} has changed within the {} lines that were read",
                    self.path.display(),
                    cursor.lines
                ))
                .help("undo the change, or run once with --recopy to send all its lines again"))
            }
            _ => Ok(()),
        }
    }

    fn gap(&mut self, problem: String) -> Result<()> {
        if !self.given.accept_gap {
            return Err(Error::stop(problem).help(format!(
                "put it back, uncompressed, under a name such as {}.1; or run once with --recopy \
                 to go on without it",
                self.path.display()
            )));
        }
        self.warn(problem);
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        self.found.warnings.push(warning);
    }

    fn is_live(&self, id: FileId) -> bool {
        self.live.as_ref().is_some_and(|live| live.cursor.id == id)
    }

    fn is_taken(&self, entry: &Entry) -> bool {
        self.is_live(entry.id) || self.found.files.iter().any(|it| it.cursor.id == entry.id)
    }
}
