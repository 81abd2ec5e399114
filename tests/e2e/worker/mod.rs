//! `rowtide standalone`.

mod files;
mod guards;
mod lifecycle;
mod offsets;
mod pipelines;
mod replay;
mod tutorials;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Barrier;

use rowtide_kit::{Broker, Database, Files, Worker, unique_name, wait_until};
use serde_json::{Value, json};

use crate::rowtide;

pub const STRINGS: &str = "key.converter=org.apache.kafka.connect.storage.StringConverter
                       value.converter=org.apache.kafka.connect.storage.StringConverter";

fn worker() -> Worker {
    Worker::start(&rowtide(), STRINGS)
}

/// Asks each of `workers` at one moment for a connector with the same slot. Only one may be made.
pub fn race_for_a_slot(workers: [&Worker; 3]) {
    let db = Database::create();
    for round in 0..3 {
        let start = Barrier::new(workers.len());
        let create = |worker: &Worker| {
            let name = unique_name();
            let config = json!({
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.hostname": "127.0.0.1",
                "database.port": db.port(),
                "database.user": db.name(),
                "database.password": db.password(),
                "database.dbname": db.name(),
                "plugin.name": "pgoutput",
                "slot.name": format!("{}_{round}", db.name()),
                "topic.prefix": name,
            });
            let request = json!({"name": name, "config": config, "initial_state": "STOPPED"});
            start.wait();
            worker.api.post("/connectors", request)
        };
        let mut replies = std::thread::scope(|scope| {
            let calls = workers.map(|it| scope.spawn(move || create(it)));
            calls.map(|call| call.join().unwrap())
        });
        replies.sort_by_key(|reply| reply.status);
        let [made, refused @ ..] = replies;
        made.expect(201);
        for reply in refused {
            assert!(reply.refusal(400).contains("has that slot"));
        }
    }
}

/// A file, a topic for its lines, and a file for the topic's records. None exists yet.
pub struct Relay {
    pub topic: String,
    /// The names of the two connectors.
    pub source: String,
    sink: String,
    files: Files,
}

impl Relay {
    pub fn new() -> Self {
        let topic = unique_name();
        Self {
            source: format!("{topic}-source"),
            sink: format!("{topic}-sink"),
            files: Files::create(),
            topic,
        }
    }

    pub fn input(&self) -> PathBuf {
        self.files.path("in.txt")
    }

    fn output(&self) -> PathBuf {
        self.files.path("out.csv")
    }

    pub fn source_config(&self) -> Value {
        json!({"connector.class": "FileStreamSource", "file": self.input(), "topic": self.topic})
    }

    fn sink_config(&self) -> Value {
        json!({"connector.class": "FileStreamSink", "file": self.output(), "topics": self.topic})
    }

    pub fn run(&self, worker: &Worker) {
        worker
            .api
            .create(&self.source, self.source_config())
            .expect(201);
        worker
            .api
            .create(&self.sink, self.sink_config())
            .expect(201);
    }

    pub fn append(&self, lines: &str) {
        let file = File::options().create(true).append(true).open(self.input());
        file.unwrap().write_all(lines.as_bytes()).unwrap();
    }

    /// Waits until the sink's file is as long as `lines`, and compares the two.
    #[track_caller]
    pub fn expect(&self, lines: &str) {
        let written = || fs::read_to_string(self.output()).unwrap_or_default();
        wait_until("the sink's file", || written().len() >= lines.len());
        assert_eq!(written(), lines);
    }

    fn produce(&self, values: &[&str]) {
        for value in values {
            Broker::shared().produce(&self.topic, None, Some(value.as_bytes()));
        }
    }
}

/// `config` with the members of `more`.
pub fn with(mut config: Value, more: Value) -> Value {
    (config.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    config
}

pub fn path(name: &str, rest: &str) -> String {
    format!("/connectors/{name}{rest}")
}
