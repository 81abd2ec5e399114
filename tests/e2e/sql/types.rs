//! Every type arrives as it is, by copy and by stream, directly and through Kafka.

use rowtide_kit::Broker;

use super::*;

const TYPES: &str = "CREATE TYPE mood AS ENUM ('sad', 'a \"b\", c'); CREATE TYPE pair AS (n int, s text);
                     CREATE DOMAIN short AS varchar(3) CHECK (VALUE <> 'no'); CREATE DOMAIN ints AS int[];
                     CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;";

/// A type, and values of it.
type Samples = (&'static str, &'static [&'static str]);

/// The types that travel in binary, with values that have a binary form.
const COMMON: &[Samples] = &[
    ("bool", &["t", "f"]),
    ("int2", &["-32768", "32767"]),
    ("int4", &["-2147483648", "2147483647"]),
    ("int8", &["-9223372036854775808", "9223372036854775807"]),
    (
        "float4",
        &["0.1", "-0", "NaN", "-Infinity", "1e-45", "3.4028235e38"],
    ),
    (
        "float8",
        &[
            "0.30000000000000004",
            "-0",
            "NaN",
            "Infinity",
            "5e-324",
            "1.7976931348623157e308",
        ],
    ),
    ("numeric(5,2)", &["-999.99", "0", "0.01", "1.28"]),
    ("numeric(2,-3)", &["99000", "0"]),
    ("numeric(2,5)", &["-0.00099"]),
    (
        "numeric(60,10)",
        &["-99999999999999999999999999999999999999999999999999.0000000001"],
    ),
    (
        "numeric",
        &[
            "1.500",
            "0.000",
            "-10000",
            "1e-300",
            "1e999",
            "12345.678901",
        ],
    ),
    ("text", &["", "tab\t line\n\r \\N \"é\" '🦀' \u{1}"]),
    ("varchar(4)", &["ab ", "éééé"]),
    ("char(4)", &["ab"]),
    ("short", &["yes"]),
    ("mood", &["sad", "a \"b\", c"]),
    ("bytea", &["", "\\x00ff5c"]),
    ("uuid", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("json", &["{\"b\": 1.10,  \"b\": 9007199254740993}", "null"]),
    (
        "jsonb",
        &[
            "{\"n\": 1234567890123456789012345678901234567890.10}",
            "\"\"",
        ],
    ),
    ("date", &["0001-01-01", "1969-12-31", "9999-12-31"]),
    ("time", &["00:00", "23:59:59.999999"]),
    ("time(2)", &["01:02:03.45"]),
    (
        "timestamp",
        &[
            "0001-01-01 00:00",
            "1969-12-31 23:59:59.999999",
            "9999-12-31 23:59:59.999999",
        ],
    ),
    ("timestamptz(3)", &["1970-01-01 02:00:01.5+02"]),
];

const ODD: &[Samples] = &[
    ("numeric(7,2)", &["NaN", "1"]),
    ("numeric", &["Infinity", "-Infinity", "NaN"]),
    (
        "date",
        &["infinity", "0044-03-15 BC", "20000-01-01", "2020-02-29"],
    ),
    ("time", &["24:00:00"]),
    (
        "timestamp",
        &[
            "-infinity",
            "0044-03-15 10:00:00.5 BC",
            "294276-12-31 23:59:59.999999",
        ],
    ),
    ("timestamptz", &["infinity", "0044-03-15 10:00+00 BC"]),
];

/// With those above, the types that a copy passes on undecoded.
const PORTABLE: &[Samples] = &[
    ("interval", &["1 mon -1 day"]),
    ("timetz", &["13:05:00.25+05:30"]),
    ("inet", &["10.0.0.1/8"]),
    ("bit(3)", &["101"]),
    ("numrange", &["(1.10,2.200]", "empty"]),
    ("int[]", &["{}", "[0:1]={7,NULL}", "{{1,2},{3,4}}"]),
    ("text COLLATE \"POSIX\"", &["é"]),
];

const OTHERS: &[Samples] = &[
    ("oid", &["4294967295"]),
    ("xid", &["4294967295"]),
    ("xid8", &["18446744073709551615"]),
    ("cid", &["7"]),
    ("tid", &["(1,2)"]),
    ("money", &["-92233720368547758.08"]),
    ("\"char\"", &["x", "\\377"]),
    ("name", &["a name"]),
    ("timetz", &["13:05:00.25+05:30", "24:00:00-15:59"]),
    (
        "interval",
        &["1 mon -1 day", "-178000000 years", "00:00:00.000001"],
    ),
    ("interval day to second(2)", &["3 days 00:00:01.25"]),
    ("bit(3)", &["101"]),
    ("varbit", &["", "100000001"]),
    ("inet", &["10.0.0.1/8", "::1"]),
    ("cidr", &["10.0.0.0/8"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("point", &["(0.1,NaN)"]),
    ("line", &["{1,2,3}"]),
    ("lseg", &["[(1,2),(3,4)]"]),
    ("box", &["(3,4),(1,2)"]),
    ("path", &["[(1,2),(3,4)]"]),
    ("polygon", &["((0,0),(1,1),(1,0))"]),
    ("circle", &["<(1,2),3>"]),
    ("xml", &["<a b=\"1\">é</a>", "text<b/>"]),
    ("jsonpath", &["$.a[*] ? (@ > 1)"]),
    ("tsvector", &["'a b':1A fat:2"]),
    ("tsquery", &["fat & !'a b':*"]),
    ("pg_lsn", &["FFFFFFFF/FFFFFFFF"]),
    ("pg_snapshot", &["10:20:12,15"]),
    ("txid_snapshot", &["10:20:12"]),
    ("regtype", &["integer"]),
    ("regclass", &["pg_class"]),
    ("regconfig", &["english"]),
    ("int2vector", &["1 2"]),
    ("oidvector", &["1 2"]),
    ("int4range", &["empty", "[1,)"]),
    ("numrange", &["(1.10,2.200]"]),
    ("tstzrange", &["[2020-01-01 00:00+00,infinity)"]),
    (
        "datemultirange",
        &["{[2020-01-01,2020-02-01),[2021-01-01,)}"],
    ),
    ("pair", &["(1,\"a, \"\"b\"\"\")", "(,)"]),
    ("hstore", &["a=>NULL, \"b\\\"\"=>\"\""]),
    ("citext", &["Aa"]),
    ("ltree", &["a.b"]),
    ("ints", &["{1,NULL}"]),
    ("int[]", &["{}", "{NULL}", "{{1,2},{3,4}}", "[0:1]={7,8}"]),
    (
        "text[]",
        &["{NULL,\"NULL\",\"\",\"a\\\\b\",\"{,}\",\" \\\" \"}"],
    ),
    ("varchar(2)[]", &["{ab}"]),
    ("bytea[]", &["{\"\\\\x00ff\"}"]),
    ("bool[]", &["{t,f}"]),
    ("float8[]", &["{NaN,-0,-Infinity}"]),
    ("numeric(5,2)[]", &["{1.5,NaN}"]),
    (
        "timestamptz[]",
        &["{\"2020-01-01 00:00:00.5+00\",infinity}"],
    ),
    ("jsonb[]", &["{\"{\\\"a\\\": [1]}\",null}"]),
    ("uuid[]", &["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"]),
    ("box[]", &["{(3,4),(1,2);(5,6),(0,0)}"]),
    ("mood[]", &["{sad}"]),
    ("pair[]", &["{\"(1,x)\"}"]),
    ("ints[]", &["{\"{1,2}\",\"{3}\"}"]),
];

const ROWS: usize = 6;

/// Tables of the common types, of those with odd values, and of all types, that last with no key too.
fn tables() -> [(&'static str, Vec<Samples>); 5] {
    let all = [COMMON, ODD, OTHERS].concat();
    let mut undecoded = [COMMON, ODD, PORTABLE].concat();
    undecoded.retain(|(ty, _)| *ty != "short");
    [
        ("common", COMMON.to_vec()),
        ("odd", [COMMON, ODD].concat()),
        ("undecoded", undecoded),
        ("every", all.clone()),
        ("keyless", all),
    ]
}

fn create(db: &Database) {
    db.sql(TYPES);
    for (name, columns) in tables() {
        let columns = Vec::from_iter(
            columns
                .iter()
                .zip(0..)
                .map(|((ty, _), n)| format!("c{n} {ty}")),
        )
        .join(", ");
        let key = if name == "keyless" {
            "REPLICA IDENTITY FULL"
        } else {
            "ADD PRIMARY KEY (id)"
        };
        db.sql(&format!(
            "CREATE TABLE {name} (id int, {columns}); ALTER TABLE {name} {key}"
        ));
    }
}

fn insert(db: &Database, first: usize) {
    for (name, columns) in tables() {
        let row = |n: usize| {
            let value = |(_, values): &(_, &[&str])| {
                values
                    .get(n)
                    .map_or("NULL".to_owned(), |text| format!("$v${text}$v$"))
            };
            format!(
                "({}, {})",
                first + n,
                Vec::from_iter(columns.iter().map(value)).join(", ")
            )
        };
        db.sql(&format!(
            "INSERT INTO {name} VALUES {}",
            Vec::from_iter((0..=ROWS).map(row)).join(", ")
        ));
    }
}

/// Copies, then inserts, updates and deletes rows in bulk and one at a time.
fn assert_carried(replica: &Replica, sync: impl Fn()) {
    let check = || {
        sync();
        for (name, _) in tables() {
            let all = format!("SELECT r::text FROM {name} r ORDER BY id");
            assert_eq!(
                replica.target.column(&all),
                replica.source.column(&all),
                "{name}"
            );
        }
    };
    insert(&replica.source, 0);
    check();
    insert(&replica.source, 100);
    check();
    for change in [
        "UPDATE @ SET c0 = NOT c0",
        "UPDATE @ SET c0 = true WHERE id = 100",
        "DELETE FROM @ WHERE id < 100",
    ] {
        tables()
            .iter()
            .for_each(|(name, _)| replica.source.sql(&change.replace('@', name)));
        check();
    }
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'every'::regclass AND attnum > 0 ORDER BY attnum";
    assert_eq!(replica.target.column(types), replica.source.column(types));
}

#[test]
fn pg17_pg19_every_type_arrives_identical() {
    let replica = Replica::of("");
    create(&replica.source);
    let role = replica.target.name();
    replica.target.sql(&format!(
        "ALTER ROLE {role} SET DateStyle = 'SQL, DMY'; ALTER ROLE {role} SET TimeZone = 'Asia/Tokyo';
         ALTER ROLE {role} SET IntervalStyle = sql_standard; ALTER ROLE {role} SET xmloption = document"
    ));
    assert_carried(&replica, || drop(replica.sync()));
}

#[test]
fn pg17_pg19_every_type_arrives_identical_through_kafka() {
    let replica = Replica::into("", TYPES);
    create(&replica.source);
    let (kafka, topics) = (
        Broker::shared().url(),
        format!("{}\\..*", replica.source.name()),
    );
    assert_carried(&replica, || {
        rowtide()
            .args(["run", &replica.source.url(), &kafka])
            .once()
            .succeed();
        rowtide()
            .args(["run", &kafka, &replica.target.url()])
            .set("topics.regex", &topics)
            .once()
            .succeed();
    });
}
