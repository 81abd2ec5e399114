//! Finds out how big tables are, many in one query.
//!
//! The statistics may describe a table as it was before it was loaded. So rows are measured, and a
//! table only counts as small once the server has failed to find a row past its first part.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_client_mysql::{Connection, quote_ident, quote_literal};
use rowtide_model::Result;

use super::Subject;

/// Few, since measuring a value reads it.
const SAMPLED_ROWS: u64 = 16;
/// Below this, a table's size on disk is mostly empty space.
const TELLING_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    /// An estimate.
    pub rows: u64,
    pub row_bytes: u64,
    pub is_one_part: bool,
    /// Whether it has proved to be bigger than the optimizer thinks.
    pub is_underrated: bool,
}

impl Size {
    pub fn rows_in(&self, bytes: u64) -> u64 {
        (bytes / self.row_bytes).max(1)
    }
}

pub(super) async fn measure(
    connection: &mut Connection,
    subjects: &[&Subject],
    part_bytes: u64,
) -> Result<Vec<Size>> {
    let samples = subjects.iter().enumerate().map(|(index, subject)| {
        let widths = Vec::from_iter(subject.definition.columns.iter().map(width)).join(" + ");
        format!(
            "SELECT {index}, COUNT(*), CEIL(AVG(bytes))
             FROM (SELECT {widths} AS bytes FROM {} LIMIT {SAMPLED_ROWS}) AS sample",
            subject.qualified()
        )
    });
    let mut samples = numbers::<3>(connection, samples).await?;
    samples.sort_unstable();
    let tables = Vec::from_iter(subjects.iter().map(|subject| subject.qualified()));
    let estimates = estimate(connection, &tables).await?;
    let stored = stored_bytes(connection, subjects).await?;

    let (mut sizes, mut doubts) = (Vec::new(), Vec::new());
    for (index, [_, sampled, bytes]) in samples.into_iter().enumerate() {
        let is_counted = sampled < SAMPLED_ROWS;
        let rows = match is_counted {
            true => sampled,
            false => estimates[index].max(sampled),
        };
        let on_disk = Some(stored[index]).filter(|&it| it >= TELLING_BYTES && !is_counted);
        let mut size = Size {
            rows,
            row_bytes: bytes.max(on_disk.map_or(1, |it| it / rows)).max(1),
            is_one_part: true,
            is_underrated: false,
        };
        let most = size.rows_in(part_bytes);
        if !subjects[index].definition.key.is_empty() {
            size.is_one_part = rows <= most;
            if size.is_one_part && !is_counted {
                let table = &tables[index];
                doubts.push(format!("(SELECT {index} FROM {table} LIMIT {most}, 1)"));
            }
        }
        sizes.push(size);
    }
    for [index] in numbers(connection, doubts.into_iter()).await? {
        if let Some(size) = sizes.get_mut(index as usize) {
            size.rows = size.rows_in(part_bytes) + 1;
            (size.is_one_part, size.is_underrated) = (false, true);
        }
    }
    Ok(sizes)
}

/// How many rows the optimizer expects from each source, which is what follows `FROM`. For a range
/// it looks into the index, and is seldom off by more than a factor of two.
pub(super) async fn estimate(connection: &mut Connection, sources: &[String]) -> Result<Vec<u64>> {
    let selects = Vec::from_iter(sources.iter().map(|it| format!("SELECT 1 FROM {it}")));
    // MySQL does not look into a forced index if the query has only one select.
    let sql = format!(
        "EXPLAIN FORMAT=TRADITIONAL {} UNION ALL SELECT 1",
        selects.join(" UNION ALL ")
    );
    let rows_column = if connection.server().is_mariadb { 8 } else { 9 };
    let mut estimates = vec![0; sources.len()];
    for line in connection.rows(&sql).await? {
        let number = |column: usize| line.get(column)?.as_deref()?.parse::<u64>().ok();
        let index = number(0).and_then(|id| id.checked_sub(1));
        if let Some(estimate) = index.and_then(|index| estimates.get_mut(index as usize)) {
            *estimate = number(rows_column).unwrap_or(0);
        }
    }
    Ok(estimates)
}

/// With the values that are stored out of line, which a few rows may not show.
async fn stored_bytes(connection: &mut Connection, subjects: &[&Subject]) -> Result<Vec<u64>> {
    let names = Vec::from_iter(subjects.iter().map(|it| quote_literal(&it.name.table)));
    let sql = format!(
        "SELECT TABLE_NAME, DATA_LENGTH FROM information_schema.TABLES
         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME IN ({})",
        names.join(", ")
    );
    let found: Vec<[String; 2]> = connection.texts(&sql).await?;
    let bytes = |subject: &&Subject| {
        let row = found.iter().find(|[name, _]| **name == *subject.name.table);
        row.and_then(|[_, bytes]| bytes.parse().ok()).unwrap_or(0)
    };
    Ok(subjects.iter().map(bytes).collect())
}

/// The rows of all the selects together, with NULL as 0.
async fn numbers<const N: usize>(
    connection: &mut Connection,
    selects: impl Iterator<Item = String>,
) -> Result<Vec<[u64; N]>> {
    let sql = Vec::from_iter(selects).join(" UNION ALL ");
    if sql.is_empty() {
        return Ok(Vec::new());
    }
    let rows = connection.texts(&sql).await?.into_iter();
    Ok(Vec::from_iter(
        rows.map(|row| row.map(|text| text.parse().unwrap_or(0))),
    ))
}

/// SQL for about how many bytes a column's value has.
fn width(column: &Column) -> String {
    use DataType::*;
    match column.ty {
        Char(_) | Varchar(_) | Text(_) | Binary(_) | Varbinary(_) | Blob(_) | Json
        | Geometry(_) => {
            format!("IFNULL(LENGTH({}), 0)", quote_ident(&column.name))
        }
        Vector(length) => (u64::from(length) * 4).to_string(),
        _ => "8".into(),
    }
}
