//! Makes changes safe for a log that is compacted by key: a key that ceases to exist gets a
//! tombstone. It comes first in the chain, so that later transforms see what the sink will.

use std::sync::Arc;

use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Op, Origin, Record, Result, Shape, Table, Value, part};

pub(crate) struct Tombstones;

impl Transform for Tombstones {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let table = input
            .table
            .clone()
            .filter(|table| !table.key.is_empty() && input.row().is_some());
        Ok(table.map(|table| Box::new(Keyed(table)) as _))
    }
}

struct Keyed(Arc<Table>);

impl Step for Keyed {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let delete = |next: Next<'_>, record: Record<'_>| {
            next(record)?;
            next(Record {
                value: Value::Null,
                ..record
            })
        };
        match record.value.members() {
            Some(_) if record.origin.op == Some(Op::Delete) => delete(next, record),
            Some(envelope) if record.origin.moved => {
                let half = |op: Op, without: usize| {
                    let envelope = arena.alloc_slice_copy(envelope);
                    envelope[part::OP] = Value::Text(op.as_str());
                    envelope[without] = Value::Null;
                    let origin = Origin {
                        op: Some(op),
                        moved: false,
                        split: true,
                        ..record.origin
                    };
                    Record {
                        value: Value::Struct(envelope),
                        origin,
                        ..record
                    }
                };
                let old_key = self.0.key_of(envelope[part::BEFORE].members(), arena);
                delete(
                    next,
                    Record {
                        key: old_key,
                        ..half(Op::Delete, part::AFTER)
                    },
                )?;
                next(half(Op::Create, part::BEFORE))
            }
            _ => next(record),
        }
    }
}
