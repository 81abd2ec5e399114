//! Postgres into MySQL and MariaDB.
//!
//! A claim in which the servers may differ is checked on all three. MariaDB allows `LOAD DATA LOCAL`
//! by default and MySQL does not, so that covers both ways of inserting.

mod existing;
mod login;
mod tables;
mod values;

use rowtide_kit::servers::Flavor::{self, Mariadb, Mysql8, Mysql9};
use rowtide_kit::{Database, MysqlDatabase, Rowtide};

use crate::rowtide;

const FLAVORS: [Flavor; 3] = [Mysql9, Mysql8, Mariadb];

/// A source, a target, and the command that brings the target up to date.
struct Pair {
    source: Database,
    target: MysqlDatabase,
    run: Rowtide,
}

impl Pair {
    fn new(flavor: Flavor, setup: &str) -> Self {
        eprintln!("=== on {flavor:?}");
        Self::with(MysqlDatabase::create(flavor), setup)
    }

    fn with(target: MysqlDatabase, setup: &str) -> Self {
        let source = Database::create();
        source.sql(setup);
        let run = rowtide().args(["run", &source.url(), &target.url()]).once();
        Self {
            source,
            target,
            run,
        }
    }

    #[track_caller]
    fn sync(&self) -> String {
        self.run.succeed().stderr
    }

    #[track_caller]
    fn change(&self, statements: &str) -> String {
        self.source.sql(statements);
        self.sync()
    }

    /// The run must stop and say `why`. The word `secret` marks values that it must not show.
    #[track_caller]
    fn stops(&self, why: &str) {
        let exit = self.run.finish().expect_code(1).expect_log(why);
        assert!(!exit.stderr.contains("secret"), "{}", exit.stderr);
    }

    /// Asserts that a query, which both must understand, finds the same rows, and some.
    #[track_caller]
    fn assert_same(&self, query: &str) {
        let (mut expected, mut found) = (self.source.rows(query), self.target.rows(query));
        expected.sort();
        found.sort();
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(found, expected, "{query}");
    }

    /// Each column's name and type, without the display widths that only MariaDB shows.
    fn types(&self, table: &str) -> Vec<String> {
        self.target.lines(&format!(
            "SELECT column_name, IF(data_type LIKE '%int', data_type, column_type)
             FROM information_schema.columns
             WHERE table_schema = DATABASE() AND table_name = '{table}' ORDER BY ordinal_position"
        ))
    }

    #[track_caller]
    fn refuses(&self, statement: &str, why: &str) {
        let error = self.target.try_sql(statement).expect_err(statement);
        assert!(error.contains(why), "{error}");
    }
}
