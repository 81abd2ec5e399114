//! The values that are easy to get wrong. `agree` holds the binlog and the copy to what the server prints.

use rowtide_kit::MysqlDatabase;
use rowtide_kit::servers::Flavor;
use rowtide_model::ErrorKind;

use rowtide_mysql_values::Mapping;

use super::values_reading::{Change, Readings, on_unusual_server};
use super::*;

const MYSQLS: [Flavor; 2] = [Flavor::Mysql9, Flavor::Mysql8];

/// Statements that make the table `t` with a key and `columns`, and insert `rows`.
fn table(columns: &str, rows: &[&str]) -> String {
    let rows = Vec::from_iter(
        rows.iter()
            .zip(1..)
            .map(|(row, id)| format!("({id}, {row})")),
    );
    format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, {columns}) CHARACTER SET utf8mb4;
         INSERT INTO t VALUES {}",
        rows.join(", ")
    )
}

/// Each change as `before > after`.
#[track_caller]
fn logged(readings: &mut Readings, statements: &str) -> Vec<String> {
    let show = |Change(before, after)| {
        let [before, after] = [before, after].map(|line| line.unwrap_or_default().join("|"));
        format!("{before} > {after}").trim().to_owned()
    };
    let changes = readings.logged("t", statements).into_iter();
    changes.map(Result::unwrap).map(show).collect()
}

#[test]
fn my4_a_column_that_is_left_out_is_absent_and_not_null() {
    for flavor in flavors() {
        let db = database(flavor, &table("a int, b text, c int", &["1, 'long', NULL"]));
        let sql = "SET binlog_row_image = NOBLOB; UPDATE t SET a = NULL;
                   SET binlog_row_image = MINIMAL; UPDATE t SET c = 3; DELETE FROM t";
        let expected = [
            "1|1|ABSENT|NULL > 1|NULL|ABSENT|NULL",
            "1|ABSENT|ABSENT|ABSENT > ABSENT|ABSENT|ABSENT|3",
            "1|ABSENT|ABSENT|ABSENT >",
        ];
        assert_eq!(logged(&mut Readings::of(&db), sql), expected);
    }
}

#[test]
fn my5_a_change_to_part_of_a_document_is_applied_or_absent() {
    let padding = "x".repeat(200);
    let document = format!(r#"'{{"a": [1, 2], "bbb": null, "padding": "{padding}"}}'"#);
    let update = "UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.cc', 1.50, '$.a[9]', 'é'), '$.a[0]')";
    for flavor in MYSQLS {
        let db = database(flavor, "SET binlog_row_value_options = PARTIAL_JSON");
        let mut readings = Readings::of(&db);
        let sql = format!(
            "{}; {update}",
            table("k json, j json", &[&format!("'1', {document}")])
        );

        let expected =
            format!(r#"1|{{"a": [2, "é"], "cc": 1.50, "bbb": null, "padding": "{padding}"}}"#);
        assert_eq!(readings.agree("t", &sql), [expected]);
        assert_eq!(readings.partial_updates, 1);

        let sql = format!("SET binlog_row_image = MINIMAL; {update}");
        assert_eq!(
            logged(&mut readings, &sql),
            ["1|ABSENT|ABSENT > ABSENT|ABSENT|ABSENT"]
        );
    }
}

#[test]
fn my14_numbers_are_exact_at_their_limits() {
    let columns = "a tinyint unsigned, b int unsigned, c bigint unsigned, d mediumint, e tinyint(1), f bit(64), g decimal(65,30)";
    let nines = format!("{}.{}", "9".repeat(35), "9".repeat(30));
    let rows = [
        format!("255, 4294967295, 18446744073709551615, -1, 5, 18446744073709551615, {nines}"),
        format!("0, 0, 0, -8388608, -128, 0, -{nines}"),
    ];
    for flavor in flavors() {
        let db = MysqlDatabase::source(flavor);
        let found = Readings::of(&db).agree("t", &table(columns, &[&rows[0], &rows[1]]));
        assert_eq!(found, rows.clone().map(|row| row.replace(", ", "|")));
    }
}

#[test]
fn my14_a_boolean_that_is_five_is_a_bad_record() {
    let db = MysqlDatabase::source(Flavor::Mysql9);
    let mut readings = Readings::of(&db);
    readings.mapping.boolean = true;
    let logged = readings.logged("t", &table("paid boolean, note text", &["5, 'a'"]));
    let selected = readings.selected("t");
    for error in [
        logged[0].as_ref().unwrap_err(),
        selected[0].as_ref().unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::BadRecord);
        assert_eq!(
            error.remedy(),
            Some("keep it an integer with --set column.map.paid=none")
        );
    }
}

#[test]
fn my15_days_and_times_that_no_calendar_has_keep_their_text() {
    let columns = "a date, b datetime(3), c timestamp(1) NULL, d year, e time, f time(2)";
    let rows = [
        "'0000-00-00', '0000-00-00 00:00:00.000', '0000-00-00 00:00:00.0', 0, '-838:59:59', '-00:00:01.25'",
        "'2024-00-15', '2023-02-31 01:02:03.450', '2038-01-19 03:14:07.9', 2155, '24:00:00', '-00:00:00.01'",
        "'0000-01-01', '0001-01-01 00:00:00.001', '1970-01-01 00:00:01.0', 1901, '23:59:59', '838:59:58.99'",
    ];
    for flavor in flavors() {
        let db = MysqlDatabase::source(flavor);
        let mut readings = Readings::of(&db);
        let found = readings.agree("t", &table(columns, &rows));
        assert_eq!(
            found,
            rows.map(|row| row.replace(", ", "|").replace('\'', ""))
        );

        readings.mapping.zero_date_as_null = true;
        let expected = "1|NULL|NULL|NULL|0|-838:59:59|-00:00:01.25";
        assert_eq!(
            readings.selected("t")[0].as_ref().unwrap().join("|"),
            expected
        );
        assert_eq!(
            logged(&mut readings, "DELETE FROM t WHERE id = 1"),
            [format!("{expected} >")]
        );
    }
}

#[test]
fn my16_text_is_read_in_the_character_set_of_its_column() {
    let columns = "a char(9) CHARSET latin1, b char(9) CHARSET utf16, c text CHARSET gbk, d varchar(9), e enum('€', 'é') CHARSET latin1";
    for flavor in flavors() {
        let db = MysqlDatabase::source(flavor);
        let sql = table(columns, &["'€ÿ  ', '😀†  ', '表示 ', '😀 ', '€'"]);
        assert_eq!(Readings::of(&db).agree("t", &sql), ["€ÿ|😀†|表示 |😀 |€"]);
    }
}

#[test]
fn my17_a_timestamp_is_an_instant_and_a_datetime_is_never_shifted() {
    // Clocks in Berlin showed the first twice, and skipped the second.
    let sql = "CREATE TABLE t (id int PRIMARY KEY, instant timestamp NULL, wall datetime);
        SET time_zone = '+02:00'; INSERT INTO t VALUES (1, '2024-10-27 02:30:00', '2024-10-27 02:30:00');
        SET time_zone = '+01:00'; INSERT INTO t VALUES (2, '2024-10-27 02:30:00', '2024-03-31 02:30:00');
        SET time_zone = '+00:00'";
    for flavor in flavors() {
        let db = on_unusual_server(flavor);
        let expected = [
            "2024-10-27 00:30:00|2024-10-27 02:30:00",
            "2024-10-27 01:30:00|2024-03-31 02:30:00",
        ];
        assert_eq!(Readings::of(&db).agree("t", sql), expected);
    }
}

#[test]
fn my18_padding_labels_and_floats_are_exact() {
    let columns = "a binary(4), b enum('x', 'y'), c set('', 'p', 'q'), d float, e float, f int AS (id + 1) VIRTUAL, g int INVISIBLE";
    let rows = [
        "x'0100', 'y', 7, 16777215, -1e-60, DEFAULT",
        "x'', 'wrong', 4, 1.0000001, 0.5, DEFAULT",
    ];
    for flavor in flavors() {
        let db = MysqlDatabase::source(flavor);
        let found = Readings::of(&db).agree("t", &table(columns, &rows));
        let zero = if flavor == Flavor::Mariadb {
            "0e0"
        } else {
            "-0e0"
        };
        assert_eq!(
            found[0],
            format!("01000000|y|p,q|1.6777215e7|{zero}|2|NULL")
        );
        assert_eq!(found[1], "00000000||q|1.0000001192092896e0|5e-1|3|NULL");
    }
}

#[test]
fn my18_json_is_the_text_that_select_gives() {
    let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
    let sql = table(
        "j json NOT NULL, KEY ((CAST(j->'$.n' AS unsigned ARRAY))), KEY ((id + 1))",
        &[
            "JSON_ARRAY(1.50, DATE '2024-02-29', TIME '-01:02:03.5', x'cafe', 1e15, 1e14, -0e0)",
            r#"'{"bb": "\\u0000\\t/", "c": 18446744073709551615, "n": [1]}'"#,
            &format!("'{deep}'"),
            // Without strict mode this stores no bytes at all.
            "NULL",
        ],
    );
    let expected = [
        r#"[1.50, "2024-02-29", "-01:02:03.500000", "base64:type15:yv4=", 1e15, 100000000000000.0, -0.0]"#,
        r#"{"c": 18446744073709551615, "n": [1], "bb": "\u0000\t/"}"#,
        &deep,
        "null",
    ];
    for flavor in MYSQLS {
        let db = MysqlDatabase::source(flavor);
        assert_eq!(Readings::of(&db).agree("t", &sql), expected);
    }
}

#[test]
fn my18_a_column_of_any_type_keeps_its_value_in_json() {
    let columns = "a bit(9), b year, c timestamp(3), d varbinary(4), e blob, f enum('x'), g float, h decimal(9,9), i point, k date";
    let row = "5, 2024, '2024-01-02 03:04:05.6', x'00ff', 'b', 'x', 0.1, -0.000000001, POINT(1, 2), '0000-00-00'";
    let sql = format!(
        "{}; CREATE TABLE u (id int PRIMARY KEY, j json);
         INSERT INTO u SELECT id, JSON_ARRAY(a, b, c, d, e, f, g, h, i, k, (SELECT MAX(f) FROM t)) FROM t",
        table(columns, &[row])
    );
    for flavor in MYSQLS {
        let db = MysqlDatabase::source(flavor);
        assert!(Readings::of(&db).agree("u", &sql)[0].contains("-0.000000001"));
    }
}

#[test]
fn nul_characters_are_stripped_only_if_asked() {
    let db = MysqlDatabase::source(Flavor::Mysql9);
    let mut readings = Readings::of(&db);
    let sql = table(
        "a text, b json, c blob",
        &[r"'a\0b', JSON_ARRAY('\\\0', '\\u0000'), x'00'"],
    );
    assert_eq!(
        readings.agree("t", &sql),
        [concat!("a\0b", r#"|["\\\u0000", "\\u0000"]|00"#)]
    );
    readings.mapping = Mapping {
        strip_nul: true,
        ..Mapping::default()
    };
    let expected = r#"1|ab|["\\", "\\u0000"]|00"#;
    assert_eq!(
        readings.selected("t")[0].as_ref().unwrap().join("|"),
        expected
    );
    assert_eq!(
        logged(&mut readings, "DELETE FROM t"),
        [format!("{expected} >")]
    );
}

#[test]
fn my20_the_types_of_mariadb_are_exact() {
    let columns =
        "a uuid, b inet4, c inet6, d text COMPRESSED, e varchar(300) COMPRESSED CHARSET latin1";
    let rows = [
        "'01234567-89ab-1def-8123-456789abcd00', '1.2.0.0', '::ffff:1.2.3.0', REPEAT('é', 200), REPEAT('€', 200)",
        "'01234567-89ab-7def-8123-456789abcdef', '0.0.0.0', '1:0:2:0:3:0:4:5', '', 'short'",
    ];
    let db = MysqlDatabase::source(Flavor::Mariadb);
    let mut readings = Readings::of(&db);
    let found = readings.agree("t", &table(columns, &rows));
    assert_eq!(
        found[1],
        "01234567-89ab-7def-8123-456789abcdef|0.0.0.0|1::2:0:3:0:4:5||short"
    );

    let word = |zeros: u16, place: u16| format!("{:04x}", 0xffff * (zeros >> place & 1));
    let address = |zeros| {
        format!(
            "x'{}'",
            String::from_iter((0..8).map(|place| word(zeros, place)))
        )
    };
    let addresses = Vec::from_iter((0..256).map(address));
    let sql = table(
        "a inet6",
        &Vec::from_iter(addresses.iter().map(|it| &it[..])),
    );
    assert_eq!(readings.agree("t", &sql).len(), 256);
}

#[test]
fn my20_no_hidden_column_or_row_of_history_shows() {
    const PERIOD: &str =
        ", s timestamp(6) AS ROW START, e timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)";
    let full = server(Flavor::Mariadb).setting("binlog-row-metadata", "FULL");
    let (_server, with_names) = alone(full, "DO 0");
    for db in [MysqlDatabase::source(Flavor::Mariadb), with_names] {
        let mut readings = Readings::of(&db);
        for period in ["", PERIOD] {
            let sql = format!(
                "DROP TABLE IF EXISTS t; SET system_versioning_alter_history = KEEP;
                 CREATE TABLE t (id int PRIMARY KEY, a text UNIQUE{period}) WITH SYSTEM VERSIONING;
                 ALTER TABLE t ADD b blob, ADD UNIQUE (b);
                 INSERT INTO t (id, a) VALUES (1, 'one'), (2, 'two'), (3, NULL);
                 UPDATE t SET a = 'uno' WHERE id = 1; DELETE FROM t WHERE id = 2; DELETE HISTORY FROM t"
            );
            let found = readings.agree("t", &sql);
            assert!(
                found.len() == 2 && found[0].starts_with("uno|"),
                "{found:?}"
            );
            assert_eq!(
                found[0].split('|').count(),
                if period.is_empty() { 2 } else { 4 }
            );
        }
    }
}

#[test]
fn my1_rows_are_not_read_by_a_definition_that_does_not_fit_them() {
    let columns = "a int, b varchar(9) CHARSET latin1, c enum('x', 'y'), d decimal(9,2), e time(3)";
    for flavor in flavors() {
        let db = on_unusual_server(flavor);
        let mut readings = Readings::of(&db);
        for (change, expected) in [
            ("ADD f int", "the binlog has 6 columns, and not 7"),
            ("DROP e", "the binlog has 6 columns, and not 5"),
            (
                "RENAME COLUMN a TO z",
                "column `z` has another name in the binlog",
            ),
            (
                "MODIFY a int unsigned",
                "column `a` has another sign in the binlog",
            ),
            (
                "MODIFY a bigint",
                "column `a` has another type in the binlog",
            ),
            (
                "MODIFY b varchar(9) CHARSET latin2",
                "column `b` has another character set in the binlog",
            ),
            (
                "MODIFY c enum('y', 'x')",
                "column `c` has another list of labels in the binlog",
            ),
            (
                "MODIFY d decimal(9,3)",
                "column `d` has another type in the binlog",
            ),
            (
                "MODIFY e varchar(20)",
                "column `e` has another type in the binlog",
            ),
        ] {
            let sql = format!(
                "{}; ALTER TABLE t {change}",
                table(columns, &["1, 'b', 'x', 1, 1"])
            );
            let (events, definition) = (readings.events("t", &sql), readings.definition("t"));
            let error = readings.decoder(&definition, &events[0]).err().unwrap();
            assert_eq!(error.message(), expected);
        }
    }
}
