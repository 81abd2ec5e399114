//! Looks for the values that would stop the pipeline, in one pass over each table.

use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::{Connection, quote_ident};
use rowtide_model::source::Demand;
use rowtide_model::{Context, Finding, Result, TableName};

use super::grants::unless_denied;
use super::tables::some_of;
use crate::server::Server;

#[derive(Clone, Copy, PartialEq)]
enum Oddity {
    Date,
    Time,
    Nul,
    NulInJson,
    /// Under a `boolean` mapping.
    NotBoolean,
    /// The same without one, which harms nothing.
    NotAFlag,
}

impl Oddity {
    /// How many of the column's values have it.
    fn count(self, column: &Column) -> String {
        let name = quote_ident(&column.name);
        let bytes = format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)");
        let is_fine = match self {
            Self::Date => format!(
                "YEAR({name}) > 0 AND MONTH({name}) > 0 AND DAY({name}) BETWEEN 1 AND DAY(LAST_DAY({name}))"
            ),
            Self::Time => format!("{name} BETWEEN TIME '00:00:00' AND TIME '24:00:00'"),
            Self::Nul => format!("LOCATE(x'00', {bytes}) = 0"),
            Self::NulInJson => format!(r"LOCATE('\\u0000', REPLACE({bytes}, '\\\\', '')) = 0"),
            Self::NotBoolean | Self::NotAFlag => format!("{name} IN (0, 1)"),
        };
        format!("COUNT({name}) - COUNT(CASE WHEN {is_fine} THEN 1 END)")
    }
}

pub(super) struct Scan<'a> {
    table: &'a TableName,
    definition: &'a Definition,
    suspects: Vec<(&'a Column, Oddity)>,
}

impl<'a> Scan<'a> {
    pub fn new(
        server: &Server,
        demand: &Demand,
        table: &'a TableName,
        definition: &'a Definition,
    ) -> Self {
        let refuses = &demand.refuses;
        let suspect = |column: &'a Column| {
            let mut mapping = server.mappings.of(&table.table, column);
            if definition.key.contains(&column.name) {
                mapping = mapping.in_key();
            }
            let chosen = refuses.chosen_types.of_column(table, [&*column.name]);
            let chosen = chosen.map(|(_, sql)| sql.to_lowercase());
            // Whether the column gets the sink's own choice of a type, or one that is no better.
            let stays = |prefixes: &[&str]| {
                let is_among = |sql: &String| prefixes.iter().any(|it| sql.starts_with(it));
                chosen.as_ref().is_none_or(is_among)
            };
            let has_odd_times = refuses.odd_times && stays(&["date", "time"]);
            let has_nul = refuses.nul_in_text && !mapping.strip_nul;
            let oddity = match column.ty {
                _ if mapping.boolean => Oddity::NotBoolean,
                DataType::Boolean if refuses.has_booleans && chosen.is_none() => Oddity::NotAFlag,
                DataType::Date | DataType::Datetime(_) | DataType::Timestamp(_)
                    if has_odd_times && !mapping.zero_date_as_null =>
                {
                    Oddity::Date
                }
                DataType::Time(_) if has_odd_times => Oddity::Time,
                DataType::Json if has_nul && stays(&["jsonb"]) => Oddity::NulInJson,
                _ if column.charset.is_some() && has_nul && stays(&["text", "char", "varchar"]) => {
                    Oddity::Nul
                }
                _ => return None,
            };
            Some((column, oddity))
        };
        Self {
            table,
            definition,
            suspects: definition.columns.iter().filter_map(suspect).collect(),
        }
    }

    /// Adds to `flags` the columns that could be booleans and are not.
    pub async fn run(
        &self,
        connection: &mut Connection,
        flags: &mut Vec<String>,
    ) -> Result<Vec<Finding>> {
        if self.suspects.is_empty() {
            return Ok(Vec::new());
        }
        let counts = Vec::from_iter(self.suspects.iter().map(|(column, it)| it.count(column)));
        let table = &self.table.table;
        let sql = format!("SELECT {} FROM {}", counts.join(", "), quote_ident(table));
        // A missing grant has a finding of its own.
        let counts = unless_denied(connection.rows(&sql).await);
        let counts = counts.during(|| format!("cannot read {}", self.table))?;
        let counts = counts.unwrap_or_default().concat();
        let mut findings = Vec::new();
        for (&(column, oddity), count) in self.suspects.iter().zip(counts) {
            match count.filter(|count| count != "0") {
                Some(count) => findings.extend(self.finding(column, oddity, &count)),
                None if oddity == Oddity::NotAFlag => {
                    flags.push(format!("{table}.{}", column.name))
                }
                None => {}
            }
        }
        Ok(findings)
    }

    fn finding(&self, column: &Column, oddity: Oddity, count: &str) -> Option<Finding> {
        let key = format!("{}.{}", self.table.table, column.name);
        let map = |mapping| format!("--set column.map.{key}={mapping}");
        let retype = |sql| format!("--set column.type.{key}={sql}");
        let is_in_key = self.definition.key.contains(&column.name);
        let choose = |mapping, effect, sql| match is_in_key {
            // Two keys could become one.
            true => format!("{} keeps them", retype(sql)),
            false => format!("{} {effect}, or {} keeps them", map(mapping), retype(sql)),
        };
        let (what, remedy) = match oddity {
            Oddity::Date => (
                "a date that no calendar has, such as 0000-00-00, which the sink cannot hold",
                choose("zero-date-as-null", "makes them NULL", "text"),
            ),
            Oddity::Time => (
                "a time outside a day, which the sink cannot hold",
                format!("{} keeps them", retype("interval")),
            ),
            Oddity::Nul => (
                "a NUL character, which the sink cannot hold",
                choose("strip-nul", "takes those characters out", "bytea"),
            ),
            Oddity::NulInJson => (
                "a NUL character, which the sink cannot hold",
                choose("strip-nul", "takes those characters out", "json"),
            ),
            Oddity::NotBoolean => (
                "a number other than 0 and 1, and it is mapped to boolean",
                format!("take its mapping away, as with {}", map("none")),
            ),
            Oddity::NotAFlag => return None,
        };
        let rows = if count == "1" { "row" } else { "rows" };
        Some(Finding::blocker(
            format!(
                "in {count} {rows} of {}, column {} has {what}",
                self.table, column.name
            ),
            remedy,
        ))
    }
}

pub(super) fn boolean_advice(flags: &[String]) -> Option<Finding> {
    let first = flags.first()?;
    Some(Finding::advice(
        format!(
            "these tinyint(1) columns hold only 0 and 1, and become smallint: {}",
            some_of(flags)
        ),
        format!(
            "--set column.map.{first}=boolean makes one a boolean, and --set 'column.map.*=boolean' every tinyint(1)"
        ),
    ))
}
