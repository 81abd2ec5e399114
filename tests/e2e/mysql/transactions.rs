//! Only what was committed arrives, and all of it once, wherever the stream is cut.

use rowtide_kit::servers::Flavor::{Mariadb, Mysql8, Mysql9};
use rowtide_kit::{Broker, MysqlDatabase, MysqlSession, Running};

use super::sinks::Sinks;
use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

fn prepare(db: &MysqlDatabase, name: &str, id: u32) -> MysqlSession {
    let mut session = db.session();
    session.sql(&format!(
        "XA START '{name}'; INSERT INTO t VALUES ({id}); XA END '{name}'; XA PREPARE '{name}'"
    ));
    session
}

#[test]
fn my7_a_prepared_transaction_arrives_when_it_commits_even_after_a_kill() {
    for flavor in flavors() {
        let (_server, db) = alone(server(flavor), TABLE);
        // This one is older than the pipeline, and the copy cannot see it.
        let mut early = prepare(&db, "early", 10);
        let sinks = Sinks::of(db);
        let mut running = sinks.spawn();
        sinks.await_equal(&mut running, &["t"]);

        let mut kept = prepare(sinks.db(), "kept", 20);
        let mut undone = prepare(sinks.db(), "undone", 30);
        sinks.sql("FLUSH BINARY LOGS; INSERT INTO t VALUES (2)");
        sinks.await_equal(&mut running, &["t"]);
        drop(running.map(Running::kill));

        undone.sql("XA ROLLBACK 'undone'");
        sinks.sql("INSERT INTO t VALUES (3)");
        kept.sql("XA COMMIT 'kept'");
        early.sql("XA COMMIT 'early'");
        // A name is free again once its transaction has ended.
        prepare(sinks.db(), "undone", 40).sql("XA COMMIT 'undone'");
        sinks.follow(
            "XA START 'one'; INSERT INTO t VALUES (50); XA END 'one'; XA COMMIT 'one' ONE PHASE",
            &["t"],
        );
        let ids = [2, 3, 20, 10, 40, 50].map(|id| format!(r#"c {{"id":{id}}}"#));
        assert_eq!(changes(sinks.db(), "t"), ids);
        assert_eq!(sinks.ops("t"), "rcccccc");
    }
}

/// After a MyISAM write the server logs the rows that were undone too.
#[test]
fn my7_rows_that_were_rolled_back_do_not_arrive() {
    // With GTIDs, MySQL refuses such a transaction.
    for flavor in [Mysql8, Mariadb] {
        let db = database(flavor, TABLE);
        db.sql("CREATE TABLE m (id int PRIMARY KEY) ENGINE = MyISAM; INSERT INTO m VALUES (1)");
        db.grant("LOCK TABLES");
        let sinks = Sinks::copied(db);
        sinks.follow(
            "BEGIN; INSERT INTO t VALUES (2); SAVEPOINT outer_one; INSERT INTO t VALUES (3);
             SAVEPOINT inner_one; INSERT INTO m VALUES (2); DELETE FROM t WHERE id = 1;
             ROLLBACK TO inner_one; INSERT INTO t VALUES (4); ROLLBACK TO OUTER_ONE;
             INSERT INTO t VALUES (5); COMMIT;
             BEGIN; INSERT INTO t VALUES (6); INSERT INTO m VALUES (3); ROLLBACK",
            &["t", "m"],
        );
        assert_eq!([sinks.ops("t"), sinks.ops("m")], ["rcc", "rcc"]);
    }
}

/// Far more than the sockets hold, so a stall cuts the transaction in two.
const ROWS: usize = 40_000;
const WIDE: &str = "CREATE TABLE t (id int PRIMARY KEY, note text)";

fn insert_many(db: &MysqlDatabase) {
    db.sql(&format!(
        "INSERT INTO t SELECT n, REPEAT('x', 1000) FROM {}",
        numbers(ROWS)
    ));
}

#[track_caller]
fn assert_each_once(db: &MysqlDatabase) {
    let mut last = 0;
    topic(db, "t").scan(|event| {
        last += 1;
        assert_eq!(event.after()["id"], last);
    });
    assert_eq!(last, ROWS);
}

#[test]
fn my19_a_kill_inside_a_large_transaction_loses_and_repeats_nothing() {
    let (_server, db) = alone(server(Mysql8), WIDE);
    let mut sinks = Sinks::of(db);
    let proxy = sinks.proxy();
    let [kafka, postgres] = sinks.commands("run");
    // The sink commits a part of the transaction well within this.
    let kafka = kafka.set("producer.transaction.timeout.ms", 6000);
    let mut pipelines = [&kafka, &postgres].map(streaming);
    insert_many(sinks.db());
    for (probe, running) in &mut pipelines {
        probe.wait_until(running, "the first rows", || {
            probe.metric("lag_seconds", "") > 0.0
        });
    }
    proxy.stall();
    let (probe, running) = &mut pipelines[0];
    probe.wait_until(running, "a commit", || probe.changes() > 0);
    assert!(probe.changes() < ROWS);
    assert_eq!(sinks.postgres.target.int("SELECT count(*) FROM t"), 0);
    drop(pipelines.map(|(_, running)| running.kill()));
    proxy.cut();
    proxy.resume();

    sinks.sync();
    assert_each_once(sinks.db());
    assert_eq!(
        sinks.postgres.target.int("SELECT count(*) FROM t"),
        ROWS as i64
    );
}

/// These transactions end in a statement, and have no XID event.
#[test]
fn my19_writes_to_myisam_are_committed_at_once_and_survive_a_kill() {
    for flavor in flavors() {
        let db = database(
            flavor,
            "CREATE TABLE t (n int) ENGINE = MyISAM; INSERT INTO t VALUES (1)",
        );
        db.grant("LOCK TABLES");
        let sinks = Sinks::of(db);
        let mut running = sinks.spawn();
        sinks.await_equal(&mut running, &["t"]);
        sinks.sql("INSERT INTO t VALUES (1), (2)");
        sinks.await_equal(&mut running, &["t"]);
        drop(running.map(Running::kill));
        sinks.follow(
            "UPDATE t SET n = 3 WHERE n = 1 LIMIT 1; INSERT INTO t VALUES (2)",
            &["t"],
        );
        assert_eq!(sinks.ops("t"), "rccuc");
    }
}

const DUMPS: &str =
    "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%' ORDER BY id";

/// A server ends a dump when another one starts under the same replica id.
#[test]
fn my21_two_pipelines_read_one_server_and_each_resumes_a_dropped_dump() {
    for flavor in [Mysql9, Mariadb] {
        let (_server, db) = alone(server(flavor), TABLE);
        let sinks = Sinks::of(db);
        let [(first, kafka), (second, postgres)] = sinks.commands("run").each_ref().map(streaming);
        let mut running = [kafka, postgres];
        for id in 2..5 {
            sinks.sql(&format!("INSERT INTO t VALUES ({id})"));
            sinks.await_equal(&mut running, &["t"]);
        }
        assert_eq!(
            [first, second].map(|probe| probe.metric("retries_total", "")),
            [0.0; 2]
        );

        let dumps = sinks.db().lines(DUMPS);
        assert!(dumps.len() >= 2, "{dumps:?}");
        for dump in dumps {
            // The dump of a copy that has ended may go by itself.
            let _ = sinks.db().try_sql(&format!("KILL {dump}"));
        }
        sinks.sql("INSERT INTO t VALUES (5)");
        sinks.await_equal(&mut running, &["t"]);
        assert_eq!(sinks.ops("t"), "rcccc");
    }
}

/// A process that is frozen reads as little as one whose sink has stalled.
#[test]
fn my21_a_stall_that_outlasts_net_write_timeout_loses_nothing() {
    use rowtide_kit::Signal::{SIGCONT, SIGSTOP};
    let (_server, db) = alone(server(Mysql9).setting("net-write-timeout", "1"), WIDE);
    let run = command("run", &db.url(), &Broker::shared().url()).set("format", "json");
    let (probe, mut running) = streaming(&run);
    running.signal(SIGSTOP);
    insert_many(&db);
    db.sql("DO SLEEP(3)");
    running.signal(SIGCONT);
    probe.wait_until(&mut running, "every row", || probe.changes() >= ROWS);
    running.terminate();
    assert_each_once(&db);
}
