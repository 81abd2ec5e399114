//! What one commit does to the files, written down so that it can be done again.
//!
//! Invariant: a byte reaches a file only after the checkpoint has passed its event and names the
//! journal that holds it. So no event is ever taken back: after a crash, the next run completes
//! the journal. Writing first and cutting back to a stored length would show events twice to a reader
//! that follows the file, and could not tell our torn tail from what someone else has appended.
//!
//! A journal is a spool with its steps behind the data. All additions come first, and then all moves.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rowtide_model::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::addition::{Addition, Mark};
use crate::disk::{self, At};
use crate::spool::{Span, Spool};
use crate::workshop::Workshop;

/// The code of an error after which `rowtide drop` gives the commit up, as trying again would not help.
pub const DAMAGED: &str = "damaged";
/// Ends a journal's name once only its moves are left.
const MOVING: &str = "moving";

/// Paths are relative to the sink's folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Steps {
    pub additions: Vec<Addition>,
    pub moves: Vec<Move>,
}

/// It is done if `from` is gone.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
    /// A draft that moves later. If it is gone, what is at `from` is a newer file.
    pub before: Option<PathBuf>,
}

/// Writes a new file in the workshop, from where it appears whole.
pub fn draft(workshop: &Workshop, folder: &Path, spool: &Spool, spans: &[Span]) -> Result<PathBuf> {
    let path = workshop.path.join(workshop.new_name());
    let mut file = File::create_new(&path).at(&path)?;
    let mut chunks = spool.chunks(spans);
    let written = chunks.try_for_each(|chunk| file.write_all(&chunk?).at(&path));
    // On a full disk, a part of it would take the room that the next try needs.
    (written.and_then(|()| file.sync_data().at(&path)))
        .inspect_err(|_| drop(fs::remove_file(&path)))?;
    Ok(path.strip_prefix(folder).unwrap_or(&path).into())
}

impl Move {
    fn make(&self, folder: &Path) -> Result<()> {
        disk::refuse_links(folder, disk::parent(&self.to))?;
        let (from, to) = (folder.join(&self.from), folder.join(&self.to));
        for needed in [&self.from].into_iter().chain(&self.before) {
            if !disk::exists(&folder.join(needed))? {
                return Ok(());
            }
        }
        if disk::exists(&to)? {
            return Err(
                Error::stop(format!("something else has made {}", to.display()))
                    .help("move it out of the way"),
            );
        }
        disk::create_folder(disk::parent(&to))?;
        fs::rename(from, &to).at(&to)
    }
}

pub struct Journal {
    spool: Spool,
    steps: Steps,
}

impl Journal {
    /// Makes it durable, with the drafts beside it.
    pub fn write(mut spool: Spool, steps: Steps) -> Result<Self> {
        if steps.additions.is_empty() {
            // The drafts have all the data, so it need not reach the disk twice.
            spool.file.set_len(0).at(&spool.path)?;
            spool.length = 0;
        }
        let mut trailer = serde_json::to_vec(&steps)
            .map_err(std::io::Error::from)
            .at(&spool.path)?;
        trailer.extend(spool.length.to_le_bytes());
        spool.push(&trailer)?;
        spool.file.sync_data().at(&spool.path)?;
        disk::sync_folder(disk::parent(&spool.path))?;
        spool.is_needed = true;
        Ok(Self { spool, steps })
    }

    /// `None` if it was completed.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let (spool, is_moving) = match Spool::reopen(path)? {
            None => (Spool::reopen(&path.with_added_extension(MOVING))?, true),
            found => (found, false),
        };
        let Some(spool) = spool else { return Ok(None) };
        let read = || {
            let end = spool.length.checked_sub(8)?;
            let start = u64::from_le_bytes(spool.read(Span(end, 8)).ok()?.try_into().ok()?);
            let text = spool.read(Span(start, end.checked_sub(start)?)).ok()?;
            serde_json::from_slice::<Steps>(&text).ok()
        };
        let mut steps = read().ok_or_else(|| {
            Error::stop(format!("{} is damaged", spool.path.display()))
                .help("restore it, or start over after `rowtide drop`")
                .with_code(DAMAGED)
        })?;
        steps.additions.retain(|_| !is_moving);
        Ok(Some(Self { spool, steps }))
    }

    pub fn name(&self) -> String {
        let name = self.spool.path.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Turns the additions whose files have gone into new files. `keep` gets the series whose current
    /// files those will be, and how they end, and must save that.
    pub fn divert(
        self,
        workshop: &Workshop,
        folder: &Path,
        keep: impl FnOnce(Vec<(String, Mark)>) -> Result<()>,
    ) -> Result<Self> {
        let Self { spool, mut steps } = self;
        let stranded = steps.additions.iter().map(|it| it.stranded(folder, &spool));
        let stranded = stranded.collect::<Result<Vec<_>>>()?;
        if stranded.iter().all(Option::is_none) {
            return Ok(Self { spool, steps });
        }
        let mut ends = Vec::new();
        for (addition, spans) in std::mem::take(&mut steps.additions)
            .into_iter()
            .zip(stranded)
        {
            let Some(spans) = spans else {
                addition.make(folder, &spool)?;
                continue;
            };
            let Addition {
                series, path: to, ..
            } = addition;
            let path = folder.join(&to);
            disk::if_found(fs::remove_file(&path)).at(&path)?;
            let Some(&last) = spans.last() else { continue };
            tracing::warn!(
                "{} was moved, removed or emptied amid a commit, so a new file gets the rest; \
                 after a kill, the old one may end in some of those events",
                path.display()
            );
            let from = draft(workshop, folder, &spool, &spans)?;
            if steps.moves.iter().all(|it| it.from != to) {
                let length = spans.iter().map(|span| span.1).sum();
                ends.push((series, Mark::behind(length, &spool, last)?));
            }
            steps.moves.insert(
                0,
                Move {
                    from,
                    to,
                    before: None,
                },
            );
        }
        let mut next = Self::write(Spool::create(workshop)?, steps)?;
        keep(ends)?;
        fs::rename(&next.spool.path, &spool.path).at(&spool.path)?;
        disk::sync_folder(&workshop.path)?;
        next.spool.path.clone_from(&spool.path);
        Ok(next)
    }

    pub fn complete(self, folder: &Path) -> Result<()> {
        let (Steps { additions, moves }, mut path) = (self.steps, self.spool.path.clone());
        let must_note_moving = !additions.is_empty() && !moves.is_empty();
        for addition in additions {
            addition.make(folder, &self.spool)?;
        }
        if must_note_moving {
            path.add_extension(MOVING);
            fs::rename(&self.spool.path, &path).at(&path)?;
            disk::sync_folder(disk::parent(&path))?;
        }
        moves.iter().try_for_each(|it| it.make(folder))?;
        let mut folders = Vec::from_iter(moves.iter().map(|it| disk::parent(&it.to)));
        folders.sort();
        folders.dedup();
        (folders.iter()).try_for_each(|it| disk::sync_folder(&folder.join(it)))?;
        fs::remove_file(&path).at(&path)
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Steps>("1/rare-entries", "/file-journal/steps");
}
