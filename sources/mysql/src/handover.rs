//! A first start at the place where another reader of the binlog has stopped.
//!
//! Invariant: we begin at the start of the transaction that it was in, and leave out only the rows
//! that it has sent. Tables are known as they are today, so none may have been altered since.

use rowtide_client_mysql::{Connection, Described, describe};
use rowtide_model::source::Demand;
use rowtide_model::{Error, Position, Result};
use rowtide_mysql_binlog::{
    self as binlog, Coordinates, FIRST_OFFSET, File, Gtid, Gtids, Item, Rows, Start,
};
use serde::{Deserialize, Serialize};

use crate::feed::Feed;
use crate::lookout::Lookout;
use crate::position::Anchor;
use crate::visibility::settle;

/// The entry [`HANDOVER`](rowtide_model::source::HANDOVER).
#[derive(Deserialize)]
pub(crate) struct Handover {
    file: String,
    /// Between two transactions, or at the event that begins one.
    offset: u64,
    /// Every transaction before that.
    gtids: Option<String>,
    /// How many of that transaction's events were sent whole, and how many rows of the next.
    events: u32,
    rows: u64,
}

/// The part of a transaction that the other reader has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sent {
    log: u64,
    events: u32,
    rows: u64,
}

impl Sent {
    /// How many of the first `rows` it covers, which are at `position`.
    #[inline]
    pub fn among(&self, rows: &Rows, position: Position) -> u64 {
        match rows.number {
            number if position.log != self.log || number > self.events => 0,
            number if number == self.events => self.rows,
            _ => u64::MAX,
        }
    }
}

impl Handover {
    /// The place to begin, the tables as they are there, and what to leave out.
    pub async fn take(
        &self,
        connection: &mut Connection,
        feed: &Feed,
        demand: &Demand,
    ) -> Result<(Anchor, Described, Sent)> {
        let server = &feed.server;
        let files = server.in_time(binlog::files(connection)).await?;
        let file = files.iter().find(|file| file.name == self.file);
        let file = file.filter(|file| (FIRST_OFFSET..=file.size).contains(&self.offset));
        let file = file.ok_or_else(|| self.refuse("the server's binlog has no such place"))?;
        let (start, inside) = self.search(feed, file).await?;
        let position = feed.lineage.position(start);

        let executed = server.in_time(binlog::executed(connection)).await?;
        let gtids = Gtids::parse(self.gtids.as_deref().unwrap_or_default())?;
        match &executed {
            Some(executed) if self.gtids.is_none() && !executed.is_empty() => {
                return Err(self.refuse("the server has GTIDs, and the position has none"));
            }
            Some(executed) if !executed.contains_all(&gtids) => {
                return Err(self.refuse("the server lacks some of the position's GTIDs"));
            }
            _ if inside.flatten().is_some_and(|next| gtids.contains(&next)) => {
                return Err(self.refuse("its GTIDs are those of another place"));
            }
            _ => {}
        }

        let looking = async {
            settle(feed, connection).await?;
            describe(connection, &feed.database, None).await
        };
        let described = server.in_time(looking).await?;
        let mut lookout = Lookout::new(position);
        lookout.advance(feed, feed.end(connection).await?).await?;
        if lookout.saw_redefined(|name| demand.tables.matches(&server.name_of(name))) {
            return Err(self.refuse("a captured table was created, altered or dropped since then"));
        }
        let created = binlog::created(&server.address, file).await?;
        let anchor = Anchor {
            position,
            file: Some((file.number, created)),
            gtids,
            has_gtids: executed.is_some(),
            by_gtid_until: None,
        };
        let sent = Sent {
            log: position.log,
            events: self.events,
            rows: self.rows,
        };
        let is_inside = start.offset < self.offset || feed.dialect.is_mariadb;
        Ok((
            anchor,
            described,
            if is_inside { sent } else { Sent::default() },
        ))
    }

    /// The last place between transactions that is not past the offset, and the GTID of the
    /// transaction there. MySQL's begin with their GTID, an event before the one that says BEGIN.
    async fn search(
        &self,
        feed: &Feed,
        file: &File,
    ) -> Result<(Coordinates, Option<Option<Gtid>>)> {
        let at = |offset| Coordinates {
            file: file.number,
            offset,
        };
        let (goal, mut open) = (at(self.offset), None);
        let mut binlog = feed.read(Start::At(at(FIRST_OFFSET)), false);
        loop {
            for item in binlog.next().await? {
                match item {
                    Item::Begin(it) if it.start < goal => open = Some(it),
                    Item::Begin(it) => return Ok((goal, Some(it.gtid))),
                    Item::End(end)
                        if end > goal
                            && let Some(it) = &open =>
                    {
                        return Ok((it.start, Some(it.gtid.clone())));
                    }
                    Item::End(end) | Item::Idle(end) if end >= goal => return Ok((goal, None)),
                    _ => {}
                }
            }
        }
    }

    fn refuse(&self, why: &str) -> Error {
        Error::stop(format!("cannot go on from {:.200}:{}", self.file, self.offset))
            .because(why)
            .help("let the earlier reader catch up on this server and give its latest position, or reset the position for a new copy")
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Sent>("1/rare-entries", "/mysql/sent_by_another");

    let sample = include_str!("../../../tests/stored/1/rare-entries.json");
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let stored = &sample["mysql"]["source.handover"];
    let opened = Handover::deserialize(stored).unwrap();
    assert_eq!(opened.file, "binlog.000001");
    assert_eq!(opened.gtids.as_deref(), stored["gtids"].as_str());
    assert_eq!((opened.offset, opened.events, opened.rows), (2611985, 2, 5));
}
