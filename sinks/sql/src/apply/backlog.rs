//! Holds updates and deletes back, and hands them out in the order of their keys, as a lift serves floors.
//!
//! Scattered over a large table, each costs the database a page that it must read and write. Sorted,
//! they share pages. New rows go in at once, since holding them would gain nothing.
//!
//! Invariant: the changes to one key keep their order, because a key that has a change waiting has
//! all its later ones waiting too. Across keys the order changes, which no reader sees before the
//! commit. It can make rows clash over a second unique index; the next attempt then does not sort.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frame::{Change, Kind};
use super::{Bound, Tables};
use crate::dialect::{Form, Place};

const MOST_BYTES: usize = 22 << 20;
/// What a change costs in memory besides its own bytes.
const OVERHEAD: usize = 72;
/// The pages that a helping's deletes have read should still be cached for its updates.
const HELPING_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Backlog {
    pub tables: Tables,
    forms: FxHashMap<Place, (u32, Form)>,
    /// By row, and then by arrival.
    changes: BTreeMap<(Floor, u64), Box<[u8]>>,
    arrivals: u64,
    bytes: usize,
    /// Where the next helping starts.
    cursor: Floor,
}

/// Stands for a row. Two rows that have the same only wait together.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Floor {
    /// The table's number and how its key's cells begin. For whole numbers that is their order.
    start: [u64; 2],
    hash: u32,
}

impl Floor {
    fn of(change: &Change<'_>, table: &Bound, key: &mut Vec<u8>) -> Self {
        let row = if change.has_old() {
            change.old
        } else {
            change.new
        };
        key.clear();
        key.extend_from_slice(&table.number.to_be_bytes());
        row.pick(&table.key)
            .for_each(|cell| key.extend_from_slice(cell));
        key.resize(key.len().max(16), 0);
        let words = key.as_chunks().0;
        Self {
            start: [words[0], words[1]].map(u64::from_be_bytes),
            hash: FxBuildHasher.hash_one(&key) as u32,
        }
    }
}

fn may_wait(table: &Bound) -> bool {
    !table.key.is_empty()
        && table.exact_key
        && table.insert_mode == crate::InsertMode::Upsert
        && table.ties.is_none()
        && table.layout.valid_to.is_none()
}

impl Backlog {
    pub fn is_overfull(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether each change is about one key, which is spelt as in the changes that wait.
    pub fn admits(&self, changes: &[Change<'_>], tables: &Tables) -> bool {
        changes
            .chunk_by(|left, right| left.head.table == right.head.table)
            .all(|run| {
                let (first, table) = (run[0].head, &tables[&run[0].head.table]);
                let waiting = self.forms.get(&table.layout.place);
                let is_simple = |change: &Change<'_>| match change.head.kind {
                    Kind::Truncate => false,
                    Kind::Update => !change.has_old(),
                    Kind::Insert | Kind::Delete => true,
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
        let (mut urgent, mut key) = (Vec::new(), Vec::new());
        for run in changes.chunk_by(|left, right| left.head.table == right.head.table) {
            let table = &tables[&run[0].head.table];
            if !self.forms.contains_key(&table.layout.place) {
                let only_inserts = run.iter().all(|change| change.head.kind == Kind::Insert);
                if only_inserts || !may_wait(table) || unsorted.contains(&table.layout.place) {
                    urgent.extend_from_slice(run);
                    continue;
                }
                self.tables.insert(table.number, table.clone());
                self.forms
                    .insert(table.layout.place.clone(), (table.number, run[0].head.form));
            }
            for change in run {
                let floor = Floor::of(change, table, &mut key);
                let has_company = || {
                    self.changes
                        .range((floor, 0)..)
                        .next()
                        .is_some_and(|((next, _), _)| *next == floor)
                };
                if change.head.kind == Kind::Insert && !has_company() {
                    urgent.push(*change);
                    continue;
                }
                let bytes = change.to_bytes();
                (self.arrivals, self.bytes) =
                    (self.arrivals + 1, self.bytes + bytes.len() + OVERHEAD);
                self.changes.insert((floor, self.arrivals), bytes);
            }
        }
        urgent
    }

    /// The next changes from the cursor on, framed as in a batch. At the end it starts over.
    pub fn take_helping(&mut self) -> Vec<u8> {
        let mut helping = Vec::with_capacity(HELPING_BYTES + HELPING_BYTES / 16);
        let mut onward = self.changes.extract_if((self.cursor, 0).., |_, _| true);
        self.cursor = Floor::default();
        while helping.len() < HELPING_BYTES
            && let Some(((floor, _), bytes)) = onward.next()
        {
            helping.extend_from_slice(&bytes);
            self.bytes -= bytes.len() + OVERHEAD;
            self.cursor = if helping.len() < HELPING_BYTES {
                Floor::default()
            } else {
                floor
            };
        }
        helping
    }
}
