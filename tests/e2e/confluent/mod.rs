//! Confluent's JDBC source, JDBC sink and Elasticsearch sink, under a worker.

mod examples;
mod offsets;
mod search;
mod sink;
mod source;

use rowtide_kit::{Broker, Worker, unique_name, wait_until};
use serde_json::{Value, json};

use crate::rowtide;
use crate::worker::with;

fn worker() -> Worker {
    Worker::start(&rowtide(), "")
}

/// The `connection.*` settings for one of our URLs, with the members of `more`.
fn jdbc(class: &str, url: &str, more: Value) -> Value {
    let mut config = match url.split_once('@') {
        None => json!({"connection.url": format!("jdbc:{url}")}),
        Some((start, server)) => {
            let (scheme, login) = start.split_once("://").unwrap();
            let (user, password) = login.split_once(':').unwrap();
            let driver = if scheme.starts_with("postgres") {
                "postgresql"
            } else {
                "mysql"
            };
            json!({
                "connection.url": format!("jdbc:{driver}://{server}"),
                "connection.user": user,
                "connection.password": password,
            })
        }
    };
    config["connector.class"] = format!("io.confluent.connect.jdbc.{class}").into();
    with(config, more)
}

/// A topic with one partition, and the name of the sink that reads it.
struct Feed(String);

impl Feed {
    fn new() -> Self {
        Self::named(unique_name())
    }

    fn named(topic: String) -> Self {
        Broker::shared().create_topic(&topic, 1, &[]);
        Self(topic)
    }

    /// Null stands for Kafka's.
    fn send(&self, key: Value, value: Value) {
        let [key, value] = [key, value].map(|it| (!it.is_null()).then(|| it.to_string()));
        let bytes = String::as_bytes;
        Broker::shared().produce(&self.0, key.as_ref().map(bytes), value.as_ref().map(bytes));
    }

    fn start(&self, worker: &Worker, config: Value) {
        let config = with(config, json!({"topics": self.0}));
        worker.api.create(&self.0, config).expect(201);
    }

    /// Waits until the sink has dealt with `count` records.
    #[track_caller]
    fn until_taken(&self, worker: &Worker, count: usize) {
        wait_until("the sink to commit", || {
            let status = worker.api.get(&format!("/connectors/{}/status", self.0));
            assert_ne!(status["tasks"][0]["state"], "FAILED", "{status}");
            let offsets = worker.api.get(&format!("/connectors/{}/offsets", self.0));
            offsets["offsets"][0]["offset"]["kafka_offset"] == count
        });
    }

    /// The sink must fail and say `why`.
    #[track_caller]
    fn fails(&self, worker: &Worker, why: &str) {
        let failure = worker.api.failure(&self.0);
        assert!(failure.contains(why), "{failure}");
    }

    fn amend(&self, worker: &Worker, settings: Value) {
        let path = format!("/connectors/{}/config", self.0);
        worker.api.patch(&path, settings).expect(200);
    }
}

/// In JsonConverter's wrapper. Each field is a name, a type and a value; a type may be a whole schema.
fn record(fields: &[(&str, Value, Value)]) -> Value {
    let schemas = fields.iter().map(|(name, ty, _)| {
        let schema = if ty.is_string() {
            json!({"type": ty})
        } else {
            ty.clone()
        };
        with(schema, json!({"field": name, "optional": true}))
    });
    let payload = Value::from_iter(fields.iter().map(|(name, _, value)| (*name, value.clone())));
    json!({"schema": {"type": "struct", "fields": Value::from_iter(schemas)}, "payload": payload})
}

fn user(id: i64, name: &str) -> Value {
    record(&[
        ("id", json!("int32"), json!(id)),
        ("name", json!("string"), json!(name)),
    ])
}

fn number(key: i64) -> Value {
    json!({"schema": {"type": "int32"}, "payload": key})
}

/// One of Connect's logical types. A decimal has two places.
fn logical(name: &str) -> Value {
    let ty = match name {
        "Decimal" => "bytes",
        "Timestamp" => "int64",
        _ => "int32",
    };
    let name = format!("org.apache.kafka.connect.data.{name}");
    json!({"type": ty, "name": name, "parameters": {"scale": "2"}})
}
