//! The foreign keys that change rows, and how far their actions reach.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rowtide_client_mysql::definition::Definition;
use rowtide_client_mysql::design::native::{Native, NativeColumn};
use rowtide_client_mysql::design::words::{names_in, same};
use rowtide_model::cascade::{Cascade, Collation, Effect, onward_among};
use rowtide_model::design::Design;
use rowtide_model::{Name, TableName, Value};
use rowtide_mysql_ddl::Tracked;

use crate::capture::Capture;
use crate::server::Server;
use crate::stream::Change;

/// Those for one language have rules of their own, as that `i` and `I` are different letters.
const NEUTRAL: [&str; 7] = [
    "general_ci",
    "unicode_ci",
    "unicode_520_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "uca1400_ai_ci",
    "uca1400_as_ci",
];

/// The foreign keys of a table whose actions the sink must repeat.
pub(crate) fn declared(
    capture: &Capture,
    definition: &Definition,
    design: Option<&Design>,
) -> Vec<Cascade> {
    if !capture.sink_repeats_cascades() {
        return Vec::new();
    }
    let native = |name: &Name| NativeColumn::read(design?.column(name)?.native.as_ref());
    let complete = |mut key: Cascade| {
        let of_column = |name| collation(&native(name)?.collation?);
        key.collations = key.columns.iter().map(of_column).collect();
        // An expression names only the generated columns before its own.
        for column in definition.columns.iter().filter(|it| it.generated) {
            let generation = native(&column.name).and_then(|it| it.extras?.generated);
            let changes = |name: &Name| {
                let mut changed = key.columns.iter().chain(&key.derived);
                changed.any(|it| same(it, name))
            };
            if generation.is_none_or(|it| names_in(&it.expression).iter().any(changes)) {
                key.derived.push(column.name.clone());
            }
        }
        key
    };
    keys_of(&capture.feed.server, definition)
        .map(complete)
        .collect()
}

fn collation(name: &str) -> Option<Collation> {
    let rules = name.split_once('_')?.1.replace("nopad_", "");
    let ignores_case = NEUTRAL.contains(&&*rules) || name == "latin1_swedish_ci";
    (ignores_case || matches!(&*rules, "bin" | "0900_bin")).then(|| Collation {
        ignores_case,
        ignores_trailing_spaces: !name.contains("_0900_") && !name.contains("_nopad_"),
    })
}

fn keys_of(server: &Server, definition: &Definition) -> impl Iterator<Item = Cascade> {
    let own_name = |name: &Name| match definition.position(name) {
        Some(index) => definition.columns[index].name.clone(),
        None => name.clone(),
    };
    let keys = definition.foreign_keys.iter();
    let keys = keys.filter(|key| key.cascades() && key.parent_database.is_none());
    keys.map(move |key| Cascade {
        name: key.name.clone(),
        columns: key.columns.iter().map(own_name).collect(),
        parent: server.name_of(&key.parent),
        parent_columns: key.parent_columns.clone(),
        on_delete: key.on_delete,
        on_update: key.on_update,
        collations: vec![None; key.columns.len()],
        derived: Vec::new(),
    })
}

/// All such keys of some tables, each with its table, in the order of their parents.
pub(crate) struct ForeignKeys(pub Vec<(TableName, Cascade)>);

/// A key that acts, with its table and what it does there.
pub(crate) type Step<'a> = (&'a TableName, &'a Cascade, Effect<'a>);

impl ForeignKeys {
    pub fn new(server: &Server, tables: &BTreeMap<Name, Arc<Tracked>>) -> Self {
        let mut all: Vec<(TableName, Cascade)> = Vec::new();
        for (name, table) in tables {
            let keys = table.definition.iter().flat_map(|it| keys_of(server, it));
            all.extend(keys.map(|key| (server.name_of(name), key)));
        }
        all.sort_by_key(|(_, key)| key.parent.table.clone());
        Self(all)
    }

    fn referring_to(&self, parent: &Name) -> Range<usize> {
        let start = self.0.partition_point(|it| it.1.parent.table < *parent);
        start..self.0.partition_point(|it| it.1.parent.table <= *parent)
    }

    /// The keys that act at once when rows of `parent` are deleted, or else updated.
    pub fn first_steps(&self, parent: &Name, deletes: bool) -> impl Iterator<Item = Step<'_>> {
        let effect = if deletes {
            Effect::Deletes
        } else {
            Effect::SetsAny
        };
        let keys = self.0[self.referring_to(parent)].iter();
        keys.filter_map(move |(table, key)| Some((table, key, key.effect(effect)?)))
    }

    pub fn steps_after(&self, table: &TableName, effect: Effect<'_>) -> Vec<Step<'_>> {
        let keys = &self.0;
        let key_at = |place: usize| (&keys[place].0, &keys[place].1);
        let near = |parent: &TableName| self.referring_to(&parent.table);
        let steps = onward_among(key_at, near, table, effect).into_iter();
        Vec::from_iter(steps.map(|(place, effect)| (&keys[place].0, &keys[place].1, effect)))
    }
}

/// Where the columns that a key refers to stand in its parent. Empty if that is not known.
pub(crate) struct Referred(pub Vec<usize>);

impl Referred {
    pub fn new(key: &Cascade, parent: Option<&Definition>) -> Self {
        let places = key.parent_columns.iter().map(|it| parent?.position(it));
        Self(places.collect::<Option<_>>().unwrap_or_default())
    }

    /// Whether a delete or an update certainly leaves the children alone.
    #[inline]
    pub fn is_idle(&self, change: &Change<'_>) -> bool {
        let Some(old) = change.before.filter(|_| !self.0.is_empty()) else {
            return false;
        };
        let is_kept = |new: &[Value]| self.0.iter().all(|&at| old[at] == new[at]);
        change.after.is_some_and(is_kept) || self.0.iter().any(|&at| old[at] == Value::Null)
    }
}
