//! Each kind of damage is found, named and repaired, and nothing else is written.

use rowtide_kit::bson::{DateTime, Decimal128, doc};

use super::*;

const ROWS: &str = "
    INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
        SELECT i, 12.34, NULL, '2027-01-02 03:04:05.678901', 'Ann' FROM n;
    INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (2, 'b'), (3, NULL);";
const COLUMNS: &str = "id int PRIMARY KEY, amount numeric(10, 2), note text, seen TIME, name text";

fn tables(time: &str) -> String {
    let columns = COLUMNS.replace("TIME", time);
    format!("CREATE TABLE t ({columns}); CREATE TABLE bag (n int, word text); {ROWS}")
}

fn damage(sink: &Sink) {
    match sink {
        Sink::Mongodb(db) => {
            let set = |id: i64, fields| db.update("t", id, doc! {"$set": fields});
            db.delete("t", 1i64);
            db.insert("t", [doc! {"_id": 9000i64, "id": 9000}]);
            set(2, doc! {"amount": "12.35".parse::<Decimal128>().unwrap()});
            set(3, doc! {"note": ""});
            set(4, doc! {"_exact.seen": "2027-01-02T03:04:05.678902"});
            set(5, doc! {"name": "ann"});
            db.insert("bag", [doc! {"n": 2, "word": "b"}]);
            db.run(doc! {"delete": "bag", "deletes": [{"q": {"n": 1}, "limit": 1}]});
        }
        Sink::Search(indices) => {
            let set = |id: u32, fields| {
                indices.call("POST", &format!("@t/_update/{id}"), json!({"doc": fields}))
            };
            indices.call("DELETE", "@t/_doc/1", Value::Null);
            indices.call("PUT", "@t/_doc/9000", json!({"id": 9000}));
            set(2, json!({"amount": "12.35"}));
            set(3, json!({"note": ""}));
            set(4, json!({"seen": "2027-01-02T03:04:05.678902"}));
            set(5, json!({"name": "ann"}));
            indices.call("POST", "@bag/_doc", json!({"n": 2, "word": "b"}));
            let first = indices.find("bag", json!({"term": {"n": 1}})).remove(0);
            indices.call("DELETE", &format!("@bag/_doc/{first}"), Value::Null);
        }
        _ => sink.sql(
            "DELETE FROM t WHERE id = 1;
             INSERT INTO t (id) VALUES (9000);
             UPDATE t SET amount = '12.35' WHERE id = 2;
             UPDATE t SET note = '' WHERE id = 3;
             UPDATE t SET seen = '2027-01-02 03:04:05.678902' WHERE id = 4;
             UPDATE t SET name = 'ann' WHERE id = 5;
             DELETE FROM bag WHERE n = 1;
             INSERT INTO bag VALUES (1, 'a'), (2, 'b');",
        ),
    }
}

/// Read by other means than Rowtide's.
fn contents(sink: &Sink) -> Vec<Vec<Value>> {
    let rows = |table: &str| match sink {
        Sink::Postgres(db) => db.json(&format!("SELECT * FROM {table}")),
        Sink::Mysql(db) => db.objects(table),
        Sink::Sqlite(file) => file.json(&format!("SELECT * FROM {table}")),
        Sink::Search(indices) => indices.rows(table),
        Sink::Mongodb(db) => Vec::from_iter(db.documents(table).into_iter().map(|mut document| {
            document.remove("_id");
            json!({"document": document.to_string()})
        })),
    };
    ["t", "bag"]
        .map(|table| rowtide_kit::sorted(rows(table)))
        .into()
}

#[track_caller]
fn is_found_and_repaired(source: String, sink: Sink, beside_pipeline: bool) -> Pipe {
    let pipe = Pipe::copied(source, sink);
    let running = beside_pipeline.then(|| pipe.start(pipe.command("run")));
    let whole = contents(&pipe.sink);
    assert_eq!(pipe.verify(&[], 0)["t"]["rows"], 500);

    damage(&pipe.sink);
    let found = pipe.verify(&[], 1);
    let (t, bag) = (&found["t"], &found["bag"]);
    assert_eq!(
        [counts(t), counts(bag)],
        [json!([1, 1, 4]), json!([1, 1, 0])]
    );
    let key = |number: u32| match pipe.sink {
        Sink::Mongodb(_) => format!("_id={number}"),
        Sink::Search(_) => format!("_id=`{number}`"),
        _ => format!("id={number}"),
    };
    let different = (2..).zip(["amount", "note", "seen", "name"]);
    let different =
        different.map(|(number, column)| json!({"key": key(number), "columns": [column]}));
    let samples = json!({"missing": [{"key": key(1)}], "extra": [{"key": key(9000)}], "different": Vec::from_iter(different)});
    assert_eq!(t["samples"], samples);
    assert!(!found.to_string().contains("12.3"), "{found}");

    let repair = pipe.command("verify").arg("--repair").succeed();
    assert!(
        repair.stdout.contains(".t: 500 rows, equal, 6 repaired\n"),
        "{}",
        repair.stdout
    );
    assert_eq!(contents(&pipe.sink), whole);
    let writer = running.map_or(repair, |running| running.terminate());
    (writer.expect_log(".t: 5 written, 1 removed")).expect_log(".bag: 1 written, 1 removed");
    pipe
}

#[track_caller]
fn from_postgres(sink: Sink, beside_pipeline: bool) -> (Pipe, Database) {
    let source = Database::create();
    source.sql(&(tables("timestamp") + "ALTER TABLE bag REPLICA IDENTITY FULL"));
    (
        is_found_and_repaired(source.url(), sink, beside_pipeline),
        source,
    )
}

#[test]
fn in_postgres() {
    let (pipe, source) = from_postgres(Sink::postgres(), true);
    // The server's own hashes of these types overlook a sign, and add up alike after a swap.
    source.sql("CREATE TABLE u (id int PRIMARY KEY, big bigint, amount numeric, doc jsonb);
                INSERT INTO u VALUES (1, -1, 1, '1'), (2, 0, 1, '1'), (3, 0, 1, '1'), (4, 0, 1, '1')");
    pipe.command("run").once().succeed();
    pipe.sink.sql(
        "UPDATE u SET big = 4294967295 WHERE id = 1; UPDATE u SET amount = -1 WHERE id = 2;
                   UPDATE u SET doc = '-1' WHERE id = 3; UPDATE u SET amount = 1.0 WHERE id = 4",
    );
    assert_eq!(
        pipe.verify(&[], 1)["u"]["columns"],
        json!({"amount": 2, "big": 1, "doc": 1})
    );
}

#[test]
fn in_mysql() {
    from_postgres(Sink::mysql(), false);
}

#[test]
fn in_mysql_from_mysql() {
    let source = MysqlDatabase::source(Flavor::Mysql9);
    source.sql(&tables("datetime(6)"));
    is_found_and_repaired(source.url(), Sink::mysql(), true);
}

#[test]
fn in_sqlite() {
    from_postgres(Sink::sqlite(), true);
}

#[test]
fn in_mongodb() {
    let (pipe, _source) = from_postgres(Sink::mongodb(), true);
    let Sink::Mongodb(db) = &pipe.sink else {
        unreachable!()
    };
    // Queries go by the date, whatever `_exact` says.
    db.update("t", 6i64, doc! {"$set": {"seen": DateTime::from_millis(0)}});
    assert_eq!(pipe.verify(&[], 1)["t"]["columns"], json!({"seen": 1}));
}

#[test]
fn in_search() {
    from_postgres(Sink::search(), false);
}
