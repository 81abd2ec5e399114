//! Makes the Java connector's record of each change event.

use std::sync::{Arc, Mutex};

use rowtide_client_mongodb::bson::{self, Element, Elements, kind, utf8};
use rowtide_client_mongodb::events::EVENT;
use rowtide_model::transform::{Next, Purpose, Step, Transform};
use rowtide_model::{
    Arena, Context, Error, Record, Result, Schema, Shape, Type, Value, lock, part,
};

use super::fit::{Fitter, Gaps};
use super::infer;
use super::json::Formatter;
use super::topics::Topics;
use crate::mongodb::cache::Cache;
use crate::mongodb::member;

pub(super) enum Output {
    Json,
    Bson,
    Struct(Schema),
    Inferred,
}

/// What a key is made from.
pub(super) enum Key {
    /// The `documentKey`, or else as for `Token`.
    Document,
    Token,
    Event,
}

/// Which events with no document are tombstones, where only documents are published.
#[derive(PartialEq)]
pub(super) enum Tombstones {
    None,
    Deletes,
    All,
}

pub(super) struct Config {
    pub topics: Topics,
    pub formatter: Formatter,
    pub key_from: Key,
    pub key: Output,
    pub value: Output,
    pub document_only: bool,
    pub tombstones: Tombstones,
}

impl Output {
    fn schema(&self) -> Schema {
        match self {
            Self::Json => Schema::required(Type::Text),
            Self::Bson => Schema::required(Type::Bytes),
            Self::Struct(schema) => schema.clone(),
            Self::Inferred => Schema::optional(Type::Any),
        }
    }
}

impl Config {
    fn shape(&self, value: Schema) -> Arc<Shape> {
        let (key, table) = (Some(self.key.schema()), None);
        Arc::new(Shape { key, value, table })
    }

    #[inline]
    fn convert<'a>(
        &self,
        document: &'a [u8],
        schema: &'a Schema,
        buffer: &'a mut Vec<u8>,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let (formatter, element) = (self.formatter, Element::new(kind::DOCUMENT, "", document));
        match schema.ty {
            Type::Bytes => Ok(Value::Bytes(document)),
            Type::Text => {
                buffer.clear();
                formatter.write(element, buffer)?;
                utf8(buffer).map(Value::Text)
            }
            _ => Fitter {
                formatter,
                arena,
                scratch: buffer,
                gaps: match self.value {
                    Output::Inferred => Gaps::INFERRED,
                    _ => Gaps::UNLIMITED,
                },
            }
            .value(element, schema),
        }
    }
}

pub(super) struct Records(Arc<Config>);

impl Records {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(config))
    }
}

impl Transform for Records {
    fn bind(&self, _: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        Ok(Some(Box::new(Publisher {
            shape: self.0.shape(self.0.value.schema()),
            config: self.0.clone(),
            work: Mutex::default(),
        })))
    }

    fn purpose(&self) -> Purpose {
        Purpose::Routes
    }
}

/// One lane's.
struct Publisher {
    config: Arc<Config>,
    shape: Arc<Shape>,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    /// By the bytes of an `ns`.
    routes: Cache<Route>,
    /// By a document's outline.
    shapes: Cache<Arc<Shape>>,
    token_key: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

struct Route {
    topic: String,
    /// The topic's last inferred shape, so that a tombstone registers no schema of its own.
    inferred: Option<Arc<Shape>>,
}

/// The members of an event that decide its record.
#[derive(Default)]
struct Parts<'a> {
    token: Option<Element<'a>>,
    is_delete: bool,
    namespace: &'a [u8],
    key: Option<&'a [u8]>,
    document: Option<Element<'a>>,
}

impl<'a> Parts<'a> {
    #[inline]
    fn of(event: &'a [u8]) -> Result<Self> {
        let mut parts = Self::default();
        for element in Elements::of(event)? {
            let element = element?;
            match (element.name, element.kind) {
                (b"_id", _) => parts.token = Some(element),
                (b"operationType", kind::STRING) => {
                    parts.is_delete = element.string()? == b"delete"
                }
                (b"ns", kind::DOCUMENT) => parts.namespace = element.bytes,
                (b"documentKey", kind::DOCUMENT) => parts.key = Some(element.bytes),
                (b"fullDocument", _) => parts.document = Some(element),
                _ => {}
            }
        }
        Ok(parts)
    }
}

impl Publisher {
    fn route(&self, namespace: &[u8]) -> Result<Route> {
        let name =
            |name| member(namespace, kind::STRING, name).map_or(Ok(""), |it| utf8(it.string()?));
        let (db, collection) = (name("db")?, name("coll")?);
        if db.is_empty() {
            return Err(
                Error::bad_record("a change event has no `ns.db`, and so no topic")
                    .help("have `pipeline` keep `ns`"),
            );
        }
        Ok(Route {
            topic: self.config.topics.of(db, collection),
            inferred: None,
        })
    }

    /// `None` if the event has no record, and `Some(None)` for a tombstone.
    #[inline]
    fn content<'a>(&self, event: &'a [u8], parts: &Parts<'a>) -> Option<Option<&'a [u8]>> {
        match (parts.document, &self.config.tombstones) {
            _ if !self.config.document_only => Some(Some(event)),
            (Some(document), _) => {
                (document.kind == kind::DOCUMENT).then_some(Some(document.bytes))
            }
            (None, Tombstones::All) => Some(None),
            (None, Tombstones::Deletes) if parts.is_delete && parts.key.is_some() => Some(None),
            (None, _) => None,
        }
    }
}

impl Step for Publisher {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let config = &*self.config;
        if record.origin.trial {
            let blank = |schema: &Schema| match schema.fields().len() {
                0 => Value::Absent,
                width => Value::Struct(arena.alloc_slice_fill_copy(width, Value::Absent)),
            };
            return next(Record {
                shape: &self.shape,
                topic: "",
                key: self.shape.key.as_ref().map_or(Value::Null, blank),
                value: blank(&self.shape.value),
                ..record
            });
        }
        // The truncate before a second copy has no row, and no record could say it.
        let row = record
            .value
            .members()
            .and_then(|it| it[part::AFTER].members());
        let Some(Value::Wire(_, event)) = row.map(|row| row[EVENT]) else {
            return Ok(());
        };
        let parts = Parts::of(event)?;
        let Some(content) = self.content(event, &parts) else {
            return Ok(());
        };

        let work = &mut *lock(&self.work);
        let route = (work.routes).get(parts.namespace, || self.route(parts.namespace))?;
        let shape = match (&config.value, content) {
            (Output::Inferred, Some(document)) => {
                let document = Element::new(kind::DOCUMENT, "", document);
                work.value.clear();
                infer::outline(document, &mut work.value, 0)?;
                let infer = || Ok(config.shape(infer::schema(document, Gaps::INFERRED)?));
                route
                    .inferred
                    .insert(work.shapes.get(&work.value, infer)?.clone())
            }
            (Output::Inferred, None) => (route.inferred)
                .get_or_insert_with(|| config.shape(Schema::structure(infer::ROOT, []))),
            _ => &self.shape,
        };
        let key = match (&config.key_from, parts.key) {
            (Key::Event, _) => event,
            (Key::Document, Some(key)) => key,
            _ => {
                work.token_key.clear();
                let start = bson::open(&mut work.token_key);
                parts.token.inspect(|it| it.append_to(&mut work.token_key));
                bson::close(&mut work.token_key, start);
                &work.token_key
            }
        };
        let key_schema = shape.key.as_ref().expect("each of our shapes has one");
        let key = config.convert(key, key_schema, &mut work.key, arena);
        let value = content.map_or(Ok(Value::Null), |document| {
            config.convert(document, &shape.value, &mut work.value, arena)
        });
        next(Record {
            shape,
            topic: &route.topic,
            key: key.during(|| format!("in a key for {}", route.topic))?,
            value: value.during(|| format!("in a value for {}", route.topic))?,
            ..record
        })
    }
}
