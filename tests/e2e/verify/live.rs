//! Beside a pipeline under heavy writes, damage is all that is reported, and a repair loses no change.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowtide_kit::bson::doc;
use rowtide_kit::wait_until;

use super::*;
use crate::Ending;

/// Row 0 of `hot` is never written again.
const TABLES: &str = "
    CREATE TABLE hot (id int PRIMARY KEY, flag int, hits int);
    CREATE TABLE queue (id int PRIMARY KEY);
    CREATE TABLE bag (n int);
    INSERT INTO hot VALUES (0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0), (4, 0, 0);";

/// Rows go back and forth, so two looks may well find the same difference.
fn writes(round: u64) -> String {
    let (id, other) = (1 + round % 4, fastrand::u32(..8));
    format!(
        "UPDATE hot SET flag = 1 - flag WHERE id > 2;
         UPDATE hot SET hits = hits + 1 WHERE id = 1;
         DELETE FROM queue WHERE id IN ({id}, {other}); INSERT INTO queue VALUES ({id});
         INSERT INTO bag VALUES ({id}), ({id}); DELETE FROM bag WHERE n = {other};"
    )
}

#[track_caller]
fn under_load(pipe: &Pipe, run: Rowtide, write: impl Fn(u64) + Sync) {
    let (running, ended) = (pipe.start(run), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _ending = Ending(&ended);
        scope.spawn(|| {
            for round in (0..).take_while(|_| !ended.load(Relaxed)) {
                write(round);
                // Or the writes outrun a pipeline that is not optimised, which then never catches up.
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        pipe.verify(&[], 0);
        match &pipe.sink {
            Sink::Mongodb(db) => db.delete("hot", 0i64),
            Sink::Search(indices) => drop(indices.call("DELETE", "@hot/_doc/0", Value::Null)),
            Sink::Postgres(db) if pipe.source.starts_with("mongodb") => {
                db.sql("DELETE FROM hot WHERE _id = '0'")
            }
            sink => sink.sql("DELETE FROM hot WHERE id = 0"),
        }
        let tables = pipe.verify(&["--repair"], 0);
        for (name, table) in tables.as_object().unwrap() {
            assert_eq!(table["repaired"], u64::from(name == "hot"), "{tables}");
        }
    });
    running.terminate();
}

#[track_caller]
fn is_right_at_rest(pipe: &Pipe, run: Rowtide) {
    run.once().succeed();
    let tables = pipe.verify(&[], 0);
    assert!(
        tables["hot"]["rows"] == 5 && tables["hot"]["changing"] == 0,
        "{tables}"
    );
}

#[track_caller]
fn from_postgres(sink: Sink) {
    let source = Database::create();
    source.sql(&format!("{TABLES} ALTER TABLE bag REPLICA IDENTITY FULL"));
    let pipe = Pipe::new(source.url(), sink);
    under_load(&pipe, pipe.command("run"), |round| {
        source.sql(&writes(round))
    });
    is_right_at_rest(&pipe, pipe.command("run"));
    wait_until("the slot of verify to go", || source.slots().len() == 1);
    assert_eq!(source.int("SELECT count(*) FROM pg_publication"), 1);
}

#[test]
fn into_postgres() {
    from_postgres(Sink::postgres());
}

#[test]
fn into_sqlite() {
    from_postgres(Sink::sqlite());
}

#[test]
fn into_mongodb() {
    from_postgres(Sink::mongodb());
}

#[test]
fn into_search() {
    from_postgres(Sink::search());
}

#[test]
fn from_mysql_with_cascades_that_it_does_not_log() {
    let source = MysqlDatabase::source(Flavor::Mysql8);
    source.grant("LOCK TABLES");
    source.sql(&format!(
        "{TABLES} CREATE TABLE child (id int PRIMARY KEY AUTO_INCREMENT, parent int, FOREIGN KEY (parent) REFERENCES queue (id) ON DELETE CASCADE)"
    ));
    let pipe = Pipe::new(source.url(), Sink::mysql());
    under_load(&pipe, pipe.command("run"), |round| {
        source.sql(&format!(
            "{} INSERT INTO child (parent) SELECT MAX(id) FROM queue",
            writes(round)
        ));
    });
    is_right_at_rest(&pipe, pipe.command("run"));
}

#[test]
fn from_mongodb_whose_updates_are_looked_up() {
    let source = MongoDatabase::create();
    source.insert("hot", (0..5).map(|id| doc! {"_id": id, "hits": 0}));
    let pipe = Pipe::new(source.url(), Sink::postgres());
    under_load(&pipe, pipe.command("run"), |round| {
        source.update("hot", 1, doc! {"$inc": {"hits": 1}});
        source.update("hot", 2, doc! {"$set": {"flag": round % 2 == 0}});
    });
    is_right_at_rest(&pipe, pipe.command("run"));
}

#[test]
fn from_a_table_that_is_polled() {
    let source = Database::create();
    source.sql(&format!(
        "{TABLES} ALTER TABLE hot ADD changed timestamptz NOT NULL DEFAULT now()"
    ));
    let pipe = Pipe::new(source.url(), Sink::sqlite());
    let run = pipe
        .command("run")
        .args(["--tables", "hot"])
        .set("mode", "timestamp");
    let run = run
        .set("timestamp.column.name", "changed")
        .set("poll.interval.ms", 100);
    under_load(&pipe, run.clone(), |_| {
        source.sql("UPDATE hot SET flag = 1 - flag, changed = clock_timestamp() WHERE id > 2");
    });
    is_right_at_rest(&pipe, run);
}

#[test]
fn a_busy_row_hides_no_damage_and_a_deaf_log_invents_none() {
    let source = Database::create();
    source.sql(
        "CREATE TABLE hot (id int PRIMARY KEY, hits int, body text); ALTER TABLE hot ALTER body SET STORAGE EXTERNAL;
         INSERT INTO hot VALUES (1, 0, repeat('a', 10000))",
    );
    let pipe = Pipe::new(source.url(), Sink::postgres());
    let (_running, ended) = (pipe.start(pipe.command("run")), AtomicBool::new(false));
    pipe.sink.sql("UPDATE hot SET body = 'x'");
    std::thread::scope(|scope| {
        let _ending = Ending(&ended);
        scope.spawn(|| {
            while !ended.load(Relaxed) {
                source.sql("UPDATE hot SET hits = hits + 1; SELECT pg_sleep(0.005)");
            }
        });
        assert_eq!(pipe.verify(&[], 1)["hot"]["columns"]["body"], 1);
        let mut vacuum = source.session();
        vacuum.sql("BEGIN; LOCK hot IN SHARE UPDATE EXCLUSIVE MODE");
        let hot = &pipe.verify(&[], 1)["hot"];
        assert!(hot["problem"].is_string() && hot["different"] == 0, "{hot}");
    });
}
