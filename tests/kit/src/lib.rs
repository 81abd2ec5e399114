//! Makes a test against real servers a short script.
//!
//! Everything here blocks, and panics with the cause when it fails. Nothing here uses Rowtide's
//! own crates: the kit drives the binary, and reads its output with other people's decoders.
//!
//! One Postgres and one Kafka start on first use and serve the whole run. `ROWTIDE_TEST_POSTGRES`
//! and `ROWTIDE_TEST_KAFKA` name running ones instead, as `cargo xtask servers` prints them.
//! So it is with MySQL 9, MySQL 8.0 and MariaDB, and `ROWTIDE_TEST_MYSQL`, `ROWTIDE_TEST_MYSQL8`
//! and `ROWTIDE_TEST_MARIADB`; with MongoDB, and `ROWTIDE_TEST_MONGODB`; and with OpenSearch,
//! and `ROWTIDE_TEST_OPENSEARCH`.
//! A test that restarts or reconfigures a server starts its own, from [`servers`].

mod api;
mod avro;
mod broker;
mod browser;
mod cluster;
pub mod conformance;
mod database;
mod event;
mod example;
mod files;
mod fold;
mod http;
mod mongodb;
mod mysql;
mod mysql_session;
mod probe;
mod proxy;
mod receiver;
mod registry;
mod rowtide;
mod search;
mod session;
pub mod shared;
mod sqlite;
mod topic;
mod wait;
mod worker;

pub use ::bson;
pub use api::{Api, Reply};
pub use avro::decimal_text;
pub use broker::Broker;
pub use browser::Browser;
pub use cluster::{Cluster, Placement};
pub use database::Database;
pub use event::Event;
pub use example::Example;
pub use files::Files;
pub use fold::{fold, sorted};
pub use http::http;
pub use mongodb::MongoDatabase;
pub use mysql::MysqlDatabase;
pub use mysql_session::MysqlSession;
pub use probe::Probe;
pub use proxy::Proxy;
pub use receiver::{Answer, Receiver, Request};
pub use registry::Registry;
pub use rowtide::{Exit, Rowtide, Running};
pub use rowtide_servers::{self as servers, Signal};
pub use search::SearchIndices;
pub use session::Session;
pub use sqlite::SqliteFile;
pub use topic::Topic;
pub use wait::{PATIENCE, wait_for, wait_until};
pub use worker::Worker;

/// A name that no other test or run uses, valid for databases, roles and topics.
pub fn unique_name() -> String {
    let random = std::iter::repeat_with(fastrand::lowercase).take(10);
    "t_".chars().chain(random).collect()
}
