//! Avro is read back exactly, whoever wrote it.

use std::sync::Arc;

use apache_avro::types::Value as Avro;
use proptest::prelude::*;
use rowtide_model::{Arena, ErrorKind, Field, Result, Schema, Type, Value, Width};
use rowtide_schemas::{
    Deserializer, DeserializerConfig, ReadFormat, Registry, RegistryConfig, RemoteRegistry,
    Serialized, json, router,
};
use serde_json::json;

use crate::kit::*;
use crate::samples::{self, block_on, dice, seeded};

pub fn config(format: ReadFormat) -> DeserializerConfig {
    DeserializerConfig {
        format,
        schema: None,
        wrapped: None,
    }
}

fn through(registry: Arc<dyn Registry>) -> Deserializer {
    Deserializer::new(config(ReadFormat::Auto), Some(registry)).unwrap()
}

fn given(schema: &serde_json::Value) -> Result<Deserializer> {
    let config = DeserializerConfig {
        schema: Some(schema.to_string()),
        ..config(ReadFormat::Avro)
    };
    Deserializer::new(config, None)
}

/// As a source would. One resolution must be enough.
pub async fn read<'a>(
    reader: &'a mut Deserializer,
    bytes: &'a [u8],
    arena: &'a Arena,
) -> Result<(Arc<Schema>, Value<'a>)> {
    if reader.read(bytes, arena)?.is_none() {
        reader.resolve().await?;
    }
    let decoded = reader.read(bytes, arena)?.unwrap();
    Ok((decoded.schema.clone(), decoded.value))
}

pub async fn as_json(reader: &mut Deserializer, bytes: &[u8]) -> Result<String> {
    let (arena, mut out) = (Arena::new(), Vec::new());
    let (schema, value) = read(reader, bytes, &arena).await?;
    json::Writer::new(&schema).write(&value, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), body].concat()
}

fn record(fields: serde_json::Value) -> serde_json::Value {
    let fields = fields.as_object().unwrap().iter();
    let fields: Vec<_> = fields.map(|(n, t)| json!({"name": n, "type": t})).collect();
    json!({"type": "record", "name": "R", "fields": fields})
}

/// A struct with no name is given one.
fn nameless(schema: &Schema) -> Schema {
    let field = |field: &Field| Field {
        schema: nameless(&field.schema),
        ..field.clone()
    };
    let ty = match &schema.ty {
        Type::List(item) => Type::List(nameless(item).into()),
        Type::Map(entry) => Type::Map(entry.each_ref().map(nameless).into()),
        Type::Struct(fields) => Type::Struct(fields.iter().map(field).collect()),
        scalar => scalar.clone(),
    };
    Schema {
        ty,
        name: None,
        ..schema.clone()
    }
}

/// Avro has one word for null and absent.
fn spelt(value: Value<'_>) -> String {
    format!("{value:?}").replace("Absent", "Null")
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn we_read_the_schema_and_values_that_we_wrote(fields in samples::fields(), mut rng in dice()) {
        block_on(async {
            let (topic, arena) = (Topic::new(), Arena::new());
            let mut bound = topic.bind(&target(&[], &fields)).await.unwrap();
            let mut reader = through(topic.0.clone());
            for _ in 0..4 {
                let row = samples::row(&fields, &mut rng, &arena);
                let bytes = encode(&mut bound, Serialized::value, row).await;
                let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
                assert_eq!(nameless(&schema).fields(), fields);
                assert_eq!(spelt(value), spelt(Value::Struct(row)));
                let theirs = topic.row(&bytes).await;
                assert_eq!(samples::row_as_avro(&fields, value.members().unwrap()), theirs);
            }
        });
    }

    #[test]
    fn av7_each_version_of_a_column_is_read_as_it_was_written(
        types in prop::collection::vec(samples::scalar(), 2..6),
        mut rng in dice(),
    ) {
        block_on(async {
            let (topic, arena) = (Topic::new(), Arena::new());
            let mut reader = through(topic.0.clone());
            for ty in types {
                let fields = [Field::new("c", Schema { optional: rng.random(), ..Schema::required(ty) })];
                let mut bound = topic.bind(&accepted(target(&[], &fields))).await.unwrap();
                let row = samples::row(&fields, &mut rng, &arena);
                let bytes = encode(&mut bound, Serialized::value, row).await;
                let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
                assert_eq!(schema.fields(), fields);
                assert_eq!(spelt(value), spelt(Value::Struct(row)));
            }
        });
    }

    #[test]
    fn av9_damaged_bytes_are_a_bad_record_at_worst(fields in samples::fields(), mut rng in dice()) {
        block_on(async {
            let (topic, arena) = (Topic::new(), Arena::new());
            let mut bytes = topic.value(&fields, samples::row(&fields, &mut rng, &arena)).await;
            let mut reader = through(topic.0.clone());
            let cut = read(&mut reader, &bytes[..bytes.len() - 1], &arena).await;
            assert_eq!(cut.unwrap_err().kind(), ErrorKind::BadRecord);
            for _ in 0..8 {
                let place = rng.random_range(0..bytes.len());
                bytes[place] = rng.random();
                if let Err(error) = as_json(&mut reader, &bytes).await {
                    assert_eq!(error.kind(), ErrorKind::BadRecord);
                }
            }
        });
    }
}

#[tokio::test]
async fn av6_names_natives_and_former_names_come_back() {
    let (topic, arena) = (Topic::new(), Arena::new());
    topic.value(&[required("a-b", INT)], &[Value::Int(1)]).await;
    let mut renamed = required("é", Type::Int(Width::W16));
    renamed.former_names = vec!["a-b".into()];
    renamed.schema.native = Some("smallint".into());
    let fields = [renamed, required("added", Type::Any)];
    let row = [Value::Int(2), Value::Wire(&json::CODEC, b"[1e400]")];
    let bytes = topic.value(&fields, &row).await;

    let mut reader = through(topic.0.clone());
    let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
    assert_eq!(value, Value::Struct(&row));
    let mut expected = fields.clone();
    expected[0].possible_names = vec!["a_u002db".into()];
    assert_eq!(*schema, Schema::structure("shop.t.Value", expected));
    let (again, _) = read(&mut reader, &bytes, &arena).await.unwrap();
    assert!(Arc::ptr_eq(&schema, &again));
}

#[tokio::test]
async fn an_unusual_key_keeps_its_type() {
    let (topic, arena) = (Topic::new(), Arena::new());
    let key = [required("day", Type::Date)];
    let row = [Value::Verbatim("infinity")];
    let bytes = topic.key(&target(&key, &key), &row).await;
    let mut reader = Deserializer::for_keys(config(ReadFormat::Auto), Some(topic.0)).unwrap();
    let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
    assert_eq!(schema.fields(), [optional("day", Type::Date)]);
    assert_eq!(value, Value::Struct(&row));
}

#[tokio::test]
async fn reads_what_apache_avro_writes() {
    let logical = |ty, name| json!({"type": ty, "logicalType": name});
    let schema = record(json!({
        "suit": {"type": "enum", "name": "Suit", "symbols": ["Z", "A"]},
        "hash": {"type": "fixed", "name": "Hash", "size": 2},
        "uuid": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
        "price": {"type": "fixed", "name": "Price", "size": 4, "logicalType": "decimal", "precision": 9, "scale": 2},
        "big": logical("bytes", "big-decimal"),
        "time": logical("int", "time-millis"),
        "at": logical("long", "timestamp-millis"),
        "local": logical("long", "local-timestamp-nanos"),
        "either": ["int", "null", "string", {"type": "record", "name": "Inner", "fields": [{"name": "x", "type": "Suit"}]}],
        "next": ["null", "R"],
    }));
    let node = |either, next| {
        let values = [
            Avro::Enum(1, "A".into()),
            Avro::Fixed(2, vec![1, 2]),
            Avro::Uuid("0a1b2c3d-0000-4000-8000-00000000000f".parse().unwrap()),
            Avro::Decimal(apache_avro::Decimal::new([0xff, 0xff, 0xff, 0xfb]).unwrap()),
            Avro::BigDecimal("-1.250".parse().unwrap()),
            Avro::TimeMillis(1),
            Avro::TimestampMillis(-1),
            Avro::LocalTimestampNanos(1),
            either,
            next,
        ];
        let names = schema["fields"].as_array().unwrap().iter();
        let names = names.map(|field| field["name"].as_str().unwrap().to_owned());
        Avro::Record(names.zip(values).collect())
    };
    let inner = Avro::Record(vec![("x".into(), Avro::Enum(0, "Z".into()))]);
    let last = node(
        Avro::Union(3, inner.into()),
        Avro::Union(0, Avro::Null.into()),
    );
    let first = node(
        Avro::Union(0, Avro::Int(7).into()),
        Avro::Union(1, last.into()),
    );
    let theirs = apache_avro::Schema::parse(schema.clone()).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&theirs);
    let bytes = writer.build().unwrap().write_value_to_vec(first).unwrap();

    let same = r#""suit":"A","hash":"AQI=","uuid":"0a1b2c3d-0000-4000-8000-00000000000f","price":"-0.05","big":"-1.250","time":"00:00:00.001000","at":"1969-12-31T23:59:59.999000Z","local":"1970-01-01 00:00:00.000000001""#;
    assert_eq!(
        as_json(&mut given(&schema).unwrap(), &bytes).await.unwrap(),
        format!(r#"{{{same},"either":7,"next":{{{same},"either":{{"x":"Z"}},"next":null}}}}"#)
    );
}

#[tokio::test]
async fn av1_connects_properties_are_kept_and_its_defaults_are_not() {
    let parameters = json!({"__debezium.source.column.type": "VARCHAR", "__debezium.source.column.length": "16"});
    let entry = json!({"type": "record", "name": "MapEntry", "namespace": "io.confluent.connect.avro",
        "fields": [{"name": "key", "type": "int"}, {"name": "value", "type": "boolean"}]});
    let schema = json!({"type": "record", "name": "R", "fields": [
        {"name": "a", "type": [{"type": "string", "connect.default": "x", "connect.parameters": parameters}, "null"], "default": "x"},
        {"name": "b", "type": {"type": "int", "connect.type": "int16"}},
        {"name": "c", "type": {"type": "long", "connect.name": "io.debezium.time.MicroTime"}},
        {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2,
            "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}},
        {"name": "e", "type": {"type": "array", "items": entry}},
    ]});
    let (mut reader, arena) = (given(&schema).unwrap(), Arena::new());
    // The map is one block with a negative count and a size, and then one without.
    let bytes = [2, 4, 6, 2, 150, 1, 4, 2, 1, 2, 4, 0, 0];
    let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
    let entries = [
        [Value::Int(1), Value::Bool(true)],
        [Value::Int(2), Value::Bool(false)],
    ];
    let row = [
        Value::Null,
        Value::Int(2),
        Value::Int(3),
        Value::Text("-1.06"),
        Value::Map(&entries),
    ];
    assert_eq!(value, Value::Struct(&row));
    let column = |index: usize| &schema.fields()[index].schema;
    assert_eq!(column(0).native.as_deref(), Some("varchar(16)"));
    assert_eq!(column(1).ty, Type::Int(Width::W16));
    assert_eq!(
        column(2).name.as_deref(),
        Some("io.debezium.time.MicroTime")
    );
    assert_eq!(column(3).ty, Type::Numeric);
}

#[tokio::test]
async fn av7_references_are_followed() {
    let registry = Log::default().registry();
    let address = serve(router(registry.clone())).await;
    let mut id = 0;
    for (subject, fields, references) in [
        ("Money", json!({"cents": "int"}), vec![]),
        ("Line", json!({"price": "Money"}), vec!["Money"]),
        (
            "Order",
            json!({"line": "Line", "total": "Money"}),
            vec!["Line", "Money"],
        ),
    ] {
        let mut schema = record(fields);
        schema["name"] = json!(subject);
        let references = references
            .iter()
            .map(|to| json!({"name": to, "subject": to, "version": 1}));
        let body =
            json!({"schema": schema.to_string(), "references": references.collect::<Vec<_>>()});
        let url = format!("http://{address}/subjects/{subject}/versions");
        let reply = reqwest::Client::new()
            .post(url)
            .json(&body)
            .send()
            .await
            .unwrap();
        id = reply.json::<serde_json::Value>().await.unwrap()["id"]
            .as_u64()
            .unwrap();
    }
    for registry in [remote(&address), registry] {
        let order = as_json(&mut through(registry), &framed(id as u32, &[2, 4])).await;
        assert_eq!(
            order.unwrap(),
            r#"{"line":{"price":{"cents":1}},"total":{"cents":2}}"#
        );
    }
}

fn remote(address: &str) -> Arc<dyn Registry> {
    let settings = [("schema.registry.url".into(), format!("http://{address}"))].into();
    let config = RegistryConfig::read(&mut rowtide_model::settings::Reader::new(&settings));
    Arc::new(RemoteRegistry::new(&config).unwrap().unwrap())
}

#[tokio::test]
async fn av9_an_outage_is_transient_and_an_unknown_id_is_a_bad_record() {
    let failing = axum::Router::new().fallback(async || axum::http::StatusCode::BAD_GATEWAY);
    let empty = Log::default().registry();
    for (registry, bytes, kind, words) in [
        (
            remote(&serve(failing).await),
            framed(9, &[]),
            ErrorKind::Transient,
            "502",
        ),
        (
            remote(&serve(router(empty.clone())).await),
            framed(9, &[]),
            ErrorKind::BadRecord,
            "id 9",
        ),
        (empty.clone(), framed(9, &[]), ErrorKind::BadRecord, "id 9"),
        (
            empty,
            vec![1, 0, 0, 0, 9],
            ErrorKind::BadRecord,
            "magic byte",
        ),
    ] {
        let error = as_json(&mut through(registry), &bytes).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.message().contains(words), "{error}");
    }
}

#[tokio::test]
async fn claims_past_the_limits_are_refused() {
    let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for (schema, bytes, words) in [
        (json!("string"), &huge[..], "ends too early"),
        (json!("string"), &[1], "negative"),
        (json!("string"), &[2, 0xff], "UTF-8"),
        (json!("long"), &[0xff; 11], "64 bits"),
        (json!("int"), &huge, "32 bits"),
        (json!("int"), &[0, 0], "left over"),
        (json!(["null", "int"]), &[4], "no such index"),
        (
            json!({"type": "array", "items": "null"}),
            &huge,
            "far more values",
        ),
        (record(json!({"me": "R"})), &[], "nests deeper"),
    ] {
        let error = as_json(&mut given(&schema).unwrap(), bytes)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadRecord);
        assert!(error.message().contains(words), "{schema}: {error}");
    }

    let mut doubling = json!({"type": "record", "name": "L0", "fields": []});
    for level in 1..40 {
        let again = format!("L{}", level - 1);
        doubling = record(json!({"a": doubling, "b": again}));
        doubling["name"] = json!(format!("L{level}"));
    }
    let error = given(&doubling).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Usage);
    assert!(error.message().contains("over 100000 parts"), "{error}");
}
