//! What Kafka Connect says about a type besides its structure: a logical name and parameters. Its
//! JSON wrapper and its Avro converters carry the same two.

use rowtide_model::{Schema, Type};
use serde_json::Value as Json;

use crate::decimal;

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const BITS: &str = "io.debezium.data.Bits";

/// Debezium gives a type with no limit a length above this.
const LONGEST_DECLARED: u32 = 100_000_000;

pub(crate) struct Logical<'a> {
    pub name: Option<&'a str>,
    pub parameters: Option<&'a Json>,
}

impl Logical<'_> {
    fn parameter(&self, key: &str) -> Option<&str> {
        self.parameters?.get(key)?.as_str()
    }

    fn number<N: std::str::FromStr>(&self, key: &str) -> Option<N> {
        self.parameter(key)?.parse().ok()
    }

    /// The type and scale of Connect's decimal. Its precision is optional, and where it is missing
    /// the Avro converters invent one.
    pub fn decimal(&self) -> Option<(Type, i32)> {
        let scale = self
            .number("scale")
            .filter(|_| self.name == Some(DECIMAL))?;
        let precision = self.number("connect.decimal.precision");
        Some((decimal::type_of(precision, scale), scale))
    }

    pub fn annotate(&self, schema: Schema) -> Schema {
        Schema {
            name: self.name.map(Into::into).or(schema.name),
            native: self.native().map(Into::into),
            ..schema
        }
    }

    /// The column's type, where Debezium tells.
    fn native(&self) -> Option<String> {
        let (name, length) = match self.parameter("__debezium.source.column.type") {
            Some(name) => (name, self.number("__debezium.source.column.length")),
            None if self.name == Some(BITS) => match self.number("length")? {
                length @ ..LONGEST_DECLARED => ("bit", Some(length)),
                _ => ("varbit", None),
            },
            None => return None,
        };
        let name = name.to_lowercase();
        let scale = self.number::<i32>("__debezium.source.column.scale");
        Some(match (name.as_str(), length, scale) {
            ("numeric" | "decimal", Some(precision @ 1..=1000), Some(scale)) => {
                format!("{name}({precision},{scale})")
            }
            (
                "varchar" | "bpchar" | "char" | "bit" | "varbit" | "binary" | "varbinary",
                Some(length @ 1..LONGEST_DECLARED),
                _,
            ) => format!("{name}({length})"),
            // Postgres's driver reports these in place of the column's type.
            ("smallserial", ..) => "smallint".to_owned(),
            ("serial", ..) => "integer".to_owned(),
            ("bigserial", ..) => "bigint".to_owned(),
            _ => match name.strip_prefix('_') {
                Some(item) => format!("{item}[]"),
                None => name,
            },
        })
    }
}
