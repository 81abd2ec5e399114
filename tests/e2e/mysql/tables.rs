//! Which tables are captured, and under what names.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql8, Mysql9};
use rowtide_kit::{Broker, MysqlDatabase};

use super::sinks::Sinks;
use super::*;

fn create(db: &MysqlDatabase, tables: &[&str]) {
    for table in tables {
        db.sql(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1), (2)"
        ));
    }
}

#[test]
fn tables_come_move_and_go_while_the_pipeline_runs_and_while_it_is_down() {
    for (flavor, runs) in [(Mysql8, false), (Mariadb, true)] {
        let (db, other) = (MysqlDatabase::source(flavor), MysqlDatabase::source(flavor));
        create(&db, &["steady", "renamed", "dropped", "again", "leaves"]);
        create(&other, &["arrives"]);
        let sinks = Sinks::copied(db);
        let mut running = runs.then(|| sinks.spawn());
        let other = other.name();
        let steps: [(&str, &[&str]); 6] = [
            ("CREATE TABLE fresh (id int PRIMARY KEY, s text); INSERT INTO fresh VALUES (1, 'a')", &["fresh"]),
            (
                "CREATE TABLE alike LIKE fresh; INSERT INTO alike VALUES (2, 'b');
                 CREATE TABLE selected (PRIMARY KEY (id)) AS SELECT * FROM fresh",
                &["alike", "selected"],
            ),
            (
                "INSERT INTO renamed VALUES (3); RENAME TABLE renamed TO new_name; DELETE FROM new_name WHERE id = 1",
                &["new_name"],
            ),
            (
                "DROP TABLE again; CREATE TABLE again (id int PRIMARY KEY, n int); INSERT INTO again VALUES (2, 2)",
                &["again"],
            ),
            (
                &format!(
                    "RENAME TABLE {other}.arrives TO arrives, leaves TO {other}.leaves;
                     INSERT INTO arrives VALUES (3); INSERT INTO {other}.leaves VALUES (3)"
                ),
                &["arrives"],
            ),
            (
                "INSERT INTO dropped VALUES (3); DROP TABLE dropped;
                 CREATE TABLE passing (id int PRIMARY KEY); INSERT INTO passing VALUES (1); DROP TABLE passing;
                 INSERT INTO steady VALUES (3)",
                &["steady"],
            ),
        ];
        for (statements, tables) in steps {
            sinks.sql(statements);
            if let Some(running) = &mut running {
                sinks.await_equal(running, tables);
            }
        }
        drop(running);
        sinks.sync();
        steps
            .iter()
            .for_each(|(_, tables)| sinks.assert_equal(tables));
        assert_eq!(
            ["steady", "dropped", "leaves"].map(|table| sinks.ops(table)),
            ["rrc", "rrc", "rr"]
        );
        assert_eq!(sinks.postgres.copy_of("dropped").len(), 3);
    }
}

#[test]
fn filters_choose_tables_now_and_later() {
    let db = MysqlDatabase::source(Mysql9);
    create(&db, &["orders", "orders_tmp", "users"]);
    db.sql("CREATE VIEW order_view AS SELECT 1");
    let run = to_kafka("run", &db).once();
    let misspelt = run.args(["--tables", "ordres"]).finish();
    misspelt.expect_code(2).expect_log("`orders`");
    let run = run.args(["--tables", "order*,!*_tmp"]);
    run.succeed();
    create(&db, &["order_lines", "order_lines_tmp"]);
    db.sql("INSERT INTO users VALUES (3); RENAME TABLE users TO order_users");
    run.succeed();
    let wanted = ["order_lines", "order_users", "orders"];
    assert_eq!(
        Broker::shared().topics(db.name()),
        wanted.map(|table| db.topic(table))
    );
    for table in wanted {
        mirrored(&db, table);
    }
}

#[test]
fn odd_names_stay_names() {
    let names = [
        "x`; DROP TABLE t; --",
        "it's \\ \"%s\" ?",
        "Ünï côdé 日本",
        "line\nbreak",
        "select",
        "a.b,c*",
        "1e5",
    ];
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    for flavor in [Mysql9, Mariadb] {
        let database = format!("{} `é'%?", rowtide_kit::unique_name());
        let db = MysqlDatabase::source_named(&MysqlDatabase::shared_server(flavor), &database);
        db.grant("LOCK TABLES");
        let each = |statements: &str| {
            String::from_iter(names.map(|name| statements.replace('$', &quoted(name))))
        };
        db.sql(&each(
            "CREATE TABLE $ ($ int PRIMARY KEY, n int); INSERT INTO $ VALUES (1, 1);",
        ));
        let pair = IntoPostgres::of(db);
        let print = crate::rowtide()
            .args(["run", &pair.url, "--name", "odd"])
            .once();
        assert_eq!(print.succeed().json_lines().len(), names.len());
        pair.sync();
        pair.follows(
            &each(
                "ALTER TABLE $ MODIFY n int AFTER $, ADD INDEX $ (n); INSERT INTO $ VALUES (2, 2);",
            ),
            &names,
        );

        let events = print.succeed().json_lines();
        assert_eq!(events.len(), names.len());
        for (event, name) in events.iter().zip(names) {
            assert_eq!(
                [&event["source"]["db"], &event["source"]["table"]],
                [&database, name]
            );
            assert_eq!(event["after"], serde_json::json!({name: 2, "n": 2}));
        }
    }
}

#[test]
fn names_match_in_any_case_exactly_where_the_server_folds_them() {
    let sinks = Sinks::of(MysqlDatabase::source(Mysql9));
    create(sinks.db(), &["t", "T"]);
    sinks.sync();
    sinks.follow(
        "ALTER TABLE T ADD c int DEFAULT 7; TRUNCATE t; INSERT INTO t VALUES (3)",
        &["t", "T"],
    );

    let (_server, db) = alone(
        server(Mariadb).setting("lower-case-table-names", "1"),
        "DO 0",
    );
    create(&db, &["Orders"]);
    let shouted = db.name().to_uppercase();
    Sinks::copied(db).follow(
        &format!(
            "ALTER TABLE {shouted}.ORDERS ADD C int DEFAULT 7 FIRST; ALTER TABLE OrDeRs MODIFY c bigint;
             TRUNCATE ORDERS; INSERT INTO Orders VALUES (3, 3); CREATE TABLE Later LIKE ORDERS; INSERT INTO LATER VALUES (1, 1)"
        ),
        &["orders", "later"],
    );
}

#[test]
fn a_database_cannot_be_its_own_sink_but_its_neighbour_can() {
    let db = MysqlDatabase::source(Mysql9);
    create(&db, &["t"]);
    let (_proxy, by_another_way) = db.proxy();
    let exit = command("run", &db.superuser_url(), &by_another_way)
        .once()
        .finish();
    exit.expect_code(2).expect_log("the same database");

    // The sink's own writes come back in the log.
    let neighbour = MysqlDatabase::create(Mysql9);
    let run = command("run", &db.url(), &neighbour.url()).once();
    for id in 3..5 {
        db.sql(&format!("INSERT INTO t VALUES ({id})"));
        run.succeed();
        assert_eq!(table_rows(&neighbour, "t"), table_rows(&db, "t"));
    }
    let relayed = crate::rowtide()
        .args(["run", &neighbour.superuser_url()])
        .once()
        .succeed();
    assert!(
        relayed
            .json_lines()
            .iter()
            .all(|event| event["source"]["table"] == "t")
    );
    assert_eq!(relayed.json_lines().len(), 4);
}
