//! One statement for all the rows of a batch.

use bytes::{BufMut, BytesMut};
use rowtide_client_postgres::Connection;
use rowtide_model::Result;

use super::cell::{Wire, compares_exactly, packs};
use crate::dialect::{Action, Batch, Cell, Column, Dialect, Form, Layout, Row};

/// For fewer rows, starting a COPY costs more than it saves.
const FEWEST_TO_COPY: usize = 4;
/// The server holds a message whole, and maps fresh memory for each large one.
const MESSAGE_BYTES: usize = 48 << 10;
const IS_LOCATED: &str = "t.ctid = u.place AND t.tableoid = u.file";

/// Adds the statements for the batch, and says how many those are.
pub fn enqueue(
    dialect: &dyn Dialect,
    connection: &mut Connection,
    batch: &Batch<'_>,
) -> Result<usize> {
    let (arrays, many) = (Arrays { dialect, batch }, batch.rows.len() > 1);
    let sql = match batch.action {
        Action::Insert if batch.rows.len() >= FEWEST_TO_COPY || !has_parameters(batch) => {
            begin_copy(connection, &copy_statement(dialect, batch), batch.form)?;
            copy_rows(connection, batch)?;
            return end_copy(connection, batch.form).map(|()| 1);
        }
        Action::Delete if !batch.keyed => arrays.delete_alike(),
        Action::Delete if many => arrays.delete(),
        Action::Update if many && batch.keyed => arrays.update(),
        Action::Update if many => arrays.update_alike(),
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

/// Rows that come undecoded may have types that we cannot send in any other way.
fn has_parameters(batch: &Batch<'_>) -> bool {
    batch.form == Form::Plain || batch.columns(&batch.set).all(packs)
}

pub fn copy_statement(dialect: &dyn Dialect, batch: &Batch<'_>) -> String {
    let columns = dialect.list(batch.columns(&batch.set).map(|column| &column.name));
    let format = if batch.form == Form::Packed {
        "binary"
    } else {
        "text"
    };
    format!(
        "COPY {} ({columns}) FROM STDIN (FORMAT {format})",
        batch.table.name
    )
}

pub fn begin_copy(connection: &mut Connection, sql: &str, form: Form) -> Result<()> {
    connection.begin_copy(sql)?;
    match form {
        Form::Packed => {
            connection.copy_data(|out| out.put_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0"))
        }
        Form::Plain => Ok(()),
    }
}

pub fn copy_rows(connection: &mut Connection, batch: &Batch<'_>) -> Result<()> {
    let Batch {
        table,
        set,
        rows,
        form,
        ..
    } = batch;
    connection.reserve(rows.iter().map(|pair| pair.set.0.len() + 3).sum::<usize>() + 1024);
    let mut rows = rows.iter().map(|pair| pair.set).peekable();
    while rows.peek().is_some() {
        connection.copy_data(|out| {
            let full = out.len() + MESSAGE_BYTES;
            while out.len() < full
                && let Some(row) = rows.next()
            {
                if *form == Form::Plain {
                    text_line(row, set, out);
                    continue;
                }
                out.put_u16(set.len() as u16);
                match set.len() == table.columns.len() {
                    true => out.put_slice(row.0),
                    false => row.pick(set).for_each(|cell| out.put_slice(cell)),
                }
            }
        })?;
    }
    Ok(())
}

pub fn end_copy(connection: &mut Connection, form: Form) -> Result<()> {
    if form == Form::Packed {
        connection.copy_data(|out| out.put_i16(-1))?;
    }
    connection.end_copy();
    Ok(())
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

    /// In a history, the condition for a row's present version.
    fn is_open(&self) -> Option<String> {
        let Layout {
            columns, valid_to, ..
        } = self.batch.table;
        valid_to.map(|index| format!("t.{} IS NULL", self.dialect.quote(&columns[index].name)))
    }

    fn matches(&self) -> String {
        let equal = self
            .find()
            .map(|key| format!("t.{} = {}", key.name, key.value));
        join(equal.chain(self.is_open()), " AND ")
    }

    fn update(&self) -> String {
        self.update_from(&self.relation(), &self.matches())
    }

    fn update_from(&self, relation: &str, condition: &str) -> String {
        let set = self
            .set()
            .map(|member| format!("{} = {}", member.name, member.value));
        format!(
            "UPDATE {} t SET {} FROM {relation} WHERE {condition}",
            self.batch.table.addressed,
            join(set, ", ")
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

    /// `u` with the address of one row of a keyless table for each of its own, found in one pass.
    /// Rows are compared by their text, which every type has. Plain conditions spare most rows that.
    fn located(&self) -> String {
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
                "t.{} = ANY ({})",
                member.name,
                Wire::of(member.column, *form).cast_array(&member.array)
            )
        });
        let sought = self
            .find()
            .map(|member| format!("{}::{}", member.value, member.column.ty.sql));
        format!(
            r#"(WITH sought AS (SELECT *, ROW({})::text COLLATE "C" AS image FROM {}),
                     held AS (SELECT t.tableoid AS file, t.ctid AS place, ROW({})::text COLLATE "C" AS image FROM {} t WHERE {})
                SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY image) AS nth FROM sought) sought
                JOIN (SELECT *, row_number() OVER (PARTITION BY image) AS nth FROM held WHERE image IN (SELECT image FROM sought)) held
                USING (image, nth)) u"#,
            join(sought, ", "),
            self.relation(),
            join(self.find().map(|member| format!("t.{}", member.name)), ", "),
            table.addressed,
            join(
                sieves.chain(self.is_open()).chain(["true".to_owned()]),
                " AND "
            ),
        )
    }

    fn delete_alike(&self) -> String {
        format!(
            "DELETE FROM {} t USING {} WHERE {IS_LOCATED}",
            self.batch.table.addressed,
            self.located()
        )
    }

    fn update_alike(&self) -> String {
        self.update_from(&self.located(), IS_LOCATED)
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
