//! The Postgres source, driven as a user who is no superuser.

mod check;
mod ddl;
mod identity;
mod locks;
pub mod login;
mod masks;
mod mirroring;
mod modes;
mod partitions;
mod positions;
mod publications;
mod tables;
mod toast;
mod types;
mod versions;

use std::thread::{self, JoinHandle};

use rowtide_kit::servers::{Postgres, PostgresOptions};
use rowtide_kit::{Database, Event, Exit, Rowtide, Running, Session, fold, wait_until};
use serde_json::Value;

use crate::{LARGE, brisk, pipeline, stops, topic};

fn run(db: &Database) -> Rowtide {
    brisk(&pipeline("run", db))
}

/// Runs the pipeline until it has caught up.
#[track_caller]
fn sync(db: &Database) -> Exit {
    run(db).once().succeed()
}

fn database(statements: &str) -> Database {
    let db = Database::create();
    db.sql(statements);
    db
}

fn server() -> PostgresOptions {
    Postgres::options().without_fsync()
}

/// A database on a server of its own.
fn alone(options: PostgresOptions, statements: &str) -> (Postgres, Database) {
    let server = options.start().unwrap();
    let db = Database::create_on(&server);
    db.sql(statements);
    (server, db)
}

/// Asserts that the topic adds up to the table, and returns its operations.
#[track_caller]
fn mirrored(db: &Database, table: &str) -> String {
    let mut topic = topic(db, table);
    let (rows, ops) = (topic.rows(), topic.ops());
    let expected = db.json(&format!("SELECT * FROM {table}"));
    assert!(
        rows == expected,
        "{table} differs after {ops:.200}\n topic: {:.1500}\n table: {:.1500}",
        Value::from(rows).to_string(),
        Value::from(expected).to_string(),
    );
    ops
}

/// Waits until the topic adds up to the table, and returns its operations.
#[track_caller]
fn await_mirrored(running: &mut Running, db: &Database, table: &str) -> String {
    let expected = db.json(&format!("SELECT * FROM {table}"));
    let mut topic = topic(db, table);
    let events = topic.until(|events| {
        assert!(running.is_running(), "rowtide ended");
        fold(events) == expected
    });
    events.iter().map(Event::op).collect()
}

/// The rows that the topic's events carry, in order.
fn afters(db: &Database, table: &str) -> Vec<Value> {
    let mut topic = topic(db, table);
    let rows = topic.events().iter().map(Event::after);
    rows.filter(|row| !row.is_null()).cloned().collect()
}

fn holds(session: &mut Session, query: &str) -> bool {
    session.text(&format!("SELECT EXISTS ({query})")) == "t"
}

/// Waits until a superuser's `query` has a row.
#[track_caller]
fn await_row(db: &Database, query: &str) {
    let mut session = db.superuser();
    wait_until(query, || holds(&mut session, query));
}

/// The SQL statements in a remedy.
fn statements(text: &str) -> Vec<String> {
    let statement = |clause: &str| {
        let starts = ["ALTER ", "GRANT ", "CREATE "].map(|verb| clause.find(verb));
        Some(clause[starts.into_iter().flatten().min()?..].to_owned())
    };
    let clauses = text.lines().flat_map(|line| line.split_inclusive(';'));
    clauses
        .filter(|clause| clause.ends_with(';'))
        .filter_map(statement)
        .collect()
}

/// A commit that is in the log but not visible, because it waits for a standby that is not there.
struct HeldCommit(JoinHandle<()>);

impl HeldCommit {
    const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

    fn server() -> PostgresOptions {
        server()
            .setting("synchronous_standby_names", "absent")
            .setting("synchronous_commit", "local")
    }

    fn of(db: &Database, statements: &str) -> Self {
        let mut session = db.session();
        let statements = format!("SET synchronous_commit = on; {statements}");
        let commit = thread::spawn(move || session.sql(&statements));
        await_row(db, &format!("SELECT {}", Self::WAITING));
        Self(commit)
    }

    /// Cancelling ends the wait, and the commit stands.
    fn release(self, db: &Database) {
        db.superuser()
            .sql(&format!("SELECT pg_cancel_backend(pid) {}", Self::WAITING));
        self.0.join().unwrap();
    }
}
