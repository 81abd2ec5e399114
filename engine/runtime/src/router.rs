//! One lane's way from records to the sink: transform, find the encoder, fill a batch, queue it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::sink::{Encoded, Encoder, Lane, Target};
use rowtide_model::source::SetAside;
use rowtide_model::{Arena, Entries, Error, Origin, Record, Result, Shape};
use rowtide_schemas::connect::TRANSFORMATION;

use crate::chain::Chain;
use crate::monitor::Tally;
use crate::queue::{Queue, Sequel};
use crate::shape_map::ShapeMap;
use crate::shared::Shared;

/// Small enough to stay in the processor's cache until the writer has copied it.
const BATCH_BYTES: usize = 256 << 10;
const QUEUE_BYTES: usize = 2 << 20;
/// Bounds the encoders of a shape whose records choose their own topics.
const TOPICS_PER_SHAPE: usize = 256;

struct Route {
    topic: String,
    encoder: Box<dyn Encoder>,
}

/// Why the last record was refused.
enum Need {
    Room,
    /// An encoder for this shape and topic must be bound, or adapted if there is one.
    Encoder(Arc<Shape>, String, Origin),
}

pub(crate) struct Router {
    shared: Arc<Shared>,
    chain: Chain,
    arena: Arena,
    routes: ShapeMap<Vec<Route>>,
    batch: Vec<u8>,
    queue: Queue,
    need: Option<Need>,
    /// How many of the refused record's results are dealt with: in a batch, or passed over.
    encoded: usize,
    /// Which of them the encoder found bad. They must fail again when the record is offered again,
    /// or the transforms would give other results after them.
    bad: Vec<(usize, Error)>,
    tally: Tally,
    /// What the results of the record that is on offer take so far.
    record_bytes: usize,
    /// When the first record since the last commit was encoded.
    uncommitted_since: Option<Instant>,
    /// Of the batches that were queued since the last commit.
    queued_bytes: usize,
}

impl Router {
    pub async fn open(shared: Arc<Shared>, lane: Lane) -> Result<Self> {
        let writer = shared.lease.open(lane).await?;
        let bytes = match (lane, shared.capabilities.appetite) {
            (Lane::Stream, Some(appetite)) => appetite.queue_bytes,
            _ => QUEUE_BYTES,
        };
        Ok(Self {
            chain: Chain::new(&shared.transforms),
            arena: Arena::new(),
            routes: ShapeMap::default(),
            batch: Vec::new(),
            queue: Queue::new(
                writer,
                bytes,
                shared.capabilities.stretch_bytes,
                shared.custody.clone(),
                shared.monitor.clone(),
            ),
            need: None,
            encoded: 0,
            bad: Vec::new(),
            tally: Tally::default(),
            record_bytes: 0,
            uncommitted_since: None,
            queued_bytes: 0,
            shared,
        })
    }

    /// As [`rowtide_model::source::Rows::offer`].
    #[inline]
    pub fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        if self.batch.len() >= BATCH_BYTES {
            self.need = Some(Need::Room);
            return Ok(false);
        }
        let Self {
            shared,
            chain,
            arena,
            routes,
            batch,
            need,
            encoded,
            bad,
            ..
        } = self;
        arena.reset();
        let (mut seen, start) = (0, batch.len());
        let outcome = chain.run(*record, arena, &mut |result| {
            seen += 1;
            if seen <= *encoded || need.is_some() {
                let earlier = bad.iter().find(|(place, _)| *place == seen);
                return earlier.map_or(Ok(()), |(_, error)| Err(error.clone()));
            }
            let route = routes
                .get_or_bind(result.shape, || Ok(Vec::new()))?
                .iter_mut()
                .find(|route| route.topic == result.topic);
            match route
                .map(|route| route.encoder.encode(&result, batch))
                .transpose()
                .inspect_err(|error| bad.push((seen, error.clone())))?
            {
                Some(Encoded::Done) => *encoded = seen,
                Some(Encoded::PassedOver) => {
                    shared.monitor.set_aside(SetAside::PassedOver);
                    *encoded = seen;
                }
                _ => {
                    *need = Some(Need::Encoder(
                        result.shape.clone(),
                        result.topic.to_owned(),
                        result.origin,
                    ))
                }
            }
            Ok(())
        });
        self.record_bytes += self.batch.len().saturating_sub(start);
        if let Err(mut error) = outcome {
            if std::mem::take(&mut self.bad).is_empty() && error.code().is_none() {
                error = error.with_code(TRANSFORMATION);
            }
            (self.encoded, self.record_bytes, self.need) = (0, 0, None);
            return Err(error.during(format_args!("cannot write a record to {}", record.topic)));
        }
        if self.need.is_some() {
            return Ok(false);
        }
        self.bad.clear();
        let bytes = std::mem::take(&mut self.record_bytes);
        if std::mem::take(&mut self.encoded) > 0 {
            // It stands for any number of rows, often none.
            if !record.origin.cascade {
                self.tally.count(record, bytes);
            }
            self.uncommitted_since.get_or_insert_with(Instant::now);
        }
        Ok(true)
    }

    /// As [`rowtide_model::source::Rows::make_room`].
    pub async fn make_room(&mut self) -> Result<()> {
        let Some(Need::Encoder(shape, topic, first)) = self.need.take() else {
            return self.flush().await;
        };
        match self.route(&shape, topic, first).await? {
            (route, false) => route.encoder.adapt().await,
            _ => Ok(()),
        }
    }

    /// As [`rowtide_model::source::Rows::native_columns`]. A transform would have to see the values.
    pub async fn native_columns(&mut self, sample: &Record<'_>) -> Result<Option<Vec<usize>>> {
        if !self.shared.capabilities.mirrors || !self.shared.transforms.is_empty() {
            return Ok(None);
        }
        let (route, _) = self
            .route(sample.shape, sample.topic.to_owned(), sample.origin)
            .await?;
        Ok(route.encoder.native_columns())
    }

    /// Also says whether it had to be bound.
    async fn route(
        &mut self,
        shape: &Arc<Shape>,
        topic: String,
        first: Origin,
    ) -> Result<(&mut Route, bool)> {
        let routes = self.routes.get_or_bind(shape, || Ok(Vec::new()))?;
        if let Some(place) = routes.iter().position(|route| route.topic == topic) {
            return Ok((&mut routes[place], false));
        }
        let target = Target {
            first: Some(first),
            ..self.shared.target(topic, shape.clone())
        };
        let encoder = self.shared.lease.bind(&target).await?;
        if routes.len() == TOPICS_PER_SHAPE {
            routes.remove(0);
        }
        Ok((
            routes.push_mut(Route {
                topic: target.topic,
                encoder,
            }),
            true,
        ))
    }

    /// Makes the next record of each shape bind again, as what its target allows may have changed.
    pub fn unbind(&mut self) {
        self.routes = ShapeMap::default();
    }

    /// How long the oldest uncommitted record has waited.
    pub fn uncommitted_for(&self) -> Option<Duration> {
        self.uncommitted_since.map(|since| since.elapsed())
    }

    pub fn uncommitted_bytes(&self) -> usize {
        self.queued_bytes + self.batch.len()
    }

    pub fn is_dirty(&self) -> bool {
        self.uncommitted_since.is_some()
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.queued_bytes += self.batch.len();
        match self.batch.len() {
            0 => self.queue.check().await,
            // A trickle would otherwise queue a whole buffer for each row.
            1..BATCH_BYTES => {
                let batch = self.batch.clone();
                self.batch.clear();
                self.queue.write(batch).await
            }
            _ => {
                self.queue
                    .write(std::mem::replace(
                        &mut self.batch,
                        Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 16),
                    ))
                    .await
            }
        }
    }

    /// Tells a sink that takes stretches, by an empty batch, that a table which the stream has emptied
    /// and read whole has all its rows. A commit does not say that: it may come in the middle.
    pub async fn end_read(&mut self) -> Result<()> {
        if self.shared.capabilities.stretch_bytes.is_some() {
            self.flush().await?;
            self.queue.write(Vec::new()).await?;
        }
        Ok(())
    }

    /// Queues a commit of every record so far.
    pub async fn commit(&mut self, entries: Entries, sequel: Sequel) -> Result<()> {
        let sequel = self.close_batch(sequel).await?;
        self.queue.commit(entries, sequel).await
    }

    /// Commits every record so far, and waits until they are durable.
    pub async fn settle(&mut self, entries: Entries, sequel: Sequel) -> Result<()> {
        let sequel = self.close_batch(sequel).await?;
        self.queue.settle(entries, sequel).await
    }

    /// Rows are counted when they are durable, so a retry does not count them twice.
    async fn close_batch(&mut self, sequel: Sequel) -> Result<Sequel> {
        self.flush().await?;
        (self.uncommitted_since, self.queued_bytes) = (None, 0);
        let (tally, monitor) = (std::mem::take(&mut self.tally), self.shared.monitor.clone());
        Ok(Box::new(move || {
            monitor.delivered(&tally);
            sequel();
        }))
    }
}
