//! What `docs/sagas.md` promises: outboxes, messages and transaction metadata.

mod examples;
mod messages;
mod outbox;
mod transactions;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowtide_kit::{Broker, Database, Probe, Proxy, Rowtide, Running, Topic};

use crate::rowtide;

const AGGREGATES: usize = 4;

/// `step(aggregate)` counts under the aggregate's lock, so its steps are numbered in commit order.
const STEPS: &str = "
    CREATE TABLE aggregates AS SELECT generate_series(0, 3) AS id, 0 AS steps;
    ALTER TABLE aggregates ADD PRIMARY KEY (id);
    CREATE FUNCTION step(aggregate int) RETURNS int LANGUAGE sql AS $$
        UPDATE aggregates SET steps = steps + 1 WHERE id = aggregate RETURNING steps
    $$";

/// A table whose copy has about 25 parts.
const BULK: &str = "
    CREATE TABLE bulk (id int PRIMARY KEY, note text DEFAULT repeat('x', 150));
    INSERT INTO bulk SELECT generate_series(1, 1000)";

/// Into Kafka as JSON, with short intervals and parts of one page.
fn run_from(source: &str) -> Rowtide {
    (rowtide().args(["run", source, &Broker::shared().url()]))
        .set("format", "json")
        .set("topic.creation.default.partitions", 3)
        .set("table.poll.interval.ms", 200)
        .set("snapshot.part.bytes", 8192)
        .set("snapshot.max.threads", 1)
}

/// Starts `run`, and returns once it has committed some rows of a copy, which `proxy` draws out.
fn amid_copy(run: &Rowtide, proxy: &Proxy) -> (Probe, Running) {
    let probe = Probe::default();
    let mut running = probe.spawn(run);
    probe.wait_for_phase(&mut running, "copying");
    proxy.delay(Duration::from_millis(30));
    probe.wait_until(&mut running, "copied rows", || probe.copied() > 0);
    (probe, running)
}

/// Does `work` while two sessions call `emit(aggregate, step)`. What they roll back has the step 0.
fn under_load(db: &Database, work: impl FnOnce()) {
    let done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _ending = crate::Ending(done);
        for seed in 0..2 {
            let (mut session, mut random) = (db.session(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let id = random.usize(..AGGREGATES);
                    let good = format!("SELECT emit({id}, step({id}))");
                    let bad = format!("SELECT emit({id}, 0)");
                    // The pause lets the other session begin later and commit first.
                    session.sql(&match random.u8(..4) {
                        0 => format!("BEGIN; {bad}; ROLLBACK"),
                        1 => format!("BEGIN; SAVEPOINT s; {bad}; ROLLBACK TO s; {good}; COMMIT"),
                        2 => format!("BEGIN; {good}; {good}; SELECT pg_sleep(0.005); COMMIT"),
                        _ => {
                            format!("BEGIN; SELECT txid_current(), pg_sleep(0.02); {good}; COMMIT")
                        }
                    });
                }
            });
        }
        work();
    });
}

/// Kills `run` three times, each time when `topic` has had news from it.
fn kill_at_work(run: &Rowtide, topic: &mut Topic) {
    for _ in 0..3 {
        let (had, running) = (topic.events().len(), run.spawn());
        let backlog = topic.at_least(had + 1).len();
        topic.at_least(backlog + 10);
        running.kill();
    }
}

fn events_of(db: &str) -> Topic {
    Broker::shared().topic(&format!("outbox.event.{db}"))
}

/// Each aggregate's steps are there once, from 1 to `counts[aggregate]`, in that order.
#[track_caller]
fn assert_steps(topic: &mut Topic, counts: &[String]) {
    let mut steps = BTreeMap::<usize, Vec<_>>::new();
    for event in topic.events() {
        let aggregate = event.key.as_str().unwrap().parse().unwrap();
        (steps.entry(aggregate).or_default()).push(event.value["step"].as_i64().unwrap());
    }
    let all = |count: &String| Vec::from_iter(1..=count.parse::<i64>().unwrap());
    assert_eq!(steps, counts.iter().map(all).enumerate().collect());
}

fn counts(db: &Database) -> Vec<String> {
    db.column("SELECT steps FROM aggregates ORDER BY id")
}
