//! What a worker finds at its start.

use std::fs;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rowtide_kit::servers::{Kafka, command, free_port};
use rowtide_kit::{Broker, Cluster, Database, Event, Files, PATIENCE, Signal, Worker, wait_until};
use serde_json::{Value, json};

use super::{cluster, jdbc};
use crate::rowtide;
use crate::worker::{Relay, STRINGS, path};

#[test]
fn all_that_must_change_is_listed_at_once_and_nothing_is_made() {
    let (cluster, broker) = (cluster(""), Broker::shared());
    let topic = |part| format!("{}-{part}", cluster.name);
    broker.create_topic(&topic("configs"), 2, &[("cleanup.policy", "compact")]);
    broker.create_topic(&topic("status"), 1, &[]);
    let (line, _files) = cluster.line("listeners=http://:8083");
    (line.finish().expect_code(1))
        .expect_log("3 blockers")
        .expect_log("no credential is set")
        .expect_log("has 2 partitions")
        .expect_log("cleanup.policy=compact");
    assert_eq!(
        broker.topics(&cluster.name),
        [topic("configs"), topic("status")]
    );
    assert!(
        broker
            .topics(&format!("_rowtide.cluster.{}", cluster.name))
            .is_empty()
    );

    let (line, _files) = cluster.line("groupid=other");
    line.finish()
        .expect_code(2)
        .expect_log("misspelt `group.id`");
}

#[test]
fn missing_grants_are_listed_together_and_those_in_the_manual_are_enough() {
    let (port, relay) = (free_port(), Relay::new());
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let options = (Kafka::options().without_optimiser())
        .listener("OPEN", "SASL_PLAINTEXT", port)
        .property("sasl.enabled.mechanisms", "PLAIN")
        .property(
            "listener.name.open.plain.sasl.jaas.config",
            &format!("{module} user_app=pw;"),
        )
        .property(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .property("super.users", "User:ANONYMOUS");
    let server = options.start().unwrap();
    let broker = Broker::at(&server.url());
    let login = format!(
        "bootstrap.servers=localhost:{port}
         security.protocol=SASL_PLAINTEXT
         sasl.mechanism=PLAIN
         sasl.jaas.config={module} username=app password=pw;
         {STRINGS}"
    );
    let cluster = Cluster::new(&rowtide(), &broker, &login);
    let (line, _files) = cluster.line("");
    (line.finish().expect_code(1))
        .expect_log("Read on the group")
        .expect_log(&format!("{}-offsets", cluster.name))
        .expect_log("_rowtide.cluster.")
        .expect_log("transactional ids");

    let topics = format!(
        "--topic={} --topic=_rowtide --topic={}",
        cluster.name, relay.topic
    );
    for (resources, operations) in [
        (&*format!("--group={}", cluster.name), "Read"),
        (&topics, "Create Describe DescribeConfigs Read Write"),
        ("--transactional-id=rowtide.", "Describe Write"),
    ] {
        let mut tool = server.tool("org.apache.kafka.tools.AclCommand").unwrap();
        tool.args([
            "--bootstrap-server",
            broker.address(),
            "--add",
            "--allow-principal=User:app",
        ])
        .arg("--resource-pattern-type=prefixed")
        .args(resources.split(' '))
        .args(operations.split(' ').map(|it| format!("--operation={it}")));
        command::output(&mut tool).unwrap();
    }
    relay.append("1\n");
    let worker = cluster.join();
    worker.run(&relay.source, relay.source_config());
    broker.topic(&relay.topic).at_least(1);
}

#[test]
fn two_groups_cannot_share_their_connectors() {
    let cluster = cluster("");
    let mut first = cluster.join();
    first.process.wait_for_log("the cluster's workers are");
    let (line, _files) = cluster.line(&format!("group.id={}-other", cluster.name));
    line.finish()
        .expect_code(1)
        .expect_log("give this worker their group.id");
}

#[test]
fn a_worker_that_is_told_to_end_leaves_its_group_and_logs_no_error() {
    let cluster = cluster("session.timeout.ms=600000");
    let consumer: BaseConsumer = Broker::shared().config().create().unwrap();
    for _ in 0..3 {
        let mut worker = cluster.join();
        let alone = format!("the cluster's workers are {}\n", worker.api.worker_id());
        worker.process.wait_for_log(&alone);
        let log = worker.process.terminate().stderr;
        assert!(!log.contains("ERROR"), "{log}");
        wait_until("the group to be empty", || {
            let listed = consumer.fetch_group_list(Some(&cluster.name), PATIENCE);
            listed
                .unwrap()
                .groups()
                .iter()
                .all(|it| it.state() == "Empty")
        });
    }
}

#[test]
fn a_class_that_we_lack_has_failed_and_keeps_its_config() {
    let (cluster, broker) = (cluster(""), Broker::shared());
    let topic = format!("{}-configs", cluster.name);
    broker.create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    let config = json!({"connector.class": "io.confluent.connect.s3.S3SinkConnector", "name": "s3", "topics": "t"});
    let record = json!({"properties": config}).to_string();
    broker.produce(&topic, Some(b"connector-s3"), Some(record.as_bytes()));
    broker.produce(&topic, Some(b"connector-torn"), Some(b"{}"));

    let (check, _files) = cluster.line("");
    (check.arg("--check").finish().expect_code(1)).expect_log("connector `s3`: ");
    let worker = cluster.join();
    assert!(worker.api.failure("s3").contains("Rowtide loads no jars"));
    assert_eq!(
        worker.api.get(&path("s3", "/status"))["connector"]["state"],
        "FAILED"
    );
    assert_eq!(worker.api.get("/connectors"), json!(["s3"]));
    assert_eq!(worker.api.get(&path("s3", "/config")), config);
    worker.process.terminate();
    let consumer: BaseConsumer = broker.config().create().unwrap();
    let extent = consumer.fetch_watermarks(&topic, 0, PATIENCE);
    assert_eq!(extent.unwrap(), (0, 2));
}

/// Confluent's connector cannot be run here, so the test stores what it would have.
#[test]
fn a_jdbc_source_goes_on_from_its_stored_cursors_in_every_task() {
    let (cluster, broker, db) = (cluster(""), Broker::shared(), Database::create());
    let (name, prefix) = (db.name(), format!("{}-", db.name()));
    let store = |part: &str, key: String, value: Value| {
        let topic = format!("{}-{part}", cluster.name);
        broker.produce(
            &topic,
            Some(key.as_bytes()),
            Some(value.to_string().as_bytes()),
        );
    };
    for part in ["configs", "offsets"] {
        let topic = format!("{}-{part}", cluster.name);
        broker.create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    }
    let settings = json!({
        "name": name,
        "mode": "incrementing",
        "table.whitelist": "a,b",
        "topic.prefix": prefix,
        "tasks.max": "2",
    });
    let config = json!({"properties": jdbc("Source", &db, settings)});
    store("configs", format!("connector-{name}"), config);
    let cursors = [("a", 2), ("b", 4)];
    for (table, cursor) in cursors {
        db.sql(&format!(
            "CREATE TABLE {table} (id serial PRIMARY KEY, n integer);
             INSERT INTO {table} (n) SELECT generate_series(1, 5)"
        ));
        let key = json!([name, {"protocol": "1", "table": format!("public.{table}")}]);
        store("offsets", key.to_string(), json!({"incrementing": cursor}));
    }

    let _worker = cluster.join();
    for (table, cursor) in cursors {
        let id = |event: &Event| event.value["payload"]["id"].as_i64();
        let mut topic = broker.topic(&format!("{prefix}{table}"));
        topic.until(|events| events.last().and_then(id) == Some(5));
        let ids = Vec::from_iter(topic.events().iter().filter_map(id));
        assert_eq!(ids, Vec::from_iter(cursor + 1..=5), "{table}");
    }
}

/// A map with one entry, as Java's `ObjectOutputStream` writes it.
fn offset_file(key: &Value, offset: &Value) -> Vec<u8> {
    let sized = |it: &Value| {
        let text = it.to_string();
        [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
    };
    let map = b"\xac\xed\0\x05sr\0\x11java.util.HashMap\x05\x07\xda\xc1\xc3\x16`\xd1\x03\0\x02\
                F\0\nloadFactorI\0\tthresholdxp?@\0\0\0\0\0\x0cw\x08\0\0\0\x10\0\0\0\x01\
                ur\0\x02[B\xac\xf3\x17\xf8\x06\x08T\xe0\x02\0\0xp";
    [map, &sized(key)[..], b"uq\0~\0\x02", &sized(offset), b"x"].concat()
}

#[test]
fn a_standalone_worker_goes_on_from_the_offset_file_once() {
    let (relay, files) = (Relay::new(), Files::create());
    let (file, key) = (
        files.path("offsets"),
        json!([relay.source, {"filename": relay.input()}]),
    );
    let written = offset_file(&key, &json!({"position": 4}));
    fs::write(&file, &written).unwrap();
    relay.append("old\nnew\n");
    let properties = format!("{STRINGS}\noffset.storage.file.filename={}", file.display());
    let worker = Worker::start(&rowtide(), &properties);
    relay.run(&worker);
    relay.expect("new\n");

    let worker = worker.restart(Signal::SIGTERM);
    relay.append("newer\n");
    relay.expect("new\nnewer\n");

    let offsets = path(&relay.source, "/offsets");
    worker.api.tell(&relay.source, "stop");
    worker.api.delete(&offsets).expect(200);
    assert_eq!(worker.api.get(&offsets), json!({"offsets": []}));
    worker.api.tell(&relay.source, "resume");
    relay.expect("new\nnewer\nold\nnew\nnewer\n");
    assert_eq!(fs::read(&file).unwrap(), written);
}
