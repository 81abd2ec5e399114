//! One table, and what has happened to it that the binlog's rows do not tell.

use std::collections::BTreeMap;

use rowtide_client_mysql::definition::{Column, Definition};
use rowtide_model::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    /// Stays through renames and online migrations.
    pub id: u64,
    /// `None` if the table is unknown: DDL was not understood, or it came from another database.
    pub definition: Option<Definition>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Name>,
    /// Raised whenever the values of existing rows may have changed.
    pub rewrites: u32,
    /// Raised whenever rows may have gone, come, or got other keys.
    pub removals: u32,
    /// For the latest of those, or for being unknown. Completes "copying the table again, because".
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// How often an index or a constraint of each lower-case name has been dropped.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<Name, u32>,
    pub last_column_id: u32,
    /// While the table is unknown, the columns that it had, so that they can keep their ids.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_columns: Vec<Column>,
    /// Whether this is a migration's working table that may refuse some of the rows copied into it.
    /// The tools pass over those without a word.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_lack_rows: bool,
}

impl Tracked {
    pub(super) fn note_rewrite(&mut self, reason: String) {
        self.rewrites = self.rewrites.wrapping_add(1);
        self.reason = reason;
    }

    pub(super) fn note_removal(&mut self, reason: String) {
        self.removals = self.removals.wrapping_add(1);
        self.reason = reason;
    }

    pub(super) fn note_dropped(&mut self, name: &str, times: u32) {
        let count = self.dropped.entry(name.to_lowercase().into()).or_default();
        *count = count.wrapping_add(times);
    }

    pub(super) fn forget(&mut self, reason: &str) {
        if let Some(definition) = self.definition.take() {
            self.last_columns = definition.columns;
            self.reason = reason.into();
        }
    }

    fn columns(&self) -> &[Column] {
        (self.definition.as_ref()).map_or(&self.last_columns, |it| &it.columns)
    }

    /// Takes a definition whose ids mean nothing here. A column is the same as an earlier one if it has
    /// or had its name.
    pub(super) fn succeed(&mut self, mut definition: Definition) {
        let earlier = self
            .columns()
            .iter()
            .map(|it| (it.name.to_lowercase(), it.clone()));
        let mut unclaimed = BTreeMap::from_iter(earlier);
        let mut claim = |name: &Name| unclaimed.remove(&name.to_lowercase());
        // Renamed columns go first, since another may have taken their name.
        let renamed = definition
            .columns
            .iter()
            .map(|it| it.former_names.iter().find_map(&mut claim));
        let renamed = Vec::from_iter(renamed);
        for (column, was) in definition.columns.iter_mut().zip(renamed) {
            column.older_rows = None;
            column.former_names.clear();
            if let Some(was) = was.or_else(|| claim(&column.name)) {
                (column.id, column.former_names) = (was.id, was.former_names);
                super::note_former_name(&mut column.former_names, &was.name, &column.name);
            } else {
                self.last_column_id = self.last_column_id.saturating_add(1);
                column.id = self.last_column_id;
            }
        }
        self.definition = Some(definition);
        self.last_columns.clear();
    }

    /// What this table is once `shadow` has taken its place.
    pub(super) fn migrated(&self, shadow: &Tracked) -> Tracked {
        let mut table = self.clone();
        for (name, &times) in &shadow.dropped {
            table.note_dropped(name, times);
        }
        let Some(definition) = &shadow.definition else {
            table.forget("an online migration changed it in a way that was not understood");
            return table;
        };
        table.succeed(definition.clone());
        let reason = "an online migration has replaced it".to_owned();
        if shadow.may_lack_rows
            || shadow.removals > 0
            || self.key().is_none()
            || self.key() != table.key()
        {
            table.note_removal(reason.clone());
        }
        table.note_rewrite(reason);
        table
    }

    /// The ids of the key's columns.
    fn key(&self) -> Option<Vec<u32>> {
        let definition = self.definition.as_ref()?;
        let ids = definition.key_positions().into_iter();
        Some(Vec::from_iter(
            ids.map(|place| definition.columns[place].id),
        ))
    }
}

/// Whether they are equal but for what only the binlog tells: ids, former names and `older_rows`.
pub fn agree(tracked: &Definition, described: &Definition) -> bool {
    let comparable = |definition: &Definition| {
        let mut definition = definition.clone();
        for column in &mut definition.columns {
            (column.id, column.older_rows) = (0, None);
            column.former_names.clear();
        }
        // A foreign key may keep the spelling that a column had, or that its statement used.
        for key in &mut definition.foreign_keys {
            for name in key.columns.iter_mut().chain(&mut key.parent_columns) {
                *name = name.to_lowercase().into();
            }
        }
        definition
    };
    comparable(tracked) == comparable(described)
}
