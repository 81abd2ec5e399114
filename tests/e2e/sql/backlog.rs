//! Behind the source, changes wait and are sorted by key. Each of these is several megabytes.

use super::*;

const ROWS: &str = "INSERT INTO t SELECT n, n, repeat('x', 300) FROM generate_series(1, 12000) n";

#[test]
fn sq1_the_changes_to_a_key_keep_their_order() {
    let replica = copied(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad text); {ROWS}"
    ));
    let churn = "UPDATE t SET n = n + 1; DELETE FROM t WHERE id % 3 = 0;
                 INSERT INTO t SELECT n, -n, repeat('y', 300) FROM generate_series(3, 24000, 3) n; UPDATE t SET n = 2 * n WHERE id % 2 = 0";
    replica.follows(churn, &["t"]);
    replica.follows(
        &format!(
            "{churn}; UPDATE t SET id = -id WHERE id % 5 = 0; UPDATE t SET n = 0 WHERE id < 3000"
        ),
        &["t"],
    );
    replica.follows(&format!("UPDATE t SET n = 1; TRUNCATE t; {ROWS}"), &["t"]);
}

#[test]
fn sq2_a_unique_value_that_a_waiting_change_frees_can_be_taken() {
    let replica = copied(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE, pad text); {ROWS}"
    ));
    replica.follows(
        "UPDATE t SET n = -n; INSERT INTO t SELECT id + 12000, id, pad FROM t",
        &["t"],
    );
}

#[test]
fn a_table_that_is_copied_again_in_place_stays_in_step_with_the_others() {
    let replica = copied(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad text); {ROWS}; CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u VALUES (1, 1)"
    ));
    let mut running = replica.command("run").spawn();
    running.wait_for_log("streaming");
    replica
        .source
        .sql("ALTER TABLE t ADD luck float8 DEFAULT random()");
    running.wait_until("the new values", |running| {
        replica
            .source
            .sql("UPDATE t SET n = n + 1 WHERE id = 1; UPDATE u SET n = n + 1");
        assert_eq!(
            replica
                .target
                .column("SELECT t.n - u.n FROM t JOIN u USING (id)"),
            ["0"]
        );
        running.stderr().contains("copied public.t")
    });
    running.terminate();
    replica.follows("", &["t", "u"]);
}
