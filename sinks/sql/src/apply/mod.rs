//! Applies changes, a few megabytes at a time, inside the lane's open transaction.
//!
//! Each stretch is first tried in bulk, keeping only the last state of each row (`fold`). That is
//! right whenever it succeeds, but it may clash where the source did not: on a row that is there
//! already, or over a unique value that two rows have swapped. The stretch is then rolled back to
//! its savepoint and tried with more [`Care`], in the end one change at a time (`replay`).
//!
//! Behind the source, updates and deletes wait in a `backlog` and are applied in the order of their keys.
//! What a foreign key did unlogged is first turned into changes of single rows (`cascade`).

mod backlog;
mod cascade;
mod fold;
mod frame;
mod history;
mod order;
mod replay;
mod script;
mod transaction;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use rowtide_model::TableName;

pub use self::cascade::{CauseEncoder, Member, Web};
pub use self::frame::{Head, Kind};
pub use self::history::history_values;
pub use self::writer::{APPETITE, TableWriter};
use crate::InsertMode;
use crate::dialect::{Column, Layout, Place};

/// By their numbers.
type Tables = BTreeMap<u32, Arc<Bound>>;

/// A table as the writers see it, until the next DDL.
pub struct Bound {
    pub number: u32,
    pub source: TableName,
    pub topic: String,
    pub layout: Layout,
    /// Ascending; empty for a keyless table.
    pub key: Vec<usize>,
    /// Whether two keys are the same only if their cells are.
    pub exact_key: bool,
    /// Whether it may take two of the source's keys for one. A new row must then never update another.
    pub guards_keys: bool,
    /// Whether its changes are records of a topic, each of which can be refused by itself.
    pub takes_records: bool,
    /// What a record with a key does to it.
    pub insert_mode: InsertMode,
    /// As [`Existing::reacts`](crate::dialect::Existing::reacts). It then has `ties`.
    pub reacts: bool,
    /// Whether it was empty, and gets its key only after the copy.
    pub loading: bool,
    /// The statement that removes all rows.
    pub clear: String,
    /// Whether it has columns that we never write, whose values a delete would lose.
    pub has_own_columns: bool,
    /// Set if foreign keys are checked on it, or because of it.
    pub ties: Option<Ties>,
    /// Whether rows are encoded in the packed form. The first value that has none ends that.
    pub packs: AtomicBool,
    pub counters: Vec<(usize, Counter)>,
    /// Whether the source can copy it again, and has not been asked to. `None` if it cannot.
    pub refillable: Option<AtomicBool>,
}

impl Bound {
    /// Whether a new row must fail where its key is taken, rather than update that row.
    pub fn only_inserts(&self) -> bool {
        self.guards_keys || self.insert_mode == InsertMode::Insert
    }

    /// Without the four that a history adds.
    pub fn data_columns(&self) -> &[Column] {
        let Layout {
            columns, valid_to, ..
        } = &self.layout;
        &columns[..valid_to.map_or(columns.len(), |last| last - 3)]
    }
}

pub struct Ties {
    pub parents: Vec<Place>,
    /// Whether a change to a parent changes its rows too.
    pub cascaded: bool,
    /// Whether a change to its rows changes those of a child.
    pub cascades: bool,
}

/// A sequence of the target, which must stay ahead of the values that we write.
pub struct Counter {
    pub sequence: String,
    pub highest: AtomicI64,
    /// Ids from here to the end of the column's range were set by hand. Following one would leave
    /// the sequence with no number to give.
    pub sentinels: i64,
}

impl Counter {
    #[inline]
    pub fn note(&self, id: Option<i64>) {
        if let Some(id) = id.filter(|id| *id < self.sentinels) {
            self.highest.fetch_max(id, Ordering::Relaxed);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Care {
    /// A row that the source has created is not there yet.
    Hopeful,
    /// Any row may be there.
    Cautious,
    InOrder,
}
