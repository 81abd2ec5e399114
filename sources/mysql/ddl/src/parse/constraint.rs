//! The items in a table's brackets, which `ADD` also takes: columns, keys, indexes and checks.

use rowtide_model::Name;
use rowtide_model::design::Reaction;

use super::Cursor;
use crate::statement::{Clause, Reference};

impl Cursor<'_> {
    /// `conditional` says whether IF NOT EXISTS stands before a column.
    pub(super) fn element(&mut self, conditional: bool, clauses: &mut Vec<Clause>) -> Option<()> {
        let mut name = None;
        let mut if_absent = false;
        if self.eat("CONSTRAINT") {
            if_absent = self.eat("IF NOT EXISTS");
            if !self.at_any(&["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"]) {
                name = Some(self.name()?);
            }
        }
        if self.eat("PRIMARY KEY") {
            let conditional = self.eat("IF NOT EXISTS") || if_absent;
            while !self.at_end() && !self.at_symbol('(') {
                self.advance();
            }
            clauses.push(Clause::AddKey {
                columns: self.bracketed(Self::key_part)?,
                conditional,
            });
        } else if self.eat("FOREIGN KEY") {
            let conditional = self.eat("IF NOT EXISTS") || if_absent;
            // To MySQL this names the index alone.
            let index = self.name().filter(|_| self.is_mariadb());
            // Given both, MariaDB takes one or the other, by how it alters the table.
            if name.is_some() && index.is_some() && name != index {
                return None;
            }
            let columns = self.bracketed(Self::key_part)?;
            let reference = Reference {
                conditional,
                ..self.reference(name.or(index), columns)?
            };
            clauses.push(Clause::AddReference(reference.into()));
        } else if self.eat("UNIQUE") {
            clauses.push(Clause::Equates);
        } else if self.eat_any(&["PERIOD FOR", "PERIOD IF NOT EXISTS FOR"]) {
            // Any other period makes its columns NOT NULL, now and at each later change.
            self.expect("SYSTEM_TIME")?;
        } else if !self.at_index_or_check() {
            return self.column(None, conditional, clauses);
        }
        self.skip_item();
        Some(())
    }

    fn at_index_or_check(&self) -> bool {
        let reserves_vector = self.is_mariadb() && self.session.dialect.version >= (11, 7, 0);
        self.at_any(&["KEY", "INDEX", "FULLTEXT", "SPATIAL", "CHECK"])
            || (reserves_vector && self.at("VECTOR"))
    }

    fn key_part(&mut self) -> Option<Name> {
        let name = self.name()?;
        self.skip_brackets();
        self.eat_any(&["ASC", "DESC"]);
        Some(name)
    }

    /// Reads from `REFERENCES` on.
    pub(super) fn reference(
        &mut self,
        name: Option<Name>,
        columns: Vec<Name>,
    ) -> Option<Reference> {
        self.expect("REFERENCES")?;
        let (parent_database, parent) = self.qualified_name()?;
        let mut reference = Reference {
            name,
            conditional: false,
            columns,
            parent_database,
            parent,
            parent_columns: Vec::new(),
            on_delete: Reaction::NoAction,
            on_update: Reaction::NoAction,
        };
        if self.at_symbol('(') {
            reference.parent_columns = self.bracketed(Self::key_part)?;
        }
        self.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
        loop {
            if self.eat("ON DELETE") {
                reference.on_delete = self.reaction()?;
            } else if self.eat("ON UPDATE") {
                reference.on_update = self.reaction()?;
            } else {
                return Some(reference);
            }
        }
    }

    fn reaction(&mut self) -> Option<Reaction> {
        if self.eat("CASCADE") {
            Some(Reaction::Cascade)
        } else if self.eat("SET NULL") {
            Some(Reaction::SetNull)
        } else {
            (self.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"])).then_some(Reaction::NoAction)
        }
    }
}
