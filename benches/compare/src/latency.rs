//! From a commit's acknowledgement to a `read_committed` consumer, at 1,000 transactions a second.
//!
//! Writers follow a fixed schedule, whatever the consumer sees. The first third of the run is not
//! counted, so that Java has compiled the peer's hot paths.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rowtide_kit::Database;

use crate::bench::Bench;
use crate::debezium::{self, AS_SHIPPED, Debezium, FOR_LATENCY};
use crate::host::Hosted;
use crate::ledger::{Ledger, envelope};
use crate::report::{Goal, Pair, Report};
use crate::watcher::Watcher;

const INTERVAL: Duration = Duration::from_millis(1);
/// Enough connections to keep the schedule when a commit takes several intervals.
const WRITERS: usize = 8;
/// Row 1 is copied and row 2 shows that streaming has begun.
const FIRST_ID: i64 = 3;

pub fn both_deliveries(bench: &Bench, report: &mut Report) -> Result<()> {
    for (delivery, peer, tuning, goal) in [
        ("exactly-once", "as shipped", &AS_SHIPPED, 20.0),
        ("at-least-once", "tuned for latency", &FOR_LATENCY, 2.0),
    ] {
        eprintln!("Latency: Rowtide {delivery}, Debezium {peer}");
        let mut millis = Pair {
            rowtide: None,
            peer: None,
        };
        let db = bench.orders(1);
        if let Some(rowtide) = bench.rowtide(&db.url()) {
            let topic = db.topic("orders");
            let watcher = Watcher::create(&bench.broker, &topic)?;
            let mut running = Hosted::spawn(&rowtide.set("delivery", delivery))?;
            let measured = measure(bench, &db, &watcher, &topic);
            millis.rowtide = Some(measured.with_context(|| running.process().stderr())?);
            running.terminate();
        }
        if bench.with_peer {
            let db = bench.orders(1);
            let topic = debezium::topic(&db);
            let watcher = Watcher::create(&bench.broker, &topic)?;
            let worker = Debezium::new(&db, &bench.broker, tuning, "initial")?.spawn()?;
            millis.peer = Some(worker.during(|_| measure(bench, &db, &watcher, &topic))?);
        }
        for percentile in [50, 99] {
            report.compare(
                &format!("Commit to consumer, p{percentile}: {delivery}, peer {peer}"),
                "ms",
                millis.map(|sorted| sorted[sorted.len() * percentile / 100]),
                Goal::Fraction(goal),
            );
        }
    }
    Ok(())
}

/// The latencies in milliseconds, sorted.
fn measure(bench: &Bench, db: &Database, watcher: &Watcher, topic: &str) -> Result<Vec<f64>> {
    watcher.receive(1)?;
    db.sql("INSERT INTO orders SELECT * FROM make_orders(2, 2)");
    watcher.receive(1)?;

    let counted = (bench.rows / 100).clamp(2_000, 20_000);
    let (warm_up, total) = (counted / 2, counted / 2 * 3);
    let (commits, arrivals) = thread::scope(|scope| {
        let arrivals = scope.spawn(|| watcher.receive(total));
        let commits = write(db, total as usize);
        (commits, arrivals.join().expect("receiving does not panic"))
    });
    let commits = commits?;
    let arrivals: HashMap<_, _> = arrivals?.iter().map(|it| (it.offset, it.at)).collect();

    Ledger::read(&mut db.session(), "TABLE orders")?.check_copy(bench.topic(topic))?;
    let mut millis = Vec::new();
    bench.topic(topic).scan(|event| {
        let id = envelope(&event)["after"]["id"]
            .as_i64()
            .expect("the rows were checked");
        if id >= FIRST_ID + warm_up as i64 {
            // A record can beat the acknowledgement to its writer, and then counts as zero.
            let latency = arrivals[&event.offset].saturating_duration_since(commits[&id]);
            millis.push(latency.as_secs_f64() * 1e3);
        }
    });
    millis.sort_by(f64::total_cmp);
    Ok(millis)
}

/// Inserts `count` rows, a transaction each, and returns when each id's commit was acknowledged.
fn write(db: &Database, count: usize) -> Result<HashMap<i64, Instant>> {
    let sessions: Vec<_> = (0..WRITERS).map(|_| db.session()).collect();
    let start = Instant::now();
    let mut commits = HashMap::new();
    thread::scope(|scope| {
        let mut writers = Vec::new();
        for (first, mut session) in sessions.into_iter().enumerate() {
            writers.push(scope.spawn(move || {
                let client = session.client();
                let insert =
                    client.prepare("INSERT INTO orders SELECT * FROM make_orders($1, $1)")?;
                let commit = |n: usize| {
                    let due = start + INTERVAL * n as u32;
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    let id = FIRST_ID + n as i64;
                    client
                        .execute(&insert, &[&id])
                        .map(|_| (id, Instant::now()))
                };
                (first..count)
                    .step_by(WRITERS)
                    .map(commit)
                    .collect::<Result<Vec<_>, _>>()
            }));
        }
        for writer in writers {
            commits.extend(writer.join().expect("writing does not panic")?);
        }
        anyhow::Ok(())
    })?;
    eprintln!(
        "  wrote {:.0} transactions/s",
        count as f64 / start.elapsed().as_secs_f64()
    );
    Ok(commits)
}
