//! Runs pipelines: one source, transforms, one sink.
//!
//! [`Pipeline`] retries attempts. Each attempt takes the sink over (`start`) and hands it to the
//! `coordinator`, which decides from the `ledger` what streams and what is copied. Rows travel on
//! lanes: a `router` transforms and encodes them, and a `queue` carries the batches to the sink.
//! Nothing here is global, so any number of pipelines can share a process.

mod chain;
mod coordinator;
mod copy;
mod custody;
mod cutover;
mod echo;
mod errors;
mod folder;
mod guard;
mod heartbeat;
mod host;
mod keyed_log;
mod ledger;
mod monitor;
mod newcomers;
mod outage;
mod outbox;
mod parts;
mod pipeline;
mod queue;
mod remote;
mod router;
mod shape_map;
mod shared;
mod signal;
mod spec;
mod start;
mod task;
mod threads;
mod transactions;
mod watcher;

pub use chain::Chain;
pub use coordinator::{Mended, Mender, Mending};
pub use custody::Custody;
pub use cutover::{Drained, Retirement};
pub use heartbeat::HEARTBEAT;
pub use host::Host;
pub use monitor::{CopyStatus, End, Metrics, Outline, Phase, Status};
pub use pipeline::Pipeline;
pub use remote::{Progress, Remote, Stored, StoredTable, leaves_hold, recall};
pub use spec::{Config, OnChange, SnapshotMode, Spec, derive_name, plain_label};
pub use threads::Threads;
