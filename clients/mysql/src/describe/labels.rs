//! The labels of ENUM and SET columns that `information_schema` cannot show.
//!
//! It has `?` for each character outside utf8mb3, and so has `SHOW CREATE TABLE`. But the column of
//! a recursive query takes the type of its first row, so a number put into it reads back as the
//! label. Some releases of MySQL 8.0 make that column plain text; there only a row that has the
//! label can tell. Either answer counts only if the server would show it as it did.

use std::collections::BTreeMap;

use rowtide_model::{Error, Name, Result};

use super::Reading;
use crate::definition::{Column, DataType, has_all_characters};
use crate::{Connection, quote_ident};

const SEARCH_LIMIT_MS: u32 = 5000;

impl Reading<'_> {
    pub(super) async fn read_hidden_labels(&mut self) -> Result<()> {
        let doubtful = self.tables.iter().filter(|(_, table)| {
            (table.iter().flat_map(|it| &it.columns)).any(|column| !doubts(column).is_empty())
        });
        for table in Vec::from_iter(doubtful.map(|(name, _)| name.clone())) {
            let qualified = self.qualified(&table);
            let Some(Ok(definition)) = self.tables.get_mut(&table) else {
                continue;
            };
            match reveal(self.connection, &qualified, &mut definition.columns).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => self.refuse(&table, error),
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

/// The places of the labels that may not be what they seem.
fn doubts(column: &Column) -> Vec<usize> {
    let (DataType::Enum(labels) | DataType::Set(labels)) = &column.ty else {
        return Vec::new();
    };
    let charset = column.charset.as_deref().unwrap_or_default();
    let hides = has_all_characters(charset) || charset == "binary";
    Vec::from_iter((0..labels.len()).filter(|&place| hides && labels[place].contains('?')))
}

async fn reveal(connection: &mut Connection, table: &str, columns: &mut [Column]) -> Result<()> {
    for column in columns {
        let places = doubts(column);
        let probe = Probe {
            table,
            column: quote_ident(&column.name),
            is_set: matches!(column.ty, DataType::Set(_)),
        };
        let labels = match &mut column.ty {
            DataType::Enum(labels) | DataType::Set(labels) if !places.is_empty() => labels,
            _ => continue,
        };
        let mut by_number = probe.by_number(connection, &places).await?;
        for place in places {
            let fits = |label: &Name| as_shown(label) == *labels[place];
            let label = match by_number.remove(&probe.number(place)).filter(fits) {
                Some(label) => Some(label),
                None => probe.in_a_row(connection, place).await?.filter(fits),
            };
            labels[place] = label.ok_or_else(|| {
                Error::stop(format!(
                    "the server does not say what `?` stands for in label {} of its column {}",
                    place + 1,
                    probe.column
                ))
                .help("give a row that label, change the label, or leave the table out")
            })?;
        }
    }
    Ok(())
}

fn as_shown(label: &str) -> String {
    label.replace(|character| character > '\u{ffff}', "?")
}

struct Probe<'a> {
    table: &'a str,
    column: String,
    is_set: bool,
}

impl Probe<'_> {
    fn number(&self, place: usize) -> u64 {
        match self.is_set {
            true => 1 << (place % 64),
            false => place as u64 + 1,
        }
    }

    async fn by_number(
        &self,
        connection: &mut Connection,
        places: &[usize],
    ) -> Result<BTreeMap<u64, Name>> {
        let Self { table, column, .. } = self;
        let select = |&place| format!("SELECT {} AS n", self.number(place));
        let numbers = Vec::from_iter(places.iter().map(select)).join(" UNION ALL ");
        let sql = format!(
            "WITH RECURSIVE labels (number, label) AS (
                SELECT CAST(0 AS UNSIGNED), t.{column}
                FROM (SELECT 1) AS one LEFT JOIN {table} AS t ON FALSE
                UNION ALL SELECT n, n FROM labels, ({numbers}) AS numbers WHERE number = 0
            ) SELECT number, label FROM labels WHERE number > 0"
        );
        let read = |[number, label]: [String; 2]| Some((number.parse().ok()?, label.into()));
        let rows = or_nothing(connection.texts(&sql).await)?;
        Ok(rows.into_iter().filter_map(read).collect())
    }

    async fn in_a_row(&self, connection: &mut Connection, place: usize) -> Result<Option<Name>> {
        let Self { table, column, .. } = self;
        let number = self.number(place);
        let (label, test) = match self.is_set {
            true => {
                let rank = format!("BIT_COUNT(({column} + 0) & {}) + 1", number - 1);
                let up_to = format!("SUBSTRING_INDEX({column}, ',', {rank})");
                (format!("SUBSTRING_INDEX({up_to}, ',', -1)"), '&')
            }
            false => (column.clone(), '='),
        };
        let sql = format!(
            "SELECT /*+ MAX_EXECUTION_TIME({SEARCH_LIMIT_MS}) */ {label} FROM {table}
            WHERE ({column} + 0) {test} {number} LIMIT 1"
        );
        let found = or_nothing(connection.texts(&sql).await)?.pop();
        Ok(found.map(|[label]| label.into()))
    }
}

/// A query that the server refuses, or gives up on, has found nothing.
fn or_nothing<T>(rows: Result<Vec<T>>) -> Result<Vec<T>> {
    match rows {
        Err(error) if !error.is_transient() => Ok(Vec::new()),
        rows => rows,
    }
}
