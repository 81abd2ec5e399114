//! What any worker of a cluster answers and changes, for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rowtide_model::{Result, async_trait};

use super::board::Notices;
use super::configs::{self, Connectors, Stored};
use super::{Distributed, worker_id};
use crate::fault::{Answer, Fault};
use crate::loggers::Level;
use crate::runner::twin;
use crate::site::{Change, Decide, Site, View};
use crate::store::Target;
use crate::task::{FAILED, RESTARTING, State, TaskId, UNASSIGNED};
use crate::worker::refuse_shared_slot;

/// How long a reply waits for tasks to end. A dead worker's are given up after its session.
const REST: Duration = Duration::from_secs(20);
const PIPELINE_NAME: &str = "rowtide.name";

impl Distributed {
    fn view(&self, name: &str, stored: &Stored, notices: &Notices) -> View {
        let target = stored.entry.target;
        let owners = match target {
            Target::Stopped => &[],
            _ => notices.plan.owners(name),
        };
        let word = match target {
            Target::Running => UNASSIGNED,
            _ => target.as_str(),
        };
        let mut view = View {
            entry: stored.entry.clone(),
            state: State::new(word, None).at(worker_id(owners.first().unwrap_or(&self.me))),
            tasks: Vec::new(),
            pipelines: BTreeMap::new(),
        };
        for (number, owner) in owners.iter().enumerate() {
            let id = TaskId::new(name, number);
            let report = notices.reports.get(&id).filter(|it| it.worker == *owner);
            let is_current = report.is_some_and(|it| it.revision == stored.revision(number));
            let plain = |word| State::new(word, None).at(worker_id(owner));
            view.tasks.push(match report {
                None => plain(UNASSIGNED),
                Some(_) if !is_current && target == Target::Running => plain(RESTARTING),
                Some(report) => report.task.clone(),
            });
            if let Some(report) = report.filter(|_| number == 0) {
                view.state = match is_current && report.connector.word == FAILED {
                    true => report.connector.clone(),
                    false => plain(target.as_str()),
                };
            }
            if let Some(report) = report.filter(|_| is_current) {
                let own = self.runner.get(&id).filter(|_| *owner == self.me);
                let fresh = own.and_then(|it| it.pipeline()).map(|it| it.to_json());
                (view.pipelines).extend(fresh.or(report.pipeline.clone()).map(|it| (number, it)));
            }
        }
        view
    }

    /// Waits until no task of the connector has a pipeline, unless it is to run again by then.
    async fn rest(&self, name: &str) -> Result<()> {
        loop {
            let (connectors, notices) = self.look().await?;
            let is_resumed =
                (connectors.get(name)).is_some_and(|it| it.entry.target == Target::Running);
            let tasks = notices.reports.keys().filter(|it| it.connector == name);
            let mut reports = tasks.filter_map(|it| notices.live_report(it));
            if is_resumed || reports.all(|it| it.task.word == Target::Paused.as_str()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// On two workers, they would take the pipeline from each other for ever.
fn refuse_twin(name: &str, change: &Change, connectors: &Connectors) -> Result<()> {
    let Change::Put(entry) = change else {
        return Ok(());
    };
    let Some(pipeline) = entry.config.get(PIPELINE_NAME) else {
        return Ok(());
    };
    let mut others = connectors.iter().filter(|(other, _)| *other != name);
    let found = others.find(|(_, it)| it.entry.config.get(PIPELINE_NAME) == Some(pipeline));
    found.map_or(Ok(()), |(other, _)| Err(twin(other, pipeline)))
}

#[async_trait]
impl Site for Distributed {
    async fn views(&self, only: Option<&str>) -> Result<BTreeMap<String, View>> {
        let (connectors, notices) = self.look().await?;
        let wanted = connectors
            .iter()
            .filter(|(name, _)| only.is_none_or(|it| it == *name));
        let views = wanted.map(|(name, it)| (name.clone(), self.view(name, it, &notices)));
        Ok(views.collect())
    }

    async fn change(&self, name: &str, decide: Decide<'_>) -> Answer<bool> {
        let decide = |connectors: &Connectors| {
            let stored = connectors.get(name);
            let change = decide(stored.map(|it| it.entry.clone()))?;
            if let Change::Put(entry) = &change {
                let all = connectors.iter().map(|(other, it)| (other, &it.entry));
                refuse_shared_slot(name, entry, all).map_err(Fault::invalid_config)?;
            }
            refuse_twin(name, &change, connectors)?;
            Ok((
                configs::records(name, stored, &change),
                (change, stored.is_some()),
            ))
        };
        let (change, existed) = self.configs.write(decide).await?;
        self.news.notify_one();
        // The change is stored, whatever becomes of the rest.
        if let Change::Aim(Target::Paused | Target::Stopped) | Change::Delete = change {
            let _ = tokio::time::timeout(REST, self.rest(name)).await;
        }
        if let Change::Delete = change {
            let _ = self.statuses.reset_topics(name).await;
        }
        Ok(existed)
    }

    async fn topics(&self, name: &str) -> Result<BTreeSet<String>> {
        self.statuses.topics(name).await
    }

    async fn reset_topics(&self, name: &str) -> Result<()> {
        self.statuses.reset_topics(name).await
    }

    async fn spread_level(&self, logger: &str, level: Level) -> Answer<()> {
        let decide = |_: &Connectors| Ok((vec![configs::level_record(logger, level)], ()));
        self.configs.write(decide).await
    }
}
