//! Sends changes in their collections' columns, and commits new columns before they are used.

use std::sync::Arc;

use rowtide_model::source::{Flow, Outbox, Pace, Rows, Stale, Window};
use rowtide_model::{Entries, Position, Record, Result, TableName, async_trait};
use rustc_hash::FxHashMap;

use super::catalog::{self, Catalog, Scratch, Version};
use super::copy::Sample;

pub struct TypedOutbox<'a> {
    out: &'a mut dyn Outbox,
    catalog: &'a Catalog,
    /// By the address of their plain shapes.
    versions: FxHashMap<usize, Version>,
    scratch: Scratch,
    /// Everything up to here was sent, and nothing after it.
    reached: Position,
    /// Whether that is between two transactions.
    is_between: bool,
    /// What must be committed before the next record.
    due: Option<Entries>,
    /// A version that a transaction has outgrown. Nothing more is sent: the rest of the transaction
    /// is searched for other new fields, so that one new start serves them all.
    outgrown: Option<(usize, Sample)>,
}

impl<'a> TypedOutbox<'a> {
    pub fn new(out: &'a mut dyn Outbox, catalog: &'a Catalog, from: Position) -> Self {
        Self {
            out,
            catalog,
            versions: FxHashMap::default(),
            scratch: Scratch::default(),
            reached: from,
            is_between: from.ordinal == 0,
            due: None,
            outgrown: None,
        }
    }

    /// Fails if a version was outgrown.
    fn may_go_on(&self) -> Result<()> {
        self.outgrown.as_ref().map_or(Ok(()), |(address, sample)| {
            Err((self.catalog).defer(&self.versions[address], &sample.documents()))
        })
    }
}

#[async_trait]
impl Rows for TypedOutbox<'_> {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        let (catalog, address) = (self.catalog, Arc::as_ptr(record.shape).addr());
        let version =
            (self.versions.entry(address)).or_insert_with(|| catalog.version(record.shape));
        if let Some((outgrown, sample)) = &mut self.outgrown {
            if *outgrown == address && sample.consider(record, version, &mut self.scratch).is_err()
            {
                self.may_go_on()?;
            }
            return Ok(true);
        }
        if let Some(taken) = version.offer(record, (catalog, &mut self.scratch), self.out)? {
            if taken {
                (self.reached, self.is_between) = (record.origin.position, false);
            }
            return Ok(taken);
        }
        // Shards may have several events at one position.
        let may_split = !catalog.keeps_transactions && record.origin.position > self.reached;
        if !(self.is_between || may_split || catalog.is_temporary) {
            self.outgrown = Some((address, Sample::default()));
            return self.offer(record);
        }
        let entries;
        (*version, entries) = catalog.advance(version, &catalog::documents(record))?;
        self.due = (!catalog.is_temporary).then_some(entries);
        Ok(false)
    }

    async fn make_room(&mut self) -> Result<()> {
        match self.due.take() {
            Some(entries) => {
                self.out.note(entries);
                self.out.commit(self.reached).await
            }
            None => self.out.make_room().await,
        }
    }
}

#[async_trait]
impl Outbox for TypedOutbox<'_> {
    fn window(&self, table: &TableName) -> Window {
        self.out.window(table)
    }

    async fn boundary(&mut self, position: Position, pace: Pace) -> Result<Flow> {
        self.may_go_on()?;
        (self.reached, self.is_between) = (position, position.ordinal == 0);
        self.out.boundary(position, pace).await
    }

    async fn commit(&mut self, position: Position) -> Result<()> {
        self.may_go_on()?;
        (self.reached, self.is_between) = (position, true);
        self.out.commit(position).await
    }

    fn note(&mut self, entries: Entries) {
        self.out.note(entries);
    }

    fn distrust(&mut self, table: &TableName, stale: Stale) {
        self.out.distrust(table, stale);
    }

    fn superseded(&mut self, table: &TableName) {
        self.out.superseded(table);
    }
}
