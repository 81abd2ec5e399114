//! Kafka Connect's `errors.*` settings: which records are passed over, and how long an outage may last.
//!
//! Invariant: only an error of the kind `BadRecord` ever costs a record. An outage is retried from
//! the last commit, or ends the pipeline there.

use std::sync::Arc;
use std::time::Duration;

use rowtide_model::settings::Setting;
use rowtide_model::source::{SetAside, Tolerance};
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Error, ErrorKind, Record, Result, Schema, Shape, Value};
use rowtide_schemas::{connect, json};

use crate::monitor::Monitor;
use crate::spec::Spec;

/// Of a key or value in the log.
const SHOWN_LETTERS: usize = 10_000;

/// How long outages are retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// For ever, once the pipeline has had a good start.
    AfterStart,
    Endless,
    For(Duration),
}

impl Setting for Patience {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().parse::<i64>() {
            Ok(0) => Ok(Self::AfterStart),
            Ok(-1) => Ok(Self::Endless),
            Ok(millis @ 1..) => Ok(Self::For(Duration::from_millis(millis.unsigned_abs()))),
            _ => Err(format!(
                "`{text}` is neither -1 nor a count of milliseconds"
            )),
        }
    }
}

/// Sees what the rest of the chain and the encoder make of each record. It follows the making of
/// tombstones, so that the records of one change fail one by one, as they do in Connect.
#[derive(Clone)]
pub(crate) struct BadRecords {
    /// A topic or a file passes over its records itself, since only it knows their places and bytes.
    passes_over: bool,
    logs_all: bool,
    shows_records: bool,
    monitor: Arc<Monitor>,
}

impl BadRecords {
    /// `None` if the settings leave it nothing to do.
    pub fn of(spec: &Spec, monitor: &Arc<Monitor>) -> Result<Option<Arc<dyn Transform>>> {
        let config = &spec.config;
        let passes_over = config.tolerance == Tolerance::All && spec.source.has_tables();
        if passes_over && spec.sink.capabilities().tables {
            return Err(Error::usage(
                "errors.tolerance=all would let the sink's tables differ from the source's",
            )
            .help("leave it out, and exclude the columns or tables that cannot be written"));
        }
        let this = Self {
            passes_over,
            logs_all: config.logs_errors,
            shows_records: config.logs_errors && config.logs_records,
            monitor: monitor.clone(),
        };
        Ok((passes_over || this.shows_records).then(|| Arc::new(this) as _))
    }

    #[cold]
    fn handle(&self, record: &Record<'_>, error: Error) -> Result<()> {
        if self.shows_records {
            let key = shown(record.shape.key.as_ref(), &record.key);
            let value = shown(Some(&record.shape.value), &record.value);
            let topic = record.topic;
            tracing::warn!("a bad record for {topic} has the key {key} and the value {value}");
        }
        if !self.passes_over {
            return Err(error);
        }
        let count = self.monitor.set_aside(SetAside::PassedOver);
        if connect::is_logged(count, self.logs_all) {
            let (topic, message) = (record.topic, error.message());
            tracing::warn!(
                "cannot write a record to {topic}: {message}; passed over ({count} so far)"
            );
        }
        Ok(())
    }
}

impl Transform for BadRecords {
    fn bind(&self, _: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl Step for BadRecords {
    fn apply(&self, record: Record<'_>, _: &Arena, next: Next<'_>) -> Result<()> {
        match next(record) {
            Err(error) if error.kind() == ErrorKind::BadRecord && !record.origin.trial => {
                self.handle(&record, error)
            }
            outcome => outcome,
        }
    }
}

/// As much as can be written as JSON.
fn shown(schema: Option<&Schema>, value: &Value) -> String {
    let mut text = Vec::new();
    let written = match schema {
        Some(schema) => json::Writer::new(schema).write(value, &mut text),
        None => json::write_any(value, &mut text),
    };
    let (text, rest) = (String::from_utf8_lossy(&text), written.map_or("…", |()| ""));
    format!("{text:.SHOWN_LETTERS$}{rest}")
}
