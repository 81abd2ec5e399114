//! Tables, as their sources name and describe them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cascade::Cascade;
use crate::design::Design;
use crate::{Field, Name};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub db: Name,
    /// `None` where the system has no schemas.
    pub schema: Option<Name>,
    pub table: Name,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{}",
            self.schema.as_ref().unwrap_or(&self.db),
            self.table
        )
    }
}

/// A table as it was at one point of the source's history.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// The kind of database that it is in, such as `postgresql`. Native type names are its.
    pub system: Name,
    pub name: TableName,
    /// The topic of its records, unless a transform gives them another.
    pub topic: String,
    /// What it was called before it was renamed. Masks and filters follow them.
    pub former_names: Vec<TableName>,
    /// A column is optional unless the source forbids NULL in it.
    pub columns: Vec<Field>,
    /// Indexes into `columns`, in the key's order; empty for a keyless table.
    pub key: Vec<usize>,
    /// Set if the sink [mirrors](crate::sink::Capabilities::mirrors) and the table still exists.
    /// It is today's, even where `columns` are those of an earlier change.
    pub design: Option<Arc<Design>>,
    /// Its foreign keys whose actions the source does not log. Set only for a sink with tables.
    pub cascades: Vec<Cascade>,
    pub basis: Basis,
}

/// How much is known of a [`Table`]. Records from a topic may tell little, most of all just after
/// a start, and then the sink knows better from what it has written before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// A catalog or a schema gives its columns.
    #[default]
    Declared,
    /// Its columns are the fields that records have had since the start; a truncate may have none.
    /// One that has only been null has the type `Any`.
    Inferred,
    /// The same, from records that are whole rows: any other column that earlier ones have filled is NULL.
    Flat,
    /// Only a tombstone was seen. Its topic is right, and the values of its key. Its name, and the
    /// key's names and types, are guesses: it is whichever table that topic has filled, if any.
    Guessed,
}

impl Basis {
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::Inferred | Self::Flat)
    }
}

impl Table {
    /// A table with no history and no design, whose topic is `<db>.<table>`.
    pub fn new(system: &str, name: TableName, columns: Vec<Field>, key: Vec<usize>) -> Self {
        Self {
            system: system.into(),
            topic: format!("{}.{}", name.db, name.table),
            name,
            former_names: Vec::new(),
            columns,
            key,
            design: None,
            cascades: Vec::new(),
            basis: Basis::Declared,
        }
    }
}
