//! Moves sequences. None is moved back or out of its bounds, so repeating a move is harmless.

use rowtide_client_postgres::design::native::{Numbering, Qualified};
use rowtide_client_postgres::{Connection, quote_literal};
use rowtide_model::design::Counter;
use rowtide_model::{Context, Result, TableName};

use super::ddl::oid_of;
use crate::dialect::{Dialect, Numbered};

/// Each sequence stays locked until its statement ends, and the server has room for few locks.
const AT_A_TIME: usize = 500;

/// Moves an ascending sequence past `value`, by whole steps: one that gives even numbers goes on so.
pub fn pass(dialect: &dyn Dialect, sequence: &str, value: i64) -> String {
    format!(
        "SELECT setval(seqrelid, ({value} - ({value}::numeric - last_value) % seqincrement)::int8) \
         FROM {sequence} s, pg_sequence WHERE seqrelid = {}::regclass \
         AND seqincrement > 0 AND {value} BETWEEN last_value AND seqmax",
        dialect.literal(sequence)
    )
}

/// The options of a sequence, all but its type.
pub fn options(numbering: &Numbering) -> String {
    let Numbering {
        start,
        increment,
        min,
        max,
        cache,
        ..
    } = numbering;
    // The limit of the type follows a column that the target has made wider or narrower.
    let max = match (&*numbering.ty, *max) {
        ("smallint", 0x7fff) | ("integer", 0x7fff_ffff) | ("bigint", i64::MAX)
            if *increment > 0 =>
        {
            "NO MAXVALUE".to_owned()
        }
        _ => format!("MAXVALUE {max}"),
    };
    let cycle = if numbering.cycle { "" } else { "NO " };
    format!("INCREMENT {increment} MINVALUE {min} {max} START {start} CACHE {cache} {cycle}CYCLE")
}

/// What follows CREATE SEQUENCE or ALTER SEQUENCE.
pub fn definition(name: &Qualified, numbering: &Numbering) -> String {
    format!("{name} AS {} {}", numbering.ty, options(numbering))
}

/// The sequences that number the tables, each with the place that it is to reach.
pub async fn sequences_of(
    dialect: &dyn Dialect,
    connection: &mut Connection,
    tables: &[Numbered],
) -> Result<Vec<Counter>> {
    let values = Vec::from_iter(tables.iter().map(|table| {
        let oid = oid_of(&dialect.qualified(&table.place));
        format!("({oid}, {}, {})", quote_literal(&table.column), table.last)
    }));
    let sql = format!(
        "SELECT nspname, relname, last FROM (VALUES {}) tables(oid, name, last)
         JOIN pg_attribute ON attrelid = tables.oid AND attname = name
         JOIN pg_depend ON refclassid = 'pg_class'::regclass AND classid = refclassid
             AND refobjid = attrelid AND refobjsubid = attnum
         JOIN pg_class s ON s.oid = objid AND relkind = 'S' JOIN pg_namespace n ON n.oid = relnamespace",
        values.join(", ")
    );
    let counter = |row: Vec<Option<String>>| {
        let [schema, name, last] = row.try_into().ok()?;
        Some(Counter {
            name: TableName {
                db: "".into(),
                schema: Some(schema?.into()),
                table: name?.into(),
            },
            of_table: false,
            last: last?.parse().ok()?,
        })
    };
    let rows = connection.rows(&sql).await?;
    Ok(rows.into_iter().filter_map(counter).collect())
}

pub async fn advance(connection: &mut Connection, counters: &[Counter]) -> Result<()> {
    for counters in counters.chunks(AT_A_TIME) {
        (advance_some(connection, counters).await)
            .during(|| "cannot move the target's sequences")?;
    }
    Ok(())
}

async fn advance_some(connection: &mut Connection, counters: &[Counter]) -> Result<()> {
    let values = Vec::from_iter(counters.iter().map(|Counter { name, last, .. }| {
        let schema = quote_literal(name.schema.as_deref().unwrap_or("public"));
        format!("({schema}, {}, {last})", quote_literal(&name.table))
    }));
    // Only a sequence itself can say where it stands before its first use, so for such a one the
    // query returns a further statement.
    let sql = format!(
        "SELECT CASE
             WHEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(seqrelid, 'UPDATE')
                       AND has_sequence_privilege(seqrelid, 'SELECT')) THEN NULL
             WHEN pg_sequence_last_value(seqrelid) IS NULL THEN format(
                 'SELECT setval(%s, %s) FROM %3$s WHERE (%2$s::numeric - last_value) * %4$s >= 0',
                 seqrelid, wanted, seqrelid::regclass, seqincrement)
             WHEN seqcycle OR (wanted::numeric - pg_sequence_last_value(seqrelid)) * seqincrement > 0
                 THEN left(setval(seqrelid, wanted)::text, 0) END
         FROM (VALUES {}) counters(schema, name, wanted) JOIN pg_namespace n ON nspname = schema
         JOIN pg_class c ON relnamespace = n.oid AND relname = name JOIN pg_sequence ON seqrelid = c.oid
         WHERE wanted BETWEEN seqmin AND seqmax",
        values.join(", ")
    );
    let further = connection.rows(&sql).await?.into_iter().flatten().flatten();
    let further = Vec::from_iter(further.filter(|statement| !statement.is_empty()));
    if further.is_empty() {
        return Ok(());
    }
    connection.execute(&further.join("; ")).await
}
