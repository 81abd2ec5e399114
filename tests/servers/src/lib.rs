//! Real servers, without Docker.
//!
//! Pinned versions are installed into a [`cache`] on first use. Each server listens on loopback,
//! keeps its data in a temporary folder, and ends when it is dropped or this process dies.

mod apicurio;
pub mod cache;
mod chromium;
pub mod command;
mod conda;
mod connect;
mod debian;
mod driver;
mod folder;
pub mod java;
mod kafka;
mod mongodb;
mod mysql;
mod opensearch;
mod port;
mod postgres;
mod process;
mod prometheus;
mod python;
mod tools;

pub use apicurio::Apicurio;
pub use chromium::Chromium;
pub use connect::{Connect, ConnectWorker};
pub use driver::run_java;
pub use folder::Folder;
pub use kafka::{Kafka, KafkaOptions};
pub use mongodb::{Mongodb, MongodbOptions};
pub use mysql::{Flavor, Mysql, MysqlOptions};
pub use nix::sys::signal::Signal;
pub use opensearch::{Opensearch, OpensearchOptions};
pub use port::free_port;
pub use postgres::{Postgres, PostgresOptions};
pub use process::Process;
pub use prometheus::Prometheus;
pub use python::python;
pub use tools::tool;
