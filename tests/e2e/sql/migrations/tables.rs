//! Tables and their constraints are created, renamed, emptied and dropped.

use super::*;

#[test]
fn a_new_table_arrives_with_its_types_keys_and_indexes() {
    let steps = [
        BEFORE,
        "CREATE SCHEMA app; CREATE TYPE app.mood AS ENUM ('sad', 'glad');
         CREATE TABLE app.u (id serial PRIMARY KEY, t int NOT NULL REFERENCES t, mood app.mood DEFAULT 'sad', CHECK (id > 0));
         CREATE INDEX ON app.u (mood); INSERT INTO app.u (t) VALUES (1), (6)",
        "INSERT INTO t VALUES (7); INSERT INTO app.u (t, mood) VALUES (7, 'glad')",
        "ALTER TYPE app.mood ADD VALUE 'fine' BEFORE 'glad'",
        "UPDATE app.u SET mood = 'fine' WHERE id = 1",
    ];
    for migrated in migrate(T, &steps) {
        migrated.assert_not_copied_again("t");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn pg14_a_renamed_table_goes_on_without_a_copy() {
    let setup = format!(
        "{T}; CREATE SCHEMA app; CREATE TABLE child (id serial PRIMARY KEY, t int REFERENCES t); INSERT INTO child (t) VALUES (1)"
    );
    let steps = [
        BEFORE,
        "INSERT INTO t VALUES (7); ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (8); INSERT INTO child (t) VALUES (8)",
        "ALTER TABLE u SET SCHEMA app; ALTER TABLE app.u RENAME a TO amount",
        "UPDATE app.u SET amount = 0 WHERE id = 7",
    ];
    for migrated in migrate(&setup, &steps) {
        migrated.assert_not_copied_again("app.u");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn pg14_a_new_table_takes_the_name_that_another_has_left() {
    migrate(
        T,
        &[
            BEFORE,
            "ALTER TABLE t RENAME TO old",
            "CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('new')",
            "INSERT INTO old VALUES (7); INSERT INTO t VALUES ('newer')",
        ],
    );
}

#[test]
fn pg14_two_tables_swap_names() {
    let setup = format!(
        "{T}; CREATE TABLE u (id bigint PRIMARY KEY, b date NOT NULL); INSERT INTO u VALUES (1, '2020-02-02')"
    );
    let swap = "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u";
    migrate(
        &setup,
        &[
            BEFORE,
            swap,
            "INSERT INTO t VALUES (2, '2021-01-01'); INSERT INTO u VALUES (7, 7, 'after')",
        ],
    );
}

#[test]
fn a_mask_follows_a_renamed_table_and_column() {
    let (source, target) = (Database::create(), Database::create());
    source.sql(T);
    let run = run(&source, &target)
        .set("transforms", "pii")
        .set("transforms.pii.type", "MaskField")
        .set("transforms.pii.fields", "t.b")
        .once();
    run.succeed();
    source.sql("INSERT INTO t VALUES (6, 6, 'b6'); ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME b TO c; INSERT INTO u VALUES (7, 7, 'b7')");
    run.succeed();
    source.sql("INSERT INTO u VALUES (8, 8, 'b8')");
    run.succeed();
    assert_eq!(target.int("SELECT count(*) FROM u"), 8);
    assert_eq!(
        target.int("SELECT count(*) FROM u WHERE u::text ~ ',b[0-9]'"),
        0
    );
}

#[test]
fn a_dropped_table_keeps_its_rows_and_does_not_hold_on_to_its_parent() {
    let setup = format!(
        "{T}; CREATE TABLE child (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1, 4)"
    );
    for migrated in migrate(
        &setup,
        &[
            "INSERT INTO child VALUES (2, 5)",
            "DROP TABLE child",
            "DELETE FROM t WHERE id > 3",
            "INSERT INTO t VALUES (7)",
        ],
    ) {
        assert_eq!(
            migrated.target.column("SELECT t FROM child ORDER BY id"),
            ["4", "5"]
        );
    }
}

#[test]
fn a_dropped_foreign_key_no_longer_cascades_in_the_target() {
    let setup = format!(
        "{T}; CREATE TABLE child (id int PRIMARY KEY, t int CONSTRAINT tie REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1, 4), (2, 5)"
    );
    for migrated in migrate(
        &setup,
        &[
            "DELETE FROM t WHERE id = 5",
            "ALTER TABLE child DROP CONSTRAINT tie; DELETE FROM t WHERE id = 4",
        ],
    ) {
        migrated.assert_not_copied_again("child");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn pg14_a_table_that_is_dropped_and_made_again_has_only_its_new_rows() {
    migrate(
        T,
        &[
            BEFORE,
            "DROP TABLE t",
            "CREATE TABLE t (b uuid PRIMARY KEY, a text NOT NULL); INSERT INTO t VALUES (gen_random_uuid(), 'new')",
            "INSERT INTO t VALUES (gen_random_uuid(), 'newer')",
        ],
    );
}

#[test]
fn a_unique_constraint_comes_back_after_duplicates_came_and_went() {
    let setup = format!("{T}; ALTER TABLE t ADD CONSTRAINT once UNIQUE (a)");
    let steps = [
        BEFORE,
        "ALTER TABLE t DROP CONSTRAINT once",
        "INSERT INTO t VALUES (7, 1), (8, 1)",
        "UPDATE t SET a = id WHERE id > 6",
        "ALTER TABLE t ADD CONSTRAINT once UNIQUE (a)",
        "INSERT INTO t VALUES (9, 9)",
    ];
    for migrated in migrate(&setup, &steps) {
        migrated.assert_not_copied_again("t");
        migrated.assert_nothing_left_over();
    }
}

#[test]
fn pg16_a_truncate_cascades_in_stream_order() {
    let setup = format!(
        "{T}; CREATE TABLE child (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO child VALUES (1, 1)"
    );
    migrate(
        &setup,
        &[
            BEFORE,
            "INSERT INTO child VALUES (2, 6); TRUNCATE t CASCADE; INSERT INTO t VALUES (1, 0); INSERT INTO child VALUES (3, 1)",
            "TRUNCATE child",
            "INSERT INTO child VALUES (1, 1)",
        ],
    );
}

#[test]
fn a_locked_table_does_not_hold_up_the_others() {
    let (source, target) = (Database::create(), Database::create());
    source.sql(&format!(
        "{T}; CREATE INDEX ON t (a); CREATE TABLE other (id int PRIMARY KEY)"
    ));
    let run = run(&source, &target).once();
    run.succeed();
    source.sql(&format!(
        "{BEFORE}; ALTER TABLE t RENAME b TO body; INSERT INTO other VALUES (1)"
    ));
    let mut lock = source.session();
    lock.sql("BEGIN; LOCK t");
    run.succeed().expect_log("public.t is locked");
    assert_eq!(target.int("SELECT id FROM other"), 1);
    lock.sql("COMMIT");
    run.succeed();
    assert_eq!(unequal_rows(&mut lock, &mut target.session()), None);
    assert_eq!(definitions(&target), definitions(&source));
}

#[test]
fn a_target_is_the_source_of_another_pipeline() {
    let first = migrate_with(Database::create(), Timing::Lagging, T, &[BEFORE]);
    let last = Database::create();
    run(&first.target, &last).once().succeed();
    assert_eq!(
        unequal_rows(&mut first.source.session(), &mut last.session()),
        None
    );
    let published = first
        .target
        .column("SELECT tablename FROM pg_publication_tables");
    assert_eq!(published, ["t"]);
}

#[test]
fn says_once_what_is_not_carried() {
    let (source, target) = (Database::create(), Database::create());
    source.sql(&format!("{T}; CREATE VIEW v AS SELECT 1"));
    let check = rowtide()
        .args(["check", &source.url(), &target.url()])
        .succeed();
    assert!((check.stdout + &check.stderr).contains("pg_dump --schema-only"));
    let run = run(&source, &target).once();
    assert_eq!(run.succeed().stderr.matches("views (1)").count(), 1);
    assert!(!run.succeed().stderr.contains("views"));
}

#[test]
fn a_chosen_table_brings_only_the_types_that_it_uses() {
    let (source, target) = (Database::create(), Database::create());
    source.sql(&format!(
        "{T}; CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE unused AS ENUM ('x')"
    ));
    let mut running = run(&source, &target).args(["--tables", "t"]).spawn();
    running.wait_for_log("streaming");
    source.sql("ALTER TABLE t ADD mood mood DEFAULT 'glad'");
    let (mut ours, mut theirs) = (source.session(), target.session());
    running.wait_until("the column", |_| {
        unequal_rows(&mut ours, &mut theirs).is_none()
    });
    assert_eq!(
        target.column("SELECT typname FROM pg_type WHERE typtype = 'e'"),
        ["mood"]
    );
}
