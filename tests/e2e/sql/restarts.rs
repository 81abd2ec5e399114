//! What the target cannot take at first is settled by a fresh look at the source, or stops. It never loops.

use super::*;

#[test]
fn av6_a_column_that_came_and_went_gives_no_value_to_a_later_one() {
    let replica = copied("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    replica
        .source
        .sql("ALTER TABLE t ADD tmp int; UPDATE t SET tmp = 5; ALTER TABLE t DROP tmp");
    replica.sync();
    replica.follows("ALTER TABLE t ADD tmp int", &["(SELECT id, tmp FROM t)"]);
}

#[test]
fn pg9_rows_written_right_after_a_change_of_type_are_exact() {
    let replica = copied(
        r#"CREATE TABLE t (id int PRIMARY KEY, a text, j jsonb, c char(5), d char(9)); INSERT INTO t VALUES (1, 'a,b', '{}', 'x', 'y')"#,
    );
    replica.follows(
        r#"INSERT INTO t VALUES (2, 'c', '[]', 'x', 'y');
           ALTER TABLE t ALTER a TYPE text[] USING string_to_array(a, ','), ALTER j TYPE json, ALTER c TYPE varchar(5), ALTER d TYPE varchar(5);
           INSERT INTO t VALUES (3, '{"d,e"}', '{"b":1, "a":2,"a":3}', 'x  ', 'y  ')"#,
        &["t"],
    );
    let types =
        "SELECT (pg_typeof(a), pg_typeof(j), pg_typeof(c), pg_typeof(d))::text FROM t LIMIT 1";
    assert_eq!(replica.target.text(types), replica.source.text(types));
}

#[test]
fn a_new_shape_is_bound_while_the_transaction_has_the_table_locked() {
    let replica = copied("CREATE TABLE t (id serial PRIMARY KEY, pad text, gone int)");
    let fill = "INSERT INTO t (pad) SELECT repeat('x', 1000) FROM generate_series(1, 30000)";
    let statements =
        format!("TRUNCATE t; {fill}; ALTER TABLE t DROP gone; INSERT INTO t DEFAULT VALUES");
    replica.follows(&statements, &["(SELECT count(*), max(id) FROM t)"]);
}

#[test]
fn a_row_that_the_target_refuses_ends_a_keyless_copy() {
    let source =
        "CREATE TABLE t (v int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (-1)";
    Replica::into(source, "CREATE TABLE t (v int CHECK (v > 0))").stops(&["public.t", "t_v_check"]);
}

#[test]
fn a_history_follows_a_new_key_while_it_lags() {
    let replica = Replica::of(
        "CREATE TABLE t (id int PRIMARY KEY, k int NOT NULL); INSERT INTO t VALUES (1, 1)",
    )
    .set("write.mode", "history");
    replica.sync();
    replica
        .source
        .sql("INSERT INTO t VALUES (2, 2); UPDATE t SET k = 0 WHERE id = 1");
    replica.source.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, k); INSERT INTO t VALUES (2, 3)");
    replica.sync();
    assert_eq!(
        rows(
            &replica.target,
            "(SELECT id, k FROM t WHERE valid_to IS NULL)"
        ),
        rows(&replica.source, "t")
    );
}

#[test]
fn pg10_pg9_a_partition_or_a_label_that_came_and_went_stops_nothing() {
    let replica = copied(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10);
         CREATE TYPE mood AS ENUM ('a'); CREATE TABLE e (id int PRIMARY KEY, mood mood)",
    );
    replica.source.sql("CREATE TABLE brief PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11)");
    replica.follows("DROP TABLE brief", &["p"]);
    replica.source.sql("ALTER TYPE mood ADD VALUE 'd'");
    replica.source.sql("INSERT INTO e VALUES (1, 'd')");
    replica.follows("ALTER TYPE mood RENAME VALUE 'd' TO 'e'", &["e"]);
}

#[test]
fn a_check_that_old_rows_break_is_off_during_a_copy() {
    let (table, check) = (
        "CREATE TABLE t (id int PRIMARY KEY, v int);",
        "ALTER TABLE t ADD CHECK (v > 0) NOT VALID",
    );
    let source = format!("{table} INSERT INTO t VALUES (1, -1); {check}");
    for replica in [
        Replica::of(&source),
        Replica::into(&source, &format!("{table} {check}")),
    ] {
        replica.follows("", &["t"]);
        replica.follows("ALTER TABLE t ADD luck float8 DEFAULT random()", &["t"]);
        assert_eq!(
            replica
                .target
                .int("SELECT count(*) FROM pg_constraint WHERE conname = 't_v_check'"),
            1
        );
    }
}

#[test]
fn a_dropped_table_gives_up_the_name_of_an_index() {
    let table =
        |name| format!("CREATE TABLE {name} (id int PRIMARY KEY, n int CONSTRAINT u UNIQUE)");
    let replica = copied(&table("t"));
    replica.follows(&format!("DROP TABLE t; {}", table("t2")), &["t2"]);
    assert_eq!(
        replica
            .target
            .text("SELECT conrelid::regclass FROM pg_constraint WHERE conname = 'u'"),
        "t2"
    );
}
