//! Copies collections as they were at one cluster time.
//!
//! A read at that time has every change up to it and none after, on any member, and waits until a
//! majority has them. So an election cannot take back what was copied.
//!
//! The server keeps old versions for five minutes by default. A read that comes later is refused,
//! and its part is then outdated: the runtime streams up to a new snapshot, and goes on under that.
//! What was sent of the part stays valid, since the stream keeps it right. So the part goes on after
//! its last document, and a copy ends however long it takes.

mod gaps;
pub(crate) mod split;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use mongodb::bson::{Bson, DateTime, RawArrayBuf, RawDocumentBuf, Timestamp, rawdoc};
use mongodb::raw_batch_cursor::RawBatch;
use rowtide_client_mongodb::{bson, code, code_of, from_driver, from_sink, row};
use rowtide_model::source::{Layout, Part, PartReader, Plan, Rows, Snapshot, View};
use rowtide_model::{
    Arena, Context, Envelope, Error, Event, Op, Result, TableName, Value, async_trait, lock, now_ms,
};
use tokio::task::JoinSet;

use crate::capture::Capture;
use crate::catalog::details;
use crate::change::{Change, id_of, key_text};
use crate::deployment::{Deployment, documents};
use crate::pipeline::{Pipeline, lacks};
use crate::position::ClusterTime;

/// How many collections are measured and sampled at once.
pub(crate) const SPLITS: usize = 4;
/// A batch of more bytes, which takes large documents, is never in memory beside the next.
const LARGE_BATCH: usize = 2 << 20;
/// The wire version of MongoDB 8.0. Earlier ones have no snapshots of a capped collection.
const CAPPED_SNAPSHOTS: i32 = 25;
/// The refusals that a newer snapshot gets past.
const OUTDATED: [i32; 5] = [
    code::SNAPSHOT_TOO_OLD,
    code::SNAPSHOT_UNAVAILABLE,
    code::QUERY_PLAN_KILLED,
    code::STALE_CHUNK_HISTORY,
    code::MIGRATION_CONFLICT,
];

/// For each part that was cut short, a document with the last `_id` that was sent.
///
/// It lasts for one attempt, whose lanes commit what they have sent before the next snapshot.
pub(crate) type Bookmarks = Arc<Mutex<HashMap<(TableName, u64), Vec<u8>>>>;

pub(crate) async fn take(
    capture: &Capture,
    tables: &[(TableName, Option<Layout>)],
) -> Result<Snapshot> {
    let deployment = &capture.deployment;
    let plan = async |name: TableName, earlier: Option<Layout>| -> Result<_> {
        let known = lock(&capture.catalog).known.get(&name).cloned();
        let Some(known) = known.filter(|known| known.is_present) else {
            return Ok(None);
        };
        let layout = match earlier {
            Some(layout) => layout,
            None => {
                lock(&capture.bookmarks).retain(|(marked, _), _| *marked != name);
                let layout = split::split(deployment, &name, 1).await;
                layout.during(|| format!("cannot copy {name}"))?
            }
        };
        let envelope = known.envelope;
        Ok(Some(Plan { envelope, layout }))
    };
    let plans = stream::iter(tables.to_vec()).map(|(name, earlier)| plan(name, earlier));
    let plans = plans.buffered(SPLITS).try_collect().await?;
    let reader = Reader::now(deployment, &capture.bookmarks, capture.demand.streams).await?;
    Ok(reader.snapshot(plans, Arc::new(reader.clone())))
}

/// A part of a collection.
pub(crate) struct Range<'a> {
    pub name: &'a TableName,
    pub layout: &'a Layout,
    pub part: u64,
}

/// What a copy makes of a collection's documents.
pub(crate) trait Form: Sync {
    /// `when` is the copy's cluster time and wall time.
    fn stages(&self, name: &TableName, when: (Bson, Bson)) -> Vec<RawDocumentBuf>;

    /// The row for one of the stages' results, and a document with the stored `_id` if that is known.
    fn row<'d: 'b, 'b>(
        &self,
        result: &'d [u8],
        buffer: &'b mut Vec<u8>,
    ) -> Result<([Value<'b>; 2], Option<&'d [u8]>)>;
}

/// Each document is a row of its collection's table.
impl Form for Pipeline {
    fn stages(&self, name: &TableName, when: (Bson, Bson)) -> Vec<RawDocumentBuf> {
        self.for_copy(&name.db, &name.table, when).collect()
    }

    #[inline]
    fn row<'d: 'b, 'b>(
        &self,
        result: &'d [u8],
        buffer: &'b mut Vec<u8>,
    ) -> Result<([Value<'b>; 2], Option<&'d [u8]>)> {
        let (document, id, place) = if self.is_empty() {
            (result, id_of(result)?, result)
        } else {
            let change = Change::read(result)?;
            let document = change.document.ok_or_else(|| lacks("fullDocument"))?;
            // A stage may rewrite the key, but not the event's own `_id`.
            (document, change.id()?.0, change.token)
        };
        let row = row::values(key_text(id, buffer)?, Some(document));
        Ok((row, Some(place)))
    }
}

#[derive(Clone)]
pub(crate) struct Reader {
    deployment: Deployment,
    bookmarks: Bookmarks,
    time: ClusterTime,
    taken_ms: i64,
    /// Without a stream, nothing could lead from an expired snapshot to the next. Each document is
    /// then read as it is when its turn comes.
    is_fixed: bool,
}

#[async_trait]
impl View for Reader {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl PartReader for Reader {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let range = Range {
            name: &plan.envelope.table().name,
            layout: &plan.layout,
            part,
        };
        let form = &self.deployment.config.pipeline;
        self.read_range(&range, (form, &plan.envelope), out).await
    }
}

impl Reader {
    pub async fn now(
        deployment: &Deployment,
        bookmarks: &Bookmarks,
        is_fixed: bool,
    ) -> Result<Self> {
        Ok(Self {
            deployment: deployment.clone(),
            bookmarks: bookmarks.clone(),
            time: deployment.now().await?,
            taken_ms: now_ms(),
            is_fixed,
        })
    }

    pub fn snapshot(&self, plans: Vec<Option<Plan>>, view: Arc<dyn View>) -> Snapshot {
        Snapshot {
            position: self.time.passed(),
            taken_ms: self.taken_ms,
            plans,
            view,
        }
    }

    pub async fn read_range(
        &self,
        range: &Range<'_>,
        making: (&impl Form, &Envelope),
        out: &mut dyn Rows,
    ) -> Result<Part> {
        let mark = (range.name.clone(), range.part);
        let mut sent = lock(&self.bookmarks).remove(&mark);
        let Err(error) = self.copy(range, making, &mut sent, out).await else {
            return Ok(Part::Copied);
        };
        match code_of(&error) {
            Some(number) if OUTDATED.contains(&number) => {
                tracing::info!(
                    "the snapshot of {} has ended, with error {number}; taking another",
                    mark.0
                );
                lock(&self.bookmarks).extend(sent.map(|sent| (mark, sent)));
                Ok(Part::Outdated)
            }
            _ => Err(self.deployment.config.pipeline.discreetly(error)),
        }
    }

    async fn copy(
        &self,
        &Range { name, layout, part }: &Range<'_>,
        making: (&impl Form, &Envelope),
        sent: &mut Option<Vec<u8>>,
        out: &mut dyn Rows,
    ) -> Result<()> {
        let time = Timestamp::from(self.time);
        let when = (
            time.into(),
            Bson::from(DateTime::from_millis(self.taken_ms)),
        );
        let pipeline = &self.deployment.config.pipeline;
        let detail = split::Detail::of(layout)?;
        let stages = split::range(&detail, part, sent.as_deref())?
            .into_iter()
            .chain(making.0.stages(name, when));
        let batch = detail.batch;
        // A later state is then followed by the changes that led to it, so the sink ends up right.
        let has_versions =
            !detail.capped || self.deployment.hello.max_wire_version >= CAPPED_SNAPSHOTS;
        let command = rawdoc! {
            "aggregate": &*name.table,
            "pipeline": RawArrayBuf::from_iter(stages),
            "cursor": {"batchSize": i64::from(batch)},
            "readConcern": match self.is_fixed && has_versions && !out.wants_every_row() {
                true => rawdoc! {"level": "snapshot", "atClusterTime": time},
                false if self.time == ClusterTime::default() => rawdoc! {},
                false => rawdoc! {"level": "majority", "afterClusterTime": time},
            },
        };
        let command = pipeline.collate(command);
        let cursor = self.deployment.cursor(&name.db, command, batch).await?;
        // In a task of its own, so that the server makes the next batch while we send this one.
        let mut fetching = JoinSet::new();
        fetching.spawn(StreamExt::into_future(cursor));
        while let Some(fetched) = fetching.join_next().await {
            let broken = |cause| Error::stop("MongoDB's driver has failed").because(cause);
            if let (Some(batch), cursor) = fetched.map_err(broken)? {
                let (batch, mut cursor) = (batch.map_err(from_driver)?, Some(cursor));
                let mut fetch = || Some(fetching.spawn(StreamExt::into_future(cursor.take()?)));
                if batch.as_raw_document().as_bytes().len() <= LARGE_BATCH {
                    fetch();
                }
                *sent = self.send(making, &batch, out).await?.or(sent.take());
                fetch();
            }
        }
        Ok(())
    }

    /// Returns a document with the last `_id`.
    async fn send(
        &self,
        (form, envelope): (&impl Form, &Envelope),
        batch: &RawBatch,
        out: &mut dyn Rows,
    ) -> Result<Option<Vec<u8>>> {
        let (mut arena, mut buffer, mut last) = (Arena::new(), Vec::new(), None);
        let (details, seen_ms) = (details(self.time), now_ms());
        for document in documents(batch)? {
            let (row, place) = form.row(document?, &mut buffer)?;
            let event = Event {
                op: Op::Read,
                before: None,
                after: Some(&row),
                position: self.time.passed(),
                committed_ms: self.taken_ms,
                seen_ms,
                copied: true,
                details: &details,
            };
            arena.reset();
            let record = envelope.record(&event, &arena);
            out.send(&record).await.map_err(from_sink)?;
            last = place;
        }
        let last = last.map(|place| id_of(place).map_err(|_| lacks("_id")));
        Ok(last
            .transpose()?
            .map(|id| bson::document(|out| id.append_to(out))))
    }
}
