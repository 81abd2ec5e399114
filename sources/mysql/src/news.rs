//! Tells the runtime how the captured tables differ from what it was told last.
//!
//! Tables are told as of the stream's position, not as they are today. The runtime stores our
//! [`Facts`] together with any copy that they call for, so a crash cannot lose the need for one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowtide_client_mysql::definition::{Column, Definition};
use rowtide_model::source::{Remembered, Stale};
use rowtide_model::{Envelope, Error, Name, Result};
use rowtide_mysql_ddl::Tracked;
use serde::{Deserialize, Serialize};

/// What it takes to tell whether the sink's rows of a table are still right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub id: u64,
    rewrites: u32,
    removals: u32,
    /// By id.
    columns: BTreeMap<u32, Name>,
    /// Names that columns have had and have no more, with their ids.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    retired: BTreeSet<(Name, u32)>,
}

impl Facts {
    pub fn new(table: &Tracked, definition: &Definition, earlier: Option<&Facts>) -> Self {
        let columns = definition.columns.iter();
        let columns = BTreeMap::from_iter(columns.map(|it| (it.id, it.name.clone())));
        let had = earlier.filter(|earlier| earlier.id == table.id);
        let had = had.into_iter().flat_map(Facts::names);
        let retired = had.filter(|(name, id)| columns.get(id) != Some(name));
        Self {
            id: table.id,
            rewrites: table.rewrites,
            removals: table.removals,
            retired: retired.collect(),
            columns,
        }
    }

    /// Every name that a column has had, with its id.
    fn names(&self) -> impl Iterator<Item = (Name, u32)> {
        let present = self.columns.iter().map(|(id, name)| (name.clone(), *id));
        present.chain(self.retired.iter().cloned())
    }

    /// Why the sink's rows, which are as of these facts, are not those of `table`. `is_constant`
    /// says whether the design has the value of a column's older rows.
    pub fn staleness(
        &self,
        table: &Tracked,
        definition: &Definition,
        is_constant: impl Fn(&Column) -> bool,
    ) -> Option<Stale> {
        let stale = |extra_rows, in_design, reason: String| Stale {
            extra_rows,
            in_design,
            reason,
            lost_changes: false,
            ..Stale::default()
        };
        if self.id != table.id {
            return Some(stale(
                true,
                false,
                "another table has taken its name".to_owned(),
            ));
        }
        if (self.rewrites, self.removals) != (table.rewrites, table.removals) {
            return Some(stale(
                self.removals != table.removals,
                false,
                table.reason.clone(),
            ));
        }
        let of_column = |column: &Column| {
            let is_anothers = |(name, id): (Name, u32)| name == column.name && id != column.id;
            let (in_design, what) = match self.columns.get(&column.id) {
                Some(name) if *name == column.name => return None,
                _ if self.names().any(is_anothers) => (false, "has a name that another has had"),
                Some(name) => (definition.position(name).is_none(), "was renamed"),
                None if column.older_rows.is_none() => return None,
                None => (
                    is_constant(column),
                    "was added with a value for the older rows",
                ),
            };
            let is_new_key = definition.key.contains(&column.name) && !in_design;
            Some(stale(
                is_new_key,
                in_design,
                format!("column {} {what}", column.name),
            ))
        };
        let causes = definition.columns.iter().filter_map(of_column);
        causes.max_by_key(|stale| (stale.extra_rows, !stale.in_design))
    }
}

/// A table as the runtime knows it.
pub(crate) struct Told {
    pub facts: Facts,
    pub dropped: bool,
    /// What was told in this run.
    pub present: Option<(Arc<Tracked>, Arc<Envelope>)>,
}

impl Told {
    pub fn recall(tables: Vec<Remembered>) -> Result<BTreeMap<Name, Told>> {
        let recall = |table: Remembered| {
            let facts = serde_json::from_value(table.facts).map_err(|cause| {
                Error::stop(format!("what is stored of {} cannot be read", table.name))
                    .because(cause)
                    .help("run the release of Rowtide that wrote it")
            })?;
            let told = Told {
                facts,
                dropped: table.dropped,
                present: None,
            };
            Ok((table.name.table, told))
        };
        tables.into_iter().map(recall).collect()
    }

    /// The envelope that the runtime has, if it also fits the rows of `table`.
    pub fn envelope_for(&self, table: &Tracked) -> Option<&Arc<Envelope>> {
        let (told, envelope) = self.present.as_ref()?;
        has_same_rows(told, table).then_some(envelope)
    }
}

pub(crate) fn has_same_rows(left: &Tracked, right: &Tracked) -> bool {
    let (Some(one), Some(other)) = (&left.definition, &right.definition) else {
        return false;
    };
    left.id == right.id && one.columns == other.columns && one.key == other.key
}
