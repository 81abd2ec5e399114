//! The designs of tables, for a sink that mirrors them.
//!
//! What decides whether a row can be read and stored comes from a [`Definition`], which is as of
//! the stream. The rest comes from the server of today, which may be ahead. That is safe, since a
//! sink takes on what lets in fewer rows only once the stream has caught up.
//!
//! [`Definition`]: crate::definition::Definition

mod counters;
pub mod native;
mod preset;
pub mod shown;
mod table;
pub mod words;

use std::collections::{BTreeMap, HashMap};

use mysql_async::prelude::Queryable;
use rowtide_model::design::{Design, Literal};
use rowtide_model::{Name, Result, TableName};

pub use self::counters::read_counters;
use self::shown::ShownTable;
use self::table::Designer;
use crate::definition::Definition;
use crate::{Connection, from_driver, number, quote_ident, quote_literal};

/// How many tables are asked for in one round trip.
const AT_A_TIME: usize = 200;
/// The table has gone meanwhile, or the user has no grant on all of it.
const CANNOT_SHOW: [u16; 2] = [1146, 1142];

/// What the server says now of tables' exact types, collations, defaults, indexes and checks.
#[derive(Debug, Default)]
pub struct Today {
    is_mariadb: bool,
    tables: HashMap<Name, ShownTable>,
    /// By character set.
    default_collations: HashMap<String, String>,
}

impl Today {
    /// Reads all base tables of the database, or `only` some. Those that do not exist are left out.
    pub async fn read(
        connection: &mut Connection,
        database: &str,
        only: Option<&[Name]>,
    ) -> Result<Self> {
        let names = match only {
            Some(names) => names.to_vec(),
            None => base_tables(connection, database).await?,
        };
        let charsets = connection.texts("SHOW CHARACTER SET").await?;
        let default = |[charset, _, collation]: [String; 3]| (charset, collation);
        let mut today = Self {
            is_mariadb: connection.server().is_mariadb,
            tables: HashMap::new(),
            default_collations: charsets.into_iter().map(default).collect(),
        };
        let mut rest = &names[..];
        while !rest.is_empty() {
            let (asked, mut shown) = (&rest[..rest.len().min(AT_A_TIME)], Vec::new());
            // The server leaves out the statements after one that fails.
            let failed = match show(connection, database, asked, &mut shown).await {
                Ok(()) => 0,
                Err(error) if number(&error).is_some_and(|it| CANNOT_SHOW.contains(&it)) => 1,
                Err(error) => return Err(error),
            };
            rest = rest.get(shown.len() + failed..).unwrap_or_default();
            today.tables.extend(asked.iter().cloned().zip(shown));
        }
        Ok(today)
    }

    /// `definition` is as of the stream, and may be older than today. Columns, NOT NULL and foreign
    /// keys come from it. The rest comes from today, only where it still fits those columns.
    ///
    /// `dropped` counts how often an index or a constraint of each lower-case name has been
    /// dropped. `literal` gives a constant of the column at some place as the stream would carry it.
    pub fn design(
        &self,
        table: &TableName,
        id: u64,
        definition: &Definition,
        dropped: &BTreeMap<Name, u32>,
        literal: &dyn Fn(usize, &str) -> Option<Literal>,
    ) -> Design {
        let designer = Designer {
            today: self,
            shown: self.tables.get(&table.table),
            name: table,
            definition,
            dropped,
            literal,
        };
        designer.design(id)
    }
}

async fn base_tables(connection: &mut Connection, database: &str) -> Result<Vec<Name>> {
    let sql = format!(
        "SELECT table_name FROM information_schema.tables
         WHERE table_schema = {} AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
        quote_literal(database)
    );
    let rows = connection.texts(&sql).await?;
    Ok(rows.into_iter().map(|[name]| name.into()).collect())
}

/// Adds the tables to `shown`, as far as it gets.
async fn show(
    connection: &mut Connection,
    database: &str,
    tables: &[Name],
    shown: &mut Vec<ShownTable>,
) -> Result<()> {
    let database = quote_ident(database);
    let statement = |table: &Name| format!("SHOW CREATE TABLE {database}.{}", quote_ident(table));
    let sql = Vec::from_iter(tables.iter().map(statement)).join(";");
    let answer = connection.driver().query_iter(sql).await;
    let mut answer = answer.map_err(from_driver)?;
    for _ in tables {
        let rows: Vec<mysql_async::Row> = answer.collect().await.map_err(from_driver)?;
        let text = match rows.first().and_then(|row| row.as_ref(1)) {
            Some(mysql_async::Value::Bytes(text)) => String::from_utf8_lossy(text),
            _ => "".into(),
        };
        shown.push(ShownTable::parse(&text));
    }
    answer.drop_result().await.map_err(from_driver)
}
