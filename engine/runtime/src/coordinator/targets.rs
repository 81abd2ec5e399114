//! Has the sink create and alter what the captured tables need.
//!
//! The source tells how its tables are now, while the stream may be hours behind. So a sink that
//! mirrors changes in two steps. `prepare` lets in the rows of then and of now. `finish` comes when
//! every table has passed the look at the source, and may add what only today's rows satisfy.

use std::collections::{HashMap, HashSet};

use rowtide_model::sink::{ExistingRows, Stage, Target};
use rowtide_model::transform::Purpose;
use rowtide_model::{Envelope, Error, Event, Position, Result, TableName, lock};

use super::Coordinator;
use crate::chain::Chain;
use crate::ledger::CopyOrder;
use crate::monitor::Phase;
use crate::shared::Shared;
use crate::watcher;

impl Coordinator {
    /// Refuses targets that are not one table's alone, unless a router has merged them.
    pub(super) fn targets(&self) -> Result<Vec<Target>> {
        let (transforms, has_tables) = (&self.shared.transforms, self.shared.capabilities.tables);
        let router = (transforms.iter()).position(|it| {
            !has_tables && matches!(it.purpose(), Purpose::Routes | Purpose::Publishes)
        });
        let mut unrouted = router.map(|place| Chain::new(&transforms[..place]));
        let mut chain = Chain::new(transforms);
        let (mut owners, mut targets) = (HashMap::<String, &TableName>::new(), Vec::new());
        let mut envelopes: Vec<_> = self.envelopes.iter().collect();
        envelopes.sort_by_key(|(name, _)| *name);
        if let Some(signals) = &self.config().signals
            && !envelopes.iter().any(|it| it.0.to_string() == *signals)
        {
            tracing::warn!("no signal is heard, since no captured table is called `{signals}`");
        }
        for (name, envelope) in envelopes {
            let outcome = chain.outcome(envelope)?;
            let Some((topic, shape)) = outcome.filter(|(topic, _)| !topic.is_empty()) else {
                continue;
            };
            // `destination` renames both alike.
            let own = &envelope.table().topic;
            let is_taken =
                |aside: &String| *aside == topic || (aside == own && topic.contains(own));
            if let Some((key, _)) = self.shared.aside_topics.iter().find(|it| is_taken(&it.1)) {
                return Err(Error::stop(format!(
                    "{name} would share `{topic}` with records that are not its rows"
                ))
                .help(format!("give those another topic with --set {key}=TOPIC")));
            }
            let claimed = match &mut unrouted {
                Some(unrouted) => unrouted.outcome(envelope)?.map(|(topic, _)| topic),
                None => Some(topic.clone()),
            };
            if let Some(topic) = claimed
                && let Some(other) = owners.insert(topic.clone(), name)
            {
                return Err(Error::stop(format!("{other} and {name} would both be written to `{topic}`"))
                    .help("give `destination` a template that tells them apart, or leave one out with --tables"));
            }
            targets.push(self.shared.target(topic, shape));
        }
        Ok(targets)
    }

    pub async fn prepare_targets(&mut self) -> Result<()> {
        let targets = self.targets()?;
        let Shared { lease, monitor, .. } = &*self.shared;
        let occupied = monitor.lag_during(lease.prepare(&targets)).await?;
        self.unfinished = None;
        if occupied.is_empty() && !lease.is_finished(&targets).await? {
            let seen_by = match self.config().streams() {
                true => self.log.end().await?,
                false => Position::default(),
            };
            self.unfinished = Some(seen_by.max(lock(&self.shared.ledger).furthest()));
        }
        match self.config().existing_rows {
            _ if occupied.is_empty() => {}
            ExistingRows::Merge => {}
            ExistingRows::Replace => {
                let topics: HashSet<_> = occupied.iter().collect();
                let theirs = targets.iter().filter(|it| topics.contains(&it.topic));
                let theirs: HashSet<_> = (theirs.filter_map(|it| it.shape.table.as_ref()))
                    .map(|table| &table.name)
                    .collect();
                let is_theirs = |name: &TableName| theirs.contains(name);
                lock(&self.shared.ledger).replace_where(is_theirs, CopyOrder::default());
            }
            ExistingRows::Stop => return Err(ExistingRows::refusal(&occupied)),
        }
        Ok(())
    }

    /// Tells a sink that mirrors about the tables that `truncate` is about to reach.
    pub(super) async fn empty_targets(
        &mut self,
        tables: &[&Envelope],
        truncate: &Event<'_>,
    ) -> Result<()> {
        if !self.shared.capabilities.mirrors || tables.is_empty() {
            return Ok(());
        }
        // The orders must be durable before any row goes.
        self.lane.settle().await?;
        let (mut chain, mut targets) = (Chain::new(&self.shared.transforms), Vec::new());
        for envelope in tables {
            let outcome = chain.outcome_of(envelope, truncate)?;
            targets.extend(outcome.map(|(topic, shape)| Target {
                stage: Stage::Emptying,
                ..self.shared.target(topic, shape)
            }));
        }
        self.shared.lease.prepare(&targets).await.map(drop)
    }

    pub(super) async fn finish_targets(&mut self) -> Result<()> {
        let Shared { lease, monitor, .. } = &*self.shared;
        monitor.enter(Phase::Indexing);
        monitor.lag_during(lease.finish(&self.targets()?)).await?;
        self.unfinished = None;
        watcher::pass_counters(&*self.log, &self.shared, None).await
    }
}
