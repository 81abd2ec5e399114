//! Tables that the user has made, and where the tables go.

use super::*;

const TWO: &str =
    "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL);";

fn occupied() -> Replica {
    Replica::into(
        &format!(
            "{TWO} CREATE TABLE c (id int PRIMARY KEY); INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b TABLE a"
        ),
        &format!("{TWO} INSERT INTO a VALUES (2, 0), (3, 0); INSERT INTO b TABLE a"),
    )
}

#[test]
fn tables_with_rows_are_listed_together_and_nothing_is_changed() {
    let replica = occupied();
    replica.stops(&["public.a, public.b", "existing.rows"]);
    assert_eq!(rows(&replica.target, "a"), ["(2,0)", "(3,0)"]);
    assert_eq!(replica.target.int("SELECT count(to_regclass('c'))"), 0);
    assert!(replica.source.slots().is_empty());
}

#[test]
fn existing_rows_are_replaced_or_merged_with_as_asked() {
    occupied()
        .set("existing.rows", "replace")
        .follows("", &["a", "b", "c"]);
    let replica = occupied().set("existing.rows", "merge");
    replica.sync();
    assert_eq!(rows(&replica.target, "b"), ["(1,1)", "(2,2)", "(3,0)"]);
}

#[test]
fn a_first_start_that_fails_leaves_no_half_made_table() {
    let replica = Replica::into(
        "CREATE TABLE a (id int PRIMARY KEY, n int UNIQUE); CREATE TABLE b (id int PRIMARY KEY)",
        "CREATE VIEW b AS SELECT 1 AS id WHERE false",
    );
    replica.stops(&["public.b"]);
    replica.target.sql("DROP VIEW b");
    replica.sync();
    assert_eq!(
        replica
            .target
            .int("SELECT count(*) FROM pg_index WHERE indrelid = 'a'::regclass"),
        2
    );
}

#[test]
fn sq5_a_column_that_would_round_or_cut_stops_until_it_is_wider() {
    for (wide, narrow, fits, misfit) in [
        ("numeric(10,4)", "numeric(10,2)", "1.2500", "1.2345"),
        ("text", "varchar(3)", "abc", "abc  "),
        (
            "timestamp",
            "timestamp(0)",
            "2020-01-01 10:00",
            "2020-01-01 10:00:00.5",
        ),
        ("bigint", "int", "7", "3000000000"),
        ("float8", "real", "0.5", "0.123456789012"),
        ("numeric[]", "numeric(3,1)[]", "{1.5}", "{1.5,1.25}"),
    ] {
        let table = |ty| format!("CREATE TABLE t (id int PRIMARY KEY, v {ty});");
        let replica = Replica::into(
            &format!("{} INSERT INTO t VALUES (1, '{fits}')", table(wide)),
            &table(narrow),
        );
        replica.sync();
        replica
            .source
            .sql(&format!("INSERT INTO t VALUES (2, '{misfit}')"));
        replica.stops(&["column v of public.t", "column.type.t.v"]);
        assert_eq!(replica.target.int("SELECT count(*) FROM t"), 1, "{narrow}");
        replica
            .target
            .sql(&format!("ALTER TABLE t ALTER v TYPE {wide}"));
        replica.follows("", &["t"]);
    }
    let table = |ty| format!("CREATE TABLE t (id int PRIMARY KEY, v {ty}); ");
    Replica::into(
        &(table("interval") + "INSERT INTO t VALUES (1, '1.5 s')"),
        &table("interval(0)"),
    )
    .stops(&["would round"]);
}

#[test]
fn sq13_a_missing_column_and_a_missing_key_are_added() {
    let replica = Replica::into(
        "CREATE TABLE t (id int PRIMARY KEY, \"Name\" text, extra int); CREATE INDEX ON t (extra); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)",
        "CREATE TABLE t (id bigint, name text)",
    );
    replica.follows("", &["t"]);
    replica.follows(
        "UPDATE t SET extra = 5 WHERE id = 1; DELETE FROM t WHERE id = 2",
        &["t"],
    );
    let indexes =
        "SELECT pg_get_indexdef(indexrelid, 1, true) FROM pg_index WHERE indrelid = 't'::regclass";
    assert_eq!(replica.target.column(indexes), ["id"]);
}

#[test]
fn a_table_or_column_that_is_taken_from_the_target_is_not_left_half_filled() {
    let replica = Replica::of(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    replica.sync();
    replica.target.sql("ALTER TABLE t DROP n");
    replica.follows("UPDATE t SET n = 0 WHERE id = 1", &["t"]);
    replica.target.sql("DROP TABLE t");
    replica.stops(&["public.t has gone", "rowtide recopy"]);
    replica.command("recopy").succeed();
    replica.follows("", &["t"]);
}

#[test]
fn the_user_chooses_names_and_types() {
    let schema = "CREATE SCHEMA crm; CREATE TABLE crm.t (id serial PRIMARY KEY, n int UNIQUE); INSERT INTO crm.t VALUES (1, 1);
                  CREATE TABLE t (id int PRIMARY KEY REFERENCES crm.t, n int); INSERT INTO t VALUES (1, 2)";
    let replica = Replica::of(schema)
        .set("destination", "copy.[schema]_[table]")
        .set("column.type.crm.t.n", "numeric(12,1)");
    replica.sync();
    assert_eq!(rows(&replica.target, "copy.crm_t"), ["(1,1.0)"]);
    assert_eq!(rows(&replica.target, "copy.public_t"), ["(1,2)"]);
    assert_eq!(
        replica
            .target
            .text("SELECT confrelid::regclass FROM pg_constraint WHERE contype = 'f'"),
        "copy.crm_t"
    );

    let misspelt = Replica::of(schema).set("column.type.t.m", "text");
    misspelt
        .command("run")
        .once()
        .finish()
        .expect_code(2)
        .expect_log("column.type.t.m");
    Replica::of(schema)
        .set("destination", "[table]")
        .stops(&["crm.t and public.t would both be written"]);
}

#[test]
fn a_masked_or_excluded_column_takes_its_constraints_with_it() {
    let replica = Replica::of(
        "CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE CHECK (email LIKE '%@%'), ssn text NOT NULL UNIQUE);
         INSERT INTO t VALUES (1, 'a@x', 's1'), (2, 'b@x', 's2')",
    );
    let replica = (replica
        .set("column.exclude.list", "ssn")
        .set("transforms", "m"))
    .set("transforms.m.type", "MaskField$Value")
    .set("transforms.m.fields", "email");
    replica.sync();
    replica.source.sql("INSERT INTO t VALUES (3, 'c@x', 's3')");
    let log = replica.sync().stderr;
    assert_eq!(
        rows(&replica.target, "t"),
        ["(1,\"\")", "(2,\"\")", "(3,\"\")"]
    );
    assert!(!log.contains("left out"), "{log}");
}

#[test]
fn a_dropped_column_goes_only_if_the_user_wants_that() {
    let replica = Replica::of(
        "CREATE TABLE t (id int PRIMARY KEY, old int NOT NULL); INSERT INTO t VALUES (1, 1)",
    );
    replica.sync();
    replica
        .source
        .sql("ALTER TABLE t DROP old; INSERT INTO t VALUES (2); UPDATE t SET id = 3 WHERE id = 1");
    replica.sync();
    assert_eq!(rows(&replica.target, "t"), ["(2,)", "(3,1)"]);
    replica.set("dropped.columns", "drop").follows("", &["t"]);
}

#[test]
fn a_database_is_not_copied_into_itself_and_a_copy_can_be_copied_on() {
    let replica = Replica::of("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let (url, third) = (replica.source.url(), Database::create());
    rowtide()
        .args(["run", &url, &url])
        .finish()
        .expect_code(2)
        .expect_log("same database");
    replica.sync();
    rowtide()
        .args(["run", &replica.target.url(), &third.url()])
        .once()
        .succeed();
    assert_eq!(rows(&third, "t"), ["(1)"]);
}

#[test]
fn status_and_drop_know_the_position_and_leave_the_rows() {
    let replica = Replica::of("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    replica.command("check").succeed();
    assert_eq!(
        replica
            .target
            .int("SELECT count(*) FROM pg_class WHERE relname LIKE '_rowtide%'"),
        0
    );
    replica.sync();
    assert!(
        replica
            .command("status")
            .arg("--json")
            .succeed()
            .stdout
            .contains("public.t")
    );
    replica.command("drop").succeed();
    assert_eq!(
        replica
            .target
            .int("SELECT count(*) FROM _rowtide._rowtide_state"),
        0
    );
    replica.assert_equal(&["t"]);
    replica.stops(&["existing.rows"]);
}
