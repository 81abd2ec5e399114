//! Documents arrive as they are, in every sink.

use rowtide_kit::bson::{Document, doc};
use rowtide_kit::servers::Flavor;
use rowtide_kit::{Broker, Database, MongoDatabase, MysqlDatabase, Registry, SqliteFile};
use serde_json::{Value, json};

use super::{Printer, assert_mirrors, assert_same, outline};
use crate::{BINARY, rowtide};

/// Every value is one document's `_id`, where it may be, and another's field `v`.
fn samples() -> Vec<Document> {
    let binary =
        |subtype| json!({"$binary": {"base64": "AAECAwQFBgcICQoLDA0ODw==", "subType": subtype}});
    let ids = json!([
        1, "1", {"$numberLong": "9007199254740993"}, 1.5, {"$numberDouble": "1e300"},
        {"$numberDecimal": "0.10"}, {"$numberDouble": "NaN"}, "a", "A", "a ", "nul\u{0}", "é\"\\\n𝄞", "",
        {"$oid": "65a1b2c3d4e5f60718293a4b"}, "65a1b2c3d4e5f60718293a4b",
        binary("00"), binary("02"), binary("03"), binary("04"), binary("80"),
        {"a": 1, "b": 2}, {"b": 2, "a": 1}, true, null, {"$minKey": 1}, {"$maxKey": 1},
        {"$date": "2027-01-02T03:04:05.678Z"}, {"$date": {"$numberLong": "-9223372036854775808"}},
    ]);
    let others = json!([
        1.0, {"$numberLong": "1"}, {"$numberDouble": "-0.0"}, 1e16, {"$numberDouble": "-Infinity"},
        {"$numberDecimal": "-1.234567890123456789012345678901234E-6143"},
        {"$timestamp": {"t": 4294967295u32, "i": 1}}, {"$code": "f()"}, {"$undefined": true},
        {"$regularExpression": {"pattern": "^a\"", "options": "im"}}, [[], {}, [null]], {"a.b": {"": 1}},
    ]);
    let [ids, others] = [ids, others].map(|list| list.as_array().unwrap().clone());
    let fields = ids.iter().chain(&others).enumerate();
    let fields = fields.map(|(index, value)| json!({"_id": 100 + index, "v": value, "a": 0}));
    let all = ids.iter().map(|id| json!({"_id": id})).chain(fields);
    all.map(|it| MongoDatabase::parse(&it)).collect()
}

/// Has the samples copied in one collection and streamed in another, and then deletes and updates some.
fn deliver(sink: &str, settings: &[&str], check: impl Fn(&MongoDatabase, &str)) {
    let db = MongoDatabase::create();
    let run = rowtide()
        .args(["run", &db.url(), sink])
        .args(settings)
        .once();
    db.insert("copied", samples());
    db.run(doc! {"create": "streamed"});
    run.succeed();
    check(&db, "copied");
    db.insert("streamed", samples());
    let ids = samples()
        .into_iter()
        .map(|it| it.get("_id").unwrap().clone());
    for (index, id) in ids.enumerate() {
        db.update("streamed", id.clone(), doc! {"$set": {"a": "now text"}});
        if index % 2 == 0 {
            db.delete("copied", id);
        }
    }
    run.succeed();
    check(&db, "copied");
    check(&db, "streamed");
}

fn documents(rows: &[Value]) -> impl Iterator<Item = &Value> {
    rows.iter().map(|row| &row["document"])
}

#[test]
fn mg7_keys_stay_distinct_and_values_exact_in_avro() {
    deliver(&Broker::shared().url(), &[], |db, collection| {
        let topic = Broker::shared().topic(&db.topic(collection));
        let rows = topic.registry(Registry::shared(BINARY).url()).rows();
        assert_same(db, collection, documents(&rows));
    });
}

#[test]
fn mg7_keys_stay_distinct_and_values_exact_in_postgres() {
    let target = Database::create();
    deliver(&target.url(), &[], |db, collection| {
        let rows = target.json(&format!("SELECT document::text FROM {collection}"));
        assert_same(db, collection, documents(&rows));
    });
    let query =
        "SELECT pg_typeof(document) || ' ' || (document->>'a') FROM streamed WHERE _id = '1'";
    assert_eq!(target.text(query), "json now text");
}

#[test]
fn numbers_keep_their_types_in_jsonb() {
    let (db, target) = (MongoDatabase::create(), Database::create());
    let numbers = doc! {"a": 1, "b": 1i64, "c": 1.0, "d": -0.0, "e": 1e16, "f": 1e-7, "_id": 1};
    db.insert("c", [numbers.clone()]);
    let run = rowtide().args(["run", &db.url(), &target.url(), "--once"]);
    run.set("column.type.document", "jsonb").succeed();
    let stored = MongoDatabase::parse(&target.text("SELECT document::text FROM c").into());
    assert_eq!(format!("{stored:?}"), format!("{numbers:?}"));
}

#[test]
fn mg7_keys_stay_distinct_and_values_exact_in_mysql() {
    let target = MysqlDatabase::create(Flavor::Mysql9);
    deliver(&target.url(), &[], |db, collection| {
        let texts = target.lines(&format!("SELECT document FROM {collection}"));
        assert_same(
            db,
            collection,
            &Vec::from_iter(texts.into_iter().map(Value::from)),
        );
    });
}

#[test]
fn mg7_keys_stay_distinct_and_values_exact_in_sqlite() {
    let target = SqliteFile::create();
    deliver(&target.url(), &[], |db, collection| {
        let rows = target.json(&format!("SELECT document FROM {collection}"));
        assert_same(db, collection, documents(&rows));
    });
}

#[test]
fn mg7_documents_stay_exact_through_a_topic_into_postgres() {
    let (target, broker) = (Database::create(), Broker::shared().url());
    deliver(&broker, &[], |db, collection| {
        let topics = format!("topics={}", db.topic(collection));
        let name = format!("{}_{collection}", db.name());
        let run = rowtide().args([
            "run",
            &broker,
            &target.url(),
            "--set",
            &topics,
            "--name",
            &name,
        ]);
        run.once().succeed();
        let rows = target.json(&format!("SELECT document::text FROM {collection}"));
        assert_same(db, collection, documents(&rows));
    });
}

#[test]
fn mg7_an_id_that_changes_its_type_stays_one_row() {
    let db = MongoDatabase::create();
    db.insert("c", [doc! {"_id": 1}]);
    let printer = Printer::new(&db.url());
    let mut events = printer.catch_up();
    db.update("c", 1, doc! {"_id": 1.0, "v": 1});
    db.update("c", 1, doc! {"$inc": {"v": 1}});
    events.extend(printer.catch_up());
    assert_eq!(outline(&events), "r1 u1 u1");
    assert_mirrors(&db, "c", &events);
}

#[test]
fn mg8_an_event_over_16_mb_is_delivered_whole() {
    let db = MongoDatabase::create();
    db.create_with_images("kept");
    db.run(doc! {"create": "plain"});
    let printer = Printer::new(&db.url());
    let printer = printer.set("change.stream.full.document.before.change", "whenAvailable");
    printer.catch_up();
    let text = |letter: &str| letter.repeat(9 << 20);
    db.insert("kept", [doc! {"_id": 1, "v": text("a")}]);
    db.update("kept", 1, doc! {"$set": {"v": text("b")}});
    // These two do not fit the answer to one look-up.
    db.insert("plain", [2, 3].map(|id| doc! {"_id": id, "v": text("c")}));
    (2..=3).for_each(|id| db.update("plain", id, doc! {"$set": {"w": id}}));

    let events = printer.catch_up();
    assert_eq!(outline(&events), "c1 u1 c2 c3 u2 u3");
    assert!(events[1]["before"]["document"]["v"] == text("a"));
    assert_mirrors(&db, "kept", &events);
    assert_mirrors(&db, "plain", &events);
}
