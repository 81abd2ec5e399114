//! What a sink implements. It speaks its system's protocol; the runtime decides when to commit.
//!
//! The task that reads the source also encodes, so records are never queued. What is queued is
//! batches: bytes that the sink's own [`Encoder`] framed for its own [`Writer`].

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cutover::{Audit, unsuitable};
use crate::design::Counter;
use crate::read_back::{ReadBack, cannot_read_back};
use crate::settings::{Prefixed, Reader};
use crate::source::{Demand, Identity};
use crate::{
    Checkpoint, Entries, Error, Finding, Origin, Record, Result, Shape, TableName, async_trait,
};

/// Where a SQL sink keeps its checkpoints. No source captures it.
pub const STATE_TABLE: &str = "_rowtide_state";

/// What the runtime and the source must know about a sink.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// The sink is a log that can be compacted by key: a delete is followed by a tombstone, and a
    /// row that gets a new key becomes a delete and a create.
    pub keyed_log: bool,
    /// It keeps each record's value and no key, so it gets a topic's tombstones as delete events.
    pub values_only: bool,
    /// Each record sets something off, so existing rows are sent only on request.
    pub fires_events: bool,
    /// Nothing written is visible before its commit, which includes the checkpoint. Otherwise the
    /// runtime commits seldom, and a crash repeats what came after the last commit.
    pub transactional: bool,
    /// How long a transaction may stay open. Past it, the runtime splits a source transaction.
    pub longest_transaction: Option<Duration>,
    /// The sink keeps rows in tables. Every record must be in our envelope, and an absent value
    /// leaves the row's own as it is.
    pub tables: bool,
    /// Its tables hold documents, each with its own fields and their types.
    pub documents: bool,
    /// Its tables are to equal the source's. It is given their designs, and follows a rename or an
    /// added column without a copy.
    pub mirrors: bool,
    /// It does not mirror, and yet wants the indexes of a source of its own kind, in the tables' designs.
    pub indexes: bool,
    /// It has no transactions, and holds the stream back until a commit, to write only each row's
    /// last state. The runtime commits once it has caught up, or has this many bytes. An attempt's
    /// first commit covers twice as much, and so whatever the last attempt wrote and did not commit.
    pub stretch_bytes: Option<usize>,
    pub appetite: Option<Appetite>,
}

/// Values that would stop the pipeline, which a source's check can look for beforehand.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    /// A date that no calendar has, such as `0000-00-00`, or a time outside a day.
    pub odd_times: bool,
    pub nul_in_text: bool,
    /// It has a boolean type, and takes no number for one.
    pub has_booleans: bool,
    /// The `column.type.*` settings. Under one of them a column may hold more.
    pub chosen_types: Prefixed,
}

/// For a sink that takes a backlog fastest in large, uneven bites.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    /// How much of the backlog goes into one commit.
    pub bulk_commit: Duration,
    /// How far the stream may read ahead while the writer is busy.
    pub queue_bytes: usize,
}

crate::choice! {
    /// What to do about a target that holds rows which the pipeline did not write.
    pub enum ExistingRows {
        Stop = "stop",
        Replace = "replace",
        Merge = "merge",
    }
}

impl ExistingRows {
    /// The error for [`ExistingRows::Stop`].
    pub fn refusal(occupied: &[String]) -> Error {
        Error::stop(format!("the sink already holds rows that this pipeline did not write, in {}", occupied.join(", ")))
            .help("add --set existing.rows=replace to clear them, or existing.rows=merge to write among them")
    }
}

/// Whether the user has given a template for the targets' names.
pub fn is_named(reader: &mut Reader<'_>) -> bool {
    let template = reader.take("destination").map(str::trim);
    template.is_some_and(|template| !["", "*"].contains(&template))
}

/// What can be asked of a pipeline through its [`Store`]. What a later release asks with more
/// members is refused, and not carried out in part.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Recopy {
        /// `None` stands for all, and also accepts a log that no longer reaches our position.
        tables: Option<Vec<TableName>>,
        accept_schema: bool,
    },
    /// To commit everything that the source has when the pipeline sees this.
    CatchUp,
    /// To write the rows that differ. It also accepts a log that no longer reaches our position,
    /// and is then for all tables.
    Repair {
        tables: Vec<TableName>,
        rows_per_second: Option<NonZeroU64>,
    },
    /// The sink lacks some of the table's rows, and has none too many.
    Refill { table: TableName },
    /// The sink cannot tell which of the table's rows the source has lost or changed unlogged.
    Replace {
        table: TableName,
        /// Completes "copying the table again, because".
        #[serde(default)]
        reason: String,
    },
    /// To catch up, finish the tables, and store their [`Audit`].
    Drain,
}

/// A sequence of commits with a writer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Stream,
    /// One of the parallel readers of a copy, numbered from 0.
    Copy(usize),
}

/// Who is to write.
#[derive(Clone, Debug)]
pub struct Owner {
    pub pipeline: String,
    /// Differs between two starts of a pipeline, and stays the same across its retries.
    pub instance: String,
    /// How many copy lanes it may open.
    pub copy_lanes: usize,
    /// Whether this instance has owned the pipeline before. If so, and another has taken over
    /// since, it must stop and disturb nothing.
    pub returning: bool,
    pub existing_rows: ExistingRows,
}

/// A configured sink. Making one does no I/O.
#[async_trait]
pub trait Sink: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    fn refusals(&self) -> Refusals {
        Refusals::default()
    }

    /// The names of the secrets that it sends with the rows, if those could go out without them.
    fn credentials(&self) -> Vec<String> {
        Vec::new()
    }

    /// Connects, and returns what tells this system from others under any host name or password.
    async fn identify(&self) -> Result<String>;

    /// Where it writes, for [`Source::keep_away_from`](crate::source::Source::keep_away_from).
    async fn location(&self) -> Result<String> {
        self.identify().await
    }

    /// Fails if `source` could read what the sink writes, where only the sink can tell.
    fn refuse_echo(&self, _source: &Identity) -> Result<()> {
        Ok(())
    }

    /// Everything about the sink that a person should fix or know. It changes nothing.
    async fn check(&self) -> Result<Vec<Finding>>;

    /// What would stop a pipeline that writes [only rows](crate::cutover::ROWS_ONLY) of these tables.
    async fn check_as_is(&self, _tables: &[TableName]) -> Result<Vec<Finding>> {
        Err(unsuitable())
    }

    /// Where the sink keeps the checkpoints that its writers commit. With `None` the runtime keeps
    /// them in the state folder, and saves each after the writer's commit.
    fn store(&self) -> Option<Arc<dyn Store>>;

    /// Makes `owner` the only writer, and then reads the checkpoint, which is empty without a store.
    async fn take_over(&self, owner: &Owner) -> Result<(Arc<dyn Lease>, Checkpoint)>;

    /// Opens what the pipeline of `demand` writes `targets` to, for reading. It changes nothing.
    async fn read_back(&self, _demand: &Demand, _targets: &[Target]) -> Result<ReadBack> {
        Err(cannot_read_back())
    }

    /// For a sink without a store, when a pipeline is dropped: clears up after its last run.
    async fn wind_up(&self, _pipeline: &str, _stored: &Checkpoint) -> Result<()> {
        Ok(())
    }
}

/// A pipeline's checkpoint as other processes reach it. No call disturbs a running pipeline.
#[async_trait]
pub trait Store: Send + Sync {
    /// What was last committed; empty if the pipeline is unknown.
    async fn read(&self, pipeline: &str) -> Result<Checkpoint>;

    /// Leaves a request for the pipeline, running or not. Returns its number, which is above 0
    /// and above that of every earlier request.
    async fn request(&self, pipeline: &str, request: &serde_json::Value) -> Result<u64>;

    /// The requests numbered above `after`, in order. A running pipeline asks every second or two.
    async fn requests(&self, pipeline: &str, after: u64) -> Result<Vec<(u64, serde_json::Value)>>;

    /// Removes the checkpoint and the requests, never the user's data. Says whether there were any.
    async fn forget(&self, pipeline: &str) -> Result<bool>;
}

/// A running pipeline's checkpoint in the state folder.
pub trait Keeper: Send + Sync {
    /// Applies `entries` as one, and blocks until they are durable.
    fn keep(&self, entries: Entries) -> Result<()>;
}

/// Where records of one shape go.
#[derive(Clone, Debug)]
pub struct Target {
    pub topic: String,
    pub shape: Arc<Shape>,
    /// A truncate and a whole copy are on their way, so it does not matter if the target was
    /// removed or laid out anew since we last wrote to it.
    pub replacing: bool,
    /// The user has accepted a schema or key that is incompatible with the earlier ones.
    pub accept_schema: bool,
    pub stage: Stage,
    /// Its copy began from no rows, and has parts left.
    pub incomplete: bool,
    /// Of the record that is waiting for it, if one is.
    pub first: Option<Origin>,
}

/// Where a table stands between copy and stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Nothing copies it, and nothing ever will unasked.
    #[default]
    Streaming,
    /// The sink has all its rows, and changes follow. It can be copied again.
    Following,
    /// A copy is wanted, and no change arrives before it.
    Awaiting,
    /// A copy that replaces all rows starts now. The sink may clear the table and lay it out anew.
    Emptying,
    /// A copy is wanted or under way among rows that stay, and changes arrive meanwhile.
    Refreshing,
}

/// The right to write as one [`Owner`]. Dropping it closes its connections.
#[async_trait]
pub trait Lease: Send + Sync {
    /// Shows a sink without a store what the state folder holds, before any other call. If it
    /// answers `true`, its writers save each commit's entries through `keeper`, with their own.
    async fn resume(&self, _stored: &Checkpoint, _keeper: Arc<dyn Keeper>) -> Result<bool> {
        Ok(false)
    }

    /// Creates what `targets` need, all at once, which is faster than [`Lease::bind`] doing it for
    /// each. Returns the topics among them that hold rows which this pipeline did not write.
    ///
    /// No writer has anything uncommitted meanwhile. A sink that mirrors takes on here whatever
    /// lets in more rows, since changes from before and after `targets` may follow.
    async fn prepare(&self, targets: &[Target]) -> Result<Vec<String>>;

    /// Whether [`Lease::finish`] would have nothing to do.
    async fn is_finished(&self, _targets: &[Target]) -> Result<bool> {
        Ok(true)
    }

    /// For a sink that mirrors: `targets` are all captured tables, none is being copied, and the
    /// stream has passed the moment at which they were seen. So whatever lets in fewer rows holds
    /// now, such as an index or a constraint. No writer has anything uncommitted meanwhile.
    async fn finish(&self, _targets: &[Target]) -> Result<()> {
        Ok(())
    }

    /// For a sink that mirrors: moves its sequences at least as far as the source's. What would
    /// hold up writers is left for a `pause`, when they have nothing uncommitted.
    async fn advance(&self, _counters: &[Counter], _pause: bool) -> Result<()> {
        Ok(())
    }

    /// As [`Lease::finish`] and [`Lease::advance`] at a pause, and then says what the sink's own
    /// catalog still lacks.
    async fn audit(&self, _targets: &[Target], _counters: &[Counter]) -> Result<Audit> {
        Err(unsuitable())
    }

    /// Does everything slow that a shape needs: registering schemas, creating the target. The lane
    /// may be inside a transaction; what must not happen there calls for [`Error::look_again`].
    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>>;

    /// A lane has one writer at a time. Any encoder's batches may go to any writer of the lease.
    async fn open(&self, lane: Lane) -> Result<Box<dyn Writer>>;

    /// Called every second or two. Fails once another instance has taken over, or the sink has
    /// changed in a way that a person must look at.
    async fn watch(&self) -> Result<()>;

    /// Why a writer is retrying by itself, if one has been for a while.
    fn trouble(&self) -> Option<Error> {
        None
    }

    /// Called when the pipeline ends in good order, with all committed: `arrived` where it was to
    /// go, or stopped on the way.
    async fn end(&self, _arrived: bool) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Encoded {
    Done,
    /// Nothing was added: call [`Encoder::adapt`], then offer the record again.
    NeedsAdapting,
    /// Nothing was added, since the sink has refused the record and its settings allow that.
    PassedOver,
}

#[async_trait]
pub trait Encoder: Send {
    /// Appends the record to `batch`. A truncate must reach every partition of the target.
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded>;

    /// Offers to take copied rows undecoded, as their own system sends them: which of the table's
    /// columns it wants, in which order. Such a record has no key, and the row as `Value::Bytes`.
    fn native_columns(&self) -> Option<Vec<usize>> {
        None
    }

    /// Appends the removal of a document that was [read back](Sink::read_back) with this id.
    fn erase(&mut self, _id: &[u8], _batch: &mut Vec<u8>) -> Result<()> {
        Err(cannot_read_back())
    }

    /// Does the slow thing that the last refused record needs, such as registering a wider schema.
    async fn adapt(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Dropping a writer abandons what it has not committed. After an error it is not used again.
#[async_trait]
pub trait Writer: Send {
    /// Accepts a batch, which need not be durable yet. Waits while too much is in flight.
    async fn write(&mut self, batch: Vec<u8>) -> Result<()>;

    /// Makes every batch so far durable, and with them `entries` if the sink has a store.
    async fn commit(&mut self, entries: &Entries) -> Result<()>;
}

#[test]
fn opens_what_format_1_stored() {
    use crate::sample::assert_opens;
    assert_opens::<Vec<Request>>("1/rare-entries", "/requests");
}
