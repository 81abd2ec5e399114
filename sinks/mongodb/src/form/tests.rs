use std::collections::HashSet;

use mongodb::bson::{Bson, DateTime, Document, doc, rawdoc};
use rowtide_model::decimal::Digits;
use rowtide_model::{Envelope, Event, Op, Position, Table, TableName, Width};

use super::*;

/// The first `keys` columns are the key.
fn form(system: &str, columns: &[(&str, Type)], keys: usize) -> RowForm {
    let name = TableName {
        db: "shop".into(),
        schema: None,
        table: "t".into(),
    };
    let columns = columns
        .iter()
        .map(|(name, ty)| Field::new(*name, Schema::optional(ty.clone())));
    let envelope = Envelope::new(
        Table::new(system, name, columns.collect(), (0..keys).collect()),
        "p".into(),
        &[],
    );
    let event = Event {
        op: Op::Truncate,
        before: None,
        after: None,
        position: Position::default(),
        committed_ms: 0,
        seen_ms: 0,
        copied: false,
        details: &[],
    };
    RowForm::of(envelope.record(&event, &Arena::new()).shape).unwrap()
}

fn id(form: &mut RowForm, key: &[Value]) -> Vec<u8> {
    let mut id = Vec::new();
    form.id(key, &mut id).unwrap();
    id
}

fn body(form: &mut RowForm, keys: usize, row: &[Value]) -> Vec<u8> {
    let (id, mut body) = (id(form, &row[..keys]), Vec::new());
    form.body(&id, row, &mut body).unwrap();
    body
}

#[track_caller]
fn assert_is(bytes: &[u8], wanted: Document) {
    let found = Document::from_reader(bytes).unwrap();
    assert!(
        bytes == wanted.to_vec().unwrap(),
        "found {found}\nwanted {wanted}"
    );
}

fn exactly(digits: &str) -> Bson {
    Bson::Decimal128(digits.parse().unwrap())
}

const LONG: Type = Type::Int(Width::W64);

#[test]
fn ms4_a_decimal_is_never_rounded() {
    let (arena, nines) = (Arena::new(), "9".repeat(34));
    let wide = Type::Decimal {
        precision: 65,
        scale: 0,
    };
    for (digits, scale, wanted) in [
        ("-1.50", 2, exactly("-1.50")),
        ("18446744073709551615", 0, exactly("18446744073709551615")),
        (&nines, 0, exactly(&nines)),
        (&format!("{nines}.9"), 1, format!("{nines}.9").into()),
        (
            "12345.5",
            30,
            exactly(&format!("12345.5{}", "0".repeat(28))),
        ),
    ] {
        let value = Digits::parse(digits.as_bytes())
            .unwrap()
            .value(65, scale, &arena)
            .unwrap();
        let mut form = form("test", &[("k", LONG), ("v", wide.clone())], 1);
        assert_is(
            &body(&mut form, 1, &[Value::Int(1), value]),
            doc! {"_id": 1i64, "k": 1i64, "v": wanted},
        );
    }
}

#[test]
fn ms4_microseconds_are_kept_under_the_same_path() {
    let list = Type::List(Schema::optional(Type::Timestamp).into());
    let mut form = form(
        "test",
        &[
            ("_id", LONG),
            ("at", Type::Instant),
            ("all", list.clone()),
            ("even", list),
        ],
        1,
    );
    let times = [Value::Timestamp(1000), Value::Timestamp(1001)];
    let row = [
        Value::Int(1),
        Value::Instant(-1),
        Value::List(&times),
        Value::List(&times[..1]),
    ];
    let date = DateTime::from_millis;
    let exact =
        doc! {"at": "1969-12-31T23:59:59.999999Z", "all": {"1": "1970-01-01T00:00:00.001001"}};
    let whole = body(&mut form, 1, &row);
    assert_is(
        &whole,
        doc! {"_id": 1i64, "at": date(-1), "all": [date(1), date(1)], "even": [date(1)], "_exact": exact},
    );

    let part = body(
        &mut form,
        1,
        &[row[0], Value::Absent, Value::Null, Value::Absent],
    );
    let (other, mut merged) = (id(&mut form, &[Value::Int(2)]), Vec::new());
    overlay(&whole, &part, Id(&other), &mut merged).unwrap();
    let exact = doc! {"at": "1969-12-31T23:59:59.999999Z"};
    assert_is(
        &merged,
        doc! {"_id": 2i64, "at": date(-1), "all": null, "even": [date(1)], "_exact": exact},
    );
}

#[test]
fn columns_with_our_names_lose_nothing() {
    let names = ["id", "_id", "__id", "_exact", "a_id"];
    let mut form = form("test", &names.map(|name| (name, Type::Text)), 1);
    assert_is(
        &body(&mut form, 1, &names.map(Value::Text)),
        doc! {"_id": "id", "id": "id", "__id": "_id", "___id": "__id", "__exact": "_exact", "a_id": "a_id"},
    );
}

#[test]
fn ms4_ids_have_the_same_bytes_just_where_mongodb_takes_them_for_the_same() {
    use Value::{Decimal, Float32, Float64, Instant, Int, List, Text};
    let long = format!("{}.5", "7".repeat(40));
    let longer = format!("{long}00");
    let classes: [&[(Type, Value)]; 11] = [
        &[
            (LONG, Int(10)),
            (Type::Int(Width::W8), Int(10)),
            (Type::Numeric, Text("10.00")),
            (Type::Any, Decimal(&[100], 1)),
        ],
        &[
            (Type::Numeric, Text("1.50")),
            (Type::Any, Decimal(&[15], 1)),
        ],
        &[(Type::Numeric, Text(&long)), (Type::Numeric, Text(&longer))],
        &[(Type::Float64, Float64(0.0))],
        &[(Type::Float64, Float64(-0.0))],
        &[
            (Type::Float64, Float64(f64::NAN)),
            (Type::Float32, Float32(-f32::NAN)),
        ],
        &[(Type::Instant, Instant(1000))],
        &[(Type::Instant, Instant(1001))],
        &[(Type::Json, Text("[1]"))],
        &[(Type::Json, Text("[1.0]"))],
        &[(Type::Any, List(&[Int(1)]))],
    ];
    let mut seen = HashSet::new();
    for class in classes {
        let ids = class
            .iter()
            .map(|(ty, key)| id(&mut form("test", &[("$k", ty.clone())], 1), &[*key]));
        let ids = Vec::from_iter(ids);
        assert!(
            ids.iter().all(|it| *it == ids[0] && it[0] != kind::ARRAY),
            "{class:?}"
        );
        assert!(seen.insert(Id(&ids[0]).to_string()), "{class:?}");
    }
}

#[test]
fn a_flat_records_key_is_the_same_as_a_number_and_as_its_text() {
    let shown = |system, key| {
        Id(&id(
            &mut form(system, &[("id", Type::Text)], 1),
            &[Value::Text(key)],
        ))
        .to_string()
    };
    assert_eq!(
        [
            shown("kafka", "7"),
            shown("kafka", "07"),
            shown("test", "7")
        ],
        ["7", r#""07""#, r#""7""#]
    );
}

#[test]
fn a_document_whose_id_was_changed_is_still_found_by_its_key() {
    let mut form = form(
        "mongodb",
        &[("_id", Type::Text), ("document", Type::Any)],
        1,
    );
    let (same, other) = (rawdoc! {"_id": 1.0, "a": 1}, rawdoc! {"a": 1, "_id": "x"});
    for (document, wanted) in [
        (
            Value::Wire(&bson::CODEC, same.as_bytes()),
            doc! {"_id": 1.0, "a": 1},
        ),
        (
            Value::Wire(&bson::CODEC, other.as_bytes()),
            doc! {"_id": 1, "a": 1, "__id": "x"},
        ),
        (Value::Map(&[]), doc! {"_id": 1}),
    ] {
        assert_is(&body(&mut form, 1, &[Value::Text("1"), document]), wanted);
    }
}

#[test]
fn a_key_is_never_a_query() {
    let mut form = form("mongodb", &[("_id", Type::Text)], 1);
    let mut takes = |key| form.id(&[Value::Text(key)], &mut Vec::new()).is_ok();
    assert!(takes(r#"{"$ref":"t","$id":1}"#));
    assert!(!takes(r#"{"\u0024gt":0}"#));
    assert!(!takes(
        r#"{"$regularExpression":{"pattern":".","options":""}}"#
    ));
}

#[test]
fn what_a_foreign_key_may_hold_is_read_back() {
    let (types, row): (Vec<_>, Vec<_>) = [
        (("k", LONG), Value::Int(1)),
        (
            ("u", Type::Uuid),
            Value::Text("0e6f4a1c-9b0d-4a53-8c1e-5d2f7a9b3c4d"),
        ),
        (("day", Type::Date), Value::Date(-3)),
        (("raw", Type::Bytes), Value::Bytes(b"x")),
        (("n", Type::Numeric), Value::Text("-1.50")),
        (("none", Type::Text), Value::Null),
    ]
    .into_iter()
    .unzip();
    let (mut form, arena) = (form("test", &types, 1), Arena::new());
    let body = body(&mut form, 1, &row);
    let read = (0..row.len()).map(|column| form.field(&body, column, &arena).unwrap());
    assert_eq!(Vec::from_iter(read), row);
}

#[test]
fn a_row_is_read_back_whatever_order_its_fields_have() {
    use rowtide_documents::Reading;

    let columns = ["a", "b", "c"].map(|name| (name, Type::Text));
    let stored = mongodb::bson::rawdoc! {"_id": "x", "c": "z", "other": 1, "a": "x"};
    let arena = Arena::new();
    let row = form("postgresql", &columns, 1).row(stored.as_bytes(), &arena);
    assert_eq!(
        row.unwrap(),
        [Value::Text("x"), Value::Null, Value::Text("z")]
    );
}
