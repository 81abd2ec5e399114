//! What becomes of the records while connectors and the worker come and go.

use std::sync::atomic::{AtomicBool, Ordering};

use rowtide_kit::{Broker, Signal, Worker, wait_until};
use serde_json::{Value, json};

use super::{Relay, STRINGS, path, race_for_a_slot, with, worker};

#[test]
fn each_line_counts_once_through_updates_pauses_restarts_and_a_kill() {
    let (mut worker, relay, done) = (worker(), Relay::new(), AtomicBool::new(false));
    Broker::shared().create_topic(&relay.topic, 1, &[]);
    relay.run(&worker);
    let (written, _worker) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let lines = (0..5_000).map(|number| format!("line {number}\n"));
            let lines = lines.take_while(|_| !done.load(Ordering::Relaxed));
            String::from_iter(lines.inspect(|line| {
                relay.append(line);
                std::thread::sleep(std::time::Duration::from_millis(2));
            }))
        });
        for (name, config) in [
            (&relay.source, relay.source_config()),
            (&relay.sink, relay.sink_config()),
        ] {
            worker.until_started(name);
            let edited = with(config.clone(), json!({"tasks.max": 4}));
            worker.api.put(&path(name, "/config"), edited).expect(200);
            worker.until_started(name);
            worker.api.tell(name, "pause");
            worker.api.tell(name, "resume");
            worker
                .api
                .post(&path(name, "/restart"), Value::Null)
                .expect(204);
            worker.until_started(name);
            worker.api.delete(&path(name, "")).expect(204);
            worker.run(name, config);
        }
        worker = worker.restart(Signal::SIGKILL);
        done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), worker)
    });
    relay.append("end\n");
    relay.expect(&format!("{written}end\n"));
}

#[test]
fn a_new_transform_applies_to_later_records_and_a_refused_config_to_none() {
    let (worker, relay) = (worker(), Relay::new());
    relay.append("a\n");
    relay.run(&worker);
    relay.expect("a\n");
    let config = path(&relay.source, "/config");
    let refusal = worker
        .api
        .patch(&config, json!({"transforms": "h", "topci": "x"}))
        .refusal(400);
    assert!(
        refusal.contains("unknown setting `topci`; the nearest is `topic`"),
        "{refusal}"
    );
    relay.append("b\n");
    relay.expect("a\nb\n");

    let hoist = json!({"transforms": "h", "transforms.h.type": "HoistField$Value", "transforms.h.field": "line"});
    worker.api.patch(&config, hoist).expect(200);
    relay.append("c\n");
    relay.expect("a\nb\nStruct{line=c}\n");

    let topics = |name: &str| worker.api.get(&path(name, "/topics"))[name]["topics"].clone();
    worker
        .api
        .put(&path(&relay.sink, "/topics/reset"), Value::Null)
        .expect(202);
    assert_eq!(
        [topics(&relay.source), topics(&relay.sink)],
        [json!([relay.topic]), json!([])]
    );
    relay.append("d\n");
    wait_until("the topic to be used again", || {
        topics(&relay.sink) == json!([relay.topic])
    });
}

#[test]
fn a_failing_connector_disturbs_no_other_and_goes_on_after_a_restart() {
    let (worker, good, bad) = (worker(), Relay::new(), Relay::new());
    std::fs::write(bad.input(), b"fine\nnot \xff text\n").unwrap();
    good.run(&worker);
    bad.run(&worker);
    assert!(
        worker
            .api
            .failure(&bad.source)
            .contains("it is not text in UTF-8")
    );
    good.append("a\n");
    good.expect("a\n");
    assert_eq!(worker.api.get("/health")["status"], "healthy");

    std::fs::write(bad.input(), "fine\nnow text\n").unwrap();
    for (name, state) in [(&bad.source, "RESTARTING"), (&good.source, "RUNNING")] {
        let restart = path(name, "/restart?includeTasks=true&onlyFailed=true");
        assert_eq!(
            worker.api.post(&restart, Value::Null).expect(202)["tasks"][0]["state"],
            state
        );
    }
    bad.expect("fine\nnow text\n");

    let streaming = || {
        let metrics = worker.api.get("/metrics");
        let lines = metrics.as_str().unwrap().lines();
        (lines.filter(|it| it.contains("phase=\"streaming\"") && it.ends_with(" 1"))).count()
    };
    assert_eq!(streaming(), 4);
    worker.api.tell(&bad.source, "pause");
    worker.api.delete(&path(&bad.sink, "")).expect(204);
    wait_until("the two to leave the metrics", || streaming() == 2);
}

#[test]
fn a_connector_that_is_stuck_in_a_script_holds_up_no_other() {
    // With one thread for the worker, the script would have it for good.
    let rowtide = crate::rowtide().env("TOKIO_WORKER_THREADS", "1");
    let (worker, relay) = (Worker::start(&rowtide, STRINGS), Relay::new());
    let script = json!({
        "file": relay.files.path("stuck.txt"),
        "transforms": "s",
        "transforms.s.type": "Script",
        "transforms.s.script": "while (event.value === 'b');",
        "transforms.s.timeout.ms": 600_000,
    });
    relay.append("a\n");
    relay.run(&worker);
    relay.expect("a\n");
    worker.run(&relay.topic, with(relay.sink_config(), script));
    let mut lines = "a\n".to_owned();
    for line in ["b\n", "c\n", "d\n"] {
        relay.append(line);
        lines += line;
        relay.expect(&lines);
    }
    worker.api.get("/health");
}

#[test]
fn connectors_of_any_name_survive_a_restart_in_their_state() {
    let (worker, relay) = (worker(), Relay::new());
    let (name, escaped) = ("../Größe 1/2?", "..%2FGr%C3%B6%C3%9Fe%201%2F2%3F");
    worker.api.create(name, relay.source_config()).expect(201);
    worker.api.tell(escaped, "pause");
    let stopped =
        json!({"name": "idle", "config": relay.sink_config(), "initial_state": "STOPPED"});
    worker.api.post("/connectors", stopped).expect(201);
    worker.api.create("gone", relay.sink_config()).expect(201);
    worker.api.delete("/connectors/gone").expect(204);

    let worker = worker.restart(Signal::SIGKILL);
    assert_eq!(worker.api.get("/connectors"), json!([name, "idle"]));
    let state = |name| worker.api.get(&path(name, "/status"))["connector"]["state"].clone();
    assert_eq!([state(escaped), state("idle")], ["PAUSED", "STOPPED"]);
    relay.append("a\n");
    worker.api.tell(escaped, "resume");
    worker.api.tell("idle", "resume");
    relay.expect("a\n");
}

#[test]
fn of_connectors_that_ask_for_one_slot_at_one_moment_one_is_made() {
    race_for_a_slot([&worker(); 3]);
}

#[test]
fn two_workers_with_the_same_connector_each_keep_their_own_position() {
    let (workers, relay) = ([worker(), worker()], Relay::new());
    relay.append("a\n");
    for worker in &workers {
        worker.run(&relay.source, relay.source_config());
    }
    workers[0].run(&relay.sink, relay.sink_config());
    relay.expect("a\na\n");
    relay.append("b\n");
    relay.expect("a\na\nb\nb\n");
}

#[test]
fn a_loggers_level_holds_for_those_below_it_and_takes_effect_at_once() {
    let (worker, relay) = (worker(), Relay::new());
    let (api, logger) = (&worker.api, "/admin/loggers/org.apache.kafka.connect");
    let debug_lines = || {
        api.post(&path(&relay.source, "/restart"), Value::Null)
            .expect(204);
        worker.process.stderr().matches("is set up anew").count()
    };
    api.create(&relay.source, relay.source_config()).expect(201);
    assert_eq!(
        api.get("/admin/loggers"),
        json!({"root": {"level": "INFO", "last_modified": null}})
    );
    api.call("GET", logger, &Value::Null).refusal(404);
    api.put(logger, json!({"level": "loud"})).refusal(404);
    assert_eq!(debug_lines(), 0);

    assert_eq!(
        api.put(logger, json!({"level": "debug"})).expect(200),
        json!(["org.apache.kafka.connect"])
    );
    assert_eq!(debug_lines(), 1);
    api.put(
        "/admin/loggers/root?scope=cluster",
        json!({"level": "WARN"}),
    )
    .expect(204);
    assert_eq!(
        (&api.get(logger)["level"], debug_lines()),
        (&json!("WARN"), 1)
    );
}
