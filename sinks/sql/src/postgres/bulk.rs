//! One statement for all the rows of a batch.

use bytes::{BufMut, BytesMut};
use rowtide_client_postgres::Connection;
use rowtide_model::Result;

use super::cell::{Wire, compares_exactly};
use crate::dialect::{Action, Batch, Cell, Column, Dialect, Form, Pair, Row};

/// For fewer rows, starting a COPY costs more than it saves.
const FEWEST_TO_COPY: usize = 4;

/// Adds the statements for the batch, and says how many those are.
pub fn enqueue(
    dialect: &dyn Dialect,
    connection: &mut Connection,
    batch: &Batch<'_>,
) -> Result<usize> {
    let (arrays, many) = (Arrays { dialect, batch }, batch.rows.len() > 1);
    let sql = match batch.action {
        Action::Insert if batch.rows.len() >= FEWEST_TO_COPY => {
            return copy(dialect, connection, batch).map(|()| 1);
        }
        Action::Delete if !batch.keyed => arrays.delete_alike(),
        Action::Delete if many => arrays.delete(),
        Action::Update if many && batch.keyed => arrays.update(),
        Action::InsertMissing if many => arrays.insert_missing(),
        _ => {
            let sql = batch.statement(dialect);
            for pair in &batch.rows {
                let cells = pair.set.pick(&batch.set).chain(pair.find.pick(&batch.find));
                let count = batch.set.len() + batch.find.len();
                connection.enqueue_binary(&sql, count, |out| {
                    cells.for_each(|cell| out.put_slice(cell))
                })?;
            }
            return Ok(batch.rows.len());
        }
    };
    arrays.enqueue(connection, &sql).map(|()| 1)
}

fn copy(dialect: &dyn Dialect, connection: &mut Connection, batch: &Batch<'_>) -> Result<()> {
    let Batch {
        table,
        set,
        rows,
        form,
        ..
    } = batch;
    let columns = dialect.list(batch.columns(set).map(|column| &column.name));
    let format = if *form == Form::Packed {
        "binary"
    } else {
        "text"
    };
    let sql = format!(
        "COPY {} ({columns}) FROM STDIN (FORMAT {format})",
        table.name
    );
    connection.reserve(rows.iter().map(|pair| pair.set.0.len() + 2).sum::<usize>() + 1024);
    connection.enqueue_copy(&sql, |out| match form {
        Form::Packed => {
            out.put_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
            for Pair { set: row, .. } in rows {
                out.put_u16(set.len() as u16);
                match set.len() == table.columns.len() {
                    true => out.put_slice(row.0),
                    false => row.pick(set).for_each(|cell| out.put_slice(cell)),
                }
            }
            out.put_i16(-1);
        }
        Form::Plain => rows.iter().for_each(|pair| text_line(pair.set, set, out)),
    })
}

fn text_line(row: Row<'_>, columns: &[usize], out: &mut BytesMut) {
    for (index, cell) in row.cells(columns).enumerate() {
        if index > 0 {
            out.put_u8(b'\t');
        }
        let Cell::Bytes(mut text) = cell else {
            out.put_slice(b"\\N");
            continue;
        };
        while let Some(at) = text
            .iter()
            .position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
        {
            out.put_slice(&text[..at]);
            out.put_slice(match text[at] {
                b'\t' => b"\\t",
                b'\n' => b"\\n",
                b'\r' => b"\\r",
                _ => b"\\\\",
            });
            text = &text[at + 1..];
        }
        out.put_slice(text);
    }
    out.put_u8(b'\n');
}

/// A batch as a relation `u`, made of one array for each column to set, and one for each to find.
pub struct Arrays<'a> {
    pub dialect: &'a dyn Dialect,
    pub batch: &'a Batch<'a>,
}

/// One of those arrays.
struct Member<'a> {
    column: &'a Column,
    name: String,
    /// The value in a row of `u`, in the column's base type.
    value: String,
    /// The whole array, as it is sent.
    array: String,
}

impl<'a> Arrays<'a> {
    fn members(&self) -> impl Iterator<Item = Member<'a>> {
        let (batch, dialect) = (self.batch, self.dialect);
        let columns = batch.columns(&batch.set).chain(batch.columns(&batch.find));
        columns.zip(1..).map(move |(column, number)| {
            let wire = Wire::of(column, batch.form);
            let (value, array) = (
                wire.cast(&format!("u.c{number}")),
                format!("${number}::{}[]", wire.sent),
            );
            Member {
                column,
                name: dialect.quote(&column.name),
                value,
                array,
            }
        })
    }

    fn set(&self) -> impl Iterator<Item = Member<'a>> {
        self.members().take(self.batch.set.len())
    }

    fn find(&self) -> impl Iterator<Item = Member<'a>> {
        self.members().skip(self.batch.set.len())
    }

    /// In a select list the arrays are read side by side. In FROM each would be stored first.
    fn relation(&self) -> String {
        let columns = self
            .members()
            .zip(1..)
            .map(|(member, number)| format!("unnest({}) AS c{number}", member.array));
        format!("(SELECT {}) u", join(columns, ", "))
    }

    fn matches(&self) -> String {
        let table = self.batch.table;
        let is_open = table.valid_to.map(|index| {
            format!(
                "t.{} IS NULL",
                self.dialect.quote(&table.columns[index].name)
            )
        });
        join(
            self.find()
                .map(|key| format!("t.{} = {}", key.name, key.value))
                .chain(is_open),
            " AND ",
        )
    }

    fn update(&self) -> String {
        let set = join(
            self.set()
                .map(|member| format!("{} = {}", member.name, member.value)),
            ", ",
        );
        format!(
            "UPDATE {} t SET {set} FROM {} WHERE {}",
            self.batch.table.addressed,
            self.relation(),
            self.matches()
        )
    }

    fn delete(&self) -> String {
        format!(
            "DELETE FROM {} t USING {} WHERE {}",
            self.batch.table.addressed,
            self.relation(),
            self.matches()
        )
    }

    fn insert_missing(&self) -> String {
        format!(
            "INSERT INTO {} ({}){} SELECT {} FROM {} WHERE NOT EXISTS (SELECT FROM {} t WHERE {})",
            self.batch.table.name,
            join(self.set().map(|member| member.name), ", "),
            self.dialect.traits().overriding,
            join(self.set().map(|member| member.value), ", "),
            self.relation(),
            self.batch.table.addressed,
            self.matches(),
        )
    }

    /// Deletes as many of each row as the batch has, in one pass over a keyless table. Rows are
    /// compared by their text, which every type has. Plain conditions first spare most rows that.
    fn delete_alike(&self) -> String {
        let Batch {
            table,
            find,
            rows,
            form,
            ..
        } = self.batch;
        let has_null = |index: usize| {
            rows.iter()
                .any(|pair| pair.find.cells(&[index]).any(|cell| cell == Cell::Null))
        };
        let sieves = self
            .find()
            .zip(find)
            .filter(|(member, index)| compares_exactly(member.column) && !has_null(**index));
        let sieves = sieves.take(4).map(|(member, _)| {
            format!(
                " AND t.{} = ANY ({})",
                member.name,
                Wire::of(member.column, *form).cast_array(&member.array)
            )
        });
        format!(
            "DELETE FROM {name} WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM (
                 SELECT t.tableoid, t.ctid, gone.copies, row_number() OVER (PARTITION BY gone.image) AS nth
                 FROM {name} t JOIN (SELECT ROW({})::text AS image, count(*) AS copies FROM {} GROUP BY 1) gone
                   ON ROW({})::text = gone.image{}
             ) found WHERE nth <= copies)",
            join(self.find().map(|member| format!("{}::{}", member.value, member.column.ty.sql)), ", "),
            self.relation(),
            join(self.find().map(|member| format!("t.{}", member.name)), ", "),
            join(sieves, ""),
            name = table.addressed,
        )
    }

    /// Selects the rows that the batch finds, and that differ from it in a column under `set`.
    pub fn differing(&self) -> String {
        let differs = self
            .set()
            .map(|member| format!("t.{} IS DISTINCT FROM {}", member.name, member.value));
        format!("{} AND ({})", self.found(), join(differs, " OR "))
    }

    pub fn found(&self) -> String {
        format!(
            "SELECT FROM {} t, {} WHERE {}",
            self.batch.table.addressed,
            self.relation(),
            self.matches()
        )
    }

    pub fn enqueue(&self, connection: &mut Connection, sql: &str) -> Result<()> {
        let Batch {
            set,
            find,
            rows,
            form,
            ..
        } = self.batch;
        let width = set.len() + find.len();
        let mut cells = Vec::with_capacity(width * rows.len());
        rows.iter()
            .for_each(|pair| cells.extend(pair.set.pick(set).chain(pair.find.pick(find))));
        connection
            .reserve(cells.iter().map(|cell| cell.len()).sum::<usize>() + 32 * width + sql.len());
        connection.enqueue_binary(sql, width, |out| {
            for (index, column) in self
                .batch
                .columns(set)
                .chain(self.batch.columns(find))
                .enumerate()
            {
                let elements = cells.iter().skip(index).step_by(width);
                let bytes: usize = elements.clone().map(|cell| cell.len()).sum();
                // The length; then one dimension, NULLs allowed, the type, the count and the first index.
                let head = [
                    20 + bytes as u32,
                    1,
                    1,
                    Wire::of(column, *form).oid,
                    rows.len() as u32,
                    1,
                ];
                head.into_iter().for_each(|word| out.put_u32(word));
                elements.for_each(|cell| out.put_slice(cell));
            }
        })
    }
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}
