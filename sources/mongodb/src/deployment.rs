//! The replica set or sharded cluster, and the simple questions that it is asked.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::Client;
use mongodb::bson::{Document, RawDocument, RawDocumentBuf, Timestamp, doc, rawdoc};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use rowtide_client_mongodb::bson::Elements;
use rowtide_client_mongodb::{Address, Hello, from_driver};
use rowtide_model::source::Margins;
use rowtide_model::{Error, Name, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Config;
use crate::position::ClusterTime;

#[derive(Clone)]
pub(crate) struct Deployment {
    pub client: Client,
    pub config: Arc<Config>,
    hides_oplog: Arc<AtomicBool>,
    /// `None` if all are captured.
    pub database: Option<Name>,
    /// The database here that the pipeline's own sink writes to.
    pub output: Option<String>,
    pub hello: Hello,
}

impl Deployment {
    pub async fn connect(
        address: &Address,
        config: Arc<Config>,
        application: &str,
    ) -> Result<Self> {
        let mut deployment = Self {
            client: address.client(application).await?,
            config,
            database: address.database().map(Name::from),
            output: None,
            hello: Hello::default(),
            hides_oplog: Arc::default(),
        };
        deployment.hello = deployment.greet().await?;
        Ok(deployment)
    }

    async fn greet(&self) -> Result<Hello> {
        let admin = self.client.database("admin");
        read(self.in_time(admin.run_command(doc! {"hello": 1})).await?)
    }

    /// The time of the primary's last write. A server without an oplog has none, and gives 0.
    pub async fn now(&self) -> Result<ClusterTime> {
        let time = self.greet().await?.operation_time;
        Ok(time.map(Into::into).unwrap_or_default())
    }

    /// The hosts of a replica set. A router names none, and the cluster's id stands in for them.
    pub async fn members(&self) -> Result<Vec<String>> {
        if !self.hello.is_sharded() {
            return Ok(self.hello.hosts.clone());
        }
        let versions = self
            .ask::<Document>("config", rawdoc! {"find": "version"})
            .await?;
        let ids = versions.iter().filter_map(|it| it.get("clusterId"));
        Ok(ids.map(ToString::to_string).collect())
    }

    /// The time of the oplog's first entry, if the user may read that.
    pub async fn oldest(&self) -> Result<Option<ClusterTime>> {
        #[derive(Deserialize)]
        struct Entry {
            ts: Timestamp,
        }
        if self.hello.set_name.is_none() {
            return Ok(None);
        }
        let first = rawdoc! {"find": "oplog.rs", "projection": {"ts": 1}, "limit": 1};
        match self.ask::<Entry>("local", first).await {
            // Atlas refuses with a code of its own.
            Err(error) if !error.is_transient() => Ok(None),
            entries => Ok(entries?.first().map(|entry| entry.ts.into())),
        }
    }

    /// The oplog is limited by its size, so this is how far it reaches back just now.
    pub async fn margins(&self) -> Result<Margins> {
        // The server logs each refusal.
        if self.hides_oplog.load(Relaxed) {
            return Ok(Margins::default());
        }
        let (oldest, now) = (self.oldest().await?, self.now().await?);
        self.hides_oplog.store(oldest.is_none(), Relaxed);
        let seconds = oldest.map(|oldest| now.seconds().saturating_sub(oldest.seconds()));
        Ok(Margins {
            retention: seconds.map(|it| Duration::from_secs(it.into())),
            ..Margins::default()
        })
    }

    /// The results of a command that the primary answers quickly, and with few.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        db: &str,
        command: RawDocumentBuf,
    ) -> Result<Vec<T>> {
        let db = self.client.database(db);
        let asking = async {
            db.run_raw_cursor_command(command)
                .await?
                .try_collect()
                .await
        };
        let results: Vec<Document> = self.in_time(asking).await?;
        results.into_iter().map(read).collect()
    }

    /// Starts a read of documents or changes, on a server of the URL's read preference. It may take
    /// any time. A server that has gone silent is noticed by the survey's questions.
    pub async fn cursor(
        &self,
        db: &str,
        command: RawDocumentBuf,
        batch: u32,
    ) -> Result<RawBatchCursor> {
        let db = self.client.database(db);
        let is_stream = command.get_array("pipeline").is_ok_and(|stages| {
            (stages.get_document(0)).is_ok_and(|first| first.get_document("$changeStream").is_ok())
        });
        let mut options = mongodb::options::RunCursorCommandOptions::default();
        options.selection_criteria = self.client.selection_criteria().cloned();
        options.batch_size = Some(batch);
        options.max_time = is_stream.then_some(self.config.await_time);
        let reading = db.run_raw_cursor_command(command).with_options(options);
        reading.batch().await.map_err(from_driver)
    }

    pub async fn in_time<T>(
        &self,
        work: impl IntoFuture<Output = mongodb::error::Result<T>>,
    ) -> Result<T> {
        let limit = self.config.timeout;
        match tokio::time::timeout(limit, work).await {
            Ok(outcome) => outcome.map_err(from_driver),
            Err(_) => Err(
                Error::transient(format!("MongoDB has not answered in {limit:?}"))
                    .help("if it is only busy, raise database.timeout.ms"),
            ),
        }
    }
}

fn read<T: DeserializeOwned>(reply: Document) -> Result<T> {
    mongodb::bson::deserialize_from_document(reply).map_err(unreadable)
}

/// The cause is left out, as it may quote a document.
pub(crate) fn unreadable<E>(_: E) -> Error {
    Error::stop("MongoDB has sent a reply that cannot be read")
}

/// The bytes of each document in a batch.
pub(crate) fn documents(batch: &RawBatch) -> Result<impl Iterator<Item = Result<&[u8]>>> {
    let array = batch.doc_slices().map_err(from_driver)?;
    Ok(Elements::of(array.as_bytes())?.map(|item| Ok(item?.bytes)))
}

/// What a batch says of its cursor.
pub(crate) fn cursor_of(batch: &RawBatch) -> Result<&RawDocument> {
    (batch.as_raw_document().get_document("cursor")).map_err(unreadable)
}

/// How far a change stream has looked, which moves on even while none of our collections changes.
pub(crate) fn token_after(batch: &RawBatch) -> Result<&RawDocument> {
    (cursor_of(batch)?.get_document("postBatchResumeToken")).map_err(unreadable)
}
