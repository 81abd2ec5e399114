//! Makes an index under a name that is free.

use rowtide_model::Name;
use rusqlite::Connection;

use super::SQL;
use super::catalog::{self, NAMESAKE};
use super::error::Outcome;
use crate::dialect::TablePlan;

/// Starts the name of an index that stands in for a primary key.
pub const KEY_INDEX: &str = "_rowtide_key_";

pub struct NewIndex {
    pub name: String,
    pub columns: Vec<Name>,
    pub is_unique: bool,
}

impl NewIndex {
    pub fn for_key(plan: &TablePlan) -> Self {
        let valid_to = plan.columns.last().filter(|_| plan.history);
        let columns = plan.key.iter().chain(valid_to.map(|column| &column.name));
        Self {
            name: format!("{KEY_INDEX}{}", plan.place.table),
            columns: columns.cloned().collect(),
            is_unique: !plan.history,
        }
    }

    pub fn create(&self, db: &Connection, table: &str) -> Outcome<()> {
        let is_this = |index: &catalog::Index| {
            index.wished_name() == self.name && index.columns == self.columns
        };
        if catalog::indexes(db, table)?.iter().any(is_this) {
            return Ok(());
        }
        let mut taken = db.prepare("SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE")?;
        let (mut name, mut number) = (self.name.clone(), 1);
        while taken.exists([&name])? {
            number += 1;
            name = format!("{}{NAMESAKE}{number}", self.name);
        }
        let unique = if self.is_unique { "UNIQUE " } else { "" };
        let (name, table, columns) = (SQL.quote(&name), SQL.quote(table), SQL.list(&self.columns));
        db.execute(
            &format!("CREATE {unique}INDEX {name} ON {table} ({columns})"),
            [],
        )?;
        Ok(())
    }
}
