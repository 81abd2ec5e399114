//! Reads a statement as far as it bears on columns, keys and rows.
//!
//! The server has run it, so it is taken to be valid. Expressions are skipped by counting brackets,
//! and no function here calls itself. A function that returns `None` has met something unknown. That
//! is never passed over: it ends as [`Clause::Unreadable`] or, if even the table is in doubt, as
//! [`Action::AnyDdl`].

mod alter;
mod column;
mod constraint;
mod cursor;
mod options;
mod types;
mod writes;

use std::collections::BTreeSet;

use rowtide_model::Name;

use crate::lexer::Token;
use crate::session::{Dialect, Logged, Session};
use crate::statement::{Action, Body, Charset, Clause, DatabaseChange, Statement};
use cursor::Cursor;

/// The first words of the statements that touch neither a table's columns nor its rows.
const HARMLESS: &[&str] = &[
    "ANALYZE",
    "BEGIN",
    "CHECK",
    "COMMIT",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "OPTIMIZE",
    "RELEASE",
    "REVOKE",
    "ROLLBACK",
    "SAVEPOINT",
    "SET DEFAULT ROLE",
    "SET PASSWORD",
    "START",
    "UNINSTALL",
    "XA",
];

/// Never fails: what cannot be read is a statement too, and makes unknown whatever it may concern.
pub fn parse(logged: &Logged, dialect: Dialect) -> Statement {
    let session = Session {
        dialect,
        sql_mode: logged.sql_mode,
        explicit_timestamp_defaults: logged.explicit_timestamp_defaults,
    };
    let mut cursor = Cursor::new(logged, session);
    cursor.skip_prefixes();
    let action = match cursor.at_write() {
        true => (cursor.clone().write()).unwrap_or_else(|| Action::AnyWrite(cursor.databases())),
        false => (cursor.clone().ddl()).unwrap_or_else(|| Action::AnyDdl(cursor.databases())),
    };
    Statement { session, action }
}

impl Cursor<'_> {
    /// What MariaDB allows in front of a statement.
    fn skip_prefixes(&mut self) {
        while self.eat("SET STATEMENT") {
            while !self.at_end() && !self.eat("FOR") {
                // The event has the statement's setting, but the text was read under the session's.
                self.doubts_types |= self.at_any(&[
                    "SQL_MODE",
                    "OLD_MODE",
                    "EXPLICIT_DEFAULTS_FOR_TIMESTAMP",
                    "DEFAULT_STORAGE_ENGINE",
                ]);
                self.skip();
            }
        }
        let mut analyzed = self.clone();
        if analyzed.eat("ANALYZE") {
            if analyzed.eat("FORMAT") && analyzed.eat_symbol('=') {
                analyzed.advance();
            }
            if analyzed.at_write() {
                *self = analyzed;
            }
        }
    }

    /// The session's database, and every name that stands before a dot.
    fn databases(mut self) -> BTreeSet<Name> {
        let mut databases = BTreeSet::from([self.default_database()]);
        while self.token != Token::End {
            match self.folded_name() {
                Some(name) if self.at_symbol('.') => _ = databases.insert(name),
                Some(_) => {}
                None => _ = self.advance(),
            }
        }
        databases
    }

    fn ddl(&mut self) -> Option<Action> {
        if self.eat("CREATE") {
            self.create()
        } else if self.eat("ALTER") {
            self.alter()
        } else if self.eat("DROP") {
            self.drop()
        } else if self.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            self.eat("IF EXISTS");
            let pairs = self.list(|this| {
                let old = this.table()?;
                this.skip_wait();
                this.expect("TO")?;
                Some([old, this.table()?])
            })?;
            self.at_end().then_some(Action::Rename(pairs))
        } else if self.eat("TRUNCATE") {
            self.eat("TABLE");
            self.table().map(Action::Truncate)
        } else if self.eat("REPAIR") {
            self.eat_any(&["NO_WRITE_TO_BINLOG", "LOCAL"]);
            match self.eat_any(&["TABLE", "TABLES"]) {
                true => self.list(Self::table).map(Action::Repair),
                false => Some(Action::Nothing),
            }
        } else {
            let harmless = self.at_end() || self.at("RENAME USER") || self.at_any(HARMLESS);
            harmless.then_some(Action::Nothing)
        }
    }

    fn create(&mut self) -> Option<Action> {
        let replaces = self.eat("OR REPLACE");
        if self.eat("TABLE") {
            let if_absent = self.eat("IF NOT EXISTS");
            return Some(Action::Create {
                table: self.table()?,
                if_absent,
                body: self.body(),
            });
        }
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            let if_absent = self.eat("IF NOT EXISTS");
            let name = self.folded_name()?;
            let change = DatabaseChange::Create {
                if_absent,
                replaces,
                charset: self.database_charset(),
            };
            return Some(Action::Database(name, change));
        }
        if replaces && self.eat("SEQUENCE") {
            return Some(Action::Drop(vec![self.table()?]));
        }
        let mut clauses = Vec::from_iter(self.eat("UNIQUE").then_some(Clause::Equates));
        self.eat_any(&["FULLTEXT", "SPATIAL", "VECTOR"]);
        if !self.eat("INDEX") {
            return Some(Action::Nothing);
        }
        self.eat("IF NOT EXISTS");
        let name = self.name();
        clauses.extend(name.filter(|_| replaces).map(Clause::DropIndex));
        self.find(&["ON"]);
        self.expect("ON")?;
        Some(Action::Alter(self.table()?, clauses))
    }

    fn body(&mut self) -> Body {
        let mut like = self.clone();
        like.eat_symbol('(');
        if like.eat("LIKE") {
            return (like.table()).map_or(Body::Clauses(vec![Clause::Unreadable]), Body::Like);
        }
        let mut query = self.clone();
        while query.find(&["SELECT", "TABLE", "VALUES"]) {
            if !query.eat_any(&["VALUES LESS", "VALUES IN"]) {
                return Body::Query;
            }
        }
        let mut clauses = Vec::new();
        if self.elements_and_options(&mut clauses).is_none() {
            clauses.push(Clause::Unreadable);
        }
        Body::Clauses(clauses)
    }

    fn elements_and_options(&mut self, clauses: &mut Vec<Clause>) -> Option<()> {
        self.bracketed(|this| this.element(false, clauses))?;
        while !self.at_end() {
            self.table_option(clauses)?;
            self.eat_symbol(',');
        }
        Some(())
    }

    fn alter(&mut self) -> Option<Action> {
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            let mut comment = self.clone();
            let unnamed = self.at_any(&["DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ"])
                || (comment.eat_any(&["CHARSET", "COMMENT", "ENCRYPTION"])
                    && !comment.at_any(&["DEFAULT", "CHARACTER", "CHARSET", "COLLATE"]));
            let name = match unnamed {
                true => self.default_database(),
                false => self.folded_name()?,
            };
            let change = DatabaseChange::Alter(self.database_charset());
            return Some(Action::Database(name, change));
        }
        self.eat("ONLINE");
        let mut clauses = Vec::from_iter(self.eat("IGNORE").then_some(Clause::Ignore));
        self.eat("ONLINE");
        if !self.eat("TABLE") {
            return Some(Action::Nothing);
        }
        self.eat("IF EXISTS");
        let table = self.table()?;
        self.skip_wait();
        self.alterations(&mut clauses);
        Some(Action::Alter(table, clauses))
    }

    fn database_charset(&mut self) -> Option<Charset> {
        let mut charset = None;
        while self.find(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
            let stated = self.charset_option().unwrap_or(Some(Charset::Inherited));
            if !matches!(charset, Some(Charset::Named(_))) {
                charset = stated.or(charset);
            }
        }
        charset
    }

    fn drop(&mut self) -> Option<Action> {
        if self.eat_any(&["TABLE", "TABLES"]) {
            self.eat("IF EXISTS");
            self.list(Self::table).map(Action::Drop)
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            self.eat("IF EXISTS");
            Some(Action::Database(self.folded_name()?, DatabaseChange::Drop))
        } else if self.eat("INDEX") {
            self.eat("IF EXISTS");
            let clause = Clause::DropIndex(self.name()?);
            self.expect("ON")?;
            Some(Action::Alter(self.table()?, vec![clause]))
        } else {
            Some(Action::Nothing)
        }
    }
}
