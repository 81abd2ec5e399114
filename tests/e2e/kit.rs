//! The kit itself, with no Rowtide involved: the other tests are only as good as it is.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rowtide_kit::servers::{Postgres, command, python};
use rowtide_kit::{Broker, Database, PATIENCE, Session, unique_name};
use serde_json::json;

use crate::kafka::OwnBroker;

#[test]
fn a_database_has_an_ordinary_owner_and_takes_its_slots_with_it() {
    let db = Database::create();
    db.sql("CREATE TABLE t (id int, note text); INSERT INTO t VALUES (10, NULL), (9, 'a')");
    assert_eq!(
        db.json("TABLE t"),
        [
            json!({"id": 9, "note": "a"}),
            json!({"id": 10, "note": null})
        ]
    );
    assert_eq!(db.text("SHOW is_superuser"), "off");

    let slot = unique_name();
    db.sql(&format!(
        "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    ));
    assert_eq!(db.slots(), [slot.as_str()]);
    drop(db);
    let left = format!("SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{slot}'");
    assert_eq!(Database::create().int(&left), 0);
}

#[test]
fn postgres_14_recovers_from_a_crash_and_promotes_a_standby() {
    let mut primary = Postgres::options()
        .version(14)
        .without_fsync()
        .start()
        .unwrap();
    let db = Database::create_on(&primary);
    db.sql("CREATE TABLE t AS SELECT 7 AS n");
    primary.crash();
    primary.start().unwrap();
    assert!(db.text("SHOW server_version").starts_with("14."));

    let standby = primary.standby().unwrap();
    primary.stop().unwrap();
    standby.promote().unwrap();
    let mut promoted = Session::connect(&db.url_at(standby.port()));
    assert_eq!(promoted.int("UPDATE t SET n = n + 1 RETURNING n"), 8);
}

#[test]
fn a_topic_shows_committed_records_only_also_from_added_partitions() {
    let (broker, name) = (Broker::shared(), unique_name());
    broker.create_topic(&name, 1, &[("retention.ms", "-1")]);
    assert_eq!(broker.topic_config(&name, "retention.ms").unwrap(), "-1");
    let mut topic = broker.topic(&name);
    assert!(topic.events().is_empty());

    broker.add_partitions(&name, 2);
    let producer: BaseProducer = broker
        .config()
        .set("transactional.id", &name)
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (value, commit) in [("1", true), ("2", false), ("3", true)] {
        producer.begin_transaction().unwrap();
        producer
            .send(BaseRecord::<(), _>::to(&name).partition(1).payload(value))
            .unwrap();
        producer.flush(PATIENCE).unwrap();
        if commit {
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            producer.abort_transaction(PATIENCE).unwrap();
        }
        topic.events();
    }
    let values: Vec<_> = topic.events().iter().map(|event| &event.value).collect();
    assert_eq!(values, [1, 3]);

    broker.delete_topic(&name);
    assert!(broker.topics(&name).is_empty());
}

#[test]
fn a_broker_behind_a_proxy_keeps_its_records_over_a_restart() {
    let mut own = OwnBroker::take();
    let OwnBroker {
        server,
        proxy,
        broker,
    } = &mut *own;
    let mut topic = broker.topic("t");
    broker.create_topic("t", 1, &[]);
    broker.produce("t", Some(b"1"), Some(b"2"));
    assert_eq!(topic.at_least(1)[0].value, 2);

    proxy.cut();
    server.restart().unwrap();
    broker.produce("t", Some(b"1"), None);
    assert!(topic.at_least(2)[1].is_tombstone());
}

#[test]
fn avro_is_decoded_with_its_schema_from_a_registry() {
    let schema = json!({"type": "record", "name": "Envelope", "namespace": "a.b", "fields": [
        {"name": "before", "type": ["null", {"type": "record", "name": "Row", "fields": [
            {"name": "total", "type":
                {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}},
            {"name": "day", "type": {"type": "int", "logicalType": "date"}},
            {"name": "raw", "type": "bytes"},
        ]}]},
        {"name": "after", "type": ["null", "Row"]},
    ]});
    let apicurio = crate::avro::apicurio();
    let register = "import sys; from confluent_kafka.schema_registry import *; \
        client = SchemaRegistryClient({'url': sys.argv[1]}); \
        print(client.register_schema('s', Schema(sys.argv[2], 'AVRO')))";
    let args = ["-c", register, &apicurio.url(), &schema.to_string()];
    let id: u32 = command::output(python().unwrap().args(args))
        .unwrap()
        .trim()
        .parse()
        .unwrap();

    let (broker, name) = (Broker::shared(), unique_name());
    let datum = [0, 2, 2, 0xff, 3, 2, 0xab];
    broker.create_topic(&name, 1, &[]);
    broker.produce(
        &name,
        None,
        Some(&[&[0], &id.to_be_bytes()[..], &datum].concat()),
    );

    let mut topic = broker.topic(&name).registry(&apicurio.url());
    let event = &topic.events()[0];
    assert_eq!(event.value_schema, Some(id));
    assert_eq!(
        event.after(),
        &json!({"total": "-0.01", "day": -2, "raw": "ab"})
    );
}
