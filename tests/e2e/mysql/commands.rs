//! The commands and modes, with a source that keeps nothing for a pipeline.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql8, Mysql9};
use rowtide_kit::servers::Mysql;
use rowtide_kit::{Broker, MysqlDatabase, Running, wait_until};
use serde_json::{Value, json};

use super::*;
use crate::rowtide;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

fn printed(running: &mut Running, count: usize) -> Vec<Value> {
    running.wait_until("more events", |it| it.json_lines().len() >= count);
    running.json_lines()
}

#[test]
fn without_a_sink_it_prints_the_copy_and_then_each_change() {
    for flavor in flavors() {
        let db = database(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, s text); INSERT INTO t VALUES (1, 'a')",
        );
        let try_out = rowtide().args(["run", &db.url()]);
        let mut running = try_out.spawn();
        printed(&mut running, 1);
        db.sql("INSERT INTO t VALUES (2, 'b'); UPDATE t SET s = 'c' WHERE id = 2; DELETE FROM t WHERE id = 1");
        let events = printed(&mut running, 4);
        let show = |it: &Value| {
            format!(
                "{} {} {}",
                it["op"].as_str().unwrap(),
                it["before"],
                it["after"]
            )
        };
        assert_eq!(
            Vec::from_iter(events.iter().map(show)),
            [
                r#"r null {"id":1,"s":"a"}"#,
                r#"c null {"id":2,"s":"b"}"#,
                r#"u {"id":2,"s":"b"} {"id":2,"s":"c"}"#,
                r#"d {"id":1,"s":"a"} null"#,
            ]
        );
        let source = &events[1]["source"];
        assert_eq!(
            [&source["connector"], &source["db"], &source["table"]],
            ["mysql", db.name(), "t"]
        );
        let now: i64 = db.text("SELECT UNIX_TIMESTAMP()").parse().unwrap();
        assert!(
            (now - source["ts_ms"].as_i64().unwrap() / 1000).abs() < 600,
            "{source}"
        );
        running.terminate();
        // A try-out keeps no position, so the next one copies again.
        assert_eq!(try_out.once().succeed().json_lines()[0]["op"], "r");
    }
}

#[test]
fn once_delivers_what_was_committed_before_and_ends_although_writes_go_on() {
    let db = database(Mysql8, TABLE);
    sync(&db);
    db.sql("INSERT INTO t VALUES (2)");
    let (mut running, mut id) = (to_kafka("run", &db).once().spawn(), 2);
    wait_until("the run to end", || {
        id += 1;
        db.sql(&format!("INSERT INTO t VALUES ({id})"));
        !running.is_running()
    });
    running.wait().expect_code(0);
    assert!(topic(&db, "t").ops().starts_with("rc"));
    sync(&db);
    assert_eq!(mirrored(&db, "t").len(), id);
}

#[test]
fn no_data_streams_without_the_first_rows_and_takes_up_later_tables() {
    let db = database(Mysql9, TABLE);
    let once = to_kafka("run", &db).set("snapshot.mode", "no_data").once();
    once.succeed();
    db.sql("INSERT INTO t VALUES (2); CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
    once.succeed();
    assert_eq!(changes(&db, "t"), [r#"c {"id":2}"#]);
    assert_eq!(mirrored(&db, "later").len(), 1);
    db.sql("ALTER TABLE t ADD c int DEFAULT 7");
    once.succeed().expect_log("out of date");
    assert_eq!(topic(&db, "t").ops(), "c");
}

#[test]
fn initial_only_needs_no_log_and_no_replication_right() {
    let (_server, db) = alone(Mysql::options().flavor(Mariadb).small(), TABLE);
    db.sql(&format!(
        "CREATE TABLE keyless AS SELECT n DIV 2 n FROM {};
         REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM {}",
        numbers(2000),
        db.user()
    ));
    stops(&to_kafka("run", &db), &["log_bin"]);
    for _ in 0..2 {
        to_kafka("run", &db)
            .set("snapshot.mode", "initial_only")
            .succeed();
        assert_eq!(mirrored(&db, "t"), "r");
        assert_eq!(mirrored(&db, "keyless").len(), 2000);
    }
}

#[test]
fn recopy_replaces_the_named_table_whether_the_pipeline_runs_or_not() {
    let db = database(Mysql9, TABLE);
    db.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    let ops = || ["t", "u"].map(|table| mirrored(&db, table));
    let (_probe, running) = streaming(&to_kafka("run", &db));
    // Nothing but a copy can find this.
    db.sql("SET sql_log_bin = 0; UPDATE t SET id = 2; SET sql_log_bin = 1");
    let recopy = to_kafka("recopy", &db).args(["--tables", "t"]);
    recopy.succeed().expect_log("will do the copy");
    assert_eq!(ops(), ["rtr", "r"]);
    running.terminate();

    db.sql("INSERT INTO u VALUES (2)");
    recopy.succeed();
    assert_eq!(ops(), ["rtrtr", "rc"]);
}

fn status(db: &MysqlDatabase) -> Value {
    let exit = to_kafka("status", db).arg("--json").succeed();
    serde_json::from_str::<Value>(&exit.stdout).unwrap()["pipelines"][0].take()
}

#[test]
fn status_follows_a_pipeline_and_drop_removes_its_position() {
    let (_server, db) = alone(server(Mariadb), TABLE);
    let await_phase = |phase: &str| wait_until(phase, || status(&db)["phase"] == phase);
    assert_eq!(status(&db)["phase"], "not started");
    let (_probe, running) = streaming(&to_kafka("run", &db));
    await_phase("streaming");
    assert_eq!(
        status(&db)["tables"],
        json!([{"name": db.topic("t"), "copied": null}])
    );
    let drop = to_kafka("drop", &db);
    drop.finish().expect_code(1).expect_log("is running");

    running.terminate();
    await_phase("stopped");
    let lag = || status(&db)["lag_bytes"].as_u64().unwrap();
    let before = lag();
    db.sql(&format!("INSERT INTO t SELECT n + 1 FROM {}", numbers(999)));
    assert!(lag() > before + 4000);
    db.sql("RESET MASTER TO 50");
    assert_eq!(status(&db)["phase"], "log lost");

    assert!(drop.succeed().stdout.contains("the stored position"));
    await_phase("not started");
    assert_eq!(Broker::shared().topics(db.name()), [db.topic("t")]);
    assert!(drop.succeed().stdout.contains("nothing to remove"));
}
