//! Decides what streams and what is copied. First copies, new tables and recopies all take the
//! same way: a notice orders a copy in the ledger (`orders`), and a `round` carries it out.
//!
//! `targets` has the sink create and alter what the tables need.
//!
//! The set of tables that stream never changes under a running stream. The coordinator stops it at
//! a boundary, changes the ledger, and starts it again, so there is no race to reason about.

mod drain;
mod kin;
mod orders;
mod repair;
mod round;
mod targets;

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::source::Log;
use rowtide_model::{Envelope, Position, Result, TableName, lock};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub(crate) use self::orders::NewTables;
pub use self::repair::{Mended, Mender, Mending};
use crate::monitor::Phase;
use crate::outbox::{StreamLane, Until};
use crate::shared::Shared;
use crate::spec::Config;
use crate::watcher::{self, Notice, Requests};

pub(crate) struct Coordinator {
    pub log: Arc<dyn Log>,
    pub shared: Arc<Shared>,
    pub lane: StreamLane,
    requests: Arc<Requests>,
    notices: mpsc::UnboundedReceiver<Vec<Notice>>,
    /// Notices that were received and must wait until the stream has stopped.
    waiting: Vec<Notice>,
    /// The captured tables as the last survey saw them.
    pub envelopes: HashMap<TableName, Arc<Envelope>>,
    /// Where the stream must get before it is stopped for another round. Each start makes the source
    /// read its log again, so rounds in quick succession would otherwise keep it from ever moving.
    owed: Position,
    /// Where the stream must get before a sink that mirrors can finish the tables, until it has.
    unfinished: Option<Position>,
    /// Whether the last round was one that ends after a while, finished or not.
    sliced_last: bool,
    /// A request to drain, and where the log ended when it was seen.
    draining: Option<(u64, Position)>,
    stop: CancellationToken,
}

impl Coordinator {
    pub fn new(
        log: Arc<dyn Log>,
        shared: Arc<Shared>,
        lane: StreamLane,
        requests: Arc<Requests>,
        notices: mpsc::UnboundedReceiver<Vec<Notice>>,
        waiting: Vec<Notice>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            log,
            shared,
            lane,
            requests,
            notices,
            waiting,
            envelopes: HashMap::new(),
            owed: Position::default(),
            unfinished: None,
            sliced_last: false,
            draining: None,
            stop,
        }
    }

    fn config(&self) -> &Config {
        &self.shared.spec.config
    }

    fn has_reached(&self, position: Position) -> bool {
        !self.config().streams() || lock(&self.shared.ledger).reached() >= position
    }

    /// Runs until it is stopped, or until every table has reached `goal`.
    pub async fn run(&mut self, mut goal: Position) -> Result<()> {
        let mut arrived = !self.config().streams();
        while !self.stop.is_cancelled() {
            while let Ok(notices) = self.notices.try_recv() {
                self.waiting.extend(notices);
            }
            let has_news = !self.waiting.is_empty() || lock(&self.shared.ledger).has_doubts();
            if !self.has_reached(self.owed) && (has_news || !self.wanted_copies().is_empty()) {
                self.stream_to(self.owed).await?;
                continue;
            }
            if has_news {
                self.absorb().await?;
            }
            let wanted = self.wanted_copies();
            if !wanted.is_empty() {
                self.shared.monitor.enter(Phase::Copying);
                self.round(wanted).await?;
                // A polled copy passes the goal, and leaves the newer rows to the next poll.
                if goal != Position::MAX {
                    (goal, arrived) = (self.log.end().await?, false);
                }
                continue;
            }
            if lock(&self.shared.ledger).is_catching_up() {
                self.catch_up().await?;
            }
            self.lane.settle().await?;
            if self.unfinished.is_some_and(|due| self.has_reached(due)) {
                self.finish_targets().await?;
            }
            let drain = lock(&self.shared.ledger).owed_drain();
            if let Some(request) = drain {
                self.drain(request).await?;
                continue;
            }
            if (arrived && self.unfinished.is_none()) || self.log.is_exhausted() {
                // The stream may have met a new table, and the sink may have asked for a copy.
                self.waiting = watcher::survey(&*self.log, &self.shared).await?;
                self.waiting.extend(self.requests.poll().await?);
                if self.waiting.is_empty() && self.notices.is_empty() {
                    break;
                }
                continue;
            }
            if self.unfinished.is_none() || self.shared.monitor.status().phase != Phase::Indexing {
                self.shared.monitor.enter(Phase::Streaming);
            }
            self.stream_until_notice(self.unfinished.unwrap_or(goal))
                .await?;
            arrived = self.has_reached(goal);
        }
        watcher::pass_counters(&*self.log, &self.shared, None).await
    }

    async fn catch_up(&mut self) -> Result<()> {
        if self.config().streams() {
            self.stream_to(self.log.end().await?).await?;
        }
        lock(&self.shared.ledger).set_catching_up(self.stop.is_cancelled());
        Ok(())
    }

    async fn stream_to(&mut self, position: Position) -> Result<()> {
        let until = Until {
            position,
            doubt: false,
        };
        self.lane
            .run(&*self.log, until, self.stop.child_token())
            .await
    }

    async fn stream_until_notice(&mut self, goal: Position) -> Result<()> {
        let stop = self.stop.child_token();
        let Self {
            log,
            shared,
            lane,
            notices,
            waiting,
            envelopes,
            ..
        } = self;
        let listen = async {
            while waiting.is_empty()
                && let Some(found) = notices.recv().await
            {
                // A restart of the stream makes the source read its log again, so spare it where we can.
                match found
                    .iter()
                    .all(|notice| orders::is_routine(notice, shared, envelopes))
                {
                    true => found
                        .into_iter()
                        .for_each(|notice| orders::file_routine(notice, shared, envelopes)),
                    false => *waiting = found,
                }
            }
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            outcome = lane.run(&**log, Until { position: goal, doubt: true }, stop.clone()) => outcome,
            never = listen => never,
        }
    }
}
