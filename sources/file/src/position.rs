//! What the source keeps in the sink's checkpoint.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use rowtide_model::{Checkpoint, Entries, Error, FORMAT, Result};
use serde::{Deserialize, Serialize};

use crate::followed::WINDOW;
use crate::lines::Edge;

const ENTRY: &str = "source.file";
/// A byte of the file at the path, from which a person wants it read. The next opening takes it up.
pub const CHOSEN: &str = "source.file.chosen";

/// Tells a file from others in its folder. A device's number would not survive a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    /// Tells the users of one inode apart, where the file system records it.
    born: Option<Duration>,
}

impl FileId {
    pub fn of(facts: &Metadata) -> Self {
        Self {
            inode: facts.ino(),
            born: (facts.created().ok()).and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
        }
    }
}

/// When a file was last written, in seconds and nanoseconds by its file system's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Modified(i64, i64);

impl Modified {
    pub fn of(facts: &Metadata) -> Self {
        Self(facts.mtime(), facts.mtime_nsec())
    }
}

/// How far one file has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub id: FileId,
    /// Counts the files that the pipeline has read, from 1.
    pub generation: u64,
    pub offset: u64,
    pub lines: u64,
    pub edge: Edge,
    /// Checksums of the first and of the last bytes before `offset`.
    pub head: u32,
    pub tail: u32,
    /// Whether it is a copy made before a truncation, so that its last line goes on in the next file.
    pub continued: bool,
    /// Whether it was read to its end after it had been rotated.
    pub drained: bool,
}

impl Cursor {
    /// Whether so little was read that the next file may well begin the same.
    pub fn proves_little(&self) -> bool {
        self.lines == 0 || self.offset < WINDOW
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    format: u32,
    /// The oldest first. The last is of the file that was last seen at the path.
    pub cursors: Vec<Cursor>,
    /// A rotated file that has no cursor is unread if it was written after this.
    pub horizon: Modified,
}

impl Progress {
    pub fn new(cursors: Vec<Cursor>, horizon: Modified) -> Self {
        Self {
            format: FORMAT,
            cursors,
            horizon,
        }
    }

    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let stored = checkpoint.get::<Self>(ENTRY)?;
        stored.filter(|it| !it.cursors.is_empty()).ok_or_else(|| {
            Error::stop("the stored position says nothing of the file")
                .help("start over after `rowtide drop`")
        })
    }

    pub fn entries(&self) -> Entries {
        let mut entries = Entries::default();
        entries.set(ENTRY, self);
        entries
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Progress>("1/file-checkpoint", "/source.file");
}
