//! The text of a CREATE TABLE, cut into clauses so that single ones can be replaced.
//!
//! SQLite keeps a table's definition only as this text. Every clause that we do not replace is
//! written back as its author spelt it, comments included.

use std::sync::LazyLock;

use regex::Regex;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"--[^\n]*|/\*.*?(?:\*/|$)";
    let quoted = r#"'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]"#;
    let word = r"[0-9A-Za-z_$[^\x00-\x7f]]+";
    Regex::new(&format!(r"(?s){comment}|{quoted}|{word}|[^ \t\r\n\x0c]"))
        .expect("the pattern is valid")
});

/// A word, a quoted text, a sign, or all that stands in a pair of parentheses.
#[derive(Clone, Copy)]
struct Token<'a> {
    start: usize,
    text: &'a str,
}

impl Token<'_> {
    fn is(&self, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.text.eq_ignore_ascii_case(word))
    }

    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn name(&self) -> String {
        let inner = || &self.text[1..self.text.len() - 1];
        match self.text.as_bytes() {
            [b'[', .., b']'] => inner().to_owned(),
            [b'"' | b'\'' | b'`', .., _] => {
                let quote = &self.text[..1];
                inner().replace(&quote.repeat(2), quote)
            }
            _ => self.text.to_owned(),
        }
    }
}

fn tokens(sql: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for found in TOKEN.find_iter(sql) {
        if depth == 0 {
            start = found.start();
        }
        match found.as_str() {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            text if text.starts_with("--") || text.starts_with("/*") => continue,
            _ => {}
        }
        if depth == 0 {
            let text = &sql[start..found.end()];
            tokens.push(Token { start, text });
        }
    }
    tokens
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Key,
    NotNull,
    Default,
    Collation,
    Generated,
    ForeignKey,
    Other,
}

/// One constraint, of a column or of the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    pub kind: Kind,
    pub name: Option<String>,
    pub text: String,
}

impl Clause {
    pub fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self {
            kind,
            name: None,
            text: text.into(),
        }
    }

    /// Whether the first list of names in it has this one.
    pub fn lists(&self, column: &str) -> bool {
        let all = tokens(&self.text);
        let list = all.iter().find_map(|token| token.text.strip_prefix('('));
        let mut names = tokens(list.unwrap_or_default()).into_iter();
        names.any(|token| token.name().eq_ignore_ascii_case(column))
    }

    /// Adds or removes the word that may end a column's PRIMARY KEY. Says whether it did.
    pub fn set_autoincrement(&mut self, wanted: bool) -> bool {
        match tokens(&self.text).last() {
            Some(last) if last.is(&["AUTOINCREMENT"]) && !wanted => self.text.truncate(last.start),
            Some(last) if !last.is(&["AUTOINCREMENT"]) && wanted => {
                self.text.insert_str(last.end(), " AUTOINCREMENT");
            }
            _ => return false,
        }
        true
    }
}

/// Cuts `sql` at each constraint. Returns where the first one starts.
fn clauses(sql: &str, tokens: &[Token<'_>]) -> (usize, Vec<Clause>) {
    let mut starts: Vec<(usize, Kind, Option<String>)> = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let follows = |back: usize, words| index >= back && tokens[index - back].is(words);
        let precedes = |words| tokens.get(index + 1).is_some_and(|next| next.is(words));
        let kind = match &*token.text.to_ascii_uppercase() {
            "PRIMARY" => Kind::Key,
            "NOT" if precedes(&["NULL"]) => Kind::NotNull,
            "DEFAULT" if !follows(1, &["SET"]) => Kind::Default,
            "COLLATE" => Kind::Collation,
            "GENERATED" if precedes(&["ALWAYS"]) => Kind::Generated,
            "AS" if !follows(2, &["GENERATED"]) => Kind::Generated,
            "FOREIGN" => Kind::ForeignKey,
            "REFERENCES" if !follows(3, &["FOREIGN"]) => Kind::ForeignKey,
            "NULL" if !follows(1, &["NOT", "SET", "DEFAULT"]) => Kind::Other,
            "UNIQUE" | "CHECK" => Kind::Other,
            _ => continue,
        };
        starts.push(match follows(2, &["CONSTRAINT"]) {
            true => (
                tokens[index - 2].start,
                kind,
                Some(tokens[index - 1].name()),
            ),
            false => (token.start, kind, None),
        });
    }
    let mut end = sql.len();
    let mut clauses = Vec::from_iter(starts.into_iter().rev().map(|(start, kind, name)| {
        let text = tidy(&sql[start..std::mem::replace(&mut end, start)]);
        Clause { kind, name, text }
    }));
    clauses.reverse();
    (end, clauses)
}

/// Without the space around it, but with the line break that ends a comment.
fn tidy(text: &str) -> String {
    let text = text.trim_ascii();
    let last = TOKEN.find_iter(text).last();
    match last.is_some_and(|last| last.as_str().starts_with("--")) {
        true => format!("{text}\n"),
        false => text.to_owned(),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    /// The name as it is written.
    head: String,
    pub declared: String,
    pub clauses: Vec<Clause>,
}

impl ColumnDefinition {
    /// `ty` may end in a collation.
    pub fn new(name: &str, ty: &str) -> Self {
        let (declared, clauses) = Self::split(ty);
        Self {
            name: name.to_owned(),
            head: super::SQL.quote(name),
            declared,
            clauses,
        }
    }

    fn split(after_name: &str) -> (String, Vec<Clause>) {
        let (end, clauses) = clauses(after_name, &tokens(after_name));
        (tidy(&after_name[..end]), clauses)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.clauses.iter().any(|clause| clause.kind == kind)
    }

    /// Says whether that has changed anything.
    pub fn remove(&mut self, kind: Kind) -> bool {
        let had = self.has(kind);
        self.clauses.retain(|clause| clause.kind != kind);
        had
    }

    /// Puts it in the place of those of its kind. Says whether that has changed anything.
    pub fn set(&mut self, clause: Clause) -> bool {
        let is_new = !self.clauses.contains(&clause);
        if is_new {
            self.remove(clause.kind);
            self.clauses.push(clause);
        }
        is_new
    }

    pub fn sql(&self) -> String {
        let clauses = self.clauses.iter().map(|clause| &*clause.text);
        let parts = [&*self.head, &self.declared].into_iter().chain(clauses);
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join(" ")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<Clause>,
    pub is_strict: bool,
    pub lacks_rowid: bool,
}

impl Definition {
    /// `sql` is from `sqlite_schema`, so SQLite has accepted it.
    pub fn parse(sql: &str) -> Option<Self> {
        let outer = tokens(sql);
        let place = outer.iter().position(|token| token.text.starts_with('('))?;
        let body = outer[place].text.strip_prefix('(')?.strip_suffix(')')?;
        let has_option = |word| outer[place..].iter().any(|token| token.is(&[word]));
        let mut definition = Self {
            is_strict: has_option("STRICT"),
            lacks_rowid: has_option("WITHOUT"),
            ..Self::default()
        };
        let commas = tokens(body).into_iter().filter(|token| token.text == ",");
        let mut start = 0;
        for end in commas.map(|comma| comma.start).chain([body.len()]) {
            let item = &body[std::mem::replace(&mut start, end + 1)..end];
            let tokens = tokens(item);
            let first = tokens.first()?;
            if first.is(&["CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN"]) {
                definition.constraints.extend(clauses(item, &tokens).1);
                continue;
            }
            let (declared, clauses) = ColumnDefinition::split(&item[first.end()..]);
            definition.columns.push(ColumnDefinition {
                name: first.name(),
                head: tidy(&item[..first.end()]),
                declared,
                clauses,
            });
        }
        Some(definition)
    }

    pub fn sql(&self, table: &str) -> String {
        let columns = self.columns.iter().map(ColumnDefinition::sql);
        let constraints = self.constraints.iter().map(|clause| clause.text.clone());
        format!(
            "CREATE TABLE {} (\n  {}\n){}",
            super::SQL.quote(table),
            Vec::from_iter(columns.chain(constraints)).join(",\n  "),
            match (self.is_strict, self.lacks_rowid) {
                (true, true) => " STRICT, WITHOUT ROWID",
                (true, false) => " STRICT",
                (false, true) => " WITHOUT ROWID",
                (false, false) => "",
            }
        )
    }

    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        let of_columns = self.columns.iter().flat_map(|column| &column.clauses);
        of_columns.chain(&self.constraints)
    }

    /// Removes the clauses that meet the condition, wherever they stand.
    pub fn remove(&mut self, condition: impl Fn(&Clause) -> bool) {
        let of_columns = self.columns.iter_mut().map(|column| &mut column.clauses);
        for clauses in of_columns.chain([&mut self.constraints]) {
            clauses.retain(|clause| !condition(clause));
        }
    }

    pub fn column(&mut self, name: &str) -> Option<&mut ColumnDefinition> {
        let mut columns = self.columns.iter_mut();
        columns.find(|column| column.name.eq_ignore_ascii_case(name))
    }
}
