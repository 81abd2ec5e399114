//! Postgres into a SQLite file, which is read as an application would read it.

use rowtide_kit::{Broker, Database, Rowtide, SqliteFile};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::rowtide;

struct Pipeline {
    source: Database,
    target: SqliteFile,
}

impl Pipeline {
    fn new(source_sql: &str) -> Self {
        let source = Database::create();
        source.sql(source_sql);
        let target = SqliteFile::create();
        Self { source, target }
    }

    fn command(&self, verb: &str) -> Rowtide {
        rowtide().args([verb, &self.source.url(), &self.target.url()])
    }

    /// Commits each step in the source, and lets the target catch up.
    #[track_caller]
    fn follow(&self, steps: &[&str]) {
        steps.iter().for_each(|step| self.source.sql(step));
        self.command("run").once().succeed();
    }

    #[track_caller]
    fn assert_alike(&self, table: &str) {
        let query = format!("SELECT * FROM {table}");
        assert_eq!(self.target.json(&query), self.source.json(&query));
    }

    #[track_caller]
    fn refusal(&self, statement: &str) -> String {
        let refused = self.target.connect().execute_batch(statement);
        refused.expect_err(statement).to_string()
    }
}

/// A type, a value as Postgres reads it, and what SQLite must hold.
type Sample<'a> = (&'a str, &'a str, Value);

fn text<'a>(ty: &'a str, input: &'a str) -> Sample<'a> {
    (ty, input, input.into())
}

/// Each sample is a row of a keyless table. It is copied, streamed, and then found by its values.
fn assert_exact(setup: &str, samples: &[Sample<'_>]) {
    let columns = (samples.iter().zip(0..)).map(|((ty, ..), n)| format!(", c{n} {ty}"));
    let pipeline = Pipeline::new(&format!(
        "{setup}; CREATE TABLE t (n int{}); ALTER TABLE t REPLICA IDENTITY FULL",
        String::from_iter(columns)
    ));
    let inserts = (samples.iter().zip(0..))
        .map(|((_, input, _), n)| format!("INSERT INTO t (n, c{n}) VALUES ({n}, $v${input}$v$);"));
    let inserts = String::from_iter(inserts);
    let delete = "DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t GROUP BY n)";
    for (step, copies) in [(&*inserts, 1), (&inserts, 2), (delete, 1)] {
        pipeline.follow(&[step]);
        for ((ty, _, stored), n) in samples.iter().zip(0..) {
            let found = (pipeline.target).json(&format!("SELECT c{n} v FROM t WHERE n = {n}"));
            // As text, where -0.0 is not 0.0.
            let expected = json!(vec![json!({ "v": stored }); copies]);
            assert_eq!(json!(found).to_string(), expected.to_string(), "{ty}");
        }
    }
}

#[test]
fn sq9_numbers_are_exact() {
    let long = format!("{0}.{0}", "123456789".repeat(60));
    assert_exact(
        "",
        &[
            text("numeric(30,2)", "1234567890123456789012345678.90"),
            text("numeric(20,0)", "18446744073709551615"),
            text("numeric(5,2)", "NaN"),
            ("numeric(5,2)", "-1", json!("-1.00")),
            text("numeric(2,-3)", "99000"),
            text("numeric(2,5)", "0.00099"),
            text("numeric", "1.500"),
            text("numeric", "-Infinity"),
            text("numeric", &long),
            ("int2", "-32768", json!(i16::MIN)),
            ("int4", "-2147483648", json!(i32::MIN)),
            ("int8", "-9223372036854775808", json!(i64::MIN)),
            ("int8", "9223372036854775807", json!(i64::MAX)),
            ("oid", "4294967295", json!(u32::MAX)),
            text("xid8", "18446744073709551615"),
            ("float4", "0.1", json!(f64::from(0.1f32))),
            text("float4", "NaN"),
            text("float8", "NaN"),
            ("float8", "-0", json!(-0.0)),
            ("float8", "1", json!(1.0)),
            ("float8", "5e-324", json!(5e-324)),
            ("float8", "-Infinity", json!("-inf")),
            ("money", "-1234.5", json!("-$1,234.50")),
            text("text", "007"),
            text("bit(3)", "010"),
            text("json", "1.10"),
        ],
    );
}

#[test]
fn every_other_type_is_exact() {
    assert_exact(
        "CREATE TYPE mood AS ENUM ('1'); CREATE DOMAIN price AS numeric(4,2);
         CREATE TYPE pair AS (a int, b text)",
        &[
            ("bool", "t", json!(1)),
            ("bool", "f", json!(0)),
            ("char(4)", "ab", json!("ab  ")),
            text("varchar(4)", "ab "),
            text("\"char\"", "x"),
            text("name", "a name"),
            text("bytea", "\\x00ff5c"),
            text("bytea", "\\x"),
            text("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
            text("json", r#"{"b": 1.10,  "b": 9007199254740993}"#),
            text("jsonb", "null"),
            text("jsonpath", r#"$."a"[*]"#),
            text("xml", "<a>é</a>"),
            text("date", "0001-01-01"),
            text("date", "0044-03-15 BC"),
            text("date", "infinity"),
            text("time", "23:59:59.999999"),
            text("time", "24:00:00"),
            text("timetz", "13:05:00.25+05:30"),
            text("timestamp", "1969-12-31 23:59:59.999999"),
            text("timestamp", "294276-12-31 23:59:59.999999"),
            (
                "timestamptz",
                "1970-01-01 02:00+02",
                json!("1970-01-01 00:00:00+00:00"),
            ),
            text("timestamptz", "-infinity"),
            text("interval", "P1Y2DT0.000001S"),
            text("varbit", "0001"),
            text("inet", "::1/64"),
            text("cidr", "10.0.0.0/8"),
            text("macaddr", "08:00:2b:01:02:03"),
            text("macaddr8", "08:00:2b:01:02:03:04:05"),
            text("point", "(0.30000000000000004,-2)"),
            text("line", "{1,2,3}"),
            text("lseg", "[(0,0),(1,1)]"),
            text("box", "(1,1),(0,0)"),
            text("path", "[(0,0),(1,1)]"),
            text("polygon", "((0,0),(1,1),(1,0))"),
            text("circle", "<(0,0),1>"),
            text("tsvector", "'a':1 'b':2A"),
            text("tsquery", "'a' & !'b'"),
            text("pg_lsn", "FFFFFFFF/FFFFFFFF"),
            text("pg_snapshot", "10:20:10,14"),
            text("tid", "(1,2)"),
            text("regtype", "integer"),
            text("int4range", "[1,5)"),
            text("int4multirange", "{[1,5),[7,8)}"),
            text("mood", "1"),
            text("price", "1.50"),
            text("pair", "(1,b)"),
            (
                "int8[]",
                "{9007199254740993,NULL}",
                json!("[9007199254740993,null]"),
            ),
            (
                "text[]",
                r#"{"a\"",NULL,"NULL"}"#,
                json!(r#"["a\"",null,"NULL"]"#),
            ),
            ("float8[]", "{NaN,-0}", json!(r#"["NaN",-0.0]"#)),
            ("int[]", "{{1},{2}}", json!(r#""{{1},{2}}""#)),
        ],
    );
}

#[test]
fn sq10_text_is_exact() {
    let awkward = "tab\t line\n\r \"é\" '🦀' \u{1} ?1";
    assert_exact(
        "",
        &[text("text", ""), text("text", "\\N"), text("text", awkward)],
    );
}

#[test]
fn sq10_text_with_nul_arrives_from_kafka() {
    let (broker, topic, target) = (
        Broker::shared(),
        rowtide_kit::unique_name(),
        SqliteFile::create(),
    );
    broker.create_topic(&topic, 1, &[]);
    broker.produce(&topic, None, Some(br#"{"note": "a\u0000b"}"#));
    let run = rowtide().args(["run", &broker.url(), &target.url()]);
    run.set("topics", &topic).once().succeed();
    assert_eq!(
        target.column(&format!("SELECT note FROM {topic}")),
        ["a\0b"]
    );
}

#[test]
fn sq9_a_value_that_an_existing_column_would_change_stops_the_run() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, code text); INSERT INTO t VALUES (1, 'x7')",
    );
    (pipeline.target).sql("CREATE TABLE t (id INT PRIMARY KEY, code NUMERIC) WITHOUT ROWID");
    pipeline.follow(&[]);
    pipeline.source.sql("INSERT INTO t VALUES (2, '00700700')");
    let exit = pipeline.command("run").once().finish().expect_code(1);
    assert!(
        !exit
            .expect_log("code")
            .expect_log("affinity")
            .stderr
            .contains("700700")
    );
    assert_eq!(pipeline.target.column("SELECT code FROM t"), ["x7"]);
}

#[test]
fn sq1_the_last_state_of_each_key_wins() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, note text UNIQUE);
         INSERT INTO t VALUES (1, 'a'), (5, 'x'), (6, 'y')",
    );
    pipeline.follow(&[]);
    pipeline.follow(&[
        "INSERT INTO t VALUES (3, 'b'); DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'c')",
        "UPDATE t SET id = 2 WHERE id = 1; UPDATE t SET id = 1, note = 'back' WHERE id = 2",
        "UPDATE t SET note = '' WHERE id = 5; UPDATE t SET note = 'x' WHERE id = 6;
         UPDATE t SET note = 'y' WHERE id = 5",
    ]);
    pipeline.assert_alike("t");
}

#[test]
fn sq6_one_of_several_equal_rows_changes() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (rowid int, f float8, note text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT 1, 0.1, NULL FROM generate_series(1, 4)",
    );
    pipeline.follow(&[]);
    pipeline.follow(&[
        "DELETE FROM t WHERE ctid = '(0,1)'",
        "UPDATE t SET note = '' WHERE ctid = '(0,2)'",
    ]);
    pipeline.assert_alike("t");
}

const FAMILY: &str = "
    CREATE TABLE parent (id serial PRIMARY KEY, email text NOT NULL DEFAULT 'none' UNIQUE, eldest int);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
    ALTER TABLE parent ADD FOREIGN KEY (eldest) REFERENCES child;
    INSERT INTO parent (email) VALUES ('a'), ('b');
    INSERT INTO child VALUES (1, 1), (2, 2), (3, 2);
    UPDATE parent SET eldest = 1 WHERE id = 1";

#[test]
fn sq11_foreign_keys_bind_the_application_and_cost_no_child() {
    let pipeline = Pipeline::new(FAMILY);
    pipeline.follow(&[]);
    pipeline.follow(&[
        "UPDATE parent SET id = 9 WHERE id = 1",
        "DELETE FROM parent WHERE id = 2",
    ]);
    pipeline.assert_alike("parent");
    pipeline.assert_alike("child");
    for (statement, constraint) in [
        ("INSERT INTO child VALUES (7, 7)", "FOREIGN KEY"),
        ("INSERT INTO parent (email) VALUES ('a')", "UNIQUE"),
        ("INSERT INTO parent (email) VALUES (NULL)", "NOT NULL"),
    ] {
        assert!(
            pipeline.refusal(statement).contains(constraint),
            "{statement}"
        );
    }
}

#[test]
fn sq14_the_application_gets_new_numbers_after_the_cutover() {
    let pipeline = Pipeline::new(FAMILY);
    pipeline.follow(&[]);
    pipeline.follow(&["DELETE FROM parent WHERE id = 2"]);
    assert_eq!(
        (pipeline.target).json("INSERT INTO parent DEFAULT VALUES RETURNING id, email"),
        [json!({"id": 3, "email": "none"})]
    );
}

#[test]
fn sq12_triggers_stay_quiet_and_generated_columns_are_not_written() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
         INSERT INTO t VALUES (1, 1)",
    );
    pipeline.target.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, twice INT AS (n * 2)) STRICT;
         CREATE TRIGGER a AFTER INSERT ON t BEGIN UPDATE t SET n = -1; END;
         CREATE TRIGGER b BEFORE UPDATE ON t BEGIN SELECT raise(IGNORE); END",
    );
    pipeline.follow(&[]);
    pipeline.follow(&["INSERT INTO t VALUES (2, 2)", "UPDATE t SET n = n + 5"]);
    pipeline.assert_alike("t");
}

#[test]
fn sq4_a_nocase_key_is_refused_before_it_merges_rows() {
    let pipeline =
        Pipeline::new("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('a')");
    (pipeline.target).sql("CREATE TABLE t (id TEXT COLLATE NOCASE PRIMARY KEY)");
    let exit = pipeline.command("run").once().finish().expect_code(1);
    exit.expect_log("takes different keys for the same");
    assert!(pipeline.target.column("SELECT id FROM t").is_empty());
}

#[test]
fn sq15_a_batch_may_have_more_values_than_a_statement() {
    let columns = String::from_iter((1..1500).map(|n| format!(", c{n} int DEFAULT {n}")));
    let pipeline = Pipeline::new(&format!(
        "CREATE TABLE t (id int{columns}); ALTER TABLE t REPLICA IDENTITY FULL"
    ));
    pipeline.follow(&["INSERT INTO t SELECT generate_series(1, 30)"]);
    pipeline.follow(&[
        "INSERT INTO t SELECT generate_series(31, 60)",
        "UPDATE t SET c1 = 0 WHERE id < 3",
    ]);
    pipeline.assert_alike("t");
}

#[test]
fn sq15_waits_for_another_programs_transaction() {
    let pipeline = Pipeline::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut running = pipeline.command("run").spawn();
    let holds =
        |count| pipeline.target.has("t") && pipeline.target.json("SELECT * FROM t").len() == count;
    running.wait_until("the copy", |_| holds(1));
    pipeline.source.sql("INSERT INTO t VALUES (2)");
    running.wait_until("the stream", |_| holds(2));
    let other = pipeline.target.connect();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    pipeline.source.sql("INSERT INTO t VALUES (3)");
    running.wait_for_log("database is locked");
    drop(other);
    running.wait_until("the row", |_| holds(3));
}

#[test]
fn follows_migrations_and_keeps_the_users_own_objects() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b text, gone text NOT NULL);
         INSERT INTO t VALUES (1, 1, 'one', 'kept')",
    );
    pipeline.follow(&[]);
    (pipeline.target)
        .sql("CREATE INDEX mine ON t (lower(b)); CREATE VIEW seen AS SELECT id, b FROM t");
    pipeline.follow(&[
        "ALTER TABLE t ADD added int DEFAULT 5, DROP gone, ALTER a DROP NOT NULL",
        "INSERT INTO t VALUES (2, NULL, 'two')",
    ]);
    pipeline.follow(&[
        "ALTER TABLE t ALTER a TYPE numeric(12, 2), ALTER added SET DEFAULT 6",
        "ALTER TABLE t RENAME b TO c; ALTER TABLE t RENAME TO u",
        "INSERT INTO u VALUES (3, 0.5, 'three')",
        "CREATE TABLE later (n int PRIMARY KEY); INSERT INTO later VALUES (1)",
    ]);
    assert_eq!(
        pipeline.target.json("SELECT * FROM u"),
        rowtide_kit::sorted([
            json!({"id": 1, "a": "1.00", "c": "one", "gone": "kept", "added": 5}),
            json!({"id": 2, "a": null, "c": "two", "gone": null, "added": 5}),
            json!({"id": 3, "a": "0.50", "c": "three", "gone": null, "added": 6}),
        ])
    );
    pipeline.assert_alike("later");
    let by_index = "SELECT c FROM u INDEXED BY mine WHERE lower(c) = 'two'";
    assert_eq!(pipeline.target.column(by_index), ["two"]);
    pipeline.follow(&["TRUNCATE u", "INSERT INTO u (id, c) VALUES (4, 'four')"]);
    assert_eq!(pipeline.target.column("SELECT c FROM seen"), ["four"]);
}

#[test]
fn a_history_shows_the_table_as_of_any_time() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    let now = "SELECT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')";
    let mut states = Vec::new();
    for step in [
        "SELECT",
        "UPDATE t SET note = 'c' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "UPDATE t SET id = 2",
    ] {
        // A version's times are cut to the millisecond.
        pipeline
            .source
            .sql(&format!("SELECT pg_sleep(0.002); {step}"));
        pipeline
            .command("run")
            .set("write.mode", "history")
            .once()
            .succeed();
        states.push((pipeline.source.text(now), pipeline.source.json("TABLE t")));
    }
    for (time, rows) in states {
        let query = format!(
            "SELECT id, note FROM t WHERE operation <> 'd' AND valid_from <= '{time}'
             AND (valid_to IS NULL OR valid_to > '{time}')"
        );
        assert_eq!(pipeline.target.json(&query), rows, "as of {time}");
    }
}

#[test]
fn a_reader_sees_whole_transactions_and_holds_up_no_write() {
    let pipeline = Pipeline::new(
        "CREATE TABLE t (id int PRIMARY KEY, balance int);
         INSERT INTO t SELECT generate_series(0, 999), 0",
    );
    pipeline.follow(&[]);
    let (lingering, reader) = (pipeline.target.connect(), pipeline.target.connect());
    let look = "SELECT sum(balance), max(balance) FROM t";
    let totals = |connection: &Connection| -> (i64, i64) {
        connection
            .query_row(look, [], |row| row.try_into())
            .unwrap()
    };
    lingering.execute_batch("BEGIN").unwrap();
    assert_eq!(totals(&lingering), (0, 0));

    let mut running = pipeline.command("run").spawn();
    for round in 1..=20 {
        (pipeline.source)
            .sql("UPDATE t SET balance = balance + CASE WHEN id < 500 THEN 1 ELSE -1 END");
        running.wait_until("the transfer", |_| {
            let (sum, most) = totals(&reader);
            assert_eq!(sum, 0);
            most == round
        });
    }
    assert_eq!(totals(&lingering), (0, 0));
}

#[test]
fn rt2_a_second_instance_takes_over() {
    let pipeline = Pipeline::new("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut first = pipeline.command("run").spawn();
    let target = &pipeline.target;
    first.wait_until("the copy", |_| {
        target.has("t") && !target.json("SELECT * FROM t").is_empty()
    });
    pipeline.follow(&["INSERT INTO t VALUES (2)"]);
    first.wait_for_log("taken over");
    pipeline.assert_alike("t");
}

#[test]
fn check_creates_nothing_and_names_a_file_that_is_no_database() {
    let pipeline = Pipeline::new("CREATE TABLE t (id int PRIMARY KEY)");
    pipeline.command("check").succeed();
    assert!(!pipeline.target.path().exists());
    let notes = "my notes\n".repeat(100);
    std::fs::write(pipeline.target.path(), &notes).unwrap();
    let exit = pipeline.command("run").once().finish().expect_code(1);
    exit.expect_log(".db: file is not a database");
    assert_eq!(
        std::fs::read_to_string(pipeline.target.path()).unwrap(),
        notes
    );
}
