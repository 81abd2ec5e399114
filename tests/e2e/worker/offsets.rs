//! Showing, moving and resetting positions.

use rowtide_kit::{Broker, wait_until};
use serde_json::{Value, json};

use super::{Relay, path, with, worker};

#[test]
fn a_files_position_is_shown_moved_and_reset() {
    let (worker, relay) = (worker(), Relay::new());
    let (api, name, offsets) = (&worker.api, &relay.source, path(&relay.source, "/offsets"));
    let at = |position: i64| json!({"offsets": [{"partition": {"filename": relay.input()}, "offset": {"position": position}}]});
    relay.append("a\nb\nc\n");
    let stopped =
        json!({"name": name, "config": relay.source_config(), "initial_state": "STOPPED"});
    api.post("/connectors", stopped).expect(201);
    api.patch(&offsets, at(-1)).refusal(400);
    api.patch(&offsets, at(99)).expect(200);
    api.tell(name, "resume");
    assert!(api.failure(name).contains("fewer than 99 bytes"));
    api.tell(name, "stop");
    assert_eq!(api.get(&offsets), at(99));

    api.patch(&offsets, at(4)).expect(200);
    Broker::shared().create_topic(&relay.topic, 1, &[]);
    api.tell(name, "resume");
    worker.run(&relay.sink, relay.sink_config());
    relay.expect("c\n");
    wait_until("the position", || api.get(&offsets) == at(6));

    api.tell(name, "stop");
    api.patch(&offsets, at(2)).expect(200);
    api.tell(name, "resume");
    relay.expect("c\nb\nc\n");

    api.tell(name, "stop");
    api.delete(&offsets).expect(200);
    assert_eq!(api.get(&offsets), json!({"offsets": []}));
    api.tell(name, "resume");
    relay.expect("c\nb\nc\na\nb\nc\n");
}

fn group_at(relay: &Relay, offset: Value) -> Value {
    json!({"offsets": [{"partition": {"kafka_partition": 0, "kafka_topic": relay.topic}, "offset": offset}]})
}

#[test]
fn a_sink_is_moved_through_its_group_and_goes_on_from_that_into_another_file() {
    let (worker, relay) = (worker(), Relay::new());
    let (api, name, offsets) = (&worker.api, &relay.sink, path(&relay.sink, "/offsets"));
    let at = |offset: i64| group_at(&relay, json!({"kafka_offset": offset}));
    Broker::shared().create_topic(&relay.topic, 1, &[]);
    relay.produce(&["a", "b", "c"]);
    worker.run(name, relay.sink_config());
    relay.expect("a\nb\nc\n");
    api.tell(name, "stop");
    assert_eq!(api.get(&offsets), at(3));
    assert!(
        api.patch(&offsets, at(4))
            .refusal(400)
            .contains("has no offset 4")
    );

    let mut lines = "a\nb\nc\n".to_owned();
    for (change, again) in [
        (at(2), "c\n"),
        (group_at(&relay, Value::Null), "a\nb\nc\n"),
        (Value::Null, "a\nb\nc\n"),
    ] {
        let method = if change.is_null() { "DELETE" } else { "PATCH" };
        api.call(method, &offsets, &change).expect(200);
        api.tell(name, "resume");
        lines += again;
        relay.expect(&lines);
        api.tell(name, "stop");
    }

    let other = Relay::new();
    api.patch(&path(name, "/config"), json!({"file": other.output()}))
        .expect(200);
    relay.produce(&["d"]);
    api.tell(name, "resume");
    other.expect("d\n");
}

#[test]
fn a_sink_that_is_to_begin_at_the_end_still_goes_on_from_its_group() {
    let (worker, relay) = (worker(), Relay::new());
    let (api, name) = (&worker.api, &relay.sink);
    Broker::shared().create_topic(&relay.topic, 1, &[]);
    relay.produce(&["a", "b"]);
    worker.run(
        name,
        with(
            relay.sink_config(),
            json!({"consumer.override.auto.offset.reset": "latest"}),
        ),
    );
    relay.produce(&["c"]);
    relay.expect("c\n");
    api.tell(name, "stop");
    api.patch(
        &path(name, "/offsets"),
        group_at(&relay, json!({"kafka_offset": 1})),
    )
    .expect(200);
    api.tell(name, "resume");
    relay.expect("c\nb\nc\n");
}
