//! PostgreSQL 14 to 18.
//!
//! The superuser `postgres` always gets in without a password. Everyone else needs SCRAM, unless
//! the caller gives other rules. Postgres refuses to run as root, so under root it runs as `nobody`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::command::output;
use crate::{Folder, Process, conda, free_port};

const RELEASES: [(u32, u32); 5] = [(14, 23), (15, 18), (16, 14), (17, 10), (18, 6)];

const SETTINGS: [(&str, &str); 6] = [
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("max_connections", "400"),
    ("max_replication_slots", "200"),
    ("max_wal_senders", "100"),
];

const SUPERUSER_RULES: &str = "\
host all postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
";

/// How to start a [`Postgres`].
#[must_use]
pub struct PostgresOptions {
    major: u32,
    settings: Vec<(String, String)>,
    hba: String,
    files: Vec<(String, Vec<u8>)>,
}

impl PostgresOptions {
    /// The major version, 14 to 18. The default is 18.
    pub fn version(mut self, major: u32) -> Self {
        self.major = major;
        self
    }

    /// Adds a line to `postgresql.conf`.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Turns fsync off: quicker for tests, and wrong for benchmarks.
    pub fn without_fsync(self) -> Self {
        self.setting("fsync", "off")
    }

    /// The `pg_hba.conf` lines for every user but `postgres`.
    pub fn hba(mut self, rules: &str) -> Self {
        self.hba = rules.into();
        self
    }

    /// Puts a private file, such as `server.key`, into the data folder.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    pub fn start(self) -> Result<Postgres> {
        let (major, minor) = RELEASES
            .into_iter()
            .find(|(major, _)| *major == self.major)
            .with_context(|| format!("PostgreSQL {} is not among 14 to 18", self.major))?;
        let install = conda::environment(
            &format!("postgresql-{major}.{minor}"),
            &[&format!("postgresql=={major}.{minor}")],
        )?;

        let mut server = Postgres::without_data(install.join("bin"))?;
        output(server.tool("initdb").args([
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))
        .with_context(|| {
            format!(
                "the server's user must be able to read {}",
                install.display()
            )
        })?;
        server.write_file("pg_hba.conf", format!("{SUPERUSER_RULES}{}\n", self.hba))?;
        for (name, content) in &self.files {
            server.write_file(name, content)?;
        }
        for (name, value) in SETTINGS {
            server.set(name, value)?;
        }
        // With the usual 4,096, logins take a third of all CPU in tests, which are not optimised.
        if cfg!(debug_assertions) && major >= 16 {
            server.set("scram_iterations", "2")?;
        }
        for (name, value) in &self.settings {
            server.set(name, value)?;
        }
        server.start()?;
        Ok(server)
    }
}

/// A Postgres server on loopback.
pub struct Postgres {
    process: Option<Process>,
    folder: Folder,
    bin: PathBuf,
    port: u16,
    /// Who runs the server, when that is not us.
    user: Option<User>,
}

impl Postgres {
    pub fn options() -> PostgresOptions {
        PostgresOptions {
            major: 18,
            settings: Vec::new(),
            hba: "host all all 127.0.0.1/32 scram-sha-256".into(),
            files: Vec::new(),
        }
    }

    fn without_data(bin: PathBuf) -> Result<Self> {
        let user = if geteuid().is_root() {
            Some(User::from_name("nobody")?.context("Postgres needs the user nobody to run as")?)
        } else {
            None
        };
        let server = Self {
            process: None,
            folder: Folder::new("postgres")?,
            bin,
            port: free_port(),
            user,
        };
        server.hand_over(server.folder.path())?;
        Ok(server)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's URL for the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// The folder that holds `psql`, `pg_ctl` and the rest.
    pub fn bin_dir(&self) -> &Path {
        &self.bin
    }

    /// One of Postgres's programs, run as the server's user and aimed at this server alone.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("PGDATA", self.data_dir())
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "postgres");
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// Writes a file in the data folder that only the server may read.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.data_dir().join(name);
        let mut options = File::options();
        options.create(true).write(true).truncate(true).mode(0o600);
        options.open(&path)?.write_all(content.as_ref())?;
        self.hand_over(&path)
    }

    /// Adds a line to `postgresql.conf`, for the next start or reload.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let mut file = File::options()
            .append(true)
            .open(self.data_dir().join("postgresql.conf"))?;
        let value = value.replace('\\', r"\\").replace('\'', "''");
        Ok(writeln!(file, "{name} = '{value}'")?)
    }

    /// Starts the server again after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn start(&mut self) -> Result<()> {
        let log = self.folder.join("log");
        // The second wording is a standby's, which differs between versions after these words.
        let ready = |log: &str| {
            log.contains("ready to accept connections") || log.contains("ready to accept read")
        };
        let mut postgres = self.tool("postgres");
        self.process = Some(Process::serve(&mut postgres, Signal::SIGQUIT, &log, ready)?);
        Ok(())
    }

    /// A fast shutdown: ends the sessions and writes a checkpoint.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.stop(Signal::SIGINT)?;
        }
        Ok(())
    }

    /// An immediate shutdown: the next start recovers from the log.
    pub fn crash(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// Starts a streaming standby of this server, with the same settings, on a port of its own.
    pub fn standby(&self) -> Result<Self> {
        let mut standby = Self::without_data(self.bin.clone())?;
        output(
            self.tool("pg_basebackup")
                .args([
                    "--write-recovery-conf",
                    "--checkpoint=fast",
                    "--no-sync",
                    "--pgdata",
                ])
                .arg(standby.data_dir()),
        )?;
        standby.start()?;
        Ok(standby)
    }

    /// Makes a standby the primary, and waits until it takes writes.
    pub fn promote(&self) -> Result<()> {
        output(self.tool("pg_ctl").args(["promote", "--wait"])).map(drop)
    }

    fn hand_over(&self, path: &Path) -> Result<()> {
        if let Some(user) = &self.user {
            chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        Ok(())
    }
}
