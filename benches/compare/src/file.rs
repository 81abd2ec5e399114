//! Rowtide alone, from a file of JSON lines: into Kafka as text and as JSON, and into SQLite.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use rowtide_kit::SqliteFile;
use rowtide_kit::servers::Folder;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::host::catch_up;
use crate::report::Report;

pub const NAME: &str = "file-lines";

fn order(id: u64) -> Value {
    let hash = u64::from(crc32fast::hash(&id.to_le_bytes()));
    json!({
        "id": id,
        "customer": hash % 100_000,
        "email": format!("user{hash}@example.com"),
        "status": (["new", "paid", "sent"][hash as usize % 3]),
        "cents": hash % 1_000_000,
        "placed": format!("2026-05-{:02}T12:{:02}:00Z", 1 + id % 28, id % 60),
        "note": format!("{:x}", hash * hash).repeat(4),
    })
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let (folder, rows) = (Folder::new("lines")?, bench.rows);
    let path = folder.join("orders.jsonl");
    let mut file = BufWriter::new(File::create(&path)?);
    (0..rows).try_for_each(|id| writeln!(file, "{}", order(id)))?;
    file.into_inner()?.sync_all()?;
    let (url, bytes) = (format!("file:{}", path.display()), path.metadata()?.len());

    for (format, title) in [("avro", "Text lines"), ("json", "JSON lines")] {
        let Some(rowtide) = bench.rowtide(&url) else {
            return Ok(());
        };
        let named = rowtide.args(["--name", format]).set("destination", format);
        let usage = catch_up(&named.set("format", format))?;
        let (mut read, mut wrong) = (0, 0);
        bench.topic(format).scan(|event| {
            let line = order(read);
            let expected = match format {
                "json" => line,
                _ => line.to_string().into(),
            };
            let is_right = event.value == expected;
            (read, wrong) = (read + 1, wrong + u64::from(!is_right));
        });
        ensure!(
            (read, wrong) == (rows, 0),
            "{wrong} of {read} records are wrong"
        );
        report.shape(title, "into Kafka", rows, bytes, usage);
        bench.broker.delete_topic(format);
    }

    let db = SqliteFile::create();
    if let Some(rowtide) = bench.rowtide_into(&url, &db.url()) {
        let usage = catch_up(&rowtide.set("format", "json"))?;
        let connection = db.connect();
        let mut query = connection.prepare(
            "SELECT json_object('id', id, 'customer', customer, 'email', email, 'status', status,
                                'cents', cents, 'placed', placed, 'note', note)
             FROM orders ORDER BY rowid",
        )?;
        let found = query.query_map([], |row| row.get::<_, String>(0))?;
        let expected = (0..rows).map(|id| Some(order(id).to_string()));
        ensure!(found.map(Result::ok).eq(expected), "the table is wrong");
        report.shape("JSON lines", "into SQLite", rows, bytes, usage);
    }
    Ok(())
}
