//! The files beside the followed one that a rotation may have made.

use std::fs;
use std::path::{Path, PathBuf};

use rowtide_model::{Error, Result};

use crate::followed::{Followed, unreadable};
use crate::position::{FileId, Modified};

const COMPRESSED: [&str; 7] = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".Z"];
/// What editors call the earlier state of a file that they save.
const BACKUPS: [&str; 3] = ["~", ".bak", ".orig"];

pub struct Folder {
    /// The one that was written longest ago comes first.
    pub entries: Vec<Entry>,
    /// What follows the stem in the followed file's name, as a pattern.
    extension: String,
    /// Whether the path is a link to the latest of some files that differ by their dates.
    is_series: bool,
}

pub struct Entry {
    pub path: PathBuf,
    pub id: FileId,
    pub modified: Modified,
    pub size: u64,
    /// What follows the followed file's stem in its name, with `#` for each number.
    pub pattern: Option<String>,
}

impl Folder {
    /// The files that are named like `path`, or are among `known`. The error is transient if they
    /// were being renamed, as a listing may then leave one out.
    pub fn around(path: &Path, known: &[FileId]) -> Result<Self> {
        let is_link = path.is_symlink();
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().unwrap_or(&path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_year = |bytes: &[u8]| bytes.iter().all(u8::is_ascii_digit);
        let date = name
            .as_bytes()
            .windows(4)
            .position(is_year)
            .filter(|_| is_link);
        let plain = path.file_stem().unwrap_or_default().to_string_lossy().len();
        let (stem, extension) = name.split_at(date.unwrap_or(plain));
        let list = || {
            let mut entries = Vec::new();
            for entry in fs::read_dir(folder).map_err(unreadable(folder))? {
                let entry = entry.map_err(unreadable(folder))?;
                let Some(facts) = entry.metadata().ok().filter(|it| it.is_file()) else {
                    continue;
                };
                let (id, name) = (FileId::of(&facts), entry.file_name());
                let pattern = name.to_string_lossy().strip_prefix(stem).map(pattern);
                if pattern.is_some() || known.contains(&id) {
                    entries.push(Entry {
                        path: entry.path(),
                        modified: Modified::of(&facts),
                        size: facts.len(),
                        id,
                        pattern,
                    });
                }
            }
            Ok::<_, Error>(entries)
        };
        let (mut entries, again) = (list()?, list()?);
        let place = |entry: &Entry| (entry.id, entry.path.clone());
        if !entries.iter().map(place).eq(again.iter().map(place)) {
            return Err(unsettled(folder));
        }
        // Of two that were written at one time, `app.log.2` is the older.
        entries.sort_by(|a, b| a.modified.cmp(&b.modified).then(b.path.cmp(&a.path)));
        Ok(Self {
            entries,
            extension: pattern(extension),
            is_series: date.is_some(),
        })
    }

    pub fn find(&self, id: FileId) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    /// Whether its name is ours with a number or a date behind it. With one inside, as `app-2.log`,
    /// it may be another program's file, unless one of `ours` was renamed in that way.
    pub fn is_rotated(&self, entry: &Entry, ours: &[FileId]) -> bool {
        let Some(pattern) = entry.pattern.as_deref() else {
            return false;
        };
        let unpacked = COMPRESSED.iter().find_map(|it| pattern.strip_suffix(it));
        let pattern = unpacked.unwrap_or(pattern);
        let is_stamp = |text: &str| {
            text.starts_with(['.', '-', '_'])
                && text.contains('#')
                && text.chars().all(|letter| "#.-_:+TZ".contains(letter))
        };
        let mut renamed = ours.iter().filter_map(|id| self.find(*id));
        pattern.strip_prefix(&self.extension).is_some_and(is_stamp)
            || (self.is_series && pattern == self.extension)
            || (pattern != self.extension
                && !entry.is_backup()
                && renamed.any(|it| it.pattern.as_deref() == Some(pattern)))
    }
}

impl Entry {
    pub fn open(&self) -> Result<Followed> {
        let opened = Followed::open(&self.path)?.filter(|it| it.cursor.id == self.id);
        opened.ok_or_else(|| unsettled(&self.path))
    }

    pub fn is_compressed(&self) -> bool {
        self.ends_with(&COMPRESSED)
    }

    pub fn is_backup(&self) -> bool {
        self.ends_with(&BACKUPS)
    }

    fn ends_with(&self, endings: &[&str]) -> bool {
        let path = self.path.to_string_lossy();
        endings.iter().any(|ending| path.ends_with(ending))
    }
}

fn pattern(name: &str) -> String {
    // These digits number nothing.
    let ending = COMPRESSED.iter().find(|it| name.ends_with(**it));
    let (name, ending) = name.split_at(name.len() - ending.map_or(0, |it| it.len()));
    let masked = |letter: char| if letter.is_ascii_digit() { '#' } else { letter };
    let mut letters: Vec<_> = name.chars().map(masked).collect();
    letters.dedup_by(|a, b| *a == '#' && *b == '#');
    String::from_iter(letters) + ending
}

fn unsettled(path: &Path) -> Error {
    Error::transient(format!("{} keeps being renamed", path.display()))
}
