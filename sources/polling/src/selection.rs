//! Which tables, and which of their columns, the settings pick.

use std::collections::HashSet;

use regex::Regex;
use rowtide_model::settings::Setting;
use rowtide_model::sink::STATE_TABLE;
use rowtide_model::{TableFilter, TableName};

use crate::config::Config;
use crate::database::Relation;

/// `table`, `schema.table` and `database.schema.table`.
fn spellings(name: &TableName) -> impl Iterator<Item = String> {
    let full = name.schema.as_ref().map(|_| format!("{}.{name}", name.db));
    let short = [name.table.to_string(), name.to_string()];
    short.into_iter().chain(full)
}

const QUOTES: [char; 2] = ['"', '`'];

/// Whether an item of a list is one of a table's spellings, with or without quotes.
fn is_among(item: &str, spellings: &[String]) -> bool {
    let unquoted = || item.chars().filter(|it| !QUOTES.contains(it));
    (spellings.iter()).any(|spelling| spelling == item || spelling.chars().eq(unquoted()))
}

pub fn is_named(item: &str, name: &TableName) -> bool {
    is_among(item, &Vec::from_iter(spellings(name)))
}

/// A regular expression for the whole of a table's name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    fn matches(&self, name: &TableName) -> bool {
        spellings(name).any(|spelling| self.0.is_match(&spelling))
    }
}

impl Setting for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!("(?s)^(?:{text})$")));
        let refuse = |_| format!("`{text}` is not a regular expression");
        whole.map(Self).map_err(refuse)
    }
}

/// A pattern of SQL's LIKE.
#[derive(Clone, Debug)]
pub struct Like(Regex);

impl Setting for Like {
    fn parse(text: &str) -> Result<Self, String> {
        let pattern = regex::escape(text).replace('%', ".*").replace('_', ".");
        Pattern::parse(&pattern).map(|pattern| Self(pattern.0))
    }
}

/// `tables:column`, or `tables:[first|second]`.
#[derive(Clone, Debug)]
pub struct ColumnRule {
    tables: Pattern,
    columns: Vec<String>,
}

impl Setting for ColumnRule {
    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not of the form TABLES:COLUMN");
        let (tables, columns) = text.rsplit_once(':').ok_or_else(malformed)?;
        let columns = Vec::parse(&columns.trim().trim_matches(['[', ']']).replace('|', ","))?;
        let tables = Pattern::parse(tables.trim())?;
        let rule = (!columns.is_empty()).then_some(Self { tables, columns });
        rule.ok_or_else(malformed)
    }
}

fn first_rule<'a>(rules: &'a [ColumnRule], name: &TableName) -> Option<&'a [String]> {
    let rule = rules.iter().find(|rule| rule.tables.matches(name));
    rule.map(|rule| &rule.columns[..])
}

#[derive(Clone, Debug, Default)]
pub struct KeyRules {
    rules: Vec<ColumnRule>,
    for_keyless: Vec<String>,
}

impl KeyRules {
    /// `None` leaves the table its own key.
    pub(crate) fn of(&self, name: &TableName, is_keyless: bool) -> Option<&[String]> {
        first_rule(&self.rules, name).or(is_keyless.then_some(&self.for_keyless))
    }
}

impl Setting for KeyRules {
    fn parse(text: &str) -> Result<Self, String> {
        let mut keys = Self::default();
        for item in text.split(';') {
            match item.contains(':') {
                true => keys.rules.push(ColumnRule::parse(item)?),
                false => keys.for_keyless.extend(Vec::<String>::parse(item)?),
            }
        }
        Ok(keys)
    }
}

impl Config {
    pub(crate) fn captures(&self, filter: &TableFilter, relation: &Relation) -> bool {
        let name = &relation.name;
        let is_like = |like: &Option<Like>, text: &str| like.iter().all(|it| it.0.is_match(text));
        let spellings = Vec::from_iter(spellings(name));
        let is_it = |item: &String| is_among(item, &spellings);
        let is_listed = self.whitelist.iter().any(is_it);
        *name.table != *STATE_TABLE
            && filter.matches(name)
            && (is_listed || self.whitelist.is_empty())
            && !self.blacklist.iter().any(is_it)
            && (self.include.is_empty() || self.include.iter().any(|it| it.matches(name)))
            && !self.exclude.iter().any(|it| it.matches(name))
            && is_like(&self.catalogs, &name.db)
            && name.schema.iter().all(|it| is_like(&self.schemas, it))
            && (self.kinds.contains(&relation.kind) || is_listed || filter.names(name))
            && self.share.task == self.share.task_of(&name.to_string(), is_it)
    }

    /// The items of `table.whitelist` that are none of `names`.
    pub(crate) fn unmatched<'a>(&'a self, names: &[TableName]) -> Vec<&'a str> {
        let all = HashSet::<_>::from_iter(names.iter().flat_map(spellings));
        let is_idle =
            |item: &&str| !all.contains(*item) && !all.contains(&item.replace(QUOTES, ""));
        self.whitelist
            .iter()
            .map(String::as_str)
            .filter(is_idle)
            .collect()
    }

    pub(crate) fn timestamps_of(&self, name: &TableName) -> &[String] {
        first_rule(&self.timestamp_rules, name).unwrap_or(&self.timestamps)
    }

    pub(crate) fn incrementing_of(&self, name: &TableName) -> Option<&String> {
        first_rule(&self.incrementing_rules, name).map_or(self.incrementing.as_ref(), <[_]>::first)
    }
}

#[cfg(test)]
mod tests {
    use rowtide_model::settings::{Reader, Settings};

    use super::*;
    use crate::config::Kind;

    fn config(pairs: &[(&str, &str)]) -> Config {
        let settings = Settings::from_iter(pairs.iter().map(|&(a, b)| (a.into(), b.into())));
        let mut reader = Reader::new(&settings);
        let config = Config::read(&mut reader);
        reader.finish().map(|()| config).unwrap()
    }

    fn name(text: &str) -> TableName {
        let (schema, table) = text.split_once('.').unwrap();
        TableName {
            db: "shop".into(),
            schema: Some(schema.into()),
            table: table.into(),
        }
    }

    #[test]
    fn each_list_narrows_the_tables_and_a_view_must_be_asked_for() {
        let all = [
            ("public.a", Kind::Table),
            ("public.ab", Kind::Table),
            ("audit.a", Kind::Table),
            ("public.v", Kind::View),
        ];
        for (key, value, expected) in [
            ("table.whitelist", "", "public.a public.ab audit.a"),
            ("table.whitelist", r#""public"."a",v"#, "public.a public.v"),
            ("table.blacklist", "shop.audit.a,ab", "public.a"),
            ("table.include.list", r"public\..", "public.a"),
            ("table.exclude.list", "a", "public.ab"),
            ("schema.pattern", "a_d%", "audit.a"),
            ("catalog.pattern", "sho", ""),
            ("table.types", "view", "public.v"),
        ] {
            let config = config(&[(key, value)]);
            let is_captured = |(text, kind): &&(&str, Kind)| {
                let (name, kind) = (name(text), *kind);
                config.captures(&TableFilter::default(), &Relation { name, kind })
            };
            let captured = Vec::from_iter(all.iter().filter(is_captured).map(|it| it.0));
            assert_eq!(captured.join(" "), expected, "{key}={value}");
        }
    }

    #[test]
    fn only_an_item_that_spells_no_table_is_unmatched() {
        let config = config(&[("table.whitelist", "a,`public`.`a`,shop.public.a,audit.a")]);
        assert_eq!(config.unmatched(&[name("public.a")]), ["audit.a"]);
    }

    #[test]
    fn a_rule_for_the_table_comes_before_the_general_setting() {
        let config = config(&[
            ("timestamp.column.name", "at"),
            ("timestamp.columns.mapping", r"audit\..*:[changed|made]"),
            ("message.key.columns", "id; t:a,b"),
        ]);
        assert_eq!(config.timestamps_of(&name("audit.x")), ["changed", "made"]);
        assert_eq!(config.timestamps_of(&name("public.x")), ["at"]);
        let key = |table, is_keyless| config.keys.of(&name(table), is_keyless);
        assert_eq!(key("public.t", false).unwrap(), ["a", "b"]);
        assert_eq!(key("public.u", true).unwrap(), ["id"]);
        assert_eq!(key("public.u", false), None);
    }
}
