//! Online migrations, as the statements that the tools send. The tools themselves do not run here.

use rowtide_kit::servers::Flavor::{self, Mariadb, Mysql8, Mysql9};
use rowtide_kit::{Broker, Rowtide};
use serde_json::{Value, json};

use super::sinks::Sinks;
use super::*;

const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, ssn varchar(20), note varchar(20));
                     INSERT INTO users VALUES (1, 'secret', 'open'), (2, 'secret', 'open')";

/// Each migration renames `ssn` to `tax_id` and adds `c`, while the application writes.
const GH_OST: [&str; 4] = [
    "DROP /* gh-ost */ TABLE IF EXISTS `_users_ghc`;
     CREATE /* gh-ost */ TABLE `_users_ghc` (id bigint unsigned AUTO_INCREMENT,
         last_update timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
         hint varchar(64) CHARSET ascii NOT NULL, value varchar(4096) CHARSET ascii NOT NULL,
         PRIMARY KEY (id), UNIQUE KEY hint_uidx (hint)) AUTO_INCREMENT = 256;
     CREATE /* gh-ost */ TABLE `_users_gho` LIKE `users`;
     ALTER /* gh-ost */ TABLE `_users_gho` CHANGE ssn tax_id varchar(20), ADD c int DEFAULT 7 AFTER id;
     INSERT /* gh-ost */ INTO `_users_ghc` (id, hint, value) VALUES (2, 'state', 'GhostTableMigrated')",
    "INSERT /* gh-ost */ IGNORE INTO `_users_gho` (id, tax_id, note)
         (SELECT id, ssn, note FROM `users` FORCE INDEX (`PRIMARY`) WHERE id <= 2 LOCK IN SHARE MODE);
     INSERT INTO users VALUES (3, 'secret', 'open'); DELETE FROM users WHERE id = 1;
     REPLACE /* gh-ost */ INTO `_users_gho` (id, tax_id, note) VALUES (3, 'secret', 'open');
     DELETE /* gh-ost */ FROM `_users_gho` WHERE id = 1",
    "CREATE /* gh-ost */ TABLE `_users_del` (id int AUTO_INCREMENT PRIMARY KEY) ENGINE = InnoDB COMMENT = 'ghost-cut-over-sentry';
     LOCK /* gh-ost */ TABLES `users` WRITE, `_users_del` WRITE;
     DROP /* gh-ost */ TABLE IF EXISTS `_users_del`; UNLOCK TABLES;
     RENAME /* gh-ost */ TABLE `users` TO `_users_del`, `_users_gho` TO `users`",
    "DROP /* gh-ost */ TABLE IF EXISTS `_users_ghc`; DROP /* gh-ost */ TABLE IF EXISTS `_users_del`",
];

const PT_ONLINE_SCHEMA_CHANGE: [&str; 4] = [
    "CREATE TABLE `_users_new` (`id` int NOT NULL, `ssn` varchar(20) DEFAULT NULL,
         `note` varchar(20) DEFAULT NULL, PRIMARY KEY (`id`)) ENGINE = InnoDB;
     ALTER TABLE `_users_new` CHANGE ssn tax_id varchar(20), ADD c int DEFAULT 7 AFTER id;
     CREATE TRIGGER `pt_osc_users_del` AFTER DELETE ON `users` FOR EACH ROW
         DELETE IGNORE FROM `_users_new` WHERE `_users_new`.`id` <=> OLD.`id`;
     CREATE TRIGGER `pt_osc_users_ins` AFTER INSERT ON `users` FOR EACH ROW
         REPLACE INTO `_users_new` (`id`, `tax_id`, `note`) VALUES (NEW.`id`, NEW.`ssn`, NEW.`note`)",
    "INSERT LOW_PRIORITY IGNORE INTO `_users_new` (`id`, `tax_id`, `note`)
         SELECT `id`, `ssn`, `note` FROM `users` LOCK IN SHARE MODE /*pt-online-schema-change 1 copy table*/;
     INSERT INTO users VALUES (3, 'secret', 'open'); DELETE FROM users WHERE id = 1",
    "ANALYZE TABLE `_users_new`; RENAME TABLE `users` TO `_users_old`, `_users_new` TO `users`",
    "DROP TABLE IF EXISTS `_users_old`;
     DROP TRIGGER IF EXISTS `pt_osc_users_del`; DROP TRIGGER IF EXISTS `pt_osc_users_ins`",
];

const AFTERWARDS: &str = "INSERT INTO users VALUES (4, 8, 'secret', 'open')";

/// The mask and the filter both name the column as it was called at first.
fn hiding([kafka, postgres]: [Rowtide; 2], column: &str) -> [Rowtide; 2] {
    let masked = kafka
        .set("transforms", "pii")
        .set("transforms.pii.type", "MaskField")
        .set("transforms.pii.fields", column);
    [masked, postgres.set("column.exclude.list", column)]
}

#[track_caller]
fn sync_all(runs: &[Rowtide; 2]) {
    for running in runs.each_ref().map(|run| run.once().spawn()) {
        running.wait().expect_code(0);
    }
}

#[track_caller]
fn assert_hidden_and_right(sinks: &Sinks) {
    let db = sinks.db();
    let expected = db.json("SELECT id, c, note FROM users");
    assert_eq!(sinks.postgres.copy_of("users").len(), expected.len());
    assert_eq!(
        sinks.postgres.target.json("SELECT id, c, note FROM users"),
        expected
    );
    let shown = |row: &Value| json!({"id": row["id"], "c": row["c"], "note": row["note"]});
    let rows = topic(db, "users").rows();
    assert_eq!(Vec::from_iter(rows.iter().map(shown)), expected);

    for name in Broker::shared().topics(db.name()) {
        for event in Broker::shared().topic(&name).events() {
            assert!(
                !event.value.to_string().contains("secret"),
                "{name}: {}",
                event.value
            );
        }
    }
    for table in sinks.postgres.tables() {
        let rows = Value::from(sinks.postgres.copy_of(&table)).to_string();
        assert!(!rows.contains("secret"), "{table}: {rows}");
    }
}

/// The pipelines see each step by itself, or all of them in their backlog.
fn follows(flavor: Flavor, steps: [&str; 4], step_by_step: bool) {
    let sinks = Sinks::of(database(flavor, USERS));
    let runs = hiding(sinks.commands("run"), "users.ssn");
    sync_all(&runs);
    for step in steps {
        sinks.sql(step);
        if step_by_step {
            sync_all(&runs);
        }
    }
    sinks.sql(AFTERWARDS);
    sync_all(&runs);

    assert_hidden_and_right(&sinks);
    let db = sinks.db();
    assert_eq!(Broker::shared().topics(db.name()), [db.topic("users")]);
    assert_eq!(sinks.postgres.tables(), ["users"]);
    // Only gh-ost is sure to keep every row, so that readers need never find the table empty.
    let ops = sinks.ops("users");
    assert!(ops.starts_with("rrcd-"), "{ops}");
    assert_eq!(ops.contains('t'), steps != GH_OST, "{ops}");
}

#[test]
fn my12_follows_gh_ost_and_keeps_its_tables_and_the_masked_column_out() {
    follows(Mysql9, GH_OST, true);
    follows(Mariadb, GH_OST, false);
}

#[test]
fn my12_follows_pt_online_schema_change_and_keeps_its_tables_and_the_masked_column_out() {
    follows(Mariadb, PT_ONLINE_SCHEMA_CHANGE, true);
    follows(Mysql8, PT_ONLINE_SCHEMA_CHANGE, false);
}

#[test]
fn my12_rows_that_a_swap_leaves_behind_are_removed() {
    Sinks::copied(database(Mysql9, USERS)).follow(
        "CREATE TABLE _users_new LIKE users; INSERT INTO _users_new SELECT * FROM users WHERE id > 1;
         RENAME TABLE users TO _users_old, _users_new TO users",
        &["users"],
    );
}

#[test]
fn my12_a_pipeline_that_first_starts_during_a_migration_follows_it() {
    let sinks = Sinks::of(database(Mysql8, USERS));
    sinks.sql(GH_OST[0]);
    sinks.sync();
    sinks.sql(&GH_OST[1..].join(";"));
    sinks.follow(AFTERWARDS, &["users"]);
    assert_eq!(sinks.postgres.tables(), ["users"]);
}

#[test]
fn my12_a_table_that_takes_the_name_replaces_the_rows_under_the_same_mask() {
    const BUILD: &str =
        "CREATE TABLE fresh (id int PRIMARY KEY, c int, ssn varchar(20), note varchar(20));
                         INSERT INTO fresh VALUES (2, 7, 'secret', 'new'), (3, 7, 'secret', 'new')";
    for (flavor, swap) in [
        (Mysql9, "RENAME TABLE users TO former, fresh TO users"),
        (
            Mysql8,
            "ALTER TABLE users RENAME former; ALTER TABLE fresh RENAME users",
        ),
        (
            Mariadb,
            "RENAME TABLE users TO passing, fresh TO users, passing TO fresh",
        ),
    ] {
        let sinks = Sinks::of(database(flavor, USERS));
        let runs = hiding(sinks.commands("run"), "ssn");
        sync_all(&runs);
        sinks.sql(BUILD);
        if flavor != Mysql8 {
            sync_all(&runs);
        }
        sinks.sql(&format!(
            "INSERT INTO users VALUES (9, 'secret', 'old'); {swap}; {AFTERWARDS}"
        ));
        sync_all(&runs);
        assert_hidden_and_right(&sinks);
    }
}

#[test]
fn a_mask_follows_a_column_and_its_table_through_renames() {
    let sinks = Sinks::of(database(Mysql9, USERS));
    let runs = hiding(sinks.commands("run"), "users.ssn");
    sync_all(&runs);
    sinks.sql(
        "ALTER TABLE users RENAME COLUMN ssn TO tax_id; INSERT INTO users VALUES (3, 'secret', 'open');
         RENAME TABLE users TO people; INSERT INTO people VALUES (5, 'secret', 'open')",
    );
    sync_all(&runs);
    sinks.sql("ALTER TABLE people CHANGE tax_id code text, ADD c int AFTER id, RENAME users");
    sinks.sql(AFTERWARDS);
    sync_all(&runs);
    assert_hidden_and_right(&sinks);
}
