//! A MySQL database, a sink, and the comparison of the two.

use rowtide_kit::servers::{Flavor, Mysql, MysqlOptions};
use rowtide_kit::{Broker, Database, Event, Exit, MysqlDatabase, Registry, Rowtide, Running};
use rowtide_kit::{Topic, fold};
use serde_json::Value;

use crate::{BINARY, brisk, in_order, rowtide};

/// Every flavor. The output of a test that fails says which one it had reached.
pub fn flavors() -> impl Iterator<Item = Flavor> {
    (Flavor::ALL.into_iter()).inspect(|flavor| eprintln!("=== on {flavor:?}"))
}

/// A database on the shared server, for tests that change no global setting.
#[track_caller]
pub fn database(flavor: Flavor, statements: &str) -> MysqlDatabase {
    let db = MysqlDatabase::source(flavor);
    db.sql(statements);
    db
}

/// The options for a server of the test's own, which logs rows.
pub fn server(flavor: Flavor) -> MysqlOptions {
    Mysql::options().flavor(flavor).small().with_binlog()
}

/// A database on a server of its own.
#[track_caller]
pub fn alone(options: MysqlOptions, statements: &str) -> (Mysql, MysqlDatabase) {
    let server = options.start().unwrap();
    let db = MysqlDatabase::source_at(&server.url());
    db.sql(statements);
    (server, db)
}

/// `rowtide VERB SOURCE SINK`, which looks for news often.
pub fn command(verb: &str, source: &str, sink: &str) -> Rowtide {
    brisk(&rowtide().args([verb, source, sink]))
}

/// `rowtide VERB` from `db` to the shared broker.
pub fn to_kafka(verb: &str, db: &MysqlDatabase) -> Rowtide {
    command(verb, &db.url(), &Broker::shared().url())
}

/// Runs the pipeline to Kafka until it has caught up.
#[track_caller]
pub fn sync(db: &MysqlDatabase) -> Exit {
    to_kafka("run", db).once().succeed()
}

/// The topic of `table` on the shared broker, decoded through the built-in registry.
pub fn topic(db: &MysqlDatabase, table: &str) -> Topic {
    let topic = Broker::shared().topic(&db.topic(table));
    topic.registry(Registry::shared(BINARY).url())
}

/// The rows of a table of integers and text, as events show them.
#[track_caller]
pub fn table_rows(db: &MysqlDatabase, table: &str) -> Vec<Value> {
    db.json(&format!("SELECT * FROM `{}`", table.replace('`', "``")))
}

/// Asserts that the topic adds up to the table, and returns its operations.
#[track_caller]
pub fn mirrored(db: &MysqlDatabase, table: &str) -> String {
    let mut topic = topic(db, table);
    let ops = topic.ops();
    let context = format!("{table}, after {ops:.200},");
    assert_rows(&context, topic.rows(), table_rows(db, table));
    ops
}

/// Waits until the topic adds up to the table, and returns its operations.
#[track_caller]
pub fn await_mirrored(running: &mut Running, db: &MysqlDatabase, table: &str) -> String {
    let (mut topic, expected) = (topic(db, table), table_rows(db, table));
    let events = topic.until(|events| {
        assert!(running.is_running(), "rowtide ended");
        fold(events) == expected
    });
    events.iter().map(Event::op).collect()
}

/// The topic's inserts, updates and deletes, each as its operation and its latest row.
#[track_caller]
pub fn changes(db: &MysqlDatabase, table: &str) -> Vec<String> {
    let show = |event: &Event| match event.op() {
        "c" | "u" => Some(format!("{} {}", event.op(), event.after())),
        "d" => Some(format!("d {}", event.key)),
        _ => None,
    };
    topic(db, table).events().iter().filter_map(show).collect()
}

/// A query for the numbers from 1 to `count`, in the column `n`.
pub fn numbers(count: usize) -> String {
    let digits = Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} d"))).join(" UNION ");
    let places = 0..=count.ilog10();
    let sum = places
        .clone()
        .map(|it| format!("+ p{it}.d * {}", 10_usize.pow(it)));
    let tables = Vec::from_iter(places.map(|it| format!("digits p{it}"))).join(", ");
    format!(
        "(WITH digits AS ({digits}) SELECT n FROM (SELECT 1 {} n FROM {tables}) sums
          WHERE n <= {count} ORDER BY n LIMIT {count}) numbers",
        String::from_iter(sum)
    )
}

#[track_caller]
fn assert_rows(context: &str, found: Vec<Value>, expected: Vec<Value>) {
    let (found, expected) = (in_order(found), in_order(expected));
    let first = found.iter().zip(&expected).position(|(a, b)| a != b);
    let first = first.unwrap_or(found.len().min(expected.len()));
    let rest = |rows: &[Value]| Value::from(&rows[first..]).to_string();
    assert!(
        found == expected,
        "{context} has {} rows and should have {}. From row {first}:\n  sink: {:.1000}\nsource: {:.1000}",
        found.len(),
        expected.len(),
        rest(&found),
        rest(&expected),
    );
}

/// A MySQL database and its copy in Postgres, whose owner is no superuser.
pub struct IntoPostgres {
    pub source: MysqlDatabase,
    pub target: Database,
    /// The address that the pipeline is given for the source.
    pub url: String,
    settings: Vec<(String, String)>,
}

impl IntoPostgres {
    pub fn of(source: MysqlDatabase) -> Self {
        Self {
            url: source.url(),
            source,
            target: Database::create(),
            settings: Vec::new(),
        }
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    pub fn command(&self, verb: &str) -> Rowtide {
        let command = command(verb, &self.url, &self.target.url());
        (self.settings.iter()).fold(command, |command, (key, value)| command.set(key, value))
    }

    #[track_caller]
    pub fn sync(&self) -> Exit {
        self.command("run").once().succeed()
    }

    /// Runs the statements, catches up, and compares `tables`.
    #[track_caller]
    pub fn follows(&self, statements: &str, tables: &[&str]) -> Exit {
        self.source.sql(statements);
        let exit = self.sync();
        self.assert_equal(tables);
        exit
    }

    /// Compares tables of integers and text.
    #[track_caller]
    pub fn assert_equal(&self, tables: &[&str]) {
        for table in tables {
            assert_rows(table, self.copy_of(table), table_rows(&self.source, table));
        }
    }

    /// Waits until the tables are equal.
    #[track_caller]
    pub fn await_equal(&self, running: &mut Running, tables: &[&str]) {
        for table in tables {
            let expected = in_order(table_rows(&self.source, table));
            running.wait_until(&format!("{table} to be equal"), |_| {
                self.has(table) && in_order(self.copy_of(table)) == expected
            });
        }
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables().iter().any(|name| name == table)
    }

    /// The target's tables, without Rowtide's own.
    pub fn tables(&self) -> Vec<String> {
        self.target.column(
            "SELECT tablename FROM pg_tables
             WHERE schemaname = 'public' AND tablename !~ '^_rowtide' ORDER BY tablename COLLATE \"C\"",
        )
    }

    #[track_caller]
    pub fn copy_of(&self, table: &str) -> Vec<Value> {
        (self.target).json(&format!("TABLE \"{}\"", table.replace('"', "\"\"")))
    }
}
