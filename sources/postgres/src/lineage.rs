//! What the stored position is a position in.
//!
//! A server that is put back from a disk snapshot keeps its timeline and our slot, and its log soon
//! grows past our position again, with other changes. But the slot has gone back too. A crash may
//! also set a slot back, though never behind a `restart_lsn` that it had, since the server saves each of those.

use rowtide_client_postgres::Lsn;
use rowtide_model::{Entries, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::Oid;
use crate::handover::Sent;
use crate::slot::{self, Slot};

pub(crate) const LINEAGE: &str = "source.lineage";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub timeline: u32,
    pub publication: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_by_another: Option<Sent>,
    /// A `restart_lsn` that the server has saved for the slot, on this timeline.
    #[serde(default)]
    pub slot_floor: u64,
}

impl Lineage {
    /// A standby's copy of the slot may lag, so there only the timeline's history counts.
    pub fn floor_on(&self, timeline: u32) -> u64 {
        if self.timeline == timeline {
            self.slot_floor
        } else {
            0
        }
    }
}

pub(crate) fn refuse_rewound(slot: Option<&Slot>, floor: u64) -> Result<()> {
    match slot.and_then(|slot| slot.confirmed) {
        Some(confirmed) if confirmed.0 < floor => Err(slot::gap(format!(
            "our replication slot has gone back from {} to {confirmed}: the server was restored from a copy of its files",
            Lsn(floor)
        ))),
        _ => Ok(()),
    }
}

/// Raises the floor as the slot moves on.
pub(crate) struct Floor {
    lineage: Lineage,
    last_seen: Option<Lsn>,
    is_news: bool,
}

impl Floor {
    /// `restart` is the slot's, from before the stream has started.
    pub fn new(lineage: Lineage, restart: Option<Lsn>) -> Self {
        Self {
            lineage,
            last_seen: restart,
            is_news: false,
        }
    }

    /// The server shows a new value a moment before it saves it, so only an earlier look's counts.
    pub fn see(&mut self, restart: Option<Lsn>) {
        if let Some(Lsn(saved)) = std::mem::replace(&mut self.last_seen, restart)
            && saved > self.lineage.slot_floor
        {
            (self.lineage.slot_floor, self.is_news) = (saved, true);
        }
    }

    pub fn take_news(&mut self) -> Option<Entries> {
        std::mem::take(&mut self.is_news).then(|| {
            let mut entries = Entries::default();
            entries.set(LINEAGE, &self.lineage);
            entries
        })
    }
}
