//! MySQL 9 and 8.0, and MariaDB. The superuser `root` gets in without a password.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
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

impl Flavor {
    pub const ALL: [Self; 3] = [Self::Mysql9, Self::Mysql8, Self::Mariadb];

    /// The variable that points the tests at a server that runs already.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Mysql9 => "ROWTIDE_TEST_MYSQL",
            Self::Mysql8 => "ROWTIDE_TEST_MYSQL8",
            Self::Mariadb => "ROWTIDE_TEST_MARIADB",
        }
    }
}

/// How to start a [`Mysql`].
#[derive(Clone)]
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

    /// Turns off what only costs a short test time and memory.
    pub fn small(self) -> Self {
        self.without_fsync()
            .setting("performance-schema", "0")
            .setting("innodb-buffer-pool-size", "32M")
            .setting("innodb-buffer-pool-load-at-startup", "0")
    }

    /// Logs rows, as MySQL does by default and MariaDB does not.
    pub fn with_binlog(self) -> Self {
        match self.flavor {
            Flavor::Mariadb => self
                .setting("log-bin", "binlog")
                .setting("binlog-format", "ROW"),
            _ => self,
        }
    }

    /// MariaDB always has them, and MySQL 9 by default.
    pub fn with_gtids(self) -> Self {
        match self.flavor {
            Flavor::Mariadb => self,
            _ => self
                .setting("gtid-mode", "ON")
                .setting("enforce-gtid-consistency", "ON"),
        }
    }

    /// The server that the tests share: on its defaults, but for MariaDB's binlog.
    pub fn shared(flavor: Flavor) -> Self {
        let options = Mysql::options().flavor(flavor).without_fsync();
        options.with_binlog()
    }

    pub fn start(self) -> Result<Mysql> {
        let (bin, program) = install(self.flavor)?;
        let folder = Folder::new("mysql")?;
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(self.empty_data(&program)?);
        output(copy.arg(folder.join("data")))?;
        let mut server = Mysql {
            process: None,
            folder,
            options: self,
            program,
            bin,
            port: free_port(),
        };
        server.start().map(|()| server)
    }

    /// A new server's data folder, from the cache: making one takes longer than most tests.
    fn empty_data(&self, server: &Path) -> Result<PathBuf> {
        // MySQL fixes this one setting when it makes the folder.
        let case = (self.settings.iter()).rfind(|it| it.starts_with("--lower-case-table-names="));
        let suffix = case.map_or("", |setting| &setting[1..]);
        let name = format!("{:?}-data{suffix}", self.flavor).to_lowercase();
        let recipe = output(Command::new(server).args(["--no-defaults", "--version"]))?;
        let entry = cache::entry(&name, &recipe, |folder| {
            if self.flavor == Flavor::Mariadb {
                let mut installer = command(Path::new(MARIADB_PROGRAMS[1]), folder);
                installer.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
                return output(installer.arg("--innodb-log-file-size=16M")).map(drop);
            }
            let mut installer = command(server, folder);
            installer.args(["--initialize-insecure", "--innodb-doublewrite=0"]);
            output(installer.arg("--innodb-redo-log-capacity=16M").args(case))?;
            // Each copy then makes up a `server_uuid` of its own.
            Ok(std::fs::remove_file(folder.join("data/auto.cnf"))?)
        });
        Ok(entry?.join("data"))
    }
}

/// A server program that keeps everything in `folder`.
fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    // Servers that share a folder for temporary tables remove each other's.
    command.env("TMPDIR", folder).arg("--no-defaults");
    command.arg(format!("--datadir={}", folder.join("data").display()));
    command.args(geteuid().is_root().then_some("--user=root"));
    command
}

/// The folder of the clients, and the server program.
fn install(flavor: Flavor) -> Result<(PathBuf, PathBuf)> {
    let version = match flavor {
        Flavor::Mysql9 => "9.6.0",
        Flavor::Mysql8 => "8.0.33",
        Flavor::Mariadb => {
            crate::debian::install(&MARIADB_PROGRAMS, &MARIADB_PACKAGES)?;
            return Ok(("/usr/bin".into(), MARIADB_PROGRAMS[0].into()));
        }
    };
    let specs = [
        &*format!("mysql-server=={version}"),
        &format!("mysql-client=={version}"),
    ];
    let bin = conda::environment(&format!("mysql-{version}"), &specs)?.join("bin");
    let program = bin.join("mysqld");
    Ok((bin, program))
}

/// A MySQL or MariaDB server on loopback.
pub struct Mysql {
    process: Option<Process>,
    folder: Folder,
    options: MysqlOptions,
    program: PathBuf,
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

    /// Starts a server that was stopped or killed, on the same port.
    pub fn start(&mut self) -> Result<()> {
        let mut server = command(&self.program, self.folder.path());
        server.args((self.flavor() != Flavor::Mariadb).then_some("--mysqlx=0"));
        server.args(["--bind-address=127.0.0.1", "--max-connections=400"]);
        server.arg(format!("--port={}", self.port));
        server.arg(format!("--socket={}", self.folder.join("socket").display()));
        server.args(&self.options.settings);
        let ready = |log: &str| log.contains("ready for connections");
        let log = self.folder.join("log");
        self.process = Some(Process::serve(&mut server, Signal::SIGKILL, &log, ready)?);
        Ok(())
    }

    /// A clean shutdown.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.stop(Signal::SIGTERM)?;
        }
        Ok(())
    }

    /// A crash.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    pub fn restart_with(&mut self, name: &str, value: &str) -> Result<()> {
        self.options = self.options.clone().setting(name, value);
        self.restart()
    }

    /// A server with the same settings that replays this one's whole log and follows it, by GTID
    /// if this one has them. It logs what it replays. `STOP REPLICA` there promotes it.
    pub fn replica(&self) -> Result<Self> {
        let port = self.port;
        let options = self.options.clone();
        let mode = options
            .settings
            .iter()
            .rfind(|it| it.contains("gtid-mode="));
        let has_gtids = mode.map_or(self.flavor() == Flavor::Mysql9, |it| it.ends_with("=ON"));
        // A port is a number that no other server of this run has.
        let options = options.setting("server-id", &free_port().to_string());
        let (options, follow) = match self.flavor() {
            Flavor::Mariadb => (
                options.setting("log-slave-updates", "1"),
                format!(
                    "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port},
                     MASTER_USER = 'root', MASTER_USE_GTID = slave_pos"
                ),
            ),
            _ => (
                options,
                format!(
                    "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port},
                     SOURCE_USER = 'root', SOURCE_AUTO_POSITION = {}",
                    u8::from(has_gtids)
                ),
            ),
        };
        let replica = options.start()?;
        let mut client = replica.tool(match self.flavor() {
            Flavor::Mariadb => "mariadb",
            _ => "mysql",
        });
        output(client.arg(format!("--execute={follow}; START REPLICA")))?;
        Ok(replica)
    }

    pub fn flavor(&self) -> Flavor {
        self.options.flavor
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
