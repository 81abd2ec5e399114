//! pgbench runs while the pipelines are killed at random.

use std::process::Stdio;
use std::time::Duration;

use rowtide_kit::servers::Postgres;
use rowtide_kit::{Broker, wait_until};

use super::*;

const TABLES: &[&str] = &[
    "pgbench_accounts",
    "pgbench_branches",
    "pgbench_tellers",
    "pgbench_history",
];
const KILLS: usize = 12;
/// Each transaction adds one amount to each of these.
const SUMS: &str = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(bbalance) FROM pgbench_branches),
                           (SELECT sum(tbalance) FROM pgbench_tellers), (SELECT coalesce(sum(delta), 0) FROM pgbench_history)";

/// Starts each of `runs` and kills it, again and again. `look` is called all the while, and then until it
/// has seen enough.
fn under_pgbench(
    runs: impl Fn(&Replica) -> Vec<Rowtide>,
    mut look: impl FnMut(&Replica) -> bool,
) -> (Replica, Postgres) {
    let server = Postgres::options().without_fsync().start().unwrap();
    let replica = Replica {
        source: Database::create_on(&server),
        target: Database::create(),
        settings: Vec::new(),
    };
    let pgbench = |args: &str| {
        let mut command = server.tool("pgbench");
        command
            .args(args.split(' '))
            .arg(replica.source.url())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    };
    assert!(
        pgbench("--initialize --foreign-keys")
            .status()
            .unwrap()
            .success()
    );
    replica
        .source
        .sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let mut load = pgbench("--no-vacuum --client=2 --rate=400 --time=600")
        .spawn()
        .unwrap();

    let (runs, mut random) = (runs(&replica), fastrand::Rng::with_seed(4));
    let mut running = Vec::from_iter(runs.iter().map(Rowtide::spawn));
    for _ in 0..KILLS {
        for _ in 0..random.usize(1..12) {
            look(&replica);
            std::thread::sleep(Duration::from_millis(random.u64(..100)));
        }
        let which = random.usize(..runs.len());
        let mut victim = running.remove(which);
        assert!(victim.is_running(), "{}", victim.stderr());
        victim.kill();
        running.insert(which, runs[which].spawn());
    }
    let count = |db: &Database| db.rows("SELECT count(*) FROM pgbench_history").remove(0);
    let before = count(&replica.source);
    wait_until("more transactions", || {
        let has_seen_enough = look(&replica);
        has_seen_enough && count(&replica.source) != before
    });
    load.kill().unwrap();
    load.wait().unwrap();
    drop(running);
    runs.iter().for_each(|run| drop(run.once().succeed()));
    replica.assert_equal(TABLES);
    (replica, server)
}

#[test]
fn rt1_sq7_a_reader_never_sees_half_a_transaction() {
    let mut seen = std::collections::BTreeSet::new();
    let runs = |replica: &Replica| {
        replica.sync();
        vec![replica.command("run")]
    };
    under_pgbench(runs, |replica| {
        let sums = replica.target.rows(SUMS).remove(0);
        assert!(sums.iter().all(|sum| *sum == sums[0]), "{sums:?}");
        seen.insert(sums);
        seen.len() >= 20
    });
}

#[test]
fn rt1_kf2_balances_end_equal_through_kafka() {
    let kafka = Broker::shared().url();
    let runs = |replica: &Replica| {
        let produce = rowtide()
            .args(["run", &replica.source.url(), &kafka])
            .set("topic.creation.default.partitions", 3);
        let consume = rowtide().args(["run", &kafka, &replica.target.url()]);
        // The topics must be there for the second pipeline's first start.
        produce.once().succeed();
        vec![
            produce,
            consume.set("topics.regex", format!("{}\\..*", replica.source.name())),
        ]
    };
    under_pgbench(runs, |_| true);
}

#[test]
fn sq7_a_commit_whose_reply_is_lost_is_not_repeated() {
    let replica = Replica::of("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL");
    let (proxy, url) = replica.target.proxy();
    let run = rowtide().args(["run", &replica.source.url(), &url]);
    run.once().succeed();
    // A deferred trigger keeps the commit waiting, so the link can be cut while it is under way.
    replica.target.sql(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER linger AFTER UPDATE ON _rowtide._rowtide_state INITIALLY DEFERRED FOR EACH ROW
         WHEN (NEW.name = 'entry.stream') EXECUTE FUNCTION public.linger()",
    );
    let mut running = run.spawn();
    replica.source.sql("INSERT INTO t VALUES (0)");
    running.wait_until("the first row", |_| {
        replica.target.int("SELECT count(*) FROM t") == 1
    });
    let mut holder = replica.target.session();
    holder.sql("SELECT pg_advisory_lock(7)");
    replica.source.sql("INSERT INTO t VALUES (1), (1)");
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    running.wait_until("the commit", |_| replica.target.int(waiting) > 0);
    proxy.refuse();
    holder.sql("SELECT pg_advisory_unlock(7)");
    running.wait_until("it to land", |_| replica.target.int(waiting) == 0);
    proxy.resume();
    replica.source.sql("INSERT INTO t VALUES (2)");
    running.wait_until("the last row", |_| {
        replica.target.int("SELECT max(n) FROM t") == 2
    });
    replica.assert_equal(&["t"]);
}
