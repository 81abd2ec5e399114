//! Pipelines inside another program.

mod handler;

use std::path::PathBuf;
use std::sync::Arc;

use rowtide_model::Result;
use rowtide_model::sink::Sink;
use rowtide_runtime::{Metrics, Pipeline};

use self::handler::HandlerSink;
pub use self::handler::{Event, Handler};
use crate::draft::{self, Draft};
use crate::plan::Plan;

/// Describes a pipeline as the command line does. It prints its events unless it is given a sink.
#[derive(Clone)]
pub struct Builder {
    draft: Draft,
    once: bool,
    metrics: Metrics,
}

impl Builder {
    /// Under the same `name`, a later start resumes.
    pub fn new(name: &str, source_url: &str) -> Self {
        Self {
            draft: Draft {
                name: Some(name.to_owned()),
                source: source_url.to_owned(),
                ..Draft::default()
            },
            once: false,
            metrics: Metrics::default(),
        }
    }

    /// As `--set`.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.draft.settings.insert(key.to_owned(), value.to_owned());
        self
    }

    /// As `--state`.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.draft.state = Some(folder.into());
        self
    }

    /// As `--once`.
    pub fn once(mut self, once: bool) -> Self {
        self.once = once;
        self
    }

    /// Reports to `metrics`, whose [routes](Metrics::router) the program can serve.
    pub fn metrics(mut self, metrics: &Metrics) -> Self {
        self.metrics = metrics.clone();
        self
    }

    /// One of the built-in sinks.
    pub fn sink_url(mut self, url: &str) -> Self {
        (self.draft.sink, self.draft.own_sink) = (Some(url.to_owned()), None);
        self
    }

    /// A sink with transactions, a store or a format of its own.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.draft.own_sink = Some(Arc::new(sink));
        self.draft.sink = None;
        self
    }

    /// A sink that takes events at least once. The position is kept in the [state](Self::state) folder.
    pub fn handler(self, handler: impl Handler) -> Self {
        self.sink(HandlerSink::new(handler))
    }

    /// Finds the mistakes in the URLs and settings, without connecting.
    pub fn validate(&self) -> Result<()> {
        self.plan().map(drop)
    }

    /// Starts it on the current Tokio runtime, which must have several threads. This fails only for
    /// a mistake in the settings; [`Pipeline::wait`] tells of any other.
    pub fn start(self) -> Result<Pipeline> {
        let mut spec = self.plan()?.spec;
        spec.once = self.once;
        Ok(Pipeline::start(spec, &self.metrics))
    }

    fn plan(&self) -> Result<Plan> {
        draft::check_name(self.draft.name.as_deref().unwrap_or_default())?;
        Plan::new(self.draft.clone())
    }
}
