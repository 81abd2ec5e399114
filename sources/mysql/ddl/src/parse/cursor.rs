//! Reading tokens. Keywords are given in upper case, several with a space between them.

use rowtide_model::Name;

use crate::lexer::{Lexer, Token, unquote};
use crate::session::{Logged, Mode, Session};
use crate::statement::TableRef;

/// Names have at most 64 characters, and aliases 256.
const LONGEST_NAME: usize = 1024;

/// A copy is cheap, and serves to look ahead or to go back.
#[derive(Clone)]
pub struct Cursor<'a> {
    pub token: Token<'a>,
    lexer: Lexer<'a>,
    pub session: Session,
    pub database: &'a str,
    /// Whether a column may be something other than its declaration seems to say.
    pub doubts_types: bool,
    /// Whether the server may have written the statement, as `SHOW CREATE TABLE` would.
    pub is_shown: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(logged: &Logged<'a>, session: Session) -> Self {
        let mut lexer = Lexer::new(logged.sql, session);
        let is_shown = logged.sql.starts_with("CREATE ") && logged.sql.contains(" (\n  ");
        Self {
            token: lexer.next(),
            lexer,
            session,
            database: logged.database,
            doubts_types: session.mariadb_has(Mode::Oracle)
                || session.mariadb_has(Mode::Maxdb)
                || (is_shown && session.hides_options()),
            is_shown,
        }
    }

    pub fn is_mariadb(&self) -> bool {
        self.session.dialect.is_mariadb
    }

    pub fn advance(&mut self) -> Token<'a> {
        std::mem::replace(&mut self.token, self.lexer.next())
    }

    pub fn is_past(&self, earlier: &Self) -> bool {
        self.lexer.remaining() < earlier.lexer.remaining() || self.token == Token::End
    }

    pub fn at_end(&self) -> bool {
        matches!(self.token, Token::End | Token::Symbol(';'))
    }

    pub fn at(&self, keywords: &str) -> bool {
        self.after(keywords).is_some()
    }

    pub fn at_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.at(keywords))
    }

    fn after(&self, keywords: &str) -> Option<Self> {
        let is = |token, keyword: &str| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(keyword));
        if !is(self.token, keywords.split(' ').next()?) {
            return None;
        }
        let mut after = self.clone();
        let all = keywords.split(' ').all(|word| is(after.advance(), word));
        all.then_some(after)
    }

    /// Moves past all of `keywords`, or past none.
    pub fn eat(&mut self, keywords: &str) -> bool {
        self.after(keywords).map(|after| *self = after).is_some()
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.eat(keywords))
    }

    pub fn expect(&mut self, keywords: &str) -> Option<()> {
        self.eat(keywords).then_some(())
    }

    pub fn at_symbol(&self, symbol: char) -> bool {
        self.token == Token::Symbol(symbol)
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.at_symbol(symbol) && self.advance() != Token::End
    }

    pub fn expect_symbol(&mut self, symbol: char) -> Option<()> {
        self.eat_symbol(symbol).then_some(())
    }

    pub fn name(&mut self) -> Option<Name> {
        let name = match self.token {
            Token::Word(word) if word.len() <= LONGEST_NAME => word.into(),
            Token::QuotedName(inside, quote) if inside.len() <= LONGEST_NAME => {
                unquote(inside, quote, false)
            }
            _ => return None,
        };
        // The statement's bytes were not text there.
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        }
        self.advance();
        Some(name.into())
    }

    pub fn text(&mut self) -> Option<String> {
        let Token::Text(inside, quote) = self.token else {
            return None;
        };
        self.advance();
        let escapes = !self.session.has(Mode::NoBackslashEscapes);
        Some(unquote(inside, quote, escapes))
    }

    pub fn name_or_text(&mut self) -> Option<Name> {
        self.name().or_else(|| self.text().map(Name::from))
    }

    pub fn number(&mut self) -> Option<u32> {
        match self.advance() {
            Token::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// The name of a table or a database.
    pub fn folded_name(&mut self) -> Option<Name> {
        self.name().map(|name| self.session.dialect.fold(&name))
    }

    pub fn qualified_name(&mut self) -> Option<(Option<Name>, Name)> {
        self.eat_symbol('.');
        let first = self.folded_name()?;
        Some(match self.eat_symbol('.') {
            true => (Some(first), self.folded_name()?),
            false => (None, first),
        })
    }

    pub fn default_database(&self) -> Name {
        self.session.dialect.fold(self.database)
    }

    pub fn table(&mut self) -> Option<TableRef> {
        let (database, table) = self.qualified_name()?;
        let database = database.unwrap_or_else(|| self.default_database());
        Some(TableRef { database, table })
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_symbol(',') {
            items.push(item(self)?);
        }
        Some(items)
    }

    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.expect_symbol('(')?;
        let items = self.list(item)?;
        self.expect_symbol(')').map(|()| items)
    }

    /// Moves past one token, or past all that a bracket holds.
    pub fn skip(&mut self) {
        let mut depth = 0_usize;
        loop {
            match self.advance() {
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth = depth.saturating_sub(1),
                Token::End => return,
                _ => {}
            }
            if depth == 0 {
                return;
            }
        }
    }

    pub fn skip_brackets(&mut self) -> Option<()> {
        self.at_symbol('(').then(|| self.skip())
    }

    /// Moves on to the comma or the bracket that ends an item of a list.
    pub fn skip_item(&mut self) {
        while !self.at_end() && !self.at_symbol(',') && !self.at_symbol(')') {
            self.skip();
        }
    }

    /// Moves on to the next of `choices`, at any depth. A word after a dot is a name.
    pub fn find(&mut self, choices: &[&str]) -> bool {
        while !self.at_any(choices) {
            match self.advance() {
                Token::End => return false,
                Token::Symbol('.') if matches!(self.token, Token::Word(_)) => _ = self.advance(),
                _ => {}
            }
        }
        true
    }

    pub fn skip_rest(&mut self) {
        self.find(&[]);
    }

    /// MariaDB's limit on waiting for a lock.
    pub fn skip_wait(&mut self) {
        if self.eat("WAIT") {
            self.advance();
        }
        self.eat("NOWAIT");
    }
}
