//! A sink of your own: it appends a line to a journal for each row and change.
//!
//!     cargo run --example custom_sink -- postgres://app@localhost/shop journal.txt [--once]

use std::fs::File;
use std::io::Write;

use rowtide::{Builder, Error, Event, Handler, Result, async_trait};
use serde::Deserialize;

#[derive(Deserialize)]
struct Change {
    op: String,
}

struct Journal(File);

impl Journal {
    fn append(&mut self, events: &[Event]) -> std::io::Result<()> {
        let mut lines = Vec::new();
        for event in events {
            let change: Change = serde_json::from_str(event.value.get())?;
            writeln!(lines, "{} {} {}", event.topic, change.op, event.key)?;
        }
        self.0.write_all(&lines)?;
        // The position moves past these events once `handle` has returned.
        self.0.sync_data()
    }
}

#[async_trait]
impl Handler for Journal {
    async fn handle(&mut self, events: Vec<Event>) -> Result<()> {
        let appended = tokio::task::block_in_place(|| self.append(&events));
        // A transient error is retried from the last position, as for a full disk.
        appended.map_err(|cause| Error::transient("cannot write the journal").because(cause))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [source, path, flags @ ..] = &arguments[..] else {
        return Err("usage: custom_sink SOURCE FILE [--once]".into());
    };
    let journal = Journal(File::options().create(true).append(true).open(path)?);
    let pipeline = Builder::new("journal", source)
        .handler(journal)
        .once(flags == ["--once"])
        .start()?;
    tokio::select! {
        outcome = pipeline.wait() => outcome?,
        _ = tokio::signal::ctrl_c() => pipeline.stop(),
    }
    Ok(pipeline.wait().await?)
}
