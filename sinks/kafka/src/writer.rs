//! Invariant: a checkpoint is committed only after every row before it was delivered.
//!
//! Exactly once, rows and entries share a transaction, so a crash leaves both or neither. At least
//! once, the rows go through a producer of their own and the entries follow their delivery, so a
//! crash repeats rows and skips none.

use std::sync::Arc;
use std::time::Duration;

use rowtide_client_kafka::{Message, Producer, Topic};
use rowtide_model::sink::Writer;
use rowtide_model::{Entries, Error, Result, async_trait, now_ms};

use crate::frame::{BATCH_OVERHEAD, EVERYWHERE, Frame, Frames, Headers};
use crate::lease::{SCHEMAS_ENTRY, Tenure};
use crate::store::{CHECKPOINT_PARTITION, encode};
use crate::topics::Route;

/// After looking up this many topics one by one, a writer asks about all of them.
const LOOKUPS: usize = 8;

pub struct LaneWriter {
    tenure: Arc<Tenure>,
    transactional: Producer,
    /// Carries the rows, at least once.
    unfenced: Option<Producer>,
    /// By route number.
    outlets: Vec<Outlet>,
    lookups: usize,
    /// The routes that were written to since the last commit.
    written: Vec<usize>,
    schemas_saved: bool,
}

struct Outlet {
    route: Arc<Route>,
    topic: Option<Topic>,
    looked_up: bool,
    written: bool,
    /// For a narrow route, the bytes that may still be in one batch.
    undelivered: usize,
}

impl Outlet {
    /// `run` is for one partition.
    async fn send(&mut self, run: &[Frame<'_>], producer: &mut Producer) -> Result<()> {
        let is_plain = |frame: &Frame<'_>| frame.time == 0 && frame.headers.is_empty();
        let topic = match &mut self.topic {
            Some(topic) => topic,
            none => none.insert(producer.topic(&self.route.topic)?),
        };
        if !self.route.narrow && run.iter().all(is_plain) {
            return producer.send_all(
                topic,
                run[0].partition,
                run.iter().map(|frame| [frame.key, frame.value]),
            );
        }
        let (mut last, mut headers) = (Headers::default(), Vec::new());
        // librdkafka would read the clock for each record.
        let now = now_ms();
        for frame in run {
            if frame.headers != last {
                last = frame.headers;
                headers.clear();
                headers.extend(last.read());
            }
            if self.route.narrow {
                // The limit applies to a whole batch, and librdkafka has one size for all topics.
                self.undelivered += frame.size;
                if self.undelivered + BATCH_OVERHEAD > self.route.limit {
                    producer.deliver().await?;
                    self.undelivered = frame.size;
                }
            }
            let message = Message {
                partition: frame.partition,
                time: if frame.time == 0 { now } else { frame.time },
                key: frame.key,
                value: frame.value,
                headers: &headers,
            };
            producer.send(topic, &message)?;
        }
        Ok(())
    }
}

impl LaneWriter {
    pub fn new(tenure: Arc<Tenure>, transactional: Producer, unfenced: Option<Producer>) -> Self {
        Self {
            tenure,
            transactional,
            unfenced,
            outlets: Vec::new(),
            lookups: 0,
            written: Vec::new(),
            schemas_saved: false,
        }
    }

    /// Does what the first record of a commit needs on its route.
    async fn enter(&mut self, number: usize) -> Result<()> {
        if number >= self.outlets.len() {
            let new = self.tenure.topics.routes_from(self.outlets.len());
            self.outlets.extend(new.into_iter().map(|route| Outlet {
                route,
                topic: None,
                looked_up: false,
                written: false,
                undelivered: 0,
            }));
        }
        let rows = self.unfenced.as_ref().unwrap_or(&self.transactional);
        if !self.outlets[number].looked_up {
            self.lookups += 1;
            let unknown = self.outlets.iter().filter(|outlet| !outlet.looked_up);
            if self.lookups > LOOKUPS && unknown.count() > LOOKUPS {
                rows.look_up(None).await?;
                self.outlets.iter_mut().for_each(|it| it.looked_up = true);
            } else {
                rows.look_up(Some(&self.outlets[number].route.topic))
                    .await?;
                self.outlets[number].looked_up = true;
            }
        }
        self.outlets[number].written = true;
        self.written.push(number);
        Ok(())
    }

    /// Only the order within a partition matters, so each partition's records go in one call.
    async fn send(&mut self, batch: &[u8]) -> Result<()> {
        let mut frames = Vec::with_capacity(batch.len() / 128);
        for frame in Frames(batch) {
            let number = frame.route as usize;
            if !self.outlets.get(number).is_some_and(|it| it.written) {
                self.enter(number).await?;
            }
            if frame.partition == EVERYWHERE {
                let partitions = 0..self.outlets[number].route.partitions;
                frames.extend(partitions.map(|partition| Frame {
                    partition,
                    ..frame.clone()
                }));
            } else {
                frames.push(frame);
            }
        }
        let place = |frame: &Frame<'_>| (frame.route, frame.partition);
        if !frames.is_sorted_by_key(place) {
            frames.sort_by_cached_key(place);
        }

        let rows = self.unfenced.as_mut().unwrap_or(&mut self.transactional);
        for run in frames.chunk_by(|left, right| place(left) == place(right)) {
            self.outlets[run[0].route as usize].send(run, rows).await?;
        }
        rows.make_room().await
    }

    async fn finish(&mut self, entries: &Entries) -> Result<()> {
        if self.written.is_empty() && entries.is_empty() {
            return Ok(());
        }
        let mut own = Entries::default();
        let routes = self.written.iter().map(|&it| &self.outlets[it].route);
        for route in routes.filter(|route| !route.is_saved()) {
            route.save(&mut own);
        }
        if let (Some(identity), false) = (&self.tenure.unsaved_schemas, self.schemas_saved) {
            own.set(SCHEMAS_ENTRY, identity);
        }
        if let Some(rows) = &mut self.unfenced {
            rows.deliver().await?;
        }
        let state = self.transactional.topic(&self.tenure.state_topic)?;
        for (key, value) in entries.0.iter().chain(&own.0) {
            let value = value.as_ref().map(encode);
            let message = Message {
                partition: CHECKPOINT_PARTITION,
                key: Some(key.as_bytes()),
                value: value.as_deref(),
                ..Message::default()
            };
            self.transactional.send(&state, &message)?;
        }
        self.transactional.commit().await?;
        self.schemas_saved = true;
        for number in self.written.drain(..) {
            let outlet = &mut self.outlets[number];
            outlet.route.mark_saved();
            (outlet.written, outlet.undelivered) = (false, 0);
        }
        Ok(())
    }

    /// Being fenced looks like an outage. It is one, unless another instance has claimed the pipeline.
    async fn explain(&self, error: Error) -> Error {
        let owner = self.tenure.control.confirm(&self.tenure.owner);
        // In an outage there is no answer, and the next attempt asks again before it writes.
        match tokio::time::timeout(Duration::from_secs(2), owner).await {
            Ok(Err(reason)) if !reason.is_transient() => reason,
            Ok(Ok(_)) if error.code() == Some("Fenced") => {
                error.during("the broker ended our transaction, most likely on its timeout")
            }
            _ => error,
        }
    }
}

#[async_trait]
impl Writer for LaneWriter {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        match self.send(&batch).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.explain(error).await),
        }
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        match self.finish(entries).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.explain(error).await),
        }
    }
}
