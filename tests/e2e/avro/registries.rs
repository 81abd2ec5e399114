//! Reaching an outside registry, and staying with the same one.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use rowtide_kit::servers::Apicurio;
use rowtide_kit::{Broker, Database, Proxy};

use super::{Through, apicurio};
use crate::pipeline;

const URL: &str = "schema.registry.url";

fn table_with_a_row() -> Database {
    let db = Database::create();
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    db
}

fn url(authority: &str, port: u16) -> String {
    format!("http://{authority}:{port}/apis/ccompat/v6")
}

/// A port that leads to Apicurio for one `Authorization` header. Apicurio's own authentication
/// needs an identity server, so this stands in for it, as a reverse proxy would.
fn guarded(authorization: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while reader.read_line(&mut head)? > "\r\n".len() {}
        if !head.contains(&format!("authorization: {authorization}\r\n")) {
            return client.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n");
        }
        let mut server = TcpStream::connect(("127.0.0.1", apicurio().port()))?;
        let mut replies = server.try_clone()?;
        thread::spawn(move || io::copy(&mut replies, &mut client));
        server.write_all(head.as_bytes())?;
        io::copy(&mut reader, &mut server)?;
        server.shutdown(Shutdown::Both)
    };
    apicurio();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(client));
        }
    });
    port
}

#[test]
fn av9_a_registry_outage_is_retried_and_loses_nothing() {
    let db = table_with_a_row();
    let proxy = Proxy::to(apicurio().port());
    let run = pipeline("run", &db).set(URL, url("127.0.0.1", proxy.port()));
    let mut running = run.spawn();
    let mut topic = Through::Apicurio.topic(&db, "t");
    topic.at_least(1);

    proxy.refuse();
    db.sql("ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 'b')");
    running.wait_until("two retries", |it| {
        let log = it.stderr();
        log.matches("cannot reach the schema registry").count() >= 2
    });
    proxy.resume();
    topic.at_least(2);
    running.terminate();
    assert_eq!(topic.ops(), "rc");
    assert_eq!(topic.events()[1].after()["note"], "b");
}

#[test]
fn wrong_registry_credentials_stop_the_start_and_are_not_shown() {
    let db = table_with_a_row();
    let port = guarded("Bearer right");
    let run = pipeline("run", &db).set(URL, url("127.0.0.1", port));
    for wrong in [
        run.clone(),
        run.set("bearer.auth.token", "MARKER"),
        run.set("basic.auth.user.info", "app:MARKER"),
        pipeline("run", &db).set(URL, url("app:MARKER@127.0.0.1", port)),
    ] {
        let exit = wrong.env("ROWTIDE_LOG", "debug").finish().expect_code(1);
        assert!(!exit.expect_log("401").stderr.contains("MARKER"));
    }
    assert!(db.slots().is_empty());
    assert!(Broker::shared().topics(db.name()).is_empty());
}

#[test]
fn the_same_registry_resumes_under_another_address_and_other_credentials() {
    let db = table_with_a_row();
    let (basic, bearer) = (guarded("Basic YXBwOnBAc3M="), guarded("Bearer right"));
    let at = |authority, port| pipeline("run", &db).once().set(URL, url(authority, port));
    for run in [
        at("127.0.0.1", basic).set("basic.auth.user.info", "app:p@ss"),
        at("app:p%40ss@localhost", basic),
        at("127.0.0.1", bearer).set("bearer.auth.token", "right"),
    ] {
        run.succeed();
        db.sql("INSERT INTO t SELECT max(id) + 1 FROM t");
    }
    let mut topic = Through::Apicurio.topic(&db, "t");
    assert_eq!(topic.ops(), "rcc");
    assert_eq!(topic.rows(), db.json("SELECT * FROM t WHERE id <= 3"));
}

#[test]
fn a_pipeline_does_not_leave_its_outside_registry() {
    let db = table_with_a_row();
    let right = Through::Apicurio.pipeline("run", &db).once();
    right.succeed();
    db.sql("INSERT INTO t VALUES (2)");

    for forgetful in [pipeline("run", &db).once(), pipeline("recopy", &db)] {
        let stopped = forgetful.finish().expect_code(1);
        stopped.expect_log("set schema.registry.url as before");
    }
    let other = pipeline("run", &db).set(URL, Through::Builtin.url());
    let stopped = other.once().finish().expect_code(1);
    stopped.expect_log("is not the registry that this pipeline's records refer to");
    let mut topic = Through::Apicurio.topic(&db, "t");
    assert_eq!(topic.ops(), "r");

    right.succeed();
    assert_eq!(topic.rows(), db.json("TABLE t"));
}

#[test]
fn a_registry_that_comes_back_empty_stops_a_running_pipeline_before_it_registers() {
    let db = table_with_a_row();
    let (empty, proxy) = (Apicurio::start().unwrap(), Proxy::to(apicurio().port()));
    let port = proxy.port();
    let running = pipeline("run", &db)
        .set(URL, url("127.0.0.1", port))
        .spawn();
    let mut topic = Through::Apicurio.topic(&db, "t");
    topic.at_least(1);

    drop(proxy);
    let _proxy = Proxy::between(port, empty.port());
    db.sql("ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 'b')");
    running
        .wait()
        .expect_code(1)
        .expect_log("it lacks their schemas");
    assert_eq!(topic.ops(), "r");
}

#[test]
fn a_registry_that_is_added_later_is_refused_and_the_running_instance_goes_on() {
    let db = table_with_a_row();
    let running = pipeline("run", &db).spawn();
    let mut topic = Through::Builtin.topic(&db, "t");
    topic.at_least(1);

    let added = Through::Apicurio.pipeline("run", &db).once();
    for added in [added.arg("--recopy"), added] {
        let stopped = added.finish().expect_code(1);
        stopped.expect_log("leave out schema.registry.url");
    }
    db.sql("INSERT INTO t VALUES (2)");
    topic.until_rows(&db.json("TABLE t"));
    running.terminate();
}
