use rowtide_kit::Rowtide;
use rowtide_kit::conformance::{AddsColumns, Row, Source, Table, Write};

use crate::polling::{Db, Engine, on_source};

pub type Postgres = Polled<{ Engine::Postgres as usize }>;
pub type Mysql = Polled<{ Engine::Mysql as usize }>;
pub type Sqlite = Polled<{ Engine::Sqlite as usize }>;

/// Mode `timestamp`, in pages of a few rows.
pub struct Polled<const ENGINE: usize>(Db);

impl<const ENGINE: usize> Source for Polled<ENGINE> {
    const KEYLESS: bool = false;
    const DELETES: bool = false;
    const EVERY_CHANGE: bool = false;

    fn create() -> Self {
        Self(Db::create(Engine::ALL[ENGINE]))
    }

    fn database(&self) -> String {
        self.0.name()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        (on_source(command, &self.0.url()).set("mode", "timestamp"))
            .set("timestamp.column.name", "changed")
            .set("poll.interval.ms", 20)
            .set("batch.max.rows", 25)
            .set("snapshot.part.bytes", 8192)
    }

    fn create_table(&self, Table { name, .. }: Table) {
        let filler = "x".repeat(150);
        self.0.sql(&format!(
            "CREATE TABLE {name} (id bigint PRIMARY KEY, stamp bigint, filler varchar(150) DEFAULT '{filler}',
                 changed {{TIME}} NOT NULL DEFAULT {{NOW}});
             CREATE INDEX {name}_changed ON {name} (changed, id)"
        ));
    }

    fn apply(&self, writes: &[(Table, Write)]) {
        let statement = |(Table { name, .. }, write): &(Table, Write)| match write {
            Write::Insert(Row { id, stamp }) => {
                format!("INSERT INTO {name} (id, stamp) VALUES ({id}, {stamp});")
            }
            Write::Update(id, Row { stamp, .. }) => {
                format!("UPDATE {name} SET stamp = {stamp}, changed = {{NOW}} WHERE id = {id};")
            }
            Write::Delete(_) => unreachable!("polling sees no deletes"),
        };
        let statements: String = writes.iter().map(statement).collect();
        self.0.sql(&format!("BEGIN; {statements} COMMIT"));
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        table.select(|query| self.0.json(query))
    }
}

impl<const ENGINE: usize> AddsColumns for Polled<ENGINE> {
    const ALTERS: bool = true;

    fn alter(&self, table: Table, choice: u16) {
        self.0.sql(&table.altering(choice));
    }

    fn add_column(&self, table: Table, column: &str, value: i64) {
        self.0.sql(&table.adding(column, value));
    }
}
