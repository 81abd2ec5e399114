//! `cargo xtask bench`: Rowtide beside its peers, on the same servers and the same work.
//!
//! Only one of the two runs at a time. While it does, the harness reads a few counters and nothing
//! else: records are decoded afterwards, and a figure is reported only if they match the database.

mod bench;
mod cluster;
mod debezium;
mod file;
mod file_sink;
mod host;
mod idle;
mod into_mongodb;
mod into_search;
mod latency;
mod ledger;
mod mongodb;
mod mysql;
mod orders;
mod polling;
mod replica;
mod report;
mod shapes;
mod throughput;
mod usage;
mod variants;
mod watcher;
mod webhook;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use rowtide_kit::Rowtide;
use rowtide_kit::servers::Kafka;

use crate::bench::Bench;
use crate::host::{HOST, Host};
use crate::orders::PostgresOrders;
use crate::replica::Site;
use crate::report::Report;

// The checks build a tree of JSON for each of millions of records.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Rowtide beside its peers, checks what both wrote, and prints Markdown tables.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// What to measure. Those before `replica-copy` write to Kafka, beside Debezium: first from
    /// Postgres, then from MySQL; and from MongoDB, beside its own connector.
    /// The others write to a database, beside its own tools. `shapes`,
    /// `mysql-shapes` and `replica-shapes` are unusual work, and each stands for the rest of its group.
    /// `failover` and `many-connectors` run three workers, the latter with a connector for each 10,000 rows
    #[arg(
        default_values = ["copy", "stream", "idle", "latency"],
        value_parser = PossibleValuesParser::new(
            postgres_names().chain(mysql::names()).chain(mongodb::NAMES)
                .chain(into_mongodb::NAMES)
                .chain(into_search::NAMES)
                .chain([file_sink::NAME])
                .chain([webhook::NAME])
                .chain(cluster::NAMES)
                .chain(replica::names().map(|name| &*name.leak()))
        ),
    )]
    scenarios: Vec<String>,

    /// Rows in the first copy. All other work is scaled with it
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,

    /// What runs Rowtide's pipelines. A worker gets each as a `Pipeline` connector
    #[arg(long, value_enum, default_value_t)]
    host: Host,

    /// Leave the peers out
    #[arg(long)]
    no_peer: bool,

    /// Leave Rowtide out
    #[arg(long, conflicts_with = "no_peer")]
    peer_only: bool,

    /// Measure this program, not the one built from the checkout
    #[arg(long, env = "ROWTIDE_BINARY")]
    binary: Option<PathBuf>,

    /// Skip the release build. Rowtide's figures then mean nothing, unless --binary is optimised
    // xtask acts on this; it is here for the help text.
    #[arg(long)]
    debug: bool,
}

impl Args {
    fn wants(&self, name: &str) -> bool {
        self.scenarios.iter().any(|scenario| scenario == name)
    }
}

fn postgres_names() -> impl Iterator<Item = &'static str> {
    let named = ["copy", "stream", "idle", "latency", polling::COPY, "shapes"];
    let alone = [polling::POLLS, file::NAME];
    (named.into_iter().chain(variants::NAMES).chain(alone)).chain(shapes::names())
}

fn main() -> Result<()> {
    let args = Args::parse();
    HOST.get_or_init(|| args.host);
    let binary = match &args.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => std::env::current_exe()?.with_file_name("rowtide"),
    };
    let binary = (!args.peer_only).then_some(binary);
    if postgres_names().any(|name| args.wants(name)) {
        let bench = Bench::start(args.rows, binary.clone(), !args.no_peer)?;
        into_kafka("PostgreSQL 18", |report| {
            from_postgres(&bench, report, &args)
        })?;
    }
    if mysql::names().any(|name| args.wants(name)) {
        let bench = Bench::start(args.rows, binary.clone(), !args.no_peer)?;
        into_kafka("MySQL 9.6", |report| {
            mysql::measure(&bench, report, &|name| args.wants(name))
        })?;
    }
    if mongodb::NAMES.iter().any(|name| args.wants(name)) {
        let bench = Bench::start(args.rows, binary.clone(), !args.no_peer)?;
        mongodb::measure(&bench, &|name| args.wants(name))?;
    }
    if into_mongodb::NAMES.iter().any(|name| args.wants(name)) {
        let bench = Bench::start(args.rows, binary.clone(), !args.no_peer)?;
        into_mongodb::measure(&bench, &|name| args.wants(name))?;
    }
    if let Some(binary) = binary.as_ref().filter(|_| args.wants(file_sink::NAME)) {
        let mut report = Report::new("PostgreSQL 18 and files on its disk", "Peer");
        let outcome = file_sink::measure(binary, args.rows, &mut report);
        print!("{report}");
        outcome?;
    }
    if let Some(binary) = binary.as_ref().filter(|_| args.wants(webhook::NAME)) {
        let mut report = Report::new("PostgreSQL 18 and a receiver on loopback", "Peer");
        let outcome = webhook::measure(binary, args.rows, &mut report);
        print!("{report}");
        outcome?;
    }
    if into_search::NAMES.iter().any(|name| args.wants(name)) {
        into_search::measure(args.rows, binary.clone(), !args.no_peer, &|name| {
            args.wants(name)
        })?;
    }
    if cluster::NAMES.iter().any(|name| args.wants(name)) {
        let ours = binary.as_ref().map(|it| Rowtide::new(it).quiet());
        cluster::measure(args.rows, ours, !args.no_peer, |name| args.wants(name))?;
    }
    if replica::names().any(|name| args.wants(&name)) {
        let site = Site::start(args.rows, binary, !args.no_peer)?;
        let mut report = Report::new("Separate servers for source and target", "Peer");
        let outcome = replica::measure(&site, &mut report, &|name| args.wants(name));
        print!("{report}");
        outcome?;
    }
    Ok(())
}

fn into_kafka(source: &str, measure: impl FnOnce(&mut Report) -> Result<()>) -> Result<()> {
    let mut report = Report::new(
        format!("{source} and Kafka {}", Kafka::VERSION),
        format!("Debezium {}", debezium::VERSION),
    );
    // A late failure should not cost the figures that were already checked.
    let outcome = measure(&mut report);
    print!("{report}");
    outcome
}

fn from_postgres(bench: &Bench, report: &mut Report, args: &Args) -> Result<()> {
    let wanted = |name: &str| args.wants(name);
    if wanted("copy") {
        throughput::copy(bench, &PostgresOrders::load(bench), report)?;
    }
    if wanted("stream") {
        throughput::stream(bench, &PostgresOrders::load(bench), report)?;
    }
    variants::measure(bench, report, wanted)?;
    if wanted(polling::COPY) {
        polling::copy(bench, report)?;
    }
    if wanted(polling::POLLS) {
        polling::polls(bench, report)?;
    }
    if wanted(file::NAME) {
        file::measure(bench, report)?;
    }
    if wanted("idle") {
        idle::one_table(bench, report)?;
    }
    if wanted("latency") {
        latency::both_deliveries(bench, report)?;
    }
    // Last, as their thousands of topics leave the broker with work to do.
    if wanted("idle") {
        idle::many_tables(bench, report)?;
    }
    shapes::measure(bench, report, |name| wanted("shapes") || wanted(name))
}
