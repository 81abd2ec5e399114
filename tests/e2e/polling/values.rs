//! A table gives the same values by polling as by its log, unless `numeric.mapping` says otherwise.

use rowtide_kit::MysqlDatabase;
use rowtide_kit::servers::Flavor;

use super::*;

/// `samples` are types, each with a value. They are copied, and then streamed.
fn assert_same(url: &str, sql: &dyn Fn(&str), samples: &[(&str, &str)]) {
    let columns = samples
        .iter()
        .enumerate()
        .map(|(n, (ty, _))| format!("c{n} {ty}"));
    let values = Vec::from_iter(samples.iter().map(|(_, value)| *value)).join(", ");
    sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, {}); CREATE VIEW shown AS SELECT * FROM t; INSERT INTO t VALUES (1, {values})",
        Vec::from_iter(columns).join(", ")
    ));
    let state = Folder::new("state").unwrap();
    let run = |name: &str| {
        let run = rowtide().args([
            "run",
            url,
            "--name",
            name,
            "--state",
            state.path().to_str().unwrap(),
        ]);
        run.once()
    };
    // On a shared server the delay stands in for the right to see other transactions.
    let polling = |name| {
        let run = run(name)
            .set("mode", "incrementing")
            .set("incrementing.column.name", "id");
        run.set("timestamp.delay.interval.ms", 1)
    };
    let runs = [
        run(&rowtide_kit::unique_name()),
        polling("table"),
        polling("view").set("tables", "shown"),
        polling("query").set("query", "SELECT * FROM t"),
    ];
    for id in [1, 2] {
        let rows = runs
            .each_ref()
            .map(|run| run.succeed().json_lines().remove(0)["after"].take());
        assert_eq!(rows[0]["id"], id);
        assert!(
            rows[0]
                .as_object()
                .unwrap()
                .values()
                .all(|it| !it.is_null())
        );
        rows.iter().for_each(|row| assert_eq!(row, &rows[0]));
        sql(&format!("INSERT INTO t VALUES ({}, {values})", id + 1));
    }
}

#[test]
fn postgres_gives_the_same_values_by_polling_as_by_its_log() {
    let db = Database::create();
    db.sql(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN cents AS numeric(9, 2);
         ALTER ROLE CURRENT_USER SET DateStyle = 'German'; ALTER ROLE CURRENT_USER SET TimeZone = 'Asia/Tokyo'",
    );
    let samples = [
        ("bool", "true"),
        ("int2", "-32768"),
        ("int4", "2147483647"),
        ("int8", "-9223372036854775808"),
        ("oid", "4294967295"),
        ("float4", "0.1"),
        ("float8", "'-Infinity'"),
        (
            "numeric(60, 10)",
            "-12345678901234567890123456789012345678901234567890.5",
        ),
        ("numeric(5, 2)", "'NaN'"),
        ("numeric", "1.500"),
        ("money", "-1234.5"),
        ("text", "E'tab\\t \\\\N 🦀'"),
        ("char(4)", "'ab'"),
        ("bytea", "'\\x00ff'"),
        ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
        ("json", r#"'{"b": 1.10,  "b": 2}'"#),
        ("jsonb", r#"'{"b":1.10,"a":[]}'"#),
        ("xml", "'<a/>'"),
        ("date", "'0044-03-15 BC'"),
        ("time", "'24:00:00'"),
        ("timetz", "'13:05:00.25+05:30'"),
        ("timestamp", "'1969-12-31 23:59:59.999999'"),
        ("timestamptz", "'2024-02-29 13:05:00+09'"),
        ("timestamptz", "'infinity'"),
        ("interval", "'1 mon -1 day'"),
        ("inet", "'10.0.0.1/8'"),
        ("macaddr", "'08:00:2b:01:02:03'"),
        ("varbit", "B'0101'"),
        ("point", "'(1.5,2)'"),
        ("tsvector", "'a b'"),
        ("tstzrange", "'[2024-01-01,)'"),
        ("int4[]", "'{{1,2},{3,4}}'"),
        ("text[]", r#"'{NULL,"NULL"}'"#),
        ("mood", "'sad'"),
        ("pair", "'(1,x)'"),
        ("cents", "12.5"),
    ];
    assert_same(&db.url(), &|sql| db.sql(sql), &samples);
}

#[test]
fn mysql_gives_the_same_values_by_polling_as_by_its_log() {
    let common = [
        ("tinyint(1)", "7"),
        ("tinyint unsigned", "255"),
        ("smallint", "-32768"),
        ("mediumint unsigned", "16777215"),
        ("int", "-2147483648"),
        ("bigint unsigned", "18446744073709551615"),
        ("decimal(65, 30)", "-12345678901234567890123456789012345.5"),
        ("decimal(4, 0) unsigned", "9999"),
        ("float", "1.2345678"),
        ("double", "0.30000000000000004e0"),
        ("bit(1)", "1"),
        ("bit(64)", "0xFFFFFFFFFFFFFFFF"),
        ("year", "2155"),
        ("date", "'0000-00-00'"),
        ("time(3)", "'-838:59:58.125'"),
        ("datetime(6)", "'1969-12-31 23:59:59.999999'"),
        ("timestamp(2) NULL", "'2024-02-29 13:05:00.25'"),
        ("char(4) CHARSET latin1", "'é€ '"),
        ("varchar(9) CHARSET sjis", "'日本'"),
        ("varchar(9) CHARSET utf16", "'🦀'"),
        ("mediumtext CHARSET utf8mb4", "'a\\0🦀'"),
        ("binary(3)", "0x01"),
        ("blob", "0x00ff"),
        ("enum('a', 'é') CHARSET latin1", "'é'"),
        ("set('a', 'b')", "'b,a'"),
        ("json", r#"'{"b": 1.5, "a": []}'"#),
        ("point", "POINT(1, 2)"),
    ];
    std::thread::scope(|scope| {
        for flavor in Flavor::ALL {
            let own: &[_] = match flavor {
                Flavor::Mysql9 => &[("vector(2)", "TO_VECTOR('[1.5, 2]')")],
                Flavor::Mysql8 => &[],
                Flavor::Mariadb => &[
                    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
                    ("inet6", "'::1'"),
                ],
            };
            let samples = [&common[..], own].concat();
            scope.spawn(move || {
                let db = MysqlDatabase::source(flavor);
                db.sql("SET sql_mode = 'STRICT_ALL_TABLES'");
                assert_same(&db.url(), &|sql| db.sql(sql), &samples);
            });
        }
    });
}

#[test]
fn numeric_mapping_turns_decimals_into_integers_and_floats() {
    on(&[Engine::Postgres, Engine::Mysql], |db| {
        db.sql(
            "CREATE TABLE t (id numeric(9, 0) PRIMARY KEY, price numeric(18, 2), wide numeric(30, 1), huge numeric(20, 0));
             INSERT INTO t VALUES (-1, 19.99, 0.1, 5)",
        );
        let run = command("run", &db.url(), "bulk");
        for (key, value, expected) in [
            (
                "numeric.mapping",
                "none",
                json!(["-1", "19.99", "0.1", "5"]),
            ),
            (
                "numeric.mapping",
                "precision_only",
                json!([-1, "19.99", "0.1", "5"]),
            ),
            (
                "numeric.precision.mapping",
                "true",
                json!([-1, "19.99", "0.1", "5"]),
            ),
            (
                "numeric.mapping",
                "best_fit",
                json!([-1, 19.99, "0.1", "5"]),
            ),
            (
                "numeric.mapping",
                "best_fit_eager_double",
                json!([-1, 19.99, 0.1, "5"]),
            ),
        ] {
            let row = run.set(key, value).once().succeed().json_lines().remove(0)["after"].take();
            assert_eq!(
                json!([row["id"], row["price"], row["wide"], row["huge"]]),
                expected,
                "{value}"
            );
        }
        let (into_mirror, target) = mirror(db, "bulk");
        into_mirror
            .set("numeric.mapping", "best_fit")
            .once()
            .succeed();
        assert_eq!(target.text("SELECT id || ' ' || price FROM t"), "-1 19.99");

        db.sql("UPDATE t SET price = 1234567890123456.78");
        stops(
            &run.set("numeric.mapping", "best_fit"),
            &["price holds a number that a float would alter"],
        );
    });
}
