//! The JDBC source's records.

use std::fmt::Write;

use rowtide_kit::servers::Flavor;
use rowtide_kit::{Broker, Database, Event, MysqlDatabase, SqliteFile, Topic, Worker, unique_name};
use serde_json::{Value, json};

use super::{jdbc, worker};
use crate::worker::with;

/// Starts a source, whose name is also its `topic.prefix`. Returns that.
pub fn start(worker: &Worker, url: &str, settings: Value) -> String {
    let name = unique_name();
    let usual =
        json!({"topic.prefix": name, "poll.interval.ms": 50, "table.poll.interval.ms": 200});
    worker.run(
        &name,
        jdbc("JdbcSourceConnector", url, with(usual, settings)),
    );
    name
}

pub fn topic(prefix: &str, table: &str) -> Topic {
    Broker::shared().topic(&format!("{prefix}{table}"))
}

/// A line for each field of the first record, and for each header.
fn described(mut topic: Topic) -> String {
    let Event {
        key,
        value,
        headers,
        ..
    } = &topic.at_least(1)[0];
    let mut lines = format!("key {}, name {}\n", key["payload"], value["schema"]["name"]);
    for field in value["schema"]["fields"].as_array().unwrap() {
        let text = |member: &str| field[member].as_str().unwrap_or_default();
        let ty = text("name").rsplit('.').next().filter(|it| !it.is_empty());
        let optional = if field["optional"] == true { "?" } else { "" };
        let parameters = field
            .get("parameters")
            .map(Value::to_string)
            .unwrap_or_default();
        let (name, ty) = (text("field"), ty.unwrap_or(text("type")));
        writeln!(
            lines,
            "{name} {ty}{parameters}{optional} {:.40}",
            value["payload"][name].to_string()
        )
        .unwrap();
    }
    for (name, value) in headers {
        writeln!(
            lines,
            "{name}: {}",
            String::from_utf8_lossy(value.as_ref().unwrap())
        )
        .unwrap();
    }
    lines
}

#[test]
fn columns_have_the_types_that_the_drivers_give_them() {
    let (pg, mysql) = (Database::create(), MysqlDatabase::source(Flavor::Mysql9));
    let (sqlite, worker) = (SqliteFile::create(), worker());
    pg.sql(
        "CREATE TABLE t (id serial PRIMARY KEY, small int2 NOT NULL DEFAULT 3, big int8, ok bool, one bit(1),
             r real, price numeric(6,2), n numeric, u uuid, j jsonb, b bytea, d date, tm time,
             ts timestamp, tz timestamptz, tags text[]);
         INSERT INTO t VALUES (1, 2, NULL, true, '1', 1.5, 12.34, 0, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{}',
             'hi', '1970-01-03', '00:00:01.002003', '1969-12-31 23:59:59.999999', '1970-01-01 01:00:02+01', '{a}')",
    );
    mysql.sql(
        "CREATE TABLE t (id bigint unsigned PRIMARY KEY, flag tinyint(1), tiny tinyint unsigned, m mediumint unsigned,
             one bit(1), y year, price decimal(4,0), e enum('a'), j json, dt datetime(3), zero date);
         SET sql_mode = '';
         INSERT INTO t VALUES (1, 5, 255, 7, 1, 1971, 12, 'a', '[1]', '1970-01-01 00:00:01.5', '0000-00-00')",
    );
    sqlite.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, i INT, ok BOOLEAN, r REAL, price DECIMAL(6,2), at DATETIME);
         INSERT INTO t VALUES (1, 5000000000, 1, 0.1, 12.3, '1970-01-01 00:00:01')",
    );
    let bulk = json!({"mode": "bulk"});
    let lenient = format!(
        "{}?useSSL=false&zeroDateTimeBehavior=CONVERT_TO_NULL",
        mysql.url()
    );
    let names = [
        start(&worker, &pg.url(), bulk.clone()),
        start(&worker, &lenient, json!({"numeric.mapping": "best_fit"})),
        start(&worker, &sqlite.url(), bulk),
    ];
    let [pg, mysql, sqlite] = names.map(|name| described(topic(&name, "t")));
    insta::assert_snapshot!(format!(
        "Postgres: {pg}\nMySQL's log: {mysql}\nSQLite: {sqlite}"
    ));
}

#[test]
fn numbers_and_times_follow_their_settings_and_a_query_has_the_prefix_for_its_topic() {
    let (db, worker) = (Database::create(), worker());
    db.sql(
        "CREATE SCHEMA app;
         CREATE TABLE app.t (whole numeric(4,0), part numeric(6,2), ts timestamp, tz timestamptz);
         INSERT INTO app.t VALUES (12, 0.07, '1970-01-01 01:00:01.25', '1970-01-01 00:00:02.000001+00')",
    );
    let url = format!("{}?currentSchema=app", db.url());
    let cases = [
        (
            "precision_only",
            "connect_logical",
            json!([12, "Bw==", 1250, 2000]),
        ),
        (
            "best_fit",
            "micros_long",
            json!([12, 0.07, 1_250_000, 2_000_001]),
        ),
        (
            "none",
            "nanos_string",
            json!(["DA==", "Bw==", "1250000000", "2000001000"]),
        ),
        (
            "best_fit_eager_double",
            "nanos_iso_datetime_string",
            json!([
                12,
                0.07,
                "1970-01-01T01:00:01.250000000",
                "1970-01-01T01:00:02.000001000"
            ]),
        ),
    ];
    for (numeric, granularity, expected) in cases {
        let settings = json!({
            "mode": "bulk", "query": "SELECT * FROM t", "db.timezone": "Europe/Berlin",
            "numeric.mapping": numeric, "timestamp.granularity": granularity,
        });
        // Under `bulk` each poll sends the row again, and nothing else.
        let events = topic(&start(&worker, &url, settings), "")
            .at_least(2)
            .to_vec();
        assert_eq!(events[0].value, events[1].value);
        assert_eq!(
            (&events[0].raw_key, events[0].value["schema"].get("name")),
            (&None, None)
        );
        let row = events[0].value["payload"].as_object().unwrap();
        assert_eq!(Value::from_iter(row.values().cloned()), expected);
    }
}

#[test]
fn a_query_with_text_is_polled_from_mysql_without_a_restart() {
    let (db, worker) = (MysqlDatabase::create(Flavor::Mysql8), worker());
    db.sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(9))");
    let settings = json!({
        "mode": "incrementing", "incrementing.column.name": "id",
        "query": "SELECT id, name FROM t", "timestamp.delay.interval.ms": 1,
    });
    let mut topic = topic(&start(&worker, &db.url(), settings), "");
    for count in 1..=3 {
        db.sql("INSERT INTO t (name) VALUES ('é')");
        assert_eq!(
            topic.at_least(count)[count - 1].value["payload"]["name"],
            "é"
        );
    }
    let log = worker.process.stderr();
    assert_eq!(log.matches(": streaming").count(), 1, "{log}");
}

#[test]
fn with_no_mode_it_reads_the_log_and_emits_flat_rows_with_keys_and_tombstones() {
    let (db, worker) = (Database::create(), worker());
    db.sql(
        "CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL); INSERT INTO users VALUES (1, 'ann');
         CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)",
    );
    let whitelist = format!(r#"{}."public"."users""#, db.name());
    let name = start(&worker, &db.url(), json!({"table.whitelist": whitelist}));
    worker.until_streaming(&name);
    db.sql(
        "UPDATE users SET name = 'bob'; UPDATE users SET id = 2; DELETE FROM users; TRUNCATE users",
    );
    let failure = worker.api.failure(&name);
    assert!(
        failure.contains("rowtide.skipped.operations=t"),
        "{failure}"
    );
    let path = format!("/connectors/{name}/config");
    worker
        .api
        .patch(&path, json!({"rowtide.skipped.operations": "t"}))
        .expect(200);

    let events = topic(&name, "users").at_least(5).to_vec();
    let records = events
        .iter()
        .map(|it| json!([it.key["payload"], it.value["payload"]]));
    assert_eq!(
        Value::from_iter(records),
        json!([
            [{"id": 1}, {"id": 1, "name": "ann"}],
            [{"id": 1}, {"id": 1, "name": "bob"}],
            [{"id": 1}, null],
            [{"id": 2}, {"id": 2, "name": "bob"}],
            [{"id": 2}, null],
        ])
    );
    assert!(events[2].is_tombstone() && events[4].is_tombstone());
    assert_eq!(Broker::shared().topics(&name), [format!("{name}users")]);
}

#[test]
fn a_new_column_is_seen_at_once_and_sends_no_row_twice_and_a_number_is_never_cut() {
    let (file, worker) = (SqliteFile::create(), worker());
    file.sql("CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO t VALUES (1)");
    let rare_looks = json!({"mode": "incrementing", "table.poll.interval.ms": 600_000});
    let name = start(&worker, &file.url(), rare_looks);
    let mut topic = topic(&name, "t");
    topic.at_least(1);
    file.sql("ALTER TABLE t ADD n INTEGER; INSERT INTO t VALUES (2, 5000000000)");
    assert!(
        worker
            .api
            .failure(&name)
            .contains("sqlite.wide.integers=true")
    );
    let path = format!("/connectors/{name}/config");
    worker
        .api
        .patch(&path, json!({"sqlite.wide.integers": true}))
        .expect(200);
    let rows = topic
        .at_least(2)
        .iter()
        .map(|it| it.value["payload"].clone());
    assert_eq!(
        Value::from_iter(rows),
        json!([{"id": 1}, {"id": 2, "n": 5_000_000_000_i64}])
    );
}
