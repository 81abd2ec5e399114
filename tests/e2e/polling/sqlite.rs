//! SQLite's loose typing, and its file.

use std::process::Stdio;

use rowtide_kit::{Broker, Registry, SqliteFile};

use super::*;
use crate::BINARY;

fn database(statements: &str) -> Db {
    let db = Db::create(Engine::Sqlite);
    db.sql(statements);
    db
}

fn bulk(db: &Db) -> Rowtide {
    command("run", &db.url(), "bulk")
}

#[track_caller]
fn printed(run: &Rowtide, column: &str) -> Value {
    let events = run.once().succeed().json_lines();
    events
        .iter()
        .map(|it| it["after"][column].clone())
        .collect()
}

#[test]
fn each_declared_type_becomes_the_natural_one() {
    let db = database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, ok BOOLEAN, size REAL, price DECIMAL(9, 2), name VARCHAR(2), data BLOB,
             day DATE, hour TIME, at DATETIME, anything, twice INT AS (id * 2));
         INSERT INTO t VALUES (1, TRUE, 0.1, 19.99, 'longer', x'00ff', '2024-02-29', '13:05', '2024-02-29T13:05:00.25Z', '12')",
    );
    let (run, target) = mirror(&db, "bulk");
    run.once().succeed();
    assert_eq!(
        target.text("SELECT t::text FROM t"),
        r#"(1,t,0.1,19.99,longer,"\\x00ff",2024-02-29,13:05:00,"2024-02-29 13:05:00.25","""12""",2)"#
    );
    let types = "SELECT string_agg(udt_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = 't'";
    assert_eq!(
        target.text(types),
        "int8 bool float8 numeric text bytea date time timestamp jsonb int8"
    );
}

#[test]
fn what_rowtide_has_written_to_sqlite_is_read_back_the_same() {
    let (origin, file, target) = (Database::create(), SqliteFile::create(), Database::create());
    origin.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a numeric(30, 2), b float8, c timestamptz, d bool, e date, f bytea);
         INSERT INTO t VALUES (1, 1234567890123456789012345678.9, 'NaN', '2024-02-29 13:05:00.25Z', true, '0001-01-01', 'x')",
    );
    for (from, to) in [(origin.url(), file.url()), (file.url(), target.url())] {
        command("run", &from, "bulk").arg(to).once().succeed();
    }
    assert_eq!(target.rows("TABLE t"), origin.rows("TABLE t"));
}

#[test]
fn text_in_an_integer_column_is_carried_or_stops() {
    let db = database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, w); INSERT INTO t VALUES (1, 5, 5), (2, '5 kg', '5'), (3, 1.5, 1.5)",
    );
    assert_eq!(printed(&bulk(&db), "v"), json!([5, "5 kg", "1.5"]));
    assert_eq!(printed(&bulk(&db), "w"), json!([5, "5", 1.5]));

    bulk(&db).arg(Broker::shared().url()).once().succeed();
    let topic = Broker::shared().topic(&format!("{}.t", db.name()));
    let rows = topic.registry(Registry::shared(BINARY).url()).rows();
    assert_eq!(rows[1], json!({"id": 2, "v": "5 kg", "w": "\"5\""}));

    let (run, target) = mirror(&db, "bulk");
    stops(
        &run,
        &["column v of public.t is bigint", "column.type.t.v="],
    );
    run.set("column.type.t.v", "text").once().succeed();
    assert_eq!(
        target.column("SELECT v FROM t ORDER BY id"),
        ["5", "5 kg", "1.5"]
    );
}

#[test]
fn a_date_is_never_guessed() {
    const NOON: &str = "2024-02-29T12:00:00Z";
    for (stored, mapping, expected) in [
        ("1709208000", "unix-seconds", NOON),
        ("1709208000000", "unix-millis", NOON),
        ("2460370.0", "julian-day", NOON),
        ("'2024-02-29 13:00:00+01:00'", "instant", NOON),
        ("'03/04/2024'", "text", "03/04/2024"),
    ] {
        let db = database(&format!(
            "CREATE TABLE t (at DATETIME, n INT); INSERT INTO t VALUES ({stored}, 1)"
        ));
        let exit = stops(
            &bulk(&db),
            &["column at holds", "column.map.t.at=", mapping],
        );
        assert!(!exit.stderr.contains(stored.trim_matches('\'')), "{exit:?}");
        let mapped = bulk(&db).set("column.map.*", mapping);
        assert_eq!(
            [printed(&mapped, "at"), printed(&mapped, "n")],
            [json!([expected]), json!([1])]
        );
    }
}

#[test]
fn a_cursor_may_be_in_any_form_of_time_and_a_mixture_stops() {
    let forms = [
        (
            "strftime('%Y-%m-%dT%H:%M:%fZ')",
            "datetime('now', 'subsec')",
        ),
        ("datetime('now', 'subsec')", "unixepoch()"),
        ("CAST(unixepoch('subsec') * 1000 AS INT)", "unixepoch()"),
        ("unixepoch('subsec')", "julianday()"),
        ("julianday()", "'yesterday'"),
    ];
    std::thread::scope(|scope| {
        for (now, other) in forms {
            scope.spawn(move || {
                let db = database(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, v INT, changed); INSERT INTO t VALUES (1, 1, {now})"));
                let printer = Printer::new(&db, BOTH);
                assert_eq!(printer.sync(), "r1=1");
                db.sql(&format!("UPDATE t SET v = 2, changed = {now}"));
                assert_eq!(printer.sync(), "u1=2");
                db.sql(&format!("INSERT INTO t VALUES (2, 3, {other})"));
                printer.stops(&["cannot poll", "changed"]);
            });
        }
    });
}

#[test]
fn a_rowid_that_may_be_used_again_is_refused_as_a_cursor() {
    let db =
        database("CREATE TABLE t (id INTEGER PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)");
    let printer = Printer::new(&db, "incrementing");
    printer.stops(&["has no AUTOINCREMENT", "validate.incrementing=false"]);
    assert_eq!(printer.with("validate.incrementing", false).sync(), "r1=1");
}

#[test]
fn a_cursor_that_would_sort_out_of_order_stops() {
    let db = database(
        "CREATE TABLE t (id, changed); INSERT INTO t VALUES (1, unixepoch()), (2, datetime())",
    );
    let printer = Printer::new(&db, "incrementing").with("incrementing.column.name", "id");
    assert_eq!(printer.sync(), "r1 r2");
    db.sql("INSERT INTO t (id) VALUES ('3')");
    printer.stops(&["id holds a value that is no whole number"]);
    Printer::new(&db, "timestamp").stops(&["changed holds times in several forms"]);
}

#[test]
fn null_in_a_key_stops() {
    let db = database(
        "CREATE TABLE t (id TEXT PRIMARY KEY); INSERT INTO t VALUES ('a'), ('b'), ('c'), (NULL)",
    );
    stops(
        &bulk(&db).set("snapshot.part.bytes", 1),
        &["id is part of the key, and NULL"],
    );
}

#[test]
fn the_file_is_not_changed_and_not_locked_while_the_sink_stalls() {
    let db = database(
        "PRAGMA journal_mode = DELETE; CREATE TABLE t (v TEXT);
         WITH RECURSIVE n(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 1000) INSERT INTO t SELECT hex(zeroblob(5000)) FROM n",
    );
    let before = std::fs::read(db.sqlite().path()).unwrap();
    let mut command = bulk(&db).once().command();
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut output = std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().unwrap()));
    // It has begun to print, and now waits for us with most rows unsent.
    assert!(output.next().is_some());
    let writer = db.sqlite().connect();
    writer.execute_batch("BEGIN EXCLUSIVE; ROLLBACK").unwrap();
    assert_eq!(output.count(), 999);
    assert!(child.wait().unwrap().success());
    assert!(std::fs::read(db.sqlite().path()).unwrap() == before);
}

#[test]
fn a_file_that_is_moved_over_the_polled_one_is_followed() {
    let [db, other] = [(); 2].map(|()| database(&format!("PRAGMA journal_mode = DELETE; {TABLE}")));
    db.fill(1);
    let printer = Printer::new(&db, "incrementing");
    let mut running = printer.spawn();
    other.sql("INSERT INTO t (v) VALUES (8), (9)");
    std::fs::rename(other.sqlite().path(), db.sqlite().path()).unwrap();
    running.wait_until("the rows on both sides of the cursor", |it| {
        let events = summary(&it.json_lines());
        events.contains("r1=8") && events.contains("2=9")
    });
}

#[test]
fn what_is_no_database_is_refused_and_not_created() {
    let file = SqliteFile::create();
    let run = command("run", &file.url(), "bulk");
    stops(&run, &["cannot open", "correct the path"]);
    assert!(!file.path().exists());
    std::fs::write(
        file.path(),
        "id,name\n1,some text that is long enough to be read as a header\n",
    )
    .unwrap();
    stops(&run, &["not a database"]);
}
