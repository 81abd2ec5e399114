//! Cuts a statement into tokens, one at a time and without copying, as the server that logged it did.

use crate::session::{Mode, Session};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    /// What stands between the quotes, and the closing quote.
    QuotedName(&'a str, char),
    Text(&'a str, char),
    Number(&'a str),
    Symbol(char),
    /// A quotation that does not end.
    Broken,
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a str,
    session: Session,
    /// Whether this is inside a comment that the server runs.
    in_comment: bool,
    previous: Token<'a>,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, session: Session) -> Self {
        Self {
            rest: sql,
            session,
            in_comment: false,
            previous: Token::End,
        }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn next(&mut self) -> Token<'a> {
        let before = self.rest.len();
        self.skip_blanks();
        // In `db.1a` and `t.2`, neither the dot nor the digit begins a number.
        let continues_name = self.rest.len() == before
            && matches!(
                self.previous,
                Token::Word(_) | Token::QuotedName(..) | Token::Symbol('.')
            );
        self.previous = self.token(continues_name);
        self.previous
    }

    fn token(&mut self, continues_name: bool) -> Token<'a> {
        let Some(first) = self.rest.bytes().next() else {
            return Token::End;
        };
        let escapes = !self.session.has(Mode::NoBackslashEscapes);
        match first {
            b'`' => self.quotation(b'`', false, Token::QuotedName),
            b'"' if self.session.has(Mode::AnsiQuotes) => {
                self.quotation(b'"', false, Token::QuotedName)
            }
            b'[' if self.session.mariadb_has(Mode::Mssql) => {
                self.quotation(b']', false, Token::QuotedName)
            }
            b'"' | b'\'' => self.quotation(first, escapes, Token::Text),
            _ => match number_length(self.rest.as_bytes()).filter(|_| !continues_name) {
                Some(length) => Token::Number(self.take(length)),
                None if is_in_word(first) => {
                    Token::Word(self.take(run(self.rest.as_bytes(), is_in_word)))
                }
                None => {
                    self.take(1);
                    Token::Symbol(first.into())
                }
            },
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn quotation(
        &mut self,
        quote: u8,
        escapes: bool,
        token: fn(&'a str, char) -> Token<'a>,
    ) -> Token<'a> {
        let bytes = self.rest.as_bytes();
        let mut place = 1;
        while let Some(&byte) = bytes.get(place) {
            if byte == quote && bytes.get(place + 1) != Some(&quote) {
                return token(&self.take(place + 1)[1..place], quote.into());
            }
            let is_pair = byte == quote || (byte == b'\\' && escapes);
            place += 1 + usize::from(is_pair);
        }
        self.rest = "";
        Token::Broken
    }

    fn skip_blanks(&mut self) {
        loop {
            self.take(run(self.rest.as_bytes(), |byte| byte <= b' '));
            match self.rest.as_bytes() {
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => self.skip_past("\n"),
                [b'/', b'*', ..] => self.open_comment(),
                [b'*', b'/', ..] if self.in_comment => {
                    self.in_comment = false;
                    self.take(2);
                }
                _ => return,
            }
        }
    }

    fn skip_past(&mut self, end: &str) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    fn open_comment(&mut self) {
        let dialect = self.session.dialect;
        self.take(2);
        let for_mariadb = dialect.is_mariadb && self.rest.starts_with("M!");
        if !for_mariadb && !self.rest.starts_with('!') {
            return self.skip_past("*/");
        }
        self.take(1 + usize::from(for_mariadb));
        let bytes = self.rest.as_bytes();
        let takes_six = dialect.is_mariadb
            || (dialect.version >= (8, 0, 34) && bytes.get(6).is_some_and(|&byte| byte <= b' '));
        let digits = match run(bytes, |byte| byte.is_ascii_digit()) {
            0..=4 => 0,
            6.. if takes_six => 6,
            _ => 5,
        };
        let since: u32 = self.take(digits).parse().unwrap_or(0);
        let (major, minor, patch) = dialect.version;
        let version = u32::from(major) * 10_000 + u32::from(minor) * 100 + u32::from(patch);
        let for_mysql = dialect.is_mariadb && !for_mariadb && (50_700..100_000).contains(&since);
        if since <= version && !for_mysql {
            self.in_comment = true;
            return;
        }
        // A comment for other versions may hold plain ones.
        while let Some((inside, _)) = self.rest.split_once("*/") {
            self.take(inside.len() + 2);
            if !inside.contains("/*") {
                return;
            }
        }
        self.rest = "";
    }
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| belongs(byte)).count()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// `None` also for a name that starts with digits.
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits_from = |start: usize| start + run(&bytes[start..], |byte| byte.is_ascii_digit());
    let whole = digits_from(0);
    let mut end = match &bytes[whole..] {
        [b'.', b'0'..=b'9', ..] => digits_from(whole + 1),
        _ if whole == 0 => return None,
        [b'.', ..] => whole + 1,
        _ => whole,
    };
    match &bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            end = digits_from(end + 2);
        }
        [next, ..] if end == whole && is_in_word(*next) => return None,
        _ => {}
    }
    Some(end)
}

/// The value of a quoted name or text.
pub fn unquote(inside: &str, quote: char, escapes: bool) -> String {
    let mut value = String::with_capacity(inside.len());
    let mut chars = inside.chars();
    while let Some(first) = chars.next() {
        if first != quote && !(first == '\\' && escapes) {
            value.push(first);
            continue;
        }
        match chars.next() {
            Some('0') => value.push('\0'),
            Some('b') => value.push('\x08'),
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('t') => value.push('\t'),
            Some('Z') => value.push('\x1a'),
            Some(wildcard @ ('%' | '_')) => value.extend(['\\', wildcard]),
            other => value.extend(other),
        }
    }
    value
}
