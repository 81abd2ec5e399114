//! Sends changes in their collections' columns.
//!
//! A change that calls for more columns ends the attempt. What came before it is committed where
//! that is possible, so that it does not repeat. Nothing more is sent, and the changes that are
//! waiting are searched for other new fields, so that one new start serves them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::source::{Flow, Outbox, Pace, Rows, Stale, Window};
use rowtide_model::{Entries, Position, Record, Result, TableName, async_trait};
use rustc_hash::FxHashMap;

use super::catalog::{self, Catalog, Scratch, Version};
use super::copy::Sample;

/// How far into a backlog new fields are looked for.
const SEARCH: Duration = Duration::from_millis(500);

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
    outgrown: Option<Outgrown>,
}

struct Outgrown {
    /// Of the version.
    address: usize,
    sample: Sample,
    until: Instant,
    /// Whether what was sent before is yet to be committed.
    commits: bool,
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
            outgrown: None,
        }
    }

    /// Fails if a version was outgrown.
    fn may_go_on(&self) -> Result<()> {
        self.outgrown.as_ref().map_or(Ok(()), |it| {
            Err((self.catalog).defer(&self.versions[&it.address], &it.sample.documents()))
        })
    }
}

#[async_trait]
impl Rows for TypedOutbox<'_> {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        let (catalog, address) = (self.catalog, Arc::as_ptr(record.shape).addr());
        let version =
            (self.versions.entry(address)).or_insert_with(|| catalog.version(record.shape));
        if let Some(it) = &mut self.outgrown {
            if it.address == address
                && it
                    .sample
                    .consider(record, version, &mut self.scratch)
                    .is_err()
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
        if catalog.is_temporary {
            *version = catalog.advance(version, &catalog::documents(record))?;
            return Ok(false);
        }
        // Shards may have several events at one position.
        let may_split = !catalog.keeps_transactions && record.origin.position > self.reached;
        self.outgrown = Some(Outgrown {
            address,
            sample: Sample::default(),
            until: Instant::now() + SEARCH,
            commits: self.is_between || may_split,
        });
        Ok(false)
    }

    async fn make_room(&mut self) -> Result<()> {
        match self
            .outgrown
            .as_mut()
            .map(|it| std::mem::take(&mut it.commits))
        {
            Some(true) => self.out.commit(self.reached).await,
            Some(false) => Ok(()),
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
        let is_searching = |it: &Outgrown| pace == Pace::Behind && Instant::now() < it.until;
        if self.outgrown.as_ref().is_some_and(is_searching) {
            return Ok(Flow::Continue);
        }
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
