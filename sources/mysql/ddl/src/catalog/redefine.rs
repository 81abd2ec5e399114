//! The definition that a table has after the clauses of one statement.
//!
//! The server does not apply them in turn. It first goes through the old columns, dropping and
//! changing them by their old names; then it adds and moves columns in the statement's order, by their
//! new names. Where the clauses do not fit the old definition, one of the two is not what we think it
//! is, and the answer is `None`.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_client_mysql::definition::{Column, Definition, Versioning, is_transactional};
use rowtide_client_mysql::design::words::same;
use rowtide_model::Name;

use super::column::{Charsets, convert, declare};
use super::note_former_name;
use crate::charset::width;
use crate::session::{Mode, Session};
use crate::statement::{Charset, Clause, Declared, Generated, Place};

const MOST_COLUMNS: usize = 4096;
/// The name of the key that MySQL gives to a table without one, and keeps in the first place.
const GENERATED_KEY: &str = "my_row_id";

pub struct Redefined {
    /// Without foreign keys.
    pub definition: Definition,
    pub last_column_id: u32,
    /// Why values may have changed, and why rows may have.
    pub rewrite: Option<String>,
    pub removal: Option<String>,
}

pub struct Redefinition<'a> {
    /// It has no columns if the table is being created.
    pub old: &'a Definition,
    pub last_column_id: u32,
    pub clauses: &'a [Clause],
    pub session: &'a Session,
    pub database_charset: &'a Name,
}

/// A column of the new definition.
pub struct Slot<'a> {
    pub column: Column,
    pub was: Option<&'a Column>,
    pub declared: Option<&'a Declared>,
}

enum Fate<'a> {
    Dropped,
    Renamed(&'a Name),
    Declared(&'a Declared),
}

impl<'a> Redefinition<'a> {
    pub fn carry_out(&self) -> Option<Redefined> {
        let charsets = self.charsets()?;
        let mut slots = self.kept_columns(&charsets)?;
        let mut last_column_id = self.last_column_id;
        self.add_and_move(&mut slots, &charsets, &mut last_column_id)?;
        let versioning = self.versioning(&slots)?;
        let key = self.key(&mut slots, versioning.as_ref())?;
        let engine = self.engine()?;
        let transactional = engine.map_or(self.old.transactional, is_transactional);
        let (rewrite, changes_key_values) = self.judge_values(&mut slots, &key, transactional);
        let old_key =
            (self.old.key_positions().into_iter()).map(|place| self.old.columns[place].id);
        let removal = if changes_key_values {
            Some("the values of its primary key may have changed".into())
        } else if !old_key.eq(key.iter().map(|&place| slots[place].column.id)) {
            Some("its primary key was changed".into())
        } else {
            let keeps_rows = |it: &&str| matches!(*it, "innodb" | "myisam" | "aria" | "rocksdb");
            (engine.filter(|it| !keeps_rows(it))).map(|it| format!("its engine became {it}"))
        };
        let numbered = slots.iter().find(|slot| match slot.declared {
            Some(declared) => declared.auto_increment,
            None => slot.was.is_some_and(|was| self.was_numbered(was)),
        });
        let definition = Definition {
            key: Vec::from_iter(key.iter().map(|&place| slots[place].column.name.clone())),
            auto_increment: numbered.map(|slot| slot.column.name.clone()),
            columns: Vec::from_iter(slots.into_iter().map(|slot| slot.column)),
            charset: charsets.default,
            transactional,
            versioning,
            foreign_keys: Vec::new(),
        };
        Some(Redefined {
            definition,
            last_column_id,
            rewrite,
            removal,
        })
    }

    pub fn is_new(&self) -> bool {
        self.old.columns.is_empty()
    }

    pub fn was_numbered(&self, column: &Column) -> bool {
        self.old.auto_increment.as_ref() == Some(&column.name)
    }

    fn charsets(&self) -> Option<Charsets> {
        let (mut default, mut converted) = (None, None);
        for clause in self.clauses {
            let (Clause::DefaultCharset(stated) | Clause::Convert(stated)) = clause else {
                continue;
            };
            let charset = match stated {
                Charset::Named(name) => name,
                Charset::Inherited => self.database_charset,
            };
            if default
                .replace(charset)
                .is_some_and(|other| other != charset)
            {
                return None;
            }
            if let Clause::Convert(_) = clause {
                // It counts lengths in bytes from then on.
                converted = Some((**charset != *"binary").then(|| charset.clone())?);
            }
        }
        let default = default.unwrap_or(&self.old.charset).clone();
        width(&default).map(|_| Charsets { default, converted })
    }

    /// The outer `None` is for an engine in whose place the server may have put another.
    fn engine(&self) -> Option<Option<&'a str>> {
        let engine = self.clauses.iter().rev().find_map(|clause| match clause {
            Clause::Engine(name) => Some(&**name),
            _ => None,
        });
        let is_certain = match engine {
            None | Some("innodb" | "myisam" | "memory" | "heap") => true,
            Some("aria") if self.session.dialect.is_mariadb => true,
            Some("innobase" | "default") => false,
            Some(_) => self.session.has(Mode::NoEngineSubstitution),
        };
        is_certain.then_some(engine)
    }

    /// What becomes of the old columns that a clause names, by their lower-case names.
    fn fates(&self) -> Option<BTreeMap<String, Fate<'a>>> {
        let old = BTreeSet::from_iter(self.old.columns.iter().map(|it| it.name.to_lowercase()));
        let mut fates = BTreeMap::new();
        let mut added = BTreeSet::new();
        for clause in self.clauses {
            let (name, fate, conditional) = match clause {
                Clause::DropColumn { name, conditional } => (name, Fate::Dropped, conditional),
                Clause::RenameColumn {
                    old,
                    new,
                    conditional,
                } => (old, Fate::Renamed(new), conditional),
                Clause::Column {
                    replaces: Some(old),
                    declared,
                    conditional,
                    ..
                } => (old, Fate::Declared(declared), conditional),
                Clause::Column { declared, .. } => {
                    added.insert(declared.name.to_lowercase());
                    continue;
                }
                _ => continue,
            };
            let name = name.to_lowercase();
            if old.contains(&name) {
                fates.insert(name, fate).is_none().then_some(())?;
            } else if !conditional
                || added.contains(&name)
                || matches!(fate, Fate::Declared(declared) if declared.constrains)
            {
                return None;
            }
        }
        Some(fates)
    }

    fn kept_columns(&self, charsets: &Charsets) -> Option<Vec<Slot<'a>>> {
        let fates = self.fates()?;
        let mut slots = Vec::new();
        for was in &self.old.columns {
            let (mut column, mut declared) = (was.clone(), None);
            match fates.get(&was.name.to_lowercase()) {
                Some(Fate::Dropped) => continue,
                Some(&Fate::Renamed(name)) => column.name = name.clone(),
                Some(&Fate::Declared(anew)) => {
                    declared = Some(anew);
                    column = Column {
                        id: was.id,
                        former_names: column.former_names,
                        ..declare(anew, charsets, self.session)?
                    };
                }
                None => {}
            }
            if let (None, Some(charset)) = (declared, &charsets.converted) {
                convert(&mut column, charset, self.session)?;
            }
            note_former_name(&mut column.former_names, &was.name, &column.name);
            slots.push(Slot {
                column,
                was: Some(was),
                declared,
            });
        }
        Some(slots)
    }

    fn add_and_move(
        &self,
        slots: &mut Vec<Slot<'a>>,
        charsets: &Charsets,
        last_id: &mut u32,
    ) -> Option<()> {
        let mut taken =
            BTreeSet::from_iter(self.old.columns.iter().map(|it| it.name.to_lowercase()));
        let mut count = 0;
        for clause in self.clauses {
            let Clause::Column {
                replaces,
                declared,
                place,
                conditional,
            } = clause
            else {
                continue;
            };
            count += 1;
            (count <= MOST_COLUMNS).then_some(())?;
            let slot = if replaces.is_some() {
                let is_it = |slot: &Slot| {
                    slot.declared
                        .is_some_and(|it| std::ptr::eq(it, &**declared))
                };
                match place.as_ref().and_then(|_| slots.iter().position(is_it)) {
                    Some(from) => slots.remove(from),
                    None => {
                        taken.insert(declared.name.to_lowercase());
                        continue;
                    }
                }
            } else if *conditional && taken.contains(&declared.name.to_lowercase()) {
                (!declared.constrains).then_some(())?;
                continue;
            } else {
                *last_id = last_id.checked_add(1)?;
                let column = Column {
                    id: *last_id,
                    ..declare(declared, charsets, self.session)?
                };
                Slot {
                    column,
                    was: None,
                    declared: Some(declared),
                }
            };
            taken.insert(declared.name.to_lowercase());
            let to = match place {
                None => slots.len(),
                Some(Place::First) => 0,
                Some(Place::After(name)) => find(slots, name)? + 1,
            };
            slots.insert(to, slot);
        }
        let names = BTreeSet::from_iter(slots.iter().map(|slot| slot.column.name.to_lowercase()));
        let is_sound = names.len() == slots.len() && (1..=MOST_COLUMNS).contains(&slots.len());
        (is_sound && !self.displaces_generated_key(slots)).then_some(())
    }

    /// Whether the server has let it depends on the column's being invisible, which is not tracked.
    fn displaces_generated_key(&self, slots: &[Slot]) -> bool {
        let had_it = self
            .old
            .columns
            .first()
            .is_some_and(|first| *first.name == *GENERATED_KEY && self.was_numbered(first));
        had_it
            && !self.session.dialect.is_mariadb
            && find(slots, GENERATED_KEY).is_some_and(|it| it > 0)
    }

    fn versioning(&self, slots: &[Slot]) -> Option<Option<Versioning>> {
        let is_asked_for = (self.clauses.iter()).any(|clause| matches!(clause, Clause::Versioned));
        let period = |role| {
            let has_role =
                |slot: &&Slot| slot.declared.is_some_and(|it| it.generated == Some(role));
            slots
                .iter()
                .find(has_role)
                .map(|slot| slot.column.name.clone())
        };
        match (period(Generated::RowStart), period(Generated::RowEnd)) {
            (Some(start), Some(end)) if self.is_new() => {
                Some(Some(Versioning::Explicit { start, end }))
            }
            (None, None) if self.is_new() => Some(is_asked_for.then_some(Versioning::Implicit)),
            (None, None) => match &self.old.versioning {
                Some(Versioning::Explicit { start, end }) => Some(Some(Versioning::Explicit {
                    start: slots[successor(slots, start)?].column.name.clone(),
                    end: slots[successor(slots, end)?].column.name.clone(),
                })),
                None if is_asked_for => None,
                same => Some(same.clone()),
            },
            _ => None,
        }
    }

    /// The places of the key's columns, which it makes NOT NULL.
    fn key(&self, slots: &mut [Slot], versioning: Option<&Versioning>) -> Option<Vec<usize>> {
        let is_dropped = self.clauses.iter().any(|clause| {
            matches!(clause, Clause::DropIndex(name) | Clause::DropConstraint(name)
                if name.eq_ignore_ascii_case("PRIMARY"))
        });
        let mut key = Vec::new();
        for name in self.old.key.iter().filter(|_| !is_dropped) {
            // A column that is dropped and added again stays in the key.
            let added = || find(slots, name).filter(|&place| slots[place].was.is_none());
            key.extend(successor(slots, name).or_else(added));
        }
        for clause in self.clauses {
            let Clause::AddKey {
                columns,
                conditional,
            } = clause
            else {
                continue;
            };
            if *conditional {
                // A unique index may count as the key that exists.
                (!self.old.key.is_empty() && !is_dropped).then_some(())?;
                continue;
            }
            (key.is_empty() && columns.len() <= MOST_COLUMNS).then_some(())?;
            key = (columns.iter().map(|name| find(slots, name))).collect::<Option<_>>()?;
        }
        if let Some(Versioning::Explicit { end, .. }) = versioning {
            key.retain(|&place| slots[place].column.name != *end);
        }
        for &place in &key {
            slots[place].column.nullable = false;
        }
        Some(key)
    }
}

fn find(slots: &[Slot], name: &str) -> Option<usize> {
    (slots.iter()).position(|slot| same(&slot.column.name, name))
}

/// Where the old column `name` stands now.
fn successor(slots: &[Slot], name: &str) -> Option<usize> {
    (slots.iter()).position(|slot| slot.was.is_some_and(|was| same(&was.name, name)))
}
