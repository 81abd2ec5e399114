//! Which copies are ordered, and which of their parts are done.

use rowtide_model::{Entries, Position, TableName};

use super::{COPIED, CopyOrder, Ledger, Repair, TableEntry, TableId};
use crate::parts::PartSet;

impl Ledger {
    /// Orders a copy from the first row. What an unfinished order asked for still holds.
    pub fn order_copy(&mut self, id: TableId, order: CopyOrder) {
        let repairs =
            |table: &TableEntry| table.copy.as_ref().is_some_and(|it| it.repair.is_some());
        // A repair would have removed rows too.
        let replace = order.replace || (!self.merges && self.tables.get(&id).is_some_and(repairs));
        let fresh = order.fresh || (replace && self.mirrored);
        self.forget_parts(id);
        self.update(id, |table| {
            let earlier = table.copy.take().unwrap_or_default();
            table.copy = Some(CopyOrder {
                fresh: fresh || earlier.fresh,
                replace: replace || earlier.replace,
                accept_schema: order.accept_schema || earlier.accept_schema,
                incomplete: earlier.incomplete,
                layout: None,
                began_ms: 0,
                repair: None,
            });
        });
    }

    /// Orders a repair for the captured tables that `pick` chooses, unless they are being copied.
    /// After a `gap` in the log it stands in for the changes before it, and a copy starts over.
    pub fn repair_where(&mut self, pick: impl Fn(&TableName) -> bool, repair: Repair, gap: bool) {
        let picked = self
            .captured()
            .filter(|(_, it)| pick(&it.name) && !self.spares(it));
        for (id, earlier) in Vec::from_iter(picked.map(|(id, it)| (id, it.copy.clone()))) {
            let order = CopyOrder {
                fresh: gap || earlier.as_ref().is_some_and(|it| it.fresh),
                ..CopyOrder::default()
            };
            if earlier.is_none_or(|it| it.repair.is_some()) {
                let repair = Some(repair);
                self.update(id, |table| table.copy = Some(CopyOrder { repair, ..order }));
            } else if gap {
                self.order_copy(
                    id,
                    CopyOrder {
                        replace: true,
                        ..order
                    },
                );
            }
        }
    }

    /// Whether `table` must not be copied again. It says so in the log.
    pub fn spares(&self, table: &TableEntry) -> bool {
        let is_spared = self.spares_outboxes && table.is_outbox;
        if is_spared {
            tracing::warn!(
                "{} is an outbox and is not copied again, since that would publish its old events; \
                 --set recopy.automatic=true allows it",
                table.name
            );
        }
        is_spared
    }

    /// Orders a copy that replaces all rows, for the captured tables that `pick` chooses.
    pub fn replace_where(&mut self, pick: impl Fn(&TableName) -> bool, order: CopyOrder) {
        let picked: Vec<_> = self
            .captured()
            .filter(|(_, table)| pick(&table.name) && !self.spares(table))
            .map(|(id, _)| id)
            .collect();
        let order = CopyOrder {
            replace: true,
            ..order
        };
        for id in picked {
            self.order_copy(id, order.clone());
        }
    }

    pub fn end_copy(&mut self, id: TableId) {
        self.stir();
        self.forget_parts(id);
        self.update(id, |table| table.copy = None);
        if let Some(start) = self.stream.outboxes.remove(&id) {
            let cohort = self.unused_cohort();
            self.stream.cohorts.insert(cohort, start);
            self.update(id, |table| table.cohort = Some(cohort));
        }
    }

    /// Orders the first copy of an outbox, which stands in for none of its [logged events](crate::newcomers).
    pub fn order_outbox(&mut self, id: TableId) {
        let start = self.position_of(&self.tables[&id]);
        self.stream.outboxes.entry(id).or_insert(start);
        let order = CopyOrder {
            fresh: true,
            ..CopyOrder::default()
        };
        self.order_copy(id, order);
    }

    /// Where the logged events of an outbox start, until its first copy has ended.
    pub fn outbox_start(&self, id: TableId) -> Option<Position> {
        self.stream.outboxes.get(&id).copied()
    }

    pub fn copied(&self, id: TableId) -> PartSet {
        let mut all = PartSet::default();
        self.copied
            .get(&id)
            .into_iter()
            .flatten()
            .for_each(|(_, parts)| all.add(parts));
        all
    }

    /// The entry with which `lane` commits its rows.
    pub fn parts_entry(id: TableId, lane: usize, parts: &PartSet) -> Entries {
        let mut entries = Entries::default();
        entries.set(format!("{COPIED}{id}.{lane}"), parts);
        entries
    }

    /// Takes note that a [`Ledger::parts_entry`] is durable.
    pub fn parts_committed(&mut self, id: TableId, lane: usize, parts: PartSet) {
        self.copied.entry(id).or_default().insert(lane, parts);
    }

    pub fn forget_parts(&mut self, id: TableId) {
        for lane in self.copied.remove(&id).unwrap_or_default().into_keys() {
            self.changes.remove(format!("{COPIED}{id}.{lane}"));
        }
    }
}
