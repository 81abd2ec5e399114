//! Cursors that a person has set, such as those of another program that has polled so far.
//!
//! Each waits in an entry until the next start, which knows the tables. It then becomes its table's
//! mark, in the commit that removes the entry. The rows behind it count as sent, so no copy reads them.

use rowtide_model::{Checkpoint, Entries, Result, lock};
use serde::Deserialize;

use crate::cursor::{Cursor, Mark};
use crate::database::{Cell, Session};
use crate::horizon::{Horizon, highest};
use crate::poller::Poller;
use crate::selection::is_named;
use crate::table::Polled;
use crate::time;

/// A table's name follows, in any spelling of `table.whitelist`.
const PREFIX: &str = "source.chosen.";

/// With neither member, it stands before all rows.
#[derive(Deserialize)]
struct Chosen {
    /// Microseconds since 1970, in UTC and on the wall clock.
    time: Option<[i64; 2]>,
    number: Option<i64>,
}

pub async fn adopt<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    checkpoint: &Checkpoint,
) -> Result<Entries> {
    let (mut all, mut entries) = (checkpoint.under::<Chosen>(PREFIX)?, Entries::default());
    let tables = lock(&poller.tables).clone();
    // The fullest name of a table comes last, and so counts.
    all.sort_by_key(|(spelling, _)| spelling.len());
    for (spelling, chosen) in all {
        entries.remove([PREFIX, spelling].concat());
        let mut named = tables.iter();
        let found = named.find(|(name, _)| is_named(spelling, name));
        let Some(((name, table), cursor)) = found.and_then(|it| Some((it, it.1.cursor.as_ref()?)))
        else {
            tracing::warn!("the offset for {spelling} is dropped, since no such table is polled");
            continue;
        };
        let mark = chosen.mark(session, table, cursor).await?;
        let mut horizon = Horizon::new(poller, session, false);
        let progress = horizon.resume(table, cursor, mark).await?;
        entries.merge(poller.record(name, &progress));
    }
    Ok(entries)
}

impl Chosen {
    async fn mark<S: Session>(
        &self,
        session: &mut S,
        table: &Polled<S>,
        cursor: &Cursor,
    ) -> Result<Mark> {
        let number = self.number.map(|it| Cell::Number(it.to_string()));
        let (true, Some(moment)) = (cursor.is_time, self.time) else {
            return Ok(Mark::from_iter(number.filter(|_| !cursor.is_time)));
        };
        let top = highest(session, table, cursor, &cursor.after(&[])).await?;
        let like = top.and_then(|top| top.into_iter().next());
        let like = like.unwrap_or_else(|| Cell::Text(time::format(0)));
        let cells = [cursor.time_like::<S>(moment, &like)]
            .into_iter()
            .chain(number);
        Ok(cells.take(cursor.named).collect())
    }
}

#[test]
fn opens_what_format_1_stored() {
    let sample = include_str!("../../../tests/stored/1/rare-entries.json");
    let sample: serde_json::Value = serde_json::from_str(sample).unwrap();
    let chosen = Chosen::deserialize(&sample["polling"]["source.chosen.orders"]).unwrap();
    assert_eq!(chosen.time, Some([1799072864492000, 1799076464492000]));
    assert_eq!(chosen.number, Some(200));
}
