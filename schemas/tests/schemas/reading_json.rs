//! JSON with and without Connect's wrapper, strings and bytes.

use std::sync::Arc;

use rowtide_model::{Arena, ErrorKind, Type, Value};
use rowtide_schemas::{Deserializer, DeserializerConfig, ReadFormat, json};

use crate::reading::{as_json, config, read};

fn reader(wrapped: Option<bool>) -> Deserializer {
    let config = DeserializerConfig {
        wrapped,
        ..config(ReadFormat::Auto)
    };
    Deserializer::new(config, None).unwrap()
}

fn wrap(schema: &str, payload: &str) -> Vec<u8> {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#).into()
}

const PAIR: &str = r#"{"type":"struct","fields":[{"type":"int64","field":"a"},{"type":"string","optional":true,"default":"x","field":"b"}]}"#;

#[tokio::test]
async fn rt7_wrapped_values_are_exact() {
    let decimal = r#"{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}"#;
    let money = decimal.replace(r#""2""#, r#""2","connect.decimal.precision":"5""#);
    let forty = "1234567890123456789012345678901234567890.5";
    let mut reader = reader(None);
    for (schema, payload, expected) in [
        (
            r#"{"type":"int64"}"#,
            "9007199254740993",
            "9007199254740993",
        ),
        (decimal, forty, &*format!(r#""{forty}0""#)),
        (decimal, r#""/w==""#, r#""-0.01""#),
        (&money, "1E+2", r#""100.00""#),
        (r#"{"type":"float"}"#, "0.1", "0.1"),
        (r#"{"type":"double"}"#, r#""-Infinity""#, r#""-Infinity""#),
        (
            r#"{"type":"int32","name":"org.apache.kafka.connect.data.Date"}"#,
            "-1",
            r#""1969-12-31""#,
        ),
        (
            r#"{"type":"array","items":{"type":"bytes","optional":true}}"#,
            r#"["AQI=",null]"#,
            r#"["AQI=",null]"#,
        ),
        (
            r#"{"type":"map","keys":{"type":"int8"},"values":{"type":"boolean"}}"#,
            "[[1,true]]",
            r#"[{"key":1,"value":true}]"#,
        ),
        (PAIR, r#"{"b":null,"a":1}"#, r#"{"a":1,"b":null}"#),
        (PAIR, r#"{"a":1}"#, r#"{"a":1,"b":"x"}"#),
        (PAIR, "null", "null"),
        ("null", r#"{"n":1e400}"#, r#"{"n":1e400}"#),
    ] {
        // The second time, the schema is known by its bytes.
        for _ in 0..2 {
            assert_eq!(
                as_json(&mut reader, &wrap(schema, payload)).await.unwrap(),
                expected
            );
        }
    }
}

#[tokio::test]
async fn a_schema_keeps_its_address_while_others_come_between() {
    let (mut reader, arena) = (reader(None), Arena::new());
    let (pair, text) = (
        wrap(PAIR, r#"{"a":1}"#),
        wrap(r#"{"type":"string"}"#, r#""""#),
    );
    let (first, _) = read(&mut reader, &pair, &arena).await.unwrap();
    read(&mut reader, &text, &arena).await.unwrap();
    let (again, _) = read(&mut reader, &pair, &arena).await.unwrap();
    assert!(Arc::ptr_eq(&first, &again));
}

#[tokio::test]
async fn what_is_not_wrapped_stays_as_it_is() {
    let arena = Arena::new();
    for (wrapped, bytes) in [
        (None, br#"{"n":12345678901234567890.10}"#.to_vec()),
        (None, wrap(r#""public""#, "1")),
        (None, wrap(PAIR, r#"1,"more":2"#)),
        (Some(false), wrap(PAIR, "1")),
    ] {
        let mut reader = reader(wrapped);
        read(&mut reader, &wrap(PAIR, r#"{"a":1}"#), &arena)
            .await
            .unwrap();
        let (schema, value) = read(&mut reader, &bytes, &arena).await.unwrap();
        assert_eq!(
            (&schema.ty, value),
            (&Type::Any, Value::Wire(&json::CODEC, &bytes))
        );
    }
}

#[tokio::test]
async fn bad_json_is_a_bad_record_that_shows_no_value() {
    for (wrapped, bytes, words) in [
        (None, br#"{"secret"#.to_vec(), "not valid JSON"),
        (None, Vec::new(), "not valid JSON"),
        (
            Some(true),
            br#"{"a":"secret"}"#.to_vec(),
            "just `schema` and `payload`",
        ),
        (None, wrap(PAIR, r#"{"a":"secret"}"#), "in `a`"),
        (None, wrap(PAIR, r#"{"a":1.5}"#), "not of its type"),
        (None, wrap(PAIR, r#"{"a":null}"#), "required"),
        (
            None,
            wrap(PAIR, r#"{"a":1,"secret":2}"#),
            "the schema lacks",
        ),
        (
            None,
            wrap(r#"{"type":"object"}"#, "{}"),
            "not one of Kafka Connect's",
        ),
    ] {
        let error = as_json(&mut reader(wrapped), &bytes).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadRecord);
        let message = error.message();
        assert!(
            message.contains(words) && !message.contains("secret"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_key_that_is_not_json_is_a_string_or_bytes() {
    let arena = Arena::new();
    let mut reader = Deserializer::for_keys(config(ReadFormat::Auto), None).unwrap();
    for (bytes, expected) in [
        (
            &br#"{"id":1}"#[..],
            Value::Wire(&json::CODEC, br#"{"id":1}"#),
        ),
        (b"17", Value::Wire(&json::CODEC, b"17")),
        (b"007", Value::Text("007")),
        (b"null", Value::Text("null")),
        (b"{abc}", Value::Text("{abc}")),
        (b"", Value::Text("")),
        (&[0xff], Value::Bytes(&[0xff])),
        (&7u64.to_be_bytes(), Value::Bytes(&7u64.to_be_bytes())),
    ] {
        assert_eq!(read(&mut reader, bytes, &arena).await.unwrap().1, expected);
    }
}
