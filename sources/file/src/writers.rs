//! Whether a program has a file open for writing. One that buffers its output can leave half a line
//! for hours, so a quiet file need not be a finished one.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// It sees the processes that Linux shows to this user, and none on other systems.
pub fn any(file: &File) -> bool {
    let Ok(name) = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())) else {
        return false;
    };
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    list(Path::new("/proc"))
        .flat_map(|process| list(&process.path().join("fd")))
        .filter(|link| fs::read_link(link.path()).is_ok_and(|target| target == name))
        // The link's own mode is the one that the file was opened with.
        .any(|link| (link.metadata()).is_ok_and(|it| it.permissions().mode() & 0o200 != 0))
}
