//! Masks, filters and skipped operations on records from a topic, whose shape has no table.

use std::collections::HashMap;

use rowtide_schemas::{Deserializer, DeserializerConfig, ReadFormat, json};

use super::*;

/// Decodes JSON as the Kafka source does, and binds each shape once as the runtime does.
pub struct Pipe {
    decoders: [Deserializer; 2],
    shapes: Vec<Arc<Shape>>,
    stages: Vec<Stage>,
    pub topic: &'static str,
    pub headers: Vec<rowtide_model::Header<'static>>,
    pub origin: Origin,
}

type Bound = (Arc<Shape>, Option<Box<dyn rowtide_model::transform::Step>>);
struct Stage(Arc<dyn Transform>, HashMap<*const Shape, Bound>);

fn run(stages: &mut [Stage], record: Record<'_>, arena: &Arena, look: Look<'_>) -> Result<()> {
    let Some((Stage(transform, steps), rest)) = stages.split_first_mut() else {
        look(record);
        return Ok(());
    };
    let fresh = (record.shape.clone(), transform.bind(record.shape)?);
    match &steps.entry(Arc::as_ptr(record.shape)).or_insert(fresh).1 {
        Some(step) => step.apply(record, arena, &mut |next| run(rest, next, arena, look)),
        None => run(rest, record, arena, look),
    }
}

impl Pipe {
    pub fn new(chain: Vec<Arc<dyn Transform>>) -> Self {
        let config = || DeserializerConfig {
            format: ReadFormat::Auto,
            schema: None,
            wrapped: None,
        };
        let decoders = [
            Deserializer::for_keys(config(), None),
            Deserializer::new(config(), None),
        ];
        Self {
            decoders: decoders.map(Result::unwrap),
            shapes: Vec::new(),
            stages: chain
                .into_iter()
                .map(|it| Stage(it, HashMap::new()))
                .collect(),
            topic: "shop.users",
            headers: Vec::new(),
            origin: Origin::default(),
        }
    }

    /// Shows each record that comes out. An empty key or value stands for none.
    pub fn send<T>(&mut self, key: &str, value: &str, show: fn(Record<'_>) -> T) -> Result<Vec<T>> {
        let (arena, [keys, values]) = (Arena::new(), &mut self.decoders);
        let [key, value] = [(keys, key), (values, value)].map(|(decoder, text)| {
            (!text.is_empty()).then(|| decoder.read(text.as_bytes(), &arena).unwrap().unwrap())
        });
        let shape = Shape {
            key: key.map(|key| Schema::clone(key.schema)),
            value: value.map_or(Schema::optional(Type::Any), |it| Schema::clone(it.schema)),
            table: None,
        };
        if !self.shapes.iter().any(|known| **known == shape) {
            self.shapes.push(Arc::new(shape.clone()));
        }
        let record = Record {
            shape: self.shapes.iter().find(|known| ***known == shape).unwrap(),
            topic: self.topic,
            partition: None,
            time: Some(5),
            key: key.map_or(Null, |key| key.value),
            value: value.map_or(Null, |value| value.value),
            headers: &self.headers,
            origin: self.origin,
        };
        let mut shown = Vec::new();
        run(&mut self.stages, record, &arena, &mut |out| {
            shown.push(show(out))
        })?;
        Ok(shown)
    }
}

pub fn as_json(schema: &Schema, value: Value<'_>) -> String {
    let mut out = Vec::new();
    json::Writer::new(schema).write(&value, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn value(record: Record<'_>) -> String {
    as_json(&record.shape.value, record.value)
}

/// Debezium's envelope with no schema.
pub fn envelope(table: &str, op: &str, before: &str, after: &str) -> String {
    let source = format!(
        r#"{{"version":"3","connector":"postgresql","ts_ms":7,"snapshot":"false","db":"shop","schema":"public","table":"{table}"}}"#
    );
    format!(
        r#"{{"before":{before},"after":{after},"source":{source},"transaction":null,"op":"{op}"}}"#
    )
}

/// Connect's schema for a struct. Each field is a name and the rest of its schema.
pub fn structure(fields: &[(&str, &str)]) -> String {
    let field =
        |(name, rest): &(&str, &str)| format!(r#"{{"field":"{name}","optional":true,{rest}}}"#);
    let fields: Vec<_> = fields.iter().map(field).collect();
    format!(r#""type":"struct","fields":[{}]"#, fields.join(","))
}

pub fn wrapped(fields: &[(&str, &str)], payload: &str) -> String {
    format!(
        r#"{{"schema":{{{}}},"payload":{payload}}}"#,
        structure(fields)
    )
}

pub const TEXT: &str = r#""type":"string""#;
pub const INT: &str = r#""type":"int64""#;

/// Puts the schema for rows of `columns` around an [`envelope`].
pub fn typed(columns: &[(&str, &str)], envelope: &str) -> String {
    let source = [
        "version",
        "connector",
        "ts_ms",
        "snapshot",
        "db",
        "schema",
        "table",
    ];
    let source = structure(&source.map(|name| (name, if name == "ts_ms" { INT } else { TEXT })));
    let row = structure(columns);
    let members = [
        ("before", &*row),
        ("after", &row),
        ("source", &source),
        ("transaction", TEXT),
        ("op", TEXT),
    ];
    wrapped(&members, envelope)
}

const USERS: &[(&str, &str)] = &[("id", INT), ("email", TEXT)];
const ROW: &str = r#"{"id":1,"email":"a@b"}"#;
const KEY: &str = r#"{"id":1}"#;

/// With a schema, and without.
fn both(envelope: String) -> [String; 2] {
    [typed(USERS, &envelope), envelope]
}

#[test]
fn columns_are_hidden_in_the_table_that_the_envelope_names() {
    for (settings, hidden) in [
        (mask("users.email"), r#"{"id":1,"email":""}"#),
        (mask("public.users.email"), r#"{"id":1,"email":""}"#),
        ("column.exclude.list=users.email".into(), KEY),
        (r"column.include.list=other\..*".into(), KEY),
    ] {
        let mut pipe = Pipe::new(build(&settings).unwrap());
        pipe.topic = "everything";
        for (table, expected) in [
            ("other", ROW),
            ("users", hidden),
            ("other", ROW),
            ("users", hidden),
        ] {
            for given in both(envelope(table, "u", ROW, ROW)) {
                let out = pipe.send(KEY, &given, value).unwrap();
                assert_eq!(
                    out,
                    [envelope(table, "u", expected, expected)],
                    "{settings}"
                );
            }
        }
        assert_eq!(pipe.send(KEY, "", value).unwrap(), ["null"]);
    }
}

#[test]
fn columns_of_a_flat_record_are_hidden_in_the_table_that_the_topic_names() {
    for field in [
        "email",
        "users.email",
        "shop.users.email",
        "public.users.email",
    ] {
        let mut pipe = Pipe::new(build(&mask(field)).unwrap());
        for given in [ROW, &wrapped(USERS, ROW)] {
            assert_eq!(
                pipe.send("", given, value).unwrap(),
                [r#"{"id":1,"email":""}"#]
            );
        }
    }
    let mut pipe = Pipe::new(build("column.exclude.list=users.a").unwrap());
    let given = r#"{"a":1,"b":{"a": 1.10},"a":2}"#;
    assert_eq!(
        pipe.send("", given, value).unwrap(),
        [r#"{"b":{"a": 1.10}}"#]
    );
    pipe.topic = "shop.orders";
    assert_eq!(pipe.send("", given, value).unwrap(), [given]);
}

#[test]
fn what_would_show_in_a_schemaless_key_or_in_a_plain_string_is_refused() {
    for settings in [mask("id"), "column.exclude.list=id".into()] {
        let mut pipe = Pipe::new(build(&settings).unwrap());
        for given in both(envelope("users", "c", "null", ROW)) {
            let error = pipe.send(KEY, &given, value).unwrap_err();
            assert!(error.message().contains("part of the key"), "{error}");
        }
        let error = pipe.send("", r#""id=1""#, value).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadRecord);
    }
}

#[test]
fn operations_are_skipped_by_what_the_envelope_says() {
    let mut pipe = Pipe::new(build("skipped.operations=r,d").unwrap());
    let copying = envelope("users", "t", "null", "null").replace("false", "true");
    for (given, passes) in [
        (envelope("users", "d", ROW, "null"), false),
        (envelope("users", "c", "null", ROW), true),
        (envelope("users", "t", "null", "null"), true),
        (copying, false),
    ] {
        for given in both(given) {
            assert_eq!(
                pipe.send(KEY, &given, value).unwrap().len(),
                usize::from(passes)
            );
        }
    }
    assert!(pipe.send(KEY, "", value).unwrap().is_empty());
}
