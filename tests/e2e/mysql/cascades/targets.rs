//! One source into several kinds of target at once.

use rowtide_kit::servers::Flavor;
use rowtide_kit::{Database, Exit, MysqlDatabase, Rowtide, SqliteFile, sorted};
use serde_json::Value;

use super::command;

enum Store {
    Postgres(Box<Database>),
    Mysql(MysqlDatabase),
    Sqlite(SqliteFile),
}

pub struct Target {
    store: Store,
    is_history: bool,
    settings: Vec<(&'static str, &'static str)>,
}

impl Target {
    fn new(store: Store) -> Self {
        Self {
            store,
            is_history: false,
            settings: Vec::new(),
        }
    }

    /// Its owner cannot switch foreign keys off, so the target's own cascade too.
    pub fn postgres() -> Self {
        Self::new(Store::Postgres(Database::create().into()))
    }

    pub fn privileged_postgres() -> Self {
        let db = Database::create();
        (db.superuser()).sql(&format!("ALTER ROLE {} SUPERUSER", db.name()));
        Self::new(Store::Postgres(db.into()))
    }

    pub fn mysql(flavor: Flavor) -> Self {
        Self::new(Store::Mysql(MysqlDatabase::create(flavor)))
    }

    pub fn sqlite() -> Self {
        Self::new(Store::Sqlite(SqliteFile::create()))
    }

    /// One of each dialect.
    pub fn all(flavor: Flavor) -> [Self; 3] {
        [Self::postgres(), Self::mysql(flavor), Self::sqlite()]
    }

    pub fn history(mut self) -> Self {
        self.is_history = true;
        self.set("write.mode", "history")
    }

    pub fn set(mut self, key: &'static str, value: &'static str) -> Self {
        self.settings.push((key, value));
        self
    }

    fn url(&self) -> String {
        match &self.store {
            Store::Postgres(db) => db.url(),
            Store::Mysql(db) => db.url(),
            Store::Sqlite(file) => file.url(),
        }
    }

    pub fn command(&self, verb: &str, source: &MysqlDatabase) -> Rowtide {
        let command = command(verb, &source.url(), &self.url());
        (self.settings.iter()).fold(command, |command, (key, value)| command.set(key, value))
    }

    #[track_caller]
    pub fn sync(&self, source: &MysqlDatabase) -> Exit {
        self.command("run", source).once().succeed()
    }

    #[track_caller]
    pub fn json(&self, query: &str) -> Vec<Value> {
        match &self.store {
            Store::Postgres(db) => db.json(query),
            Store::Mysql(db) => db.json(query),
            Store::Sqlite(file) => file.json(query),
        }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        match &self.store {
            Store::Postgres(db) => db.sql(statements),
            Store::Mysql(db) => db.sql(statements),
            Store::Sqlite(file) => file.sql(statements),
        }
    }

    pub fn has_rows(&self, table: &str) -> bool {
        let exists = match &self.store {
            Store::Postgres(db) => {
                db.text(&format!("SELECT to_regclass('{table}') IS NOT NULL")) == "t"
            }
            Store::Mysql(db) => !db.rows(&format!("SHOW TABLES LIKE '{table}'")).is_empty(),
            Store::Sqlite(file) => file.has(table),
        };
        exists
            && !self
                .json(&format!("SELECT 1 AS one FROM {table} LIMIT 1"))
                .is_empty()
    }

    /// The present rows, without a history's own columns.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        let present = if self.is_history {
            "WHERE valid_to IS NULL"
        } else {
            ""
        };
        comparable(self.json(&format!("SELECT * FROM {table} {present}")))
    }

    /// Some columns of a history's present rows, whatever their types.
    pub fn texts(&self, (table, columns): (&str, &str)) -> Vec<Value> {
        let shown = |name: &str| match self.store {
            Store::Postgres(_) => format!("{name}::text AS {name}"),
            Store::Mysql(_) => format!("HEX(CONCAT({name})) AS {name}"),
            Store::Sqlite(_) => format!("quote({name}) AS {name}"),
        };
        let shown = Vec::from_iter(columns.split(", ").map(shown)).join(", ");
        self.json(&format!(
            "SELECT {shown} FROM {table} WHERE valid_to IS NULL"
        ))
    }

    /// Compares tables of integers and text.
    #[track_caller]
    pub fn assert_equal(&self, source: &MysqlDatabase, tables: &[&str]) {
        for table in tables {
            let found = self.rows(table);
            let expected = comparable(source.json(&format!("SELECT * FROM {table}")));
            let beyond = |these: &[Value], those: &[Value]| {
                let others = these.iter().filter(|row| !those.contains(row));
                Value::from_iter(others.take(5).cloned())
            };
            assert!(
                found == expected,
                "{table} in {} (history: {}) has {} rows for {}, with {} and without {}",
                self.url().split(':').next().unwrap(),
                self.is_history,
                found.len(),
                expected.len(),
                beyond(&found, &expected),
                beyond(&expected, &found),
            );
        }
    }

    /// Catches up without copying a table again, and compares.
    #[track_caller]
    pub fn follows(&self, source: &MysqlDatabase, tables: &[&str]) {
        let log = self.sync(source).stderr;
        assert!(!log.contains("again, because"), "{log}");
        self.assert_equal(source, tables);
    }
}

fn comparable(mut rows: Vec<Value>) -> Vec<Value> {
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        let added = ["valid_from", "valid_to", "operation", "change_order"];
        row.retain(|name, _| !added.contains(&name.as_str()));
        row.sort_keys();
    }
    sorted(rows)
}
