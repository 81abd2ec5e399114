//! What keeps single tables from being captured.

use std::collections::BTreeMap;

use rowtide_client_mysql::definition::{ForeignKey, is_transactional};
use rowtide_client_mysql::{Connection, describe, quote_literal};
use rowtide_model::source::Demand;
use rowtide_model::{Error, Finding, Name, Result, TableName};

use super::setup::Setup;
use crate::config::UnloggedCascades;
use crate::server::{Server, logs_cascades};

/// How many names a message lists.
const MOST_NAMED: usize = 10;

/// Base tables, and whether each is transactional.
pub(super) type Listed = BTreeMap<Name, bool>;

pub(super) async fn list(
    connection: &mut Connection,
    database: &str,
    setup: &Setup,
) -> Result<Listed> {
    let sql = format!(
        "SELECT table_name, engine FROM information_schema.tables
         WHERE table_schema = {} AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
        quote_literal(database)
    );
    let read = |[name, engine]: [String; 2]| (setup.fold(&name), is_transactional(&engine));
    Ok(connection
        .texts(&sql)
        .await?
        .into_iter()
        .map(read)
        .collect())
}

pub(super) fn some_of(names: &[impl AsRef<str>]) -> String {
    let named = Vec::from_iter(names.iter().take(MOST_NAMED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub(crate) fn unreadable(table: &TableName, error: &Error) -> Finding {
    Finding::blocker(
        format!("cannot capture {table}: {}", error.message()),
        error.remedy().unwrap_or("leave it out with --tables"),
    )
}

/// A sink with tables repeats a cascade by itself, if it hears of the parent's change.
pub(super) async fn cascades(
    connection: &mut Connection,
    server: &Server,
    demand: &Demand,
    database: &str,
    captured: &Listed,
) -> Result<Vec<Finding>> {
    if server.config.unlogged_cascades == UnloggedCascades::Accept
        || logs_cascades(connection).await?
    {
        return Ok(Vec::new());
    }
    let mut sql = format!(
        "SELECT DISTINCT table_name FROM information_schema.key_column_usage
         WHERE table_schema = {} AND referenced_table_schema IS NOT NULL",
        quote_literal(database)
    );
    if demand.into_tables {
        sql += " AND referenced_table_schema <> table_schema";
    }
    let children = connection.texts::<1>(&sql).await?.concat().into_iter();
    let name = |child: String| {
        let found = captured.get_key_value(&*child);
        let (name, _) = found.or_else(|| captured.get_key_value(&*child.to_lowercase()))?;
        Some(name.clone())
    };
    let children = Vec::from_iter(children.filter_map(name));
    if children.is_empty() {
        return Ok(Vec::new());
    }
    let is_lost = |key: &&ForeignKey| {
        key.cascades() && (!demand.into_tables || key.parent_database.is_some())
    };
    let mut findings = Vec::new();
    for (name, definition) in describe(connection, database, Some(&children))
        .await?
        .tables
    {
        let keys = definition.iter().flat_map(|it| &it.foreign_keys);
        let child = server.name_of(&name);
        findings.extend(
            keys.filter(is_lost)
                .map(|key| unlogged_cascade(&child, key)),
        );
    }
    Ok(findings)
}

/// For a foreign key whose cascades neither the server logs nor the sink can repeat.
pub(crate) fn unlogged_cascade(child: &TableName, key: &ForeignKey) -> Finding {
    let (name, parent) = (&key.name, &key.parent);
    let database = key.parent_database.as_ref().unwrap_or(&child.db);
    Finding::blocker(
        format!(
            "foreign key {name} changes rows of {child} along with {database}.{parent}, and this server does not log those changes"
        ),
        "leave the table out with --tables, or do without those changes: --set unlogged.cascades=accept. \
         MySQL 9.6 and later log them, unless innodb_native_foreign_keys is on",
    )
}
