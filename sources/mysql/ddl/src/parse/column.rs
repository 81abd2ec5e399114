//! What follows a column's type.

use super::Cursor;
use crate::lexer::Token;
use crate::session::Mode;
use crate::statement::{Charset, Clause, Constant, Declared, Generated, Place};
use rowtide_model::Name;

/// Attributes that bear neither on the type nor on the values.
const HARMLESS: &[&str] = &[
    "BINARY",
    "ENFORCED",
    "INVISIBLE",
    "NOT ENFORCED",
    "NOT SECONDARY",
    "PERSISTENT",
    "STORED",
    "VIRTUAL",
    "VISIBLE",
    "WITHOUT SYSTEM VERSIONING",
];

/// The same, with a value.
const HARMLESS_SETTINGS: &[&str] = &[
    "COLUMN_FORMAT",
    "COMMENT",
    "ENGINE_ATTRIBUTE",
    "REF_SYSTEM_ID",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "SRID",
    "STORAGE",
];

impl Cursor<'_> {
    pub(super) fn column(
        &mut self,
        replaces: Option<Name>,
        conditional: bool,
        clauses: &mut Vec<Clause>,
    ) -> Option<()> {
        let mut declared = self.declaration()?;
        let mut place = None;
        while !self.at_column_end() {
            if self.eat("FIRST") {
                place = Some(Place::First);
            } else if self.eat("AFTER") {
                place = Some(Place::After(self.name()?));
            } else {
                self.attribute(&mut declared, clauses)?;
            }
        }
        clauses.push(Clause::Column {
            replaces,
            declared: declared.into(),
            place,
            conditional,
        });
        Some(())
    }

    fn at_column_end(&self) -> bool {
        self.at_end()
            || self.at_symbol(',')
            || self.at_symbol(')')
            || self.at_any(&["PARTITION BY", "REMOVE PARTITIONING"])
    }

    fn attribute(&mut self, column: &mut Declared, clauses: &mut Vec<Clause>) -> Option<()> {
        if self.eat("NOT NULL") {
            self.eat("ENABLE");
            column.nullable = Some(false);
        } else if self.eat("NULL") {
            column.nullable = Some(true);
        } else if self.eat("DEFAULT") {
            column.default = Some(self.constant()?);
        } else if self.eat("ON UPDATE") {
            self.constant()?;
        } else if self.eat_any(&["AUTO_INCREMENT", "SERIAL DEFAULT VALUE"]) {
            column.auto_increment = true;
            column.nullable = Some(false);
        } else if self.at_any(&["CHARACTER SET", "CHAR SET", "CHARSET", "COLLATE"]) {
            if self.at("COLLATE") {
                clauses.push(Clause::Equates);
            }
            match self.charset_option()? {
                Some(Charset::Named(charset)) => column.charset = Some(charset),
                Some(Charset::Inherited) => return None,
                None => {}
            }
        } else if self.eat("ASCII") {
            column.charset = Some("latin1".into());
        } else if self.eat("UNICODE") {
            column.charset = Some("ucs2".into());
        } else if self.eat("BYTE") {
            column.charset = Some("binary".into());
        } else if self.eat_any(&["GENERATED ALWAYS AS", "AS"]) {
            column.generated = Some(self.generation()?);
        } else if self.eat("WITH SYSTEM VERSIONING") {
            clauses.push(Clause::Versioned);
        } else if self.eat("COMPRESSED") {
            if self.eat_symbol('=') {
                self.advance();
            }
        } else if self.eat_any(HARMLESS_SETTINGS) {
            self.eat_symbol('=');
            self.advance();
        } else if !self.eat_any(HARMLESS) {
            self.column_constraint(column, clauses)?;
        }
        Some(())
    }

    fn generation(&mut self) -> Option<Generated> {
        if self.eat("ROW START") {
            Some(Generated::RowStart)
        } else if self.eat("ROW END") {
            Some(Generated::RowEnd)
        } else {
            self.skip_brackets().map(|()| Generated::Formula)
        }
    }

    fn column_constraint(
        &mut self,
        column: &mut Declared,
        clauses: &mut Vec<Clause>,
    ) -> Option<()> {
        let mut name = None;
        if self.eat("CONSTRAINT") && !self.at_any(&["CHECK", "REFERENCES"]) {
            name = Some(self.name()?);
        }
        if self.eat("CHECK") {
            self.skip_brackets()?;
        } else if self.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            clauses.push(Clause::Equates);
        } else if self.eat_any(&["PRIMARY KEY", "KEY"]) {
            column.constrains = true;
            clauses.push(Clause::AddKey {
                columns: vec![column.name.clone()],
                conditional: false,
            });
        } else if self.at("REFERENCES") {
            let reference = self.reference(name, vec![column.name.clone()])?;
            // MySQL 8 reads it and does nothing.
            if self.is_mariadb() || self.session.dialect.version >= (9, 0, 0) {
                column.constrains = true;
                clauses.push(Clause::AddReference(reference.into()));
            }
        } else {
            self.engine_option()?;
        }
        Some(())
    }

    fn constant(&mut self) -> Option<Constant> {
        if !self.at_symbol('(') {
            return self.bare_constant();
        }
        let mut inside = self.clone();
        inside.advance();
        self.skip();
        let constant = inside.bare_constant().filter(|_| inside.at_symbol(')'));
        Some(constant.unwrap_or(Constant::Other))
    }

    fn bare_constant(&mut self) -> Option<Constant> {
        let sign = if self.eat_symbol('-') { "-" } else { "" };
        self.eat_symbol('+');
        if let Token::Number(digits) = self.token {
            self.advance();
            return Some(Constant::Number(format!("{sign}{digits}")));
        }
        let constant = if self.eat("NULL") {
            Constant::Null
        } else if self.eat("TRUE") {
            Constant::Number("1".into())
        } else if self.eat("FALSE") {
            Constant::Number("0".into())
        } else if self.eat_any(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"]) {
            self.table().map(|_| Constant::Other)?
        } else if let Token::Text(..) = self.token {
            self.texts()
        } else {
            self.named_constant()?
        };
        Some(if sign == "-" {
            Constant::Other
        } else {
            constant
        })
    }

    /// Texts that follow each other are one.
    fn texts(&mut self) -> Constant {
        let text = String::from_iter(std::iter::from_fn(|| self.text()));
        let is_null = text.is_empty() && self.session.mariadb_has(Mode::EmptyStringIsNull);
        if is_null {
            Constant::Null
        } else {
            Constant::Text(text)
        }
    }

    /// A function, a column, or a literal that starts with a word.
    fn named_constant(&mut self) -> Option<Constant> {
        let word = self.name()?.to_ascii_lowercase();
        let bits = |digits: &str| u64::from_str_radix(digits, 2).ok().map(Constant::Bits);
        let constant = match self.token {
            Token::Text(..) => match (&*word, self.texts()) {
                ("b", Constant::Text(digits)) => bits(&digits),
                // ASCII is the same in these, whichever the client used.
                ("n" | "_utf8" | "_utf8mb3" | "_utf8mb4" | "_latin1", Constant::Text(text)) => {
                    text.is_ascii().then_some(Constant::Text(text))
                }
                _ => None,
            },
            Token::Word(next) if word.starts_with('_') && next.starts_with('0') => {
                self.advance();
                None
            }
            _ => {
                self.skip_brackets();
                word.strip_prefix("0b").and_then(bits)
            }
        };
        Some(constant.unwrap_or(Constant::Other))
    }
}
