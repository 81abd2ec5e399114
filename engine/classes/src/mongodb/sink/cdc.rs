//! `change.data.capture.handler`: records that are change events, of MongoDB or of Debezium.

use bumpalo::collections::Vec as ArenaVec;
use rowtide_client_mongodb::bson::{self, Element, Elements, kind, utf8};
use rowtide_client_mongodb::statement;
use rowtide_model::settings::Setting;
use rowtide_model::{Arena, Error, Result, Value};
use rowtide_transforms::Placeholder;

use super::edit::{ID, compose, document_of, is_empty, keep, nested, rewrite};
use super::ids::Identity;
use super::write::{Emit, Write, by_id, filter, replace};
use crate::mongodb::member;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handler {
    ChangeStream,
    Debezium,
}

impl Setting for Handler {
    fn parse(text: &str) -> Result<Self, String> {
        // Other handlers have the same last names.
        match text
            .trim()
            .trim_start_matches("com.mongodb.kafka.connect.sink.cdc.")
        {
            "mongodb.ChangeStreamHandler" => Ok(Self::ChangeStream),
            "debezium.rdbms.RdbmsHandler"
            | "debezium.rdbms.mysql.MysqlHandler"
            | "debezium.rdbms.postgres.PostgresHandler" => Ok(Self::Debezium),
            _ => Err(
                "Rowtide has cdc.mongodb.ChangeStreamHandler, and those under cdc.debezium.rdbms"
                    .into(),
            ),
        }
    }
}

fn part<'a>(event: &'a [u8], kind: u8, name: &str) -> Result<Element<'a>> {
    member(event, kind, name).ok_or_else(|| {
        Error::bad_record(format!("a change event has no `{name}` of the right type"))
            .help("check `change.data.capture.handler`, and that the source sends whole events")
    })
}

fn items<'a>(description: &'a [u8], name: &str) -> Result<Vec<Element<'a>>> {
    member(description, kind::ARRAY, name)
        .map_or(Ok(Vec::new()), |it| Elements::of(it.bytes)?.collect())
}

/// A path that an event has as a string.
fn path(text: Element<'_>) -> Result<&str> {
    let path = (text.kind == kind::STRING)
        .then(|| utf8(text.string()?))
        .transpose()?;
    (path.filter(|it| !it.contains('\0')))
        .ok_or_else(|| Error::bad_record("an update names no field"))
}

/// Repeats an event of MongoDB's.
pub(super) fn change_stream(event: &[u8], emit: Emit<'_>) -> Result<()> {
    let operation = part(event, kind::STRING, "operationType")?.string()?;
    if !matches!(operation, b"insert" | b"replace" | b"update" | b"delete") {
        let name = String::from_utf8_lossy(operation);
        tracing::warn!("an event of the type {name:.40} is not repeated in the sink");
        return Ok(());
    }
    let filter = filter(part(event, kind::DOCUMENT, "documentKey")?.bytes, false)?;
    let statement = match (operation, part(event, kind::DOCUMENT, "fullDocument")) {
        (b"delete", _) => statement::delete(&filter),
        (b"update", Err(_)) => {
            return update(
                &filter,
                part(event, kind::DOCUMENT, "updateDescription")?.bytes,
                emit,
            );
        }
        (_, document) => replace(&filter, document?.bytes, operation != b"update")?,
    };
    emit(Write::Statement(statement))
}

fn update(filter: &[u8], description: &[u8], emit: Emit<'_>) -> Result<()> {
    if let Some(unclear) = member(description, kind::DOCUMENT, "disambiguatedPaths") {
        for names in Elements::of(unclear.bytes)? {
            let has_dot = |it: Element| {
                it.kind == kind::STRING && it.string().is_ok_and(|it| it.contains(&b'.'))
            };
            if Elements::of(names?.bytes)?.flatten().any(has_dot) {
                return Err(
                    Error::bad_record("an update changes a field with a dot in its name")
                        .help("give the source change.stream.full.document=updateLookup"),
                );
            }
        }
    }
    let (mut cuts, mut removals) = (Vec::new(), Vec::new());
    for array in items(description, "truncatedArrays")? {
        let size = Elements::named(array.bytes, "newSize")?;
        let size = size.ok_or_else(|| Error::bad_record("a shortened array has no `newSize`"))?;
        let nothing = document_of(&[]);
        let cut = [
            Element::new(kind::ARRAY, "$each", &nothing),
            Element::new(size.kind, "$slice", size.bytes),
        ];
        nested(
            path(part(array.bytes, kind::STRING, "field")?)?,
            &document_of(&cut),
        )
        .append_to(&mut cuts);
    }
    for field in items(description, "removedFields")? {
        Element::new(kind::BOOL, path(field)?, &[1]).append_to(&mut removals);
    }
    let set = part(description, kind::DOCUMENT, "updatedFields")?.bytes;
    let [cuts, removals] =
        [cuts, removals].map(|members| bson::document(|out| out.extend(members)));
    let mut send = |operators: &[Element<'_>]| {
        emit(Write::Statement(statement::update(
            filter,
            &document_of(operators),
            false,
        )))
    };
    // Apart, since one update cannot both shorten an array and set an item of it.
    if !is_empty(&cuts) {
        send(&[nested("$push", &cuts)])?;
    }
    send(&[nested("$set", set), nested("$unset", &removals)])
}

/// Repeats an event of Debezium's for a table. The `_id` is the whole key, which may be empty.
pub(super) fn debezium(
    [key, event]: [&[u8]; 2],
    identity: Identity<'_>,
    (placeholder, arena): (&Placeholder, &Arena),
    buffer: &mut Vec<u8>,
    emit: Emit<'_>,
) -> Result<()> {
    let operation = part(event, kind::STRING, "op")?.string()?;
    let row = |name| Ok::<_, Error>(part(event, kind::DOCUMENT, name)?.bytes);
    let is_new = match operation {
        b"c" | b"r" => true,
        b"u" | b"d" => false,
        _ => {
            return Err(
                Error::bad_record("a change event's `op` is not c, r, u or d")
                    .help("leave such events out with the source's `skipped.operations`"),
            );
        }
    };
    if is_empty(key) && !is_new {
        let filter = filter(row("before")?, false)?;
        return emit(Write::Statement(match operation {
            b"d" => statement::delete(&filter),
            _ => replace(&filter, row("after")?, true)?,
        }));
    }
    let made_up = identity.object_id();
    let id = match is_empty(key) {
        true => Element::new(kind::OBJECT_ID, ID, &made_up),
        false => nested(ID, key),
    };
    if operation == b"d" {
        return emit(Write::Delete(id));
    }
    let is_in_key =
        |name: &[u8]| Elements::of(key).is_ok_and(|all| all.flatten().any(|it| it.name == name));
    buffer.clear();
    compose(&[id], (row("after")?, is_in_key), &[], buffer)?;
    let is_unchanged = |it: Element| is_placeholder(it, placeholder, arena);
    if operation == b"r" || !Elements::of(buffer)?.flatten().any(is_unchanged) {
        return emit(Write::Replace(buffer));
    }
    if is_new {
        // The delete of its old key has taken the value away.
        return Err(
            Error::bad_record("a row has a new key, and its event lacks a large value")
                .help("give the source's table REPLICA IDENTITY FULL, and send the row again"),
        );
    }
    // Java would store the placeholder in the place of the large value.
    let mut changed = Vec::new();
    rewrite(buffer, &mut changed, |it, out| {
        if is_unchanged(it) {
            Ok(())
        } else if it.name.contains(&b'.') {
            // `$set` would take the name for a path.
            Err(Error::bad_record("a row has a dot in a column's name, and its event lacks a large value")
                .help("give the source's table REPLICA IDENTITY FULL, or rename the column with ReplaceField"))
        } else {
            keep(it, out)
        }
    })?;
    let change = document_of(&[nested("$set", &changed)]);
    emit(Write::Statement(statement::update(
        &by_id(id)?,
        &change,
        true,
    )))
}

/// Debezium has one for arrays and for an `hstore` too.
fn is_placeholder(column: Element<'_>, placeholder: &Placeholder, arena: &Arena) -> bool {
    fn single(element: Element<'_>) -> Value<'_> {
        let read = match element.kind {
            kind::STRING => element.string().and_then(utf8).map(Value::Text),
            kind::BINARY => element.binary().map(|(_, bytes)| Value::Bytes(bytes)),
            kind::INT32 => (element.fixed()).map(|it| Value::Int(i32::from_le_bytes(it).into())),
            kind::INT64 => (element.fixed()).map(|it| Value::Int(i64::from_le_bytes(it))),
            _ => Ok(Value::Null),
        };
        read.unwrap_or(Value::Null)
    }
    /// The longest has an item for each letter of the placeholder's text.
    const ENOUGH: usize = 32;
    let parts = || {
        let all = Elements::of(column.bytes).into_iter().flatten();
        all.flatten().take(ENOUGH)
    };
    placeholder.is(&match column.kind {
        kind::ARRAY => {
            Value::List(ArenaVec::from_iter_in(parts().map(single), arena).into_bump_slice())
        }
        kind::DOCUMENT => {
            let entries =
                parts().map(|it| [utf8(it.name).map_or(Value::Null, Value::Text), single(it)]);
            Value::Map(ArenaVec::from_iter_in(entries, arena).into_bump_slice())
        }
        _ => single(column),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rowtide_model::{Origin, Record, Schema, Shape, Type};

    use super::*;

    const GAP: &str = "__debezium_unavailable_value";

    /// The statement for a change of a row with the column `large`.
    fn statement_for(op: &str, large: &str) -> Result<String> {
        let event = format!("{{op: '{op}', after: {{id: 1, large: {large}}}}}");
        let [key, event] = ["{id: 1}", &event].map(|text| {
            let mut bytes = Vec::new();
            bson::read_shell(text, &mut bytes).unwrap();
            bytes
        });
        let shape = Arc::new(Shape {
            key: None,
            value: Schema::optional(Type::Any),
            table: None,
        });
        let record = &Record {
            shape: &shape,
            topic: "t",
            partition: None,
            time: None,
            key: Value::Null,
            value: Value::Null,
            headers: &[],
            origin: Origin::default(),
        };
        let mut statement = Vec::new();
        debezium(
            [&key, &event],
            Identity { record, salt: 0 },
            (&Placeholder::default(), &Arena::new()),
            &mut Vec::new(),
            &mut |write| write.into_statement().map(|it| statement = it),
        )?;
        Ok(String::from_utf8_lossy(&statement).into_owned())
    }

    #[test]
    fn no_form_of_debeziums_placeholder_is_stored() {
        for large in [
            format!("'{GAP}'"),
            format!("['{GAP}']"),
            format!("{{'{GAP}': '{GAP}'}}"),
            format!("{:?}", GAP.as_bytes()),
        ] {
            let update = statement_for("u", &large).unwrap();
            assert!(
                update.contains("$set") && !update.contains("large"),
                "{update}"
            );
            assert!(statement_for("c", &large).is_err(), "{large}");
        }
        for large in ["'text'", "[]", "[1, 2]", "{a: 'b'}"] {
            assert!(statement_for("c", large).unwrap().contains("large"));
        }
    }
}
