//! Sessions and servers that log something other than whole, plain rows.

use rowtide_kit::MysqlDatabase;
use rowtide_kit::servers::Flavor::{Mariadb, Mysql9};

use super::sinks::Sinks;
use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 7, note text);
                     INSERT INTO t VALUES (1, 1, 'one'), (2, 2, 'two'), (3, 3, 'three')";

#[test]
fn my3_a_server_that_logs_statements_is_refused_at_the_start() {
    for (flavor, format) in [(Mariadb, "MIXED"), (Mysql9, "STATEMENT")] {
        let (_server, db) = alone(server(flavor).setting("binlog-format", format), TABLE);
        stops(&to_kafka("run", &db), &["binlog_format", "ROW"]);
        db.sql("SET GLOBAL binlog_format = ROW");
        sync(&db);
        assert_eq!(mirrored(&db, "t"), "rrr");
    }
}

#[test]
fn my3_a_write_that_is_logged_as_text_stops_the_pipeline_if_it_concerns_it() {
    for (flavor, format) in [(Mysql9, "STATEMENT"), (Mariadb, "MIXED")] {
        let (server, db) = alone(server(flavor), TABLE);
        let other = MysqlDatabase::source_at(&server.url());
        let sinks = Sinks::copied(db);
        other.sql(&format!("SET binlog_format = {format}; {TABLE}"));
        sinks.follow("INSERT INTO t (id) VALUES (4)", &["t"]);

        // From a session that is in another database.
        other.sql(&format!(
            "UPDATE {}.t SET note = 'secret'",
            sinks.db().name()
        ));
        sinks.sql("INSERT INTO t (id) VALUES (5)");
        sinks.stop_until_recopied(&["binlog_format"]);
        let ops = sinks.ops("t");
        assert!(ops.starts_with("rrrct"), "{ops}");
    }
}

#[test]
fn my4_a_column_that_the_log_leaves_out_never_becomes_null() {
    for flavor in flavors() {
        let sinks = Sinks::copied(database(flavor, TABLE));
        let [_, patched] = sinks.follow(
            "SET binlog_row_image = MINIMAL; UPDATE t SET n = 10 WHERE id = 1; DELETE FROM t WHERE id = 2;
             SET binlog_row_image = NOBLOB; UPDATE t SET n = 30 WHERE id = 3",
            &["t"],
        );
        assert!(!patched.stderr.contains("again"), "{}", patched.stderr);
        // No row in the sink has the default of `n`, or the other values under the new key.
        sinks.follow(
            "SET binlog_row_image = MINIMAL; INSERT INTO t (id, note) VALUES (4, 'four');
             UPDATE t SET id = 5 WHERE id = 1",
            &["t"],
        );
        for event in topic(sinks.db(), "t").events() {
            let row = event.after();
            assert!(
                row.is_null() || !(row["n"].is_null() || row["note"].is_null()),
                "{row}"
            );
        }
    }
}

#[test]
fn my4_an_insert_of_nothing_but_defaults_is_not_lost() {
    let table = "CREATE TABLE t (id int PRIMARY KEY DEFAULT 1); CREATE TABLE u (n int DEFAULT 2)";
    for flavor in flavors() {
        Sinks::copied(database(flavor, table)).follow(
            "SET binlog_row_image = MINIMAL; INSERT INTO t () VALUES (); INSERT INTO u () VALUES ()",
            &["t", "u"],
        );
    }
}

#[test]
fn my6_compressed_transactions_and_statements_are_decoded() {
    for flavor in flavors() {
        let (_server, db) = match flavor {
            Mariadb => {
                let options = server(flavor).setting("log-bin-compress", "1");
                let (server, db) = alone(options.setting("log-bin-compress-min-len", "10"), TABLE);
                (Some(server), db)
            }
            _ => (
                None,
                database(
                    flavor,
                    &format!("{TABLE}; SET binlog_transaction_compression = 1"),
                ),
            ),
        };
        let sinks = Sinks::copied(db);
        sinks.follow(
            &format!(
                "BEGIN; INSERT INTO t SELECT n + 3, n, REPEAT('long ', 100) FROM {}; COMMIT;
                 ALTER TABLE t MODIFY note mediumtext COMMENT 'a statement that is worth compressing';
                 BEGIN; UPDATE t SET note = REPEAT('x', 100000) WHERE id = 1; DELETE FROM t WHERE id = 4; COMMIT",
                numbers(500)
            ),
            &["t"],
        );
        assert_eq!(sinks.ops("t"), format!("rrr{}ud-", "c".repeat(500)));
    }
}

/// A MyISAM write cannot be undone, so one that overflows the log's cache is noted as lost.
#[test]
fn my6_an_incident_stops_the_pipeline() {
    for flavor in [Mysql9, Mariadb] {
        let options = server(flavor)
            .setting("binlog-stmt-cache-size", "4096")
            .setting("max-binlog-stmt-cache-size", "4096");
        let (_server, db) = alone(
            options,
            "CREATE TABLE t (id int PRIMARY KEY, note text) ENGINE = MyISAM",
        );
        db.sql("INSERT INTO t VALUES (0, '')");
        db.grant("LOCK TABLES");
        let sinks = Sinks::copied(db);
        let overflow = format!(
            "INSERT INTO t SELECT n, REPEAT('secret', 100) FROM {}",
            numbers(99)
        );
        let error = sinks.db().try_sql(&overflow).unwrap_err();
        assert!(error.contains("max_binlog_stmt_cache_size"), "{error}");
        sinks.stop_until_recopied(&["incident"]);
    }
}
