//! Keeps this worker's tasks in line with the plan and the configs, and reports on them.
//!
//! A task that moves is started once its last worker has taken its report down, or has gone. That
//! spares sinks without transactions two writers at once. Safety does not rest on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rowtide_client_kafka::{Members, Membership};
use rowtide_model::{Error, Result, async_trait};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::board::{self, Notices, Report};
use super::configs::{Connectors, Revision, Stored};
use super::plan::Plan;
use super::statuses::state_records;
use super::{Distributed, MEMBER, worker_id};
use crate::Loggers;
use crate::positions::{Tenure, leave_offsets};
use crate::runner::Launch;
use crate::store::{Entry, Target};
use crate::task::{Run, State, TaskId, UNASSIGNED};

const TICK: Duration = Duration::from_millis(150);
/// How often reports that differ only in their pipeline's figures are renewed.
const FIGURES: Duration = Duration::from_secs(10);
/// The least time between two starts of a task that is fenced and still ours.
const AFTER_FENCING: Duration = Duration::from_secs(1);
/// How long a task's end waits for Kafka, to write what only informs others.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// What the cluster wants of one task.
#[derive(Clone, Copy, PartialEq)]
struct Duty {
    revision: Revision,
    /// How many its connector has.
    tasks: usize,
}

/// A task that the runner has, or is about to.
struct Held {
    /// `None` while it is given up.
    duty: Option<Duty>,
    since: Instant,
    /// Its last start or end.
    moving: JoinHandle<()>,
}

enum Wanted<'a> {
    Here(Duty, &'a Stored),
    /// The plan is yet to follow the config.
    Undecided,
    Elsewhere,
    Nowhere,
}

impl Distributed {
    fn wanted<'a>(&self, id: &TaskId, connectors: &'a Connectors, plan: &Plan) -> Wanted<'a> {
        let stored = connectors.get(&id.connector);
        let Some(stored) = stored.filter(|it| it.entry.target != Target::Stopped) else {
            return Wanted::Nowhere;
        };
        match plan.connectors.get(&id.connector) {
            Some(placed) if placed.owners.get(id.number) == Some(&self.me) => {
                let (revision, tasks) = (stored.revision(id.number), placed.owners.len());
                match placed.config_at == stored.config_at {
                    true => Wanted::Here(Duty { revision, tasks }, stored),
                    false => Wanted::Undecided,
                }
            }
            _ => Wanted::Elsewhere,
        }
    }

    /// Halts a task, and writes its last offsets for Java.
    async fn wind_down(&self, id: &TaskId) {
        self.runner.halt(id).await;
        let _ = timeout(LAST_WORDS, self.leave_offsets(id)).await;
    }

    async fn leave_offsets(&self, id: &TaskId) {
        let Some(Run::Live(pipeline, task)) = self.runner.get(id).map(|it| it.run) else {
            return;
        };
        let status = pipeline.status();
        // Before a good start, Java's own offsets may not have been accepted yet.
        if status.started
            && !status.error.is_some_and(|it| it.is_taken_over())
            && let Err(error) = leave_offsets(&self.runner.translator, id, &task).await
        {
            tracing::warn!(
                remedy = error.remedy(),
                "{id}: the offsets topic stays behind: {}",
                error.message()
            );
        }
    }
}

struct Commission {
    cluster: Arc<Distributed>,
    id: TaskId,
    duty: Duty,
}

#[async_trait]
impl Tenure for Commission {
    async fn confirm(&self) -> Result<()> {
        let (connectors, notices) = self.cluster.look().await?;
        match self.cluster.wanted(&self.id, &connectors, &notices.plan) {
            Wanted::Here(duty, _) if duty == self.duty => Ok(()),
            _ => Err(Error::taken_over(&self.id.connector)),
        }
    }
}

pub struct Steering {
    cluster: Arc<Distributed>,
    loggers: Arc<Loggers>,
    held: BTreeMap<TaskId, Held>,
    /// The workers of the last plan that was read.
    workers: Vec<String>,
    /// The offset of the last log level that was set. Those from before the start do not count.
    last_level: Option<i64>,
    figures_at: Instant,
}

impl Steering {
    pub fn new(cluster: Arc<Distributed>, loggers: Arc<Loggers>) -> Self {
        let last_level = cluster.configs.levels().into_keys().next_back();
        Self {
            cluster,
            loggers,
            held: BTreeMap::new(),
            workers: Vec::new(),
            last_level,
            figures_at: Instant::now(),
        }
    }

    /// Waits out every outage, and ends with what needs a person. Cancel-safe.
    pub async fn run(&mut self) -> Error {
        let mut has_warned = false;
        loop {
            match self.tick().await {
                Ok(()) => has_warned = false,
                Err(error) if !error.is_transient() => return error,
                Err(_) if has_warned => {}
                Err(error) => {
                    tracing::warn!(
                        remedy = error.remedy(),
                        "{}; no task moves until Kafka answers",
                        error.message()
                    );
                    has_warned = true;
                }
            }
            let _ = timeout(TICK, self.cluster.news.notified()).await;
        }
    }

    async fn tick(&mut self) -> Result<()> {
        let cluster = self.cluster.clone();
        let members = cluster.kafka.members(&cluster.settings.group).await;
        let (connectors, mut notices) = cluster.look().await?;
        if let Ok(Members::Consumers(clients)) = &members
            && self.plan(clients, &connectors, &notices).await?
        {
            notices = cluster.board.read().await?;
        }
        if self.workers != notices.plan.workers {
            self.workers.clone_from(&notices.plan.workers);
            let ids = Vec::from_iter(self.workers.iter().map(|it| worker_id(it)));
            tracing::info!("the cluster's workers are {}", ids.join(", "));
        }
        self.steer(&connectors, &notices);
        for (offset, (logger, level)) in cluster.configs.levels() {
            if Some(offset) > self.last_level {
                self.loggers.set(&logger, level);
                self.last_level = Some(offset);
            }
        }
        self.report(&connectors, &notices).await?;
        members.map(drop)
    }

    /// Writes a new plan, if one is needed and this is the group's first worker.
    async fn plan(
        &self,
        clients: &[String],
        connectors: &Connectors,
        notices: &Notices,
    ) -> Result<bool> {
        let (cluster, last) = (&self.cluster, &notices.plan);
        let workers = clients.iter().filter_map(|it| it.strip_prefix(MEMBER));
        let mut workers = Vec::from_iter(workers.map(str::to_owned));
        workers.sort();
        workers.dedup();
        if workers.first() != Some(&cluster.me) {
            return Ok(false);
        }
        let demand = |(name, stored): (&String, &Stored)| {
            let tasks = match last.connectors.get(name) {
                Some(placed) if placed.config_at == stored.config_at => placed.owners.len(),
                _ => cluster.runner.translator.count_tasks(&stored.entry.config),
            };
            (name.clone(), stored.config_at, tasks)
        };
        let wanted = connectors
            .iter()
            .filter(|(_, it)| it.entry.target != Target::Stopped);
        let plan = last.next(
            &cluster.settings.group,
            workers,
            wanted.map(demand).collect(),
        );
        if plan == *last {
            return Ok(false);
        }
        let is_left_over = |(id, report): &(&TaskId, &Report)| {
            plan.owner(id).is_none() && !plan.workers.contains(&report.worker)
        };
        let left_over = notices.reports.iter().filter(is_left_over);
        let mut records = Vec::from_iter(left_over.map(|(id, _)| board::report_record(id, None)));
        records.push(board::plan_record(&plan));
        cluster.board.topic.put(records).await.map(|()| true)
    }

    fn steer(&mut self, connectors: &Connectors, notices: &Notices) {
        let cluster = self.cluster.clone();
        (self.held).retain(|_, held| held.duty.is_some() || !held.moving.is_finished());
        let mut ids = Vec::from_iter(notices.plan.tasks_of(&cluster.me));
        ids.retain(|id| !self.held.contains_key(id));
        ids.extend(self.held.keys().cloned());
        for id in ids {
            let held = self.held.get(&id);
            if held.is_some_and(|it| !it.moving.is_finished()) {
                continue;
            }
            match (cluster.wanted(&id, connectors, &notices.plan), held) {
                (Wanted::Here(duty, stored), None) => {
                    if notices
                        .live_report(&id)
                        .is_none_or(|it| it.worker == cluster.me)
                    {
                        self.launch(id, duty, stored.entry.clone(), false);
                    }
                }
                (Wanted::Here(duty, stored), Some(held)) => {
                    let may_return = held.since.elapsed() >= AFTER_FENCING;
                    if held.duty != Some(duty) || (may_return && self.is_fenced(&id)) {
                        let restarts = held.duty.map(|it| it.revision.restarts);
                        let recopy = stored.restarts.recopy
                            && restarts.is_some_and(|it| it != duty.revision.restarts);
                        self.launch(id, duty, stored.entry.clone(), recopy);
                    }
                }
                (Wanted::Undecided, _) | (_, None) => {}
                (Wanted::Elsewhere, Some(_)) => self.release(id, false),
                (Wanted::Nowhere, Some(_)) => self.release(id, true),
            }
        }
    }

    fn is_fenced(&self, id: &TaskId) -> bool {
        let error = self.cluster.runner.get(id).and_then(|it| it.error());
        error.is_some_and(|it| it.is_taken_over())
    }

    fn launch(&mut self, id: TaskId, duty: Duty, entry: Entry, recopy: bool) {
        let (cluster, task) = (self.cluster.clone(), id.clone());
        let commission = Commission {
            cluster: cluster.clone(),
            id: id.clone(),
            duty,
        };
        let launch = Launch {
            tasks: duty.tasks,
            tenure: Some(Arc::new(commission)),
            recopy,
        };
        self.set_going(id, Some(duty), async move {
            cluster.wind_down(&task).await;
            cluster.runner.set(&task, entry);
            cluster.runner.relaunch(&task, launch).await;
        });
    }

    fn release(&mut self, id: TaskId, for_good: bool) {
        let (cluster, task) = (self.cluster.clone(), id.clone());
        self.set_going(id, None, async move {
            cluster.wind_down(&task).await;
            match for_good {
                true => cluster.runner.retire(&task).await,
                false => tracing::info!("{task} leaves this worker"),
            }
            cluster.runner.forget(&task);
        });
    }

    fn set_going(
        &mut self,
        id: TaskId,
        duty: Option<Duty>,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let (cluster, since) = (self.cluster.clone(), Instant::now());
        let moving = tokio::spawn(async move {
            work.await;
            cluster.news.notify_one();
        });
        self.held.insert(
            id,
            Held {
                duty,
                since,
                moving,
            },
        );
    }

    /// `None` while the task starts or ends.
    fn report_on(&self, id: &TaskId, held: &Held) -> Option<Report> {
        let (cluster, duty) = (&self.cluster, held.duty?);
        let is_settled = held.moving.is_finished() && !self.is_fenced(id);
        let task = cluster.runner.get(id).filter(|_| is_settled)?;
        let connector = task.connector_state().at(cluster.id());
        let report = Report {
            worker: cluster.me.clone(),
            revision: duty.revision,
            task: task
                .state()
                .map_or(connector.clone(), |it| it.at(cluster.id())),
            pipeline: task.pipeline().map(|it| it.to_json()),
            connector,
        };
        Some(report.shortened())
    }

    /// Compares with the board, and so also mends what a frozen worker has written over.
    async fn report(&mut self, connectors: &Connectors, notices: &Notices) -> Result<()> {
        let (cluster, mut reports, mut states) = (&self.cluster, Vec::new(), Vec::new());
        let with_figures = self.figures_at.elapsed() >= FIGURES;
        if with_figures {
            self.figures_at = Instant::now();
        }
        for (id, held) in &self.held {
            let (Some(new), old) = (self.report_on(id, held), notices.reports.get(id)) else {
                continue;
            };
            let phase = |it: &Report| it.pipeline.as_ref().map(|it| it["phase"].clone());
            let is_alike = |old: &Report| old.task == new.task && old.connector == new.connector;
            let is_near = |old: &Report| {
                (old.worker == new.worker && old.revision == new.revision)
                    && (phase(old) == phase(&new) && (!with_figures || *old == new))
            };
            if !old.is_some_and(is_alike) {
                states.extend(state_records(id, Some(&new.connector), Some(&new.task)));
            }
            if !old.is_some_and(|old| is_alike(old) && is_near(old)) {
                reports.push(board::report_record(id, Some(&new)));
            }
        }
        for (id, report) in &notices.reports {
            if report.worker == cluster.me && !self.held.contains_key(id) {
                let state = |word| State::new(word, None).at(cluster.id());
                let connector = connectors
                    .get(&id.connector)
                    .map(|it| match it.entry.target {
                        Target::Running => state(UNASSIGNED),
                        target => state(target.as_str()),
                    });
                let exists = !matches!(
                    cluster.wanted(id, connectors, &notices.plan),
                    Wanted::Nowhere
                );
                let task = notices
                    .plan
                    .owner(id)
                    .filter(|_| exists)
                    .map(|_| state(UNASSIGNED));
                states.extend(state_records(id, connector.as_ref(), task.as_ref()));
                reports.push(board::report_record(id, None));
            }
        }
        // In this order, the next owner's states come after ours.
        cluster.statuses.0.put(states).await?;
        cluster.board.topic.put(reports).await
    }

    /// Lets every task commit and end, and then leaves the group.
    pub async fn hand_over(mut self, membership: Membership) {
        let (cluster, held) = (self.cluster.clone(), std::mem::take(&mut self.held));
        cluster.runner.close();
        let halt = async |(id, held): (TaskId, Held)| {
            let _ = held.moving.await;
            cluster.runner.halt(&id).await;
            id
        };
        let ids = join_all(held.into_iter().map(halt)).await;
        let take_down = async {
            let (connectors, notices) = cluster.look().await?;
            self.report(&connectors, &notices).await
        };
        let _ = timeout(Duration::from_secs(1), take_down).await;
        membership.leave().await;

        let is_last = self.workers.iter().all(|it| *it == cluster.me);
        let finish = async |id: &TaskId| {
            cluster.wind_down(id).await;
            if is_last {
                cluster.runner.retire(id).await;
            }
        };
        join_all(ids.iter().map(finish)).await;
    }
}

/// Writes what only informs others, apart from the steering so as never to hold that up.
pub async fn chores(cluster: &Distributed) -> ! {
    let mut flushed = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let tasks = cluster.runner.all();
        let used = tasks.iter().flat_map(|(id, task)| {
            let topics = task.topics.take().into_iter();
            topics.map(|topic| (id.clone(), topic))
        });
        // After a failure, a topic is noted with its next record.
        let _ = cluster.statuses.note_topics(used.collect()).await;
        if flushed.elapsed() >= cluster.settings.flush_interval {
            for id in tasks.keys() {
                cluster.leave_offsets(id).await;
            }
            flushed = Instant::now();
        }
    }
}
