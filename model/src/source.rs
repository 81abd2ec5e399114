//! What a source implements. It speaks its system's protocol; the runtime owns backpressure,
//! restarts, metrics, when to commit, and when to copy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cutover::{Inventory, unsuitable};
use crate::design::Counter;
pub use crate::hold::{Forfeit, Hold, Margins};
use crate::read_back::{Checksum, Ranges};
use crate::sink::Refusals;
use crate::transform::Transform;
use crate::{
    Checkpoint, Entries, Envelope, Finding, Position, Record, Result, TableFilter, TableName,
    Value, async_trait,
};

/// The remedy for a database whose log cannot be read. Polling is never chosen for the user.
pub const POLLING: &str = "poll it with --set mode=MODE: `incrementing` misses updates and deletes; \
    `timestamp` and `timestamp+incrementing` miss deletes, and updates that leave the timestamp alone; \
    `bulk` sends every row each time, and misses only what came and went in between";

/// The entry that says where another reader of the log has stopped. A first start goes on from
/// there, and copies nothing. What it holds is the source's own affair.
pub const HANDOVER: &str = "source.handover";

/// The parameters of a column's schema under `column.notes`. A constant default is the schema's own.
pub mod note {
    /// The type behind a domain, or that of an array's items.
    pub const BASE: &str = "base";
    /// An enum's or a set's labels in their order, with commas between them and `\,` inside them.
    pub const LABELS: &str = "labels";
    /// The default as SQL.
    pub const DEFAULT: &str = "default";
    /// In a table with no primary key: the column's place in the first unique index.
    pub const UNIQUE: &str = "unique";
}

crate::choice! {
    /// Which bad records a source passes over, as `errors.tolerance` says.
    pub enum Tolerance {
        None = "none",
        All = "all",
    }
}

/// What a pipeline asks of its source.
#[derive(Clone, Debug)]
pub struct Demand {
    pub pipeline: String,
    pub tables: TableFilter,
    /// Whether the pipeline is a try-out, which leaves nothing behind.
    pub temporary: bool,
    /// Whether it reads the log at all, or only copies.
    pub streams: bool,
    /// Whether the rows that exist at the first start are wanted.
    pub copies: bool,
    /// Whether a table that has gone [`Stale`] is copied again.
    pub recopies: bool,
    /// Whether the user lets us apply the remedies of fixable findings.
    pub consent: bool,
    /// Whether the sink [mirrors](crate::sink::Capabilities::mirrors). Tables then come with their
    /// designs, and one that is renamed is reported as [`News::Renamed`].
    pub mirrored: bool,
    /// Whether the sink takes [indexes](crate::sink::Capabilities::indexes).
    pub indexes: bool,
    /// Whether the sink keeps rows in [tables](crate::sink::Capabilities::tables).
    pub into_tables: bool,
    /// Whether the sink is [transactional](crate::sink::Capabilities::transactional).
    pub transactional: bool,
    pub refuses: Refusals,
    /// How many [readers](View::reader) a snapshot may be asked for.
    pub copy_lanes: usize,

    /// Whether a check may take long, as to read every row.
    pub thorough: bool,
}

/// Tells a database from others, under any host name or password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// A short name that people recognise.
    pub label: String,
    pub id: String,
}

/// Names a record's transaction, given the members of its `source`. `None` if it is in none.
pub type TransactionId = fn(&[Value<'_>]) -> Option<String>;

/// A configured source. Making one does no I/O.
#[async_trait]
pub trait Source: Send + Sync {
    async fn identify(&self) -> Result<Identity>;

    /// What a sink in this very database [identifies](crate::sink::Sink::identify) as.
    async fn location(&self) -> Result<String> {
        Ok(self.identify().await?.id)
    }

    /// Makes sure that it does not capture the tables of a sink at `location`, which would never end.
    async fn keep_away_from(&self, location: &str) -> Result<()> {
        match self.location().await? == location {
            true => Err(same_database()),
            false => Ok(()),
        }
    }

    /// Whether it reads tables, which it can copy. Otherwise its records may have any shape.
    fn has_tables(&self) -> bool {
        true
    }

    /// Whether its pipelines keep a [`Hold`] on it.
    fn has_holds(&self) -> bool {
        true
    }

    fn forfeit(&self) -> Option<&dyn Forfeit> {
        None
    }

    /// Whether it would read what a sink in the same system writes to `topic`.
    fn reads(&self, _topic: &str) -> bool {
        false
    }

    /// For a log of transactions, which gives the same changes each time that it is read.
    fn transaction_id(&self) -> Option<TransactionId> {
        None
    }

    /// The topic of the application's [messages](crate::aside), if it sends them.
    fn message_topic(&self) -> Option<String> {
        None
    }

    /// What its own settings add to the end of the pipeline's transforms.
    fn last_transform(&self) -> Option<Arc<dyn Transform>> {
        None
    }

    /// Everything that a person should fix or know. With consent, it first fixes what it can.
    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>>;

    /// The open and prepared transactions that may have written to `tables`. Each is worded alike
    /// for as long as it lasts.
    async fn writers(&self, _tables: &TableFilter) -> Result<Vec<Finding>> {
        Err(unsuitable())
    }

    /// Its findings are blockers where they concern `tables`.
    async fn inventory(&self, _tables: &TableFilter) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    /// What all pipelines keep on this database.
    async fn holds(&self) -> Result<Vec<Hold>>;

    /// Where a pipeline stands that is not among the holds, if the source can tell. It is given
    /// the `checkpoint` only if it has no holds at all.
    async fn standing(&self, _pipeline: &str, _checkpoint: &Checkpoint) -> Result<Option<Hold>> {
        Ok(None)
    }

    /// Removes what `pipeline` keeps on the source, and names each thing removed.
    async fn release(&self, pipeline: &str) -> Result<Vec<String>>;

    /// Starts to keep the log for the pipeline, or makes sure that it still reaches back to `resume`.
    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened>;
}

/// The error of [`Source::keep_away_from`].
pub fn same_database() -> crate::Error {
    crate::Error::usage("source and sink are the same database")
        .help("create another database for the copy; it may be on the same server")
}

/// What an earlier run left.
#[derive(Debug)]
pub struct Resume<'a> {
    pub checkpoint: &'a Checkpoint,
    /// The oldest position that is still needed; `None` on the first start.
    pub position: Option<Position>,
    /// The latest position that the sink has seen anything of.
    pub furthest: Position,
    pub tables: Vec<Remembered>,
    /// Whether the source may start anew if the log no longer reaches back to `position`.
    pub accept_gap: bool,
}

/// What [`News::Present`] last said about a table.
#[derive(Debug)]
pub struct Remembered {
    pub name: TableName,
    pub facts: serde_json::Value,
    /// Whether [`News::Dropped`] came after that.
    pub dropped: bool,
}

pub struct Opened {
    pub log: Arc<dyn Log>,
    /// Where the log starts, if it is new: on the first start, and after an accepted gap.
    pub anew: Option<Position>,
    /// The source's own entries, which are committed before anything is read.
    pub entries: Entries,
}

/// The source's changes, from any position that has not been acknowledged.
#[async_trait]
pub trait Log: Send + Sync {
    /// Sends the changes after `from` until [`Outbox::boundary`] says to stop. The runtime calls
    /// it again after each change to the set of tables that stream, possibly from further back.
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()>;

    /// A position that the stream will reach, after everything that has committed so far.
    async fn end(&self) -> Result<Position>;

    /// Looks at the source as it is now. Called before the first read, then every second or two.
    async fn survey(&self) -> Result<Survey>;

    /// Called every few seconds, with the oldest position that is still needed.
    async fn margins(&self, _floor: Position) -> Result<Margins> {
        Ok(Margins::default())
    }

    /// Fixes a view of `tables` as of one position. Each comes with the layout of its unfinished
    /// copy, if any. It is only called for tables that a survey has reported.
    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot>;

    /// Called when the pipeline ends in good order, to clean up after a try-out.
    async fn close(&self) -> Result<()>;

    /// Where the database's sequences stand now.
    async fn counters(&self) -> Result<Vec<Counter>> {
        Ok(Vec::new())
    }

    /// Whether it has sent all that it ever will. Its stream has then had that committed and returned.
    fn is_exhausted(&self) -> bool {
        false
    }
}

/// What the runtime tells a running stream.
#[derive(Clone, Debug)]
pub struct Control {
    /// The sink durably holds everything up to here. Nothing later may be acknowledged.
    pub durable: watch::Receiver<Position>,
    /// Asks for a call to [`Outbox::boundary`] without delay.
    pub stop: CancellationToken,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// What has changed since the last survey. The first one reports every table.
    pub news: Vec<(TableName, News)>,
    /// Tables that cannot be captured until a person acts. The others go on.
    pub alerts: Vec<Finding>,
}

#[derive(Debug)]
pub enum News {
    Present {
        envelope: Arc<Envelope>,
        /// What the source needs to notice the next change. It comes back in [`Resume`].
        facts: serde_json::Value,
        stale: Option<Stale>,
    },
    /// It no longer exists under this name, or cannot be followed. Earlier changes are still delivered.
    Dropped,
    /// It goes on under the given name, with its position; `Present` follows for that. Only the
    /// first survey says so: a source that finds a rename later fails with [`crate::Error::look_again`].
    Renamed(TableName),
    /// It exists, and is no longer captured.
    Left,
}

/// Why the stream alone cannot keep the sink's copy of a table right.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stale {
    /// Whether the sink may hold rows that the source no longer has, and not just old values.
    pub extra_rows: bool,
    /// Whether a logged change could not be sent. Then the pipeline may not go on without the copy.
    pub lost_changes: bool,
    /// Whether the table's design says all that has changed, as for a renamed column, one that was
    /// added with a constant, or a dropped partition. A sink that mirrors then sees to it by itself.
    #[serde(default)]
    pub in_design: bool,
    /// Whether a person has asked for the copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_asked: bool,
    /// Completes "copying the table again, because".
    pub reason: String,
}

/// A consistent view of some tables: it holds every change up to `position`, and none after.
pub struct Snapshot {
    pub position: Position,
    /// When that was, by the clock that stamps the source's commits.
    pub taken_ms: i64,
    /// For each table asked for, in that order; `None` if it has gone.
    pub plans: Vec<Option<Plan>>,
    pub view: Arc<dyn View>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub envelope: Arc<Envelope>,
    /// Equal to the earlier layout if that copy can go on with the parts that it lacks.
    pub layout: Layout,
}

/// How a table is split into parts that can be copied in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub parts: u64,
    pub estimated_rows: u64,
    /// The source's own description of the parts.
    pub detail: serde_json::Value,
}

#[async_trait]
pub trait View: Send + Sync {
    /// A connection of its own, for one lane.
    async fn reader(&self) -> Result<Box<dyn PartReader>>;

    /// Called when the copy of `plan` starts from its first part. The entries commit with that start.
    fn begin(&self, _plan: &Plan) -> Entries {
        Entries::default()
    }
}

#[async_trait]
pub trait PartReader: Send {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part>;

    /// Has the server sum up the part's rows. `None` if it cannot, or the part is outdated.
    async fn sum(
        &mut self,
        _plan: &Plan,
        _part: u64,
        _by: &Ranges,
    ) -> Result<Option<Vec<Checksum>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Part {
    Copied,
    /// The table was altered after the snapshot, or is locked, or the snapshot has expired; take
    /// another. Rows that were sent all the same are committed, and the part is asked for again.
    Outdated,
}

/// Takes records. Use `send`: the two halves exist so that a row costs no allocation.
#[async_trait]
pub trait Rows: Send {
    /// Transforms and encodes the record, or returns `false` if it must be offered again after
    /// [`Rows::make_room`].
    fn offer(&mut self, record: &Record<'_>) -> Result<bool>;

    /// Waits for the sink, or prepares it for a new shape.
    async fn make_room(&mut self) -> Result<()>;

    /// As [`Encoder::native_columns`](crate::sink::Encoder::native_columns), for records like `sample`.
    async fn native_columns(&mut self, _sample: &Record<'_>) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    /// The only rows that are wanted of a reader that has [summed](PartReader::sum) them up.
    fn ranges(&self) -> Option<&Ranges> {
        None
    }

    /// Whether it must see each row that exists, if need be as of a later position than the view's.
    fn wants_every_row(&self) -> bool {
        false
    }
}

impl dyn Rows + '_ {
    #[inline]
    pub async fn send(&mut self, record: &Record<'_>) -> Result<()> {
        while !self.offer(record)? {
            self.make_room().await?;
        }
        Ok(())
    }
}

/// The positions at which a table's changes are wanted, during one call of [`Log::stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub after: Position,
    pub through: Position,
    pub absent: Absent,
}

/// What to do about values that the log leaves out of an updated row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Look them up. If the row has gone meanwhile, leave the update out.
    Never,
    /// Look them up, since the sink may lack the row. If it has gone, send the update as it is,
    /// marked [`superseded`](crate::Origin::superseded).
    LastResort,
    /// The sink has the row, and keeps them.
    Welcome,
}

impl Window {
    pub const SHUT: Self = Self {
        after: Position::MAX,
        through: Position::MAX,
        absent: Absent::Never,
    };

    #[inline]
    pub fn admits(&self, position: Position) -> bool {
        self.after < position && position <= self.through
    }
}

/// Whether more changes are known to be waiting. The runtime commits at once when there are none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Behind,
    CaughtUp,
    /// Caught up, and the source waits for the acknowledgement, as when it is shutting down.
    Awaited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    Continue,
    /// All that was sent is durable. Acknowledge it and return.
    Stop,
}

/// Takes the stream.
#[async_trait]
pub trait Outbox: Rows {
    /// Changes outside the window must not be sent: they were delivered before, a copy covers
    /// them, or they are asked for again later.
    fn window(&self, table: &TableName) -> Window;

    /// The same for what the log holds about [no table](crate::aside).
    fn window_of_asides(&self) -> Window {
        Window::SHUT
    }

    /// Says that everything up to `position` was sent. Call it after each transaction, and at
    /// least once a second whatever happens: inside a transaction, or with the same position.
    async fn boundary(&mut self, position: Position, pace: Pace) -> Result<Flow>;

    /// Makes everything up to `position`, which is between transactions, durable now.
    async fn commit(&mut self, position: Position) -> Result<()>;

    /// Adds entries of the source's own to the commit that covers the records sent so far.
    fn note(&mut self, entries: Entries);

    /// Asks for the table to be copied again. The request commits with the records sent so far.
    fn distrust(&mut self, table: &TableName, stale: Stale);

    /// The places of the table's columns that a filter or a mask keeps from the sink. No entry may
    /// give their values away.
    fn hidden_columns(&self, _envelope: &Envelope) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    /// Counts a change that was left out because a later one, or a copy, makes up for it.
    fn superseded(&mut self, table: &TableName);

    /// Counts a bad record that the source has dealt with.
    fn set_aside(&mut self, _how: SetAside) {}
}

#[derive(Clone, Copy, Debug)]
pub enum SetAside {
    PassedOver,
    DeadLetter,
}
