//! One attempt to run a pipeline: check, take the sink over, compare what it stored with what we
//! were given, open the source, and hand over to the coordinator.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide_model::sink::{Owner, Request};
use rowtide_model::source::{Demand, Forfeit, HANDOVER, Identity, Stale};
use rowtide_model::{
    Checkpoint, Entries, Error, Finding, Position, Result, Severity, TableName, lock,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::chain;
use crate::coordinator::{Coordinator, NewTables};
use crate::custody::Custody;
use crate::cutover::Retirement;
use crate::errors::BadRecords;
use crate::guard::Brake;
use crate::ledger::{Charter, CopyOrder, Repair};
use crate::monitor::Monitor;
use crate::outbox::StreamLane;
use crate::remote::Remote;
use crate::shared::Shared;
use crate::spec::{OnChange, SnapshotMode, Spec};
use crate::task::Task;
use crate::watcher::{self, Notice, Requests};

/// One start of a pipeline, across its retries and pauses.
pub(crate) struct Instance {
    pub spec: Spec,
    pub monitor: Arc<Monitor>,
    pub brake: Brake,
    id: String,
    /// Set once it has had a good start. From then on, outages are retried.
    started: AtomicBool,
    /// When the present attempt had its good start.
    pub running_since: Mutex<Option<Instant>>,
    pub unsaved_doubts: Arc<Mutex<HashMap<TableName, Stale>>>,
}

impl Instance {
    pub fn new(spec: Spec, monitor: Arc<Monitor>) -> Self {
        Self {
            spec,
            monitor,
            brake: Brake::default(),
            id: format!("{:016x}", fastrand::u64(..)),
            started: AtomicBool::new(false),
            running_since: Mutex::default(),
            unsaved_doubts: Arc::default(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.started.load(Ordering::Relaxed)
    }

    /// Returns `Ok` when `stop` was heeded, or the pipeline has nothing more to do.
    pub async fn attempt(&self, stop: CancellationToken) -> Result<()> {
        let Some(begun) = stop.run_until_cancelled(self.begin(stop.clone())).await else {
            return Ok(());
        };
        let (mut coordinator, mut watching) = begun?;
        self.started.store(true, Ordering::Relaxed);
        self.monitor.resumed();
        *lock(&self.running_since) = Some(Instant::now());
        let (log, lease) = (coordinator.log.clone(), coordinator.shared.lease.clone());
        let outcome = async {
            let goal = if self.spec.once && self.spec.config.streams() {
                log.end().await?
            } else {
                Position::MAX
            };
            tokio::select! {
                outcome = coordinator.run(goal) => outcome,
                failure = watching.outcome() => failure,
            }
        };
        let outcome = outcome.await;
        drop((coordinator, watching));
        let outcome = match outcome {
            Ok(()) => lease.end(!stop.is_cancelled()).await,
            // To an instance that was replaced, its successor's progress looks like a gap in the log.
            Err(error) if !error.is_transient() => {
                match tokio::time::timeout(Duration::from_secs(2), lease.watch()).await {
                    Ok(Err(reason)) if reason.is_taken_over() => Err(reason),
                    _ => Err(error),
                }
            }
            failure => failure,
        };
        match outcome {
            Err(error) if error.is_transient() => Err(error),
            outcome => outcome.and(log.close().await),
        }
    }

    async fn begin(&self, stop: CancellationToken) -> Result<(Coordinator, Task<()>)> {
        let spec = &self.spec;
        let bad_records = BadRecords::of(spec, &self.monitor)?;
        let identity = spec.source.identify().await?;
        if !self.has_started() {
            self.check().await?;
            self.refuse_echo().await?;
            spec.sink.refuse_echo(&identity)?;
        }
        let owner = Owner {
            pipeline: spec.name.clone(),
            instance: self.id.clone(),
            copy_lanes: spec.config.lanes(),
            returning: self.has_started(),
            existing_rows: spec.config.existing_rows,
        };
        let host = spec.host.as_ref().filter(|_| !owner.returning);
        if let Some(host) = host {
            host.clear().await?;
        }
        let (lease, mut checkpoint) = spec.sink.take_over(&owner).await?;
        Retirement::refuse_start(&spec.name, &checkpoint)?;
        let mut custody = None;
        if spec.sink.store().is_none() && !spec.temporary {
            let (taken, stored) = Custody::beside_sink(spec, &owner).await?;
            (custody, checkpoint) = (Some(Arc::new(taken)), stored);
        }
        checkpoint.refuse_newer()?;
        if let Some(host) = host {
            host.admit(&checkpoint).await?;
        }
        if let Some(taken) = custody.take() {
            let saves_itself = lease.resume(&checkpoint, taken.clone()).await?;
            custody = (!saves_itself).then_some(taken);
        }

        let stored = Charter::load(&checkpoint)?;
        let shared = Shared::new(self, &identity, lease, custody, &checkpoint, bad_records).await?;
        let first_start = !lock(&shared.ledger).has_started();

        let unclaimed = stored.is_none();
        if unclaimed {
            self.refuse_orphaned_hold().await?;
        }
        let lease = shared.lease.clone();
        let outcome = self
            .open(Arc::new(shared), identity, stored, &checkpoint, stop)
            .await;
        // Where a person has chosen a starting point, that must outlast a mistake.
        let is_blank = first_start && !checkpoint.0.keys().any(|key| key.starts_with("source."));
        if unclaimed && is_blank && outcome.as_ref().is_err_and(|error| !error.is_transient()) {
            // A mistake in the first command should not leave a slot behind. But if another
            // instance has taken over meanwhile, the slot and the position are now that one's.
            let undo = async {
                lease.watch().await?;
                Remote::new(spec).remove().await
            };
            if let Err(error) = undo.await {
                tracing::warn!("cannot undo the first start: {error}");
            }
        }
        outcome
    }

    /// Reports everything that is wrong at once. A pipeline that has run before is not held up by
    /// what can be mended while it runs, such as a new table without a key.
    async fn check(&self) -> Result<()> {
        let demand = self.spec.demand();
        let (mut findings, of_sink) =
            tokio::try_join!(self.spec.source.check(&demand), self.spec.sink.check())?;
        findings.extend(of_sink);
        Finding::refuse_blockers(&findings)?;
        findings
            .iter()
            .filter(|finding| finding.severity == Severity::Advice)
            .for_each(|finding| tracing::debug!("{finding}"));
        Ok(())
    }

    /// The tables that we made would be captured in turn, without end.
    async fn refuse_echo(&self) -> Result<()> {
        let Spec { source, sink, .. } = &self.spec;
        if sink.capabilities().tables {
            source.keep_away_from(&sink.location().await?).await?;
        }
        Ok(())
    }

    /// A slot with no stored position belongs to another pipeline, or the position was lost.
    async fn refuse_orphaned_hold(&self) -> Result<()> {
        let holds = self.spec.source.holds().await?;
        let Some(hold) = holds
            .iter()
            .find(|hold| hold.pipeline == self.spec.name && !self.spec.temporary)
        else {
            return Ok(());
        };
        Err(Error::stop(format!(
            "the source has {}, but no position is stored for it",
            hold.description
        ))
        .help(
            "if it belongs to another pipeline, choose another --name; if the position was lost, \
             run `rowtide drop` and start again with --set existing.rows=replace",
        ))
    }

    async fn open(
        &self,
        shared: Arc<Shared>,
        identity: Identity,
        stored: Option<Charter>,
        checkpoint: &Checkpoint,
        stop: CancellationToken,
    ) -> Result<(Coordinator, Task<()>)> {
        let spec = &self.spec;
        let consent = spec.consent || stored.as_ref().is_some_and(|stored| stored.consent);
        let charter = Charter::new(identity, spec.shaping.clone(), consent);
        let resuming = lock(&shared.ledger).has_started();
        let reshaped = match &stored {
            Some(stored) if resuming => self.compare(stored, &charter)?,
            _ => false,
        };
        let mut lane = StreamLane::open(shared.clone()).await?;
        if stored.is_none() {
            lane.settle_alone(charter.entries()).await?;
        }

        let store = (!spec.temporary).then(|| Remote::new(spec).store());
        let requests = Arc::new(Requests {
            store,
            pipeline: spec.name.clone(),
            seen: lock(&shared.ledger).last_request().into(),
        });
        let mut requested = requests.poll().await?;
        if !resuming && !requested.is_empty() {
            // They were for a position that has since been replaced.
            requested.clear();
            let last = *requests.seen.lock().await;
            lock(&shared.ledger).request_done(last);
        }
        let recopy_all = requested.iter().any(|notice| {
            matches!(
                notice,
                Notice::Request(_, Request::Recopy { tables: None, .. })
            )
        });
        let recopy_all = recopy_all || (spec.on_change == OnChange::Recopy && !self.has_started());
        let repair = requested.iter().rev().find_map(|notice| match *notice {
            Notice::Request(
                _,
                Request::Repair {
                    rows_per_second, ..
                },
            ) => Some(Repair { rows_per_second }),
            _ => None,
        });
        let forfeit = self.forfeited().await?;
        let accept_gap = recopy_all || repair.is_some() || (forfeit.is_some() && spec.recopies());
        let resume = lock(&shared.ledger).resume(checkpoint, accept_gap);
        let demand = Demand {
            consent,
            ..spec.demand()
        };
        let opened = spec.source.open(&demand, resume).await;
        let opened = opened.map_err(|error| match forfeit.is_some() && !error.is_transient() {
            true => error.during("the pipeline gave up its log at `log.budget.mb`"),
            false => error,
        })?;
        let is_handed_over = !resuming && checkpoint.0.contains_key(HANDOVER);
        {
            let mut ledger = lock(&shared.ledger);
            ledger.note(opened.entries);
            if is_handed_over {
                ledger.note(Entries([(HANDOVER.to_owned(), None)].into()));
            }
            if stored.as_ref().is_some_and(|stored| *stored != charter) {
                ledger.note(charter.entries());
            }
            if let Some((position, repair)) = opened.anew.zip(repair).filter(|_| !recopy_all) {
                ledger.start_at(position);
                ledger.repair_where(|_| true, repair, true);
            } else if let Some(position) = opened.anew {
                ledger.start_at(position);
                ledger.replace_where(
                    |_| true,
                    CopyOrder {
                        fresh: true,
                        ..CopyOrder::default()
                    },
                );
            } else if reshaped && spec.on_change == OnChange::Recopy {
                ledger.replace_where(|_| true, CopyOrder::default());
            }
        }

        let mut waiting = watcher::survey(&*opened.log, &shared).await?;
        waiting.extend(requested);
        let (found, notices) = mpsc::unbounded_channel();
        let mut coordinator = Coordinator::new(
            opened.log,
            shared,
            lane,
            requests.clone(),
            notices,
            waiting,
            stop,
        );
        // Without a first copy, only tables made after the first start are copied: all their rows are news.
        let same_tables = resuming && stored.is_some_and(|it| it.has_same_tables(&charter));
        let wants_rows = spec.config.snapshot_mode != SnapshotMode::NoData && !is_handed_over;
        let copies = wants_rows || same_tables;
        coordinator.file_waiting(if copies {
            NewTables::Copy
        } else {
            NewTables::StreamOnly
        })?;
        if !self.has_started() && spec.source.has_tables() {
            chain::review(
                &coordinator.shared.transforms,
                &coordinator.envelopes.values().collect::<Vec<_>>(),
            )?;
        }
        coordinator.prepare_targets().await?;
        // A first start has nothing to lose yet, so this can wait for the commit that begins its copy.
        // But no copy makes up for events.
        let shared = &coordinator.shared;
        if resuming || shared.capabilities.fires_events || !shared.aside_topics.is_empty() {
            coordinator.lane.settle().await?;
        }
        if let Some(forfeit) = forfeit {
            forfeit.unmark(&spec.name).await?;
        }

        let watching = watcher::watch(
            coordinator.log.clone(),
            coordinator.shared.clone(),
            requests,
            spec.config.survey_interval,
            found,
        );
        Ok((coordinator, Task::spawn(watching)))
    }

    /// `Some` if the pipeline has given up its log, and has not made a new start since.
    async fn forfeited(&self) -> Result<Option<&dyn Forfeit>> {
        let spec = &self.spec;
        match spec.source.forfeit().filter(|_| spec.keeps_log()) {
            Some(forfeit) if forfeit.is_marked(&spec.name).await? => Ok(Some(forfeit)),
            _ => Ok(None),
        }
    }

    /// Whether the output would change shape, which the user must have decided about.
    fn compare(&self, stored: &Charter, given: &Charter) -> Result<bool> {
        if stored.source.id != given.source.id {
            return Err(Error::stop(format!(
                "the position stored for pipeline `{}` is from another database ({}), not from {}",
                self.spec.name, stored.source.id, given.source.id
            ))
            .help("choose another --name, or run `rowtide drop` to start this one over"));
        }
        let differences = stored.differences(given, self.spec.is_remembered);
        if !differences.is_empty() && self.spec.on_change == OnChange::Stop {
            return Err(Error::stop(format!("settings that shape the output have changed since the last run\n{}", differences.join("\n")))
                .help("add --recopy to write every row again under them, or --from-now to apply them to later changes only; a second pipeline needs a --name"));
        }
        Ok(!differences.is_empty())
    }
}
