//! Work unlike the reference table's, into a database. None should cost far more than its bytes.
//!
//! Each shape is filled and copied, then changed and streamed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rowtide_kit::Database;
use rowtide_kit::servers::Folder;

use super::checksum::Checksum;
use super::mysql::MysqlTarget;
use super::subscription::{self, Subscription};
use super::{Race, Site};
use crate::bench::settle;
use crate::report::{Goal, Pair, Report, count};
use crate::shapes::{Link, Shape};

const SHOP: &str = include_str!("../../../workloads/postgres-shop.sql");
const PRESENT_ORDERS: &str =
    "(SELECT id, customer_id, reference, status, total, paid, note, attributes, ship_by, updated_at
      FROM orders WHERE valid_to IS NULL AND operation <> 'd')";

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Postgres,
    /// Into Postgres, with a subscription as the peer.
    Contested,
    History,
    Sqlite,
    Mysql,
}

struct Trial {
    shape: Shape,
    route: Route,
}

enum Target {
    Postgres(Box<Database>),
    Sqlite(Folder),
    Mysql(MysqlTarget),
}

pub fn names() -> impl Iterator<Item = String> {
    trials(10_000).into_iter().map(|trial| trial.name())
}

fn shape(rows: u64, name: &str) -> Shape {
    let mut shapes = crate::shapes::shapes(rows).into_iter();
    let found = shapes.find(|shape| shape.name == name);
    found.expect("there is a shape of that name")
}

fn trials(rows: u64) -> Vec<Trial> {
    let usual = |shape| Trial {
        shape,
        route: Route::Postgres,
    };
    let orders = |name, title: &str| Shape {
        name,
        title: title.into(),
        streamed: (rows / 8_000) * 1_000,
        ..shape(rows, "reference")
    };
    let churn = |name, title, route| Trial {
        // The procedure commits after each 1,000 changes itself.
        shape: Shape {
            per_transaction: rows,
            change: Some("CALL churn_orders(((high - low + 1) / 1000)::int)"),
            ..orders(name, title)
        },
        route,
    };
    let mut delayed = churn("delay", "A 20 ms round trip to the target", Route::Postgres);
    delayed.shape.link = Link::Delayed;
    let keyless = orders("keyless-deletes", "Deletes without a key");
    vec![
        churn("reference", "The reference table", Route::Postgres),
        Trial {
            shape: Shape {
                schema:
                    "CREATE TABLE t (id int PRIMARY KEY, branch int, balance int, filler char(84))"
                        .into(),
                tables: vec!["t".into()],
                insert:
                    "INSERT INTO t SELECT i, i / 100000, 0, '' FROM generate_series(low, high) i"
                        .into(),
                per_transaction: 1,
                change: Some(
                    "UPDATE t SET balance = balance + 1 WHERE id = 1 + low * 7919 % (SELECT max(id) FROM t)",
                ),
                ..orders("one-row-transactions", "One-row transactions")
            },
            route: Route::Contested,
        },
        usual(Shape {
            schema: SHOP.into(),
            tables: ["customers", "orders", "lines"].map(String::from).into(),
            insert: "CALL load_shop(low, high)".into(),
            per_transaction: 100,
            ..orders("foreign-keys", "Foreign keys, as a plain owner")
        }),
        usual(shape(rows, "wide-rows")),
        usual(shape(rows, "small-tables")),
        usual(shape(rows, "text-keys")),
        usual(shape(rows, "large-values")),
        usual(shape(rows, "other-types")),
        usual(shape(rows, "partitions")),
        usual(shape(rows, "unsent-values")),
        Trial {
            shape: Shape {
                schema: format!(
                    "{} ALTER TABLE orders DROP CONSTRAINT orders_pkey, REPLICA IDENTITY FULL",
                    keyless.schema
                ),
                copied: rows / 20,
                streamed: rows / 200,
                change: Some(
                    "DELETE FROM orders WHERE id % 10 = 0 AND id / 10 BETWEEN low AND high",
                ),
                ..keyless
            },
            route: Route::Postgres,
        },
        churn("history", "A history", Route::History),
        churn("sqlite", "Into SQLite", Route::Sqlite),
        churn("mysql", "Into MySQL", Route::Mysql),
        delayed,
    ]
}

pub fn measure(site: &Site, report: &mut Report, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for trial in trials(site.rows).iter().filter(|it| wanted(&it.name())) {
        let name = trial.name();
        eprintln!("Shape: {name}");
        (trial.measure(site, report)).with_context(|| format!("in the shape {name}"))?;
    }
    Ok(())
}

pub fn one_transaction(site: &Site, report: &mut Report) -> Result<()> {
    let trial = Trial {
        shape: shape(site.rows, "large-transaction"),
        route: Route::Postgres,
    };
    let what = format!("One transaction of {} rows", count(trial.shape.streamed));
    eprintln!("{what}");
    let memory = Pair {
        rowtide: Some(trial.measure(site, report)?),
        peer: None,
    };
    let what = format!("{what}, peak memory");
    report.compare(&what, "MB", memory, Goal::AtMost(128.0));
    Ok(())
}

impl Trial {
    fn name(&self) -> String {
        format!("replica-{}", self.shape.name)
    }

    /// Returns Rowtide's peak memory in the stream.
    fn measure(&self, site: &Site, report: &mut Report) -> Result<f64> {
        let Shape {
            title,
            copied,
            streamed,
            change,
            ..
        } = &self.shape;
        let source = Database::create_on(&site.source);
        source.sql(&self.shape.schema);
        let target = match self.route {
            Route::Sqlite => Target::Sqlite(Folder::new("sqlite")?),
            Route::Mysql => Target::Mysql(MysqlTarget::start()?),
            _ => Target::Postgres(Database::create_on(&site.target).into()),
        };
        let (_proxy, url) = match &target {
            Target::Postgres(db) if self.shape.link == Link::Delayed => {
                let (proxy, url) = db.proxy();
                proxy.delay(Duration::from_millis(10));
                (Some(proxy), url)
            }
            Target::Postgres(db) => (None, db.url()),
            Target::Sqlite(folder) => (None, format!("sqlite:{}", folder.join("db").display())),
            Target::Mysql(mysql) => (None, mysql.url()),
        };
        let mut rowtide = site.rowtide(&source.url(), &url)?;
        if self.route == Route::History {
            rowtide = rowtide.set("write.mode", "history");
        }

        let mut load = self.shape.clone();
        if change.is_some() {
            load.per_transaction = *copied;
        }
        load.write(&source, 1, *copied);
        settle(&source);
        let copy = site.time_run(&rowtide)?;
        match &target {
            Target::Postgres(db) => settle(db),
            Target::Mysql(mysql) => mysql.flush()?,
            Target::Sqlite(_) => {}
        }
        let table = &self.shape.tables[0];
        let mut subscription = (self.route == Route::Contested && site.with_peer)
            .then(|| site.dump(&source, table))
            .transpose()?
            .map(|(dumped, _)| Subscription::hold(&source, table, dumped));

        match change {
            Some(change) => self.shape.doing(change).write(&source, 1, *streamed),
            None => self.shape.write(&source, copied + 1, copied + streamed),
        }
        let stream = site.time_run(&rowtide)?;
        let peer = subscription
            .as_mut()
            .map(|it| it.drain(site, &source))
            .transpose()?;

        let expected = self.check(&source, &target)?;
        subscription.iter().try_for_each(|it| it.check(&expected))?;
        for (phase, rows, cost) in [("copy", *copied, copy), ("stream", *streamed, stream)] {
            if rows > 0 {
                let bytes = expected.bytes * rows / expected.rows;
                report.shape(title, phase, rows, bytes, cost.own);
            }
        }
        if peer.is_some() {
            let race = Race {
                title,
                peer: subscription::NAME,
                item: "change",
                items: *streamed,
                goal: Goal::High,
            };
            race.report(
                report,
                Pair {
                    rowtide: Some(stream),
                    peer,
                },
            );
        }
        Ok(stream.own.peak_mb)
    }

    fn check(&self, source: &Database, target: &Target) -> Result<Checksum> {
        let tables = &self.shape.tables;
        let expected = match target {
            Target::Postgres(_) => Checksum::of(source, tables)?,
            _ => Checksum::of_orders(source)?,
        };
        let found = match target {
            Target::Postgres(db) if self.route == Route::History => {
                let versions = db.int("SELECT count(*) FROM orders").unsigned_abs();
                let changes = self.shape.copied + self.shape.streamed;
                ensure!(
                    versions == changes,
                    "{changes} changes left {versions} versions"
                );
                Checksum::of(db, &[PRESENT_ORDERS])?
            }
            Target::Postgres(db) => Checksum::of(db, tables)?,
            Target::Sqlite(folder) => Checksum::of_orders_in_sqlite(&folder.join("db"))?,
            Target::Mysql(mysql) => mysql.checksum()?,
        };
        expected.expect("Rowtide", found)?;
        Ok(expected)
    }
}
