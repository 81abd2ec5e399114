use std::sync::MutexGuard;

use rowtide_kit::conformance::{Content, Entry, Sink, Stalls, Table};
use rowtide_kit::{Broker, Proxy, Registry, Rowtide};

use crate::kafka::OwnBroker;

/// Avro on the shared broker, and JSON on the other, which has no registry running.
pub struct Kafka<const EXACTLY_ONCE: bool> {
    binary: String,
    database: String,
    own: Option<MutexGuard<'static, OwnBroker>>,
}

impl<const EXACTLY_ONCE: bool> Kafka<EXACTLY_ONCE> {
    fn broker(&self) -> &Broker {
        match &self.own {
            Some(own) => &own.broker,
            None => Broker::shared(),
        }
    }
}

impl<const EXACTLY_ONCE: bool> Sink for Kafka<EXACTLY_ONCE> {
    const EXACTLY_ONCE: bool = EXACTLY_ONCE;

    fn create(binary: &str, database: &str) -> Self {
        Self {
            binary: binary.to_owned(),
            database: database.to_owned(),
            own: None,
        }
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let delivery = if EXACTLY_ONCE {
            "exactly-once"
        } else {
            "at-least-once"
        };
        command
            .arg(self.broker().url())
            .set("delivery", delivery)
            .set("format", if self.own.is_some() { "json" } else { "avro" })
            .set("topic.creation.default.partitions", 3)
    }

    fn read(&mut self, table: Table, _: &str) -> Content {
        let mut topic = self
            .broker()
            .topic(&format!("{}.{}", self.database, table.name));
        if self.own.is_none() {
            topic = topic.registry(Registry::shared(&self.binary).url());
        }
        let mut entries = Vec::new();
        topic.scan(|event| {
            entries.extend((!event.is_tombstone()).then_some(Entry {
                shard: event.partition,
                envelope: event.value,
            }));
        });
        Content::Log(entries)
    }
}

impl<const EXACTLY_ONCE: bool> Stalls for Kafka<EXACTLY_ONCE> {
    fn create_apart(binary: &str, database: &str) -> Self {
        Self {
            own: Some(OwnBroker::take()),
            ..Self::create(binary, database)
        }
    }

    fn link(&self) -> &Proxy {
        &self.own.as_ref().expect("made by `create_apart`").proxy
    }
}
