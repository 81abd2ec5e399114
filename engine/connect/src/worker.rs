//! What the REST API can do to connectors, wherever they run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use rowtide_classes::Offset;
use rowtide_model::settings::Settings;
use rowtide_model::{Error, Result, TableFilter};
use rowtide_runtime::{Phase, Remote};

use crate::fault::{Answer, Fault};
use crate::positions::Positions;
use crate::runner::Runner;
use crate::site::{Change, Decide, Site, View};
use crate::store::{Entry, Target};
use crate::submission::{Patch, Submission};
use crate::{plugins, secrets};

/// How long a validation waits for the two systems to answer.
const PROBE: Duration = Duration::from_secs(15);

pub struct Worker {
    pub(crate) runner: Arc<Runner>,
    pub(crate) site: Arc<dyn Site>,
}

fn found<T>(name: &str, connector: Option<T>) -> Answer<T> {
    connector.ok_or_else(|| Fault::not_found(format!("Connector {name} not found")))
}

pub(crate) fn refuse_shared_slot<'a>(
    name: &str,
    entry: &'a Entry,
    mut all: impl Iterator<Item = (&'a String, &'a Entry)>,
) -> Result<()> {
    let slot = |it: &'a Entry| rowtide_classes::slot_of(plugins::class_of(&it.config)?, &it.config);
    let twin =
        slot(entry).and_then(|own| all.find(|(other, it)| *other != name && slot(it) == Some(own)));
    twin.map_or(Ok(()), |(other, _)| {
        Err(Error::usage(format!(
            "setting `slot.name`: connector `{other}` has that slot"
        ))
        .help("give each connector a slot of its own"))
    })
}

impl Worker {
    pub(crate) fn new(runner: Arc<Runner>, site: Arc<dyn Site>) -> Self {
        Self { runner, site }
    }

    pub(crate) async fn all(&self) -> Result<BTreeMap<String, View>> {
        self.site.views(None).await
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<View>> {
        Ok(self.site.views(Some(name)).await?.remove(name))
    }

    pub(crate) async fn get(&self, name: &str) -> Answer<View> {
        found(name, self.find(name).await?)
    }

    async fn change(&self, name: &str, decide: Decide<'_>) -> Answer<bool> {
        let _turn = self.runner.turn(name).await;
        self.site.change(name, decide).await
    }

    pub(crate) async fn create(&self, Submission { name, entry }: Submission) -> Answer<View> {
        let decide = |stored| match stored {
            Some(_) => {
                let taken = format!("Connector {name} already exists");
                Err(Fault::new(StatusCode::CONFLICT, taken))
            }
            None => self.replacement(None, entry.clone()),
        };
        self.change(&name, &decide).await?;
        self.get(&name).await
    }

    /// Also says whether it is new.
    pub(crate) async fn put(&self, Submission { name, entry }: Submission) -> Answer<(View, bool)> {
        let decide = |stored| self.replacement(stored, entry.clone());
        let existed = self.change(&name, &decide).await?;
        Ok((self.get(&name).await?, !existed))
    }

    pub(crate) async fn patch(&self, name: &str, patch: Patch) -> Answer<View> {
        let decide = |stored| {
            let stored: Entry = found(name, stored)?;
            // Through the hidden form, so that a new host is not sent the old password.
            let mut config = secrets::hide(&stored.config);
            for (key, value) in patch.clone() {
                match value {
                    Some(text) => config.insert(key, text),
                    None => config.remove(&key),
                };
            }
            self.replacement(Some(stored), Submission::named(name, config)?.entry)
        };
        self.change(name, &decide).await?;
        self.get(name).await
    }

    /// A config that is refused leaves the connector as it was.
    fn replacement(&self, stored: Option<Entry>, given: Entry) -> Answer<Change> {
        let target = stored.as_ref().map_or(given.target, |it| it.target);
        let stored = stored.map(|it| it.config).unwrap_or_default();
        let config = secrets::restore(given.config, &stored).map_err(Fault::invalid_config)?;
        (self.runner.translator.check(&config)).map_err(Fault::invalid_config)?;
        Ok(Change::Put(Entry { config, target }))
    }

    pub(crate) async fn aim(&self, name: &str, target: Target) -> Answer<()> {
        let decide = |stored: Option<Entry>| match found(name, stored)?.target == target {
            true => Ok(Change::Nothing),
            false => Ok(Change::Aim(target)),
        };
        self.change(name, &decide).await.map(drop)
    }

    /// With no `tasks`, all of them.
    pub(crate) async fn restart(&self, name: &str, tasks: &[usize], recopy: bool) -> Answer<()> {
        let decide = |stored| {
            let tasks = tasks.to_vec();
            found(name, stored).map(|_| Change::Restart { tasks, recopy })
        };
        self.change(name, &decide).await.map(drop)
    }

    /// Stores the request with the position, so a connector that does not run carries it out later.
    pub(crate) async fn recopy(
        &self,
        name: &str,
        tables: Option<&TableFilter>,
        accept_schema: bool,
    ) -> Answer<()> {
        let view = self.get(name).await?;
        let mut outcome = Err(Fault::bad_request(format!(
            "Connector {name} has not read any table, so there is nothing to copy again"
        )));
        let tasks = self.positions(name, &view.entry)?.tasks().await?;
        // The request would be lost if the tables were dealt anew before they run.
        if tasks.len() > 1 && view.entry.target != Target::Running {
            return Err(Fault::bad_request(format!(
                "Connector {name} has several tasks, so resume it first"
            )));
        }
        for task in tasks {
            let (spec, remote) = (&task.planned.spec, Remote::new(&task.planned.spec));
            if spec.source.has_tables() && remote.stored().await?.is_some() {
                // Each task has only some of the tables.
                outcome = match remote.request_recopy(tables, accept_schema).await {
                    Ok(_) => Ok(()),
                    Err(error) if error.is_transient() => return Err(error.into()),
                    Err(error) => outcome.map_err(|_| error.into()),
                };
            }
        }
        outcome?;
        let mut ended = view.pipelines;
        let ends = [Phase::Failed, Phase::Stopped].map(Phase::as_str);
        ended.retain(|_, pipeline| ends.iter().any(|end| pipeline["phase"] == *end));
        match ended.is_empty() {
            true => Ok(()),
            false => (self.restart(name, &Vec::from_iter(ended.into_keys()), false)).await,
        }
    }

    /// Its position stays, so a connector of the same name goes on from there.
    pub(crate) async fn delete(&self, name: &str) -> Answer<()> {
        let decide = |stored| found(name, stored).map(|_| Change::Delete);
        self.change(name, &decide).await?;
        tracing::info!("connector `{name}` is deleted; if it has a position, that is kept");
        Ok(())
    }

    /// Checks the settings, and that source and sink answer under them.
    pub(crate) async fn validate(&self, config: Settings) -> Result<()> {
        let name = config.get("name").cloned().unwrap_or_default();
        let stored = self.find(&name).await?.map(|it| it.entry.config);
        let config = secrets::restore(config, &stored.unwrap_or_default())?;
        let translation = self.runner.translator.translate(&config)?;
        let spec = &translation.planned.spec;
        let probe = async { tokio::try_join!(spec.source.identify(), spec.sink.identify()) };
        let silent = |_| Error::transient(format!("source or sink has not answered in {PROBE:?}"));
        let outcome = tokio::time::timeout(PROBE, probe).await.map_err(silent)?;
        (outcome.map(drop)).map_err(|error| translation.retell(&error))
    }

    pub(crate) async fn offsets(&self, name: &str) -> Answer<Vec<Offset>> {
        let entry = self.get(name).await?.entry;
        Ok(self.positions(name, &entry)?.show().await?)
    }

    /// `None` resets them all.
    pub(crate) async fn alter_offsets(&self, name: &str, offsets: Option<&[Offset]>) -> Answer<()> {
        let _turn = self.runner.turn(name).await;
        let entry = self.get(name).await?.entry;
        if entry.target != Target::Stopped {
            return Err(Fault::bad_request(format!(
                "offsets change only in the STOPPED state; first PUT /connectors/{name}/stop"
            )));
        }
        let positions = self.positions(name, &entry)?;
        self.runner.refuse_twin(name, &positions.own)?;
        match offsets {
            Some(offsets) => Ok(positions.alter(offsets).await?),
            None => Ok(positions.reset().await?),
        }
    }

    fn positions(&self, name: &str, entry: &Entry) -> Result<Positions> {
        Positions::of_connector(self.runner.translator.clone(), name, &entry.config)
    }
}
