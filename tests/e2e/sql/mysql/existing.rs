//! Tables that someone else has made.

use super::*;

#[test]
fn sq3_a_clash_on_another_unique_index_changes_no_row() {
    for flavor in [Mysql9, Mariadb] {
        let pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'secret'), (2, 'b')",
        );
        pair.target
            .sql("CREATE TABLE t (id int PRIMARY KEY, email varchar(20), UNIQUE one_each (email))");
        pair.sync();
        pair.change(
            "UPDATE t SET email = 'spare' WHERE id = 1; UPDATE t SET email = 'secret' WHERE id = 2;
             UPDATE t SET email = 'b' WHERE id = 1",
        );
        pair.assert_same("SELECT * FROM t");
        pair.source.sql(
            "INSERT INTO t SELECT i, CASE i WHEN 99 THEN 'secret' ELSE i::text END FROM generate_series(3, 300) i",
        );
        pair.stops("one_each");
        assert_eq!(
            pair.target.lines("SELECT * FROM t ORDER BY id"),
            ["1|b", "2|secret"]
        );
    }
}

#[test]
fn sq4_a_key_that_ignores_case_or_spaces_is_refused() {
    for collation in ["utf8mb4_0900_ai_ci", "utf8mb4_bin"] {
        let pair = Pair::new(
            Mysql9,
            "CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('a ')",
        );
        pair.target.sql(&format!(
            "CREATE TABLE t (k varchar(9) COLLATE {collation} PRIMARY KEY)"
        ));
        pair.stops("takes different keys for the same");
    }
}

/// There are enough rows for `LOAD DATA`, which on its own would go on with a warning.
#[test]
fn sq5_a_narrower_column_takes_what_fits_and_stops_at_the_rest() {
    let cases = [
        ("numeric", "decimal(5,2)", "1.25", "1.255", "round"),
        ("text", "varchar(2)", "ab", "ab ", "too long"),
        ("text", "char(3)", "ab", "ab ", "ends in a space"),
        (
            "text",
            "varchar(9) CHARSET latin1",
            "é",
            "🦀secret",
            "Incorrect string value",
        ),
        (
            "timestamp",
            "datetime",
            "2020-01-01 00:00:01",
            "2020-01-01 00:00:01.5",
            "round",
        ),
        (
            "timestamp",
            "timestamp NULL",
            "2020-01-01 00:00:01",
            "1960-01-01",
            "'v'|`v`",
        ),
        ("int", "int unsigned", "1", "-1", "out of its range"),
        ("int", "year", "1999", "99", "out of its range"),
    ];
    for flavor in [Mysql9, Mariadb] {
        let pair = Pair::new(flavor, "");
        for (n, (from, to, good, ..)) in cases.iter().enumerate() {
            pair.target
                .sql(&format!("CREATE TABLE t{n} (id int PRIMARY KEY, v {to})"));
            pair.source.sql(&format!(
                "CREATE TABLE t{n} (id int PRIMARY KEY, v {from});
                 INSERT INTO t{n} SELECT generate_series(1, 150), '{good}'"
            ));
        }
        pair.sync();
        for (n, (_, to, good, bad, why)) in cases.iter().enumerate() {
            pair.assert_same(&format!("SELECT * FROM t{n}"));
            pair.source.sql(&format!(
                "INSERT INTO t{n} SELECT generate_series(151, 300), '{bad}'"
            ));
            let log = pair.run.finish().expect_code(1).stderr;
            assert!(
                why.split('|').any(|why| log.contains(why)) && !log.contains("secret"),
                "{to}: {log}"
            );
            let rows = pair
                .target
                .text(&format!("SELECT count(*), min(v), max(v) FROM t{n}"));
            assert_eq!(rows, format!("150|{good}|{good}"));
            pair.target.sql(&format!(
                "ALTER TABLE t{n} MODIFY v longtext CHARSET utf8mb4"
            ));
        }
    }
}

#[test]
fn sq12_the_sources_values_win_over_the_targets_own() {
    for flavor in FLAVORS {
        let pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, n int, twice int, changed timestamp);
             INSERT INTO t SELECT i, 1, 2, '2020-01-01' FROM generate_series(0, 3) i",
        );
        pair.target.sql(
            "CREATE TABLE t (
                 id int AUTO_INCREMENT PRIMARY KEY, n int, twice int AS (2 * n) STORED,
                 changed timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)",
        );
        pair.sync();
        pair.change("UPDATE t SET n = 2, twice = 4 WHERE id > 0");
        pair.change("UPDATE t SET n = 3, twice = 6 WHERE id = 0");
        pair.assert_same("SELECT * FROM t");
        pair.source.sql("INSERT INTO t VALUES (4, 1, 2, NULL)");
        pair.stops("cannot be null");
    }
}

#[test]
fn sq12_a_trigger_or_an_engine_without_transactions_is_refused() {
    for flavor in [Mysql9, Mariadb] {
        let pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)",
        );
        pair.target
            .sql("CREATE TABLE t (id int PRIMARY KEY, n int) ENGINE=MyISAM");
        pair.stops("ENGINE=InnoDB");
        pair.target.sql(
            "ALTER TABLE t ENGINE=InnoDB; CREATE TRIGGER meddle BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 0",
        );
        pair.stops("DROP TRIGGER `meddle`");
        pair.target.sql("DROP TRIGGER meddle");
        pair.sync();
        pair.assert_same("SELECT * FROM t");
    }
}

#[test]
fn sq11_a_key_is_widened_under_the_users_foreign_key_even_after_a_failure_halfway() {
    for flavor in [Mysql9, Mariadb] {
        let tables = "CREATE TABLE p (id int PRIMARY KEY);
                      CREATE TABLE c (id int PRIMARY KEY, p int,
                          CONSTRAINT theirs FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);";
        let pair = Pair::new(flavor, tables);
        pair.target.sql(tables);
        pair.target
            .sql("ALTER TABLE c MODIFY p int DEFAULT 1 COMMENT 'kept'");
        pair.change("INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1)");
        pair.source
            .sql("ALTER TABLE p ALTER id TYPE bigint; INSERT INTO p VALUES (5000000000)");

        // A reader of `c` holds up the saved statements, and the run is killed as it waits.
        pair.target.sql("BEGIN; SELECT * FROM c");
        let mut running = pair.run.spawn();
        let waiting = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'ALTER%'";
        running.wait_until("it to alter a table", |_| {
            !pair.target.rows(waiting).is_empty()
        });
        running.kill();
        pair.target.sql("COMMIT");

        pair.sync();
        pair.assert_same("SELECT * FROM p");
        let created = pair
            .target
            .text("SHOW CREATE TABLE c")
            .replace(['\'', '`'], "");
        for part in [
            "p bigint",
            "DEFAULT 1 COMMENT kept",
            "CONSTRAINT theirs",
            "ON DELETE CASCADE",
        ] {
            assert!(created.contains(part), "{created}");
        }
    }
}

#[test]
fn merging_updates_the_rows_that_are_there_and_adds_the_rest() {
    for flavor in FLAVORS {
        let mut pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 300), 'new'",
        );
        pair.target.sql(
            "CREATE TABLE t (id int PRIMARY KEY, v text, own int);
             INSERT INTO t VALUES (0, 'old', 1), (7, 'old', 1), (8, 'new', 1)",
        );
        pair.run = pair.run.set("existing.rows", "merge");
        pair.sync();
        let rows = pair
            .target
            .lines("SELECT v, count(*), sum(own) FROM t GROUP BY v ORDER BY v");
        assert_eq!(rows, ["new|300|2", "old|1|1"]);
    }
}
