//! Reads Kafka topics, and keeps its offsets in the sink's checkpoint.
//!
//! One instance reads every partition and joins no group: the sink's fencing decides who that is.
//! `stream` says why a commit covers every record, `placing` why none is skipped at a start, and
//! `truncate` why a truncate clears the right rows.

mod acknowledge;
mod check;
mod config;
mod decode;
mod envelope;
mod goals;
mod kept;
mod log;
mod placing;
mod position;
mod rejects;
mod selection;
mod source;
mod stream;
mod topics;
mod truncate;

pub use config::{Config, Start};
pub use source::KafkaSource;
