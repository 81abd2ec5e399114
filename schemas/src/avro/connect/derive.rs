//! The Avro schema for a schema of Kafka Connect. Attributes come in Java's order, since a registry
//! may take another order for another schema.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_model::{Field, Literal, Schema, Type, Value, Width};
use serde_json::{Value as Json, json};

use super::anything;
use crate::avro::names::valid;
use crate::avro::tree::{Body, Definition, Member, Node, Primitive, Props, Tree, split_name};
use crate::connect::{self, DATE, DECIMAL, PRECISION, TIME, TIMESTAMP};

/// The name of a struct that has none. Later ones get a number too.
pub const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";
const MAP_ENTRY: &str = "io.confluent.connect.avro.MapEntry";
const DEFAULT_PRECISION: i64 = 64;

/// The error says which name is wrong.
type Derived<T> = Result<T, String>;

/// `describes` adds the `connect.*` properties.
pub fn tree(schema: &Schema, scrubs: bool, describes: bool) -> Derived<Tree> {
    if schema.ty == Type::Any {
        return Ok(anything::TREE.clone());
    }
    let mut deriver = Deriver {
        scrubs,
        describes,
        named: BTreeMap::new(),
        records: Vec::new(),
    };
    Ok(Tree {
        root: deriver.place(schema)?,
        named: deriver.named,
    })
}

/// Avro's standard name for one of Connect's logical types.
pub fn logical_type(schema: &Schema) -> Option<&'static str> {
    match schema.name.as_deref()? {
        DECIMAL => Some("decimal"),
        DATE => Some("date"),
        TIME => Some("time-millis"),
        TIMESTAMP => Some("timestamp-millis"),
        _ => None,
    }
}

/// Whether Avro's own map can hold these keys.
pub fn are_plain(keys: &Schema) -> bool {
    keys.ty == Type::Text && !keys.optional
}

struct Deriver {
    scrubs: bool,
    describes: bool,
    named: BTreeMap<String, Definition>,
    /// The name that each record wanted, its fields, and the name that it got.
    records: Vec<(String, Vec<Field>, String)>,
}

impl Deriver {
    fn place(&mut self, schema: &Schema) -> Derived<Node> {
        let (own, null) = (self.single(schema)?, Node::plain(Primitive::Null));
        // A union's default is of its first branch.
        Ok(match (schema.optional, default_of(schema)) {
            (false, _) => own,
            (true, Some(_)) => Node::Union(vec![own, null]),
            (true, None) => Node::Union(vec![null, own]),
        })
    }

    fn single(&mut self, schema: &Schema) -> Derived<Node> {
        let props = self.props(schema);
        let primitive = match &schema.ty {
            Type::List(item) => return Ok(Node::Array(self.place(item)?.into(), props)),
            Type::Map(entry) if are_plain(&entry[0]) => {
                return Ok(Node::Map(self.place(&entry[1])?.into(), props));
            }
            Type::Map(entry) => {
                let [key, value] = (**entry).clone();
                let fields = [Field::new("key", key), Field::new("value", value)];
                let name = schema.name.as_deref();
                let mark = name.map(|_| ("connect.internal.type".into(), json!("MapEntry")));
                let entry = self.record(name.unwrap_or(MAP_ENTRY), &fields, Props::from_iter(mark));
                return Ok(Node::Array(entry?.into(), props));
            }
            Type::Struct(fields) => {
                return self.record(schema.name.as_deref().unwrap_or(UNNAMED), fields, props);
            }
            Type::Bool => Primitive::Boolean,
            Type::Int(Width::W64) => Primitive::Long,
            Type::Int(_) => Primitive::Int,
            Type::Float32 => Primitive::Float,
            Type::Float64 => Primitive::Double,
            Type::Bytes => Primitive::Bytes,
            _ => Primitive::String,
        };
        Ok(Node::Primitive(primitive, props))
    }

    fn record(&mut self, wanted: &str, fields: &[Field], props: Props) -> Derived<Node> {
        let mut known = self.records.iter();
        if let Some((.., name)) = known.find(|it| it.0 == wanted && it.1 == fields) {
            return Ok(Node::Named(name.clone()));
        }
        let plain = match self.scrubs {
            true => Vec::from_iter(wanted.split('.').map(scrub)).join("."),
            false => wanted.to_owned(),
        };
        // Java has long let any namespace pass.
        valid(split_name(&plain).1)?;
        let (mut name, mut number) = (plain.clone(), 1);
        while self.records.iter().any(|(.., taken)| *taken == name) {
            number += 1;
            name = format!("{plain}{number}");
        }
        (self.records).push((wanted.to_owned(), fields.to_vec(), name.clone()));

        let (mut members, mut taken) = (Vec::new(), BTreeSet::new());
        for Field { name, schema, .. } in fields {
            let name = match self.scrubs {
                true => scrub(name),
                false => name.to_string(),
            };
            valid(&name)?;
            if !taken.insert(name.clone()) {
                return Err(format!("two fields would be named `{name}`"));
            }
            let default = match default_of(schema) {
                // Java widens it here, and not in `connect.default`.
                Some(&Literal::Plain(Value::Float32(it))) => Some(number_json(f64::from(it))),
                default => default
                    .map(literal_json)
                    .or(schema.optional.then_some(Json::Null)),
            };
            members.push(Member {
                name,
                node: self.place(schema)?,
                aliases: BTreeSet::new(),
                props: Props::from_iter(default.map(|default| ("default".into(), default))),
            });
        }
        let definition = Definition {
            body: Body::Record(members),
            aliases: BTreeSet::new(),
            props,
        };
        self.named.insert(name.clone(), definition);
        Ok(Node::Named(name))
    }

    fn props(&self, schema: &Schema) -> Props {
        let scale = connect::decimal_scale(schema);
        let precision = connect::parameter(schema, PRECISION).and_then(|it| it.parse().ok());
        let digits = [
            ("scale", scale.map(Json::from)),
            (
                "precision",
                scale.map(|_| json!(precision.unwrap_or(DEFAULT_PRECISION))),
            ),
        ];
        let notes = schema.notes.as_deref().cloned().unwrap_or_default();
        let parameters = notes.parameters.iter();
        let parameters = Props::from_iter(parameters.map(|it| (it.0.to_string(), json!(it.1))));
        let narrow = match schema.ty {
            Type::Int(Width::W8) => Some("int8"),
            Type::Int(Width::W16) => Some("int16"),
            _ => None,
        };
        let described = [
            ("connect.doc", notes.doc.map(|doc| json!(doc))),
            ("connect.version", notes.version.map(Json::from)),
            (
                "connect.parameters",
                (!parameters.is_empty()).then(|| parameters.into()),
            ),
            ("connect.default", notes.default.as_ref().map(literal_json)),
            ("connect.name", schema.name.as_ref().map(|name| json!(name))),
            ("connect.type", narrow.map(Json::from)),
        ];
        let all = (digits.into_iter())
            .chain(described.into_iter().filter(|_| self.describes))
            .chain([("logicalType", logical_type(schema).map(Json::from))]);
        all.filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }
}

fn default_of(schema: &Schema) -> Option<&Literal> {
    schema.notes.as_ref()?.default.as_ref()
}

fn literal_json(literal: &Literal) -> Json {
    match literal.value() {
        Value::Bool(truth) => json!(truth),
        Value::Int(number) => json!(number),
        Value::Float32(number) => number_json(number.to_string().parse().unwrap_or(f64::NAN)),
        Value::Float64(number) => number_json(number),
        Value::Text(text) => json!(text),
        Value::Bytes(bytes) => json!(String::from_iter(
            bytes.iter().map(|&byte| char::from(byte))
        )),
        _ => Json::Null,
    }
}

fn number_json(number: f64) -> Json {
    match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => json!(number),
    }
}

/// Confluent's rule: as a URL's form field would be encoded, and then `_` for each sign.
pub fn scrub(name: &str) -> String {
    let encoded = String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()));
    let plain = encoded.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    match plain.starts_with(|first: char| first.is_ascii_digit()) {
        true => format!("x{plain}"),
        false => plain,
    }
}
