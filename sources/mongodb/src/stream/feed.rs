//! Fetches batches of events in a task of its own, so that the server makes one while we send another.

use std::time::Duration;

use futures_util::StreamExt;
use mongodb::bson::{RawDocumentBuf, rawdoc};
use mongodb::raw_batch_cursor::RawBatch;
use rowtide_client_mongodb::from_driver;
use rowtide_model::{Error, Result, TableName};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::deployment::{Deployment, token_after};
use crate::watch::{Scope, Start};

/// The most events in a batch. The server also ends one at 16 MB.
pub(super) const BATCH: u32 = 4000;

/// What the server does for an update's document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fill {
    /// It gives the post-image if there is one, and we look up the rest, many at a time.
    IfKept,
    Required,
    LookedUp,
}

pub(super) struct Feed {
    batches: mpsc::Receiver<Result<RawBatch>>,
    /// Dropping it ends the task, which closes the cursor.
    _task: JoinSet<()>,
}

impl Feed {
    /// `names` need a filter if the scope may have others.
    pub fn open(
        deployment: &Deployment,
        (names, needs_filter): (&[TableName], bool),
        fill: Fill,
        start: Start,
    ) -> Self {
        let (scope, config) = (Scope::of(names, deployment), &deployment.config);
        let options = rawdoc! {
            "fullDocument": match fill {
                Fill::IfKept => "whenAvailable",
                Fill::Required => "required",
                Fill::LookedUp => "updateLookup",
            },
            "fullDocumentBeforeChange": config.pre_images.as_str(),
        };
        let stages = (scope.only(names).filter(|_| needs_filter).into_iter())
            .chain(config.pipeline.for_changes());
        let request = Request {
            deployment: deployment.clone(),
            stages: stages.collect(),
            scope,
            options,
        };
        let ((sender, batches), mut task) = (mpsc::channel(1), JoinSet::new());
        task.spawn(async move {
            if let Err(error) = request.fetch(start, &sender).await {
                drop(sender.send(Err(error)).await);
            }
        });
        Self {
            batches,
            _task: task,
        }
    }

    /// `None` if there is none within `patience`, as while the server passes others' writes.
    pub async fn next(&mut self, patience: Duration) -> Result<Option<RawBatch>> {
        match tokio::time::timeout(patience, self.batches.recv()).await {
            Ok(Some(batch)) => batch.map(Some),
            Ok(None) => Err(Error::transient("the change stream has ended")),
            Err(_) => Ok(None),
        }
    }
}

struct Request {
    deployment: Deployment,
    scope: Scope,
    options: RawDocumentBuf,
    stages: Vec<RawDocumentBuf>,
}

impl Request {
    /// The server ends a stream whose collection or database is dropped or renamed. Another may
    /// take the name, so we go on behind that event.
    async fn fetch(&self, mut start: Start, sender: &mpsc::Sender<Result<RawBatch>>) -> Result<()> {
        loop {
            let (options, stages) = (self.options.clone(), self.stages.clone());
            let command = self.scope.command(start, options, stages, BATCH);
            let opening = self
                .deployment
                .cursor(self.scope.database(), command, BATCH);
            let (mut cursor, mut last) = (opening.await?, RawDocumentBuf::new());
            // Room comes first, so that at most two batches are in memory.
            while let Ok(room) = sender.reserve().await
                && let Some(batch) = cursor.next().await
            {
                let batch = batch.map_err(from_driver)?;
                last = token_after(&batch)?.to_owned();
                room.send(Ok(batch));
            }
            if sender.is_closed() {
                return Ok(());
            }
            start = Start::After(last);
        }
    }
}
