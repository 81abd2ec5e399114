//! Seeded random writes, and the journal of what was written.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

use super::{Row, Source, Table, Write};

/// Ids are drawn from below this, so new and moved rows land among the old ones.
const IDS: i64 = 1 << 30;

/// What one write left under an id.
#[derive(Clone, Copy, Debug)]
pub(super) struct Version {
    pub stamp: i64,
    pub gone: bool,
}

/// An id is never used again once its row is gone, so it has at most one delete.
#[derive(Default)]
pub(super) struct Journal {
    pub versions: HashMap<i64, Vec<Version>>,
    /// Writes with a later stamp came after the copy began, so each must arrive as a change.
    pub followed_after: Option<i64>,
    live: Vec<i64>,
}

pub(super) struct Load {
    pub journals: BTreeMap<Table, Journal>,
    random: Rng,
    stamp: i64,
}

impl Load {
    pub fn new(seed: u64) -> Self {
        Self {
            journals: BTreeMap::new(),
            random: Rng::with_seed(seed),
            stamp: 0,
        }
    }

    pub fn add_table(&mut self, source: &impl Source, table: Table, rows: usize) {
        source.create_table(table);
        self.journals.insert(table, Journal::default());
        let inserts: Vec<_> = (0..rows)
            .map(|_| (table, Write::Insert(self.new_row(table))))
            .collect();
        source.apply(&inserts);
    }

    /// Takes note that the sink follows every table from now on.
    pub fn follow(&mut self) {
        for journal in self.journals.values_mut() {
            journal.followed_after.get_or_insert(self.stamp);
        }
    }

    /// How many events tell of all writes so far, where a new key takes a delete and a create.
    pub fn events(&self) -> usize {
        let rows = self.journals.values().flat_map(|it| it.versions.values());
        rows.map(Vec::len).sum()
    }

    /// Commits one transaction of `size` random writes, or of a random few.
    pub fn transact<S: Source>(&mut self, source: &S, size: Option<usize>) {
        let size = size.unwrap_or_else(|| self.random.usize(1..=6));
        let tables: Vec<_> = self.journals.keys().copied().collect();
        let writes: Vec<_> = (0..size)
            .map(|_| {
                let table = tables[self.random.usize(..tables.len())];
                (table, self.write(table, S::DELETES))
            })
            .collect();
        source.apply(&writes);
    }

    fn write(&mut self, table: Table, deletes: bool) -> Write {
        let live = self.journals[&table].live.len();
        let kind = self.random.u8(..if deletes { 10 } else { 7 });
        if kind < 2 || live == 0 {
            return Write::Insert(self.new_row(table));
        }
        // Half of the writes hit a few hot rows, so that their order is put to the test.
        let among = if self.random.bool() {
            live.min(8)
        } else {
            live
        };
        let index = self.random.usize(..among);
        let gone = kind >= 7;
        self.stamp += 1;
        let (stamp, journal) = (self.stamp, self.journal(table));
        let id = match gone {
            true => journal.live.swap_remove(index),
            false => journal.live[index],
        };
        let versions = journal.versions.entry(id).or_default();
        versions.push(Version { stamp, gone });
        match kind {
            9 => Write::Update(id, self.new_row(table)),
            _ if gone => Write::Delete(id),
            _ => Write::Update(id, Row { id, stamp }),
        }
    }

    fn new_row(&mut self, table: Table) -> Row {
        let id = std::iter::repeat_with(|| self.random.i64(0..IDS))
            .find(|id| !self.journals[&table].versions.contains_key(id))
            .expect("the ids do not run out");
        self.stamp += 1;
        let (stamp, journal) = (self.stamp, self.journal(table));
        let first = Version { stamp, gone: false };
        journal.versions.insert(id, vec![first]);
        journal.live.push(id);
        Row { id, stamp }
    }

    fn journal(&mut self, table: Table) -> &mut Journal {
        self.journals.get_mut(&table).expect("no such table")
    }
}
