//! One connection to the file.
//!
//! A session that only reads changes nothing: the file is created, and put into WAL mode, by the
//! first call that may write. Until it exists, an empty database in memory answers for it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rowtide_model::{Error, Finding, Result, async_trait};
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::task::block_in_place;

use super::error::{Fault, Outcome};
use super::{IS_SAME, SQL, alter, catalog, cell, types};
use crate::dialect::{
    Alteration, Batch, Column, ColumnType, ColumnWish, Existing, Failure, Numbered, Place,
    STATE_TABLE, Session, Step, TablePlan,
};

/// A few for each table that is being written.
const CACHED_STATEMENTS: usize = 1024;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;
const PRAGMAS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -8192;
    PRAGMA journal_size_limit = 67108864;
    SELECT 1 FROM sqlite_schema LIMIT 0";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    /// The file did not exist when we last looked.
    None,
    Read,
    Write,
}

pub struct SqliteSession {
    path: PathBuf,
    patience: Duration,
    fires_triggers: bool,
    db: Connection,
    access: Access,
}

/// The one name of a file that need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            break;
        };
        let folder = fs::canonicalize(folder)?;
        match fs::read_link(folder.join(name)) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    fs::canonicalize(path)
}

impl SqliteSession {
    pub fn open(dialect: &super::Sqlite) -> Result<Self> {
        let path = Path::new(&*dialect.path);
        let path = resolve(path).map_err(|cause| {
            Error::stop(format!("cannot find the folder of {}", path.display()))
                .because(cause)
                .help("create the folder, or correct the path")
        })?;
        if path.is_dir() {
            let error = Error::stop(format!("{} is a folder", path.display()));
            return Err(error.help("name a file in it"));
        }
        let stand_in = Connection::open_in_memory()
            .and_then(|db| db.execute_batch("PRAGMA query_only = ON").map(|()| db));
        let mut session = Self {
            path,
            patience: dialect.patience,
            fires_triggers: dialect.fires_triggers,
            db: stand_in.map_err(|cause| Fault::from(cause).error)?,
            access: Access::None,
        };
        session.with(Access::Read, |_| Ok(()))?;
        Ok(session)
    }

    fn connect(&self) -> Outcome<Connection> {
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
        let db = Connection::open_with_flags(&self.path, flags)?;
        db.busy_timeout(self.patience)?;
        db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        for feature in [
            DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY,
            // It takes the quoted name of a missing column for a text.
            DbConfig::SQLITE_DBCONFIG_DQS_DML,
        ] {
            db.set_db_config(feature, false)?;
        }
        db.set_db_config(
            DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
            self.fires_triggers,
        )?;
        db.create_scalar_function(IS_SAME, 2, FunctionFlags::default(), |call| {
            Ok(match (call.get_raw(0), call.get_raw(1)) {
                (ValueRef::Real(left), ValueRef::Real(right)) => left.to_bits() == right.to_bits(),
                (left, right) => left == right,
            })
        })?;
        db.execute_batch(PRAGMAS)?;
        Ok(db)
    }

    fn gain(&mut self, access: Access) -> Outcome<()> {
        if self.access == Access::None && (access == Access::Write || self.path.exists()) {
            (self.db, self.access) = (self.connect()?, Access::Read);
        }
        if access == Access::Write && self.access == Access::Read && self.db.is_autocommit() {
            self.db.pragma_update(None, "journal_mode", "WAL")?;
            self.access = Access::Write;
        }
        Ok(())
    }

    fn with<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&Connection) -> Outcome<T>,
    ) -> Result<T> {
        block_in_place(|| {
            self.gain(access).map_err(|fault| {
                (fault.error).during(format_args!("cannot open {}", self.path.display()))
            })?;
            work(&self.db).map_err(|fault| fault.error)
        })
    }
}

/// SQLite would put a new number in the place of a rowid's NULL.
#[inline]
pub fn refuse_null(value: ValueRef<'_>, table: &str, column: &Column) -> Outcome<()> {
    if !column.nullable && matches!(value, ValueRef::Null) {
        let problem = format!("NOT NULL constraint failed: {table}.{}", column.name);
        return Err(Error::stop(problem).into());
    }
    Ok(())
}

fn write(db: &Connection, batch: &Batch<'_>) -> Outcome<u64> {
    // A table's own ON CONFLICT clause could skip our row, or delete another.
    let sql = batch.statement(SQL);
    let mut statement = db.prepare_cached(&match sql.split_once(' ') {
        Some((verb @ ("INSERT" | "UPDATE"), rest)) => format!("{verb} OR ABORT {rest}"),
        _ => sql,
    })?;
    let mut count = 0;
    for &pair in &batch.rows {
        for (index, (column, cell)) in batch.parameters(pair).enumerate() {
            let value = cell::decode(cell);
            if index < batch.set.len() {
                refuse_null(value, &batch.table.place.table, column)?;
            }
            statement.raw_bind_parameter(index + 1, value)?;
        }
        count += statement.raw_execute()? as u64;
    }
    Ok(count)
}

fn run(db: &Connection, sql: &str) -> Outcome<u64> {
    // Other databases let this pass outside a transaction.
    if db.is_autocommit() && sql == "ROLLBACK" {
        return Ok(0);
    }
    let before = db.total_changes();
    db.prepare(sql)?
        .raw_query()
        .mapped(|_| Ok(()))
        .try_for_each(|row| row)?;
    Ok(db.total_changes() - before)
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
        other => Some(cell::spell(other)),
    }
}

#[async_trait]
impl Session for SqliteSession {
    async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.with(Access::Read, |db| {
            let mut statement = db.prepare(sql)?;
            let width = statement.column_count();
            let rows = statement.query_map([], |row| {
                (0..width)
                    .map(|index| row.get_ref(index).map(text))
                    .collect()
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    async fn apply(&mut self, steps: &[Step<'_>]) -> Result<Vec<u64>, Failure> {
        let (mut counts, mut clash) = (Vec::with_capacity(steps.len()), false);
        let applied = self.with(Access::Write, |db| {
            for step in steps {
                let count = match step {
                    Step::Sql(sql) => run(db, sql),
                    Step::Rows(batch) => write(db, batch),
                };
                counts.push(count.inspect_err(|fault| clash = fault.clash)?);
            }
            Ok(())
        });
        let step = counts.len();
        (applied.map(|()| counts)).map_err(|error| Failure { step, error, clash })
    }

    async fn advance_tables(&mut self, tables: &[Numbered], pause: bool) -> Result<()> {
        let has_counters = "SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'";
        if !pause || self.rows(has_counters).await?.is_empty() {
            return Ok(());
        }
        let rows = Vec::from_iter(tables.iter().map(|Numbered { place, last, .. }| {
            format!("({}, {last})", super::SQL.literal(&place.table))
        }));
        let counters = format!("(VALUES {})", rows.join(", "));
        // A table has a row here once it has had one of its own.
        let steps = [
            format!(
                "INSERT INTO sqlite_sequence SELECT * FROM {counters}
                 WHERE column1 NOT IN (SELECT name FROM sqlite_sequence)"
            ),
            format!(
                "UPDATE sqlite_sequence SET seq = column2 FROM {counters} WHERE name = column1 AND seq < column2"
            ),
        ];
        self.apply(&steps.map(Step::Sql)).await?;
        Ok(())
    }

    async fn identity(&mut self) -> Result<String> {
        Ok(format!("sqlite:{}", self.path.display()))
    }

    async fn findings(&mut self) -> Result<Vec<Finding>> {
        let is_read_only = self.with(Access::Read, |db| Ok(db.is_readonly("main")?))?;
        let finding = (is_read_only && self.access != Access::None).then(|| {
            Finding::blocker(
                format!("{} is read-only", self.path.display()),
                "let this user write the file and its folder",
            )
        });
        Ok(Vec::from_iter(finding))
    }

    async fn state_table(&mut self, create: bool) -> Result<Option<Place>> {
        let access = if create { Access::Write } else { Access::Read };
        let exists = self.with(access, |db| {
            if create {
                db.execute_batch(&format!(
                    "CREATE TABLE IF NOT EXISTS {STATE_TABLE} (pipeline TEXT NOT NULL, \
                     name TEXT NOT NULL, value TEXT, PRIMARY KEY (pipeline, name))"
                ))?;
            }
            let sql = "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?";
            Ok(db.prepare(sql)?.exists([STATE_TABLE])?)
        })?;
        Ok(exists.then(|| SQL.place_named(STATE_TABLE)))
    }

    /// The lock on the file ends with its process, so there is no session to find later.
    async fn enlist(&mut self, _pipeline: &str, _seat: usize) -> Result<()> {
        Ok(())
    }

    /// SQLite has no way to end the connection of another process.
    async fn evict(&mut self, _pipeline: &str) -> Result<()> {
        Ok(())
    }

    async fn describe(&mut self, place: &Place) -> Result<Option<Existing>> {
        let triggers = "SELECT count(*) > 0 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE";
        let fires = self.fires_triggers;
        self.with(Access::Read, |db| {
            let reacts = fires && db.query_row(triggers, [&*place.table], |row| row.get(0))?;
            Ok(catalog::describe(db, &place.table)?.map(|it| Existing { reacts, ..it }))
        })
    }

    async fn column_type(&mut self, wish: &ColumnWish<'_>) -> Result<ColumnType> {
        let Some(sql) = wish.chosen else {
            return Ok(types::natural(&wish.schema.ty));
        };
        catalog::chosen_type(sql).map_err(|fault| {
            Error::usage(format!("{sql} is not a type for SQLite")).because(fault.error.message())
        })
    }

    async fn create(&mut self, table: &TablePlan) -> Result<()> {
        self.with(Access::Write, |db| alter::create(db, table))
    }

    async fn alter(&mut self, table: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        self.with(Access::Write, |db| alter::alter(db, table, alterations))
    }
}
