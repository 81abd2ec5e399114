//! Keeps every version of a row: a change ends the present version and adds the next.
//!
//! A change's old row holds what finds the present version, and the time at which that ends.
//! Versions that begin and end within one stretch are inserted with their end in place.

use rowtide_model::{Arena, Op, Value};
use rustc_hash::FxHashMap;

use super::Bound;
use super::frame::{Change, Kind, joined, key_of};
use super::script::{Batches, Script, Shortfall, batch};
use crate::dialect::{Action, Batch, Form, Pair, Row};

/// What a history adds to the new row of a change, and to the old one.
#[inline]
pub fn history_values(op: Op, committed_ms: i64, order: i64) -> [[Value<'static>; 4]; 2] {
    let committed = Value::Instant(committed_ms.saturating_mul(1000));
    let valid_to = if op == Op::Delete {
        committed
    } else {
        Value::Null
    };
    [
        [
            committed,
            Value::Text(op.as_str()),
            Value::Int(order),
            valid_to,
        ],
        [Value::Absent, Value::Absent, Value::Absent, committed],
    ]
}

pub fn append<'a>(
    table: &'a Bound,
    changes: &[Change<'a>],
    arena: &'a Arena,
    script: &mut Script<'a>,
) {
    let Some(first) = changes.first() else { return };
    let form = first.head.form;
    let mut stretch = Stretch::new(table, form, arena);
    for change in changes {
        let old = Pair {
            find: change.old,
            set: change.old,
        };
        if change.head.kind == Kind::Truncate {
            stretch.end(script);
            let all = Batch {
                find: Vec::new(),
                keyed: true,
                ..batch(table, form, Action::Update, old)
            };
            script.add(table, all, Shortfall::Harmless);
        } else if change.head.partial && stretch.present(change.old).is_none() {
            // Only the table has the absent values.
            if [change.old, change.new]
                .iter()
                .any(|row| stretch.open.contains_key(stretch.key(*row)))
            {
                stretch.end(script);
            }
            script.add(
                table,
                batch(table, form, Action::Update, old),
                Shortfall::Harmless,
            );
            let next = batch(
                table,
                form,
                Action::Continue,
                Pair {
                    set: change.new,
                    ..old
                },
            );
            script.add(table, next, Shortfall::of_partial(change));
        } else {
            stretch.add(*change);
        }
    }
    stretch.end(script);
}

struct Stretch<'a> {
    table: &'a Bound,
    form: Form,
    arena: &'a Arena,
    /// The key's columns, or all of a keyless table's.
    identity: Vec<usize>,
    endings: Vec<Row<'a>>,
    versions: Vec<Change<'a>>,
    /// For each key that has changed, its places in `versions` that have not ended.
    open: FxHashMap<&'a [u8], Vec<usize>>,
}

impl<'a> Stretch<'a> {
    fn new(table: &'a Bound, form: Form, arena: &'a Arena) -> Self {
        let identity = match table.key.is_empty() {
            true => (0..table.data_columns().len()).collect(),
            false => table.key.clone(),
        };
        Self {
            table,
            form,
            arena,
            identity,
            endings: Vec::new(),
            versions: Vec::new(),
            open: FxHashMap::default(),
        }
    }

    fn key(&self, row: Row<'a>) -> &'a [u8] {
        key_of(row, &self.identity, self.arena)
    }

    fn present(&self, row: Row<'a>) -> Option<usize> {
        self.open.get(self.key(row))?.last().copied()
    }

    fn add(&mut self, mut change: Change<'a>) {
        if self.table.loading {
            return self.versions.push(change);
        }
        let keyed = !self.table.key.is_empty();
        if keyed || change.head.kind != Kind::Insert {
            let key = self.key(change.old);
            let is_first = !self.open.contains_key(key);
            match self.open.entry(key).or_default().pop() {
                Some(place) => {
                    let earlier = &mut self.versions[place];
                    if change.head.partial {
                        change = change.over(earlier, self.arena);
                    }
                    let kept = earlier
                        .new
                        .framed()
                        .take(self.table.layout.columns.len() - 1);
                    earlier.new = Row(joined(kept.chain(change.old.framed().last()), self.arena));
                }
                None if is_first || !keyed => self.endings.push(change.old),
                None => {}
            }
        }
        if change.head.kind != Kind::Delete {
            let key = self.key(change.new);
            self.open.entry(key).or_default().push(self.versions.len());
        }
        self.versions.push(change);
    }

    fn end(&mut self, script: &mut Script<'a>) {
        let (mut endings, mut versions) = (
            Batches::new(self.table, self.form),
            Batches::new(self.table, self.form),
        );
        for row in self.endings.drain(..) {
            endings.add(
                Action::Update,
                Shortfall::Harmless,
                row,
                self.table.key.is_empty(),
            );
        }
        for change in self.versions.drain(..) {
            versions.add(
                Action::Insert,
                Shortfall::Harmless,
                change.new,
                change.head.holes,
            );
        }
        self.open.clear();
        endings.end(script);
        versions.end(script);
    }
}
