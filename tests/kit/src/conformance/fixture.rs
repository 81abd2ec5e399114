//! What a connector supplies: a way to change its real system, or to read it back.

use serde_json::Value;

use crate::{Proxy, Rowtide};

/// It has the integer columns `id` and `stamp`, and any others that the fixture likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table {
    pub name: &'static str,
    /// Whether `id` is its key. No two rows have the same `id` either way.
    pub keyed: bool,
}

impl Table {
    /// [`Source::rows`] for a SQL database, in which `json` runs a query.
    pub fn select(self, json: impl FnOnce(&str) -> Vec<Value>) -> Vec<Row> {
        let rows = json(&format!("SELECT id, stamp FROM {}", self.name));
        let rows = rows.iter().map(|row| Row {
            id: row["id"].as_i64().unwrap(),
            stamp: row["stamp"].as_i64().unwrap(),
        });
        rows.collect()
    }

    /// The statement for [`AddsColumns::add_column`] in a SQL database.
    pub fn adding(self, column: &str, value: i64) -> String {
        format!("ALTER TABLE {} ADD {column} int DEFAULT {value}", self.name)
    }

    /// The statements for [`AddsColumns::alter`] in a SQL database.
    pub fn altering(self, choice: u16) -> String {
        let (name, new) = (self.name, format!("c{choice}"));
        let add = format!("ALTER TABLE {name} ADD {new} varchar(9)");
        match choice % 5 {
            0 => format!("CREATE INDEX {name}_{new} ON {name} (stamp)"),
            1 => add,
            2 => format!("{add} DEFAULT 'new'"),
            3 => format!("{add}; ALTER TABLE {name} DROP COLUMN {new}"),
            _ => format!("{add}; ALTER TABLE {name} RENAME COLUMN {new} TO d{choice}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    /// Differs for each write, so that an event tells which write it reports.
    pub stamp: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Write {
    Insert(Row),
    /// The row with this `id` becomes the given one, which may have another.
    Update(i64, Row),
    Delete(i64),
}

pub trait Source: Send + Sync + Sized + 'static {
    /// Whether it captures tables that have no key.
    const KEYLESS: bool;
    /// Whether it sees deletes and changes of a key.
    const DELETES: bool;
    /// Whether it reports each write, and not just the latest state of a row.
    const EVERY_CHANGE: bool;
    /// Whether it copies tables. Otherwise its log has every row, from the first.
    const COPIES: bool = true;

    /// An empty database of its own.
    fn create() -> Self;

    /// What the pipeline calls the database.
    fn database(&self) -> String;

    /// Adds its URL, and settings under which 2,000 rows are copied in dozens of parts.
    fn attach(&self, command: Rowtide) -> Rowtide;

    fn create_table(&self, table: Table);

    /// Commits the writes in order, as one transaction where the system has those.
    fn apply(&self, writes: &[(Table, Write)]);

    fn rows(&self, table: Table) -> Vec<Row>;

    /// The pipeline by way of which its rows reach ours, if there is one.
    fn upstream(&self) -> Option<Rowtide> {
        None
    }

    /// Turns a row as a sink has it, or null, into one with `id` and `stamp`.
    fn plain(row: Value) -> Value {
        row
    }
}

/// A source that keeps its log until the pipeline acknowledges it.
pub trait Acknowledges: Source {
    /// Makes the log grow by something that is not captured, and returns a position within that.
    fn write_elsewhere(&self) -> u64;

    fn acknowledged(&self) -> u64;

    /// The proxy through which the pipeline reaches the source.
    fn link(&self) -> &Proxy;
}

pub trait AddsColumns: Source {
    /// Whether it has DDL. Otherwise it adds a column by updating each row.
    const ALTERS: bool = false;

    /// Adds an integer column in which old and new rows have `value`.
    fn add_column(&self, table: Table, column: &str, value: i64);

    /// Runs the DDL that `choice` picks, which leaves `id` and `stamp` as they are.
    fn alter(&self, _table: Table, _choice: u16) {}
}

pub trait Sink: Sized {
    /// Whether no change repeats after a crash.
    const EXACTLY_ONCE: bool;

    /// An empty place of its own, for the tables of `database`.
    fn create(binary: &str, database: &str) -> Self;

    /// Adds its URL and settings, after the source's.
    fn attach(&self, command: Rowtide) -> Rowtide;

    /// What a reader finds of the table now. `printed` is the standard output of all runs so far.
    fn read(&mut self, table: Table, printed: &str) -> Content;
}

/// A sink that can be kept from taking anything.
pub trait Stalls: Sink {
    /// As [`Sink::create`], where a stall disturbs no other test.
    fn create_apart(binary: &str, database: &str) -> Self;

    /// The proxy through which the pipeline reaches the sink.
    fn link(&self) -> &Proxy;
}

pub enum Content {
    /// The events, in order within each shard.
    Log(Vec<Entry>),
    /// Only the latest rows, as objects.
    Rows(Vec<Value>),
}

/// One event in a sink that keeps them all.
pub struct Entry {
    /// The part of the sink that holds it. A truncate clears only its own.
    pub shard: i32,
    pub envelope: Value,
}

impl Entry {
    /// `None` unless the event is for `table`. Avro has JSON with no schema as a string.
    pub fn of(table: Table, shard: i32, event: Value) -> Option<Self> {
        let envelope = match event {
            Value::String(json) => serde_json::from_str(&json).expect("not JSON"),
            envelope => envelope,
        };
        (envelope["source"]["table"] == table.name).then_some(Self { shard, envelope })
    }
}
