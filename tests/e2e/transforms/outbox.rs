//! The outbox router from Postgres into Kafka: an event is published once, in its aggregate's
//! commit order, if and only if its transaction committed.

use std::collections::BTreeMap;

use rowtide_kit::{Broker, Database, Event, Rowtide};
use serde_json::json;

use super::with;
use crate::{pipeline, topic};

const SCHEMA: &str = "
    CREATE TABLE orders (id int PRIMARY KEY);
    CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text NOT NULL,
                         aggregateid text NOT NULL, type text DEFAULT 'Step', payload jsonb);
    CREATE FUNCTION emit(aggregate int, step int) RETURNS void LANGUAGE sql AS $$
        INSERT INTO outbox (aggregatetype, aggregateid, payload)
        VALUES (current_database(), 'o-' || aggregate, jsonb_build_object('step', step))
    $$";

fn publishing(db: &Database) -> Rowtide {
    let router = r"EventRouter table.expand.json.payload=true table.fields.additional.placement=type:header
                   if=TopicNameMatches if.pattern=.*\.outbox";
    with(&pipeline("run", db), router)
        .set("topic.creation.default.partitions", 3)
        .set("table.poll.interval.ms", 200)
}

fn events(db: &Database) -> rowtide_kit::Topic {
    let registry = rowtide_kit::Registry::shared(crate::BINARY);
    let topic = Broker::shared().topic(&format!("outbox.event.{}", db.name()));
    topic.registry(registry.url())
}

/// The steps of each aggregate, in the order in which a consumer gets them.
fn steps(events: &[Event]) -> BTreeMap<String, Vec<i64>> {
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let aggregate = event.key.as_str().unwrap().to_owned();
        (steps.entry(aggregate).or_default()).push(event.value["step"].as_i64().unwrap());
    }
    steps
}

#[test]
fn committed_events_are_published_once_and_in_order_through_kills_and_rollbacks() {
    const AGGREGATES: i64 = 5;
    const ROUND: i64 = 300;
    let db = Database::create();
    db.sql(SCHEMA);
    let (run, mut events) = (publishing(&db), events(&db));
    run.once().succeed();

    let mut expected = BTreeMap::<_, Vec<_>>::new();
    let mut session = db.session();
    session.sql("SET synchronous_commit = off");
    for round in 0..3 {
        let running = run.spawn();
        for step in round * ROUND..(round + 1) * ROUND {
            let emit = format!("SELECT emit({}, {step})", step % AGGREGATES);
            session.sql(&match step % 7 {
                0 => format!("BEGIN; {emit}; ROLLBACK"),
                1 => format!("BEGIN; SAVEPOINT s; {emit}; ROLLBACK TO s; COMMIT"),
                2 => format!("BEGIN; {emit}; DELETE FROM outbox; COMMIT"),
                _ => format!("BEGIN; INSERT INTO orders VALUES ({step}); {emit}; COMMIT"),
            });
            if step % 7 > 1 {
                (expected
                    .entry(format!("o-{}", step % AGGREGATES))
                    .or_default())
                .push(step);
            }
            // From here on it is at work, so the kill finds it in the midst of that.
            if step % ROUND == ROUND / 2 {
                let count = expected.values().map(Vec::len).sum::<usize>();
                events.at_least(count - 1);
            }
        }
        running.kill();
    }

    // The transaction that began first commits last.
    session.sql("SET synchronous_commit = on; BEGIN; SELECT emit(9, 2)");
    db.sql("SELECT emit(9, 1)");
    session.sql("COMMIT");
    expected.insert("o-9".to_owned(), vec![1, 2]);
    db.sql("UPDATE outbox SET id = gen_random_uuid()");
    db.sql("UPDATE outbox SET type = 'Seen'; TRUNCATE outbox");
    run.once().succeed().expect_log("updates make no events");

    let events = events.events();
    assert_eq!(steps(events), expected);
    let mut partitions = BTreeMap::new();
    for event in events {
        let first = partitions
            .entry(event.key.to_string())
            .or_insert(event.partition);
        assert_eq!(*first, event.partition);
        assert_eq!(
            (
                &*event.headers[0].0,
                event.headers[0].1.as_ref().unwrap().len()
            ),
            ("id", 36)
        );
        assert_eq!(
            event.headers[1],
            ("type".to_owned(), Some(b"Step".to_vec()))
        );
    }
    assert_eq!(
        topic(&db, "orders").rows().len() as i64,
        db.int("SELECT count(*) FROM orders")
    );
    assert!(Broker::shared().topics(&db.topic("outbox")).is_empty());
}

#[test]
fn no_recopy_fires_old_events_again_unless_that_is_allowed() {
    let db = Database::create();
    db.sql(SCHEMA);
    db.sql("INSERT INTO orders VALUES (1); SELECT emit(1, 1)");
    let (run, mut events) = (publishing(&db).once(), events(&db));
    run.succeed();

    db.sql("ALTER TABLE outbox ADD seen timestamptz DEFAULT clock_timestamp(); SELECT emit(1, 2)");
    run.succeed();
    let recopy = pipeline("recopy", &db);
    recopy
        .succeed()
        .expect_log("public.outbox is an outbox and is not copied again");
    db.sql("SELECT emit(1, 3)");
    let reshaped = run.set("skipped.operations", "d");
    reshaped.arg("--recopy").succeed();
    assert_eq!(json!(steps(events.events())), json!({"o-1": [1, 2, 3]}));
    assert_eq!(topic(&db, "orders").ops().matches('r').count(), 3);

    recopy.set("recopy.automatic", true).succeed();
    assert_eq!(events.events().len(), 6);
}

#[test]
fn a_table_that_is_no_outbox_is_refused_at_the_start() {
    let db = Database::create();
    db.sql(SCHEMA);
    let refused = with(&pipeline("run", &db).once(), "EventRouter").finish();
    let refused = refused
        .expect_code(1)
        .expect_log("finds no column `payload`");
    refused.expect_log("give the router a TopicNameMatches predicate");
}
