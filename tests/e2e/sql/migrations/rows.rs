//! Changes that the log does not hold whole: large values, generated columns, and other identities.

use super::*;

#[test]
fn pg11_generated_columns_are_added_and_changed() {
    let steps = [
        BEFORE,
        "ALTER TABLE t ADD s int GENERATED ALWAYS AS (a * 2) STORED, ADD v int GENERATED ALWAYS AS (a + 1) VIRTUAL",
        "UPDATE t SET a = 40 WHERE id = 4",
        "ALTER TABLE t ALTER s SET EXPRESSION AS (a * 3)",
        "INSERT INTO t VALUES (7, 7)",
    ];
    migrate(T, &steps);
}

#[test]
fn pg11_a_column_stops_being_generated() {
    let setup = format!("{T}; ALTER TABLE t ADD s int GENERATED ALWAYS AS (a * 2) STORED");
    migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t ALTER s DROP EXPRESSION; INSERT INTO t VALUES (7, 7, '', 0)",
        ],
    );
}

#[test]
fn pg1_an_unsent_large_value_stays() {
    let setup = format!("{T}; UPDATE t SET b = {LARGE} WHERE id > 3");
    let steps = [
        "UPDATE t SET a = a + 1 WHERE id > 3",
        &format!(
            "INSERT INTO t VALUES (6, 6, {LARGE}); UPDATE t SET a = 0 WHERE id > 4; DELETE FROM t WHERE id = 5"
        ),
        "ALTER TABLE t RENAME b TO body; UPDATE t SET a = 1 WHERE id > 3",
    ];
    for migrated in migrate(&setup, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn pg2_a_large_value_moves_with_its_row() {
    let setup = format!("{T}; UPDATE t SET b = {LARGE} WHERE id > 2");
    let steps = [
        "UPDATE t SET id = id + 1000 WHERE id > 2",
        "UPDATE t SET id = id + 1000 WHERE id > 1003",
        "DELETE FROM t WHERE id = 2005; UPDATE t SET id = 4 WHERE id = 2004",
    ];
    for migrated in migrate(&setup, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn pg2_a_key_may_be_stored_out_of_line() {
    let setup = format!(
        "CREATE TABLE t (id text PRIMARY KEY, n int, b text); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (left({LARGE}, 2400), 1, {LARGE})"
    );
    migrate(
        &setup,
        &[
            "UPDATE t SET n = 2",
            "UPDATE t SET id = 'x' || id",
            "UPDATE t SET n = 3",
        ],
    );
}

#[test]
fn pg15_changes_find_their_rows_under_each_identity() {
    let setup = format!(
        "{T}; ALTER TABLE t ALTER a SET NOT NULL; CREATE UNIQUE INDEX by_a ON t (a); ALTER TABLE t REPLICA IDENTITY USING INDEX by_a"
    );
    let steps = [
        BEFORE,
        "UPDATE t SET id = 40 WHERE id = 4",
        "ALTER TABLE t REPLICA IDENTITY FULL",
        "UPDATE t SET id = 50, a = 50 WHERE id = 5; DELETE FROM t WHERE id = 6",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        "UPDATE t SET a = 51 WHERE id = 50; DELETE FROM t WHERE id = 40",
    ];
    migrate(&setup, &steps);
}

#[test]
fn pg11_an_old_server_logs_no_generated_values() {
    let server = Postgres::options()
        .without_fsync()
        .version(14)
        .start()
        .unwrap();
    let setup = format!(
        "{T}; UPDATE t SET b = {LARGE} WHERE id = 4; ALTER TABLE t ADD s int GENERATED ALWAYS AS (a + length(b)) STORED"
    );
    let steps = [
        BEFORE,
        "ALTER TABLE t ADD c int DEFAULT 7; ALTER TABLE t RENAME TO u; UPDATE u SET a = 40 WHERE id = 4",
        "INSERT INTO u VALUES (7, 7, 'generated'); ALTER TABLE u ALTER s DROP EXPRESSION",
    ];
    for timing in [Timing::Lagging, Timing::Running] {
        migrate_with(Database::create_on(&server), timing, &setup, &steps);
    }
}
