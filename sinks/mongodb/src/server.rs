//! Commands to the primary. One that changes something succeeds only once a majority has the change.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use mongodb::Client;
use mongodb::bson::{Document, RawDocumentBuf, Utf8Lossy, cstr, rawdoc};
use rowtide_client_mongodb::bson::Elements;
use rowtide_client_mongodb::{Address, Hello, code, code_of, from_driver, is_outage, shortage};
use rowtide_model::{Error, Result};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::collection::Place;
use crate::refusal::Refusal;

/// These say that the deployment has too few members for a majority, ever.
const UNSATISFIABLE: [i32; 2] = [79, 100];

#[derive(Clone)]
pub(crate) struct Server {
    pub client: Client,
    timeout: Duration,
}

/// The reply to a change.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reply {
    /// How many documents it has matched or made.
    pub n: i64,
    pub upserted: Vec<IgnoredAny>,
    pub write_errors: Vec<Refusal>,
    write_concern_error: Option<Refusal>,
}

impl Server {
    pub async fn new(address: &Address, application: &str, timeout: Duration) -> Result<Self> {
        let client = address.client(application).await?;
        Ok(Self { client, timeout })
    }

    pub async fn ask<T: DeserializeOwned>(&self, db: &str, command: RawDocumentBuf) -> Result<T> {
        self.in_time(self.run(db, command)).await
    }

    pub async fn hello(&self) -> Result<Hello> {
        self.ask("admin", rawdoc! {"hello": 1}).await
    }

    /// The results of a command that has few.
    pub async fn list(&self, db: &str, command: RawDocumentBuf) -> Result<Vec<Document>> {
        let db = self.client.database(db);
        let asking = async {
            db.run_raw_cursor_command(command)
                .await?
                .try_collect()
                .await
        };
        self.in_time(async { asking.await.map_err(explained) })
            .await
    }

    /// The bytes of each document that `command` finds; `None` if they come to more than `most`.
    pub async fn find(
        &self,
        db: &str,
        command: RawDocumentBuf,
        most: usize,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let (db, mut found, mut bytes) = (self.client.database(db), Vec::new(), 0);
        let finding = async {
            let opening = db.run_raw_cursor_command(command).batch();
            let mut cursor = opening.await.map_err(explained)?;
            while let Some(batch) = cursor.next().await {
                let batch = batch.map_err(explained)?;
                let documents = batch.doc_slices().map_err(explained)?.as_bytes();
                bytes += documents.len();
                if bytes > most {
                    return Ok(None);
                }
                for document in Elements::of(documents)? {
                    found.push(document?.bytes.to_vec());
                }
            }
            Ok(Some(found))
        };
        self.in_time(finding).await
    }

    /// The reply has only those of the single writes' errors that are no outage.
    pub async fn change(&self, db: &str, command: RawDocumentBuf) -> Result<Reply> {
        self.in_time(self.change_slowly(db, command)).await
    }

    /// For what takes as long as the collection is large.
    pub async fn change_slowly(&self, db: &str, mut command: RawDocumentBuf) -> Result<Reply> {
        let patience = (self.timeout / 2).as_millis().min(i32::MAX as u128) as i32;
        command.append(
            cstr!("writeConcern"),
            rawdoc! {"w": "majority", "wtimeout": patience},
        );
        let reply: Reply = self.run(db, command).await?;
        if let Some(Refusal { code, errmsg, .. }) = &reply.write_concern_error {
            let problem =
                format!("a majority of MongoDB's members has not confirmed a write: {errmsg}");
            let error = match UNSATISFIABLE.contains(code) {
                true => Error::stop(problem),
                false => Error::transient(problem),
            };
            return Err(error.help("bring the replica set's other members back"));
        }
        match reply.write_errors.iter().find(|it| is_outage(it.code)) {
            Some(outage) => Err(Error::transient(format!(
                "MongoDB has broken off a write, with error {}",
                outage.code
            ))),
            None => Ok(reply),
        }
    }

    /// By default a build would wait for every member, also for one that is down.
    pub async fn create_index(&self, place: &Place, index: RawDocumentBuf) -> Result<Reply> {
        let mut command = rawdoc! {"createIndexes": &*place.name, "indexes": [index]};
        // A lone server refuses the option.
        if self.hello().await?.has_oplog() {
            command.append(cstr!("commitQuorum"), "majority");
        }
        self.change_slowly(&place.db, command).await
    }

    async fn run<T: DeserializeOwned>(&self, db: &str, command: RawDocumentBuf) -> Result<T> {
        let db = self.client.database(db);
        let reply = db.run_raw_command(command).as_raw().await;
        // A refusal may quote a string of any bytes.
        let read = mongodb::bson::deserialize_from_slice(reply.map_err(explained)?.as_bytes());
        read.map(|Utf8Lossy(reply)| reply)
            .map_err(|_| Error::stop("MongoDB has sent a reply that cannot be read"))
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.timeout;
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
            Err(
                Error::transient(format!("MongoDB has not answered in {limit:?}"))
                    .help("if it is only busy, raise database.timeout.ms"),
            )
        })
    }
}

impl Reply {
    /// For a change that the server has no reason to refuse, and that holds no value of a row.
    pub fn whole(self) -> Result<Self> {
        match self.write_errors.first() {
            Some(it) if let Some(shortage) = shortage(it.code) => Err(shortage),
            Some(it) => Err(Error::stop("MongoDB refuses").because(&it.errmsg)),
            None => Ok(self),
        }
    }
}

/// A document that we have put together.
pub(crate) fn raw(document: Vec<u8>) -> RawDocumentBuf {
    RawDocumentBuf::from_bytes(document).expect("it has its length, and ends in 0")
}

pub(crate) fn explained(error: mongodb::error::Error) -> Error {
    let error = from_driver(error);
    match code_of(&error) {
        Some(code::UNAUTHORIZED) => error.help(crate::check::GRANT),
        _ => error,
    }
}

/// Takes it for success if the server has refused with one of `codes`.
pub(crate) fn forgiving<T: Default>(codes: &[i32], outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if code_of(&error).is_some_and(|it| codes.contains(&it)) => Ok(T::default()),
        outcome => outcome,
    }
}
