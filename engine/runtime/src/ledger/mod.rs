//! The runtime's part of the checkpoint: where each table stands in the log, and what is to be copied.
//!
//! Invariant: for each table there is one position, such that the sink has every change up to it
//! (or a copy that covers them) and none after. Most tables share the stream's position. Tables
//! that are being copied form a *cohort* with a position of its own, which is held at the snapshot
//! while the stream goes on. Afterwards the log is read again from there, until the cohort has
//! caught up and dissolves. The source may only discard its log up to the lowest position.

mod charter;
mod cohorts;
mod copies;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use rowtide_model::source::Stale;
use rowtide_model::{Checkpoint, Entries, Error, Position, Result, TableName};
use serde::{Deserialize, Serialize};

pub(crate) use self::charter::Charter;
pub(crate) use self::table::{CopyOrder, Repair, Standing, TableEntry};
use crate::parts::PartSet;

const STREAM: &str = "stream";
const TABLE: &str = "table.";
const COPIED: &str = "copied.";

pub(crate) type TableId = u64;
type CohortId = u64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stream {
    position: Position,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    cohorts: BTreeMap<CohortId, Position>,
    /// Tables that the stream found it cannot keep right, until a copy is ordered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    doubts: BTreeMap<TableId, Stale>,
    /// Outboxes that await their first copy, and where their logged events start. Those follow the copy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    outboxes: BTreeMap<TableId, Position>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    drains: Option<Drains>,
    /// The number of the last request that was carried out.
    request: u64,
    /// Whether a request to catch up is yet to be carried out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    catching_up: bool,
}

/// Kept from the first `rowtide cutover` on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Drains {
    /// The request that has no answer yet.
    owed: Option<u64>,
    /// Counts the commits with changes, and the copies.
    stirs: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    stream: Stream,
    tables: BTreeMap<TableId, TableEntry>,
    ids: HashMap<TableName, TableId>,
    /// Each lane commits its own entry, so what is copied is the union over the lanes.
    copied: BTreeMap<TableId, BTreeMap<usize, PartSet>>,
    /// How far each held cohort may go. Not stored: after a crash, the round starts again.
    holds: BTreeMap<CohortId, Position>,
    /// How far the stream's own position may go, while that is held with the tables.
    limit: Option<Position>,
    changes: Entries,
    stored_stream: Option<Stream>,
    /// Whether the sink keeps only the present, and so needs no change to rows that a copy replaces.
    pub mirrored: bool,
    /// Whether the sink may hold another writer's rows.
    pub merges: bool,
    /// Whether an outbox is copied only once.
    pub spares_outboxes: bool,
}

impl Ledger {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let stored_stream = checkpoint.get::<Stream>(STREAM)?;
        let mut ledger = Self {
            stream: stored_stream.clone().unwrap_or_default(),
            stored_stream,
            ..Self::default()
        };
        let damaged = |key: &str| {
            Error::stop(format!("the stored position is damaged at `{key}`"))
                .help("start over after `rowtide drop`")
        };
        for (id, table) in checkpoint.under::<TableEntry>(TABLE)? {
            let id = id.parse().map_err(|_| damaged(id))?;
            ledger.ids.insert(table.name.clone(), id);
            ledger.tables.insert(id, table);
        }
        for (key, parts) in checkpoint.under::<PartSet>(COPIED)? {
            let numbers = key
                .split_once('.')
                .and_then(|(id, lane)| Some((id.parse().ok()?, lane.parse().ok()?)));
            let (id, lane) = numbers.ok_or_else(|| damaged(key))?;
            ledger.copied.entry(id).or_default().insert(lane, parts);
        }
        if !ledger.has_started() && !ledger.tables.is_empty() {
            return Err(damaged(STREAM));
        }
        Ok(ledger)
    }

    /// What has changed since the last call. The stream lane commits it.
    pub fn take_changes(&mut self) -> Entries {
        if self.stored_stream.as_ref() != Some(&self.stream) {
            self.changes.set(STREAM, &self.stream);
            self.stored_stream = Some(self.stream.clone());
        }
        std::mem::take(&mut self.changes)
    }

    pub fn note(&mut self, entries: Entries) {
        self.changes.merge(entries);
    }

    pub fn has_started(&self) -> bool {
        self.stored_stream.is_some()
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &TableEntry)> {
        self.tables.iter().map(|(&id, table)| (id, table))
    }

    pub fn captured(&self) -> impl Iterator<Item = (TableId, &TableEntry)> {
        self.tables()
            .filter(|(_, table)| table.standing == Standing::Captured)
    }

    pub fn table(&self, name: &TableName) -> Option<(TableId, &TableEntry)> {
        self.ids.get(name).map(|id| (*id, &self.tables[id]))
    }

    pub fn entry(&self, id: TableId) -> &TableEntry {
        &self.tables[&id]
    }

    pub fn add(&mut self, name: TableName) -> TableId {
        let id = self.tables.last_key_value().map_or(1, |(id, _)| id + 1);
        self.ids.insert(name.clone(), id);
        let facts = serde_json::Value::Null.into();
        self.tables.insert(
            id,
            TableEntry {
                name,
                standing: Standing::Captured,
                facts,
                cohort: None,
                copy: None,
                is_outbox: false,
            },
        );
        self.changes.set(format!("{TABLE}{id}"), &self.tables[&id]);
        id
    }

    /// Gives a table another name, unless that is taken.
    pub fn rename(&mut self, from: &TableName, to: &TableName) -> bool {
        let Some(&id) = self.ids.get(from).filter(|_| !self.ids.contains_key(to)) else {
            return false;
        };
        self.ids.remove(from);
        self.ids.insert(to.clone(), id);
        self.update(id, |table| table.name = to.clone());
        true
    }

    pub fn update(&mut self, id: TableId, change: impl FnOnce(&mut TableEntry)) {
        let Some(table) = self.tables.get_mut(&id) else {
            return;
        };
        let before = table.clone();
        change(table);
        if *table != before {
            self.changes.set(format!("{TABLE}{id}"), table);
        }
    }

    pub fn is_catching_up(&self) -> bool {
        self.stream.catching_up
    }

    pub fn set_catching_up(&mut self, catching_up: bool) {
        self.stream.catching_up = catching_up;
    }

    pub fn doubt(&mut self, name: &TableName, stale: Stale) {
        let Some(&id) = self.ids.get(name) else {
            return;
        };
        let doubt = self
            .stream
            .doubts
            .entry(id)
            .or_insert_with(|| stale.clone());
        doubt.extra_rows |= stale.extra_rows;
        doubt.lost_changes |= stale.lost_changes;
        doubt.is_asked |= stale.is_asked;
    }

    pub fn take_doubts(&mut self) -> BTreeMap<TableId, Stale> {
        std::mem::take(&mut self.stream.doubts)
    }

    pub fn has_doubts(&self) -> bool {
        !self.stream.doubts.is_empty()
    }

    pub fn last_request(&self) -> u64 {
        self.stream.request
    }

    pub fn request_done(&mut self, number: u64) {
        self.stream.request = number;
    }

    pub fn owe_drain(&mut self, request: u64) {
        self.stream.drains.get_or_insert_default().owed = Some(request);
    }

    pub fn owed_drain(&self) -> Option<u64> {
        self.stream.drains.as_ref()?.owed
    }

    /// Returns how often it has been stirred.
    pub fn end_drain(&mut self) -> u64 {
        let drains = self.stream.drains.get_or_insert_default();
        drains.owed = None;
        drains.stirs
    }

    /// Takes note that the source has not been quiet.
    pub fn stir(&mut self) {
        self.stream.drains.iter_mut().for_each(|it| it.stirs += 1);
    }
}
