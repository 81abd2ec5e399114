//! One bulk request, and what became of each of its documents.
//!
//! Every write has a version from a clock, so one that is held up inside the cluster loses to those
//! that were sent after it. We send a document's states in order, one at a time, so a conflict never
//! means that ours is outdated: it means another clock, and ours is put forward. Only a merge
//! has none, since the server takes no version with it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use reqwest::Method;
use rowtide_documents::{Later, Outcome};
use rowtide_model::{Error, ErrorKind, Result};
use rowtide_schemas::json::scalar;
use serde::Deserialize;

use crate::client::{Call, Client, segment};
use crate::reply::Fault;

/// A version above this is no time, and following it would leave the clock no room.
const LATEST_TIME: u64 = 1 << 62;
const MOST_CONFLICTS: usize = 5;
/// About what the line before a document takes, besides names.
const ACTION_BYTES: usize = 96;

#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// As the user knows it.
    pub index: &'a str,
    pub alias: &'a str,
    pub id: &'a [u8],
    /// `None` deletes.
    pub body: Option<&'a [u8]>,
    pub merges: bool,
}

/// Microseconds since 1970, and never the same twice.
#[derive(Default)]
pub struct Clock(AtomicU64);

impl Clock {
    fn tick(&self) -> u64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.0
            .fetch_max(now.map_or(0, |now| now.as_micros() as u64), SeqCst);
        self.0.fetch_add(1, SeqCst)
    }
}

pub struct Bulk<'a> {
    pub client: &'a Client,
    pub clock: &'a Clock,
    /// Query parameters, each followed by `&`.
    pub options: &'a str,
}

#[derive(Deserialize)]
struct Report {
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    #[serde(alias = "delete", alias = "update")]
    index: Fate,
}

#[derive(Deserialize)]
struct Fate {
    status: u16,
    error: Option<Box<Fault>>,
}

impl Bulk<'_> {
    pub async fn send(&self, items: &[Item<'_>]) -> Result<Outcome> {
        // Each place, with the least version that it needs.
        let mut left = Vec::from_iter((0..items.len()).map(|place| (place, 0)));
        let mut outcome = Outcome::default();
        for round in 0.. {
            if left.is_empty() {
                break;
            }
            let reply = self.client.send(self.call(items, &left)).await?;
            if reply.status == 413 && round == 0 {
                let error = reply.error().with_kind(ErrorKind::BadRecord);
                let too_large = Some(error.during(format_args!("writing {}", items[0])));
                return Ok(Outcome {
                    too_large,
                    ..outcome
                });
            }
            if reply.status == 429 || reply.fault().is_block() {
                let later = postpone(&mut outcome, || reply.error());
                later.places.extend(left.iter().map(|(place, _)| place));
                later.after = reply.retry_after;
                break;
            }
            let report: Report = reply.parse()?;
            if report.items.len() != left.len() {
                return Err(Error::transient(
                    "a bulk reply does not speak of every document",
                ));
            }
            for ((place, _), Action { index: fate }) in
                std::mem::take(&mut left).into_iter().zip(report.items)
            {
                let (item, status) = (items[place], fate.status);
                let is_done = status < 300 || (status == 404 && item.body.is_none());
                let Some(fault) = fate.error.or_else(|| (!is_done).then(Box::default)) else {
                    continue;
                };
                let error = || fault.error(status, format!("writing {item} gave {status}"));
                match (status, &*fault.kind) {
                    (409, _)
                        if let Some(version) =
                            fault.current_version().filter(|_| round < MOST_CONFLICTS) =>
                    {
                        self.clock.0.fetch_max(version.min(LATEST_TIME), SeqCst);
                        left.push((place, version));
                    }
                    (409, _) => {
                        return Err(
                            error().help("another program keeps writing this document; stop it")
                        );
                    }
                    _ if status == 429 || fault.is_block() => {
                        postpone(&mut outcome, error).places.push(place)
                    }
                    (400, _) if fault.is_busy() => {
                        let why =
                            || Error::transient(format!("the server is too busy to read {item}"));
                        postpone(&mut outcome, why).places.push(place)
                    }
                    (_, "invalid_index_name_exception") => {
                        return Err(Error::look_again(format!(
                            "our alias of `{}` is gone",
                            item.index
                        )));
                    }
                    (400, _) if fault.blames_document() => {
                        outcome.refused.push((place, refusal(item, &fault)))
                    }
                    (400, kind) if kind != "index_closed_exception" => {
                        return Err(refusal(item, &fault).beyond_the_record().help(
        "that may hold for every document, so none is passed over; check the index's ingest pipeline, routing and limits",
    ));
                    }
                    _ => return Err(error()),
                }
            }
        }
        outcome.refused.sort_by_key(|(place, _)| *place);
        (outcome.later.iter_mut()).for_each(|later| later.places.sort_unstable());
        Ok(outcome)
    }

    fn call(&self, items: &[Item<'_>], places: &[(usize, u64)]) -> Call {
        let chosen = || places.iter().map(|&(place, least)| (items[place], least));
        let size = |item: Item<'_>| ACTION_BYTES + item.id.len() + item.body.map_or(0, <[u8]>::len);
        let mut lines = Vec::with_capacity(chosen().map(|(item, _)| size(item)).sum());
        let (usual, now) = (items[places[0].0].alias, self.clock.tick());
        for (item, least) in chosen() {
            lines.extend_from_slice(match item.body {
                Some(_) if item.merges => br#"{"update":{"_id":"#,
                Some(_) => br#"{"index":{"_id":"#,
                None => br#"{"delete":{"_id":"#,
            });
            scalar::plain(&String::from_utf8_lossy(item.id), &mut lines);
            if item.alias != usual {
                lines.extend_from_slice(br#","_index":"#);
                scalar::plain(item.alias, &mut lines);
            }
            if let Some(part) = item.body.filter(|_| item.merges) {
                lines.extend_from_slice(b",\"retry_on_conflict\":5}}\n");
                lines.extend_from_slice(br#"{"doc_as_upsert":true,"doc":"#);
                lines.extend_from_slice(part);
                lines.extend_from_slice(b"}\n");
                continue;
            }
            lines.extend_from_slice(br#","version_type":"external_gte","version":"#);
            scalar::plain(&now.max(least), &mut lines);
            lines.extend_from_slice(b"}}\n");
            if let Some(body) = item.body {
                lines.extend_from_slice(body);
                lines.push(b'\n');
            }
        }
        let (alias, options) = (segment(usual), self.options);
        let path = format!("{alias}/_bulk?{options}filter_path=items.*.status,items.*.error");
        Call::new(Method::POST, path).lines(lines)
    }
}

fn postpone(outcome: &mut Outcome, why: impl FnOnce() -> Error) -> &mut Later {
    outcome.later.get_or_insert_with(|| Later {
        places: Vec::new(),
        after: None,
        why: why(),
    })
}

fn refusal(item: Item<'_>, fault: &Fault) -> Error {
    Error::bad_record(format!("the server refuses {item}"))
        .because(fault.without_values())
        .help(
            "make the index's mapping take it, or leave the column out with `column.exclude.list`",
        )
}

impl std::fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "document {} of index `{}`", show(self.id), self.index)
    }
}

pub fn show(id: &[u8]) -> String {
    format!("`{}`", String::from_utf8_lossy(id).escape_debug())
}
