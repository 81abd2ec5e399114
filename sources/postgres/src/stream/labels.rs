//! Finds enum labels that we have never seen in the catalog, wherever they stand in a value's text.
//!
//! The log has a label as it was spelt at the change. One that came and was renamed between two
//! looks at the catalog leaves no other sign.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rowtide_client_postgres::Connection;
use rowtide_model::Result;
use serde::Deserialize;

use crate::catalog::{ColumnFacts, Oid};

/// Where the values of a type have labels. A domain prints as its base type does.
pub(super) enum Labels {
    /// Those that we have seen, sorted.
    Enum(Vec<String>),
    Array(Box<Self>),
    /// A multirange too.
    Range(Box<Self>),
    Composite(Vec<Option<Self>>),
}

#[derive(Deserialize)]
struct Layer {
    id: Oid,
    /// Its `typtype`.
    kind: char,
    /// The types that it is made of, or an enum's labels.
    parts: Vec<Oid>,
}

impl Labels {
    /// `None` if the column's values hold no enum.
    pub async fn of(column: &ColumnFacts, connection: &mut Connection) -> Result<Option<Self>> {
        let (catalog, seen) = (&column.catalog, &column.seen_labels);
        if catalog.is_enum {
            return Ok(Some(Self::Enum(seen.iter().cloned().collect())));
        }
        let Some(present) = &catalog.labels else {
            return Ok(None);
        };
        let (sql, oid) = (include_str!("labels.sql"), catalog.type_oid.to_string());
        let layers: Vec<Layer> = connection.query(sql, &[oid.as_str()]).await?;
        // A composite may hold several enums, and which of them had a former label is not stored.
        let former = seen - &BTreeSet::from_iter(present.values().cloned());
        let of_enum = |labels: &[Oid]| {
            let own = labels.iter().filter_map(|id| present.get(&id.to_string()));
            let mut all = Vec::from_iter(own.chain(&former).cloned());
            all.sort();
            all
        };
        Ok(Self::within(catalog.type_oid, &layers, &of_enum))
    }

    fn within(id: Oid, layers: &[Layer], of_enum: &impl Fn(&[Oid]) -> Vec<String>) -> Option<Self> {
        let layer = layers.iter().find(|layer| layer.id == id)?;
        let mut parts = (layer.parts.iter()).map(|part| Self::within(*part, layers, of_enum));
        Some(match layer.kind {
            'e' => Self::Enum(of_enum(&layer.parts)),
            'd' => parts.next()??,
            'r' | 'm' => Self::Range(Box::new(parts.next()??)),
            'c' => {
                let members = Vec::from_iter(parts);
                if members.iter().all(Option::is_none) {
                    return None;
                }
                Self::Composite(members)
            }
            _ => Self::Array(Box::new(parts.next()??)),
        })
    }

    pub fn has_strange(&self, text: &[u8]) -> bool {
        match (self, text) {
            (Self::Enum(seen), _) => seen.binary_search_by(|it| it.as_bytes().cmp(text)).is_err(),
            (Self::Array(element), _) => {
                // Bounds such as `[0:1]=` may come first.
                let start = text.iter().position(|byte| *byte == b'{');
                let mut items = fields(&text[start.unwrap_or(0)..], b"{,}");
                items.any(|item| item != b"NULL" && element.is_strange_in(item))
            }
            (Self::Range(_), b"empty") => false,
            (Self::Range(bound), _) => {
                let ranges = match text {
                    [b'{', ranges @ .., b'}'] => ranges,
                    range => range,
                };
                fields(ranges, b"[(,)]").any(|field| bound.is_strange_in(field))
            }
            (Self::Composite(members), [b'(', inside @ .., b')']) => {
                // With other members, the places are off. That change orders a copy by itself.
                fields(inside, b",").count() == members.len()
                    && fields(inside, b",").zip(members).any(|(field, member)| {
                        member.as_ref().is_some_and(|it| it.is_strange_in(field))
                    })
            }
            (Self::Composite(_), _) => false,
        }
    }

    /// An empty field is a null, an open end, or the gap between two separators.
    fn is_strange_in(&self, field: &[u8]) -> bool {
        !field.is_empty() && self.has_strange(&unquote(field))
    }
}

/// Splits at the `separators` that stand outside quotes.
fn fields<'a>(text: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |byte| {
        match *byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            _ => return !quoted && separators.contains(byte),
        }
        false
    })
}

/// An array puts a backslash before a quote or a backslash. Ranges and composites double them.
fn unquote(field: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inside @ .., b'"'] = field else {
        return Cow::Borrowed(field);
    };
    let is_escape = |byte: &u8| matches!(byte, b'"' | b'\\');
    if !inside.iter().any(is_escape) {
        return Cow::Borrowed(inside);
    }
    let (mut plain, mut escaped) = (inside.to_vec(), false);
    plain.retain(|byte| {
        escaped = !escaped && is_escape(byte);
        !escaped
    });
    Cow::Owned(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each text, `@` stands for a label.
    #[test]
    fn a_strange_label_is_found_at_any_depth_and_nothing_else_is_taken_for_one() {
        let layers = [
            (1, 'e', vec![]),
            (2, 'd', vec![1]),
            (3, 'b', vec![2]),
            (4, 'r', vec![1]),
            (5, 'm', vec![1]),
            (6, 'c', vec![25, 1, 3]),
            (7, 'b', vec![6]),
            (8, 'c', vec![25]),
        ];
        let layers = layers.map(|(id, kind, parts)| Layer { id, kind, parts });
        let seen = |_: &[Oid]| Vec::from(["", r#"a,"b\"#, "ok"].map(String::from));
        let of = |id| Labels::within(id, &layers, &seen);
        for (id, text) in [
            (2, "@"),
            (3, r#"{NULL,"","a,\"b\\",@}"#),
            (3, "[0:1][1:1]={{ok},{@}}"),
            (4, r#"["a,""b\\",@)"#),
            (4, "(,@]"),
            (5, "{(,ok),[@,)}"),
            (6, r#"("x,""y",@,)"#),
            (6, r#"(x,,"{ok,@}")"#),
            (7, r#"{"(x,ok,{})",NULL,"(x,\"\",\"{ok,@}\")"}"#),
        ] {
            let labels = of(id).unwrap();
            let has_strange = |label| labels.has_strange(text.replace('@', label).as_bytes());
            assert!(!has_strange("ok") && has_strange("gald"), "{text}");
        }
        for (id, text) in [(3, "{}"), (4, "empty"), (5, "{}"), (6, "(x,gone,ok,{})")] {
            assert!(!of(id).unwrap().has_strange(text.as_bytes()), "{text}");
        }
        assert!(of(3).unwrap().has_strange(br#"{"NULL"}"#));
        assert!(of(8).is_none());
    }
}
