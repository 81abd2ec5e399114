//! Where each table stands in the log, and how far the stream may take it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rowtide_model::source::{Absent, Remembered, Resume, Window};
use rowtide_model::{Checkpoint, Position, TableName};

use super::{CohortId, Ledger, Standing, Stream, TableEntry, TableId};

impl Ledger {
    /// The oldest position that some table still needs.
    pub fn floor(&self) -> Position {
        let outboxes = self.stream.outboxes.values().copied();
        outboxes.fold(self.reached(), Position::min)
    }

    /// The position that all tables have reached, but for those that wait for a first copy.
    pub fn reached(&self) -> Position {
        self.stream
            .cohorts
            .values()
            .fold(self.stream.position, |floor, &position| floor.min(position))
    }

    /// The latest position that some table has reached.
    pub fn furthest(&self) -> Position {
        let cohorts = self.stream.cohorts.values().copied();
        cohorts.fold(self.stream.position, Position::max)
    }

    /// What the source must know to go on.
    pub fn resume<'a>(&self, checkpoint: &'a Checkpoint, accept_gap: bool) -> Resume<'a> {
        let followed = self
            .tables
            .values()
            .filter(|table| table.standing != Standing::Left);
        let remember = |table: &TableEntry| Remembered {
            name: table.name.clone(),
            facts: table.facts.clone().into(),
            dropped: table.standing == Standing::Dropped,
        };
        Resume {
            checkpoint,
            position: self.has_started().then(|| self.floor()),
            furthest: self.furthest(),
            tables: followed.map(remember).collect(),
            accept_gap,
        }
    }

    /// Puts every table at the start of a new log.
    pub fn start_at(&mut self, position: Position) {
        self.stream.position = position;
        self.stream.cohorts.clear();
        (self.stream.outboxes.values_mut()).for_each(|start| *start = position);
    }

    /// Takes note that the stream has sent all that the windows admit, up to `position`.
    pub fn advance(&mut self, position: Position) {
        let Stream {
            position: main,
            cohorts,
            ..
        } = &mut self.stream;
        *main = position.min(self.limit.unwrap_or(Position::MAX)).max(*main);
        cohorts.retain(|id, at| {
            let hold = self.holds.get(id);
            *at = position.min(*hold.unwrap_or(&Position::MAX)).max(*at);
            hold.is_some() || at != main
        });
    }

    pub(super) fn position_of(&self, table: &TableEntry) -> Position {
        table
            .cohort
            .and_then(|id| self.stream.cohorts.get(&id))
            .copied()
            .unwrap_or(self.stream.position)
    }

    /// The windows that are open. `absent` is given whether the table is being copied.
    pub fn windows(&self, absent: impl Fn(bool) -> Absent) -> HashMap<TableName, Window> {
        let followed = |table: &&TableEntry| table.standing != Standing::Left && !table.is_fresh();
        let window = |table: &TableEntry| {
            let through = table
                .cohort
                .and_then(|id| self.holds.get(&id))
                .copied()
                .unwrap_or(Position::MAX);
            (
                table.name.clone(),
                Window {
                    after: self.position_of(table),
                    through,
                    absent: absent(table.copy.is_some()),
                },
            )
        };
        self.tables
            .values()
            .filter(followed)
            .map(window)
            .filter(|(_, window)| window.after < window.through)
            .collect()
    }

    /// What belongs to no table has the stream's own position, which never goes back.
    pub fn window_of_asides(&self) -> Window {
        Window {
            after: self.stream.position,
            through: self.limit.unwrap_or(Position::MAX),
            absent: Absent::Never,
        }
    }

    /// Keeps that position where it is too, as [`Ledger::hold`] does for tables.
    pub fn hold_asides(&mut self) {
        self.limit = Some(self.stream.position);
    }

    /// Tables remember dissolved cohorts, so a number must not be used twice while one does.
    pub(super) fn unused_cohort(&self) -> CohortId {
        let used = self
            .tables
            .values()
            .filter_map(|table| table.cohort)
            .chain(self.stream.cohorts.keys().copied());
        used.max().unwrap_or(0) + 1
    }

    /// Keeps `tables` where they are, until [`Ledger::hold_at`] or [`Ledger::release`].
    pub fn hold(&mut self, tables: &[TableId]) {
        let first = self.unused_cohort();
        let mut cohorts = BTreeMap::new();
        for &id in tables {
            let next = first + cohorts.len() as u64;
            let cohort = *cohorts
                .entry(self.position_of(&self.tables[&id]))
                .or_insert(next);
            self.update(id, |table| table.cohort = Some(cohort));
        }
        self.holds = cohorts
            .into_iter()
            .map(|(position, cohort)| (cohort, position))
            .collect();
        self.stream.cohorts.extend(&self.holds);
        let peopled: BTreeSet<_> = self
            .tables
            .values()
            .filter_map(|table| table.cohort)
            .collect();
        self.stream.cohorts.retain(|id, _| peopled.contains(id));
    }

    /// Whether any of the held tables has changes to stream.
    pub fn holds_followed(&self) -> bool {
        let is_held =
            |table: &TableEntry| table.cohort.is_some_and(|id| self.holds.contains_key(&id));
        (self.tables.values()).any(|table| is_held(table) && !table.is_fresh())
    }

    /// Lets the held tables stream up to a snapshot's position.
    pub fn hold_at(&mut self, snapshot: Position) {
        let limits = self.holds.values_mut().chain(&mut self.limit);
        limits.for_each(|limit| *limit = snapshot);
    }

    /// Puts the held tables at the snapshot. Those that were followed must have streamed up to it.
    pub fn reach_hold(&mut self) {
        self.stream.cohorts.extend(&self.holds);
    }

    pub fn release(&mut self) {
        self.holds.clear();
        self.limit = None;
    }
}
