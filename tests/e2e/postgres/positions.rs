//! Where the stream starts, what it acknowledges, and when the log no longer reaches back.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rowtide_kit::servers::Process;
use rowtide_kit::{Broker, Signal};
use serde_json::json;

use super::*;
use crate::rowtide;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";
const OUR_SLOT: &str = "pg_replication_slots WHERE database = current_database() AND NOT temporary";

#[test]
fn pg3_loses_nothing_of_interleaved_transactions_across_a_kill() {
    let (_server, db) = alone(server(), TABLE);
    let mut running = run(&db).spawn();
    await_mirrored(&mut running, &db, "t");

    let mut first = db.session();
    first.sql("BEGIN");
    // The rows of a COPY share one place in the log.
    let mut copy = first.client().copy_in("COPY t FROM STDIN").unwrap();
    std::io::Write::write_all(&mut copy, b"10\n11\n12\n").unwrap();
    copy.finish().unwrap();
    db.sql("INSERT INTO t VALUES (20)");
    let written = db.text("SELECT pg_current_wal_lsn()");
    await_mirrored(&mut running, &db, "t");
    await_row(
        &db,
        &format!("SELECT FROM {OUR_SLOT} AND confirmed_flush_lsn >= '{written}'"),
    );
    running.kill();
    first.sql("INSERT INTO t VALUES (13); COMMIT");

    sync(&db);
    assert_eq!(
        afters(&db, "t"),
        [1, 2, 20, 10, 11, 12, 13].map(|id| json!({ "id": id }))
    );
    let mut topic = topic(&db, "t");
    let positions = topic.events()[2..]
        .iter()
        .map(|event| ["lsn", "ordinal"].map(|part| event.source()[part].as_i64().unwrap()));
    assert!(positions.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn pg4_joins_copy_and_stream_under_writes() {
    let db = database(
        "CREATE TABLE t (id int PRIMARY KEY, n int);
         INSERT INTO t SELECT id, 0 FROM generate_series(1, 5000) id",
    );
    let copied = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = db.session();
            for id in (5001..).take_while(|_| !copied.load(Relaxed)) {
                session.sql(&format!(
                    "UPDATE t SET n = n + 1 WHERE id = {}; INSERT INTO t VALUES ({id}, 0);
                     DELETE FROM t WHERE id = {id} - 2; SELECT pg_sleep(0.002)",
                    id * 97 % 5000
                ));
            }
        });
        let _ending = crate::Ending(&copied);
        run(&db).set("snapshot.part.bytes", 32768).once().succeed();
    });
    sync(&db);
    mirrored(&db, "t");
    let mut counters = std::collections::HashMap::new();
    for row in afters(&db, "t") {
        let n = row["n"].as_i64().unwrap();
        let earlier = counters.insert(row["id"].clone(), n);
        assert!(earlier.is_none_or(|earlier| earlier + 1 == n), "{row}");
    }
}

#[test]
fn pg4_includes_a_commit_that_is_logged_but_not_yet_visible() {
    let (_server, db) = alone(HeldCommit::server(), TABLE);
    let commit = HeldCommit::of(&db, "INSERT INTO t VALUES (3)");
    let mut running = run(&db).spawn();
    await_row(
        &db,
        "SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'",
    );
    commit.release(&db);
    await_mirrored(&mut running, &db, "t");
    db.sql("INSERT INTO t VALUES (4)");
    assert_eq!(await_mirrored(&mut running, &db, "t").len(), 4);
}

/// After `damage` to its slot the pipeline must stop, each time, until a recopy makes it right.
fn stops_until_recopied(db: &Database, problem: &str, damage: impl FnOnce(&str)) {
    sync(db);
    db.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)");
    await_row(db, &format!("SELECT FROM {OUR_SLOT} AND NOT active"));
    damage(&db.text(&format!("SELECT slot_name FROM {OUR_SLOT}")));
    for _ in 0..2 {
        stops(&run(db), &[problem, "rowtide recopy"]);
    }
    assert_eq!(topic(db, "t").ops(), "rr");
    pipeline("recopy", db).succeed();
    db.sql("INSERT INTO t VALUES (4)");
    sync(db);
    assert_eq!(mirrored(db, "t"), "rrtrrc");
}

#[test]
fn pg5_stops_for_a_dropped_slot() {
    let db = database(TABLE);
    stops_until_recopied(&db, "no longer exists", |slot| {
        db.sql(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    });
}

#[test]
fn pg5_stops_for_a_recreated_slot() {
    let db = database(TABLE);
    stops_until_recopied(&db, "created anew", |slot| {
        db.sql(&format!(
            "SELECT pg_drop_replication_slot('{slot}');
             SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        ));
    });
}

#[test]
fn pg5_stops_for_a_slot_advanced_by_hand() {
    let db = database(TABLE);
    stops_until_recopied(&db, "advanced", |slot| {
        db.sql(&format!(
            "SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"
        ));
    });
}

#[test]
fn pg5_stops_for_an_invalidated_slot() {
    let (_server, db) = alone(server().setting("max_slot_wal_keep_size", "16MB"), TABLE);
    stops_until_recopied(&db, "invalidated", |_| {
        let mut superuser = db.superuser();
        while !holds(
            &mut superuser,
            &format!("SELECT FROM {OUR_SLOT} AND wal_status = 'lost'"),
        ) {
            superuser.sql("SELECT pg_switch_wal(); CHECKPOINT");
        }
    });
}

/// A primary with a pipeline that has copied `t`, and a standby.
struct Cluster {
    db: Database,
    primary: Postgres,
    standby: Postgres,
}

impl Cluster {
    fn start() -> Self {
        let (primary, db) = alone(server().setting("hot_standby_feedback", "on"), TABLE);
        db.superuser()
            .sql("SELECT pg_create_physical_replication_slot('standby', true)");
        let standby = primary.standby().unwrap();
        let mut session = Session::connect(&standby.url());
        session.sql("ALTER SYSTEM SET primary_slot_name = standby");
        let url = primary.url();
        session.sql(&format!("ALTER SYSTEM SET primary_conninfo = '{url}'"));
        session.sql("SELECT pg_reload_conf()");
        await_row(
            &db,
            "SELECT FROM pg_replication_slots WHERE slot_name = 'standby' AND active",
        );
        sync(&db);
        Self {
            db,
            primary,
            standby,
        }
    }

    /// A standby keeps a slot only once that has moved past what the standby itself still has.
    fn sync_slot(&self) {
        let mut standby = Session::connect(&self.standby.url());
        wait_until("the standby to keep the slot", || {
            self.db
                .superuser()
                .sql("SELECT pg_current_xact_id(); SELECT pg_log_standby_snapshot()");
            sync(&self.db);
            standby
                .try_sql("SELECT pg_sync_replication_slots()")
                .is_ok()
                && holds(
                    &mut standby,
                    "SELECT FROM pg_replication_slots WHERE synced AND NOT temporary",
                )
        });
    }

    fn on_standby(&self, verb: &str) -> Rowtide {
        let url = self.db.url_at(self.standby.port());
        rowtide().args([verb, &url, &Broker::shared().url()])
    }

    fn promote_and(&self, statements: &str) {
        self.standby.promote().unwrap();
        Session::connect(&self.db.url_at(self.standby.port())).sql(statements);
    }

    fn ids(&self) -> Vec<i64> {
        let rows = topic(&self.db, "t").rows();
        rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
    }
}

#[test]
fn pg6_goes_on_after_promotion_with_a_synced_slot() {
    let mut cluster = Cluster::start();
    cluster.sync_slot();
    cluster.db.sql("INSERT INTO t VALUES (3)");
    sync(&cluster.db);
    cluster.db.sql("INSERT INTO t VALUES (4)");
    cluster.primary.stop().unwrap();
    cluster.promote_and("INSERT INTO t VALUES (5)");
    for _ in 0..2 {
        cluster.on_standby("run").once().succeed();
    }
    assert_eq!(cluster.ids(), [1, 2, 3, 4, 5]);
    assert_eq!(topic(&cluster.db, "t").ops(), "rrccc");
}

#[test]
fn pg6_stops_after_promotion_without_a_synced_slot() {
    let mut cluster = Cluster::start();
    cluster.primary.stop().unwrap();
    cluster.promote_and("DELETE FROM t WHERE id = 1");
    stops(
        &cluster.on_standby("run"),
        &["no longer exists", "rowtide recopy"],
    );
    cluster.on_standby("recopy").succeed();
    assert_eq!(cluster.ids(), [2]);
}

#[test]
fn pg6_stops_when_the_sink_has_commits_that_the_new_primary_lacks() {
    let mut cluster = Cluster::start();
    cluster.sync_slot();
    cluster.standby.stop().unwrap();
    cluster.db.sql("INSERT INTO t VALUES (3)");
    sync(&cluster.db);
    cluster.primary.crash();
    cluster.standby.start().unwrap();
    // The new history grows past our position, so only the timeline gives it away.
    cluster.promote_and(
        "INSERT INTO t VALUES (4); SELECT pg_logical_emit_message(true, 'pad', repeat('x', 2000000))",
    );
    stops(&cluster.on_standby("run"), &["promoted", "rowtide recopy"]);
    cluster.on_standby("recopy").succeed();
    assert_eq!(cluster.ids(), [1, 2, 4]);
}

#[test]
fn pg21_releases_the_log_while_only_another_database_writes() {
    let (db, busy) = (database(TABLE), database(TABLE));
    let mut running = run(&db).spawn();
    await_mirrored(&mut running, &db, "t");
    busy.sql("INSERT INTO t SELECT generate_series(3, 20000)");
    let written = busy.text("SELECT pg_current_wal_lsn()");
    let mut superuser = db.superuser();
    running.wait_until("the slot to let go of the log", |_| {
        // The server moves a slot's start only at these records, which it writes every 15 s.
        superuser.sql("SELECT pg_log_standby_snapshot()");
        holds(
            &mut superuser,
            &format!("SELECT FROM {OUR_SLOT} AND restart_lsn >= '{written}'"),
        )
    });
    // What was acknowledged had been stored, or this would stop.
    running.kill();
    db.sql("INSERT INTO t VALUES (3)");
    sync(&db);
    assert_eq!(mirrored(&db, "t"), "rrc");
}

/// The sink is a pipe that nobody reads, since the shared broker cannot be stalled.
#[test]
fn pg22_keeps_its_connection_and_its_position_while_the_sink_stalls() {
    const ROWS: usize = 2000;
    let db = database("CREATE TABLE t (id int PRIMARY KEY, pad text)");
    let printing = brisk(&rowtide().args(["run", &db.url(), "--name", db.name()]))
        .set("database.timeout.ms", 4000);
    printing.once().succeed();
    db.sql(&format!(
        "INSERT INTO t SELECT id, repeat('x', 20000) FROM generate_series(1, {ROWS}) id"
    ));
    let (output, input) = std::io::pipe().unwrap();
    let _process = Process::spawn(
        printing
            .command()
            .stdout(input)
            .stderr(std::process::Stdio::null()),
        Signal::SIGKILL,
    )
    .unwrap();
    let mut lines = BufReader::new(output).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let commit = next()["source"]["lsn"].as_i64().unwrap();

    let sender = db.text(&format!("SELECT active_pid FROM {OUR_SLOT}"));
    let since = db.text("SELECT now()");
    await_row(
        &db,
        &format!(
            "SELECT FROM pg_stat_replication WHERE pid = {sender}
             AND reply_time > '{since}'::timestamptz + '6 s'"
        ),
    );
    let confirmed = format!("SELECT confirmed_flush_lsn - '0/0' FROM {OUR_SLOT}");
    assert!(db.int(&confirmed) <= commit);
    for id in 2..=ROWS {
        assert_eq!(next()["after"]["id"], id);
    }
    wait_until("the acknowledgement", || db.int(&confirmed) > commit);
}

#[test]
fn pg6_stops_for_a_restored_backup_even_once_its_log_has_passed_our_position() {
    let (mut server, db) = alone(server(), TABLE);
    sync(&db);
    server.stop().unwrap();
    let (data, backup) = (server.data_dir(), server.data_dir().with_extension("old"));
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-a")
            .args([&data, &backup])
            .status()
            .unwrap()
            .success()
    );
    server.start().unwrap();
    db.sql("INSERT INTO t VALUES (3); SELECT pg_logical_emit_message(true, 'pad', repeat('x', 2000000))");
    // A checkpoint lets the slot move on, and the run after that notes where to.
    let before = db.text("SELECT pg_current_wal_lsn()");
    let moved = format!("SELECT count(*) FROM {OUR_SLOT} AND restart_lsn >= '{before}'");
    run(&db).spawn().wait_until("the slot to move", |_| {
        db.superuser().sql("CHECKPOINT");
        db.int(&moved) == 1
    });
    sync(&db);

    server.stop().unwrap();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(backup, data).unwrap();
    server.start().unwrap();
    stops(&run(&db), &["restored", "rowtide recopy"]);
    db.sql("SELECT pg_logical_emit_message(true, 'pad', repeat('x', 4000000))");
    stops(&run(&db), &["has gone back", "rowtide recopy"]);
    pipeline("recopy", &db).succeed();
    sync(&db);
    assert_eq!(mirrored(&db, "t"), "rrctrr");
}
