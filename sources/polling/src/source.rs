//! The source before a pipeline runs. It keeps nothing in the database.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rowtide_model::source::{Demand, Hold, Identity, Opened, POLLING, Resume, Source};
use rowtide_model::{
    Checkpoint, Entries, Error, ErrorKind, FORMAT, Finding, Position, Result, Severity,
    async_trait, lock,
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::config::{Config, Initial, Mode};
use crate::database::Session;
use crate::inspection::Inspection;
use crate::log::PollingLog;
use crate::poller::Poller;
use crate::position::{self, entry_of};
use crate::sessions::Sessions;
use crate::time::SECOND;
use crate::{chosen, snapshot, waiting};

const ORIGIN: &str = "source.polling";

/// Marks a checkpoint as one of polling.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Origin {
    format: u32,
    /// By the database's clock, in microseconds since 1970.
    first_start: i64,
}

pub struct PollingSource<S: Session> {
    sessions: Arc<Sessions<S>>,
    config: Arc<Config>,
}

impl<S: Session> PollingSource<S> {
    pub fn shared(address: S::Address, config: Config) -> Arc<dyn Source> {
        let config = Arc::new(config);
        Arc::new(Self {
            sessions: Arc::new(Sessions::new(address, config.clone())),
            config,
        })
    }

    /// Only `run` and `check` need it.
    fn mode(&self) -> Result<Mode> {
        let no_log = || {
            Error::usage("SQLite has no log of changes to read, and no `mode` is set").help(POLLING)
        };
        self.config.mode.ok_or_else(no_log)
    }

    async fn origin(&self, session: &mut S, resume: &Resume<'_>) -> Result<Origin> {
        match resume.checkpoint.get::<Origin>(ORIGIN)? {
            Some(origin) => Ok(origin),
            // Going on would leave its slot to fill the source's disk.
            None if resume.position.is_some() => Err(Error::stop("this pipeline has read the log, and cannot go on by polling")
                .help("run `rowtide drop` without `mode`, then start again with --set existing.rows=replace")),
            None => Ok(Origin {
                format: FORMAT,
                first_start: session.now().await?,
            }),
        }
    }

    async fn poller(
        &self,
        session: &mut S,
        demand: &Demand,
        resume: &Resume<'_>,
        origin: Origin,
    ) -> Result<Poller<S>> {
        let since = match self.config.initial {
            Some(Initial::Micros(micros)) => Some(micros),
            // A later row may be dated to the start of this second.
            Some(Initial::FirstStart) => Some(origin.first_start / SECOND * SECOND),
            None => None,
        };
        let since = match since {
            Some(utc) => Some([utc, session.wall_clock([utc; 3]).await?[0]]),
            None => None,
        };
        let stored = resume.checkpoint.under(position::PREFIX)?.into_iter();
        let stored =
            stored.map(|(rest, progress)| (format!("{}{rest}", position::PREFIX), progress));
        Ok(Poller {
            sessions: self.sessions.clone(),
            config: self.config.clone(),
            mode: self.mode()?,
            demand: demand.clone(),
            since,
            tables: Mutex::default(),
            progress: Mutex::new(HashMap::from_iter(stored)),
            ceilings: Mutex::default(),
            sighted: Mutex::default(),
            read_at: Mutex::default(),
            clocks: Mutex::default(),
            drawn: Mutex::new(resume.furthest.log),
            wanted: watch::Sender::default(),
            waiting: Default::default(),
        })
    }
}

#[async_trait]
impl<S: Session> Source for PollingSource<S> {
    async fn identify(&self) -> Result<Identity> {
        let mut session = self.sessions.take().await?;
        let identity = self.config.in_time(session.identity()).await?;
        self.sessions.keep(session, identity)
    }

    async fn location(&self) -> Result<String> {
        let mut session = self.sessions.take().await?;
        let location = self.config.in_time(session.location()).await?;
        self.sessions.keep(session, location)
    }

    fn has_holds(&self) -> bool {
        false
    }

    /// A quick check leaves the tables to `open`, which knows whether this is the first start.
    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let (mode, config) = (self.mode()?, &self.config);
        let (mut session, mut findings) = (self.sessions.take().await?, Vec::new());
        if config.zone.is_some() {
            let zone = config.in_time(session.wall_clock([SECOND; 3])).await;
            findings.extend(crate::database::unless_outage(zone)?.err().map(|error| {
                Finding::blocker(
                    format!("db.timezone cannot be used: {}", error.message()),
                    "give a zone that the database knows, such as Europe/Berlin",
                )
            }));
        }
        if demand.streams && mode != Mode::Bulk {
            findings.extend(waiting::activity(&mut session, config).await?.err());
        }
        if demand.thorough {
            let inspection = Inspection::new(&mut session, config, mode, demand).await?;
            findings.extend(inspection.findings(config, demand));
        }
        self.sessions.keep(session, findings)
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(Vec::new())
    }

    async fn standing(&self, pipeline: &str, checkpoint: &Checkpoint) -> Result<Option<Hold>> {
        if checkpoint.0.is_empty() {
            return Ok(None);
        }
        let mut session = self.sessions.take().await?;
        let hold = Hold {
            pipeline: pipeline.to_owned(),
            description: "nothing in the database, which it polls".to_owned(),
            running: self.config.in_time(session.is_announced(pipeline)).await?,
            position: None,
            behind_bytes: None,
            held_bytes: 0,
            room_bytes: None,
            lost: false,
        };
        self.sessions.keep(session, Some(hold))
    }

    async fn release(&self, _pipeline: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let (mut session, mut entries) = (self.sessions.take().await?, Entries::default());
        let opening = async {
            let origin = self.origin(&mut session, &resume).await?;
            entries.set(ORIGIN, &origin);
            let poller = self.poller(&mut session, demand, &resume, origin).await?;
            poller.announce(&mut session).await?;
            Ok((
                Arc::new(poller),
                Catalog::new(session, &resume.tables).await?,
            ))
        };
        let (poller, mut catalog) = self.config.in_time(opening).await?;
        let inspection = catalog.inspect(&poller).await?;
        if resume.position.is_none() {
            let findings = inspection.findings(&self.config, demand);
            let is_misspelt = !demand.tables.unmatched(&inspection.names).is_empty();
            Finding::refuse_blockers(&findings).map_err(|error| match is_misspelt {
                true => error.with_kind(ErrorKind::Usage),
                false => error,
            })?;
            let advice = findings.iter().filter(|it| it.severity == Severity::Advice);
            advice.for_each(|finding| tracing::warn!("{finding}"));
        }
        catalog.absorb(inspection, &poller)?;

        let followed = resume.tables.iter().filter(|table| !table.dropped);
        let followed = HashSet::<_>::from_iter(followed.map(|table| entry_of(&table.name)));
        let outdated =
            Vec::from_iter(lock(&poller.progress).extract_if(|key, _| !followed.contains(key)));
        outdated
            .into_iter()
            .for_each(|(key, _)| entries.remove(key));
        if !demand.copies {
            let mut new = Vec::from_iter(lock(&poller.tables).values().cloned());
            new.retain(|table| !followed.contains(&entry_of(&table.described.table.name)));
            for (name, start) in snapshot::starts(&poller, &mut catalog.session, &new).await? {
                entries.merge(poller.record(&name, &start));
            }
        }
        let adopting = chosen::adopt(&poller, &mut catalog.session, resume.checkpoint);
        entries.merge(self.config.in_time(adopting).await?);
        let catalog = tokio::sync::Mutex::new(catalog);
        Ok(Opened {
            log: Arc::new(PollingLog { poller, catalog }),
            anew: resume.position.is_none().then(Position::default),
            entries,
        })
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Origin>("1/pipeline-topic", "/source.polling/value");
}
