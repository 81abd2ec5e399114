//! Into Postgres, where rows and offsets commit as one.

use rowtide_kit::{Database, Probe, Running, Signal, unique_name};
use serde_json::json;

use super::{Feed, group_offsets, load};

fn put(feed: &Feed, id: i64, note: &str) {
    let (key, value) = (json!({"id": id}), json!({"id": id, "note": note}));
    feed.put(
        0,
        Some(key.to_string().as_bytes()),
        Some(value.to_string().as_bytes()),
    );
}

fn notes(db: &Database) -> Vec<String> {
    match db
        .text("SELECT to_regclass('t') IS NOT NULL")
        .starts_with('t')
    {
        true => db.column("SELECT note FROM t ORDER BY id"),
        false => Vec::new(),
    }
}

fn await_blocked(running: &mut Running, db: &Database) {
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted \
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    running.wait_until("the batch to wait for the lock", |_| db.int(waiting) > 0);
}

#[test]
fn kf2_a_kill_between_reading_and_writing_loses_nothing() {
    let (feed, db, group) = (Feed::new(1), Database::create(), unique_name());
    put(&feed, 1, "a");
    let run = load(&feed, &db).set("group.id", &group);
    let probe = Probe::default();
    let mut running = probe.spawn(&run);
    running.wait_until("the first commit", |_| {
        group_offsets(&group, &feed.name) == [Some(1)]
    });
    let mut blocker = db.session();
    blocker.sql("BEGIN; LOCK t");
    put(&feed, 2, "b");
    await_blocked(&mut running, &db);
    // Longer than the time between two commits of the group.
    probe.wait_until(&mut running, "the lag", || {
        probe.metric("lag_seconds", "") > 1.5
    });
    running.kill();
    blocker.sql("ROLLBACK");
    assert_eq!(group_offsets(&group, &feed.name), [Some(1)]);
    assert_eq!(notes(&db), ["a"]);
    run.once().succeed();
    assert_eq!(notes(&db), ["a", "b"]);
    assert_eq!(group_offsets(&group, &feed.name), [Some(2)]);
}

#[test]
fn kf5_an_instance_replaced_during_a_slow_batch_neither_commits_nor_overwrites() {
    let (feed, db, group) = (Feed::new(1), Database::create(), unique_name());
    put(&feed, 1, "first");
    let run = load(&feed, &db).set("group.id", &group);
    let mut old = run.spawn();
    old.wait_until("the first commit", |_| {
        group_offsets(&group, &feed.name) == [Some(1)]
    });
    let mut blocker = db.session();
    blocker.sql("BEGIN; LOCK t");
    put(&feed, 1, "stale");
    await_blocked(&mut old, &db);
    old.signal(Signal::SIGSTOP);
    blocker.sql("ROLLBACK");

    put(&feed, 1, "newest");
    run.once().succeed();
    assert_eq!(notes(&db), ["newest"]);
    old.signal(Signal::SIGCONT);
    old.wait().expect_code(1).expect_log("taken over");
    assert_eq!(notes(&db), ["newest"]);
    assert_eq!(group_offsets(&group, &feed.name), [Some(3)]);
}

#[test]
fn kf7_a_tombstone_deletes_its_row_also_as_the_first_record_of_a_run() {
    let (feed, db) = (Feed::new(1), Database::create());
    let delete = |id: i64| feed.put(0, Some(json!({"id": id}).to_string().as_bytes()), None);
    let run = load(&feed, &db).once();
    delete(9);
    for (id, note) in [(1, "a"), (2, "b"), (3, "c")] {
        put(&feed, id, note);
    }
    delete(2);
    run.succeed();
    assert_eq!(notes(&db), ["a", "c"]);
    delete(1);
    run.succeed();
    assert_eq!(notes(&db), ["c"]);
}

#[test]
fn max_records_counts_once_what_is_read_again_after_the_table_was_altered() {
    let (feed, db) = (Feed::new(1), Database::create());
    for id in 0..10 {
        let key = json!({"id": id}).to_string();
        let value = json!({"id": id, format!("c{id}"): id}).to_string();
        feed.put(0, Some(key.as_bytes()), Some(value.as_bytes()));
    }
    load(&feed, &db).set("max.records", 6).succeed();
    assert_eq!(
        db.text("SELECT count(*) || ' to ' || max(id) FROM t"),
        "6 to 5"
    );
}
