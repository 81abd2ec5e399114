//! Where connectors are kept and run: in one worker, or in a cluster of them.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_model::{Result, async_trait};
use serde_json::Value as Json;

use crate::fault::Answer;
use crate::loggers::Level;
use crate::store::{Entry, Target};
use crate::task::State;

/// A connector as the REST API shows it.
pub struct View {
    pub entry: Entry,
    pub state: State,
    pub tasks: Vec<State>,
    /// By task, for those that have one.
    pub pipelines: BTreeMap<usize, Json>,
}

pub enum Change {
    Nothing,
    Put(Entry),
    Aim(Target),
    /// With no `tasks`, all of them.
    Restart {
        tasks: Vec<usize>,
        recopy: bool,
    },
    Delete,
}

/// Says what becomes of a connector, given how it is stored now. It may be asked again.
pub type Decide<'a> = &'a (dyn Fn(Option<Entry>) -> Answer<Change> + Sync);

#[async_trait]
pub trait Site: Send + Sync {
    /// All connectors or `only` one, with every change that has been acknowledged.
    async fn views(&self, only: Option<&str>) -> Result<BTreeMap<String, View>>;

    /// No other change comes between the decision and its storing, and a config is refused if
    /// another connector has its slot at that moment. Says whether the connector existed before.
    /// The caller has its [turn](crate::runner::Runner::turn).
    async fn change(&self, name: &str, decide: Decide<'_>) -> Answer<bool>;

    async fn topics(&self, name: &str) -> Result<BTreeSet<String>>;

    async fn reset_topics(&self, name: &str) -> Result<()>;

    /// Has the other workers set a logger's level too.
    async fn spread_level(&self, _logger: &str, _level: Level) -> Answer<()> {
        Ok(())
    }
}
