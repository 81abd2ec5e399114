//! The SQL sink. Unless a module says otherwise, the target is Postgres and its owner no superuser.

mod applying;
mod backlog;
mod existing;
mod history;
mod kills;
mod like;
mod migrations;
mod mysql;
mod references;
mod relay;
mod restarts;
mod sqlite;
mod types;

use rowtide_kit::{Database, Exit, Rowtide};

use crate::{LARGE, rowtide};

struct Replica {
    source: Database,
    target: Database,
    settings: Vec<(&'static str, &'static str)>,
}

impl Replica {
    fn of(source: &str) -> Self {
        Self::into(source, "")
    }

    fn into(source: &str, target: &str) -> Self {
        let replica = Self {
            source: Database::create(),
            target: Database::create(),
            settings: Vec::new(),
        };
        replica.source.sql(source);
        replica.target.sql(target);
        replica
    }

    fn set(mut self, key: &'static str, value: &'static str) -> Self {
        self.settings.push((key, value));
        self
    }

    /// Lets the target's owner switch triggers and foreign keys off.
    fn privileged(self) -> Self {
        let role = self.target.name();
        // Grants on a parameter are rows of the whole server, which two tests may not update at once.
        self.target
            .superuser()
            .sql(&format!("ALTER ROLE {role} SUPERUSER"));
        self
    }

    fn command(&self, verb: &str) -> Rowtide {
        let command = rowtide().args([verb, &self.source.url(), &self.target.url()]);
        let settings = self
            .settings
            .iter()
            .chain([&("table.poll.interval.ms", "200")]);
        settings.fold(command, |command, (key, value)| command.set(key, value))
    }

    #[track_caller]
    fn sync(&self) -> Exit {
        self.command("run").once().succeed()
    }

    /// Commits the statements as one transaction, catches up, and compares `tables`.
    #[track_caller]
    fn follows(&self, statements: &str, tables: &[&str]) {
        self.source.sql(statements);
        self.sync();
        self.assert_equal(tables);
    }

    #[track_caller]
    fn stops(&self, words: &[&str]) -> Exit {
        crate::stops(&self.command("run"), words)
    }

    #[track_caller]
    fn assert_equal(&self, tables: &[&str]) {
        for table in tables {
            assert_eq!(
                rows(&self.target, table),
                rows(&self.source, table),
                "{table}"
            );
        }
    }
}

fn copied(schema: &str) -> Replica {
    let replica = Replica::of(schema);
    replica.sync();
    replica
}

/// Each row's text, which tells all values apart. A long one is shortened to its hash.
fn rows(db: &Database, table: &str) -> Vec<String> {
    db.column(&format!(
        "SELECT CASE WHEN length(image) > 500 THEN md5(image) ELSE image END
         FROM (SELECT ROW(r.*)::text AS image FROM {table} r) images ORDER BY 1"
    ))
}
