//! Finds out what a decoded value reports, whether it has a schema or is a bare document.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rowtide_model::{Arena, Op, Result, Schema, Value};

/// A truncate event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Truncate {
    /// Whether it is Rowtide's, which is in every partition. Debezium's is in one.
    pub everywhere: bool,
    /// When it was written.
    pub stamp: i64,
}

/// A value, and its schema while it has one.
#[derive(Clone, Copy)]
struct Node<'a>(Value<'a>, &'a Schema);

impl<'a> Node<'a> {
    fn member(self, name: &str) -> Option<Self> {
        match self.0 {
            Value::Struct(members) => {
                let at = self.1.position(name)?;
                Some(Self(*members.get(at)?, &self.1.fields()[at].schema))
            }
            Value::Map(pairs) => {
                let pair = pairs.iter().find(|[key, _]| *key == Value::Text(name))?;
                Some(Self(pair[1], self.1))
            }
            _ => None,
        }
    }
}

/// The operation of an envelope whose `op` stands at `index`.
#[inline]
pub fn op_at(value: Value<'_>, index: usize) -> Option<Op> {
    let Value::Text(text) = value.members()?.get(index)? else {
        return None;
    };
    Op::ALL.iter().copied().find(|op| op.as_str() == *text)
}

/// Whether a value without an envelope's schema is worth giving to [`truncate`].
#[inline]
pub fn may_be_truncate(value: Value<'_>) -> bool {
    static OP: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\"t\""));
    match value {
        Value::Wire(_, document) => OP.find(document).is_some(),
        Value::Map(pairs) => pairs.contains(&[Value::Text("op"), Value::Text("t")]),
        _ => false,
    }
}

pub fn truncate<'a>(
    value: Value<'a>,
    schema: &'a Schema,
    arena: &'a Arena,
) -> Result<Option<Truncate>> {
    let open = |Node(value, schema): Node<'a>| match value {
        Value::Wire(codec, document) => (codec.decode)(document, arena).map(|it| Node(it, schema)),
        _ => Ok(Node(value, schema)),
    };
    let envelope = open(Node(value, schema))?;
    let [op, source, before, after, stamp] =
        ["op", "source", "before", "after", "ts_ms"].map(|name| envelope.member(name));
    let (Some(Node(Value::Text("t"), _)), Some(source), Some(_), Some(_)) =
        (op, source, before, after)
    else {
        return Ok(None);
    };
    let source = open(source)?;
    let has = |name| source.member(name).is_some_and(|it| !it.0.is_missing());
    Ok(Some(Truncate {
        everywhere: has("connector") && has("snapshot") && !has("version"),
        stamp: match stamp {
            Some(Node(Value::Int(stamp), _)) => stamp,
            _ => 0,
        },
    }))
}
