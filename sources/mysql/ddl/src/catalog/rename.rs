//! Renaming tables, which is also how an online migration ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_model::Name;

use super::references::rename_generated;
use super::{Edit, NOT_UNDERSTOOD, Tracked, note_former_name};
use crate::shadow::{holds_all_rows, is_shadow};
use crate::statement::TableRef;

impl Edit<'_> {
    pub(super) fn rename(&mut self, pairs: &[[TableRef; 2]]) {
        // By id, the names that a table had before the statement and has now.
        let mut names = BTreeMap::<u64, (Name, Name)>::new();
        // By name, the table that has given it up.
        let mut departed = BTreeMap::<Name, Arc<Tracked>>::new();
        for [from, to] in pairs.iter().filter(|[from, to]| from != to) {
            let to = to.within(&self.database);
            let Some(from) = from.within(&self.database) else {
                if let Some(to) = to {
                    self.create_unknown(to, "it came from another database");
                }
                continue;
            };
            // Views and sequences are renamed by the same statement.
            let Some(table) = self.remove(from) else {
                continue;
            };
            let first_name = names.remove(&table.id).map(|(first, _)| first);
            let first_name = first_name.unwrap_or_else(|| {
                departed.insert(from.clone(), table.clone());
                from.clone()
            });
            let Some(to) = to else {
                continue;
            };
            let mut table = Arc::unwrap_or_clone(table);
            if let Some(definition) = &mut table.definition
                && rename_generated(&mut definition.foreign_keys, from, to, self.dialect())
                    .is_none()
            {
                table.forget(NOT_UNDERSTOOD);
            }
            match departed.remove(to).filter(|_| is_shadow(&first_name, to)) {
                Some(original) => {
                    if let Some((_, name)) = names.remove(&original.id) {
                        self.make_stranger(&name);
                    }
                    table.may_lack_rows |= !holds_all_rows(&first_name);
                    table = original.migrated(&table);
                }
                None => _ = names.insert(table.id, (first_name, to.clone())),
            }
            self.insert(to, table);
        }
        for (first, last) in names.values() {
            if let Some(table) = self.table(last) {
                note_former_name(&mut table.former_names, first, last);
            }
        }
        self.follow_tables(pairs);
    }

    /// What a migration leaves behind is not the table that it was.
    fn make_stranger(&mut self, name: &Name) {
        let id = self.catalog.new_id();
        if let Some(table) = self.table(name) {
            table.id = id;
            table.former_names.clear();
        }
    }
}
