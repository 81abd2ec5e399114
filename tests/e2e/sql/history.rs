//! `write.mode=history`.

use super::*;

fn history(schema: &str) -> Replica {
    let replica = Replica::of(schema).set("write.mode", "history");
    replica.sync();
    replica
}

/// Takes each step, and in the end asks the history how the table was after each one.
#[track_caller]
fn assert_remembers(replica: &Replica, columns: &str, steps: &[&str], catches_up: bool) {
    let mut moments = Vec::new();
    for step in std::iter::once(&"").chain(steps) {
        replica.source.sql(step);
        let now = replica
            .source
            .text("SELECT clock_timestamp() FROM pg_sleep(0.002)");
        moments.push((
            step,
            now,
            rows(&replica.source, &format!("(SELECT {columns} FROM t)")),
        ));
        replica.source.sql("SELECT pg_sleep(0.002)");
        if catches_up {
            replica.sync();
        }
    }
    replica.sync();
    for (step, now, expected) in moments {
        let as_of = format!(
            "(SELECT {columns} FROM t WHERE valid_from <= '{now}' AND (valid_to IS NULL OR valid_to > '{now}'))"
        );
        assert_eq!(rows(&replica.target, &as_of), expected, "after {step}");
    }
}

#[test]
fn one_query_gives_the_table_as_it_was_at_any_moment() {
    for catches_up in [false, true] {
        let replica = history(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE, large text); INSERT INTO t VALUES (1, 1, {LARGE}), (2, 2, 'b')"
        ));
        let large =
            format!("INSERT INTO t VALUES (4, 4, {LARGE}); UPDATE t SET n = 40 WHERE id = 4");
        let steps = [
            "UPDATE t SET n = n + 10",
            "UPDATE t SET n = n + 10; UPDATE t SET n = n + 10",
            "DELETE FROM t WHERE id = 2",
            "INSERT INTO t VALUES (2, 2, 'again')",
            "UPDATE t SET id = 3 WHERE id = 1",
            &large,
            "TRUNCATE t; INSERT INTO t VALUES (3, 0, NULL)",
        ];
        assert_remembers(&replica, "id, n, large", &steps, catches_up);
        let operations =
            "SELECT string_agg(operation, '' ORDER BY change_order) FROM t WHERE id = 2";
        assert_eq!(replica.target.text(operations), "ruuudc");
    }
}

#[test]
fn a_keyless_table_has_a_history_too() {
    for catches_up in [false, true] {
        let replica = history(
            "CREATE TABLE t (n int, s text); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, NULL), (1, NULL)",
        );
        let steps = [
            "INSERT INTO t VALUES (1, NULL)",
            "UPDATE t SET s = 'x' WHERE ctid = (SELECT min(ctid) FROM t)",
            "DELETE FROM t WHERE s IS NULL",
        ];
        assert_remembers(&replica, "n, s", &steps, catches_up);
    }
}

#[test]
fn old_versions_survive_migrations_and_recopies() {
    let replica = history(
        "CREATE TABLE t (id int PRIMARY KEY, a int, gone text NOT NULL); INSERT INTO t VALUES (1, 1, 'kept')",
    );
    replica
        .source
        .sql("UPDATE t SET a = 2; ALTER TABLE t DROP gone; ALTER TABLE t RENAME a TO b");
    replica.sync();
    replica.source.sql(
        "ALTER TABLE t ALTER b TYPE text, ADD c int DEFAULT 7; INSERT INTO t VALUES (2, 'word')",
    );
    replica.sync();
    replica.command("recopy").succeed();
    replica.sync();
    assert_eq!(
        rows(
            &replica.target,
            "(SELECT id, b, c FROM t WHERE valid_to IS NULL)"
        ),
        rows(&replica.source, "t")
    );
    assert_eq!(
        rows(
            &replica.target,
            "(SELECT b, gone, c FROM t ORDER BY change_order LIMIT 2)"
        ),
        ["(1,kept,)", "(2,kept,)"]
    );
}

#[test]
fn a_column_with_the_name_of_ours_is_refused_until_there_is_a_prefix() {
    let replica = Replica::of("CREATE TABLE t (id int PRIMARY KEY, valid_to date); INSERT INTO t VALUES (1, '2020-01-01')").set("write.mode", "history");
    replica.stops(&["two columns named valid_to", "history.column.prefix"]);
    let replica = replica.set("history.column.prefix", "_");
    replica.sync();
    assert_eq!(
        rows(
            &replica.target,
            "(SELECT valid_to, _operation, _valid_to FROM t)"
        ),
        ["(2020-01-01,r,)"]
    );
}
