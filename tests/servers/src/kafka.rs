//! A Kafka cluster of one node, which is both broker and controller.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::command::output;
use crate::{Folder, Process, free_port, java};

/// How to start a [`Kafka`].
#[must_use]
pub struct KafkaOptions {
    properties: String,
    listeners: Vec<Listener>,
    files: Vec<(String, Vec<u8>)>,
    scram_users: Vec<String>,
    jvm: &'static [&'static str],
}

struct Listener {
    name: String,
    protocol: String,
    port: u16,
    advertised: u16,
}

impl KafkaOptions {
    /// Adds a line to `server.properties`, replacing any default.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties += &format!("{name}={value}\n");
        self
    }

    /// Tells clients to come back through `port`, where the test runs a proxy.
    pub fn advertising(self, port: u16) -> Self {
        self.property(
            "advertised.listeners",
            &format!("PLAINTEXT://127.0.0.1:{port}"),
        )
    }

    /// Adds a listener beside the plain one, with a protocol such as `SASL_SSL`. It tells clients
    /// to come back to it as `localhost`.
    pub fn listener(mut self, name: &str, protocol: &str, port: u16) -> Self {
        let (name, protocol) = (name.to_owned(), protocol.to_owned());
        self.listeners.push(Listener {
            name,
            protocol,
            port,
            advertised: port,
        });
        self
    }

    /// Adds a plain listener on `port`, whose clients come back through the test's `proxy`.
    pub fn listener_behind(mut self, proxy: u16, port: u16) -> Self {
        self.listeners.push(Listener {
            name: format!("BEHIND{proxy}"),
            protocol: "PLAINTEXT".to_owned(),
            port,
            advertised: proxy,
        });
        self
    }

    /// Puts a file where a property can name it with no folder.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    pub fn scram_user(mut self, mechanism: &str, name: &str, password: &str) -> Self {
        let option = format!("--add-scram={mechanism}=[name={name},password={password}]");
        self.scram_users.push(option);
        self
    }

    /// Leaves out Java's optimising compiler: quicker for tests, and wrong for benchmarks.
    pub fn without_optimiser(mut self) -> Self {
        self.jvm = &["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
        self
    }

    pub fn start(self) -> Result<Kafka> {
        let jars = Kafka::jars()?;
        let (port, controller) = (free_port(), free_port());
        let folder = Folder::new("kafka")?;
        for (name, content) in &self.files {
            fs::write(folder.join(name), content)?;
        }
        let [mut bound, mut advertised, mut protocols] = [const { String::new() }; 3];
        for Listener {
            name,
            protocol,
            port,
            advertised: return_port,
        } in &self.listeners
        {
            bound += &format!(",{name}://127.0.0.1:{port}");
            advertised += &format!(",{name}://localhost:{return_port}");
            protocols += &format!(",{name}:{protocol}");
        }
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             log.dirs=data
             listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}{bound}
             advertised.listeners=PLAINTEXT://127.0.0.1:{port}{advertised}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT{protocols}
             controller.listener.names=CONTROLLER
             controller.quorum.bootstrap.servers=127.0.0.1:{controller}
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             transaction.state.log.num.partitions=1
             group.initial.rebalance.delay.ms=0
             {}",
            self.properties
        );
        fs::write(folder.join("server.properties"), properties)?;

        let mut server = Kafka {
            process: None,
            folder,
            jars,
            port,
            jvm: self.jvm,
        };
        // Any 16 bytes in Base64 will do. The last digit holds two bits, so it cannot be random.
        let random: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(21)
            .collect();
        let mut storage = server.tool("kafka.tools.StorageTool")?;
        storage.args([
            "format",
            "--standalone",
            "--config=server.properties",
            &format!("--cluster-id={random}A"),
        ]);
        output(storage.args(self.scram_users))?;
        server.start()?;
        Ok(server)
    }
}

/// A Kafka broker on loopback.
pub struct Kafka {
    process: Option<Process>,
    folder: Folder,
    jars: PathBuf,
    port: u16,
    jvm: &'static [&'static str],
}

impl Kafka {
    pub const VERSION: &str = "4.4.0";

    pub fn options() -> KafkaOptions {
        KafkaOptions {
            properties: String::new(),
            listeners: Vec::new(),
            files: Vec::new(),
            scram_users: Vec::new(),
            jvm: &["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"],
        }
    }

    /// The folder with Kafka's libraries, those of its Java client among them.
    pub fn jars() -> Result<PathBuf> {
        let version = Self::VERSION;
        java::jars(
            &format!("kafka-{version}"),
            &[
                &format!("org.apache.kafka:kafka_2.13:{version}"),
                &format!("org.apache.kafka:kafka-tools:{version}"),
                java::LOGGER,
            ],
        )
    }

    /// The broker's process, while it runs.
    pub fn id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The broker's URL, as Rowtide takes it.
    pub fn url(&self) -> String {
        format!("kafka://127.0.0.1:{}", self.port)
    }

    /// One of Kafka's programs, by its main class.
    pub fn tool(&self, class: &str) -> Result<Command> {
        let mut java = java::java()?;
        java.current_dir(self.folder.path())
            .args(self.jvm)
            .arg("-cp")
            .arg(self.jars.join("*"))
            .arg(class);
        Ok(java)
    }

    /// Starts the broker again, on the same port and data.
    pub fn start(&mut self) -> Result<()> {
        self.process = Some(Process::serve(
            self.tool("kafka.Kafka")?.arg("server.properties"),
            Signal::SIGKILL,
            &self.folder.join("log"),
            |log| log.contains("Kafka Server started"),
        )?);
        Ok(())
    }

    /// Shuts the broker down in good order.
    pub fn stop(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.stop(Signal::SIGTERM)?;
        }
        Ok(())
    }

    /// Kills the broker.
    pub fn crash(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }
}
