//! Applies a mask or a column filter to records of any kind.
//!
//! Invariant: no row passes without a verdict on each of its columns. Where the shape does not
//! tell the table, the key or the columns, each record does, and verdicts are kept by those names.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Error, Field, Record, Result, Schema, Shape, Type, Value, part};

use crate::content::{self, Content, Entries, Layout, Named, name_of};
use crate::memo::{Memo, Names};
use crate::rows::{self, Place, Scope, Side};
use crate::stand_in::StandIn;

pub(crate) enum Verdict {
    Keep,
    Remove,
    Cover(StandIn),
}

pub(crate) trait Rule: Send + Sync + 'static {
    fn side(&self) -> Side;

    fn verdict(&self, scope: &Scope, column: &Field) -> Result<Verdict>;

    /// Fails if a part of the rule matches no column of `inputs`.
    fn require_matches(&self, inputs: &[Arc<Shape>]) -> Result<()>;
}

pub(crate) struct Hide(Arc<dyn Rule>);

impl Hide {
    pub fn by(rule: impl Rule) -> Arc<dyn Transform> {
        Arc::new(Self(Arc::new(rule)))
    }
}

impl Transform for Hide {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let Some((place, row)) = self.0.side().rows(input) else {
            return Ok(None);
        };
        if place == Place::BeforeAndAfter && input.value.fields()[part::BEFORE].schema.ty != row.ty
        {
            return Err(Error::bad_record(
                "cannot hide columns in an envelope whose `before` and `after` differ in type",
            ));
        }
        let has_named_key = input.key.as_ref().is_none_or(|key| key.ty != Type::Any);
        if input.table.is_some() && has_named_key && matches!(row.ty, Type::Struct(_)) {
            let columns = Columns::bind(&*self.0, input, &Scope::of(input))?;
            return Ok(columns.map(|columns| Box::new(columns) as _));
        }
        Ok(Some(Box::new(ByRecord {
            rule: self.0.clone(),
            layout: Layout::of(input),
            place,
            has_columns: matches!(row.ty, Type::Struct(_)),
            columns: Memo::default(),
            members: Memo::default(),
        })))
    }

    fn review(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        self.0.require_matches(inputs)?;
        inputs
            .iter()
            .try_for_each(|shape| self.bind(shape).map(drop))
    }
}

/// For rows that are structs.
struct Columns {
    shape: Arc<Shape>,
    place: Place,
    /// The columns that stay, each with what covers it.
    kept: Vec<(usize, Option<StandIn>)>,
}

impl Columns {
    /// `None` if nothing is hidden.
    fn bind(rule: &dyn Rule, input: &Shape, scope: &Scope) -> Result<Option<Self>> {
        let Some((place, row)) = rule.side().rows(input) else {
            return Ok(None);
        };
        let mut kept = Vec::new();
        for (index, column) in row.fields().iter().enumerate() {
            match rule.verdict(scope, column)? {
                Verdict::Keep => kept.push((index, None)),
                Verdict::Cover(stand_in) => kept.push((index, Some(stand_in))),
                Verdict::Remove => {}
            }
        }
        if kept.len() == row.fields().len() && kept.iter().all(|(_, cover)| cover.is_none()) {
            return Ok(None);
        }
        let columns = kept.iter().map(|(index, cover)| {
            let mut column = row.fields()[*index].clone();
            column.masked |= cover.is_some();
            column
        });
        let shape = place.reshape(input, row.with_fields(columns));
        Ok(Some(Self { shape, place, kept }))
    }
}

impl Step for Columns {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let record = Record {
            shape: &self.shape,
            ..record
        };
        next(self.place.rewrite(record, arena, |row| {
            let row = rows::members(row)?;
            let kept = self.kept.iter().map(|(index, cover)| match cover {
                Some(stand_in) => stand_in.cover(row[*index], arena),
                None => Ok(row[*index]),
            });
            Ok(Value::Struct(arena.alloc_slice_try_fill_iter(kept)?))
        })?)
    }
}

struct ByRecord {
    rule: Arc<dyn Rule>,
    layout: Layout,
    place: Place,
    has_columns: bool,
    columns: Memo<Option<Columns>>,
    /// For each member of a document.
    members: Memo<Vec<Verdict>>,
}

impl Step for ByRecord {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let content = self.layout.read(record.value, arena)?;
        let key: Entries = match content::open(record.key, arena)? {
            Value::Map(entries) => entries,
            _ => &[],
        };
        let table = content.table();
        let names = match table {
            Some(table) => Names::new(arena).and(table.parts()),
            None => Names::new(arena).and([record.topic]),
        };
        let names = names.and(key.iter().map(name_of));
        let scope = || {
            let scope = match (&record.shape.table, table) {
                (Some(_), _) => Scope::of(record.shape),
                (None, Some(table)) => Scope::named(record.shape, &table.owned(), false),
                (None, None) => Scope::named(
                    record.shape,
                    &Named::after_topic(record.topic).owned(),
                    true,
                ),
            };
            scope.with_key(key.iter().map(name_of))
        };
        if self.has_columns {
            let bind = || Columns::bind(&*self.rule, record.shape, &scope());
            return self.columns.with(&names, bind, |columns| match columns {
                Some(columns) => columns.apply(record, arena, next),
                None => next(record),
            });
        }

        let hide = |row| self.hide(row, names.clone(), &scope, arena);
        next(match (self.place, content) {
            (Place::Value, Content::Flat(row)) => Record {
                value: hide(row)?,
                ..record
            },
            (Place::Value, Content::Envelope(heading)) if let Value::Map(parts) = heading.whole => {
                let parts = arena.alloc_slice_copy(parts);
                for entry in parts.iter_mut().filter(|[_, value]| !value.is_missing()) {
                    if part::NAMES[..=part::AFTER].contains(&name_of(entry)) {
                        entry[1] = hide(entry[1])?;
                    }
                }
                Record {
                    value: Value::Map(parts),
                    ..record
                }
            }
            _ => self.place.rewrite(record, arena, hide)?,
        })
    }
}

impl ByRecord {
    /// Goes by the top-level members of a document.
    fn hide<'a>(
        &self,
        document: Value<'a>,
        names: Names<'a>,
        scope: &dyn Fn() -> Scope,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let Value::Map(entries) = content::open(document, arena)? else {
            return Err(
                Error::bad_record("cannot hide fields in a record that has none")
                    .help("apply masks and column filters only to records that have fields"),
            );
        };
        let judge = || {
            let scope = scope();
            let field = |entry| Field::new(name_of(entry), Schema::optional(Type::Any));
            let verdicts = entries
                .iter()
                .map(|entry| self.rule.verdict(&scope, &field(entry)));
            verdicts.collect()
        };
        let names = names.and(entries.iter().map(name_of));
        self.members.with(&names, judge, |verdicts| {
            let mut kept = ArenaVec::with_capacity_in(entries.len(), arena);
            for (&[name, value], verdict) in entries.iter().zip(verdicts) {
                match verdict {
                    Verdict::Keep => kept.push([name, value]),
                    Verdict::Cover(stand_in) => kept.push([name, stand_in.cover(value, arena)?]),
                    Verdict::Remove => {}
                }
            }
            Ok(Value::Map(kept.into_bump_slice()))
        })
    }
}
