//! ExtractNewRecordState: a change becomes its new row.
//!
//! Invariant: unless the settings ask for that, nothing that removes a row is dropped in silence.
//! What a flat record cannot say is refused.

use std::sync::Arc;

use rowtide_model::settings::{Reader, Setting};
use rowtide_model::transform::{Next, Purpose, Step, Transform};
use rowtide_model::{
    Arena, Error, Field, Header, Literal, Op, Origin, Record, Result, Schema, Shape, Type, Value,
    choice, part, settings,
};

use crate::connect::defaults::{defaults_of, fill};
use crate::content::{self, Content, Heading, Layout};
use crate::fields::{append, lacks, self_described, widen, with_headers};
use crate::named::{Given, Trimmed};
use crate::path::{Path, Pick};
use crate::rows::{self, Place};
use crate::steps::Bound;
use crate::tombstones::Deletes;

const NAME: &str = "ExtractNewRecordState";
const DELETED: &str = "__deleted";

settings! {
    pub(crate) struct Config {
        /// What becomes of a delete and its tombstone: one `tombstone` (or `delete-to-tombstone`);
        /// the old row with `__deleted`, under `rewrite`; both, under `rewrite-with-tombstone`; or
        /// nothing, under `drop`. Empty means `tombstone`.
        "delete.tombstone.handling.mode" mode: Option<Mode> = "",
        /// Debezium 2's setting for deletes: `drop`, `rewrite` or `none`.
        "delete.handling.mode" old_mode: Option<OldMode> = "",
        /// Debezium 2's setting for tombstones.
        "drop.tombstones" drop_tombstones: bool = "true",
        /// Members of the envelope or of its `source` to add to the row, such as
        /// `op,table,source.ts_ms:committed`.
        "add.fields" fields: Vec<Reference> = "",
        /// What their names start with.
        "add.fields.prefix" field_prefix: Trimmed = "__",
        /// The same, as headers.
        "add.headers" headers: Vec<Reference> = "",
        /// What their names start with.
        "add.headers.prefix" header_prefix: Trimmed = "__",
        /// A column whose value becomes the topic, unless it is null or blank.
        "route.by.field" route: Option<Trimmed> = "",
    }
}

choice! {
    pub(crate) enum Mode {
        Tombstone = "tombstone",
        DeleteToTombstone = "delete-to-tombstone",
        Rewrite = "rewrite",
        RewriteWithTombstone = "rewrite-with-tombstone",
        Drop = "drop",
    }
}

choice! {
    pub(crate) enum OldMode {
        Drop = "drop",
        Rewrite = "rewrite",
        None = "none",
    }
}

impl Config {
    fn mode(&self) -> Mode {
        match (self.mode, self.old_mode, self.drop_tombstones) {
            (Some(Mode::DeleteToTombstone), ..) => Mode::Tombstone,
            (Some(mode), ..) => mode,
            (None, Some(OldMode::Rewrite), true) => Mode::Rewrite,
            (None, Some(OldMode::Rewrite), false) => Mode::RewriteWithTombstone,
            (None, Some(OldMode::Drop), true) => Mode::Drop,
            (None, ..) => Mode::Tombstone,
        }
    }
}

/// `field` or `parent.field`, and maybe `:name`.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    parent: Option<String>,
    field: String,
    name: String,
}

impl Setting for Reference {
    fn parse(text: &str) -> Result<Self, String> {
        let (written, alias) = text.split_once(':').unzip();
        let written = written.unwrap_or(text).trim();
        let (parent, field) = match written.split_once('.') {
            Some((parent, field)) => (Some(parent), field),
            None => match written {
                "op" | "ts_ms" | "ts_us" | "ts_ns" => (None, written),
                "id" | "total_order" | "data_collection_order" => (Some("transaction"), written),
                _ => (Some("source"), written),
            },
        };
        if field.is_empty() || field.contains('.') || alias.is_some_and(|it| it.contains(':')) {
            return Err(format!(
                "`{text}` is not like source.ts_ms or source.ts_ms:name"
            ));
        }
        Ok(Self {
            parent: parent.map(str::to_owned),
            field: field.to_owned(),
            name: alias.map_or_else(|| written.replace('.', "_"), |it| it.trim().to_owned()),
        })
    }
}

/// A member of the envelope that is added to a row or to the headers.
struct Added {
    name: String,
    is_op: bool,
    /// Where it may be. An earlier transform may have put it beside `source`, and not inside.
    picks: Vec<Pick>,
}

impl Added {
    /// Connectors differ in what they tell, so what an envelope lacks is left out.
    fn bind(references: &[Reference], prefix: &str, envelope: &Schema) -> Vec<Self> {
        let one = |Reference {
                       parent,
                       field,
                       name,
                   }: &Reference| {
            let inside = parent.as_ref().map(|parent| Path::of(&[parent, field]));
            let paths = inside.into_iter().chain([Path::of(&[field])]);
            let picks = Vec::from_iter(paths.filter_map(|path| path.find(envelope)));
            (!picks.is_empty()).then(|| Self {
                name: format!("{prefix}{name}"),
                is_op: field == part::NAMES[part::OP],
                picks,
            })
        };
        references.iter().filter_map(one).collect()
    }

    fn schema(&self) -> &Schema {
        &self.picks[0].field.schema
    }

    fn field(&self) -> Field {
        let mut schema = self.schema().clone().or_null();
        if schema.notes.is_some() {
            schema = schema.noting(|notes| notes.default = None);
        }
        Field::new(&*self.name, schema)
    }

    #[inline]
    fn get<'a>(&'a self, envelope: Value<'a>, arena: &'a Arena) -> Result<Header<'a>> {
        let value = match (self.picks[0].get(envelope, arena)?, self.picks.get(1)) {
            (Value::Absent, Some(beside)) if self.schema().ty == Type::Any => {
                beside.get(envelope, arena)?
            }
            (value, _) => value,
        };
        Ok((&self.name, value))
    }
}

pub(crate) fn read(reader: &mut Reader<'_>, given: &mut Given) -> Arc<dyn Transform> {
    Arc::new(Unwrap {
        config: Config::read(reader),
        defaults: given.defaults,
        deletes: Deletes::default(),
    })
}

/// No flat record can say that all rows are gone. The truncate that begins a recopy was not the
/// source's doing, and the rows that follow it are still of use.
pub(crate) fn pass_over_truncate(record: &Record<'_>, begins_copy: bool) -> Result<()> {
    if !begins_copy {
        return Err(
            Error::bad_record("a truncate has no row, so it cannot become a flat record").help(
                "to leave truncates out, and the old rows in, set skipped.operations=t, \
                 or in a sink connector rowtide.skipped.operations=t",
            ),
        );
    }
    if !record.origin.trial {
        let topic = record.topic;
        tracing::warn!(
            "{topic} keeps rows that the source may have lost, since its records are flat"
        );
    }
    Ok(())
}

struct Unwrap {
    config: Config,
    defaults: bool,
    deletes: Deletes,
}

impl Transform for Unwrap {
    fn bind(&self, input: &Arc<Shape>) -> Bound {
        let (config, layout, mode) = (&self.config, Layout::of(input), self.config.mode());
        if matches!(layout, Layout::Flat) {
            return Ok(None);
        }
        let row = input.row().unwrap_or(&input.value);
        let rewrites = matches!(mode, Mode::Rewrite | Mode::RewriteWithTombstone);
        let fields = Added::bind(&config.fields, &config.field_prefix, &input.value);
        let flag = rewrites.then(|| Field::new(DELETED, Schema::optional(Type::Text)));
        let value = widen(row, flag.into_iter().chain(fields.iter().map(Added::field)))?;
        let route = config.route.as_deref().map(|name| {
            let found = Path::of(&[name]).find(row);
            found.ok_or_else(|| lacks(NAME, name))
        });
        let key = input.key.iter().flat_map(Schema::fields);
        Ok(Some(Box::new(Flat {
            shape: Place::Value.reshape(input, value),
            headers: Added::bind(&config.headers, &config.header_prefix, &input.value),
            route: route.transpose()?,
            key: key.map(|field| row.position(&field.name)).collect(),
            defaults: match self.defaults && rewrites {
                true => defaults_of(row),
                false => Vec::new(),
            },
            deletes: self.deletes.clone(),
            layout,
            mode,
            rewrites,
            fields,
        })))
    }

    fn purpose(&self) -> Purpose {
        match self.config.route {
            Some(_) => Purpose::Routes,
            None => Purpose::Other,
        }
    }
}

struct Flat {
    shape: Arc<Shape>,
    layout: Layout,
    mode: Mode,
    rewrites: bool,
    fields: Vec<Added>,
    headers: Vec<Added>,
    route: Option<Pick>,
    /// Where the rows have the key's fields, if they have all.
    key: Option<Vec<usize>>,
    defaults: Vec<(usize, Literal)>,
    deletes: Deletes,
}

impl Step for Flat {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let shape = &self.shape;
        let record = Record { shape, ..record };
        let change = match self.layout.read(record.value, arena)? {
            Content::Flat(_) => return next(record),
            Content::Tombstone => return self.tombstone(record, arena, next),
            Content::Envelope(change) => change,
        };
        if change.op == Some(Op::Truncate) {
            return match self.mode {
                Mode::Drop => Ok(()),
                _ => pass_over_truncate(&record, change.copied || record.origin.trial),
            };
        }
        if change.after.is_missing() {
            if let Some(op @ (Op::Read | Op::Create | Op::Update)) = change.op {
                return Err(content::no_after(op));
            }
            self.deletes.note(&record.origin);
            return self.delete(record, &change, arena, next);
        }
        if record.origin.moved {
            self.delete(self.old_half(record, &change, arena)?, &change, arena, next)?;
        }
        let value = self.row(change.after, "false", &change, arena)?;
        next(self.addressed(Record { value, ..record }, change.after, &change, arena)?)
    }
}

impl Flat {
    fn tombstone(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let stays = match self.mode {
            Mode::RewriteWithTombstone => true,
            Mode::Rewrite | Mode::Drop => false,
            // In a compacted topic it may be all that is left of a delete.
            Mode::Tombstone | Mode::DeleteToTombstone => {
                record.origin.op != Some(Op::Delete) && !self.deletes.repeats(&record.origin)
            }
        };
        if !stays {
            return Ok(());
        }
        let ops = self.headers.iter().filter(|added| added.is_op);
        let ops = ops.map(|added| Ok((&*added.name, Value::Text(Op::Delete.as_str()))));
        let headers = with_headers(record.headers, ops, arena)?;
        next(Record { headers, ..record })
    }

    fn delete(
        &self,
        record: Record<'_>,
        change: &Heading<'_>,
        arena: &Arena,
        next: Next<'_>,
    ) -> Result<()> {
        let value = match self.mode {
            Mode::Drop => return Ok(()),
            _ if self.rewrites && !change.before.is_missing() => {
                self.row(change.before, "true", change, arena)?
            }
            _ if !record.key.is_missing() => Value::Null,
            _ => {
                return Err(
                    Error::bad_record("a delete with no key cannot become a tombstone")
                        .help("add a primary key, or set delete.tombstone.handling.mode=rewrite"),
                );
            }
        };
        next(self.addressed(Record { value, ..record }, change.before, change, arena)?)
    }

    /// The delete of a row's old key, where the sink takes a change of key for one update.
    fn old_half<'a>(
        &self,
        record: Record<'a>,
        change: &Heading<'a>,
        arena: &'a Arena,
    ) -> Result<Record<'a>> {
        let places = self.key.as_ref().filter(|places| !places.is_empty());
        let places = places.ok_or_else(|| {
            Error::bad_record("a row's key has changed, and its old key is not among its columns")
                .help(format!(
                    "list {NAME} before the transforms that change the key"
                ))
        })?;
        let before = rows::members(change.before)?;
        Ok(Record {
            key: Value::Struct(arena.alloc_slice_fill_iter(places.iter().map(|&it| before[it]))),
            origin: Origin {
                op: Some(Op::Delete),
                ..record.origin
            },
            ..record
        })
    }

    #[inline]
    fn row<'a>(
        &'a self,
        mut row: Value<'a>,
        deleted: &'a str,
        change: &Heading<'a>,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        if self.rewrites {
            let flag = [Ok((DELETED, Value::Text(deleted)))];
            row = append(fill(row, &self.defaults, arena)?, flag.into_iter(), arena)?;
        }
        match &self.fields[..] {
            [] => Ok(row),
            fields => append(
                row,
                fields.iter().map(|it| it.get(change.whole, arena)),
                arena,
            ),
        }
    }

    /// With its headers, and the topic that `row` names.
    #[inline]
    fn addressed<'a>(
        &'a self,
        mut record: Record<'a>,
        row: Value<'a>,
        change: &Heading<'a>,
        arena: &'a Arena,
    ) -> Result<Record<'a>> {
        if !self.headers.is_empty() {
            let more = self.headers.iter().map(|added| {
                let (name, value) = added.get(change.whole, arena)?;
                Ok((name, self_described(added.schema(), value, arena)))
            });
            let present = more.filter(|it| !matches!(it, Ok((_, Value::Absent))));
            record.headers = with_headers(record.headers, present, arena)?;
        }
        if let Some(route) = &self.route {
            record.topic = match content::open(route.get(row, arena)?, arena)? {
                _ if record.origin.trial => "",
                Value::Text(topic) if !topic.trim().is_empty() => topic,
                Value::Text(_) | Value::Null => record.topic,
                _ => {
                    let name = &route.field.name;
                    return Err(Error::bad_record(format!("a row has no text in `{name}` to route by"))
                        .help("a delete has it only if the source logs whole rows, as with REPLICA IDENTITY FULL"));
                }
            };
        }
        Ok(record)
    }
}
