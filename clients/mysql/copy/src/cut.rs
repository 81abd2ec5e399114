//! Finds the bounds of a big table's parts, without reading the table where that can be avoided.
//!
//! A range of keys is halved until the optimizer thinks it small enough. Each half shrinks to the
//! keys that it really has, so gaps and outliers cost a step each. Where no middle can be guessed,
//! or the estimates are of no use, the server counts rows off instead.
//!
//! The bounds rise because each is a key that the server found inside the range being cut, or an
//! integer between that range's ends.

use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::{Connection, number, quote_ident};
use rowtide_model::Result;

use super::Subject;
use super::key::{Bound, Key, Side, integer, integer_cell};
use super::middle::later_halves;
use super::size::{Size, estimate};

/// These two keep the checkpoint small. Past them, parts get bigger than was asked.
const MOST_PARTS: u64 = 2048;
const MOST_BOUNDS_BYTES: u64 = 100_000;
/// How much one query may count off, so that it ends within seconds.
const LONGEST_STRIDE_BYTES: u64 = 64 << 20;

/// The keys from `first` through `last`, or without end.
#[derive(Clone)]
struct Range {
    first: Bound,
    last: Option<Bound>,
    rows: u64,
}

/// Its steps may be cancelled: each changes it only after its last query.
pub(super) struct Cutter {
    key: Key,
    select_list: String,
    table: String,
    size: Size,
    part_rows: u64,
    /// The server caps its estimates at half of what it takes the table to hold.
    trusts_estimates: bool,
    /// Whether no two rows are equal in `key`.
    is_unique: bool,
    /// Some keys, such as powers of two, lose only a few rows to each halving.
    halvings_left: u64,
    /// The next to be cut is last.
    uncut: Vec<Range>,
    /// The first key and the rows of each range that is small enough, in order.
    pieces: Vec<(Bound, u64)>,
}

impl Cutter {
    pub async fn start(
        connection: &mut Connection,
        subject: &Subject,
        size: Size,
        part_bytes: u64,
    ) -> Result<Self> {
        let mut key = Key::read(connection, subject).await?;
        let (mut select_list, is_mysql) = (key.select_list(), !connection.server().is_mariadb);
        // MySQL scans the whole index of a table that it takes for tiny, for any range, unless the
        // query names a column outside the key.
        if size.is_underrated && is_mysql {
            match lightest_outside_key(&subject.definition) {
                Some(column) => select_list += &format!(", {} IS NULL", quote_ident(&column.name)),
                None => key = Key::default(),
            }
        }
        let part_rows = size.rows_in(part_bytes).max(size.rows.div_ceil(MOST_PARTS));
        // MySQL finds the end of a range of a descending index only by sorting the range.
        let halvings_left = match is_mysql && key.0.iter().any(|column| column.descending) {
            true => 0,
            false => 64 + 8 * (size.rows / part_rows),
        };
        let mut cutter = Self {
            is_unique: key.is_sorted() && key.0.len() == subject.definition.key.len(),
            key,
            select_list,
            table: subject.by_key(),
            size,
            part_rows,
            trusts_estimates: size.rows / 4 > part_rows,
            halvings_left,
            uncut: Vec::new(),
            pieces: Vec::new(),
        };
        if !cutter.key.0.is_empty()
            && let Some(first) = cutter.find(connection, "TRUE", false, 0).await?
        {
            let last = match cutter.key.is_sorted() {
                true => cutter.find(connection, "TRUE", true, 0).await?,
                false => None,
            };
            let rows = size.rows;
            cutter.uncut.push(Range { first, last, rows });
        }
        Ok(cutter)
    }

    pub fn is_done(&self) -> bool {
        self.uncut.is_empty()
    }

    pub async fn step(&mut self, connection: &mut Connection) -> Result<()> {
        let Some(range) = self.uncut.last().cloned() else {
            return Ok(());
        };
        let (pieces, uncut) = if self.trusts_estimates && range.rows <= self.part_rows {
            (vec![(range.first, range.rows)], Vec::new())
        } else if let Some(pieces) = self.cut_evenly(&range) {
            (pieces, Vec::new())
        } else if let Some([earlier, later]) = self.halve(connection, &range).await? {
            self.halvings_left -= 1;
            (Vec::new(), vec![later, earlier])
        } else {
            let (rows, rest) = self.count_off(connection, &range).await?;
            (vec![(range.first, rows)], Vec::from_iter(rest))
        };
        self.uncut.pop();
        self.uncut.extend(uncut);
        self.pieces.extend(pieces);
        Ok(())
    }

    /// For keys that differ only in a last integer, and use at least half of its values.
    fn cut_evenly(&self, range: &Range) -> Option<Vec<(Bound, u64)>> {
        let (from, shared) = range.first.split_last()?;
        let (to, also_shared) = range.last.as_ref()?.split_last()?;
        let (from, to) = (integer(from)?, integer(to)?);
        let span = (to - from).abs() + 1;
        let is_plain = matches!(self.key.0.last()?.ty, DataType::Int { .. });
        if !(self.is_unique && is_plain && shared == also_shared)
            || span > 2 * i128::from(range.rows)
        {
            return None;
        }
        let rows = u64::try_from(span).ok()?.min(range.rows);
        let count = rows.div_ceil(self.part_rows);
        let piece = |index: u64| {
            let offset = span * i128::from(index) / i128::from(count);
            let cell = integer_cell(from + offset * (to - from).signum())?;
            Some(([shared, &[cell]].concat(), rows / count))
        };
        (0..count).map(piece).collect()
    }

    async fn halve(
        &self,
        connection: &mut Connection,
        range: &Range,
    ) -> Result<Option<[Range; 2]>> {
        let Some(last) = range.last.as_ref() else {
            return Ok(None);
        };
        if !self.trusts_estimates || self.halvings_left == 0 {
            return Ok(None);
        }
        let inside = self.condition(Side::From, &range.first, Some(last))?;
        for half in later_halves(&self.key, &range.first, last) {
            let condition = format!("{inside} AND {half}");
            let middle = match self.find(connection, &condition, false, 0).await {
                Ok(Some(middle)) => middle,
                Err(error) if error.is_transient() || number(&error).is_none() => {
                    return Err(error);
                }
                // The server may also refuse a guess, as for one that overflows.
                _ => continue,
            };
            let before = [(Side::From, &range.first[..]), (Side::Before, &middle)];
            let before = self.key.within(before)?;
            let end = self.find(connection, &before, true, 0).await?;
            // Otherwise the guess was too low, and has left nothing before it.
            let Some(end) = end else { continue };
            let after = self.condition(Side::From, &middle, Some(last))?;
            let rows = self.estimate(connection, &[before, after]).await?;
            let half = |first, last, rows| Range {
                first,
                last: Some(last),
                rows,
            };
            return Ok(Some([
                half(range.first.clone(), end, rows[0]),
                half(middle, last.clone(), rows[1]),
            ]));
        }
        Ok(None)
    }

    /// Says how many rows it passed at the start of the range, and what is left.
    async fn count_off(
        &self,
        connection: &mut Connection,
        range: &Range,
    ) -> Result<(u64, Option<Range>)> {
        let stride = self.part_rows.min(self.size.rows_in(LONGEST_STRIDE_BYTES));
        let inside = self.condition(Side::After, &range.first, range.last.as_ref())?;
        let found = self.find(connection, &inside, false, stride - 1).await?;
        // Many rows may share an indexed prefix.
        let Some(first) = found.filter(|it| *it != range.first) else {
            return Ok((range.rows.min(stride), None));
        };
        let mut rest = Range {
            first,
            last: range.last.clone(),
            rows: range.rows.saturating_sub(stride).max(stride / 2),
        };
        if self.trusts_estimates {
            let condition = self.condition(Side::From, &rest.first, rest.last.as_ref())?;
            rest.rows = self.estimate(connection, &[condition]).await?[0];
        }
        Ok((stride, Some(rest)))
    }

    fn condition(&self, side: Side, first: &Bound, last: Option<&Bound>) -> Result<String> {
        let through = last.map(|last| (Side::Through, &last[..]));
        (self.key).within([(side, &first[..])].into_iter().chain(through))
    }

    async fn find(
        &self,
        connection: &mut Connection,
        condition: &str,
        backwards: bool,
        skipped: u64,
    ) -> Result<Option<Bound>> {
        let (list, order) = (&self.select_list, self.key.order_by(backwards));
        let table = &self.table;
        let sql =
            format!("SELECT {list} FROM {table} WHERE {condition} {order} LIMIT {skipped}, 1");
        let rows = connection.rows(&sql).await?;
        Ok(rows.first().and_then(|row| self.key.bound(row)))
    }

    async fn estimate(
        &self,
        connection: &mut Connection,
        conditions: &[String],
    ) -> Result<Vec<u64>> {
        let source = |condition| format!("{} WHERE {condition}", self.table);
        estimate(connection, &Vec::from_iter(conditions.iter().map(source))).await
    }

    /// The key, the bounds, and how many rows the table seems to have. What is uncut stays whole.
    pub fn finish(self) -> (Key, Vec<Bound>, u64) {
        let uncut = self.uncut.into_iter().rev().map(|it| (it.first, it.rows));
        let pieces = Vec::from_iter(self.pieces.into_iter().chain(uncut));
        let found: u64 = pieces.iter().map(|(_, rows)| rows).sum();
        // Estimates for ranges tend to be twice the truth.
        let rows = (self.size.rows).max(found / if self.trusts_estimates { 2 } else { 1 });
        let bytes =
            |(bound, _): &(Bound, u64)| bound.iter().map(|it| it.to_string().len() + 1).sum();
        let longest: usize = pieces.iter().map(bytes).max().unwrap_or(1);
        let parts = (rows.div_ceil(self.part_rows))
            .min(MOST_PARTS)
            .min(MOST_BOUNDS_BYTES / longest as u64);
        (self.key, join(pieces, parts), rows)
    }
}

fn lightest_outside_key(definition: &Definition) -> Option<&Column> {
    use DataType::*;
    let key = definition.key_positions();
    (definition.columns.iter().enumerate())
        .filter(|(position, column)| !key.contains(position) && !column.generated)
        .map(|(_, column)| column)
        .min_by_key(|column| {
            matches!(
                column.ty,
                Text(_) | Blob(_) | Json | Geometry(_) | Vector(_)
            )
        })
}

/// The bounds that gather the pieces into at most `parts` parts of like size.
fn join(pieces: Vec<(Bound, u64)>, parts: u64) -> Vec<Bound> {
    let weight = |rows: u64| u128::from(rows.max(1));
    let total: u128 = pieces.iter().map(|(_, rows)| weight(*rows)).sum();
    let (mut bounds, mut passed, mut current) = (Vec::new(), 0, None);
    for (first, rows) in pieces {
        let part = (2 * passed + weight(rows)) * u128::from(parts) / (2 * total);
        if current.replace(part).is_some_and(|earlier| earlier != part) {
            bounds.push(first);
        }
        passed += weight(rows);
    }
    bounds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_pieces_are_joined_and_big_ones_stay_apart() {
        let joined = |rows: &[u64], parts| {
            let pieces = (0..).zip(rows).map(|(at, &rows)| (vec![at.into()], rows));
            let bounds = join(pieces.collect(), parts);
            Vec::from_iter(bounds.iter().filter_map(|bound| integer(&bound[0])))
        };
        assert_eq!(joined(&[1, 99, 50, 50, 100, 0], 3), [2, 4]);
        assert_eq!(joined(&[10; 4], 9), [1, 2, 3]);
        assert_eq!(joined(&[10; 1000], 4), [250, 500, 750]);
        assert!(joined(&[10; 4], 0).is_empty() && joined(&[], 1).is_empty());
    }
}
