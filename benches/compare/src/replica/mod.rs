//! Rowtide into a database, beside the tools that come with that database.
//!
//! Source and target are separate servers, both durable. Each contender has a database of its own
//! on the same target, and starts just after a checkpoint of both servers. A figure is reported
//! only if the target's checksum is the source's.

mod checksum;
mod mysql;
mod orders;
mod shapes;
mod subscription;
mod verify;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rowtide_kit::servers::Postgres;
use rowtide_kit::{Database, Rowtide, Session};

use crate::bench::Bench;
use crate::host::catch_up;
use crate::report::{Goal, Pair, Report, count};
use crate::usage::{Usage, cpu_of_postgres as cpu};

pub fn names() -> impl Iterator<Item = String> {
    let named = [
        "replica-copy",
        "replica-stream",
        "kafka-replica",
        "into-mysql",
        verify::NAME,
        "replica-transaction",
        "replica-shapes",
    ];
    named.map(String::from).into_iter().chain(shapes::names())
}

pub fn measure(site: &Site, report: &mut Report, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    orders::measure(site, report, wanted)?;
    if wanted("into-mysql") {
        mysql::copy(site, report)?;
    }
    if wanted(verify::NAME) {
        verify::measure(site, report)?;
    }
    if wanted("replica-transaction") {
        shapes::one_transaction(site, report)?;
    }
    shapes::measure(site, report, |name| {
        wanted("replica-shapes") || wanted(name)
    })
}

/// The servers and the contenders that these scenarios share.
pub struct Site {
    rows: u64,
    binary: Option<PathBuf>,
    with_peer: bool,
    source: Postgres,
    target: Postgres,
}

/// What a piece of work cost the contender, and the Postgres servers.
#[derive(Clone, Copy)]
struct Cost {
    own: Usage,
    source: Duration,
    target: Duration,
}

impl Site {
    pub fn start(rows: u64, binary: Option<PathBuf>, with_peer: bool) -> Result<Self> {
        eprintln!("Starting two Postgres servers");
        let target = Bench::postgres_options()
            .setting("min_wal_size", "4GB")
            .start()?;
        // A new server must create each log segment, and one in service reuses them. Without this,
        // whoever is timed first would make them for the other.
        let filler = format!(
            "SELECT count(pg_logical_emit_message(false, '', repeat('x', 1000))) FROM generate_series(1, {})",
            rows / 2
        );
        let mut superuser = Session::connect(&target.url());
        superuser.sql(&filler);
        superuser.sql("CHECKPOINT");
        Ok(Self {
            rows,
            binary,
            with_peer,
            source: Bench::postgres_options().start()?,
            target,
        })
    }

    /// `rowtide run` on default settings.
    fn rowtide(&self, source: &str, sink: &str) -> Result<Rowtide> {
        let binary = self.binary.as_ref();
        let binary = binary.context("this scenario cannot leave Rowtide out")?;
        Ok(Rowtide::new(binary).quiet().args(["run", source, sink]))
    }

    fn time(&self, work: impl FnOnce() -> Result<Usage>) -> Result<Cost> {
        for server in [&self.source, &self.target] {
            Session::connect(&server.url()).sql("CHECKPOINT");
        }
        let (source, target) = (cpu(&self.source)?, cpu(&self.target)?);
        let own = work()?;
        Ok(Cost {
            own,
            source: cpu(&self.source)?.saturating_sub(source),
            target: cpu(&self.target)?.saturating_sub(target),
        })
    }

    fn time_run(&self, rowtide: &Rowtide) -> Result<Cost> {
        self.time(|| catch_up(rowtide))
    }

    /// `pg_dump | psql` of one table, into a new database on the target.
    fn dump(&self, source: &Database, table: &str) -> Result<(Database, Cost)> {
        let copy = Database::create_on(&self.target);
        let (mut dump, mut psql) = (self.source.tool("pg_dump"), self.target.tool("psql"));
        dump.args([
            "--no-owner",
            "--no-publications",
            "--table",
            table,
            &source.url(),
        ]);
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &copy.url()]);
        let cost = self.time(|| Usage::of_pipe(&mut dump, &mut psql))?;
        Ok((copy, cost))
    }
}

/// What one group of the report's lines is about.
struct Race<'a> {
    title: &'a str,
    peer: &'a str,
    item: &'a str,
    items: u64,
    goal: Goal,
}

impl Race<'_> {
    fn report(&self, report: &mut Report, cost: Pair<Cost>) {
        let Self {
            title, peer, item, ..
        } = self;
        let items = self.items as f64;
        let rate = cost.map(|cost| items / cost.own.elapsed.as_secs_f64());
        let what = format!("{title}, {} {item}s, beside {peer}", count(self.items));
        report.compare(&what, &format!("{item}s/s"), rate, self.goal);
        type Part = fn(&Cost) -> Duration;
        let spenders: [(_, Part); 3] = [
            ("the program", |cost| cost.own.cpu),
            ("the source", |cost| cost.source),
            ("the target", |cost| cost.target),
        ];
        for (spender, cpu) in spenders {
            let mut micros = cost.map(|cost| cpu(cost).as_secs_f64() * 1e6 / items);
            // A subscription has no program, and a reader of Kafka has no source server.
            for figure in [&mut micros.rowtide, &mut micros.peer] {
                figure.take_if(|micros| *micros == 0.0);
            }
            if micros.rowtide.or(micros.peer).is_some() {
                let what = format!("{title}, CPU per {item} in {spender}");
                report.compare(&what, "µs", micros, Goal::Low);
            }
        }
        let memory = Pair {
            rowtide: cost.rowtide.map(|cost| cost.own.peak_mb),
            peer: None,
        };
        let what = format!("{title}, peak memory");
        report.compare(&what, "MB", memory, Goal::AtMost(128.0));
    }
}
