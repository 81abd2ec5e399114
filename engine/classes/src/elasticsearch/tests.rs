use rowtide_model::{Arena, Value};
use rowtide_schemas::json;

use super::SINK;
use super::documents::id_of;
use crate::tests::{recipe, refusal};

#[test]
fn the_nodes_become_one_url() {
    for (theirs, ours) in [
        ("http://a:9200, http://b/", "elasticsearch://a:9200,b:80/"),
        (
            "https://u:p@[::1]/es",
            "elasticsearch+https://u:p@[::1]:443/es",
        ),
        ("a:9200", "elasticsearch://a:9200/"),
    ] {
        assert_eq!(
            recipe(&SINK, &format!("connection.url={theirs}"))
                .unwrap()
                .url,
            ours
        );
    }
}

#[test]
fn what_we_lack_is_refused_by_name() {
    for line in [
        "connection.url=https://u:hunter2@a,http://b",
        "connection.url=",
        "data.stream.type=logs",
        "external.version.header=v",
        "elastic.https.ssl.truststore.type=JKS\nelastic.https.ssl.truststore.location=a.jks",
        "topic.to.external.resource.mapping=a:b",
    ] {
        let error = refusal(&SINK, &format!("connection.url=http://a\n{line}"));
        let key = line.split('=').next().unwrap();
        assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_key_has_one_id_in_whatever_order_its_members_are_written() {
    let arena = Arena::new();
    for (key, id) in [
        (r#"{"id":2,"part":"a"}"#, "2,a"),
        (r#"{"part":"a","id":2}"#, "2,a"),
        (r#"{"k":[{"a":1,"b":1.50}]}"#, r#"[{"a":1,"b":1.50}]"#),
        (r#"{"k":[{"b": 1.50, "a": 1}]}"#, r#"[{"a":1,"b":1.50}]"#),
        (r#""b,a""#, "b,a"),
        ("7", "7"),
    ] {
        let document = Value::Wire(&json::CODEC, key.as_bytes());
        assert_eq!(id_of(document, &arena).unwrap(), id, "{key}");
    }
    let with_schema = Value::Struct(&[Value::Text("a"), Value::Int(2)]);
    assert_eq!(id_of(with_schema, &arena).unwrap(), "a,2");
}
