//! Runs DDL on a real server, follows it through the binlog, and holds the catalog to its word: it
//! agrees with `information_schema`, and rows have changed only where a counter says so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::{Address, Connection, describe, quote_ident};
use rowtide_kit::servers::{Mysql, MysqlOptions};
use rowtide_kit::{MysqlDatabase, MysqlSession};
use rowtide_model::Name;
use rowtide_mysql_binlog::{self as binlog, Binlog, Coordinates, Item, Options, Start};
use rowtide_mysql_ddl::{Catalog, Dialect, Logged, Reach, Tracked, agree, parse};
use tokio::runtime::{Builder, Runtime};

/// Each row's values by the ids of their columns.
type Rows = Vec<BTreeMap<u32, Option<String>>>;

pub struct Witness {
    pub catalog: Catalog,
    pub dialect: Dialect,
    /// Statements run on it, and may leave its settings changed.
    pub session: MysqlSession,
    /// By the ids of their tables.
    rows: BTreeMap<u64, Rows>,
    /// It has only the grants of a pipeline.
    reader: Connection,
    log: Binlog,
    reached: Coordinates,
    runtime: Runtime,
    pub db: MysqlDatabase,
    pub failed: bool,
    _server: Mysql,
}

/// What one statement did to the catalog.
#[derive(Debug, Default, PartialEq)]
pub struct Effect {
    pub unknown: bool,
    pub rewrites: bool,
    pub removals: bool,
}

impl Witness {
    /// Its database is `d`, and there is another named `other`.
    pub fn start(options: MysqlOptions) -> Self {
        let server = options.start().unwrap();
        let db = MysqlDatabase::source_named(&server.url(), "d");
        db.sql("CREATE DATABASE other; ALTER DATABASE d CHARACTER SET utf8mb4");
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let address = Address::parse(&db.url()).unwrap();
        let mut reader = runtime.block_on(Connection::open(&address)).unwrap();
        let dialect = Dialect {
            is_mariadb: reader.server().is_mariadb,
            version: reader.server().version,
            folds_names: db.text("SELECT @@lower_case_table_names") != "0",
        };
        let reached = runtime.block_on(binlog::end(&mut reader)).unwrap();
        let log = runtime.block_on(async {
            let options = Options {
                server: binlog::identity(&mut reader).await.unwrap(),
                database: "".into(),
                folds_names: dialect.folds_names,
                timeout: Duration::from_secs(60),
            };
            Binlog::read(address, Start::At(reached), options)
        });
        Self {
            catalog: Catalog::new("d".into(), "utf8mb4".into()),
            dialect,
            session: db.session(),
            rows: BTreeMap::new(),
            reader,
            log,
            reached,
            runtime,
            db,
            failed: false,
            _server: server,
        }
    }

    pub fn definition(&self, table: &str) -> Option<&Definition> {
        self.catalog.tables.get(table)?.definition.as_ref()
    }

    /// Runs statements that the server must accept, and that change no rows but by DDL.
    #[track_caller]
    pub fn follow(&mut self, sql: &str) -> Effect {
        self.session.sql(sql);
        self.judge()
            .unwrap_or_else(|lie| panic!("{lie}\nin: {sql}"))
    }

    /// Runs statements that write rows, and takes the rows as they are then.
    pub fn write(&mut self, sql: &str) {
        self.db.sql(sql);
        self.take_rows();
    }

    /// `None` if the server has crashed.
    pub fn log_end(&mut self) -> Option<Coordinates> {
        self.runtime.block_on(binlog::end(&mut self.reader)).ok()
    }

    pub fn take_rows(&mut self) {
        self.rows = self.read_rows();
    }

    /// Applies what was logged since the last call. `Err` says what the catalog has got wrong.
    pub fn judge(&mut self) -> Result<Effect, String> {
        let before = self.catalog.clone();
        let truncated = self.catch_up()?;
        let unknown = self.compare_definitions()?;
        let rows = self.read_rows();
        let mut effect = Effect {
            unknown: !unknown.is_empty(),
            ..Effect::default()
        };
        for (name, table) in &self.catalog.tables {
            let Some(old) = before.tables.values().find(|old| old.id == table.id) else {
                continue;
            };
            if unknown.contains(name) || truncated.contains(name) {
                continue;
            }
            effect.rewrites |= old.rewrites != table.rewrites;
            effect.removals |= old.removals != table.removals;
            compare_rows(old, &self.rows[&old.id], table, &rows[&table.id])
                .map_err(|lie| format!("{name} {lie}"))?;
        }
        self.rows = rows;
        Ok(effect)
    }

    /// Returns the tables that were truncated.
    fn catch_up(&mut self) -> Result<BTreeSet<Name>, String> {
        let end = self.log_end().unwrap();
        let mut truncated = BTreeSet::new();
        while self.reached < end {
            for item in self.runtime.block_on(self.log.next()).unwrap() {
                match item {
                    Item::Statement(statement) => truncated.extend(self.apply(&statement)?),
                    Item::End(at) | Item::Idle(at) => self.reached = at,
                    _ => {}
                }
            }
        }
        Ok(truncated)
    }

    fn apply(&mut self, statement: &binlog::Statement) -> Result<Option<Name>, String> {
        let logged = Logged {
            sql: &String::from_utf8_lossy(&statement.sql),
            database: &statement.database,
            sql_mode: statement.sql_mode,
            explicit_timestamp_defaults: statement.explicit_timestamp_defaults,
        };
        let statement = match self.failed {
            true => parse(&logged, self.dialect).failed(),
            false => parse(&logged, self.dialect),
        };
        let before = self.catalog.tables.clone();
        let named = self.catalog.apply(&statement);
        let after = &self.catalog.tables;
        let mut names = before.keys().chain(after.keys());
        if let Some(name) =
            names.find(|it| before.get(*it) != after.get(*it) && !named.contains(it))
        {
            return Err(format!("{name} has changed, and is not among {named:?}"));
        }
        match statement.reach("d") {
            Reach::Truncates(name) => Ok(Some(name)),
            Reach::Writes(_) => Err(format!("taken for a write: {}", logged.sql)),
            _ => Ok(None),
        }
    }

    /// Adopts the tables that are unknown, and returns their names.
    fn compare_definitions(&mut self) -> Result<BTreeSet<Name>, String> {
        let described = self
            .runtime
            .block_on(describe(&mut self.reader, "d", None))
            .unwrap();
        if !self.catalog.charset.is_empty() && self.catalog.charset != described.charset {
            return Err(format!("the database has {}", described.charset));
        }
        self.catalog.charset = described.charset;
        if !self.catalog.tables.keys().eq(described.tables.keys()) {
            let (ours, theirs) = (self.catalog.tables.keys(), described.tables.keys());
            return Err(format!("the tables are {theirs:?}, not {ours:?}"));
        }
        let mut unknown = BTreeSet::new();
        for (name, described) in described.tables {
            let described = described.map_err(|error| error.to_string())?;
            match self.definition(&name) {
                Some(tracked) if agree(tracked, &described) => {}
                Some(tracked) => {
                    return Err(format!("{name}: {}", difference(tracked, &described)));
                }
                None => {
                    self.catalog.adopt(&name, described);
                    unknown.insert(name);
                }
            }
        }
        Ok(unknown)
    }

    fn read_rows(&self) -> BTreeMap<u64, Rows> {
        let read = |(name, table): (&Name, &Arc<Tracked>)| {
            let columns = &table.definition.as_ref().unwrap().columns;
            let list = Vec::from_iter(columns.iter().map(selection)).join(", ");
            let rows = self
                .db
                .rows(&format!("SELECT {list} FROM {}", quote_ident(name)));
            let by_id = |row: Vec<Option<String>>| {
                let values = columns.iter().zip(row);
                (values.map(|(column, text)| (column.id, text.map(|it| plain(column, &it)))))
                    .collect()
            };
            (table.id, rows.into_iter().map(by_id).collect())
        };
        self.catalog.tables.iter().map(read).collect()
    }
}

fn difference(tracked: &Definition, described: &Definition) -> String {
    let lines = |definition: &Definition| {
        let columns = definition.columns.iter().enumerate().map(|(place, it)| {
            let facts = (&it.charset, it.nullable, it.generated);
            format!("{place} {} {} {facts:?}", it.name, it.ty)
        });
        let keys = definition.foreign_keys.iter().map(|it| format!("{it:?}"));
        let rest = Definition {
            columns: Vec::new(),
            foreign_keys: Vec::new(),
            ..definition.clone()
        };
        BTreeSet::from_iter(columns.chain(keys).chain([format!("{rest:?}")]))
    };
    let (ours, theirs) = (lines(tracked), lines(described));
    format!(
        "tracked {:?}\ndescribed {:?}",
        &ours - &theirs,
        &theirs - &ours
    )
}

fn selection(column: &Column) -> String {
    use DataType::*;
    let name = quote_ident(&column.name);
    match column.ty {
        Binary(_) | Varbinary(_) | Blob(_) | Geometry(_) | Vector(_) => format!("HEX({name})"),
        Bit(_) => format!(r"CONCAT('b\'', BIN({name}), '\'')"),
        _ => name,
    }
}

/// Without the zeros that only say how wide the column is.
fn plain(column: &Column, text: &str) -> String {
    use DataType::*;
    let trimmed = match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.'),
        false => text,
    };
    match column.ty {
        Boolean | Int { .. } | Decimal { .. } => trimmed.trim_start_matches('0').into(),
        Float | Double => text.parse::<f64>().unwrap().to_string(),
        Time(_) | Datetime(_) | Timestamp(_) => trimmed.into(),
        _ => text.into(),
    }
}

fn compare_rows(
    old: &Tracked,
    old_rows: &Rows,
    new: &Tracked,
    new_rows: &Rows,
) -> Result<(), String> {
    if old.removals != new.removals {
        return Ok(());
    }
    let definition = new.definition.as_ref().unwrap();
    let promised = definition.columns.iter();
    let promised =
        promised.filter(|it| old.rewrites == new.rewrites || definition.key.contains(&it.name));
    let values = |rows: &Rows| {
        let value = |row: &BTreeMap<u32, Option<String>>, column: &Column| match row.get(&column.id)
        {
            Some(value) => value.clone(),
            None => column.older_rows.as_ref().map(|it| plain(column, it)),
        };
        let row = |row| Vec::from_iter(promised.clone().map(|column| value(row, column)));
        let mut rows = Vec::from_iter(rows.iter().map(row));
        rows.sort();
        rows
    };
    match (values(old_rows), values(new_rows)) {
        (expected, found) if expected == found => Ok(()),
        (expected, found) => Err(format!("should have {expected:?}\nbut has {found:?}")),
    }
}
