//! The file at the path, and those that were there before it.
//!
//! A program goes on writing to a renamed file until it is told to reopen the path, which may be
//! never. So a rotated file stays followed, and older files are always read first.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rowtide_model::Result;

use crate::folder::Folder;
use crate::followed::Followed;
use crate::lines::Edge;
use crate::position::{Cursor, FileId, Modified, Progress};
use crate::retrace::{Circumstances, Trace, retrace};

/// How many finished files stay followed after their rotation.
const KEPT: usize = 4;
/// How often the folder is searched while files in it are being renamed.
const SEARCHES: u32 = 20;
/// Lets an editor finish saving, or a rotation finish renaming.
const SETTLING: Duration = Duration::from_millis(100);

pub struct Trail {
    path: PathBuf,
    /// The oldest first, and never empty.
    pub files: Vec<Followed>,
    pub horizon: Modified,
}

impl Trail {
    /// At the start of the file, if there is one. What was rotated before is left alone.
    pub fn begin(path: &Path) -> Result<Option<Self>> {
        let Some(mut live) = Followed::open(path)? else {
            return Ok(None);
        };
        let folder = patiently(|| Folder::around(path, &[]))?;
        let rotated = (folder.entries.iter()).filter(|entry| folder.is_rotated(entry, &[]));
        live.cursor.generation = 1;
        Ok(Some(Self {
            path: path.to_owned(),
            horizon: rotated.fold(live.modified(), |latest, it| latest.max(it.modified)),
            files: vec![live],
        }))
    }

    pub fn resume(path: &Path, stored: Progress, accept_gap: bool) -> Result<Self> {
        let mut trail = Self {
            path: path.to_owned(),
            files: Vec::new(),
            horizon: stored.horizon,
        };
        let trace = |cursor| Trace { cursor, open: None };
        let traces = Vec::from_iter(stored.cursors.into_iter().map(trace));
        trail.retrace(&traces, false, accept_gap)?;
        Ok(trail)
    }

    pub fn progress(&self) -> Progress {
        let cursors = self.files.iter().map(|file| file.cursor);
        Progress::new(cursors.collect(), self.horizon)
    }

    /// Brings the files up to date, and says whether they are others than before.
    pub fn look(&mut self) -> Result<bool> {
        let latest = self.files.last().expect("a trail is never empty");
        let (caught_up, cursor) = (latest.is_caught_up(), latest.cursor);
        let at_path = std::fs::metadata(&self.path).map(|facts| FileId::of(&facts));
        let mut is_in_doubt = at_path.is_ok_and(|found| found != cursor.id);
        // The newest first: whatever was written before what we see of it then shows too.
        for file in self.files.iter_mut().rev() {
            if file.refresh()? {
                is_in_doubt |= (file.cursor == cursor && cursor.proves_little())
                    || !file.holds(&file.cursor)?;
            }
        }
        let changed = is_in_doubt && self.search(caught_up)?;
        self.retire();
        Ok(changed)
    }

    /// Finds the files anew, and says whether they are others than before.
    pub fn search(&mut self, caught_up: bool) -> Result<bool> {
        let trace = |file: &Followed| Trace {
            cursor: file.cursor,
            open: Some(file.clone()),
        };
        let traces = Vec::from_iter(self.files.iter().map(trace));
        self.retrace(&traces, caught_up, false)?;
        let place = |cursor: &Cursor| (cursor.id, cursor.offset);
        let before = traces.iter().map(|trace| place(&trace.cursor));
        Ok(!before.eq(self.files.iter().map(|file| place(&file.cursor))))
    }

    fn retrace(&mut self, traces: &[Trace], caught_up: bool, accept_gap: bool) -> Result<()> {
        let given = Circumstances {
            horizon: self.horizon,
            caught_up,
            accept_gap,
        };
        let search = || patiently(|| retrace(&self.path, traces, &given));
        let found = match search() {
            Ok(found) if !found.is_doubtful => found,
            _ => {
                std::thread::sleep(SETTLING);
                search()?
            }
        };
        for warning in found.warnings {
            tracing::warn!("{warning}");
        }
        self.files = found.files;
        Ok(())
    }

    /// Lets go of a finished file that is old, or is deleted and only takes up space.
    fn retire(&mut self) {
        let rotated = self.files.len() - 1;
        for index in (0..rotated).rev() {
            let awaits_rest = self.files[index + 1].cursor.lines == 0;
            let file = &mut self.files[index];
            file.cursor.drained = file.is_caught_up();
            let unended = file.size().saturating_sub(file.cursor.offset);
            // The next file may begin with the LF that belongs to this one's last CR.
            let is_open =
                unended > 0 || (file.cursor.continued && file.cursor.edge == Edge::Return);
            let is_done = !is_open || file.left_unended || (file.cursor.continued && !awaits_rest);
            let is_spent = file.is_deleted() || index + KEPT < rotated;
            if !(file.cursor.drained && is_done && is_spent && file.is_finished()) {
                continue;
            }
            if unended > 0 {
                let name = file.path.display();
                tracing::warn!("{name} ends in {unended} bytes of half a line, which are not sent");
            }
            if !file.is_deleted() {
                self.horizon = self.horizon.max(file.modified());
            }
            self.files.remove(index);
            // One at a time, so that the indexes hold.
            return;
        }
    }
}

fn patiently<T>(search: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 1..SEARCHES {
        match search() {
            Err(error) if error.is_transient() => std::thread::sleep(SETTLING / 10),
            outcome => return outcome,
        }
    }
    search()
}
