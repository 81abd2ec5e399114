//! The tables of one database as of a place in the binlog.
//!
//! Invariant: a table that has a definition has the one that the server had at that place, and if
//! neither of its counters was raised, DDL has left its rows as they were. What would put that in doubt
//! makes the table unknown, and an unknown table has a raised counter by the time it is known again.

mod column;
mod filling;
mod redefine;
mod references;
mod rename;
mod tracked;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_client_mysql::definition::Definition;
use rowtide_model::Name;
use serde::{Deserialize, Serialize};

use crate::session::{Dialect, Session};
use crate::shadow_of;
use crate::statement::{Action, Body, Charset, Clause, DatabaseChange, Statement, TableRef};
use redefine::{Redefined, Redefinition};
pub use tracked::{Tracked, agree};

const NOT_UNDERSTOOD: &str = "a statement that changed it was not understood";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub database: Name,
    /// The database's default; empty while that is not known.
    pub charset: Name,
    pub next_id: u64,
    /// All base tables, and neither views nor sequences.
    pub tables: BTreeMap<Name, Arc<Tracked>>,
}

impl Catalog {
    pub fn new(database: Name, charset: Name) -> Self {
        Self {
            database,
            charset,
            next_id: 1,
            tables: BTreeMap::new(),
        }
    }

    /// Returns the names whose entry was added, changed or removed, and those of tables with DDL that
    /// changes no entry, such as a new index.
    pub fn apply(&mut self, statement: &Statement) -> Vec<Name> {
        self.replace(statement).into_keys().collect()
    }

    /// As [`Catalog::apply`], and gives each name with the entry that it had before.
    pub fn replace(&mut self, statement: &Statement) -> BTreeMap<Name, Option<Arc<Tracked>>> {
        let mut edit = Edit {
            database: statement.session.dialect.fold(&self.database),
            catalog: self,
            session: &statement.session,
            touched: BTreeMap::new(),
        };
        edit.apply(&statement.action);
        edit.touched
    }

    /// Takes `information_schema`'s word for a table, and says whether that changed anything. A table
    /// that was there keeps its id and, by name, those of its columns, and has `removals` raised.
    pub fn adopt(&mut self, name: &Name, definition: Definition) -> bool {
        let mut table = match self.tables.get(name) {
            Some(table) => {
                let reason = match &table.definition {
                    Some(tracked) if agree(tracked, &definition) => return false,
                    Some(_) => "its definition is not the one that the binlog has led to".into(),
                    None => table.reason.clone(),
                };
                let mut table = Tracked::clone(table);
                table.note_removal(reason);
                table
            }
            None => self.new_table(),
        };
        table.succeed(definition);
        self.tables.insert(name.clone(), table.into());
        true
    }

    /// Makes the table unknown.
    pub fn forget_definition(&mut self, name: &Name) {
        if let Some(table) = self.tables.get_mut(name) {
            Arc::make_mut(table).forget("its rows in the binlog do not fit its definition");
        }
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn new_table(&mut self) -> Tracked {
        Tracked {
            id: self.new_id(),
            ..Tracked::default()
        }
    }
}

/// The applying of one statement.
struct Edit<'a> {
    catalog: &'a mut Catalog,
    session: &'a Session,
    /// The catalog's, as the statement has it.
    database: Name,
    /// Each with its entry from before the statement.
    touched: BTreeMap<Name, Option<Arc<Tracked>>>,
}

impl Edit<'_> {
    fn dialect(&self) -> Dialect {
        self.session.dialect
    }

    fn table(&mut self, name: &Name) -> Option<&mut Tracked> {
        let table = self.catalog.tables.get_mut(name)?;
        (self.touched.entry(name.clone())).or_insert_with(|| Some(table.clone()));
        Some(Arc::make_mut(table))
    }

    fn ours(&mut self, table: &TableRef) -> Option<&mut Tracked> {
        self.table(table.within(&self.database)?)
    }

    fn insert(&mut self, name: &Name, table: Tracked) {
        let earlier = self.catalog.tables.insert(name.clone(), table.into());
        self.touched.entry(name.clone()).or_insert(earlier);
    }

    fn remove(&mut self, name: &Name) -> Option<Arc<Tracked>> {
        let table = self.catalog.tables.remove(name)?;
        (self.touched.entry(name.clone())).or_insert_with(|| Some(table.clone()));
        Some(table)
    }

    fn drop_table(&mut self, table: &TableRef) {
        if let Some(name) = table.within(&self.database) {
            self.remove(name);
        }
    }

    fn create_unknown(&mut self, name: &Name, reason: &str) {
        let table = Tracked {
            reason: reason.into(),
            ..self.catalog.new_table()
        };
        self.insert(name, table);
    }

    fn apply(&mut self, action: &Action) {
        match action {
            Action::Create {
                table,
                if_absent,
                body,
            } => {
                if let Some(name) = table.within(&self.database)
                    && !(*if_absent && self.catalog.tables.contains_key(name))
                {
                    self.create(name, body);
                }
            }
            Action::Alter(table, clauses) => self.alter(table, clauses),
            Action::Rename(pairs) => self.rename(pairs),
            Action::Drop(tables) => tables.iter().for_each(|table| self.drop_table(table)),
            Action::Repair(tables) => {
                for table in tables {
                    // InnoDB has no repair, and the statement is logged all the same.
                    if let Some(table) = self.ours(table)
                        && table
                            .definition
                            .as_ref()
                            .is_some_and(|it| !it.transactional)
                    {
                        table.note_removal("REPAIR TABLE may have removed rows".into());
                    }
                }
            }
            Action::Database(name, change) if *name == self.database => {
                self.change_database(change)
            }
            Action::AnyDdl(databases) if databases.contains(&self.database) => {
                for (name, table) in &mut self.catalog.tables {
                    self.touched.insert(name.clone(), Some(table.clone()));
                    Arc::make_mut(table)
                        .forget("a statement that may have changed it was not understood");
                }
            }
            _ => {}
        }
    }

    fn change_database(&mut self, change: &DatabaseChange) {
        let (empties, charset) = match change {
            // It is logged also when the database was there, and even an empty one may have been.
            DatabaseChange::Create {
                if_absent: true, ..
            }
            | DatabaseChange::Alter(None) => return,
            DatabaseChange::Create {
                replaces, charset, ..
            } => (*replaces, charset),
            DatabaseChange::Alter(charset) => (false, charset),
            DatabaseChange::Drop => (true, &None),
        };
        if empties {
            let all = std::mem::take(&mut self.catalog.tables).into_iter();
            (self.touched).extend(all.map(|(name, table)| (name, Some(table))));
        }
        self.catalog.charset = match charset {
            Some(Charset::Named(name)) => name.clone(),
            _ => Name::default(),
        };
    }

    fn create(&mut self, name: &Name, body: &Body) {
        let created = match body {
            Body::Clauses(clauses) if clauses.iter().any(|it| matches!(it, Clause::Sequence)) => {
                self.remove(name);
                return;
            }
            Body::Clauses(clauses) => {
                let nothing = Definition {
                    charset: self.catalog.charset.clone(),
                    // `default_storage_engine` is not logged, and replicas assume their own too.
                    transactional: true,
                    ..Definition::default()
                };
                (self.redefine(name, &nothing, 0, clauses)).map(|it| it.definition)
            }
            Body::Like(model) => (model.within(&self.database))
                .and_then(|model| self.catalog.tables.get(model)?.definition.clone())
                .map(|model| Definition {
                    foreign_keys: Vec::new(),
                    ..model
                }),
            Body::Query => None,
        };
        let Some(definition) = created else {
            return self.create_unknown(
                name,
                "the statement that made it does not tell its definition",
            );
        };
        let mut table = self.catalog.new_table();
        table.succeed(definition);
        self.insert(name, table);
    }

    fn redefine(
        &self,
        name: &Name,
        old: &Definition,
        last_column_id: u32,
        clauses: &[Clause],
    ) -> Option<Redefined> {
        if (clauses.iter()).any(|it| matches!(it, Clause::Unreadable | Clause::Sequence)) {
            return None;
        }
        let redefinition = Redefinition {
            old,
            last_column_id,
            clauses,
            session: self.session,
            database_charset: &self.catalog.charset,
        };
        let mut new = redefinition.carry_out()?;
        new.definition.foreign_keys = self.foreign_keys(name, old, &new.definition, clauses)?;
        Some(new)
    }

    fn alter(&mut self, table: &TableRef, clauses: &[Clause]) {
        if let Some(name) = table.within(&self.database) {
            self.alter_ours(name, clauses);
        }
        self.follow_columns(table, clauses);
        let mut new_name = None;
        for clause in clauses {
            match clause {
                Clause::RenameTo(name) => new_name = Some(name),
                Clause::Exchange(other) => {
                    if let Some(other) = self.ours(other) {
                        other.note_removal(moved_rows("EXCHANGE PARTITION"));
                    }
                }
                Clause::Absorb(other) => self.drop_table(other),
                Clause::Detach(other) => {
                    if let Some(name) = other.within(&self.database) {
                        self.create_unknown(name, "it was made of a partition");
                    }
                }
                _ => {}
            }
        }
        if let Some(new_name) = new_name {
            self.rename(&[[table.clone(), new_name.clone()]]);
        }
    }

    fn alter_ours(&mut self, name: &Name, clauses: &[Clause]) {
        // What is not there is a sequence, or was named with IF EXISTS.
        let Some(old) = self.catalog.tables.get(name) else {
            return;
        };
        let new = (old.definition.as_ref())
            .and_then(|definition| self.redefine(name, definition, old.last_column_id, clauses));
        let Some(table) = self.table(name) else {
            return;
        };
        let mut moving = None;
        for clause in clauses {
            match clause {
                Clause::DropIndex(name)
                | Clause::DropConstraint(name)
                | Clause::DropReference { name, .. } => {
                    table.note_dropped(name, 1);
                }
                Clause::Equates => table.may_lack_rows |= shadow_of(name).is_some(),
                Clause::Ignore => moving = Some("ALTER IGNORE"),
                Clause::MovesRows(operation) => moving = Some(operation),
                Clause::Exchange(_) => moving = Some("EXCHANGE PARTITION"),
                Clause::Detach(_) | Clause::Absorb(_) => moving = Some("CONVERT"),
                _ => {}
            }
        }
        let Some(new) = new else {
            return table.forget(NOT_UNDERSTOOD);
        };
        (table.definition, table.last_column_id) = (Some(new.definition), new.last_column_id);
        if let Some(reason) = new.rewrite {
            table.note_rewrite(reason);
        }
        if let Some(reason) = moving.map(moved_rows).or(new.removal) {
            table.note_removal(reason);
        }
    }
}

fn moved_rows(operation: &str) -> String {
    format!("{operation} may have removed or added rows, which the binlog does not list")
}

fn note_former_name(former_names: &mut Vec<Name>, old: &Name, new: &Name) {
    if old != new {
        former_names.retain(|name| name != new);
        former_names.push(old.clone());
    }
}
