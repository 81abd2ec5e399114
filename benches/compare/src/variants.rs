//! The reference copy and stream through `rowtide standalone`, and with transforms.
//!
//! The worker is given the files that Debezium gets, under another name. It is timed from before
//! its start until its metrics say that every row is durable. The variants of a scenario work on
//! one table and one backlog, so their ratios come from one run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowtide_kit::servers::Connect;
use rowtide_kit::{Files, PATIENCE, Rowtide, Worker};

use crate::bench::Bench;
use crate::debezium::FOR_THROUGHPUT;
use crate::host::{catch_up, delivered};
use crate::ledger::Ledger;
use crate::orders::{Orders, PostgresOrders};
use crate::report::{Goal, Pair, Report, count};
use crate::shapes::{self, Shape};
use crate::throughput::{Cost, Track, compare};
use crate::usage::{self, Usage};

pub const NAMES: [&str; 4] = [
    "worker-copy",
    "worker-stream",
    "transform-costs",
    "worker-transform-costs",
];

/// The shapes whose settings are compared.
const PLAIN: &str = "reference";
const CHAIN: &str = "transform-chain";
const SCRIPT: &str = "script";

#[derive(Clone, Copy)]
enum Format {
    /// Our own, as Avro.
    Own,
    /// Through its connector class.
    Debeziums,
}

#[derive(Clone, Copy)]
enum Phase {
    Copy,
    Stream,
}

impl Phase {
    /// Its name, what it moves, and its `snapshot.mode`.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Copy => ("copy", "row", "initial"),
            Self::Stream => ("stream", "change", "no_data"),
        }
    }
}

pub fn measure(bench: &Bench, report: &mut Report, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let [copy, stream, in_run, in_worker] = NAMES.map(wanted);
    for (is_wanted, phase, goal) in [
        (copy, Phase::Copy, PostgresOrders::COPY_GOAL),
        (stream, Phase::Stream, PostgresOrders::STREAM_GOAL),
    ] {
        if is_wanted {
            let (items, [cost]) = race(bench, Format::Debeziums, phase, bench.rows, [PLAIN])?;
            let (name, item, _) = phase.words();
            compare(report, &format!("Worker's {name}"), item, items, cost, goal);
        }
    }
    for (is_wanted, format) in [(in_run, Format::Own), (in_worker, Format::Debeziums)] {
        if is_wanted {
            transform_costs(bench, format, Phase::Copy, report)?;
            transform_costs(bench, format, Phase::Stream, report)?;
        }
    }
    Ok(())
}

fn transform_costs(bench: &Bench, format: Format, phase: Phase, report: &mut Report) -> Result<()> {
    let (items, costs) = race(bench, format, phase, bench.rows / 2, [PLAIN, CHAIN, SCRIPT])?;
    let (name, item, _) = phase.words();
    let title = match format {
        Format::Own => format!("Run's {name} of {} {item}s", count(items)),
        Format::Debeziums => format!("Worker's {name} of {} {item}s", count(items)),
    };
    let rates = costs.map(|cost| cost.map(|it| items as f64 / it.own.elapsed.as_secs_f64()));
    let variants = [
        ("plain", Goal::High),
        ("three transforms", Goal::High),
        ("a script", Goal::Times(2.0)),
    ];
    for (((variant, goal), rate), cost) in variants.into_iter().zip(rates).zip(costs) {
        let title = format!("{title}, {variant}");
        report.compare(&title, &format!("{item}s/s"), rate, goal);
        let cpu = cost.map(|it| it.own.cpu.as_secs_f64() * 1e6 / items as f64);
        report.compare(&format!("{title}, CPU per {item}"), "µs", cpu, Goal::Low);
    }
    let [plain, chain, _] = rates.map(|rate| rate.rowtide);
    let lost = Pair {
        rowtide: (plain.zip(chain)).map(|(plain, chain)| 100.0 * (1.0 - chain / plain)),
        peer: None,
    };
    let title = format!("{title}, rate lost to three transforms");
    report.compare(&title, "%", lost, Goal::AtMost(20.0));
    Ok(())
}

/// Gives the count of rows or changes, and each variant's cost beside that of the peer with no
/// transform.
fn race<const N: usize>(
    bench: &Bench,
    format: Format,
    phase: Phase,
    rows: u64,
    variants: [&str; N],
) -> Result<(u64, [Pair<Cost>; N])> {
    let orders = PostgresOrders::with_rows(bench, rows);
    let mut entrants = Vec::new();
    if let Some(program) = bench.program() {
        let shapes = shapes::shapes(rows);
        for variant in variants {
            let shape = shapes.iter().find(|shape| shape.name == variant);
            let shape = shape.context("a variant has no shape")?;
            entrants.push(Entrant::new(
                bench,
                &orders,
                &program,
                (format, phase),
                shape,
            )?);
        }
    }
    let read = |columns: &str, has_rows: bool| {
        let query = format!("SELECT {columns} FROM orders WHERE {has_rows}");
        Ledger::read(&mut orders.db.session(), &query)
    };
    let at_first = |columns| read(columns, matches!(phase, Phase::Stream));
    let earlier = entrants.iter().map(|it| at_first(it.shape.expected));
    let (earlier, peers_earlier) = (earlier.collect::<Result<Vec<_>>>()?, at_first("*")?);

    let peer = bench.with_peer.then(|| match phase {
        Phase::Copy => orders.peer(&bench.broker),
        Phase::Stream => orders.waiting_peer(&bench.broker),
    });
    let (items, tombstones) = match phase {
        Phase::Copy => (rows, 0),
        Phase::Stream => {
            for entrant in &entrants {
                entrant.work(0)?;
            }
            let transactions = rows / 2_000;
            eprintln!("Making {} changes", count(transactions * 1_000));
            orders.churn(transactions)?;
            (transactions * 1_000, transactions * 100)
        }
    };

    // Reading the table adds to the log, which only the later contenders would have to pass. So
    // all have run before any is checked.
    let track = Track::from(&orders);
    let mut costs = Vec::new();
    for entrant in &entrants {
        eprintln!("  Rowtide: {}", entrant.shape.title);
        costs.push(track.time(bench, || entrant.work(items))?);
    }
    let check = |columns, earlier, topic: &str| {
        read(columns, true)?.check_changes(earlier, bench.topic(topic), items)
    };
    for (entrant, earlier) in entrants.iter().zip(earlier) {
        let checked = check(entrant.shape.expected, earlier, &entrant.topic);
        checked.with_context(|| format!("Rowtide's output is wrong in {}", entrant.shape.name))?;
        bench.broker.delete_topic(&entrant.topic);
    }
    let peer = peer.map(|peer| {
        let check = |topic: &str| check("*", peers_earlier, topic);
        track.time_peer(bench, peer?, items + tombstones, check)
    });
    let peer = peer.transpose()?;
    let pair = |place: usize| Pair {
        rowtide: costs.get(place).copied(),
        peer,
    };
    Ok((items, std::array::from_fn(pair)))
}

/// One pipeline of Rowtide's, with a name and a topic of its own.
struct Entrant {
    shape: Shape,
    name: String,
    topic: String,
    line: Rowtide,
    /// For a worker: what holds the files that it reads, and its own folder.
    files: Option<(Connect, Files)>,
}

impl Entrant {
    fn new(
        bench: &Bench,
        orders: &PostgresOrders,
        program: &Rowtide,
        (format, phase): (Format, Phase),
        shape: &Shape,
    ) -> Result<Self> {
        let name = format!("{}_{}", shape.name.replace('-', "_"), orders.db.name());
        let topic = format!("{name}.public.orders");
        let settings = shape.settings.iter().copied();
        let settings = settings.chain([("snapshot.mode", phase.words().2)]);
        let (line, files) = match format {
            Format::Own => {
                let run =
                    program.args(["run", &orders.url(), &bench.broker.url(), "--name", &name]);
                let run = run.set("destination", &topic);
                (
                    settings.fold(run, |run, (key, text)| run.set(key, text)),
                    None,
                )
            }
            Format::Debeziums => {
                let lines =
                    settings.map(|(key, text)| format!("{key}={}\n", text.replace('\n', "\\n")));
                let lines = String::from_iter(lines);
                let connect =
                    FOR_THROUGHPUT.for_postgres(&name, &orders.db, &bench.broker, &lines)?;
                let state = Files::create();
                let line = (program.arg("standalone"))
                    .args(connect.files().iter().map(|file| file.to_string_lossy()))
                    .args(["--state", &state.path("worker").to_string_lossy()]);
                (line, Some((connect, state)))
            }
        };
        Ok(Self {
            shape: shape.clone(),
            name,
            topic,
            line,
            files,
        })
    }

    /// Runs it until it has delivered the `items` that are waiting.
    fn work(&self, items: u64) -> Result<Usage> {
        if self.files.is_none() {
            return catch_up(&self.line);
        }
        let started = Instant::now();
        let worker = Worker::spawn(self.line.clone(), Files::create());
        let (mut seen, mut progress) = (0, Instant::now());
        while seen < items {
            std::thread::sleep(Duration::from_millis(20));
            let now = delivered(&worker)?;
            if now > seen {
                (seen, progress) = (now, Instant::now());
            }
            ensure!(
                progress.elapsed() < PATIENCE,
                "only {seen} of {items} came:\n{}",
                worker.process.stderr()
            );
        }
        let usage = Usage {
            elapsed: started.elapsed(),
            cpu: usage::cpu(worker.process.id())?,
            peak_mb: usage::peak_mb(worker.process.id())?,
        };
        worker.until_streaming(&self.name);
        worker.process.terminate();
        Ok(usage)
    }
}
