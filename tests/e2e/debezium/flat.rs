//! Records with no envelope, and masks on what comes from a topic.

use rowtide_kit::{Broker, Database, unique_name};

use super::{apply, columns};

/// An empty key or value stands for none.
fn produce(topic: &str, records: &[(&str, &str)]) {
    let broker = Broker::shared();
    if broker.partitions(topic) == 0 {
        broker.create_topic(topic, 1, &[]);
    }
    for record in records {
        let [key, value] = [record.0, record.1].map(|it| (!it.is_empty()).then_some(it.as_bytes()));
        broker.produce(topic, key, value);
    }
}

fn rows(db: &Database, table: &str) -> Vec<String> {
    db.column(&format!("SELECT t::text FROM {table} t ORDER BY 1"))
}

#[test]
fn rt7_flat_json_becomes_a_table_that_grows() {
    let (prefix, target) = (unique_name(), Database::create());
    produce(
        &format!("{prefix}.users"),
        &[
            ("a", r#"{"age":1,"tags":null}"#),
            ("b", r#"{"age":9007199254740993}"#),
            ("c", r#"{"age":3}"#),
            ("a", r#"{"age":0.10,"tags":[12345678901234567890123]}"#),
            ("c", ""),
        ],
    );
    produce(&format!("{prefix}.clicks"), &[("", r#"{"ok":true}"#); 2]);
    apply(&prefix, &target).succeed();
    assert_eq!(
        columns(&target, "users"),
        ["age numeric", "id text", "tags json"]
    );
    assert_eq!(
        rows(&target, "users"),
        [
            "(0.10,a,[12345678901234567890123])",
            "(9007199254740993,b,)"
        ]
    );
    assert_eq!(rows(&target, "clicks"), ["(t)", "(t)"]);
}

#[test]
fn kf7_the_first_record_of_a_run_may_delete_or_clear() {
    let (prefix, target) = (unique_name(), Database::create());
    let topic = format!("{prefix}.users");
    produce(
        &topic,
        &[
            (r#""1""#, r#"{"id":1,"a":1,"b":1}"#),
            (r#""2""#, r#"{"id":2,"a":2,"b":2}"#),
        ],
    );
    apply(&prefix, &target).succeed();
    produce(
        &topic,
        &[(r#""1""#, ""), (r#""2""#, r#"{"id":2,"a":null}"#)],
    );
    apply(&prefix, &target).succeed();
    assert_eq!(rows(&target, "users"), ["(2,,)"]);
    assert_eq!(
        columns(&target, "users"),
        ["id bigint", "a bigint", "b bigint"]
    );
}

#[test]
fn flat_avro_becomes_a_table_of_its_types() {
    let (prefix, target) = (unique_name(), Database::create());
    let schema = r#"{"type":"record","name":"Sale","fields":[
        {"name":"sku","type":"string"},
        {"name":"day","type":{"type":"int","logicalType":"date"}},
        {"name":"price","type":["null",{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}]}]}"#;
    let records = [
        ("", "\x02a\x00\x00"),
        ("", "\x02b\x01\x00"),
        ("", "\x02a\x02\x02\x02\x7f"),
    ];
    produce(&format!("{prefix}.sales"), &records);
    let run = apply(&prefix, &target).set("value.schema", schema);
    run.set("pk.fields", "sku").succeed();
    assert_eq!(
        columns(&target, "sales"),
        ["sku text", "day date", "price numeric(5,2)"]
    );
    assert_eq!(
        rows(&target, "sales"),
        ["(a,1970-01-02,1.27)", "(b,1969-12-31,)"]
    );
}

#[test]
fn a_mask_holds_through_kafka() {
    for format in ["avro", "json"] {
        let (source, target) = (Database::create(), Database::create());
        source.sql(
            "CREATE TABLE users (id int PRIMARY KEY, email text, pin int);
             CREATE TABLE shops (id int PRIMARY KEY, email text);
             INSERT INTO users VALUES (1, 'secret', 987654321);
             INSERT INTO shops VALUES (1, 'open')",
        );
        (crate::pipeline("run", &source).set("format", format).once()).succeed();
        let hiding = |run: rowtide_kit::Rowtide| {
            run.set("transforms", "m")
                .set("transforms.m.type", "MaskField")
                .set("transforms.m.fields", "users.email")
                .set("column.exclude.list", "public.users.pin")
        };
        hiding(apply(source.name(), &target)).succeed();
        assert_eq!(rows(&target, "users"), [r#"(1,"")"#]);
        assert_eq!(rows(&target, "shops"), ["(1,open)"]);

        let print = crate::rowtide()
            .args(["run", &Broker::shared().url()])
            .once();
        let print = print.set("topics.regex", format!(r"{}\..*", source.name()));
        let printed = format!("{:?}", hiding(print).succeed().json_lines());
        assert!(printed.contains("open"), "{printed}");
        assert!(
            !printed.contains("secret") && !printed.contains("987654321"),
            "{printed}"
        );
    }
}

/// As after a change of key in a topic with several partitions.
#[test]
fn pg2_a_placeholder_for_a_row_that_the_target_lacks_stops() {
    let source = r#"{"version":"3","db":"shop","schema":"public","table":"t"}"#;
    for known in [r#""id":2,"n":1"#, r#""id":2"#] {
        let (prefix, target) = (unique_name(), Database::create());
        let after = format!(r#"{{{known},"body":"__debezium_unavailable_value"}}"#);
        let create = format!(r#"{{"before":null,"after":{after},"op":"c","source":{source}}}"#);
        produce(&format!("{prefix}.t"), &[(r#"{"id":2}"#, &create)]);
        let exit = apply(&prefix, &target).finish();
        exit.expect_code(1).expect_log("public.t lacks a row");
    }
}
