//! Creates and alters tables.
//!
//! ALTER TABLE does what it can, since it also rewrites and checks views and triggers. The other
//! alterations edit the table's definition, which is put in place once for all of them.

use rowtide_model::design::{FittingKind, Preset};
use rowtide_model::{Error, Name};
use rusqlite::Connection;

use super::catalog::{self, Table};
use super::definition::{Clause, ColumnDefinition, Definition, Kind};
use super::error::Outcome;
use super::index::{KEY_INDEX, NewIndex};
use super::reshape::{self, SPARE_NAME};
use super::{SQL, default, types};
use crate::dialect::{Alteration, ColumnType, Fitted, TablePlan, standard};

pub fn create(db: &Connection, plan: &TablePlan) -> Outcome<()> {
    if plan.columns.is_empty() {
        let error = Error::stop("a table of SQLite must have a column");
        return Err(error.help("leave the table out").into());
    }
    let columns = plan.columns.iter();
    let mut definition = Definition {
        columns: (columns.map(|column| ColumnDefinition::new(&column.name, &column.ty.sql)))
            .collect(),
        ..Definition::default()
    };
    if !plan.history {
        add_primary_key(&mut definition, &plan.key)?;
    }
    db.execute(&definition.sql(&plan.place.table), [])?;
    if plan.history && !plan.key.is_empty() {
        NewIndex::for_key(plan).create(db, &plan.place.table)?;
    }
    Ok(())
}

fn add_primary_key(definition: &mut Definition, key: &[Name]) -> Outcome<()> {
    for name in key {
        let column = column(definition, name)?;
        column.set(Clause::new(Kind::NotNull, "NOT NULL"));
        if key.len() == 1 {
            column.set(Clause::new(Kind::Key, "PRIMARY KEY"));
        }
    }
    if key.len() > 1 {
        let text = format!("PRIMARY KEY ({})", SQL.list(key));
        definition.constraints.push(Clause::new(Kind::Key, text));
    }
    Ok(())
}

fn column<'a>(definition: &'a mut Definition, name: &str) -> Outcome<&'a mut ColumnDefinition> {
    let missing = || Error::stop(format!("there is no column {name}")).into();
    definition.column(name).ok_or_else(missing)
}

fn are_same(left: &[Name], right: &[Name]) -> bool {
    let is_in_right = |name: &Name| right.iter().any(|other| other.eq_ignore_ascii_case(name));
    left.len() == right.len() && left.iter().all(is_in_right)
}

pub fn alter(db: &Connection, plan: &TablePlan, alterations: &[Alteration]) -> Outcome<()> {
    for alteration in alterations {
        if let Alteration::RenameFrom(old) = alteration {
            rename(db, &old.table, &plan.place.table)?;
        }
    }
    let mut draft = Draft::of(db, plan)?;
    for alteration in alterations {
        draft.make(alteration)?;
    }
    draft.finish()
}

fn rename(db: &Connection, from: &str, to: &str) -> Outcome<()> {
    if from.eq_ignore_ascii_case(to) {
        // To SQLite, the new name is taken.
        rename(db, from, SPARE_NAME)?;
        return rename(db, SPARE_NAME, to);
    }
    let (from, to) = (SQL.quote(from), SQL.quote(to));
    db.execute(&format!("ALTER TABLE {from} RENAME TO {to}"), [])?;
    Ok(())
}

/// A table as it will be.
struct Draft<'a> {
    db: &'a Connection,
    plan: &'a TablePlan,
    definition: Definition,
    key: Vec<Name>,
    /// Whether the definition has changed in more than its foreign keys and NOT NULLs.
    needs_rebuild: bool,
    /// They are made last, so that a rebuild does not make them twice.
    indexes: Vec<NewIndex>,
}

impl<'a> Draft<'a> {
    fn of(db: &'a Connection, plan: &'a TablePlan) -> Outcome<Self> {
        let table = Table::named(db, &plan.place.table)?;
        Ok(Self {
            db,
            plan,
            definition: table.definition,
            key: table.key,
            needs_rebuild: false,
            indexes: Vec::new(),
        })
    }

    fn finish(&self) -> Outcome<()> {
        let table = Table::named(self.db, &self.plan.place.table)?;
        if self.definition != table.definition {
            match self.needs_rebuild {
                true => reshape::rebuild(self.db, &table, &self.definition)?,
                false => reshape::rewrite_text(self.db, &table, &self.definition)?,
            }
        }
        (self.indexes.iter()).try_for_each(|index| index.create(self.db, &table.name))
    }

    fn alter_table(&self, action: &str) -> Outcome<()> {
        let table = SQL.quote(&self.plan.place.table);
        self.db
            .execute(&format!("ALTER TABLE {table} {action}"), [])?;
        Ok(())
    }

    /// For an ALTER TABLE that edits the definition in ways that we do not follow.
    fn finish_then(&mut self, action: &str) -> Outcome<()> {
        self.finish()?;
        self.alter_table(action)?;
        *self = Self::of(self.db, self.plan)?;
        Ok(())
    }

    fn make(&mut self, alteration: &Alteration) -> Outcome<()> {
        match alteration {
            Alteration::RenameFrom(_) | Alteration::Native { .. } => {}
            Alteration::AddColumn(plan, default) => {
                let mut column = self.typed(&plan.name, &plan.ty);
                if let Some(literal) = default {
                    column.set(default::constant(
                        &column,
                        literal,
                        self.definition.is_strict,
                    )?);
                }
                self.alter_table(&format!("ADD COLUMN {}", column.sql()))?;
                self.definition.columns.push(column);
            }
            Alteration::RenameColumn { from, to } => {
                let (from, to) = (SQL.quote(from), SQL.quote(to));
                self.finish_then(&format!("RENAME COLUMN {from} TO {to}"))?;
            }
            Alteration::Retype(name, ty) | Alteration::Convert(name, ty) => {
                let new = self.typed(name, ty);
                let column = column(&mut self.definition, name)?;
                column.declared = new.declared;
                for collation in new.clauses {
                    column.set(collation);
                }
                if !column.declared.eq_ignore_ascii_case("INTEGER") {
                    self.number_rows(name, false);
                }
                self.needs_rebuild = true;
            }
            Alteration::Retire(name) => {
                if let Some(column) = self.definition.column(name) {
                    column.remove(Kind::NotNull);
                    self.needs_rebuild |=
                        column.remove(Kind::Default) | column.remove(Kind::Generated);
                }
            }
            Alteration::DropColumn(name) => self.drop_column(name)?,
            Alteration::AddKey if self.plan.history || !self.key.is_empty() => {
                self.indexes.push(NewIndex::for_key(self.plan));
            }
            Alteration::AddKey => {
                add_primary_key(&mut self.definition, &self.plan.key)?;
                self.key.clone_from(&self.plan.key);
                self.needs_rebuild = true;
            }
            Alteration::DropKey(columns) => self.drop_key(columns)?,
            Alteration::Add(fitted) => self.add(fitted)?,
            Alteration::Remove(fitted) => self.remove(fitted)?,
        }
        Ok(())
    }

    fn typed(&self, name: &str, ty: &ColumnType) -> ColumnDefinition {
        let mut column = ColumnDefinition::new(name, &ty.sql);
        if self.definition.is_strict {
            column.declared = types::strict(&column.declared).to_owned();
        }
        column
    }

    fn drop_indexes(&mut self, is_meant: impl Fn(&str, &[Name]) -> bool) -> Outcome<()> {
        (self.indexes).retain(|index| !is_meant(&index.name, &index.columns));
        for index in catalog::indexes(self.db, &self.plan.place.table)? {
            if index.stands_alone && is_meant(index.wished_name(), &index.columns) {
                let name = SQL.quote(&index.name);
                self.db.execute(&format!("DROP INDEX {name}"), [])?;
            }
        }
        Ok(())
    }

    fn drop_key(&mut self, key: &[Name]) -> Outcome<()> {
        if !key.is_empty() && are_same(&self.key, key) {
            self.definition.remove(|clause| clause.kind == Kind::Key);
            self.definition.lacks_rowid = false;
            self.key.clear();
            self.needs_rebuild = true;
        }
        let extra = usize::from(self.plan.history);
        self.drop_indexes(|name, columns| {
            name.starts_with(KEY_INDEX)
                && are_same(&columns[..columns.len().saturating_sub(extra)], key)
        })
    }

    /// Its key, indexes and foreign keys go with it, as they do in other databases.
    fn drop_column(&mut self, name: &str) -> Outcome<()> {
        if self.definition.column(name).is_none() {
            return Ok(());
        }
        let has_it = |columns: &[Name]| columns.iter().any(|own| own.eq_ignore_ascii_case(name));
        if has_it(&self.key) {
            self.drop_key(&self.key.clone())?;
        }
        self.drop_indexes(|_, columns| has_it(columns))?;
        (self.definition.constraints)
            .retain(|clause| clause.kind != Kind::ForeignKey || !clause.lists(name));
        self.finish_then(&format!("DROP COLUMN {}", SQL.quote(name)))
    }

    /// Says whether the column is one that SQLite can number: the rowid.
    fn number_rows(&mut self, name: &str, wanted: bool) -> bool {
        let is_key = !self.definition.lacks_rowid && are_same(&self.key, &[name.into()]);
        let Some(column) = self.definition.column(name) else {
            return false;
        };
        let is_rowid = is_key && column.declared.eq_ignore_ascii_case("INTEGER");
        for key in (column.clauses.iter_mut()).filter(|clause| clause.kind == Kind::Key) {
            self.needs_rebuild |= key.set_autoincrement(wanted && is_rowid);
        }
        is_rowid
    }

    fn add(&mut self, fitted: &Fitted) -> Outcome<()> {
        let fitting = &fitted.fitting;
        let name = fitting.columns.first().map_or("", |name| name);
        let is_strict = self.definition.is_strict;
        match &fitting.kind {
            FittingKind::NotNull => {
                let column = column(&mut self.definition, name)?;
                if !column.has(Kind::NotNull) {
                    column.set(Clause::new(Kind::NotNull, "NOT NULL"));
                }
            }
            FittingKind::Default(Some(preset)) => {
                let column = column(&mut self.definition, name)?;
                let default = match preset {
                    Preset::Literal(literal) => default::constant(column, literal, is_strict)?,
                    Preset::Now => default::present(column),
                };
                self.needs_rebuild |= !column.has(Kind::Generated) && column.set(default);
            }
            FittingKind::AutoIncrement => {
                if !self.number_rows(name, true) {
                    let table = &self.plan.place;
                    tracing::warn!(
                        "{table}.{name} is not numbered in the target: SQLite numbers only a single integer key"
                    );
                }
            }
            FittingKind::Index {
                refuses,
                plain: true,
            } => self.indexes.push(NewIndex {
                name: fitting.name.to_string(),
                columns: fitting.columns.clone(),
                is_unique: *refuses,
            }),
            _ => {
                let (head, reactions) = standard::foreign_key(SQL, fitted).ok_or_else(|| {
                    Error::stop(format!("SQLite has nothing like {}", fitting.slot))
                })?;
                self.remove(fitted)?;
                self.definition.constraints.push(Clause {
                    name: Some(fitting.name.to_string()),
                    ..Clause::new(Kind::ForeignKey, format!("{head} {reactions}"))
                });
            }
        }
        Ok(())
    }

    fn remove(&mut self, Fitted { fitting, .. }: &Fitted) -> Outcome<()> {
        let name = fitting.columns.first().map_or("", |name| name);
        let is_named = |own: &str| own.eq_ignore_ascii_case(&fitting.name);
        match (&fitting.kind, self.definition.column(name)) {
            (FittingKind::NotNull, Some(column)) => drop(column.remove(Kind::NotNull)),
            (FittingKind::Default(_), Some(column)) => {
                self.needs_rebuild |= column.remove(Kind::Default);
            }
            (FittingKind::AutoIncrement, _) => drop(self.number_rows(name, false)),
            (FittingKind::Index { .. }, _) => self.drop_indexes(|own, _| is_named(own))?,
            (FittingKind::ForeignKey { .. }, _) => self.definition.remove(|clause| {
                clause.kind == Kind::ForeignKey && clause.name.as_deref().is_some_and(is_named)
            }),
            _ => {}
        }
        Ok(())
    }
}
