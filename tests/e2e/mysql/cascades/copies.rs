//! Cascades whose rows the sink cannot tell, and cascades during a copy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowtide_kit::MysqlDatabase;

use super::*;

const CHAIN: &str = "
    CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
    CREATE TABLE c (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);";

fn chain(rows: usize) -> String {
    format!(
        "{CHAIN} INSERT INTO a SELECT n FROM {};
         INSERT INTO b SELECT id, id FROM a; INSERT INTO c SELECT {rows} + 1 - id, id FROM b",
        numbers(rows)
    )
}

/// Does `work` while one parent after the other is deleted, and another takes its place.
fn under_deletes<T>(source: &MysqlDatabase, work: impl FnOnce() -> T) -> T {
    let (is_done, mut session) = (&AtomicBool::new(false), source.session());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for id in (1_000_000..).take_while(|_| !is_done.load(Relaxed)) {
                session.sql(&format!(
                    "BEGIN; DELETE FROM a ORDER BY id LIMIT 1; INSERT INTO a VALUES ({id});
                     INSERT INTO b VALUES ({id}, {id}); INSERT INTO c VALUES ({id}, {id}); COMMIT"
                ));
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let _ending = Ending(is_done);
        work()
    })
}

#[test]
fn my2_a_child_follows_a_parent_that_is_not_captured() {
    let targets = [
        Target::postgres().set("tables", "b,c"),
        Target::sqlite().set("tables", "b"),
    ];
    let source = copied(Flavor::Mysql8, &chain(3), &targets);
    source.sql("DELETE FROM a WHERE id = 2");
    targets[0].follows(&source, &["b", "c"]);
    targets[1].follows(&source, &["b"]);
}

#[test]
fn my2_a_parent_that_the_user_may_not_read_stops_the_pipeline() {
    for (flavor, hidden, shown) in [(Flavor::Mysql8, "b", "a"), (Flavor::Mariadb, "a", "b")] {
        let (source, target) = (
            database(flavor, &chain(3)),
            Target::sqlite().set("tables", "c"),
        );
        let user = source.user();
        source.sql(&format!(
            "REVOKE SELECT ON * FROM {user}; GRANT SELECT ON c TO {user}; GRANT SELECT ON {shown} TO {user}"
        ));
        stops(
            &target.command("run", &source),
            &[&format!("along with {hidden}"), "GRANT SELECT"],
        );
        source.grant("SELECT");
        target.follows(&source, &["c"]);
    }
}

#[test]
fn my2_children_are_copied_again_when_the_server_begins_to_log_cascades() {
    let options = server(Flavor::Mysql9).setting("innodb-native-foreign-keys", "ON");
    let (mut server, source) = alone(options, &chain(3));
    let target = Target::sqlite();
    target.sync(&source);
    source.sql("DELETE FROM a WHERE id = 2");
    server
        .restart_with("innodb-native-foreign-keys", "OFF")
        .unwrap();
    target.sync(&source).expect_log("how it logs cascades");
    target.assert_equal(&source, &["a", "b", "c"]);
}

#[test]
fn my2_a_table_behind_one_that_is_not_captured_is_copied_again_but_not_for_ever() {
    let targets = [
        Target::sqlite().set("tables", "c"),
        Target::sqlite().set("tables", "a,c").history(),
    ];
    let source = copied(Flavor::Mariadb, &chain(5), &targets);
    source.sql("DELETE FROM b WHERE id = 1");
    targets[0].follows(&source, &["c"]);
    source.sql("DELETE FROM a WHERE id = 2");
    for target in &targets {
        target.sync(&source).expect_log("by way of b");
        target.assert_equal(&source, &["c"]);
    }
    source.grant("LOCK TABLES");
    let exit = under_deletes(&source, || targets[0].command("run", &source).finish());
    exit.expect_code(1).expect_log("add b to --tables");
}

#[test]
fn my2_a_masked_or_excluded_column_has_its_table_and_those_behind_it_copied_again() {
    let excluding = Target::sqlite().set("column.exclude.list", "b.a");
    let masking = (Target::postgres().history().set("transforms", "m"))
        .set(
            "transforms.m.type",
            "org.apache.kafka.connect.transforms.MaskField$Value",
        )
        .set("transforms.m.fields", "b.a")
        .set("transforms.m.replacement", "2");
    let targets = [excluding, masking];
    let source = copied(Flavor::Mysql8, &chain(3), &targets);
    source.sql("DELETE FROM a WHERE id = 2");
    for target in &targets {
        target.sync(&source).expect_log("is masked or left out");
        assert_eq!(ids(target.rows("b")), [1, 3]);
        target.assert_equal(&source, &["c"]);
    }
}

#[test]
fn my2_a_child_that_spells_its_parent_otherwise_goes_too() {
    let schema = "
        ALTER DATABASE COLLATE utf8mb4_general_ci;
        CREATE TABLE tags (name varchar(20) PRIMARY KEY);
        CREATE TABLE uses (id int PRIMARY KEY, tag varchar(20),
            FOREIGN KEY (tag) REFERENCES tags (name) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE codes (name varchar(20) COLLATE utf8mb4_bin PRIMARY KEY);
        CREATE TABLE coded (id int PRIMARY KEY, code varchar(20) COLLATE utf8mb4_bin,
            FOREIGN KEY (code) REFERENCES codes (name) ON DELETE CASCADE);
        INSERT INTO tags VALUES ('abc'), ('def'), ('ghi'), ('Mixed'), ('café'), ('日本'), ('中国');
        INSERT INTO uses VALUES (1, 'abc'), (2, 'def'), (3, 'ghi'), (4, 'Mixed'), (5, 'café'), (6, '日本'), (7, '中国');
        INSERT INTO codes VALUES ('x'), ('X'); INSERT INTO coded VALUES (1, 'x'), (2, 'X'), (3, 'x ')";
    for flavor in unlogged() {
        let targets = [
            Target::postgres(),
            Target::mysql(flavor),
            Target::sqlite().history(),
        ];
        let source = copied(flavor, schema, &targets);
        source.sql(
            "DELETE FROM tags WHERE name = 'ghi'; INSERT INTO uses VALUES (8, '中国');
             DELETE FROM tags WHERE name = '日本'; INSERT INTO uses VALUES (9, 'ABC '), (10, 'mixed');
             UPDATE tags SET name = 'MIXED' WHERE name = 'mixed'; INSERT INTO uses VALUES (11, 'Abc');
             DELETE FROM tags WHERE name = 'abc'; DELETE FROM codes WHERE name = 'x'",
        );
        targets
            .iter()
            .for_each(|it| it.follows(&source, &["uses", "coded"]));
        // Beyond ASCII, only the source knows.
        source.sql(
            "BEGIN; DELETE FROM tags WHERE name = 'def'; INSERT INTO uses VALUES (12, 'CAFE');
             UPDATE tags SET name = 'tea' WHERE name = 'café'; INSERT INTO tags VALUES ('CAFE'); COMMIT",
        );
        for target in &targets {
            target.sync(&source).expect_log("otherwise than its parent");
            target.assert_equal(&source, &["tags", "uses"]);
        }
    }
}

#[test]
fn my2_a_column_that_is_computed_from_the_key_changes_with_it() {
    let schema = "
        CREATE TABLE a (id int PRIMARY KEY);
        CREATE TABLE b (id int PRIMARY KEY, a int, twice int AS (2 * a), FOREIGN KEY (a) REFERENCES a (id) ON DELETE SET NULL);
        CREATE TABLE c (id int PRIMARY KEY, a int, twice int AS (2 * id), FOREIGN KEY (a) REFERENCES a (id) ON DELETE SET NULL);
        INSERT INTO a VALUES (1), (2); INSERT INTO b (id, a) VALUES (1, 1); INSERT INTO c (id, a) VALUES (1, 2)";
    let targets = [Target::sqlite().history(), Target::mysql(Flavor::Mysql8)];
    let source = copied(Flavor::Mysql8, schema, &targets);
    source.sql("DELETE FROM a WHERE id = 2");
    targets[0].follows(&source, &["c"]);
    source.sql("DELETE FROM a WHERE id = 1");
    targets[0]
        .sync(&source)
        .expect_log("computed column twice anew");
    targets[0].assert_equal(&source, &["b"]);
    targets[1].follows(&source, &["b", "c"]);
}

#[test]
fn my2_a_copy_that_is_killed_or_repeated_among_cascades_ends_and_is_right() {
    for (flavor, target) in [
        (Flavor::Mysql8, Target::sqlite().history()),
        (Flavor::Mariadb, Target::postgres()),
    ] {
        let source = database(flavor, &chain(2000));
        source.grant("LOCK TABLES");
        let target = target.set("snapshot.part.bytes", "4096");
        let run = target.command("run", &source);
        under_deletes(&source, || {
            let mut running = run.spawn();
            running.wait_until("some rows", |_| target.has_rows("c"));
            running.kill();
            target.sync(&source);
            for table in ["c", "b"] {
                let recopy = target.command("recopy", &source).args(["--tables", table]);
                let log = recopy.succeed().stderr;
                assert!(log.matches("again, because").count() <= 2, "{log}");
            }
        });
        target.sync(&source);
        target.assert_equal(&source, &["a", "b", "c"]);
    }
}
