//! Where an update's document comes from, and transactions.

use std::time::Duration;

use rowtide_kit::bson::doc;
use rowtide_kit::{Broker, Database, MongoDatabase, Probe};
use serde_json::{Value, json};

use super::{Printer, assert_mirrors, numbered, outline};
use crate::rowtide;

const BEFORE: &str = "change.stream.full.document.before.change";
/// With any stage, it is the server that looks documents up.
const ANY_PIPELINE: &str = r#"[{"$set": {"fullDocument.seen": true}}]"#;

/// The field `v` of each event's document on one side.
fn versions(events: &[Value], side: &str) -> Value {
    events
        .iter()
        .map(|it| it[side]["document"]["v"].clone())
        .collect()
}

/// Two documents are updated twice, and then the first is deleted.
fn churn(db: &MongoDatabase, collection: &str) {
    for (id, version) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
        db.update(collection, id, doc! {"$set": {"v": version}});
    }
    db.delete(collection, 1);
}

#[test]
fn mg2_each_collection_gets_post_images_if_it_keeps_them_and_look_ups_otherwise() {
    let db = MongoDatabase::create();
    db.create_with_images("kept");
    let printer = Printer::new(&db.url());
    db.insert("kept", numbered(1..=2));
    db.insert("plain", numbered(1..=2));
    printer.catch_up();
    churn(&db, "kept");
    churn(&db, "plain");

    let events = printer.catch_up();
    assert_eq!(outline(&events), "u1 u1 u2 u2 d1 u2 u2 d1");
    assert_eq!(
        versions(&events, "after"),
        json!([1, 2, 1, 2, null, 2, 2, null])
    );
    assert_eq!(events[0]["before"], Value::Null);
    assert_eq!(events[4]["before"], json!({"_id": "1"}));
}

#[test]
fn mg2_a_pipeline_makes_no_document_out_of_one_that_has_gone() {
    for (images, wanted) in [
        (true, json!([1, 2, 1, 2, null])),
        (false, json!([2, 2, null])),
    ] {
        let db = MongoDatabase::create();
        db.run(doc! {"create": "c", "changeStreamPreAndPostImages": {"enabled": images}});
        db.insert("c", numbered(1..=2));
        let printer = Printer::new(&db.url()).set("pipeline", ANY_PIPELINE);
        printer.catch_up();
        churn(&db, "c");
        assert_eq!(versions(&printer.catch_up(), "after"), wanted);
    }
}

#[test]
fn mg2_an_expired_post_image_stops_it_until_look_ups_are_allowed() {
    let db = MongoDatabase::create();
    db.create_with_images("c");
    db.create_with_images("dropped");
    db.insert("c", numbered(1..=2));
    let printers = ["[]", ANY_PIPELINE].map(|it| Printer::new(&db.url()).set("pipeline", it));
    printers.iter().for_each(|printer| drop(printer.catch_up()));
    db.run(doc! {"drop": "dropped"});
    churn(&db, "c");
    let listed = db.run(doc! {"listCollections": 1});
    let uuid = &listed["cursor"]["firstBatch"].as_array().unwrap()[0]["info"]["uuid"];
    let expire = doc! {"q": {"_id.nsUUID": uuid}, "limit": 0};
    (db.try_in(
        "config",
        doc! {"delete": "system.preimages", "deletes": [expire]},
    ))
    .unwrap();

    for printer in printers {
        let exit = printer.command("run").once().finish().expect_code(1);
        assert_eq!(exit.expect_log("document=updateLookup goes on").stdout, "");
        let printer = printer.set("change.stream.full.document", "updateLookup");
        assert_eq!(outline(&printer.catch_up()), "u2 u2 d1");
    }
}

#[test]
fn post_images_may_be_switched_on_and_off_under_a_pipeline() {
    for pipeline in ["[]", ANY_PIPELINE] {
        let db = MongoDatabase::create();
        let keep =
            |on| db.run(doc! {"collMod": "c", "changeStreamPreAndPostImages": {"enabled": on}});
        db.insert("c", numbered(1..=1));
        let printer = Printer::new(&db.url()).set("pipeline", pipeline);
        printer.catch_up();
        db.update("c", 1, doc! {"$set": {"v": 1}});
        keep(true);
        assert_eq!(versions(&printer.catch_up(), "after"), json!([1]));

        // No survey comes to its help.
        let mut running = (printer
            .command("run")
            .set("table.poll.interval.ms", 600_000))
        .spawn();
        db.update("c", 1, doc! {"$set": {"v": 2}});
        running.wait_until("an update", |it| it.json_lines().len() == 1);
        keep(false);
        db.update("c", 1, doc! {"$set": {"v": 3}});
        running.wait_until("an update", |it| it.json_lines().len() == 2);
        assert_eq!(
            versions(&running.terminate().json_lines(), "after"),
            json!([2, 3])
        );
    }
}

#[test]
fn pre_images_fill_before_and_can_be_required() {
    let db = MongoDatabase::create();
    db.create_with_images("c");
    db.insert("c", [1, 2].map(|id| doc! {"_id": id, "v": 0}));
    let printer = Printer::new(&db.url()).set(BEFORE, "required");
    printer.catch_up();
    churn(&db, "c");
    assert_eq!(
        versions(&printer.catch_up(), "before"),
        json!([0, 1, 0, 1, 2])
    );

    db.run(doc! {"create": "plain"});
    let another = Printer::new(&db.url()).set(BEFORE, "required");
    let exit = another.command("run").once().finish().expect_code(2);
    exit.expect_log(r#"collMod: "plain""#);
}

#[test]
fn mg6_a_stop_and_a_kill_inside_a_transaction_lose_and_repeat_nothing() {
    const WRITES: usize = 20_000;
    let (db, broker, probe) = (MongoDatabase::create(), Broker::shared(), Probe::default());
    db.run(doc! {"create": "c"});
    let (proxy, url) = db.proxy();
    let run = rowtide()
        .args(["run", &url, &broker.url()])
        .set("format", "json");
    let has_begun = || probe.metric("lag_seconds", "") > 0.0 || probe.changes() > 0;

    // Into Kafka, a stop commits what has been read, also of a transaction.
    let mut running = probe.spawn(&run);
    probe.wait_for_phase(&mut running, "streaming");
    proxy.delay(Duration::from_millis(150));
    let documents = Vec::from_iter(numbered(0..WRITES as i32));
    db.transaction(&[doc! {"insert": "c", "documents": documents}]);
    probe.wait_until(&mut running, "a change", has_begun);
    proxy.stall();
    running.terminate();
    let mut topic = broker.topic(&db.topic("c"));
    assert!((1..WRITES).contains(&topic.events().len()));

    proxy.delay(Duration::ZERO);
    proxy.resume();
    let mut running = probe.spawn(&run);
    probe.wait_until(&mut running, "a change", has_begun);
    running.kill();
    run.once().succeed();
    let events = Vec::from_iter(topic.events().iter().map(|it| it.value.clone()));
    assert_eq!(events.len(), WRITES);
    assert_mirrors(&db, "c", &events);
}

#[test]
fn a_transaction_of_several_batches_commits_as_one_in_sql() {
    let (db, target) = (MongoDatabase::create(), Database::create());
    db.insert("c", numbered([-1]));
    let run = rowtide().args(["run", &db.url(), &target.url()]);
    let probe = Probe::default();
    let mut running = probe.spawn(&run);
    probe.wait_for_phase(&mut running, "streaming");
    db.transaction(&[doc! {"insert": "c", "documents": Vec::from_iter(numbered(0..9000))}]);
    probe.wait_until(&mut running, "the transaction", || {
        let count = target.int("SELECT count(*) FROM c");
        assert!(count == 1 || count == 9001, "{count}");
        count > 1
    });
    running.terminate();
}
