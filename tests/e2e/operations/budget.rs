//! A pipeline that is down does not fill its source's disk. Each test has a server of its own,
//! since all databases of a server write one log.

use rowtide_kit::servers::Postgres;
use rowtide_kit::{Answer, Database, Probe, Receiver, Running};

use super::{Replica, run, streaming};

const GAVE_UP: &str = "gave up the source's log, which had grown past 4.00 MiB";

fn server() -> Postgres {
    Postgres::options().without_fsync().start().unwrap()
}

fn replica(server: &Postgres) -> Replica {
    let mut replica = Replica::of(Database::create_on(server));
    replica.run = replica.run.set("log.budget.mb", 4);
    replica
}

fn write_log(db: &Database, megabytes: usize) {
    db.sql(&format!(
        "SELECT pg_logical_emit_message(true, 'x', repeat('x', {megabytes} << 20))"
    ));
}

/// Their types, with a `!` if they hold log.
fn slots(db: &Database) -> Vec<String> {
    db.column(
        "SELECT slot_type || repeat('!', (restart_lsn IS NOT NULL)::int) FROM pg_replication_slots",
    )
}

fn await_outage(probe: &Probe, running: &mut Running, retries: f64) {
    let wanted = probe.metric("retries_total", "") + retries;
    probe.wait_until(running, "retries", || {
        probe.metric("retries_total", "") >= wanted
    });
}

#[test]
fn a_mirror_gives_up_its_slot_at_the_budget_and_copies_again_even_after_a_kill() {
    let server = server();
    let replica = replica(&server);
    let (source, (probe, mut running)) = (&replica.source, streaming(&replica.run));
    replica.link.refuse();
    source.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)");
    write_log(source, 3);
    running.wait_for_log("of log for this pipeline, and after");
    await_outage(&probe, &mut running, 8.0);
    assert_eq!(slots(source), ["logical!"], "it is within its budget");
    let (held, room) = (
        probe.metric("source_held_bytes", ""),
        probe.metric("position_room_bytes", ""),
    );
    assert!(held > 3e6 && room < 1.1e6, "{held} and {room}");

    write_log(source, 2);
    running.wait_for_log(GAVE_UP);
    assert_eq!(slots(source), ["physical"]);
    assert_eq!(probe.metric("log_forfeits_total", ""), 1.0);
    running.kill();

    source.sql("INSERT INTO t VALUES (4)");
    replica.link.resume();
    replica.run.once().succeed().expect_log("starting anew");
    assert_eq!(replica.ids(), ["2", "3", "4"]);
    assert_eq!(slots(source), ["logical!"]);

    // Only its own decision lets it start anew unasked.
    source.drop_slots();
    let refused = replica.run.once().finish().expect_code(1);
    refused.expect_log("no longer exists");
}

#[test]
fn a_pipeline_that_has_failed_and_stays_up_still_guards_the_source() {
    let server = server();
    let replica = replica(&server);
    let (probe, mut running) = streaming(&replica.run);
    replica.target.sql("ALTER TABLE t ADD CHECK (id < 3)");
    replica.source.sql("INSERT INTO t VALUES (3)");
    running.wait_until("the failure", |_| probe.phase() == "failed");
    write_log(&replica.source, 5);
    running.wait_for_log(GAVE_UP);
    running.kill();

    let name = name_of(&replica);
    let drop = [
        "drop",
        &replica.source.url(),
        &replica.target.url(),
        "--name",
        &name,
    ];
    crate::rowtide().args(drop).succeed();
    assert_eq!(slots(&replica.source), [""; 0]);
}

fn name_of(replica: &Replica) -> String {
    replica
        .target
        .text("SELECT min(pipeline) FROM _rowtide._rowtide_state")
}

#[test]
fn events_are_given_up_only_under_a_budget_of_the_users_and_never_fired_again() {
    let (server, receiver) = (server(), Receiver::start());
    let source = Database::create_on(&server);
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let run = run(&source.url(), &receiver.url());
    let (probe, mut running) = streaming(&run);
    probe.wait_until(&mut running, "a measurement", || {
        probe.metric("source_held_bytes", "") > 0.0
    });
    assert!(!probe.get("metrics").unwrap().1.contains("room_bytes"));
    running.terminate();

    // The webhook's writer retries by itself, so the attempt is still streaming.
    receiver.answer(|_| Answer::status(503));
    let (probe, mut running) = streaming(&run.set("log.budget.mb", 4));
    source.sql("INSERT INTO t VALUES (2)");
    write_log(&source, 5);
    running.wait_for_log(GAVE_UP);
    running.wait_for_log("the pipeline gave up its log at `log.budget.mb`");
    running.wait_until("the failure", |_| probe.phase() == "failed");
    let requests = receiver.requests().into_iter();
    let mut events = requests.flat_map(|request| request.events());
    assert!(events.all(|(_, event)| event["op"] == "c"));
}

#[test]
fn an_instance_that_is_cut_off_from_the_sink_leaves_its_successor_the_slot() {
    let server = server();
    let replica = replica(&server);
    let (probe, mut cut_off) = streaming(&replica.run);
    replica.link.refuse();
    await_outage(&probe, &mut cut_off, 1.0);
    let (source, target) = (replica.source.url(), replica.target.url());
    let direct = ["run", &source, &target, "--name", &name_of(&replica)];
    let (successor, mut running) = streaming(&crate::rowtide().args(direct));

    // A long transaction holds the log, however well the successor does.
    let mut long = replica.source.session();
    long.sql("BEGIN; INSERT INTO t VALUES (3)");
    write_log(&replica.source, 5);
    cut_off.wait_for_log("cannot be given up: another process runs this pipeline");
    long.sql("COMMIT");
    successor.wait_until(&mut running, "the row", || replica.ids().len() == 3);
    assert_eq!(successor.copied(), 0);
}
