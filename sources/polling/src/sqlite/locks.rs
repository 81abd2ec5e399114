//! Tells from locks who writes to the file, and who polls it.
//!
//! There is one writer at a time, and it reads the clock only after it has the lock. The system says
//! whether a byte is locked, without our taking it. Which byte is part of the file format:
//! <https://sqlite.org/walformat.html#wal_locks>, <https://sqlite.org/fileformat.html#the_lock_byte_page>.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rowtide_model::{Error, Result, lock};
use rusqlite::Connection;

use super::fault;
use crate::database::Activity;

/// In the `-shm` file.
const WAL_WRITE_LOCK: libc::off_t = 120;
const RESERVED_LOCK: libc::off_t = 0x4000_0001;

/// Closing a file releases every lock that the process has on it, SQLite's too. So each stays open
/// until it is deleted.
static FILES: Mutex<Vec<File>> = Mutex::new(Vec::new());

fn is_locked(path: &Path, byte: libc::off_t) -> io::Result<bool> {
    let wanted = match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
        wanted => wanted?,
    };
    let mut files = lock(&FILES);
    files.retain(|file| !file.metadata().is_ok_and(|it| it.nlink() == 0));
    let is_it = |file: &File| {
        (file.metadata()).is_ok_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
    };
    let file = match files.iter().position(is_it) {
        Some(place) => &files[place],
        None => &*files.push_mut(File::open(path)?),
    };
    let mut range = libc::flock {
        l_type: libc::F_RDLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_GETLK(&mut range))?;
    Ok(range.l_type != libc::F_UNLCK as libc::c_short)
}

#[derive(Default)]
pub struct Writer {
    version: i64,
    /// How often we have seen that change.
    changes: u64,
}

impl Writer {
    /// The lock may pass from one writer to the next unseen. But then the file's version changes,
    /// which it does at most once before a writer commits, when that starts the WAL over.
    pub fn look(&mut self, db: &Connection, path: &Path) -> Result<Activity> {
        let mut shared_memory = path.as_os_str().to_owned();
        shared_memory.push("-shm");
        let locked = || {
            Ok::<_, io::Error>(
                is_locked(shared_memory.as_ref(), WAL_WRITE_LOCK)?
                    || is_locked(path, RESERVED_LOCK)?,
            )
        };
        if !locked().map_err(|cause| {
            Error::stop("cannot tell whether the file is being written").because(cause)
        })? {
            return Ok(Activity::default());
        }
        let version = db
            .query_row("PRAGMA data_version", [], |row| row.get(0))
            .map_err(fault)?;
        self.changes += u64::from(std::mem::replace(&mut self.version, version) != version);
        let name = |number| {
            (
                format!("the program that is writing to the file (turn {number})"),
                None,
            )
        };
        Ok(Activity {
            running: vec![name(self.changes), name(self.changes + 1)],
            uncommitted: Vec::new(),
        })
    }
}

/// Shows that a pipeline runs. Only `status`, `recopy` and `drop` depend on it. Nothing may be put
/// beside the user's database, so it is an empty file in the temporary folder.
pub struct Sign(File, PathBuf);

impl Sign {
    fn open(database: &Path, pipeline: &str, flags: libc::c_int) -> Option<Self> {
        let of_file = crc32fast::hash(database.as_os_str().as_encoded_bytes());
        let name = format!(
            "rowtide-{of_file:08x}{:08x}.lock",
            crc32fast::hash(pipeline.as_bytes())
        );
        let (path, flags) = (
            std::env::temp_dir().join(name),
            flags | libc::O_NOFOLLOW | libc::O_NONBLOCK,
        );
        let file = File::options().read(true).custom_flags(flags).open(&path);
        Some(Self(file.ok()?, path))
    }

    pub fn put_up(database: &Path, pipeline: &str) -> Option<Self> {
        Self::open(database, pipeline, libc::O_CREAT)
            .filter(|sign| sign.0.try_lock_shared().is_ok())
    }

    pub fn is_up(database: &Path, pipeline: &str) -> bool {
        let sign = Self::open(database, pipeline, 0);
        sign.is_some_and(|sign| matches!(sign.0.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Whoever clears the folder may have taken it.
    pub fn stands(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.nlink() > 0)
    }
}

impl Drop for Sign {
    fn drop(&mut self) {
        if self.stands() && self.0.try_lock().is_ok() {
            let _ = std::fs::remove_file(&self.1);
        }
    }
}
