//! Every source into every sink, directly and through Kafka.

use rowtide_kit::conformance::{AddsColumns, Content, Entry, Row, Sink, Source, Table, Write};
use rowtide_kit::{Broker, Registry, Rowtide, unique_name};
use serde_json::Value;

use super::*;
use crate::rowtide;

/// The topics of Avro that a pipeline fills from `S`.
pub struct Relayed<S>(S);

impl<S: Source> Source for Relayed<S> {
    const KEYLESS: bool = S::KEYLESS;
    const DELETES: bool = S::DELETES;
    const EVERY_CHANGE: bool = S::EVERY_CHANGE;
    const COPIES: bool = false;

    fn create() -> Self {
        Self(S::create())
    }

    fn database(&self) -> String {
        self.0.database()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let command = command.arg(Broker::shared().url());
        command.set("topics", format!("{}.*", self.database()))
    }

    fn create_table(&self, table: Table) {
        self.0.create_table(table);
    }

    fn apply(&self, writes: &[(Table, Write)]) {
        self.0.apply(writes);
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        self.0.rows(table)
    }

    fn upstream(&self) -> Option<Rowtide> {
        let command = self.0.attach(rowtide().arg("run"));
        Some(command.arg(Broker::shared().url()))
    }

    fn plain(row: Value) -> Value {
        S::plain(row)
    }
}

impl<S: AddsColumns> AddsColumns for Relayed<S> {
    const ALTERS: bool = S::ALTERS;

    fn alter(&self, table: Table, choice: u16) {
        self.0.alter(table, choice);
    }

    fn add_column(&self, table: Table, column: &str, value: i64) {
        self.0.add_column(table, column, value);
    }
}

/// Topics under a prefix, which a pipeline from Kafka does not read. A file has one for all its tables.
pub struct Copies(String);

impl Sink for Copies {
    const EXACTLY_ONCE: bool = true;

    fn create(_: &str, _: &str) -> Self {
        Self(unique_name())
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let command = command
            .arg(Broker::shared().url())
            .args(["--name", &self.0]);
        command.set("destination", format!("{}.*", self.0))
    }

    fn read(&mut self, table: Table, _: &str) -> Content {
        let (broker, mut entries) = (Broker::shared(), Vec::new());
        for name in broker.topics(&format!("{}.", self.0)) {
            let mut topic = broker.topic(&name).registry(Registry::shared(BINARY).url());
            topic.scan(|event| entries.extend(Entry::of(table, event.partition, event.value)));
        }
        Content::Log(entries)
    }
}

macro_rules! matrix {
    ({$($from:ident: $source:ty,)*} $sinks:tt) => {$(
        mod $from {
            use super::*;

            matrix!(@row $source, $sinks);
        }
    )*};
    (@row $source:ty, {$($into:ident: $sink:ty,)*}) => {$(
        #[test]
        fn $into() {
            rowtide_kit::conformance::scenarios::carries_every_kind_of_change::<$source, $sink>(BINARY);
        }
    )*};
}

matrix!({
    from_file: file::Events,
    from_kafka: Topics,
    from_mongodb: mongodb::WithLookups,
    from_mysql: binlog::Mysql8,
    from_polling: polling::Sqlite,
    from_postgres: Postgres,
    relayed_from_mongodb: Relayed<mongodb::WithLookups>,
    relayed_from_postgres: Relayed<Postgres>,
} {
    into_avro_files: file_sink::Avro,
    into_json_lines: file_sink::JsonLines,
    into_kafka: Copies,
    into_mongodb: MongodbSink,
    into_mysql: Mysql,
    into_postgres: PostgresSink,
    into_printing: Printing,
    into_search: Search,
    into_sqlite: Sqlite,
    into_webhook: webhook::Webhook,
});
