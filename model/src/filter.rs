//! How users pick tables.

use std::borrow::Cow;
use std::collections::HashSet;

use regex::Regex;

use crate::TableName;
use crate::clues::{self, Clues};
use crate::settings::{self, Setting};

/// A list such as `orders,audit.*,!*_tmp`. A pattern matches `table` or `schema.table`; `*` stands
/// for any text and `!` excludes. With no including pattern, every table is included.
///
/// `/REGEX/` matches all of `schema.table` in any letter case, and may match no table yet.
/// `in /REGEX/` matches the schema, and narrows what the other patterns include.
#[derive(Clone, Debug, Default)]
pub struct TableFilter {
    include: Patterns,
    exclude: Patterns,
    schemas: Patterns,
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
    Name,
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
            None if !text.contains('*') => Form::Name,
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

    /// `whole` is `name` as text.
    fn matches(&self, name: &TableName, whole: &str) -> bool {
        match &self.form {
            Form::Name => self.text == *name.table || self.text == whole,
            Form::Stars(regex) => regex.is_match(&name.table) || regex.is_match(whole),
            Form::Regex(regex) => regex.matches(whole),
            Form::SchemaRegex(regex) => regex.matches(name.schema.as_ref().unwrap_or(&name.db)),
        }
    }
}

/// There may be a pattern for each of thousands of tables, so they are looked up.
#[derive(Clone, Debug, Default)]
struct Patterns {
    all: Vec<Pattern>,
    names: HashSet<String>,
    others: Clues,
    /// Whether `names` match in any letter case.
    any_case: bool,
}

impl Patterns {
    fn push(&mut self, pattern: Pattern) {
        let place = self.all.len();
        match &pattern.form {
            Form::Name => drop(self.names.insert(self.fold(&pattern.text).into_owned())),
            Form::Stars(_) => {
                let pieces = Vec::from_iter(pattern.text.split('*').map(str::to_owned));
                self.others.add(place, &pieces);
            }
            Form::Regex(regex) | Form::SchemaRegex(regex) => {
                self.others.add(place, &clues::in_regex(&regex.text));
            }
        }
        self.all.push(pattern);
    }

    fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn fold<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.any_case {
            true => text.to_lowercase().into(),
            false => text.into(),
        }
    }

    /// Whether a plain name matches, or one of the other patterns that `counts`.
    fn any(&self, name: &TableName, counts: fn(&Pattern) -> bool) -> bool {
        if self.is_empty() {
            return false;
        }
        let whole = name.to_string();
        let is_named = |text: &str| self.names.contains(&*self.fold(text));
        let is_match = |place: usize| {
            let pattern = &self.all[place];
            counts(pattern) && pattern.matches(name, &whole)
        };
        is_named(&name.table)
            || is_named(&whole)
            || self.others.suspects(&whole).into_iter().any(is_match)
    }
}

impl TableFilter {
    /// Includes the tables of just these names, in any letter case.
    pub fn any_case(names: impl IntoIterator<Item = String>) -> Self {
        let mut filter = Self::default();
        filter.include.any_case = true;
        for text in names {
            let form = Form::Name;
            filter.include.push(Pattern { text, form });
        }
        filter
    }

    pub fn matches(&self, name: &TableName) -> bool {
        let any = |patterns: &Patterns| patterns.any(name, |_| true);
        let admits = |patterns: &Patterns| patterns.is_empty() || any(patterns);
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
        self.include.any(name, |it| !it.text.contains('*'))
    }

    /// Whether the user left the choice to us.
    pub fn includes_all(&self) -> bool {
        self.include.is_empty() && self.schemas.is_empty() && self.within.is_none()
    }

    /// The including patterns that match none of `tables`, which is most often a typing mistake.
    /// A narrowed filter has none, since it hides tables from its own patterns.
    pub fn unmatched<'a>(&'a self, tables: &[TableName]) -> Vec<&'a str> {
        if self.within.is_some() {
            return Vec::new();
        }
        let fold = |text: &str| self.include.fold(text).into_owned();
        let spell = |name: &TableName| [fold(&name.table), fold(&name.to_string())];
        let spellings: HashSet<String> = tables.iter().flat_map(spell).collect();
        let Patterns { all, others, .. } = &self.include;
        let mut idle = Vec::from_iter(all.iter().map(|pattern| match pattern.form {
            Form::Name => !spellings.contains(&fold(&pattern.text)),
            Form::Stars(_) => true,
            Form::Regex(_) | Form::SchemaRegex(_) => false,
        }));
        for name in tables {
            let whole = name.to_string();
            for place in others.suspects(&whole) {
                idle[place] = idle[place] && !all[place].matches(name, &whole);
            }
        }
        let idle = all.iter().zip(idle).filter(|(_, is_idle)| *is_idle);
        idle.map(|(pattern, _)| pattern.text.as_str()).collect()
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
    fn a_pattern_needs_no_text_that_is_optional_in_it() {
        for (text, table) in [
            ("/.*logs?/", "log"),
            ("/.*logs*/", "log"),
            ("/.*logs{0}/", "log"),
            ("/other|.*log/", "log"),
            (r"/.*\x6Cog/", "log"),
            ("/.*(old_)?log/", "log"),
            ("/^.*ASK$/", "a\u{17F}\u{212A}"),
            ("*Ä*", "xÄy"),
            ("*", "log"),
        ] {
            let (filter, tables) = (TableFilter::parse(text).unwrap(), [name("public", table)]);
            assert!(filter.matches(&tables[0]), "{text}");
            assert!(filter.unmatched(&tables).is_empty(), "{text}");
        }
    }

    #[test]
    fn exclusions_alone_keep_the_rest() {
        let filter = TableFilter::parse("!secrets").unwrap();
        assert!(filter.matches(&name("public", "orders")));
        assert!(!filter.matches(&name("public", "secrets")));
    }

    #[test]
    fn thousands_of_names_are_looked_up() {
        let tables = Vec::from_iter((0..20_000).map(|it| name("public", &format!("t{it}"))));
        let names = Vec::from_iter(tables.iter().map(ToString::to_string));
        let exact = TableFilter::parse(&names.join(",")).unwrap();
        let any_case = TableFilter::any_case(names.iter().map(|it| it.to_uppercase()));
        for (filter, folds) in [(exact, false), (any_case, true)] {
            assert!(
                tables
                    .iter()
                    .all(|it| filter.matches(it) && filter.names(it))
            );
            assert_eq!(filter.unmatched(&tables[1..]).len(), 1);
            assert!(!filter.matches(&name("other", "t1")));
            assert_eq!(filter.matches(&name("Public", "t1")), folds);
        }
    }

    #[test]
    fn reports_patterns_that_match_nothing() {
        let filter = TableFilter::parse("orders,ordrs,!gone,ord*,*ord").unwrap();
        let unmatched = filter.unmatched(&[name("public", "orders")]);
        assert_eq!(unmatched, ["ordrs", "*ord"]);
    }
}
