//! What records are decoded into.

use rdkafka::message::{Header, OwnedHeaders};
use rowtide_kit::{Broker, Database, Proxy, Registry, unique_name};
use serde_json::{Value, json};

use super::{Feed, from_kafka, print};
use crate::{BINARY, pipeline, rowtide};

/// Registers a schema with the shared broker's built-in registry, and returns its records' start.
pub fn register(subject: &str, schema: &Value, references: &Value) -> Vec<u8> {
    let url = Registry::shared(BINARY).url();
    let request = rowtide_kit::http().post(format!("{url}/subjects/{subject}/versions"));
    let body = json!({"schema": schema.to_string(), "references": references});
    let reply: Value = request.json(&body).send().unwrap().json().unwrap();
    let id = reply["id"].as_u64().unwrap_or_else(|| panic!("{reply}"));
    [&[0][..], &(id as u32).to_be_bytes()].concat()
}

fn registry_port() -> u16 {
    let (_, port) = Registry::shared(BINARY).url().rsplit_once(':').unwrap();
    port.parse().unwrap()
}

pub fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

#[test]
fn prints_what_our_own_sink_wrote_as_avro() {
    let db = Database::create();
    db.sql("CREATE TABLE t (id int PRIMARY KEY, total numeric(6, 2), day date)");
    db.sql("INSERT INTO t VALUES (1, 12.50, '2026-02-03')");
    let direct = rowtide()
        .args(["run", &db.url()])
        .once()
        .succeed()
        .json_lines();
    pipeline("run", &db).once().succeed();
    db.sql("DELETE FROM t");
    pipeline("run", &db).once().succeed();
    let run = from_kafka("run").set("topics", db.topic("t"));
    let lines = run.once().succeed().json_lines();
    assert_eq!(lines[0]["after"], direct[0]["after"]);
    assert_eq!((&lines[1]["op"], &lines[2]), (&json!("d"), &Value::Null));
}

#[test]
fn av7_reads_each_record_with_its_writers_schema() {
    let feed = Feed::new(1);
    let (id, none) = (json!({"name": "id", "type": "int"}), json!([]));
    let place = record("Place", json!([{"name": "zip", "type": "string"}]));
    let (subject, other) = (&feed.name, unique_name());
    register(&other, &place, &none);
    let old = register(subject, &record("Order", json!([id])), &none);
    let to = json!({"name": "to", "type": ["null", "Place"], "default": null});
    let references = json!([{"name": "Place", "subject": other, "version": 1}]);
    let new = register(subject, &record("Order", json!([to, id])), &references);
    for (start, body) in [
        (&old, &b"\x02"[..]),
        (&new, b"\x02\x02x\x04"),
        (&old, b"\x06"),
    ] {
        feed.put(0, None, Some(&[start, body].concat()));
    }
    let wanted = [
        json!({"id": 1}),
        json!({"to": {"zip": "x"}, "id": 2}),
        json!({"id": 3}),
    ];
    let (run, url) = (print(&feed).once(), Registry::shared(BINARY).url());
    // It stands for a sink's registry, which the source must not ask.
    let other = Proxy::to(registry_port());
    other.refuse();
    let apart = run.set(
        "schema.registry.url",
        format!("http://127.0.0.1:{}", other.port()),
    );
    let apart = ["", url].map(|url| apart.set("input.schema.registry.url", url));
    for run in apart
        .into_iter()
        .chain([run.set("schema.registry.url", url), run])
    {
        assert_eq!(run.succeed().json_lines(), wanted);
    }
}

#[test]
fn av9_waits_out_a_registry_that_is_down_and_sets_nothing_aside() {
    let feed = Feed::new(1);
    let proxy = Proxy::to(registry_port());
    feed.count(0, 1..2);
    let mut running = print(&feed)
        .set(
            "schema.registry.url",
            format!("http://127.0.0.1:{}", proxy.port()),
        )
        .set("errors.tolerance", "all")
        .spawn();
    running.wait_until("a record", |it| it.json_lines() == [1]);
    proxy.refuse();
    let start = register(&feed.name, &json!("long"), &json!([]));
    feed.put(0, None, Some(&[&start[..], &[4]].concat()));
    running.wait_for_log("trying again");
    proxy.resume();
    running.wait_until("the record", |it| it.json_lines().last() == Some(&json!(2)));
    assert!(!running.terminate().stderr.contains("passed over"));
}

#[test]
fn reads_given_schemas_wrapped_json_strings_and_bytes() {
    let schema = record("R", json!([{"name": "n", "type": "int"}])).to_string();
    let folder = rowtide_kit::servers::Folder::new("schema").unwrap();
    let file = folder.join("r.avsc");
    std::fs::write(&file, &schema).unwrap();
    let wrapped = json!({"schema": {"type": "int32"}, "payload": 5});
    let text = wrapped.to_string();
    for (setting, bytes, wanted) in [
        (("value.schema", &*schema), &b"\x00"[..], json!({"n": 0})),
        (
            ("value.schema.file", file.to_str().unwrap()),
            b"\x03",
            json!({"n": -2}),
        ),
        (("value.format", "json"), text.as_bytes(), json!(5)),
        (
            ("value.schemas.enable", "false"),
            text.as_bytes(),
            wrapped.clone(),
        ),
        (("value.format", "string"), b"", json!("")),
        (("value.format", "bytes"), b"\xff", json!("/w==")),
    ] {
        let feed = Feed::new(1);
        feed.put(0, Some(b"\xfe key"), Some(bytes));
        let exit = print(&feed).set(setting.0, setting.1).once().succeed();
        assert_eq!(exit.json_lines(), [wanted], "{setting:?}");
    }
}

#[test]
fn reads_records_far_larger_than_a_fetch_in_any_compression() {
    let feed = Feed::named(&unique_name(), 1, &[("max.message.bytes", "20000000")]);
    let text = json!("0123456789".repeat(500_000));
    let codecs = ["none", "lz4", "zstd", "gzip", "snappy"];
    for codec in codecs {
        let settings = [
            ("compression.type", codec),
            ("message.max.bytes", "20000000"),
        ];
        Feed::open(&feed.name, &settings).put(0, None, Some(text.to_string().as_bytes()));
    }
    let lines = print(&feed).once().succeed().json_lines();
    assert!(lines.len() == codecs.len() && lines.iter().all(|line| *line == text));
}

#[test]
fn headers_keys_and_tombstones_reach_another_topic() {
    let (feed, broker) = (Feed::new(1), Broker::shared());
    let headers = [("a", Some(&b"text"[..])), ("a", Some(b"\xff")), ("b", None)];
    let add = |all: OwnedHeaders, &(key, value)| all.insert(Header { key, value });
    let record = feed.record(0).key(&br#"{"id":1}"#[..]).payload(&b"[2]"[..]);
    feed.queue(record.headers(headers.iter().fold(OwnedHeaders::new(), add)));
    feed.put(0, Some(br#"{"id":1}"#), None);
    print(&feed)
        .args([&broker.url(), "--name", &feed.name])
        .set("format", "json")
        .set("destination", "*.copy")
        .once()
        .succeed();
    let mut copy = broker.topic(&format!("{}.copy", feed.name));
    let [first, second] = copy.events() else {
        panic!("there are not two records");
    };
    assert_eq!((&first.key, &first.value), (&json!({"id": 1}), &json!([2])));
    let sent = headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from)));
    assert_eq!(first.headers, sent);
    assert!(second.is_tombstone() && second.key == first.key);
}
