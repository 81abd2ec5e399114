//! Tables, and how users pick them.

use std::fmt;
use std::sync::Arc;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cascade::Cascade;
use crate::design::Design;
use crate::settings::Setting;
use crate::{Field, Name};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub db: Name,
    /// `None` where the system has no schemas.
    pub schema: Option<Name>,
    pub table: Name,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{}",
            self.schema.as_ref().unwrap_or(&self.db),
            self.table
        )
    }
}

/// A table as it was at one point of the source's history.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// The kind of database that it is in, such as `postgresql`. Native type names are its.
    pub system: Name,
    pub name: TableName,
    /// The topic of its records, unless a transform gives them another.
    pub topic: String,
    /// What it was called before it was renamed. Masks and filters follow them.
    pub former_names: Vec<TableName>,
    /// A column is optional unless the source forbids NULL in it.
    pub columns: Vec<Field>,
    /// Indexes into `columns`, in the key's order; empty for a keyless table.
    pub key: Vec<usize>,
    /// Set if the sink [mirrors](crate::sink::Capabilities::mirrors) and the table still exists.
    /// It is today's, even where `columns` are those of an earlier change.
    pub design: Option<Arc<Design>>,
    /// Its foreign keys whose actions the source does not log. Set only for a sink with tables.
    pub cascades: Vec<Cascade>,
    pub basis: Basis,
}

/// How much is known of a [`Table`]. Records from a topic may tell little, most of all just after
/// a start, and then the sink knows better from what it has written before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// A catalog or a schema gives its columns.
    #[default]
    Declared,
    /// Its columns are the fields that records have had since the start; a truncate may have none.
    /// One that has only been null has the type `Any`.
    Inferred,
    /// The same, from records that are whole rows: any other column that earlier ones have filled is NULL.
    Flat,
    /// Only a tombstone was seen. Its topic is right, and the values of its key. Its name, and the
    /// key's names and types, are guesses: it is whichever table that topic has filled, if any.
    Guessed,
}

impl Basis {
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::Inferred | Self::Flat)
    }
}

impl Table {
    /// A table with no history and no design, whose topic is `<db>.<table>`.
    pub fn new(system: &str, name: TableName, columns: Vec<Field>, key: Vec<usize>) -> Self {
        Self {
            system: system.into(),
            topic: format!("{}.{}", name.db, name.table),
            name,
            former_names: Vec::new(),
            columns,
            key,
            design: None,
            cascades: Vec::new(),
            basis: Basis::Declared,
        }
    }
}

/// A list such as `orders,audit.*,!*_tmp`. A pattern matches `table` or `schema.table`; `*` stands
/// for any text and `!` excludes. With no including pattern, every table is included.
#[derive(Clone, Debug, Default)]
pub struct TableFilter {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let pieces: Vec<_> = text.split('*').map(regex::escape).collect();
        let regex = Regex::new(&format!("(?s)^{}$", pieces.join(".*")))
            .map_err(|_| "a pattern is too long")?;
        Ok(Self {
            text: text.to_owned(),
            regex,
        })
    }

    fn matches(&self, name: &TableName) -> bool {
        self.regex.is_match(&name.table) || self.regex.is_match(&name.to_string())
    }
}

impl TableFilter {
    pub fn matches(&self, name: &TableName) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }

    /// Whether an including pattern is the table's very name.
    pub fn names(&self, name: &TableName) -> bool {
        let is_exact = |pattern: &Pattern| !pattern.text.contains('*') && pattern.matches(name);
        self.include.iter().any(is_exact)
    }

    /// Whether the user left the choice to us.
    pub fn includes_all(&self) -> bool {
        self.include.is_empty()
    }

    /// The including patterns that match none of `tables`, which is most often a typing mistake.
    pub fn unmatched<'a>(&'a self, tables: &[TableName]) -> Vec<&'a str> {
        let idle = |pattern: &&Pattern| !tables.iter().any(|table| pattern.matches(table));
        self.include
            .iter()
            .filter(idle)
            .map(|pattern| pattern.text.as_str())
            .collect()
    }
}

impl Setting for TableFilter {
    fn parse(text: &str) -> Result<Self, String> {
        let mut filter = Self::default();
        for item in Vec::<String>::parse(text)? {
            match item.strip_prefix('!') {
                Some(excluded) => filter.exclude.push(Pattern::new(excluded.trim())?),
                None => filter.include.push(Pattern::new(&item)?),
            }
        }
        Ok(filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(schema: &str, table: &str) -> TableName {
        TableName {
            db: "shop".into(),
            schema: Some(schema.into()),
            table: table.into(),
        }
    }

    #[test]
    fn patterns_match_bare_and_qualified_names() {
        let filter = TableFilter::parse("orders, audit.*, !*_tmp").unwrap();
        assert!(filter.matches(&name("public", "orders")));
        assert!(filter.matches(&name("audit", "log")));
        assert!(!filter.matches(&name("audit", "log_tmp")));
        assert!(!filter.matches(&name("public", "orders2")));
        assert!(!filter.matches(&name("auditx", "log")));
    }

    #[test]
    fn exclusions_alone_keep_the_rest() {
        let filter = TableFilter::parse("!secrets").unwrap();
        assert!(filter.matches(&name("public", "orders")));
        assert!(!filter.matches(&name("public", "secrets")));
    }

    #[test]
    fn reports_patterns_that_match_nothing() {
        let filter = TableFilter::parse("orders,ordrs,!gone").unwrap();
        assert_eq!(filter.unmatched(&[name("public", "orders")]), ["ordrs"]);
    }
}
