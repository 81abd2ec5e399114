//! Tables that must stand at one position, because unlogged cascades pass from one to another.
//!
//! The sink finds a grandchild's rows through the child's. If the two were held apart, each cascade
//! would call for another copy, and on a busy source that would never end.

use std::collections::BTreeSet;

use rowtide_model::cascade::Cascade;
use rowtide_model::{TableName, lock};

use super::Coordinator;
use crate::ledger::TableId;

impl Coordinator {
    /// Each child with a parent that is a child too.
    pub(super) fn relations(&self) -> Vec<[TableId; 2]> {
        let ledger = lock(&self.shared.ledger);
        let id = |name: &TableName| Some(ledger.table(name)?.0);
        let mut relations = Vec::new();
        for (name, envelope) in &self.envelopes {
            let passes_on = |key: &&Cascade| {
                let parent = self.envelopes.get(&key.parent);
                parent.is_some_and(|parent| !parent.table().cascades.is_empty())
            };
            let keys = envelope.table().cascades.iter().filter(passes_on);
            relations.extend(keys.filter_map(|key| Some([id(name)?, id(&key.parent)?])));
        }
        relations
    }

    /// `tables`, and all that are related to them at any remove.
    pub(super) fn with_kin(&self, tables: &[TableId]) -> BTreeSet<TableId> {
        let (mut kin, mut relations) = (BTreeSet::from_iter(tables.to_vec()), self.relations());
        loop {
            let touches = |pair: &mut [TableId; 2]| pair.iter().any(|id| kin.contains(id));
            let found = Vec::from_iter(relations.extract_if(.., touches));
            if found.is_empty() {
                return kin;
            }
            kin.extend(found.concat());
        }
    }
}
