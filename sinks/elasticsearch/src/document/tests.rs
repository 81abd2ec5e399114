use std::collections::HashMap;

use rowtide_model::Schema;

use super::*;

fn id(spellings: &[Spelling], key: &[Value<'_>]) -> String {
    let mut out = Vec::new();
    id::write(spellings, key, &Arena::new(), &mut Vec::new(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn bare() -> Spelling {
    Spelling::Bare(json::Writer::new(&Schema::required(Type::Any)))
}

#[test]
fn es7_no_two_keys_share_an_id() {
    let (long, hashed) = ("x".repeat(600), id(&[bare()], &[Value::Text("")]));
    let texts = ["", ",", "\\", "\\,", ",,", "a", "a,", "a\\", &long, &hashed];
    let (mut singles, mut pairs) = (HashMap::new(), HashMap::new());
    for one in texts.map(Value::Text) {
        assert_eq!(singles.insert(id(&[bare()], &[one]), one), None);
        for key in texts.map(|other| [one, Value::Text(other)]) {
            assert_eq!(pairs.insert(id(&[bare(), bare()], &key), key), None);
        }
    }
    assert!((singles.keys().chain(pairs.keys())).all(|id| (1..=512).contains(&id.len())));
}

#[test]
fn es7_a_key_keeps_its_id_without_its_type_unless_its_column_mixes_types() {
    for (typed, text) in [
        (Value::Int(-7), "-7"),
        (Value::Decimal(&[15], 1), "1.5"),
        (Value::Date(1), "1970-01-02"),
        (Value::Bytes(&[0, 255]), "AP8="),
    ] {
        let ids = [typed, Value::Text(text)].map(|value| id(&[bare()], &[value]));
        assert_eq!(ids, [text; 2]);
    }
    let mixed = [
        Value::Int(1),
        Value::Text("1"),
        Value::Text("\"1\""),
        Value::Text("one"),
    ];
    let ids = mixed.map(|value| id(&[Spelling::Typed], &[value]));
    assert_eq!(ids, ["1", r#""1""#, r#""\"1\"""#, "one"]);
}

#[test]
fn es5_a_patch_replaces_whole_fields_wherever_they_were() {
    let body = br#"{"a":{"x":1},"n":1.10,"_unindexed.b":"[]","c":1,"_digest":"old"}"#;
    let (part, mut out) = (br#"{"a":{},"b":2,"_unindexed.c":"3","d":null}"#, Vec::new());
    overlay(body, part, &[b'f'; 40], &mut out).unwrap();
    let digest = "f".repeat(DIGEST);
    let wanted =
        format!(r#"{{"a":{{}},"n":1.10,"b":2,"_unindexed.c":"3","_digest":"{digest}","d":null}}"#);
    assert_eq!(String::from_utf8(out).unwrap(), wanted);
}

#[test]
fn a_key_that_a_release_would_split_and_refuse_is_set_aside_there() {
    use crate::server::Flat;

    let deep = format!(r#"{{"{}a":1}}"#, "a.".repeat(70));
    let judge =
        |json: &str, flat| fit::judge("j", json.as_bytes(), Takes::Objects, flat, &Arena::new());
    for json in [
        r#"{"":1}"#,
        r#"{".env":1}"#,
        r#"[{"x":{"a..b":1}}]"#,
        r#"{"a. ":1}"#,
        &deep,
    ] {
        assert_eq!(judge(json, Flat::Dotted), Fit::Aside, "{json}");
        assert_eq!(judge(json, Flat::Flattened), Fit::AsItIs, "{json}");
    }
    assert_eq!(judge(r#"{"a.b":1}"#, Flat::Dotted), Fit::AsItIs);
}

#[test]
fn a_patch_finds_its_fields_in_any_order() {
    let (body, mut out) = (br#"{"a":1,"b":1,"c":1}"#, Vec::new());
    overlay(body, br#"{"c":2,"d":2,"a":2}"#, b"", &mut out).unwrap();
    assert_eq!(out, br#"{"a":2,"b":1,"c":2,"d":2}"#);
}
