//! Whether a stored position still means something on this deployment.
//!
//! Any deployment takes any time as a place to start, and complains only if its oplog has rolled
//! over since. So we look for signs that it is another one, or one restored from a backup.

use std::time::Duration;

use futures_util::StreamExt;
use mongodb::bson::{RawDocumentBuf, cstr, rawdoc};
use rowtide_client_mongodb::token::position_of;
use rowtide_client_mongodb::{code, code_of, from_driver};
use rowtide_model::source::Resume;
use rowtide_model::{Checkpoint, Entries, Error, FORMAT, Position, Result, TableName};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::change::Change;
use crate::deployment::{Deployment, documents, token_after, unreadable};
use crate::listing::Listing;
use crate::position::ClusterTime;
use crate::watch::{Request, Scope, Start};

const ORIGIN: &str = "source.origin";
const LANDMARK: &str = "source.landmark";
const PROGRESS: &str = "source.progress";
/// The server refuses a lost position before it looks for events, which may take long.
const PROBE: Duration = Duration::from_secs(2);

/// The deployment that the position is from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    format: u32,
    /// As [`Deployment::members`] gave them.
    members: Vec<String>,
    /// A collection that the user may watch.
    witness: Option<TableName>,
}

impl Origin {
    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.get(ORIGIN)
    }

    pub fn entries(members: Vec<String>, witness: Option<TableName>) -> Entries {
        let origin = Self {
            format: FORMAT,
            members,
            witness,
        };
        let mut entries = Entries::default();
        entries.set(ORIGIN, &origin);
        entries
    }

    /// Members are replaced, and so are collections, but hardly all of both between two runs.
    fn is_another(&self, members: &[String], catalog: &Catalog, listing: &Listing) -> bool {
        let mut present = catalog.known.values().filter(|it| it.is_present).peekable();
        present.peek().is_some()
            && !present.any(|known| listing.values().any(|it| it.uuid == known.facts.uuid))
            && !self.members.iter().any(|member| members.contains(member))
    }

    /// Asks the server whether its oplog reaches back to `position`.
    pub async fn is_lost(&self, deployment: &Deployment, position: Position) -> Result<bool> {
        let found = probe(
            deployment,
            self.witness.as_slice(),
            ClusterTime::before(position),
            PROBE,
        );
        Ok(found.await? == Found::RolledOver)
    }
}

/// A change that was sent. An oplog that reaches back to its time must have it.
#[derive(Serialize, Deserialize)]
struct Landmark {
    collection: TableName,
    time: ClusterTime,
}

impl Landmark {
    async fn is_missing(&self, deployment: &Deployment) -> Result<bool> {
        let found = probe(
            deployment,
            std::slice::from_ref(&self.collection),
            self.time,
            deployment.config.timeout,
        )
        .await?;
        // One that is there comes at once. One that is not takes a search of the rest of the oplog.
        if found == Found::NotInTime {
            return Err(Error::transient(
                "MongoDB has not found the last change that was sent in time",
            )
            .help(
                "it is busy, or was restored from a backup; raise database.timeout.ms to find out",
            ));
        }
        Ok(matches!(found, Found::First(time) if time != Some(self.time)))
    }
}

#[derive(PartialEq)]
enum Found {
    RolledOver,
    /// The time of the first event, if there is one.
    First(Option<ClusterTime>),
    NotInTime,
    Unknown,
}

/// What a stream of `names` begins with at `time`.
async fn probe(
    deployment: &Deployment,
    names: &[TableName],
    time: ClusterTime,
    limit: Duration,
) -> Result<Found> {
    let only_token = [rawdoc! {"$project": {"_id": 1}}];
    let request = Request::new(
        Scope::of(names, deployment),
        RawDocumentBuf::new(),
        only_token,
    );
    let mut command = request.command(Start::At(time), 1);
    command.append(
        cstr!("maxTimeMS"),
        i32::try_from(limit.as_millis()).unwrap_or(i32::MAX),
    );
    let probing = async {
        let mut cursor = deployment.cursor(request.database(), command, 1).await?;
        let mut next = async || cursor.next().await.transpose().map_err(from_driver);
        let batch = next().await?.ok_or_else(|| unreadable(()))?;
        // A router's first batch is empty, and the second need not wait for its shards' events.
        if deployment.hello.is_sharded() {
            return next().await.map(|_| Found::Unknown);
        }
        if let Some(event) = documents(&batch)?.next() {
            let first = position_of(Change::read(event?)?.token)?;
            return Ok(Found::First(Some(ClusterTime::of(first))));
        }
        // A secondary may not have come that far.
        Ok(
            match ClusterTime::of(position_of(token_after(&batch)?.as_bytes())?) > time {
                true => Found::First(None),
                false => Found::Unknown,
            },
        )
    };
    probing.await.or_else(|error| match code_of(&error) {
        Some(code::CHANGE_STREAM_HISTORY_LOST) => Ok(Found::RolledOver),
        Some(code::TIME_LIMIT) => Ok(Found::NotInTime),
        // The collection may have been left out since, and the right to read it taken away.
        Some(code::UNAUTHORIZED) => Ok(Found::Unknown),
        _ => Err(error),
    })
}

/// Why the stream cannot go on from `floor`, if we can tell before it tries.
pub(crate) async fn find_gap(
    deployment: &Deployment,
    (catalog, listing, now): (&Catalog, &Listing, ClusterTime),
    resume: &Resume<'_>,
    floor: Position,
) -> Result<Option<Error>> {
    let Some(origin) = Origin::load(resume.checkpoint)? else {
        let why = "the pipeline has only copied, so it has no position in the oplog";
        return Ok(Some(gap(why)));
    };
    let landmark = resume.checkpoint.get::<Landmark>(LANDMARK)?;
    let sign = if let Some(landmark) = landmark
        && landmark.is_missing(deployment).await?
    {
        "its oplog lacks a change that was sent"
    } else if origin.is_another(&deployment.members().await?, catalog, listing) {
        "no member and no collection is the same"
    // A router's clock may lag behind that of another, which the last run has used.
    } else if now.passed() < resume.furthest && !deployment.hello.is_sharded() {
        "its last write is older than the stored position"
    } else {
        let is_lost = match deployment.oldest().await? {
            Some(oldest) => oldest > ClusterTime::before(floor),
            None => resume.accept_gap && origin.is_lost(deployment, floor).await?,
        };
        return Ok(is_lost.then(|| rolled_over(floor)));
    };
    let error = Error::stop("this is another deployment than in the last run, or it was restored");
    Ok(Some(error.because(sign).help(
        "choose another --name; or if it is to replace what the sink holds, `rowtide recopy SOURCE SINK`",
    )))
}

/// Whether the stream starts anew, because of a gap that the user accepts.
pub(crate) fn starts_anew(gap: Option<Error>, resume: &Resume<'_>) -> Result<bool> {
    match gap {
        None => Ok(false),
        Some(gap) if resume.accept_gap => {
            tracing::warn!(
                "{}; starting anew, with a copy of every collection",
                gap.message()
            );
            Ok(true)
        }
        Some(gap) => Err(gap),
    }
}

/// The entries of a stream that starts anew.
pub(crate) fn beginning(position: Position) -> Entries {
    let mut entries = progress(position);
    entries.remove(LANDMARK);
    entries
}

pub(crate) fn landmark(collection: &TableName, time: ClusterTime) -> Entries {
    let (mut entries, collection) = (Entries::default(), collection.clone());
    entries.set(LANDMARK, &Landmark { collection, time });
    entries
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

fn gap(why: impl Into<String>) -> Error {
    Error::stop(why).help(
        "`rowtide verify SOURCE SINK --repair` rewrites the documents that differ in a database or an index, and `rowtide recopy SOURCE SINK` copies every collection again; the stream goes on from there",
    )
}

pub(crate) fn rolled_over(position: Position) -> Error {
    gap(format!(
        "the oplog no longer reaches back to the position, {}, so changes are missing",
        ClusterTime::before(position)
    ))
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Origin>("1/mongodb-checkpoint", "/source.origin");
    assert_opens::<Position>("1/mongodb-checkpoint", "/source.progress");
    assert_opens::<crate::catalog::Facts>("1/mongodb-checkpoint", "/table.1/facts");
    assert_opens::<Landmark>("1/rare-entries", "/mongodb/source.landmark");
}
