//! The JDBC source's offsets.

use rowtide_kit::{Worker, unique_name, wait_until};
use serde_json::{Value, json};

use super::source::topic;
use super::{jdbc, worker};
use crate::polling::{Db, Engine};
use crate::worker::with;

/// 2020-01-01 00:00 UTC.
const START: i64 = 1_577_836_800_000;

/// A stopped source on the table `t`.
struct Source<'a> {
    worker: &'a Worker,
    name: String,
    partition: Value,
}

impl<'a> Source<'a> {
    fn new(worker: &'a Worker, db: &Db, engine: Engine, settings: Value) -> Self {
        let (name, url) = (unique_name(), db.url());
        let usual = json!({"topic.prefix": name, "poll.interval.ms": 50});
        let config = jdbc("JdbcSourceConnector", &url, with(usual, settings));
        let body = json!({"name": name, "config": config, "initial_state": "STOPPED"});
        worker.api.post("/connectors", body).expect(201);
        let table = match engine {
            Engine::Postgres => "public.t".to_owned(),
            Engine::Sqlite => "t".to_owned(),
            _ => format!("{}.t", url.split(['/', '?']).nth(3).unwrap()),
        };
        let partition = json!({"protocol": "1", "table": table});
        Self {
            worker,
            name,
            partition,
        }
    }

    fn path(&self) -> String {
        format!("/connectors/{}/offsets", self.name)
    }

    fn at(&self, offset: Value) -> Value {
        json!({"offsets": [{"partition": self.partition, "offset": offset}]})
    }

    /// Runs it until it shows `end`, and returns the ids of all rows so far.
    #[track_caller]
    fn run(&self, count: usize, end: &Value) -> Vec<i64> {
        let (api, mut topic) = (&self.worker.api, topic(&self.name, "t"));
        api.tell(&self.name, "resume");
        self.worker.until_started(&self.name);
        topic.at_least(count);
        wait_until("the offset", || {
            api.get(&self.path()) == self.at(end.clone())
        });
        api.tell(&self.name, "stop");
        let id = |value: &Value| value["payload"]["id"].as_i64().unwrap();
        topic.events().iter().map(|it| id(&it.value)).collect()
    }
}

fn table(engine: Engine) -> Db {
    let db = Db::create(engine);
    db.sql(
        "CREATE TABLE t (id {ID}, changed {TIME});
         INSERT INTO t (changed) VALUES ('2020-01-01 00:00:01'), ('2020-01-01 00:00:02.5'),
             ('2020-01-01 00:00:02.5'), ('2020-01-01 00:00:03.000004'), (NULL)",
    );
    db
}

#[test]
fn a_cursor_is_carried_over_moved_and_reset() {
    let worker = worker();
    for &engine in Engine::KINDS {
        let db = table(engine);
        // The offset counts in place of `timestamp.initial`.
        let both = json!({"mode": "timestamp+incrementing", "timestamp.column.name": "changed", "timestamp.initial": -1});
        let source = Source::new(&worker, &db, engine, both);
        let theirs =
            json!({"timestamp_nanos": 500_000_000, "timestamp": START + 2500, "incrementing": 2});
        worker
            .api
            .patch(&source.path(), source.at(theirs.clone()))
            .expect(200);
        assert_eq!(worker.api.get(&source.path()), source.at(theirs));
        let end = json!({"timestamp_nanos": 4000, "timestamp": START + 3000, "incrementing": 4});
        assert_eq!(source.run(2, &end), [3, 4], "{engine:?}");

        let older = json!({"partition": {"table": "t"}, "offset": {"timestamp": START + 2500}});
        worker
            .api
            .patch(&source.path(), json!({"offsets": [older]}))
            .expect(200);
        assert_eq!(source.run(5, &end), [3, 4, 2, 3, 4], "{engine:?}");
    }
}

#[test]
fn a_number_is_shown_moved_and_started_over() {
    let (worker, db) = (worker(), table(Engine::Sqlite));
    let source = Source::new(
        &worker,
        &db,
        Engine::Sqlite,
        json!({"mode": "incrementing"}),
    );
    let (api, path, end) = (&worker.api, source.path(), json!({"incrementing": 5}));
    assert_eq!(api.get(&path), json!({"offsets": []}));
    assert_eq!(source.run(5, &end), [1, 2, 3, 4, 5]);

    let refusal = api
        .patch(&path, source.at(json!({"incrementing": "x"})))
        .refusal(400);
    assert!(refusal.contains("`incrementing`"), "{refusal}");
    api.patch(&path, source.at(json!({"incrementing": 3})))
        .expect(200);
    assert_eq!(source.run(7, &end)[5..], [4, 5]);
    api.patch(&path, source.at(Value::Null)).expect(200);
    assert_eq!(api.get(&path), json!({"offsets": []}));
    assert_eq!(source.run(12, &end)[7..], [1, 2, 3, 4, 5]);
    api.delete(&path).expect(200);
    assert_eq!(api.get(&path), json!({"offsets": []}));
    assert_eq!(source.run(17, &end)[12..], [1, 2, 3, 4, 5]);
}

#[test]
fn of_two_spellings_of_a_table_the_further_cursor_counts() {
    let (worker, db) = (worker(), table(Engine::Postgres));
    let source = Source::new(
        &worker,
        &db,
        Engine::Postgres,
        json!({"mode": "incrementing"}),
    );
    let whole = format!("{}.public.t", db.url().rsplit('/').next().unwrap());
    let at = |table: &str, id: u8| json!({"partition": {"protocol": "1", "table": table}, "offset": {"incrementing": id}});
    let offsets = json!({"offsets": [at("public.t", 4), at(&whole, 1)]});
    worker.api.patch(&source.path(), offsets).expect(200);
    assert_eq!(source.run(1, &json!({"incrementing": 5})), [5]);
}
