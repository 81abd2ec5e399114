//! The outbox EventRouter: each row inserted into an outbox table becomes one event.
//!
//! The pipeline supplies the guarantees. Only committed rows reach it, in commit order, and the key
//! keeps an aggregate's events in one partition. [`Purpose::Publishes`] keeps the runtime from
//! copying the table a second time.

use std::sync::{Arc, Once};

use rowtide_model::settings::{Reader, Setting};
use rowtide_model::transform::{Next, Purpose, Step, Transform};
use rowtide_model::{
    Arena, Error, Field, Op, Record, Result, Schema, Shape, Type, Value, choice, settings,
};

use super::payload::{Empties, Expansion, Nulls, Payload};
use crate::content::{self, Content, Layout};
use crate::fields::{append, rebuilt, self_described, with_headers};
use crate::java_regex::{JavaRegex, Renaming};
use crate::memo::{Memo, Names};
use crate::moment::{self, MILLI};
use crate::named::{Given, Trimmed};
use crate::path::{Path, Pick};
use crate::steps::Bound;

const PAYLOAD: &str = "payload";
/// In a topic of Debezium's, it marks the create that is half of a change of key.
pub const OLD_KEY: &str = "__debezium.oldkey";

settings! {
    pub(crate) struct Config {
        /// The column for the header `id`.
        "table.field.event.id" id: Trimmed = "id",
        /// The column for the key.
        "table.field.event.key" key: Trimmed = "aggregateid",
        /// The column for the value.
        "table.field.event.payload" payload: Trimmed = "payload",
        /// A column for the record's time. Empty means the envelope's `ts_ms`.
        "table.field.event.timestamp" time: Option<Trimmed> = "",
        /// A column for the version of the value's schema, where the value has further columns.
        "table.field.event.schema.version" version: Option<Trimmed> = "",
        /// Further columns, each as `column:place` or `column:place:name`. The place is `header`,
        /// `partition`, or `envelope`, which makes the value a struct with `payload` and them.
        "table.fields.additional.placement" extras: Vec<Extra> = "",
        /// Whether such a column that the table lacks is an `error`, or something to `ignore`.
        "table.field.additional.missing" missing: Missing = "error",
        /// An update is no event. It is logged, with `warn` or `error`, or is `fatal`.
        "table.op.invalid.behavior" updates: Updates = "warn",
        /// Whether a payload of JSON text becomes the object or array that it spells.
        "table.expand.json.payload" expands: bool = "false",
        /// A null member of such a payload stays, as `optional_bytes`; `ignore` removes it.
        "table.json.payload.null.behavior" nulls: Nulls = "optional_bytes",
        /// An empty array in it stays, as one of `optional_string`; `ignore` removes it.
        "table.json.payload.empty.array.behavior" empties: Empties = "optional_string",
        /// The column that chooses the topic.
        "route.by.field" route: Trimmed = "aggregatetype",
        /// A regular expression for that column. A value that it does not match is itself the topic.
        "route.topic.regex" regex: JavaRegex = "(?<routedByValue>.*)",
        /// The topic, with `$1` or `${name}` for a group.
        "route.topic.replacement" topic: Trimmed = "outbox.event.${routedByValue}",
        /// Whether a blank payload makes a tombstone.
        "route.tombstone.on.empty.payload" blank_deletes: bool = "false",
    }
}

choice! {
    pub(crate) enum Missing {
        Error = "error",
        Ignore = "ignore",
    }
}

choice! {
    pub(crate) enum Updates {
        Warn = "warn",
        Error = "error",
        Fatal = "fatal",
    }
}

choice! {
    enum Placement {
        Header = "header",
        Envelope = "envelope",
        Partition = "partition",
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Extra {
    column: String,
    placement: Placement,
    name: String,
}

impl Setting for Extra {
    fn parse(text: &str) -> Result<Self, String> {
        let (column, placement, name) = match Vec::from_iter(text.split(':').map(str::trim))[..] {
            [column, placement] => (column, placement, column),
            [column, placement, name] => (column, placement, name),
            _ => {
                return Err(format!(
                    "`{text}` is not like type:header or type:header:name"
                ));
            }
        };
        Ok(Self {
            column: column.to_owned(),
            placement: Placement::parse(placement)?,
            name: name.to_owned(),
        })
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, _: &mut Given) -> Arc<dyn Transform> {
    let config = Config::read(reader);
    // Debezium does nothing with the first, nor with the others unless it has OpenTelemetry.
    reader.take("table.field.event.type");
    reader.take_prefixed("tracing.");
    let replacement = ("route.topic.replacement", &*config.topic);
    let topics = Renaming::new(Some(config.regex.clone()), replacement, reader);
    Arc::new(Router { config, topics })
}

struct Router {
    config: Config,
    topics: Renaming,
}

fn lacks(column: &str) -> Error {
    Error::bad_record(format!("the outbox router finds no column `{column}`")).help(
        "name the table's own columns in its settings; if this is not the outbox, give the router \
         a TopicNameMatches predicate",
    )
}

impl Transform for Router {
    fn bind(&self, input: &Arc<Shape>) -> Bound {
        let (config, layout) = (&self.config, Layout::of(input));
        if matches!(layout, Layout::Flat) {
            return Ok(None);
        }
        let row = input.row().unwrap_or(&input.value);
        let find = |column: &str| Path::of(&[column]).find(row).ok_or_else(|| lacks(column));
        let mut extras = Vec::new();
        for extra in &config.extras {
            match find(&extra.column) {
                Err(_) if config.missing == Missing::Ignore => {}
                found => extras.push((extra.clone(), found?)),
            }
        }
        Ok(Some(Box::new(Events {
            payload: find(&config.payload)?,
            id: find(&config.id)?,
            key: find(&config.key)?,
            route: find(&config.route)?,
            time: config.time.as_deref().map(find).transpose()?,
            version: config.version.as_deref().map(find).transpose()?,
            seen: Path::of(&["ts_ms"]).find(&input.value),
            expansion: config.expands.then_some(Expansion {
                nulls: config.nulls,
                empties: config.empties,
            }),
            wraps: (config.extras.iter()).any(|it| it.placement == Placement::Envelope),
            row: row.clone(),
            config: config.clone(),
            topics: self.topics.clone(),
            routes: Memo::default(),
            told_of_update: Once::new(),
            layout,
            extras,
        })))
    }

    fn purpose(&self) -> Purpose {
        Purpose::Publishes
    }
}

struct Events {
    config: Config,
    topics: Renaming,
    layout: Layout,
    row: Schema,
    id: Pick,
    key: Pick,
    payload: Pick,
    route: Pick,
    time: Option<Pick>,
    version: Option<Pick>,
    /// The envelope's own time.
    seen: Option<Pick>,
    extras: Vec<(Extra, Pick)>,
    expansion: Option<Expansion>,
    /// Whether the value has more than the payload.
    wraps: bool,
    routes: Memo<(String, Arc<Shape>)>,
    told_of_update: Once,
}

/// What decides an event's topic and shape.
struct Kind<'a> {
    route: &'a str,
    version: Option<i32>,
    expanded: Option<Payload<'a>>,
}

impl Step for Events {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let change = match self.layout.read(record.value, arena)? {
            Content::Tombstone => return Ok(()),
            Content::Flat(_) => return next(record),
            Content::Envelope(change) => change,
        };
        match change.op {
            // Clearing the outbox takes no event back.
            Some(Op::Delete | Op::Truncate) => Ok(()),
            Some(Op::Update) => self.update(&record),
            Some(Op::Create) if is_half_of_update(&record) => self.update(&record),
            _ if record.origin.trial => {
                let (route, version, expanded) = ("", None, None);
                let shape = &self.shape(
                    &Kind {
                        route,
                        version,
                        expanded,
                    },
                    record.shape,
                )?;
                let value = self.value(Value::Absent, change.after, &record, arena)?;
                next(Record {
                    shape,
                    topic: "",
                    key: Value::Absent,
                    value,
                    ..record
                })
            }
            _ => {
                let row = content::open(change.after, arena)?;
                let time = self.time(row, change.whole, arena)?.or(record.time);
                self.publish(Record { time, ..record }, row, arena, next)
            }
        }
    }
}

fn is_half_of_update(record: &Record<'_>) -> bool {
    record.origin.split || record.headers.iter().any(|(name, _)| *name == OLD_KEY)
}

impl Events {
    fn update(&self, record: &Record<'_>) -> Result<()> {
        let problem = || format!("a row of the outbox {} was updated", record.topic);
        match self.config.updates {
            _ if record.origin.trial => {}
            Updates::Fatal => {
                return Err(Error::bad_record(problem())
                    .help("only insert into it, or set table.op.invalid.behavior=warn"));
            }
            Updates::Error => tracing::error!("{}, which makes no event", problem()),
            Updates::Warn => (self.told_of_update)
                .call_once(|| tracing::warn!("{}; updates make no events", problem())),
        }
        Ok(())
    }

    /// A document may lack any column, and only the record tells.
    #[inline]
    fn get<'a>(&self, column: &'a Pick, row: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        match column.get(row, arena)? {
            Value::Absent => Err(lacks(&column.field.name)),
            value => Ok(value),
        }
    }

    fn extra<'a>(&self, column: &'a Pick, row: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
        match self.config.missing {
            Missing::Error => self.get(column, row, arena),
            Missing::Ignore => column.get(row, arena),
        }
    }

    fn placed(&self, placement: Placement) -> impl Iterator<Item = (&str, &Pick)> {
        let extras = self.extras.iter();
        let placed = extras.filter(move |(extra, _)| extra.placement == placement);
        placed.map(|(extra, column)| (&*extra.name, column))
    }

    fn time(&self, row: Value<'_>, envelope: Value<'_>, arena: &Arena) -> Result<Option<i64>> {
        if let Some(column) = &self.time
            && let value = self.get(column, row, arena)?
            && value != Value::Null
        {
            let nanos = moment::nanos(value, moment::unit_of(&column.field.schema));
            let millis = nanos.and_then(|nanos| nanos.div_euclid(MILLI).try_into().ok());
            return millis.map(Some).ok_or_else(|| unfit(column, "a timestamp"));
        }
        let seen = self.seen.as_ref().map(|it| it.get(envelope, arena));
        Ok(match seen.transpose()? {
            Some(Value::Int(millis)) => Some(millis),
            _ => None,
        })
    }

    fn number(&self, column: &Pick, row: Value<'_>, arena: &Arena) -> Result<Option<i32>> {
        match self.extra(column, row, arena)? {
            Value::Null | Value::Absent => Ok(None),
            Value::Int(number) if let Ok(number) = number.try_into() => Ok(Some(number)),
            _ => Err(unfit(column, "an integer of 32 bits")),
        }
    }

    fn shape(&self, kind: &Kind<'_>, input: &Shape) -> Result<Arc<Shape>> {
        let is_document = self.row.ty == Type::Any;
        let mut value = match &kind.expanded {
            Some(expanded) if !is_document => expanded.schema(&self.config.payload),
            _ => self.payload.field.schema.clone(),
        };
        if self.wraps && !is_document {
            let more = self
                .placed(Placement::Envelope)
                .map(|(name, column)| Field {
                    name: name.into(),
                    ..column.field.clone()
                });
            let fields = [Field::new(PAYLOAD, value)].into_iter().chain(more);
            let name = match self.row.name.as_deref().map(|it| (it, it.rsplit_once('.'))) {
                Some((_, Some((space, last)))) => format!("{space}.{}.{last}", kind.route),
                Some((name, None)) => format!("{}.{name}", kind.route),
                None => kind.route.to_owned(),
            };
            value = rebuilt(&Schema::structure(name, []), fields.collect())?;
            if kind.version.is_some() {
                value = value.noting(|notes| notes.version = kind.version);
            }
        }
        Ok(Arc::new(Shape {
            key: Some(self.key.field.schema.clone()),
            value,
            table: input.table.clone(),
        }))
    }

    fn value<'a>(
        &'a self,
        payload: Value<'a>,
        row: Value<'a>,
        record: &Record<'_>,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        if !self.wraps {
            return Ok(payload);
        }
        let mut value = match self.row.ty {
            Type::Any => Value::Map(arena.alloc([[Value::Text(PAYLOAD), payload]])),
            _ => Value::Struct(arena.alloc([payload])),
        };
        for (name, column) in self.placed(Placement::Envelope) {
            let found = match record.origin.trial {
                true => Value::Absent,
                false => self.extra(column, row, arena)?,
            };
            value = append(value, [Ok((name, found))].into_iter(), arena)?;
        }
        Ok(value)
    }

    fn publish(
        &self,
        record: Record<'_>,
        row: Value<'_>,
        arena: &Arena,
        next: Next<'_>,
    ) -> Result<()> {
        let route = match self.get(&self.route, row, arena)? {
            Value::Text(route) if !route.is_empty() => route,
            _ => return Err(unfit(&self.route, "some text")),
        };
        let payload = self.get(&self.payload, row, arena)?;
        let version = self.version.as_ref().filter(|_| self.wraps);
        let kind = Kind {
            route,
            version: version
                .map(|it| self.number(it, row, arena))
                .transpose()?
                .flatten(),
            expanded: self.expansion.and_then(|it| it.expand(payload, arena)),
        };
        let value = match payload {
            Value::Null if self.config.blank_deletes => Value::Null,
            Value::Text(text) if self.config.blank_deletes && text.trim().is_empty() => Value::Null,
            _ => {
                let is_typed = self.row.ty != Type::Any;
                let expanded = kind.expanded.as_ref().map(|it| it.value(is_typed, arena));
                self.value(expanded.unwrap_or(payload), row, &record, arena)?
            }
        };

        let id = self
            .get(&self.id, row, arena)
            .map(|id| ("id", id, &self.id));
        let more = (self.placed(Placement::Header))
            .map(|(name, column)| Ok((name, self.extra(column, row, arena)?, column)));
        let more = [id].into_iter().chain(more);
        let more = more
            .filter(|it| !matches!(it, Ok((_, Value::Absent, _))))
            .map(|found| {
                found
                    .map(|(name, value, it)| (name, self_described(&it.field.schema, value, arena)))
            });
        let partition = self.placed(Placement::Partition).last();
        let event = Record {
            key: self.get(&self.key, row, arena)?,
            headers: with_headers(record.headers, more, arena)?,
            partition: partition
                .map(|it| self.number(it.1, row, arena))
                .transpose()?
                .flatten(),
            value,
            ..record
        };

        let version = kind.version.map(|it| bumpalo::format!(in arena, "{}", it));
        let mut names = Names::new(arena).and([route]).and(version.as_deref());
        if let Some(expanded) = &kind.expanded {
            names = expanded.sign(names);
        }
        let plan = || {
            let topic = self.topics.apply(route).unwrap_or_else(|| route.to_owned());
            Ok((topic, self.shape(&kind, record.shape)?))
        };
        (self.routes).with(&names, plan, |(topic, shape)| {
            next(Record {
                topic,
                shape,
                ..event
            })
        })
    }
}

fn unfit(column: &Pick, wanted: &str) -> Error {
    let name = &column.field.name;
    Error::bad_record(format!("the outbox router needs {wanted} in `{name}`"))
        .help("correct what the application writes there, or name another column")
}
