//! Columns are added, renamed and dropped.

use super::*;

const SWAP: &str =
    "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b";

#[test]
fn pg8_a_constant_default_reaches_older_rows_without_a_copy() {
    let steps = [
        BEFORE,
        "ALTER TABLE t ADD c float8 NOT NULL DEFAULT 7, ADD d timestamptz DEFAULT now(), ADD e text[] DEFAULT '{x,NULL,\"it''s\"}'",
        "INSERT INTO t (id, c, d) VALUES (7, 8, NULL); UPDATE t SET a = 0 WHERE id = 4",
    ];
    for migrated in migrate(T, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn pg8_older_rows_keep_their_value_when_the_default_changes() {
    let steps = [
        BEFORE,
        "ALTER TABLE t ADD c int DEFAULT 7, ADD d int",
        "INSERT INTO t VALUES (7)",
        "ALTER TABLE t ALTER c SET DEFAULT 8, ALTER d SET DEFAULT 9",
        "INSERT INTO t VALUES (8)",
    ];
    for migrated in migrate(T, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn pg8_a_volatile_default_and_a_serial_column_are_copied() {
    migrate(
        T,
        &[
            BEFORE,
            "ALTER TABLE t ADD c float8 NOT NULL DEFAULT random(), ADD d serial",
            "INSERT INTO t VALUES (7)",
        ],
    );
}

#[test]
fn pg8_a_default_survives_vacuum_full() {
    migrate(
        T,
        &[
            BEFORE,
            "ALTER TABLE t ADD c int DEFAULT 7",
            "ALTER TABLE t ALTER c DROP DEFAULT",
            "VACUUM FULL t",
            "INSERT INTO t VALUES (7)",
        ],
    );
}

#[test]
fn pg8_a_default_reaches_rows_from_between_a_truncate_and_the_column() {
    migrate(
        T,
        &[
            BEFORE,
            "TRUNCATE t",
            "INSERT INTO t VALUES (7)",
            "ALTER TABLE t ADD c int DEFAULT 7",
            "INSERT INTO t VALUES (8, 8, '', 8)",
        ],
    );
}

#[test]
fn pg8_a_keyless_table_finds_its_rows_by_the_new_column_too() {
    let setup = "CREATE TABLE t (a int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (2), (2), (3)";
    let steps = [
        "INSERT INTO t VALUES (4), (5); UPDATE t SET a = 30 WHERE a = 3",
        "ALTER TABLE t ADD c text DEFAULT 'x'",
        "DELETE FROM t WHERE a = 4 OR ctid = '(0,2)'; UPDATE t SET c = 'y' WHERE a = 30",
    ];
    for migrated in migrate(setup, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn a_column_is_added_filled_and_made_not_null() {
    let steps = [
        BEFORE,
        "ALTER TABLE t ADD c int",
        "INSERT INTO t VALUES (7)",
        "UPDATE t SET c = id * 2",
        "ALTER TABLE t ALTER c SET NOT NULL",
        "INSERT INTO t VALUES (8, 8, '', 8)",
    ];
    for migrated in migrate(T, &steps) {
        assert!(!migrated.log.contains("again, because"));
    }
}

#[test]
fn a_column_stops_being_not_null() {
    let setup = format!("{T}; ALTER TABLE t ALTER b SET NOT NULL");
    for migrated in migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t ALTER b DROP NOT NULL; INSERT INTO t VALUES (7)",
        ],
    ) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn av6_renamed_columns_keep_their_values_without_a_copy() {
    let setup = format!(
        "{T}; CREATE UNIQUE INDEX ON t (a); ALTER TABLE t ADD CHECK (a > 0), ADD g int GENERATED ALWAYS AS (a * 2) STORED"
    );
    let steps = [
        BEFORE,
        "ALTER TABLE t RENAME a TO amount",
        "UPDATE t SET amount = 40 WHERE id = 4",
        "ALTER TABLE t RENAME id TO number",
        "INSERT INTO t VALUES (7, 7); DELETE FROM t WHERE number = 5",
    ];
    for migrated in migrate(&setup, &steps) {
        migrated.assert_not_copied_again("t");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn av6_values_follow_a_column_through_a_name_that_was_never_seen() {
    let steps = [
        BEFORE,
        "ALTER TABLE t RENAME a TO x; UPDATE t SET x = 40 WHERE id = 4; ALTER TABLE t RENAME x TO y",
        "INSERT INTO t VALUES (7, 7)",
    ];
    migrate(T, &steps);
}

#[test]
fn av6_values_follow_columns_that_swap_names() {
    for migrated in migrate(T, &[BEFORE, SWAP, "INSERT INTO t VALUES (7, 7, 'after')"]) {
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn av6_values_follow_columns_that_swap_names_and_swap_back() {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b')";
    migrate(
        setup,
        &[&format!(
            "{SWAP}; INSERT INTO t VALUES (2, 'a', 'b'); {SWAP}"
        )],
    );
}

#[test]
fn av6_a_new_column_with_a_dropped_ones_name_has_none_of_its_values() {
    migrate(
        T,
        &[
            BEFORE,
            "ALTER TABLE t DROP b",
            "INSERT INTO t VALUES (7, 7)",
            "ALTER TABLE t ADD b date",
            "INSERT INTO t VALUES (8, 8, '2020-02-02')",
        ],
    );
}

#[test]
fn av6_a_new_column_replaces_an_old_one_in_one_transaction() {
    let replace = "ALTER TABLE t ADD a2 numeric; UPDATE t SET a2 = a / 2.0; ALTER TABLE t DROP a; ALTER TABLE t RENAME a2 TO a";
    migrate(
        T,
        &[BEFORE, replace, "INSERT INTO t VALUES (7, 'after', 0.25)"],
    );
}

#[test]
fn a_dropped_column_keeps_its_values_and_lets_later_rows_in() {
    let setup = format!(
        "{T}; ALTER TABLE t ALTER b SET NOT NULL, ALTER b SET DEFAULT '', ADD UNIQUE (b), ADD CHECK (b IS NOT NULL)"
    );
    for migrated in migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t DROP b",
            "INSERT INTO t VALUES (7, 7), (8, 8); UPDATE t SET a = 0 WHERE id = 4",
        ],
    ) {
        migrated.assert_not_copied_again("t");
        let kept = migrated
            .target
            .column("SELECT coalesce(b, '-') FROM t ORDER BY id");
        assert_eq!(kept, ["b1", "b2", "b4", "b5", "before", "-", "-"]);
    }
}
