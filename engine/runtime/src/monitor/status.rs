//! A pipeline at one moment.

use std::time::Duration;

use rowtide_model::source::Margins;
use rowtide_model::{Error, Finding, TableName, choice};
use serde_json::{Value as Json, json};

choice! {
    #[derive(Default)]
    pub enum Phase {
        #[default]
        Starting = "starting",
        /// Some table is being copied. The others stream.
        Copying = "copying",
        /// The sink builds indexes and constraints, or is about to.
        Indexing = "indexing",
        Streaming = "streaming",
        Paused = "paused",
        /// Waiting out an outage.
        Retrying = "retrying",
        Failed = "failed",
        Stopped = "stopped",
    }
}

impl Phase {
    pub(super) fn is_at_work(self) -> bool {
        matches!(self, Self::Copying | Self::Indexing | Self::Streaming)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub name: String,
    pub phase: Phase,
    /// Why it is retrying or has failed.
    pub error: Option<Error>,
    /// Whether it has had a good start, and so keeps log on the source.
    pub started: bool,
    /// Whether its start, changes or a copy have not moved for a minute.
    pub stuck: bool,
    /// Rows and changes made durable by this process.
    pub copied_rows: u64,
    pub changes: u64,
    /// The age of the oldest change that was read and is not durable yet. While it cannot read,
    /// at least the time for which it could not.
    pub lag: Duration,
    /// Their room is the lesser of the server's and the budget's.
    pub margins: Margins,
    /// How long it takes until the source may discard what the pipeline needs, if it stands still.
    pub room: Option<Duration>,
    /// The copies that are under way, in the order in which they run.
    pub copies: Vec<CopyStatus>,
    pub alerts: Vec<Finding>,
}

impl Status {
    pub fn is_healthy(&self) -> bool {
        !self.stuck && !matches!(self.phase, Phase::Retrying | Phase::Failed)
    }

    /// Rows and changes together.
    pub fn delivered(&self) -> u64 {
        self.copied_rows + self.changes
    }

    pub fn to_json(&self) -> Json {
        json!({
            "name": self.name,
            "phase": self.phase.as_str(),
            "stuck": self.stuck,
            "lag_seconds": self.lag.as_secs_f64(),
            "error": self.error.as_ref().map(error_json),
            "alerts": self.alerts,
        })
    }
}

pub(super) fn error_json(error: &Error) -> Json {
    json!({"problem": error.message(), "remedy": error.remedy()})
}

#[derive(Clone, Debug)]
pub struct CopyStatus {
    pub table: TableName,
    /// Rows copied by this process.
    pub rows: u64,
    pub estimated_rows: u64,
    pub parts_done: u64,
    pub parts: u64,
}

/// What a pipeline is made of, in words for the status page.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub source: End,
    pub transforms: Vec<String>,
    pub sink: End,
}

#[derive(Clone, Debug, Default)]
pub struct End {
    /// Such as `postgres`.
    pub system: String,
    /// It is shown only after a good start, since a password could be anywhere in a malformed URL.
    pub place: String,
}
