//! One Postgres client for SQL and for replication.
//!
//! Every value travels in Postgres's text format, under session settings that pin what that text
//! looks like. So one [`Decoder`] serves a table's copy and its stream of changes alike.

mod address;
mod connection;
pub mod design;
mod lsn;
mod pipelines;
mod quote;
pub mod ranges;
mod rows;
mod types;

pub use address::Address;
pub use connection::{ColumnOrigin, Connection, CopySender, Fields, Mode, Reply};
pub use lsn::Lsn;
pub use pipelines::{announce, is_running, topic_of};
pub use quote::{oid_array, quote_ident, quote_literal};
pub use rows::{in_time, send_rows, silence};
pub use types::{Decoder, TypeInfo, describe_types};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(5432),
        failure_persistence: None,
        ..Default::default()
    }
}
