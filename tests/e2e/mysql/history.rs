//! Each change is read with the columns of its own time, and DDL never leaves a sink wrong.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql8, Mysql9};
use rowtide_kit::{Broker, MysqlDatabase};

use super::sinks::Sinks;
use super::*;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 10, 100)";

/// After these migrations the log's oldest rows fit none of today's columns.
fn waits_in_the_log(db: MysqlDatabase) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int, e enum('x', 'y')); INSERT INTO t VALUES (1, 1, 'x')");
    let sinks = Sinks::copied(db);
    sinks.follow(
        "INSERT INTO t VALUES (2, -2, 'y');
         ALTER TABLE t ADD c int AFTER id; INSERT INTO t VALUES (3, 30, 3, 'x');
         ALTER TABLE t MODIFY e enum('z', 'y', 'x'); INSERT INTO t VALUES (4, 40, 4, 'z');
         ALTER TABLE t MODIFY n int AFTER id; INSERT INTO t VALUES (5, 5, 50, 'x');
         ALTER TABLE t CHANGE c d int unsigned, DROP n; INSERT INTO t VALUES (6, 4294967295, 'y')",
        &["t"],
    );
    assert_eq!(
        changes(sinks.db(), "t"),
        [
            r#"c {"id":2,"n":-2,"e":"y"}"#,
            r#"c {"id":3,"c":30,"n":3,"e":"x"}"#,
            r#"c {"id":4,"c":40,"n":4,"e":"z"}"#,
            r#"c {"id":5,"n":5,"c":50,"e":"x"}"#,
            r#"c {"id":6,"d":4294967295,"e":"y"}"#,
        ]
    );
}

#[test]
fn my1_changes_that_wait_in_the_log_keep_the_columns_of_their_time() {
    for flavor in flavors() {
        waits_in_the_log(MysqlDatabase::source(flavor));
    }
}

#[test]
fn my1_full_metadata_gives_the_same_events_and_exposes_an_unlogged_swap_of_columns() {
    for flavor in [Mysql9, Mariadb] {
        let options = server(flavor).setting("binlog-row-metadata", "FULL");
        let (server, db) = alone(options, TABLE);
        waits_in_the_log(MysqlDatabase::source_at(&server.url()));

        let sinks = Sinks::copied(db);
        sinks.follow(
            "SET sql_log_bin = 0; ALTER TABLE t MODIFY b int AFTER id; SET sql_log_bin = 1;
             INSERT INTO t (id, a, b) VALUES (2, 20, 200)",
            &["t"],
        );
        assert_no_value_strays(sinks.db());
    }
}

/// In every event `a` is ten times the key, and `b` a hundred times.
#[track_caller]
fn assert_no_value_strays(db: &MysqlDatabase) {
    for event in topic(db, "t").events() {
        if let Some(id) = event.after()["id"].as_i64() {
            let row = event.after();
            assert!(row["a"] == id * 10 && row["b"] == id * 100, "{row}");
        }
    }
}

#[test]
fn ddl_that_is_not_logged_has_the_table_copied_again_and_gives_no_wrong_value() {
    let unlogged = |ddl| format!("SET sql_log_bin = 0; {ddl}; SET sql_log_bin = 1");
    for flavor in [Mysql8, Mariadb] {
        let sinks = Sinks::copied(database(flavor, TABLE));
        sinks.sql("INSERT INTO t VALUES (2, 20, 200)");
        sinks.sql(&unlogged("ALTER TABLE t ADD c int DEFAULT 7 AFTER id"));
        sinks.sql(&unlogged("CREATE TABLE u (id int PRIMARY KEY)"));
        sinks.follow(
            "INSERT INTO t VALUES (3, 8, 30, 300); DELETE FROM t WHERE id = 1; INSERT INTO u VALUES (1)",
            &["t", "u"],
        );

        let mut running = sinks.spawn();
        sinks.sql("INSERT INTO t VALUES (4, 9, 40, 400)");
        sinks.await_equal(&mut running, &["t"]);
        sinks.sql(&unlogged("ALTER TABLE t DROP c"));
        sinks.sql("INSERT INTO t VALUES (5, 50, 500)");
        sinks.await_equal(&mut running, &["t"]);
        // No row follows this one, so only a look at the server's tables can find it.
        sinks.sql(&unlogged("ALTER TABLE t ADD d int DEFAULT 5"));
        sinks.await_equal(&mut running, &["t"]);
        assert_no_value_strays(sinks.db());
    }
}

#[test]
fn my11_rows_that_ddl_changes_or_removes_unlogged_are_right_afterwards() {
    const RANGES: &str = "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN MAXVALUE)";
    let cases = [
        ("truncated", "", "TRUNCATE truncated"),
        ("dropped", RANGES, "ALTER TABLE dropped DROP PARTITION low"),
        (
            "emptied",
            RANGES,
            "ALTER TABLE emptied TRUNCATE PARTITION low",
        ),
        (
            "spare",
            "",
            "DELETE FROM spare WHERE id > 1; UPDATE spare SET n = 0",
        ),
        (
            "exchanged",
            RANGES,
            "ALTER TABLE exchanged EXCHANGE PARTITION low WITH TABLE spare",
        ),
        ("constant", "", "ALTER TABLE constant ADD c int DEFAULT 7"),
        (
            "implicit",
            "",
            "ALTER TABLE implicit ADD c int NOT NULL, ADD e enum('x', 'y') NOT NULL",
        ),
        (
            "computed",
            "",
            "ALTER TABLE computed ADD c int AS (n + 1) STORED",
        ),
        ("clamped", "", "ALTER TABLE clamped MODIFY n tinyint"),
        ("cut", "", "ALTER TABLE cut MODIFY s varchar(2)"),
        (
            "filled",
            "",
            "ALTER TABLE filled MODIFY s varchar(9) NOT NULL",
        ),
    ];
    let tables = cases.map(|(table, ..)| table);
    for flavor in flavors() {
        let db = database(
            flavor,
            "CREATE TABLE rounded (id int PRIMARY KEY, d decimal(5, 2)); INSERT INTO rounded VALUES (1, 1.26)",
        );
        for (table, partitions, _) in cases {
            db.sql(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, n int, s varchar(9)) {partitions};
                 INSERT INTO {table} VALUES (1, 1000, 'long text'), (2, 2, NULL)"
            ));
        }
        let sinks = Sinks::copied(db);
        // One flavor meets the DDL as it happens, and the others in their backlog.
        let running = (flavor == Mysql9).then(|| sinks.spawn());
        sinks.sql("SET sql_mode = ''; ALTER TABLE rounded MODIFY d decimal(5, 1)");
        for (table, _, ddl) in cases {
            sinks.sql(&format!(
                "INSERT INTO {table} (id, n, s) VALUES (3, 3000, 'before'); {ddl};
                 INSERT INTO {table} (id, n, s) VALUES (4, 4, 'z')"
            ));
            if table == "spare" {
                sinks.sql("DELETE FROM spare WHERE id = 4");
            }
        }
        if let Some(mut running) = running {
            sinks.await_equal(&mut running, &tables);
        }
        sinks.sync();
        sinks.assert_equal(&tables);
        assert_eq!(sinks.ops("truncated"), "rrctc");
        mirrored(sinks.db(), "rounded");
        assert_eq!(sinks.postgres.target.text("SELECT d FROM rounded"), "1.3");
    }
}

#[test]
fn my11_ddl_that_is_undone_while_we_are_down_hides_no_change() {
    let sinks = Sinks::copied(database(Mysql9, TABLE));
    sinks.follow(
        "RENAME TABLE t TO work; DELETE FROM work; INSERT INTO work VALUES (2, 20, 200); RENAME TABLE work TO t",
        &["t"],
    );
    sinks.follow(
        "ALTER TABLE t ADD c int; UPDATE t SET c = 1; ALTER TABLE t DROP c; ALTER TABLE t ADD c int;
         INSERT INTO t VALUES (3, 30, 300, 3)",
        &["t"],
    );
    sinks.follow(
        "ALTER TABLE t ADD tmp int; UPDATE t SET tmp = id; ALTER TABLE t RENAME COLUMN tmp TO d",
        &["t"],
    );
}

#[test]
fn ddl_that_changes_no_column_of_ours_causes_neither_a_stop_nor_a_copy() {
    for flavor in flavors() {
        let (db, other) = (database(flavor, TABLE), database(flavor, TABLE));
        db.sql("CREATE TABLE unwanted (id int PRIMARY KEY)");
        let run = to_kafka("run", &db).args(["--tables", "t"]).once();
        run.succeed();
        other.sql("ALTER TABLE t ADD c int FIRST; TRUNCATE t; RENAME TABLE t TO u");
        let (name, other_name) = (db.name(), other.name());
        let statements = [
            &format!("ALTER TABLE {other_name}.u DROP a"),
            &format!("DROP DATABASE {other_name}"),
            "ALTER TABLE unwanted ADD c int DEFAULT 7; INSERT INTO unwanted VALUES (1, 1); TRUNCATE unwanted",
            "CREATE INDEX by_a ON t (a); ALTER TABLE t ADD UNIQUE (b), COMMENT 'DROP a'; DROP INDEX by_a ON t",
            "ALTER TABLE t ALTER a SET DEFAULT 5, ADD CONSTRAINT positive CHECK (a > 0)",
            "ALTER TABLE t ENGINE = InnoDB; OPTIMIZE TABLE t; ANALYZE TABLE t",
            "CREATE VIEW v AS SELECT * FROM t; DROP VIEW v",
            "CREATE TRIGGER tr BEFORE DELETE ON t FOR EACH ROW INSERT INTO unwanted VALUES (2, 2)",
            "CREATE PROCEDURE p() BEGIN ALTER TABLE t DROP a; TRUNCATE t; END",
            "CREATE TEMPORARY TABLE t (x int); ALTER TABLE t ADD y int; TRUNCATE t; DROP TABLE t",
            &format!("GRANT SHOW VIEW ON {name}.* TO {name}"),
        ];
        for (id, statement) in (2..).zip(statements) {
            db.sql(&format!(
                "{statement}; INSERT INTO t VALUES ({id}, {id}, {id})"
            ));
        }
        run.succeed();
        assert_eq!(
            mirrored(&db, "t"),
            format!("r{}", "c".repeat(statements.len()))
        );
        assert_eq!(Broker::shared().topics(name), [db.topic("t")]);
    }
}
