//! The settings `pipeline` and `publish.full.document.only`.

use rowtide_kit::bson::doc;
use rowtide_kit::{Broker, MongoDatabase, Registry, SqliteFile};
use serde_json::{Value, json};

use super::{Printer, numbered, outline};
use crate::{BINARY, rowtide};

#[test]
fn stages_apply_to_copied_documents_as_to_inserts() {
    let db = MongoDatabase::create();
    let people = |first: i32| {
        [true, false].map(|open| doc! {"_id": first + i32::from(open), "open": open, "pin": 7})
    };
    db.insert("c", people(0));
    let stages = json!([
        {"$match": {"fullDocument.open": true, "ns.coll": "c", "documentKey._id": {"$lt": 9}}},
        {"$unset": "fullDocument.pin"},
        {"$set": {"fullDocument.was": "$operationType", "fullDocumentBeforeChange.pin": 0}},
    ]);
    let printer = Printer::new(&db.url()).set("pipeline", &stages.to_string());
    let mut events = printer.catch_up();
    db.insert("c", people(2));
    (0..2).for_each(|id| db.update("c", id, doc! {"$inc": {"pin": 1}}));
    events.extend(printer.catch_up());

    assert_eq!(outline(&events), "r1 c3 u1");
    let documents = Value::from_iter(events.iter().map(|it| it["after"]["document"].clone()));
    let wanted = [(1, "insert"), (3, "insert"), (1, "update")];
    let wanted = wanted.map(|(id, was)| json!({"_id": id, "open": true, "was": was}));
    assert_eq!(documents, json!(wanted));
    assert!(events.iter().all(|it| it["before"].is_null()));
}

#[test]
fn a_match_compares_alike_in_the_copy_and_the_stream_whatever_the_collation() {
    let db = MongoDatabase::create();
    db.run(doc! {"create": "c", "collation": {"locale": "en", "strength": 1}});
    let pair = |ids: [i32; 2]| [0, 1].map(|n| doc! {"_id": ids[n], "in": (["eu", "EU"][n])});
    db.insert("c", pair([1, 2]));
    let stages = r#"[{"$match": {"fullDocument.in": "eu"}}]"#;
    let printer = Printer::new(&db.url()).set("pipeline", stages);
    assert_eq!(outline(&printer.catch_up()), "r1");
    db.insert("c", pair([3, 4]));
    assert_eq!(outline(&printer.catch_up()), "c3");
}

#[test]
fn a_match_on_deletes_leaves_out_the_copy_and_is_stored() {
    let db = MongoDatabase::create();
    db.insert("c", numbered(1..=2));
    let printer =
        Printer::new(&db.url()).set("pipeline", r#"[{"$match":{"operationType":"delete"}}]"#);
    assert_eq!(outline(&printer.catch_up()), "");
    db.insert("c", numbered([3]));
    db.delete("c", 1);
    assert_eq!(outline(&printer.catch_up()), "d1");

    let changed = printer.set("pipeline", "[]");
    let exit = changed.command("run").once().finish();
    exit.expect_code(1).expect_log("--recopy");
}

#[test]
fn a_wrong_pipeline_fails_at_the_start_with_its_reason() {
    let db = MongoDatabase::create();
    db.insert("c", [doc! {"_id": 1, "pin": "hunter2"}]);
    for (stages, reason) in [
        (r#"[{"$group": {"_id": 1}}]"#, "$group is not permitted"),
        (
            r#"[{"$match": {"a": {"$nope": 1}}}]"#,
            "unknown operator: $nope",
        ),
        (r#"[{"$out": "c"}]"#, "$out"),
        ("[{$match: {}}]", "not JSON"),
        (
            r#"[{"$project": {"fullDocument": 1}}]"#,
            "has no `documentKey`",
        ),
        (
            r#"[{"$set": {"a": {"$toInt": "$fullDocument.pin"}}}]"#,
            "error 241",
        ),
    ] {
        let run = rowtide().args(["run", &db.url()]).set("pipeline", stages);
        let exit = run.once().finish().expect_log(reason);
        assert!(exit.code() != 0 && exit.stdout.is_empty() && !exit.stderr.contains("hunter2"));
    }
}

#[test]
fn the_document_alone_is_published_and_a_delete_is_a_tombstone() {
    let (db, broker) = (MongoDatabase::create(), Broker::shared());
    db.insert("c", numbered([1]));
    let only = |sink: &str| {
        let run = rowtide().args(["run", &db.url(), sink]).once();
        run.set("publish.full.document.only", true)
    };
    only(&broker.url()).succeed();
    db.insert("c", numbered([2]));
    db.update("c", 2, doc! {"$set": {"v": 1}});
    db.delete("c", 1);
    only(&broker.url()).succeed();

    let mut topic = broker
        .topic(&db.topic("c"))
        .registry(Registry::shared(BINARY).url());
    let records = topic
        .events()
        .iter()
        .map(|it| json!([it.key["_id"], it.value]));
    assert_eq!(
        Value::from_iter(records),
        json!([
            ["1", r#"{"_id":1}"#],
            ["2", r#"{"_id":2}"#],
            ["2", r#"{"_id":2,"v":1}"#],
            ["1", null]
        ])
    );
    let printing = rowtide()
        .args(["run", &db.url()])
        .set("publish.full.document.only", true);
    assert_eq!(printing.once().succeed().stdout, "{\"_id\":2,\"v\":1}\n");
    let exit = only(&SqliteFile::create().url()).finish();
    exit.expect_code(1).expect_log("a table needs the envelope");
}
