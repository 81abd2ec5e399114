//! One run of Debezium, which writes the same changes three times over. The tests read its topics.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rowtide_kit::servers::{Connect, ConnectWorker};
use rowtide_kit::{Broker, Database};

pub const TABLES: &str = include_str!("tables.sql");
const ROWS: &str = include_str!("rows.sql");

const CHANGES: &str = "
    UPDATE kinds SET whole = NULL, word = 'new' WHERE id = 1;
    UPDATE kinds SET id = 1000 WHERE id = 101;
    DELETE FROM kinds WHERE id = 102;
    UPDATE large SET version = 1 WHERE id IN (1, 101);
    UPDATE large SET id = id + 1000 WHERE id IN (2, 102);
    DELETE FROM large WHERE id = 3;
    DELETE FROM audit.log WHERE ctid = (SELECT min(ctid) FROM audit.log WHERE what = 'twin');
    UPDATE audit.log SET size = -1 WHERE what IS NULL;
    SELECT pg_logical_emit_message(true, 'note', 'not a row');
    TRUNCATE pairs;
    INSERT INTO pairs VALUES ('2024-01-01', 'c', 3), ('2024-01-01', 'd', 4), ('2024-01-01', 'e', 5);
    UPDATE pairs SET day = '2025-01-01' WHERE name = 'c';
    DELETE FROM pairs WHERE name = 'd';
    ALTER TABLE pairs ADD COLUMN late text;
    INSERT INTO pairs VALUES ('2024-01-01', 'f', 6, 'the end');";

const COMMON: &str = "publication.name=everything
                      publication.autocreate.mode=disabled
                      skipped.operations=none
                      provide.transaction.metadata=true
                      poll.interval.ms=50
                      key.converter=org.apache.kafka.connect.json.JsonConverter
                      value.converter=org.apache.kafka.connect.json.JsonConverter
                      value.converter.replace.null.with.default=false";

/// With no schema, only values that are spelt out can be understood.
const SCHEMALESS: &str = "key.converter.schemas.enable=false
                          value.converter.schemas.enable=false
                          decimal.handling.mode=string
                          interval.handling.mode=string";

const EXACT: &str = "column.propagate.source.type=.*
                     interval.handling.mode=string";

/// Three JVMs share the machine with the other tests.
const PATIENCE: Duration = Duration::from_secs(300);

/// The prefixes of the topics, and the source's rows at the end.
pub struct Capture {
    pub json: String,
    pub schemaless: String,
    pub avro: String,
    pub values: Values,
}

/// By `table.column`, each value as text, in the order of the rows.
pub type Values = BTreeMap<String, Vec<Option<String>>>;

pub fn values(db: &Database) -> Values {
    let mut values = Values::new();
    for (table, order) in [
        ("kinds", "id"),
        ("large", "id"),
        ("audit.log", "what, size"),
        ("pairs", "name"),
    ] {
        for column in super::columns(db, table) {
            let (column, _) = column.split_once(' ').unwrap();
            let text = format!(r#""{column}"::text"#);
            let text = format!("CASE WHEN length({text}) > 100 THEN md5({text}) ELSE {text} END");
            let rows = db.rows(&format!("SELECT {text} FROM {table} ORDER BY {order}"));
            values.insert(format!("{table}.{column}"), rows.concat());
        }
    }
    values
}

pub static CAPTURE: LazyLock<Capture> = LazyLock::new(|| {
    let (db, broker) = (Database::create(), Broker::shared());
    db.sql(TABLES);
    db.sql("CREATE PUBLICATION everything FOR TABLE kinds, large, audit.log, pairs");
    db.sql(&ROWS.replace(":first", "0"));

    let jvm = ["-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
    let mut connect = Connect::new(broker.address(), &jvm, "offset.flush.interval.ms=200").unwrap();
    let as_avro = connect.avro(crate::avro::apicurio().port()).unwrap() + EXACT;
    let names = ["json", "schemaless", "avro"].map(|format| format!("{}_{format}", db.name()));
    for (name, own) in names.iter().zip(["", SCHEMALESS, &as_avro]) {
        let login = (db.port(), db.name(), db.password());
        (connect.debezium(name, login, &format!("{COMMON}\n{own}"))).unwrap();
    }
    let mut worker = connect.spawn().unwrap();

    wait(&mut worker, |log| {
        log.matches("Snapshot ended").count() == names.len()
    });
    db.sql(&ROWS.replace(":first", "100"));
    db.sql(CHANGES);
    // Debezium confirms a position once all before it is in Kafka.
    let end = db.text("SELECT pg_current_wal_insert_lsn()");
    let behind = format!(
        "SELECT count(*) FROM pg_replication_slots
         WHERE database = current_database() AND confirmed_flush_lsn < '{end}'"
    );
    wait(&mut worker, |_| {
        db.sql("SELECT pg_logical_emit_message(true, 'note', 'still no row')");
        db.int(&behind) == 0
    });

    let [json, schemaless, avro] = names;
    Capture {
        json,
        schemaless,
        avro,
        values: values(&db),
    }
});

fn wait(worker: &mut ConnectWorker, is_done: impl Fn(&str) -> bool) {
    let started = Instant::now();
    loop {
        let log = worker.log().unwrap();
        if is_done(&log) {
            return;
        }
        let has_failed =
            log.contains("unrecoverable exception") || log.contains("Stopping due to error");
        assert!(
            !has_failed && started.elapsed() < PATIENCE,
            "{}",
            worker.condition().unwrap()
        );
        std::thread::sleep(Duration::from_millis(200));
    }
}
