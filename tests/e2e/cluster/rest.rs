//! One cluster behind every worker's REST API.

use std::sync::Barrier;
use std::thread;

use rowtide_kit::{Broker, Files, Placement, Worker, unique_name, wait_until};
use serde_json::{Value, json};

use super::{cluster, until_settled};
use crate::worker::{Relay, STRINGS, path, race_for_a_slot, with};

#[test]
fn of_creations_at_one_moment_one_wins_and_every_worker_shows_that_one() {
    let cluster = cluster("");
    let workers = [(); 3].map(|()| cluster.join());
    for round in 0..5 {
        let (name, start) = (format!("näme {round}"), Barrier::new(3));
        let create = |worker: &Worker| {
            let config = json!({"connector.class": "FileStreamSink", "topics": unique_name()});
            let request = json!({"name": name, "config": config, "initial_state": "STOPPED"});
            start.wait();
            worker.api.post("/connectors", request)
        };
        let mut replies = thread::scope(|scope| {
            let calls = workers.each_ref().map(|it| scope.spawn(|| create(it)));
            calls.map(|call| call.join().unwrap())
        });
        replies.sort_by_key(|reply| reply.status);
        assert_eq!(
            replies.each_ref().map(|it| it.status),
            [201, 409, 409],
            "{replies:?}"
        );
        for worker in &workers {
            assert_eq!(
                worker.api.get(&path(&name, "/config")),
                replies[0].body["config"]
            );
        }
        workers[round % 3].api.delete(&path(&name, "")).expect(204);
        for worker in &workers {
            assert_eq!(worker.api.get("/connectors"), json!([]));
        }
    }
    race_for_a_slot(workers.each_ref());
    for topic in ["configs", "offsets", "status"] {
        let policy =
            Broker::shared().topic_config(&format!("{}-{topic}", cluster.name), "cleanup.policy");
        assert_eq!(policy.as_deref(), Some("compact"));
    }
}

#[test]
fn a_worker_acts_on_tasks_that_run_elsewhere_and_goes_on_with_them_from_kafka_alone() {
    let (cluster, relay) = (cluster(STRINGS), Relay::new());
    let first = cluster.join();
    relay.append("one\n");
    relay.run(&first);
    relay.expect("one\n");
    let workers = [first, cluster.join()];
    let placement = until_settled(2, &workers);
    let owner = &placement[&(relay.source.clone(), 0)];
    let [mut there, mut here] = workers;
    if here.api.worker_id() == owner {
        std::mem::swap(&mut here, &mut there);
    }
    let (api, source) = (&here.api, &relay.source);
    let states = || {
        let status = api.get(&path(source, "/status"));
        json!([status["connector"]["state"], status["tasks"][0]["state"]])
    };

    api.tell(source, "pause");
    assert_eq!(states(), json!(["PAUSED", "PAUSED"]));
    relay.append("two\n");
    api.tell(source, "resume");
    relay.expect("one\ntwo\n");
    here.until_streaming(source);
    let topics = || api.get(&path(source, "/topics"))[source]["topics"].clone();
    wait_until("the topic to be noted", || topics() == json!([relay.topic]));

    let starts = |worker: &Worker| {
        worker
            .process
            .stderr()
            .matches("-source` starts as")
            .count()
    };
    for call in ["/restart", "/tasks/0/restart"] {
        let before = starts(&there);
        api.post(&path(source, call), Value::Null).expect(204);
        here.until_streaming(source);
        assert_eq!(starts(&there), before + 1);
    }
    api.put(&path(source, "/topics/reset"), Value::Null)
        .expect(202);
    assert_eq!(topics(), json!([]));

    let logger = "/admin/loggers/rowtide_connect";
    (api.put(&format!("{logger}?scope=cluster"), json!({"level": "WARN"}))).expect(204);
    wait_until("the other worker's level", || {
        there.api.call("GET", logger, &Value::Null).body["level"] == "WARN"
    });

    api.tell(source, "stop");
    assert_eq!(states(), json!(["STOPPED", null]));
    let offset = json!({"partition": {"filename": relay.input()}, "offset": {"position": 4}});
    (api.patch(&path(source, "/offsets"), json!({"offsets": [offset]}))).expect(200);
    api.tell(source, "resume");
    relay.expect("one\ntwo\ntwo\n");

    for worker in [here, there] {
        assert!(!worker.files.path("state").exists());
        worker.process.terminate();
    }
    relay.append("three\n");
    let _last = cluster.join();
    relay.expect("one\ntwo\ntwo\nthree\n");
}

#[test]
fn load_stays_even_and_a_worker_that_comes_or_goes_moves_only_its_own_share() {
    let (cluster, files) = (cluster(STRINGS), Files::create());
    let mut workers = vec![cluster.join(), cluster.join()];
    let names = [(); 6].map(|()| unique_name());
    let config = |name: &str| json!({"connector.class": "FileStreamSource", "file": files.path(name), "topic": name});
    for name in &names {
        workers[0].api.create(name, config(name)).expect(201);
    }
    let moved = |from: &Placement, to: &Placement| {
        let tasks = from.iter().filter(|(task, worker)| to[*task] != **worker);
        Vec::from_iter(tasks.map(|(task, worker)| (worker.clone(), to[task].clone())))
    };

    let two = until_settled(6, &workers);
    workers.push(cluster.join());
    let three = until_settled(6, &workers);
    let moves = moved(&two, &three);
    assert_eq!(moves.len(), 2, "{moves:?}");

    let leaver = workers.remove(0);
    let left = leaver.api.worker_id().to_owned();
    leaver.process.terminate();
    let after = until_settled(6, &workers);
    assert!(moved(&three, &after).iter().all(|(from, _)| *from == left));

    // Connectors that are gone are no load.
    let api = &workers[0].api;
    for ((name, _), _) in after.iter().filter(|(_, it)| *it == api.worker_id()) {
        api.delete(&path(name, "")).expect(204);
    }
    until_settled(3, &workers);

    let named = |name: &str| with(config(name), json!({"rowtide.name": names[0]}));
    api.create("twin", named("twin")).expect(201);
    let refusal = workers[1].api.create("other", named("other")).refusal(400);
    assert!(
        refusal.contains("connector `twin` runs pipeline"),
        "{refusal}"
    );
}
