//! `publish.full.document.only`: takes the envelope off, after every other transform.

use std::sync::Arc;

use rowtide_client_mongodb::bson;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Op, Record, Result, Shape, Value, part};

pub(crate) struct DocumentOnly;

impl Transform for DocumentOnly {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let Some(row) = input.row() else {
            return Ok(None);
        };
        let is_whole =
            |&place: &usize| row.fields()[place].schema.native.as_deref() == Some(bson::CODEC.name);
        // A row whose fields have become columns is the document itself.
        let column = row.position("document").filter(is_whole);
        let mut value = column
            .map_or(row, |place| &row.fields()[place].schema)
            .clone();
        value.optional = false;
        let shape = Arc::new(Shape {
            value,
            ..Shape::clone(input)
        });
        Ok(Some(Box::new(Unwrap { shape, column })))
    }
}

struct Unwrap {
    shape: Arc<Shape>,
    column: Option<usize>,
}

impl Step for Unwrap {
    fn apply(&self, record: Record<'_>, _: &Arena, next: Next<'_>) -> Result<()> {
        let after = record.value.members().map(|envelope| envelope[part::AFTER]);
        let value = match (after, self.column) {
            // A tombstone, which follows each delete in a keyed log.
            (None, _) => Value::Null,
            (Some(Value::Struct(row)), Some(column)) => row[column],
            (Some(row @ Value::Struct(_)), None) => row,
            _ if record.origin.op == Some(Op::Truncate) => {
                tracing::warn!(
                    "{} keeps documents that may be gone from its collection, \
                     since under publish.full.document.only no record can say so",
                    record.topic
                );
                return Ok(());
            }
            _ => return Ok(()),
        };
        next(Record {
            shape: &self.shape,
            value,
            ..record
        })
    }
}
