//! Which tables a statement writes, when it was logged as text. Those that it only reads do not count.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_model::Name;

use super::Cursor;
use crate::statement::{Action, TableRef};

const STARTS: &[&str] = &[
    "CALL", "DELETE", "DO", "INSERT", "LOAD", "REPLACE", "SELECT", "UPDATE", "WITH",
];
const MODIFIERS: &[&str] = &[
    "DELAYED",
    "HIGH_PRIORITY",
    "IGNORE",
    "LOW_PRIORITY",
    "QUICK",
];

/// Where the list of tables ends.
const AFTER_TABLES: &[&str] = &["SET", "WHERE", "ORDER BY", "LIMIT", "RETURNING"];

/// The tables of an UPDATE or a DELETE.
#[derive(Default)]
struct Joined {
    tables: Vec<TableRef>,
    /// By each word that may be their alias or name, in lower case.
    by_alias: BTreeMap<String, Vec<TableRef>>,
}

impl Joined {
    /// The tables that `names` stand for; all of them if one of those is not clear.
    fn resolve(self, names: BTreeSet<Option<Name>>) -> Vec<TableRef> {
        let aliases = BTreeSet::from_iter(
            names
                .iter()
                .map(|it| it.as_ref().map(|it| it.to_lowercase())),
        );
        let found = aliases
            .iter()
            .map(|alias| self.by_alias.get(alias.as_ref()?));
        match found.collect::<Option<Vec<_>>>() {
            Some(found) => found.into_iter().flatten().cloned().collect(),
            None => self.tables,
        }
    }
}

impl Cursor<'_> {
    pub(super) fn at_write(&self) -> bool {
        let sets_variable = self.at("SET") && !self.at_any(&["SET PASSWORD", "SET DEFAULT ROLE"]);
        self.at_any(STARTS) || sets_variable || self.at_symbol('(')
    }

    pub(super) fn write(&mut self) -> Option<Action> {
        if self.eat("WITH") {
            while !self.at_end() && !self.at_any(&["UPDATE", "DELETE", "SELECT"]) {
                self.skip();
            }
        }
        let tables = if self.eat_any(&["INSERT", "REPLACE"]) {
            while self.eat_any(MODIFIERS) {}
            self.eat("INTO");
            vec![self.table()?]
        } else if self.eat("LOAD") {
            self.find(&["INTO TABLE"]);
            self.expect("INTO TABLE")?;
            vec![self.table()?]
        } else if self.eat("UPDATE") {
            while self.eat_any(MODIFIERS) {}
            self.updated()?
        } else {
            self.expect("DELETE")?;
            while self.eat_any(MODIFIERS) {}
            self.deleted()?
        };
        Some(Action::Write(tables))
    }

    fn updated(&mut self) -> Option<Vec<TableRef>> {
        let joined = self.joined()?;
        self.expect("SET")?;
        let targets = self.list(|this| {
            let mut path = this.path()?;
            this.expect_symbol('=')
                .or_else(|| this.expect_symbol(':'))?;
            while !this.at_end() && !this.at_symbol(',') && !this.at_any(&["WHERE", "ORDER BY"]) {
                this.skip();
            }
            path.pop();
            Some(path.pop())
        })?;
        Some(joined.resolve(targets.into_iter().collect()))
    }

    fn deleted(&mut self) -> Option<Vec<TableRef>> {
        if self.eat_any(&["FROM", "HISTORY FROM"]) {
            let mut single = self.clone();
            let table = single.table();
            if table.is_some()
                && !single.at_symbol(',')
                && !single.at_symbol('.')
                && !single.at("USING")
            {
                return Some(Vec::from_iter(table));
            }
        }
        let targets = self.list(|this| Some(this.path()?.pop()))?;
        self.eat_any(&["FROM", "USING"]).then_some(())?;
        Some(self.joined()?.resolve(targets.into_iter().collect()))
    }

    /// Names with dots between them, without a final `*`.
    fn path(&mut self) -> Option<Vec<Name>> {
        let mut path = vec![self.name()?];
        while self.eat_symbol('.') && !self.eat_symbol('*') {
            path.push(self.name()?);
        }
        Some(path)
    }

    fn joined(&mut self) -> Option<Joined> {
        let mut joined = Joined::default();
        let mut expects_table = true;
        while !self.at_end() && !self.at_any(AFTER_TABLES) {
            if !expects_table {
                // An index hint may say FOR JOIN or FOR ORDER BY.
                self.eat_any(&["FOR JOIN", "FOR ORDER BY"]);
                expects_table = self.at_symbol(',') || self.at_any(&["JOIN", "STRAIGHT_JOIN"]);
                if self.eat_symbol('.') {
                    self.advance();
                } else {
                    self.skip();
                }
            } else if self.at_any(&["SELECT", "WITH", "VALUES", "TABLE"]) {
                while !self.at_end() && !self.at_symbol(')') {
                    self.skip();
                }
                expects_table = false;
            } else if !self.eat_symbol('(') {
                let table = self.table()?;
                if self.eat("PARTITION") {
                    self.skip_brackets()?;
                }
                self.eat("AS");
                for alias in [Some(table.table.clone()), self.clone().name()] {
                    let tables =
                        alias.map(|it| joined.by_alias.entry(it.to_lowercase()).or_default());
                    tables
                        .into_iter()
                        .for_each(|tables| tables.push(table.clone()));
                }
                joined.tables.push(table);
                expects_table = false;
            }
        }
        Some(joined)
    }
}
