//! Makes each record a change to a table of finished documents, which the search sink writes as they are.

use std::sync::Arc;

use bumpalo::collections::String as ArenaString;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{
    Arena, Envelope, Error, ErrorKind, Event, Field, Op, Record, Result, Schema, Shape, Table,
    TableName, Type, Value,
};
use rowtide_schemas::json;
use rowtide_transforms::content;
use rowtide_transforms::memo::{Memo, Names};

use super::body::Style;
use super::{Config, Indices, OnNull, WriteMethod};

#[derive(Clone)]
pub(super) struct AsDocuments(pub Arc<(Config, Indices)>);

impl Transform for AsDocuments {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        Ok(Some(Box::new(Documents {
            class: self.clone(),
            input: input.clone(),
            topics: Memo::default(),
        })))
    }
}

struct Documents {
    class: AsDocuments,
    input: Arc<Shape>,
    topics: Memo<Topic>,
}

struct Topic {
    envelope: Envelope,
    style: Style,
    ignores_keys: bool,
}

impl Step for Documents {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let names = Names::new(arena).and([record.topic]);
        self.topics.with(
            &names,
            || self.topic(record.topic),
            |topic| match self.change(topic, &record, arena)? {
                Some(change) => next(change),
                None => Ok(()),
            },
        )
    }
}

impl Documents {
    fn topic(&self, topic: &str) -> Result<Topic> {
        let (config, indices) = &*self.class.0;
        let index = match indices.get(topic) {
            Some(index) => index.clone(),
            None if indices.is_empty() => topic.to_lowercase(),
            None => {
                return Err(
                    Error::stop(format!("no index is named for the topic {topic}"))
                        .help("add it to topic.to.external.resource.mapping"),
                );
            }
        };
        let is_among = |topics: &[String]| topics.iter().any(|it| it == topic);
        let style = Style {
            is_mapped: !config.ignores_schemas && !is_among(&config.schemaless_topics),
            compact_maps: config.compact_maps,
        };
        let mapping = style.mapping(&self.input.value).filter(|_| style.is_mapped);
        let body = Schema {
            native: mapping.map(|it| it["properties"].to_string().into()),
            ..Schema::optional(Type::Any)
        };
        let column = match config.method {
            WriteMethod::Insert => "document",
            WriteMethod::Upsert => "part",
        };
        let columns = vec![
            Field::new("_id", Schema::required(Type::Text)),
            Field::new(column, body),
        ];
        // Topics that share an index are one table.
        let name = TableName {
            db: "kafka".into(),
            schema: None,
            table: index.into(),
        };
        let table = Table::new("elasticsearch", name, columns, vec![0]);
        Ok(Topic {
            envelope: Envelope::new(table, "kafka".into(), &[]),
            ignores_keys: config.ignores_keys || is_among(&config.keyless_topics),
            style,
        })
    }

    /// `None` if the record is passed over.
    fn change<'a>(
        &'a self,
        topic: &'a Topic,
        record: &Record<'a>,
        arena: &'a Arena,
    ) -> Result<Option<Record<'a>>> {
        let (config, origin) = (&self.class.0.0, record.origin);
        let row = match self.row(topic, record, arena) {
            Err(error) if config.drops_invalid && error.kind() == ErrorKind::BadRecord => {
                let (topic, (partition, offset)) = (record.topic, origin.spot.unwrap_or_default());
                tracing::warn!(
                    "offset {offset} of {topic}, partition {partition} is dropped: {}",
                    error.message()
                );
                None
            }
            row => row?,
        };
        let Some(row) = row else { return Ok(None) };
        let (row, is_delete) = (Some(&arena.alloc(row)[..]), record.value.is_missing());
        let event = Event {
            op: if is_delete { Op::Delete } else { Op::Update },
            before: row.filter(|_| is_delete),
            after: row.filter(|_| !is_delete),
            position: origin.position,
            committed_ms: origin.committed_ms,
            seen_ms: origin.committed_ms,
            copied: false,
            details: &[],
        };
        let mut change = topic.envelope.record(&event, arena);
        (change.origin.serial, change.origin.spot) = (origin.serial, origin.spot);
        Ok(Some(change))
    }

    /// The id and the document.
    #[inline]
    fn row<'a>(
        &'a self,
        topic: &Topic,
        record: &Record<'a>,
        arena: &'a Arena,
    ) -> Result<Option<[Value<'a>; 2]>> {
        let document = match (record.value.is_missing(), self.class.0.0.on_null) {
            (false, _) => topic.style.plain(&self.input.value, record.value, arena)?,
            (true, OnNull::Delete) if !topic.ignores_keys && !record.key.is_missing() => {
                Value::Null
            }
            (true, OnNull::Delete | OnNull::Ignore) => return Ok(None),
            (true, OnNull::Fail) => {
                return Err(Error::bad_record("a record is a tombstone")
                    .help("set behavior.on.null.values to delete or ignore"));
            }
        };
        let is_object = |json: &[u8]| json.trim_ascii_start().starts_with(b"{");
        if !matches!(document, Value::Null | Value::Map(_))
            && !matches!(document, Value::Wire(_, json) if is_object(json))
        {
            return Err(
                Error::bad_record("a record's value has no fields, so it is no document").help(
                    "read JSON with JsonConverter, or put the value in a field with HoistField",
                ),
            );
        }
        let id = match topic.ignores_keys {
            true => {
                let (partition, offset) = record.origin.spot.unwrap_or_default();
                bumpalo::format!(in arena, "{}+{}+{}", record.topic, partition, offset)
                    .into_bump_str()
            }
            false => id_of(record.key, arena)?,
        };
        Ok(Some([Value::Text(id), document]))
    }
}

/// A key with fields gets their texts, joined by commas. With a schema, that is the id that its row
/// has in `rowtide run`.
pub(super) fn id_of<'a>(key: Value<'a>, arena: &'a Arena) -> Result<&'a str> {
    let parts = match in_name_order(key, arena, 0)? {
        Value::Struct(parts) => parts,
        Value::Map(members) => arena.alloc_slice_fill_iter(members.iter().map(|[_, part]| *part)),
        single => arena.alloc([single]),
    };
    let id = match parts {
        _ if parts.iter().any(Value::is_missing) => "",
        [single] => text_of(*single, arena)?,
        _ => {
            let mut id = ArenaString::new_in(arena);
            for (place, part) in parts.iter().enumerate() {
                id.extend((place > 0).then_some(','));
                for letter in text_of(*part, arena)?.chars() {
                    id.extend(matches!(letter, ',' | '\\').then_some('\\'));
                    id.push(letter);
                }
            }
            id.into_bump_str()
        }
    };
    match id.is_empty() {
        false => Ok(id),
        true => Err(Error::bad_record(
            "a record's key is null or empty, so its document has no id",
        )
        .help("make a key with ValueToKey, or set key.ignore=true")),
    }
}

/// Opens `value` to any depth. Producers may write the members of one object in any order.
fn in_name_order<'a>(value: Value<'a>, arena: &'a Arena, depth: usize) -> Result<Value<'a>> {
    if depth > json::MAX_DEPTH {
        return Err(json::too_deep());
    }
    let inner = |part: &Value<'a>| in_name_order(*part, arena, depth + 1);
    Ok(match content::open(value, arena)? {
        Value::Map(members) => {
            let members = arena.alloc_slice_copy(members);
            members.sort_by_key(content::name_of);
            for [_, part] in members.iter_mut() {
                *part = inner(part)?;
            }
            Value::Map(members)
        }
        Value::List(items) => {
            Value::List(arena.alloc_slice_try_fill_iter(items.iter().map(inner))?)
        }
        Value::Struct(parts) => {
            Value::Struct(arena.alloc_slice_try_fill_iter(parts.iter().map(inner))?)
        }
        single => single,
    })
}

fn text_of<'a>(part: Value<'a>, arena: &'a Arena) -> Result<&'a str> {
    if let Value::Text(text) = part {
        return Ok(text);
    }
    if let Some(digits) = json::number(part, arena) {
        return Ok(digits);
    }
    let mut spelt = Vec::new();
    json::write_any(&part, &mut spelt)?;
    Ok(arena.alloc_str(String::from_utf8_lossy(&spelt).trim_matches('"')))
}
