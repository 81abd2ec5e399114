//! Applies a rule for single columns, such as a mask, a filter or a cast, to records of any kind.
//!
//! Invariant: no row passes without a verdict on each of its columns. Where the shape does not
//! tell the table, the key or the columns, each record does, and verdicts are kept by those names.

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{
    Arena, Context, Error, Field, Name, Record, Result, Schema, Shape, Type, Value, part,
};
use rowtide_schemas::json;

use crate::content::{self, Content, Entries, Heading, Layout, Named, member, name_of};
use crate::fields::{has_no_fields, refuse_repeats};
use crate::lines::Lines;
use crate::memo::{Memo, Names};
use crate::rows::{self, Place, Scope, Side};

pub(crate) enum Verdict {
    Keep,
    Remove,
    Rename(Name),
    /// The column gets this schema, and other values.
    Change(Schema, Box<dyn Convert>),
}

pub(crate) trait Convert: Send + Sync {
    /// It is given null and absent values too.
    fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>>;
}

pub(crate) trait Rule: Send + Sync + 'static {
    fn side(&self) -> Side;

    /// A document's member comes as a column of the type `Any`.
    fn verdict(&self, scope: &Scope, column: &Field) -> Result<Verdict>;

    /// The fields that the settings name. If one is a member of an envelope, such as `source`, the
    /// rule is for the envelope itself, as in Kafka Connect, and not for its rows.
    fn names(&self) -> &[String] {
        &[]
    }

    /// Whether the schema of a whole key or value stays optional.
    fn keeps_optional(&self) -> bool {
        true
    }

    /// Whether, in text that is JSON, it is for the members of nested objects too.
    fn searches_text(&self) -> bool {
        false
    }

    /// Objects if a part of the rule matches no column of `inputs`.
    fn review(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        for name in self.names() {
            let is_member = |shape: &Arc<Shape>| shape.value.position(name).is_some();
            let found = (self.side()).require_match(inputs, "the field", name, |it| it == name);
            if let (Err(error), false) = (found, inputs.iter().any(is_member)) {
                tracing::warn!("a transform does nothing, since {error}");
            }
        }
        Ok(())
    }
}

pub(crate) struct PerColumn(Arc<dyn Rule>);

impl PerColumn {
    pub fn by(rule: impl Rule) -> Arc<dyn Transform> {
        Arc::new(Self(Arc::new(rule)))
    }
}

/// Whether `rule` is for an envelope's own members. It would then pass a named column by.
fn is_for_members(
    rule: &dyn Rule,
    is_member: impl Fn(&str) -> bool,
    is_column: impl Fn(&str) -> bool,
) -> Result<bool> {
    let Some(member) = rule.names().iter().find(|name| is_member(name)) else {
        return Ok(false);
    };
    let mut others = rule.names().iter().filter(|name| !is_member(name));
    match others.find(|name| is_column(name.rsplit('.').next().unwrap_or(name))) {
        None => Ok(true),
        Some(column) => Err(Error::usage(format!(
            "a transform names both the envelope's `{member}` and the column `{column}`"
        ))
        .help(format!(
            "give each a transform of its own; for a column of that name, write TABLE.{member}"
        ))),
    }
}

fn rows_for<'s>(rule: &dyn Rule, shape: &'s Shape) -> Result<Option<(Place, &'s Schema)>> {
    let Some(row) = shape.row().filter(|_| rule.side() == Side::Value) else {
        return Ok(rule.side().rows(shape));
    };
    let is_member = |name: &str| shape.value.position(name).is_some();
    match is_for_members(rule, is_member, |name| row.position(name).is_some())? {
        true => Ok(rule.side().whole(shape)),
        false => Ok(rule.side().rows(shape)),
    }
}

impl Transform for PerColumn {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let Some((place, row)) = rows_for(&*self.0, input)? else {
            return Ok(None);
        };
        if place == Place::BeforeAndAfter && !content::has_like_rows(input) {
            return Err(content::unlike_rows());
        }
        // A map's schema cannot give one entry another type.
        if matches!(row.ty, Type::Map(_)) && !self.0.names().is_empty() {
            return Err(has_no_fields());
        }
        let has_named_key = input.key.as_ref().is_none_or(|key| key.ty != Type::Any);
        if input.table.is_some() && has_named_key && matches!(row.ty, Type::Struct(_)) {
            let columns = Columns::bind(&*self.0, input, &Scope::of(input))?;
            return Ok(columns.map(|columns| Box::new(columns) as _));
        }
        let is_line = place == Place::Value && matches!(row.ty, Type::Text | Type::Json);
        let step = ByRecord {
            rule: self.0.clone(),
            layout: match is_line {
                true => Layout::Document,
                false => Layout::of(input),
            },
            place,
            descends: is_line && self.0.searches_text(),
            has_columns: matches!(row.ty, Type::Struct(_)),
            spares_asides: input.is_aside() && self.0.names().is_empty(),
            columns: Memo::default(),
            members: Memo::default(),
        };
        Ok(Some(match is_line {
            true => Box::new(Lines::new(step)),
            false => Box::new(step),
        }))
    }

    fn review(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        self.0.review(inputs)?;
        inputs
            .iter()
            .try_for_each(|shape| self.bind(shape).map(drop))
    }
}

/// For rows that are structs.
struct Columns {
    shape: Arc<Shape>,
    place: Place,
    /// The places of the columns that stay, unless all do.
    kept: Option<Vec<usize>>,
    changed: Vec<Changed>,
}

struct Changed {
    /// Among the columns that stay.
    place: usize,
    name: Name,
    convert: Box<dyn Convert>,
}

impl Columns {
    /// `None` if nothing changes.
    fn bind(rule: &dyn Rule, input: &Shape, scope: &Scope) -> Result<Option<Self>> {
        let Some((place, row)) = rows_for(rule, input)? else {
            return Ok(None);
        };
        let (mut columns, mut kept, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in row.fields().iter().enumerate() {
            let mut column = column.clone();
            match rule.verdict(scope, &column)? {
                Verdict::Keep => {}
                Verdict::Remove => continue,
                Verdict::Rename(name) => {
                    // A sink would follow a former name, which it has never known.
                    column.possible_names.append(&mut column.former_names);
                    column.name = name;
                }
                Verdict::Change(schema, convert) => {
                    (column.schema, column.masked) = (schema, true);
                    changed.push(Changed {
                        place: kept.len(),
                        name: column.name.clone(),
                        convert,
                    });
                }
            }
            kept.push(index);
            columns.push(column);
        }
        refuse_repeats(&mut Vec::from_iter(columns.iter().map(|it| &*it.name)))?;
        let mut schema = row.with_fields(columns);
        schema.optional &= rule.keeps_optional() || place == Place::BeforeAndAfter;
        Ok((schema != *row || !changed.is_empty()).then(|| Self {
            shape: place.reshape(input, schema),
            place,
            kept: (kept.len() < row.fields().len()).then_some(kept),
            changed,
        }))
    }
}

impl Step for Columns {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let shape = &self.shape;
        // Names are in the shape alone.
        if self.kept.is_none() && self.changed.is_empty() {
            return next(Record { shape, ..record });
        }
        next(self.place.rewrite(record, shape, arena, |row| {
            let row = rows::members(row)?;
            let kept = match &self.kept {
                Some(kept) => arena.alloc_slice_fill_iter(kept.iter().map(|index| row[*index])),
                None => arena.alloc_slice_copy(row),
            };
            for column in &self.changed {
                let value = column.convert.apply(kept[column.place], arena);
                kept[column.place] = value.during(|| format!("in `{}`", column.name))?;
            }
            Ok(Value::Struct(kept))
        })?)
    }
}

struct ByRecord {
    rule: Arc<dyn Rule>,
    layout: Layout,
    place: Place,
    descends: bool,
    has_columns: bool,
    /// A filter or a mask is about columns, and a transaction's `status` is none.
    spares_asides: bool,
    columns: Memo<Option<Columns>>,
    /// For each member of a document.
    members: Memo<Vec<Verdict>>,
}

impl Step for ByRecord {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        if self.spares_asides && record.origin.aside {
            return next(record);
        }
        let content = self.layout.read(record.value, arena)?;
        let key: Entries = match content::open(record.key, arena)? {
            Value::Map(entries) => entries,
            Value::Text(text)
                if self.descends
                    && let Ok(Value::Map(entries)) = json::open(text.as_bytes(), arena) =>
            {
                entries
            }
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

        let change = |row| self.change(row, &names, &scope, arena, 0);
        let is_meant = |heading: &Heading<'_>| {
            let has = |document, name: &str| member(document, name) != Value::Absent;
            let is_column = |name: &str| {
                let mut rows = [heading.before, heading.after].into_iter();
                rows.any(|row| content::open(row, arena).is_ok_and(|row| has(row, name)))
            };
            is_for_members(&*self.rule, |name| has(heading.whole, name), is_column)
        };
        next(match (self.place, content) {
            (Place::Value, Content::Flat(row)) => Record {
                value: change(row)?,
                ..record
            },
            (Place::Value, Content::Envelope(heading)) if is_meant(&heading)? => Record {
                value: change(heading.whole)?,
                ..record
            },
            (Place::Value, Content::Envelope(heading)) if let Value::Map(parts) = heading.whole => {
                let parts = arena.alloc_slice_copy(parts);
                for entry in parts.iter_mut().filter(|[_, value]| !value.is_missing()) {
                    if part::NAMES[..=part::AFTER].contains(&name_of(entry)) {
                        entry[1] = change(entry[1])?;
                    }
                }
                Record {
                    value: Value::Map(parts),
                    ..record
                }
            }
            _ => self.place.rewrite(record, record.shape, arena, change)?,
        })
    }
}

impl ByRecord {
    /// Goes by the members of a document.
    fn change<'a>(
        &self,
        document: Value<'a>,
        names: &Names<'a>,
        scope: &dyn Fn() -> Scope,
        arena: &'a Arena,
        depth: usize,
    ) -> Result<Value<'a>> {
        let Value::Map(entries) = content::open(document, arena)? else {
            return Err(has_no_fields());
        };
        let judge = || {
            let scope = scope();
            let field = |entry| {
                let mut field = Field::new(name_of(entry), Schema::optional(Type::Any));
                // MongoDB reports an update inside an object under its path.
                if self.descends && name_of(entry).contains('.') {
                    (field.possible_names).extend(name_of(entry).split('.').map(Into::into));
                }
                field
            };
            let verdicts = entries
                .iter()
                .map(|entry| self.rule.verdict(&scope, &field(entry)));
            let verdicts: Vec<_> = verdicts.collect::<Result<_>>()?;
            if verdicts.iter().any(|it| matches!(it, Verdict::Rename(_))) {
                let names = (entries.iter().zip(&verdicts)).filter_map(|(entry, it)| match it {
                    Verdict::Remove => None,
                    Verdict::Rename(name) => Some(&**name),
                    Verdict::Keep | Verdict::Change(..) => Some(name_of(entry)),
                });
                refuse_repeats(&mut Vec::from_iter(names))?;
            }
            Ok(verdicts)
        };
        let with_members = names.clone().and(entries.iter().map(name_of));
        self.members.with(&with_members, judge, |verdicts| {
            let mut kept = ArenaVec::with_capacity_in(entries.len(), arena);
            for (entry @ &[name, value], verdict) in entries.iter().zip(verdicts) {
                match verdict {
                    Verdict::Keep if self.descends => {
                        kept.push([name, self.descend(value, names, scope, arena, depth + 1)?]);
                    }
                    Verdict::Keep => kept.push([name, value]),
                    Verdict::Rename(name) => kept.push([Value::Text(arena.alloc_str(name)), value]),
                    Verdict::Change(_, convert) => {
                        let value = convert.apply(value, arena);
                        kept.push([name, value.during(|| format!("in `{}`", name_of(entry)))?]);
                    }
                    Verdict::Remove => {}
                }
            }
            Ok(Value::Map(kept.into_bump_slice()))
        })
    }

    /// Changes each object that `value` is, or has among its items.
    fn descend<'a>(
        &self,
        value: Value<'a>,
        names: &Names<'a>,
        scope: &dyn Fn() -> Scope,
        arena: &'a Arena,
        depth: usize,
    ) -> Result<Value<'a>> {
        match content::open(value, arena)? {
            Value::Map(_) | Value::List(_) if depth == json::MAX_DEPTH => Err(json::too_deep()),
            object @ Value::Map(_) => self.change(object, names, scope, arena, depth),
            Value::List(items) => {
                let item = |it: &Value<'a>| self.descend(*it, names, scope, arena, depth + 1);
                let items = arena.alloc_slice_try_fill_iter(items.iter().map(item))?;
                Ok(Value::List(items))
            }
            _ => Ok(value),
        }
    }
}
