//! Pipelines that only stream, only copy, or are only a try-out.

use super::*;
use crate::rowtide;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

fn publications(db: &Database) -> Vec<String> {
    db.column("SELECT pubname FROM pg_publication")
}

#[track_caller]
fn assert_nothing_left(db: &Database) {
    wait_until("the slots to end", || db.slots().is_empty());
    assert_eq!(publications(db), [""; 0]);
}

fn printed(running: &mut Running, count: usize) -> Vec<String> {
    running.wait_until("more events", |it| it.json_lines().len() >= count);
    let show = |line: &Value| format!("{} {}", line["op"].as_str().unwrap(), line["after"]);
    running.json_lines().iter().map(show).collect()
}

#[test]
fn no_data_streams_without_the_first_rows_and_copies_later_tables() {
    let db = database(TABLE);
    let once = run(&db).set("snapshot.mode", "no_data").once();
    once.succeed();
    db.sql("INSERT INTO t VALUES (2); CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
    once.succeed();
    assert_eq!(afters(&db, "t"), db.json("SELECT 2 AS id"));
    assert_eq!(mirrored(&db, "later"), "r");
    db.sql("ALTER TABLE t ADD c int DEFAULT 7");
    once.succeed().expect_log("out of date");
    assert_eq!(topic(&db, "t").ops(), "c");
}

#[test]
fn initial_only_needs_no_log_no_key_and_no_replication_right() {
    let (_server, db) = alone(server().setting("wal_level", "replica"), TABLE);
    db.sql("CREATE UNLOGGED TABLE keyless AS SELECT n / 2 AS n FROM generate_series(1, 2000) n");
    db.superuser()
        .sql(&format!("ALTER ROLE {} NOREPLICATION", db.name()));
    let copy = run(&db)
        .set("snapshot.mode", "initial_only")
        .set("snapshot.part.bytes", 16384);
    for _ in 0..2 {
        copy.succeed();
        assert_eq!(mirrored(&db, "t"), "r");
        assert_eq!(mirrored(&db, "keyless").len(), 2000);
    }
    assert_nothing_left(&db);
}

#[test]
fn a_try_out_streams_across_a_recopy_and_leaves_nothing_behind() {
    let db = database(TABLE);
    let mut running = brisk(&rowtide().args(["run", &db.url()])).spawn();
    printed(&mut running, 1);
    db.sql("INSERT INTO t VALUES (2)");
    printed(&mut running, 2);
    db.sql("ALTER TABLE t ADD c int DEFAULT 7");
    printed(&mut running, 4);
    db.sql("INSERT INTO t VALUES (3, 8)");
    assert_eq!(
        printed(&mut running, 5),
        [
            r#"r {"id":1}"#,
            r#"c {"id":2}"#,
            r#"r {"id":1,"c":7}"#,
            r#"r {"id":2,"c":7}"#,
            r#"c {"id":3,"c":8}"#,
        ]
    );
    running.terminate();
    assert_nothing_left(&db);
}

#[test]
fn a_killed_try_out_holds_no_log_and_the_next_run_removes_its_publication() {
    let db = database(TABLE);
    let try_out = rowtide().args(["run", &db.url()]);
    let mut running = try_out.spawn();
    printed(&mut running, 1);
    running.kill();
    await_row(
        &db,
        "SELECT WHERE NOT EXISTS (SELECT FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'rowtide')",
    );
    assert!(db.slots().is_empty());
    assert_eq!(try_out.once().succeed().json_lines().len(), 1);
    assert_nothing_left(&db);
}
