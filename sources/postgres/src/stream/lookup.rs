//! Asks the server for what the log leaves out of a row: unchanged large values, which are read
//! from the table, and generated columns, which are computed from the row's own values.
//!
//! A table is read only once the change's transaction is visible. The log has a commit earlier,
//! for as long as it waits for a standby, and we would read an older value that nothing corrects.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use rowtide_client_postgres::{Connection, Reply, quote_ident};
use rowtide_model::{Arena, Error, Result};

use super::pgoutput::Cell;
use super::recent::OwnedRow;
use super::relation::Relation;
use crate::catalog::qualified;
use crate::server::{Server, code, field, parse};

/// How to complete one row. Rows of a table that lack the same columns share one.
pub(super) struct Question {
    /// The columns that the answer holds, in its order.
    pub missing: Vec<usize>,
    /// The columns that are its parameters.
    given: Vec<usize>,
    sql: String,
    pub reads_table: bool,
    pub calls_custom: bool,
}

impl Question {
    /// `None` if today's table cannot answer, because it or a column is no longer the same.
    pub fn new(relation: &Relation, missing: Vec<usize>) -> Option<Self> {
        let facts = Some(&relation.facts).filter(|facts| facts.oid == relation.oid)?;
        let today = |index: usize| facts.column(relation.columns[index].number?);
        let reads_table = missing
            .iter()
            .any(|&index| !relation.columns[index].computed);
        let mut given = Vec::new();
        let mut value = |index: usize| {
            let column = today(index)?;
            if missing.contains(&index) {
                return Some(format!("t.{}", quote_ident(&column.catalog.name)));
            }
            given.push(index);
            let collation = column
                .catalog
                .collation
                .as_ref()
                .map_or_else(String::new, |name| format!(" COLLATE {name}"));
            Some(format!(
                "${}::{}{collation}",
                given.len(),
                column.info.native()
            ))
        };

        let (mut outputs, mut inputs, mut calls_custom) = (Vec::new(), Vec::new(), false);
        for &index in &missing {
            let column = today(index)?;
            match column
                .catalog
                .generated
                .as_ref()
                .filter(|_| relation.columns[index].computed)
            {
                Some(generated) => {
                    outputs.push(format!(
                        "({})::{}",
                        generated.expression,
                        column.info.native()
                    ));
                    inputs.extend(&generated.inputs);
                    calls_custom |= generated.custom;
                }
                None => {
                    outputs.push(quote_ident(&column.catalog.name));
                    inputs.push(column.catalog.number);
                }
            }
        }
        let mut row = vec![format!("{}::oid AS tableoid", relation.oid)];
        for index in (0..relation.columns.len()).filter(|&index| {
            relation.columns[index]
                .number
                .is_some_and(|number| inputs.contains(&number))
        }) {
            row.push(format!(
                "{} AS {}",
                value(index)?,
                quote_ident(&today(index)?.catalog.name)
            ));
        }

        let mut from = String::new();
        if reads_table {
            // The name may have passed to another table since.
            let mut conditions = Vec::from_iter(
                (!facts.partitioned).then(|| format!("t.tableoid = {}::oid", facts.oid)),
            );
            for &index in Some(relation.key()).filter(|key| !key.is_empty())? {
                let column = &today(index).filter(|_| !missing.contains(&index))?.catalog;
                let schema = facts
                    .key
                    .iter()
                    .find(|key| key.number == column.number)
                    .and_then(|key| key.operators.as_deref())
                    .unwrap_or("pg_catalog");
                conditions.push(format!(
                    "t.{} OPERATOR({}.=) ({})",
                    quote_ident(&column.name),
                    quote_ident(schema),
                    value(index)?
                ));
            }
            from = format!(
                " FROM {} t WHERE {}",
                qualified(relation.name()),
                conditions.join(" AND ")
            );
        }
        let sql = format!(
            "SELECT {} FROM (SELECT {}{from}) completed",
            outputs.join(", "),
            row.join(", ")
        );
        Some(Self {
            missing,
            given,
            sql,
            reads_table,
            calls_custom,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Completed,
    /// A later change has deleted the row or given it another key.
    RowGone,
    /// The table is no longer what it was at the change.
    Unanswerable,
}

/// Sends many questions at once, and reads their answers one at a time, so that a thousand large
/// values are never in memory together.
pub(super) struct Lookup {
    server: Arc<Server>,
    connection: Connection,
    has_search_path: bool,
}

impl Lookup {
    pub async fn open(server: Arc<Server>) -> Result<Self> {
        Ok(Self {
            connection: server.sql().await?,
            has_search_path: false,
            server,
        })
    }

    /// The body of a user's function may count on the role's search path, which we otherwise empty.
    pub async fn use_search_path(&mut self, wanted: bool) -> Result<()> {
        let sql = match (self.has_search_path, wanted) {
            (false, true) => "RESET search_path",
            (true, false) => "SET search_path = ''",
            _ => return Ok(()),
        };
        self.has_search_path = wanted;
        self.server.in_time(self.connection.execute(sql)).await
    }

    pub async fn await_visibility(&mut self, xids: &[u32]) -> Result<()> {
        self.server
            .await_visibility(&mut self.connection, xids, "its large values")
            .await
    }

    /// Marks the columns that were dropped after `relation` was bound, and says whether there were any.
    pub async fn finds_dropped_columns(&mut self, relation: &Relation) -> Result<bool> {
        let sql = format!(
            "SELECT attnum FROM pg_attribute WHERE attrelid = {}::oid AND attisdropped",
            relation.oid
        );
        let mut found = false;
        for row in self.server.in_time(self.connection.rows(&sql)).await? {
            let number = Some(parse(field(&[row], 0)?)?);
            for column in relation
                .columns
                .iter()
                .filter(|column| column.number == number)
            {
                found |= !column.dropped.swap(true, Relaxed);
            }
        }
        Ok(found)
    }

    pub fn ask<'r>(
        &mut self,
        questions: impl Iterator<Item = (&'r Question, &'r OwnedRow)>,
    ) -> Result<()> {
        for (question, row) in questions {
            let param = |&index: &usize| {
                if let Cell::Text(text) = &row[index] {
                    Some(&text[..])
                } else {
                    None
                }
            };
            self.connection.enqueue(
                &question.sql,
                &question.given.iter().map(param).collect::<Vec<_>>(),
            )?;
        }
        self.connection.sync();
        Ok(())
    }

    /// Puts the next answer into `row`. After `Unanswerable`, the questions that follow must be asked again.
    pub async fn answer(
        &mut self,
        relation: &Relation,
        question: &Question,
        row: &mut OwnedRow,
    ) -> Result<Answer> {
        let mut answer = Answer::RowGone;
        loop {
            match self.connection.next_reply() {
                Ok(Some(Reply::Row(fields))) => {
                    answer = Answer::Completed;
                    for (field, &index) in fields.zip(&question.missing) {
                        let field = field?;
                        // The column may have been given another type since.
                        if field.is_some_and(|text| {
                            relation.columns[index]
                                .decoder
                                .decode(text, &Arena::new())
                                .is_err()
                        }) {
                            answer = Answer::Unanswerable;
                            continue;
                        }
                        row[index] = field
                            .map_or(Cell::Null, |text| Cell::Text(Bytes::copy_from_slice(text)));
                    }
                }
                Ok(Some(Reply::Complete)) => break,
                Ok(Some(_)) => {}
                Ok(None) => self.server.in_time(self.connection.fill()).await?,
                Err(error) if is_about_the_table(&error) => return Ok(Answer::Unanswerable),
                Err(error) => {
                    return Err(
                        error.during(format!("cannot complete a row of {}", relation.name()))
                    );
                }
            }
        }
        if answer == Answer::Unanswerable {
            // Drains the answers that are left.
            self.server.in_time(self.connection.execute("")).await?;
        }
        Ok(answer)
    }
}

/// Classes 22 and 23 are about values, 0A about a changed result, and 3F and 42 about missing objects.
fn is_about_the_table(error: &Error) -> bool {
    let code = error.code().unwrap_or_default();
    code != code::INSUFFICIENT_PRIVILEGE
        && matches!(code.get(..2), Some("0A" | "22" | "23" | "3F" | "42"))
}
