//! A collection as a table. Its rows have two columns, and lose nothing.

use rowtide_model::{Field, Schema, Table, TableName, Type, Value};

use crate::bson;

pub const SYSTEM: &str = "mongodb";

/// The key is text and not JSON, since a database's JSON type takes `{"a":1,"b":2}` and
/// `{"b":2,"a":1}` for the same, and MongoDB does not.
pub fn table(name: TableName) -> Table {
    let columns = vec![
        Field::new("_id", Schema::required(Type::Text)),
        Field::new("document", document()),
    ];
    Table::new(SYSTEM, name, columns, vec![0])
}

/// The type of a column of documents.
pub fn document() -> Schema {
    Schema {
        native: Some(bson::CODEC.name.into()),
        ..Schema::required(Type::Any)
    }
}

/// `key` is from [`bson::write_key`]. A deleted row has no document, unless there is a pre-image.
#[inline]
pub fn values<'a>(key: &'a str, document: Option<&'a [u8]>) -> [Value<'a>; 2] {
    let document = document.map_or(Value::Absent, |bytes| Value::Wire(&bson::CODEC, bytes));
    [Value::Text(key), document]
}
