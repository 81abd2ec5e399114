//! What needs no server. The tests against real ones hold every type to what `SELECT` shows.

use fastrand::Rng;
use rowtide_client_mysql::definition::{Column, DataType, Definition, Size, Versioning};
use rowtide_client_mysql::design::Today;
use rowtide_model::design::Literal;
use rowtide_model::settings::{Prefixed, Secret};
use rowtide_model::{Arena, ErrorKind, Result, TableName, Type, Value, Width};

use crate::fault::Fault;
use crate::*;

const TINY: DataType = DataType::Int {
    bytes: 1,
    unsigned: true,
};
const BOOLEAN: Mapping = Mapping {
    boolean: true,
    zero_date_as_null: false,
    strip_nul: false,
};

fn column(ty: DataType) -> Column {
    let is_text = matches!(
        ty,
        DataType::Char(_) | DataType::Varchar(_) | DataType::Text(_)
    );
    Column {
        name: "c".into(),
        id: 1,
        ty,
        charset: is_text.then(|| "latin1".into()),
        nullable: false,
        generated: false,
        former_names: Vec::new(),
        older_rows: None,
    }
}

fn bytes(hex: &str) -> Vec<u8> {
    hex::decode(hex.replace(' ', "")).unwrap()
}

fn table(types: impl IntoIterator<Item = DataType>) -> Definition {
    Definition {
        columns: types.into_iter().map(column).collect(),
        ..Definition::default()
    }
}

/// For one column. `map` is its type's number, and then its metadata.
fn decoder(ty: DataType, map: &str) -> Result<Logged> {
    let map = bytes(map);
    Logged::new(&table([ty]), &[], &map[..1], &map[1..], &[], true)
}

fn logged(ty: DataType, map: &str, value: &str) -> Result<Literal> {
    let (decoder, image, arena) = (
        decoder(ty, map)?,
        bytes(&format!("00{value}")),
        Arena::new(),
    );
    let mut data = &image[..];
    let image = decoder.image(&mut data, &[1], None, &arena)?;
    assert!(data.is_empty());
    Ok(Literal::of(&image.values[0]).unwrap())
}

#[test]
fn my14_an_integer_gets_the_narrowest_type_that_holds_it() {
    let int = |bytes, unsigned| DataType::Int { bytes, unsigned };
    let twenty_digits = Type::Decimal {
        precision: 20,
        scale: 0,
    };
    for (ty, expected) in [
        (DataType::Boolean, Type::Int(Width::W8)),
        (int(1, true), Type::Int(Width::W16)),
        (int(3, true), Type::Int(Width::W32)),
        (int(4, true), Type::Int(Width::W64)),
        (int(8, false), Type::Int(Width::W64)),
        (int(8, true), twenty_digits.clone()),
        (DataType::Bit(1), Type::Bool),
        (DataType::Bit(8), Type::Int(Width::W16)),
        (DataType::Bit(64), twenty_digits),
    ] {
        assert_eq!(schema(&column(ty), Mapping::default()).ty, expected);
    }
}

#[test]
fn my15_a_negative_time_keeps_its_fraction_in_every_format() {
    for (digits, map, value, expected) in [
        (2, "13 02", "7ffffe e7", "-00:00:01.25"),
        (6, "13 06", "7fffff ffffff", "-00:00:00.000001"),
        (0, "0b", "590a80", "-838:59:59"),
        (1, "0b", "01cce051", "-00:00:01.5"),
    ] {
        let found = logged(DataType::Time(digits), map, value).unwrap();
        assert_eq!(found, Literal::Verbatim(expected.into()));
    }
}

#[test]
fn my1_a_map_with_other_digits_or_lengths_does_not_fit() {
    for (ty, fitting, other) in [
        (DataType::Time(3), "13 03", "13 04"),
        (DataType::Bit(9), "10 0101", "10 0201"),
        (DataType::Varchar(9), "0f 0900", "0f 2400"),
        (DataType::Text(Size::Plain), "fc 02", "fc 03"),
    ] {
        assert!(decoder(ty.clone(), fitting).is_ok() && decoder(ty, other).is_err());
    }
}

#[test]
fn my14_the_row_after_a_bad_record_can_be_read() {
    let definition = table([TINY, TINY]);
    let decoder = Logged::new(&definition, &[BOOLEAN; 2], &[1, 1], &[], &[], false).unwrap();
    let (mut data, arena) = (&[0, 57, 1, 2, 0][..], Arena::new());
    let error = decoder.image(&mut data, &[3], None, &arena).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadRecord);
    assert!(error.message().contains("`c`") && !error.to_string().contains("57"));
    let next = decoder.image(&mut data, &[3], None, &arena).unwrap();
    assert_eq!(next.values, [Value::Bool(false), Value::Null]);
}

#[test]
fn my20_a_row_is_current_until_the_last_timestamp_of_any_version() {
    let definition = Definition {
        versioning: Some(Versioning::Implicit),
        ..table([TINY])
    };
    let decoder = Logged::new(&definition, &[], &[1, 17, 17], &[6, 6], &[], true).unwrap();
    for (end, is_current) in [
        ("7fffffff 0f423f", true),
        ("ffffffff 0f423f", true),
        ("7fffffff 0f423e", false),
    ] {
        let (data, arena) = (bytes(&format!("00 07 60000000000000 {end}")), Arena::new());
        let image = decoder
            .image(&mut &data[..], &[0xff], None, &arena)
            .unwrap();
        assert_eq!(
            (&*image.values, image.current),
            (&[Value::Int(7)][..], is_current)
        );
    }
}

#[test]
fn my20_a_compressed_value_must_have_the_size_that_it_claims() {
    let inflated = |value| logged(DataType::Blob(Size::Long), "8c 04", value);
    let expected = Literal::Bytes(vec![b'a'; 150]);
    assert_eq!(inflated("08000000 89 96 4b4c1c8c0000").unwrap(), expected);
    for wrong in [
        "08000000 89 95 4b4c1c8c0000",
        "08000000 89 97 4b4c1c8c0000",
        "0b000000 8c ffffffff 4b4c1c8c0000",
    ] {
        assert_eq!(inflated(wrong).unwrap_err().kind(), ErrorKind::NeedsPerson);
    }
}

#[test]
fn my16_a_character_set_is_not_guessed() {
    let mut definition = table([DataType::Varchar(9)]);
    assert!(knows_charsets(&definition));
    definition.columns[0].charset = Some("koi8r".into());
    assert!(!knows_charsets(&definition));
    let error = Selected::new(&definition, &[], false).err().unwrap();
    assert_eq!(
        error.message(),
        "cannot read column `c`: its character set koi8r is not known"
    );

    assert_eq!(statement_text(b"'\x80\xe9'", Some(8)), "'€é'");
    assert_eq!(statement_text(b"'\xc3\xa9\xff'", Some(255)), "'é\u{fffd}'");
}

/// Arrays within arrays, each with `copies` entries that all lead to the next.
fn nested(depth: usize, copies: u16) -> Vec<u8> {
    let wrap = |inner: Vec<u8>, _| {
        let head = 4 + 3 * copies;
        let entries = [&[2][..], &head.to_le_bytes()]
            .concat()
            .repeat(copies.into());
        let size = head + inner.len() as u16;
        [
            &copies.to_le_bytes()[..],
            &size.to_le_bytes(),
            &entries,
            &inner,
        ]
        .concat()
    };
    [vec![2], (1..depth).fold(vec![0, 0, 4, 0], wrap)].concat()
}

#[test]
fn my18_a_document_that_is_too_deep_or_repeats_its_parts_is_refused() {
    let size = |document: Vec<u8>| json::text(&document, &Arena::new()).map(<[u8]>::len);
    assert_eq!(size(nested(100, 1)), Ok(200));
    assert_eq!(size(nested(101, 1)), Err(Fault::Malformed));
    assert_eq!(size(nested(60, 2)), Err(Fault::Malformed));
}

#[test]
fn my5_a_change_lands_at_its_path_or_is_refused() {
    const BEFORE: &str = r#"{"a": [1, "],\"", {}], "b\n": []}"#;
    let changed = |operation: u8, path: &str| {
        let value: &[u8] = if operation == 2 { &[] } else { &[2, 4, 1] };
        let (diff, arena) = (
            [&[operation, path.len() as u8], path.as_bytes(), value].concat(),
            Arena::new(),
        );
        let text = json::diff::apply(BEFORE, &diff, false, &arena).ok()?;
        String::from_utf8(text.into()).ok()
    };
    for (operation, path, expected) in [
        (0, "$.a[last-1]", r#"{"a": [1, true, {}], "b\n": []}"#),
        (
            1,
            "$.a[2].é",
            r#"{"a": [1, "],\"", {"é": true}], "b\n": []}"#,
        ),
        (
            1,
            r#"$."b\n"[5]"#,
            r#"{"a": [1, "],\"", {}], "b\n": [true]}"#,
        ),
        (1, "$.z", r#"{"a": [1, "],\"", {}], "z": true, "b\n": []}"#),
        (2, "$.a[last]", r#"{"a": [1, "],\""], "b\n": []}"#),
        (2, "$.a", r#"{"b\n": []}"#),
    ] {
        assert_eq!(changed(operation, path).as_deref(), Some(expected));
    }
    for (operation, path) in [
        (0, "$"),
        (0, "$.x"),
        (1, "$.a"),
        (2, "$.a[3]"),
        (0, "$[0]"),
        (3, "$.a"),
    ] {
        assert_eq!(changed(operation, path), None);
    }
}

#[test]
fn random_bytes_give_a_value_or_an_error() {
    let mut rng = Rng::with_seed(1);
    for (ty, map) in [
        (
            DataType::Decimal {
                precision: 65,
                scale: 3,
            },
            "f6 4103",
        ),
        (DataType::Date, "0a"),
        (DataType::Time(5), "13 05"),
        (DataType::Time(6), "0b"),
        (DataType::Datetime(6), "12 06"),
        (DataType::Datetime(1), "0c"),
        (DataType::Timestamp(1), "11 01"),
        (DataType::Set(vec!["a".into()]), "fe f801"),
        (DataType::Inet6, "fe fe10"),
        (DataType::Varchar(99), "8d 6400"),
        (DataType::Json, "f5 04"),
    ] {
        let (decoder, arena) = (decoder(ty, map).unwrap(), Arena::new());
        let mut refused = 0;
        for _ in 0..2000 {
            let byte = |_| [0, rng.u8(..16), rng.u8(..), 0xff][rng.usize(..4)];
            let mut image = Vec::from_iter((0..40).map(byte));
            image.truncate(rng.usize(..=40));
            if let Err(error) = decoder.image(&mut &image[..], &[1], None, &arena) {
                assert!(!error.is_transient());
                refused += 1;
            }
        }
        assert!((1..2000).contains(&refused));
    }
}

#[test]
fn the_most_specific_mapping_decides_and_follows_renames() {
    let mappings = |pairs: &[(&str, &str)]| {
        let pairs = pairs
            .iter()
            .map(|&(key, list)| (key.into(), Secret::new(list)));
        Mappings::new(&Prefixed(pairs.collect()))
    };
    let (flag, mut tiny) = (column(DataType::Boolean), column(TINY));
    let all = mappings(&[
        ("*", "boolean, strip-nul"),
        ("t.C", "none"),
        ("old", "boolean"),
    ])
    .unwrap();
    assert_eq!(all.of("u", &flag), BOOLEAN);
    assert_eq!(all.of("t", &flag), Mapping::default());
    assert_eq!(all.of("u", &tiny), Mapping::default());
    assert!(all.of("u", &column(DataType::Json)).strip_nul);
    tiny.former_names.push("old".into());
    assert_eq!(all.of("u", &tiny), BOOLEAN);

    let (key, problem) = mappings(&[("t.c", "bool")]).unwrap_err();
    assert!(key == "t.c" && problem.starts_with("`bool` is not one of boolean,"));
}

#[test]
fn a_constant_is_what_the_stream_would_carry_or_unknown() {
    use {DataType as T, Literal as L};
    for (ty, text, expected) in [
        (TINY, "007", Some(L::Int(7))),
        (T::Bit(1), "b'1'", Some(L::Bool(true))),
        (T::Year, "0000", Some(L::Int(0))),
        (
            T::Decimal {
                precision: 4,
                scale: 2,
            },
            "-1.5",
            Some(L::Decimal(vec![0xff, 0x6a], 2)),
        ),
        (T::Float, "1.5", Some(L::Float32(1.5f32.to_bits()))),
        (T::Float, "1.23457", None),
        (T::Date, "1970-01-02", Some(L::Date(1))),
        (
            T::Date,
            "0000-00-00",
            Some(L::Verbatim("0000-00-00".into())),
        ),
        (
            T::Time(2),
            "-00:00:01.5",
            Some(L::Verbatim("-00:00:01.50".into())),
        ),
        (
            T::Timestamp(1),
            "1970-01-01 00:00:01.5",
            Some(L::Instant(1_500_000)),
        ),
        (T::Datetime(0), "CURRENT_TIMESTAMP", None),
        (T::Char(3), "é ", Some(L::Text("é".into()))),
        (T::Varbinary(9), "0x61", None),
    ] {
        assert_eq!(
            literal(&column(ty), Mapping::default(), text),
            expected,
            "{text}"
        );
    }
    assert_eq!(
        literal(&column(T::Boolean), BOOLEAN, "1"),
        Some(L::Bool(true))
    );
    assert_eq!(literal(&column(T::Boolean), BOOLEAN, "5"), None);
}

#[test]
fn a_column_whose_zero_dates_become_null_loses_its_not_null_unless_it_is_in_the_key() {
    let name = TableName {
        db: "shop".into(),
        schema: None,
        table: "t".into(),
    };
    let (today, definition) = (Today::default(), table([DataType::Date]));
    let fittings = |mapping: Mapping| {
        let dropped = Default::default();
        design(&today, &name, 1, &definition, &dropped, &[mapping]).fittings
    };
    let as_null = Mapping {
        zero_date_as_null: true,
        ..Mapping::default()
    };
    assert!(fittings(as_null).is_empty());
    assert_eq!(fittings(as_null.in_key()).len(), 1);
}
