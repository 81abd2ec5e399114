//! Avro in Confluent's framing, read by apache-avro and shown as JSON.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value as Avro;
use num_bigint::{BigInt, Sign};
use serde_json::{Value, json};

use crate::http;

/// The writers' schemas, fetched by id from a Schema Registry.
pub(crate) struct Schemas {
    registry: String,
    known: HashMap<u32, Schema>,
}

impl Schemas {
    pub(crate) fn new(registry: &str) -> Self {
        Self {
            registry: registry.into(),
            known: HashMap::new(),
        }
    }

    /// The schema's text, as it was registered.
    pub(crate) fn text(&self, id: u32) -> String {
        let reply = http()
            .get(format!("{}/schemas/ids/{id}", self.registry))
            .send();
        let reply: Value = reply
            .and_then(|reply| reply.error_for_status()?.json())
            .unwrap_or_else(|error| panic!("cannot fetch schema {id}: {error:?}"));
        reply["schema"]
            .as_str()
            .expect("the reply has no schema")
            .into()
    }

    pub(crate) fn decode(&mut self, id: u32, mut datum: &[u8]) -> Value {
        if !self.known.contains_key(&id) {
            let schema = Schema::parse_str(&self.text(id));
            self.known
                .insert(id, schema.expect("apache-avro refuses the schema"));
        }
        let schema = &self.known[&id];
        let resolved = ResolvedSchema::new(schema).expect("the schema refers to an unknown type");
        let value = GenericDatumReader::builder(schema)
            .build()
            .and_then(|reader| reader.read_value(&mut datum))
            .unwrap_or_else(|error| panic!("not a datum of schema {id}: {error}"));
        assert!(datum.is_empty(), "bytes follow a datum of schema {id}");
        show(value, schema, resolved.get_names())
    }
}

/// Hands over each value of an object container file.
pub(crate) fn scan_container(file: impl std::io::Read, mut each: impl FnMut(Value)) {
    let reader = apache_avro::Reader::new(file).expect("apache-avro refuses the header");
    let schema = reader.writer_schema().clone();
    let resolved = ResolvedSchema::new(&schema).expect("the schema refers to an unknown type");
    for value in reader {
        let value = value.expect("apache-avro refuses a block");
        each(show(value, &schema, resolved.get_names()));
    }
}

/// The schema comes along because only it knows a decimal's scale.
fn show(value: Avro, schema: &Schema, names: &NamesRef) -> Value {
    match (value, schema) {
        (value, Schema::Ref { name }) => show(value, names[name], names),
        (Avro::Union(branch, value), Schema::Union(union)) => {
            show(*value, &union.variants()[branch as usize], names)
        }
        (Avro::Record(values), Schema::Record(record)) => values
            .into_iter()
            .zip(&record.fields)
            .map(|((name, value), field)| (name, show(value, &field.schema, names)))
            .collect(),
        (Avro::Array(items), Schema::Array(array)) => items
            .into_iter()
            .map(|item| show(item, &array.items, names))
            .collect(),
        (Avro::Map(entries), Schema::Map(map)) => {
            let mut entries: Vec<_> = entries.into_iter().collect();
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            entries
                .into_iter()
                .map(|(key, value)| (key, show(value, &map.types, names)))
                .collect()
        }
        (Avro::Decimal(unscaled), Schema::Decimal(decimal)) => {
            let bytes = Vec::try_from(unscaled).expect("a decimal has bytes");
            decimal_text(&bytes, decimal.scale).into()
        }
        (value, _) => show_scalar(value),
    }
}

fn show_scalar(value: Avro) -> Value {
    match value {
        Avro::Null => Value::Null,
        Avro::Boolean(value) => value.into(),
        Avro::Int(n) | Avro::Date(n) | Avro::TimeMillis(n) => n.into(),
        Avro::Long(n)
        | Avro::TimeMicros(n)
        | Avro::TimestampMillis(n)
        | Avro::TimestampMicros(n)
        | Avro::TimestampNanos(n)
        | Avro::LocalTimestampMillis(n)
        | Avro::LocalTimestampMicros(n)
        | Avro::LocalTimestampNanos(n) => n.into(),
        // Through its shortest digits, so that 0.1 does not become 0.10000000149.
        Avro::Float(n) => show_float(n.to_string().parse().expect("a float prints as a float")),
        Avro::Double(n) => show_float(n),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => hex::encode(bytes).into(),
        Avro::String(text) | Avro::Enum(_, text) => text.into(),
        Avro::Uuid(uuid) => uuid.to_string().into(),
        Avro::BigDecimal(decimal) => decimal.to_plain_string().into(),
        Avro::Duration(duration) => json!({
            "months": u32::from(duration.months()),
            "days": u32::from(duration.days()),
            "millis": u32::from(duration.millis()),
        }),
        other => panic!("{other:?} does not match its schema"),
    }
}

/// JSON has no numbers for these, so they get Postgres's words.
fn show_float(n: f64) -> Value {
    match n {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if n.is_nan() => "NaN".into(),
        _ => n.into(),
    }
}

/// A two's-complement unscaled value, printed with exactly `scale` digits after the point.
pub fn decimal_text(unscaled: &[u8], scale: usize) -> String {
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    let mut text = format!(
        "{:0>width$}",
        unscaled.magnitude().to_string(),
        width = scale + 1
    );
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if unscaled.sign() == Sign::Minus {
        text.insert(0, '-');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_sign_and_scale() {
        assert_eq!(decimal_text(&[0xff], 2), "-0.01");
        assert_eq!(decimal_text(&[0x00, 0x80], 0), "128");
        assert_eq!(decimal_text(&[0x04, 0xb0], 2), "12.00");
    }
}
