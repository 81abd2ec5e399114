//! A disk that can be filled, for a state folder.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use rowtide_servers::{Folder, Process, Signal};

use crate::wait_until;

const MOUNT: &str =
    r#"mount -t tmpfs -o size=16m tmpfs "$1" && : > "$1/ballast" && exec sleep infinity"#;

/// Mounting it needs no root in a namespace of its own, which others reach through `/proc`.
pub struct SmallDisk {
    holder: Process,
    folder: Folder,
}

impl SmallDisk {
    pub fn mount() -> Self {
        let (folder, mut unshare) = (Folder::new("disk").unwrap(), Command::new("unshare"));
        unshare.args(["--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]);
        let holder = Process::spawn(unshare.arg(folder.path()), Signal::SIGKILL).unwrap();
        let disk = Self { holder, folder };
        wait_until("the small disk", || disk.ballast().exists());
        disk
    }

    pub fn path(&self) -> PathBuf {
        format!(
            "/proc/{}/root{}",
            self.holder.id(),
            self.folder.path().display()
        )
        .into()
    }

    pub fn is_used(&self) -> bool {
        self.path().join("rowtide").exists()
    }

    pub fn fill(&self) {
        let mut ballast = fs::File::create(self.ballast()).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn free(&self) {
        fs::write(self.ballast(), "").unwrap();
    }

    fn ballast(&self) -> PathBuf {
        self.path().join("ballast")
    }
}
