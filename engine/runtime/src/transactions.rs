//! `provide.transaction.metadata`: BEGIN and END around each transaction's events, and a number in each.
//!
//! Invariant: END counts exactly the events that carry its id. They are counted as they are sent,
//! and a commit in the midst of a transaction stores the counts. No transaction is sent in two
//! passes, since the coordinator holds all tables while it copies any.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowtide_model::source::TransactionId;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{
    Arena, Checkpoint, Entries, Name, Origin, Position, Record, Result, Schema, Shape, Type, Value,
    Width, aside, lock, part,
};
use serde::{Deserialize, Serialize};

use crate::router::Router;

const ENTRY: &str = "transaction";
/// What Debezium counts messages under.
const MESSAGES: &str = "LOGICAL_DECODING_MESSAGE";

/// A transaction that has had its BEGIN, or is about to.
#[derive(Clone, Serialize, Deserialize)]
struct Open {
    id: String,
    log: u64,
    committed_ms: i64,
    total: i64,
    tables: BTreeMap<Name, i64>,
}

#[derive(Default)]
struct State {
    open: Option<Open>,
    /// The transaction of the record on offer, if none is open.
    coming: Option<String>,
    /// The table and the number of the events made of the record on offer. They count once it is
    /// taken, since a record that is offered again must get the same numbers.
    offered: Option<(Name, i64)>,
    /// Whether the checkpoint has the entry.
    is_stored: bool,
}

/// The transform that numbers the events and sends BEGIN.
#[derive(Clone)]
pub(crate) struct Transactions {
    topic: Name,
    shape: Arc<Shape>,
    id_of: TransactionId,
    /// Those that follow. What they skip is not counted.
    transforms: Vec<Arc<dyn Transform>>,
    state: Arc<Mutex<State>>,
}

fn text() -> Schema {
    Schema::required(Type::Text)
}

fn long() -> Schema {
    Schema::required(Type::Int(Width::W64))
}

impl Transactions {
    pub fn new(
        topic: &str,
        id_of: TransactionId,
        transforms: &[Arc<dyn Transform>],
        checkpoint: &Checkpoint,
    ) -> Result<Self> {
        let count = [("data_collection", text()), ("event_count", long())];
        let count = aside::structure("event.collection", count).or_null();
        let members = [
            ("status", text()),
            ("id", text()),
            ("event_count", long().or_null()),
            (
                "data_collections",
                Schema::optional(Type::List(count.into())),
            ),
            ("ts_ms", long()),
        ];
        let key = "io.debezium.connector.common.TransactionMetadataKey";
        let open = checkpoint.get::<Open>(ENTRY)?;
        Ok(Self {
            topic: topic.into(),
            shape: Arc::new(Shape {
                key: Some(aside::structure(key, [("id", text())])),
                value: aside::structure(aside::TRANSACTION, members),
                table: None,
            }),
            id_of,
            transforms: transforms.to_vec(),
            state: Arc::new(Mutex::new(State {
                is_stored: open.is_some(),
                coming: None,
                offered: None,
                open,
            })),
        })
    }

    /// For a pipeline that no longer has the setting, and so will not end what it has begun.
    pub fn abandon(checkpoint: &Checkpoint) -> Entries {
        let mut entries = Entries::default();
        if checkpoint.0.contains_key(ENTRY) {
            entries.remove(ENTRY);
        }
        entries
    }

    /// Reads the id before a transform can give `source` another form.
    fn expect(&self, record: &Record<'_>) {
        let state = &mut *lock(&self.state);
        if state.open.is_none() {
            let source = record.value.members().and_then(|it| it.get(part::SOURCE));
            state.coming = source.and_then(|it| it.members()).and_then(self.id_of);
        }
    }

    /// END if there are `counts`, and else BEGIN.
    fn mark<'a>(
        &'a self,
        open: &'a Open,
        counts: Option<Value<'a>>,
        arena: &'a Arena,
    ) -> Record<'a> {
        let (status, ordinal, total) = match counts {
            Some(_) => ("END", u64::MAX, Value::Int(open.total)),
            None => ("BEGIN", 0, Value::Null),
        };
        let (id, log) = (Value::Text(&open.id), open.log);
        let value = arena.alloc([
            Value::Text(status),
            id,
            total,
            counts.unwrap_or(Value::Null),
            Value::Int(open.committed_ms),
        ]);
        Record {
            shape: &self.shape,
            topic: &self.topic,
            partition: None,
            time: None,
            key: Value::Struct(arena.alloc([id])),
            value: Value::Struct(value),
            headers: &[],
            origin: Origin {
                position: Position { log, ordinal },
                committed_ms: open.committed_ms,
                serial: open.committed_ms as u64,
                aside: true,
                ..Origin::default()
            },
        }
    }
}

/// The stream lane's part: it counts what was taken, and sends END.
pub(crate) struct Ending {
    transactions: Transactions,
    arena: Arena,
}

impl Ending {
    pub fn new(transactions: Transactions) -> Self {
        let arena = Arena::new();
        Self {
            transactions,
            arena,
        }
    }

    /// As [`Router::offer`], behind the END of another transaction.
    pub fn offer(&mut self, router: &mut Router, record: &Record<'_>) -> Result<bool> {
        let Origin {
            position, copied, ..
        } = record.origin;
        if !copied && !self.offer_end(router, |log| log != position.log)? {
            return Ok(false);
        }
        self.transactions.expect(record);
        let taken = router.offer(record)?;
        let State { open, offered, .. } = &mut *lock(&self.transactions.state);
        if let (Some(open), Some((table, count)), true) = (open, offered.take(), taken) {
            open.total += count;
            *open.tables.entry(table).or_default() += count;
        }
        Ok(taken)
    }

    /// Ends the open transaction, if the stream has left it.
    pub async fn reach(&mut self, router: &mut Router, position: Position) -> Result<()> {
        while !self.offer_end(router, |log| log < position.log)? {
            router.make_room().await?;
        }
        Ok(())
    }

    /// What must commit with the events so far.
    pub fn note(&self, entries: &mut Entries) {
        let state = &mut *lock(&self.transactions.state);
        match &state.open {
            Some(open) => entries.set(ENTRY, open),
            None if state.is_stored => entries.remove(ENTRY),
            None => {}
        }
        state.is_stored = state.open.is_some();
    }

    fn offer_end(&mut self, router: &mut Router, is_over: impl Fn(u64) -> bool) -> Result<bool> {
        let open = &mut lock(&self.transactions.state).open;
        let Some(over) = open.as_ref().filter(|open| is_over(open.log)) else {
            return Ok(true);
        };
        self.arena.reset();
        let arena = &self.arena;
        let counts = (over.tables.iter()).map(|(table, count)| {
            Value::Struct(arena.alloc([Value::Text(table), Value::Int(*count)]))
        });
        let counts = Value::List(arena.alloc_slice_fill_iter(counts));
        let taken = router.offer(&self.transactions.mark(over, Some(counts), arena))?;
        open.take_if(|_| taken);
        Ok(taken)
    }
}

impl Transform for Transactions {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        if input.value.position(part::NAMES[part::SOURCE]).is_none() {
            return Ok(None);
        }
        let (mut members, block) = (input.value.fields().to_vec(), aside::transaction_block());
        let place = input.value.position(&block.name).unwrap_or_else(|| {
            let place = (input.value.position(aside::MESSAGE_BLOCK)).unwrap_or(members.len());
            members.insert(place, block);
            place
        });
        Ok(Some(Box::new(Numbering {
            transactions: self.clone(),
            table: (input.table.as_ref()).map_or(MESSAGES.into(), |it| it.name.to_string().into()),
            shape: Arc::new(Shape {
                value: input.value.with_fields(members),
                ..Shape::clone(input)
            }),
            place,
        })))
    }
}

struct Numbering {
    transactions: Transactions,
    table: Name,
    shape: Arc<Shape>,
    /// Of the member that it adds, or fills if the input has it.
    place: usize,
}

impl Numbering {
    fn is_counted(&self, origin: &Origin) -> bool {
        let transforms = &self.transactions.transforms;
        let is_skipped = |op| transforms.iter().any(|it| it.skips(op));
        !origin.copied && !origin.trial && !origin.op.is_some_and(is_skipped)
    }

    /// The event's `transaction`, which is null for a message outside any. BEGIN goes before the first.
    fn count<'a>(&self, origin: &Origin, arena: &'a Arena, next: Next<'_>) -> Result<Value<'a>> {
        let State {
            open,
            coming,
            offered,
            ..
        } = &mut *lock(&self.transactions.state);
        if open.is_none() {
            *open = coming.take().map(|id| Open {
                id,
                log: origin.position.log,
                committed_ms: origin.committed_ms,
                total: 0,
                tables: BTreeMap::new(),
            });
        }
        let Some(open) = open else {
            return Ok(Value::Null);
        };
        let (_, count) = offered.get_or_insert_with(|| (self.table.clone(), 0));
        *count += 1;
        if open.total + *count == 1 {
            next(self.transactions.mark(open, None, arena))?;
        }
        Ok(Value::Struct(arena.alloc([
            Value::Text(arena.alloc_str(&open.id)),
            Value::Int(open.total + *count),
            Value::Int(open.tables.get(&self.table).unwrap_or(&0) + *count),
        ])))
    }
}

impl Step for Numbering {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let shape = &self.shape;
        let Some(members) = record.value.members() else {
            return next(Record { shape, ..record });
        };
        let block = match self.is_counted(&record.origin) {
            true => self.count(&record.origin, arena, next)?,
            false => Value::Null,
        };
        let widened = arena.alloc_slice_fill_copy(shape.value.fields().len(), block);
        let (front, back) = widened.split_at_mut(self.place);
        front.copy_from_slice(&members[..self.place]);
        let following = back.len() - 1;
        back[1..].copy_from_slice(&members[members.len() - following..]);
        let value = Value::Struct(widened);
        next(Record {
            shape,
            value,
            ..record
        })
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Open>("1/rare-entries", "/transaction");
}
