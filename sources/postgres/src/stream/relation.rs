//! Binds a Relation message, which describes a table as it was at the changes that follow it.
//!
//! Names and types come from the message, never from today's catalog. The catalog only adds what
//! the message lacks: the key under REPLICA IDENTITY FULL, and generated columns.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowtide_client_postgres::{Decoder, TypeInfo, describe_types};
use rowtide_model::source::{Absent, Stale};
use rowtide_model::{Envelope, Field, Name, Result, Schema, Table, TableName};

use super::labels::Labels;
use super::pgoutput::{Cell, Tuple, WireColumn, WireRelation, malformed};
use crate::catalog::{ColumnFacts, Facts, Oid, former};
use crate::tracker::{Known, Tracker};

pub(super) struct Relation {
    pub oid: Oid,
    pub envelope: Arc<Envelope>,
    pub facts: Arc<Facts>,
    /// In the order of the envelope's table.
    pub columns: Vec<Column>,
    /// For each cell of a tuple, its column.
    sent: Vec<usize>,
    pub full_identity: bool,
    /// Whether there are generated columns that the server does not send.
    pub computes: bool,
    /// Never `Welcome` if it computes, since an expression may need the value.
    pub absent: Absent,
    /// The cells of a tuple that hold enums, in order.
    enums: Vec<(usize, Labels)>,
}

pub(super) struct Column {
    pub decoder: Decoder,
    pub in_key: bool,
    /// Its number in today's catalog, unless it was dropped.
    pub number: Option<i16>,
    pub computed: bool,
    /// Whether it is known to have been dropped since, which a lookup may be the first to find.
    pub dropped: AtomicBool,
}

impl Relation {
    pub fn name(&self) -> &TableName {
        &self.envelope.table().name
    }

    pub fn key(&self) -> &[usize] {
        &self.envelope.table().key
    }

    /// Whether an update from `old` to `new` gives the row another key.
    #[inline]
    pub fn moves<T: PartialEq>(&self, old: &[Cell<T>], new: &[Cell<T>]) -> bool {
        self.key().iter().any(|&index| old[index] != new[index])
    }

    /// Whether the sink can do without the values that the log left out of `new`.
    #[inline]
    pub fn spares_lookup(&self, new: &[Cell<&[u8]>]) -> bool {
        self.absent == Absent::Welcome && self.key().iter().all(|&index| new[index] != Cell::Unsent)
    }

    /// Whether its large rows are worth keeping, to complete later updates.
    #[inline]
    pub fn recalls_rows(&self) -> bool {
        !self.full_identity && self.absent != Absent::Welcome
    }

    /// Whether the row has an enum label that we have never seen in the catalog.
    #[inline]
    pub fn has_strange_label(&self, tuple: Tuple<'_>) -> bool {
        let mut cells = tuple.cells().enumerate();
        self.enums.iter().any(|(place, labels)| {
            matches!(cells.find(|(at, _)| at == place), Some((_, Ok(Cell::Text(text))))
                if labels.has_strange(text))
        })
    }

    /// Spreads a tuple over `row`, which has a place for each column and starts out unsent.
    #[inline]
    pub fn spread<'a>(
        &self,
        tuple: Tuple<'a>,
        key_only: bool,
        row: &mut [Cell<&'a [u8]>],
    ) -> Result<()> {
        if tuple.width != self.sent.len() {
            return Err(malformed());
        }
        for (cell, &index) in tuple.cells().zip(&self.sent) {
            let cell = cell?;
            if !key_only || self.columns[index].in_key {
                row[index] = cell;
            }
        }
        Ok(())
    }
}

/// Whether the message shows the table just as we know it, so that no new look is needed.
pub(super) fn is_as_known(wire: &WireRelation, known: &Known) -> bool {
    let same = |sent: &WireColumn, known: &ColumnFacts| {
        (&sent.name, sent.type_oid, sent.typmod)
            == (
                &known.catalog.name,
                known.catalog.type_oid,
                known.catalog.typmod,
            )
    };
    let is_sent = |known: &&ColumnFacts| {
        known.catalog.generated.is_none() || wire.columns.iter().any(|sent| same(sent, known))
    };
    let expected: Vec<_> = known.facts.columns.iter().filter(is_sent).collect();
    let name = &known.envelope.table().name;
    (wire.oid, Some(&wire.schema), &wire.name)
        == (known.facts.oid, name.schema.as_ref(), &name.table)
        && wire.columns.len() == expected.len()
        && wire
            .columns
            .iter()
            .zip(expected)
            .all(|(sent, known)| same(sent, known))
}

/// Also says why the table must be copied again, if the message shows a history that we missed.
pub(super) async fn bind(
    wire: &WireRelation,
    known: &Known,
    absent: Absent,
    tracker: &mut Tracker,
) -> Result<(Relation, Option<Stale>)> {
    let facts = &known.facts;
    let mut parts: Vec<(Field, Column)> = Vec::new();
    let (mut retyped, mut enums) = (Vec::new(), Vec::new());
    let unaccounted = Unaccounted::new(wire, facts);
    // A name that we never saw may be a passing name of a column that is still there.
    let may_be_renamed =
        |sent: &WireColumn| !facts.has_had_column(&sent.name) && !unaccounted.columns.is_empty();
    for (place, sent) in wire.columns.iter().enumerate() {
        let today = facts.column_named(&sent.name);
        let same_type = today.filter(|today| {
            (today.catalog.type_oid, today.catalog.typmod) == (sent.type_oid, sent.typmod)
        });
        if let Some(today) = same_type
            && let Some(labels) = Labels::of(today, &mut tracker.connection).await?
        {
            enums.push((place, labels));
        }
        let info = match same_type {
            Some(today) => today.info.clone(),
            None => describe_types(&mut tracker.connection, &[(sent.type_oid, sent.typmod)])
                .await?
                .swap_remove(0),
        };
        retyped.extend(
            today
                .filter(|_| same_type.is_none())
                .map(|today| today.catalog.number),
        );
        let other_names = unaccounted.other_names(&sent.name, facts);
        let (former_names, possible_names) = match facts.has_had_column(&sent.name) {
            true => (other_names, Vec::new()),
            false => (Vec::new(), other_names),
        };
        let field = Field {
            name: sent.name.clone(),
            schema: Schema {
                optional: today.is_none_or(|today| !today.catalog.not_null),
                ..same_type.map_or_else(|| info.schema(), ColumnFacts::schema)
            },
            former_names,
            possible_names,
            masked: false,
        };
        let dropped = today.is_none() && wire.oid == facts.oid && !may_be_renamed(sent);
        let column = Column {
            dropped: dropped.into(),
            ..column(&info, today, false)
        };
        parts.push((field, column));
    }

    let has = |parts: &[(Field, Column)], number| {
        parts
            .iter()
            .any(|(_, column)| column.number == Some(number))
    };
    for (place, today) in facts
        .columns
        .iter()
        .enumerate()
        .filter(|_| wire.oid == facts.oid)
    {
        let Some(generated) = &today.catalog.generated else {
            continue;
        };
        // If its inputs were not there yet, neither was it.
        if !has(&parts, today.catalog.number)
            && generated
                .inputs
                .iter()
                .all(|input| has(&parts, *input) && !retyped.contains(input))
        {
            parts.insert(
                place.min(parts.len()),
                (today.field(), column(&today.info, Some(today), true)),
            );
        }
    }

    let (fields, mut columns): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let sent: Vec<_> = (0..columns.len())
        .filter(|&index| !columns[index].computed)
        .collect();
    let key = key_of(wire, facts, &columns, &sent);
    key.iter().for_each(|&index| columns[index].in_key = true);
    let table = Table {
        columns: fields,
        key,
        // An earlier table of this name has gone, and today's design is another's.
        design: known.design().filter(|_| wire.oid == facts.oid).cloned(),
        ..Table::clone(known.envelope.table())
    };
    let envelope = if **known.envelope.table() == table {
        known.envelope.clone()
    } else {
        Facts::envelope(table, &tracker.pipeline)
    };

    let unseen = wire
        .columns
        .iter()
        .find(|sent| wire.oid == facts.oid && !facts.has_had_column(&sent.name));
    let renamed_unseen = unseen.filter(|_| {
        facts.columns.iter().any(|today| {
            columns
                .iter()
                .all(|column| column.number != Some(today.catalog.number))
        })
    });
    let stale = renamed_unseen.map(|sent| Stale {
        extra_rows: false,
        reason: format!("a column was called {} for a while", sent.name),
        ..Stale::default()
    });
    // Columns keep their order, so names that are out of order stood for other columns then.
    let numbers = sent.iter().filter_map(|&index| columns[index].number);
    let is_confused = envelope.table().design.is_some() && !numbers.is_sorted_by(|a, b| a < b);
    let stale = stale.or_else(|| {
        is_confused.then(|| Stale {
            extra_rows: true,
            reason: "a column had the name of another for a while".to_owned(),
            ..Stale::default()
        })
    });
    // The root's identity says nothing about a partition, which may log only its key.
    let full_identity =
        wire.full_identity && (facts.full_identity || !facts.partitioned || facts.key.is_empty());
    let computes = sent.len() < columns.len();
    Ok((
        Relation {
            oid: wire.oid,
            envelope,
            facts: facts.clone(),
            columns,
            sent,
            full_identity,
            computes,
            absent: match absent {
                Absent::Welcome if computes => Absent::LastResort,
                absent => absent,
            },
            enums,
        },
        stale,
    ))
}

fn column(info: &TypeInfo, today: Option<&ColumnFacts>, computed: bool) -> Column {
    Column {
        decoder: info.decoder(),
        in_key: false,
        number: today.map(|today| today.catalog.number),
        computed,
        dropped: false.into(),
    }
}

/// The columns that we know, and that no name in a message stands for.
struct Unaccounted<'a> {
    columns: Vec<&'a ColumnFacts>,
    retired: Vec<&'a Vec<Name>>,
}

impl<'a> Unaccounted<'a> {
    fn new(wire: &'a WireRelation, facts: &'a Facts) -> Self {
        let mut columns = Vec::from_iter(&facts.columns);
        let mut retired = Vec::from_iter(&facts.retired_columns);
        for sent in &wire.columns {
            match facts.column_named(&sent.name) {
                Some(today) => columns.retain(|other| other.catalog.number != today.catalog.number),
                None => retired.retain(|names| !names.contains(&sent.name)),
            }
        }
        Self { columns, retired }
    }

    /// The other names of every column that `name` may stand for, so that masks and filters cover it.
    fn other_names(&self, name: &Name, facts: &Facts) -> Vec<Name> {
        let (today, unknown) = (facts.column_named(name), !facts.has_had_column(name));
        let retired = match unknown {
            true => self.retired.clone(),
            false => (facts.retired_columns.iter())
                .filter(|names| {
                    today.is_none_or(|today| today.catalog.name != *name) && names.contains(name)
                })
                .collect(),
        };
        let present = (self.columns.iter().copied())
            .filter(|column| unknown || column.former_names.contains(name))
            .chain(today);
        let names = retired.into_iter().flatten();
        former(names.chain(present.flat_map(ColumnFacts::names)), name)
    }
}

/// The columns that the message marks, in the index's order if they are today's key. REPLICA
/// IDENTITY FULL marks every column, so there today's key must do.
fn key_of(wire: &WireRelation, facts: &Facts, columns: &[Column], sent: &[usize]) -> Vec<usize> {
    let place = |number| {
        columns
            .iter()
            .position(|column| column.number == Some(number))
    };
    let todays: Vec<_> = facts
        .key
        .iter()
        .map(|key| place(key.number))
        .collect::<Option<_>>()
        .unwrap_or_default();
    let marked = wire
        .columns
        .iter()
        .zip(sent)
        .filter(|(column, _)| column.in_identity && !wire.full_identity);
    let marked: Vec<_> = marked.map(|(_, &index)| index).collect();
    if marked.is_empty()
        || (marked.len() == todays.len() && marked.iter().all(|index| todays.contains(index)))
    {
        todays
    } else {
        marked
    }
}
