//! Values arrive exactly.

use apache_avro::types::Value as Avro;
use proptest::prelude::*;
use rowtide_model::sink::Target;
use rowtide_model::{
    Arena, Envelope, ErrorKind, Event, Op, Schema, Table, TableName, Type, Value, Width,
};
use rowtide_schemas::{Serialized, json};

use crate::kit::*;
use crate::samples::{self, block_on, dice, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn apache_avro_reads_what_we_write(fields in samples::fields(), mut rng in dice()) {
        block_on(async {
            let (topic, arena) = (Topic::new(), Arena::new());
            let mut bound = topic.bind(&target(&[], &fields)).await.unwrap();
            for _ in 0..4 {
                let row = samples::row(&fields, &mut rng, &arena);
                let bytes = encode(&mut bound, Serialized::value, row).await;
                assert_eq!(topic.row(&bytes).await, samples::row_as_avro(&fields, row));
            }
            let versions = topic.versions().await;
            topic.bind(&target(&[], &fields)).await.unwrap();
            assert_eq!(topic.versions().await, versions);
        });
    }
}

#[tokio::test]
async fn av1_null_stays_null() {
    let (topic, fields) = (
        Topic::new(),
        [optional("a", Type::Text), optional("b", Type::Text)],
    );
    let bytes = topic.value(&fields, &[Value::Null, Value::Absent]).await;
    assert_eq!(bytes, [0, 0, 0, 0, 1, 0, 0]);
    assert_eq!(topic.row(&bytes).await, [Avro::Null, Avro::Null]);
}

#[tokio::test]
async fn av2_decimals_are_exact() {
    let topic = Topic::new();
    let fields = [
        required("a", decimal(5, 0)),
        required("b", decimal(5, 2)),
        required("c", Type::Numeric),
        required("d", decimal(5, 2)),
    ];
    let row = [
        Value::Decimal(&[0xff], 0),
        Value::Decimal(&[0, 0x80], 2),
        Value::Text("1.500"),
        Value::Verbatim("NaN"),
    ];
    let bytes = topic.value(&fields, &row).await;
    assert_eq!(bytes[5..], *b"\x02\xff\x04\x00\x80\x0a1.500\x02\x06NaN");
    assert_eq!(topic.row(&bytes).await, samples::row_as_avro(&fields, &row));
}

#[tokio::test]
async fn av3_extremes_are_exact_and_local_time_stays_local() {
    let topic = Topic::new();
    let fields = [
        required("u", decimal(20, 0)),
        required("l", Type::Timestamp),
        required("i", Type::Instant),
    ];
    let row = [
        Value::Decimal(b"\0\xff\xff\xff\xff\xff\xff\xff\xff", 0),
        Value::Timestamp(-1),
        Value::Instant(-1),
    ];
    assert_eq!(
        topic.row(&topic.value(&fields, &row).await).await,
        samples::row_as_avro(&fields, &row)
    );

    for number in (0..64).flat_map(|shift| [i64::MAX >> shift, i64::MIN >> shift, 1 << shift]) {
        let topic = Topic::new();
        let bytes = topic
            .value(&[required("n", LONG)], &[Value::Int(number)])
            .await;
        assert_eq!(topic.row(&bytes).await, [Avro::Long(number)]);
    }
}

#[tokio::test]
async fn av4_names_are_valid_and_distinct_or_it_stops() {
    let topic = Topic::new();
    topic
        .bind(&target(
            &[],
            &["a-b", "a_b", "1x", "é"].map(|name| required(name, INT)),
        ))
        .await
        .unwrap();
    insta::assert_snapshot!(topic.fields().await, @r#"
    {"name":"a_u002db","type":"int","rowtide.name":"a-b"}
    {"name":"a_b","type":"int"}
    {"name":"_1x","type":"int","rowtide.name":"1x"}
    {"name":"_u00e9","type":"int","rowtide.name":"é"}
    "#);
    let error = topic
        .refusal(&target(&[], &[required("1x", INT), required("_1x", INT)]))
        .await;
    assert_eq!(
        error.message(),
        "`1x` and `_1x` of shop.t.Value are both `_1x` in Avro"
    );
}

#[tokio::test]
async fn a_value_that_breaks_its_schema_is_a_bad_record() {
    let mut bound = Topic::new()
        .bind(&target(&[], &[required("n", INT)]))
        .await
        .unwrap();
    for value in [
        Value::Null,
        Value::Absent,
        Value::Int(1 << 31),
        Value::Text("secret"),
    ] {
        let error = bound
            .value(&Value::Struct(&[value]), &mut Vec::new())
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadRecord);
        assert!(error.message().contains("`n`") && !error.message().contains("secret"));
    }
}

#[tokio::test]
async fn a_schemaless_value_travels_as_a_string_of_json() {
    let topic = Topic::new();
    let document = format!("[{}1e400]", "1,".repeat(100));
    let row = [Value::Wire(&json::CODEC, document.as_bytes())];
    let bytes = topic.value(&[optional("doc", Type::Any)], &row).await;
    assert_eq!(topic.row(&bytes).await, [text(&document)]);
}

#[tokio::test]
async fn refuses_a_schema_nested_past_the_limit() {
    let nest = |depth| (0..depth).fold(INT, |ty, _| Type::Struct([optional("f", ty)].into()));
    Topic::new()
        .bind(&target(&[], &[optional("f", nest(23))]))
        .await
        .unwrap();
    let error = Topic::new()
        .refusal(&target(&[], &[optional("f", nest(24))]))
        .await;
    assert!(error.message().contains("deeper than 24"));
}

#[tokio::test]
async fn an_envelope_defines_its_row_once() {
    let mut small = optional("n", Type::Int(Width::W16));
    small.schema = Schema {
        native: Some("smallint".into()),
        ..small.schema
    };
    let name = TableName {
        db: "shop".into(),
        schema: None,
        table: "t".into(),
    };
    let table = Table::new("test", name, vec![required("id", LONG), small], vec![0]);
    let (envelope, arena) = (Envelope::new(table, "p".into(), &[]), Arena::new());
    let event = Event {
        op: Op::Create,
        before: None,
        after: Some(&[Value::Int(1), Value::Int(2)]),
        position: Default::default(),
        committed_ms: 3,
        seen_ms: 4,
        copied: false,
        details: &[],
    };
    let (record, topic) = (envelope.record(&event, &arena), Topic::new());
    let mut bound = topic
        .bind(&Target {
            shape: record.shape.clone(),
            ..target(&[], &[])
        })
        .await
        .unwrap();
    let bytes = encode(
        &mut bound,
        Serialized::value,
        record.value.members().unwrap(),
    )
    .await;
    assert_eq!(
        topic.row(&bytes).await[1],
        Avro::Array(vec![Avro::Long(1), Avro::Int(2)])
    );
    insta::assert_snapshot!(topic.latest("key").await, @r#"{"type":"record","name":"Key","namespace":"shop.t","fields":[{"name":"id","type":"long"}]}"#);
    insta::assert_snapshot!(topic.fields().await.lines().take(2).collect::<Vec<_>>().join("\n"), @r#"
    {"name":"before","type":["null",{"type":"record","name":"Value","namespace":"shop.t","fields":[{"name":"id","type":"long"},{"name":"n","type":["null","int"],"default":null,"rowtide.type":"int16","rowtide.native":"smallint"}],"rowtide.name":"shop.t.Value"}],"default":null}
    {"name":"after","type":["null","shop.t.Value"],"default":null}
    "#);
}
