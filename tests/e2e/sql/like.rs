//! Between two Postgres servers the target is a working copy: `pg_dump` cannot tell it from the source.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use rowtide_kit::servers::Postgres;
use rowtide_kit::{Database, Rowtide};

use crate::rowtide;

const SHOP: &str = include_str!("like.sql");

static SERVER: LazyLock<Postgres> = LazyLock::new(|| start(18));

fn start(version: u32) -> Postgres {
    let options = Postgres::options().without_fsync().version(version);
    options.start().unwrap()
}

struct Pair {
    source: Database,
    target: Database,
}

impl Pair {
    fn new(schema: &str) -> Self {
        Self::between(&SERVER, &SERVER, schema)
    }

    fn between(source: &Postgres, target: &Postgres, schema: &str) -> Self {
        let (source, target) = (Database::create_on(source), Database::create_on(target));
        source.sql(schema);
        Self { source, target }
    }

    fn copied(schema: &str) -> Self {
        let pair = Self::new(schema);
        pair.follow();
        pair
    }

    fn run(&self) -> Rowtide {
        rowtide().args(["run", &self.source.url(), &self.target.url()])
    }

    /// Catches up, and then the target must have the source's schema and rows, and no more.
    #[track_caller]
    fn follow(&self) -> String {
        self.follow_keeping(&[])
    }

    /// As `follow`, but the target may keep what has one of `kept` in its statement.
    #[track_caller]
    fn follow_keeping(&self, kept: &[&str]) -> String {
        let log = self.run().once().succeed().stderr;
        let (source, mut target) = (dump(&self.source), dump(&self.target));
        let lacking = Vec::from_iter(source.difference(&target).cloned());
        target.retain(|it| !source.contains(it) && !kept.iter().any(|name| it.contains(name)));
        assert!(
            lacking.is_empty() && target.is_empty(),
            "the target lacks {lacking:#?}\nand has {target:#?}\n{log}"
        );
        log
    }

    #[track_caller]
    fn migrate(&self, steps: &[&str]) {
        for step in steps {
            self.source.sql(step);
            self.follow();
        }
    }
}

/// The statements that would restore the database: a row each, and where its sequences stand.
fn dump(db: &Database) -> BTreeSet<String> {
    let output = (SERVER.tool("pg_dump"))
        .args(["--port", &db.port().to_string(), db.name()])
        .args([
            "--no-owner",
            "--no-acl",
            "--no-comments",
            "--no-publications",
        ])
        .args(["--column-inserts", "--exclude-schema=_rowtide"])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.starts_with("--") && !line.starts_with('\\'));
    // The names that Postgres 18 gives to NOT NULL are not carried.
    let unnamed = |line: &str| match (
        line.split_once(" CONSTRAINT "),
        line.split_once("_not_null NOT NULL"),
    ) {
        (Some((column, _)), Some((_, rest))) => format!("{column} NOT NULL{rest}"),
        _ => line.to_owned(),
    };
    let text = Vec::from_iter(lines.map(unnamed)).join("\n");
    BTreeSet::from_iter(text.split(";\n").map(|it| it.trim().to_owned()))
}

#[test]
fn a_plain_owner_gets_a_working_copy() {
    let pair = Pair::copied(SHOP);
    pair.migrate(&[r#"
        INSERT INTO customers (email, mood) VALUES ('cy@example.com', 'it''s ok');
        INSERT INTO orders (customer, place) VALUES (3, 3); UPDATE customers SET credit = 7 WHERE id = 1;
        UPDATE events SET kind = 'click' WHERE id = 3; DELETE FROM notes;
        UPDATE "we""ird"."a'; DROP TABLE x; --" SET "the ""key""" = 2"#]);
}

#[test]
fn a_superuser_gets_the_same_copy() {
    let pair = Pair::new(SHOP);
    let promote = format!("ALTER ROLE {} SUPERUSER", pair.target.name());
    pair.target.superuser().sql(&promote);
    pair.follow();
    pair.migrate(&["DELETE FROM events WHERE customer = 2; DELETE FROM customers WHERE id = 2"]);
}

#[test]
fn the_oldest_and_the_newest_server_copy_each_other() {
    let old = start(14);
    // This build of 14 has no ICU.
    let shop = SHOP.replace(
        "provider = icu, locale = 'und-u-ks-level2', deterministic = false",
        "locale = 'C'",
    );
    for (source, target) in [(&old, &*SERVER), (&*SERVER, &old)] {
        let pair = Pair::between(source, target, &shop);
        pair.follow();
        pair.migrate(&["ALTER TABLE customers ADD age int NOT NULL DEFAULT 1 CHECK (age > 0);
             CREATE TABLE events_2027 PARTITION OF events FOR VALUES FROM ('2027-01-01') TO ('2028-01-01');
             INSERT INTO events VALUES (4, '2027-01-01', 'view', 1)"]);
    }
    let virtual_column =
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
                          INSERT INTO t VALUES (4)";
    let pair = Pair::between(&SERVER, &old, virtual_column);
    pair.run().once().succeed();
    assert_eq!(pair.target.int("SELECT twice FROM t"), 8);
}

#[test]
fn types_are_followed() {
    Pair::copied(SHOP).migrate(&[
        "ALTER TYPE mood ADD VALUE 'furious' BEFORE 'sad'; ALTER TYPE mood ADD VALUE 'calm' AFTER 'sad'",
        "UPDATE customers SET mood = 'calm' WHERE id = 1;
         ALTER DOMAIN code DROP CONSTRAINT code_check; ALTER DOMAIN code DROP NOT NULL; ALTER DOMAIN code SET DEFAULT 'x';
         UPDATE customers SET code = '' WHERE id = 2",
        "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
        "ALTER TYPE address ADD ATTRIBUTE city text; UPDATE customers SET home.city = 'Oslo' WHERE id = 1",
    ]);
}

#[test]
fn changes_from_before_a_type_was_altered_do_not_stop_the_pipeline() {
    let pair = Pair::copied(SHOP);
    pair.source.sql("UPDATE customers SET mood = 'sad'");
    pair.migrate(&["ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"]);
    pair.source.sql("UPDATE customers SET home.number = 2");
    pair.migrate(&["ALTER TYPE address ADD ATTRIBUTE city text"]);
}

#[test]
fn indexes_constraints_and_defaults_are_followed() {
    Pair::copied(SHOP).migrate(&[
        "DROP INDEX customers_tags; ALTER INDEX customers_nick RENAME TO by_nick; DROP INDEX just_2025;
         CREATE UNIQUE INDEX ON customers (lower(email::text)); CREATE INDEX ON events (kind, day);
         ALTER TABLE events_2026_rest ADD CONSTRAINT positive CHECK (id > 0)",
        "ALTER TABLE orders DROP CONSTRAINT one_per_place; UPDATE orders SET place = 1;
         ALTER TABLE orders VALIDATE CONSTRAINT placed;
         ALTER TABLE orders ALTER CONSTRAINT orders_customer_fkey DEFERRABLE",
        "ALTER TABLE customers ALTER nick DROP DEFAULT, ALTER name SET DEFAULT md5('x'), ALTER name SET NOT NULL;
         ALTER TABLE customers ALTER doubled DROP EXPRESSION; UPDATE customers SET doubled = 1",
    ]);
}

#[test]
fn partitions_are_followed() {
    let pair = Pair::copied(SHOP);
    pair.migrate(&[
        "CREATE TABLE events_2027 PARTITION OF events FOR VALUES FROM ('2027-01-01') TO ('2028-01-01');
         INSERT INTO events VALUES (4, '2027-01-01', 'view', 1);
         CREATE TABLE events_2028 (LIKE events INCLUDING ALL); INSERT INTO events_2028 VALUES (5, '2028-01-01', 'view', 1)",
    ]);
    for step in [
        "ALTER TABLE events ATTACH PARTITION events_2028 FOR VALUES FROM ('2028-01-01') TO ('2029-01-01')",
        "UPDATE events SET customer = 2 WHERE id = 1; DROP TABLE events_2025",
        "ALTER TABLE events_2026_rest RENAME TO others",
    ] {
        pair.source.sql(step);
        pair.follow_keeping(&["_old1"]);
    }
}

#[test]
fn a_dropped_partition_keeps_its_rows_in_the_target() {
    let pair = Pair::copied(SHOP);
    pair.source.sql("DROP TABLE events_2025");
    pair.follow_keeping(&["_old1"]);
    assert_eq!(pair.target.column("SELECT id FROM events_2025_old1"), ["1"]);
}

#[test]
fn a_detached_partition_becomes_a_table_of_its_own() {
    let pair = Pair::copied(SHOP);
    pair.source
        .sql("ALTER TABLE events DETACH PARTITION events_2025");
    pair.follow_keeping(&["_old1"]);
}

#[test]
fn sq14_the_application_can_insert_after_the_cutover() {
    let pair = Pair::copied(SHOP);
    pair.migrate(&[
        "INSERT INTO customers (email) SELECT n || '@example.com' FROM generate_series(1, 50) n;
         DELETE FROM customers WHERE id > 40; ALTER SEQUENCE tickets INCREMENT 7;
         CREATE SEQUENCE countdown INCREMENT -1; SELECT nextval('countdown') FROM generate_series(1, 3)",
        "ALTER TABLE orders ALTER id SET GENERATED BY DEFAULT SET INCREMENT 3",
        "ALTER TABLE customers ALTER id DROP DEFAULT; DROP SEQUENCE customers_id_seq;
         ALTER TABLE customers ALTER id ADD GENERATED ALWAYS AS IDENTITY; SELECT setval('customers_id_seq', 60)",
    ]);
    for insert in [
        "INSERT INTO customers (email) VALUES ('new@example.com') RETURNING id",
        "INSERT INTO orders (customer, place) VALUES (1, 9) RETURNING id",
        "SELECT nextval('countdown')",
    ] {
        assert_eq!(pair.target.int(insert), pair.source.int(insert), "{insert}");
    }
}

#[test]
fn a_table_moves_to_another_schema_with_its_sequence() {
    let pair = Pair::copied("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
    (pair.source)
        .sql("CREATE SCHEMA app; ALTER TABLE t SET SCHEMA app; INSERT INTO app.t DEFAULT VALUES");
    pair.follow_keeping(&["public.t_id_seq"]);
}

#[test]
fn what_is_not_carried_is_named_with_its_remedy() {
    let pair = Pair::new(
        "CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN $1 * 2;
         CREATE TABLE t (id int PRIMARY KEY, a int GENERATED ALWAYS AS (twice(id)) STORED, b int DEFAULT twice(2));
         CREATE INDEX ON t (twice(b)); CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (4)",
    );
    let log = pair.run().once().succeed().stderr;
    for said in [
        "views",
        "public.twice(integer) does not exist",
        "pg_dump --schema-only",
    ] {
        assert!(log.contains(said), "{said} is not in {log}");
    }
    assert_eq!(pair.target.text("SELECT t::text FROM t"), "(4,8,4)");
}

#[test]
fn an_extension_that_needs_a_superuser_is_named_as_the_cause() {
    let pair = Pair::new("SELECT");
    let install = "CREATE EXTENSION cube; CREATE EXTENSION earthdistance";
    pair.source.superuser().sql(install);
    (pair.source).sql(
        "CREATE TABLE t (id int PRIMARY KEY, at earth); INSERT INTO t VALUES (1, ll_to_earth(1, 2))",
    );
    let refused = pair.run().once().finish();
    assert_ne!(refused.code(), 0);
    refused.expect_log(r#"have a superuser run CREATE EXTENSION "earthdistance""#);
    (pair.target.superuser()).sql("CREATE EXTENSION earthdistance");
    pair.follow();
}

#[test]
fn sq12_a_trigger_of_the_target_is_refused_until_it_can_be_switched_off() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, a int)";
    let pair = Pair::new(&format!("{table}; INSERT INTO t VALUES (1, 1)"));
    pair.target.sql(&format!(
        "{table}; CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.a = 0; RETURN NEW; END';
         CREATE TRIGGER spoil BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION spoil()"
    ));
    let grant = format!(
        "GRANT SET ON PARAMETER session_replication_role TO {}",
        pair.target.name()
    );
    let refused = pair.run().once().finish();
    assert_ne!(refused.code(), 0);
    refused.expect_log(&grant);
    pair.target.superuser().sql(&grant);
    pair.run().once().succeed();
    assert_eq!(pair.target.int("SELECT a FROM t"), 1);
    let revoke = grant.replace("GRANT", "REVOKE").replace(" TO ", " FROM ");
    pair.target.superuser().sql(&revoke);
}

#[test]
fn a_renamed_copy_goes_without_partitions_and_what_rests_on_a_hidden_column() {
    let pair = Pair::new(SHOP);
    let run = (pair.run().set("destination", "copy.[table]"))
        .set("column.exclude.list", "public.customers.credit");
    let log = run.once().succeed().stderr;
    assert!(!log.contains("left out until"), "{log}");
    let target = &pair.target;
    assert_eq!(
        target.column("SELECT doubled FROM copy.customers ORDER BY id"),
        ["10.00", "0.00"]
    );
    assert_eq!(target.int("SELECT count(*) FROM ONLY copy.events"), 3);
    let refers =
        "SELECT confrelid::regclass FROM pg_constraint WHERE conname = 'orders_customer_fkey'";
    assert_eq!(target.text(refers), "copy.customers");
    let insert = "INSERT INTO copy.orders (customer) VALUES (1) RETURNING id";
    assert_eq!(target.int(insert), 14);
}

#[test]
fn a_dropped_column_keeps_its_values_and_lets_new_rows_in() {
    let pair = Pair::copied(
        "CREATE DOMAIN code AS text NOT NULL;
         CREATE TABLE t (id int NOT NULL UNIQUE, old int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code code, n int,
             stored int GENERATED ALWAYS AS (n + 1) STORED, virtual int GENERATED ALWAYS AS (n + 2) VIRTUAL);
         ALTER TABLE t REPLICA IDENTITY USING INDEX t_id_key; INSERT INTO t (id, code, n) VALUES (1, 'a', 10)",
    );
    (pair.source).sql("ALTER TABLE t DROP old, DROP code, DROP stored, DROP virtual; INSERT INTO t VALUES (2, 20)");
    pair.run().once().succeed();
    let rows = pair.target.column("SELECT t::text FROM t ORDER BY id");
    assert_eq!(rows, ["(1,1,a,10,11,12)", "(2,,,20,,)"]);
}

#[test]
fn columns_get_other_types_with_their_defaults() {
    let pair = Pair::copied(
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE TABLE t (id serial PRIMARY KEY, mood text DEFAULT 'sad', n real, tags varchar(3)[]);
         INSERT INTO t (n, tags) VALUES (1.5, '{a}')",
    );
    pair.migrate(&[
        "ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE numeric, ALTER tags TYPE text[]; ALTER SEQUENCE t_id_seq AS bigint",
        "ALTER TABLE t ALTER mood DROP DEFAULT, ALTER mood TYPE mood USING mood::mood, ALTER mood SET DEFAULT 'glad'",
    ]);
}
