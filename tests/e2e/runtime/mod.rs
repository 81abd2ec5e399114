//! What the runtime promises, seen from outside. The conformance suite adds the random kills.

mod commands;
mod copying;
mod outages;
mod restarts;
mod signals;
mod sizes;
mod stored;

use std::time::Duration;

use rowtide_kit::{Broker, Database, Exit, Probe, Rowtide, Signal};
use serde_json::Value;

use crate::{brisk, rowtide, streaming};

/// A database with the table `t`, whose rows are numbered from 1. About 40 fit a page.
fn database(rows: usize) -> Database {
    let db = Database::create();
    db.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, note text DEFAULT repeat('x', 150));
         INSERT INTO t SELECT generate_series(1, {rows})"
    ));
    db
}

/// `rowtide run` with short intervals and parts of one page.
fn run_between(source: &str, sink: &Broker) -> Rowtide {
    brisk(&rowtide().args(["run", source, &sink.url()])).set("snapshot.part.bytes", 8192)
}

fn run(db: &Database) -> Rowtide {
    run_between(&db.url(), Broker::shared())
}

/// Sends `signal` early in the first copy, which a slow link draws out.
fn interrupt_copy(db: &Database, signal: Signal) -> Exit {
    interrupt_copy_under(db, signal, &[])
}

fn interrupt_copy_under(db: &Database, signal: Signal, arguments: &[&str]) -> Exit {
    let ((proxy, url), probe) = (db.proxy(), Probe::default());
    let run = run_between(&url, Broker::shared()).set("snapshot.max.threads", 1);
    let mut running = probe.spawn(&run.args(arguments));
    probe.wait_for_phase(&mut running, "copying");
    proxy.delay(Duration::from_millis(50));
    probe.wait_until(&mut running, "copied rows", || probe.copied() > 0);
    let exit = running.stop(signal);
    let share = status(db)["tables"][0]["copied"].as_f64();
    assert!(
        share.is_some_and(|share| 0.0 < share && share < 1.0),
        "{share:?}"
    );
    exit
}

fn status(db: &Database) -> Value {
    let exit = crate::pipeline("status", db).arg("--json").succeed();
    serde_json::from_str::<Value>(&exit.stdout).unwrap()["pipelines"][0].take()
}

/// How far the pipeline's slot is confirmed.
fn acknowledged(db: &Database) -> i64 {
    db.int(
        "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots
         WHERE database = current_database() AND NOT temporary",
    )
}

/// Inserts a row into `t`, and returns a position after its commit.
fn insert(db: &Database, id: i32) -> i64 {
    db.sql(&format!("INSERT INTO t VALUES ({id})"));
    db.sql("SELECT pg_logical_emit_message(true, 'other', 'x')");
    db.int("SELECT pg_current_wal_flush_lsn() - '0/0'")
}
