//! Sends a change stream's events.
//!
//! Invariant: a position is reported only when every event up to it has been sent, and none after.
//! Nothing marks the last event of a transaction, and a batch may end anywhere. So a time has passed
//! only when the server shows a later one, or has nothing more to give.

mod feed;
mod lookup;
mod send;
mod targets;

use std::time::Duration;

use mongodb::raw_batch_cursor::RawBatch;
use rowtide_client_mongodb::{code, code_of};
use rowtide_model::source::{Flow, Outbox, Pace};
use rowtide_model::{Arena, Error, Position, Result, lock, now_ms};

use self::feed::{BATCH, Feed, Fill};
use self::lookup::Lookup;
use self::targets::{Target, Targets};
use crate::capture::Capture;
use crate::change::{Change, Pieces};
use crate::config::{FullDocument, PreImages};
use crate::deployment::{documents, token_after};
use crate::listing::list;
use crate::pipeline::lacks;
use crate::position::{ClusterTime, of_token};
use crate::resume;
use crate::watch::Start;

/// How long the runtime may go without a word.
const TICK: Duration = Duration::from_millis(250);

/// A whole event of a batch.
struct Item<'a> {
    change: Change<'a>,
    position: Position,
    /// `None` unless it is wanted.
    target: Option<usize>,
}

impl Item<'_> {
    fn lacks_document(&self) -> bool {
        self.change.document.is_none() && self.change.operation == b"update"
    }
}

pub(crate) struct Stream<'c> {
    capture: &'c Capture,
    targets: Targets,
    fill: Fill,
    from: Position,
    /// Where a feed goes on after the last batch.
    start: Start,
    /// Everything up to here has been sent.
    reached: Position,
    /// The second of the position that was last noted for `rowtide status`.
    noted: u32,
    /// The second of the last landmark.
    marked: u32,
    pieces: Pieces,
    lookup: Lookup,
    key: Vec<u8>,
    arena: Arena,
}

impl<'c> Stream<'c> {
    pub fn new(capture: &'c Capture, from: Position, out: &dyn Outbox) -> Self {
        let (targets, config) = (Targets::new(&lock(&capture.catalog), out), capture.config());
        let has_images = |target: &Target| {
            let since = target.known.facts.images_since;
            !target.known.is_present || since.is_some_and(|it| it.passed() <= from)
        };
        // A pipeline must see the document, so then the server has to find it, in one way for all.
        let fill = match config.full_document {
            FullDocument::Required => Fill::Required,
            _ if config.pipeline.is_empty() => Fill::IfKept,
            FullDocument::Auto if !targets.all.is_empty() && targets.all.iter().all(has_images) => {
                Fill::Required
            }
            _ => Fill::LookedUp,
        };
        Self {
            capture,
            targets,
            fill,
            from,
            start: Start::At(ClusterTime::before(from)),
            reached: from,
            noted: 0,
            marked: 0,
            pieces: Pieces::default(),
            lookup: Lookup::new(),
            key: Vec::new(),
            arena: Arena::new(),
        }
    }

    pub async fn run(mut self, out: &mut dyn Outbox) -> Result<()> {
        let (mut feed, mut pace) = (self.open(), Pace::Behind);
        loop {
            if self.pause(out, pace).await? == Flow::Stop {
                return Ok(());
            }
            pace = match feed.next(TICK).await {
                Ok(None) => Pace::Behind,
                Ok(Some(batch)) => match self.take(&batch, out).await? {
                    Some(pace) => pace,
                    None => return Ok(()),
                },
                Err(error) => {
                    self.recover(error).await?;
                    feed = self.open();
                    Pace::Behind
                }
            };
        }
    }

    fn open(&self) -> Feed {
        let capture = self.capture;
        let mut names = Vec::from_iter(self.targets.all.iter().map(|it| it.name().clone()));
        if names.is_empty() {
            // The position must still move, and the user may have rights on just this one.
            names.extend(lock(&capture.catalog).known.keys().next().cloned());
        }
        // A filter costs the server time for each event. It pays where others' events would be
        // many, or could make the server fail or look documents up.
        let needs_filter = capture.leaves_some_out()
            || self.fill != Fill::IfKept
            || capture.config().pre_images == PreImages::Required;
        Feed::open(
            &capture.deployment,
            (&names, needs_filter),
            self.fill,
            self.start.clone(),
        )
    }

    /// Goes on with look-ups if a post-image is missing because its collection no longer keeps them.
    async fn recover(&mut self, error: Error) -> Result<()> {
        let (deployment, config) = (&self.capture.deployment, self.capture.config());
        match code_of(&error) {
            Some(code::CHANGE_STREAM_HISTORY_LOST) => Err(resume::rolled_over(self.reached)),
            Some(code::NO_MATCHING_DOCUMENT) => {
                let listing = list(deployment).await?;
                // Only the server's message tells whose image it is.
                let has_given_up = |it: &Target| {
                    (error.message()).contains(&format!("coll: \"{}\"", it.name().table))
                        && !it.known.facts.has_kept_images(listing.get(it.name()))
                };
                let is_ours =
                    self.fill == Fill::Required && config.full_document == FullDocument::Auto;
                if !is_ours || !self.targets.all.iter().any(has_given_up) {
                    return Err(image_is_gone("a change"));
                }
                self.fill = Fill::LookedUp;
                Ok(())
            }
            _ => Err(config
                .pipeline
                .discreetly(error)
                .during("cannot read the change stream")),
        }
    }

    /// Reports the position between two batches.
    async fn pause(&mut self, out: &mut dyn Outbox, pace: Pace) -> Result<Flow> {
        // Another shard may still have an event at this very position.
        if self.capture.deployment.hello.is_sharded() && self.reached.ordinal > 0 {
            return Ok(Flow::Continue);
        }
        let time = ClusterTime::before(self.reached);
        if std::mem::replace(&mut self.noted, time.seconds()) != time.seconds() {
            out.note(resume::progress(self.reached));
        }
        out.boundary(self.reached, pace).await
    }

    /// Sends a batch. `None` if the runtime has said to stop.
    async fn take(&mut self, batch: &RawBatch, out: &mut dyn Outbox) -> Result<Option<Pace>> {
        let joined = Arena::new();
        let (items, count) = self.items(batch, &joined)?;
        let pace = if count < BATCH {
            Pace::CaughtUp
        } else {
            Pace::Behind
        };
        let (last, seen_ms) = (items.last().map(|item| item.position.log), now_ms());
        self.lookup.forget();
        for (index, item) in items.iter().enumerate() {
            if item.position.log > self.reached.log {
                let pace = if Some(item.position.log) == last {
                    pace
                } else {
                    Pace::Behind
                };
                if out.boundary(Position::at(item.position.log), pace).await? == Flow::Stop {
                    return Ok(None);
                }
            }
            if let Some(target) = item.target {
                self.send(target, &items[index..], seen_ms, out).await?;
                let time = ClusterTime::of(item.position);
                if std::mem::replace(&mut self.marked, time.seconds()) != time.seconds() {
                    out.note(resume::landmark(self.targets.all[target].name(), time));
                }
            }
            self.reached = item.position;
        }

        let token = token_after(batch)?;
        let looked = of_token(token.as_bytes())?;
        self.start = Start::After(token.to_owned());
        // A router answers without waiting for its shards, so its silence proves nothing.
        let has_passed = looked.ordinal == 0 || count == 0;
        let safe = match has_passed && !self.capture.deployment.hello.is_sharded() {
            true => ClusterTime::of(looked).passed(),
            false => Position::at(looked.log),
        };
        self.reached = self.reached.max(safe);
        Ok(Some(pace))
    }

    /// The events after `from`, and how many documents the batch has.
    fn items<'b>(
        &mut self,
        batch: &'b RawBatch,
        joined: &'b Arena,
    ) -> Result<(Vec<Item<'b>>, u32)> {
        let (mut items, mut count) = (Vec::new(), 0);
        for event in documents(batch)? {
            let event = event?;
            count += 1;
            let mut change = Change::read(event)?;
            if let Some(is_last) = change.piece {
                self.pieces.add(event)?;
                if !is_last {
                    continue;
                }
                change = Change::read(joined.alloc_slice_copy(&self.pieces.join()))?;
            }
            let position = of_token(change.token)?;
            let target = match change.operation {
                _ if position <= self.from => continue,
                b"rename" if !change.to.is_empty() => self.targets.find(change.to)?,
                // Under a projection, a rename's `ns` is the new name.
                b"insert" | b"update" | b"replace" | b"delete" | b"drop" | b"rename" => {
                    self.targets.find(change.namespace)?
                }
                // Each collection of a dropped database has had its own event.
                b"dropDatabase" | b"invalidate" => None,
                _ => return Err(lacks("operationType")),
            };
            items.push(Item {
                change,
                position,
                target: target.filter(|&it| self.targets.all[it].window.admits(position)),
            });
        }
        Ok((items, count))
    }
}

fn image_is_gone(of: &str) -> Error {
    Error::stop(format!(
        "MongoDB no longer has the pre- or post-image of {of}, or never had"
    ))
    .help(
        "--set change.stream.full.document=updateLookup goes on with today's documents, and \
         change.stream.full.document.before.change=whenAvailable without the earlier ones",
    )
}
