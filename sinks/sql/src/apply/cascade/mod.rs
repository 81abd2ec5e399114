//! Does what a foreign key did at the source without a trace in its log.
//!
//! A [`Cause`] says "the rows with these values go", or "get those". It is turned into the changes
//! that the source would have logged, which are then applied like any others. So folding, histories
//! and the target's own foreign keys need know nothing of it.
//!
//! Which rows those are depends on all changes before it, and a query for each cause would be slow.
//! So a whole stretch is played through in memory (`rehearsal`). That shows which rows it must know,
//! they are read with one query for each foreign key (`lookup`), and it is played again, until
//! nothing is missing. Each round reaches one level deeper.
//!
//! Where the rows cannot be told, nothing is committed, and the tables are replaced by a copy.

mod cause;
mod doubt;
mod logbook;
mod lookup;
mod reader;
mod rehearsal;
mod rows;
mod spelling;
mod web;

use rowtide_model::{Arena, Error, Result, lock};

pub use self::cause::CauseEncoder;
use self::doubt::{Doubt, replace};
use self::lookup::{Found, Reading};
use self::rehearsal::{Rehearsed, rehearse};
pub use self::web::{Member, Web};
use super::Tables;
use super::frame::{self, Change};
use super::transaction::Transactions;

const SHORTEST_STRETCH: usize = 16;

pub struct Cascader {
    /// How many changes are rehearsed together. It follows how many rows they have lately taken along.
    pub pace: usize,
}

impl Default for Cascader {
    fn default() -> Self {
        Self { pace: 1 << 15 }
    }
}

impl Cascader {
    /// Applies the first of `changes`, which is a cause, and some that follow. Says how many in all.
    /// Every earlier change is in the target.
    pub async fn apply(
        &mut self,
        transactions: &mut Transactions,
        changes: &[Change<'_>],
        tables: &Tables,
    ) -> Result<usize> {
        let web = lock(&transactions.tenure.web).clone();
        let web = web.ok_or_else(|| Error::look_again("the tables were altered"))?;
        // What follows the last cause is of no concern, except for its parent's own change.
        let last = changes.iter().rposition(|change| change.head.cascade);
        let mut changes = &changes[..changes.len().min(last.unwrap_or(0) + 2)];
        loop {
            let mut found = Found::default();
            let Some(rehearsed) = settle(transactions, &web, changes, &mut found).await? else {
                if changes.len() == 1 {
                    return Box::pin(self.in_pages(transactions, &web, changes))
                        .await
                        .map(|()| 1);
                }
                changes = &changes[..changes.len() / 2];
                self.pace = changes.len().max(SHORTEST_STRETCH);
                continue;
            };
            if rehearsed.taken < changes.len() {
                self.pace = (2 * rehearsed.taken).max(SHORTEST_STRETCH);
            } else if found.has_room_for_as_much_again() {
                self.pace = self.pace.max(2 * changes.len());
            }
            drop(found);
            write(transactions, &web, &rehearsed.changes, tables).await?;
            return Ok(rehearsed.taken);
        }
    }

    /// For one cause whose rows do not fit in memory. Each page's rows no longer match afterwards,
    /// and give rise to causes of their own.
    async fn in_pages(
        &mut self,
        transactions: &mut Transactions,
        web: &Web,
        cause: &[Change<'_>],
    ) -> Result<()> {
        // A row goes before its children here, which a foreign key of the target may not allow.
        let tied = web.bounds().filter(|table| table.ties.is_some());
        transactions.tenure.untie(tied.map(|table| &**table))?;
        let (pace, none) = (self.pace, Tables::new());
        self.pace = Self::default().pace;
        loop {
            let mut found = Found::page();
            let page = settle(transactions, web, cause, &mut found).await?;
            let page = page.expect("a page is cut short, and never overflows");
            let has_more = found.has_more;
            drop(found);
            write(transactions, web, &page.changes, &none).await?;
            let sequels = Vec::from_iter(frame::changes(&page.sequels));
            let mut rest = &sequels[..];
            while !rest.is_empty() {
                let stretch = &rest[..rest.len().min(self.pace)];
                rest = &rest[self.apply(transactions, stretch, &none).await?..];
            }
            if !has_more {
                self.pace = pace;
                return Ok(());
            }
        }
    }
}

/// Rehearses until nothing is missing. `None` if what is needed does not fit in memory.
async fn settle(
    transactions: &mut Transactions,
    web: &Web,
    changes: &[Change<'_>],
    found: &mut Found,
) -> Result<Option<Rehearsed>> {
    let (tenure, mut arena) = (transactions.tenure.clone(), Arena::new());
    loop {
        arena.reset();
        let rehearsed = rehearse(&*tenure.dialect, web, changes, found, &arena)?;
        let doubt = match (rehearsed.wants.is_empty(), &rehearsed.doubt) {
            (true, None) => return Ok(Some(rehearsed)),
            (true, Some(doubt)) => doubt.clone(),
            (false, _) => match found.read(transactions, web, rehearsed.wants).await? {
                Reading::Done => continue,
                Reading::TooMuch => return Ok(None),
                Reading::Unreadable(member) => Doubt::unreadable(web, member),
            },
        };
        return Err(replace(transactions, web, doubt).await?);
    }
}

async fn write(
    transactions: &mut Transactions,
    web: &Web,
    framed: &[u8],
    others: &Tables,
) -> Result<()> {
    let changes = Vec::from_iter(frame::changes(framed));
    let runs = changes.chunk_by(|left, right| left.head.table == right.head.table);
    let mut tables = Tables::new();
    for number in runs.map(|run| run[0].head.table) {
        let table = || others.get(&number).or_else(|| web.bound(number)).cloned();
        (tables.entry(number)).or_insert_with(|| table().expect("a change names a bound table"));
    }
    match changes.is_empty() {
        true => Ok(()),
        false => transactions.apply(&changes, &tables, None).await,
    }
}
