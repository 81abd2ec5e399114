//! The source before a pipeline runs: checking, and finding where to start.

use std::sync::{Arc, OnceLock};

use mongodb::bson::{Document, rawdoc};
use rowtide_client_mongodb::{Address, Location};
use rowtide_model::settings::Reader;
use rowtide_model::source::{Demand, Hold, Identity, Opened, Resume, Source, same_database};
use rowtide_model::transform::Transform;
use rowtide_model::{Checkpoint, Entries, Error, ErrorKind, Finding, Result, async_trait};
use tokio::sync::OnceCell;

use crate::capture::Capture;
use crate::catalog::Catalog;
use crate::deployment::Deployment;
use crate::document_only::DocumentOnly;
use crate::events::{self, Events};
use crate::infer::Inference;
use crate::listing::{OWN_DATABASES, list};
use crate::position::ClusterTime;
use crate::resume::{self, Origin, find_gap};
use crate::{Config, check};

pub struct MongodbSource {
    address: Address,
    config: Arc<Config>,
    inference: Option<Inference>,
    events: Option<Arc<Events>>,
    /// For questions. A running pipeline has connections of its own, under its name.
    deployment: OnceCell<Deployment>,
    /// As [`Deployment::output`].
    output: OnceLock<String>,
}

impl MongodbSource {
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let config = Config::read(reader);
        if config.await_time.is_zero() {
            reader.refuse("poll.await.time.ms", "it must be at least 1");
        }
        let (mut address, events) = (Address::parse(url)?, Events::read(reader));
        if let Some(events) = &events {
            address = address.with_database(events.database());
        }
        if let Some(own) = address.database().filter(|it| OWN_DATABASES.contains(it)) {
            return Err(Error::usage(format!("the database `{own}` has no change streams")).help(
                "end the URL in the database to capture, or in / for all; ?authSource= names the user's",
            ));
        }
        Ok(Self {
            address,
            config: Arc::new(config),
            inference: Inference::read(reader),
            events: events.map(Arc::new),
            deployment: OnceCell::new(),
            output: OnceLock::new(),
        })
    }

    async fn deployment(&self) -> Result<&Deployment> {
        let connect = || Deployment::connect(&self.address, self.config.clone(), "rowtide");
        self.deployment.get_or_try_init(connect).await
    }
}

/// What the server calls a running pipeline's connections. It takes 128 bytes.
fn application(pipeline: &str) -> String {
    format!("rowtide {}", &pipeline[..pipeline.floor_char_boundary(120)])
}

#[async_trait]
impl Source for MongodbSource {
    /// An ordinary user can read nothing that is one deployment's alone. So this goes by names, and
    /// a start makes sure that the stored position is this one's.
    async fn identify(&self) -> Result<Identity> {
        let hello = &self.deployment().await?.hello;
        let (database, set) = (self.address.database(), hello.set_name.as_deref());
        let place = set.map_or(String::new(), |set| format!(" replica set {set}"));
        Ok(Identity {
            id: format!("{} on MongoDB{place}", database.unwrap_or("every database")),
            label: database.or(set).unwrap_or("mongodb").to_owned(),
        })
    }

    async fn keep_away_from(&self, location: &str) -> Result<()> {
        let Some(sink) = Location::from_text(location) else {
            return Ok(());
        };
        let own = Location::find(&self.deployment().await?.client, self.address.database()).await?;
        match sink.database.clone() {
            _ if !sink.is_beside(&own) => {}
            Some(output) if own.database.is_none() => drop(self.output.set(output)),
            Some(_) if sink.database != own.database => {}
            _ => return Err(same_database()),
        }
        Ok(())
    }

    fn has_holds(&self) -> bool {
        false
    }

    fn last_transform(&self) -> Option<Arc<dyn Transform>> {
        (self.config.document_only).then(|| Arc::new(DocumentOnly) as _)
    }

    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let deployment = self.deployment().await?;
        match &self.events {
            Some(events) => events.check(deployment).await,
            None => check::check(deployment, demand).await,
        }
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(Vec::new())
    }

    async fn standing(&self, pipeline: &str, checkpoint: &Checkpoint) -> Result<Option<Hold>> {
        if checkpoint.0.is_empty() {
            return Ok(None);
        }
        let deployment = self.deployment().await?;
        // Any user may see their own connections.
        let own = rawdoc! {
            "aggregate": 1,
            "pipeline": [
                {"$currentOp": {"idleConnections": true, "localOps": true}},
                {"$match": {"appName": application(pipeline)}},
                {"$project": {"appName": 1}},
            ],
            "cursor": {},
        };
        let running = !deployment.ask::<Document>("admin", own).await?.is_empty();
        let stored = Origin::load(checkpoint)?.zip(resume::stored_progress(checkpoint)?);
        let (mut position, mut lost) = (None, false);
        if let Some((origin, stored)) = stored {
            let (time, now) = (ClusterTime::before(stored), deployment.now().await?);
            let behind = now.seconds().saturating_sub(time.seconds());
            position = Some(format!("{time}, {behind} s before the server's last write"));
            lost = !running && origin.is_lost(deployment, stored).await?;
        }
        Ok(Some(Hold {
            pipeline: pipeline.to_owned(),
            description: "nothing on the server".to_owned(),
            running,
            position,
            behind_bytes: None,
            held_bytes: 0,
            room_bytes: None,
            lost,
        }))
    }

    async fn release(&self, _pipeline: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let name = application(&demand.pipeline);
        let mut deployment = Deployment::connect(&self.address, self.config.clone(), &name).await?;
        deployment.output = self.output.get().cloned();
        if let Some(wanted) = &self.events {
            return events::open(wanted.clone(), deployment, demand, resume).await;
        }
        let (listing, now) = (list(&deployment).await?, deployment.now().await?);
        let catalog = Catalog::recall(&resume.tables, demand)?;
        let is_new = match resume.position {
            None => {
                let findings = check::of_collections(&deployment, &listing, demand);
                Finding::refuse_blockers(&findings).map_err(|it| it.with_kind(ErrorKind::Usage))?;
                if listing.is_empty() {
                    tracing::warn!("there is no collection yet; is the database's name right?");
                }
                true
            }
            Some(_) if !demand.streams => false,
            Some(floor) => {
                let gap = find_gap(&deployment, (&catalog, &listing, now), &resume, floor).await?;
                resume::starts_anew(gap, &resume)?
            }
        };

        let (anew, mut entries) = (is_new.then(|| now.passed()), Entries::default());
        if demand.streams {
            let witness = check::captured(&listing, demand).into_iter().next();
            entries.merge(Origin::entries(deployment.members().await?, witness));
            entries.merge(anew.map(resume::beginning).unwrap_or_default());
        }
        let capture = Capture::new(deployment, demand.clone(), catalog, (listing, now));
        let opened = Opened {
            log: Arc::new(capture),
            anew,
            entries,
        };
        match &self.inference {
            Some(inference) => inference.wrap(opened, demand, resume.checkpoint).await,
            None => Ok(opened),
        }
    }
}
