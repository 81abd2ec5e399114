//! MongoDB as the sink: from a topic beside MongoDB's own connector, and from databases alone.
//!
//! The connector is timed from its first document to its last, with each of its two fastest
//! converters, and the better run counts. Its goal is set against writes that can be replayed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rowtide_kit::bson::{Bson, doc};
use rowtide_kit::servers::{Connect, Mongodb};
use rowtide_kit::{Database, MongoDatabase, PATIENCE, Rowtide};
use serde_json::Value;

use crate::bench::{Bench, settle};
use crate::debezium::{Debezium, FOR_THROUGHPUT};
use crate::host::catch_up;
use crate::report::{Goal, MEMORY, Pair, Report, count};
use crate::usage::{self, Usage};

/// The last one changes the table.
pub const NAMES: [&str; 3] = [
    "kafka-to-mongodb",
    "mongodb-stalled",
    "databases-to-mongodb",
];

const PEER: &str = "collection=orders
                    tasks.max=2
                    bulk.write.ordered=false
                    key.converter=org.apache.kafka.connect.converters.ByteArrayConverter
                    consumer.override.max.poll.records=10000
                    consumer.override.max.partition.fetch.bytes=8000000";
const CONVERTERS: [&str; 2] = ["storage.StringConverter", "json.JsonConverter"];
/// The second stops the connector when it reads a record again, as it does after a crash.
const STRATEGIES: [(&str, &str, Goal); 2] = [
    ("ReplaceOneDefaultStrategy", "", Goal::Times(2.0)),
    (
        "InsertOneDefaultStrategy",
        ", the peer only inserting",
        Goal::High,
    ),
];

/// What the peer reads and writes: flat JSON, which spares it the envelope and the types.
const FLAT: &str =
    "SELECT to_jsonb(orders) || jsonb_build_object('_id', id) FROM orders ORDER BY id";
/// Rowtide's documents, in relaxed Extended JSON.
const TYPED: &str = r#"
    SELECT to_jsonb(orders) || jsonb_strip_nulls(jsonb_build_object(
        '_id', id,
        'reference', jsonb_build_object('$binary', jsonb_build_object('base64', encode(uuid_send(reference), 'base64'), 'subType', '04')),
        'total', jsonb_build_object('$numberDecimal', total::text),
        'ship_by', jsonb_build_object('$date', ship_by || 'T00:00:00Z'),
        'updated_at', jsonb_build_object('$date', to_char(utc, 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')),
        '_exact', CASE WHEN utc <> date_trunc('milliseconds', utc)
            THEN jsonb_build_object('updated_at', to_char(utc, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')) END))
    FROM orders, timezone('UTC', updated_at) utc ORDER BY id"#;

pub fn measure(bench: &Bench, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let mut report = Report::new(
        format!("Into MongoDB {}", Mongodb::VERSION),
        format!("MongoDB's connector {}", Connect::MONGODB_VERSION),
    );
    let rows = bench.rows / 4;
    eprintln!("Loading {} rows", count(rows));
    let site = Site {
        bench,
        rows,
        orders: bench.orders(rows),
    };
    let scenarios = NAMES.into_iter().zip([from_kafka, stalled, from_databases]);
    let outcome = (scenarios.filter(|(name, _)| wanted(name)))
        .try_for_each(|(_, scenario)| scenario(&site, &mut report));
    print!("{report}");
    outcome
}

struct Site<'a> {
    bench: &'a Bench,
    rows: u64,
    orders: Database,
}

/// A server as shipped. Each run gets its own, so that none pays for another's checkpoint.
struct Sink {
    db: MongoDatabase,
    server: Mongodb,
}

impl Sink {
    fn start() -> Result<Self> {
        let server = Mongodb::options().start()?;
        let db = MongoDatabase::create_at(&server.url());
        Ok(Self { db, server })
    }

    fn count(&self) -> u64 {
        let reply = self.db.run(doc! {"count": "orders"});
        reply.get_i32("n").unwrap_or(0) as u64
    }

    /// Also gives the CPU that the server has spent.
    fn fill(&self, rowtide: &Rowtide) -> Result<(Usage, Duration)> {
        let earlier = usage::cpu(self.server.id()?)?;
        let own = catch_up(rowtide)?;
        Ok((own, usage::cpu(self.server.id()?)? - earlier))
    }
}

fn from_kafka(site: &Site, report: &mut Report) -> Result<()> {
    let (bench, topic, mut ours) = (site.bench, site.orders.topic("orders"), None);
    if let Some(rowtide) = bench.rowtide(&site.orders.url()) {
        eprintln!("  Rowtide");
        catch_up(&rowtide)?;
        let sink = Sink::start()?;
        let rowtide = bench.rowtide_into(&bench.broker.url(), &sink.db.url());
        ours = Some(sink.fill(&rowtide.context("no binary")?.set("topics", &topic))?);
        site.check(&sink, TYPED)
            .context("Rowtide's output is wrong")?;
    }
    let flat = bench.with_peer.then(|| site.produce_flat()).transpose()?;
    for (strategy, remark, goal) in STRATEGIES {
        let mut runs = Vec::new();
        for (topic, converter) in flat
            .iter()
            .flat_map(|topic| CONVERTERS.map(|it| (topic, it)))
        {
            let run = site.peer(topic, converter, strategy)?;
            eprintln!(
                "  The peer, with {converter} and {strategy}: {:.1?}",
                run.0.elapsed
            );
            runs.push(run);
        }
        let cost = Pair {
            rowtide: ours,
            peer: runs.into_iter().min_by_key(|run| run.0.elapsed),
        };
        report.costs(
            (&format!("From a topic{remark}"), site.rows),
            "MongoDB",
            cost,
            goal,
        );
    }
    Ok(())
}

/// Postgres fills one server, which fills another: a copy, and then a backlog of changes.
fn from_databases(site: &Site, report: &mut Report) -> Result<()> {
    let (first, second) = (Sink::start()?, Sink::start()?);
    first.db.create_with_images("orders");
    let sources = [
        ("Postgres", site.orders.url(), &first),
        ("MongoDB", first.db.url(), &second),
    ];
    let transactions = site.rows / 2000;
    for (phase, rows) in [("Copy", site.rows), ("Stream", transactions * 1000)] {
        if phase == "Stream" {
            (site.orders).sql(&format!("CALL churn_orders({transactions})"));
            settle(&site.orders);
        }
        for (name, url, sink) in &sources {
            let Some(rowtide) = site.bench.rowtide_into(url, &sink.db.url()) else {
                return Ok(());
            };
            let cost = Pair {
                rowtide: Some(sink.fill(&rowtide)?),
                peer: None,
            };
            sink.db.admin(doc! {"fsync": 1});
            site.check(sink, TYPED)?;
            report.costs(
                (&format!("{phase} from {name}"), rows),
                "MongoDB",
                cost,
                Goal::High,
            );
        }
    }
    let is_same = first.db.raw_documents("orders") == second.db.raw_documents("orders");
    ensure!(is_same, "the documents differ in their bytes");
    Ok(())
}

/// The sink takes nothing from early in a copy until the pipeline has filled all its queues.
fn stalled(site: &Site, report: &mut Report) -> Result<()> {
    let sink = Sink::start()?;
    let (proxy, url) = sink.db.proxy();
    let Some(rowtide) = site.bench.rowtide_into(&site.orders.url(), &url) else {
        return Ok(());
    };
    let mut running = rowtide.once().spawn();
    running.wait_until("the first document", |_| sink.count() > 0);
    proxy.stall();
    std::thread::sleep(Duration::from_secs(5));
    let peak = Pair {
        rowtide: Some(usage::peak_mb(running.id())?),
        peer: None,
    };
    proxy.resume();
    running.wait().expect_code(0);
    site.check(&sink, TYPED)?;
    report.compare("Peak memory with a stalled sink", "MB", peak, MEMORY);
    Ok(())
}

impl Site<'_> {
    /// It has a partition for each of the peer's tasks.
    fn produce_flat(&self) -> Result<String> {
        let (broker, topic) = (&self.bench.broker, format!("flat.{}", self.orders.name()));
        broker.create_topic(&topic, 2, &[]);
        let mut config = broker.config();
        config
            .set("compression.type", "lz4")
            .set("queue.buffering.max.messages", "0");
        let producer: BaseProducer = config.create()?;
        for (id, row) in (1..).zip(self.orders.column(FLAT)) {
            let key = id.to_string();
            let record = BaseRecord::to(&topic)
                .key(&key)
                .payload(&row)
                .partition(id % 2);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        producer.flush(PATIENCE)?;
        Ok(topic)
    }

    fn peer(&self, topic: &str, converter: &str, strategy: &str) -> Result<(Usage, Duration)> {
        let (sink, mut connect) = (Sink::start()?, FOR_THROUGHPUT.worker(&self.bench.broker)?);
        let properties = format!(
            "{PEER}
             topics={topic}
             consumer.override.group.id={}
             value.converter=org.apache.kafka.connect.{converter}
             value.converter.schemas.enable=false
             writemodel.strategy=com.mongodb.kafka.connect.sink.writemodel.strategy.{strategy}",
            sink.db.name()
        );
        let url = format!("{}?w=majority", sink.db.server());
        connect.mongodb_sink(&url, sink.db.name(), &properties)?;
        let cost = Debezium::from(connect).spawn()?.during(|process| {
            let now = || {
                anyhow::Ok((
                    Instant::now(),
                    usage::cpu(process)?,
                    usage::cpu(sink.server.id()?)?,
                ))
            };
            let (mut first, mut written, mut progress) = (now()?, 0, Instant::now());
            while written < self.rows {
                std::thread::sleep(Duration::from_millis(25));
                if written == 0 {
                    first = now()?;
                }
                if let more = sink.count()
                    && more > written
                {
                    (written, progress) = (more, Instant::now());
                }
                ensure!(
                    progress.elapsed() < PATIENCE,
                    "only {written} documents came"
                );
            }
            let last = now()?;
            let own = Usage {
                elapsed: last.0 - first.0,
                cpu: last.1 - first.1,
                peak_mb: usage::peak_mb(process)?,
            };
            Ok((own, last.2 - first.2))
        })?;
        self.check(&sink, FLAT)
            .context("the peer's output is wrong")?;
        Ok(cost)
    }

    /// Fails unless the collection has just the documents of `query`, in any order of fields.
    fn check(&self, sink: &Sink, query: &str) -> Result<()> {
        let (mut wanted, mut wrong) = (self.orders.column(query).into_iter(), None);
        let relaxed = |document| Bson::Document(document).into_relaxed_extjson();
        sink.db.scan("orders", |found| {
            let row = wanted
                .next()
                .map(|row| relaxed(MongoDatabase::parse(&Value::String(row))));
            let found = Some(relaxed(found));
            if found != row {
                wrong.get_or_insert(format!("found {found:?}, wanted {row:?}"));
            }
        });
        ensure!(wrong.is_none(), "{}", wrong.unwrap_or_default());
        ensure!(wanted.len() == 0, "{} documents are missing", wanted.len());
        Ok(())
    }
}
