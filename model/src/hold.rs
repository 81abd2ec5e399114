//! How a pipeline stands in its source's log, and what it makes the source keep.

use std::time::Duration;

use serde::Serialize;

use crate::{Result, async_trait};

/// What a pipeline keeps on the source, such as a replication slot.
#[derive(Clone, Debug, Serialize)]
pub struct Hold {
    pub pipeline: String,
    /// What it is, in the source's words.
    pub description: String,
    /// Whether some process runs the pipeline now.
    pub running: bool,
    /// The position last acknowledged, as the source writes it.
    pub position: Option<String>,
    /// How much log the pipeline has yet to acknowledge, if the source can tell.
    pub behind_bytes: Option<u64>,
    /// How much log the source keeps for its sake.
    pub held_bytes: u64,
    /// How much more it is willing to keep, if it has a limit.
    pub room_bytes: Option<u64>,
    /// Whether the source has discarded log that the pipeline needs.
    pub lost: bool,
}

impl Hold {
    pub fn margins(&self) -> Margins {
        Margins {
            behind_bytes: self.behind_bytes,
            held_bytes: Some(self.held_bytes),
            room_bytes: self.room_bytes,
            retention: None,
        }
    }
}

/// How a pipeline stands in its source's log, in the measures that the source has. Those in bytes
/// are as in [`Hold`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Margins {
    pub behind_bytes: Option<u64>,
    pub held_bytes: Option<u64>,
    pub room_bytes: Option<u64>,
    /// For how long the source keeps its log, whether it was read or not.
    pub retention: Option<Duration>,
}

/// Lets a pipeline give up its [`Hold`] while its sink, and so its checkpoint, is out of reach.
#[async_trait]
pub trait Forfeit: Send + Sync {
    /// Frees the log, and leaves a mark. Returns `false` while some process runs the pipeline.
    async fn give_up(&self, pipeline: &str) -> Result<bool>;

    async fn is_marked(&self, pipeline: &str) -> Result<bool>;

    /// Called once the new start is durable.
    async fn unmark(&self, pipeline: &str) -> Result<()>;
}
