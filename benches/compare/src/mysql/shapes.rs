//! Rowtide alone, on unusual work from MySQL, measured as in [`crate::shapes`].
//!
//! Each shape has a server of its own, which does not wait for the disk, so that it fills quickly.

use anyhow::{Context, Result};
use rowtide_kit::servers::{Flavor, Mysql};
use rowtide_kit::{Database, MysqlDatabase};

use super::{orders_schema, settle};
use crate::bench::Bench;
use crate::ledger::Ledger;
use crate::report::{Report, count};
use crate::shapes::{Runs, table_count, wide};
use crate::usage;

/// Stands for every shape but [`TRANSACTION`], which takes as long as several.
pub const GROUP: &str = "mysql-shapes";
pub const TRANSACTION: &str = "mysql-transaction";

/// The deepest that a query may recurse.
const ROWS_PER_STATEMENT: u64 = 1_000;
const NUMBERS: &str = "WITH RECURSIVE ids (i) AS (SELECT CAST(:low AS SIGNED) UNION ALL SELECT i + 1 FROM ids WHERE i < :high)";
/// The workload calls this function of MySQL's.
const FOR_MARIADB: &str = "CREATE FUNCTION bin_to_uuid(b binary(16)) RETURNS char(36) DETERMINISTIC
    RETURN INSERT(INSERT(INSERT(INSERT(LOWER(HEX(b)), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')";

struct Shape {
    name: &'static str,
    title: String,
    flavor: Flavor,
    schema: String,
    /// Transactions write to these in turn.
    tables: Vec<String>,
    /// Inserts the rows numbered `:low` to `:high` into `:table`.
    insert: String,
    copied: u64,
    streamed: u64,
    per_transaction: u64,
    compressed: bool,
    into_postgres: bool,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let names = shapes(10_000).into_iter().map(|shape| shape.name);
    names.filter(|&name| name != TRANSACTION)
}

fn shapes(rows: u64) -> Vec<Shape> {
    let orders = |name, title: &str, rows| Shape {
        name,
        title: title.into(),
        flavor: Flavor::Mysql9,
        schema: orders_schema(),
        tables: vec!["orders".into()],
        insert: "CALL make_orders(:low, :high)".into(),
        copied: rows,
        streamed: rows,
        per_transaction: 1_000,
        compressed: false,
        into_postgres: false,
    };
    let tables = |name, title: &str, rows, tables, columns: &str, values: &str| {
        let tables = Vec::from_iter((0..tables).map(|n: u64| format!("t{n}")));
        let create = |table| format!("CREATE TABLE {table} ({columns});");
        Shape {
            schema: tables.iter().map(create).collect(),
            tables,
            insert: format!("INSERT INTO :table {NUMBERS} SELECT {values} FROM ids"),
            ..orders(name, title, rows)
        }
    };
    let (usual, small_tables) = (rows / 8, table_count(rows));
    vec![
        orders("mysql-reference", "The reference table", usual),
        Shape {
            copied: 0,
            per_transaction: 1,
            ..orders(
                "mysql-one-row-transactions",
                "One-row transactions",
                rows / 20,
            )
        },
        tables(
            "mysql-wide-rows",
            "100 columns",
            rows / 40,
            1,
            &format!(
                "id bigint PRIMARY KEY, {}",
                wide(["c# bigint", "c# varchar(20)", "c# decimal(12, 2)"])
            ),
            &format!(
                "i, {}",
                wide(["i * #", "CONCAT('v', i * 7919 + #)", "(i + #) / 100"])
            ),
        ),
        tables(
            "mysql-text-keys",
            "Text keys",
            usual,
            1,
            "id varchar(64) PRIMARY KEY, n bigint, note text",
            "CONCAT(LEFT(SHA2(i, 224), 32), '-', i), i, SHA2(i, 256)",
        ),
        Shape {
            per_transaction: 10,
            // The broker's default limit is 1 MiB, so these just fit.
            ..tables(
                "mysql-large-values",
                "1 MB values",
                rows / 10_000,
                1,
                "id bigint PRIMARY KEY, body mediumtext",
                "i, HEX(AES_ENCRYPT(REPEAT('x', 499990), i, RANDOM_BYTES(16)))",
            )
        },
        tables(
            "mysql-latin1",
            "Text in latin1",
            usual,
            1,
            "id bigint PRIMARY KEY, name varchar(100) CHARSET latin1, note text CHARSET latin1",
            "i, CONCAT('Müller & Søn ', i), CONCAT('Crème brûlée à 5 €, ', SHA2(i, 512))",
        ),
        Shape {
            copied: 0,
            compressed: true,
            ..orders("mysql-compressed", "Compressed transactions", usual)
        },
        Shape {
            flavor: Flavor::Mariadb,
            schema: orders_schema() + FOR_MARIADB,
            ..orders("mariadb", "MariaDB", usual)
        },
        Shape {
            into_postgres: true,
            ..orders("mysql-postgres", "Into Postgres", usual)
        },
        Shape {
            copied: 0,
            per_transaction: rows * 2,
            ..orders(TRANSACTION, "One transaction", rows * 2)
        },
        // Last, as its topics leave the broker with work to do.
        Shape {
            per_transaction: 100,
            ..tables(
                "mysql-small-tables",
                &format!("{} small tables", count(small_tables)),
                rows / 20,
                small_tables,
                "id bigint PRIMARY KEY, note text, seen timestamp(6)",
                "i, LEFT(SHA2(i, 224), 32), NOW(6)",
            )
        },
    ]
}

pub fn measure(bench: &Bench, report: &mut Report, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    for shape in shapes(bench.rows) {
        if wanted(shape.name) || (wanted(GROUP) && shape.name != TRANSACTION) {
            eprintln!("Shape: {}", shape.name);
            let measured = shape.measure(bench, report);
            measured.with_context(|| format!("in the shape {}", shape.name))?;
        }
    }
    Ok(())
}

impl Shape {
    fn measure(&self, bench: &Bench, report: &mut Report) -> Result<()> {
        let server = Mysql::options().flavor(self.flavor).with_binlog();
        let server = server.without_fsync();
        let server = server
            .setting("innodb-flush-log-at-trx-commit", "0")
            .start()?;
        let process = usage::mysql_process(&server)?;
        let db = MysqlDatabase::source_at(&server.url());
        db.sql(&self.schema);
        // The default would give every block of a large value the same cipher text.
        if self.flavor != Flavor::Mariadb {
            db.sql("SET block_encryption_mode = 'aes-128-cbc'");
        }
        if self.compressed {
            db.sql("SET binlog_transaction_compression = ON");
        }

        let target = (self.into_postgres).then(|| Database::create_on(&bench.postgres));
        let sink = (target.as_ref()).map_or_else(|| bench.broker.url(), Database::url);
        let rowtide = bench.rowtide_into(&db.url(), &sink);
        let rowtide = rowtide.context("shapes measure Rowtide alone")?;
        let runs = Runs::measure(&rowtide, self.copied, self.streamed, |first, last| {
            self.write(&db, first, last);
            let bytes = self.bytes(&db)?;
            settle(process).map(|()| bytes)
        })?;

        for table in &self.tables {
            let rows = Ledger::read_mysql(&db, table)?;
            if let Some(target) = &target {
                rows.check(&Ledger::read(
                    &mut target.session(),
                    &format!("TABLE {table}"),
                )?)?;
            } else {
                rows.check_copy(bench.topic(&db.topic(table)))?;
                bench.broker.delete_topic(&db.topic(table));
            }
        }
        runs.report(&self.title, report);
        Ok(())
    }

    /// Inserts the rows `first` to `last`.
    fn write(&self, db: &MysqlDatabase, first: u64, last: u64) {
        let step = self.per_transaction.min(ROWS_PER_STATEMENT);
        let (mut script, mut tables) = (String::new(), self.tables.iter().cycle());
        // What is copied need not be logged.
        db.sql(&format!(
            "SET sql_log_bin = {}, autocommit = 0",
            first > self.copied
        ));
        for low in (first..=last).step_by(step as usize) {
            let high = last.min(low + step - 1);
            script += &(self.insert.replace(":low", &low.to_string()))
                .replace(":high", &high.to_string())
                .replace(":table", tables.next().map_or("", String::as_str));
            let ends = (high - first + 1).is_multiple_of(self.per_transaction);
            script += if ends { "; COMMIT;" } else { ";" };
            if script.len() > 100_000 {
                db.sql(&std::mem::take(&mut script));
            }
        }
        db.sql(&(script + "COMMIT; SET autocommit = 1"));
    }

    /// The size of all rows, as text.
    fn bytes(&self, db: &MysqlDatabase) -> Result<u64> {
        let columns = db.lines(&format!(
            "SELECT column_name FROM information_schema.columns
             WHERE table_schema = DATABASE() AND table_name = '{}'",
            self.tables[0]
        ));
        // One binary argument settles which of the columns' collations the result has.
        let row = format!("CONCAT_WS(CAST(',' AS BINARY), {})", columns.join(", "));
        let size = |table| {
            db.text(&format!(
                "SELECT IFNULL(SUM(LENGTH({row})), 0) FROM {table}"
            ))
        };
        let sizes = self.tables.iter().map(|table| size(table).parse::<u64>());
        Ok(sizes.sum::<Result<_, _>>()?)
    }
}
