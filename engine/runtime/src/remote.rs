//! A pipeline as another process reaches it: through what it stored, whether it runs or not.

use std::sync::Arc;
use std::time::Duration;

use rowtide_model::settings::Settings;
use rowtide_model::sink::{Request, Sink, Store};
use rowtide_model::source::{Hold, Resume, Source};
use rowtide_model::{Checkpoint, Error, Position, Result, TableFilter, TableName};
use serde::Serialize;

use crate::cutover::Retirement;
use crate::folder::Folder;
use crate::ledger::{Charter, Ledger};
use crate::spec::Spec;

pub struct Remote {
    name: String,
    source: Arc<dyn Source>,
    store: Arc<dyn Store>,
    /// The sink and the state folder, if the sink has no store.
    local: Option<(Arc<dyn Sink>, Arc<Folder>)>,
}

/// What a pipeline last committed.
#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    /// [`Spec::shaping`] of its last start.
    pub settings: Settings,
    pub tables: Vec<StoredTable>,
    pub retirement: Option<Retirement>,
    /// The number of the last request that it has turned into copies.
    pub last_request: u64,
    /// Whether it has yet to carry out a request to catch up.
    pub is_catching_up: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct StoredTable {
    pub name: TableName,
    /// The share of its copy that is done, while one is wanted.
    pub copied: Option<f64>,
}

/// How far a pipeline has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The oldest position that some table still needs.
    pub floor: Position,
    /// The latest position that some table has reached.
    pub furthest: Position,
    /// Whether a copy is wanted or under way.
    pub is_copying: bool,
}

impl Progress {
    /// `None` if the pipeline has never had a good start.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let ledger = Ledger::load(checkpoint)?;
        let is_copying = ledger.captured().any(|(_, table)| table.copy.is_some());
        Ok(ledger.has_started().then(|| Self {
            floor: ledger.floor(),
            furthest: ledger.furthest(),
            is_copying,
        }))
    }
}

impl Remote {
    pub fn new(spec: &Spec) -> Self {
        let (own, folder) = (spec.sink.store(), Arc::new(Folder::new(&spec.state_folder)));
        Self {
            name: spec.name.clone(),
            source: spec.source.clone(),
            local: own.is_none().then(|| (spec.sink.clone(), folder.clone())),
            store: (own.or_else(|| spec.vault.as_ref()?.store())).unwrap_or(folder),
        }
    }

    pub(crate) fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// What the pipeline last committed; empty if it is unknown.
    pub async fn checkpoint(&self) -> Result<Checkpoint> {
        let checkpoint = self.store.read(&self.name).await?;
        checkpoint.refuse_newer().map(|()| checkpoint)
    }

    /// `None` if the pipeline has never had a good start.
    pub async fn stored(&self) -> Result<Option<Stored>> {
        let checkpoint = self.checkpoint().await?;
        let Some(charter) = Charter::load(&checkpoint)? else {
            return Ok(None);
        };
        let ledger = Ledger::load(&checkpoint)?;
        let tables = ledger.captured().map(|(id, table)| {
            let share = |parts: u64| ledger.copied(id).len() as f64 / parts.max(1) as f64;
            let copied = table.copy.as_ref().map(|copy| {
                copy.layout
                    .as_ref()
                    .map_or(0.0, |layout| share(layout.parts))
            });
            StoredTable {
                name: table.name.clone(),
                copied,
            }
        });
        let stored = Stored {
            settings: charter.settings,
            tables: tables.collect(),
            retirement: Retirement::of(&checkpoint)?,
            last_request: ledger.last_request(),
            is_catching_up: ledger.is_catching_up(),
        };
        Ok(ledger.has_started().then_some(stored))
    }

    /// What the pipeline keeps on the source, or else where it stands there.
    pub async fn hold(&self) -> Result<Option<Hold>> {
        if !self.source.has_holds() {
            let checkpoint = self.checkpoint().await?;
            return self.source.standing(&self.name, &checkpoint).await;
        }
        let holds = self.source.holds().await?;
        match holds.into_iter().find(|hold| hold.pipeline == self.name) {
            None => (self.source.standing(&self.name, &Checkpoint::default())).await,
            found => Ok(found),
        }
    }

    /// Asks for `tables` to be copied again, or all with `None`. Returns the request's number.
    pub async fn request_recopy(
        &self,
        tables: Option<&TableFilter>,
        accept_schema: bool,
    ) -> Result<u64> {
        let Some(stored) = self.stored().await? else {
            return Err(Error::stop(format!(
                "pipeline `{}` has not run yet, so there is nothing to copy again",
                self.name
            ))
            .help("start it with `rowtide run`; if it was given a --name, give that here too"));
        };
        let mut names: Vec<_> = stored.tables.into_iter().map(|table| table.name).collect();
        if let Some(filter) = tables {
            if let Some(pattern) = filter.unmatched(&names).first() {
                return Err(Error::usage(format!(
                    "`{pattern}` matches no table of pipeline `{}`",
                    self.name
                ))
                .help("`rowtide status` lists its tables"));
            }
            names.retain(|name| filter.matches(name));
        }
        let request = Request::Recopy {
            tables: tables.map(|_| names),
            accept_schema,
        };
        self.request(&request).await
    }

    /// Leaves a request for a pipeline that has run, and returns its number.
    pub async fn request(&self, request: &Request) -> Result<u64> {
        self.store
            .request(&self.name, &serde_json::json!(request))
            .await
    }

    /// Whether a process runs the pipeline from our state folder.
    pub fn runs_here(&self) -> bool {
        (self.local.iter()).any(|(_, folder)| folder.is_taken(&self.name))
    }

    /// Lets the sink clear up. A damaged state is no obstacle, since dropping is the way out of it.
    pub async fn wind_up(&self) -> Result<()> {
        let Some((sink, _)) = &self.local else {
            return Ok(());
        };
        match self.checkpoint().await {
            Ok(stored) => sink.wind_up(&self.name, &stored).await,
            Err(error) => {
                tracing::warn!(
                    remedy = error.remedy(),
                    "cannot clear up after the last run: {}",
                    error.message()
                );
                Ok(())
            }
        }
    }

    /// Removes what the pipeline keeps on the source, and then its position. Names what it removed.
    pub async fn remove(&self) -> Result<Vec<String>> {
        let mut removed = self.source.release(&self.name).await?;
        if self.store.forget(&self.name).await? {
            removed.push("the stored position".to_owned());
        }
        Ok(removed)
    }
}

/// What a source must know to see its tables as the pipeline that has stored `checkpoint` does.
pub fn recall(checkpoint: &Checkpoint) -> Result<Resume<'_>> {
    Ok(Ledger::load(checkpoint)?.resume(checkpoint, false))
}

/// Whether the source holds on to its log for a pipeline that has ended, having `started` well or not.
pub async fn leaves_hold(spec: &Spec, started: bool) -> bool {
    // A start that failed early does not know whether an earlier run left a slot.
    let left_earlier = async {
        let hold = tokio::time::timeout(Duration::from_secs(1), Remote::new(spec).hold()).await;
        matches!(hold, Ok(Ok(Some(_))))
    };
    spec.keeps_log() && (started || left_earlier.await)
}
