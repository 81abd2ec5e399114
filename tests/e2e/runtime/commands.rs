//! `--once`, `--listen`, `recopy`, `status`, `drop` and `existing.rows`.

use rowtide_kit::{Broker, Database, wait_until};
use serde_json::json;

use super::{database, insert, run, status, streaming};
use crate::{pipeline, topic};

#[test]
fn once_delivers_what_was_committed_before_and_ends_although_writes_go_on() {
    let db = database(2);
    run(&db).once().succeed();
    insert(&db, 3);
    let (mut running, mut id) = (run(&db).once().spawn(), 3);
    wait_until("the run to end", || {
        id += 1;
        insert(&db, id);
        !running.is_running()
    });
    running.wait().expect_code(0);
    let mut topic = topic(&db, "t");
    assert!(topic.ops().starts_with("rrc"));
    run(&db).once().succeed();
    assert_eq!(topic.events().len(), id as usize);
}

#[test]
fn metrics_count_what_is_durable_and_health_reports_a_failure() {
    let db = database(3);
    let (probe, mut running) = streaming(&run(&db).args(["--name", db.name()]));
    db.sql("INSERT INTO t VALUES (4), (5); UPDATE t SET note = '' WHERE id = 1; DELETE FROM t");
    probe.wait_until(&mut running, "the changes", || probe.changes() == 8);
    let count = |op| {
        let labels = format!(r#"op="{op}",pipeline="{}",table="public.t""#, db.name());
        probe.metric("changes_total", &labels)
    };
    assert_eq!(["r", "c", "u", "d"].map(count), [3.0, 2.0, 1.0, 5.0]);
    assert_eq!(probe.metric("phase", r#"phase="streaming""#), 1.0);
    assert_eq!(probe.metric("copy_progress_ratio", ""), 1.0);
    assert!(probe.metric("change_bytes_total", "") > 750.0);
    assert!(probe.metric("commit_duration_seconds_count", "") >= 2.0);
    let (code, health) = probe.health();
    assert_eq!((code, &health["healthy"]), (200, &json!(true)));

    db.sql("ALTER TABLE t ALTER note DROP DEFAULT, ALTER note TYPE int USING 0; INSERT INTO t VALUES (6)");
    running.wait_until("the failure", |_| probe.phase() == "failed");
    let (code, health) = probe.health();
    let error = health["pipelines"][0]["error"].to_string();
    assert!(code == 503 && error.contains("--accept-schema"), "{health}");
}

fn two_tables() -> Database {
    let db = database(2);
    db.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    db
}

#[test]
fn recopy_has_a_running_pipeline_replace_the_named_table() {
    let db = two_tables();
    let (_probe, running) = streaming(&run(&db));
    let recopy = pipeline("recopy", &db).args(["--tables", "t"]);
    recopy.succeed().expect_log("will do the copy");
    assert_eq!(
        ["t", "u"].map(|table| topic(&db, table).ops()),
        ["rrtrr", "r"]
    );
    running.terminate();
    run(&db).once().succeed();
    assert_eq!(topic(&db, "t").ops(), "rrtrr");
}

#[test]
fn recopy_runs_a_stopped_pipeline_under_its_stored_settings() {
    let db = two_tables();
    let recopy = pipeline("recopy", &db);
    recopy.finish().expect_code(1).expect_log("has not run yet");
    run(&db).set("column.exclude.list", "note").once().succeed();
    recopy.args(["--tables", "v"]).finish().expect_code(2);

    db.sql("INSERT INTO t VALUES (3); INSERT INTO u VALUES (2)");
    recopy.args(["--tables", "t"]).succeed();
    assert_eq!(
        ["t", "u"].map(|table| topic(&db, table).ops()),
        ["rrctrrr", "rc"]
    );
    assert_eq!(topic(&db, "t").rows(), db.json("SELECT id FROM t"));
}

#[test]
fn status_follows_a_pipeline_and_drop_removes_all_but_its_data() {
    let db = database(1);
    assert_eq!(status(&db)["phase"], "not started");
    let (_probe, running) = streaming(&run(&db).args(["--tables", "t"]));
    let report = status(&db);
    assert_eq!(report["phase"], "streaming");
    assert_eq!(
        report["tables"],
        json!([{"name": "public.t", "copied": null}])
    );
    let drop = pipeline("drop", &db);
    drop.finish().expect_code(1).expect_log("is running");

    running.terminate();
    wait_until("the pipeline to show as stopped", || {
        status(&db)["phase"] == "stopped"
    });
    assert!(drop.succeed().stdout.contains("the stored position"));
    let state_topic = format!("_rowtide.{}", report["name"].as_str().unwrap());
    wait_until("the topic to go", || {
        Broker::shared().topics(&state_topic).is_empty()
    });
    assert!(db.slots().is_empty() && db.rows("TABLE pg_publication").is_empty());
    assert_eq!(status(&db)["phase"], "not started");
    assert_eq!(topic(&db, "t").rows(), db.json("TABLE t"));
    assert!(drop.succeed().stdout.contains("nothing to remove"));
}

/// A database whose topic holds row 1, which it no longer has, and row 2.
fn with_foreign_rows() -> Database {
    let db = database(2);
    run(&db).once().succeed();
    pipeline("drop", &db).succeed();
    db.sql("DELETE FROM t WHERE id = 1");
    db
}

#[test]
fn existing_rows_stop_a_first_start_unless_they_may_be_replaced() {
    let db = with_foreign_rows();
    let exit = run(&db).finish().expect_code(1);
    exit.expect_log(&db.topic("t"))
        .expect_log("existing.rows=replace");
    assert!(db.slots().is_empty());

    let replace = run(&db).set("existing.rows", "replace").once();
    replace.succeed();
    replace.succeed();
    run(&db).once().succeed();
    assert_eq!(topic(&db, "t").ops(), "rrtr");
}

#[test]
fn existing_rows_stay_under_merge() {
    let db = with_foreign_rows();
    run(&db).set("existing.rows", "merge").once().succeed();
    assert_eq!(topic(&db, "t").ops(), "rrr");
}
