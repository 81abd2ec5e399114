//! The SQLite dialect.
//!
//! The database is a file with one writer at a time. It is in WAL mode, so readers go on while we
//! write, and each commit is synced. Rows go in through one prepared statement for each batch:
//! without a network in between, that is the bulk path.

mod alter;
mod catalog;
mod cell;
mod default;
mod definition;
mod error;
mod index;
mod reshape;
mod session;
#[cfg(test)]
mod tests;
mod types;

use std::borrow::Cow;
use std::time::Duration;

use rowtide_model::design::{Fitting, FittingKind};
use rowtide_model::{Arena, Error, Result, Value, async_trait};

use self::session::SqliteSession;
use self::types::Storage;
use crate::dialect::{Cell, Column, Dialect, Form, Layout, Misfit, Session, Traits};

/// How long a statement waits for another program's lock.
const PATIENCE: Duration = Duration::from_secs(5);
/// Our function for what `IS` cannot do: tell -0.0 from 0.0.
const IS_SAME: &str = "rowtide_is_same";
/// For spelling SQL, which does not depend on the file.
const SQL: &dyn Dialect = &Sqlite {
    path: Cow::Borrowed(""),
    patience: PATIENCE,
    fires_triggers: false,
};

#[derive(Clone, Debug)]
pub struct Sqlite {
    path: Cow<'static, str>,
    patience: Duration,
    fires_triggers: bool,
}

impl Sqlite {
    /// Takes `sqlite:shop.db`, `sqlite://shop.db` or `sqlite:///var/lib/shop.db`.
    pub fn new(url: &str) -> Result<Self> {
        let path = (url
            .strip_prefix("sqlite://")
            .or(url.strip_prefix("sqlite:")))
        .unwrap_or("");
        let problem = match path {
            "" => "the SQLite URL names no file",
            ":memory:" => "a SQLite database in memory would lose its rows",
            _ if path.contains('?') => "a SQLite URL takes no options",
            _ => {
                return Ok(Self {
                    path: path.to_owned().into(),
                    patience: PATIENCE,
                    fires_triggers: false,
                });
            }
        };
        Err(Error::usage(problem).help("write it as sqlite:path/to/file.db"))
    }
}

#[async_trait]
impl Dialect for Sqlite {
    fn traits(&self) -> Traits {
        Traits {
            system: "sqlite",
            key_last: false,
            transactional_ddl: true,
            single_writer: true,
            ignores_case: true,
            longest_name: usize::MAX,
            counts_characters: false,
            begin: "BEGIN IMMEDIATE",
            overriding: "",
        }
    }

    fn fire_triggers(&mut self) {
        self.fires_triggers = true;
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        let session = tokio::task::block_in_place(|| SqliteSession::open(self))?;
        Ok(Box::new(session))
    }

    fn carries(&self, fitting: &Fitting, _like: bool) -> bool {
        match &fitting.kind {
            FittingKind::NotNull | FittingKind::AutoIncrement | FittingKind::ForeignKey { .. } => {
                true
            }
            FittingKind::Default(preset) => preset.is_some(),
            FittingKind::Index { plain, .. } => *plain,
            FittingKind::Check => false,
        }
    }

    fn encode(
        &self,
        value: Value<'_>,
        column: &Column,
        _form: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        cell::encode(value, &column.ty.holds, Storage::of_column(column), out).map(|()| true)
    }

    fn is_same(&self, column: &Column, parameter: &str) -> String {
        let name = self.quote(&column.name);
        match Storage::of_column(column) {
            Storage::Untouched => format!("{IS_SAME}({name}, {parameter})"),
            _ => format!("{name} IS {parameter} COLLATE BINARY"),
        }
    }

    fn constant(&self, cell: &[u8], _: &Column) -> String {
        cell::spell(cell::decode(Cell::Bytes(cell)))
    }

    fn shown(&self, name: &str, _: &Column) -> String {
        cell::shown(name)
    }

    fn read_back(
        &self,
        shown: &str,
        _: &Column,
        _: &Arena,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        cell::read_back(shown, out).ok_or(Misfit("of another kind"))
    }

    /// Without its storage class.
    fn text_in<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell.get(1..).unwrap_or(cell)
    }

    fn exact(&self, text: &str) -> String {
        format!("{text} COLLATE BINARY")
    }

    /// A pattern sees no further than a NUL, so that counts as any character.
    fn has_character(&self, text: &str, characters: &str) -> String {
        format!("{text} GLOB '*[{characters}]*' OR instr(CAST({text} AS BLOB), x'00')")
    }

    fn just_one(&self, table: &Layout, condition: &str) -> String {
        let identity = table.columns.first().and_then(types::row_identity);
        let (identity, table) = (identity.unwrap_or("_rowid_"), &table.addressed);
        format!("({identity}) = (SELECT {identity} FROM {table} WHERE {condition} LIMIT 1)")
    }
}
