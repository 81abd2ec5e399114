//! Each source's events keep their ids when they are read again, and equal events do not share one.

use std::collections::HashSet;

use rowtide_kit::bson::doc;
use rowtide_kit::servers::Flavor;
use rowtide_kit::{
    Answer, Broker, Database, MongoDatabase, MysqlDatabase, Receiver, Request, Rowtide, SqliteFile,
};
use serde_json::{Value, json};

use super::{followed, outline, post};
use crate::file::Lines;
use crate::kafka_source::Feed;
use crate::polling::on_source;
use crate::rowtide;

fn ids(requests: &[Request]) -> Vec<String> {
    let events = requests.iter().flat_map(Request::events);
    events.map(|(id, _)| id).collect()
}

/// Kills a run while it waits for the answer to the last of `count` events, and lets another finish.
/// Returns the events as a receiver is left with them.
#[track_caller]
fn across_a_kill(receiver: &Receiver, run: &Rowtide, count: usize) -> Vec<Value> {
    let (run, mut left) = (run.set("http.max.in.flight.requests", 1).once(), count);
    receiver.take_requests();
    receiver.answer(move |_| {
        left = left.saturating_sub(1);
        match left {
            0 => Answer::never(),
            _ => Answer::status(204),
        }
    });
    let mut running = run.spawn();
    running.wait_until("the last event", |_| receiver.count() == count);
    running.kill();
    let first = ids(&receiver.requests());
    assert_eq!(HashSet::<_>::from_iter(&first).len(), count);

    receiver.answer(|_| Answer::status(204));
    run.succeed();
    let again = ids(&receiver.requests()[count..]);
    assert!(
        !again.is_empty() && first.ends_with(&again),
        "{first:?} {again:?}"
    );
    receiver.events()
}

const EQUAL_ROWS: &str = "INSERT INTO t VALUES (1), (1); TRUNCATE t; INSERT INTO t VALUES (1)";

#[test]
fn from_postgres() {
    let receiver = Receiver::start();
    let (db, run) = followed("CREATE TABLE t (id int)", &receiver);
    db.sql(EQUAL_ROWS);
    assert_eq!(outline(&across_a_kill(&receiver, &run, 4)), "c1 c1 t c1");
}

#[test]
fn from_mysql() {
    let (receiver, db) = (Receiver::start(), MysqlDatabase::source(Flavor::Mysql9));
    db.sql("CREATE TABLE t (id int)");
    let run = post(&db.url(), &receiver);
    run.once().succeed();
    db.sql(EQUAL_ROWS);
    db.sql("TRUNCATE t");
    assert_eq!(outline(&across_a_kill(&receiver, &run, 5)), "c1 c1 t c1 t");
}

#[test]
fn from_mongodb() {
    let (receiver, db) = (Receiver::start(), MongoDatabase::create());
    db.insert("c", [doc! {"_id": 0}]);
    let run = post(&db.url(), &receiver);
    run.once().succeed();
    let insert = doc! {"insert": "c", "documents": [{"_id": 1}]};
    let delete = doc! {"delete": "c", "deletes": [{"q": {"_id": 1}, "limit": 1}]};
    db.transaction(&[insert.clone(), delete, insert]);
    assert_eq!(outline(&across_a_kill(&receiver, &run, 3)), "c d c");
}

#[test]
fn from_a_file() {
    let (receiver, file) = (Receiver::start(), Lines::create("log", "a\na\n\"b\n"));
    let events = across_a_kill(&receiver, &post(&file.url(), &receiver), 3);
    assert_eq!(events, ["a", "a", "\"b"]);
}

#[test]
fn from_kafka_where_a_tombstone_is_a_delete() {
    let (receiver, feed) = (Receiver::start(), Feed::new(1));
    let key = Some(&br#"{"id":1}"#[..]);
    for value in [Some(&b"{}"[..]), Some(b"{}"), None] {
        feed.put(0, key, value);
    }
    let run = post(&Broker::shared().url(), &receiver).set("topics", &feed.name);
    let delete = json!({"before": {"id": 1}, "after": null, "op": "d"});
    let events = across_a_kill(&receiver, &run, 3);
    assert_eq!(events, [json!({}), json!({}), delete]);
}

fn poll(db: &SqliteFile, receiver: &Receiver) -> Rowtide {
    let run = on_source(rowtide().arg("run"), &db.url()).arg(receiver.url());
    run.set("poll.interval.ms", 20)
}

fn poll_by_time(columns: &str, receiver: &Receiver) -> (SqliteFile, Rowtide) {
    let db = SqliteFile::create();
    db.sql(&format!(
        "CREATE TABLE t ({columns}, changed datetime NOT NULL);
         INSERT INTO t (id, changed) VALUES (0, '2020-01-01 00:00:00')"
    ));
    let run = poll(&db, receiver).set("mode", "timestamp");
    let run = run.set("timestamp.column.name", "changed");
    let run = run.set("column.exclude.list", "changed");
    run.once().succeed();
    (db, run)
}

#[test]
fn from_polling_a_table_of_equal_rows() {
    let receiver = Receiver::start();
    let (db, run) = poll_by_time("id int", &receiver);
    db.sql("INSERT INTO t VALUES (1, '2020-01-02 00:00:00'), (1, '2020-01-02 00:00:00'), (1, '2020-01-03 00:00:00')");
    assert_eq!(outline(&across_a_kill(&receiver, &run, 3)), "c1 c1 c1");
}

#[test]
fn from_polling_a_row_that_changes_back_behind_a_hidden_cursor() {
    let receiver = Receiver::start();
    let (db, run) = poll_by_time("id int PRIMARY KEY, n int", &receiver);
    for (day, n) in [(2, 1), (3, 2), (4, 1)] {
        db.sql(&format!(
            "UPDATE t SET n = {n}, changed = '2020-01-0{day} 00:00:00'"
        ));
        run.once().succeed();
    }
    let events = receiver.events();
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| &it["after"]["n"])),
        [1, 2, 1]
    );
}

#[test]
fn each_bulk_poll_is_new() {
    let (receiver, db) = (Receiver::start(), SqliteFile::create());
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut running = poll(&db, &receiver).set("mode", "bulk").spawn();
    running.wait_until("three polls", |_| receiver.count() >= 6);
    assert!(outline(&receiver.events()).starts_with("t r1 t r1 t r1"));
}

#[test]
fn a_copy_keeps_its_ids_when_it_resumes_and_a_recopy_has_new_ones() {
    let (receiver, db) = (Receiver::start(), Database::create());
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)");
    let program = rowtide();
    let command = |verb: &str| {
        let command = program.args([verb, &db.url(), &receiver.url()]);
        command.set("snapshot.mode", "initial")
    };
    let secret = format!("whsec_{}", "A".repeat(32));
    let signed = |verb: &str| command(verb).set("http.signing.secrets", &secret);
    assert_eq!(
        outline(&across_a_kill(&receiver, &signed("run"), 3)),
        "r1 r2 r3"
    );
    let sent = receiver.count();
    let unsigned = command("recopy").finish().expect_code(2);
    unsigned.expect_log("lacks: http.signing.secrets");
    assert_eq!(receiver.count(), sent);
    let recopy = signed("recopy").set("http.max.in.flight.requests", 1);
    recopy.succeed();
    for request in receiver.requests() {
        assert!(request.header("webhook-signature").starts_with("v1,"));
    }
    assert_eq!(outline(&receiver.events()), "r1 r2 r3 t r1 r2 r3");
}

#[test]
fn a_copy_of_equal_rows_gives_each_its_own() {
    let (receiver, db) = (Receiver::start(), Database::create());
    db.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (1)");
    let run = post(&db.url(), &receiver).set("snapshot.mode", "initial_only");
    run.succeed();
    assert_eq!(outline(&receiver.events()), "r1 r1");
}
