//! The first read of a polled table, beside Debezium's copy of it.

use anyhow::Result;

use crate::bench::Bench;
use crate::orders::{Orders, PostgresOrders};
use crate::report::Report;
use crate::throughput::{Track, compare, race};

pub const COPY: &str = "polling-copy";
const GOAL: f64 = 5.0;
const SETTINGS: &[(&str, &str)] = &[
    ("mode", "timestamp+incrementing"),
    ("timestamp.column.name", "updated_at"),
    ("incrementing.column.name", "id"),
];

pub fn copy(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = PostgresOrders::load(bench);
    orders.db.sql("CREATE INDEX ON orders (updated_at, id)");
    crate::bench::settle(&orders.db);
    let table = orders.ledger()?;
    let peer = bench.with_peer.then(|| orders.peer(&bench.broker));
    let track = Track {
        settings: SETTINGS,
        ..Track::from(&orders)
    };
    let check = |topic: &str| table.check_copy(bench.topic(topic));
    let cost = race(
        bench,
        track,
        "initial",
        peer.transpose()?,
        bench.rows,
        check,
    )?;
    compare(report, "Polled copy", "row", bench.rows, cost, GOAL);
    Ok(())
}
