//! The first copy, and draining a backlog of changes.
//!
//! Rowtide is timed as a whole process. Debezium is timed from its first record to its last, by
//! the broker's clock, and its CPU is counted over that span alone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_kit::PATIENCE;

use crate::bench::Bench;
use crate::debezium::Debezium;
use crate::host::catch_up;
use crate::orders::Orders;
use crate::report::{Goal, Pair, Report, count};
use crate::usage::{self, Usage};

/// What a piece of work cost the contender, and the CPU of the source and of the broker.
#[derive(Clone, Copy)]
pub struct Cost {
    pub own: Usage,
    servers: [Duration; 2],
}

/// Where a race is run.
pub struct Track<'a> {
    pub url: String,
    /// Rowtide's, besides the defaults.
    pub settings: &'a [(&'a str, &'a str)],
    pub topic: String,
    pub peer_topic: String,
    pub server_cpu: Box<dyn Fn() -> Result<Duration> + 'a>,
}

impl<'a, O: Orders> From<&'a O> for Track<'a> {
    fn from(db: &'a O) -> Self {
        Self {
            url: db.url(),
            settings: &[],
            topic: db.topic(),
            peer_topic: db.peer_topic(),
            server_cpu: Box::new(|| db.server_cpu()),
        }
    }
}

pub fn copy<O: Orders>(bench: &Bench, db: &O, report: &mut Report) -> Result<()> {
    let table = db.ledger()?;
    let peer = bench
        .with_peer
        .then(|| db.peer(&bench.broker))
        .transpose()?;
    let cost = race(bench, db, "initial", peer, bench.rows, |name| {
        table.check_copy(bench.topic(name))
    })?;
    compare(report, "Copy", "row", bench.rows, cost, O::COPY_GOAL);
    Ok(())
}

pub fn stream<O: Orders>(bench: &Bench, db: &O, report: &mut Report) -> Result<()> {
    let transactions = bench.rows / 2_000;
    let (changes, tombstones) = (transactions * 1_000, transactions * 100);
    let earlier = db.ledger()?;
    if let Some(rowtide) = bench.rowtide(&db.url()) {
        catch_up(&rowtide.set("snapshot.mode", "no_data"))?;
    }
    let peer = bench
        .with_peer
        .then(|| db.waiting_peer(&bench.broker))
        .transpose()?;
    eprintln!("Making {} changes", count(changes));
    db.churn(transactions)?;

    let cost = race(bench, db, "no_data", peer, changes + tombstones, |name| {
        db.ledger()?
            .check_changes(earlier.clone(), bench.topic(name), changes)
    })?;
    compare(report, "Stream", "change", changes, cost, O::STREAM_GOAL);
    Ok(())
}

/// Has each contender write its `records`, and then checks its topic.
pub fn race<'a>(
    bench: &Bench,
    track: impl Into<Track<'a>>,
    snapshot: &str,
    peer: Option<Debezium>,
    records: u64,
    check: impl Fn(&str) -> Result<()>,
) -> Result<Pair<Cost>> {
    let track = track.into();
    let ours = bench.rowtide(&track.url).map(|rowtide| {
        eprintln!("  Rowtide");
        let rowtide =
            (track.settings.iter()).fold(rowtide, |run, (key, value)| run.set(key, value));
        let work = || catch_up(&rowtide.set("snapshot.mode", snapshot));
        let cost = track.time(bench, work)?;
        check(&track.topic).context("Rowtide's output is wrong")?;
        bench.broker.delete_topic(&track.topic);
        anyhow::Ok(cost)
    });
    Ok(Pair {
        rowtide: ours.transpose()?,
        peer: (peer.map(|peer| track.time_peer(bench, peer, records, &check))).transpose()?,
    })
}

impl Track<'_> {
    fn servers(&self, bench: &Bench) -> Result<[Duration; 2]> {
        Ok([(self.server_cpu)()?, bench.broker_cpu()?])
    }

    /// Adds the servers' share to what Rowtide's `work` costs.
    pub fn time(&self, bench: &Bench, work: impl FnOnce() -> Result<Usage>) -> Result<Cost> {
        let earlier = self.servers(bench)?;
        let own = work()?;
        let servers = since(earlier, self.servers(bench)?);
        Ok(Cost { own, servers })
    }

    pub fn time_peer(
        &self,
        bench: &Bench,
        peer: Debezium,
        records: u64,
        check: impl FnOnce(&str) -> Result<()>,
    ) -> Result<Cost> {
        eprintln!("  The peer");
        let (topic, servers) = (&self.peer_topic, || self.servers(bench));
        bench.broker.create_topic(topic, 1, &[]);
        let log = Log::open(bench, topic)?;
        let watch = |process| log.watch(process, records.try_into()?, &servers);
        let cost = peer.spawn()?.during(watch)?;
        check(topic).context("the peer's output is wrong")?;
        drop(log);
        bench.broker.delete_topic(topic);
        Ok(cost)
    }
}

fn since(earlier: [Duration; 2], now: [Duration; 2]) -> [Duration; 2] {
    [0, 1].map(|server| now[server].saturating_sub(earlier[server]))
}

pub fn compare(
    report: &mut Report,
    phase: &str,
    item: &str,
    items: u64,
    cost: Pair<Cost>,
    goal: f64,
) {
    let title = format!("{phase} of {} {item}s", count(items));
    let rate = cost.map(|cost| items as f64 / cost.own.elapsed.as_secs_f64());
    report.compare(&title, &format!("{item}s/s"), rate, Goal::Times(goal));
    let micros = |cpu: Duration| cpu.as_secs_f64() * 1e6 / items as f64;
    let (title, own) = (
        format!("{phase}, CPU per {item}"),
        cost.map(|cost| micros(cost.own.cpu)),
    );
    report.compare(&title, "µs", own, Goal::Fraction(10.0));
    for (index, server) in ["source", "broker"].into_iter().enumerate() {
        let cpu = cost.map(|cost| micros(cost.servers[index]));
        report.compare(&format!("{title} in the {server}"), "µs", cpu, Goal::Low);
    }
    let memory = cost.map(|cost| cost.own.peak_mb);
    report.compare(
        &format!("{phase}, peak memory"),
        "MB",
        memory,
        Goal::AtMost(128.0),
    );
}

/// The only partition of a topic that is written without transactions, so offsets count records.
struct Log<'a> {
    consumer: BaseConsumer,
    topic: &'a str,
}

impl<'a> Log<'a> {
    fn open(bench: &Bench, topic: &'a str) -> Result<Self> {
        let mut config = bench.broker.config();
        config
            .set("group.id", "log")
            .set("enable.auto.commit", "false");
        Ok(Self {
            consumer: config.create()?,
            topic,
        })
    }

    /// Waits until `process` has written `records`, asking only for the log's length.
    fn watch(
        &self,
        process: u32,
        records: i64,
        servers: &dyn Fn() -> Result<[Duration; 2]>,
    ) -> Result<Cost> {
        let (mut written, mut progress) = (0, Instant::now());
        let (mut cpu_at_first, mut servers_at_first) = Default::default();
        while written < records {
            std::thread::sleep(Duration::from_millis(100));
            let (_, now) = self.consumer.fetch_watermarks(self.topic, 0, PATIENCE)?;
            if written == 0 {
                (cpu_at_first, servers_at_first) = (usage::cpu(process)?, servers()?);
            }
            if now > written {
                (written, progress) = (now, Instant::now());
            }
            ensure!(
                progress.elapsed() < PATIENCE,
                "only {written} of {records} records came"
            );
        }
        let cpu = usage::cpu(process)?.saturating_sub(cpu_at_first);
        let servers = since(servers_at_first, servers()?);
        let millis = self.appended_at(records - 1)? - self.appended_at(0)?;
        let elapsed = Duration::from_millis(millis.try_into()?);
        let own = Usage {
            elapsed,
            cpu,
            peak_mb: usage::peak_mb(process)?,
        };
        Ok(Cost { own, servers })
    }

    fn appended_at(&self, offset: i64) -> Result<i64> {
        let mut position = TopicPartitionList::new();
        position.add_partition_offset(self.topic, 0, Offset::Offset(offset))?;
        self.consumer.assign(&position)?;
        let record = self
            .consumer
            .poll(PATIENCE)
            .context("the record is gone")??;
        self.consumer.unassign()?;
        record
            .timestamp()
            .to_millis()
            .context("the record has no time")
    }
}
