//! What is stored about a table with the position, to notice later what has happened to it.

use std::collections::BTreeSet;

use rowtide_model::source::Stale;
use rowtide_model::{Name, TableName};
use serde::{Deserialize, Serialize};

use crate::database::Session;
use crate::inspection::Candidate;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    server: String,
    id: String,
    stamp: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    parts: BTreeSet<u64>,
    /// Holds the text of a query.
    from: String,
    numbering: String,
    pub columns: Vec<ColumnFacts>,
    key: Vec<u32>,
    pub former_names: Vec<TableName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnFacts {
    id: u32,
    name: Name,
    #[serde(rename = "type")]
    ty: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub possible_names: Vec<Name>,
}

impl ColumnFacts {
    fn names(&self) -> impl Iterator<Item = &Name> {
        let earlier = self.former_names.iter().chain(&self.possible_names);
        earlier.chain([&self.name])
    }
}

impl Facts {
    /// With no history.
    pub fn new<S: Session>(candidate: &Candidate<S>, server: &str) -> Self {
        let Candidate {
            described,
            key,
            cursor,
        } = candidate;
        let columns = described.table.columns.iter().zip(&described.column_ids);
        let columns = columns.map(|(column, &id)| ColumnFacts {
            id,
            name: column.name.clone(),
            ty: column.schema.native.clone(),
            former_names: Vec::new(),
            possible_names: Vec::new(),
        });
        let numbering = cursor.as_ref().and_then(|it| it.numbering.as_ref());
        Self {
            server: server.to_owned(),
            id: described.id.clone(),
            stamp: described.stamp.clone(),
            parts: described.parts.clone(),
            from: described.from.clone(),
            numbering: numbering.map(|it| it.stamp.clone()).unwrap_or_default(),
            columns: columns.collect(),
            key: key.iter().map(|&at| described.column_ids[at]).collect(),
            former_names: Vec::new(),
        }
    }

    /// Changes when a number may be given to a second row.
    pub fn series(&self) -> String {
        format!("{}/{}/{}", self.server, self.id, self.numbering)
    }

    /// Whether this may be the table `gone` under another name.
    pub fn resembles(&self, gone: &Self) -> bool {
        let has_column = |old: &ColumnFacts| self.columns.iter().any(|it| it.name == old.name);
        self.id == gone.id && (!self.id.is_empty() || gone.columns.iter().all(has_column))
    }

    /// Takes on the names that masks and filters may know it by, and the stamps of rows that it still has.
    pub fn inherit(&mut self, earlier: &Self) {
        if !self.parts.is_disjoint(&earlier.parts) {
            if self.numbering == self.stamp && earlier.numbering == earlier.stamp {
                self.numbering.clone_from(&earlier.numbering);
            }
            self.stamp.clone_from(&earlier.stamp);
        }
        self.former_names.clone_from(&earlier.former_names);
        let same_table = self.id == earlier.id;
        let is_same = |old: &ColumnFacts, new: &ColumnFacts| match same_table {
            true => old.id == new.id,
            false => old.name == new.name,
        };
        let is_gone = |old: &&ColumnFacts| !self.columns.iter().any(|new| is_same(old, new));
        let gone = earlier.columns.iter().filter(is_gone);
        let gone = Vec::from_iter(gone.flat_map(ColumnFacts::names).cloned());
        for column in &mut self.columns {
            let Some(old) = earlier.columns.iter().find(|old| is_same(old, column)) else {
                column.possible_names.clone_from(&gone);
                continue;
            };
            let names = old.former_names.iter().chain([&old.name]);
            column.former_names = names.filter(|it| **it != column.name).cloned().collect();
            column.possible_names.clone_from(&old.possible_names);
        }
    }

    /// Why polls alone cannot bring a copy of `earlier` up to this.
    pub fn staleness(&self, earlier: &Self) -> Option<Stale> {
        let is_known = |new: &ColumnFacts| {
            let is_it =
                |old: &ColumnFacts| (old.id, &old.name, &old.ty) == (new.id, &new.name, &new.ty);
            earlier.columns.iter().any(is_it)
        };
        let (extra_rows, reason) = if self.server != earlier.server {
            (false, "another server has taken the source's place")
        } else if self.id != earlier.id {
            (true, "another table has taken its name")
        } else if self.from != earlier.from {
            (true, "the query has changed")
        } else if self.key != earlier.key {
            (true, "its key has changed")
        } else if self.numbering != earlier.numbering {
            (false, "its numbering may have started over")
        } else if self.stamp != earlier.stamp {
            (false, "it may have been emptied or replaced")
        } else if !self.columns.iter().all(is_known) {
            (false, "a column is new or altered")
        } else {
            return None;
        };
        Some(Stale {
            extra_rows,
            reason: reason.to_owned(),
            ..Stale::default()
        })
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Facts>("1/pipeline-topic", "/table.1/value/facts");
    assert_opens::<Facts>("1/rare-entries", "/polling/facts");
}
