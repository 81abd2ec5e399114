//! Whether a stored position still means something on this deployment.
//!
//! Any deployment takes any time as a place to start, and complains only if its oplog has rolled
//! over since. So we look for signs that it is another one, or one restored from a backup.

use futures_util::StreamExt;
use mongodb::bson::{RawDocumentBuf, cstr};
use rowtide_client_mongodb::{code, code_of, from_driver};
use rowtide_model::{Checkpoint, Entries, Error, Position, Result, TableName};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::deployment::Deployment;
use crate::listing::Listing;
use crate::position::ClusterTime;
use crate::watch::{Scope, Start};

const ORIGIN: &str = "source.origin";
const PROGRESS: &str = "source.progress";
/// Of these entries, the collections' facts, and the layouts of copies.
const FORMAT: u32 = 1;
/// The server refuses a lost position before it looks for events, which may take long.
const PROBE_MS: i32 = 2000;

/// The deployment that the position is from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    format: u32,
    members: Vec<String>,
    /// A collection that the user may watch.
    witness: Option<TableName>,
}

impl Origin {
    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let format = checkpoint.0.get(ORIGIN).map(|it| it["format"].as_u64());
        if format.flatten() > Some(FORMAT.into()) {
            return Err(
                Error::stop("the position was stored by a newer release of Rowtide")
                    .help("run that release, or start over after `rowtide drop`"),
            );
        }
        checkpoint.get(ORIGIN)
    }

    pub fn entries(deployment: &Deployment, witness: Option<TableName>) -> Entries {
        let origin = Self {
            format: FORMAT,
            members: deployment.hello.hosts.clone(),
            witness,
        };
        let mut entries = Entries::default();
        entries.set(ORIGIN, &origin);
        entries
    }

    /// Members are replaced, and so are collections, but hardly all of both between two runs.
    pub fn is_another(
        &self,
        deployment: &Deployment,
        catalog: &Catalog,
        listing: &Listing,
    ) -> bool {
        let hosts = &deployment.hello.hosts;
        let mut present = catalog.known.values().filter(|it| it.is_present).peekable();
        present.peek().is_some()
            && !present.any(|known| listing.values().any(|it| it.uuid == known.facts.uuid))
            && !self.members.iter().any(|member| hosts.contains(member))
    }

    /// Asks the server whether its oplog reaches back to `position`.
    pub async fn is_lost(&self, deployment: &Deployment, position: Position) -> Result<bool> {
        let scope = Scope::of(self.witness.as_slice(), deployment);
        let start = Start::At(ClusterTime::before(position));
        let mut command = scope.command(start, RawDocumentBuf::new(), [], 1);
        command.append(cstr!("maxTimeMS"), PROBE_MS);
        let probing = async {
            let mut cursor = deployment.cursor(scope.database(), command, 1).await?;
            // A router asks its shards for events only from the second batch on.
            for _ in 0..2 * usize::from(deployment.hello.is_sharded()) {
                let batch = cursor.next().await;
                batch.transpose().map_err(from_driver)?;
            }
            Result::Ok(())
        };
        match probing.await.map_err(|error| (code_of(&error), error)) {
            Err((Some(code::CHANGE_STREAM_HISTORY_LOST), _)) => Ok(true),
            Ok(()) | Err((Some(code::TIME_LIMIT | code::TOO_LARGE), _)) => Ok(false),
            Err((_, error)) => Err(error),
        }
    }
}

/// The entry that tells `rowtide status` where the stream is, to the second.
pub(crate) fn progress(position: Position) -> Entries {
    let mut entries = Entries::default();
    entries.set(PROGRESS, &position);
    entries
}

pub(crate) fn stored_progress(checkpoint: &Checkpoint) -> Result<Option<Position>> {
    checkpoint.get(PROGRESS)
}

pub(crate) fn gap(why: impl Into<String>) -> Error {
    Error::stop(why).help(
        "`rowtide recopy SOURCE SINK` copies every collection again, and the stream goes on from there",
    )
}

pub(crate) fn rolled_over(position: Position) -> Error {
    gap(format!(
        "the oplog no longer reaches back to the position, {}, so changes are missing",
        ClusterTime::before(position)
    ))
}
