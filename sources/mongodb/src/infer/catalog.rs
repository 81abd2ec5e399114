//! Each collection's columns, and the records that have them.
//!
//! Invariant: no record has a column that is not committed in the checkpoint. Otherwise a run after
//! a crash could give its field another type than the registry or the table has by then. So columns
//! stay as they are throughout an attempt. A lane that needs more ends it, and the next attempt
//! commits them before it sends anything.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rowtide_client_mongodb::bson;
use rowtide_model::source::{Demand, Rows};
use rowtide_model::{
    Arena, Checkpoint, Entries, Envelope, Error, Event, FORMAT, Name, Op, Position, Record, Result,
    Shape, Table, TableName, Value, lock, part,
};
use serde::{Deserialize, Serialize};

use super::fit::Fitter;
use super::kind::{self, Column, REST};
use super::learn::{self, MOST, Room, WIDEST};

const ENTRY: &str = "source.columns.";
/// How many members of `source` every connector has.
const COMMON_MEMBERS: usize = 7;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    columns: Vec<Column>,
}

/// By collection: the committed columns, and what they are to become. It outlives an attempt.
pub type Unsaved = Arc<Mutex<HashMap<String, [Vec<Column>; 2]>>>;

pub struct Catalog {
    room: Room,
    pipeline: Name,
    /// Whether nothing is stored, so that columns can grow at any time.
    pub is_temporary: bool,
    /// Whether a commit must not split a transaction of the source.
    pub keeps_transactions: bool,
    /// The columns as the checkpoint had them. A sink is prepared for the first survey before the
    /// attempt's first commit, so that must tell of no newer ones.
    stored: HashMap<String, Vec<Column>>,
    current: Mutex<HashMap<String, Vec<Column>>>,
    unstored: Mutex<Entries>,
    unsaved: Unsaved,
}

impl Catalog {
    pub fn load(
        checkpoint: &Checkpoint,
        unsaved: Unsaved,
        demand: &Demand,
        room: Room,
    ) -> Result<Self> {
        let stored = checkpoint.under::<Stored>(ENTRY)?.into_iter();
        let stored = HashMap::from_iter(stored.map(|(name, it)| (name.to_owned(), it.columns)));
        let (mut current, mut unstored) = (stored.clone(), Entries::default());
        lock(&unsaved).retain(|name, [base, grown]| {
            let is_due = stored.get(name).map_or(base.is_empty(), |it| it == base);
            if is_due {
                unstored.merge(entry(name, grown));
                current.insert(name.clone(), grown.clone());
            }
            is_due
        });
        Ok(Self {
            room,
            pipeline: demand.pipeline.as_str().into(),
            is_temporary: demand.temporary,
            keeps_transactions: demand.transactional,
            stored,
            current: current.into(),
            unstored: unstored.into(),
            unsaved,
        })
    }

    /// What the attempt must commit before its first record.
    pub fn take_unstored(&self) -> Entries {
        std::mem::take(&mut lock(&self.unstored))
    }

    pub fn knows(&self, name: &TableName) -> bool {
        lock(&self.current).contains_key(&name.to_string())
    }

    /// Gives a collection its first columns, before [`Catalog::take_unstored`].
    pub fn begin(&self, name: &TableName, sample: &[&[u8]]) -> Result<()> {
        let (name, mut columns) = (name.to_string(), Vec::new());
        self.grow(&name, &mut columns, sample)?;
        lock(&self.unstored).merge(entry(&name, &columns));
        lock(&self.current).insert(name, columns);
        Ok(())
    }

    /// The envelope that a survey reports in place of `plain`.
    pub fn announce(&self, plain: &Envelope) -> Arc<Envelope> {
        let shape = shape_of(plain);
        let name = plain.table().name.to_string();
        let is_unsaved = lock(&self.unsaved).contains_key(&name);
        match self.stored.get(&name).cloned() {
            stored if is_unsaved => self.version_with(&shape, stored.unwrap_or_default()),
            _ => self.version(&shape),
        }
        .envelope
    }

    /// The present version for the records of a collection, which have the shape `plain`.
    pub fn version(&self, plain: &Arc<Shape>) -> Version {
        let name = table_of(plain).name.to_string();
        let columns = lock(&self.current).get(&name).cloned();
        self.version_with(plain, columns.unwrap_or_default())
    }

    fn version_with(&self, plain: &Arc<Shape>, columns: Vec<Column>) -> Version {
        let table = table_of(plain);
        let key = table.columns[0].clone();
        let fields = [vec![key], kind::fields(&columns, &table.topic)].concat();
        let details = &plain.value.fields()[part::SOURCE].schema.fields()[COMMON_MEMBERS..];
        let details = Vec::from_iter(details.iter().map(|it| (&*it.name, it.schema.ty.clone())));
        let typed = Table {
            columns: fields,
            ..table.clone()
        };
        let envelope = Arc::new(Envelope::new(typed, self.pipeline.clone(), &details));
        Version {
            name: table.name.to_string(),
            plain: plain.clone(),
            shape: shape_of(&envelope),
            has_room: learn::count(&columns) < MOST,
            nests: self.room.nests,
            envelope,
            columns,
        }
    }

    /// Whether `documents` call for more than `version` has.
    pub fn is_outgrown(&self, version: &Version, documents: &[&[u8]]) -> Result<bool> {
        learn::grow(&mut version.columns.clone(), documents, &self.room)
    }

    /// The version that also holds `documents`, for a pipeline that stores nothing.
    pub fn advance(&self, version: &Version, documents: &[&[u8]]) -> Result<Version> {
        let mut current = lock(&self.current);
        let columns = current.entry(version.name.clone()).or_default();
        self.grow(&version.name, columns, documents)?;
        Ok(self.version_with(&version.plain, columns.clone()))
    }

    /// Leaves the columns that `documents` call for to the next attempt. The error ends this one.
    pub fn defer(&self, version: &Version, documents: &[&[u8]]) -> Error {
        let (name, mut unsaved) = (&version.name, lock(&self.unsaved));
        let fresh = || [version.columns.clone(), version.columns.clone()];
        let pair = unsaved.entry(name.clone()).or_insert_with(fresh);
        // What an earlier attempt left is committed by now.
        if pair[0] != version.columns {
            *pair = fresh();
        }
        match self.grow(name, &mut pair[1], documents) {
            Ok(()) => Error::look_again(format!("{name} has {} fields", learn::count(&pair[1]))),
            Err(error) => error,
        }
    }

    fn grow(&self, name: &str, columns: &mut Vec<Column>, documents: &[&[u8]]) -> Result<()> {
        let is_full = |columns: &[Column]| columns.len() == WIDEST || learn::count(columns) == MOST;
        let was_full = is_full(columns);
        learn::grow(columns, documents, &self.room)?;
        if is_full(columns) && !was_full {
            tracing::warn!("{name} has as many columns as it can; further fields stay in `{REST}`");
        }
        Ok(())
    }
}

fn entry(name: &str, columns: &[Column]) -> Entries {
    let (mut entries, format, columns) = (Entries::default(), FORMAT, columns.to_vec());
    entries.set(format!("{ENTRY}{name}"), &Stored { format, columns });
    entries
}

fn table_of(shape: &Shape) -> &Table {
    (shape.table.as_ref()).expect("the source's records are of collections")
}

pub fn shape_of(envelope: &Envelope) -> Arc<Shape> {
    let blank = Event {
        op: Op::Truncate,
        before: None,
        after: None,
        position: Position::default(),
        committed_ms: 0,
        seen_ms: 0,
        copied: false,
        details: &[],
    };
    envelope.record(&blank, &Arena::new()).shape.clone()
}

/// A collection's columns at one time.
pub struct Version {
    name: String,
    /// Kept so that its address stays its own.
    plain: Arc<Shape>,
    pub envelope: Arc<Envelope>,
    shape: Arc<Shape>,
    columns: Vec<Column>,
    has_room: bool,
    nests: bool,
}

/// A lane's memory for one record.
#[derive(Default)]
pub struct Scratch {
    arena: Arena,
    key: Vec<u8>,
}

impl Version {
    /// Offers `record` in these columns, unless it calls for more.
    #[inline]
    pub fn offer(
        &self,
        record: &Record<'_>,
        (catalog, scratch): (&Catalog, &mut Scratch),
        out: &mut dyn Rows,
    ) -> Result<Option<bool>> {
        let (typed, may_grow) = self.retype(record, scratch)?;
        if may_grow && catalog.is_outgrown(self, &documents(record))? {
            return Ok(None);
        }
        out.offer(&typed).map(Some)
    }

    /// Also says whether more or wider columns might hold more of it.
    #[inline]
    pub fn retype<'a>(
        &'a self,
        record: &Record<'a>,
        Scratch { arena, key }: &'a mut Scratch,
    ) -> Result<(Record<'a>, bool)> {
        arena.reset();
        let arena = &*arena;
        let mut fitter = Fitter {
            arena,
            has_room: self.has_room,
            nests: self.nests,
            may_grow: false,
        };
        let parts = arena.alloc_slice_copy(record.value.members().unwrap_or_default());
        for row in parts.iter_mut().take(part::AFTER + 1) {
            *row = Value::Struct(match *row {
                Value::Struct(&[id, Value::Wire(_, document)]) => {
                    let is_key = |element| {
                        key.clear();
                        bson::write_key(element, key)?;
                        Ok(matches!(id, Value::Text(id) if id.as_bytes() == key))
                    };
                    fitter.row((id, document), &self.columns, is_key)?
                }
                Value::Struct(&[id, _]) => {
                    let row = arena.alloc_slice_fill_copy(self.columns.len() + 2, Value::Absent);
                    row[0] = id;
                    row
                }
                _ => continue,
            });
        }
        let typed = Record {
            shape: &self.shape,
            value: Value::Struct(parts),
            ..*record
        };
        Ok((typed, fitter.may_grow))
    }
}

/// The documents of a plain record, the newer first.
pub fn documents<'a>(record: &Record<'a>) -> Vec<&'a [u8]> {
    let rows = record.value.members().unwrap_or_default();
    let document = |row: &Value<'a>| match *row {
        Value::Struct(&[_, Value::Wire(_, document)]) => Some(document),
        _ => None,
    };
    (rows.iter().take(part::AFTER + 1).rev().filter_map(document)).collect()
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Stored>("1/mongodb-checkpoint", "/source.columns.shop.orders");
}
