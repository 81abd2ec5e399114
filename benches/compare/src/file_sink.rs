//! Rowtide alone, from Postgres into a file of JSON Lines and into one of Avro.

use std::path::Path;

use anyhow::Result;
use rowtide_kit::{Files, Rowtide};

use crate::bench::{Bench, orders};
use crate::host::catch_up;
use crate::ledger::Ledger;
use crate::report::Report;

pub const NAME: &str = "into-files";

/// The first is the measure of both in bytes.
const FORMATS: [(&str, &str); 2] = [
    ("Into JSON Lines", "orders.jsonl"),
    ("Into Avro", "orders.avro"),
];

pub fn measure(binary: &Path, rows: u64, report: &mut Report) -> Result<()> {
    let server = Bench::postgres_options().start()?;
    let (db, files) = (orders(&server, rows), Files::create());
    let run = Rowtide::new(binary).quiet().args(["run", &db.url()]);
    let ledger = || Ledger::read(&mut db.session(), "TABLE orders");
    let mut phase = |phase: &str, events: u64, earlier: Option<Ledger>| -> Result<Ledger> {
        // Both are timed before the table is read, which would add full pages to the log.
        let usages = FORMATS.map(|(_, name)| catch_up(&run.arg(files.url(name))));
        let usages = usages.into_iter().collect::<Result<Vec<_>>>()?;
        let (table, bytes) = (ledger()?, files.path(FORMATS[0].1).metadata()?.len());
        for ((title, name), usage) in FORMATS.into_iter().zip(usages) {
            let earlier = earlier.clone().unwrap_or_else(|| table.emptied());
            table.check_events(earlier, events, |each| files.scan(name, |it| each(&it)))?;
            report.shape(title, phase, events, bytes, usage);
            std::fs::remove_file(files.path(name))?;
        }
        Ok(table)
    };
    let copied = phase("copy", rows, None)?;
    let transactions = rows / 2_000;
    db.sql(&format!("CALL churn_orders({transactions})"));
    db.superuser().sql("CHECKPOINT");
    phase("stream", transactions * 1_000, Some(copied)).map(drop)
}
