//! Holds updates and deletes back, to apply many of them in the order of their keys.
//!
//! Scattered over a large table, each costs the database a page that it must read and write. Sorted,
//! they share pages. New rows go in at once, since holding them would gain nothing.
//!
//! Invariant: the changes to one key keep their order, because a key that has a change waiting has
//! all its later ones waiting too. Across keys the order changes, which no reader sees before the
//! commit. It can make rows clash over a second unique index; the next attempt then does not sort.

use std::collections::HashSet;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::frame::{self, Change, Head, Kind};
use super::writer::STRETCH_BYTES;
use super::{Bound, Tables};
use crate::dialect::{Form, Place};

/// With the index of its changes, about 40 MB.
const MOST_BYTES: usize = 32 << 20;
const MOST_CHANGES: usize = 220_000;

#[derive(Default)]
pub struct Backlog {
    tables: Tables,
    forms: FxHashMap<Place, (u32, Form)>,
    chunks: Vec<Vec<u8>>,
    bytes: usize,
    entries: Vec<Entry>,
    /// Hashes. Two keys that share one only wait together.
    keys: FxHashSet<u64>,
}

/// The fields are in the order in which entries sort.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    table: u32,
    /// How its key's cells begin. For whole numbers that is their order.
    prefix: [u8; 12],
    chunk: u32,
    offset: u32,
}

fn may_wait(table: &Bound) -> bool {
    !table.key.is_empty()
        && table.exact_key
        && table.ties.is_none()
        && table.layout.valid_to.is_none()
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES || self.entries.len() >= MOST_CHANGES
    }

    /// Whether each change is about one key, which is spelt as in the changes that wait.
    pub fn admits(&self, changes: &[Change<'_>], tables: &Tables) -> bool {
        changes
            .chunk_by(|left, right| left.head.table == right.head.table)
            .all(|run| {
                let (first, table) = (run[0].head, &tables[&run[0].head.table]);
                let waiting = self.forms.get(&table.layout.place);
                let is_simple = |change: &Change<'_>| {
                    change.head.kind != Kind::Truncate
                        && (change.head.kind == Kind::Delete || !change.has_old())
                };
                waiting.is_none_or(|waiting| *waiting == (first.table, first.form))
                    && (!may_wait(table) || run.iter().all(is_simple))
            })
    }

    /// Keeps what can wait, and returns the rest.
    pub fn sift<'a>(
        &mut self,
        changes: &[Change<'a>],
        tables: &Tables,
        unsorted: &HashSet<Place>,
    ) -> Vec<Change<'a>> {
        let (mut urgent, mut chunk, mut key) = (Vec::new(), Vec::new(), Vec::new());
        for run in changes.chunk_by(|left, right| left.head.table == right.head.table) {
            let (
                Head {
                    table: number,
                    form,
                    ..
                },
                before,
            ) = (run[0].head, self.entries.len());
            let table = &tables[&number];
            let is_waiting = self.tables.contains_key(&number);
            if !is_waiting && (!may_wait(table) || unsorted.contains(&table.layout.place)) {
                urgent.extend_from_slice(run);
                continue;
            }
            for change in run {
                let row = if change.has_old() {
                    change.old
                } else {
                    change.new
                };
                key.clear();
                row.pick(&table.key)
                    .for_each(|cell| key.extend_from_slice(cell));
                let hash = FxBuildHasher.hash_one((number, &key));
                if change.head.kind == Kind::Insert && !self.keys.contains(&hash) {
                    urgent.push(*change);
                    continue;
                }
                self.keys.insert(hash);
                let prefix = std::array::from_fn(|index| key.get(index).copied().unwrap_or(0));
                self.entries.push(Entry {
                    table: number,
                    prefix,
                    chunk: self.chunks.len() as u32,
                    offset: chunk.len() as u32,
                });
                change.write(&mut chunk);
            }
            if !is_waiting && self.entries.len() > before {
                self.tables.insert(number, table.clone());
                self.forms
                    .insert(table.layout.place.clone(), (number, form));
            }
        }
        if !chunk.is_empty() {
            chunk.shrink_to_fit();
            self.bytes += chunk.len();
            self.chunks.push(chunk);
        }
        urgent
    }

    pub fn sort(&mut self) {
        self.keys = FxHashSet::default();
        self.entries.sort_unstable();
    }

    pub fn stretches(&self) -> impl Iterator<Item = Vec<Change<'_>>> {
        let at = |entry: &Entry| {
            frame::changes(&self.chunks[entry.chunk as usize][entry.offset as usize..]).next()
        };
        let mut changes = self.entries.iter().filter_map(at);
        std::iter::from_fn(move || {
            let (mut stretch, mut bytes) = (Vec::new(), 0);
            while bytes < STRETCH_BYTES
                && let Some(change) = changes.next()
            {
                bytes += Head::BYTES + change.head.new + change.head.old;
                stretch.push(change);
            }
            Some(stretch).filter(|stretch| !stretch.is_empty())
        })
    }

    pub fn tables_of(&self, stretch: &[Change<'_>]) -> Tables {
        let runs = stretch.chunk_by(|left, right| left.head.table == right.head.table);
        runs.map(|run| (run[0].head.table, self.tables[&run[0].head.table].clone()))
            .collect()
    }
}
