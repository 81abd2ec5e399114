//! DDL that changes rows without logging them, and DDL that the stream meets late.

use serde_json::json;

use super::*;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)";

/// The operations that follow `changes`, which are made while the pipeline is down.
#[track_caller]
fn ops_after(db: &Database, changes: &[&str]) -> String {
    let before = topic(db, "t").ops().len();
    changes.iter().for_each(|change| db.sql(change));
    sync(db);
    mirrored(db, "t").split_off(before)
}

fn synced(statements: &str) -> Database {
    let db = database(statements);
    sync(&db);
    db
}

#[test]
fn pg8_gives_old_rows_the_default_of_a_new_column_in_a_quiet_table() {
    let db = database(TABLE);
    let mut running = run(&db).spawn();
    await_mirrored(&mut running, &db, "t");
    db.sql("ALTER TABLE t ADD c float8 DEFAULT 7.5; ALTER TABLE t ALTER c SET DEFAULT 8.5");
    assert_eq!(await_mirrored(&mut running, &db, "t"), "rrrr");
    db.sql("ALTER TABLE t ADD d int DEFAULT (random() * 1e9)::int");
    assert_eq!(await_mirrored(&mut running, &db, "t"), "rrrrrr");
}

#[test]
fn pg8_finds_a_default_that_a_rewrite_has_erased_from_the_catalog() {
    let db = synced(TABLE);
    let changes = ["ALTER TABLE t ADD c int DEFAULT 7", "VACUUM FULL t"];
    assert_eq!(ops_after(&db, &changes), "rr");
    let identity = "ALTER TABLE t ADD d int GENERATED ALWAYS AS IDENTITY";
    assert_eq!(ops_after(&db, &[identity]), "rr");
}

#[test]
fn pg8_copies_nothing_for_a_column_without_a_default() {
    let db = synced(TABLE);
    let changes = ["ALTER TABLE t ADD c text", "UPDATE t SET c = 'x'"];
    assert_eq!(ops_after(&db, &changes), "uu");
}

#[test]
fn pg9_copies_again_after_a_rewrite_with_new_values() {
    let db = synced(TABLE);
    let value = "ALTER TABLE t ALTER n TYPE int USING n * 100";
    assert_eq!(ops_after(&db, &[value]), "rr");
    let key = "ALTER TABLE t ALTER id TYPE int USING id * 100";
    assert_eq!(ops_after(&db, &[key]), "trr");
}

#[test]
fn pg9_copies_again_when_values_read_differently_without_a_rewrite() {
    let db = synced(
        "CREATE TYPE mood AS ENUM ('sad', 'ok');
         CREATE TABLE t (id int PRIMARY KEY, mood mood, net cidr);
         INSERT INTO t VALUES (1, 'sad', '10.0.0.1/32')",
    );
    assert_eq!(ops_after(&db, &["ALTER TYPE mood ADD VALUE 'glad'"]), "");
    let rename = "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'";
    assert_eq!(ops_after(&db, &[rename]), "r");
    assert_eq!(ops_after(&db, &["ALTER TABLE t ALTER net TYPE inet"]), "r");
}

#[test]
fn pg9_copies_nothing_for_maintenance() {
    let db = synced(
        "CREATE TABLE t (id int PRIMARY KEY, s varchar(4)); INSERT INTO t VALUES (1, 'a');
         ALTER TABLE t ADD c int DEFAULT 7",
    );
    let maintenance = ["VACUUM FULL t", "CLUSTER t USING t_pkey", "REINDEX TABLE t"];
    assert_eq!(ops_after(&db, &maintenance), "");
    let harmless = [
        "ALTER TABLE t ALTER s TYPE varchar(9)",
        "ALTER TABLE t ALTER s TYPE text, ALTER s SET NOT NULL, ALTER c SET DEFAULT 8",
        "CREATE INDEX CONCURRENTLY ON t (s)",
        "VACUUM (FREEZE, ANALYZE) t",
        "INSERT INTO t VALUES (2, 'b')",
    ];
    assert_eq!(ops_after(&db, &harmless), "c");
    let both = ["ALTER TABLE t ALTER s DROP NOT NULL", "VACUUM FULL t"];
    assert_eq!(ops_after(&db, &both), "");
    let default_too = "ALTER TABLE t ALTER c TYPE int USING c + 1";
    assert_eq!(ops_after(&db, &[default_too]), "rr");
}

#[test]
fn pg14_reads_each_change_with_the_columns_of_its_time() {
    let db = synced("CREATE TABLE t (id int PRIMARY KEY, gone text, n int)");
    let changes = [
        "INSERT INTO t VALUES (1, 'here', 1)",
        "ALTER TABLE t DROP gone",
        "INSERT INTO t VALUES (2, 2)",
        "ALTER TABLE t ALTER n TYPE bigint",
        "INSERT INTO t VALUES (3, 5000000000)",
    ];
    assert_eq!(ops_after(&db, &changes), "cccrrr");
    assert_eq!(
        afters(&db, "t")[..3],
        [
            json!({"id": 1, "gone": "here", "n": 1}),
            json!({"id": 2, "n": 2}),
            json!({"id": 3, "n": 5_000_000_000_i64}),
        ]
    );
}

#[test]
fn pg14_tells_a_renamed_column_from_a_replaced_one() {
    let db = synced(TABLE);
    ops_after(
        &db,
        &[
            "UPDATE t SET n = 5 WHERE id = 1",
            "ALTER TABLE t RENAME n TO m",
        ],
    );
    ops_after(
        &db,
        &[
            "UPDATE t SET m = 6 WHERE id = 1",
            "ALTER TABLE t DROP m, ADD m int",
        ],
    );
}

#[test]
fn pg14_follows_a_renamed_table_to_a_new_topic() {
    let db = synced(TABLE);
    db.sql("INSERT INTO t VALUES (3, 3); ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (4, 4)");
    sync(&db);
    db.sql("INSERT INTO u VALUES (5, 5)");
    sync(&db);
    assert_eq!(mirrored(&db, "u"), "rrrrc");
    assert_eq!(topic(&db, "t").ops(), "rrc");
}

#[test]
fn pg14_replaces_the_rows_when_another_table_takes_the_name() {
    let db = synced(TABLE);
    let recreate = [
        "INSERT INTO t VALUES (3, 3)",
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (9, 9)",
    ];
    assert_eq!(ops_after(&db, &recreate), "ctr");
    let swap = [
        "CREATE TABLE ghost (LIKE t INCLUDING ALL); INSERT INTO ghost VALUES (7, 7), (8, 8)",
        "ALTER TABLE t RENAME TO old; ALTER TABLE ghost RENAME TO t",
        "INSERT INTO old VALUES (10, 10)",
    ];
    assert_eq!(ops_after(&db, &swap), "trr");
    let both = ["INSERT INTO old VALUES (11, 11); INSERT INTO t VALUES (12, 12)"];
    assert_eq!(ops_after(&db, &both), "c");
    mirrored(&db, "old");
}

#[test]
fn pg16_empties_every_truncated_table_in_order() {
    let db = database(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
         CREATE TABLE child (id int PRIMARY KEY REFERENCES b);
         INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO child VALUES (1)",
    );
    let run = run(&db).set("topic.creation.default.partitions", 3).once();
    run.succeed();
    db.sql(
        "INSERT INTO a VALUES (2), (3), (4); TRUNCATE a, b CASCADE;
         INSERT INTO a VALUES (3), (5); INSERT INTO b VALUES (6)",
    );
    run.succeed();
    for (table, events) in [("a", 9), ("b", 5), ("child", 4)] {
        let ops = mirrored(&db, table);
        assert_eq!(
            (ops.matches('t').count(), ops.len()),
            (3, events),
            "{table}"
        );
    }
}

/// A rewritten table looks empty to an older snapshot, and has its rows on other pages.
#[test]
fn pg9_loses_no_row_to_a_rewrite_during_the_copy() {
    let db = database(
        "CREATE TABLE t (id int PRIMARY KEY, n int);
         INSERT INTO t SELECT id, id FROM generate_series(1, 12000) id; DELETE FROM t WHERE id % 2 = 0",
    );
    // A slow network stretches the copy, so that each change lands between two of its parts.
    let (proxy, url) = db.proxy();
    proxy.delay(std::time::Duration::from_millis(20));
    let mut running =
        brisk(&crate::rowtide().args(["run", &url, &rowtide_kit::Broker::shared().url()]))
            .set("snapshot.part.bytes", 8192)
            .set("snapshot.max.threads", 1)
            .spawn();
    let mut topic = topic(&db, "t");
    let seen = topic.at_least(1).len();
    db.sql("VACUUM FULL t");
    topic.at_least((seen + 1000).min(6000));
    db.sql("ALTER TABLE t ALTER n TYPE bigint USING n * 2");
    proxy.delay(std::time::Duration::ZERO);
    await_mirrored(&mut running, &db, "t");
}

#[test]
fn pg9_notices_a_label_that_was_added_and_renamed_unseen() {
    let db = database(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN kept AS mood;
         CREATE TYPE pair AS (note text, feeling mood); CREATE TYPE span AS RANGE (subtype = pair);
         CREATE TABLE t (id int PRIMARY KEY, a mood, b mood, c mood[], d kept, e span_multirange);
         INSERT INTO t VALUES (1, 'ok', NULL)",
    );
    // With so rare a look at the catalog, the stream is the first to meet a new label.
    let mut running = pipeline("run", &db)
        .set("table.poll.interval.ms", 600_000)
        .spawn();
    await_mirrored(&mut running, &db, "t");
    db.sql("UPDATE t SET b = 'ok'");
    await_mirrored(&mut running, &db, "t");
    db.sql("ALTER TYPE mood ADD VALUE 'fine'");
    db.sql("UPDATE t SET b = 'fine'");
    assert_eq!(await_mirrored(&mut running, &db, "t"), "ruu");
    running.terminate();

    let unseen = [
        "ALTER TYPE mood ADD VALUE 'gald'",
        "UPDATE t SET b = 'gald'",
        "ALTER TYPE mood RENAME VALUE 'gald' TO 'glad'",
    ];
    assert_eq!(ops_after(&db, &unseen), "utr");
    let seen = [
        "UPDATE t SET a = b",
        "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
    ];
    assert_eq!(ops_after(&db, &seen), "ur");

    let inside = "UPDATE t SET c = '{ok,NULL}', d = 'ok',
                  e = span_multirange(span(ROW('a, b', 'ok')::pair, NULL))";
    assert_eq!(ops_after(&db, &[inside]), "u");
    for (column, value) in [
        ("c", "'{ok,gald}'"),
        ("d", "'gald'"),
        (
            "e",
            "span_multirange(span(ROW('a, b', 'gald')::pair, NULL))",
        ),
    ] {
        // A label that the stream has met is not thereby known, so the same one serves again.
        let update = format!("UPDATE t SET {column} = {value}");
        let rename = format!("ALTER TYPE mood RENAME VALUE 'gald' TO 'glad_{column}'");
        assert_eq!(ops_after(&db, &[unseen[0], &update, &rename]), "utr");
    }
}

#[test]
fn migrations_under_writes_leave_the_sink_equal_to_the_source() {
    let db = database(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
         CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE plain (LIKE t INCLUDING ALL)",
    );
    let mut running = run(&db).args(["--tables", "t,plain"]).spawn();
    running.wait_for_log("streaming");
    let migrations = [
        "ALTER TABLE @ ADD c int DEFAULT 7",
        "ALTER TABLE @ ADD g int GENERATED ALWAYS AS (id + c) VIRTUAL",
        "ALTER TABLE @ ALTER n TYPE bigint USING n + 1000",
        "ALTER TABLE @ RENAME c TO d",
        "VACUUM FULL @",
        "ALTER TABLE @ DROP g",
        "TRUNCATE @",
        "ALTER TABLE @ ADD g int GENERATED ALWAYS AS (id * d) STORED",
    ];
    let body = format!("left({LARGE}, 5000)");
    let write = |step: usize| {
        let (a, b, c) = (step * 7 % 23, step * 5 % 23, step * 3 % 23);
        for table in ["t", "plain"] {
            db.sql(&format!(
                "INSERT INTO {table} (id, n, body) VALUES ({a}, 0, {body}) ON CONFLICT DO NOTHING;
                 UPDATE {table} SET n = n + 1 WHERE id = {b};
                 UPDATE {table} SET id = {step} + 100 WHERE id = {c} AND n > 0; SELECT pg_sleep(0.01)"
            ));
        }
    };
    for (round, migration) in migrations.into_iter().enumerate() {
        for step in round * 30..(round + 1) * 30 {
            write(step);
            if step % 30 == 10 {
                db.sql(&migration.replace('@', "t"));
                db.sql(&migration.replace('@', "plain"));
            }
        }
        // Older events keep a dropped column.
        if !migration.contains("DROP") {
            await_mirrored(&mut running, &db, "t");
            await_mirrored(&mut running, &db, "plain");
        }
    }
}
