//! Values in Connect's JSON wrapper, which Java and Rowtide both read.

use serde_json::{Value as Json, json};

use crate::worker::with;

const DATA: &str = "org.apache.kafka.connect.data";

fn plain(ty: &str) -> Json {
    json!({"type": ty, "optional": false})
}

fn optional(schema: Json) -> Json {
    with(schema, json!({"optional": true}))
}

fn logical(ty: &str, name: &str) -> Json {
    with(
        plain(ty),
        json!({"name": format!("{DATA}.{name}"), "version": 1}),
    )
}

fn decimal(scale: i32) -> Json {
    let parameters = json!({"parameters": {"scale": scale.to_string()}});
    with(logical("bytes", "Decimal"), parameters)
}

fn money() -> Json {
    let parameters = json!({"parameters": {"scale": "2", "connect.decimal.precision": "9"}});
    with(decimal(2), parameters)
}

fn array(items: Json) -> Json {
    json!({"type": "array", "items": items, "optional": false})
}

fn map(keys: Json, values: Json) -> Json {
    json!({"type": "map", "keys": keys, "values": values, "optional": false})
}

type Case = (Json, Json);

fn structure(
    name: Option<&str>,
    fields: impl IntoIterator<Item = (impl Into<String>, Case)>,
) -> Case {
    let (mut schemas, mut payload) = (Vec::new(), json!({}));
    for (field, (schema, value)) in fields {
        let field: String = field.into();
        schemas.push(with(schema, json!({"field": field})));
        payload[field] = value;
    }
    let schema = json!({"type": "struct", "fields": schemas, "optional": false});
    let name = name.map_or(json!({}), |name| json!({"name": name}));
    (with(schema, name), payload)
}

fn row(cases: impl IntoIterator<Item = Case>) -> Case {
    let fields = (0..).map(|number| format!("c{number}")).zip(cases);
    structure(Some("shop.orders.Value"), fields)
}

fn wrapped((schema, payload): Case) -> String {
    json!({"schema": schema, "payload": payload}).to_string()
}

fn numbers() -> Vec<Case> {
    vec![
        (plain("boolean"), json!(true)),
        (plain("int8"), json!(-128)),
        (plain("int16"), json!(-32768)),
        (plain("int32"), json!(i32::MAX)),
        (plain("int64"), json!(i64::MIN)),
        (plain("float"), json!(0.5)),
        (plain("double"), json!(1e10)),
    ]
}

fn scalars() -> Vec<Case> {
    let micro_time = json!({"name": "io.debezium.time.MicroTime", "version": 1});
    let described = json!({"name": "a.Colour", "version": 3, "doc": "é \"x\"",
        "parameters": {"z": "1", "allowed": "red,green"}});
    let mut cases = numbers();
    cases.extend([
        (plain("string"), json!("")),
        (
            plain("string"),
            json!("a\"\\/\u{0}\u{8}\t\n\u{c}\r\u{1f}\u{7f}é\u{2028}語😀"),
        ),
        (with(plain("string"), described), json!("red")),
        (with(plain("int64"), micro_time), json!(47_100_250_001_i64)),
        (logical("int32", "Date"), json!(19_782)),
        (logical("int32", "Time"), json!(47_100_000)),
        (logical("int64", "Timestamp"), json!(1_709_211_900_000_i64)),
    ]);
    cases
}

fn decimals() -> Vec<Case> {
    let parts = [
        (0, "AA=="),
        (8, "AA=="),
        (8, "/w=="),
        (9, "MDk="),
        (7, "MDk="),
        (-2, "DA=="),
    ];
    let mut cases = Vec::from_iter(parts.map(|(scale, bytes)| (decimal(scale), json!(bytes))));
    cases.push((money(), json!("+x4=")));
    cases.push((decimal(10), json!("f/////////////////////////////8=")));
    cases
}

fn defaulted() -> Vec<Case> {
    let defaults = scalars().into_iter().chain([(money(), json!("+x4="))]);
    let field = |(schema, value): Case| {
        let schema = with(schema, json!({"default": value}));
        [(schema.clone(), value.clone()), (optional(schema), value)]
    };
    defaults.flat_map(field).collect()
}

fn floats() -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut doubles = vec![
        0.001,
        0.00099,
        9_999_999.0,
        1e7,
        1e23,
        2e-323,
        5e-324,
        f64::MAX,
    ];
    let mut floats = vec![0.1, 0.001, 9_999_999.0, 1e7, 1.0e10, 1e-45, f32::MAX];
    for _ in 0..500 {
        doubles.extend([f64::from_bits(random.u64(..)), random.f64() * 1e8]);
        floats.extend([f32::from_bits(random.u32(..)), random.f32() * 1e8]);
    }
    doubles.retain(|number| number.is_finite());
    floats.retain(|number| number.is_finite());
    vec![
        (array(plain("double")), json!(doubles)),
        (array(plain("float")), json!(floats)),
    ]
}

fn nested() -> Vec<Case> {
    let id = || [("id", (plain("int32"), json!(1)))];
    let (point, at) = structure(Some("a.Point"), id());
    let other = structure(None, [("n", (plain("int64"), json!(2)))]);
    vec![
        (array(optional(plain("string"))), json!(["a\"", null])),
        (array(plain("int32")), json!([])),
        (array(logical("int32", "Date")), json!([2, 3])),
        (
            map(plain("string"), optional(money())),
            json!({"a": "AQ==", "b": null}),
        ),
        (
            map(plain("int32"), plain("string")),
            json!([[1, "a"], [2, "b"]]),
        ),
        (optional(point.clone()), json!(null)),
        (optional(point.clone()), at.clone()),
        (array(point), json!([at])),
        structure(None, id()),
        other,
        structure(None, id()),
    ]
}

/// What every converter that takes structs writes as Java does.
pub fn common() -> Vec<String> {
    let nulls = scalars().into_iter();
    let nulls = nulls.map(|(schema, _)| (optional(schema), Json::Null));
    let rows = [
        scalars(),
        nulls.collect(),
        decimals(),
        defaulted(),
        floats(),
        nested(),
    ];
    let key = structure(None, [("id", (plain("int32"), json!(7)))]);
    let optional_text = (optional(plain("string")), json!("x"));
    let cases = rows
        .into_iter()
        .map(row)
        .chain(scalars())
        .chain([key, optional_text]);
    cases.map(wrapped).collect()
}

/// Java's text has an address for bytes, and no fraction of a second.
pub fn beyond_strings() -> Vec<String> {
    let bytes = (plain("bytes"), json!("AP+A"));
    let default = (
        with(optional(plain("bytes")), json!({"default": "AP+A"})),
        json!(""),
    );
    let moment = (logical("int64", "Timestamp"), json!(1_709_211_900_123_i64));
    let far = (
        logical("int64", "Timestamp"),
        json!(-99_999_999_999_999_i64),
    );
    vec![wrapped(row([bytes, default, moment, far]))]
}

pub fn null_beside_a_default() -> String {
    let default = with(optional(plain("int32")), json!({"default": 5}));
    wrapped(row([(default, Json::Null)]))
}

pub fn odd_names() -> String {
    let fields = ["a-b", "a$b", "1x", "é", "a b*"].map(|name| (name, (plain("int32"), json!(1))));
    wrapped(structure(Some("my-server.2024.order items"), fields))
}

/// Its keys are not in the order of their hashes.
pub fn unordered_map() -> String {
    let keys = (0..40).map(|number| (format!("key{}", number * 7919), json!(number)));
    wrapped((map(plain("string"), plain("int32")), keys.collect()))
}

pub fn single_numbers() -> Vec<String> {
    numbers().into_iter().map(wrapped).collect()
}

pub fn single_bytes() -> String {
    wrapped((plain("bytes"), json!("AP+A")))
}

/// Values that a header can be.
pub fn headers() -> Vec<String> {
    let moments = [0, 86_400_000, 1_709_211_900_120_i64];
    let moments = moments.map(|millis| (logical("int64", "Timestamp"), json!(millis)));
    let bytes = (array(plain("bytes")), json!(["AP+A"]));
    let cases = (scalars()
        .into_iter()
        .chain(decimals().into_iter().skip(6).take(1)))
    .chain(nested().into_iter().take(5))
    .chain(moments)
    .chain([bytes]);
    cases.map(wrapped).chain([single_bytes()]).collect()
}

/// JSON with no schema, and in the order in which Java writes it.
pub const TIDY_DOCUMENT: &str = r#"{"a":[1,2.5,null,true],"b":{"c":"x"}}"#;
pub const DOCUMENT: &str = r#"{"name": "Ann", "id": 7, "price": 1.50, "big": 1e21, "tags": [{"z": null, "é": false}], "": []}"#;
