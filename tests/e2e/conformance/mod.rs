//! The connectors' entries in the conformance suite.

mod binlog;
mod chaos;
mod envelopes;
mod file;
pub mod file_sink;
mod kafka;
mod kafka_source;
mod matrix;
mod mongodb;
mod mongodb_sink;
mod mysql;
mod polling;
mod postgres;
mod printing;
mod search;
mod sql;
mod sqlite;
pub mod webhook;

use rowtide_kit::conformance::suite;

use self::kafka::Kafka;
use self::kafka_source::Topics;
pub use self::mongodb_sink::MongodbSink;
use self::mysql::Mysql;
use self::postgres::Postgres;
use self::printing::Printing;
pub use self::search::Search;
use self::sql::PostgresSink;
use self::sqlite::Sqlite;
use crate::BINARY;

suite!(file_to_postgres: file::Events => PostgresSink, BINARY, no_copies, [fences]);
suite!(kafka_to_json_lines: Topics => file_sink::JsonLines, BINARY, no_copies, [locks]);
suite!(kafka_to_postgres: Topics => PostgresSink, BINARY, no_copies, [stalls, fences]);
suite!(mariadb_to_printing: binlog::Mariadb => Printing, BINARY, [adds_columns, locks]);
suite!(mongodb_to_kafka: mongodb::WithImages => Kafka<true>, BINARY, [fences]);
suite!(mongodb_to_mongodb: mongodb::WithLookups => MongodbSink, BINARY, []);
suite!(mongodb_to_postgres: mongodb::WithLookups => PostgresSink, BINARY, []);
suite!(mysql8_to_postgres: binlog::Mysql8 => PostgresSink, BINARY, [adds_columns, stalls, fences]);
suite!(mysql9_to_kafka: binlog::Mysql9 => Kafka<true>, BINARY, [adds_columns, fences]);
suite!(polling_mysql_to_printing: polling::Mysql => Printing, BINARY, [adds_columns]);
suite!(polling_postgres_to_kafka: polling::Postgres => Kafka<true>, BINARY, [adds_columns, fences]);
suite!(polling_sqlite_to_postgres: polling::Sqlite => PostgresSink, BINARY, [adds_columns]);
suite!(postgres_to_avro_files: Postgres => file_sink::Avro, BINARY, [acknowledges, adds_columns, locks]);
suite!(postgres_to_kafka: Postgres => Kafka<true>, BINARY, [acknowledges, adds_columns, stalls, fences]);
suite!(postgres_to_kafka_at_least_once: Postgres => Kafka<false>, BINARY, [acknowledges, adds_columns, stalls, fences]);
suite!(postgres_to_mongodb: Postgres => MongodbSink, BINARY, [acknowledges, adds_columns, stalls, fences]);
suite!(postgres_to_mysql: Postgres => Mysql, BINARY, [acknowledges, adds_columns, stalls, fences]);
suite!(postgres_to_opensearch: Postgres => Search, BINARY, [acknowledges, adds_columns, stalls, fences]);
suite!(postgres_to_printing: Postgres => Printing, BINARY, [acknowledges, adds_columns, locks]);
// No `fences`: nothing can take the lock on a file from a process that is frozen in a transaction.
suite!(postgres_to_sqlite: Postgres => Sqlite, BINARY, [acknowledges, adds_columns]);
suite!(postgres_to_webhook: Postgres => webhook::Webhook, BINARY, [adds_columns, stalls, locks]);
suite!(polling_sqlite_to_webhook: polling::Sqlite => webhook::Webhook, BINARY, []);
