//! The stream lane: decides at which of the source's boundaries to commit.
//!
//! Invariant: the position that the source may acknowledge moves only in the sequel of a durable
//! commit, and that commit holds every record up to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::sink::Lane;
use rowtide_model::source::{Control, Flow, Log, Outbox, Pace, Rows, SetAside, Stale, Window};
use rowtide_model::{
    Entries, Envelope, Op, Position, Record, Result, TableName, Value, async_trait, lock, now_ms,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::chain::Chain;
use crate::heartbeat::Heartbeat;
use crate::newcomers::Newcomers;
use crate::queue::Sequel;
use crate::router::Router;
use crate::shared::Shared;
use crate::signal;
use crate::transactions::Ending;

/// How much of a backlog goes into one commit. Each commit drains the sink's pipeline.
const BULK_COMMIT: Duration = Duration::from_millis(500);
/// Where rows show before their commit, committing only bounds what a crash repeats.
const LAZY_COMMIT: Duration = Duration::from_secs(1);

pub(crate) struct StreamLane {
    shared: Arc<Shared>,
    router: Router,
    durable: watch::Sender<Position>,
    last_commit: Instant,
    /// Whether the monitor counts the uncommitted records as lag.
    lagging: bool,
    /// When the attempt began, for as long as an earlier one may have written later changes than
    /// those that we read. Only a sink that takes stretches cares.
    replaying: Option<i64>,
    /// Whether the source is reading a table whole, which lasts until its transaction ends.
    reading: bool,
    windows: HashMap<TableName, Window>,
    asides: Window,
    transactions: Option<Ending>,
    /// While it is set, the stream also reads these outboxes, and sends nothing of them.
    pub newcomers: Option<Newcomers>,
    until: Position,
    stop: CancellationToken,
    /// Whether a doubt ends the run, so that the coordinator can order its copy.
    stop_on_doubt: bool,
    heartbeat: Option<Heartbeat>,
}

/// When a run of the stream ends, besides its token.
#[derive(Clone, Copy)]
pub(crate) struct Until {
    pub position: Position,
    pub doubt: bool,
}

impl StreamLane {
    pub async fn open(shared: Arc<Shared>) -> Result<Self> {
        let floor = lock(&shared.ledger).floor();
        Ok(Self {
            router: Router::open(shared.clone(), Lane::Stream).await?,
            durable: watch::Sender::new(floor),
            last_commit: Instant::now(),
            lagging: false,
            replaying: shared.capabilities.stretch_bytes.map(|_| now_ms()),
            reading: false,
            windows: HashMap::new(),
            asides: Window::SHUT,
            transactions: shared.transactions.clone().map(Ending::new),
            newcomers: None,
            until: Position::MAX,
            stop: CancellationToken::new(),
            stop_on_doubt: false,
            heartbeat: shared
                .spec
                .config
                .heartbeat_topic
                .clone()
                .map(Heartbeat::new),
            shared,
        })
    }

    /// Streams what the ledger's windows admit now. When it returns, all of that is durable.
    pub async fn run(
        &mut self,
        log: &dyn Log,
        until: Until,
        stop: CancellationToken,
    ) -> Result<()> {
        let from = lock(&self.shared.ledger).floor();
        (self.windows, self.reading) = (self.shared.windows(), false);
        (self.windows).extend(self.newcomers.iter().flat_map(|it| it.windows.clone()));
        self.asides = lock(&self.shared.ledger).window_of_asides();
        (self.until, self.stop_on_doubt, self.stop) = (until.position, until.doubt, stop.clone());
        self.router.unbind();
        let control = Control {
            durable: self.durable.subscribe(),
            stop,
        };
        log.stream(from, self, control).await
    }

    /// Commits the ledger's changes, with any records sent since the last commit, and waits.
    pub async fn settle(&mut self) -> Result<()> {
        match self.checkpoint() {
            (entries, _) if entries.is_empty() && !self.router.is_dirty() => Ok(()),
            (entries, sequel) => self.router.settle(entries, sequel).await,
        }
    }

    /// Commits entries before the ledger has a position.
    pub async fn settle_alone(&mut self, entries: Entries) -> Result<()> {
        self.router.settle(entries, Box::new(|| ())).await
    }

    pub fn unbind(&mut self) {
        self.router.unbind();
    }

    fn checkpoint(&mut self) -> (Entries, Sequel) {
        let mut ledger = lock(&self.shared.ledger);
        if self.lagging {
            ledger.stir();
        }
        let (floor, durable, monitor) = (
            ledger.floor(),
            self.durable.clone(),
            self.shared.monitor.clone(),
        );
        let lagged = std::mem::take(&mut self.lagging);
        self.last_commit = Instant::now();
        self.replaying.take_if(|_| lagged);
        let sequel = move || {
            durable.send_replace(floor);
            if lagged {
                monitor.lag_ended();
            }
        };
        let mut entries = ledger.take_changes();
        if let Some(transactions) = &self.transactions {
            transactions.note(&mut entries);
        }
        (entries, Box::new(sequel))
    }

    /// Past its hold the stream sends nothing, so it may not have sent all of the transaction.
    async fn end_transaction(&mut self, read: Position) -> Result<()> {
        let sent = read.min(self.asides.through);
        match &mut self.transactions {
            Some(transactions) => transactions.reach(&mut self.router, sent).await,
            None => Ok(()),
        }
    }

    fn commit_is_due(&self, inside_transaction: bool, pace: Pace) -> bool {
        let capabilities = &self.shared.capabilities;
        match self.router.uncommitted_for() {
            _ if pace == Pace::Awaited && !inside_transaction => true,
            None => {
                !inside_transaction
                    && self.last_commit.elapsed() >= self.shared.spec.config.heartbeat
            }
            Some(waited) if let Some(stretch) = capabilities.stretch_bytes => {
                let (bytes, is_long) = (self.router.uncommitted_bytes(), waited >= LAZY_COMMIT);
                match self.replaying {
                    // Its rows may break a unique index until its end, so only a large one is split.
                    Some(_) if inside_transaction => bytes >= 2 * stretch + stretch / 2,
                    None if inside_transaction => bytes >= stretch + stretch / 2,
                    // A source may seem to have caught up between two reads of its backlog.
                    Some(_) => bytes >= 2 * stretch || (is_long && pace == Pace::CaughtUp),
                    None => bytes >= stretch || is_long || pace == Pace::CaughtUp,
                }
            }
            Some(waited) if !capabilities.transactional => waited >= LAZY_COMMIT,
            Some(waited) if inside_transaction => capabilities
                .longest_transaction
                .is_some_and(|longest| waited >= longest),
            Some(waited) => {
                pace == Pace::CaughtUp
                    || waited
                        >= capabilities
                            .appetite
                            .map_or(BULK_COMMIT, |appetite| appetite.bulk_commit)
            }
        }
    }

    #[cold]
    fn obey(&mut self, signal: (&str, Value<'_>)) {
        let tables = Vec::from_iter(
            lock(&self.shared.ledger)
                .captured()
                .map(|it| it.1.name.clone()),
        );
        for table in signal::asked(signal, tables) {
            let reason = "a signal has asked for it".to_owned();
            self.distrust(
                &table,
                Stale {
                    is_asked: true,
                    reason,
                    ..Stale::default()
                },
            );
        }
    }
}

#[async_trait]
impl Rows for StreamLane {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        if self.newcomers.as_mut().is_some_and(|it| it.note(record)) {
            return Ok(true);
        }
        let taken = match &mut self.transactions {
            Some(transactions) => transactions.offer(&mut self.router, record)?,
            None => self.router.offer(record)?,
        };
        // Only once it is taken, since it may be offered again.
        let signals = self.shared.spec.config.signals.as_deref().filter(|_| taken);
        if let Some(signal) = signals.and_then(|table| signal::of(record, table)) {
            self.obey(signal);
        }
        self.reading |= record.origin.copied && record.origin.op == Some(Op::Truncate);
        // A record that waits for the sink is lag too; one that the transforms dropped is not.
        if !self.lagging && (!taken || self.router.is_dirty()) {
            self.lagging = true;
            (self.replaying).take_if(|began| record.origin.committed_ms > *began);
            self.shared.monitor.lag_began(record.origin.committed_ms);
        }
        Ok(taken)
    }

    async fn make_room(&mut self) -> Result<()> {
        self.router.make_room().await
    }
}

#[async_trait]
impl Outbox for StreamLane {
    fn window(&self, table: &TableName) -> Window {
        self.windows.get(table).copied().unwrap_or(Window::SHUT)
    }

    fn window_of_asides(&self) -> Window {
        self.asides
    }

    async fn boundary(&mut self, position: Position, pace: Pace) -> Result<Flow> {
        self.end_transaction(position).await?;
        let capabilities = self.shared.capabilities;
        let inside_transaction = position.ordinal > 0;
        if !inside_transaction && std::mem::take(&mut self.reading) {
            self.router.end_read().await?;
        }
        let interval = self.shared.spec.config.heartbeat;
        let is_due = |it: &mut Heartbeat| !inside_transaction && it.sent.elapsed() >= interval;
        if let Some(mut heartbeat) = self.heartbeat.take_if(is_due) {
            heartbeat.send(position, self).await?;
            self.heartbeat = Some(heartbeat);
        }
        let amid_replay =
            self.replaying.is_some() && self.router.is_dirty() && pace == Pace::Behind;
        let may_cut = !amid_replay
            && (!inside_transaction
                || !capabilities.transactional
                || capabilities.longest_transaction.is_some());
        let arrived = !inside_transaction && position >= self.until;
        if arrived || (may_cut && self.stop.is_cancelled()) {
            self.commit(position).await?;
            return Ok(Flow::Stop);
        }
        if self.commit_is_due(inside_transaction, pace) {
            lock(&self.shared.ledger).advance(position);
            let (entries, sequel) = self.checkpoint();
            if !entries.is_empty() || self.router.is_dirty() {
                self.router.commit(entries, sequel).await?;
            } else {
                // So that an idle lane hears of a commit that has failed.
                self.router.flush().await?;
            }
        } else if pace == Pace::CaughtUp && (!capabilities.transactional || !self.router.is_dirty())
        {
            self.router.flush().await?;
        }
        Ok(Flow::Continue)
    }

    async fn commit(&mut self, position: Position) -> Result<()> {
        self.end_transaction(position).await?;
        lock(&self.shared.ledger).advance(position);
        let (entries, sequel) = self.checkpoint();
        self.router.settle(entries, sequel).await
    }

    fn note(&mut self, entries: Entries) {
        lock(&self.shared.ledger).note(entries);
    }

    fn distrust(&mut self, table: &TableName, stale: Stale) {
        if self.shared.capabilities.mirrors && stale.extra_rows {
            lock(&self.shared.unsaved_doubts).insert(table.clone(), stale.clone());
        }
        lock(&self.shared.ledger).doubt(table, stale);
        if self.stop_on_doubt {
            self.stop.cancel();
        }
    }

    fn hidden_columns(&self, envelope: &Envelope) -> Result<Vec<usize>> {
        let outcome = Chain::new(&self.shared.transforms).outcome(envelope)?;
        let Some((_, shape)) = &outcome else {
            return Ok(Vec::new());
        };
        // A flat record may hold a column under any name.
        let (row, is_flat) = (shape.row().unwrap_or(&shape.value), shape.row().is_none());
        let columns = &envelope.table().columns;
        let is_hidden = |place: &usize| {
            let shown = row.position(&columns[*place].name);
            shown.map_or(!is_flat, |shown| row.fields()[shown].masked)
        };
        Ok((0..columns.len()).filter(is_hidden).collect())
    }

    fn superseded(&mut self, table: &TableName) {
        self.shared.monitor.superseded(table);
    }

    fn set_aside(&mut self, how: SetAside) {
        self.shared.monitor.set_aside(how);
    }
}
