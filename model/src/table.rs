//! Tables, and how users pick them.

use std::fmt;
use std::sync::Arc;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::cascade::Cascade;
use crate::design::Design;
use crate::settings::{self, Setting};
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
///
/// `/REGEX/` matches all of `schema.table` in any letter case, and may match no table yet.
/// `in /REGEX/` matches the schema, and narrows what the other patterns include.
#[derive(Clone, Debug, Default)]
pub struct TableFilter {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    schemas: Vec<Pattern>,
    /// Another filter that a table must pass.
    within: Option<Box<Self>>,
}

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Stars(Regex),
    Regex(settings::Pattern),
    SchemaRegex(settings::Pattern),
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let form = match Self::opened(text) {
            Some(rest) => {
                let inner = rest.strip_suffix('/');
                let inner = inner.ok_or_else(|| format!("`{text}` lacks its last `/`"))?;
                match text.starts_with('/') {
                    true => Form::Regex(Setting::parse(inner)?),
                    false => Form::SchemaRegex(Setting::parse(inner)?),
                }
            }
            None => {
                let pieces: Vec<_> = text.split('*').map(regex::escape).collect();
                let regex = Regex::new(&format!("(?s)^{}$", pieces.join(".*")));
                Form::Stars(regex.map_err(|_| "a pattern is too long")?)
            }
        };
        let text = text.to_owned();
        Ok(Self { text, form })
    }

    /// What follows the first `/` of a regular expression.
    fn opened(text: &str) -> Option<&str> {
        text.strip_prefix("in /").or(text.strip_prefix('/'))
    }

    fn matches(&self, name: &TableName) -> bool {
        match &self.form {
            Form::Stars(regex) => regex.is_match(&name.table) || regex.is_match(&name.to_string()),
            Form::Regex(regex) => regex.matches(&name.to_string()),
            Form::SchemaRegex(regex) => regex.matches(name.schema.as_ref().unwrap_or(&name.db)),
        }
    }
}

impl TableFilter {
    /// Includes the tables of just these names, in any letter case.
    pub fn any_case(names: impl IntoIterator<Item = String>) -> crate::Result<Self> {
        let mut filter = Self::default();
        for text in names {
            let regex = Regex::new(&format!("(?i)^{}$", regex::escape(&text)));
            let regex = regex.map_err(|_| crate::Error::stop("a table's name is too long"))?;
            let form = Form::Stars(regex);
            filter.include.push(Pattern { text, form });
        }
        Ok(filter)
    }

    pub fn matches(&self, name: &TableName) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        let admits = |patterns: &[Pattern]| patterns.is_empty() || any(patterns);
        let is_within = self.within.as_ref().is_none_or(|it| it.matches(name));
        admits(&self.include) && admits(&self.schemas) && !any(&self.exclude) && is_within
    }

    /// Leaves only the tables that `picked` includes too.
    pub fn narrowed(mut self, picked: &Self) -> Self {
        if !picked.includes_all() || !picked.exclude.is_empty() {
            self.within = Some(picked.clone().into());
        }
        self
    }

    /// Whether an including pattern is the table's very name.
    pub fn names(&self, name: &TableName) -> bool {
        let is_exact = |pattern: &Pattern| !pattern.text.contains('*') && pattern.matches(name);
        self.include.iter().any(is_exact)
    }

    /// Whether the user left the choice to us.
    pub fn includes_all(&self) -> bool {
        self.include.is_empty() && self.schemas.is_empty() && self.within.is_none()
    }

    /// The including patterns that match none of `tables`, which is most often a typing mistake.
    /// A narrowed filter has none, since it hides tables from its own patterns.
    pub fn unmatched<'a>(&'a self, tables: &[TableName]) -> Vec<&'a str> {
        let idle = |pattern: &&Pattern| {
            matches!(pattern.form, Form::Stars(_))
                && self.within.is_none()
                && !tables.iter().any(|table| pattern.matches(table))
        };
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
        let mut pieces = text.split(',');
        while let Some(item) = pieces.next().map(str::trim_start) {
            let excluded = item.strip_prefix('!');
            let mut item = excluded.unwrap_or(item).trim_start().to_owned();
            // A regular expression may have commas of its own.
            while Pattern::opened(&item).is_some_and(|rest| !rest.trim_end().ends_with('/'))
                && let Some(more) = pieces.next()
            {
                item.extend([",", more]);
            }
            match Pattern::new(item.trim_end())? {
                pattern if pattern.text.is_empty() => {}
                pattern if excluded.is_some() => filter.exclude.push(pattern),
                pattern if matches!(pattern.form, Form::SchemaRegex(_)) => {
                    filter.schemas.push(pattern)
                }
                pattern => filter.include.push(pattern),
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
    fn regular_expressions_match_whole_names_within_the_chosen_schemas() {
        let text = r"/.*\.LOG_\d{1,2}/, /later\.t/, in /audit|old/, !in /old/, !/.*_0/";
        let filter = TableFilter::parse(text).unwrap();
        assert!(filter.matches(&name("audit", "log_12")));
        for (schema, table) in [
            ("audit", "log_123"),
            ("audit", "log_0"),
            ("public", "log_1"),
            ("old", "log_1"),
        ] {
            assert!(!filter.matches(&name(schema, table)), "{schema}.{table}");
        }
        assert!(filter.unmatched(&[]).is_empty());
        assert!(TableFilter::parse("/a,b").is_err() && TableFilter::parse("/a)(b/").is_err());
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
