//! Learning and fitting, over raw BSON.

use fastrand::Rng;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Document, doc, oid::ObjectId};
use rowtide_model::{Arena, Value};

use super::fit::Fitter;
use super::kind::{Column, Kind};
use super::learn::{self, MOST, Room, WIDEST};

fn grow(columns: &mut Vec<Column>, documents: &[Document], nests: bool) -> bool {
    let raw = Vec::from_iter(documents.iter().map(|it| it.to_vec().unwrap()));
    let raw = Vec::from_iter(raw.iter().map(Vec::as_slice));
    let taken = vec!["valid_to".to_owned()];
    learn::grow(columns, &raw, &Room { nests, taken }).unwrap()
}

fn outline(documents: &[Document], nests: bool) -> String {
    fn spell(kind: &Kind) -> String {
        match kind {
            Kind::Record(columns) => {
                let column = |it: &Column| format!("{}:{}", it.name, spell(&it.kind));
                format!(
                    "{{{}}}",
                    Vec::from_iter(columns.iter().map(column)).join(" ")
                )
            }
            Kind::List(item) => format!("[{}]", spell(item)),
            scalar => format!("{scalar:?}"),
        }
    }
    let mut columns = Vec::new();
    grow(&mut columns, documents, nests);
    spell(&Kind::Record(columns))
}

/// What a reader makes of a typed value, knowing its type.
fn rebuild(kind: &Kind, value: Value<'_>) -> Bson {
    let binary = |subtype, bytes| Bson::Binary(Binary { subtype, bytes });
    match (kind, value) {
        (_, Value::Null) => Bson::Null,
        (Kind::Record(columns), Value::Struct(values)) => {
            let mut document = match values[columns.len()] {
                Value::Wire(_, rest) => Document::from_reader(rest).unwrap(),
                _ => Document::new(),
            };
            for (column, value) in columns.iter().zip(values).filter(|it| !it.1.is_missing()) {
                assert_eq!(
                    document.insert(&column.name, rebuild(&column.kind, *value)),
                    None
                );
            }
            document.into()
        }
        (Kind::List(item), Value::List(items)) => {
            items.iter().map(|it| rebuild(item, *it)).collect()
        }
        (Kind::Json, Value::Wire(codec, bytes)) => {
            let mut json = Vec::new();
            codec.write_json.unwrap()(bytes, &mut json).unwrap();
            rowtide_client_mongodb::from_json(str::from_utf8(&json).unwrap()).unwrap()
        }
        (Kind::Bool, Value::Bool(truth)) => truth.into(),
        (Kind::Int, Value::Int(number)) => i32::try_from(number).unwrap().into(),
        (Kind::Long, Value::Int(number)) => number.into(),
        (Kind::Double, Value::Float64(number)) => number.into(),
        (Kind::Decimal, Value::Text(digits)) => Bson::Decimal128(digits.parse().unwrap()),
        (Kind::String, Value::Text(text)) => text.into(),
        (Kind::ObjectId, Value::Text(hex)) => ObjectId::parse_str(hex).unwrap().into(),
        (Kind::Uuid, Value::Text(text)) => {
            let uuid = mongodb::bson::Uuid::parse_str(text).unwrap();
            binary(BinarySubtype::Uuid, uuid.bytes().into())
        }
        (Kind::Binary, Value::Bytes(bytes)) => binary(BinarySubtype::Generic, bytes.into()),
        (Kind::Date, Value::Instant(micros)) => DateTime::from_millis(micros / 1000).into(),
        _ => panic!("{value:?} is no {kind:?}"),
    }
}

/// All but the order of fields and the type of a number, which are not kept.
fn essence(value: &Bson) -> String {
    match value {
        Bson::Document(document) => {
            let field = |(name, value)| format!("{name:?}:{}", essence(value));
            let mut fields = Vec::from_iter(document.iter().map(field));
            fields.sort();
            format!("{{{}}}", fields.join(","))
        }
        Bson::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(essence)).join(",")),
        Bson::Int32(number) => number.to_string(),
        Bson::Int64(number) => number.to_string(),
        Bson::Double(number) => number.to_string(),
        Bson::Decimal128(number) => number.to_string(),
        other => other.clone().into_canonical_extjson().to_string(),
    }
}

fn any_value(random: &mut Rng, depth: u32) -> Bson {
    let binary = |subtype, length| {
        let bytes = Vec::from_iter(0..length);
        Bson::Binary(Binary { subtype, bytes })
    };
    let decimals = [
        "1.50",
        "-0.001",
        "0.00000001",
        "7",
        "1E+3",
        "-0",
        "NaN",
        "1E-31",
    ];
    let doubles = [2.0, 0.1, -0.0, f64::NAN, 1e300, 9007199254740994.0];
    match random.u8(..if depth < 11 { 14 } else { 10 }) {
        0 => random.i32(..).into(),
        1 => random.choice([3, i64::MIN, (1 << 53) + 1]).unwrap().into(),
        2 => random.choice(doubles).unwrap().into(),
        3 => Bson::Decimal128(random.choice(decimals).unwrap().parse().unwrap()),
        4 => random.choice(["", "7", "é", "a\0b"]).unwrap().into(),
        5 => ObjectId::from_bytes([random.u8(..); 12]).into(),
        6 => binary(random.u8(3..6).into(), random.u8(15..17)),
        7 => binary(BinarySubtype::Generic, 3),
        8 => DateTime::from_millis(random.i64(..) >> random.u32(..40)).into(),
        9 => [Bson::Null, Bson::MinKey, true.into()][random.usize(..3)].clone(),
        10 | 11 => any_document(random, depth + 1).into(),
        _ => (0..random.u8(..3))
            .map(|_| any_value(random, depth + 1))
            .collect(),
    }
}

fn any_document(random: &mut Rng, depth: u32) -> Document {
    let names = [
        "a", "b", "c", "A", "_id", "_rest", "", "xmin", "a.b", "a_u002eb",
    ];
    let field = |_| (names[random.usize(..10)].into(), any_value(random, depth));
    (0..4).map(field).collect()
}

#[test]
fn every_document_can_be_rebuilt_and_asks_for_the_columns_that_it_can_get() {
    let cases = std::env::var("ROWTIDE_TEST_CASES").map_or(60, |it| it.parse().unwrap());
    for seed in 0..cases {
        let (mut random, mut columns, nests) = (Rng::with_seed(seed), Vec::new(), seed % 2 == 0);
        for _ in 0..30 {
            let document = any_document(&mut random, 0);
            let (raw, arena) = (document.to_vec().unwrap(), Arena::new());
            let fit = |columns: &[Column]| {
                let mut fitter = Fitter {
                    arena: &arena,
                    has_room: learn::count(columns) < MOST,
                    nests,
                    may_grow: false,
                };
                let row = fitter.row((Value::Null, &raw), columns, |_| Ok(false));
                let rebuilt = rebuild(
                    &Kind::Record(columns.into()),
                    Value::Struct(&row.unwrap()[1..]),
                );
                assert_eq!(
                    essence(&rebuilt),
                    essence(&(&document).into()),
                    "seed {seed}"
                );
                fitter.may_grow
            };
            let (asked, before) = (fit(&columns), outline_of_row(&columns));
            if grow(&mut columns, std::slice::from_ref(&document), nests) {
                // What lies in an array that does not fit may go unasked.
                assert!(asked || outline_of_row(&columns) == before, "seed {seed}");
                assert!(outline_of_row(&columns).starts_with(&before));
            }
            fit(&columns);
        }
    }
}

fn outline_of_row(columns: &[Column]) -> String {
    columns.iter().map(|it| format!("{},", it.name)).collect()
}

#[test]
fn a_field_gets_the_type_that_holds_most_of_its_values() {
    let documents = [
        doc! {"a": "odd", "price": 10, "big": 1, "none": null, "tags": [], "at": {"x": 1}},
        doc! {"a": 1, "price": 10.5, "big": 1i64 << 40, "tags": ["t"], "at": {"y": [{"z": true}]}},
        doc! {"a": 2},
    ];
    assert_eq!(
        outline(&documents, true),
        "{a:Int price:Double big:Long tags:[String] at:{x:Int y:[{z:Bool}]}}"
    );
    assert_eq!(
        outline(&documents, false),
        "{a:Int price:Double big:Long tags:Json at:Json}"
    );
}

#[test]
fn only_an_int_ever_changes_its_type() {
    let mut columns = Vec::new();
    grow(
        &mut columns,
        &[doc! {"a": 1, "b": 1, "c": 1i64, "d": "x"}],
        false,
    );
    let same = doc! {"a": 2.0, "b": 2i64, "c": 0.5, "d": 1};
    assert!(!grow(&mut columns, &[same], false));
    grow(&mut columns, &[doc! {"a": 0.5, "b": i64::MAX}], false);
    let kinds = Vec::from_iter(columns.into_iter().map(|it| it.kind));
    assert_eq!(kinds, [Kind::Double, Kind::Long, Kind::Long, Kind::String]);
}

#[test]
fn a_name_that_some_sink_would_refuse_or_confuse_gets_no_column() {
    let long = "x".repeat(64);
    let names = [
        "a-b", "a_u002db", "Né", "nÉ", "ne", "1", "_1", "", "b ", "𝄞", "XMIN", "_Rest", "_id",
        "valid_to", &long,
    ];
    let document = Document::from_iter(names.map(|name| (name.to_owned(), true.into())));
    assert_eq!(
        outline(&[document], false),
        "{a-b:Bool Né:Bool ne:Bool 1:Bool}"
    );
}

#[test]
fn past_the_limits_the_commonest_fields_have_the_columns() {
    let wide =
        |value: Bson| Document::from_iter((0..3000).map(|n| (format!("f{n}"), value.clone())));
    let (mut columns, usual) = (Vec::new(), doc! {"usual": 1});
    grow(&mut columns, &[wide(1.into()), usual.clone(), usual], false);
    assert_eq!((columns.len(), &*columns[0].name), (WIDEST, "usual"));

    let nested = Document::from_iter((0..9).map(|n| (format!("r{n}"), wide(1.into()).into())));
    columns.clear();
    grow(&mut columns, &[nested], true);
    assert_eq!((columns.len(), learn::count(&columns)), (9, MOST));
}

#[test]
fn lists_that_tell_no_type_leave_the_column_to_a_rarer_one() {
    let documents = [doc! {"x": "none"}, doc! {"x": [null]}, doc! {"x": []}];
    assert_eq!(outline(&documents, true), "{x:String}");
}
