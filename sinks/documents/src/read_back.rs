//! Reads whole collections as rows, with no term, so that a running pipeline is not disturbed.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::read_back::{Documents, Lens, ReadBack, Stored};
use rowtide_model::sink::Target;
use rowtide_model::source::{Layout, Part, PartReader, Plan, Rows, View};
use rowtide_model::{
    Arena, Envelope, Error, Event, Op, Position, Record, Result, Table, TableName, Value,
    async_trait,
};

use crate::admission::{chosen_name, table_of};
use crate::key::Ids;
use crate::{Document, Form, System};

/// A collection that is only read.
#[async_trait]
pub trait Archive: Send + Sync {
    fn name(&self) -> String;

    fn reading(&self, target: &Target) -> Result<Box<dyn Reading>>;

    /// Finds every document that was written before the call.
    async fn scan(&self) -> Result<Box<dyn Cursor>>;

    /// An id as people write it.
    fn show(&self, id: &[u8]) -> String;
}

#[async_trait]
pub trait Cursor: Send {
    /// A few megabytes at most. `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<Document>>>;
}

/// Turns documents back into the rows of one shape.
pub trait Reading: Form {
    /// The id that [`Form::id`] would have given, where the store takes several forms for the same.
    fn usual_id<'a>(&self, id: &'a [u8], _arena: &'a Arena) -> &'a [u8] {
        id
    }

    /// A value for each column, of whatever type the document has. One that it lacks is `Null`.
    fn row<'a>(&self, body: &'a [u8], arena: &'a Arena) -> Result<&'a [Value<'a>]>;

    /// Takes out of a row what the document `id` cannot tell.
    fn blur<'a>(&mut self, id: &[u8], row: &mut [Value<'a>], arena: &'a Arena) -> Result<()>;
}

struct Collection {
    archive: Box<dyn Archive>,
    target: Target,
}

/// By the tables that they are for.
#[derive(Clone)]
struct Collections(Arc<HashMap<TableName, Arc<Collection>>>);

pub async fn read_back<S: System>(system: &S, named: bool, targets: &[Target]) -> ReadBack {
    let (mut tables, mut collections) = (Vec::new(), HashMap::new());
    for target in targets {
        let opening = async {
            let table = table_of(target)?;
            let chosen = chosen_name(named, target, table);
            let collection = Arc::new(Collection {
                archive: system.archive(&table.name, chosen).await?,
                target: target.clone(),
            });
            collections.insert(table.name.clone(), collection.clone());
            let fields = target.shape.row().map_or(&[][..], |row| row.fields());
            let rows = Table::new("documents", table.name.clone(), fields.to_vec(), Vec::new());
            Ok(Stored {
                wall_clock: None,
                name: collection.archive.name(),
                plan: Plan {
                    envelope: Arc::new(Envelope::new(rows, "".into(), &[])),
                    layout: Layout {
                        parts: 1,
                        estimated_rows: 0,
                        detail: serde_json::Value::Null,
                    },
                },
                columns: (0..fields.len()).collect(),
                ended: None,
                documents: Some(collection),
            })
        };
        tables.push(opening.await);
    }
    let view = Some(Arc::new(Collections(Arc::new(collections))) as _);
    ReadBack { tables, view }
}

impl Documents for Collection {
    fn lens(&self) -> Result<Box<dyn Lens>> {
        let ids = Ids::new(&self.target.shape, false);
        Ok(Box::new(Expectation {
            reading: self.archive.reading(&self.target)?,
            ids: ids.ok_or_else(|| Error::stop("the rows lack their key"))?,
        }))
    }

    fn show(&self, id: &[u8]) -> String {
        self.archive.show(id)
    }
}

struct Expectation {
    reading: Box<dyn Reading>,
    ids: Ids,
}

impl Lens for Expectation {
    fn look<'a>(
        &mut self,
        row: &'a [Value<'a>],
        arena: &'a Arena,
        id: &mut Vec<u8>,
    ) -> Result<&'a [Value<'a>]> {
        if !self.ids.is_keyless() {
            self.ids.write(&mut *self.reading, row, id)?;
        }
        let row = arena.alloc_slice_copy(row);
        self.reading.blur(id, row, arena)?;
        Ok(row)
    }
}

#[async_trait]
impl View for Collections {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl PartReader for Collections {
    async fn read(&mut self, plan: &Plan, _: u64, out: &mut dyn Rows) -> Result<Part> {
        let Collection { archive, target } = &*self.0[&plan.envelope.table().name];
        let (reading, mut cursor) = (archive.reading(target)?, archive.scan().await?);
        let mut arena = Arena::new();
        while let Some(documents) = cursor.next().await? {
            for Document { id, body } in &documents {
                arena.reset();
                let event = Event {
                    op: Op::Read,
                    before: None,
                    after: Some(reading.row(body, &arena)?),
                    position: Position::default(),
                    committed_ms: 0,
                    seen_ms: 0,
                    copied: true,
                    details: &[],
                };
                let record = Record {
                    key: Value::Bytes(reading.usual_id(id, &arena)),
                    ..plan.envelope.record(&event, &arena)
                };
                out.send(&record).await?;
            }
        }
        Ok(Part::Copied)
    }
}
