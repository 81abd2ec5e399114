//! Kafka Connect's and Debezium's transforms where Java's cannot be compared: on our own envelope
//! and types, on envelopes with no schema, and in what they refuse.

use std::fmt::Write;

use super::topics::{Pipe, TEXT, as_json, envelope, structure, wrapped};
use super::*;

/// `Type key=value …`, for one transform.
pub fn one(transform: &str) -> String {
    let mut words = transform.split(' ');
    let mut settings = format!("transforms=t transforms.t.type={}", words.next().unwrap());
    words.for_each(|word| write!(settings, " transforms.t.{word}").unwrap());
    settings
}

fn shown(record: Record<'_>) -> String {
    let key = (record.shape.key.as_ref()).map_or("-".into(), |key| as_json(key, record.key));
    let mut value = as_json(&record.shape.value, record.value);
    // The source is long, and no transform here changes it.
    if let Some(start) = value.find(r#""source":{"#) {
        value.replace_range(start..=start + value[start..].find('}').unwrap(), "…");
    }
    let headers = (record.headers.iter()).map(|(name, value)| format!(" {name}={value:?}"));
    format!(
        "{} {key} {value}{}",
        record.topic,
        String::from_iter(headers)
    )
}

fn outcome(results: Result<Vec<String>>) -> String {
    match results {
        Ok(results) if results.is_empty() => "dropped".to_owned(),
        Ok(results) => results.join("\n  "),
        Err(error) => error.to_string().replace('\n', "\n  "),
    }
}

fn applied(settings: &str, record: Record<'_>) -> String {
    let mut results = Vec::new();
    let look = &mut |record: Record<'_>| results.push(shown(record));
    let passed = build(settings).and_then(|chain| pass(&chain, record, look));
    outcome(passed.map(|()| results))
}

const ON_AN_UPDATE: [&str; 13] = [
    "Cast spec=ssn:int32",
    "Cast spec=users.ssn:int8",
    "ReplaceField exclude=email renames=ssn:tin",
    "ReplaceField include=op,after",
    "ReplaceField exclude=source,ssn",
    "ReplaceField renames=ssn:email",
    "HeaderFrom fields=ssn headers=h operation=move",
    "ValueToKey fields=ssn",
    "ExtractField field=ssn",
    "InsertField offset.field=o",
    "ExtractNewRecordState delete.handling.mode=rewrite add.fields=db,lsn add.headers=table",
    "ExtractNewRecordState route.by.field=ssn",
    "ByLogicalTableRouter topic.regex=.* topic.replacement=all key.field.name=of",
];

#[test]
fn a_column_is_found_in_the_rows_of_our_envelope() {
    let each = ON_AN_UPDATE.map(|it| format!("{it}\n  {}\n", applied(&one(it), update())));
    insta::assert_snapshot!(each.concat());
}

#[test]
fn an_envelope_needs_no_schema() {
    let (before, after) = (
        r#"{"id":1,"ssn":"111"}"#,
        r#"{"id":1,"email":null,"ssn":"222"}"#,
    );
    let update = envelope("users", "u", before, after);
    let row = r#"{"id":"e1","aggregatetype":"order","aggregateid":7,"payload":"{\"n\": 1.10}"}"#;
    let event = envelope("outbox", "c", "null", row);
    let others = [
        ("EventRouter table.expand.json.payload=true", &event),
        (
            "EventRouter table.fields.additional.placement=id:envelope",
            &event,
        ),
        ("EventRouter table.field.event.key=absent", &event),
    ];
    let each = ON_AN_UPDATE
        .map(|it| (it, &update))
        .into_iter()
        .chain(others);
    let each = each.map(|(transform, value)| {
        let mut pipe = Pipe::new(build(&one(transform)).unwrap());
        format!(
            "{transform}\n  {}\n",
            outcome(pipe.send(r#"{"id":1}"#, value, shown))
        )
    });
    insta::assert_snapshot!(String::from_iter(each));
}

#[test]
fn our_own_types_are_cast_and_converted_exactly_or_not_at_all() {
    let instant = (Type::Instant, Value::Instant(1_709_211_900_000_250));
    let before_1970 = (Type::Timestamp, Value::Timestamp(-1000));
    let digits = (Type::Numeric, Text("9223372036854775808.50"));
    let endless = (Type::Date, Value::Verbatim("infinity"));
    let not_a_number = (Type::Float64, Value::Float64(f64::NAN));
    let iso = (Type::Text, Text("2024-02-29T13:05:00.25+01:00"));
    let far = (Type::Int(Width::W64), Int(i64::MAX));
    let as_text = "TimestampConverter field=x target.type=string format=yyyy-MM-dd_ss.SSSSSS";
    let each = [
        ("Cast spec=x:string", &instant),
        ("Cast spec=x:string", &before_1970),
        ("Cast spec=x:string", &digits),
        ("Cast spec=x:string", &endless),
        ("Cast spec=x:int64", &digits),
        ("Cast spec=x:int64", &not_a_number),
        ("Cast spec=x:int32", &endless),
        ("Cast spec=x:float32", &not_a_number),
        (as_text, &instant),
        (as_text, &endless),
        (as_text, &far),
        ("TimestampConverter field=x target.type=Date", &before_1970),
        ("TimestampConverter field=x target.type=Timestamp", &iso),
        (
            "TimestampConverter field=x target.type=unix unix.precision=microseconds",
            &instant,
        ),
        ("TimestampConverter field=x target.type=unix", &endless),
    ];
    let each = each.map(|(transform, (ty, value))| {
        let result = applied(&one(transform), flat(ty.clone(), *value));
        format!("{transform}, on {value:?}\n  {result}\n")
    });
    insta::assert_snapshot!(each.concat());
}

#[test]
fn mistaken_settings_are_refused_by_name() {
    let each = [
        one("Cast"),
        one("Cast spec=a:int128"),
        one("Cast spec=int8,a:int8"),
        one("Filter"),
        one("Filter predicate=p"),
        one("Flatten negate=true"),
        one("RegexRouter$Key"),
        one("RegexRouter regex=(?!a).* replacement=b"),
        one("RegexRouter regex=(a) replacement=$2"),
        one("ExtractField field=`a.b field.syntax.version=V2"),
        one("HeaderFrom fields=a,b headers=a operation=move"),
        one("InsertField static.field=a"),
        one("ReplaceField renames=a"),
        one("TimestampConverter target.type=string"),
        one("TimestampRouter timestamp.format=yyyy-ww"),
        one("ExtractNewRecordState drop.fields.header.name=h"),
        one("EventRouter table.fields.additional.placement=a:footer"),
        "predicates=p predicates.p.type=TopicNameMatches predicates.q.type=x".to_owned(),
    ];
    let each = each.map(|settings| {
        let error = build(&settings).map(drop).unwrap_err();
        format!("{settings}\n  {}\n", error.message().replace('\n', "\n  "))
    });
    insta::assert_snapshot!(each.concat());
}

#[test]
fn a_delete_gives_one_tombstone_and_a_lone_tombstone_stays() {
    let mut pipe = Pipe::new(build(&one("ExtractNewRecordState drop.tombstones=true")).unwrap());
    let delete = envelope("users", "d", r#"{"id":1}"#, "null");
    let counts = [(1, &*delete), (2, ""), (3, "")].map(|(serial, value)| {
        pipe.origin.serial = serial;
        pipe.send("1", value, |it| assert_eq!(it.value, Null))
            .unwrap()
            .len()
    });
    assert_eq!(counts, [1, 0, 1]);
    let keyless = pipe.send("", &delete, drop_record).unwrap_err();
    assert!(keyless.message().contains("a delete with no key"));
}

#[test]
fn an_update_that_lacks_its_new_row_does_not_become_a_tombstone() {
    let mut pipe = Pipe::new(build(&one("ExtractNewRecordState")).unwrap());
    let partial = envelope("users", "u", "null", "null");
    let error = pipe.send("1", &partial, drop_record).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadRecord);
    assert!(error.message().contains("has no `after`"), "{error}");
}

#[test]
fn an_envelope_whose_rows_differ_in_type_is_a_bad_record() {
    let (narrow, wide) = (structure(&[]), structure(&[("a", TEXT), ("b", TEXT)]));
    let members = [
        ("before", &*narrow),
        ("after", &wide),
        ("source", &narrow),
        ("op", TEXT),
    ];
    let delete = wrapped(&members, r#"{"before":{},"source":{},"op":"d"}"#);
    for transform in [
        "ValueToKey fields=b",
        "HeaderFrom fields=b headers=b operation=copy",
        "ExtractNewRecordState route.by.field=b",
        "MaskField fields=b",
    ] {
        let mut pipe = Pipe::new(build(&one(transform)).unwrap());
        let error = pipe.send("1", &delete, drop_record).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadRecord);
        assert!(error.message().contains("differ in type"), "{error}");
    }
}

fn drop_record(_: Record<'_>) {}

#[test]
fn a_document_that_is_too_deep_or_too_wordy_to_flatten_is_refused() {
    let deep = r#"{"a":"#.repeat(200) + "1" + &"}".repeat(200);
    let members = Vec::from_iter((0..2000).map(|n| format!(r#""{n}":0"#))).join(",");
    let wordy = format!(r#"{{"{}":{{{members}}}}}"#, "x".repeat(10_000));
    for document in [deep, wordy] {
        let mut pipe = Pipe::new(build(&one("Flatten")).unwrap());
        let error = pipe.send("", &document, drop_record).unwrap_err();
        assert!(error.message().starts_with("cannot flatten"), "{error}");
    }
}

#[test]
fn the_create_of_a_change_of_key_is_no_event() {
    let row = r#"{"id":"e2","aggregatetype":"order","aggregateid":7,"payload":"p"}"#;
    let create = envelope("outbox", "c", "null", row);
    let document = plain(
        Type::Any,
        Value::Wire(&rowtide_schemas::json::CODEC, create.as_bytes()),
    );
    let mut split = document;
    split.origin.split = true;
    let from_topic = Record {
        headers: &[("__debezium.oldkey", Text(r#"{"id":"e1"}"#))],
        ..document
    };
    let chain = build(&one("EventRouter")).unwrap();
    let counts = [document, split, from_topic].map(|record| {
        let mut count = 0;
        pass(&chain, record, &mut |_| count += 1).unwrap();
        count
    });
    assert_eq!(counts, [1, 0, 0]);
    let error = refusal(&one("EventRouter table.op.invalid.behavior=fatal"), split);
    assert!(error.message().contains("was updated"), "{error}");
}

#[test]
fn an_expanded_payload_spells_the_same_json() {
    let columns = ["id", "aggregatetype", "aggregateid", "payload"];
    let columns = columns.map(|name| Field::new(name, Schema::optional(Type::Text)));
    let name = update().shape.table.as_ref().unwrap().name.clone();
    let outbox = Envelope::new(
        Table::new("test", name, columns.into(), vec![0]),
        "p".into(),
        &[],
    );
    let wide = Vec::from_iter((0..300).map(|n| format!(r#"{{"m{n}":{n}}}"#))).join(",");
    for payload in [
        r#"{"a":null,"b":[],"c":{},"d":[null],"e":[[],[1]],"f":0.1,"g":-2147483649}"#,
        r#"{"exact":123456789012345678901234567890,"tiny":1e-999,"mixed":[1,"a"]}"#,
        r#"[{"a":1},{"a":null,"b":{"c":1}},{"b":{"d":"x"}},null]"#,
        r#"{"twice":1,"twice":2}"#,
        &format!("[{wide}]"),
    ] {
        let row = [Text("e1"), Text("order"), Text("o-1"), Text(payload)];
        let event = Event {
            op: Op::Create,
            before: None,
            after: Some(&row),
            position: Position::default(),
            committed_ms: 0,
            seen_ms: 0,
            copied: false,
            details: &[],
        };
        let settings = one("EventRouter table.expand.json.payload=true");
        expect(&settings, outbox.record(&event, &Arena::new()), |out| {
            assert_eq!(as_json(&out.shape.value, out.value), payload);
        });
    }
}

#[test]
fn another_crates_type_takes_a_predicate_too() {
    let settings = "transforms=t transforms.t.type=Flat transforms.t.predicate=p \
                    predicates=p predicates.p.type=TopicNameMatches predicates.p.pattern=other";
    let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
    let settings: Settings = pairs.map(|(key, text)| (key.into(), text.into())).collect();
    let mut reader = Reader::new(&settings);
    let flat = build(&one("ExtractNewRecordState")).unwrap().remove(0);
    let chain = chain(&mut reader, &[("example.Flat", &|_| flat.clone())]).joined();
    reader.finish().unwrap();
    for (topic, is_flat) in [("other", true), ("shop.users", false)] {
        let look = &mut |out: Record<'_>| assert_eq!(out.shape.row().is_none(), is_flat);
        pass(&chain, Record { topic, ..update() }, look).unwrap();
    }
}
