//! Grows columns to hold some documents.
//!
//! Invariant: a column is never removed, renamed or narrowed, and the only change of type is from
//! `Int` to `Long` or `Double`. Avro reads the older data then, and a table keeps its values.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use rowtide_client_mongodb::bson::{Element, Elements, kind};
use rowtide_model::{Arena, Result};
use rowtide_schemas::avro_name;

use super::kind::{Column, Kind, REST};

/// In one record. With more text columns, a row may not fit a page of MySQL's.
pub const WIDEST: usize = 150;
/// In all the records of a collection.
pub const MOST: usize = 500;
/// How many records and lists may lie within each other in a row.
const DEEPEST: usize = 8;
/// In bytes, as in Postgres.
const LONGEST_NAME: usize = 63;

/// The key, and what Postgres, MySQL and SQLite call their hidden columns.
const RESERVED: [&str; 13] = [
    "_id",
    "ctid",
    "cmin",
    "cmax",
    "xmin",
    "xmax",
    "tableoid",
    "db_row_id",
    "db_trx_id",
    "db_roll_ptr",
    "fts_doc_id",
    "rowid",
    "_rowid_",
];

/// What the sink can have.
#[derive(Clone, Default)]
pub struct Room {
    /// Whether it has records and lists, as a table has not.
    pub nests: bool,
    /// The names of columns that it adds to each row.
    pub taken: Vec<String>,
}

/// Adds to `columns` what `documents` call for. Says whether that is anything.
pub fn grow(columns: &mut Vec<Column>, documents: &[&[u8]], room: &Room) -> Result<bool> {
    let mut learner = Learner {
        left: MOST.saturating_sub(count(columns)),
        room,
        arena: Arena::new(),
        has_grown: false,
    };
    learner.record(columns, documents, 0)?;
    Ok(learner.has_grown)
}

pub fn count(columns: &[Column]) -> usize {
    fn within(kind: &Kind) -> usize {
        match kind {
            Kind::Record(columns) => count(columns),
            Kind::List(item) => within(item),
            _ => 0,
        }
    }
    columns.iter().map(|column| 1 + within(&column.kind)).sum()
}

/// Whether a field may have a column of that name, whatever others there are.
pub fn is_allowed(name: &str, is_in_row: bool) -> bool {
    let reserved = if is_in_row { &RESERVED[..] } else { &[] };
    // MySQL refuses the last two.
    (1..=LONGEST_NAME).contains(&name.len())
        && (reserved.iter().chain([&REST])).all(|it| !it.eq_ignore_ascii_case(name))
        && !name.ends_with(char::is_whitespace)
        && name.chars().all(|letter| letter.len_utf16() == 1)
}

/// Names that are alike in this are one column in some database, or one field in Avro.
fn likeness(name: &str) -> [String; 2] {
    [name.to_uppercase(), name.to_owned()].map(|name| avro_name(&name).to_lowercase())
}

struct Learner<'a> {
    /// How many columns may still be added.
    left: usize,
    room: &'a Room,
    arena: Arena,
    has_grown: bool,
}

impl Learner<'_> {
    fn record(
        &mut self,
        columns: &mut Vec<Column>,
        documents: &[&[u8]],
        depth: usize,
    ) -> Result<()> {
        let (mut fields, mut places) = (Vec::<Vec<Element>>::new(), HashMap::new());
        for document in documents {
            for element in Elements::of(document)? {
                let element = element?;
                let place = *places.entry(element.name).or_insert(fields.len());
                fields.resize_with(fields.len().max(place + 1), Vec::new);
                fields[place].push(element);
            }
        }
        // Where there is no room for all, the commonest get it.
        if fields.len() + columns.len() > WIDEST {
            fields.sort_by_key(|values| Reverse(values.len()));
        }
        let names = columns.iter().map(|column| &column.name);
        let taken = self.room.taken.iter().filter(|_| depth == 0);
        let mut taken: HashSet<_> = names.chain(taken).flat_map(|it| likeness(it)).collect();
        for values in &fields {
            let Ok(name) = str::from_utf8(values[0].name) else {
                continue;
            };
            let is_possible = columns.len() < WIDEST
                && self.left > 0
                && is_allowed(name, depth == 0)
                && likeness(name).iter().all(|it| !taken.contains(it));
            if is_possible && let Some(kind) = self.choose(values, depth)? {
                taken.extend(likeness(name));
                let name = name.to_owned();
                columns.push(Column { name, kind });
                (self.left, self.has_grown) = (self.left - 1, true);
            }
        }
        // Only now, so that one wide record does not take the room of the fields after it.
        for Column { name, kind } in columns {
            let is_its = |values: &&Vec<Element>| values[0].name == name.as_bytes();
            if let Some(values) = fields.iter().find(is_its) {
                self.widen(kind, values, depth)?;
            }
        }
        Ok(())
    }

    /// The type that most of `values` have. A record has no columns yet.
    fn choose(&mut self, values: &[Element<'_>], depth: usize) -> Result<Option<Kind>> {
        let nests = self.room.nests && depth < DEEPEST;
        let mut votes = Vec::<(Kind, usize)>::new();
        for value in values {
            self.arena.reset();
            // A sampled document that is not UTF-8 may never be sent.
            let kind = match (Kind::of(*value, &self.arena).unwrap_or(None), value.kind) {
                (None, _) => continue,
                (_, kind::DOCUMENT) if nests => Kind::Record(Vec::new()),
                (_, kind::ARRAY) if nests => Kind::List(Kind::Json.into()),
                (Some(Kind::Int | Kind::Long | Kind::Double | Kind::Decimal), _) => Kind::Int,
                (Some(kind), _) => kind,
            };
            match votes.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, count)) => *count += 1,
                None => votes.push((kind, 1)),
            }
        }
        votes.sort_by_key(|(_, count)| Reverse(*count));
        for (kind, _) in votes {
            match kind {
                Kind::Int => return self.number(values).map(Some),
                // Lists whose items tell no type must not keep another type from its column.
                Kind::List(_) => {
                    if let Some(item) = self.choose(&items(values)?, depth + 1)? {
                        return Ok(Some(Kind::List(item.into())));
                    }
                }
                kind => return Ok(Some(kind)),
            }
        }
        Ok(None)
    }

    /// Of the types of numbers among `values`, the one that holds most of them.
    fn number(&mut self, values: &[Element<'_>]) -> Result<Kind> {
        let mut best = (0, Kind::Int);
        for (kind, tag) in [
            (Kind::Decimal, kind::DECIMAL),
            (Kind::Double, kind::DOUBLE),
            (Kind::Long, kind::INT64),
            (Kind::Int, kind::INT32),
        ] {
            if values.iter().any(|value| value.kind == tag) {
                let held = self.held(&kind, values)?;
                best = if held > best.0 { (held, kind) } else { best };
            }
        }
        Ok(best.1)
    }

    fn held(&mut self, kind: &Kind, values: &[Element<'_>]) -> Result<usize> {
        values.iter().try_fold(0, |held, value| {
            self.arena.reset();
            Ok(held + usize::from(kind.value(*value, &self.arena)?.is_some()))
        })
    }

    fn widen(&mut self, kind: &mut Kind, values: &[Element<'_>], depth: usize) -> Result<()> {
        match kind {
            Kind::Int => {
                for (wider, tag) in [(Kind::Double, kind::DOUBLE), (Kind::Long, kind::INT64)] {
                    if values.iter().any(|value| value.kind == tag)
                        && self.held(&wider, values)? > self.held(kind, values)?
                    {
                        (*kind, self.has_grown) = (wider, true);
                    }
                }
            }
            Kind::Record(columns) => {
                let documents = values.iter().filter(|value| value.kind == kind::DOCUMENT);
                let documents = Vec::from_iter(documents.map(|value| value.bytes));
                self.record(columns, &documents, depth + 1)?;
            }
            Kind::List(item) => self.widen(item, &items(values)?, depth + 1)?,
            _ => {}
        }
        Ok(())
    }
}

/// The items of the arrays among `values`.
fn items<'a>(values: &[Element<'a>]) -> Result<Vec<Element<'a>>> {
    let mut items = Vec::new();
    for array in values.iter().filter(|value| value.kind == kind::ARRAY) {
        for item in Elements::of(array.bytes)? {
            items.push(item?);
        }
    }
    Ok(items)
}
