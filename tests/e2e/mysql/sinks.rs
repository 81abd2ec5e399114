//! One source and two pipelines, since a log of events and a table follow it in different ways.

use rowtide_kit::{Broker, Exit, MysqlDatabase, Proxy, Rowtide, Running};

use super::*;

/// A database, its topics in JSON, and its copy in Postgres.
pub struct Sinks {
    pub postgres: IntoPostgres,
}

impl Sinks {
    pub fn of(source: MysqlDatabase) -> Self {
        let postgres = IntoPostgres::of(source).set("dropped.columns", "drop");
        Self { postgres }
    }

    /// After the first copy.
    #[track_caller]
    pub fn copied(source: MysqlDatabase) -> Self {
        let sinks = Self::of(source);
        sinks.sync();
        sinks
    }

    /// The pipelines reach the source through this from now on.
    pub fn proxy(&mut self) -> Proxy {
        let proxy;
        (proxy, self.postgres.url) = self.db().proxy();
        proxy
    }

    pub fn db(&self) -> &MysqlDatabase {
        &self.postgres.source
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.db().sql(statements);
    }

    /// Into Kafka, and into Postgres.
    pub fn commands(&self, verb: &str) -> [Rowtide; 2] {
        let kafka = command(verb, &self.postgres.url, &Broker::shared().url());
        [kafka.set("format", "json"), self.postgres.command(verb)]
    }

    pub fn spawn(&self) -> [Running; 2] {
        self.commands("run").map(|run| run.spawn())
    }

    #[track_caller]
    pub fn sync(&self) -> [Exit; 2] {
        let [kafka, postgres] = self.commands("run").map(|run| run.once().spawn());
        [kafka.wait().expect_code(0), postgres.wait().expect_code(0)]
    }

    /// Runs the statements, catches up, and compares `tables`.
    #[track_caller]
    pub fn follow(&self, statements: &str, tables: &[&str]) -> [Exit; 2] {
        self.sql(statements);
        let exits = self.sync();
        self.assert_equal(tables);
        exits
    }

    #[track_caller]
    pub fn assert_equal(&self, tables: &[&str]) {
        for table in tables {
            mirrored(self.db(), table);
        }
        self.postgres.assert_equal(tables);
    }

    #[track_caller]
    pub fn await_equal(&self, [kafka, postgres]: &mut [Running; 2], tables: &[&str]) {
        for table in tables {
            await_mirrored(kafka, self.db(), table);
        }
        self.postgres.await_equal(postgres, tables);
    }

    #[track_caller]
    pub fn ops(&self, table: &str) -> String {
        topic(self.db(), table).ops()
    }

    /// Both pipelines must stop and say `words`, each time, until `rowtide recopy` makes `t` right
    /// and the stream goes on. The word `secret` marks values that they must not show.
    #[track_caller]
    pub fn stop_until_recopied(&self, words: &[&str]) {
        let [kafka, postgres] = self.commands("run");
        for run in [&kafka, &postgres, &postgres] {
            let exit = stops(run, words).expect_log("rowtide recopy");
            assert!(!exit.stderr.contains("secret"), "{}", exit.stderr);
        }
        for recopy in self.commands("recopy").map(|recopy| recopy.spawn()) {
            recopy.wait().expect_code(0);
        }
        self.assert_equal(&["t"]);
        let next = self.db().text("SELECT MAX(id) + 1000 FROM t");
        let before = self.ops("t");
        self.follow(&format!("INSERT INTO t (id) VALUES ({next})"), &["t"]);
        assert_eq!(self.ops("t"), before + "c");
    }
}
