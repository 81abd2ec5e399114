//! `rowtide check`, and what keeps a pipeline from starting.

use rowtide_kit::servers::Flavor;
use rowtide_kit::{MysqlDatabase, Rowtide, SqliteFile, wait_until};

use super::*;

const TABLE: &str = "CREATE TABLE orders (id int PRIMARY KEY, note text)";

/// Asserts that the check fails, and that its report has each of `words`.
#[track_caller]
fn finds(check: &Rowtide, words: &[&str]) -> String {
    let report = check.finish().expect_code(1).stdout;
    for word in words {
        assert!(report.contains(word), "{word} is not in:\n{report}");
    }
    report
}

fn account(db: &MysqlDatabase) -> String {
    format!("'{}'@'%'", db.user())
}

#[test]
fn my3_my13_all_wrong_settings_are_reported_at_once() {
    for flavor in [Flavor::Mysql9, Flavor::Mariadb] {
        let options = server(flavor)
            .setting("loose-gtid-mode", "OFF")
            .setting("binlog-format", "MIXED")
            .setting("binlog-row-image", "MINIMAL")
            .setting("binlog-do-db", "another")
            .setting("binlog-expire-logs-seconds", "3600");
        let (_server, db) = alone(options, TABLE);
        let set = match flavor {
            Flavor::Mariadb => "SET GLOBAL",
            _ => "SET PERSIST",
        };
        let remedies: [&str; 3] = [
            &format!("{set} binlog_format = ROW"),
            &format!("{set} binlog_row_image = FULL"),
            &format!("add the line binlog-do-db={}", db.name()),
        ];
        let report = finds(&to_kafka("check", &db), &remedies);
        assert!(report.contains("advice: the server keeps its binlog for 3600 seconds"));
        assert_eq!(
            report.contains("advice: GTIDs are off"),
            flavor != Flavor::Mariadb
        );
        stops(&to_kafka("run", &db), &remedies);
    }
}

#[test]
fn my13_a_replica_must_log_what_it_replicates_and_not_ignore_the_database() {
    for flavor in [Flavor::Mysql8, Flavor::Mariadb] {
        let options = server(flavor).setting("log-slave-updates", "OFF");
        let (primary, db) = alone(
            options.clone().setting("binlog-ignore-db", "ignored"),
            TABLE,
        );
        to_kafka("check", &db).succeed();
        let ignored = MysqlDatabase::source_named(&primary.url(), "ignored");
        finds(
            &to_kafka("check", &ignored),
            &["take out the line binlog-ignore-db=ignored"],
        );

        let port = primary.port();
        let (_replica, db) = alone(options.setting("server-id", "2"), TABLE);
        db.sql(&format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root'; START SLAVE"
        ));
        let is_following = || db.lines("SHOW SLAVE STATUS")[0].contains("Waiting for");
        wait_until("the replica", is_following);
        stops(
            &to_kafka("run", &db),
            &["this server is a replica", "_updates=ON"],
        );
    }
}

#[test]
fn my13_a_filter_that_comes_with_a_restart_stops_a_running_pipeline() {
    let (mut server, db) = alone(server(Flavor::Mariadb), TABLE);
    let mut running = to_kafka("run", &db).spawn();
    running.wait_for_log("streaming");
    server.restart_with("binlog-ignore-db", db.name()).unwrap();
    running
        .wait()
        .expect_code(1)
        .expect_log("binlog-ignore-db keeps");
}

#[test]
fn a_copy_alone_needs_neither_a_binlog_nor_the_right_to_read_one() {
    let options = rowtide_kit::servers::Mysql::options()
        .flavor(Flavor::Mariadb)
        .small();
    let (_server, db) = alone(options, TABLE);
    db.sql(&format!(
        "REVOKE REPLICATION SLAVE, BINLOG MONITOR ON *.* FROM {}",
        account(&db)
    ));
    let file = SqliteFile::create();
    let check = command("check", &db.url(), &file.url());
    finds(
        &check,
        &[
            "log_bin is OFF",
            "add log-bin",
            "GRANT REPLICATION SLAVE, BINLOG MONITOR",
        ],
    );
    check.set("snapshot.mode", "initial_only").succeed();
}

#[test]
fn missing_grants_are_named_and_those_of_a_role_count() {
    for flavor in flavors() {
        let db = database(
            flavor,
            &format!("{TABLE}; CREATE TABLE log (line text) ENGINE=MyISAM"),
        );
        let (account, name, check) = (account(&db), db.name(), to_kafka("check", &db));
        db.sql(&format!(
            "REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account};
             GRANT SELECT (id) ON orders TO {account}; GRANT SELECT ON log TO {account}"
        ));
        let lock = format!("GRANT LOCK TABLES ON `{name}`.* TO {account};");
        let select = format!("GRANT SELECT ON `{name}`.* TO {account};");
        let words = [
            "all of orders;",
            &select,
            "the engine of log",
            &lock,
            "GRANT REPLICATION SLAVE, ",
        ];
        finds(&check, &words);

        let (role, to) = (
            format!("{name}_role"),
            if flavor == Flavor::Mariadb {
                "FOR"
            } else {
                "TO"
            },
        );
        db.sql(&format!(
            "CREATE ROLE {role}; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {role};
             GRANT SELECT, LOCK TABLES ON {name}.* TO {role};
             GRANT {role} TO {account}; SET DEFAULT ROLE {role} {to} {account}"
        ));
        let report = check.finish();
        db.sql(&format!("DROP ROLE {role}"));
        assert!(!report.expect_code(0).stdout.contains("GRANT"));
    }
}

#[test]
fn my2_an_unlogged_cascade_blocks_only_where_its_changes_would_be_lost() {
    const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE plain (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id));
        CREATE TABLE child (id int PRIMARY KEY,
          CONSTRAINT follows FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)";
    let words = ["foreign key follows", "unlogged.cascades=accept"];
    to_kafka("check", &database(Flavor::Mysql9, TABLES)).succeed();
    for flavor in [Flavor::Mysql8, Flavor::Mariadb] {
        let (db, file) = (database(flavor, TABLES), SqliteFile::create());
        let check = to_kafka("check", &db);
        assert!(!finds(&check, &words).contains("plain"));
        stops(&to_kafka("run", &db), &words);
        check.set("unlogged.cascades", "accept").succeed();
        check.args(["--tables", "parent,plain"]).succeed();
        command("check", &db.url(), &file.url()).succeed();

        let other = database(flavor, "DO 0");
        other.sql(&format!(
            "CREATE TABLE child (id int PRIMARY KEY,
               CONSTRAINT follows FOREIGN KEY (id) REFERENCES {}.parent (id) ON UPDATE CASCADE)",
            db.name()
        ));
        finds(&command("check", &other.url(), &file.url()), &words);
    }
}

#[test]
fn a_misspelt_table_is_named_with_the_nearest() {
    let db = database(Flavor::Mysql9, TABLE);
    let words = "`ordrs` matches no table\nhelp: the nearest is `orders`";
    finds(
        &to_kafka("check", &db).args(["--tables", "ordrs"]),
        &[words],
    );
    let run = to_kafka("run", &db).args(["--tables", "ordrs"]).once();
    run.finish()
        .expect_code(2)
        .expect_log("`ordrs` matches no table");
}

#[test]
fn a_flag_can_become_a_boolean_only_if_it_holds_nothing_else() {
    let pair = IntoPostgres::of(database(
        Flavor::Mariadb,
        "CREATE TABLE t (paid tinyint(1), stars tinyint(1)); INSERT INTO t VALUES (1, 5), (NULL, 4), (0, 0)",
    ));
    let advice = pair.command("check").succeed().stdout;
    assert!(
        advice.contains("--set column.map.t.paid=boolean") && !advice.contains("stars"),
        "{advice}"
    );
    let check = pair.command("check").set("column.map.*", "boolean");
    finds(
        &check,
        &["in 2 rows", "column stars", "--set column.map.t.stars=none"],
    );
    check.set("column.map.t.stars", "none").succeed();
}
