//! The clauses of `ALTER TABLE`.

use super::Cursor;
use crate::statement::Clause;

/// Whole clauses that change no column and no row.
const HARMLESS: &[&str] = &[
    "DISABLE KEYS",
    "ENABLE KEYS",
    "FORCE",
    "REMOVE PARTITIONING",
    "UPGRADE PARTITIONING",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
];

/// The starts of such clauses that run to the statement's end.
const HARMLESS_TO_THE_END: &[&str] = &[
    "ADD PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "COALESCE PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];

/// Clauses that take rows out or bring others in, and run to the statement's end.
const MOVING_ROWS: &[&str] = &[
    "DISCARD PARTITION",
    "DISCARD TABLESPACE",
    "DROP PARTITION",
    "IMPORT PARTITION",
    "IMPORT TABLESPACE",
    "REPAIR PARTITION",
    "TRUNCATE PARTITION",
];

impl Cursor<'_> {
    /// Goes on after a clause that it cannot read, since a later one may rename the table.
    pub(super) fn alterations(&mut self, clauses: &mut Vec<Clause>) {
        while !self.at_end() {
            let start = self.clone();
            if self.alteration(clauses).is_none() {
                clauses.push(Clause::Unreadable);
                // Whatever was read stays behind, or the time would not be linear.
                if !self.is_past(&start) {
                    self.skip();
                }
                self.skip_item();
            }
            self.eat_symbol(',');
        }
    }

    fn alteration(&mut self, clauses: &mut Vec<Clause>) -> Option<()> {
        if self.eat_any(HARMLESS) {
        } else if self.eat_any(HARMLESS_TO_THE_END) {
            self.skip_rest();
        } else if let Some(operation) = MOVING_ROWS.iter().find(|start| self.at(start)) {
            clauses.push(Clause::MovesRows(operation));
            self.skip_rest();
        } else if self.eat("REORGANIZE PARTITION") {
            // Ranges must still cover what they did, but rows that are in no new list are deleted.
            if self.find(&["VALUES IN"]) {
                clauses.push(Clause::MovesRows("REORGANIZE PARTITION"));
            }
            self.skip_rest();
        } else if self.eat("EXCHANGE PARTITION") {
            self.name()?;
            self.expect("WITH TABLE")?;
            clauses.push(Clause::Exchange(self.table()?));
        } else if self.eat("CONVERT PARTITION") {
            self.name()?;
            self.expect("TO TABLE")?;
            clauses.push(Clause::Detach(self.table()?));
        } else if self.eat("CONVERT TABLE") {
            clauses.push(Clause::Absorb(self.table()?));
            self.skip_rest();
        } else if self.eat("CONVERT TO") {
            clauses.push(Clause::Convert(self.charset_option()??));
            clauses.push(Clause::Equates);
            if self.at("COLLATE") {
                self.charset_option()?;
            }
        } else if self.eat("ORDER BY") {
            self.ordering()?;
        } else if self.eat("ADD") {
            self.addition(clauses)?;
        } else if self.eat("DROP") {
            self.removal(clauses)?;
        } else if self.eat("RENAME") {
            clauses.push(self.renaming()?);
        } else if self.at_any(&["CHANGE", "MODIFY"]) {
            let renames = self.eat("CHANGE") || !self.eat("MODIFY");
            self.eat("COLUMN");
            let conditional = self.eat("IF EXISTS");
            let old = match renames {
                true => self.name()?,
                false => self.clone().name()?,
            };
            self.column(Some(old), conditional, clauses)?;
        } else if self.eat("ALTER") {
            if !self.at_any(&["INDEX", "KEY", "CHECK", "CONSTRAINT"]) {
                self.eat("COLUMN");
                self.eat("IF EXISTS");
                let name = self.name()?;
                if !self.at_any(&["SET VISIBLE", "SET INVISIBLE"]) {
                    (self.at_any(&["SET DEFAULT", "DROP DEFAULT"])).then_some(())?;
                    clauses.push(Clause::ChangeDefault(name));
                }
            }
            self.skip_item();
        } else {
            self.table_option(clauses)?;
        }
        Some(())
    }

    /// Its commas are those of the clauses too, so it ends at one that no column follows.
    fn ordering(&mut self) -> Option<()> {
        loop {
            self.qualified_name()?;
            self.eat_any(&["ASC", "DESC"]);
            let mut next = self.clone();
            let is_column = next.eat_symbol(',')
                && next.qualified_name().is_some()
                && (next.at_end() || next.at_symbol(',') || next.at_any(&["ASC", "DESC"]));
            if !is_column {
                return Some(());
            }
            self.advance();
        }
    }

    fn addition(&mut self, clauses: &mut Vec<Clause>) -> Option<()> {
        // It adds or takes columns that no clause names.
        if self.at("SYSTEM VERSIONING") {
            return None;
        }
        self.eat("COLUMN");
        let conditional = self.eat("IF NOT EXISTS");
        match self.at_symbol('(') {
            true => (self.bracketed(|this| this.element(conditional, clauses))).map(drop),
            false => self.element(conditional, clauses),
        }
    }

    fn removal(&mut self, clauses: &mut Vec<Clause>) -> Option<()> {
        if self.at_any(&["SYSTEM VERSIONING", "PERIOD FOR SYSTEM_TIME"]) {
            return None;
        }
        if self.eat_any(&["PERIOD FOR", "PERIOD IF EXISTS FOR"]) {
            return self.name().map(drop);
        }
        let clause = if self.eat("PRIMARY KEY") {
            Clause::DropIndex("PRIMARY".into())
        } else if self.eat_any(&["INDEX", "KEY", "CHECK"]) {
            self.eat("IF EXISTS");
            Clause::DropIndex(self.name()?)
        } else if self.eat("CONSTRAINT") {
            self.eat("IF EXISTS");
            Clause::DropConstraint(self.name()?)
        } else if self.eat("FOREIGN KEY") {
            Clause::DropReference {
                conditional: self.eat("IF EXISTS"),
                name: self.name()?,
            }
        } else {
            self.eat("COLUMN");
            let conditional = self.eat("IF EXISTS");
            let name = self.name()?;
            self.eat_any(&["RESTRICT", "CASCADE"]);
            Clause::DropColumn { name, conditional }
        };
        clauses.push(clause);
        Some(())
    }

    fn renaming(&mut self) -> Option<Clause> {
        let is_column = self.eat("COLUMN");
        if !is_column && !self.eat_any(&["INDEX", "KEY"]) {
            let _ = self.eat_any(&["TO", "AS"]) || self.eat_symbol('=');
            return self.table().map(Clause::RenameTo);
        }
        let conditional = self.eat("IF EXISTS");
        let old = self.name()?;
        self.expect("TO")?;
        let new = self.name()?;
        Some(match is_column {
            true => Clause::RenameColumn {
                old,
                new,
                conditional,
            },
            false => Clause::DropIndex(old),
        })
    }
}
