//! Writes a batch of rows, in few statements.
//!
//! Rows are inserted, or joined to the table by key. `ON DUPLICATE KEY` and `REPLACE` are never
//! used, since on a second unique index they would change a row with another key.
//!
//! A warning fails the batch, unless it is known to be about something other than values. That is
//! also how `LOAD DATA LOCAL` reports every error.

use rowtide_client_mysql::{number, quote_ident};
use rowtide_model::{Error, Result};

use super::blanks::is_about_a_blank;
use super::encode::{is_nudged, wire};
use super::session::MysqlSession;
use super::types::SqlType;
use super::{PLACEHOLDER, list};
use crate::dialect::{Action, Batch, Cell, Column, Holds, Pair};

/// The server parses statements of about this size fastest.
const STATEMENT_BYTES: usize = 128 << 10;
/// `LOAD DATA` takes one more round trip, which fewer rows do not repay.
const FEWEST_TO_LOAD: usize = 100;
/// What the protocol adds to a statement.
const PACKET_OVERHEAD: usize = 16;
/// The server no longer allows `LOAD DATA LOCAL`.
const LOADING_IS_OFF: [u16; 3] = [1148, 3948, 4166];
/// About the binary log, deprecated syntax and the choice of an index.
const HARMLESS: [u16; 6] = [1105, 1287, 1592, 1681, 1739, 3170];

/// A statement for any number of rows.
struct Template {
    head: String,
    row_opening: &'static str,
    tail: String,
}

impl MysqlSession {
    /// If `lenient`, the rows are few, and have [blanks](super::blanks).
    pub async fn write_rows(&mut self, batch: &Batch<'_>, lenient: bool) -> Result<u64> {
        refuse_nulls(batch)?;
        if batch.action == Action::Insert {
            return self.insert(batch, lenient).await;
        }
        // Converting a key to another character set could make it another key.
        let is_unicode = |column: &Column| {
            let collation = SqlType::of(&column.ty).collation;
            collation.is_empty() || collation.starts_with("utf8mb4_")
        };
        let joins = batch.keyed
            && !batch.find.is_empty()
            && batch.action != Action::Continue
            && batch.rows.len() > 1
            && !has_nudged_cell(batch);
        if joins && batch.columns(&batch.find).all(is_unicode) {
            self.together(batch, join(batch, self.server().is_mariadb), lenient)
                .await
        } else {
            self.one_by_one(batch, lenient).await
        }
    }

    async fn insert(&mut self, batch: &Batch<'_>, lenient: bool) -> Result<u64> {
        let (table, columns) = (&batch.table.name, written_columns(batch));
        let is_text = |column: &Column| {
            !matches!(column.ty.holds, Holds::Bytes { .. } | Holds::List(_))
                && !column.wire.starts_with(wire::BITS)
        };
        let suits = batch.rows.len() >= FEWEST_TO_LOAD && !batch.set.is_empty();
        if self.loads && suits && batch.columns(&batch.set).all(is_text) {
            match self.load(batch, &columns).await {
                Err(error) if number(&error).is_some_and(|it| LOADING_IS_OFF.contains(&it)) => {
                    self.loads = false;
                }
                loaded => return loaded,
            }
        }
        let template = Template {
            head: format!("INSERT INTO {table} ({columns}) VALUES "),
            row_opening: "(",
            tail: String::new(),
        };
        self.together(batch, template, lenient).await
    }

    async fn load(&mut self, batch: &Batch<'_>, columns: &str) -> Result<u64> {
        let mut data = Vec::with_capacity(batch.rows.iter().map(|pair| pair.set.0.len()).sum());
        for pair in &batch.rows {
            let start = data.len();
            push_cells(pair.set.cells(&batch.set), &mut data);
            self.refuse_oversize(data.len() - start)?;
            data.push(b'\n');
        }
        let sql = format!(
            r"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4
              FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\'' ESCAPED BY '\\'
              LINES TERMINATED BY '\n' ({columns})",
            batch.table.name
        );
        let count = self.connection.load(&sql, data).await?;
        self.refuse_warnings().await?;
        if count != batch.rows.len() as u64 {
            return Err(Error::stop("the server left out rows, and did not say why"));
        }
        Ok(count)
    }

    async fn together(
        &mut self,
        batch: &Batch<'_>,
        template: Template,
        lenient: bool,
    ) -> Result<u64> {
        let Template {
            head,
            row_opening,
            tail,
        } = template;
        let find = if batch.action == Action::Insert {
            &[][..]
        } else {
            &batch.find
        };
        let room = STATEMENT_BYTES.min(self.server().longest_packet / 2);
        let (mut sql, mut count) = (Vec::with_capacity(room), 0);
        let mut rows = batch.rows.iter().peekable();
        while rows.peek().is_some() {
            sql.clear();
            sql.extend_from_slice(head.as_bytes());
            // A cell with its length is no shorter than its text and its comma.
            let size =
                |pair: &Pair<'_>| pair.set.0.len() + find.first().map_or(0, |_| pair.find.0.len());
            while let Some(pair) =
                rows.next_if(|it| sql.len() == head.len() || sql.len() + size(it) < room)
            {
                sql.extend_from_slice(row_opening.as_bytes());
                push_cells(
                    pair.set.cells(&batch.set).chain(pair.find.cells(find)),
                    &mut sql,
                );
                sql.extend_from_slice(b"),");
            }
            sql.pop();
            sql.extend_from_slice(tail.as_bytes());
            count += self.run(&sql, batch, lenient).await?;
        }
        Ok(count)
    }

    async fn one_by_one(&mut self, batch: &Batch<'_>, lenient: bool) -> Result<u64> {
        let mut statement = batch.statement(&self.dialect);
        if batch.action == Action::Update {
            let head = format!("UPDATE {} SET ", batch.table.addressed);
            let kept = String::from_iter(stamped(batch).map(|name| format!("{name} = {name}, ")));
            statement = statement.replacen(&head, &format!("{head}{kept}"), 1);
        }
        let (mut sql, mut count) = (Vec::new(), 0);
        for pair in &batch.rows {
            sql.clear();
            let mut cells = batch.parameters(*pair).map(|(_, cell)| cell);
            for piece in statement.split(PLACEHOLDER) {
                sql.extend_from_slice(piece.as_bytes());
                push_cells(cells.next().into_iter(), &mut sql);
            }
            count += self.run(&sql, batch, lenient).await?;
        }
        Ok(count)
    }

    async fn run(&mut self, sql: &[u8], batch: &Batch<'_>, lenient: bool) -> Result<u64> {
        self.refuse_oversize(sql.len())?;
        if lenient {
            let (count, mut warnings) = self.leniently(sql).await?;
            warnings.retain(|warning| !is_about_a_blank(warning, batch));
            return refuse_serious(warnings).map(|()| count);
        }
        let count = self.connection.execute(sql).await?;
        self.refuse_warnings().await.map(|()| count)
    }

    /// The server would hang up, which looks like an outage.
    fn refuse_oversize(&self, bytes: usize) -> Result<()> {
        let (needed, most) = (bytes + PACKET_OVERHEAD, self.server().longest_packet);
        if needed <= most {
            return Ok(());
        }
        let problem = format!("a row takes {needed} bytes, and max_allowed_packet is {most}");
        Err(Error::stop(problem)
            .help("raise max_allowed_packet on the server; it can be up to 1 GB"))
    }

    pub async fn refuse_warnings(&mut self) -> Result<()> {
        refuse_serious(self.connection.warnings().await?)
    }
}

/// MariaDB takes the values of a joined UPDATE through a table of its own, and rounds them there too.
fn has_nudged_cell(batch: &Batch<'_>) -> bool {
    let is_rounded = |index: &usize| batch.table.columns[*index].wire.starts_with(wire::ROUNDED);
    let rounded = Vec::from_iter(batch.set.iter().copied().filter(is_rounded));
    let mut cells = batch.rows.iter().flat_map(|pair| pair.set.cells(&rounded));
    cells.any(|cell| cell.bytes().is_some_and(is_nudged))
}

fn refuse_serious(warnings: Vec<Error>) -> Result<()> {
    let is_serious = |warning: &Error| !number(warning).is_some_and(|it| HARMLESS.contains(&it));
    warnings.into_iter().find(is_serious).map_or(Ok(()), Err)
}

/// For NULL, the server would store the next number or the present time in some columns.
fn refuse_nulls(batch: &Batch<'_>) -> Result<()> {
    let is_filled_in = |index: &usize| {
        let column = &batch.table.columns[*index];
        let is_timestamp = matches!(column.ty.holds, Holds::Instant { .. });
        !column.nullable && (is_timestamp || !column.demands_value)
    };
    let suspects = Vec::from_iter(batch.set.iter().copied().filter(is_filled_in));
    for pair in &batch.rows {
        if let Some(place) = pair
            .set
            .cells(&suspects)
            .position(|cell| cell == Cell::Null)
        {
            let name = &batch.table.columns[suspects[place]].name;
            return Err(Error::stop(format!("Column '{name}' cannot be null")));
        }
    }
    Ok(())
}

#[inline]
fn push_cells<'a>(cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
    for (place, cell) in cells.enumerate() {
        if place > 0 {
            out.push(b',');
        }
        out.extend_from_slice(cell.bytes().unwrap_or(b"NULL"));
    }
}

fn written_columns(batch: &Batch<'_>) -> String {
    list(batch.columns(&batch.set).map(|column| &column.name))
}

/// The source's columns that the server would set to the present time, unless an UPDATE names them.
fn stamped(batch: &Batch<'_>) -> impl Iterator<Item = String> {
    let columns = batch.table.columns.iter().enumerate();
    columns
        .filter(|(index, column)| column.wire == wire::STAMPED && !batch.set.contains(index))
        .map(|(_, column)| quote_ident(&column.name))
}

/// Joins the table `t` to the rows `v`, whose columns `c0`, `c1`.. are those to set and then to find.
fn join(batch: &Batch<'_>, is_mariadb: bool) -> Template {
    let (table, written) = (batch.table, batch.set.len());
    let own = |column: &Column| format!("t.{}", quote_ident(&column.name));
    let given = |place: usize| format!("v.c{place}");
    // MariaDB has no other way to name the columns of VALUES.
    let names =
        Vec::from_iter((0..written + batch.find.len()).map(|place| format!("NULL c{place}")));
    let rows = format!(
        "(SELECT {} FROM DUAL WHERE FALSE UNION ALL VALUES ",
        names.join(", ")
    );

    let matches = batch
        .columns(&batch.find)
        .zip(written..)
        .map(
            |(column, place)| match &*SqlType::of(&column.ty).collation {
                "" => format!("{} = {}", own(column), given(place)),
                collation => format!("{} = {} COLLATE {collation}", own(column), given(place)),
            },
        );
    let is_present = table
        .valid_to
        .map(|index| format!("{} IS NULL", own(&table.columns[index])));
    let condition = Vec::from_iter(matches.chain(is_present)).join(" AND ");
    // In the other order, the server would read the whole table.
    let joined = format!(") v STRAIGHT_JOIN {} t ON {condition}", table.addressed);

    let (head, tail) = match batch.action {
        Action::Delete => (format!("DELETE t FROM {rows}"), joined),
        Action::Update => {
            let set = batch.columns(&batch.set).zip(0..);
            let set = set.map(|(column, place)| format!("{} = {}", own(column), given(place)));
            let kept = stamped(batch).map(|name| format!("t.{name} = t.{name}"));
            let assignments = Vec::from_iter(set.chain(kept)).join(", ");
            (
                format!("UPDATE {rows}"),
                format!("{joined} SET {assignments}"),
            )
        }
        _ => {
            let values = Vec::from_iter((0..written).map(given)).join(", ");
            let key = batch
                .columns(&batch.find)
                .map(own)
                .next()
                .unwrap_or_default();
            (
                format!(
                    "INSERT INTO {} ({}) SELECT {values} FROM {rows}",
                    table.name,
                    written_columns(batch)
                ),
                format!(
                    ") v LEFT JOIN {} t ON {condition} WHERE {key} IS NULL",
                    table.addressed
                ),
            )
        }
    };
    let row_opening = if is_mariadb { "(" } else { "ROW(" };
    Template {
        head,
        row_opening,
        tail,
    }
}
