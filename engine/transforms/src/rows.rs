//! Where a record keeps its columns, and the names by which settings refer to them.

use std::sync::Arc;

use rowtide_model::settings::nearest;
use rowtide_model::{Arena, Error, Field, Record, Result, Schema, Shape, Type, Value, part};

/// The half of a record that a transform works on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Key,
    Value,
}

/// Where the rows of one shape are.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Key,
    Value,
    BeforeAndAfter,
}

impl Side {
    /// `None` for the key of a keyless shape.
    pub fn rows(self, shape: &Shape) -> Option<(Place, &Schema)> {
        match (self, shape.row()) {
            (Self::Key, _) => Some((Place::Key, shape.key.as_ref()?)),
            (Self::Value, Some(row)) => Some((Place::BeforeAndAfter, row)),
            (Self::Value, None) => Some((Place::Value, &shape.value)),
        }
    }

    pub fn columns(self, shape: &Shape) -> &[Field] {
        self.rows(shape).map_or(&[], |(_, row)| row.fields())
    }

    /// Fails unless `matches` accepts a name of some column. `written` is what the user asked for.
    pub fn require_match(
        self,
        shapes: &[Arc<Shape>],
        what: &str,
        written: &str,
        matches: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut names = Vec::new();
        for shape in shapes {
            for column in self.columns(shape) {
                names.extend(spellings(shape, column));
            }
        }
        // A document may have any field.
        let mut rows = shapes.iter().filter_map(|shape| self.rows(shape));
        if rows.any(|(_, row)| !matches!(row.ty, Type::Struct(_)))
            || names.iter().any(|name| matches(name))
        {
            return Ok(());
        }
        let kind = match self {
            Self::Key => "key column",
            Self::Value => "column",
        };
        let problem = format!("{what} `{written}` matches no {kind} of any captured table");
        let remedy = match nearest(written, names.iter().map(String::as_str)) {
            Some(near) => format!("the nearest is `{near}`"),
            None => "remove it, or capture its table".to_owned(),
        };
        Err(Error::usage(problem).help(remedy))
    }
}

impl Place {
    /// `shape` with `row` as the schema of the rows here.
    pub fn reshape(self, shape: &Shape, row: Schema) -> Arc<Shape> {
        let mut shape = shape.clone();
        match self {
            Self::Key => shape.key = Some(row),
            Self::Value => shape.value = row,
            Self::BeforeAndAfter => {
                let mut members = shape.value.fields().to_vec();
                members[part::BEFORE].schema = row.clone();
                members[part::AFTER].schema = row;
                shape.value = shape.value.with_fields(members);
            }
        }
        Arc::new(shape)
    }

    /// Replaces each row that the record has. A tombstone has none in its value.
    #[inline]
    pub fn rewrite<'a>(
        self,
        mut record: Record<'a>,
        arena: &'a Arena,
        change: impl Fn(Value<'a>) -> Result<Value<'a>>,
    ) -> Result<Record<'a>> {
        let change = |row: Value<'a>| match row.is_missing() {
            true => Ok(row),
            false => change(row),
        };
        match self {
            Self::Key => record.key = change(record.key)?,
            Self::Value => record.value = change(record.value)?,
            Self::BeforeAndAfter if record.value.is_missing() => {}
            Self::BeforeAndAfter => {
                let envelope = arena.alloc_slice_copy(members(record.value)?);
                for index in [part::BEFORE, part::AFTER] {
                    envelope[index] = change(envelope[index])?;
                }
                record.value = Value::Struct(envelope);
            }
        }
        Ok(record)
    }
}

/// Letting any other value pass would leak what a mask or filter was to hide.
pub(crate) fn members(row: Value<'_>) -> Result<&[Value<'_>]> {
    row.members()
        .ok_or_else(|| Error::bad_record("a value is not the struct that its schema describes"))
}

/// What may stand before a column's name: nothing, `table.` or `schema.table.`, under every name that
/// the table has had.
pub(crate) fn qualifiers(shape: &Shape) -> Vec<String> {
    let names = shape
        .table
        .iter()
        .flat_map(|table| table.former_names.iter().chain([&table.name]));
    let qualified = names.flat_map(|name| [format!("{}.", name.table), format!("{name}.")]);
    std::iter::once(String::new()).chain(qualified).collect()
}

/// Every way to write a column, under every name that it has had.
pub(crate) fn spellings(shape: &Shape, column: &Field) -> Vec<String> {
    let mut spellings = Vec::new();
    for qualifier in qualifiers(shape) {
        spellings.extend(column.names().map(|name| format!("{qualifier}{name}")));
    }
    spellings
}

/// A column's name for messages.
pub(crate) fn full_name(shape: &Shape, column: &Field) -> String {
    let qualifier = qualifiers(shape).pop().unwrap_or_default();
    format!("{qualifier}{}", column.name)
}

pub(crate) fn is_in_key(shape: &Shape, column: &Field) -> bool {
    let mut key = Side::Key.columns(shape).iter();
    key.any(|member| member.name == column.name)
}
