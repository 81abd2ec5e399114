//! Partitions come and go.

use super::*;

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 1), (2, 2), (11, 11), (12, 12)";

#[test]
fn pg10_rows_move_into_a_new_partition_and_get_a_new_column_without_a_copy() {
    let steps = [
        "UPDATE t SET id = 13 WHERE id = 2",
        "ALTER TABLE t ADD c int DEFAULT 7",
        "CREATE TABLE high PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 21, 21); UPDATE t SET id = 22 WHERE id = 12",
    ];
    for migrated in migrate(PARTITIONED, &steps) {
        migrated.assert_not_copied_again("t");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn pg10_an_attached_partition_brings_its_rows() {
    let attach = "CREATE TABLE high (id int PRIMARY KEY, a int); INSERT INTO high VALUES (21, 21); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)";
    migrate(
        PARTITIONED,
        &[
            "INSERT INTO t VALUES (3, 3)",
            attach,
            "INSERT INTO t VALUES (22, 22)",
        ],
    );
}

#[test]
fn pg10_a_captured_table_becomes_a_partition() {
    let setup = format!(
        "{PARTITIONED}; CREATE TABLE high (id int PRIMARY KEY, a int); INSERT INTO high VALUES (21, 21)"
    );
    migrate(
        &setup,
        &[
            "INSERT INTO high VALUES (22, 22)",
            "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)",
            "INSERT INTO t VALUES (23, 23)",
        ],
    );
}

#[test]
fn pg10_an_attached_partitions_default_is_not_that_of_the_older_rows() {
    let attach = "ALTER TABLE t ADD c int; CREATE TABLE high (id int PRIMARY KEY, a int); ALTER TABLE high ADD c int DEFAULT 9;
                  ALTER TABLE high ALTER c DROP DEFAULT; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)";
    migrate(PARTITIONED, &["INSERT INTO t VALUES (3, 3)", attach]);
}

#[test]
fn pg10_a_detached_partition_becomes_a_table() {
    migrate(
        PARTITIONED,
        &[
            "INSERT INTO t VALUES (13, 13)",
            "ALTER TABLE t DETACH PARTITION mid",
            "INSERT INTO t VALUES (3, 3); INSERT INTO mid VALUES (99, 99)",
        ],
    );
}

#[test]
fn pg10_a_truncated_or_dropped_partition_takes_its_rows_along() {
    migrate(
        PARTITIONED,
        &[
            "INSERT INTO t VALUES (3, 3), (13, 13)",
            "TRUNCATE low",
            "DROP TABLE mid",
            "CREATE TABLE wide PARTITION OF t FOR VALUES FROM (10) TO (99); INSERT INTO t VALUES (4, 4), (14, 14)",
        ],
    );
}

#[test]
fn pg10_a_dropped_partition_costs_no_copy() {
    let steps = [
        "INSERT INTO t VALUES (3, 3), (13, 13); UPDATE t SET id = 14 WHERE id = 2",
        "DROP TABLE low; CREATE TABLE high PARTITION OF t FOR VALUES FROM (20) TO (30)",
        "INSERT INTO t VALUES (21, 21)",
    ];
    for migrated in migrate(PARTITIONED, &steps) {
        migrated.assert_not_copied_again("t");
        assert_eq!(
            migrated.target.column("SELECT id FROM low_old1 ORDER BY 1"),
            ["1", "3"]
        );
    }
}

#[test]
fn pg10_the_rows_of_a_dropped_partitions_range_may_go_to_another() {
    let with_default = format!("{PARTITIONED}; CREATE TABLE rest PARTITION OF t DEFAULT");
    migrate(
        &with_default,
        &["DROP TABLE low; INSERT INTO t VALUES (1, 100)"],
    );
    let again = "DROP TABLE low; CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 100)";
    migrate(PARTITIONED, &[again]);
    migrate(PARTITIONED, &[&format!("DROP TABLE mid; {again}")]);
}
