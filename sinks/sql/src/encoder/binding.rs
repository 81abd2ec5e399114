//! Which field of a shape fills which column of its table.

use std::sync::Arc;

use rowtide_model::{Field, Name, Type};
use rowtide_schemas::json;

use crate::apply::Bound;

/// A shape, and the table that it fits into.
pub struct Binding {
    pub table: Arc<Bound>,
    /// For each column of the table but a history's own, where its value comes from.
    pub inputs: Vec<Option<Input>>,
    /// Whether the table's NOT NULL is final. A mirror's may have been dropped at the source.
    pub checks_nulls: bool,
    /// Whether a column that the shape lacks is NULL. Otherwise it keeps its value.
    pub fills_nulls: bool,
    /// Whether a like source's own cells suit every column.
    pub takes_native: bool,
    /// Whether the source has the `column.map.*` settings.
    pub maps_columns: bool,
}

pub struct Input {
    /// Its place in the shape's row.
    pub field: usize,
    pub name: Name,
    /// Whether it is a string of schemaless JSON, in which bytes are base64.
    pub untyped: bool,
    /// Whether the column is text for a while, and is then to be cast to the source's array type.
    pub awaits_array: bool,
    /// For a value with structs in it, whose names only its schema has.
    pub as_json: Option<json::Writer>,
}

fn has_struct(ty: &Type) -> bool {
    match ty {
        Type::List(item) => has_struct(&item.ty),
        Type::Map(entry) => entry.iter().any(|side| has_struct(&side.ty)),
        _ => matches!(ty, Type::Struct(_)),
    }
}

impl Input {
    pub fn of(place: usize, field: &Field) -> Self {
        Self {
            field: place,
            name: field.name.clone(),
            untyped: field.schema.native.as_deref() == Some("json string"),
            awaits_array: false,
            as_json: has_struct(&field.schema.ty).then(|| json::Writer::new(&field.schema)),
        }
    }
}
