//! The files on the command line.

use std::fs;

use rowtide_kit::{Broker, Files, Proxy, Signal, Worker};
use serde_json::json;

use super::{Relay, STRINGS, path};
use crate::rowtide;

#[test]
fn files_as_windows_saves_them_run_and_count_again_at_each_start() {
    let relay = Relay::new();
    relay.append("größe\n");
    let source = format!(
        "\u{feff}# Zeilen für Kafka\r\nname = {} \r\nconnector.class=org.apache.kafka.connect.file.\\\r\n    \
         FileStreamSourceConnector\r\nfile={}  \r\ntopic={}\r\nbatch.size=10",
        relay.source,
        relay.input().display(),
        relay.topic
    );
    let sink = format!(
        "\u{feff}{:#}",
        json!({"name": relay.sink, "config": relay.sink_config()})
    );
    let files = [("source.properties", &*source), ("sink.json", &*sink)];
    let mut worker = Worker::with_files(&rowtide(), STRINGS, &files);
    relay.expect("größe\n");
    worker
        .process
        .wait_for_log("these settings have no effect here: batch.size");

    let config = path(&relay.source, "/config");
    worker
        .api
        .patch(&config, json!({"batch.size": null}))
        .expect(200);
    worker.api.delete(&path(&relay.sink, "")).expect(204);
    let worker = worker.restart(Signal::SIGTERM);
    assert_eq!(worker.api.get(&config)["batch.size"], "10");
    relay.append("more\n");
    relay.expect("größe\nmore\n");
}

#[test]
fn a_mistake_in_a_file_is_named_before_anything_starts() {
    let files = Files::create();
    let broker = format!(
        "bootstrap.servers={}\nrest.port=0\n",
        Broker::shared().address()
    );
    let sink = "name=a\nconnector.class=FileStreamSink\ntopics=t\n";
    for (worker, connector, cause) in [
        ("value.convertor=x", sink, "misspelt `value.converter`"),
        (
            "listeners=https://localhost:0",
            sink,
            "put a proxy in front",
        ),
        ("listeners=http://:0", sink, "no credential is set"),
        (
            "rest.extension.classes=a.BasicAuth",
            sink,
            "nothing would ask for a login",
        ),
        ("VALUE_CONVERTER=x", sink, "misspelt `value.converter`"),
        ("producer.acks=0", sink, "`producer.acks`"),
        (
            "",
            "name=a\nconnector.class=S3SinkConnector",
            "there is no class `S3SinkConnector`",
        ),
        (
            "",
            "connector.class=FileStreamSink\ntopics=t",
            "connector: setting `name`",
        ),
        (
            "",
            "{\"name\": \"a\",\n\"password\": hunter2}",
            "not JSON: expected value at line 2",
        ),
    ] {
        fs::write(files.path("worker"), format!("{broker}{worker}")).unwrap();
        fs::write(files.path("connector"), connector).unwrap();
        let paths = ["worker", "connector"].map(|it| files.path(it).display().to_string());
        let exit = rowtide().arg("standalone").args(paths).finish();
        assert!(
            !exit
                .expect_code(2)
                .expect_log(cause)
                .stderr
                .contains("hunter2")
        );
    }
}

#[test]
fn a_sink_with_no_file_prints_each_value_as_java_does() {
    let (mut worker, relay) = (Worker::start(&rowtide(), ""), Relay::new());
    let schema = json!({"type": "struct", "fields": [{"field": "id", "type": "int32"}, {"field": "x", "type": "double"}]});
    Broker::shared().create_topic(&relay.topic, 1, &[]);
    relay.produce(&[&json!({"schema": schema, "payload": {"id": 1, "x": 1e10}}).to_string()]);
    Broker::shared().produce(&relay.topic, None, None);
    for (times, file) in [(1, ""), (2, "/dev/stdout")] {
        let config =
            json!({"connector.class": "FileStreamSink", "topics": relay.topic, "file": file});
        worker.run(&format!("{}{times}", relay.sink), config);
        let process = &mut worker.process;
        process.wait_until("two lines", |it| it.stdout().lines().count() == 2 * times);
        assert_eq!(
            process.stdout(),
            "Struct{id=1,x=1.0E10}\nnull\n".repeat(times)
        );
    }
}

#[test]
fn the_start_waits_for_a_broker_that_comes_up_later() {
    let (_, port) = Broker::shared().address().rsplit_once(':').unwrap();
    let (proxy, files) = (Proxy::to(port.parse().unwrap()), Files::create());
    proxy.refuse();
    let file = files.path("worker");
    let properties = format!("bootstrap.servers=127.0.0.1:{}\nrest.port=0", proxy.port());
    fs::write(&file, properties).unwrap();
    let mut process = rowtide()
        .args(["standalone", &file.to_string_lossy()])
        .spawn();
    process.wait_for_log("trying again");
    proxy.resume();
    process.wait_for_log("the REST API is listening");
    process.terminate();
}
