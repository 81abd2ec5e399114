//! Finds what a person must change before this worker can join, or a stored connector can run.
//! It creates nothing, and writes to no topic.

use futures_util::{StreamExt, stream};
use rowtide_client_kafka::{Compacted, Members, Patience, TopicSpec};
use rowtide_model::source::Demand;
use rowtide_model::{Error, Finding, Result, Severity};

use super::Distributed;
use super::configs::{Stored, fence};
use crate::positions::Positions;

/// How many connectors log in at once.
const PROBES: usize = 8;

/// An outage is no finding.
fn blocker(outcome: Result<()>) -> Result<Option<Finding>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(error) if error.is_transient() => Err(error),
        Err(error) => Ok(Some(finding(&error))),
    }
}

fn finding(error: &Error) -> Finding {
    Finding::of_error(error, "correct that setting")
}

impl Distributed {
    /// What keeps the worker from starting.
    pub async fn obstacles(&self) -> Result<Vec<Finding>> {
        let mut found = Vec::from_iter(blocker(self.refuse_java().await)?);
        for (topic, spec) in self.topics() {
            found.extend(blocker(self.inspect(topic, spec).await)?);
        }
        found.extend(blocker(self.refuse_other_group().await)?);
        // Under an id of its own, it fences no worker that runs.
        let id = format!("{}.check.{}", self.settings.own_name(), self.id());
        let fenced = fence(&self.kafka, &id, self.configs.topic.topic()).await;
        found.extend(blocker(fenced.map(drop))?);
        found.dedup();
        Ok(found)
    }

    async fn refuse_java(&self) -> Result<()> {
        let group = &self.settings.group;
        match self.kafka.members(group).await? {
            Members::Others(hosts) if !hosts.is_empty() => Err(Error::stop(format!(
                "group {group} still has Java workers, on {}",
                hosts.join(", ")
            ))
            .help(
                "stop them all; one that was killed stays in the group for its session.timeout.ms",
            )),
            _ => Ok(()),
        }
    }

    /// Each group would run every connector.
    async fn refuse_other_group(&self) -> Result<()> {
        let other = &self.board.read().await?.plan.group;
        if other.is_empty() || *other == self.settings.group {
            return Ok(());
        }
        match self.kafka.members(other).await? {
            Members::Consumers(clients) if !clients.is_empty() => Err(Error::stop(format!(
                "the workers of group {other} use topic {}",
                self.configs.topic.topic()
            ))
            .help("give this worker their group.id, or topics of its own")),
            _ => Ok(()),
        }
    }

    async fn inspect(&self, topic: &Compacted, spec: TopicSpec) -> Result<()> {
        let (name, partitions) = (topic.topic(), topic.partitions().await?);
        let is_ordered = [self.configs.topic.topic(), self.board.topic.topic()].contains(&name);
        if is_ordered && partitions > 1 {
            return Err(Error::stop(format!(
                "topic {name} has {partitions} partitions, and its records must be in one order"
            ))
            .help("use a topic with one partition"));
        }
        topic.rehearse(spec).await?;
        topic.refresh(Patience::None).await
    }

    /// What makes a stored connector fail. With `logs_in`, its source and sink are asked too.
    pub async fn failures(&self, logs_in: bool) -> Result<Vec<Finding>> {
        let connectors = self.configs.read().await?;
        let mut checks = Vec::new();
        for (name, stored) in connectors.iter() {
            checks.push(async move {
                let checked = self.check(name, stored, logs_in).await;
                let mut found = checked.unwrap_or_else(|error| vec![finding(&error)]);
                found.retain(|it| it.severity == Severity::Blocker);
                for finding in &mut found {
                    finding.problem = format!("connector `{name}`: {}", finding.problem);
                }
                found
            });
        }
        Ok(stream::iter(checks).buffered(PROBES).concat().await)
    }

    async fn check(&self, name: &str, stored: &Stored, logs_in: bool) -> Result<Vec<Finding>> {
        let translator = self.runner.translator.clone();
        let positions = Positions::of_connector(translator, name, &stored.entry.config)?;
        if !logs_in {
            return Ok(Vec::new());
        }
        let (task, spec) = (&positions.own, &positions.own.planned.spec);
        let demand = Demand {
            consent: false,
            ..spec.demand()
        };
        let checks = tokio::try_join!(
            spec.source.check(&demand),
            spec.sink.check(),
            positions.show()
        );
        let (of_source, of_sink, _) = checks.map_err(|error| task.retell(&error))?;
        let mut found = [of_source, of_sink].concat();
        found.retain(|it| !(it.fixable && spec.consent));
        let retold = |it: Finding| Finding {
            severity: it.severity,
            ..finding(&task.retell(&Error::stop(it.problem).help(it.remedy)))
        };
        Ok(found.into_iter().map(retold).collect())
    }
}
