//! Foreign keys: the names that the server makes up for them, and how they follow their parents.
//!
//! A key that cannot work, as `foreign_key_checks = 0` allows, is followed as if it could. Servers
//! treat those each in their own way.

use std::collections::BTreeMap;

use rowtide_client_mysql::definition::{Definition, ForeignKey};
use rowtide_client_mysql::design::words::same;
use rowtide_model::Name;

use super::Edit;
use crate::session::Dialect;
use crate::statement::{Clause, Reference, TableRef};

/// A table has at most 64 indexes, though several foreign keys can share one.
const MOST_FOREIGN_KEYS: usize = 1024;
const MOST_PARTS: usize = 32;

impl Edit<'_> {
    /// The foreign keys of `table`, whose definition goes from `old` to `new`. The renamed columns of
    /// a parent are left to [`Edit::follow_columns`].
    pub(super) fn foreign_keys(
        &self,
        table: &Name,
        old: &Definition,
        new: &Definition,
        clauses: &[Clause],
    ) -> Option<Vec<ForeignKey>> {
        let mut keys = old.foreign_keys.clone();
        for clause in clauses {
            let (name, may_lack) = match clause {
                Clause::DropReference { name, conditional } => (name, *conditional),
                Clause::DropConstraint(name) => (name, true),
                _ => continue,
            };
            // Engines without foreign keys let any be dropped.
            let had_it = has(&old.foreign_keys, name);
            (had_it || may_lack || !old.transactional).then_some(())?;
            keys.retain(|key| !same(&key.name, name));
        }
        // Without `foreign_key_checks`, MariaDB lets a foreign key go with the index that it needs.
        if self.dialect().is_mariadb
            && !keys.is_empty()
            && !old.key.is_empty()
            && new.key.is_empty()
        {
            return None;
        }
        let renames = column_renames(clauses);
        for key in &mut keys {
            rename_all(&mut key.columns, &renames);
            key.columns = spelt_as_in(new, &key.columns)?;
            if key.parent_database.is_none() && key.parent == *table {
                rename_all(&mut key.parent_columns, &renames);
            }
        }
        let prefix = generated_prefix(table);
        let numbers = old.foreign_keys.iter().filter_map(|key| {
            let digits = key.name.strip_prefix(&prefix)?;
            digits
                .parse::<u32>()
                .ok()
                .filter(|_| !digits.starts_with(['0', '+']))
        });
        let mut number = numbers.max().unwrap_or(0);
        for clause in clauses.iter().filter(|_| new.transactional) {
            let Clause::AddReference(reference) = clause else {
                continue;
            };
            let name = match &reference.name {
                Some(name) if reference.conditional && has(&old.foreign_keys, name) => continue,
                Some(name) => name.clone(),
                None if reference.conditional || !names_after_tables(self.dialect()) => {
                    return None;
                }
                None => {
                    number = number.checked_add(1)?;
                    format!("{prefix}{number}").into()
                }
            };
            (keys.len() < MOST_FOREIGN_KEYS && !has(&keys, &name)).then_some(())?;
            // Servers differ on whether such a key means the old names of its parent's columns or the new.
            let is_renamed = |name: &Name| {
                renames
                    .get(&name.to_lowercase())
                    .is_some_and(|new| !same(name, new))
            };
            if reference.parent == *table && reference.parent_columns.iter().any(is_renamed) {
                return None;
            }
            keys.push(self.foreign_key(name, reference, table, new)?);
        }
        // MariaDB may lose or misdirect those of a table that it alters and renames at once.
        let is_renamed = clauses.iter().any(|it| matches!(it, Clause::RenameTo(_)));
        let is_own_parent = keys.iter().any(|key| key.parent == *table);
        if self.dialect().is_mariadb && is_renamed && is_own_parent && clauses.len() > 1 {
            return None;
        }
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        Some(keys)
    }

    fn foreign_key(
        &self,
        name: Name,
        reference: &Reference,
        table: &Name,
        definition: &Definition,
    ) -> Option<ForeignKey> {
        (reference.columns.len().max(reference.parent_columns.len()) <= MOST_PARTS).then_some(())?;
        let parent_database = (reference.parent_database.clone()).filter(|it| *it != self.database);
        let parent = match &parent_database {
            Some(_) => None,
            None if reference.parent == *table => Some(definition),
            None => {
                (self.catalog.tables.get(&reference.parent)).and_then(|it| it.definition.as_ref())
            }
        };
        let parent_columns = match &reference.parent_columns[..] {
            [] if self.dialect().is_mariadb => &reference.columns,
            [] => &parent?.key,
            stated => stated,
        };
        let spelt = parent.and_then(|parent| spelt_as_in(parent, parent_columns));
        Some(ForeignKey {
            name,
            columns: spelt_as_in(definition, &reference.columns)?,
            parent_database,
            parent: reference.parent.clone(),
            parent_columns: spelt.unwrap_or_else(|| parent_columns.to_vec()),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
        })
    }

    /// Has the other tables that refer to `parent` use the names that `clauses` give its columns.
    pub(super) fn follow_columns(&mut self, parent: &TableRef, clauses: &[Clause]) {
        let renames = column_renames(clauses);
        if !renames.is_empty() {
            let own = parent.within(&self.database).cloned();
            self.change_foreign_keys(|child, its_parent, key| {
                if its_parent == *parent && Some(child) != own.as_ref() {
                    rename_all(&mut key.parent_columns, &renames);
                }
            });
        }
    }

    /// Has every foreign key follow its parent through these renames, one after the other.
    pub(super) fn follow_tables(&mut self, pairs: &[[TableRef; 2]]) {
        // Under each name, the former names of what stands there. A parent need not exist, so there
        // may be several.
        let mut standing = BTreeMap::<&TableRef, Vec<&TableRef>>::new();
        for [from, to] in pairs {
            let mut moving = standing
                .insert(from, Vec::new())
                .unwrap_or_else(|| vec![from]);
            let there = standing.entry(to).or_insert_with(|| vec![to]);
            if moving.len() > there.len() {
                std::mem::swap(there, &mut moving);
            }
            there.append(&mut moving);
        }
        let moves = standing
            .iter()
            .flat_map(|(to, all)| all.iter().map(move |from| (*from, *to)));
        let moves = BTreeMap::from_iter(moves);
        let ours = self.database.clone();
        self.change_foreign_keys(|_, parent, key| {
            if let Some(to) = moves.get(&parent) {
                key.parent_database = Some(to.database.clone()).filter(|it| *it != ours);
                key.parent = to.table.clone();
            }
        });
    }

    /// `change` gets each key with the names of its table and of its parent.
    fn change_foreign_keys(&mut self, change: impl Fn(&Name, TableRef, &mut ForeignKey)) {
        let mut changed = Vec::new();
        for (name, tracked) in &self.catalog.tables {
            let Some(old) = tracked.definition.as_ref().map(|it| &it.foreign_keys) else {
                continue;
            };
            let mut keys = old.clone();
            for key in &mut keys {
                let parent = TableRef {
                    database: key
                        .parent_database
                        .as_ref()
                        .unwrap_or(&self.database)
                        .clone(),
                    table: key.parent.clone(),
                };
                change(name, parent, key);
            }
            if keys != *old {
                changed.push((name.clone(), keys));
            }
        }
        for (name, keys) in changed {
            if let Some(definition) = self.table(&name).and_then(|it| it.definition.as_mut()) {
                definition.foreign_keys = keys;
            }
        }
    }
}

/// Renames the keys that are named after their table. `None` if the server may have done otherwise.
pub fn rename_generated(
    keys: &mut [ForeignKey],
    from: &str,
    to: &str,
    dialect: Dialect,
) -> Option<()> {
    let prefix = generated_prefix(from);
    for key in &mut *keys {
        if let Some(rest) = key.name.strip_prefix(&prefix) {
            names_after_tables(dialect).then_some(())?;
            key.name = format!("{}{rest}", generated_prefix(to)).into();
        }
    }
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    Some(())
}

fn generated_prefix(table: &str) -> String {
    format!("{table}_ibfk_")
}

/// MariaDB 12.1 has changed how it names foreign keys.
fn names_after_tables(dialect: Dialect) -> bool {
    !dialect.is_mariadb || dialect.version < (12, 1, 0)
}

fn has(keys: &[ForeignKey], name: &str) -> bool {
    keys.iter().any(|key| same(&key.name, name))
}

/// The new names by the old ones in lower case.
fn column_renames(clauses: &[Clause]) -> BTreeMap<String, &Name> {
    let renames = clauses.iter().filter_map(|clause| match clause {
        Clause::RenameColumn { old, new, .. } => Some((old, new)),
        Clause::Column {
            replaces: Some(old),
            declared,
            ..
        } => Some((old, &declared.name)),
        _ => None,
    });
    renames
        .map(|(old, new)| (old.to_lowercase(), new))
        .collect()
}

fn rename_all(names: &mut [Name], renames: &BTreeMap<String, &Name>) {
    for name in names {
        if let Some(&new) = renames.get(&name.to_lowercase()) {
            *name = new.clone();
        }
    }
}

fn spelt_as_in(definition: &Definition, names: &[Name]) -> Option<Vec<Name>> {
    let spelt = |name: &Name| Some(definition.columns[definition.position(name)?].name.clone());
    names.iter().map(spelt).collect()
}
