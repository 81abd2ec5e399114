//! Copies every watched collection as of one cluster time, with an insert event for each document.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use mongodb::bson::{Bson, RawDocumentBuf, rawdoc};
use rowtide_client_mongodb::bson::{self, Element, Elements, kind};
use rowtide_client_mongodb::events;
use rowtide_model::source::{Layout, Part, PartReader, Plan, Rows, Snapshot, View};
use rowtide_model::{Context, Error, Position, Result, TableName, Value, async_trait, lock};
use serde::{Deserialize, Serialize};

use super::{EventLog, Events};
use crate::change::id_of;
use crate::listing::{Kind, list};
use crate::pipeline::{Pipeline, lacks};
use crate::snapshot::{Form, Range, Reader, SPLITS, split};

/// One collection's share of the copy.
#[derive(Serialize, Deserialize)]
struct Share {
    name: TableName,
    /// The number of its first part among all.
    first: u64,
    layout: Layout,
}

/// With `empty_at`, it has no rows and is as of that position.
pub(super) async fn take(
    log: &EventLog,
    earlier: Option<Layout>,
    empty_at: Option<Position>,
) -> Result<Snapshot> {
    let shares = match (empty_at, earlier) {
        (Some(_), _) => Vec::new(),
        (None, Some(layout)) => Vec::deserialize(layout.detail)
            .map_err(|cause| Error::stop("the stored copy cannot be read").because(cause))?,
        (None, None) => lay_out(log).await?,
    };
    let layouts = shares.iter().map(|it: &Share| &it.layout);
    let layout = Layout {
        parts: layouts.clone().map(|it| it.parts).sum(),
        estimated_rows: layouts.map(|it| it.estimated_rows).sum(),
        detail: serde_json::json!(shares),
    };
    let envelope = log.envelope.clone();
    let reader = Reader::now(&log.deployment, &log.bookmarks, log.streams).await?;
    let copier = Copier {
        reader: reader.clone(),
        events: log.events.clone(),
        pipeline: log.deployment.config.pipeline.clone(),
        shares: shares.into(),
    };
    let mut snapshot = reader.snapshot(vec![Some(Plan { envelope, layout })], Arc::new(copier));
    snapshot.position = empty_at.unwrap_or(snapshot.position);
    Ok(snapshot)
}

async fn lay_out(log: &EventLog) -> Result<Vec<Share>> {
    let deployment = &log.deployment;
    let mut names = match log.events.collection() {
        Some(only) => vec![only],
        None => {
            let mut listing = list(deployment).await?;
            // A view's documents, and those of a time series, would never get an event.
            listing.retain(|_, it| matches!(it.kind, Kind::Plain | Kind::Scattered));
            listing.into_keys().collect()
        }
    };
    names.retain(|name| log.events.config.copied.0.is_match(&name.to_string()));
    lock(&log.bookmarks).clear();
    let count = names.len();
    let share = async |name: TableName| {
        let layout = split::split(deployment, &name, count).await;
        let layout = layout.during(|| format!("cannot copy {name}"))?;
        Ok::<_, Error>(Share {
            name,
            first: 0,
            layout,
        })
    };
    let shares = stream::iter(names).map(share).buffered(SPLITS);
    let (mut shares, mut parts) = (shares.try_collect::<Vec<_>>().await?, 0);
    for share in &mut shares {
        (share.first, parts) = (parts, parts + share.layout.parts);
    }
    Ok(shares)
}

#[derive(Clone)]
struct Copier {
    reader: Reader,
    events: Arc<Events>,
    pipeline: Pipeline,
    shares: Arc<[Share]>,
}

#[async_trait]
impl View for Copier {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl PartReader for Copier {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let Share {
            name,
            first,
            layout,
        } = &self.shares[self.shares.partition_point(|it| it.first <= part) - 1];
        let early = &self.events.config.copy_pipeline;
        let form = Inserts {
            early,
            late: &self.pipeline,
            keeps_ids: early.names().all(|name| name == "$match"),
            namespace: rawdoc! {"db": &*name.db, "coll": &*name.table},
        };
        let part = part - first;
        let range = Range { name, layout, part };
        let reading = self.reader.read_range(&range, (&form, &plan.envelope), out);
        let outcome = reading.await.map_err(|error| early.discreetly(error));
        outcome.during(|| name)
    }
}

/// Events with the members that MongoDB's own connector gives a copied document, in its order.
struct Inserts<'a> {
    /// For the documents.
    early: &'a Pipeline,
    /// For the events. Without any, the server sends bare documents, which costs it less.
    late: &'a Pipeline,
    keeps_ids: bool,
    namespace: RawDocumentBuf,
}

const INSERT: &[u8] = b"\x07\0\0\0insert\0";

fn nest(name: &str, members: &[Element<'_>], out: &mut Vec<u8>) {
    Element::new(kind::DOCUMENT, name, &[]).append_to(out);
    let start = bson::open(out);
    members.iter().for_each(|it| it.append_to(out));
    bson::close(out, start);
}

impl Form for Inserts<'_> {
    fn stages(&self, _: &TableName, _: (Bson, Bson)) -> Vec<RawDocumentBuf> {
        let as_insert = rawdoc! {"$replaceWith": {
            "_id": {"_id": "$_id", "copyingData": true},
            "operationType": "insert",
            "ns": {"$literal": self.namespace.clone()},
            "documentKey": {"_id": "$_id"},
            "fullDocument": "$$ROOT",
        }};
        let as_insert = (!self.late.is_empty()).then_some(as_insert);
        let stages = self.early.stages().chain(as_insert);
        stages.chain(self.late.stages()).collect()
    }

    #[inline]
    fn row<'d: 'b, 'b>(
        &self,
        result: &'d [u8],
        out: &'b mut Vec<u8>,
    ) -> Result<([Value<'b>; 2], Option<&'d [u8]>)> {
        out.clear();
        let start = bson::open(out);
        let place = if self.late.is_empty() {
            let id = id_of(result)?;
            nest(
                "_id",
                &[id, Element::new(kind::BOOL, "copyingData", &[1])],
                out,
            );
            Element::new(kind::STRING, "operationType", INSERT).append_to(out);
            nest("documentKey", &[id], out);
            Element::new(kind::DOCUMENT, "fullDocument", result).append_to(out);
            Element::new(kind::DOCUMENT, "ns", self.namespace.as_bytes()).append_to(out);
            result
        } else {
            let mut namespace = None;
            for element in Elements::of(result)? {
                match element? {
                    last if last.name == b"ns" => namespace = Some(last),
                    other => other.append_to(out),
                }
            }
            namespace.iter().for_each(|it| it.append_to(out));
            let own = Elements::named(result, "_id")?.filter(|it| it.kind == kind::DOCUMENT);
            own.ok_or_else(|| lacks("_id"))?.bytes
        };
        bson::close(out, start);
        let row = events::values(id_of(out)?.bytes, out);
        Ok((row, self.keeps_ids.then_some(place)))
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Vec<Share>>("1/rare-entries", "/mongodb/shares");
}
