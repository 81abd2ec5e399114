//! Every value arrives as it was, or the pipeline stops.

use rowtide_kit::servers::Mysql;

use super::*;

/// A Postgres type, a value of it, MySQL's type for it, and how MySQL shows the value.
const TYPED: &[(&str, &str, &str, &str)] = &[
    ("bool", "t", "tinyint", "1"),
    ("int2", "-32768", "smallint", "-32768"),
    ("int4", "-2147483648", "int", "-2147483648"),
    (
        "int8",
        "-9223372036854775808",
        "bigint",
        "-9223372036854775808",
    ),
    ("oid", "4294967295", "bigint", "4294967295"),
    (
        "xid8",
        "18446744073709551615",
        "decimal(20,0)",
        "18446744073709551615",
    ),
    ("float4", "0.1", "float", "0.10000000149011612"),
    ("float4", "3.4028235e38", "float", "3.4028234663852886e38"),
    ("float4", "1e-45", "float", "1.401298464324817e-45"),
    (
        "float8",
        "0.30000000000000004",
        "double",
        "0.30000000000000004",
    ),
    ("float8", "5e-324", "double", "5e-324"),
    (
        "float8",
        "-1.7976931348623157e308",
        "double",
        "-1.7976931348623157e308",
    ),
    ("numeric(5,2)", "-1", "decimal(5,2)", "-1.00"),
    ("numeric(2,-3)", "99000", "decimal(5,0)", "99000"),
    ("numeric(2,5)", "0.00099", "decimal(5,5)", "0.00099"),
    (
        "numeric(40,35)",
        "1e-35",
        "longtext",
        "0.00000000000000000000000000000000001",
    ),
    (
        "numeric",
        "-12345678901234567890123456789012345.123456789012345678901234567891",
        "decimal(65,30)",
        "-12345678901234567890123456789012345.123456789012345678901234567891",
    ),
    ("varchar(4)", "🦀b  ", "varchar(4)", "🦀b  "),
    ("char(4)", "ab", "varchar(4)", "ab  "),
    ("bytea", "\\x00ff5ce2270a", "longblob", "00FF5CE2270A"),
    ("bytea", "", "longblob", ""),
    (
        "uuid",
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
        "char(36)",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    ),
    (
        "jsonb",
        r#"{"b":[9007199254740993,1.5],"a":"é'\\"}"#,
        "json",
        r#"{"a": "é'\\", "b": [9007199254740993, 1.5]}"#,
    ),
    ("jsonb", "null", "json", "null"),
    ("date", "0001-01-01", "date", "0001-01-01"),
    ("date", "9999-12-31", "date", "9999-12-31"),
    ("time", "23:59:59.999999", "time(6)", "23:59:59.999999"),
    ("time", "24:00:00", "time(6)", "24:00:00.000000"),
    (
        "timestamp",
        "0001-01-01 00:00:00.000001",
        "datetime(6)",
        "0001-01-01 00:00:00.000001",
    ),
    (
        "timestamptz",
        "1970-01-01 01:00:01+02",
        "datetime(6)",
        "1969-12-31 23:00:01.000000",
    ),
    (
        "int8[]",
        "{9223372036854775807}",
        "json",
        "[9223372036854775807]",
    ),
    ("text[]", "{NULL}", "json", "[null]"),
    ("numeric[]", "{{1},{2}}", "longtext", "{{1},{2}}"),
    (
        "float8[]",
        "{9.204938554384977}",
        "longtext",
        "[9.204938554384977]",
    ),
    ("positive", "7", "int", "7"),
];

/// Types that are LONGTEXT, and values that both show alike.
const TEXTUAL: &[(&str, &str)] = &[
    ("text", ""),
    ("text", "NULL"),
    ("text", "\\N"),
    ("text", "tab\t line\n\r \\0 \"é\" '🦀', ? \u{1}\u{1a}\\"),
    (
        "json",
        r#"{"b": 1.10,  "b": 123456789012345678901234567890}"#,
    ),
    ("money", "-$1,234.50"),
    ("\"char\"", "x"),
    ("name", "a name"),
    ("jsonpath", "$.\"a\"[*]"),
    ("xml", "<a b=\"1\">é</a>"),
    ("timetz", "13:05:00.25+05:30"),
    ("interval", "P1Y2DT0.000001S"),
    ("bit(3)", "010"),
    ("varbit", "0001"),
    ("inet", "::1/64"),
    ("cidr", "10.0.0.0/8"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("macaddr8", "08:00:2b:01:02:03:04:05"),
    ("point", "(0.30000000000000004,-2)"),
    ("line", "{1,2,3}"),
    ("lseg", "[(0,0),(1,1)]"),
    ("box", "(1,1),(0,0)"),
    ("path", "[(0,0),(1,1)]"),
    ("polygon", "((0,0),(1,1),(1,0))"),
    ("circle", "<(0,0),1>"),
    ("tsvector", "'a':1 'b':2A"),
    ("tsquery", "'a' & !'b'"),
    ("pg_lsn", "FFFFFFFF/FFFFFFFF"),
    ("pg_snapshot", "10:20:10,14"),
    ("tid", "(1,2)"),
    ("regtype", "integer"),
    ("int4range", "[1,3)"),
    ("int4multirange", "{[1,3),[5,7)}"),
    ("mood", "glad"),
    ("duo", "(1,\"a b\")"),
];

/// Each sample has a column. `t` lacks those of bytes, which would keep it from being loaded.
#[test]
fn sq10_every_type_is_exact_by_copy_insert_and_update() {
    let textual = TEXTUAL
        .iter()
        .map(|&(ty, value)| (ty, value, "longtext", value));
    let all = TYPED.iter().copied().chain(textual);
    let (bytes, others): (Vec<_>, Vec<_>) = all.partition(|sample| sample.0 == "bytea");
    for flavor in FLAVORS {
        let pair = Pair::new(
            flavor,
            "CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE duo AS (a int, b text);
             CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
        );
        let mut changes = String::new();
        for (table, samples) in [("b", &bytes), ("t", &others)] {
            let each = |spell: &dyn Fn(usize, &str, &str) -> String| {
                let spelt = samples
                    .iter()
                    .enumerate()
                    .map(|(n, it)| spell(n, it.0, it.1));
                Vec::from_iter(spelt).join(", ")
            };
            let columns = each(&|n, ty, _| format!("c{n} {ty}"));
            let values = each(&|_, _, value| format!("$v${value}$v$"));
            let set = each(&|n, _, value| format!("c{n} = $v${value}$v$"));
            pair.source.sql(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, {columns});
                 INSERT INTO {table} SELECT i, {values} FROM generate_series(1, 120) i;
                 INSERT INTO {table} (id) SELECT generate_series(121, 130)"
            ));
            let nulls = each(&|n, _, _| format!("c{n} = NULL"));
            changes += &format!(
                "INSERT INTO {table} SELECT i, {values} FROM generate_series(131, 133) i;
                 UPDATE {table} SET {nulls} WHERE id = 1;
                 UPDATE {table} SET {set} WHERE id BETWEEN 121 AND 129;"
            );
        }
        pair.sync();
        pair.change(&changes);

        for (table, samples) in [("b", &bytes), ("t", &others)] {
            let types = pair.types(table);
            for (n, &(from, _, ty, shown)) in samples.iter().enumerate() {
                let ty = if ty == "json" && flavor == Mariadb {
                    "longtext"
                } else {
                    ty
                };
                assert_eq!(types[n + 1], format!("c{n}|{ty}"), "{from}");
                let value = match ty {
                    "longblob" => format!("HEX(c{n})"),
                    "float" => format!("CAST(c{n} AS DOUBLE)"),
                    _ => format!("c{n}"),
                };
                let found = pair
                    .target
                    .rows(&format!("SELECT {value} FROM {table} ORDER BY id"));
                let expected =
                    (1..=133).map(|id| vec![(id != 1 && id != 130).then(|| shown.to_owned())]);
                assert_eq!(found, Vec::from_iter(expected), "{from}");
            }
        }
    }
}

/// The rows of one UPDATE form a table of their own, for whose columns the server picks types.
#[test]
fn unlike_values_in_one_update_do_not_affect_each_other() {
    for flavor in FLAVORS {
        let pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, n numeric, i int8, d float8, s text, b bytea);
             INSERT INTO t (id) SELECT generate_series(1, 4)",
        );
        pair.sync();
        pair.change(
            "UPDATE t SET (n, i, d, s, b) = (v.n, v.i, v.d, v.s, v.b::bytea) FROM (VALUES
                 (1, 1, 0, 1::float8, '1', ''),
                 (2, 1e35 - 1, 9223372036854775807, 0.1, repeat('é', 35000), 'a'),
                 (3, -1e-30, -9223372036854775808, 123456.789, '', repeat('b', 20000)),
                 (4, NULL, NULL, NULL, NULL, NULL)
             ) v (id, n, i, d, s, b) WHERE t.id = v.id",
        );
        pair.assert_same("SELECT id, round(n, 30), i, d, s, length(b) FROM t");
    }
}

#[test]
fn sq4_keys_that_a_usual_collation_would_merge_stay_apart() {
    for flavor in FLAVORS {
        let pair = Pair::new(
            flavor,
            "CREATE TABLE t (k text PRIMARY KEY, u text UNIQUE, n int);
             INSERT INTO t SELECT k, k, 0 FROM unnest('{a,A,á,\"a \",\"a  \",🦀,🐙}'::text[]) k;
             CREATE TABLE wide (a text, b bytea, c date, d numeric, e uuid, n int, PRIMARY KEY (a, b, c, d, e));
             INSERT INTO wide SELECT 'a', b, '2020-01-01', d, md5('')::uuid, 0
             FROM unnest('{a,A,\"a \"}'::bytea[]) b, unnest('{1,1.00000000000000000001}'::numeric[]) d",
        );
        pair.sync();
        pair.change(
            "UPDATE t SET n = 1 WHERE k IN ('A', '🐙'); DELETE FROM t WHERE k IN ('a ', 'á');
             UPDATE wide SET n = 1 WHERE d > 1; DELETE FROM wide WHERE b = 'A'",
        );
        pair.assert_same("SELECT * FROM t");
        pair.assert_same("SELECT ascii(a), length(b), sign(d - 1), n FROM wide");
    }
}

#[test]
fn sq6_one_of_several_equal_rows_changes() {
    for flavor in FLAVORS {
        let pair = Pair::new(
            flavor,
            r#"CREATE TABLE t (n int, "a?" text, f float4, d float8, j jsonb, k json, b bytea, ts timestamptz);
             ALTER TABLE t REPLICA IDENTITY FULL;
             INSERT INTO t SELECT n, a, 0.1, 0.1, '{"a": [1.5]}', '{ }', '\xff', '2020-01-01 00:00:00.5+00'
             FROM unnest('{1,1,1,NULL,NULL}'::int[]) n, unnest('{a,A,"a "}'::text[]) a"#,
        );
        pair.sync();
        pair.change(
            r#"DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE n = 1 AND "a?" = 'a ');
             UPDATE t SET n = 2 WHERE ctid = (SELECT min(ctid) FROM t WHERE n IS NULL AND "a?" = 'A')"#,
        );
        let counts = pair
            .target
            .lines("SELECT n, `a?`, count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2");
        assert_eq!(
            counts,
            [
                "NULL|A|1",
                "NULL|a|2",
                "NULL|a |2",
                "1|A|3",
                "1|a|3",
                "1|a |2",
                "2|A|1"
            ]
        );
    }
}

#[test]
fn rt7_a_value_that_mysql_cannot_hold_stops_until_its_column_is_text() {
    for (flavor, ty, value, why) in [
        (
            Mysql9,
            "jsonb",
            "[123456789012345678901234567890]",
            "a number that it would round",
        ),
        (
            Mysql8,
            "jsonb",
            "[0.47533379261297104]",
            "a number that it would round",
        ),
        (Mysql9, "float8", "NaN", "no place for"),
        (Mysql9, "date", "infinity", "no place for"),
        (
            Mysql9,
            "numeric",
            "0.1234567890123456789012345678901",
            "that it would round",
        ),
    ] {
        let mut pair = Pair::new(
            flavor,
            &format!("CREATE TABLE t (id int PRIMARY KEY, v {ty})"),
        );
        pair.sync();
        pair.source
            .sql(&format!("INSERT INTO t VALUES (1, '{value}')"));
        pair.stops(why);
        pair.run = pair.run.set("column.type.t.v", "TEXT");
        pair.sync();
        assert_eq!(pair.types("t")[1], "v|text");
        assert_eq!(pair.target.text("SELECT v FROM t"), value);
    }
}

#[test]
fn the_doubles_that_we_let_into_json_come_back_the_same() {
    for flavor in [Mysql9, Mysql8] {
        let pair = Pair::new(
            flavor,
            "SELECT setseed(0.1); CREATE TABLE t (id int PRIMARY KEY, j jsonb);
             INSERT INTO t SELECT i, random()::text::jsonb FROM generate_series(1, 2000) i",
        );
        pair.sync();
        let expected = pair
            .source
            .column("SELECT j::numeric(40, 30) FROM t ORDER BY id");
        let found = "SELECT CAST(CAST(j AS CHAR) AS DECIMAL(40, 30)) FROM t ORDER BY id";
        assert_eq!(pair.target.lines(found), expected);
    }
}

/// One server with every setting that is in our way, since a server takes seconds to start.
#[test]
fn sq15_a_server_with_small_packets_and_odd_defaults_gets_the_same_rows() {
    let server = Mysql::options()
        .small()
        .setting("max-allowed-packet", "65536")
        .setting("local-infile", "1")
        .setting("sql-mode", "ANSI,NO_BACKSLASH_ESCAPES")
        .setting("sql-require-primary-key", "1")
        .setting("character-set-server", "latin1")
        .setting("default-time-zone", "+05:00")
        .setting("autocommit", "0")
        .start()
        .unwrap();
    let target = MysqlDatabase::create_at(&server.url());
    target.sql("SET autocommit = 1");
    let pair = Pair::with(
        target,
        r"CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE keyless (v text);
          ALTER TABLE keyless REPLICA IDENTITY FULL;
          INSERT INTO t SELECT i, repeat('🦀\''', 100) FROM generate_series(1, 2000) i;
          INSERT INTO keyless VALUES ('a'), ('a')",
    );
    pair.sync();
    pair.target.sql("SET GLOBAL local_infile = 0");
    pair.change(
        "UPDATE t SET v = v || id; DELETE FROM t WHERE id % 3 = 0;
         INSERT INTO t SELECT -id, v FROM t; INSERT INTO t VALUES (0, repeat('x', 60000));
         DELETE FROM keyless WHERE ctid = '(0,1)'",
    );
    pair.assert_same("SELECT * FROM t");
    pair.assert_same("SELECT * FROM keyless");

    pair.source
        .sql("UPDATE t SET v = repeat('secret', 20000) WHERE id = 0");
    pair.stops("max_allowed_packet is 65536");
    pair.target.sql("SET GLOBAL max_allowed_packet = 1048576");
    pair.sync();
    assert_eq!(
        pair.target.text("SELECT length(v) FROM t WHERE id = 0"),
        "120000"
    );
}

#[test]
fn sq15_a_transaction_that_loses_a_deadlock_is_applied_again() {
    let pair = Pair::new(
        Mysql9,
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 500), 0",
    );
    pair.sync();
    // The server rolls back the transaction that has changed less.
    pair.target.sql(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; UPDATE t SET n = -1 WHERE id > 1",
    );
    pair.source
        .sql("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2");
    let mut running = pair.run.spawn();
    let waits = format!(
        "SELECT 1 FROM performance_schema.data_locks
         WHERE object_schema = '{}' AND lock_status = 'WAITING'",
        pair.target.name()
    );
    running.wait_until("it to wait for a lock", |_| {
        !pair.target.rows(&waits).is_empty()
    });
    pair.target
        .sql("UPDATE t SET n = -1 WHERE id = 1; ROLLBACK");
    running.wait().expect_code(0).expect_log("Deadlock");
    pair.assert_same("SELECT * FROM t");
}
