//! Any bytes, as a table map and its rows. The first byte says which part gets most of them.

#![no_main]

use libfuzzer_sys::arbitrary::{self, Unstructured};
use libfuzzer_sys::fuzz_target;
use rowtide_client_mysql::definition::{Column, DataType, Definition, Size, Versioning};
use rowtide_model::{Arena, Value};
use rowtide_mysql_values::{Logged, Mapping, literal, statement_text};

const CHARSETS: [(&str, u16); 7] = [
    ("utf8mb4", 4),
    ("latin1", 1),
    ("ascii", 1),
    ("ucs2", 2),
    ("utf16", 4),
    ("utf16le", 4),
    ("utf32", 4),
];

/// A type, and a table map's number and metadata that mostly fit it.
fn typed(input: &mut Unstructured, widest: u16) -> arbitrary::Result<(DataType, u8, Vec<u8>)> {
    use DataType as T;
    let [kind, a, b]: [u8; 3] = input.arbitrary()?;
    let (digits, is_odd, length) = (a % 8, b % 2 == 1, u32::from(a));
    let [low, high] = (u16::from(a) * widest + u16::from(is_odd)).to_le_bytes();
    let labels = Vec::from_iter((0..a).map(|place| place.to_string().into()));
    let timed = |ty, current, old| match is_odd {
        true => (ty, old, vec![]),
        false => (ty, current, vec![digits]),
    };
    let (bytes, code) = [(1, 1), (2, 2), (3, 9), (4, 3), (8, 8)][usize::from(a % 5)];
    Ok(match kind % 22 {
        0 => (
            T::Int {
                bytes,
                unsigned: is_odd,
            },
            code,
            vec![],
        ),
        1 => (
            T::Decimal {
                precision: a,
                scale: b,
            },
            246,
            vec![a, b],
        ),
        2 => (T::Float, 4, vec![4]),
        3 => (T::Double, 5, vec![8]),
        4 => (T::Bit(a), 16, vec![a % 8, a / 8]),
        5 => (T::Year, 13, vec![]),
        6 => (T::Date, 10, vec![]),
        7 => timed(T::Time(digits), 19, 11),
        8 => timed(T::Datetime(digits), 18, 12),
        9 => timed(T::Timestamp(digits), 17, 7),
        10 => (T::Char(length), 254, vec![254 ^ high << 4, low]),
        11 => (
            T::Varchar(length),
            if is_odd { 141 } else { 15 },
            vec![low, high],
        ),
        12 => (T::Text(Size::Tiny), if is_odd { 140 } else { 252 }, vec![1]),
        13 => (T::Blob(Size::Long), if is_odd { 140 } else { 252 }, vec![4]),
        14 => (T::Binary(length), 254, vec![254, a]),
        15 => (T::Enum(labels), 254, vec![247, 1]),
        16 => (T::Set(labels), 254, vec![248, b % 9]),
        17 => (T::Vector(length), 242, vec![4]),
        18 => (T::Uuid, 254, vec![254, 16]),
        19 if is_odd => (T::Inet4, 254, vec![254, 4]),
        19 => (T::Inet6, 254, vec![254, 16]),
        20 => (T::Geometry("point".into()), 255, vec![4]),
        _ => (T::Json, 245, vec![4]),
    })
}

fn column(ty: DataType, charset: &str) -> Column {
    Column {
        name: "c".into(),
        id: 1,
        ty,
        charset: Some(charset.into()),
        nullable: true,
        generated: false,
        former_names: Vec::new(),
        older_rows: None,
    }
}

fn table(mut input: Unstructured, mode: u8, mapping: Mapping) -> arbitrary::Result<()> {
    let (mut definition, mut types, mut metadata) = (Definition::default(), vec![], vec![]);
    for _ in 0..input.int_in_range(1..=9)? {
        let &(charset, widest) = input.choose(&CHARSETS)?;
        let (ty, code, details) = typed(&mut input, widest)?;
        definition.columns.push(column(ty, charset));
        types.push(code);
        metadata.extend(details);
    }
    let mut optional = &[][..];
    if mode == 1 {
        definition.versioning = input.ratio(1, 2)?.then_some(Versioning::Implicit);
        types.extend(input.arbitrary::<&[u8]>()?);
        metadata.extend(input.arbitrary::<&[u8]>()?);
        optional = input.arbitrary()?;
    }
    let (is_mariadb, is_partial, columns): (bool, bool, [u8; 2]) = input.arbitrary()?;
    let mut data = input.take_rest();
    if mode == 2 {
        let text = statement_text(data, Some(u16::from_le_bytes(columns)));
        literal(&definition.columns[0], mapping, &text);
    }
    let mappings = vec![mapping; definition.columns.len()];
    let Ok(decoder) = Logged::new(
        &definition,
        &mappings,
        &types,
        &metadata,
        optional,
        is_mariadb,
    ) else {
        return Ok(());
    };
    let arena = Arena::new();
    if let Ok(before) = decoder.image(&mut data, &columns, None, &arena) {
        assert_eq!(before.complete, !before.values.contains(&Value::Absent));
        let _ = decoder.image(
            &mut data,
            &columns,
            is_partial.then_some(before.values),
            &arena,
        );
    }
    Ok(())
}

/// Whatever is accepted as a document, or as changes to one, must give JSON.
fn document(bytes: &[u8], is_partial: bool, mapping: Mapping) {
    let definition = Definition {
        columns: vec![column(DataType::Json, "utf8mb4")],
        ..Definition::default()
    };
    let decoder = Logged::new(&definition, &[mapping], &[245], &[4], &[], false).unwrap();
    let head: &[u8] = if is_partial { &[1, 1, 0] } else { &[0] };
    let image = [head, &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let before = [Value::Text(
        r#"{"a": [1, "],\"", {}, []], "é": {"b": null, "\\\n": 2.5}}"#,
    )];
    let arena = Arena::new();
    let image = decoder.image(&mut &image[..], &[1], is_partial.then_some(&before), &arena);
    if let Ok([Value::Text(text)]) = image.map(|image| &*image.values) {
        serde_json::from_str::<&serde_json::value::RawValue>(text).unwrap();
    }
}

fuzz_target!(|bytes: &[u8]| {
    let [first, rest @ ..] = bytes else { return };
    let mapping = Mapping {
        boolean: first & 0x20 != 0,
        zero_date_as_null: first & 0x40 != 0,
        strip_nul: first & 0x80 != 0,
    };
    match first % 8 {
        mode @ 0..4 => drop(table(Unstructured::new(rest), mode, mapping)),
        mode => document(rest, mode > 5, mapping),
    }
});
