//! Sums over the hashes of rows, which do not depend on their order.

use std::path::Path;

use anyhow::{Result, ensure};
use rowtide_kit::Database;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

/// The reference table's row as one text, which the three databases spell alike.
fn order_line(paid: &str, updated_at: &str) -> String {
    format!(
        "concat_ws('|', id, customer_id, reference, status, total, {paid}, coalesce(note, '-'),
                   attributes, ship_by, {updated_at})"
    )
}

#[derive(Debug, PartialEq)]
pub struct Checksum {
    pub rows: u64,
    /// The size of the rows, as text.
    pub bytes: u64,
    sum: i128,
}

impl Checksum {
    /// `relations` are tables, or queries in parentheses.
    pub fn of(db: &Database, relations: &[impl AsRef<str>]) -> Result<Self> {
        let selects = relations.iter().zip(0..).map(|(relation, seed)| {
            let relation = relation.as_ref();
            // OFFSET keeps each row from being printed once for each use.
            format!("(SELECT r::text AS line, {seed} AS seed FROM {relation} r OFFSET 0)")
        });
        let lines = Vec::from_iter(selects).join(" UNION ALL ");
        let query = query("hashtextextended(line, seed)", &lines);
        Self::parse(&db.text(&query))
    }

    /// The reference table, to compare with another kind of database.
    pub fn of_orders(db: &Database) -> Result<Self> {
        let time = "to_char(updated_at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')";
        let line = order_line("paid::int", time);
        let lines = format!("SELECT {line} AS line FROM orders OFFSET 0");
        Self::parse(&db.text(&query("crc32(convert_to(line, 'UTF8'))", &lines)))
    }

    /// `ask` returns the only value of a query.
    pub fn of_orders_in_mysql(ask: impl FnOnce(&str) -> Result<String>) -> Result<Self> {
        // One binary argument settles which of the columns' collations the result has.
        let line = order_line("CAST(paid AS BINARY)", "updated_at");
        let lines = format!("SELECT {line} AS line FROM orders");
        Self::parse(&ask(&query("crc32(line)", &lines))?)
    }

    pub fn of_orders_in_sqlite(file: &Path) -> Result<Self> {
        let db = Connection::open(file)?;
        db.create_scalar_function("crc32", 1, FunctionFlags::default(), |call| {
            Ok(crc32fast::hash(call.get::<String>(0)?.as_bytes()))
        })?;
        // A whole second has no fraction there.
        let time = "substr(replace(updated_at, '+00:00', '.000000'), 1, 26)";
        let lines = format!("SELECT {} AS line FROM orders", order_line("paid", time));
        let found: String = db.query_row(&query("crc32(line)", &lines), [], |row| row.get(0))?;
        Self::parse(&found)
    }

    fn parse(text: &str) -> Result<Self> {
        let numbers: Result<Vec<i128>, _> = text.split_whitespace().map(str::parse).collect();
        let [rows, bytes, sum] = numbers?[..] else {
            anyhow::bail!("the tables are empty");
        };
        Ok(Self {
            rows: rows.try_into()?,
            bytes: bytes.try_into()?,
            sum,
        })
    }

    /// Fails unless what `writer` has left in its target is this.
    pub fn expect(&self, writer: &str, found: Self) -> Result<()> {
        ensure!(
            *self == found,
            "the target of {writer} has {found:?}, and the source {self:?}"
        );
        Ok(())
    }
}

fn query(hash: &str, lines: &str) -> String {
    format!(
        "SELECT concat_ws(' ', count(*), sum(octet_length(line)), sum({hash})) FROM ({lines}) each_row"
    )
}
