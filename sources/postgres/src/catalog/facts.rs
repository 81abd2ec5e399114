//! What we store about a table with the position, to notice later what has happened to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_client_postgres::design::preset_of;
use rowtide_client_postgres::{TypeInfo, topic_of};
use rowtide_model::design::{Design, Literal, Preset};
use rowtide_model::source::note;
use rowtide_model::{Envelope, Field, Name, Schema, Table, TableName, Type, Width};
use serde::{Deserialize, Serialize};

use super::{Column, Described, KeyColumn, Oid, Storage};

/// How many past OIDs are remembered. A forgotten one costs at most a needless copy.
const RETIRED_OIDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub oid: Oid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partitioned: bool,
    /// Whether the log holds the whole old row of an update, for every partition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full_identity: bool,
    pub storage: Vec<Storage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Storage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toast: Option<Oid>,
    /// Postgres refuses SET UNLOGGED only for a table that a publication lists by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_unlogged: bool,
    pub width: i16,
    pub columns: Vec<ColumnFacts>,
    pub key: Vec<KeyColumn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<TableName>,
    /// The names of each column that has gone, oldest first. A stream that lags still sends them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired_columns: Vec<Vec<Name>>,
    /// Earlier tables of this name, and partitions that have left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired_oids: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnFacts {
    #[serde(flatten)]
    pub catalog: Column,
    #[serde(rename = "type")]
    pub info: TypeInfo,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Name>,
    /// Every text that we have seen among its [`Column::labels`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub seen_labels: BTreeSet<String>,
    /// What a design last said. VACUUM FULL erases it from the catalog, while the stream may still
    /// have rows to send from before the column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_rows: Option<Literal>,
}

impl ColumnFacts {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.former_names.iter().chain([&self.catalog.name])
    }

    /// Whether it may be NULL aside.
    pub fn schema(&self) -> Schema {
        let Some(noted) = &self.catalog.notes else {
            return self.info.schema();
        };
        self.info.schema().noting(|notes| {
            notes.set(note::BASE, Some(noted.base.clone()));
            notes.set(note::LABELS, noted.labels.clone());
            notes.set(note::DEFAULT, noted.default.clone());
            let preset = noted.default.as_ref();
            if let Some(Preset::Literal(it)) = preset.and_then(|it| preset_of(it, &self.info)) {
                notes.default = it.single();
            }
        })
    }

    pub fn field(&self) -> Field {
        let schema = Schema {
            optional: !self.catalog.not_null,
            ..self.schema()
        };
        Field {
            former_names: self.former_names.clone(),
            ..Field::new(self.catalog.name.clone(), schema)
        }
    }
}

/// Each of `names` but `present`, once, at its last place.
pub(crate) fn former<'a, T: Clone + PartialEq + 'a>(
    names: impl Iterator<Item = &'a T>,
    present: &T,
) -> Vec<T> {
    let mut former = Vec::new();
    for name in names.filter(|name| *name != present) {
        former.retain(|other| other != name);
        former.push(name.clone());
    }
    former
}

impl Facts {
    /// `types` go with the columns of `table`. `earlier` is what had its name before, and `itself`
    /// is this very table as we knew it, under whatever name.
    pub fn new(
        table: &Described,
        types: impl IntoIterator<Item = TypeInfo>,
        earlier: Option<&Facts>,
        itself: Option<(&TableName, &Facts)>,
    ) -> Self {
        let same_table = itself.map(|(_, facts)| facts);
        let before = || earlier.into_iter().chain(same_table);
        // Masks and filters go by former names, so whatever takes a name also takes those that led to it.
        let names = before().flat_map(|facts| &facts.former_names);
        let names = names.chain(itself.map(|(name, _)| name));
        let former_names = former(names, &table.listed.table_name());
        let histories: Vec<_> = before().flat_map(Self::histories).collect();
        let column = |(catalog, info): (&Column, TypeInfo)| {
            let earlier = same_table.and_then(|earlier| earlier.column(catalog.number));
            let inherited = histories.iter().flat_map(|names| {
                let place = names.iter().position(|name| **name == catalog.name);
                names[..place.unwrap_or(0)].iter().copied()
            });
            let names = inherited.chain(earlier.into_iter().flat_map(ColumnFacts::names));
            let labels = (catalog.labels.iter().flat_map(|labels| labels.values()))
                .chain(earlier.into_iter().flat_map(|earlier| &earlier.seen_labels));
            ColumnFacts {
                seen_labels: labels.cloned().collect(),
                former_names: former(names, &catalog.name),
                catalog: catalog.clone(),
                older_rows: None,
                info,
            }
        };
        let storage: Vec<_> = table.members.iter().map(|member| member.storage).collect();

        let mut retired_columns = Vec::new();
        for facts in before() {
            let is_gone = |old: &&ColumnFacts| match facts.oid == table.listed.oid {
                true => table.column(old.catalog.number).is_none(),
                false => table.columns.iter().all(|new| new.name != old.catalog.name),
            };
            let gone = facts.columns.iter().filter(is_gone);
            retired_columns.extend(gone.map(|column| column.names().cloned().collect()));
            retired_columns.extend_from_slice(&facts.retired_columns);
        }
        retired_columns.sort();
        retired_columns.dedup();
        let mut retired_oids = Vec::new();
        if let Some(earlier) = earlier {
            let gone = earlier
                .storage
                .iter()
                .map(|old| old.oid)
                .filter(|oid| storage.iter().all(|new| new.oid != *oid));
            retired_oids.extend(earlier.retired_oids.iter().copied().chain(gone));
            retired_oids.drain(..retired_oids.len().saturating_sub(RETIRED_OIDS));
        }
        Self {
            oid: table.listed.oid,
            membership: table.listed.membership.clone(),
            partitioned: table.partitioned,
            full_identity: table.members.iter().all(|member| member.full_identity),
            branches: table.branches.iter().map(|branch| branch.storage).collect(),
            toast: table.toast,
            may_be_unlogged: table.listed.membership.is_some() && !table.published_by_name,
            width: table.width,
            columns: table.columns.iter().zip(types).map(column).collect(),
            key: table.key.clone(),
            storage,
            former_names,
            retired_columns,
            retired_oids,
        }
    }

    pub fn column(&self, number: i16) -> Option<&ColumnFacts> {
        self.columns
            .iter()
            .find(|column| column.catalog.number == number)
    }

    /// The column that has `name` now, or else had it once.
    pub fn column_named(&self, name: &str) -> Option<&ColumnFacts> {
        let current = self
            .columns
            .iter()
            .find(|column| *column.catalog.name == *name);
        current.or_else(|| {
            self.columns
                .iter()
                .find(|column| column.names().any(|other| **other == *name))
        })
    }

    /// The names of each column, present or gone, oldest first.
    fn histories(&self) -> impl Iterator<Item = Vec<&Name>> {
        let retired = self.retired_columns.iter().map(Vec::from_iter);
        retired.chain(self.columns.iter().map(|column| column.names().collect()))
    }

    pub fn has_had_column(&self, name: &str) -> bool {
        let mut retired = self.retired_columns.iter().flatten();
        self.column_named(name).is_some() || retired.any(|retired| **retired == *name)
    }

    /// Whether `name` is, or was, that of any column but the one numbered `number`.
    pub fn has_had_other_column(&self, name: &Name, number: i16) -> bool {
        let others = self
            .columns
            .iter()
            .filter(|column| column.catalog.number != number);
        let retired = self.retired_columns.iter().flatten();
        others
            .flat_map(ColumnFacts::names)
            .chain(retired)
            .any(|other| other == name)
    }

    /// Takes the values for older rows from `design`, or from `earlier` for the columns that it
    /// has, and leaves both with the same.
    pub fn share_older_rows(&mut self, design: &mut Design, earlier: Option<&Facts>) {
        for (column, designed) in self.columns.iter_mut().zip(&mut design.columns) {
            if let Some(earlier) = earlier.and_then(|earlier| earlier.column(column.catalog.number))
            {
                designed.older_rows.clone_from(&earlier.older_rows);
            }
            column.older_rows.clone_from(&designed.older_rows);
        }
    }

    /// Whether `oid` is, or was, this table or one of its partitions.
    pub fn has_had_oid(&self, oid: Oid) -> bool {
        self.storage.iter().any(|storage| storage.oid == oid) || self.retired_oids.contains(&oid)
    }

    pub fn is_key(&self, number: i16) -> bool {
        self.key.iter().any(|key| key.number == number)
    }

    pub fn table(&self, name: &TableName, design: Option<Arc<Design>>) -> Table {
        let place = |key: &KeyColumn| {
            self.columns
                .iter()
                .position(|column| column.catalog.number == key.number)
        };
        Table {
            system: "postgresql".into(),
            name: name.clone(),
            topic: topic_of(name),
            former_names: self.former_names.clone(),
            cascades: Vec::new(),
            columns: self.columns.iter().map(ColumnFacts::field).collect(),
            key: self.key.iter().filter_map(place).collect(),
            design,
            basis: Default::default(),
        }
    }

    pub fn envelope(table: Table, pipeline: &Name) -> Arc<Envelope> {
        let details = ["txId", "lsn", "ordinal"].map(|name| (name, Type::Int(Width::W64)));
        Arc::new(Envelope::new(table, pipeline.clone(), &details))
    }
}
