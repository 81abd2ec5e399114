//! Starting, and then doing nothing: time to the first record, and memory at rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowtide_kit::{Database, Rowtide};

use crate::bench::Bench;
use crate::debezium::{self, Debezium, FOR_THROUGHPUT};
use crate::host::{Hosted, catch_up};
use crate::ledger::Ledger;
use crate::report::{Goal, Pair, Report, count};
use crate::shapes::{small_tables, table_count};
use crate::usage::resident_mb;
use crate::watcher::Watcher;

/// How long a process rests before its memory is read.
const REST: Duration = Duration::from_secs(5);

struct Start {
    first_record: Duration,
    resting_mb: f64,
}

pub fn one_table(bench: &Bench, report: &mut Report) -> Result<()> {
    eprintln!("Idle: one table of one row");
    let db = bench.orders(1);
    let table = Ledger::read(&mut db.session(), "TABLE orders")?;
    let observe = |watcher: &Watcher, started: Instant, process| {
        let first_record = watcher.receive(1)?[0].at - started;
        std::thread::sleep(REST);
        Ok(Start {
            first_record,
            resting_mb: resident_mb(process)?,
        })
    };

    let mut start = Pair {
        rowtide: None,
        peer: None,
    };
    if let Some(rowtide) = bench.rowtide(&db.url()) {
        let watcher = Watcher::create(&bench.broker, &db.topic("orders"))?;
        let started = Instant::now();
        let mut running = Hosted::spawn(&rowtide)?;
        let observed = observe(&watcher, started, running.process().id());
        start.rowtide = Some(observed.with_context(|| running.process().stderr())?);
        running.terminate();
        table.check_copy(bench.topic(&db.topic("orders")))?;
    }
    if bench.with_peer {
        let watcher = Watcher::create(&bench.broker, &debezium::topic(&db))?;
        let peer = Debezium::new(&db, &bench.broker, &FOR_THROUGHPUT, "initial")?;
        let started = Instant::now();
        start.peer = Some(
            peer.spawn()?
                .during(|process| observe(&watcher, started, process))?,
        );
        table.check_copy(bench.topic(&debezium::topic(&db)))?;
    }

    let first_record = start.map(|start| start.first_record.as_secs_f64());
    report.compare(
        "Start to first record",
        "s",
        first_record,
        Goal::Fraction(20.0),
    );
    report.compare(
        "Idle memory",
        "MB",
        start.map(|start| start.resting_mb),
        Goal::AtMost(20.0),
    );
    Ok(())
}

/// Rowtide alone, as the goal is what further tables add.
pub fn many_tables(bench: &Bench, report: &mut Report) -> Result<()> {
    let tables = table_count(bench.rows);
    let mut resting = Vec::new();
    for tables in [1, tables] {
        let db = Database::create_on(&bench.postgres);
        let Some(rowtide) = bench.rowtide(&db.url()) else {
            return Ok(());
        };
        eprintln!("Idle: {tables} small tables");
        db.sql(&small_tables(tables));
        resting.push(rest_after_a_change_to_each(bench, &db, &rowtide, tables)?);
    }
    let added = Pair {
        rowtide: Some(resting[1] - resting[0]),
        peer: None,
    };
    let title = format!("Idle memory added by {} tables", count(tables));
    report.compare(&title, "MB", added, Goal::AtMost(50.0));
    Ok(())
}

/// Every table gets a change, so that whatever is kept per table has been built.
fn rest_after_a_change_to_each(
    bench: &Bench,
    db: &Database,
    rowtide: &Rowtide,
    tables: u64,
) -> Result<f64> {
    let insert = |id: u64| {
        let each = (0..tables).map(|n| format!("INSERT INTO small_{n} VALUES ({id}, 'a', now());"));
        db.sql(&each.collect::<String>());
    };
    insert(1);
    catch_up(rowtide)?;
    let last = format!("small_{}", tables - 1);
    let mut hosted = Hosted::spawn(rowtide)?;
    let running = hosted.process();
    insert(2);
    let mut topic = bench.topic(&db.topic(&last));
    topic.until(|events| events.len() >= 2 || !running.is_running());
    ensure!(
        running.is_running(),
        "rowtide stopped:\n{}",
        running.stderr()
    );
    std::thread::sleep(REST);
    let resting = resident_mb(running.id())?;
    hosted.terminate();

    let mut session = db.session();
    for table in (0..tables).map(|n| format!("small_{n}")) {
        let rows = Ledger::read(&mut session, &format!("TABLE {table}"))?;
        rows.check_copy(bench.topic(&db.topic(&table)))?;
    }
    Ok(resting)
}
