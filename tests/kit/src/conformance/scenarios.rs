//! The scenarios. Each ends in the same audit: nothing lost, repeated or reordered beyond what the
//! connectors declare, no copied row older than a change before it, and the sink equal to the source.

use std::time::Duration;

use fastrand::Rng;

use super::trial::{KEYED, Trial, seed, variable};
use super::{Acknowledges, AddsColumns, Sink, Source, Stalls, Table};
use crate::{Probe, Proxy, Running, Signal, wait_until};

/// Enough rows for a copy in dozens of parts.
const MANY: usize = 2000;
const FEW: usize = 40;

pub fn copies_under_writes<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, MANY);
    trial.start_writing();
    let mut running = trial.stream();
    trial.await_changes(&mut running, 50);
    trial.finish(Some(running));
}

pub fn rt3_resumes_after_a_kill_in_the_copy<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, MANY);
    wait_until("a kill to land in a copy", || kill_in_copy(&mut trial, 1));
    // These move rows between the parts that are copied and those that are not.
    trial.write(MANY / 2);
    trial.finish(None);
}

pub fn resumes_after_a_kill_in_the_stream<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    let mut running = trial.stream();
    trial.start_writing();
    trial.await_changes(&mut running, 50);
    trial.kill(running);
    trial.write(50);
    trial.finish(None);
}

pub fn rt1_survives_random_kills_under_load<S: Source, K: Sink>(binary: &str) {
    kill_at_random(Trial::<S, K>::new(binary, MANY), |_| None);
}

/// A quick sink commits before most acknowledgements leave, and so hides one that is early.
pub fn rt1_survives_random_kills_with_a_slow_sink<S: Source, K: Stalls>(binary: &str) {
    let trial = Trial::<S, K>::with_sink(binary, MANY, K::create_apart);
    kill_at_random(trial, |sink| Some(sink.link()));
}

fn kill_at_random<S: Source, K: Sink>(mut trial: Trial<S, K>, link: fn(&K) -> Option<&Proxy>) {
    let mut random = Rng::with_seed(seed());
    let (kills, mut in_copy, mut in_stream) = (variable("ROWTIDE_TEST_KILLS", 7), 0, 0);
    trial.start_writing();
    while in_copy + in_stream < kills {
        // Three in a row, so that a copy is also cut short after it has resumed.
        if S::COPIES && (in_copy + in_stream) % 7 < 3 {
            in_copy += u64::from(kill_in_copy(&mut trial, random.usize(1..MANY / 4)));
        } else {
            let mut running = trial.stream();
            trial.await_changes(&mut running, random.usize(..100));
            if let Some(link) = link(&trial.sink) {
                link.delay(Duration::from_millis(200));
                std::thread::sleep(Duration::from_millis(random.u64(..600)));
            }
            // With a backlog much is read and not yet durable, which is when a kill can do harm.
            if random.bool() {
                running.signal(Signal::SIGSTOP);
                (0..30).for_each(|_| trial.write(40));
                running.signal(Signal::SIGCONT);
            }
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
            trial.kill(running);
            if let Some(link) = link(&trial.sink) {
                link.cut();
                link.delay(Duration::ZERO);
            }
            in_stream += 1;
        }
        // This one falls anywhere in the start: in the takeover, the snapshot or the replay.
        if random.bool() {
            let running = trial.start();
            std::thread::sleep(Duration::from_millis(random.u64(..800)));
            trial.kill(running);
        }
    }
    trial.finish(None);
}

/// Kills a run once it has copied `rows`, after ordering a copy if none is left. Says whether the
/// kill came before the copy's end.
fn kill_in_copy<S: Source, K: Sink>(trial: &mut Trial<S, K>, rows: usize) -> bool {
    let (mut running, recopy) = match trial.is_copying() {
        true => (trial.start(), None),
        false => (trial.stream(), Some(trial.command("recopy").spawn())),
    };
    let probe = &trial.probe;
    probe.wait_until(&mut running, "copied rows", || {
        probe.copied() >= rows || (recopy.is_none() && probe.phase() == "streaming")
    });
    trial.load().follow();
    trial.kill(running);
    drop(recopy);
    trial.is_copying()
}

pub fn rt8_copies_a_table_added_later<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    let mut running = trial.stream();
    trial.start_writing();
    let later = Table {
        name: "later",
        keyed: true,
    };
    trial.load().add_table(&*trial.source, later, MANY / 4);
    let probe = &trial.probe;
    probe.wait_until(&mut running, "the new table", || {
        // Only tables that can be copied have metrics of their own.
        let arrived = !S::COPIES || probe.metric("changes_total", later.name) > 0.0;
        arrived && probe.phase() == "streaming"
    });
    trial.load().follow();
    trial.await_changes(&mut running, 50);
    trial.finish(Some(running));
}

pub fn recopies_while_other_tables_stream<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, MANY);
    let other = Table {
        name: "other",
        keyed: true,
    };
    trial.load().add_table(&*trial.source, other, FEW);
    let mut running = trial.stream();
    trial.start_writing();
    let events = |probe: &Probe, table: Table| {
        let label = format!(r#".{}""#, table.name);
        probe.metric("changes_total", &label)
    };
    let before = (trial.probe.copied(), events(&trial.probe, other));
    let recopy = trial.command("recopy").args(["--tables", KEYED.name]);
    recopy.succeed().expect_log("will do the copy");
    assert!(trial.probe.copied() > before.0 + MANY / 2);
    trial.await_changes(&mut running, 50);
    assert!(events(&trial.probe, other) > before.1);
    trial.finish(Some(running));
}

pub fn follows_a_new_column<S: AddsColumns, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW * 10);
    let mut running = trial.stream();
    trial.start_writing();
    trial.await_changes(&mut running, 10);
    trial.source.add_column(KEYED, "extra", 7);
    trial.await_changes(&mut running, 50);
    trial.finish(Some(running));
    let rows = trial.rows(KEYED);
    assert_eq!(rows.iter().find(|row| row["extra"] != 7), None);
}

/// The short one that every source passes with every sink. It compares only the rows in the end.
pub fn carries_every_kind_of_change<S: AddsColumns, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    trial.sync();
    trial.write(FEW);
    trial.source.add_column(KEYED, "extra", 7);
    trial.write(FEW);
    trial.sync();
    let tables = Vec::from_iter(trial.load().journals.keys().copied());
    for table in tables {
        let rows = trial.rows(table);
        trial.compare(table, &Vec::from_iter(&rows));
        let lacks_it = |row: &&serde_json::Value| table == KEYED && row["extra"] != 7;
        assert_eq!(rows.iter().find(lacks_it), None);
    }
}

pub fn an_idle_source_releases_its_log<S: Acknowledges, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    let mut running = trial.stream();
    let position = trial.source.write_elsewhere();
    trial.probe.wait_until(&mut running, "a release", || {
        trial.source.acknowledged() >= position
    });
    assert_eq!((trial.probe.changes(), trial.probe.health().0), (0, 200));
    trial.finish(Some(running));
}

pub fn survives_a_kill_between_commit_and_acknowledgement<S: Acknowledges, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    wait_until("a kill to come before the acknowledgement", || {
        let mut running = trial.stream();
        // Logging in would time out over the slow link, so the stream must be connected before.
        trial.write(20);
        let probe = &trial.probe;
        probe.wait_until(&mut running, "a commit", || probe.changes() >= 20);
        trial.source.link().delay(Duration::from_millis(500));
        trial.write(20);
        let position = trial.source.write_elsewhere();
        let probe = &trial.probe;
        probe.wait_until(&mut running, "the commit", || probe.changes() >= 40);

        trial.source.link().half_open();
        trial.kill(running);
        trial.source.link().cut();
        trial.source.link().delay(Duration::ZERO);
        trial.source.acknowledged() < position
    });
    trial.finish(None);
}

/// Stalls the sink, and waits until the pipeline has read changes that it cannot commit.
fn stall<S: Source, K: Stalls>(binary: &str) -> (Trial<S, K>, Running) {
    let trial = Trial::<S, K>::with_sink(binary, FEW, K::create_apart);
    let mut running = trial.stream();
    trial.write(20);
    let changes = if S::COPIES { 20 } else { trial.load().events() };
    let probe = &trial.probe;
    probe.wait_until(&mut running, "a commit", || probe.changes() >= changes);
    trial.sink.link().stall();
    (0..20).for_each(|_| trial.write(20));
    probe.wait_until(&mut running, "the lag to show", || {
        probe.metric("lag_seconds", "") > 1.5 || probe.phase() == "retrying"
    });
    assert_eq!(probe.changes(), changes);
    (trial, running)
}

pub fn rt1_waits_for_a_stalled_sink<S: Source, K: Stalls>(binary: &str) {
    let (mut trial, mut running) = stall::<S, K>(binary);
    let before = trial.probe.changes();
    trial.sink.link().resume();
    let probe = &trial.probe;
    probe.wait_until(&mut running, "the backlog", || {
        probe.changes() > before && probe.metric("lag_seconds", "") == 0.0
    });
    trial.finish(Some(running));
}

pub fn rt1_survives_a_kill_before_the_commit<S: Source, K: Stalls>(binary: &str) {
    let (mut trial, running) = stall::<S, K>(binary);
    trial.kill(running);
    trial.sink.link().cut();
    trial.sink.link().resume();
    trial.finish(None);
}

pub fn rt2_fences_a_stale_writer<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    let mut stale = trial.stream();
    // Without transactions, the rows that a stale writer has read may still reach the sink.
    if K::EXACTLY_ONCE {
        trial.start_writing();
        trial.await_changes(&mut stale, 20);
    }
    stale.signal(Signal::SIGSTOP);
    let stale_probe = std::mem::take(&mut trial.probe);
    let mut running = trial.stream();
    if !K::EXACTLY_ONCE {
        trial.start_writing();
    }
    trial.await_changes(&mut running, 20);

    stale.signal(Signal::SIGCONT);
    stale.wait_until("the stale writer to stop", |_| {
        stale_probe.phase() == "failed"
    });
    stale.wait_for_log("taken over");
    trial.await_changes(&mut running, 20);
    assert_eq!(trial.probe.metric("retries_total", ""), 0.0);
    trial.finish(Some(running));
}

pub fn rt2_refuses_a_second_writer<S: Source, K: Sink>(binary: &str) {
    let mut trial = Trial::<S, K>::new(binary, FEW);
    let mut running = trial.stream();
    trial.start_writing();
    running.signal(Signal::SIGSTOP);
    let second = trial.command("run").finish().expect_code(1);
    assert_eq!(second.expect_log("the other process").stdout, "");
    running.signal(Signal::SIGCONT);
    trial.await_changes(&mut running, 20);
    trial.finish(Some(running));
}
