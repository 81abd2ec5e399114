//! Rowtide alone, on work unlike the reference table's. None should cost far more than its bytes.
//!
//! Each shape is filled and copied, then filled as much again and streamed. Both runs are timed as
//! whole processes.

use std::time::Duration;

use anyhow::{Context, Result};
use rowtide_kit::servers::{Postgres, command};
use rowtide_kit::{Database, Rowtide};

use crate::bench::{Bench, ORDERS, settle};
use crate::host::catch_up;
use crate::ledger::Ledger;
use crate::report::{Report, count};
use crate::usage::Usage;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Plain,
    Tls,
    /// Through a proxy, which takes CPU of its own.
    Delayed,
}

#[derive(Clone)]
pub struct Shape {
    pub name: &'static str,
    pub title: String,
    pub schema: String,
    pub tables: Vec<String>,
    /// A PL/pgSQL statement that inserts the rows numbered `low` to `high`.
    pub insert: String,
    /// Takes the place of the insert in the stream, and makes the changes `low` to `high`.
    pub change: Option<&'static str>,
    /// What the events should hold, as a select list.
    pub expected: &'static str,
    pub copied: u64,
    pub streamed: u64,
    pub per_transaction: u64,
    pub settings: &'static [(&'static str, &'static str)],
    pub link: Link,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    shapes(10_000).into_iter().map(|shape| shape.name)
}

/// A thousand in a run of full size.
pub fn table_count(rows: u64) -> u64 {
    (rows / 2_000).min(1_000)
}

/// Creates the tables `small_0` and onwards.
pub fn small_tables(count: u64) -> String {
    let columns = "id bigint PRIMARY KEY, note text, seen timestamptz";
    (0..count)
        .map(|n| format!("CREATE TABLE small_{n} ({columns});"))
        .collect()
}

pub fn shapes(rows: u64) -> Vec<Shape> {
    let orders = |name, title: &str, rows| Shape {
        name,
        title: title.into(),
        schema: ORDERS.into(),
        tables: vec!["orders".into()],
        insert: "INSERT INTO orders SELECT * FROM make_orders(low, high)".into(),
        change: None,
        expected: "*",
        copied: rows,
        streamed: rows,
        per_transaction: 1_000,
        settings: &[],
        link: Link::Plain,
    };
    let table = |name, title, rows, columns: &str, values: &str| Shape {
        schema: format!("CREATE TABLE t ({columns})"),
        tables: vec!["t".into()],
        insert: format!("INSERT INTO t SELECT {values} FROM generate_series(low, high) i"),
        ..orders(name, title, rows)
    };
    let (usual, tables) = (rows / 4, table_count(rows));
    vec![
        orders("reference", "The reference table", usual),
        Shape {
            copied: 0,
            per_transaction: 1,
            ..orders("one-row-transactions", "One-row transactions", usual)
        },
        table(
            "wide-rows",
            "100 columns",
            rows / 20,
            &format!(
                "id bigint PRIMARY KEY, {}",
                wide(["c# bigint", "c# text", "c# numeric(12, 2)"])
            ),
            &format!(
                "i, {}",
                wide(["i * #", "left(md5((i + #)::text), 12)", "(i + #) / 100.0"])
            ),
        ),
        Shape {
            schema: small_tables(tables),
            tables: (0..tables).map(|n| format!("small_{n}")).collect(),
            insert: format!(
                "EXECUTE format('INSERT INTO small_%s SELECT i, md5(i::text), now()
                                 FROM generate_series(%s, %s) i', low / 100 % {tables}, low, high)"
            ),
            per_transaction: 100,
            ..orders(
                "small-tables",
                &format!("{} small tables", count(tables)),
                rows / 20,
            )
        },
        table(
            "text-keys",
            "Text keys",
            usual,
            "id text PRIMARY KEY, n bigint, note text",
            "md5(i::text) || '-' || i, i, md5('a' || i) || md5('b' || i)",
        ),
        Shape {
            per_transaction: 10,
            // The broker's default limit is 1 MiB, so these just fit.
            ..table(
                "large-values",
                "1 MB values",
                rows / 8_000,
                "id bigint PRIMARY KEY, body text",
                "i, (SELECT string_agg(md5(i || '-' || j), '') FROM generate_series(1, 31250) j)",
            )
        },
        Shape {
            schema: "CREATE TYPE mood AS ENUM ('calm', 'cross');
                     CREATE TABLE t (id uuid PRIMARY KEY, mood mood, host inet, share float8,
                                     counts int[], tags text[], words text, detail jsonb)"
                .into(),
            ..table(
                "other-types",
                "Random UUID keys, arrays, enums and escapes",
                usual,
                "",
                r#"md5(i::text)::uuid, (enum_range(NULL::mood))[1 + i % 2], '10.0.0.0'::inet + i % 65536,
                   i + 0.5, ARRAY[i, i % 7, NULL], ARRAY['a b', md5(i::text)], E'"größe"\t東京\n' || i,
                   jsonb_build_object('n', i, 'path', jsonb_build_array('a', i % 5))"#,
            )
        },
        Shape {
            schema: format!(
                "CREATE TABLE t (id bigint, shard int, note text, PRIMARY KEY (shard, id))
                 PARTITION BY LIST (shard); {}",
                String::from_iter(
                    (0..100)
                        .map(|n| format!("CREATE TABLE t_{n} PARTITION OF t FOR VALUES IN ({n});"))
                )
            ),
            ..table(
                "partitions",
                "100 partitions",
                usual,
                "",
                "i, i % 100, repeat(md5(i::text), 4)",
            )
        },
        Shape {
            // Postgres does not send the body again, so a topic's event needs a look-up.
            change: Some("UPDATE t SET views = views + 1 WHERE id BETWEEN low AND high"),
            per_transaction: 100,
            ..table(
                "unsent-values",
                "Updates beside a 4 kB value",
                rows / 40,
                "id bigint PRIMARY KEY, views int, body text",
                "i, 0, (SELECT string_agg(md5(i || '-' || j), '') FROM generate_series(1, 125) j)",
            )
        },
        Shape {
            link: Link::Tls,
            ..orders("tls", "TLS to Postgres", usual)
        },
        Shape {
            settings: &[
                ("column.exclude.list", "public.orders.attributes"),
                ("transforms", "m"),
                ("transforms.m.type", "MaskField"),
                ("transforms.m.fields", "note"),
            ],
            expected: "id, customer_id, reference, status, total, paid, left(note, 0) AS note,
                       ship_by, updated_at",
            ..orders("transforms", "A column filter and a mask", usual)
        },
        Shape {
            settings: &[
                ("transforms", "cast,rename,header"),
                ("transforms.cast.type", "Cast"),
                ("transforms.cast.spec", "customer_id:string"),
                ("transforms.rename.type", "ReplaceField"),
                ("transforms.rename.renames", "note:remark"),
                ("transforms.header.type", "HeaderFrom"),
                ("transforms.header.fields", "status"),
                ("transforms.header.headers", "status"),
                ("transforms.header.operation", "copy"),
            ],
            expected: "id, customer_id::text, reference, status, total, paid, note AS remark,
                       attributes, ship_by, updated_at",
            ..orders("transform-chain", "A cast, a rename and a header", usual)
        },
        Shape {
            settings: &[
                ("transforms", "s"),
                ("transforms.s.type", "Script"),
                (
                    "transforms.s.script",
                    "const row = event.after
                     if (!row) return
                     row.status = row.status.toUpperCase()
                     row.large = row.total > 5000",
                ),
            ],
            expected: "id, customer_id, reference, upper(status) AS status, total, paid, note,
                       attributes, ship_by, updated_at, total > 5000 AS large",
            ..orders(
                "script",
                "A script that changes a field and adds one",
                usual,
            )
        },
        Shape {
            settings: &[("format", "json")],
            ..orders("json", "JSON output", usual)
        },
        Shape {
            link: Link::Delayed,
            ..orders("delay", "A 20 ms round trip to Postgres", usual)
        },
        Shape {
            copied: 0,
            per_transaction: rows * 5,
            ..orders("large-transaction", "One transaction", rows * 5)
        },
    ]
}

pub fn measure(bench: &Bench, report: &mut Report, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for shape in shapes(bench.rows).iter().filter(|shape| wanted(shape.name)) {
        eprintln!("Shape: {}", shape.name);
        shape
            .measure(bench, report)
            .with_context(|| format!("in the shape {}", shape.name))?;
    }
    Ok(())
}

/// The phase, rows, bytes and cost of a copy, and of the stream after it.
pub struct Runs([(&'static str, u64, u64, Usage); 2]);

impl Runs {
    /// `fill` inserts the rows of the given numbers, and returns the size of all rows so far.
    pub fn measure(
        rowtide: &Rowtide,
        copied: u64,
        streamed: u64,
        fill: impl Fn(u64, u64) -> Result<u64>,
    ) -> Result<Self> {
        let copied_bytes = fill(1, copied)?;
        let copy = catch_up(rowtide)?;
        let streamed_bytes = fill(copied + 1, copied + streamed)? - copied_bytes;
        let stream = catch_up(rowtide)?;
        Ok(Self([
            ("copy", copied, copied_bytes, copy),
            ("stream", streamed, streamed_bytes, stream),
        ]))
    }

    pub fn report(self, title: &str, report: &mut Report) {
        for (phase, rows, bytes, usage) in self.0.into_iter().filter(|(_, rows, ..)| *rows > 0) {
            report.shape(title, phase, rows, bytes, usage);
        }
    }
}

/// 99 columns or values, taken in turn from `each`, with the column's number for `#`.
pub fn wide(each: [&str; 3]) -> String {
    let column = |n: usize| each[n % 3].replace('#', &n.to_string());
    (1..100).map(column).collect::<Vec<_>>().join(", ")
}

impl Shape {
    fn measure(&self, bench: &Bench, report: &mut Report) -> Result<()> {
        // A server of its own, since clients prefer TLS wherever it is on offer.
        let secure = (self.link == Link::Tls)
            .then(postgres_with_tls)
            .transpose()?;
        let db = Database::create_on(secure.as_ref().unwrap_or(&bench.postgres));
        db.sql(&self.schema);
        let (_proxy, url) = match self.link {
            Link::Plain => (None, db.url()),
            Link::Tls => (None, format!("{}?sslmode=require", db.url())),
            Link::Delayed => {
                let (proxy, url) = db.proxy();
                proxy.delay(Duration::from_millis(10));
                (Some(proxy), url)
            }
        };
        let rowtide = bench
            .rowtide(&url)
            .context("shapes measure Rowtide alone")?;
        let rowtide = self
            .settings
            .iter()
            .fold(rowtide, |line, (key, value)| line.set(key, value));

        let fill = |first: u64, last: u64| {
            Ok(match self.change.filter(|_| first > self.copied) {
                // Each row is changed once, so its bytes count twice.
                Some(change) => 2 * self.doing(change).fill(&db, 1, self.streamed),
                None => self.fill(&db, first, last),
            })
        };
        let runs = Runs::measure(&rowtide, self.copied, self.streamed, fill)?;

        let mut session = db.session();
        for table in &self.tables {
            let rows = Ledger::read(
                &mut session,
                &format!("SELECT {} FROM {table}", self.expected),
            )?;
            let events = rows.len() + self.change.map_or(0, |_| self.streamed);
            rows.check_changes(rows.emptied(), bench.topic(&db.topic(table)), events)?;
            bench.broker.delete_topic(&db.topic(table));
        }
        runs.report(&self.title, report);
        Ok(())
    }

    /// With `statement` in the place of its insert.
    pub fn doing(&self, statement: &str) -> Self {
        Self {
            insert: statement.into(),
            ..self.clone()
        }
    }

    /// Inserts the rows `first` to `last`.
    pub fn write(&self, db: &Database, first: u64, last: u64) {
        let Self {
            insert,
            per_transaction: step,
            ..
        } = self;
        let mut session = db.session();
        session.sql("SET synchronous_commit = off");
        session.sql(&format!(
            "DO $$ DECLARE low bigint := {first}; high bigint; BEGIN
                 WHILE low <= {last} LOOP
                     high := least(low + {step} - 1, {last});
                     {insert};
                     COMMIT;
                     low := high + 1;
                 END LOOP;
             END $$"
        ));
    }

    /// As [`Shape::write`], and returns the size of all rows so far, as text.
    fn fill(&self, db: &Database, first: u64, last: u64) -> u64 {
        self.write(db, first, last);
        settle(db);
        let mut session = db.session();
        let size = |table| {
            session.int(&format!(
                "SELECT coalesce(sum(octet_length(r::text)), 0) FROM {table} r"
            ))
        };
        self.tables.iter().map(size).sum::<i64>().unsigned_abs()
    }
}

fn postgres_with_tls() -> Result<Postgres> {
    let mut postgres = Bench::postgres_options().start()?;
    // conda-forge installs this program beside Postgres.
    command::output(
        postgres
            .tool("openssl")
            .current_dir(postgres.data_dir())
            .args([
                "req",
                "-x509",
                "-newkey",
                "rsa:2048",
                "-noenc",
                "-subj",
                "/CN=localhost",
            ])
            .args(["-keyout", "server.key", "-out", "server.crt"]),
    )?;
    postgres.set("ssl", "on")?;
    postgres.restart()?;
    Ok(postgres)
}
