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
    jvm: &'static [&'static str],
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

    /// Leaves out Java's optimising compiler: quicker for tests, and wrong for benchmarks.
    pub fn without_optimiser(mut self) -> Self {
        self.jvm = &["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
        self
    }

    pub fn start(self) -> Result<Kafka> {
        let jars = Kafka::jars()?;
        let (port, controller) = (free_port(), free_port());
        let folder = Folder::new("kafka")?;
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             log.dirs=data
             listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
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
        output(server.tool("kafka.tools.StorageTool")?.args([
            "format",
            "--standalone",
            "--config=server.properties",
            &format!("--cluster-id={random}A"),
        ]))?;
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

    /// All that the broker has logged.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.folder.join("log"))?).into_owned())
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
