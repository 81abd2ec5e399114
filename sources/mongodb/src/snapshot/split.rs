//! Cuts a collection into ranges of `_id`, at sampled values.
//!
//! The ranges are compared with `$expr`, which orders values of all types as the index does. A plain
//! `$gt` would match only those of its own type. So any bounds leave no document out, and poor ones
//! only make the parts uneven. Between two bounds of one type lies no other type, and there the plain
//! operators spare the server a test of each document.

use futures_util::StreamExt;
use mongodb::bson::{RawArrayBuf, RawBson, RawDocumentBuf, cstr, rawdoc};
use rowtide_client_mongodb::{code, code_of, from_driver};
use rowtide_model::source::Layout;
use rowtide_model::{Error, Result, TableName};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::gaps;
use crate::deployment::{Deployment, documents, unreadable};

/// What a reader holds at a time. The documents' mean size turns it into a count.
const BATCH_BYTES: u64 = 1 << 20;
const MOST_PARTS: u64 = 4096;
/// The layout is stored as one entry.
const MOST_BOUND_BYTES: usize = 256 << 10;
const SAMPLES_PER_PART: u64 = 16;
/// For a sample of a twentieth or more, the server would read and sort the whole collection.
const DOCUMENTS_PER_SAMPLE: u64 = 25;

/// What a [`Layout`] holds of a collection.
#[derive(Serialize, Deserialize)]
pub(super) struct Detail {
    /// How many documents to fetch at a time.
    pub batch: u32,
    /// Between the parts, each the hex of a document with an `_id`.
    bounds: Vec<String>,
    pub capped: bool,
}

impl Detail {
    pub fn of(layout: &Layout) -> Result<Self> {
        Self::deserialize(&layout.detail).map_err(|_| Error::stop("the stored copy cannot be read"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    count: f64,
    size: f64,
    capped: bool,
}

/// `sharers` is how many collections' layouts are stored in one entry.
pub(crate) async fn split(
    deployment: &Deployment,
    name: &TableName,
    sharers: usize,
) -> Result<Layout> {
    let shards = sizes(deployment, name).await?;
    let sum = |of: fn(&Size) -> f64| shards.iter().map(of).sum::<f64>() as u64;
    let (count, bytes) = (sum(|shard| shard.count), sum(|shard| shard.size));
    let capped = shards.iter().any(|shard| shard.capped);
    let parts = bytes
        .div_ceil(deployment.config.part_bytes.get() as u64)
        .min(MOST_PARTS);
    let samples = (parts * SAMPLES_PER_PART).min(count / DOCUMENTS_PER_SAMPLE);
    let mut bounds = Vec::new();
    if parts > 1 && samples > 0 {
        let (sampled, first, last) = tokio::try_join!(
            sample(deployment, name, samples, samples.div_ceil(parts)),
            end(deployment, name, 1),
            end(deployment, name, -1)
        )?;
        let filled = match first.zip(last) {
            Some(ends) => gaps::fill(sampled, &ends.into()),
            None => sampled,
        };
        bounds.extend(filled.iter().map(|it| hex::encode(it.as_bytes())));
    }
    while bounds.len() as u64 >= MOST_PARTS
        || bounds.iter().map(String::len).sum::<usize>() > MOST_BOUND_BYTES / sharers
    {
        bounds = bounds.into_iter().skip(1).step_by(2).collect();
    }
    let batch = (BATCH_BYTES * count)
        .checked_div(bytes)
        .unwrap_or(1000)
        .clamp(1, BATCH_BYTES) as u32;
    Ok(Layout {
        parts: bounds.len() as u64 + 1,
        estimated_rows: count,
        detail: json!(Detail {
            batch,
            bounds,
            capped
        }),
    })
}

/// One for each shard.
async fn sizes(deployment: &Deployment, name: &TableName) -> Result<Vec<Size>> {
    let command = rawdoc! {
        "aggregate": &*name.table,
        "pipeline": [
            {"$collStats": {"storageStats": {}}},
            {"$project": {
                "count": {"$toDouble": "$storageStats.count"},
                "size": {"$toDouble": "$storageStats.size"},
                "capped": "$storageStats.capped",
            }},
        ],
        "cursor": {},
    };
    match deployment.ask(&name.db, command).await {
        Err(error) if code_of(&error) == Some(code::NAMESPACE_NOT_FOUND) => Ok(Vec::new()),
        shards => shards,
    }
}

/// Every `step`th of so many `_id`s, in order, each in a document.
async fn sample(
    deployment: &Deployment,
    name: &TableName,
    samples: u64,
    step: u64,
) -> Result<Vec<RawDocumentBuf>> {
    let command = rawdoc! {
        "aggregate": &*name.table,
        "pipeline": [{"$sample": {"size": samples as i64}}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}}],
        "cursor": {},
    };
    let command = deployment.config.pipeline.collate(command);
    let sampling = every(deployment, name, command, (step, step));
    sampling.await.map_err(|error| match code_of(&error) {
        Some(code::SAMPLE_FAILED) => Error::look_again(error.message()),
        _ => error,
    })
}

/// The first `_id` in the direction 1 or -1. Under the collection's own collation, its index has that.
async fn end(
    deployment: &Deployment,
    name: &TableName,
    direction: i32,
) -> Result<Option<RawDocumentBuf>> {
    let command = rawdoc! {
        "find": &*name.table,
        "projection": {"_id": 1},
        "sort": {"_id": direction},
        "limit": 1,
    };
    Ok(every(deployment, name, command, (0, 1)).await?.pop())
}

/// Every `step`th result of `command`, from the one numbered `first`.
async fn every(
    deployment: &Deployment,
    name: &TableName,
    command: RawDocumentBuf,
    (first, step): (u64, u64),
) -> Result<Vec<RawDocumentBuf>> {
    let most = (MOST_PARTS * SAMPLES_PER_PART) as u32;
    let mut cursor = deployment.cursor(&name.db, command, most).await?;
    let (mut kept, mut seen) = (Vec::new(), 0u64);
    while let Some(batch) = cursor.next().await {
        let batch = batch.map_err(from_driver)?;
        for document in documents(&batch)? {
            if seen >= first && seen.is_multiple_of(step) {
                kept.push(RawDocumentBuf::from_bytes(document?.into()).map_err(unreadable)?);
            }
            seen += 1;
        }
    }
    Ok(kept)
}

/// The stages that read a part in order, or what it has after the `_id` in the document `sent`.
pub(super) fn range(
    detail: &Detail,
    part: u64,
    sent: Option<&[u8]>,
) -> Result<[RawDocumentBuf; 2]> {
    let id = |document: Vec<u8>| {
        let document = RawDocumentBuf::from_bytes(document).map_err(unreadable)?;
        let id = document.get("_id").ok().flatten();
        id.map(RawBson::from).ok_or_else(|| unreadable(()))
    };
    let bound = |index: u64| {
        let text = detail.bounds.get(index as usize)?;
        Some(hex::decode(text).map_err(unreadable).and_then(id))
    };
    let (above, low) = match sent {
        Some(sent) => (cstr!("$gt"), Some(id(sent.to_vec()))),
        None => (cstr!("$gte"), part.checked_sub(1).and_then(bound)),
    };
    let filter = match (low.transpose()?, bound(part).transpose()?) {
        (Some(low), Some(high)) if are_of_one_type(&low, &high) => {
            rawdoc! {"_id": {(above): low, "$lt": high}}
        }
        (low, high) => {
            let tests = [(above, low), (cstr!("$lt"), high)].into_iter();
            let tests =
                tests.filter_map(|(test, id)| Some(rawdoc! {(test): ["$_id", {"$literal": id?}]}));
            rawdoc! {"$expr": {"$and": RawArrayBuf::from_iter(tests)}}
        }
    };
    Ok([rawdoc! {"$match": filter}, rawdoc! {"$sort": {"_id": 1}}])
}

/// Only the common types, whose plain comparisons have no exception such as that for NaN.
fn are_of_one_type(low: &RawBson, high: &RawBson) -> bool {
    use RawBson::{Binary, Int32, Int64, ObjectId, String};
    matches!(
        (low, high),
        (Int32(_) | Int64(_), Int32(_) | Int64(_))
            | (ObjectId(_), ObjectId(_))
            | (String(_), String(_))
            | (Binary(_), Binary(_))
    )
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Detail>("1/mongodb-checkpoint", "/table.1/copy/layout/detail");

    // The sample's first two.
    let bounds = [
        "12000000125f696400a83600000000000000",
        "12000000125f696400e58b00000000000000",
    ];
    let detail = Detail {
        batch: 1,
        bounds: bounds.map(String::from).into(),
        capped: false,
    };
    let [filter, _] = range(&detail, 1, None).unwrap();
    assert_eq!(
        filter,
        rawdoc! {"$match": {"_id": {"$gte": 0x36a8_i64, "$lt": 0x8be5_i64}}}
    );
}
