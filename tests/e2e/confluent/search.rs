//! The Elasticsearch sink, against OpenSearch.

use rowtide_kit::{SearchIndices, Worker};
use serde_json::{Value, json};

use super::{Feed, logical, number, record, user, worker};
use crate::worker::with;

fn start(worker: &Worker, indices: &SearchIndices, feed: &Feed, settings: Value) {
    let usual = json!({
        "connector.class": "ElasticsearchSink",
        "connection.url": format!("http://127.0.0.1:{}", indices.port()),
        "type.name": "kafka-connect",
    });
    feed.start(worker, with(usual, settings));
}

fn schemaless(settings: Value) -> Value {
    let plain =
        json!({"key.converter.schemas.enable": false, "value.converter.schemas.enable": false});
    with(plain, settings)
}

#[test]
fn documents_and_mappings_are_the_connectors() {
    let (worker, indices) = (worker(), SearchIndices::create());
    let map =
        |keys: &str| json!({"type": "map", "keys": {"type": keys}, "values": {"type": "int8"}});
    let nested = user(7, "ann");
    let row = record(&[
        ("price", logical("Decimal"), json!("BNI=")),
        ("day", logical("Date"), json!(2)),
        ("at", logical("Timestamp"), json!(1500)),
        (
            "note",
            json!({"type": "string", "default": "none"}),
            Value::Null,
        ),
        ("owner", nested["schema"].clone(), nested["payload"].clone()),
        ("named", map("string"), json!({"a": 1})),
        ("pairs", map("int32"), json!([[1, 2]])),
    ]);
    let [mapped, dynamic] = ["Mapped", "dynamic"].map(|name| Feed::named(indices.index(name)));
    mapped.send(number(1), row.clone());
    dynamic.send(number(1), row);
    start(&worker, &indices, &mapped, json!({}));
    start(
        &worker,
        &indices,
        &dynamic,
        json!({"key.ignore": true, "schema.ignore": true}),
    );
    mapped.until_taken(&worker, 1);
    dynamic.until_taken(&worker, 1);

    let document = json!({
        "price": 12.34, "day": "1970-01-03", "at": 1500, "note": null, "owner": {"id": 7, "name": "ann"},
        "named": {"a": 1}, "pairs": [{"key": 1, "value": 2}],
    });
    assert_eq!(json!(indices.documents("mapped")), json!({"1": document}));
    let text =
        json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}});
    assert_eq!(
        indices.describe("mapped")["mappings"]["properties"],
        json!({
            "price": {"type": "double"}, "day": {"type": "date"}, "at": {"type": "date"}, "note": text,
            "owner": {"properties": {"id": {"type": "integer"}, "name": text}},
            "named": {"properties": {"a": {"type": "long"}}},
            "pairs": {"properties": {"key": {"type": "integer"}, "value": {"type": "byte"}}},
        })
    );
    let (id, document) = (
        format!("{}+0+0", dynamic.0),
        with(document, json!({"day": 2, "pairs": [[1, 2]]})),
    );
    assert_eq!(json!(indices.documents("dynamic")), json!({id: document}));
    assert_eq!(
        indices.describe("dynamic")["mappings"]["properties"]["at"]["type"],
        "long"
    );
}

#[test]
fn upsert_merges_each_record_in_its_turn_and_insert_replaces() {
    let (worker, indices) = (worker(), SearchIndices::create());
    for (method, expected) in [
        (
            "upsert",
            json!({"1": {"theirs": 1, "a": {"x": 1, "y": 2}, "b": {"y": 2}}, "2,a\\,b": {"new": 1}}),
        ),
        (
            "insert",
            json!({"1": {"a": {"y": 2}, "b": {"y": 2}}, "2,a\\,b": {"new": 1}}),
        ),
    ] {
        indices.call(
            "PUT",
            &format!("@{method}/_doc/1"),
            json!({"theirs": 1, "b": {"x": 1}}),
        );
        indices.call("PUT", &format!("@{method}/_doc/3"), json!({}));
        let (feed, pair) = (
            Feed::named(indices.index(method)),
            json!({"id": 2, "part": "a,b"}),
        );
        feed.send(json!("3"), Value::Null);
        feed.send(json!(1), json!({"a": {"x": 1}, "b": null}));
        feed.send(pair.clone(), json!({"old": 1}));
        feed.send(pair.clone(), Value::Null);
        feed.send(pair, json!({"new": 1}));
        feed.send(json!({"id": 1}), json!({"a": {"y": 2}, "b": {"y": 2}}));
        start(
            &worker,
            &indices,
            &feed,
            schemaless(json!({"write.method": method})),
        );
        feed.until_taken(&worker, 6);
        assert_eq!(json!(indices.documents(method)), expected);
    }
}

#[test]
fn each_kind_of_bad_record_stops_it_until_its_own_setting_says_otherwise() {
    let (worker, indices) = (worker(), SearchIndices::create());
    indices.call(
        "PUT",
        "@t",
        json!({"mappings": {"properties": {"n": {"type": "long"}}}}),
    );
    let feed = Feed::new();
    // An envelope is a document like any other.
    let envelope = json!({"before": null, "after": {"id": 3}, "source": {"table": "t"}, "op": "d"});
    feed.send(json!(1), json!({"n": 1}));
    feed.send(json!(1), Value::Null);
    feed.send(Value::Null, json!({"n": 2}));
    feed.send(json!(1), json!({"n": "one"}));
    feed.send(json!(3), envelope.clone());
    start(
        &worker,
        &indices,
        &feed,
        schemaless(json!({
            "behavior.on.null.values": "fail",
            "external.resource.usage": "INDEX",
            "topic.to.external.resource.mapping": format!("{}:{}", feed.0, indices.index("t")),
        })),
    );
    for (why, key, value) in [
        ("is a tombstone", "behavior.on.null.values", "IGNORE"),
        ("key.ignore=true", "drop.invalid.message", "true"),
        (
            "the server refuses document `1`",
            "behavior.on.malformed.documents",
            "warn",
        ),
    ] {
        feed.fails(&worker, why);
        feed.amend(&worker, json!({key: value}));
    }
    feed.until_taken(&worker, 5);
    assert_eq!(
        json!(indices.documents("t")),
        json!({"1": {"n": 1}, "3": envelope})
    );
}
