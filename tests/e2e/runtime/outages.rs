//! Servers that go away, or go silent, after a good start.

use rowtide_kit::servers::Postgres;
use rowtide_kit::{Broker, Database, Probe, Running};

use super::{acknowledged, database, insert, run, run_between, streaming};
use crate::kafka::OwnBroker;
use crate::topic;

fn await_retries(probe: &Probe, running: &mut Running, count: f64) {
    probe.wait_until(running, "retries", || {
        probe.metric("retries_total", "") >= count
    });
}

fn await_recovery(probe: &Probe, running: &mut Running, changes: usize) {
    probe.wait_until(running, "the recovery", || {
        probe.changes() >= changes && probe.health().0 == 200
    });
}

#[test]
fn an_outage_of_postgres_is_retried_until_it_ends() {
    let mut server = Postgres::options().without_fsync().start().unwrap();
    let db = Database::create_on(&server);
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)");
    let (probe, mut running) = streaming(&run(&db));
    for (id, crash) in [(1, false), (2, true)] {
        match crash {
            true => server.crash(),
            false => server.stop().unwrap(),
        }
        await_retries(
            &probe,
            &mut running,
            probe.metric("retries_total", "") + 3.0,
        );
        let (code, health) = probe.health();
        assert_eq!(
            (code, &health["pipelines"][0]["phase"]),
            (503, &"retrying".into())
        );
        server.start().unwrap();
        insert(&db, id);
        await_recovery(&probe, &mut running, id as usize);
    }
    running.terminate();
    assert_eq!(topic(&db, "t").ops(), "rcc");
}

#[test]
fn rt10_an_outage_of_the_broker_is_retried_until_it_ends_and_loses_nothing() {
    let (db, mut own) = (database(1), OwnBroker::take());
    let run = run_between(&db.url(), &own.broker)
        .set("format", "json")
        .set("producer.transaction.timeout.ms", 6000);
    let (probe, mut running) = streaming(&run);
    own.server.crash();
    let position = insert(&db, 2);
    await_retries(&probe, &mut running, 2.0);
    let during = (probe.health().0, acknowledged(&db) < position);
    own.server.start().unwrap();
    assert_eq!(during, (503, true));

    insert(&db, 3);
    await_recovery(&probe, &mut running, 2);
    running.terminate();
    assert_eq!(own.broker.topic(&db.topic("t")).ops(), "rcc");
}

#[test]
fn rt1_acknowledges_nothing_that_a_slow_sink_has_not_committed() {
    let (db, own) = (database(1), OwnBroker::take());
    let (probe, mut running) =
        streaming(&run_between(&db.url(), &own.broker).set("format", "json"));
    own.proxy.stall();
    let position = insert(&db, 2);
    // Long enough for several heartbeats, and for the source's own report each second.
    probe.wait_until(&mut running, "lag", || {
        probe.metric("lag_seconds", "") > 2.0
    });
    assert!(acknowledged(&db) < position);
    own.proxy.resume();
    probe.wait_until(&mut running, "the acknowledgement", || {
        acknowledged(&db) >= position
    });
    assert_eq!(own.broker.topic(&db.topic("t")).ops(), "rc");
}

#[test]
fn rt11_half_open_and_cut_connections_to_postgres_time_out_and_resume() {
    let db = database(1);
    let (proxy, url) = db.proxy();
    let run = run_between(&url, Broker::shared()).set("database.timeout.ms", 3000);
    let (probe, mut running) = streaming(&run);
    proxy.half_open();
    insert(&db, 2);
    await_recovery(&probe, &mut running, 1);
    proxy.cut();
    insert(&db, 3);
    await_recovery(&probe, &mut running, 2);
    assert!(probe.metric("retries_total", "") >= 2.0);
    running.terminate();
    assert_eq!(topic(&db, "t").ops(), "rcc");
}

#[test]
fn rt11_a_connection_that_goes_half_open_in_a_copy_times_out_and_resumes() {
    let (db, probe) = (database(4000), Probe::default());
    let (proxy, url) = db.proxy();
    let run = run_between(&url, Broker::shared()).set("database.timeout.ms", 3000);
    let mut running = probe.spawn(&run);
    probe.wait_until(&mut running, "copied rows", || probe.copied() > 0);
    proxy.half_open();
    await_retries(&probe, &mut running, 1.0);
    probe.wait_for_phase(&mut running, "streaming");
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}

#[test]
fn rt11_half_open_connections_to_the_broker_time_out_and_resume() {
    let (db, own) = (database(1), OwnBroker::take());
    let run = run_between(&db.url(), &own.broker)
        .set("format", "json")
        .set("producer.transaction.timeout.ms", 6000);
    let (probe, mut running) = streaming(&run);
    own.proxy.half_open();
    insert(&db, 2);
    let mut topic = Broker::at(&own.broker.url()).topic(&db.topic("t"));
    topic.at_least(2);
    insert(&db, 3);
    topic.at_least(3);
    await_recovery(&probe, &mut running, 1);
    own.proxy.cut();
    assert_eq!(topic.ops(), "rcc");
}
