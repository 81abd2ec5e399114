use std::sync::Mutex;

use rowtide_kit::conformance::{Acknowledges, AddsColumns, Row, Source, Table, Write};
use rowtide_kit::{Database, Proxy, Rowtide, Session};

pub struct Postgres {
    writer: Mutex<Session>,
    proxy: Proxy,
    db: Database,
}

impl Source for Postgres {
    const KEYLESS: bool = true;
    const DELETES: bool = true;
    const EVERY_CHANGE: bool = true;

    fn create() -> Self {
        let db = Database::create();
        Self {
            writer: Mutex::new(db.session()),
            proxy: Proxy::to(db.port()),
            db,
        }
    }

    fn database(&self) -> String {
        self.db.name().to_owned()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let url = self.db.url_at(self.proxy.port());
        command.arg(url).set("snapshot.part.bytes", 8192)
    }

    fn create_table(&self, Table { name, keyed }: Table) {
        let identity = match keyed {
            true => "ADD PRIMARY KEY (id)".to_owned(),
            false => format!("REPLICA IDENTITY FULL; CREATE INDEX ON {name} (id)"),
        };
        self.db.sql(&format!(
            "CREATE TABLE {name} (id bigint, stamp bigint, filler text DEFAULT repeat('x', 150));
             ALTER TABLE {name} {identity}"
        ));
    }

    fn apply(&self, writes: &[(Table, Write)]) {
        let statement = |(Table { name, .. }, write): &(Table, Write)| match write {
            Write::Insert(Row { id, stamp }) => {
                format!("INSERT INTO {name} VALUES ({id}, {stamp});")
            }
            Write::Update(old, Row { id, stamp }) => {
                format!("UPDATE {name} SET id = {id}, stamp = {stamp} WHERE id = {old};")
            }
            Write::Delete(id) => format!("DELETE FROM {name} WHERE id = {id};"),
        };
        let statements: String = writes.iter().map(statement).collect();
        self.writer.lock().unwrap().sql(&statements);
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        table.select(|query| self.db.json(query))
    }
}

impl Acknowledges for Postgres {
    fn write_elsewhere(&self) -> u64 {
        let before = self.db.int("SELECT pg_current_wal_insert_lsn() - '0/0'");
        self.db
            .sql("SELECT pg_logical_emit_message(true, 'other', 'x')");
        before as u64
    }

    fn acknowledged(&self) -> u64 {
        self.db.int(
            "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots
             WHERE database = current_database() AND NOT temporary",
        ) as u64
    }

    fn link(&self) -> &Proxy {
        &self.proxy
    }
}

impl AddsColumns for Postgres {
    const ALTERS: bool = true;

    fn alter(&self, table: Table, choice: u16) {
        self.db.sql(&table.altering(choice));
    }

    fn add_column(&self, table: Table, column: &str, value: i64) {
        self.db.sql(&table.adding(column, value));
    }
}
