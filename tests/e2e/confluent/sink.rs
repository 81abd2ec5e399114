//! The JDBC sink.

use rowtide_kit::servers::Flavor;
use rowtide_kit::{Database, MysqlDatabase, SqliteFile, Worker, wait_until};
use serde_json::{Value, json};

use super::{Feed, jdbc, logical, number, record, user, worker};
use crate::worker::with;

fn sink(url: &str, settings: Value) -> Value {
    let usual = json!({"table.name.format": "t"});
    jdbc("JdbcSinkConnector", url, with(usual, settings))
}

/// An empty database of each kind.
struct Targets(Database, MysqlDatabase, SqliteFile);

impl Targets {
    fn new() -> Self {
        Self(
            Database::create(),
            MysqlDatabase::create(Flavor::Mysql9),
            SqliteFile::create(),
        )
    }

    fn urls(&self) -> [String; 3] {
        [self.0.url(), self.1.url(), self.2.url()]
    }

    fn sql(&self, statements: &str) {
        self.0.sql(statements);
        self.1.sql(statements);
        self.2.sql(statements);
    }

    /// The query gives one column of text.
    #[track_caller]
    fn expect(&self, query: &str, expected: &[&str]) {
        assert_eq!(self.0.column(query), expected, "Postgres");
        assert_eq!(self.1.lines(query), expected, "MySQL");
        assert_eq!(self.2.column(query), expected, "SQLite");
    }
}

/// Starts a sink for each of `targets`, on topics with these records.
fn feed(worker: &Worker, targets: &Targets, settings: &Value, records: &[[Value; 2]]) -> [Feed; 3] {
    targets.urls().map(|url| {
        let feed = Feed::new();
        records
            .iter()
            .for_each(|[key, value]| feed.send(key.clone(), value.clone()));
        feed.start(worker, sink(&url, settings.clone()));
        feed
    })
}

#[test]
fn upserts_and_deletes_go_by_the_key_and_tables_change_only_on_request() {
    let (worker, targets) = (worker(), Targets::new());
    let wider = record(&[
        ("name", json!("string"), json!("cy")),
        ("age", json!("int32"), json!(30)),
    ]);
    let records = [
        [number(9), Value::Null],
        [number(1), user(1, "ann")],
        [number(2), user(2, "bob")],
        // The key counts, whatever the value says.
        [number(1), user(5, "anne")],
        [number(2), Value::Null],
        [number(3), wider],
    ];
    let settings = json!({"insert.mode": "upsert", "pk.mode": "record_key", "pk.fields": "id", "delete.enabled": true});
    let feeds = feed(&worker, &targets, &settings, &records);
    for feed in &feeds {
        feed.fails(&worker, "auto.create=true");
        feed.amend(&worker, json!({"auto.create": true}));
    }
    for feed in &feeds {
        feed.fails(&worker, "has no column age");
        feed.amend(&worker, json!({"auto.evolve": true}));
    }
    feeds.iter().for_each(|feed| feed.until_taken(&worker, 6));
    targets.expect(
        "SELECT name FROM t WHERE id = 1 OR id = 2 OR age = 30 ORDER BY id",
        &["anne", "cy"],
    );
}

#[test]
fn insert_never_overwrites_and_update_never_inserts() {
    let (worker, targets) = (worker(), Targets::new());
    targets.sql("CREATE TABLE t (id smallint PRIMARY KEY, name varchar(9)); INSERT INTO t VALUES (1, 'old')");
    let rows = |rows: [(i64, &str); 3]| rows.map(|(id, name)| [Value::Null, user(id, name)]);
    let by_id = json!({"pk.mode": "record_value", "pk.fields": "id"});
    let feeds = feed(
        &worker,
        &targets,
        &by_id,
        &rows([(2, "bob"), (1, "ann"), (2, "cy")]),
    );
    for feed in &feeds {
        feed.fails(&worker, "offset 1");
        feed.amend(&worker, json!({"errors.tolerance": "all"}));
    }
    feeds.iter().for_each(|feed| feed.until_taken(&worker, 3));
    targets.expect("SELECT name FROM t ORDER BY id", &["old", "bob"]);

    let updates = with(by_id, json!({"insert.mode": "update"}));
    let feeds = feed(
        &worker,
        &targets,
        &updates,
        &rows([(1, "a"), (3, "dan"), (1, "ann")]),
    );
    feeds.iter().for_each(|feed| feed.until_taken(&worker, 3));
    targets.expect("SELECT name FROM t ORDER BY id", &["ann", "bob"]);
}

#[test]
fn triggers_see_every_record_and_foreign_keys_hold() {
    let (worker, targets) = (worker(), Targets::new());
    targets.sql(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
         CREATE TABLE t (id int PRIMARY KEY, name text, FOREIGN KEY (id) REFERENCES parent (id));
         CREATE TABLE audit (name text)",
    );
    let (head, body) = (
        "CREATE TRIGGER seen AFTER UPDATE ON t FOR EACH ROW",
        "INSERT INTO audit VALUES (NEW.name)",
    );
    targets.0.sql(&format!(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; RETURN NULL; END';
         {head} EXECUTE FUNCTION note()",
        body.replace("audit", "public.audit"),
    ));
    targets
        .0
        .superuser()
        .sql(&format!("ALTER ROLE {} SUPERUSER", targets.0.name()));
    targets.1.sql(&format!("{head} {body}"));
    targets.2.sql(&format!("{head} BEGIN {body}; END"));
    let records = [(1, "a"), (1, "b"), (1, "c"), (2, "orphan")]
        .map(|(id, name)| [Value::Null, user(id, name)]);
    let settings = json!({"insert.mode": "upsert", "pk.mode": "record_value", "pk.fields": "id"});
    let [pg, mysql, sqlite] = feed(&worker, &targets, &settings, &records);
    pg.fails(&worker, "offset 3");
    mysql.fails(&worker, "offset 3");
    // Its driver leaves foreign keys off.
    sqlite.until_taken(&worker, 4);
    targets.expect("SELECT name FROM audit ORDER BY name", &["b", "c"]);
}

#[test]
fn tables_and_columns_are_named_and_typed_as_by_the_connector() {
    let (worker, db) = (worker(), Database::create());
    db.sql("CREATE SCHEMA app; CREATE TABLE app.zoned (at timestamp, tz timestamptz, micros timestamp)");
    let row = record(&[
        ("price", logical("Decimal"), json!("BNI=")),
        ("day", logical("Date"), json!(2)),
        ("at", logical("Timestamp"), json!(1500)),
        ("tz", logical("Timestamp"), json!(1500)),
        (
            "micros",
            json!({"type": "int64", "name": "io.debezium.time.MicroTimestamp"}),
            json!(7),
        ),
        (
            "note",
            json!({"type": "string", "default": "none"}),
            Value::Null,
        ),
    ]);
    let [created, zoned, plain] = [(); 3].map(|()| Feed::new());
    for feed in [&created, &created, &zoned] {
        feed.send(number(1), row.clone());
    }
    plain.send(json!({"id": 1}), json!({"a": 1, "secret": 2}));
    plain.send(json!({"id": 1}), Value::Null);
    let url = format!("{}?currentSchema=app&stringtype=unspecified", db.url());
    let start = |feed: &Feed, settings| feed.start(&worker, sink(&url, settings));
    start(
        &created,
        json!({"table.name.format": "k_${topic}", "auto.create": true, "pk.mode": "kafka"}),
    );
    start(
        &zoned,
        json!({
            "table.name.format": "zoned", "db.timezone": "Europe/Berlin",
            "fields.whitelist": "at,tz,micros", "timestamp.fields.list": "micros",
        }),
    );
    start(
        &plain,
        json!({
            "table.name.format": "public.plain", "auto.create": true, "fields.whitelist": "a",
            "key.converter.schemas.enable": false, "value.converter.schemas.enable": false,
        }),
    );

    created.until_taken(&worker, 2);
    let table = format!("app.k_{}", created.0);
    assert_eq!(
        db.column(&format!("SELECT t::text FROM {table} t ORDER BY __connect_offset")),
        [0, 1].map(|offset| format!(
            r#"(12.34,1970-01-03,"1970-01-01 00:00:01.5","1970-01-01 00:00:01.5",7,,{},0,{offset})"#,
            created.0
        ))
    );
    zoned.until_taken(&worker, 1);
    assert_eq!(
        db.text("SELECT concat_ws('|', at, tz AT TIME ZONE 'UTC', micros) FROM app.zoned"),
        "1970-01-01 01:00:01.5|1970-01-01 00:00:01.5|1970-01-01 01:00:00.000007"
    );
    plain.fails(&worker, "delete.enabled=true");
    assert_eq!(db.json("SELECT * FROM plain"), [json!({"a": 1})]);
}

#[test]
fn a_table_is_mirrored_from_the_sources_avro() {
    let (from, to, worker) = (Database::create(), Database::create(), worker());
    let table = "CREATE TABLE t (a int, b uuid, n numeric, p numeric(6,2), j jsonb, at timestamptz, tags text[], PRIMARY KEY (a, b))";
    to.sql(table);
    from.sql(table);
    from.sql(
        "INSERT INTO t SELECT i, gen_random_uuid(), i / 3.0, -1.5, '{}', '2020-01-01 00:00:00.5+00', '{a}'
         FROM generate_series(1, 3) i",
    );
    let avro = json!({"key.converter": "AvroConverter", "value.converter": "AvroConverter"});
    let name = super::source::start(&worker, &from.url(), avro.clone());
    let mirror = json!({"insert.mode": "upsert", "pk.mode": "record_key", "delete.enabled": true});
    worker.until_streaming(&name);
    from.sql("DELETE FROM t WHERE a = 1; UPDATE t SET a = 4 WHERE a = 2");
    let feed = Feed(format!("{name}t"));
    feed.start(&worker, sink(&to.url(), with(avro, mirror)));
    let query = "SELECT concat_ws('|', a, b, trim_scale(n), p, j, at, tags) FROM t ORDER BY a";
    wait_until("the mirror", || to.column(query) == from.column(query));
}
