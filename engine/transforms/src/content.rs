//! What a record's value reports, whether it has a schema or is a bare document. A record from a
//! topic has no `Shape::table`: its envelope or its topic tells the table, record by record.

use rowtide_model::{Arena, Error, Op, Result, Shape, TableName, Type, Value, part};
use rowtide_schemas::json;

pub type Entries<'a> = &'a [[Value<'a>; 2]];

/// The members of `source` that we read.
const SOURCE: [&str; 7] = [
    "connector",
    "db",
    "schema",
    "table",
    "ts_ms",
    "snapshot",
    "version",
];

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Tombstone,
    Envelope(Heading<'a>),
    /// A document has been opened.
    Flat(Value<'a>),
}

#[derive(Clone, Copy)]
pub struct Heading<'a> {
    /// `None` for a word that is no operation on rows.
    pub op: Option<Op>,
    pub before: Value<'a>,
    pub after: Value<'a>,
    pub connector: Option<&'a str>,
    pub table: Option<Named<'a>>,
    pub committed_ms: Option<i64>,
    pub copied: bool,
    pub is_debeziums: bool,
    /// All of it, and if it is a document, opened.
    pub whole: Value<'a>,
}

/// A [`TableName`] that borrows.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub db: &'a str,
    pub schema: Option<&'a str>,
    pub table: &'a str,
}

impl<'a> Named<'a> {
    /// The table is what follows the last dot.
    pub fn after_topic(topic: &'a str) -> Self {
        let parts = topic.rsplit_once('.').filter(|(_, last)| !last.is_empty());
        let (db, table) = parts.unwrap_or(("kafka", topic));
        let schema = None;
        Self { db, schema, table }
    }

    pub fn parts(self) -> [&'a str; 3] {
        [self.db, self.schema.unwrap_or_default(), self.table]
    }

    pub fn owned(self) -> TableName {
        TableName {
            db: self.db.into(),
            schema: self.schema.map(Into::into),
            table: self.table.into(),
        }
    }
}

impl<'a> Content<'a> {
    pub fn heading(&self) -> Option<&Heading<'a>> {
        match self {
            Self::Envelope(heading) => Some(heading),
            Self::Tombstone | Self::Flat(_) => None,
        }
    }

    /// The table, if the record itself names one.
    pub fn table(&self) -> Option<Named<'a>> {
        self.heading()?.table
    }
}

/// Where the values of one shape keep what we read.
#[derive(Clone, Copy)]
pub enum Layout {
    Envelope {
        op: usize,
        source: usize,
        members: [Option<usize>; SOURCE.len()],
        has_like_rows: bool,
    },
    Document,
    Flat,
}

impl Layout {
    pub fn of(shape: &Shape) -> Self {
        let source = shape.value.position(part::NAMES[part::SOURCE]);
        match shape.op_index().zip(source) {
            Some((op, source)) => Self::Envelope {
                op,
                source,
                members: SOURCE.map(|name| shape.value.fields()[source].schema.position(name)),
                has_like_rows: has_like_rows(shape),
            },
            None if shape.value.ty == Type::Any => Self::Document,
            None => Self::Flat,
        }
    }

    /// An envelope's `before` and `after`, without reading the rest where that can be helped.
    #[inline]
    pub(crate) fn rows<'a>(
        &self,
        value: Value<'a>,
        arena: &'a Arena,
    ) -> Result<Option<[Value<'a>; 2]>> {
        if let (
            Self::Envelope {
                has_like_rows: true,
                ..
            },
            Value::Struct(parts),
        ) = (self, value)
        {
            return Ok(Some([parts[part::BEFORE], parts[part::AFTER]]));
        }
        let content = self.read(value, arena)?;
        Ok(content.heading().map(|it| [it.before, it.after]))
    }

    #[inline]
    pub fn read<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<Content<'a>> {
        Ok(match (self, value) {
            (_, Value::Null | Value::Absent) => Content::Tombstone,
            (
                Self::Envelope {
                    op,
                    source,
                    members,
                    has_like_rows,
                },
                Value::Struct(parts),
            ) => {
                if !has_like_rows && !parts[part::BEFORE].is_missing() {
                    return Err(unlike_rows());
                }
                let source = match parts[*source] {
                    Value::Struct(values) => {
                        members.map(|at| at.map_or(Value::Null, |at| values[at]))
                    }
                    document => source_of(open(document, arena)?),
                };
                let rows = [parts[part::BEFORE], parts[part::AFTER]];
                Content::Envelope(Heading::new(value, parts[*op], rows, source))
            }
            (Self::Document, _) => {
                let value = open(value, arena)?;
                let find = |part: usize| member(value, part::NAMES[part]);
                let rows = || [find(part::BEFORE), find(part::AFTER)];
                match find(part::OP) {
                    op @ Value::Text(_)
                        if rows() != [Value::Absent; 2]
                            && let source @ Value::Map(_) = open(find(part::SOURCE), arena)? =>
                    {
                        Content::Envelope(Heading::new(value, op, rows(), source_of(source)))
                    }
                    _ => Content::Flat(value),
                }
            }
            _ => Content::Flat(value),
        })
    }
}

impl<'a> Heading<'a> {
    #[inline]
    fn new(
        whole: Value<'a>,
        op: Value<'a>,
        [before, after]: [Value<'a>; 2],
        [connector, db, schema, table, committed, snapshot, version]: [Value<'a>; SOURCE.len()],
    ) -> Self {
        let text = |value| match value {
            Value::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        };
        Self {
            op: text(op).and_then(|op| Op::ALL.iter().copied().find(|known| known.as_str() == op)),
            before,
            after,
            connector: text(connector),
            table: text(table).map(|table| Named {
                db: text(db).unwrap_or_default(),
                schema: text(schema),
                table,
            }),
            committed_ms: match committed {
                Value::Int(millis) => Some(millis),
                _ => None,
            },
            // Debezium also has `first`, `last` and `incremental`.
            copied: snapshot == Value::Bool(true) || text(snapshot).is_some_and(|it| it != "false"),
            is_debeziums: !version.is_missing(),
            whole,
        }
    }
}

/// Steps find a column of `before` by its place in `after`, and a topic may hold any schema.
pub(crate) fn has_like_rows(envelope: &Shape) -> bool {
    let members = envelope.value.fields();
    members[part::BEFORE].schema.ty == members[part::AFTER].schema.ty
}

#[cold]
pub(crate) fn unlike_rows() -> Error {
    Error::bad_record("an envelope's `before` and `after` differ in type")
}

#[cold]
pub(crate) fn no_after(op: Op) -> Error {
    let op = op.as_str();
    Error::bad_record(format!("an envelope with `op` {op} has no `after`"))
}

fn source_of(document: Value<'_>) -> [Value<'_>; SOURCE.len()] {
    SOURCE.map(|name| member(document, name))
}

/// A member of an opened document; `Absent` if there is none.
#[inline]
pub(crate) fn member<'a>(document: Value<'a>, name: &str) -> Value<'a> {
    let Value::Map(entries) = document else {
        return Value::Absent;
    };
    let found = entries
        .iter()
        .find(|[key, _]| matches!(key, Value::Text(key) if *key == name));
    found.map_or(Value::Absent, |[_, value]| *value)
}

/// Decodes at least the outermost level of a document. Any other value stays as it is.
#[inline]
pub fn open<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    match value {
        Value::Wire(codec, _) if *codec == json::NUMBER => Ok(value),
        Value::Wire(codec, bytes) if *codec == json::CODEC => json::open(bytes, arena),
        Value::Wire(codec, bytes) => (codec.decode)(bytes, arena),
        _ => Ok(value),
    }
}

/// The name of a document's member. One that is not text has none.
pub fn name_of<'a>([name, _]: &[Value<'a>; 2]) -> &'a str {
    match *name {
        Value::Text(name) => name,
        _ => "",
    }
}
