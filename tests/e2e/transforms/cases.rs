//! The settings and records on which the transforms are compared with Java's.

use serde_json::{Value as Json, json};

use crate::worker::with;

const DATE: &str = "org.apache.kafka.connect.data.Date";
const TIME: &str = "org.apache.kafka.connect.data.Time";
const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
/// 2024-12-30 13:05:09.250 UTC.
const MILLIS: i64 = 1_735_563_909_250;

pub struct Case {
    /// As [`super::settings`] reads them.
    pub transforms: &'static str,
    pub records: Vec<Json>,
}

fn case<const N: usize>(transforms: &'static str, records: [&Json; N]) -> Case {
    let records = records.into_iter().cloned().collect();
    Case {
        transforms,
        records,
    }
}

/// A `?` after the type makes it optional.
fn of(ty: &str) -> Json {
    json!({"type": ty.trim_end_matches('?'), "optional": ty.ends_with('?')})
}

fn logical(ty: &str, name: &str) -> Json {
    with(of(ty), json!({"name": name, "version": 1}))
}

fn structure(ty: &str, name: &str, fields: &[(&str, Json)]) -> Json {
    let fields = fields
        .iter()
        .map(|(name, it)| with(it.clone(), json!({"field": name})));
    with(
        of(ty),
        json!({"name": name, "fields": Json::from_iter(fields)}),
    )
}

fn typed(schema: &Json, payload: Json) -> Json {
    json!({"schema": schema, "payload": payload})
}

fn loose(payload: Json) -> Json {
    typed(&Json::Null, payload)
}

fn key() -> Json {
    let fields = [("id", of("int32"))];
    typed(
        &structure("struct", "shop.users_1.Key", &fields),
        json!({"id": 7}),
    )
}

fn keyed(key: Json, value: Json) -> Json {
    json!({
        "topic": "shop.users_1", "partition": 3, "time": MILLIS, "key": key, "value": value,
        "headers": [["trace", "a"], ["kept", "b"], ["trace", "c"]],
    })
}

fn record(value: Json) -> Json {
    keyed(key(), value)
}

/// A struct with the one field `x`.
fn only(schema: Json, value: Json) -> Json {
    record(typed(
        &structure("struct", "One", &[("x", schema)]),
        json!({"x": value}),
    ))
}

fn user() -> Json {
    let money = logical("bytes", "org.apache.kafka.connect.data.Decimal");
    let place = structure("struct", "Place", &[("lat", of("double"))]);
    let fields = [
        ("id", of("int32")),
        ("name", with(of("string?"), json!({"doc": "In full"}))),
        ("big", of("int64")),
        ("ratio", of("double")),
        ("small", of("float")),
        ("paid", of("boolean")),
        ("digits", of("string")),
        ("raw", of("bytes")),
        ("price", with(money, json!({"parameters": {"scale": "2"}}))),
        ("day", logical("int32", DATE)),
        ("clock", logical("int32", TIME)),
        ("seen", logical("int64?", TIMESTAMP)),
        ("none", of("string?")),
        ("level", with(of("int16?"), json!({"default": 5}))),
        ("tags", with(of("array"), json!({"items": of("string")}))),
        (
            "home",
            structure(
                "struct?",
                "Home",
                &[("city", of("string")), ("at", place.clone())],
            ),
        ),
        ("work", with(place, json!({"optional": true}))),
    ];
    let notes = json!({"version": 2, "doc": "A user", "parameters": {"origin": "test"}});
    let payload = json!({
        "id": 7, "name": "Zoë \"Z\"", "big": MILLIS, "ratio": 12_345_678.75, "small": 0.1, "paid": true,
        "digits": "-42", "raw": "AP8=", "price": "BOI=", "day": 20_087, "clock": 47_109_250,
        "seen": MILLIS, "none": null, "level": 1, "tags": ["a", "b"],
        "home": {"city": "Oslo", "at": {"lat": 59.9}}, "work": null,
    });
    record(typed(
        &with(structure("struct?", "shop.User", &fields), notes),
        payload,
    ))
}

fn document() -> Json {
    let value = json!({
        "id": 7, "name": "Zoë", "big": MILLIS, "ratio": 12_345_678.75, "paid": true, "digits": "-42",
        "none": null, "tags": ["a", {"b": 1}], "home": {"city": "Oslo", "at": {"lat": 59.9}},
    });
    keyed(loose(json!({"id": 7})), loose(value))
}

fn change(columns: &[(&str, Json)], op: &str, before: Json, after: Json) -> Json {
    let row = structure("struct?", "shop.users_1.Value", columns);
    let snapshot = with(of("string?"), json!({"default": "false"}));
    let source = [
        ("connector", of("string")),
        ("ts_ms", of("int64")),
        ("snapshot", snapshot),
        ("table", of("string")),
        ("lsn", of("int64?")),
    ];
    let members = [
        ("before", row.clone()),
        ("after", row),
        (
            "source",
            structure("struct", "io.debezium.connector.postgresql.Source", &source),
        ),
        (
            "transaction",
            structure("struct?", "event.block", &[("id", of("string"))]),
        ),
        ("op", of("string")),
        ("ts_ms", of("int64?")),
    ];
    let schema = structure("struct", "shop.users_1.Envelope", &members);
    let source = json!({
        "connector": "postgresql", "ts_ms": 1, "snapshot": "false", "table": "users_1", "lsn": null,
    });
    let payload = json!({
        "before": before, "after": after, "source": source, "transaction": null, "op": op, "ts_ms": 2,
    });
    record(typed(&with(schema, json!({"version": 2})), payload))
}

/// An insert, an update, a delete and a truncate.
fn changes() -> [Json; 4] {
    let columns = [("id", of("int32")), ("name", of("string?"))];
    let [old, new] = ["old", "new"].map(|name| json!({"id": 7, "name": name}));
    [
        change(&columns, "c", Json::Null, old.clone()),
        change(&columns, "u", old, new.clone()),
        change(&columns, "d", new, Json::Null),
        change(&columns, "t", Json::Null, Json::Null),
    ]
}

fn event(op: &str, payload: Json) -> Json {
    let columns = [
        ("id", logical("string", "io.debezium.data.Uuid")),
        ("aggregatetype", of("string")),
        ("aggregateid", of("string")),
        ("type", of("string")),
        ("payload", logical("string?", "io.debezium.data.Json")),
        ("at", logical("int64", "io.debezium.time.MicroTimestamp")),
        ("n", of("int32")),
    ];
    let row = json!({
        "id": "4d47e190-0402-4048-bc2c-89dd54343cdc", "aggregatetype": "order", "aggregateid": "o-1",
        "type": "Placed", "payload": payload, "at": 1_700_000_000_123_456_i64, "n": 2,
    });
    match op {
        "d" => change(&columns, op, row, Json::Null),
        _ => change(&columns, op, Json::Null, row),
    }
}

/// What `pg_logical_emit_message` has logged.
fn message(content: &str) -> Json {
    let block = [("prefix", of("string?")), ("content", of("bytes?"))];
    let members = [
        ("op", of("string")),
        ("ts_ms", of("int64?")),
        (
            "source",
            structure("struct", "Source", &[("db", of("string"))]),
        ),
        ("message", structure("struct", "Message", &block)),
    ];
    let content = openssl::base64::encode_block(content.as_bytes());
    record(typed(
        &structure(
            "struct",
            "io.debezium.connector.postgresql.MessageValue",
            &members,
        ),
        json!({"op": "m", "ts_ms": MILLIS, "source": {"db": "shop"}, "message": {"prefix": "outbox", "content": content}}),
    ))
}

#[rustfmt::skip]
pub fn alike() -> Vec<Case> {
    let (user, document, tombstone) = (&user(), &document(), &record(Json::Null));
    let [insert, update, delete, _] = &changes();
    let elsewhere = &with(user.clone(), json!({"topic": "other", "headers": []}));
    let scalars = &keyed(typed(&of("string"), json!("12")), typed(&of("int64?"), json!(MILLIS)));
    let loose_scalars = &keyed(loose(json!("12")), loose(json!(MILLIS)));
    let text = |text: &str| only(of("string"), json!(text));
    let unset = &only(with(of("int16?"), json!({"default": 5})), Json::Null);
    let placed = &event("c", json!(r#"{"total":19.90,"n":3,"big":9007199254740993,"ok":true,"to":{"city":"Oslo"},"lines":[{"sku":"a"},{"sku":"b"}],"tags":["x"]}"#));
    let sparse = &event("r", json!(r#"{"a":null,"b":[],"c":1}"#));
    let emitted = &message(r#"{"id":"e1","aggregatetype":"order","aggregateid":17,"payload":{"to":{"city":"Oslo"},"n":[1,2],"none":null}}"#);
    vec![
        case("Cast$Value spec=id:int8,big:float64,ratio:int32,paid:int16,digits:int64,none:int32", [user, document, tombstone]),
        case("Cast$Value spec=id:string,big:string,ratio:string,paid:string,name:string", [user, document]),
        case("Cast$Value spec=small:string,raw:string,price:string,day:string,clock:string,seen:string,level:string", [user]),
        case("Cast$Value spec=small:float64,price:float64,day:int32,clock:int64,seen:int64,id:boolean,digits:float32", [user]),
        case("Cast$Value spec=price:int32,ratio:float32", [user]),
        case("Cast$Value spec=x:boolean", [&text("TRUE"), &text("false"), &only(of("int8"), json!(0))]),
        case("Cast$Value spec=x:int8", [&text("127"), &text("128"), &text("1.5"), &only(of("bytes"), json!("AA=="))]),
        case("Cast$Key spec=int32 | Cast$Value spec=string", [scalars, loose_scalars]),
        case("Cast$Key spec=id:string", [user, document, tombstone]),
        case("Cast$Value spec=ts_ms:string", [update]),
        case("Cast$Value spec=x:string replace.null.with.default=true", [unset]),
        case("Cast$Value spec=x:string replace.null.with.default=false", [unset]),
        case("DropHeaders headers=trace,absent", [user, tombstone]),
        case("ExtractField$Key field=id | ExtractField$Value field=home", [user, document, tombstone]),
        case("ExtractField$Value field=after", [insert, update, user]),
        case("ExtractField$Value field=home.`at`.lat field.syntax.version=V2", [user, document]),
        case("ExtractField$Value field=x replace.null.with.default=true", [unset]),
        case("Filter if=RecordIsTombstone", [user, tombstone]),
        case("Filter if=HasHeaderKey if.name=trace negate=true", [user, elsewhere]),
        case(r"Filter if=TopicNameMatches if.pattern=shop\.\w+", [user, elsewhere]),
        case("Filter if=TopicNameMatches if.pattern=users", [user]),
        case("ExtractField$Value field=absent if=TopicNameMatches if.pattern=other", [user, elsewhere]),
        case("Flatten$Value", [user, document, tombstone, insert, scalars]),
        case("HoistField$Key field=k | Flatten$Key delimiter=_", [user, document]),
        case("HeaderFrom$Value fields=name,big,paid,none,home,tags headers=a,b,c,d,e,f operation=move", [user]),
        case("HeaderFrom$Value fields=name,ratio,absent headers=a,b,c operation=move", [document, user]),
        case("HeaderFrom$Value fields=op headers=op operation=copy | HeaderFrom$Key fields=id headers=id operation=copy", [update]),
        case("HoistField$Value field=line | HoistField$Key field=k", [user, document, scalars, loose_scalars]),
        case("InsertField$Value topic.field=t! partition.field=p? offset.field=o timestamp.field=at static.field=s static.value=x~y", [user, document, tombstone, update, scalars]),
        case("InsertField$Key static.field=region! static.value=eu", [user, document, tombstone]),
        case("InsertField$Value static.field=name static.value=x", [user, &text("y")]),
        case("InsertField$Value timestamp.field=at | TimestampConverter$Value field=at target.type=string format=yyyy-MM-dd", [user, document, update]),
        case("InsertHeader header=trace value.literal=a~b | InsertHeader header=n value.literal=12 | InsertHeader header=b value.literal=true", [user, tombstone]),
        case("MaskField$Value fields=name,big,paid,none,tags", [user, document]),
        case("MaskField$Value fields=day,clock,seen,small,ratio", [user]),
        case("MaskField$Key fields=id replacement=9 | MaskField$Value fields=id,name,big replacement=9", [user, document]),
        case(r"RegexRouter regex=([^.]+)\.(?<table>.*)_(\d) replacement=$3_${table}-$10\$", [user, elsewhere]),
        case("RegexRouter regex=.* replacement=all", [user]),
        case("RegexRouter regex=(.*?) replacement=x$1", [user]),
        case("ReplaceField$Value exclude=big,absent renames=name:full_name,paid:name", [user, document, tombstone]),
        case("ReplaceField$Value include=id,name,paid exclude=paid | ReplaceField$Key renames=id:ID", [user, document]),
        case("ReplaceField$Value exclude=source,transaction", [update]),
        case("SetSchemaMetadata$Value schema.name=a.B schema.version=9 | SetSchemaMetadata$Key schema.version=1", [user, tombstone, document]),
        case("TimestampConverter$Value field=seen target.type=string format=yyyy-MM-dd'T'HH:mm:ss.SSSXXX", [user, tombstone]),
        case("TimestampConverter$Value field=big target.type=string format=EEE,~d~MMMM~yy~h:m:s~a~Z~z~'o''clock'~D~u~%", [user, document]),
        case("TimestampConverter$Value field=seen target.type=unix unix.precision=seconds | TimestampConverter$Value field=day target.type=Timestamp", [user]),
        case("TimestampConverter$Value field=seen target.type=Date | TimestampConverter$Value field=big target.type=Time", [user]),
        case("TimestampConverter$Value field=x target.type=Timestamp unix.precision=microseconds", [&only(logical("int64?", "io.debezium.time.MicroTimestamp"), json!(MILLIS * 1000 + 7)), &only(of("int64?"), Json::Null), &only(of("boolean"), json!(true))]),
        case("TimestampConverter$Value field=x target.type=unix format=yyyy-MM-dd'T'HH:mm:ss.SSSXXX", [&text("2024-12-30T13:05:09.250Z"), &text("1969-12-30T13:05:09.250-05:30"), &text("soon")]),
        case("TimestampConverter$Value field=x target.type=Timestamp format=yyyyMMddHHmmss", [&text("20241230130509")]),
        case("TimestampConverter$Value field=x target.type=Timestamp format=d~MMM~yy~hh:mm~a~Z", [&text("3 Feb 99 12:30 AM +0100")]),
        case("TimestampConverter$Value field=x target.type=Time format=HH:mm", [&text("13:05")]),
        case("TimestampConverter$Value field=x target.type=unix format=mm:ss.SSS", [&text("05:09.250")]),
        case("TimestampConverter$Value target.type=string format=yyyyMM | TimestampConverter$Key target.type=unix format=MM", [scalars, loose_scalars]),
        case("TimestampRouter", [user, tombstone]),
        case("TimestampRouter topic.format=${timestamp}.${topic}.${topic} timestamp.format=yyyy.MM-HH", [user]),
        case("ValueToKey fields=name,id", [user, document, scalars]),
        case("ValueToKey fields=big | ExtractField$Key field=big", [user, document]),
        case("ValueToKey fields=home.city field.syntax.version=V2", [user, document]),
        case("ExtractNewRecordState", [insert, update, user, document]),
        case("ExtractNewRecordState delete.tombstone.handling.mode=delete-to-tombstone add.headers=op", [update, delete, tombstone]),
        case("ExtractNewRecordState delete.tombstone.handling.mode=drop", [update, delete, tombstone]),
        case("ExtractNewRecordState delete.tombstone.handling.mode=rewrite add.fields=op,table,lsn,snapshot,source.ts_ms,ts_ms:seen,id,absent", [insert, delete, tombstone]),
        case("ExtractNewRecordState delete.tombstone.handling.mode=rewrite-with-tombstone add.headers=op,source.table:t,lsn add.headers.prefix=h. route.by.field=name", [update, delete, tombstone]),
        case("InsertField$Value static.field=site static.value=x | ExtractNewRecordState add.fields=site add.fields.prefix=", [update]),
        case(r"ByLogicalTableRouter topic.regex=(.*)_\d+ topic.replacement=$1_all", [update, delete, tombstone, user, elsewhere]),
        case(r"ByLogicalTableRouter topic.regex=(.*)_\d+ topic.replacement=$1-all key.field.name=shard key.field.regex=.*_(\d+) key.field.replacement=$1 schema.name.adjustment.mode=avro", [update]),
        case("ByLogicalTableRouter topic.regex=.* topic.replacement=all key.enforce.uniqueness=false", [update]),
        case("ToLogicalTopicRouter topic.regex=.* topic.replacement=all", [update]),
        case("DecodeLogicalDecodingMessageContent | EventRouter", [emitted, user, &message("text")]),
        case("DecodeLogicalDecodingMessageContent fields.null.include=true | ExtractField$Value field=after", [emitted]),
        case("EventRouter", [placed, sparse, &event("u", json!("{}")), &event("d", json!("{}")), tombstone, user, insert]),
        case("EventRouter table.expand.json.payload=true", [placed, &event("c", json!("not JSON"))]),
        case("EventRouter table.expand.json.payload=true table.json.payload.null.behavior=ignore table.json.payload.empty.array.behavior=ignore", [sparse]),
        case("EventRouter table.expand.json.payload=true table.json.payload.null.behavior=optional_bytes table.json.payload.empty.array.behavior=optional_string", [sparse]),
        case("EventRouter table.fields.additional.placement=type:header:eventType,type:envelope,n:partition table.field.event.timestamp=at table.field.event.schema.version=n", [placed]),
        case("EventRouter table.fields.additional.placement=absent:header,n:envelope:count table.field.additional.missing=ignore table.expand.json.payload=true", [placed]),
        case("EventRouter route.by.field=type route.topic.regex=(.)(.*) route.topic.replacement=$2.$1 table.field.event.key=n table.field.event.id=aggregateid", [placed]),
        case("EventRouter route.tombstone.on.empty.payload=true table.op.invalid.behavior=fatal", [&event("c", json!(" ")), &event("c", Json::Null), &event("u", json!("{}"))]),
    ]
}

/// docs/transforms.md has the reasons.
#[rustfmt::skip]
pub fn different() -> Vec<Case> {
    let tombstone = &record(Json::Null);
    let [insert, update, delete, truncate] = &changes();
    let text = |text: &str| only(of("string"), json!(text));
    let document = |value: Json| record(loose(value));
    let unset = &only(with(of("int16?"), json!({"default": 5})), Json::Null);
    let empty = &document(json!({}));
    vec![
        case("ReplaceField$Value renames=x:y", [unset]),
        case("Flatten$Value", [unset, &document(json!({"a": {}})), &document(json!({"a": {"b": 1}, "a.b": 2}))]),
        case("Cast$Value spec=x:int8", [&only(of("int32"), json!(300)), empty]),
        case("Cast$Value spec=x:float32", [&only(of("double"), json!(1e300))]),
        case("Cast$Value spec=x:boolean", [&text("yes"), &only(of("double"), json!(0.5))]),
        case("Cast$Value spec=x:string", [&only(logical("int32", DATE), json!(-1))]),
        case("Cast$Value spec=id:string | ExtractField$Value field=after", [insert]),
        case("MaskField$Value fields=name | ExtractField$Value field=before", [delete]),
        case("MaskField$Value fields=x", [tombstone, &record(typed(&of("string"), json!(r#"{"x":"secret"}"#)))]),
        case("Flatten$Value | MaskField$Value fields=after.name | ExtractField$Value field=before.name", [update]),
        case("ReplaceField$Value exclude=source,name | ExtractField$Value field=after", [insert]),
        case("ExtractField$Value field=x", [empty]),
        case("HoistField$Value field=x", [tombstone]),
        case("HeaderFrom$Value fields=x headers=x operation=copy", [tombstone]),
        case("InsertField$Value static.field=x static.value=new", [&document(json!({"x": "old"}))]),
        case("InsertHeader header=h value.literal=007 | DropHeaders headers=trace,kept", [empty]),
        case("SetSchemaMetadata$Value schema.name=a.B", [&record(typed(&of("int32"), json!(1)))]),
        case("ValueToKey fields=id", [tombstone, empty]),
        case("TimestampConverter$Value field=x target.type=unix format=yyyy-MM-dd", [&text("2024-13-01"), &text("2024-12-30T23:00-05:00")]),
        case("TimestampConverter$Value field=x target.type=unix format=ss.SSSSSS", [&text("01.250000")]),
        case("TimestampConverter$Value field=x target.type=string format=yyyy-MM-dd", [&only(logical("int64", "io.debezium.time.MicroTimestamp"), json!(MILLIS * 1000))]),
        case("TimestampRouter timestamp.format=YYYY-MM", [empty]),
        case("ExtractNewRecordState", [tombstone, delete, truncate]),
        case("EventRouter table.expand.json.payload=true", [&event("c", json!(r#"{"a":null,"b":[]}"#)), &event("c", json!(r#"{"n":0.10000000000000000001}"#)), &event("c", json!(r#"{"n":[1,1.5]}"#))]),
    ]
}
