//! Copies the parts of a snapshot on several lanes. A part's rows commit together with the entry
//! that says it is done, so a kill repeats at most the parts that were under way.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rowtide_model::sink::Lane;
use rowtide_model::source::{Part, Plan, Rows, View};
use rowtide_model::{Context, Entries, Record, Result, Sighting, async_trait, lock};
use tokio_util::sync::CancellationToken;

use crate::ledger::{Ledger, TableId};
use crate::newcomers::Newcomers;
use crate::parts::PartSet;
use crate::queue::Sequel;
use crate::router::Router;
use crate::shared::Shared;
use crate::task::Task;

/// Small tables share a commit for this long, since it costs more than their rows do.
const SMALL_TABLES_COMMIT: Duration = Duration::from_millis(200);

pub(crate) struct Job {
    pub id: TableId,
    pub plan: Plan,
    pub done: PartSet,
    pub began_ms: i64,
    pub newcomers: Arc<Newcomers>,
}

/// Hands out the parts that are left, in order.
struct Backlog {
    jobs: Vec<Arc<Job>>,
    job: usize,
    part: u64,
    deadline: Option<Instant>,
    stop: CancellationToken,
}

impl Backlog {
    fn next(&mut self) -> Option<(Arc<Job>, u64)> {
        while !self.stop.is_cancelled()
            && self
                .deadline
                .is_none_or(|deadline| Instant::now() < deadline)
        {
            let (job, part) = (self.jobs.get(self.job)?, self.part);
            self.part += 1;
            if part >= job.plan.layout.parts {
                (self.job, self.part) = (self.job + 1, 0);
            } else if !job.done.contains(part) {
                return Some((job.clone(), part));
            }
        }
        None
    }

    fn give_up(&mut self, id: TableId) {
        if self.jobs.get(self.job).is_some_and(|job| job.id == id) {
            (self.job, self.part) = (self.job + 1, 0);
        }
    }
}

/// Ends when the jobs are done or outdated, at `deadline`, or at `stop`. The ledger says what was copied.
pub(crate) async fn copy(
    shared: &Arc<Shared>,
    view: &Arc<dyn View>,
    jobs: Vec<Job>,
    lanes: usize,
    deadline: Option<Instant>,
    stop: CancellationToken,
) -> Result<()> {
    let parts: u64 = jobs
        .iter()
        .map(|job| job.plan.layout.parts.saturating_sub(job.done.len()))
        .sum();
    let jobs = jobs.into_iter().map(Arc::new).collect();
    let backlog = Arc::new(Mutex::new(Backlog {
        jobs,
        job: 0,
        part: 0,
        deadline,
        stop,
    }));
    let lanes = (0..lanes).take(usize::try_from(parts).unwrap_or(lanes));
    let mut tasks: Vec<_> = lanes
        .map(|lane| {
            Task::spawn(run_lane(
                shared.clone(),
                view.clone(),
                backlog.clone(),
                lane,
            ))
        })
        .collect();
    try_join_all(tasks.iter_mut().map(Task::outcome))
        .await
        .map(drop)
}

async fn run_lane(
    shared: Arc<Shared>,
    view: Arc<dyn View>,
    backlog: Arc<Mutex<Backlog>>,
    lane: usize,
) -> Result<()> {
    let (mut reader, router) = tokio::try_join!(
        view.reader(),
        Router::open(shared.clone(), Lane::Copy(lane))
    )?;
    let mut out = CopyLane {
        shared: shared.clone(),
        router,
        sighting: None,
        newcomers: Arc::default(),
    };
    let mut read_here = HashMap::<TableId, PartSet>::new();
    let (mut entries, mut sequels) = (Entries::default(), Vec::<Sequel>::new());
    loop {
        let Some((job, part)) = lock(&backlog).next() else {
            break;
        };
        let name = job.plan.envelope.table().name.clone();
        out.sighting = Some(Sighting::Copy(job.began_ms));
        out.newcomers = job.newcomers.clone();
        if reader
            .read(&job.plan, part, &mut out)
            .await
            .during(|| format!("cannot copy {name}"))?
            == Part::Outdated
        {
            tracing::debug!("{name} changed under its snapshot; the next round goes on with it");
            lock(&backlog).give_up(job.id);
            continue;
        }
        // Adding what other lanes have committed keeps the entry at a few ranges.
        let parts = read_here.entry(job.id).or_default();
        parts.insert(part);
        parts.add(&lock(&shared.ledger).copied(job.id));
        entries.merge(Ledger::parts_entry(job.id, lane, parts));
        let (id, parts, shared) = (job.id, parts.clone(), shared.clone());
        sequels.push(Box::new(move || {
            lock(&shared.ledger).parts_committed(id, lane, parts);
            shared.monitor.part_copied(&name);
        }));
        let waited = out.router.uncommitted_for().unwrap_or_default();
        if job.plan.layout.parts > 1 || waited >= SMALL_TABLES_COMMIT {
            out.router
                .commit(take(&mut entries), in_turn(take(&mut sequels)))
                .await?;
        }
    }
    out.router.settle(entries, in_turn(sequels)).await
}

fn in_turn(sequels: Vec<Sequel>) -> Sequel {
    Box::new(|| sequels.into_iter().for_each(|sequel| sequel()))
}

struct CopyLane {
    shared: Arc<Shared>,
    router: Router,
    sighting: Option<Sighting>,
    newcomers: Arc<Newcomers>,
}

#[async_trait]
impl Rows for CopyLane {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        if self.newcomers.has(record) {
            return Ok(true);
        }
        let mut record = *record;
        record.origin.sighting = self.sighting;
        self.router.offer(&record)
    }

    async fn native_columns(&mut self, sample: &Record<'_>) -> Result<Option<Vec<usize>>> {
        self.router.native_columns(sample).await
    }

    async fn make_room(&mut self) -> Result<()> {
        self.router.make_room().await?;
        // A part that outlasts the sink's transaction would be aborted and retried for ever.
        match (
            self.router.uncommitted_for(),
            self.shared.capabilities.longest_transaction,
        ) {
            (Some(waited), Some(longest)) if waited >= longest => {
                self.router
                    .commit(Entries::default(), Box::new(|| ()))
                    .await
            }
            _ => Ok(()),
        }
    }
}
