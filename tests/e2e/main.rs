//! Tests that drive the binary against real servers. They share one program, so it links once.

mod avro;
mod cluster;
mod commands;
mod confluent;
mod conformance;
mod converters;
mod cutover;
mod debezium;
mod documents;
mod file;
mod file_sink;
mod kafka;
mod kafka_security;
mod kafka_source;
mod kit;
mod mongodb;
mod mongodb_classes;
mod mongodb_sink;
mod mysql;
mod operations;
mod polling;
mod postgres;
mod runtime;
mod sagas;
mod script;
mod search;
mod sql;
mod transforms;
mod verify;
mod webhook;
mod worker;

use rowtide_kit::{Broker, Database, Registry, Rowtide, Topic};

pub const BINARY: &str = env!("CARGO_BIN_EXE_rowtide");

/// `rowtide`, with no arguments yet.
pub fn rowtide() -> Rowtide {
    Rowtide::new(BINARY).without_authorities()
}

/// `rowtide VERB SOURCE SINK`, from `db` to the shared broker.
pub fn pipeline(verb: &str, db: &Database) -> Rowtide {
    rowtide().args([verb, &db.url(), &Broker::shared().url()])
}

/// The topic of `table` on the shared broker, decoded through the built-in registry.
pub fn topic(db: &Database, table: &str) -> Topic {
    let registry = Registry::shared(BINARY);
    Broker::shared()
        .topic(&db.topic(table))
        .registry(registry.url())
}
