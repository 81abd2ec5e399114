//! The first copy joins the stream without a gap, whatever the application does meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rowtide_kit::servers::Flavor::{self, Mariadb, Mysql8, Mysql9};
use rowtide_kit::{MysqlDatabase, Probe, Running, wait_until};

use super::sinks::Sinks;
use super::*;

const WRITERS: usize = 4;

/// Runs `body` while several sessions each run `write` of one number after another.
fn while_writing(db: &MysqlDatabase, write: impl Fn(usize) -> String + Sync, body: impl FnOnce()) {
    let (ended, write) = (&AtomicBool::new(false), &write);
    thread::scope(|scope| {
        for first in 0..WRITERS {
            let mut session = db.session();
            session.sql(&write(first));
            scope.spawn(move || {
                let steps = (first + WRITERS..).step_by(WRITERS);
                for step in steps.take_while(|_| !ended.load(Relaxed)) {
                    session.sql(&write(step));
                }
            });
        }
        let _ending = Ending(ended);
        body();
    });
}

/// A server on which nearly always some commit is in the log and not yet visible.
fn slow_commits(flavor: Flavor) -> rowtide_kit::servers::Mysql {
    let options = match flavor {
        Mariadb => server(flavor)
            .setting("binlog-commit-wait-count", "100")
            .setting("binlog-commit-wait-usec", "30000"),
        _ => server(flavor).setting("binlog-group-commit-sync-delay", "30000"),
    };
    options.setting("sync-binlog", "1").start().unwrap()
}

fn counters(server: &str) -> MysqlDatabase {
    let db = MysqlDatabase::source_at(server);
    db.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT n, 0 FROM {}",
        numbers(2000)
    ));
    db
}

/// Raises a busy counter and a quiet one, adds a row, and removes one.
fn count(step: usize) -> String {
    format!(
        "UPDATE t SET n = n + 1 WHERE id = {}; UPDATE t SET n = n + 1 WHERE id = {};
         INSERT INTO t VALUES ({}, 0); DELETE FROM t WHERE id = {};",
        1 + step % WRITERS,
        101 + step % 900,
        10_000 + step,
        1001 + step % 1000,
    )
}

/// A change that is lost, repeated, or followed by an older copy breaks a counter's sequence.
#[track_caller]
fn assert_counters_rise_by_one(db: &MysqlDatabase) {
    let mut counters = HashMap::new();
    for event in topic(db, "t").events() {
        assert_ne!(event.op(), "t");
        if let Some(n) = event.after()["n"].as_i64() {
            let earlier = counters.insert(event.key.clone(), n);
            assert!(
                earlier.is_none_or(|earlier| earlier + 1 == n),
                "{earlier:?} before {}",
                event.value
            );
        }
    }
}

fn copy(sinks: &Sinks) {
    let runs = sinks
        .commands("run")
        .map(|run| run.set("snapshot.part.bytes", 16384));
    for running in runs.map(|run| run.once().spawn()) {
        running.wait().expect_code(0);
    }
}

#[test]
fn my10_joins_copy_and_stream_under_slow_commits_without_any_lock() {
    for flavor in [Mysql9, Mariadb] {
        let server = slow_commits(flavor);
        let sinks = Sinks::of(counters(&server.url()));
        // Nothing writes to this one, so it needs no lock either.
        sinks.sql("CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1), (1)");
        let write = |step| format!("BEGIN; {} COMMIT", count(step));
        while_writing(sinks.db(), write, || copy(&sinks));
        sinks.sync();
        sinks.assert_equal(&["t", "keyless"]);
        assert_counters_rise_by_one(sinks.db());
    }
}

const WITHOUT_VIEWS: &str = "CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1), (1);
     CREATE TABLE myisam (id int PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE neither (n int) ENGINE = MyISAM";

fn write_everywhere(step: usize) -> String {
    format!(
        "BEGIN; {} INSERT INTO keyless VALUES ({}); COMMIT;
         INSERT INTO myisam VALUES ({step}); INSERT INTO neither VALUES ({})",
        count(step),
        step % 3,
        step % 3,
    )
}

#[test]
fn my10_a_user_who_may_lock_tables_gets_busy_keyless_and_myisam_tables_exactly() {
    for flavor in flavors() {
        let server = slow_commits(flavor);
        let sinks = Sinks::of(counters(&server.url()));
        sinks.db().grant("LOCK TABLES");
        sinks.sql(WITHOUT_VIEWS);
        while_writing(sinks.db(), write_everywhere, || copy(&sinks));
        sinks.sync();
        sinks.assert_equal(&["t", "keyless", "myisam", "neither"]);
        assert_counters_rise_by_one(sinks.db());
        assert_eq!(
            sinks.ops("myisam").len(),
            table_rows(sinks.db(), "myisam").len()
        );
    }
}

/// Whether it finds a moment between two commits is luck, so both ends are right.
#[test]
fn my10_without_gtids_or_a_lock_a_busy_server_is_copied_exactly_or_the_grant_is_asked_for() {
    let server = slow_commits(Mysql8);
    let db = counters(&server.url());
    db.sql("CREATE TABLE keyless (n int)");
    let write = |step| {
        format!(
            "BEGIN; {} INSERT INTO keyless VALUES (1); COMMIT",
            count(step)
        )
    };
    while_writing(&db, write, || {
        let exit = to_kafka("run", &db).once().finish();
        if exit.code() != 0 {
            exit.expect_code(1).expect_log("GRANT LOCK TABLES");
        }
    });
    sync(&db);
    mirrored(&db, "t");
    mirrored(&db, "keyless");
    assert_counters_rise_by_one(&db);

    db.sql("CREATE TABLE myisam (n int) ENGINE = MyISAM");
    stops(
        &crate::rowtide().args(["run", &db.url()]),
        &["myisam", "GRANT LOCK TABLES"],
    );
}

/// Runs `body` while `statements`, in each database, wait for a semi-synchronous replica that is
/// not there. They are in the log then, and no read view has them.
fn while_held<T>(
    flavor: Flavor,
    dbs: [&MysqlDatabase; 2],
    statements: &str,
    body: impl FnOnce() -> T,
) -> T {
    let prefix = match flavor {
        Mariadb => "GLOBAL rpl_semi_sync_master",
        _ => "GLOBAL rpl_semi_sync_source",
    };
    let (db, mut session) = (dbs[0], dbs[0].session());
    db.sql(&format!(
        "SET {prefix}_wait_point = AFTER_SYNC, {prefix}_timeout = 600000, {prefix}_enabled = 1"
    ));
    let held = String::from_iter(dbs.map(|db| format!("USE {}; {statements};", db.name())));
    let commit = thread::spawn(move || session.sql(&format!("BEGIN; {held} COMMIT")));
    let waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
    wait_until("the commit to be held", || !db.rows(waiting).is_empty());
    let outcome = body();
    // A pipeline may wait for the commit or copy around it. This gives it time to go wrong.
    db.sql(&format!("DO SLEEP(3); SET {prefix}_enabled = 0"));
    commit.join().unwrap();
    outcome
}

#[test]
fn my10_a_commit_that_is_logged_but_not_yet_visible_is_lost_by_no_copy() {
    for flavor in flavors() {
        let (server, plain) = alone(server(flavor), "DO 0");
        let locking = MysqlDatabase::source_at(&server.url());
        locking.grant("LOCK TABLES");
        if flavor != Mariadb {
            plain.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
        }
        let dbs = [&plain, &locking];
        for db in dbs {
            db.sql(
                "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
                 CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1)",
            );
        }
        let write = |id| {
            format!(
                "UPDATE t SET n = n + 1 WHERE id = 1; DELETE FROM t WHERE id = {id};
                 INSERT INTO t VALUES ({id} + 10, 0); INSERT INTO keyless VALUES (1)"
            )
        };
        let await_both = |running: &mut [Running; 2], id| {
            for (db, running) in dbs.into_iter().zip(running) {
                db.sql(&format!(
                    "INSERT INTO t VALUES ({id}, 0); INSERT INTO keyless VALUES ({id})"
                ));
                await_mirrored(running, db, "t");
                await_mirrored(running, db, "keyless");
            }
        };
        let start = |db| {
            let probe = Probe::default();
            let mut running = probe.spawn(&to_kafka("run", db));
            running.wait_until("the pipeline to start", |_| !probe.phase().is_empty());
            running
        };
        let mut running = while_held(flavor, dbs, &write(2), || dbs.map(start));
        await_both(&mut running, 20);
        dbs.into_iter().for_each(assert_counters_rise_by_one);

        // Now the stream is past the commit before the copy begins.
        let recopy = || dbs.map(|db| to_kafka("recopy", db).spawn());
        for recopy in while_held(flavor, dbs, &write(3), recopy) {
            recopy.wait().expect_code(0);
        }
        await_both(&mut running, 21);
    }
}

#[test]
fn my10_ddl_during_the_first_copy_leaves_no_table_wrong() {
    let cases = [
        (
            "swapped",
            "ALTER TABLE swapped RENAME COLUMN a TO b, RENAME COLUMN b TO a",
        ),
        (
            "widened",
            "ALTER TABLE widened ADD c int DEFAULT 7 AFTER id",
        ),
        (
            "narrowed",
            "ALTER TABLE narrowed DROP filler; UPDATE narrowed SET b = 9",
        ),
        ("rebuilt", "ALTER TABLE rebuilt FORCE, ALGORITHM = COPY"),
        ("emptied", "TRUNCATE emptied"),
        (
            "replaced",
            "DROP TABLE replaced; CREATE TABLE replaced (id int PRIMARY KEY, b int, a int)",
        ),
    ];
    let tables = cases.map(|(table, _)| table);
    for flavor in [Mysql9, Mariadb] {
        let db = MysqlDatabase::source(flavor);
        for table in tables {
            db.sql(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, a int, b int, filler text);
                 INSERT INTO {table} SELECT n, 1, 2, REPEAT('x', 150) FROM {}",
                numbers(400)
            ));
        }
        let mut sinks = Sinks::of(db);
        let proxy = sinks.proxy();
        let runs = (sinks.commands("run")).map(|run| {
            run.set("snapshot.part.bytes", 8192)
                .set("snapshot.max.threads", 1)
        });
        let probes = [(); 2].map(|()| Probe::default());
        proxy.delay(Duration::from_millis(10));
        let mut running = [0, 1].map(|it| probes[it].spawn(&runs[it]));
        for (probe, running) in probes.iter().zip(&mut running) {
            probe.wait_until(running, "copied rows", || probe.copied() > 0);
        }
        proxy.stall();
        assert!(
            probes
                .iter()
                .all(|probe| probe.copied() < 400 * tables.len())
        );
        thread::scope(|scope| {
            // One that the copy has open waits for it, and the others go ahead.
            for (table, ddl) in cases {
                let mut session = sinks.db().session();
                scope.spawn(move || {
                    session.sql(&format!(
                        "UPDATE {table} SET a = 3 WHERE id % 100 = 0; {ddl};
                         INSERT INTO {table} (id, a, b) VALUES (1000, 5, 6)"
                    ));
                });
            }
            sinks.sql("DO SLEEP(0.5)");
            proxy.delay(Duration::ZERO);
            proxy.resume();
        });
        sinks.await_equal(&mut running, &tables);

        // Each row shows its values under the old names, then under the new ones, and never back.
        let mut swapped = HashMap::new();
        for event in topic(sinks.db(), "swapped").events() {
            let row = event.after();
            if !row.is_null() && row["id"] != 1000 {
                let now = row["a"] == 2;
                assert!(
                    swapped
                        .insert(event.key.clone(), now)
                        .is_none_or(|earlier| now || !earlier),
                    "{row}"
                );
            }
        }
    }
}
