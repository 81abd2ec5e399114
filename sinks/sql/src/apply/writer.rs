//! Gathers a lane's batches into stretches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_model::sink::{Appetite, Lane, Writer};
use rowtide_model::{Entries, Result, async_trait, lock};

use super::Tables;
use super::backlog::Backlog;
use super::cascade::Cascader;
use super::frame::{self, Change, Kind};
use super::transaction::Transactions;
use crate::dialect::Session;
use crate::lease::Tenure;
use crate::state::{Writes, entry_writes};

/// A commit empties the backlog, and starting a COPY costs Postgres as much as a thousand rows.
pub const APPETITE: Appetite = Appetite {
    bulk_commit: Duration::from_secs(5),
    queue_bytes: 4 << 20,
};

pub struct TableWriter {
    transactions: Transactions,
    pending: Vec<Vec<u8>>,
    pending_bytes: usize,
    /// At most half the runtime's queue, so that the next stretch is read while this one is applied.
    stretch_bytes: usize,
    backlog: Backlog,
    cascader: Cascader,
}

impl TableWriter {
    pub fn new(tenure: Arc<Tenure>, lane: Lane, session: Box<dyn Session>) -> Self {
        Self {
            transactions: Transactions::new(tenure, lane, session),
            pending: Vec::new(),
            pending_bytes: 0,
            stretch_bytes: if lane == Lane::Stream {
                APPETITE.queue_bytes / 2
            } else {
                1 << 20
            },
            backlog: Backlog::default(),
            cascader: Cascader::default(),
        }
    }

    /// Takes care of what is pending. With `last` nothing is left waiting, and a commit can follow.
    async fn flush(&mut self, last: Option<&Writes>) -> Result<()> {
        let batches = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let changes = Vec::from_iter(batches.iter().flat_map(|batch| frame::changes(batch)));
        let mut rest = &changes[..];
        loop {
            while rest.first().is_some_and(|change| change.head.cascade) {
                rest = &rest[Box::pin(self.cascade(rest)).await?..];
            }
            let (stretch, tables) = self.next_stretch(&mut rest, false);
            let last = last.filter(|_| rest.is_empty());
            let is_all = last.is_some() && self.backlog.is_empty();
            if is_all || !self.backlog.admits(stretch, &tables) {
                self.drain().await?;
                self.transactions.apply(stretch, &tables, last).await?;
            } else {
                let urgent = {
                    let unsorted = lock(&self.transactions.tenure.setbacks.unsorted);
                    self.backlog.sift(stretch, &tables, &unsorted)
                };
                if !urgent.is_empty() {
                    self.transactions.apply(&urgent, &tables, None).await?;
                }
                while self.backlog.is_overfull() {
                    self.serve().await?;
                }
                if last.is_some() {
                    self.drain().await?;
                    self.transactions.apply(&[], &Tables::new(), last).await?;
                }
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    /// Says how many of `changes` it has applied.
    async fn cascade(&mut self, changes: &[Change<'_>]) -> Result<usize> {
        self.drain().await?;
        let mut ahead = &changes[..changes.len().min(self.cascader.pace)];
        let (stretch, tables) = self.next_stretch(&mut ahead, true);
        (self
            .cascader
            .apply(&mut self.transactions, stretch, &tables))
        .await
    }

    async fn serve(&mut self) -> Result<()> {
        let helping = self.backlog.take_helping();
        let changes = Vec::from_iter(frame::changes(&helping));
        let runs = changes.chunk_by(|left, right| left.head.table == right.head.table);
        let tables = Tables::from_iter(runs.map(|run| {
            (
                run[0].head.table,
                self.backlog.tables[&run[0].head.table].clone(),
            )
        }));
        self.transactions.apply(&changes, &tables, None).await
    }

    async fn drain(&mut self) -> Result<()> {
        while !self.backlog.is_empty() {
            self.serve().await?;
        }
        self.backlog = Backlog::default();
        Ok(())
    }

    /// Takes changes for as long as all those of one table have the same cells for the same values.
    fn next_stretch<'c, 'a>(
        &self,
        rest: &mut &'c [Change<'a>],
        with_cascades: bool,
    ) -> (&'c [Change<'a>], Tables) {
        let bound = lock(&self.transactions.tenure.bound);
        let (mut tables, mut layouts, mut previous) = (Tables::new(), HashMap::new(), None);
        let fits = |change: &&Change<'_>| {
            let layout = (change.head.table, change.head.form);
            if change.head.cascade && !with_cascades {
                return false;
            } else if previous.replace(layout) == Some(layout) {
                return true;
            }
            let table = &bound[&layout.0];
            let fits = *layouts.entry(&table.layout.place).or_insert(layout) == layout;
            if fits {
                tables.entry(layout.0).or_insert_with(|| table.clone());
            }
            fits
        };
        let stretch;
        (stretch, *rest) = rest.split_at(rest.iter().take_while(fits).count());
        (stretch, tables)
    }

    /// Passes a batch of a first copy straight on, if it has rows of just one table.
    async fn pour(&mut self, batch: &[u8]) -> Result<bool> {
        let Some(first) = frame::changes(batch).next().map(|change| change.head) else {
            return Ok(false);
        };
        let table = lock(&self.transactions.tenure.bound)[&first.table].clone();
        if !table.loading {
            return Ok(false);
        }
        let changes = Vec::from_iter(frame::changes(batch));
        let is_plain = |Change { head, .. }: &Change<'_>| {
            (head.table, head.form, head.kind, head.holes)
                == (first.table, first.form, Kind::Insert, false)
        };
        if !changes.iter().all(is_plain) {
            return Ok(false);
        }
        if !self.pending.is_empty() {
            self.flush(None).await?;
        }
        self.transactions
            .pour(&table, &changes)
            .await
            .map(|()| true)
    }
}

#[async_trait]
impl Writer for TableWriter {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        if self.pour(&batch).await? {
            return Ok(());
        }
        self.pending_bytes += batch.len();
        self.pending.push(batch);
        match self.pending_bytes < self.stretch_bytes {
            true => Ok(()),
            false => self.flush(None).await,
        }
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        self.flush(Some(&entry_writes(entries))).await?;
        self.transactions.commit().await
    }
}
