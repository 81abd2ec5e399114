//! What a pipeline has done so far, by table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowtide_model::{Op, Record, Table, TableName};
use rustc_hash::FxHashMap;

/// Tables beyond this many share one label.
const LABELLED_TABLES: usize = 1000;
const OTHER: &str = "(other)";

#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    pub records: u64,
    pub bytes: u64,
}

/// In the order of [`Op::ALL`].
pub(super) type Flows = [Flow; Op::ALL.len()];

/// Counts one lane's records between two commits, with no lock or atomic for each row.
#[derive(Default)]
pub(crate) struct Tally {
    /// By their address.
    tables: FxHashMap<usize, (Arc<Table>, Flows)>,
    /// For the records of no table.
    topics: FxHashMap<String, Flows>,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, record: &Record<'_>, bytes: usize) {
        let flows = match &record.shape.table {
            Some(table) => {
                let entry = self.tables.entry(Arc::as_ptr(table).addr());
                &mut entry.or_insert_with(|| (table.clone(), Flows::default())).1
            }
            None => match self.topics.get_mut(record.topic) {
                Some(flows) => flows,
                None => self.topics.entry(record.topic.to_owned()).or_default(),
            },
        };
        let flow = &mut flows[record.origin.op.unwrap_or(Op::Create) as usize];
        flow.records += 1;
        flow.bytes += bytes as u64;
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = (&TableName, &Flows)> {
        (self.tables.values()).map(|(table, flows)| (&table.name, flows))
    }

    pub(super) fn labelled(&self) -> impl Iterator<Item = (String, &Flows)> {
        let tables = self.tables().map(|(name, flows)| (name.to_string(), flows));
        tables.chain(self.topics.iter().map(|(name, it)| (name.clone(), it)))
    }
}

#[derive(Clone, Default)]
pub(super) struct TableCounts {
    pub flows: Flows,
    pub superseded: u64,
    pub schema_changes: u64,
}

#[derive(Clone, Default)]
pub(super) struct Counts {
    pub tables: BTreeMap<String, TableCounts>,
    pub retries: u64,
    pub forfeits: u64,
    pub passed_over: u64,
    pub dead_letters: u64,
}

impl Counts {
    pub fn of(&mut self, label: String) -> &mut TableCounts {
        let has_room = self.tables.len() < LABELLED_TABLES || self.tables.contains_key(&label);
        let label = if has_room { label } else { OTHER.to_owned() };
        self.tables.entry(label).or_default()
    }
}

/// Each table as the last survey saw it.
#[derive(Default)]
pub(super) struct Schemas(HashMap<TableName, Arc<Table>>);

impl Schemas {
    /// Takes note of `table`, and says whether it had other columns or another key before.
    pub fn has_changed(&mut self, table: &Arc<Table>) -> bool {
        let earlier = self.0.insert(table.name.clone(), table.clone());
        earlier.is_some_and(|it| it.columns != table.columns || it.key != table.key)
    }

    pub fn forget(&mut self, table: &TableName) {
        self.0.remove(table);
    }
}
