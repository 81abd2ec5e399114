//! The contract between Rowtide's sources, transforms, sinks and runtime. It does no I/O.
//!
//! A [`source`] turns its system's changes into [`Record`]s, [`transform`]s rewrite them, and a
//! [`sink`] encodes them into batches. The only acknowledgement is a committed [`Checkpoint`],
//! and it covers everything written before it.

pub mod aside;
pub mod calendar;
pub mod cascade;
mod checkpoint;
mod clues;
pub mod cutover;
pub mod decimal;
pub mod design;
mod envelope;
mod error;
mod filter;
mod finding;
mod format;
mod hold;
mod journal;
mod plumbing;
pub mod read_back;
mod record;
#[doc(hidden)]
pub mod sample;
mod schema;
pub mod settings;
pub mod sink;
pub mod source;
mod table;
pub mod transform;
mod value;

pub use async_trait::async_trait;
pub use bumpalo::Bump as Arena;
pub use checkpoint::{Checkpoint, Entries, Position};
pub use envelope::{Change, Envelope, Event, Op, part};
pub use error::{Context, Error, ErrorKind, Result};
pub use filter::TableFilter;
pub use finding::{Finding, Severity};
pub use format::{FORMAT, Stamped, Version};
pub use journal::Journal;
pub use plumbing::{lock, now_ms, seek};
pub use record::{Header, Origin, Record, Shape, Sighting};
pub use schema::{Field, Literal, Name, Notes, Schema, Type, Width};
pub use table::{Basis, Table, TableName};
pub use value::{Codec, Value};
