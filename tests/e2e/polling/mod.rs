//! Polling, on servers that keep no log of changes, for users who may only read.

mod bulk;
mod commands;
mod cursors;
mod database;
mod late_commits;
mod sqlite;
mod tables;
mod values;

use rowtide_kit::servers::Folder;
use rowtide_kit::{Database, Exit, Rowtide, Running};
use serde_json::{Value, json};

pub use self::database::{Db, Engine};
use crate::{rowtide, stops};

/// A table that suits every mode.
const TABLE: &str = "CREATE TABLE t (id {ID}, v int, changed {TIME} NOT NULL DEFAULT {NOW});
    CREATE INDEX t_changed ON t (changed, id)";
const BOTH: &str = "timestamp+incrementing";

/// Runs `test` on a fresh database of each engine, all at once.
fn on(engines: &[Engine], test: impl Fn(&Db) + Sync) {
    std::thread::scope(|scope| {
        for &engine in engines {
            let (thread, test) = (
                std::thread::Builder::new().name(format!("{engine:?}")),
                &test,
            );
            (thread.spawn_scoped(scope, move || test(&Db::create(engine)))).unwrap();
        }
    });
}

/// `rowtide VERB SOURCE`, which looks for news often. The timestamp is the column `changed`.
fn command(verb: &str, source: &str, mode: &str) -> Rowtide {
    let command = (on_source(rowtide().arg(verb), source).set("mode", mode))
        .set("poll.interval.ms", 50)
        .set("table.poll.interval.ms", 200);
    match mode.starts_with("timestamp") {
        true => command.set("timestamp.column.name", "changed"),
        false => command,
    }
}

/// A run that is killed leaves a temporary file, which then goes with the SQLite file's folder.
pub fn on_source(command: Rowtide, source: &str) -> Rowtide {
    let file = source.strip_prefix("sqlite:");
    match file.and_then(|file| file.rsplit_once('/')) {
        Some((folder, _)) => command.arg(source).env("TMPDIR", folder),
        None => command.arg(source),
    }
}

/// A pipeline that prints, and keeps its position.
struct Printer {
    run: Rowtide,
    _state: Folder,
}

impl Printer {
    fn new(db: &Db, mode: &str) -> Self {
        let state = Folder::new("state").unwrap();
        let folder = state.path().to_str().unwrap();
        let run = command("run", &db.url(), mode).args(["--name", "p", "--state", folder]);
        Self { run, _state: state }
    }

    fn with(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.run = self.run.set(key, value);
        self
    }

    /// Starts it, and waits until the first copy is done.
    #[track_caller]
    fn spawn(&self) -> Running {
        let mut running = self.run.spawn();
        running.wait_for_log("streaming");
        running
    }

    /// Runs until it has caught up, and gives the [`summary`].
    #[track_caller]
    fn sync(&self) -> String {
        summary(&self.run.once().succeed().json_lines())
    }

    #[track_caller]
    fn stops(&self, words: &[&str]) -> Exit {
        stops(&self.run, words)
    }
}

/// Each event as its operation and its row's `id` and `v`, such as `r1=5`, sorted.
fn summary(events: &[Value]) -> String {
    let brief = |event: &Value| {
        let (op, row) = (event["op"].as_str().unwrap(), &event["after"]);
        match (&row["id"], &row["v"]) {
            (Value::Null, _) => op.to_owned(),
            (id, Value::Null) => format!("{op}{id}"),
            (id, v) => format!("{op}{id}={v}"),
        }
    };
    let mut briefs = Vec::from_iter(events.iter().map(brief));
    briefs.sort();
    briefs.join(" ")
}

#[track_caller]
fn await_summary(running: &mut Running, expected: &str) {
    let count = expected.split(' ').count();
    running.wait_until(expected, |it| it.json_lines().len() >= count);
    assert_eq!(summary(&running.json_lines()), expected);
}

/// A pipeline into a fresh Postgres database.
fn mirror(db: &Db, mode: &str) -> (Rowtide, Database) {
    let target = Database::create();
    (command("run", &db.url(), mode).arg(target.url()), target)
}
