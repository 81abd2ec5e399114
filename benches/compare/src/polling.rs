//! The first read of a polled table, beside Debezium's copy of it; and the polls after that, alone.

use std::time::Duration;

use anyhow::Result;
use rowtide_kit::{Probe, Rowtide};

use crate::bench::{Bench, settle};
use crate::host::{catch_up, is_worker};
use crate::orders::{Orders, PostgresOrders};
use crate::report::{Goal, Pair, Report};
use crate::throughput::{Track, compare, race};
use crate::usage;

pub const COPY: &str = "polling-copy";
pub const POLLS: &str = "polling-polls";
/// The idle pipeline polls this often, and is watched for this long.
const IDLE: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(10)];
const GOAL: f64 = 5.0;
const SETTINGS: &[(&str, &str)] = &[
    ("mode", "timestamp+incrementing"),
    ("timestamp.column.name", "updated_at"),
    ("incrementing.column.name", "id"),
];

fn indexed(bench: &Bench) -> PostgresOrders<'_> {
    let orders = PostgresOrders::load(bench);
    orders.db.sql("CREATE INDEX ON orders (updated_at, id)");
    settle(&orders.db);
    orders
}

pub fn copy(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = indexed(bench);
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

pub fn polls(bench: &Bench, report: &mut Report) -> Result<()> {
    let orders = indexed(bench);
    let Some(rowtide) = bench.rowtide(&orders.url()) else {
        return Ok(());
    };
    let rowtide = (SETTINGS.iter()).fold(rowtide, |run, (key, value)| run.set(key, value));
    let (rowtide, earlier) = (rowtide.set("snapshot.mode", "no_data"), orders.ledger()?);
    catch_up(&rowtide)?;

    // The updates reach scattered rows, and their times lie among those of the inserts.
    let (top, inserts, updates) = (bench.rows, bench.rows / 20 * 7, bench.rows / 20 * 3);
    orders.db.sql(&format!(
        "INSERT INTO orders SELECT * FROM make_orders({top} + 1, {top} + {inserts});
         UPDATE orders SET status = 'shipped', total = total + 1, updated_at = picked.updated_at
         FROM (SELECT id, updated_at FROM orders WHERE id > {top} ORDER BY hashint8(id) LIMIT {updates}) picked
         WHERE orders.id = 1 + (picked.id - {top}) * 7919 % {top}"
    ));
    settle(&orders.db);
    let bytes = orders.db.int(&format!(
        "SELECT sum(length(orders::text)) FROM orders
         WHERE updated_at > (SELECT updated_at FROM make_orders({top}, {top}))"
    ));
    let backlog = catch_up(&rowtide)?;

    let idle = (!is_worker())
        .then(|| idle(bench, &orders, &rowtide))
        .transpose()?;
    let (changes, topic) = (inserts + updates, bench.topic(&orders.topic()));
    (orders.ledger()?).check_changes(earlier, topic, changes + u64::from(idle.is_some()))?;
    report.shape("Polled changes", "poll", changes, bytes as u64, backlog);
    for (what, unit, figure) in idle.into_iter().flatten() {
        let title = format!("Idle, with a poll every {:?}: {what}", IDLE[0]);
        let figures = Pair {
            rowtide: Some(figure / IDLE[1].as_secs_f64()),
            peer: None,
        };
        report.compare(&title, unit, figures, Goal::Low);
    }
    Ok(())
}

/// What the idle polls cost in all. One more row follows them, which shows that they still ran.
fn idle(
    bench: &Bench,
    orders: &PostgresOrders,
    rowtide: &Rowtide,
) -> Result<[(&'static str, &'static str, f64); 3]> {
    let (probe, mut session) = (Probe::default(), orders.db.session());
    let mut running = probe.spawn(&rowtide.set("poll.interval.ms", IDLE[0].as_millis()));
    probe.wait_for_phase(&mut running, "streaming");
    // Postgres publishes its counters once a second, and those of the start must be out.
    std::thread::sleep(Duration::from_secs(2));
    let mut costs = || {
        let read = session.int(
            "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) FROM pg_stat_user_tables",
        );
        let millis = |cpu: Duration| cpu.as_secs_f64() * 1e3;
        let (own, server) = (usage::cpu(running.id())?, orders.server_cpu()?);
        anyhow::Ok([millis(own), millis(server), read as f64])
    };
    let before = costs()?;
    std::thread::sleep(IDLE[1]);
    let after = costs()?;

    let next = 2 * bench.rows;
    (orders.db).sql(&format!(
        "INSERT INTO orders SELECT * FROM make_orders({next}, {next})"
    ));
    probe.wait_until(&mut running, "the last row", || probe.changes() > 0);
    running.terminate();
    Ok([
        ("CPU", "ms/s", after[0] - before[0]),
        ("CPU in the source", "ms/s", after[1] - before[1]),
        (
            "rows and index entries read",
            "a second",
            after[2] - before[2],
        ),
    ])
}
