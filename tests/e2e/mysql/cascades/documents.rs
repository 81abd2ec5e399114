//! Into search and MongoDB.

use std::time::Duration;

use fastrand::Rng;
use rowtide_kit::conformance::variable;
use rowtide_kit::{MysqlDatabase, Rowtide};

use super::*;
use crate::documents::Documents;

const COPIED_AGAIN: &str = "again, because";

/// A cascade that sets a column of the keyless `notes` has that table copied again.
fn keyed() -> Vec<&'static str> {
    Vec::from_iter(TABLES.iter().copied().filter(|table| *table != "notes"))
}

fn run(source: &MysqlDatabase, sink: &Documents, tables: &[&str]) -> Rowtide {
    let command = sink.attach(&crate::rowtide().args(["run", &source.url()]));
    command.args(["--tables", &tables.join(",")])
}

/// Catches up and compares. Returns the log.
#[track_caller]
fn sync(source: &MysqlDatabase, sink: &Documents, tables: &[&str]) -> String {
    let log = run(source, sink, tables).once().succeed().stderr;
    for table in tables {
        sink.assert_holds(table, source.json(&format!("SELECT * FROM {table}")));
    }
    log
}

#[test]
fn my2_every_shape_of_cascade_reaches_documents_without_a_copy() {
    for (flavor, sink) in unlogged().zip(Documents::all()) {
        let source = database(flavor, &format!("{SHOP}{ROWS}"));
        sync(&source, &sink, &keyed());
        source.sql(&format!(
            "{MOVES}; UPDATE logins SET email = UPPER(email); {WRITES}"
        ));
        let log = sync(&source, &sink, &keyed());
        assert!(!log.contains(COPIED_AGAIN), "{log}");
    }
}

#[test]
fn my2_documents_that_cannot_be_told_are_copied_again() {
    const SCHEMA: &str = "
        CREATE TABLE towns (id bigint unsigned PRIMARY KEY, name varchar(20) UNIQUE) CHARSET utf8mb4;
        CREATE TABLE people (id int PRIMARY KEY, town varchar(20),
            FOREIGN KEY (town) REFERENCES towns (name) ON DELETE CASCADE) CHARSET utf8mb4;
        CREATE TABLE visits (town bigint unsigned, FOREIGN KEY (town) REFERENCES towns (id) ON DELETE SET NULL);
        CREATE TABLE sales (town bigint unsigned, FOREIGN KEY (town) REFERENCES towns (id) ON DELETE CASCADE);
        INSERT INTO towns VALUES (1, 'Zurich'), (2, 'Bern');
        INSERT INTO people VALUES (1, 'Zürich'), (2, 'Bern');
        INSERT INTO visits VALUES (1), (1), (2); INSERT INTO sales VALUES (1), (1), (2)";
    const TABLES: &[&str] = &["people", "visits", "sales"];
    for sink in Documents::all() {
        let source = database(Flavor::Mysql8, SCHEMA);
        run(&source, &sink, TABLES).once().succeed();
        source.sql("DELETE FROM towns WHERE id = 1");
        let log = run(&source, &sink, TABLES).once().succeed().stderr;
        let is_copied = |table| {
            log.lines()
                .any(|it| it.contains(COPIED_AGAIN) && it.contains(table))
        };
        assert_eq!(
            Vec::from_iter(TABLES.iter().copied().map(is_copied)),
            [true, true, false],
            "{log}"
        );
        assert_eq!(
            Vec::from_iter(TABLES.iter().map(|it| sink.rows(it).len())),
            [1, 3, 1]
        );
        assert_eq!(
            sink.rows("visits")
                .iter()
                .filter(|it| it["town"].is_null())
                .count(),
            2
        );
    }
}

#[test]
fn my2_random_writes_and_kills_leave_every_document_right() {
    let cases = variable("ROWTIDE_TEST_CASES", 1);
    for seed in 0..cases {
        let (source, sinks, tables) = (
            database(Flavor::Mysql8, &format!("{SHOP}{ROWS}")),
            Documents::all(),
            keyed(),
        );
        let (mut random, mut session) = (Rng::with_seed(seed), source.session());
        for _ in 0..3 {
            let running = sinks
                .each_ref()
                .map(|sink| run(&source, sink, &tables).spawn());
            for _ in 0..300 {
                let _refused = session.try_sql(&super::random::statement(&mut random));
                std::thread::sleep(Duration::from_millis(random.u64(..10)));
            }
            for mut victim in running {
                assert!(victim.is_running(), "seed {seed}: {}", victim.stderr());
                victim.kill();
            }
        }
        sinks
            .iter()
            .for_each(|sink| drop(sync(&source, sink, &tables)));
    }
}
