//! The options of a table, its partitioning included.

use rowtide_client_mysql::definition::charset_named;
use rowtide_model::Name;

use super::Cursor;
use crate::lexer::Token;
use crate::statement::{Charset, Clause};

/// Options that change no column and no row, and whose `=` may be left out.
const HARMLESS: &[&str] = &[
    "ALGORITHM",
    "AUTOEXTEND_SIZE",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "CONNECTION",
    "DATA DIRECTORY",
    "DELAY_KEY_WRITE",
    "ENCRYPTION",
    "ENGINE_ATTRIBUTE",
    "INDEX DIRECTORY",
    "INSERT_METHOD",
    "KEY_BLOCK_SIZE",
    "LOCK",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PASSWORD",
    "ROW_FORMAT",
    "SECONDARY_ENGINE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "STORAGE",
    "TABLESPACE",
    "TABLE_CHECKSUM",
    "TRANSACTIONAL",
];

impl Cursor<'_> {
    pub(super) fn table_option(&mut self, clauses: &mut Vec<Clause>) -> Option<()> {
        self.eat("DEFAULT");
        if self.at_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
            clauses.extend(self.charset_option()?.map(Clause::DefaultCharset));
        } else if self.eat("ENGINE") {
            clauses.push(self.engine()?);
        } else if self.eat("PARTITION BY") {
            while self.find(&["ENGINE"]) {
                self.advance();
                clauses.extend(self.at_symbol('=').then(|| self.engine()).flatten());
            }
        } else if self.eat("WITH SYSTEM VERSIONING") {
            clauses.push(Clause::Versioned);
        } else if self.eat("SEQUENCE") {
            self.eat_symbol('=');
            let is_off = self.eat("DEFAULT") || self.number()? == 0;
            clauses.extend((!is_off).then_some(Clause::Sequence));
        } else if self.eat("UNION") {
            self.eat_symbol('=');
            self.skip_brackets()?;
            clauses.push(Clause::MovesRows("UNION"));
        } else if self.eat_any(HARMLESS) {
            self.eat_symbol('=');
            self.advance();
        } else if !self.eat("START TRANSACTION") {
            self.engine_option()?;
        }
        Some(())
    }

    /// `name = value`, which MariaDB hands to the storage engine.
    pub(super) fn engine_option(&mut self) -> Option<()> {
        self.name()?;
        self.expect_symbol('=')?;
        (self.advance() != Token::End).then_some(())
    }

    fn engine(&mut self) -> Option<Clause> {
        self.eat_symbol('=');
        Some(Clause::Engine(self.name_or_text()?.to_lowercase().into()))
    }

    /// Reads a character set or a collation, with its keyword. Some collations imply no set.
    pub(super) fn charset_option(&mut self) -> Option<Option<Charset>> {
        let is_collation = self.eat("COLLATE");
        if !is_collation {
            (self.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"])).then_some(())?;
        }
        self.eat_symbol('=');
        if self.eat("DEFAULT") {
            return Some((!is_collation).then_some(Charset::Inherited));
        }
        let charset: Name = charset_named(&self.name_or_text()?);
        // MariaDB's `uca1400_ai_ci` and its like suit any Unicode set.
        Some((!charset.starts_with("uca")).then_some(Charset::Named(charset)))
    }
}
