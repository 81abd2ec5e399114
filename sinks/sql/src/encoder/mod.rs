//! Turns a change into cells for the columns of its table, and refuses a value that would not survive.

mod binding;
mod cell;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use rowtide_model::sink::{Encoded, Encoder};
use rowtide_model::{Arena, Change, Error, Op, Record, Result, Value, lock};
use rowtide_schemas::calendar::{self, Unit};
use rowtide_schemas::json;

pub use self::binding::{Binding, Input};
pub use self::cell::push_cell;
use self::cell::push_fitted;
use crate::InsertMode;
use crate::apply::{Bound, CauseEncoder, Head, Kind, history_values};
use crate::dialect::{Cell, Column, Form, Holds, Misfit, Row};
use crate::fit::{fit, remedy};
use crate::lease::Tenure;

pub struct RowEncoder {
    tenure: Arc<Tenure>,
    binding: Binding,
    /// Whether the table has columns that the shape lacks.
    lacks_columns: bool,
    /// The records that the database has refused in an earlier attempt.
    rejects: HashMap<u64, Error>,
    /// Set in the stream of a table that unlogged cascades reach.
    causes: Option<CauseEncoder>,
    arena: Arena,
}

enum Refusal {
    NeedsPlain,
    Error(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl RowEncoder {
    pub fn new(tenure: Arc<Tenure>, binding: Binding, causes: Option<CauseEncoder>) -> Self {
        let lacks_columns = !binding.fills_nulls && binding.inputs.iter().any(Option::is_none);
        let rejects = lock(&tenure.setbacks.rejects).clone();
        Self {
            tenure,
            binding,
            rejects,
            causes,
            lacks_columns,
            arena: Arena::new(),
        }
    }

    fn append(
        &self,
        record: &Record<'_>,
        change: &Change<'_>,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let table = &*self.binding.table;
        let (keyed, history) = (!table.key.is_empty(), table.layout.valid_to.is_some());
        if table.loading && !record.origin.copied {
            return Err(Error::look_again(format!("{} has no key yet", table.layout.place)).into());
        }
        let (kind, new, old) = match (change.op, change.before, change.after) {
            (Op::Truncate, ..) => (Kind::Truncate, None, None),
            (Op::Delete, Some(before), _) => {
                (Kind::Delete, Some(before).filter(|_| history), Some(before))
            }
            (Op::Update, Some(before), Some(after))
                if !keyed || record.origin.moved && self.has_key(before) =>
            {
                (Kind::Update, Some(after), Some(before))
            }
            (Op::Update, _, Some(after)) if keyed => {
                (Kind::Update, Some(after), Some(after).filter(|_| history))
            }
            (Op::Read | Op::Create, _, Some(after)) => (
                Kind::Insert,
                Some(after),
                Some(after).filter(|_| history && keyed),
            ),
            _ => return Err(self.lacks_row().into()),
        };
        let kind = match (kind, table.insert_mode) {
            (Kind::Update, InsertMode::Insert) if old.is_none() => Kind::Insert,
            (Kind::Insert, InsertMode::Update) => Kind::Update,
            _ => kind,
        };
        // As for a part of a row that is deleted later, nothing is inserted and nothing is missed.
        let only_updates = table.insert_mode == InsertMode::Update;
        let start = out.len();
        out.extend_from_slice(&[0; Head::BYTES]);
        let added = history.then(|| {
            history_values(
                change.op,
                record.origin.committed_ms,
                self.tenure.next_order(),
            )
        });

        let mut partial = false;
        if let Some(row) = new {
            partial = self.push_row(row, false, kind != Kind::Delete, form, out)?;
            for (column, counter) in &table.counters {
                if let Some(Value::Int(number)) = self.value(row, *column) {
                    counter.note(Some(number));
                }
            }
            if let Some([added, _]) = added {
                self.push_history(added, form, out)?;
            }
        }
        let new_end = out.len();
        match old {
            Some(row) if !keyed && row.iter().all(|value| *value == Value::Absent) => {
                return Err(self.lacks_row().into());
            }
            Some(row) => drop(self.push_row(row, keyed, false, form, out)?),
            None if history => self
                .binding
                .inputs
                .iter()
                .for_each(|_| out.extend_from_slice(&Cell::ABSENT)),
            None => {}
        }
        if let Some([_, added]) = added {
            self.push_history(added, form, out)?;
        }
        let length = |bytes| {
            u32::try_from(bytes).map_err(|_| Error::bad_record("a row takes more than 4 GB"))
        };
        let head = Head {
            table: table.number,
            kind,
            form,
            holes: partial || self.lacks_columns,
            partial: (partial || only_updates) && kind == Kind::Update,
            superseded: record.origin.superseded || only_updates,
            cascade: false,
            serial: record.origin.serial,
            new: length(new_end - start - Head::BYTES)?,
            old: length(out.len() - new_end)?,
        };
        head.write(&mut out[start..]);
        Ok(())
    }

    #[inline]
    fn append_native(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let table = &*self.binding.table;
        for (column, counter) in &table.counters {
            let cell = row
                .cells(std::slice::from_ref(column))
                .find_map(Cell::bytes);
            counter.note(cell.and_then(|cell| self.tenure.dialect.native_integer(cell)));
        }
        let head = Head {
            form: Form::Packed,
            // It came in one message, whose length has 32 bits too.
            new: row.0.len() as u32,
            ..Head::plain(table.number, Kind::Insert)
        };
        let mut bytes = [0; Head::BYTES];
        head.write(&mut bytes);
        out.extend_from_slice(&bytes);
        out.extend_from_slice(row.0);
    }

    fn value<'a>(&self, row: &[Value<'a>], column: usize) -> Option<Value<'a>> {
        row.get(self.binding.inputs[column].as_ref()?.field)
            .copied()
    }

    fn has_key(&self, row: &[Value<'_>]) -> bool {
        let is_there = |&column: &usize| {
            self.value(row, column)
                .is_some_and(|value| !value.is_missing())
        };
        self.binding.table.key.iter().all(is_there)
    }

    /// Says whether one of the shape's values is absent.
    #[inline]
    fn push_row(
        &self,
        row: &[Value<'_>],
        key_only: bool,
        is_new: bool,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Refusal> {
        let Binding {
            table,
            inputs,
            checks_nulls,
            fills_nulls,
            ..
        } = &self.binding;
        if !self.has_key(row) {
            let problem = format!(
                "a row for {} has no value in a column of its key",
                table.layout.place
            );
            return Err(Error::bad_record(problem).into());
        }
        let mut partial = false;
        for (index, (input, column)) in inputs.iter().zip(&table.layout.columns).enumerate() {
            let Some(input) = input
                .as_ref()
                .filter(|_| !key_only || table.key.contains(&index))
            else {
                out.extend_from_slice(if *fills_nulls && !key_only {
                    &Cell::NULL
                } else {
                    &Cell::ABSENT
                });
                continue;
            };
            let pushed = match row[input.field] {
                Value::Null if is_new && *checks_nulls && !column.nullable => {
                    Err(Misfit("that is NULL"))
                }
                Value::Text(text)
                    if input.untyped && matches!(column.ty.holds, Holds::Bytes { .. }) =>
                {
                    let bytes = BASE64
                        .decode(text)
                        .map_err(|_| Misfit("that is not base64"));
                    bytes.and_then(|bytes| self.push(Value::Bytes(&bytes), column, form, out))
                }
                nested @ (Value::Struct(_) | Value::List(_) | Value::Map(_))
                    if let Some(writer) = &input.as_json =>
                {
                    let mut text = Vec::new();
                    let written = writer.write(&nested, &mut text);
                    let json = Value::Wire(&json::CODEC, &text);
                    (written.map_err(|_| Misfit("that JSON cannot spell")))
                        .and_then(|()| self.push(json, column, form, out))
                }
                list @ Value::List(_) if input.awaits_array => {
                    let texts = Holds::List(Holds::TEXT.into());
                    let list = fit(list, &texts, &self.arena);
                    list.and_then(|list| {
                        push_fitted(&*self.tenure.dialect, list, column, form, out)
                    })
                }
                Value::Instant(micros) if matches!(column.ty.holds, Holds::Timestamp { .. }) => {
                    let shown = self.tenure.config.zone.wall_clock(micros);
                    let shown = calendar::moment(shown, Unit::Micros, false, &self.arena);
                    self.push(shown, column, form, out)
                }
                value => {
                    partial |= matches!(value, Value::Absent);
                    self.push(value, column, form, out)
                }
            };
            if !pushed.map_err(|misfit| self.misfit(&input.name, column, misfit))? {
                return Err(Refusal::NeedsPlain);
            }
        }
        Ok(partial)
    }

    fn push_history(
        &self,
        values: [Value<'_>; 4],
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let columns = &self.binding.table.layout.columns[self.binding.inputs.len()..];
        for (value, column) in values.into_iter().zip(columns) {
            if !self
                .push(value, column, form, out)
                .map_err(|misfit| self.misfit(&column.name, column, misfit))?
            {
                return Err(Refusal::NeedsPlain);
            }
        }
        Ok(())
    }

    #[inline]
    fn push(
        &self,
        value: Value<'_>,
        column: &Column,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        push_cell(&*self.tenure.dialect, value, column, form, &self.arena, out)
    }

    #[cold]
    fn misfit(&self, field: &str, column: &Column, misfit: Misfit) -> Error {
        let Bound { layout, source, .. } = &*self.binding.table;
        let (key, Misfit(why)) = (format!("{}.{field}", source.table), misfit);
        let known = remedy(misfit, &key, &column.ty.holds).filter(|_| self.binding.maps_columns);
        Error::bad_record(format!(
            "column {} of {} is {}, and cannot hold a value {why}",
            column.name, layout.place, column.ty.sql
        ))
        .help(known.unwrap_or_else(|| format!(
            "alter the column, choose its type with --set column.type.{key}=TYPE, or leave it out with column.exclude.list"
        )))
    }

    #[cold]
    fn lacks_row(&self) -> Error {
        Error::bad_record(format!(
            "a change for {} does not say which row it is about",
            self.binding.table.layout.place
        ))
        .help(
            "give the records a key, or have them carry the whole old row (REPLICA IDENTITY FULL)",
        )
    }
}

impl Encoder for RowEncoder {
    fn native_columns(&self) -> Option<Vec<usize>> {
        let inputs = self.binding.takes_native.then_some(&self.binding.inputs)?;
        inputs
            .iter()
            .map(|input| Some(input.as_ref()?.field))
            .collect()
    }

    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        if let Value::Bytes(row) = record.value {
            self.append_native(Row(row), batch);
            return Ok(Encoded::Done);
        }
        // A tombstone only repeats the delete before it.
        let Some(change) = Change::of(record) else {
            return Ok(Encoded::Done);
        };
        if let Some(error) = self.rejects.get(&record.origin.serial) {
            return Err(error.clone());
        }
        let table = &*self.binding.table;
        if record.origin.unchecked
            && change.op != Op::Create
            && table.ties.as_ref().is_some_and(|ties| ties.cascades)
        {
            self.tenure.untie([table])?;
        }
        match &self.causes {
            Some(causes) if record.origin.cascade => {
                self.arena.reset();
                let change = (&change, record.origin.committed_ms);
                causes.encode(&self.tenure, &self.binding, change, &self.arena, batch);
                return Ok(Encoded::Done);
            }
            Some(causes) => change.after.into_iter().for_each(|row| causes.note(row)),
            None if record.origin.cascade => {
                let problem = format!("{} has no foreign key that acts so", table.source);
                return Err(
                    Error::stop(problem).help("`rowtide recopy` makes the sink right again")
                );
            }
            None => {}
        }
        let (start, packs) = (batch.len(), &table.packs);
        loop {
            self.arena.reset();
            // Only plain cells can be compared across tables, and with those read back.
            let form = if packs.load(Relaxed) && self.causes.is_none() {
                Form::Packed
            } else {
                Form::Plain
            };
            let Err(refusal) = self.append(record, &change, form, batch) else {
                return Ok(Encoded::Done);
            };
            batch.truncate(start);
            match refusal {
                Refusal::NeedsPlain => packs.store(false, Relaxed),
                Refusal::Error(error) => return Err(error),
            }
        }
    }
}
