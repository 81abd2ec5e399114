//! Changes that pile up are applied in bulk, and the result is that of applying them one by one.

use super::*;

const USERS: &str = "CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE);
                     INSERT INTO t SELECT n, 'e' || n FROM generate_series(1, 9) n";

#[test]
fn sq1_only_the_last_state_of_a_key_counts() {
    copied(USERS).follows(
        "UPDATE t SET email = 'a' WHERE id = 1; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'b');
         UPDATE t SET id = 20 WHERE id = 2; UPDATE t SET id = 2, email = 'back' WHERE id = 20;
         INSERT INTO t VALUES (30, 'c'); DELETE FROM t WHERE id = 30;
         UPDATE t SET id = 40 WHERE id = 4; UPDATE t SET id = 4 WHERE id = 5; UPDATE t SET id = 5 WHERE id = 40",
        &["t"],
    );
}

#[test]
fn sq2_rows_swap_a_unique_value() {
    let replica = copied(USERS);
    replica.follows(
        "UPDATE t SET email = 'spare' WHERE id = 1; UPDATE t SET email = 'e1' WHERE id = 2; UPDATE t SET email = 'e2' WHERE id = 1;
         DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (33, 'e3')",
        &["t"],
    );
    assert_eq!(
        replica
            .target
            .int("SELECT count(*) FROM pg_index WHERE indrelid = 't'::regclass AND indisunique"),
        2
    );
}

#[test]
fn sq3_a_true_conflict_stops_and_changes_no_other_row() {
    let replica = copied(USERS);
    replica.target.sql("INSERT INTO t VALUES (100, 'secret')");
    let before = rows(&replica.target, "t");
    replica
        .source
        .sql("UPDATE t SET email = 'x' WHERE id = 1; INSERT INTO t VALUES (10, 'secret')");
    let exit = replica.stops(&["public.t", "t_email_key"]);
    assert!(!exit.stderr.contains("secret"), "{}", exit.stderr);
    assert_eq!(rows(&replica.target, "t"), before);

    replica.target.sql("DELETE FROM t WHERE id = 100");
    replica.follows("", &["t"]);
}

#[test]
fn sq6_one_of_several_equal_rows_changes() {
    let replica = copied(
        r#"CREATE TABLE t (n numeric, f float8, j json, s text, p point); ALTER TABLE t REPLICA IDENTITY FULL;
           INSERT INTO t SELECT v.* FROM generate_series(1, 3), (VALUES
               (1.0, 0.1::float8, '{"a": 1}'::json, '', '(1,2)'::point), (1.00, 0.1, '{"a": 1}', '', '(1,2)'), (1.0, 0.1, '{"a":1}', '', '(1,2)'),
               (1.0, 0.1, '{"a": 1}', NULL, '(1,2)'), (NULL, NULL, NULL, NULL, NULL), ('NaN', '-0', 'null', 'x', NULL), ('NaN', '0', 'null', 'x', NULL)) v"#,
    );
    let first_of_each = "ctid IN (SELECT min(ctid) FROM t r GROUP BY ROW(r.*)::text)";
    replica.follows(
        "DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE n::text = '1.00')",
        &["t"],
    );
    replica.follows(&format!("DELETE FROM t WHERE {first_of_each}"), &["t"]);
    replica.follows(
        &format!("UPDATE t SET s = 'new' WHERE {first_of_each}"),
        &["t"],
    );
    // A column of the target's own rules out deleting and inserting.
    replica
        .target
        .sql("ALTER TABLE t ADD mine int DEFAULT 1; UPDATE t SET mine = 2");
    replica.follows(
        &format!("UPDATE t SET f = 7 WHERE {first_of_each}"),
        &["(SELECT n, f, j, s, p FROM t)"],
    );
    assert_eq!(replica.target.int("SELECT min(mine) FROM t"), 2);
}

#[test]
fn a_row_that_is_deleted_and_made_again_keeps_nothing_of_the_old_one() {
    let replica = copied(
        "CREATE TABLE t (id int PRIMARY KEY, n int, gone text); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')",
    );
    replica.source.sql("ALTER TABLE t DROP gone; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 0); UPDATE t SET n = 7");
    replica.sync();
    assert_eq!(rows(&replica.target, "t"), ["(1,7,)", "(2,7,b)"]);
}

#[test]
fn sq6_keyless_rows_keep_a_dropped_columns_values_through_updates() {
    let replica = copied(
        "CREATE TABLE t (n int, gone int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t SELECT n / 2, n / 2 FROM generate_series(0, 99) n",
    );
    let changes =
        "UPDATE t SET n = n + 1000; UPDATE t SET n = n - 899; DELETE FROM t WHERE n > 140";
    replica.follows(
        &format!("ALTER TABLE t DROP gone; {changes}"),
        &["(SELECT n FROM t)"],
    );
    assert_eq!(
        replica.target.column("SELECT DISTINCT n - gone FROM t"),
        ["101"]
    );
    // Rows that the target lacks are inserted.
    replica.target.sql("DELETE FROM t WHERE n < 110");
    replica.follows("UPDATE t SET n = -n", &["(SELECT n FROM t)"]);
}

#[test]
fn sq14_an_id_at_the_end_of_its_range_does_not_use_the_sequence_up() {
    let replica =
        copied("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (5), (2147483647)");
    assert_eq!(
        replica
            .target
            .int("INSERT INTO t DEFAULT VALUES RETURNING id"),
        6
    );
}

#[test]
fn sq8_keys_that_pass_through_duplicates_lose_no_row() {
    for replica in [Replica::of(""), Replica::of("").privileged()] {
        replica.follows(
            "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, note text); ALTER TABLE t REPLICA IDENTITY FULL;
             INSERT INTO t SELECT n, repeat('x', 200) || n FROM generate_series(1, 6000) n",
            &["t"],
        );
        replica.follows("UPDATE t SET id = id + 1", &["t"]);
    }
}

#[test]
fn sq10_text_stays_text() {
    const TEXTS: &str = r#"unnest(ARRAY['', NULL, E'a\tb\nc\rd', '\N', '\.', E'\\', 'NULL', '''; DROP TABLE t; --', '"', 'é🦀'])"#;
    // An array makes the whole row travel as text, and without one it travels in binary.
    for extra in ["", ", list text[]"] {
        let replica = Replica::of(&format!(
            "CREATE TABLE t (id serial PRIMARY KEY, s text{extra})"
        ));
        let list = if extra.is_empty() {
            "s = s"
        } else {
            "list = ARRAY[s, s]"
        };
        for _ in 0..2 {
            replica.follows(
                &format!("INSERT INTO t (s) SELECT {TEXTS}; UPDATE t SET {list}"),
                &["t"],
            );
        }
    }
}

#[test]
fn sq12_generated_and_identity_columns_get_the_values_of_the_source() {
    let replica = copied(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED,
                         serial_no bigint GENERATED ALWAYS AS IDENTITY (START 500));
         INSERT INTO t (n) SELECT generate_series(1, 9)",
    );
    replica.follows(
        "INSERT INTO t (n) VALUES (10); UPDATE t SET n = -n WHERE id < 4",
        &["t"],
    );
    replica.follows("UPDATE t SET serial_no = DEFAULT WHERE id < 3", &["t"]);
    replica.target.sql("ALTER TABLE t ADD mine int");
    replica.follows(
        "UPDATE t SET id = DEFAULT WHERE id = 5",
        &["(SELECT id, n, twice, serial_no FROM t)"],
    );
    assert_eq!(
        replica.target.int(
            "SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attidentity = 'a'"
        ),
        2
    );
}

#[test]
fn sq14_sequences_are_past_the_rows_even_after_a_kill() {
    let replica = copied(
        "CREATE TABLE t (id serial PRIMARY KEY, n int GENERATED BY DEFAULT AS IDENTITY); INSERT INTO t DEFAULT VALUES",
    );
    let mut running = replica
        .command("run")
        .set("table.poll.interval.ms", 600_000)
        .spawn();
    replica
        .source
        .sql("INSERT INTO t SELECT FROM generate_series(1, 99)");
    running.wait_until("the rows", |_| {
        replica.target.int("SELECT count(*) FROM t") == 100
    });
    running.kill();
    assert_eq!(
        replica
            .target
            .text("INSERT INTO t DEFAULT VALUES RETURNING (id, n)::text"),
        "(101,101)"
    );
}

#[test]
fn sq15_wide_rows_and_a_deadlock_lose_nothing() {
    let columns = Vec::from_iter((0..400).map(|n| format!("c{n} int DEFAULT {n}"))).join(", ");
    let replica = copied(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t SELECT generate_series(1, 500);
         CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 1)"
    ));
    replica.target.superuser().sql(&format!(
        "ALTER ROLE {} SET deadlock_timeout = 2000",
        replica.target.name()
    ));
    let mut rival = replica.target.superuser();
    rival.sql("SET deadlock_timeout = '1h'; BEGIN; LOCK u");
    replica
        .source
        .sql("UPDATE t SET c399 = id; UPDATE u SET n = 2");
    let mut running = replica.command("run").once().spawn();
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'u'::regclass AND NOT granted";
    running.wait_until("its wait for u", |_| replica.target.int(waiting) > 0);
    rival.sql("LOCK t; COMMIT");
    running.wait().expect_code(0).expect_log("deadlock");
    replica.assert_equal(&["t", "u"]);
}

#[test]
fn pg1_a_row_that_the_target_has_lost_is_copied_again() {
    let replica = copied(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, large text); INSERT INTO t VALUES (1, 1, {LARGE}), (2, 2, 'x')"
    ));
    replica.target.sql("DELETE FROM t");
    replica.source.sql("UPDATE t SET n = n + 1");
    let mut running = replica.command("run").spawn();
    running.wait_until("the rows", |_| {
        rows(&replica.target, "t") == rows(&replica.source, "t")
    });
    running.terminate().expect_log("lacks a row");
}

/// A seeded mix of every kind of change on a few keys, under a unique index and cascading foreign keys.
#[test]
fn random_changes_leave_the_target_equal_to_the_source() {
    let schema = format!(
        "CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE, large text, up int REFERENCES parent ON UPDATE CASCADE ON DELETE SET NULL);
         CREATE TABLE child (parent int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE, n int, note text, PRIMARY KEY (parent, n));
         CREATE TABLE mark (parent int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE, n int);
         CREATE TABLE free (id int PRIMARY KEY, code int UNIQUE, large text);
         ALTER TABLE mark REPLICA IDENTITY FULL;
         ALTER TABLE parent ALTER large SET STORAGE EXTERNAL; ALTER TABLE free ALTER large SET STORAGE EXTERNAL;
         CREATE PROCEDURE churn(seed float8) LANGUAGE plpgsql AS $$
         DECLARE a int; b int; large text := left({LARGE}, 4000);
         BEGIN
             PERFORM setseed(seed);
             FOR step IN 1..150 LOOP
                 a := floor(random() * 12); b := floor(random() * 12);
                 BEGIN
                     CASE floor(random() * 20)
                         WHEN 0, 1, 2 THEN INSERT INTO parent VALUES (a, b, CASE WHEN a < 6 THEN large || step END);
                         WHEN 3 THEN UPDATE parent SET code = b WHERE id = a;
                         WHEN 4 THEN UPDATE parent SET id = b WHERE id = a AND seed > 0.5;
                         WHEN 5 THEN UPDATE parent SET up = b WHERE id = a;
                         WHEN 6 THEN DELETE FROM parent WHERE id = a;
                         WHEN 7, 8 THEN INSERT INTO child VALUES (a, b % 3, step);
                         WHEN 9 THEN UPDATE child SET parent = b WHERE parent = a AND seed > 0.5;
                         WHEN 10 THEN DELETE FROM child WHERE parent = a AND n = b % 3;
                         WHEN 11 THEN INSERT INTO mark SELECT a, b % 2 WHERE seed > 0.3;
                         WHEN 12 THEN UPDATE mark SET n = 1 - n WHERE ctid = (SELECT min(ctid) FROM mark WHERE parent = a);
                         WHEN 13, 14, 15 THEN INSERT INTO free VALUES (a, b, CASE WHEN a < 6 THEN large || step END);
                         WHEN 16, 17 THEN UPDATE free SET code = b WHERE id = a;
                         WHEN 18 THEN UPDATE free SET id = b WHERE id = a AND (seed > 0.5 OR a >= 6);
                         ELSE DELETE FROM free WHERE id = a;
                     END CASE;
                 EXCEPTION WHEN integrity_constraint_violation THEN NULL;
                 END;
             END LOOP;
         END $$"
    );
    for replica in [Replica::of(&schema), Replica::of(&schema).privileged()] {
        replica.sync();
        for seed in 1..=9 {
            replica.follows(
                &format!("CALL churn(0.{seed})"),
                &["parent", "child", "mark", "free"],
            );
        }
        assert_eq!(
            replica
                .target
                .int("SELECT count(*) FROM pg_constraint WHERE contype = 'f'"),
            3
        );
    }
}
