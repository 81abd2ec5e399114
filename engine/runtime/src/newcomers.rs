//! The rows of an outbox that its first copy leaves out, because the log has their inserts.
//!
//! A copy cannot stand in for an outbox's history: it lacks the rows that were deleted, and has the
//! others out of order. So the log is read twice. The first reading, up to the snapshot, sends nothing
//! and only notes the inserted rows. The copy then publishes the older ones, and the second reading
//! all the rest. A copy that is cut short notes them again, up to its new snapshot.

use std::collections::{HashMap, HashSet};

use rowtide_model::source::Window;
use rowtide_model::{Change, Op, Record, Table, TableName, Value};

type Digest = [u8; 32];

#[derive(Default)]
pub(crate) struct Newcomers {
    /// The stretch of the log to note, for each outbox.
    pub windows: HashMap<TableName, Window>,
    rows: HashSet<Digest>,
}

impl Newcomers {
    pub fn within(windows: HashMap<TableName, Window>) -> Self {
        let rows = HashSet::new();
        Self { windows, rows }
    }

    /// Says whether the record is an outbox's, and so must not be sent yet.
    pub fn note(&mut self, record: &Record<'_>) -> bool {
        let Some((table, change)) = self.read(record) else {
            return false;
        };
        let rows = [change.before, change.after];
        let [before, after] = rows.map(|row| row.map(|row| digest(table, row)));
        let was_new = before.is_some_and(|row| self.rows.remove(&row));
        if was_new || change.op == Op::Create {
            self.rows.extend(after);
        }
        true
    }

    #[inline]
    pub fn has(&self, copied: &Record<'_>) -> bool {
        let is_noted = |(table, change): (&Table, Change<'_>)| {
            (change.after).is_some_and(|row| self.rows.contains(&digest(table, row)))
        };
        !self.rows.is_empty() && self.read(copied).is_some_and(is_noted)
    }

    fn read<'a>(&self, record: &Record<'a>) -> Option<(&'a Table, Change<'a>)> {
        let table = record.shape.table.as_deref();
        let outbox = table.filter(|table| self.windows.contains_key(&table.name))?;
        Some((outbox, Change::of(record)?))
    }
}

/// Of the key, or else of the whole row. A copy and the stream give equal values, which print alike.
fn digest(table: &Table, row: &[Value<'_>]) -> Digest {
    let key = Vec::from_iter(table.key.iter().map(|&index| row[index]));
    let values = if key.is_empty() { row } else { &key };
    openssl::sha::sha256(format!("{:?}{values:?}", table.name).as_bytes())
}

#[cfg(test)]
mod tests {
    use rowtide_model::{Arena, Envelope, Event, Field, Position, Schema, Type};

    use super::*;

    #[test]
    fn a_change_of_key_leaves_an_old_row_to_the_copy_and_a_new_one_to_the_log() {
        let name = TableName {
            db: "shop".into(),
            schema: None,
            table: "outbox".into(),
        };
        let columns = vec![Field::new("id", Schema::required(Type::Text))];
        let table = Table::new("test", name.clone(), columns, vec![0]);
        let (envelope, arena) = (Envelope::new(table, "p".into(), &[]), Arena::new());
        let record = |op, before: Option<&'static str>, after: &'static str| {
            let row = |id| &arena.alloc([Value::Text(id)])[..];
            let event = Event {
                op,
                before: before.map(row),
                after: Some(row(after)),
                position: Position::default(),
                committed_ms: 0,
                seen_ms: 0,
                copied: false,
                details: &[],
            };
            envelope.record(&event, &arena)
        };
        let mut newcomers = Newcomers::within([(name, Window::SHUT)].into());
        newcomers.note(&record(Op::Create, None, "new"));
        newcomers.note(&record(Op::Update, Some("new"), "new 2"));
        newcomers.note(&record(Op::Update, Some("old"), "old 2"));
        assert!(newcomers.has(&record(Op::Read, None, "new 2")));
        assert!(!newcomers.has(&record(Op::Read, None, "old 2")));
    }
}
