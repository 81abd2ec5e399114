//! Tests that drive the binary against real servers. They share one program, so it links once.

mod avro;
mod cluster;
mod commands;
mod confluent;
mod conformance;
mod converters;
mod cutover;
mod debezium;
mod documents;
mod file;
mod file_sink;
mod kafka;
mod kafka_security;
mod kafka_source;
mod kit;
mod mongodb;
mod mongodb_classes;
mod mongodb_sink;
mod mysql;
mod operations;
mod polling;
mod postgres;
mod runtime;
mod sagas;
mod script;
mod search;
mod sql;
mod transforms;
mod verify;
mod webhook;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rowtide_kit::{Broker, Database, Exit, Probe, Registry, Rowtide, Running, Topic, sorted};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_rowtide");

/// SQL for 100 KB of text that does not compress, so Postgres stores it out of line.
pub const LARGE: &str =
    "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 3200))";

/// `rowtide`, with no arguments yet.
pub fn rowtide() -> Rowtide {
    Rowtide::new(BINARY).without_authorities()
}

/// `rowtide VERB SOURCE SINK`, from `db` to the shared broker.
pub fn pipeline(verb: &str, db: &Database) -> Rowtide {
    rowtide().args([verb, &db.url(), &Broker::shared().url()])
}

/// The topic of `table` on the shared broker, decoded through the built-in registry.
pub fn topic(db: &Database, table: &str) -> Topic {
    let registry = Registry::shared(BINARY);
    Broker::shared()
        .topic(&db.topic(table))
        .registry(registry.url())
}

/// Makes a running pipeline notice changes and store its position without delay.
pub fn brisk(run: &Rowtide) -> Rowtide {
    run.set("table.poll.interval.ms", 200)
        .set("heartbeat.interval.ms", 200)
}

/// Starts a pipeline, and waits until every table is copied.
#[track_caller]
pub fn streaming(run: &Rowtide) -> (Probe, Running) {
    let probe = Probe::default();
    let mut running = probe.spawn(run);
    probe.wait_for_phase(&mut running, "streaming");
    (probe, running)
}

/// Runs a pipeline that must stop, and say each of `words`.
#[track_caller]
pub fn stops(run: &Rowtide, words: &[&str]) -> Exit {
    let mut exit = run.once().finish().expect_code(1);
    for word in words {
        exit = exit.expect_log(word);
    }
    exit
}

/// Sorts by the columns' names, since a sink may have them in another order.
pub fn in_order(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(Value::sort_all_objects);
    sorted(rows)
}

/// Tells a writer in a scoped thread to end, also when the test panics. The scope would wait for ever.
pub struct Ending<'a>(pub &'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
