//! The stream goes on exactly where it was, or stops if the log no longer has that place.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql9};
use rowtide_kit::{MysqlDatabase, MysqlSession, wait_until};

use super::sinks::Sinks;
use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

/// Removes all files but the last. One that a dump still has open stays until that ends.
fn purge(db: &MysqlDatabase) {
    wait_until("the server to purge its log", || {
        let files = db.rows("SHOW BINARY LOGS");
        let last = files[files.len() - 1][0].as_ref().unwrap();
        db.sql(&format!("PURGE BINARY LOGS TO '{last}'"));
        files.len() == 1
    });
}

fn inserts(ids: std::ops::Range<u32>) -> String {
    ids.map(|id| format!("INSERT INTO t VALUES ({id});"))
        .collect()
}

#[test]
fn my8_a_purge_stops_the_pipeline_only_if_it_takes_changes_that_were_not_read() {
    for flavor in flavors() {
        let (_server, db) = alone(server(flavor), TABLE);
        let sinks = Sinks::copied(db);
        sinks.follow(
            "INSERT INTO t VALUES (3); FLUSH BINARY LOGS; FLUSH BINARY LOGS",
            &["t"],
        );
        purge(sinks.db());
        sinks.follow("INSERT INTO t VALUES (4)", &["t"]);

        sinks.sql("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD c int; FLUSH BINARY LOGS");
        purge(sinks.db());
        sinks.sql("INSERT INTO t VALUES (5, 5)");
        sinks.stop_until_recopied(&["log"]);
        assert_eq!(sinks.ops("t"), "rrcctrrrrc");
    }
}

/// The new log has the old one's name and GTIDs, and a transaction starts at the stored offset.
#[test]
fn my8_a_log_that_was_reset_and_has_grown_again_is_not_taken_for_the_old_one() {
    for flavor in flavors() {
        let reset = match flavor {
            Mysql9 => "RESET BINARY LOGS AND GTIDS",
            _ => "RESET MASTER",
        };
        let (_server, db) = alone(server(flavor), TABLE);
        db.sql(&format!("{reset}; {}", inserts(10..13)));
        let sinks = Sinks::copied(db);
        // A file notes its birth in whole seconds.
        sinks.sql("DO SLEEP(1)");
        wait_until("the dumps to end", || sinks.db().try_sql(reset).is_ok());
        sinks.sql(&inserts(20..30));
        sinks.stop_until_recopied(&["log"]);
        assert!(sinks.ops("t").starts_with("rrrrrt"));
    }
}

#[test]
fn my8_another_server_at_the_same_address_stops_the_pipeline() {
    for flavor in flavors() {
        let (_first, db) = alone(server(flavor), TABLE);
        let mut sinks = Sinks::of(db);
        let proxy = sinks.proxy();
        sinks.sync();

        // MariaDB has no UUID, so only the age of its files tells the two apart.
        sinks.sql("DO SLEEP(1)");
        let second = server(flavor).start().unwrap();
        let (name, password) = (sinks.db().name(), sinks.db().password());
        MysqlSession::connect(&second.url()).sql(&format!(
            "CREATE DATABASE {name}; USE {name}; CREATE USER {name} IDENTIFIED BY '{password}';
             GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name};
             CREATE TABLE t (id int PRIMARY KEY); {}",
            inserts(10..30)
        ));
        sinks.postgres.source.move_to(second.port());
        proxy.redirect(second.port());
        sinks.stop_until_recopied(&[]);
        assert!(sinks.ops("t").starts_with("rrt"));
    }
}

#[test]
fn the_stream_outlasts_rotations_a_restart_and_a_crash_of_the_server() {
    for flavor in [Mysql9, Mariadb] {
        let options = server(flavor).setting("max-binlog-size", "4096");
        let (mut server, db) = alone(options, TABLE);
        let sinks = Sinks::of(db);
        let mut running = sinks.spawn();
        sinks.await_equal(&mut running, &["t"]);
        sinks.sql(&inserts(10..60));
        assert!(sinks.db().lines("SHOW BINARY LOGS").len() > 2);

        server.restart().unwrap();
        sinks.sql(&inserts(60..70));
        sinks.await_equal(&mut running, &["t"]);
        // The file then ends with neither a rotation nor a note of the shutdown.
        server.kill();
        server.start().unwrap();
        sinks.sql(&inserts(70..80));
        sinks.await_equal(&mut running, &["t"]);
        assert_eq!(sinks.ops("t"), format!("rr{}", "c".repeat(70)));
    }
}

#[test]
fn a_silent_connection_is_given_up_and_the_stream_resumes() {
    let db = database(Mariadb, TABLE);
    let (proxy, url) = db.proxy();
    let run = command("run", &url, &rowtide_kit::Broker::shared().url());
    let (_probe, mut running) = streaming(&run.set("database.timeout.ms", 2000));
    proxy.half_open();
    db.sql(&inserts(3..5));
    assert_eq!(await_mirrored(&mut running, &db, "t"), "rrcc");
}
