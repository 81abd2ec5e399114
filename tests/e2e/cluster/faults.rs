//! Three workers under load, through kills, freezes, cut links, a broker's restart and rolling
//! restarts.
//!
//! `ROWTIDE_TEST_SEED` picks other victims and another order, and `ROWTIDE_TEST_ROUNDS` more rounds.

use rowtide_kit::conformance::{seed, variable};
use rowtide_kit::servers::{Kafka, free_port};
use rowtide_kit::{Broker, Cluster, Database, Proxy, Signal, wait_until};
use serde_json::json;

use super::{Load, Shop, expect_steps, until_settled};
use crate::kafka::crash_unheard;
use crate::rowtide;

/// The shop's, and the history's.
const TASKS: usize = 8;

/// Some befall the owner of a connector. The log's keeps its slot meanwhile. The history's needs
/// no Kafka for its work, so only the target's fence stops it.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze(&'static str),
    /// From Kafka alone. What it has sent arrives when the link is back.
    CutOff(&'static str),
    BrokerRestart,
    RollingRestart,
}

#[test]
fn every_change_arrives_once_and_in_order_whatever_happens_to_the_workers() {
    let options = Kafka::options().without_optimiser();
    let mut options = options.property("group.min.session.timeout.ms", "1000");
    // Each worker has a link of its own to the broker.
    let ports = [(); 3].map(|()| free_port());
    let links = ports.map(Proxy::to);
    for (link, port) in links.iter().zip(ports) {
        options = options.listener_behind(link.port(), port);
    }
    let mut server = options.start().unwrap();
    let broker = Broker::at(&server.url());
    let cluster = Cluster::new(&rowtide(), &broker, "session.timeout.ms=3000");
    let join = |seat: usize| {
        cluster.join_with(&format!(
            "bootstrap.servers=localhost:{}",
            links[seat].port()
        ))
    };
    let mut workers = Vec::from([0, 1, 2].map(join));
    let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(seed()));
    shop.open(&workers[0]);

    let history = Database::create();
    let config = json!({
        "connector.class": "Pipeline",
        "source": shop.source.url(),
        "sink": history.url(),
        "tables": "counters",
        "write.mode": "history",
    });
    workers[0].run(&shop.name("history"), config);
    workers[0].until_streaming(&shop.name("history"));
    let until_arrived = |step: i64| {
        shop.until_arrived(step);
        let last = "SELECT coalesce(max(step), 0) FROM counters";
        wait_until("the history", || history.int(last) >= step);
    };

    let steps = Load::during(shop.writer(), |load| {
        let mut faults = [
            Fault::Kill,
            Fault::Freeze("log"),
            Fault::CutOff("log"),
            Fault::CutOff("history"),
            Fault::BrokerRestart,
            Fault::RollingRestart,
        ];
        for _ in 0..variable("ROWTIDE_TEST_ROUNDS", 1) {
            random.shuffle(&mut faults);
            for fault in faults {
                let placement = until_settled(TASKS, &workers);
                until_arrived(load.done() + 1);
                let seat = match fault {
                    Fault::Freeze(connector) | Fault::CutOff(connector) => {
                        let owner = &placement[&(shop.name(connector), 0)];
                        let seat = workers.iter().position(|it| it.api.worker_id() == owner);
                        seat.unwrap()
                    }
                    _ => random.usize(..3),
                };
                eprintln!("{fault:?} at step {}, of {placement:?}", load.done());
                let go_on_without = |others: &[_]| {
                    until_settled(TASKS, others);
                    until_arrived(load.done() + 1);
                };
                match fault {
                    Fault::Kill => {
                        workers.remove(seat).process.kill();
                        until_settled(TASKS, &workers);
                        workers.insert(seat, join(seat));
                    }
                    Fault::Freeze(_) => {
                        let mut frozen = workers.remove(seat);
                        frozen.process.signal(Signal::SIGSTOP);
                        go_on_without(&workers);
                        frozen.process.signal(Signal::SIGCONT);
                        workers.insert(seat, frozen);
                    }
                    Fault::CutOff(_) => {
                        let alone = workers.remove(seat);
                        links[seat].stall();
                        go_on_without(&workers);
                        links[seat].resume();
                        workers.insert(seat, alone);
                    }
                    Fault::BrokerRestart => {
                        crash_unheard(&mut server, &links);
                        server.start().unwrap();
                        links.iter().for_each(Proxy::resume);
                    }
                    // The next does not wait for the last one's tasks to settle.
                    Fault::RollingRestart => {
                        for seat in 0..3 {
                            workers.remove(seat).process.terminate();
                            workers.insert(seat, join(seat));
                        }
                    }
                }
            }
        }
        until_settled(TASKS, &workers);
    });
    until_arrived(steps);
    shop.audit(&broker, steps);
    let versions =
        history.rows("SELECT step FROM counters WHERE name = 'k1' ORDER BY change_order");
    let versions = versions
        .iter()
        .map(|it| it[0].as_ref().unwrap().parse().unwrap());
    expect_steps("the history", &Vec::from_iter(versions), steps);
}
