//! A marker in every place that can hold a secret shows in no log, metric, page or reply.
//!
//! Each place is tried with a server that refuses the login, one that is out of reach, and a
//! mistake in the text, since each takes another way to an error.

use std::fs;

use rowtide_kit::servers::Flavor;
use rowtide_kit::{
    Answer, Broker, Database, Files, MongoDatabase, MysqlDatabase, Probe, Proxy, Receiver, Rowtide,
    SearchIndices, Signal, Worker, wait_until,
};
use serde_json::{Value, json};

use crate::rowtide;

const MARKER: &str = "hunter2x";

fn talkative() -> Rowtide {
    rowtide().env("ROWTIDE_LOG", "trace").quiet()
}

#[track_caller]
fn assert_clean(text: &str) {
    // The second is how `app:MARKER` begins to look in a header.
    let shows = |line: &&str| line.contains(MARKER) || line.contains("YXBwOmh1bnRlcj");
    assert_eq!(text.lines().find(shows), None);
}

struct World {
    db: Database,
    mysql: MysqlDatabase,
    mongodb: MongoDatabase,
    search: SearchIndices,
    /// Answers 401, and repeats what it was sent.
    parrot: Receiver,
    closed: Proxy,
    files: Files,
}

/// Source, sink and settings, with `@@` for the marker.
type Case = (String, String, Vec<(&'static str, String)>);

impl World {
    fn new() -> Self {
        let (db, parrot, files) = (Database::create(), Receiver::start(), Files::create());
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
        fs::write(files.path("in"), "a\n").unwrap();
        parrot.answer(|request| Answer::status(401).body(request.header("authorization")));
        let closed = Proxy::to(db.port());
        closed.refuse();
        Self {
            mysql: MysqlDatabase::create(Flavor::Mysql9),
            mongodb: MongoDatabase::create(),
            search: SearchIndices::create(),
            db,
            parrot,
            closed,
            files,
        }
    }

    fn cases(&self) -> Vec<Case> {
        let host = |port: u16| format!("127.0.0.1:{port}");
        let (closed, parrot) = (host(self.closed.port()), host(self.parrot.port()));
        let mongodb = self.mongodb.url().split('/').nth(2).unwrap().to_owned();
        let (lines, kafka) = (self.files.url("in"), Broker::shared().url());
        let mut cases: Vec<Case> = Vec::new();
        for (scheme, server, option) in [
            ("postgres", host(self.db.port()), "password"),
            ("mysql", host(self.mysql.port()), "password"),
            ("mongodb", mongodb, "tlsCertificateKeyFilePassword"),
            ("opensearch", parrot.clone(), "password"),
            ("opensearch+https", host(self.search.port()), "password"),
            ("http", parrot.clone(), "token"),
            ("kafka", closed.clone(), "password"),
        ] {
            for url in [
                format!("{scheme}://app:@@@{server}/shop"),
                format!("{scheme}://app:@@@{closed}/shop?serverSelectionTimeoutMS=100"),
                format!("{scheme}://app@{server}/shop?{option}=@@"),
                format!("{scheme}://app:@@@{server}x/shop"),
                format!("{scheme}://app:@@%zz@{server}/shop"),
                format!("{scheme}:/app:@@@{server}/shop"),
            ] {
                cases.push((url.clone(), self.files.url("out.jsonl"), Vec::new()));
                cases.push((
                    self.db.url(),
                    url,
                    vec![("snapshot.mode", "initial_only".into())],
                ));
            }
        }
        let jaas = "org.apache.kafka.common.security.plain.PlainLoginModule required username=app";
        let registry = |login: &str| ("schema.registry.url", format!("http://{login}{parrot}"));
        let sasl = |config: String| {
            let protocol = ("security.protocol", "SASL_PLAINTEXT".into());
            vec![
                protocol,
                ("sasl.mechanism", "PLAIN".into()),
                ("sasl.jaas.config", config),
            ]
        };
        let marked = |key| (key, "@@".to_owned());
        let (hook, search) = (
            format!("http://{parrot}/@@"),
            format!("opensearch://{parrot}"),
        );
        for (sink, settings) in [
            (
                &hook,
                vec![("http.headers.Authorization", "Bearer @@".into())],
            ),
            (
                &hook,
                vec![("http.headers.Authorization", "Bearer\u{1}@@".into())],
            ),
            (&hook, vec![marked("http.signing.secrets")]),
            (&hook, vec![marked("http.signing.secret")]),
            (&search, vec![marked("elastic.api.key")]),
            (
                &search,
                vec![
                    ("connection.username", "app".into()),
                    marked("connection.password"),
                ],
            ),
            (&kafka, sasl(format!("{jaas} password=\"@@\";"))),
            (&kafka, sasl(format!("{jaas} password=\"@@"))),
            (&kafka, vec![marked("producer.sasl.pasword")]),
            (&kafka, vec![registry("app:@@@")]),
            (
                &kafka,
                vec![registry(""), ("basic.auth.user.info", "app:@@".into())],
            ),
            (&kafka, vec![registry(""), marked("basic.auth.user.info")]),
            (&kafka, vec![registry(""), marked("bearer.auth.token")]),
            (
                &kafka,
                vec![
                    ("security.protocol", "SSL".into()),
                    (
                        "ssl.keystore.location",
                        self.files.path("in").display().to_string(),
                    ),
                    marked("ssl.keystore.password"),
                    marked("ssl.key.password"),
                ],
            ),
        ] {
            let source = if sink == &search {
                self.db.url()
            } else {
                lines.clone()
            };
            cases.push((source, sink.clone(), settings));
        }
        cases
    }
}

fn as_toml(number: usize, name: &str, (source, sink, settings): &Case) -> String {
    let name = format!("{name}_{number}");
    let own = [("name", &name), ("source", source), ("sink", sink)];
    let all = own
        .into_iter()
        .chain(settings.iter().map(|(key, text)| (*key, text)));
    let line = |(key, text): (&str, &String)| {
        format!("\"{key}\" = {}\n", json!(text.replace("@@", MARKER)))
    };
    format!("[[pipeline]]\n{}", String::from_iter(all.map(line)))
}

#[test]
fn no_command_page_or_metric_shows_a_secret() {
    let world = World::new();
    let file = world.files.path("pipelines.toml").display().to_string();
    let cases = world.cases().into_iter().enumerate();
    let mut texts = Vec::from_iter(cases.map(|(number, it)| as_toml(number, world.db.name(), &it)));
    // A file with a mistake starts nothing, so those are taken out one by one.
    let all = texts.len();
    texts.retain(|text| {
        fs::write(&file, text).unwrap();
        let exit = talkative()
            .args(["run", &file, "--listen", "nowhere"])
            .finish();
        assert_clean(&exit.stderr);
        exit.expect_code(2)
            .stderr
            .contains("--listen is not an address")
    });
    assert!(
        (20..all - 20).contains(&texts.len()),
        "{} of {all}",
        texts.len()
    );
    fs::write(&file, texts.concat()).unwrap();

    let probe = Probe::default();
    let mut running = probe.spawn(&talkative().args(["run", &file]));
    running.wait_until("each to get somewhere", |_| {
        let (_, health) = probe.health();
        let pipelines = health["pipelines"].as_array().cloned().unwrap_or_default();
        pipelines.len() == texts.len()
            && pipelines
                .iter()
                .all(|it| it["error"].is_object() || it["phase"] == "stopped")
    });
    for path in ["health", "metrics", "ui", "ui/pipelines"] {
        assert_clean(&probe.get(path).unwrap().1);
    }
    assert_clean(&running.stop(Signal::SIGTERM).stderr);
    assert!(world.parrot.count() > 5);

    let url = format!("postgres://app:{MARKER}@127.0.0.1:{}/shop", world.db.port());
    for verb in [
        "check", "status", "drop", "recopy", "verify", "cutover", "registry",
    ] {
        let exit = talkative().args([verb, &url, &url]).finish();
        assert_ne!(exit.code(), 0);
        assert_clean(&(exit.stderr + &exit.stdout));
    }
    for flag in [
        "--listen-auth",
        "--log-format",
        "--set",
        "--name",
        "--tables",
        "--once",
    ] {
        let exit = talkative()
            .args(["run", &url, "--listen", "0", flag, &url, "--once"])
            .finish();
        assert_clean(&exit.stderr);
    }
}

#[test]
fn no_reply_of_a_worker_shows_a_secret() {
    let world = World::new();
    let (postgres, parrot) = (world.db.port(), world.parrot.port());
    let topic = world.db.name();
    Broker::shared().create_topic(topic, 1, &[]);
    let debezium = |class: &str, port: u16| {
        json!({"connector.class": class, "database.hostname": "127.0.0.1", "database.port": port,
               "database.user": "app", "database.password": MARKER, "topic.prefix": topic,
               "database.dbname": "shop", "database.include.list": "shop", "database.server.id": 1})
    };
    let sink = |class: &str, more: Value| {
        let mut config = json!({"connector.class": class, "topics": topic});
        config
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        config
    };
    let jdbc = format!("jdbc:postgresql://127.0.0.1:{postgres}/shop?user=app&password={MARKER}");
    let mongodb = world
        .mongodb
        .url()
        .replace("://", &format!("://app:{MARKER}@"));
    let search = format!("http://127.0.0.1:{parrot}");
    let configs = [
        debezium(
            "io.debezium.connector.postgresql.PostgresConnector",
            postgres,
        ),
        debezium(
            "io.debezium.connector.mysql.MySqlConnector",
            world.mysql.port(),
        ),
        sink("JdbcSinkConnector", json!({"connection.url": jdbc})),
        sink(
            "JdbcSinkConnector",
            json!({"connection.url": jdbc.replace("/shop", "x/shop")}),
        ),
        sink(
            "MongoSinkConnector",
            json!({"connection.uri": mongodb, "database": "shop"}),
        ),
        sink(
            "ElasticsearchSinkConnector",
            json!({"connection.url": search, "connection.username": "app", "connection.password": MARKER}),
        ),
    ];

    let worker = Worker::start(&talkative(), "");
    let mut made = 0;
    for (number, config) in configs.into_iter().enumerate() {
        let class = config["connector.class"].as_str().unwrap();
        let path = format!("/connector-plugins/{class}/config/validate");
        assert_clean(&worker.api.put(&path, config.clone()).body.to_string());
        let reply = worker.api.create(&format!("c{number}"), config);
        assert_clean(&reply.body.to_string());
        made += usize::from(reply.status == 201);
    }
    let everything = || {
        worker
            .api
            .get("/connectors?expand=status&expand=info")
            .to_string()
    };
    wait_until("the failures", || {
        everything().matches(r#""trace""#).count() >= made
    });
    assert!(made >= 4, "{made}");
    assert_clean(&everything());
    for path in ["/metrics", "/health/pipelines", "/ui/pipelines"] {
        assert_clean(
            &worker
                .api
                .request("GET", path)
                .send()
                .unwrap()
                .text()
                .unwrap(),
        );
    }
    assert_clean(&worker.process.stderr());
}
