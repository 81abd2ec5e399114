//! From Postgres through Kafka into Postgres, each pipeline stopping after each step.

use rowtide_kit::Broker;

use super::*;

struct Relay {
    replica: Replica,
    format: &'static str,
}

impl Relay {
    fn new(format: &'static str, source: &str, target: &str) -> Self {
        let relay = Self {
            replica: Replica::into(source, target),
            format,
        };
        relay.step("");
        relay
    }

    fn producer(&self, verb: &str) -> Rowtide {
        let command = rowtide().args([verb, &self.replica.source.url(), &Broker::shared().url()]);
        command.set("format", self.format)
    }

    fn consume(&self, target: &Database) {
        let run = rowtide().args(["run", &Broker::shared().url(), &target.url()]);
        let name = target.name();
        run.args(["--name", name])
            .set("topics", self.replica.source.topic("t"))
            .once()
            .succeed();
    }

    #[track_caller]
    fn step(&self, statements: &str) {
        self.replica.source.sql(statements);
        self.producer("run").once().succeed();
        self.consume(&self.replica.target);
    }

    /// Both the target and one that reads the whole topic in one run have the source's `columns`.
    #[track_caller]
    fn assert_equal(&self, columns: &str) {
        let (query, late) = (format!("(SELECT {columns} FROM t)"), Database::create());
        self.consume(&late);
        for target in [&self.replica.target, &late] {
            assert_eq!(
                rows(target, &query),
                rows(&self.replica.source, &query),
                "{}",
                self.format
            );
        }
    }
}

#[test]
fn sq6_a_keyless_row_is_found_after_a_column_was_dropped() {
    for format in ["avro", "json"] {
        let schema = "CREATE TABLE t (a text, b int, c int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES ('x', 1, NULL), ('y', 2, 2)";
        let relay = Relay::new(format, schema, "");
        relay.step("ALTER TABLE t DROP a; DELETE FROM t WHERE b = 1; UPDATE t SET c = NULL");
        relay.assert_equal("b, c");
        assert_eq!(relay.replica.target.text("SELECT a FROM t"), "y");
    }
}

#[test]
fn av1_null_stays_null_in_a_table_with_a_default() {
    for format in ["avro", "json"] {
        let table =
            "CREATE TABLE t (id int PRIMARY KEY, state text DEFAULT 'new', gone int NOT NULL);";
        let relay = Relay::new(
            format,
            &format!("{table} INSERT INTO t VALUES (1, NULL, 1)"),
            table,
        );
        relay.replica.assert_equal(&["t"]);
        relay.step("ALTER TABLE t DROP gone; INSERT INTO t VALUES (2, 'x')");
        relay.step("UPDATE t SET state = NULL");
        relay.replica.assert_equal(&["(SELECT id, state FROM t)"]);
    }
}

#[test]
fn av6_a_column_follows_its_name_back_and_leaves_it_to_another() {
    let relay = Relay::new(
        "avro",
        "CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'first')",
        "",
    );
    relay.step("ALTER TABLE t RENAME a TO z");
    relay.step("ALTER TABLE t RENAME z TO a");
    relay.assert_equal("id, a");
    relay.step("ALTER TABLE t RENAME a TO z");
    relay.step("ALTER TABLE t DROP z");
    relay.step("ALTER TABLE t ADD a text; UPDATE t SET a = 'second'");
    relay.assert_equal("id, a");
}

#[test]
fn av5_a_new_key_or_none_is_followed_behind_a_truncate() {
    for format in ["avro", "json"] {
        let relay = Relay::new(
            format,
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)",
            "",
        );
        for (migration, columns) in [
            (
                "DROP TABLE t; CREATE TABLE t (u text PRIMARY KEY, n int); INSERT INTO t VALUES ('u', 2)",
                "u, n",
            ),
            (
                "ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL",
                "u, n",
            ),
        ] {
            relay.replica.source.sql(migration);
            relay.producer("recopy").arg("--accept-schema").succeed();
            relay.step("");
            relay.assert_equal(columns);
        }
        relay.step("INSERT INTO t SELECT * FROM t");
        relay.assert_equal("u, n");
    }
}
