//! Rowtide alone, from Postgres to a receiver in this process, with signed requests.

use std::collections::HashSet;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rowtide_kit::{Answer, Database, PATIENCE, Receiver, Request, Rowtide};

use crate::bench::{Bench, orders};
use crate::host::{Hosted, catch_up, is_worker};
use crate::ledger::Ledger;
use crate::report::{Goal, Pair, Report};
use crate::usage;

pub const NAME: &str = "webhook";

const SECRET: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
/// Long enough for the whole backlog to be read, if nothing held that back.
const STALL: Duration = Duration::from_secs(10);

pub fn measure(binary: &Path, rows: u64, report: &mut Report) -> Result<()> {
    let (server, receiver) = (Bench::postgres_options().start()?, Receiver::start());
    let db = orders(&server, rows / 10);
    let run = (Rowtide::new(binary).quiet()).args(["run", &db.url(), &receiver.url()]);
    let run = run.set("http.signing.secrets", SECRET);
    catch_up(&run)?;
    let ledger = || Ledger::read(&mut db.session(), "TABLE orders");

    for (title, batch, transactions) in [
        ("Webhook, single events", "", rows.div_ceil(20_000)),
        ("Webhook, batches", "1000", rows / 2_000),
    ] {
        let (run, earlier) = (run.set("http.batch.max.events", batch), ledger()?);
        db.sql(&format!("CALL churn_orders({transactions})"));
        db.superuser().sql("CHECKPOINT");
        if !is_worker() {
            let what = format!("{title}: peak memory, stalled");
            report.compare(
                &what,
                "MB",
                alone(stalled(&run, &receiver)?),
                Goal::AtMost(128.0),
            );
        }

        let (usage, changes) = (catch_up(&run)?, transactions * 1_000);
        let (requests, mut ids) = (receiver.take_requests(), HashSet::new());
        ledger()?.check_events(earlier, changes, |each| {
            for (id, event) in requests.iter().flat_map(Request::events) {
                ids.insert(id);
                each(&event);
            }
        })?;
        ensure!(ids.len() as u64 == changes, "some events share an id");
        let bytes = requests.iter().map(|it| it.body.len() as u64).sum();
        report.shape(title, "stream", changes, bytes, usage);
    }

    let millis = latencies(&run, &db, &receiver)?;
    for percentile in [50, 99] {
        let what = format!("Webhook: commit to receiver, p{percentile}");
        let figure = alone(millis[millis.len() * percentile / 100]);
        report.compare(&what, "ms", figure, Goal::Low);
    }
    Ok(())
}

fn alone(figure: f64) -> Pair<f64> {
    let (rowtide, peer) = (Some(figure), None);
    Pair { rowtide, peer }
}

/// The peak memory of a run whose receiver takes one request, and never answers another.
fn stalled(run: &Rowtide, receiver: &Receiver) -> Result<f64> {
    let mut first = Some(Answer::status(204));
    receiver.answer(move |_| first.take().unwrap_or(Answer::never()));
    let mut running = run.spawn();
    running.wait_until("the stall", |_| receiver.count() > 1);
    std::thread::sleep(STALL);
    let peak = usage::peak_mb(running.id());
    running.kill();
    receiver.take_requests();
    receiver.answer(|_| Answer::status(204));
    peak
}

/// In milliseconds, sorted, for one transaction at a time.
fn latencies(run: &Rowtide, db: &Database, receiver: &Receiver) -> Result<Vec<f64>> {
    let (tell, requests) = mpsc::channel();
    receiver.answer(move |request| {
        let _ = tell.send(request.clone());
        Answer::status(204)
    });
    let (mut running, mut session, mut millis) = (Hosted::spawn(run)?, db.session(), Vec::new());
    running.process().wait_for_log("streaming");
    let top = session.int("SELECT max(id) FROM orders");
    for id in (top + 1..).take(2_000) {
        session.sql(&format!(
            "INSERT INTO orders SELECT * FROM make_orders({id}, {id})"
        ));
        let (committed, request) = (Instant::now(), requests.recv_timeout(PATIENCE)?);
        ensure!(request.json()["after"]["id"] == id, "another event came");
        let latency = request.arrived.saturating_duration_since(committed);
        millis.push(latency.as_secs_f64() * 1e3);
    }
    running.terminate();
    millis.sort_by(f64::total_cmp);
    Ok(millis)
}
