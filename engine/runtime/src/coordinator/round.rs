//! One round of copying, while the other tables stream.
//!
//! 1. Hold the tables where they are in the log, then take a snapshot. The other order would let
//!    the stream pass the snapshot before we know its position.
//! 2. Stream the held tables up to the snapshot, unless they are fresh.
//! 3. Copy their parts, then release them: the stream goes back to the snapshot for their sake.
//!
//! So each change is delivered once, and no copied row is older than a change before it. A copy
//! that was cut short goes on in a later round: rows that changed in between arrive in step 2, and
//! rows that did not are still in the parts where the first layout expected them.
//!
//! The first copy of an outbox has a round of its own, whose step 2 only notes its `newcomers`.

use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::source::{Absent, Layout, Plan, Rows, Snapshot, Window};
use rowtide_model::{Arena, Event, Op, Position, Result, lock, now_ms};

use super::Coordinator;
use crate::copy::{Job, copy};
use crate::ledger::{CopyOrder, TableEntry, TableId};
use crate::monitor::Phase;
use crate::newcomers::Newcomers;
use crate::outbox::Until;

/// How long a table that the sink already follows may be kept from streaming by its own copy.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// The same, where all tables of a mirror are held for the sake of one.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(10);
/// The pause after a round that could not finish, as when a migration has a table locked.
const BREATHER: Duration = Duration::from_secs(1);

impl Coordinator {
    /// Ends the copies that have all their parts, and lists the rest.
    pub(super) fn wanted_copies(&self) -> Vec<TableId> {
        let mut ledger = lock(&self.shared.ledger);
        let orders = ledger.captured().filter_map(|(id, table)| {
            Some((id, table.name.clone(), table.copy.as_ref()?.layout.clone()))
        });
        let mut wanted = Vec::new();
        for (id, name, layout) in orders.collect::<Vec<_>>() {
            if layout.is_some_and(|layout| ledger.copied(id).len() >= layout.parts) {
                ledger.end_copy(id);
                self.shared.monitor.copy_ended(&name);
            } else {
                wanted.push(id);
            }
        }
        wanted
    }

    /// Whether a copy that was cut short can go on with the parts that it lacks.
    fn can_resume(&self, table: &TableEntry) -> bool {
        let envelope = self.envelopes.get(&table.name);
        self.config().streams() && envelope.is_some_and(|envelope| !envelope.table().key.is_empty())
    }

    /// Copies that can be cut short at no cost get rounds of their own, which end after
    /// [`LONGEST_HOLD`]. They take turns with the others, and repairs come last. Says which kind it has picked.
    fn pick(&mut self, wanted: Vec<TableId>) -> (Vec<TableId>, bool) {
        let (repairs, wanted): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|id| self.repair_of(**id).is_some());
        if wanted.is_empty() {
            return (repairs, false);
        }
        let related = self.relations().concat();
        let ledger = lock(&self.shared.ledger);
        let outboxes = wanted.iter().copied();
        let outboxes = Vec::from_iter(outboxes.filter(|id| ledger.outbox_start(*id).is_some()));
        if !outboxes.is_empty() {
            return (outboxes, false);
        }
        let is_sliced = |id: &TableId| {
            let table = ledger.entry(*id);
            // Between two rounds, a cascade would have to pass through rows that are not there yet.
            let lacks_rows = table.copy.iter().any(|it| it.replace || it.incomplete);
            self.can_resume(table) && !table.is_fresh() && !(lacks_rows && related.contains(id))
        };
        let (sliced, whole): (Vec<_>, Vec<_>) = wanted.into_iter().partition(is_sliced);
        self.sliced_last = whole.is_empty() || (!sliced.is_empty() && !self.sliced_last);
        (
            if self.sliced_last { sliced } else { whole },
            self.sliced_last,
        )
    }

    /// A mirror's table that is renewed in place stays in step with the others if they wait too.
    /// So does a transaction that is to be marked. Says whether they do.
    fn hold(&self, wanted: &[TableId], sliced: bool) -> bool {
        let kin = self.with_kin(wanted);
        let mut ledger = lock(&self.shared.ledger);
        let is_readable = |id: &TableId| {
            ledger
                .entry(*id)
                .copy
                .as_ref()
                .is_some_and(|order| !order.incomplete)
        };
        let is_marked = self.shared.transactions.is_some();
        let all_wait = is_marked
            || (sliced && self.shared.capabilities.mirrors && wanted.iter().any(is_readable));
        let is_held = |(id, table): &(TableId, &TableEntry)| {
            kin.contains(id) || (all_wait && !table.is_fresh())
        };
        let held = Vec::from_iter(ledger.tables().filter(is_held).map(|(id, _)| id));
        ledger.hold(&held);
        if is_marked {
            ledger.hold_asides();
        }
        all_wait
    }

    pub(super) async fn round(&mut self, wanted: Vec<TableId>) -> Result<()> {
        let (wanted, sliced) = self.pick(wanted);
        let all_wait = self.hold(&wanted, sliced);
        let longest = if all_wait && self.shared.capabilities.mirrors {
            LONGEST_STANDSTILL
        } else {
            LONGEST_HOLD
        };
        self.copy_held(&wanted, sliced, longest).await?;
        {
            let mut ledger = lock(&self.shared.ledger);
            ledger.release();
            self.owed = ledger.furthest();
        }
        let left = self.wanted_copies();
        if all_wait && !left.is_empty() {
            // There may have been no snapshot to catch up with.
            self.owed = self.owed.max(self.log.end().await?);
        }
        if self.shared.capabilities.tables && !self.stop.is_cancelled() {
            if left.is_empty() && self.shared.capabilities.mirrors {
                self.shared.monitor.enter(Phase::Indexing);
            }
            // Changes are about to follow, and a table that was loaded has no index for them yet.
            self.prepare_targets().await?;
        }
        if left.iter().any(|id| wanted.binary_search(id).is_ok()) {
            let stop = self.stop.clone();
            self.beside(stop.run_until_cancelled(tokio::time::sleep(BREATHER)))
                .await?;
        }
        self.lane.settle().await
    }

    async fn copy_held(
        &mut self,
        wanted: &[TableId],
        sliced: bool,
        longest: Duration,
    ) -> Result<()> {
        let (log, shared, stop) = (self.log.clone(), self.shared.clone(), self.stop.clone());
        let followed = lock(&shared.ledger).holds_followed() && self.config().streams();
        let mut asked = Vec::new();
        for &id in wanted {
            let ledger = lock(&shared.ledger);
            let table = ledger.entry(id);
            let layout = table.copy.as_ref().and_then(|order| order.layout.clone());
            asked.push((
                table.name.clone(),
                layout.filter(|_| self.can_resume(table) || ledger.outbox_start(id).is_some()),
            ));
        }

        // A snapshot waits for the source's open transactions, which may take hours.
        let patience = if followed { longest } else { Duration::MAX };
        let taking = stop.run_until_cancelled(tokio::time::timeout(patience, log.snapshot(&asked)));
        let Some(Ok(snapshot)) = self.beside(taking).await? else {
            return Ok(());
        };
        let snapshot = snapshot?;
        let newcomers = Arc::new(self.note_newcomers(wanted, snapshot.position).await?);
        if newcomers.windows.is_empty() {
            lock(&shared.ledger).hold_at(snapshot.position);
            if followed {
                self.stream_to(snapshot.position).await?;
            }
        }
        if stop.is_cancelled() {
            return Ok(());
        }
        lock(&shared.ledger).reach_hold();
        if wanted.iter().all(|id| self.repair_of(*id).is_some()) {
            return self.repair(wanted, snapshot).await;
        }

        let begins = |((&id, (_, earlier)), plan): ((_, &(_, Option<Layout>)), &Option<Plan>)| {
            let plan = plan
                .clone()
                .filter(|plan| earlier.as_ref() != Some(&plan.layout));
            Some((id, plan?))
        };
        let beginning = wanted
            .iter()
            .zip(&asked)
            .zip(&snapshot.plans)
            .filter_map(begins);
        self.begin_copies(beginning.collect(), &snapshot).await?;
        let mut jobs = Vec::new();
        for (&id, plan) in wanted.iter().zip(snapshot.plans) {
            let Some(plan) = plan else { continue };
            let (done, began_ms) = {
                let ledger = lock(&shared.ledger);
                let order = ledger.entry(id).copy.as_ref();
                (ledger.copied(id), order.map_or(0, |order| order.began_ms))
            };
            shared
                .monitor
                .copy_began(&plan.envelope.table().name, &plan.layout, done.len());
            jobs.push(Job {
                id,
                plan,
                done,
                began_ms,
                newcomers: newcomers.clone(),
            });
        }
        self.lane.settle().await?;

        // Several readers would shuffle the events that exist at the first start.
        let lanes = match shared.spec.publishes() {
            true => 1,
            false => self.config().lanes(),
        };
        let deadline = sliced.then(|| Instant::now() + longest);
        self.beside(copy(&shared, &snapshot.view, jobs, lanes, deadline, stop))
            .await?
    }

    /// Reads the log of the outboxes among `wanted`, up to their snapshot.
    async fn note_newcomers(&mut self, wanted: &[TableId], through: Position) -> Result<Newcomers> {
        let window = |&id: &TableId| {
            let ledger = lock(&self.shared.ledger);
            let window = Window {
                after: ledger.outbox_start(id)?,
                through,
                absent: Absent::Never,
            };
            Some((ledger.entry(id).name.clone(), window))
        };
        let newcomers = Newcomers::within(wanted.iter().filter_map(window).collect());
        if newcomers.windows.is_empty() {
            return Ok(newcomers);
        }
        self.lane.newcomers = Some(newcomers);
        self.stream_to(through).await?;
        Ok(self.lane.newcomers.take().unwrap_or_default())
    }

    /// Starts copies from their first part, behind a truncate where older rows must go.
    async fn begin_copies(
        &mut self,
        plans: Vec<(TableId, Plan)>,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let order_of = |id: TableId| {
            lock(&shared.ledger)
                .entry(id)
                .copy
                .clone()
                .unwrap_or_default()
        };
        let replaces = |(id, plan): &&(TableId, Plan)| {
            let order = order_of(*id);
            // Rows copied before are kept right by the stream, but only if there is one, and a key.
            let unfollowed = plan.envelope.table().key.is_empty() || !shared.spec.config.streams();
            (order.replace && order.layout.is_none()) || (unfollowed && !order.fresh)
        };
        let replaced = Vec::from_iter(
            plans
                .iter()
                .filter(replaces)
                .map(|(_, plan)| &*plan.envelope),
        );
        let truncate = Event {
            op: Op::Truncate,
            before: None,
            after: None,
            position: snapshot.position,
            committed_ms: snapshot.taken_ms,
            seen_ms: now_ms(),
            copied: true,
            details: &[],
        };
        self.empty_targets(&replaced, &truncate).await?;
        self.lane.unbind();
        for envelope in replaced {
            let arena = Arena::new();
            let record = envelope.record(&truncate, &arena);
            (&mut self.lane as &mut dyn Rows).send(&record).await?;
        }
        for (id, plan) in plans {
            let (order, entries) = (order_of(id), snapshot.view.begin(&plan));
            let mut ledger = lock(&shared.ledger);
            let order = CopyOrder {
                fresh: ledger.outbox_start(id).is_some(),
                incomplete: order.incomplete || order.fresh || order.replace,
                layout: Some(plan.layout),
                began_ms: now_ms(),
                ..order
            };
            ledger.note(entries);
            ledger.forget_parts(id);
            ledger.update(id, |table| table.copy = Some(order));
        }
        Ok(())
    }

    /// Does `work` while the tables that are not held stream.
    pub(super) async fn beside<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        if !self.config().streams() || self.shared.windows().is_empty() {
            return Ok(work.await);
        }
        let stop = self.stop.child_token();
        let streaming = self.lane.run(
            &*self.log,
            Until {
                position: Position::MAX,
                doubt: false,
            },
            stop.clone(),
        );
        let working = async {
            let outcome = work.await;
            stop.cancel();
            Ok(outcome)
        };
        tokio::try_join!(streaming, working).map(|((), outcome)| outcome)
    }
}
