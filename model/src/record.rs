//! The one record model: key, value, headers and topic, as in Kafka Connect.

use std::sync::Arc;

use crate::{Position, Schema, Table, Value};

/// The schemas of a run of records. Steps and encoders bind to a shape once and know it by its
/// address, so a source keeps the same `Arc` for as long as the schemas hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// `None` when records have no key.
    pub key: Option<Schema>,
    pub value: Schema,
    /// The table that the records come from, as it was before any transform.
    pub table: Option<Arc<Table>>,
}

pub type Header<'a> = (&'a str, Value<'a>);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub shape: &'a Arc<Shape>,
    pub topic: &'a str,
    /// `None` lets the sink choose, by key.
    pub partition: Option<i32>,
    /// Milliseconds since 1970; `None` lets the sink use its clock.
    pub time: Option<i64>,
    pub key: Value<'a>,
    /// `Null` makes the record a tombstone.
    pub value: Value<'a>,
    pub headers: &'a [Header<'a>],
    pub origin: Origin,
}

/// Where a record came from. Transforms pass it on, whatever they do to the value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    pub position: Position,
    /// `None` unless the record reports something that happened to a table.
    pub op: Option<crate::Op>,
    /// Where the change itself stands in the log, ahead of its commit: an LSN, or an offset in the
    /// binlog's file. It is 0 where the source does not tell.
    pub logged_at: u64,
    /// When the source committed it, in milliseconds since 1970.
    pub committed_ms: i64,
    /// Whether it belongs to a copy: a row, or the truncate that goes before the rows.
    pub copied: bool,
    /// Whether it is an update that gave the row another key. The old one is in `before`.
    pub moved: bool,
    /// Whether it is the delete or the create that such an update was split into.
    pub split: bool,
    /// Whether the source knows that the row is deleted or moved later on. A sink that lacks the row
    /// may then ignore an update that has absent values.
    pub superseded: bool,
    /// Whether it is a foreign key's action that the source did not log. It then stands for every
    /// row that has the values present in `before`. Only a sink with tables is sent one.
    pub cascade: bool,
    /// Whether the source had its foreign keys switched off for it, so that none of them acted.
    pub unchecked: bool,
    /// Tells it from the other records that are read from topics, also when it is read again.
    pub serial: u64,
    /// Whether it is from a topic with one partition, where order holds across keys too.
    pub one_partition: bool,
    pub sighting: Option<Sighting>,
    /// The partition and the offset of a record that is read from a topic.
    pub spot: Option<(i32, i64)>,
    /// Whether it is the empty row by which the runtime learns a table's topic and shape. It is never
    /// written. A transform that would choose the topic by its values gives it an empty one.
    pub trial: bool,
    /// Whether it began as an [aside](crate::aside). Its `serial` then tells it from others that a
    /// restored database has logged at the same position.
    pub aside: bool,
}

/// For a row that is read from its table and not from a log: what tells it from an equal row that
/// is read on another occasion. It stays the same when a crash makes us read the row again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sighting {
    /// When its copy began, in milliseconds since 1970.
    Copy(i64),
    /// A digest of its cursor's value, and without a key, of its place among the rows that share that.
    Poll(u64),
}
