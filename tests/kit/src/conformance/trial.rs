//! One source, one sink, the pipeline between them, and a writer in the background.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use super::audit::{self, Promise};
use super::load::Load;
use super::{Content, Row, Sink, Source, Table};
use crate::{Exit, Probe, Rowtide, Running};

/// Leaves the pipeline a share of a small machine.
const BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(10);

pub(super) const KEYED: Table = Table {
    name: "keyed",
    keyed: true,
};
const KEYLESS: Table = Table {
    name: "keyless",
    keyed: false,
};

pub fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("not a number"))
}

pub fn seed() -> u64 {
    variable("ROWTIDE_TEST_SEED", 1)
}

fn plain<S: Source>(mut content: Content) -> Content {
    let convert = |row: &mut Value| *row = S::plain(row.take());
    match &mut content {
        Content::Rows(rows) => rows.iter_mut().for_each(convert),
        Content::Log(entries) => {
            for entry in entries {
                convert(&mut entry.envelope["before"]);
                convert(&mut entry.envelope["after"]);
            }
        }
    }
    content
}

pub(super) struct Trial<S, K> {
    writer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    pub sink: K,
    pub source: Arc<S>,
    pub probe: Probe,
    binary: Rowtide,
    load: Arc<Mutex<Load>>,
    printed: String,
    seed: u64,
}

impl<S: Source, K: Sink> Trial<S, K> {
    /// With `rows` in a keyed table, and some in a keyless one if the source takes that.
    pub fn new(binary: &str, rows: usize) -> Self {
        Self::with_sink(binary, rows, K::create)
    }

    pub fn with_sink(binary: &str, rows: usize, sink: fn(&str, &str) -> K) -> Self {
        Self::seeded(binary, rows, sink, seed())
    }

    pub fn seeded(binary: &str, rows: usize, sink: fn(&str, &str) -> K, seed: u64) -> Self {
        let (source, mut load) = (S::create(), Load::new(seed));
        load.add_table(&source, KEYED, rows);
        if S::KEYLESS {
            load.add_table(&source, KEYLESS, rows / 4);
        }
        Self {
            writer: None,
            sink: sink(binary, &source.database()),
            source: Arc::new(source),
            probe: Probe::default(),
            binary: Rowtide::new(binary).without_authorities(),
            load: Arc::new(Mutex::new(load)),
            printed: String::new(),
            seed,
        }
    }

    pub fn with_state_in(mut self, folder: &Path) -> Self {
        self.binary = (self.binary).env("XDG_STATE_HOME", &folder.display().to_string());
        self
    }

    pub fn command(&self, verb: &str) -> Rowtide {
        self.tune(self.sink.attach(self.source.attach(self.binary.arg(verb))))
    }

    pub fn tune(&self, command: Rowtide) -> Rowtide {
        command
            .set("table.poll.interval.ms", 200)
            .set("heartbeat.interval.ms", 200)
    }

    pub fn start(&self) -> Running {
        self.probe.spawn(&self.command("run"))
    }

    /// Starts the pipeline and waits until every table is copied.
    pub fn stream(&self) -> Running {
        let mut running = self.start();
        self.probe.wait_for_phase(&mut running, "streaming");
        self.load().follow();
        running
    }

    /// Waits until this run has made `more` further changes durable.
    pub fn await_changes(&self, running: &mut Running, more: usize) {
        let goal = self.probe.changes() + more;
        self.probe
            .wait_until(running, "changes", || self.probe.changes() >= goal);
    }

    pub fn kill(&mut self, running: Running) {
        self.keep(&running.kill().expect_code(137));
    }

    /// Keeps the whole lines that a run printed.
    pub fn keep(&mut self, exit: &Exit) {
        let whole = exit.stdout.rfind('\n').map_or(0, |end| end + 1);
        self.printed += &exit.stdout[..whole];
    }

    /// Whether the stored position has a copy that is not finished.
    pub fn is_copying(&self) -> bool {
        let status = self.command("status").arg("--json").succeed();
        let status: Value = serde_json::from_str(&status.stdout).expect("not JSON");
        let tables = status["pipelines"][0]["tables"].as_array();
        tables.is_none_or(|tables| tables.iter().any(|table| !table["copied"].is_null()))
    }

    pub fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().expect("the writer has failed")
    }

    pub fn write(&self, writes: usize) {
        self.load().transact(&*self.source, Some(writes));
    }

    pub fn start_writing(&mut self) {
        let (source, load) = (self.source.clone(), self.load.clone());
        let (alive, dropped) = mpsc::channel();
        let writer = std::thread::spawn(move || {
            while dropped.recv_timeout(BETWEEN_TRANSACTIONS) == Err(RecvTimeoutError::Timeout) {
                let mut load = load.lock().expect("the test has failed");
                load.transact(&*source, None);
            }
        });
        self.writer = Some((alive, writer));
    }

    pub fn stop_writing(&mut self) {
        if let Some((alive, writer)) = self.writer.take() {
            drop(alive);
            writer.join().expect("the writer has failed");
        }
    }

    pub fn rows(&mut self, table: Table) -> Vec<Value> {
        let content = plain::<S>(self.sink.read(table, &self.printed));
        audit::rows(&content).into_iter().cloned().collect()
    }

    /// Ends the writes and the run, delivers the rest, and audits every table.
    pub fn finish(&mut self, running: Option<Running>) {
        self.stop_writing();
        if let Some(running) = running {
            assert_ne!(self.probe.phase(), "failed");
            self.keep(&running.terminate());
        }
        self.sync();
        let load = self.load.lock().expect("the writer has failed");
        for (&table, journal) in &load.journals {
            let content = plain::<S>(self.sink.read(table, &self.printed));
            let promise = Promise {
                no_repeats: K::EXACTLY_ONCE,
                no_gaps: S::EVERY_CHANGE,
                keyed: table.keyed,
            };
            if let Content::Log(entries) = &content
                && let Err(fault) = audit::history(entries, journal, promise)
            {
                panic!("table {}, seed {}: {fault}", table.name, self.seed);
            }
            self.compare(table, &audit::rows(&content));
        }
    }

    /// Delivers all that the source has.
    pub fn sync(&mut self) {
        if let Some(upstream) = self.source.upstream() {
            upstream.once().succeed();
        }
        self.keep(&self.command("run").once().succeed());
    }

    pub fn compare(&self, table: Table, rows: &[&Value]) {
        let number = |value: &Value| value.as_i64().expect("not an integer");
        let row = |row: &Value| Row {
            id: number(&row["id"]),
            stamp: number(&row["stamp"]),
        };
        let mut found: Vec<_> = rows.iter().copied().map(row).collect();
        let mut wanted = self.source.rows(table);
        found.sort();
        wanted.sort();
        let first = found.iter().zip(&wanted).find(|(a, b)| a != b);
        assert!(
            found == wanted,
            "table {}, seed {}: the sink has {} rows and the source {}; they part at {first:?}",
            table.name,
            self.seed,
            found.len(),
            wanted.len(),
        );
    }
}
