use rowtide_kit::Rowtide;
use rowtide_kit::SqliteFile;
use rowtide_kit::conformance::{Content, Sink, Table};

pub struct Sqlite(SqliteFile);

impl Sink for Sqlite {
    const EXACTLY_ONCE: bool = true;

    fn create(_binary: &str, _database: &str) -> Self {
        Self(SqliteFile::create())
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        command.arg(self.0.url())
    }

    fn read(&mut self, table: Table, _: &str) -> Content {
        Content::Rows(match self.0.has(table.name) {
            true => self.0.json(&format!("SELECT * FROM {}", table.name)),
            false => Vec::new(),
        })
    }
}
