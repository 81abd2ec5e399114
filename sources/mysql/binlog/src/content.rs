//! What a transaction holds of our database, and which of that was rolled back.
//!
//! The log has rolled-back rows if their transaction also did what cannot be undone, such as a
//! write to MyISAM. The rows of that write are logged apart, as a transaction of their own, so a
//! rollback voids every row in its range. It voids no statement, which may be that very write.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use rowtide_model::Result;

use crate::{Item, damaged};

/// The ranges of a transaction's items that were rolled back, by ordinal and in order.
#[derive(Clone, Default)]
pub(crate) struct Undone(Vec<Range<u64>>);

impl Undone {
    fn add(&mut self, range: Range<u64>) {
        let earlier = self.0.partition_point(|old| old.start < range.start);
        self.0.truncate(earlier);
        match self.0.last_mut() {
            Some(last) if last.end >= range.start => last.end = range.end,
            _ if range.is_empty() => {}
            _ => self.0.push(range),
        }
    }

    pub fn keeps(&self, ordinal: u64, item: &Item) -> bool {
        let at = self.0.partition_point(|range| range.end <= ordinal);
        !(matches!(item, Item::Rows(_)) && self.0.get(at).is_some_and(|r| r.start <= ordinal))
    }
}

#[derive(Default)]
pub(crate) struct Content {
    /// All items, or none once they were too many.
    items: Vec<Item>,
    pub count: u64,
    pub bytes: usize,
    pub has_statements: bool,
    pub undone: Undone,
    /// By the name's hash: the log does not say when one is released, and there may be millions.
    savepoints: HashMap<u64, u64, RandomState>,
}

impl Content {
    pub fn add(&mut self, item: Item, most_bytes: usize) {
        self.has_statements |= matches!(item, Item::Statement(_));
        self.bytes = self.bytes.saturating_add(item.weight());
        match self.bytes <= most_bytes {
            true => self.items.push(item),
            false => self.let_go(),
        }
        self.count += 1;
    }

    pub fn let_go(&mut self) {
        self.items = Vec::new();
    }

    pub fn is_held(&self) -> bool {
        self.items.len() as u64 == self.count
    }

    pub fn set_savepoint(&mut self, name: &str) {
        let name = self.savepoints.hasher().hash_one(name);
        self.savepoints.insert(name, self.count);
    }

    pub fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let name = self.savepoints.hasher().hash_one(name);
        let start = self.savepoints.get(&name);
        let start = start.ok_or_else(|| damaged("a rollback names an unknown savepoint"))?;
        self.undone.add(*start..self.count);
        Ok(())
    }

    pub fn roll_back(&mut self) {
        self.undone.add(0..self.count);
    }

    /// The held items that were not rolled back.
    pub fn into_items(self) -> impl Iterator<Item = Item> {
        let undone = self.undone;
        let keep = move |(ordinal, item)| undone.keeps(ordinal, &item).then_some(item);
        (0..).zip(self.items).filter_map(keep)
    }
}
