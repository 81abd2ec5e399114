//! A SQLite file of a test's own.

use std::path::PathBuf;

use rowtide_servers::Folder;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};

use crate::{PATIENCE, sorted, unique_name};

/// The file exists only once something has opened it. Dropping this removes it.
pub struct SqliteFile(Folder, String);

impl SqliteFile {
    pub fn create() -> Self {
        let folder = Folder::new("sqlite").expect("cannot create a folder");
        Self(folder, unique_name())
    }

    /// What a pipeline that reads it calls the database.
    pub fn name(&self) -> &str {
        &self.1
    }

    pub fn path(&self) -> PathBuf {
        self.0.join(format!("{}.db", self.1))
    }

    pub fn url(&self) -> String {
        format!("sqlite:{}", self.path().display())
    }

    /// A connection as an application has it, with foreign keys and triggers on.
    pub fn connect(&self) -> Connection {
        let connection = Connection::open(self.path()).expect("cannot open the file");
        connection.busy_timeout(PATIENCE).expect("it is in range");
        connection
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.connect().execute_batch(statements).expect(statements);
    }

    pub fn has(&self, table: &str) -> bool {
        let query = format!("SELECT 1 FROM sqlite_schema WHERE name = '{table}'");
        !self.json(&query).is_empty()
    }

    /// A query's rows as objects, [`sorted`]. A blob is `\x` and hex, as Postgres prints one.
    #[track_caller]
    pub fn json(&self, query: &str) -> Vec<Value> {
        let connection = self.connect();
        let mut statement = connection.prepare(query).expect(query);
        let rows = statement.query_map([], |row| {
            let names = row.as_ref().column_names().enumerate();
            let members = names.map(|(index, name)| (name.into(), json(row.get_ref_unwrap(index))));
            Ok(Value::Object(Map::from_iter(members)))
        });
        sorted(rows.expect(query).map(|row| row.expect(query)))
    }

    /// The values of a query's first column, which are text.
    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        let connection = self.connect();
        let mut statement = connection.prepare(query).expect(query);
        let values = statement.query_map([], |row| row.get(0)).expect(query);
        values.collect::<Result<_, _>>().expect(query)
    }
}

fn json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => str::from_utf8(text).expect("not UTF-8").into(),
        ValueRef::Blob(bytes) => {
            let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
            format!("\\x{digits}").into()
        }
    }
}
