//! Watches the tables, and tells the runtime what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use rowtide_model::source::{News, Remembered, Survey};
use rowtide_model::{Error, Finding, Result, TableName, lock};
use serde::Deserialize;

use crate::database::Session;
use crate::facts::Facts;
use crate::inspection::Inspection;
use crate::poller::Poller;
use crate::position::entry_of;
use crate::table::Polled;

/// A look at many tables takes a while, and we spend at most one part in this many on looking.
const LOOK_SHARE: u32 = 25;
/// A slow look may only have waited for a lock.
const LONGEST_PAUSE: std::time::Duration = std::time::Duration::from_secs(30);

pub struct Catalog<S> {
    pub session: S,
    server: String,
    /// As the runtime knows them, without those that were dropped.
    told: BTreeMap<TableName, Facts>,
    dropped: BTreeMap<TableName, Facts>,
    news: Vec<(TableName, News)>,
    alerts: Vec<Finding>,
    next_look: Instant,
}

impl<S: Session> Catalog<S> {
    pub async fn new(mut session: S, tables: &[Remembered]) -> Result<Self> {
        let (mut told, mut dropped) = (BTreeMap::new(), BTreeMap::new());
        for table in tables {
            let facts = Facts::deserialize(&table.facts).map_err(|cause| {
                Error::stop(format!(
                    "what is stored about {} cannot be read",
                    table.name
                ))
                .because(cause)
                .help("start over after `rowtide drop`")
            })?;
            let kept = if table.dropped {
                &mut dropped
            } else {
                &mut told
            };
            kept.insert(table.name.clone(), facts);
        }
        Ok(Self {
            server: session.location().await?,
            session,
            told,
            dropped,
            news: Vec::new(),
            alerts: Vec::new(),
            next_look: Instant::now(),
        })
    }

    pub async fn inspect(&mut self, poller: &Poller<S>) -> Result<Inspection<S>> {
        let (began, config) = (Instant::now(), &poller.config);
        let inspecting = Inspection::new(&mut self.session, config, poller.mode, &poller.demand);
        let inspection = config.in_time(inspecting).await;
        self.next_look = Instant::now() + (began.elapsed() * (LOOK_SHARE - 1)).min(LONGEST_PAUSE);
        inspection
    }

    pub async fn survey(&mut self, poller: &Poller<S>) -> Result<Survey> {
        if self.news.is_empty() && Instant::now() >= self.next_look {
            let inspection = self.inspect(poller).await?;
            self.absorb(inspection, poller)?;
            // An instance that was being replaced may have kept us from it so far.
            poller.announce(&mut self.session).await?;
        }
        Ok(Survey {
            news: std::mem::take(&mut self.news),
            alerts: self
                .alerts
                .iter()
                .cloned()
                .chain(poller.waiting.alert())
                .collect(),
        })
    }

    /// A new table that cannot be polled is only reported. For one that the sink follows, we stop.
    pub fn absorb(&mut self, inspection: Inspection<S>, poller: &Poller<S>) -> Result<()> {
        let is_followed = |(name, _): &(TableName, Finding)| self.told.contains_key(name);
        let (lost, new): (Vec<_>, Vec<_>) = inspection.unusable.into_iter().partition(is_followed);
        Finding::refuse_blockers(&Vec::from_iter(lost.into_iter().map(|(_, it)| it)))?;
        self.alerts = new.into_iter().map(|(_, finding)| finding).collect();

        let usable = inspection.usable.into_iter();
        let usable = BTreeMap::from_iter(usable.map(|it| (it.described.table.name.clone(), it)));
        let gone = Vec::from_iter(
            self.told
                .extract_if(.., |name, _| !usable.contains_key(name)),
        );
        let mut tables = lock(&poller.tables);
        for (name, facts) in &gone {
            tables.remove(name);
            lock(&poller.progress).remove(&entry_of(name));
            let news = match inspection.names.contains(name) {
                true => News::Left,
                false => {
                    self.dropped.insert(name.clone(), facts.clone());
                    News::Dropped
                }
            };
            self.news.push((name.clone(), news));
        }
        for (name, candidate) in usable {
            let mut facts = Facts::new(&candidate, &self.server);
            let (told, namesake) = (self.told.get(&name), self.dropped.remove(&name));
            if let Some(earlier) = told.or(namesake.as_ref()) {
                facts.inherit(earlier);
            } else if let Some((was, earlier)) = gone.iter().find(|(_, it)| facts.resembles(it)) {
                facts.inherit(earlier);
                facts.former_names.push(was.clone());
            }
            let table = Polled::new(candidate, &facts, &poller.config, &poller.demand.pipeline);
            let is_same = |known: &Arc<Polled<S>>| known.envelope.table() == table.envelope.table();
            if told == Some(&facts) && tables.get(&name).is_some_and(is_same) {
                continue;
            }
            let present = News::Present {
                envelope: table.envelope.clone(),
                facts: serde_json::json!(facts),
                stale: told.and_then(|told| facts.staleness(told)),
            };
            self.news.push((name.clone(), present));
            self.told.insert(name.clone(), facts);
            tables.insert(name, Arc::new(table));
        }
        Ok(())
    }
}
