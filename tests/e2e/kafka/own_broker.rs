//! Tests that harm a broker, or change what all of its pipelines share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rowtide_kit::servers::{Kafka, free_port};
use rowtide_kit::{Broker, Database, Proxy, Registry, Rowtide, fold, wait_until};

use super::table_of;
use crate::{BINARY, brisk, rowtide};

/// A second broker, behind a proxy. The tests that disturb it take turns, as one is slow to start.
pub struct OwnBroker {
    pub server: Kafka,
    pub proxy: Proxy,
    pub broker: Broker,
}

impl OwnBroker {
    pub fn take() -> MutexGuard<'static, Self> {
        static OWN: LazyLock<Mutex<OwnBroker>> = LazyLock::new(|| {
            let port = free_port();
            let options = Kafka::options().without_optimiser().advertising(port);
            let options = options.property("log.cleaner.backoff.ms", "100");
            let server = options.start().unwrap();
            Mutex::new(OwnBroker {
                proxy: Proxy::between(port, server.port()),
                broker: Broker::at(&format!("kafka://127.0.0.1:{port}")),
                server,
            })
        });
        let own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
        own.proxy.resume();
        own.proxy.delay(Duration::ZERO);
        own
    }

    fn pipeline(&self, verb: &str, db: &Database) -> Rowtide {
        rowtide().args([verb, &db.url(), &self.broker.url()])
    }
}

/// Kills a broker behind `links`, which refuse until they are resumed. One that dies halfway
/// through a commit can lose its marker, and that takes a person to mend. So it may first finish
/// what it has begun, though no client hears of that.
pub fn crash_unheard(server: &mut Kafka, links: &[Proxy]) {
    links.iter().for_each(Proxy::stall);
    thread::sleep(Duration::from_secs(2));
    server.crash();
    links.iter().for_each(Proxy::refuse);
}

#[test]
fn kf1_the_position_stays_while_deliveries_time_out() {
    let own = OwnBroker::take();
    for delivery in ["exactly-once", "at-least-once"] {
        let db = table_of(1);
        let run = own.pipeline("run", &db).set("format", "json");
        let run = run.set("delivery", delivery);
        let hasty = brisk(&run).set("producer.transaction.timeout.ms", 5000);
        let mut topic = own.broker.topic(&db.topic("t"));
        run.once().succeed();
        let mut running = hasty.spawn();
        db.sql("INSERT INTO t VALUES (2, 0)");
        topic.at_least(2);

        let retries = running.stderr().matches("trying again").count();
        own.proxy.stall();
        let unsent = db.text("INSERT INTO t VALUES (3, 0) RETURNING pg_current_wal_insert_lsn()");
        db.sql("INSERT INTO t VALUES (4, 0)");
        running.wait_until("a delivery to time out", |it| {
            it.stderr().matches("trying again").count() > retries
        });
        let held = format!(
            "SELECT confirmed_flush_lsn <= '{unsent}' FROM pg_replication_slots
             WHERE database = current_database()"
        );
        assert_eq!(db.text(&held), "t", "{delivery}");

        // What the proxy held back is lost, and so is all that the process knew.
        running.kill();
        own.proxy.cut();
        own.proxy.resume();
        run.once().succeed();
        assert_eq!(topic.rows(), db.json("TABLE t"), "{delivery}");
        if delivery == "exactly-once" {
            assert_eq!(topic.ops(), "rccc");
        }
    }
}

#[test]
fn kf4_each_key_keeps_its_order_over_cut_connections_and_a_broker_crash() {
    const KEYS: usize = 6;
    let mut own = OwnBroker::take();
    let db = table_of(KEYS as u32);
    let run = own.pipeline("run", &db).set("format", "json");
    let running = run.set("topic.creation.default.partitions", 3).spawn();
    let mut topic = own.broker.topic(&db.topic("t"));
    topic.at_least(KEYS);

    let enough = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the faults to end", || {
                db.sql("UPDATE t SET n = n + 1");
                enough.load(Ordering::Relaxed)
            });
        });
        let mut seen = KEYS;
        for _ in 0..3 {
            seen = topic.at_least(seen + 5 * KEYS).len();
            own.proxy.cut();
        }
        topic.at_least(seen + 5 * KEYS);
        let OwnBroker { server, proxy, .. } = &mut *own;
        crash_unheard(server, std::slice::from_ref(proxy));
        enough.store(true, Ordering::Relaxed);
    });
    own.server.start().unwrap();
    own.proxy.resume();
    db.sql("UPDATE t SET n = n + 1");
    topic.until_rows(&db.json("TABLE t"));
    running.terminate();

    let mut histories = HashMap::<_, Vec<_>>::new();
    for event in topic.events() {
        let history = histories.entry(&event.key).or_default();
        history.push(event.after()["n"].as_i64().unwrap());
    }
    let each_once = Vec::from_iter(0..=db.int("SELECT max(n) FROM t"));
    assert_eq!(
        Vec::from_iter(histories.into_values()),
        vec![each_once; KEYS]
    );
}

#[test]
fn kf10_compaction_revives_no_row_from_before_a_truncate_or_a_recopy() {
    let own = OwnBroker::take();
    let db = table_of(40);
    let configs = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    own.broker.create_topic(&db.topic("t"), 3, &configs);
    let run = own.pipeline("run", &db).once();
    run.succeed();
    db.sql("TRUNCATE t; INSERT INTO t SELECT generate_series(21, 60), 1");
    db.sql("TRUNCATE t; INSERT INTO t SELECT generate_series(11, 30), 2");
    db.sql("DELETE FROM t WHERE id > 25");
    own.pipeline("recopy", &db).succeed();

    let registry = Registry::start(BINARY, &own.broker);
    wait_until("compaction to leave one marker in each partition", || {
        // A partition's newest segment is never compacted.
        db.sql("UPDATE t SET n = n + 1");
        run.succeed();
        let mut topic = own.broker.topic(&db.topic("t")).registry(registry.url());
        let events = topic.events();
        assert_eq!(fold(events), db.json("TABLE t"));
        events.iter().filter(|event| event.op() == "t").count() == 3
    });
}

#[test]
fn another_registrys_topic_blocks_the_builtin_one_unless_the_user_insists() {
    let own = OwnBroker::take();
    let db = table_of(1);
    own.broker.create_topic("_schemas", 1, &[]);
    let run = own.pipeline("run", &db).once();
    let (blocked, slots) = (run.finish(), db.slots());
    let insisting = run.set("schema.registry.builtin", true).finish();
    own.broker.delete_topic("_schemas");

    blocked.expect_code(1).expect_log("set schema.registry.url");
    assert!(slots.is_empty());
    insisting.expect_code(0);
    let registry = Registry::start(BINARY, &own.broker);
    let mut topic = own.broker.topic(&db.topic("t")).registry(registry.url());
    assert_eq!(topic.rows(), db.json("TABLE t"));
}

#[test]
fn a_schema_topic_that_was_deleted_or_made_anew_stops_the_pipeline() {
    const STOP: &str = "topic _rowtide_schemas was deleted";
    let own = OwnBroker::take();
    let db = table_of(1);
    let run = own.pipeline("run", &db);
    run.once().succeed();
    let mut running = brisk(&run).spawn();
    db.sql("INSERT INTO t VALUES (2, 0)");
    let written = db.text("SELECT pg_current_wal_insert_lsn()");
    let streamed = format!(
        "SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots
         WHERE database = current_database()"
    );
    running.wait_until("the row to be committed", |_| db.text(&streamed) == "t");
    own.broker.delete_topic("_rowtide_schemas");
    running.wait().expect_code(1).expect_log(STOP);

    // Another pipeline gives the same ids to its own schemas.
    own.pipeline("run", &table_of(1)).once().succeed();
    for again in [run.once(), own.pipeline("recopy", &db)] {
        again.finish().expect_code(1).expect_log(STOP);
    }
}
