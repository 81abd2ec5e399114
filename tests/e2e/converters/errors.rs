//! Bad records on the way into Kafka, and outages, which are none.

use rowtide_kit::{Broker, Database, Files, Proxy, Registry};
use serde_json::{Value, json};

use super::pipelines::{converting, reading};
use crate::kafka_source::Feed;
use crate::{BINARY, pipeline, rowtide, topic};

#[test]
fn a_row_that_a_converter_refuses_is_passed_over_on_request() {
    let db = Database::create();
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, total numeric(5,2), note text);
         ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, 1, 'a'), (2, 'NaN', 'hunter2')",
    );
    let run = converting(&pipeline("run", &db), "JsonConverter").once();
    run.finish().expect_code(1).expect_log("in `total`");
    let run = run.set("errors.tolerance", "all");
    let log = run.succeed().expect_log("passed over").stderr;
    assert!(!log.contains("hunter2"), "{log}");

    // Of the three records for a new key, only the delete holds the bad value.
    db.sql("UPDATE t SET id = 3, total = 3 WHERE id = 2");
    let run = run.set("errors.log.enable", true);
    let verbose = run.set("errors.log.include.messages", true);
    verbose.succeed().expect_log("hunter2");
    let mut written = topic(&db, "t");
    let events = written
        .events()
        .iter()
        .filter(|it| it.key["payload"]["id"] != Value::Null);
    let seen = events.map(|it| json!([it.key["payload"]["id"], it.value["payload"]["op"]]));
    assert_eq!(
        Value::from_iter(seen),
        json!([[1, "r"], [2, null], [3, "c"]])
    );
}

#[test]
fn rows_are_not_passed_over_on_their_way_into_tables() {
    let (source, target) = (Database::create(), Database::create());
    let run = rowtide().args(["run", &source.url(), &target.url()]).once();
    let refused = run.set("errors.tolerance", "all").finish();
    refused.expect_code(2).expect_log("errors.tolerance");
}

#[test]
fn a_line_that_a_converter_refuses_is_passed_over_on_request() {
    let (files, feed) = (Files::create(), Feed::new(1));
    std::fs::write(files.path("in.jsonl"), "1\n\"two\"\n3\n").unwrap();
    let run = rowtide().args(["run", &files.url("in.jsonl"), &Broker::shared().url()]);
    let run = run
        .set("file.format", "json")
        .set("destination", &feed.name)
        .once();
    let run = run.set("value.converter", "ShortConverter");
    run.finish().expect_code(1).expect_log("line 2");
    run.set("errors.tolerance", "all").succeed();
    let printed = reading(&feed.name).set("value.format", "short").succeed();
    assert_eq!(printed.json_lines(), [1, 3]);
}

fn outlives_a_registrys_outage(timeout: u32) {
    let (feed, copy) = (Feed::new(1), Feed::new(1));
    let url = Registry::shared(BINARY).url();
    let proxy = Proxy::to(url.rsplit(':').next().unwrap().parse().unwrap());
    let through_proxy = format!("http://127.0.0.1:{}", proxy.port());
    let run = rowtide().args(["run", &Broker::shared().url(), &Broker::shared().url()]);
    let run = (run.args(["--name", &feed.name]))
        .set("topics", &feed.name)
        .set("destination", &copy.name)
        .set("value.format", "string")
        .set("value.converter", "AvroConverter")
        .set("value.converter.schema.registry.url", through_proxy)
        .set("errors.tolerance", "all")
        .set("errors.retry.timeout", timeout)
        .set("errors.retry.delay.max.ms", 50);
    let mut copied = Broker::shared().topic(&copy.name).registry(url);
    let mut running = run.spawn();
    feed.count(0, 0..1);
    copied.at_least(1);
    proxy.refuse();
    // A key makes it another shape, which needs the registry.
    feed.put(0, Some(b"k"), Some(b"late"));
    running.wait_for_log("trying again");
    running.wait_for_log(r#"remedy="check that it runs"#);
    if timeout > 0 {
        let exit = running.wait().expect_code(1);
        exit.expect_log("outlasted errors.retry.timeout");
        proxy.resume();
        run.once().succeed();
    } else {
        proxy.resume();
    }
    let values = copied.at_least(2).iter().map(|event| event.value.clone());
    assert_eq!(Value::from_iter(values), json!(["0", "late"]));
}

#[test]
fn a_registry_that_is_down_is_waited_for_whatever_is_tolerated() {
    outlives_a_registrys_outage(0);
}

#[test]
fn an_outage_that_outlasts_the_retries_costs_no_record() {
    outlives_a_registrys_outage(300);
}
