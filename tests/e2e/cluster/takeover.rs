//! From a real Connect cluster to Rowtide and back, under writes.

use rowtide_kit::bson::{Document, doc};
use rowtide_kit::servers::{Connect, Flavor, free_port};
use rowtide_kit::{
    Api, Broker, Database, Event, Files, MongoDatabase, MysqlDatabase, Worker, wait_until,
};
use serde_json::{Value, json};

use super::{Load, cluster, expect_steps, until_settled};
use crate::worker::{path, with};

/// What Java needs beyond ours, and what makes it start sooner.
const PROPERTIES: &str = "config.storage.replication.factor=1
                          offset.storage.replication.factor=1
                          status.storage.replication.factor=1
                          offset.storage.partitions=5
                          key.converter.schemas.enable=false
                          value.converter.schemas.enable=false";

/// The step whose row an event has.
fn step_of(event: &Event) -> Option<i64> {
    let row = match event.value.as_str() {
        Some(text) => serde_json::from_str::<Value>(text).ok()?["fullDocument"].clone(),
        None => event.after().clone(),
    };
    row["step"].as_i64()
}

#[test]
fn postgres_mysql_and_mongodb_go_on_where_java_has_stopped_and_postgres_goes_back() {
    let (cluster, broker) = (cluster(PROPERTIES), Broker::shared());
    let jvm = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
    let connect = Connect::distributed(broker.address(), &jvm, &cluster.properties).unwrap();
    connect.install_debezium("postgres").unwrap();
    connect.install_debezium("mysql").unwrap();
    connect.mongodb_plugin().unwrap();
    let file = connect.files().remove(0).to_string_lossy().into_owned();
    let mut java = connect.spawn().unwrap();

    let (postgres, mongodb) = (Database::create(), MongoDatabase::create());
    let mysql = MysqlDatabase::source(Flavor::Mysql8);
    mysql.sql(&format!(
        "GRANT RELOAD, SHOW DATABASES ON *.* TO {}",
        mysql.user()
    ));
    // A second snapshot would send these rows again.
    let table = "CREATE TABLE t (step integer PRIMARY KEY); INSERT INTO t VALUES (0)";
    postgres.sql(table);
    mysql.sql(table);
    mongodb.insert("t", [doc! {"step": 0}]);
    let debezium = |name: &str, more| {
        let usual =
            json!({"database.hostname": "127.0.0.1", "topic.prefix": name, "poll.interval.ms": 50});
        with(usual, more)
    };
    let [p, m, d] = [postgres.name(), mysql.name(), mongodb.name()];
    let configs = [
        debezium(
            p,
            json!({
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.port": postgres.port(),
                "database.user": p,
                "database.password": postgres.password(),
                "database.dbname": p,
                "plugin.name": "pgoutput",
                "slot.name": p,
                "publication.autocreate.mode": "filtered",
            }),
        ),
        debezium(
            m,
            json!({
                "connector.class": "io.debezium.connector.mysql.MySqlConnector",
                "database.port": mysql.port(),
                "database.user": mysql.user(),
                "database.password": mysql.password(),
                "database.include.list": m,
                "database.server.id": free_port(),
                "include.schema.changes": false,
                // Other tests write to the same server meanwhile.
                "snapshot.locking.mode": "none",
                "schema.history.internal.store.only.captured.databases.ddl": true,
                "schema.history.internal.skip.unparseable.ddl": true,
                "schema.history.internal.kafka.bootstrap.servers": broker.address(),
                "schema.history.internal.kafka.topic": format!("{m}-history"),
            }),
        ),
        json!({
            "connector.class": "com.mongodb.kafka.connect.MongoSourceConnector",
            "connection.uri": mongodb.server(),
            "database": d,
            "collection": "t",
            "startup.mode": "copy_existing",
            "output.json.formatter": "com.mongodb.kafka.connect.source.json.formatter.SimplifiedJson",
            "poll.await.time.ms": 100,
        }),
    ];
    let real = Api::of(&mut java);
    for (name, config) in [p, m, d].into_iter().zip(configs) {
        real.create(name, config).expect(201);
    }
    let idle = json!({"connector.class": "MongoSinkConnector", "topics": "none", "database": d, "connection.uri": mongodb.server()});
    let request = json!({"name": "idle", "config": idle, "initial_state": "STOPPED"});
    real.post("/connectors", request).expect(201);
    // A sink that only inserts, so that a record that is read again would show.
    let (archive, log) = (MongoDatabase::create(), format!("{p}.public.t"));
    let sink = json!({
        "connector.class": "MongoSinkConnector",
        "connection.uri": archive.server(),
        "database": archive.name(),
        "collection": "t",
        "topics": log,
    });
    real.create(archive.name(), sink).expect(201);
    let archived = || {
        let step = |it: &Document| it.get_document("after").unwrap().get_i64("step").unwrap();
        let mut steps = Vec::from_iter(archive.documents("t").iter().map(step));
        steps.sort();
        steps
    };
    let until_archived = |step: i64| wait_until("the sink", || archived().last() >= Some(&step));
    let names = [log, format!("{m}.{m}.t"), format!("{d}.t")];
    let mut topics = names.each_ref().map(|it| broker.topic(it));
    let mut until_sent = |sources: usize, step: i64| {
        for topic in &mut topics[..sources] {
            topic.until(|events| events.last().and_then(step_of) >= Some(step));
        }
    };
    until_sent(3, 0);

    let (mut to_postgres, mut to_mysql) = (postgres.session(), mysql.session());
    let write = |step: i64| {
        let insert = format!("INSERT INTO t VALUES ({step})");
        to_postgres.sql(&insert);
        to_mysql.sql(&insert);
        mongodb.insert("t", [doc! {"step": step as i32}]);
    };
    let steps = Load::during(write, |load| {
        until_sent(3, 20);
        until_archived(20);
        let same_file = crate::rowtide().args(["distributed", &file]);
        let check = same_file.arg("--check").finish().expect_code(1);
        check
            .expect_log("1 blocker")
            .expect_log("still has Java workers");
        (same_file.finish().expect_code(1)).expect_log("still has Java workers");
        assert!(
            broker
                .topics(&format!("_rowtide.cluster.{}", cluster.name))
                .is_empty()
        );

        let connect = java.stop().unwrap();
        let ours = Worker::spawn(same_file, Files::create());
        let status = ours.api.get(&path("idle", "/status"));
        assert_eq!(status["connector"]["state"], "STOPPED");
        ours.api.delete(&path("idle", "")).expect(204);
        let workers = [ours, cluster.join()];
        until_settled(4, &workers);
        until_sent(3, load.done() + 20);
        until_archived(load.done());
        assert_eq!(postgres.slots(), [p]);

        let api = &workers[1].api;
        api.tell(m, "stop");
        api.tell(d, "pause");
        (api.patch(&path(p, "/config"), json!({"poll.interval.ms": 40}))).expect(200);
        workers[1].until_streaming(p);
        for worker in workers {
            worker.process.terminate();
        }

        let mut java = connect.spawn().unwrap();
        let real = Api::of(&mut java);
        until_sent(1, load.done() + 20);
        until_archived(load.done());
        assert_eq!(real.get("/connectors").as_array().unwrap().len(), 4);
        assert_eq!(real.get(&path(p, "/config"))["poll.interval.ms"], "40");
        for (name, state) in [(p, "RUNNING"), (m, "STOPPED"), (d, "PAUSED")] {
            wait_until("Java to show the state", || {
                real.get(&path(name, "/status"))["connector"]["state"] == state
            });
        }
        assert_eq!(
            real.get(&path(p, "/topics"))[p]["topics"],
            json!([names[0]])
        );
        java.stop().unwrap();
    });
    // Java has moved on, so its offset counts once more.
    let last = cluster.join();
    last.api.tell(m, "resume");
    last.api.tell(d, "resume");
    until_sent(3, steps);
    until_archived(steps);
    expect_steps("the sink", &archived()[1..], steps);
    for (name, topic) in names.iter().zip(&mut topics) {
        let seen = Vec::from_iter(topic.events().iter().filter_map(step_of));
        assert_eq!(seen[0], 0, "{name}");
        expect_steps(name, &seen[1..], steps);
    }
}
