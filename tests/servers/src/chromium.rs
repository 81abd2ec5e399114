//! Debian's Chromium, behind its WebDriver server.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::{Folder, Process, debian, free_port};

const DRIVER: &str = "/usr/bin/chromedriver";

pub struct Chromium {
    process: Process,
    folder: Folder,
    port: u16,
}

impl Chromium {
    pub fn start() -> Result<Self> {
        debian::install(&[DRIVER], &["chromium-driver", "fonts-dejavu-core"])?;
        let (folder, port) = (Folder::new("chromium")?, free_port());
        let mut driver = Command::new(DRIVER);
        driver
            .env("HOME", folder.path())
            .arg(format!("--port={port}"));
        let ready = |log: &str| log.contains("started successfully");
        Ok(Self {
            process: Process::serve(&mut driver, Signal::SIGKILL, &folder.join("log"), ready)?,
            folder,
            port,
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn profile(&self) -> PathBuf {
        self.folder.join("profile")
    }
}

impl Drop for Chromium {
    /// The browser is in the driver's group.
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.process.id() as i32), Signal::SIGKILL);
    }
}
