//! Passwords, and which client gets which.

use super::*;

fn scram(mechanism: &str, user: &str, password: &str) -> Client {
    let options = format!("username={user} password=\"{password}\"");
    Client::trusting(Listener::Sasl).login(mechanism, SCRAM, &options)
}

#[test]
fn logs_in_by_plain_with_a_password_as_java_reads_it() {
    let options = format!("username=\"app\" password={QUOTED_PASSWORD}");
    for listener in [Listener::Sasl, Listener::Open] {
        let client = Client::trusting(listener);
        client.login("PLAIN", PLAIN, &options).is_admitted();
        let wrong = client.login("PLAIN", PLAIN, "username=app password=hunter2");
        wrong.is_refused(
            1,
            &[
                "Invalid username or password",
                "password in sasl.jaas.config",
            ],
        );
    }
    (Client::of(Listener::Open).set("sasl.mechanism", "PLAIN"))
        .set("sasl.username", "other")
        .set("sasl.password", SECRET)
        .is_admitted();
}

#[test]
fn logs_in_by_scram() {
    scram("SCRAM-SHA-256", "short", SECRET).is_admitted();
    scram("SCRAM-SHA-512", "long", SECRET).does_everything();
    for (user, password) in [("long", "hunter22"), ("short", SECRET)] {
        let parts = ["invalid credentials", "may log in by SCRAM-SHA-512"];
        scram("SCRAM-SHA-512", user, password).is_refused(1, &parts);
    }
    scram("SCRAM-SHA-256", "short", "hunter22")
        .knock()
        .expect_code(1);
    let not_offered =
        Client::of(Listener::Open).login("SCRAM-SHA-512", SCRAM, "username=long password=hunter2");
    not_offered.is_refused(1, &["PLAIN", "set sasl.mechanism"]);
}

#[test]
fn a_wrong_protocol_is_pointed_out_and_a_mechanism_under_plaintext_is_ignored() {
    let mut client = scram("SCRAM-SHA-512", "long", SECRET);
    client
        .set("security.protocol", "PLAINTEXT")
        .is_refused(1, &["that security.protocol matches"]);
    client.url = BROKER.server.url();
    client.set("security.protocol", "PLAINTEXT").is_admitted();
}

#[test]
fn a_source_a_sink_and_the_admin_client_each_have_their_own() {
    let (from, to) = (unique_name(), unique_name());
    let broker = Broker::at(&BROKER.server.url());
    broker.create_topic(&from, 1, &[]);
    broker.produce(&from, None, Some(b"7"));
    let (source, sink) = (
        Client::trusting(Listener::Tls),
        scram("SCRAM-SHA-256", "short", SECRET),
    );
    let run = sink.added_to(
        source.command(&["run", "--once"]).arg(&sink.url),
        "producer.",
    );
    let run = (run.set("topics", &from).set("destination", &to))
        .set("format", "json")
        .set("producer.buffer.memory", 1)
        .set("producer.batch.size", 16384)
        .set("consumer.fetch.max.wait.ms", 50);
    run.succeed()
        .expect_log("are ignored: producer.buffer.memory");
    let read = source.command(&["run", "--once"]).set("topics", &to);
    assert_eq!(read.succeed().json_lines(), [7]);

    let admin = |password| {
        (sink.set("admin.sasl.mechanism", "PLAIN")).set(
            "admin.sasl.jaas.config",
            format!("{PLAIN} username=other password={password};"),
        )
    };
    admin("hunter22").is_refused(1, &["password in admin.sasl.jaas.config"]);
    admin(SECRET)
        .command(&["check", &format!("file:{}", file(""))])
        .succeed();
}

#[test]
fn the_registry_logs_in_too() {
    let address = format!("127.0.0.1:{}", free_port());
    let serve = |password| {
        scram("SCRAM-SHA-512", "long", password).command(&["registry", "--listen", &address])
    };
    serve("hunter22")
        .finish()
        .expect_code(1)
        .expect_log("invalid credentials");
    let mut running = serve(SECRET).spawn();
    running.wait_for_log("is listening");
    let reply = rowtide_kit::http()
        .get(format!("http://{address}/subjects"))
        .send()
        .unwrap();
    assert_eq!(reply.status(), 200);
}
