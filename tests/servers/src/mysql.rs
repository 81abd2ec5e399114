//! MySQL 9 and 8.0, and MariaDB. The superuser `root` gets in without a password.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use crate::command::output;
use crate::{Folder, Process, cache, conda, free_port};

/// conda-forge has no MariaDB. These install no service.
const MARIADB_PACKAGES: [&str; 2] = ["mariadb-server-core", "mariadb-client-core"];
const MARIADB_PROGRAMS: [&str; 3] = [
    "/usr/sbin/mariadbd",
    "/usr/bin/mariadb-install-db",
    "/usr/bin/my_print_defaults",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mysql9,
    Mysql8,
    /// The version that Debian or Ubuntu has.
    Mariadb,
}

/// How to start a [`Mysql`].
#[must_use]
pub struct MysqlOptions {
    flavor: Flavor,
    settings: Vec<String>,
}

impl MysqlOptions {
    /// The default is MySQL 9.
    pub fn flavor(mut self, flavor: Flavor) -> Self {
        self.flavor = flavor;
        self
    }

    /// Adds `--name=value` to the server's command line.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("--{name}={value}"));
        self
    }

    /// Turns off most waiting for the disk: quicker for tests, and wrong for benchmarks.
    pub fn without_fsync(self) -> Self {
        self.setting("sync-binlog", "0")
            .setting("innodb-doublewrite", "0")
            .setting("innodb-flush-method", "nosync")
    }

    pub fn start(self) -> Result<Mysql> {
        let (folder, port) = (Folder::new("mysql")?, free_port());
        let command = |program: &Path| {
            let mut command = Command::new(program);
            command
                .current_dir(folder.path())
                .env_clear()
                .env("PATH", "/usr/bin:/bin");
            // Servers that share a folder for temporary tables remove each other's.
            command.env("TMPDIR", folder.path()).arg("--no-defaults");
            command.arg(format!("--datadir={}", folder.join("data").display()));
            command.args(geteuid().is_root().then_some("--user=root"));
            command
        };
        let (bin, mut server) = if self.flavor == Flavor::Mariadb {
            install_mariadb()?;
            let [server, installer, _] = MARIADB_PROGRAMS.map(Path::new);
            output(
                command(installer)
                    .args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
            )?;
            ("/usr/bin".into(), command(server))
        } else {
            let version = if self.flavor == Flavor::Mysql8 {
                "8.0.33"
            } else {
                "9.6.0"
            };
            let specs = [
                &*format!("mysql-server=={version}"),
                &format!("mysql-client=={version}"),
            ];
            let bin = conda::environment(&format!("mysql-{version}"), &specs)?.join("bin");
            output(command(&bin.join("mysqld")).arg("--initialize-insecure"))?;
            let mut server = command(&bin.join("mysqld"));
            server.arg("--mysqlx=0");
            (bin, server)
        };
        server.args(["--bind-address=127.0.0.1", "--max-connections=400"]);
        server.arg(format!("--port={port}"));
        server.arg(format!("--socket={}", folder.join("socket").display()));
        server.args(self.settings);
        let ready = |log: &str| log.contains("ready for connections");
        let _process = Process::serve(&mut server, Signal::SIGKILL, &folder.join("log"), ready)?;
        Ok(Mysql {
            _process,
            folder,
            bin,
            port,
        })
    }
}

fn install_mariadb() -> Result<()> {
    // apt refuses to run twice at once.
    let lock = std::fs::File::create(cache::root()?.join("mariadb.lock"))?;
    lock.lock()?;
    if MARIADB_PROGRAMS
        .iter()
        .all(|program| Path::new(program).exists())
    {
        return Ok(());
    }
    let advice = || {
        format!(
            "the tests need MariaDB: run sudo apt-get install {}",
            MARIADB_PACKAGES.join(" ")
        )
    };
    anyhow::ensure!(geteuid().is_root(), advice());
    eprintln!("Installing {} with apt-get", MARIADB_PACKAGES.join(" and "));
    output(Command::new("apt-get").arg("update")).with_context(advice)?;
    let mut install = Command::new("apt-get");
    install.env("DEBIAN_FRONTEND", "noninteractive");
    install.args(["install", "--yes", "--no-remove", "--no-install-recommends"]);
    output(install.args(MARIADB_PACKAGES))
        .with_context(advice)
        .map(drop)
}

/// A MySQL or MariaDB server on loopback.
pub struct Mysql {
    _process: Process,
    folder: Folder,
    bin: PathBuf,
    port: u16,
}

impl Mysql {
    pub fn options() -> MysqlOptions {
        MysqlOptions {
            flavor: Flavor::Mysql9,
            settings: Vec::new(),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's URL for the database `mysql`.
    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/mysql", self.port)
    }

    /// MySQL puts the certificates that it makes for itself here: `ca.pem`, `client-cert.pem` and more.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// A client program, such as `mysql` or `mysqldump`, aimed at this server as the superuser.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command
            .env_clear()
            .args(["--no-defaults", "--user=root", "--host=127.0.0.1"]);
        command.arg(format!("--port={}", self.port));
        command
    }
}
