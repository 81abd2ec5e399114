//! Copies that are cut short, and copies that mend a gap.

use std::time::Duration;

use rowtide_kit::{Broker, Database, Signal, sorted};

use super::{database, interrupt_copy, interrupt_copy_under, run, run_between, status, streaming};
use crate::{pipeline, topic};

#[test]
fn rt3_rows_that_change_between_two_halves_of_a_copy_end_right() {
    let db = database(4000);
    interrupt_copy(&db, Signal::SIGKILL);
    // Row 1 to 3 are copied and the last ones are not. The vacuum makes room on the first page.
    db.sql("DELETE FROM t WHERE id IN (1, 4000) OR id BETWEEN 10 AND 30");
    db.sql("VACUUM t");
    db.sql(
        "UPDATE t SET note = 'new' WHERE id IN (2, 3999);
         UPDATE t SET id = 5000 WHERE id = 3;
         UPDATE t SET id = 1 WHERE id = 3998",
    );
    run(&db).once().succeed();

    let mut topic = topic(&db, "t");
    assert_eq!(topic.rows(), db.json("TABLE t"));
    let ops = topic.ops();
    assert_eq!(
        ["u", "c", "d"].map(|op| ops.matches(op).count()),
        [2, 2, 25]
    );
    assert!(ops.matches('r').count() < 4010, "it started over");
}

#[test]
fn rt3_a_table_that_is_rewritten_between_two_halves_of_a_copy_loses_no_row() {
    let db = database(4000);
    interrupt_copy(&db, Signal::SIGKILL);
    db.sql("DELETE FROM t WHERE id <= 1000");
    db.sql("VACUUM FULL t");
    run(&db).once().succeed();
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}

#[test]
fn rt3_a_keyless_copy_starts_over_behind_a_truncate_although_truncates_are_skipped() {
    let (db, skip) = (database(4000), ["--set", "skipped.operations=t"]);
    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL");
    interrupt_copy_under(&db, Signal::SIGKILL, &skip);
    run(&db).args(skip).once().succeed();
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}

#[test]
fn rt6_a_topic_that_is_deleted_halfway_through_its_replacement_stops_the_pipeline() {
    let (db, broker) = (database(4000), Broker::shared());
    broker.create_topic(&db.topic("t"), 1, &[]);
    broker.produce(&db.topic("t"), Some(b"1"), Some(b"2"));
    interrupt_copy_under(&db, Signal::SIGKILL, &["--set", "existing.rows=replace"]);
    broker.delete_topic(&db.topic("t"));
    run(&db)
        .once()
        .finish()
        .expect_code(1)
        .expect_log("was deleted");
    pipeline("recopy", &db).succeed();
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}

#[test]
fn rt4_resumes_on_a_composite_key_with_a_collation() {
    let db = Database::create();
    db.sql(
        "CREATE COLLATION natural_order (provider = icu, locale = 'de-u-kn-true');
         CREATE TABLE t (name text COLLATE natural_order, n int, note text, PRIMARY KEY (name, n));
         INSERT INTO t SELECT prefix || i, n, repeat('x', 150)
         FROM unnest('{a,B,ä,Z,_,ß,é,ss}'::text[]) prefix, generate_series(1, 250) i, generate_series(-1, 0) n",
    );
    interrupt_copy(&db, Signal::SIGKILL);
    run(&db).once().succeed();
    let mut topic = topic(&db, "t");
    let copied = topic.events().iter().map(|event| event.after().clone());
    assert_eq!(sorted(copied), db.json("TABLE t"));
}

#[test]
fn rt5_a_recopy_after_a_gap_removes_the_rows_deleted_in_it() {
    let db = database(50);
    let run = run(&db).set("topic.creation.default.partitions", 3).once();
    run.succeed();
    db.drop_slots();
    db.sql("DELETE FROM t WHERE id % 2 = 0; INSERT INTO t VALUES (100)");

    run.finish().expect_code(1).expect_log("rowtide recopy");
    assert_eq!(status(&db)["phase"], "log lost");
    pipeline("recopy", &db).succeed();
    db.sql("INSERT INTO t VALUES (101)");
    run.succeed();
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
}

#[test]
fn rt8_two_tables_with_one_target_stop_before_anything_is_written() {
    let db = Database::create();
    db.sql(
        "CREATE SCHEMA a; CREATE TABLE a.t (id int PRIMARY KEY); INSERT INTO a.t VALUES (1);
         CREATE SCHEMA b; CREATE TABLE b.t (id int PRIMARY KEY); INSERT INTO b.t VALUES (1)",
    );
    let exit = run(&db).set("destination", "[db].[table]").finish();
    exit.expect_code(1)
        .expect_log("a.t and b.t would both be written");
    assert!(Broker::shared().topics(db.name()).is_empty());
    assert!(db.slots().is_empty());
}

#[test]
fn rt8_a_later_table_with_a_taken_target_stops_the_pipeline() {
    let db = database(1);
    let mut running = run(&db).set("destination", "[db].[table]").spawn();
    running.wait_for_log("streaming");
    db.sql("CREATE SCHEMA b; CREATE TABLE b.t (id int PRIMARY KEY); INSERT INTO b.t VALUES (2)");
    running
        .wait()
        .expect_code(1)
        .expect_log("would both be written");
    assert_eq!(topic(&db, "t").ops(), "r");
}

#[test]
fn rt8_a_table_added_to_the_settings_is_copied_and_the_others_are_not() {
    let db = database(2);
    db.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    run(&db).args(["--tables", "t"]).once().succeed();
    db.sql("INSERT INTO u VALUES (2); INSERT INTO t VALUES (3)");
    let both = run(&db).args(["--tables", "t,u"]).once();
    both.succeed();
    db.sql("INSERT INTO u VALUES (3)");
    both.succeed();
    assert_eq!(
        ["t", "u"].map(|table| topic(&db, table).ops()),
        ["rrc", "rrc"]
    );
}

#[test]
fn other_tables_stream_during_a_recopy_and_its_own_changes_follow_it() {
    let db = database(4000);
    db.sql("CREATE TABLE u (id int PRIMARY KEY)");
    let (proxy, url) = db.proxy();
    let run = run_between(&url, Broker::shared()).set("snapshot.max.threads", 1);
    pipeline("run", &db).once().succeed();
    let (probe, mut running) = streaming(&run);
    proxy.delay(Duration::from_millis(50));
    let recopy = pipeline("recopy", &db).args(["--tables", "t"]).spawn();
    probe.wait_until(&mut running, "copied rows", || probe.copied() > 0);
    db.sql("DELETE FROM t WHERE id = 4000; INSERT INTO u VALUES (1)");
    probe.wait_until(&mut running, "a change", || probe.changes() > 0);
    assert_eq!(
        (probe.changes(), status(&db)["phase"].take()),
        (1, "copying".into())
    );

    proxy.delay(Duration::ZERO);
    recopy.wait().expect_code(0);
    probe.wait_until(&mut running, "the delete", || probe.changes() == 2);
    let copy = "r".repeat(4000);
    assert!(topic(&db, "t").ops() == format!("{copy}t{copy}d-"));
    assert_eq!(topic(&db, "u").ops(), "c");
}
