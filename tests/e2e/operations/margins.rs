//! Each source tells how far a pipeline is behind, and how much room that leaves it.

use rowtide_kit::bson::doc;
use rowtide_kit::servers::Flavor;
use rowtide_kit::{Broker, Database, Files, MongoDatabase, MysqlDatabase, Probe, Running};

use super::{Replica, run, streaming};

fn await_metric(probe: &Probe, running: &mut Running, name: &str, holds: impl Fn(f64) -> bool) {
    probe.wait_until(running, name, || holds(probe.metric(name, "")));
}

#[test]
fn an_outage_that_begins_while_idle_shows_as_lag_and_held_log_and_ends_at_zero() {
    let replica = Replica::of(Database::create());
    let (probe, mut running) = streaming(&replica.run);
    await_metric(&probe, &mut running, "position_room_bytes", |it| it > 5e9);
    replica.link.refuse();
    await_metric(&probe, &mut running, "lag_seconds", |it| it > 1.0);
    replica.source.sql(
        "INSERT INTO t SELECT 3, string_agg(md5(n::text), '') FROM generate_series(1, 30000) n",
    );
    await_metric(&probe, &mut running, "lag_bytes", |it| it > 5e5);
    assert_eq!(probe.health().0, 503);

    replica.link.resume();
    await_metric(&probe, &mut running, "change_bytes_total", |it| it > 9.6e5);
    await_metric(&probe, &mut running, "lag_seconds", |it| it == 0.0);
    assert_eq!(probe.metric("schema_changes_total", ""), 0.0);
    replica
        .source
        .sql("ALTER TABLE t ADD extra int; INSERT INTO t VALUES (4)");
    await_metric(&probe, &mut running, "schema_changes_total", |it| it == 1.0);
}

#[test]
fn mysql_tells_its_unread_binlog_and_its_expiry() {
    let (source, target) = (MysqlDatabase::source(Flavor::Mysql9), Database::create());
    source.sql("CREATE TABLE t (id int PRIMARY KEY, note longtext)");
    let (probe, mut running) = streaming(&run(&source.url(), &target.url()));
    let kept: f64 = source
        .text("SELECT @@binlog_expire_logs_seconds")
        .parse()
        .unwrap();
    await_metric(&probe, &mut running, "position_room_seconds", |it| {
        it == kept
    });

    let mut blocker = target.session();
    blocker.sql("BEGIN; LOCK TABLE t");
    for id in 0..8 {
        source.sql(&format!(
            "INSERT INTO t VALUES ({id}, repeat('x', 8 << 20))"
        ));
    }
    await_metric(&probe, &mut running, "lag_bytes", |it| it > 8e6);
    await_metric(&probe, &mut running, "position_room_seconds", |it| {
        it < kept
    });
}

#[test]
fn mongodb_tells_how_far_its_oplog_reaches_back() {
    let (source, files) = (MongoDatabase::create(), Files::create());
    source.insert("c", [doc! {"_id": 1}]);
    let (probe, mut running) = streaming(&run(&source.url(), &files.url("out.jsonl")));
    await_metric(&probe, &mut running, "position_room_seconds", |it| it > 0.0);
}

#[test]
fn a_topic_tells_its_retention_and_its_bad_records_are_counted() {
    let (broker, topic) = (Broker::shared(), format!("t{:x}", fastrand::u64(..)));
    broker.create_topic(&topic, 1, &[("retention.ms", "7200000")]);
    for value in ["{}", "{", "{}"] {
        broker.produce(&topic, None, Some(value.as_bytes()));
    }
    let dead = format!("{topic}-dead");
    for (letters, counted) in [(&*dead, "dead_letters_total"), ("", "passed_over_total")] {
        let files = Files::create();
        let run = run(&broker.url(), &files.url("out.jsonl"))
            .set("topics", &topic)
            .set(
                "value.converter",
                "org.apache.kafka.connect.json.JsonConverter",
            )
            .set("value.converter.schemas.enable", false)
            .set("errors.tolerance", "all")
            .set("errors.deadletterqueue.topic.name", letters);
        let (probe, mut running) = streaming(&run);
        probe.wait_until(&mut running, "records", || {
            probe.metric("changes_total", &topic) == 2.0
        });
        await_metric(&probe, &mut running, "position_room_seconds", |it| {
            it == 7200.0
        });
        assert_eq!(probe.metric(counted, ""), 1.0);
    }
}
