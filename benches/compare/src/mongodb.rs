//! MongoDB as the source, beside MongoDB's own connector; and with inferred columns, alone.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use anyhow::{Result, ensure};
use rowtide_kit::bson::{Bson, DateTime, Document, doc};
use rowtide_kit::servers::{Connect, Mongodb};
use rowtide_kit::{MongoDatabase, Topic};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::debezium::{Debezium, FOR_THROUGHPUT};
use crate::host::catch_up;
use crate::report::{Report, count};
use crate::throughput::{Track, compare, race};
use crate::usage;

pub const NAMES: [&str; 3] = ["mongodb-copy", "mongodb-stream", "mongodb-inference"];

/// It makes the JSON itself, so a converter that passes text on is its fastest.
const PEER: &str = "key.converter=org.apache.kafka.connect.storage.StringConverter
                    value.converter=org.apache.kafka.connect.storage.StringConverter
                    batch.size=10000
                    poll.max.batch.size=10000
                    poll.await.time.ms=50
                    startup.mode.copy.existing.queue.size=40000
                    topic.prefix=peer
                    collection=orders";

pub fn measure(bench: &Bench, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let mut report = Report::new(
        format!("MongoDB {} and Kafka", Mongodb::VERSION),
        format!("MongoDB's connector {}", Connect::MONGODB_VERSION),
    );
    let scenarios = NAMES.into_iter().zip([copy, stream, inference]);
    let outcome = (scenarios.filter(|(name, _)| wanted(name)))
        .try_for_each(|(_, scenario)| scenario(&Orders::start(bench)?, &mut report));
    print!("{report}");
    outcome
}

fn copy(orders: &Orders, report: &mut Report) -> Result<()> {
    orders.insert(0..orders.documents);
    let startup = "startup.mode=copy_existing";
    orders.race("initial", startup, ("Copy", "document", 6.0), report)
}

fn stream(orders: &Orders, report: &mut Report) -> Result<()> {
    if let Some(rowtide) = orders.bench.rowtide(&orders.db.url()) {
        catch_up(&rowtide.set("snapshot.mode", "no_data"))?;
    }
    let now = orders
        .db
        .admin(doc! {"ping": 1})
        .get_timestamp("operationTime")?;
    orders.insert(0..orders.documents);
    let startup = format!(
        "startup.mode=timestamp
         startup.mode.timestamp.start.at.operation.time={}",
        Bson::from(now).into_relaxed_extjson()
    );
    orders.race("no_data", &startup, ("Stream", "insert", 2.5), report)
}

/// A copy, and then as many inserts.
fn inference(orders: &Orders, report: &mut Report) -> Result<()> {
    let (bench, documents) = (orders.bench, orders.documents);
    let Some(rowtide) = bench.rowtide(&orders.db.url()) else {
        return Ok(());
    };
    let (rowtide, mut phases) = (rowtide.set("output.schema.infer.value", true), Vec::new());
    for (phase, ids) in [("copy", 0..documents), ("stream", documents..2 * documents)] {
        orders.insert(ids.clone());
        let usage = catch_up(&rowtide)?;
        let text = |id| Bson::from(order(id)).into_relaxed_extjson().to_string();
        phases.push((phase, ids.map(|id| text(id).len() as u64).sum(), usage));
    }

    let topic = orders.db.topic("orders");
    let (mut missing, mut wrong) = (HashSet::<u64>::from_iter(0..2 * documents), None);
    bench.topic(&topic).scan(|event| {
        let row = &event.value["after"];
        let id = row["_id"]
            .as_str()
            .and_then(|id| id.parse::<u64>().ok()?.checked_sub(1));
        if !id.is_some_and(|id| missing.remove(&id) && *row == typed(order(id))) {
            wrong.get_or_insert_with(|| row.clone());
        }
    });
    ensure!(
        wrong.is_none(),
        "a row is wrong or repeated: {}",
        json!(wrong)
    );
    ensure!(missing.is_empty(), "{} rows are missing", missing.len());
    bench.broker.delete_topic(&topic);
    for (phase, bytes, usage) in phases {
        report.shape("Inferred columns", phase, documents, bytes, usage);
    }
    Ok(())
}

/// The record that holds `document`. Only a null has no column.
fn typed(document: Document) -> Value {
    let mut record = json!({"_rest": null});
    for (name, value) in document {
        record[&name] = match value {
            Bson::Int64(id) if name == "_id" => id.to_string().into(),
            Bson::Decimal128(number) => number.to_string().into(),
            Bson::DateTime(time) => (time.timestamp_millis() * 1000).into(),
            Bson::Document(nested) => typed(nested),
            Bson::Null => {
                record["_rest"] = json!({&name: null}).to_string().into();
                Value::Null
            }
            plain => plain.into_relaxed_extjson(),
        };
    }
    record
}

/// A server as shipped, with the collection `orders`.
struct Orders<'a> {
    bench: &'a Bench,
    documents: u64,
    db: MongoDatabase,
    server: Mongodb,
}

impl<'a> Orders<'a> {
    fn start(bench: &'a Bench) -> Result<Self> {
        let server = Mongodb::options().start()?;
        let db = MongoDatabase::create_at(&server.url());
        db.run(doc! {"create": "orders"});
        Ok(Self {
            bench,
            documents: bench.rows / 4,
            db,
            server,
        })
    }

    fn insert(&self, ids: Range<u64>) {
        eprintln!("Inserting {} documents", count(ids.end - ids.start));
        for first in ids.clone().step_by(1000) {
            let some = first..ids.end.min(first + 1000);
            self.db.insert("orders", some.map(order));
        }
        // A checkpoint now, so that it falls to neither contender.
        self.db.admin(doc! {"fsync": 1});
    }

    fn race(
        &self,
        snapshot: &str,
        startup: &str,
        (phase, item, goal): (&str, &str, f64),
        report: &mut Report,
    ) -> Result<()> {
        let (bench, db) = (self.bench, &self.db);
        let peer = bench.with_peer.then(|| {
            let mut connect = FOR_THROUGHPUT.worker(&bench.broker)?;
            connect.mongodb(db.server(), db.name(), &format!("{PEER}\n{startup}"))?;
            anyhow::Ok(Debezium::from(connect))
        });
        let track = Track {
            settings: &[],
            url: db.url(),
            topic: db.topic("orders"),
            peer_topic: format!("peer.{}", db.topic("orders")),
            server_cpu: Box::new(|| usage::cpu(self.server.id()?)),
        };
        let check = |name: &str| self.check(bench.topic(name));
        let cost = race(
            bench,
            track,
            snapshot,
            peer.transpose()?,
            self.documents,
            check,
        )?;
        compare(report, phase, item, self.documents, cost, goal);
        Ok(())
    }

    /// Fails unless `topic` has each document once, with the very bytes that the server has.
    fn check(&self, mut topic: Topic) -> Result<()> {
        let digest = |document: Document| {
            let mut hasher = DefaultHasher::new();
            document.to_vec().ok().hash(&mut hasher);
            hasher.finish()
        };
        let (mut missing, mut others) = (HashSet::new(), 0);
        self.db.scan("orders", |it| missing.extend([digest(it)]));
        ensure!(missing.len() as u64 == self.documents, "the load is wrong");
        topic.scan(|event| {
            let ours = &event.value["after"]["document"];
            let document = MongoDatabase::parse(event.value.get("fullDocument").unwrap_or(ours));
            others += u64::from(!missing.remove(&digest(document)));
        });
        ensure!(
            missing.is_empty() && others == 0,
            "{} documents are missing, and {others} records are wrong or repeated",
            missing.len()
        );
        Ok(())
    }
}

/// A row of the reference table.
fn order(id: u64) -> Document {
    const NEW_YEAR_MS: i64 = 1_767_225_600_000;
    let noise = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (id, salt).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    let (id, reference) = (id as i64 + 1, noise(0) + &noise(1));
    let reference = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &reference[part]);
    let total = format!("{}E-2", id * 31 % 1_000_000).parse();
    let note = format!("{}{} {}{}", noise(2), noise(3), noise(4), noise(5));
    let status = ["new", "paid", "shipped", "returned"][id as usize % 4];
    doc! {
        "_id": id,
        "customer_id": (id * 7919 % 100_000) as i32,
        "reference": reference.join("-"),
        "status": status,
        "total": Bson::Decimal128(total.expect("it is a number")),
        "paid": id % 3 == 0,
        "note": (id % 10 > 0).then_some(note),
        "attributes": {"channel": "web", "items": (id % 9) as i32},
        "ship_by": DateTime::from_millis(NEW_YEAR_MS + id % 365 * 86_400_000),
        "updated_at": DateTime::from_millis(NEW_YEAR_MS + id * 1001),
    }
}
