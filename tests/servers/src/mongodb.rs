//! MongoDB, by default as a replica set of one member that asks for no login.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::{Folder, Process, conda, free_port};

const ELECTION_LIMIT: Duration = Duration::from_secs(120);

/// How to start a [`Mongodb`].
#[derive(Clone, Default)]
#[must_use]
pub struct MongodbOptions {
    arguments: Vec<String>,
}

impl MongodbOptions {
    /// Adds to the server's command line.
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn parameter(self, name: &str, value: &str) -> Self {
        self.arg(format!("--setParameter={name}={value}"))
    }

    /// Turns off what only costs a short test time and memory. A smaller cache would refuse the
    /// largest document whenever other tests are writing too.
    pub fn small(self) -> Self {
        self.arg("--wiredTigerCacheSizeGB=1")
            .parameter("diagnosticDataCollectionEnabled", "false")
            .parameter("shutdownTimeoutMillisForSignaledShutdown", "0")
    }

    /// The primary of a new replica set, `rs0`.
    pub fn start(self) -> Result<Mongodb> {
        let server = self.arg("--replSet=rs0").start_as_it_is()?;
        server.initiate().map(|()| server)
    }

    /// A lone server, or with `--replSet` one that waits to be made a member.
    pub fn start_as_it_is(self) -> Result<Mongodb> {
        self.arg("--dbpath=.").run("mongod")
    }

    /// A `mongos` for the replica set of `config`, which was started with `--configsvr`.
    pub fn start_router(self, config: &Mongodb) -> Result<Mongodb> {
        let config = format!("--configdb=rs0/127.0.0.1:{}", config.port);
        self.arg(config).run("mongos")
    }

    fn run(self, program: &'static str) -> Result<Mongodb> {
        let mut server = Mongodb {
            process: None,
            folder: Folder::new("mongodb")?,
            options: self,
            program,
            port: free_port(),
        };
        server.start().map(|()| server)
    }
}

/// A MongoDB server on loopback.
pub struct Mongodb {
    process: Option<Process>,
    folder: Folder,
    options: MongodbOptions,
    program: &'static str,
    port: u16,
}

impl Mongodb {
    pub const VERSION: &str = "8.0.23";
    /// The variable that points the tests at a server that runs already.
    pub const VARIABLE: &str = "ROWTIDE_TEST_MONGODB";

    pub fn options() -> MongodbOptions {
        MongodbOptions::default()
    }

    /// Starts a server that was killed, on the same port.
    pub fn start(&mut self) -> Result<()> {
        let version = Self::VERSION;
        let spec = format!("mongodb=={version}");
        let install = conda::environment(&format!("mongodb-{version}"), &[&spec])?;
        let mut server = Command::new(install.join("bin").join(self.program));
        server.current_dir(self.folder.path()).env_clear();
        server.args(["--bind_ip=127.0.0.1", "--nounixsocket"]);
        server.arg(format!("--port={}", self.port));
        server.args(&self.options.arguments);
        let ready = |log: &str| log.contains("Waiting for connections");
        let log = self.folder.join("log");
        self.process = Some(Process::serve(&mut server, Signal::SIGKILL, &log, ready)?);
        Ok(())
    }

    /// A crash.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// The package has no shell, and a driver would be minutes of compiling for this one command.
    fn initiate(&self) -> Result<()> {
        // An OP_MSG with `{replSetInitiate: 1, $db: "admin"}`, each behind its length.
        let sized = |rest: &[u8]| [&(rest.len() as u32 + 4).to_le_bytes(), rest].concat();
        let command = sized(b"\x10replSetInitiate\0\x01\0\0\0\x02$db\0\x06\0\0\0admin\0\0");
        let head = [1u32, 0, 2013, 0].map(u32::to_le_bytes);
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        connection.write_all(&sized(&[head.as_flattened(), &[0], &command].concat()))?;
        connection.read_exact(&mut [0; 4])?;

        let started = Instant::now();
        loop {
            let log = std::fs::read_to_string(self.folder.join("log"))?;
            if log.contains("Transition to primary complete") {
                return Ok(());
            }
            ensure!(started.elapsed() < ELECTION_LIMIT, "no primary:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn id(&self) -> Result<u32> {
        Ok(self.process.as_ref().context("MongoDB has stopped")?.id())
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// For the whole deployment.
    pub fn url(&self) -> String {
        format!("mongodb://127.0.0.1:{}/", self.port)
    }
}
