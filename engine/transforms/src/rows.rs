//! Where a record keeps its columns, and the names by which settings refer to them.

use std::sync::Arc;

use rowtide_model::settings::nearest;
use rowtide_model::{
    Arena, Error, Field, Name, Record, Result, Schema, Shape, TableName, Type, Value, part,
};
use rowtide_schemas::avro_name;

/// The `Table::system` of records that name no table.
pub(crate) const KAFKA: &str = "kafka";

/// The half of a record that a transform works on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

/// Where the rows of one shape are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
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

    /// The key or the value as a whole, envelope and all. `None` for the key of a keyless shape.
    pub fn whole(self, shape: &Shape) -> Option<(Place, &Schema)> {
        match self {
            Self::Key => self.rows(shape),
            Self::Value => Some((Place::Value, &shape.value)),
        }
    }

    pub fn of<'a>(self, record: &Record<'a>) -> Value<'a> {
        match self {
            Self::Key => record.key,
            Self::Value => record.value,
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
            let scope = Scope::of(shape);
            for column in self.columns(shape) {
                names.extend(scope.spellings(column));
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

    /// Replaces each row that the record has, and its shape. A tombstone has no row in its value.
    #[inline]
    pub fn rewrite<'a>(
        self,
        mut record: Record<'a>,
        shape: &'a Arc<Shape>,
        arena: &'a Arena,
        change: impl Fn(Value<'a>) -> Result<Value<'a>>,
    ) -> Result<Record<'a>> {
        let change = |row: Value<'a>| match row.is_missing() {
            true => Ok(row),
            false => change(row),
        };
        record.shape = shape;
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

/// Whether a key's field is `column`. Our Avro key schemas have only the names that Avro allows.
pub(crate) fn is_same_column(in_key: &str, column: &str) -> bool {
    in_key == column || in_key == avro_name(column)
}

/// What the columns of some rows belong to.
pub(crate) struct Scope {
    /// What may stand before a column's name: nothing, `table.` or `schema.table.`, under every
    /// name that the table has had. The last is the present one in full.
    qualifiers: Vec<String>,
    key: Vec<Name>,
}

impl Scope {
    pub fn of(shape: &Shape) -> Self {
        let key = Side::Key.columns(shape).iter();
        let mut scope = Self {
            qualifiers: vec![String::new()],
            key: key.map(|field| field.name.clone()).collect(),
        };
        if let Some(table) = &shape.table {
            for name in table.former_names.iter().chain([&table.name]) {
                scope.add(name, *table.system == *KAFKA);
            }
        }
        scope
    }

    /// For a shape with no table.
    pub fn named(shape: &Shape, name: &TableName, is_topic: bool) -> Self {
        let mut scope = Self::of(shape);
        scope.add(name, is_topic);
        scope
    }

    pub fn with_key<'n>(mut self, names: impl Iterator<Item = &'n str>) -> Self {
        self.key.extend(names.map(Name::from));
        self
    }

    fn add(&mut self, name: &TableName, is_topic: bool) {
        let TableName { db, table, .. } = name;
        self.qualifiers.push(format!("{table}."));
        if is_topic {
            // A topic has its table's schema before the last dot, or leaves out `public`.
            let schemas = db.rsplit('.').take(1).chain(["public"]);
            (self.qualifiers).extend(schemas.map(|schema| format!("{schema}.{table}.")));
        }
        self.qualifiers.push(format!("{name}."));
    }

    /// Every way to write a column, under every name that it has had.
    pub fn spellings(&self, column: &Field) -> Vec<String> {
        let mut spellings = Vec::new();
        for qualifier in &self.qualifiers {
            spellings.extend(column.names().map(|name| format!("{qualifier}{name}")));
        }
        spellings
    }

    /// The last of `names` that is the column, under its present name or a certain former one.
    pub fn find(&self, column: &Field, names: &[String]) -> Option<usize> {
        let spellings = self.spellings(&Field {
            possible_names: Vec::new(),
            ..column.clone()
        });
        names.iter().rposition(|name| spellings.contains(name))
    }

    /// A column's name for messages.
    pub fn full_name(&self, column: &Field) -> String {
        let qualifier = self.qualifiers.last().map_or("", String::as_str);
        format!("{qualifier}{}", column.name)
    }

    pub fn is_in_key(&self, column: &Field) -> bool {
        self.key
            .iter()
            .any(|name| is_same_column(name, &column.name))
    }
}
