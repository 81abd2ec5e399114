//! A first start on a slot that another reader has left.
//!
//! Invariant: we begin at or before the first change that the other reader has not sent. A slot
//! that has passed its last position may have let changes go, and is refused.

use rowtide_client_postgres::{Connection, Lsn};
use rowtide_model::{Error, Position, Result};
use serde::{Deserialize, Serialize};

use crate::publication::Publication;
use crate::server::lsn;
use crate::slot::{self, Slot};

/// The entry [`HANDOVER`](rowtide_model::source::HANDOVER).
#[derive(Deserialize)]
pub(crate) struct Handover {
    /// The end of the last transaction that was sent whole, or 0.
    after: u64,
    sent: Sent,
}

/// The last change that the other reader has sent.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sent {
    xid: u32,
    lsn: u64,
    /// COPY logs many rows at one place. So many of those were sent.
    count: u64,
}

impl Sent {
    /// Whether the next change of a stream is among those sent. It must be asked about each.
    #[inline]
    pub fn covers(&mut self, xid: u32, lsn: u64) -> bool {
        if xid != self.xid || lsn != self.lsn {
            return xid == self.xid && lsn < self.lsn;
        }
        let is_sent = self.count > 0;
        self.count -= u64::from(is_sent);
        is_sent
    }
}

impl Handover {
    pub fn sent(&self) -> Sent {
        self.sent
    }
}

/// Where to begin, if the slot `name` is there to go on from.
pub(crate) async fn adopt(
    connection: &mut Connection,
    name: &str,
    publication: &Publication,
    handover: Option<&Handover>,
) -> Result<Option<Position>> {
    let Some(slot) = slot::find(connection, name).await? else {
        return match handover {
            Some(_) => Err(unreachable(format!("there is no replication slot {name}"))),
            None => Ok(None),
        };
    };
    refuse_unfit(connection, &slot, publication).await?;
    let confirmed = slot.confirmed.unwrap_or(Lsn(0));
    let Some(&Handover { after, sent }) = handover else {
        return Ok(Some(Position::at(confirmed.0)));
    };
    let last = Lsn(after.max(sent.lsn));
    if confirmed > last {
        return Err(unreachable(format!(
            "replication slot {name} is at {confirmed}, past the given position {last}"
        ))
        .help(format!(
            "if only the earlier reader has moved it, as its driver does while the tables are quiet, give the \
             position {}; otherwise reset the position for a new copy",
            confirmed.0
        )));
    }
    if last > lsn(connection, "pg_current_wal_insert_lsn").await? {
        return Err(unreachable(format!(
            "the server's log ends before the given position {last}"
        )));
    }
    Ok(Some(Position::at(confirmed.0.max(after))))
}

async fn refuse_unfit(
    connection: &mut Connection,
    slot: &Slot,
    publication: &Publication,
) -> Result<()> {
    let name = &slot.name;
    if let Some(reader) = slot.reader {
        let problem = format!("replication slot {name} is in use by process {reader}");
        return Err(Error::transient(problem).help("stop that reader, or choose another slot.name"));
    }
    let problem = if slot.lost {
        "the server has discarded its log".to_owned()
    } else if slot.plugin != "pgoutput" {
        format!("it was made for {}, and not for pgoutput", slot.plugin)
    } else if publication.options(connection).await?.is_none() {
        // The server reads a publication as it was at each change.
        format!("its log is older than publication {}", publication.name)
    } else {
        return Ok(());
    };
    Err(Error::stop(format!("cannot go on from replication slot {name}"))
        .because(problem)
        .help(format!("choose another slot.name, or run SELECT pg_drop_replication_slot('{name}'); either takes a new copy")))
}

fn unreachable(problem: String) -> Error {
    Error::stop(problem).help("give the slot and the latest position of the earlier reader, or reset the position for a new copy")
}

#[test]
fn opens_what_format_1_stored() {
    let sample = include_str!("../../../tests/stored/1/rare-entries.json");
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let Handover { after, sent } =
        Handover::deserialize(&sample["postgres"]["source.handover"]).unwrap();
    assert_eq!(
        (after, sent.xid, sent.lsn, sent.count),
        (57234144, 771, 57234200, 3)
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sent_part_of_one_transaction_is_covered() {
        let mut sent = Sent {
            xid: 7,
            lsn: 20,
            count: 2,
        };
        let changes = [(6, 5), (7, 10), (7, 20), (7, 20), (7, 20), (7, 30), (8, 15)];
        let covered = changes.map(|(xid, lsn)| sent.covers(xid, lsn));
        assert_eq!(covered, [false, true, true, true, false, false, false]);
    }
}
