//! The `native` texts of a design, which are these types as JSON.
//!
//! SQL in them is as the source's server prints it with an empty search path, so every name outside
//! `pg_catalog` has its schema.

use std::fmt;

use rowtide_model::{Error, Name, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::quote_ident;

pub trait Native: Serialize + DeserializeOwned {
    fn to_text(&self) -> Result<Name> {
        serde_json::to_string(self)
            .map(Name::from)
            .map_err(|error| Error::stop("cannot write down a table's design").because(error))
    }

    fn from_text(text: &str) -> Result<Self> {
        serde_json::from_str(text)
            .map_err(|error| Error::stop("cannot read a table's design").because(error))
    }
}

impl Native for NativeTable {}
impl Native for NativeColumn {}
impl Native for NativeFitting {}
impl Native for Surroundings {}

/// The name of something in a schema. It displays as SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Qualified(pub Name, pub Name);

impl fmt::Display for Qualified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote_ident(&self.0), quote_ident(&self.1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NativeTable {
    pub key: Option<NativeKey>,
    #[serde(flatten)]
    pub storage: Storage,
    /// The columns by which it is partitioned, at any depth.
    pub partition_columns: Vec<Name>,
    /// Each comes after its parent.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    /// What follows PARTITION BY.
    pub partitioned_by: Option<String>,
    /// What stands in WITH (..).
    pub options: Option<String>,
    pub full_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: Qualified,
    /// `None` for the table itself.
    pub parent: Option<Qualified>,
    /// `FOR VALUES ..` or `DEFAULT`.
    pub bound: String,
    #[serde(flatten)]
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeKey {
    pub name: Name,
    /// Those of the key, then those that its index includes.
    pub columns: Vec<Name>,
    pub definition: Definition,
    /// Whether REPLICA IDENTITY names it.
    pub is_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeColumn {
    #[serde(rename = "type")]
    pub ty: String,
    /// Unless it is the type's own.
    pub collation: Option<String>,
    pub generated: Option<Generation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub expression: String,
    pub stored: bool,
    pub inputs: Vec<Name>,
    /// Whether it calls a function that neither Postgres nor an extension supplies.
    pub custom: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeFitting {
    /// Set if just this partition has it.
    pub partition: Option<Qualified>,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Default {
        expression: String,
        /// The sequences that belong to the column.
        owns: Vec<(Qualified, Numbering)>,
    },
    Identity {
        always: bool,
        sequence: Qualified,
        numbering: Numbering,
    },
    Index {
        unique: bool,
        /// All that follows the table in CREATE INDEX.
        using: String,
    },
    /// All that follows its name in ADD CONSTRAINT.
    Constraint(String),
    /// The same, on either side of `REFERENCES` and the table.
    ForeignKey { before: String, after: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    #[serde(rename = "type")]
    pub ty: String,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
}

/// In an order in which they can be created.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surroundings(pub Vec<Object>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// For a schema, its own name twice.
    pub name: Qualified,
    pub kind: ObjectKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Schema,
    Extension,
    /// What stands in the parentheses of CREATE COLLATION.
    Collation(String),
    /// The OID and the text of each label, in their order.
    Enum(Vec<(u32, String)>),
    Domain(Domain),
    /// The name of each member, and its type with any collation.
    Composite(Vec<(Name, String)>),
    /// What stands in the parentheses of CREATE TYPE .. AS RANGE.
    Range(String),
    Sequence(Numbering),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    /// With any collation.
    pub base: String,
    pub default: Option<String>,
    pub not_null: bool,
    /// Names and definitions. Those that are NOT VALID are left out: they would refuse older rows.
    pub checks: Vec<(Name, String)>,
}
