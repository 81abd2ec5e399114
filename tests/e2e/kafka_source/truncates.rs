//! A truncate is in every partition, and must clear a table once, at the right moment.

use std::ops::Range;

use rowtide_kit::{Broker, Database, Exit};
use serde_json::{Value, json};

use super::{Feed, follow, from_kafka, load, print};
use crate::pipeline;

fn envelope(op: &str, after: Value, stamp: i64) -> Value {
    let source = json!({"connector": "postgresql", "snapshot": "false", "table": "t"});
    json!({"before": null, "after": after, "source": source, "op": op, "ts_ms": stamp})
}

fn rows(feed: &Feed, partition: i32, ids: Range<i64>) {
    for id in ids {
        let key = json!({"id": id});
        let (value, key) = (envelope("c", key.clone(), 0).to_string(), key.to_string());
        feed.queue(
            feed.record(partition)
                .key(key.as_bytes())
                .payload(value.as_bytes()),
        );
    }
    feed.flush();
}

fn marker(feed: &Feed, partitions: Range<i32>, stamp: i64) {
    let value = envelope("t", Value::Null, stamp).to_string();
    partitions.for_each(|it| feed.put(it, Some(br#"{"id":null}"#), Some(value.as_bytes())));
}

/// The ids that are left after all runs, and how many events there were.
fn fold(runs: &[Exit]) -> (Vec<i64>, usize) {
    let (events, mut ids): (Vec<_>, _) = (runs.iter().flat_map(Exit::json_lines).collect(), vec![]);
    for event in &events {
        match event["after"]["id"].as_i64() {
            Some(id) => ids.push(id),
            None => ids.clear(),
        }
    }
    ids.sort();
    (ids, events.len())
}

#[test]
fn kf10_partitions_wait_for_each_other_also_across_a_restart() {
    let feed = Feed::new(3);
    // Many fetches long, so that the other partitions reach their markers far earlier.
    rows(&feed, 0, 100..30_100);
    marker(&feed, 0..3, 1);
    (0..3).for_each(|it| rows(&feed, it, i64::from(it) * 2..i64::from(it) * 2 + 2));
    let run = follow(&feed);
    let runs = [
        run.set("max.records", 20_000).succeed(),
        run.once().succeed(),
    ];
    assert_eq!(fold(&runs), (Vec::from_iter(0..6), 30_007));
}

#[test]
fn kf10_a_marker_that_compaction_took_from_one_partition_wipes_no_later_row() {
    let feed = Feed::new(2);
    rows(&feed, 0, 10..12);
    marker(&feed, 0..1, 1);
    rows(&feed, 0, 12..14);
    rows(&feed, 1, 14..16);
    marker(&feed, 0..2, 2);
    rows(&feed, 0, 0..1);
    rows(&feed, 1, 1..2);
    assert_eq!(fold(&[print(&feed).once().succeed()]), (vec![0, 1], 10));
}

#[test]
fn kf10_a_partition_without_the_marker_keeps_its_rows() {
    let feed = Feed::new(1);
    rows(&feed, 0, 10..12);
    marker(&feed, 0..1, 1);
    rows(&feed, 0, 0..1);
    Broker::shared().add_partitions(&feed.name, 2);
    rows(&Feed::open(&feed.name, &[]), 1, 1..3);
    assert_eq!(fold(&[print(&feed).once().succeed()]).0, [0, 1, 2]);
}

#[test]
fn kf10_a_start_behind_the_marker_of_one_partition_keeps_its_rows() {
    let feed = Feed::new(2);
    rows(&feed, 0, 10..12);
    rows(&feed, 1, 12..14);
    marker(&feed, 0..2, 1);
    rows(&feed, 0, 0..1);
    rows(&feed, 1, 1..3);
    let run = print(&feed).set("start.at", "1:3").once();
    assert_eq!(fold(&[run.succeed()]).0, [0, 1, 2]);
}

#[test]
fn kf10_a_table_fed_through_kafka_ends_equal_after_truncates_and_a_recopy() {
    for format in ["avro", "json"] {
        let (source, target) = (Database::create(), Database::create());
        let fill = |ids| format!("INSERT INTO t SELECT generate_series({ids})");
        source.sql("CREATE TABLE t (id int PRIMARY KEY)");
        source.sql(&fill("1, 3000"));
        let command = |verb| {
            let command = pipeline(verb, &source).set("format", format);
            command.set("topic.creation.default.partitions", 3)
        };
        let write = command("run").once();
        let read = from_kafka("run").arg(target.url()).once();
        let read = read
            .set("topics", source.topic("t"))
            .set("destination", "t");
        let ids = |db: &Database| db.column("SELECT id FROM t ORDER BY id");
        write.succeed();
        let (first, second) = (fill("1, 50"), fill("40, 90"));
        source.sql(&format!("TRUNCATE t; {first}; TRUNCATE t; {second}"));
        write.succeed();
        read.succeed();
        assert_eq!(ids(&target), ids(&source), "{format}");

        target.sql("INSERT INTO t VALUES (-1)");
        Broker::shared().add_partitions(&source.topic("t"), 5);
        command("recopy").succeed();
        write.succeed();
        read.succeed();
        assert_eq!(ids(&target), ids(&source), "{format}");
    }
}

#[test]
fn kf10_debeziums_truncate_clears_a_table_only_from_a_topic_with_one_partition() {
    let mut truncate = envelope("t", Value::Null, 1);
    truncate["source"]["version"] = json!("3.0.0.Final");
    let topic = |partitions| {
        let feed = Feed::new(partitions);
        rows(&feed, 0, 0..2);
        feed.put(0, None, Some(truncate.to_string().as_bytes()));
        rows(&feed, 0, 2..3);
        (feed, Database::create())
    };
    let ids = "SELECT id FROM t ORDER BY id";
    let (feed, db) = topic(1);
    load(&feed, &db).once().succeed();
    assert_eq!(db.column(ids), ["2"]);

    let (feed, db) = topic(2);
    assert_eq!(print(&feed).once().succeed().json_lines()[2], truncate);
    let run = load(&feed, &db).once();
    run.finish()
        .expect_code(1)
        .expect_log("offset 2 is in one partition only");
    run.set("skipped.operations", "t")
        .arg("--from-now")
        .succeed();
    assert_eq!(db.column(ids), ["0", "1", "2"]);
}
