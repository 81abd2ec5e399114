//! Columns get other types.

use super::*;

#[test]
fn a_longer_varchar_or_numeric_needs_no_copy() {
    let setup = "CREATE TABLE t (id varchar(2) PRIMARY KEY, v varchar(2), n numeric(3,1)); INSERT INTO t VALUES ('a', 'a', 1.5)";
    let steps = [
        "INSERT INTO t VALUES ('b', 'b', 2.5)",
        "ALTER TABLE t ALTER id TYPE varchar(9), ALTER v TYPE text, ALTER n TYPE numeric(9,1); INSERT INTO t VALUES ('longer', 'longer', 12345.5)",
    ];
    for migrated in migrate(setup, &steps) {
        migrated.assert_not_copied_again("t");
    }
}

#[test]
fn pg9_a_column_and_a_key_are_widened() {
    let setup = format!(
        "{T}; CREATE TABLE child (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO child VALUES (1, 1)"
    );
    migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t ALTER a TYPE bigint",
            "INSERT INTO t VALUES (7, 1e12)",
            "ALTER TABLE t ALTER id TYPE bigint; ALTER TABLE child ALTER t TYPE bigint",
            "INSERT INTO t VALUES (1e12); INSERT INTO child VALUES (2, 1e12)",
        ],
    );
}

#[test]
fn pg9_columns_are_narrowed_after_values_that_no_longer_fit() {
    let steps = [
        "INSERT INTO t VALUES (6, 100000, 'much too long')",
        "UPDATE t SET a = 6 WHERE id = 6",
        "ALTER TABLE t ALTER a TYPE smallint, ALTER b TYPE varchar(3) USING left(b, 3)",
        "INSERT INTO t VALUES (7, 7, 'new')",
    ];
    migrate(T, &steps);
}

#[test]
fn pg9_columns_get_unrelated_types() {
    let setup = format!("{T}; CREATE INDEX ON t (b)");
    migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t ALTER a TYPE date USING date '2020-01-01' + a, ALTER b TYPE int USING length(b)",
            "INSERT INTO t VALUES (7, '2021-01-01', 7)",
        ],
    );
}

#[test]
fn pg9_a_key_gets_an_unrelated_type() {
    migrate(
        T,
        &[
            BEFORE,
            "ALTER TABLE t ALTER id TYPE uuid USING md5(id::text)::uuid",
            "INSERT INTO t VALUES (gen_random_uuid()); DELETE FROM t WHERE a = 4",
        ],
    );
}

#[test]
fn pg9_values_are_rewritten_under_the_same_type() {
    let setup = format!("{T}; ALTER TABLE t ADD UNIQUE (a)");
    migrate(
        &setup,
        &[
            BEFORE,
            "ALTER TABLE t ALTER a TYPE int USING a + 1",
            "INSERT INTO t VALUES (7, 1)",
            "ALTER TABLE t ALTER id TYPE int USING id * 100",
            "DELETE FROM t WHERE id = 400",
        ],
    );
}

#[test]
fn pg9_an_enum_label_is_renamed() {
    let setup = "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t (id int PRIMARY KEY, mood mood); INSERT INTO t VALUES (1, 'sad')";
    for migrated in migrate(
        setup,
        &[
            "INSERT INTO t VALUES (2, 'sad')",
            "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
            "INSERT INTO t VALUES (3, 'blue')",
        ],
    ) {
        assert_eq!(
            migrated.target.text("SELECT enum_range(NULL::mood)"),
            "{blue,glad}"
        );
    }
}
