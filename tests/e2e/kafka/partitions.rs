//! Where keys go, and what happens when a topic changes under a pipeline.

use std::collections::BTreeSet;

use rowtide_kit::servers::{Kafka, command, java};
use rowtide_kit::{Broker, Database, Event};

use super::table_of;
use crate::{brisk, pipeline, topic};

const PARTITIONS: &str = "topic.creation.default.partitions";

fn partitions_of(events: &[Event], op: &str) -> Vec<i32> {
    let events = events.iter().filter(|event| event.op() == op);
    let mut partitions: Vec<_> = events.map(|event| event.partition).collect();
    partitions.sort();
    partitions
}

#[test]
fn kf6_keys_go_where_javas_producer_puts_them() {
    let db = Database::create();
    db.sql("CREATE TABLE t (id text PRIMARY KEY)");
    db.sql("INSERT INTO t SELECT repeat('é', n / 2) || n FROM generate_series(1, 50) n");
    let run = pipeline("run", &db).once().set(PARTITIONS, 7);
    run.succeed();
    db.sql("UPDATE t SET id = id || '!'");
    run.succeed();

    let mut topic = topic(&db, "t");
    let events = topic.events();
    assert_eq!(events.len(), 200);
    let hex = |event: &Event| -> String {
        let bytes = event.raw_key.iter().flatten();
        bytes.map(|byte| format!("{byte:02x}")).collect()
    };
    let mut java = java::java().unwrap();
    java.args(["-XX:TieredStopAtLevel=1", "-cp"])
        .arg(Kafka::jars().unwrap().join("*"))
        .arg(command::checkout().join("tests/e2e/kafka/Placement.java"))
        .arg("7")
        .args(events.iter().map(hex));
    let ours = events.iter().map(|event| format!("{}\n", event.partition));
    assert_eq!(String::from_iter(ours), command::output(&mut java).unwrap());
}

#[test]
fn kf6_added_partitions_stop_a_running_or_starting_pipeline_until_a_recopy() {
    let db = table_of(30);
    let run = pipeline("run", &db).set(PARTITIONS, 2);
    let running = brisk(&run).spawn();
    let mut topic = topic(&db, "t");
    topic.at_least(30);
    Broker::shared().add_partitions(&db.topic("t"), 5);
    // Until it notices, keys stay where they were.
    db.sql("UPDATE t SET n = 1");
    for stopped in [running.wait(), run.once().finish()] {
        let stopped = stopped.expect_code(1);
        let stopped = stopped.expect_log("went from 2 to 5 partitions");
        stopped.expect_log("rowtide recopy SOURCE SINK --tables public.t");
    }
    assert!(topic.events().iter().all(|event| event.partition < 2));

    db.sql("DELETE FROM t WHERE id <= 5");
    pipeline("recopy", &db).args(["--tables", "t"]).succeed();
    db.sql("UPDATE t SET n = 2");
    run.once().succeed();
    assert_eq!(topic.rows(), db.json("TABLE t"));
    let used = BTreeSet::from_iter(partitions_of(topic.events(), "u"));
    assert!(used.last() > Some(&1), "{used:?}");
}

#[test]
fn kf6_added_partitions_do_not_stop_a_keyless_table() {
    let db = Database::create();
    db.sql("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)");
    let run = pipeline("run", &db).once();
    run.succeed();
    Broker::shared().add_partitions(&db.topic("t"), 3);
    db.sql("TRUNCATE t; INSERT INTO t VALUES (2), (2)");
    run.succeed();
    let mut topic = topic(&db, "t");
    assert_eq!(topic.rows(), db.json("TABLE t"));
    assert_eq!(partitions_of(topic.events(), "c"), [0, 0]);
}

#[test]
fn kf10_a_truncate_and_a_recopy_mark_every_partition() {
    let db = table_of(40);
    let run = pipeline("run", &db).once().set(PARTITIONS, 4);
    run.succeed();
    db.sql("UPDATE t SET n = 1; TRUNCATE t; INSERT INTO t SELECT generate_series(31, 60), 2");
    run.succeed();
    let mut topic = topic(&db, "t");
    assert_eq!(partitions_of(topic.events(), "t"), [0, 1, 2, 3]);
    // The fold takes each partition alone, so no reader's pace can change its result.
    assert_eq!(topic.rows(), db.json("TABLE t"));

    let running = brisk(&pipeline("run", &db)).spawn();
    db.sql("DELETE FROM t WHERE id > 50");
    topic.until_rows(&db.json("TABLE t"));
    pipeline("recopy", &db).succeed();
    running.terminate();
    assert_eq!(partitions_of(topic.events(), "t"), [0, 0, 1, 1, 2, 2, 3, 3]);
    assert_eq!(partitions_of(topic.events(), "r").len(), 40 + 20);
    assert_eq!(topic.rows(), db.json("TABLE t"));
}

#[test]
fn a_topic_that_was_made_again_and_written_to_is_not_trusted_after_a_restart() {
    let db = table_of(100);
    let run = pipeline("run", &db).set("format", "json");
    run.once().succeed();
    let running = brisk(&run).spawn();
    let (broker, name) = (Broker::shared(), db.topic("t"));
    db.sql("INSERT INTO t VALUES (101, 0)");
    broker.topic(&name).at_least(101);

    broker.delete_topic(&name);
    broker.create_topic(&name, 1, &[]);
    broker.produce(&name, Some(br#"{"id":1}"#), None);
    db.sql("INSERT INTO t VALUES (102, 0)");
    let deleted = format!("topic {name} was deleted");
    running.wait().expect_code(1).expect_log(&deleted);
    run.once().finish().expect_code(1).expect_log(&deleted);

    pipeline("recopy", &db).succeed();
    run.once().succeed();
    assert_eq!(broker.topic(&name).rows(), db.json("TABLE t"));
}

#[test]
fn a_deleted_topic_stops_a_running_or_starting_pipeline_until_a_recopy() {
    let db = table_of(3);
    let run = pipeline("run", &db);
    let running = brisk(&run).spawn();
    topic(&db, "t").at_least(3);
    let (broker, name) = (Broker::shared(), db.topic("t"));
    broker.delete_topic(&name);
    db.sql("INSERT INTO t VALUES (4, 0)");
    let deleted = format!("topic {name} was deleted");
    running.wait().expect_code(1).expect_log(&deleted);
    run.once().finish().expect_code(1).expect_log(&deleted);
    // As a consumer does that asks for it, on a broker with default settings.
    broker.create_topic(&name, 1, &[]);
    run.once().finish().expect_code(1).expect_log(&deleted);

    pipeline("recopy", &db).args(["--tables", "t"]).succeed();
    db.sql("INSERT INTO t VALUES (5, 0)");
    run.once().succeed();
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}
