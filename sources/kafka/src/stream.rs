//! Reads batches, and tells the runtime where it may commit.
//!
//! Invariant: the offsets noted before a boundary cover exactly the records that were sent, or
//! set aside, before it. The runtime commits only at boundaries, so a crash loses and skips nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rowtide_client_kafka::{Arrival, Consumer, Delivery, TopicFacts};
use rowtide_model::source::{Control, Flow, Outbox, Pace};
use rowtide_model::{Error, ErrorKind, Position, Result, lock};
use tokio::time::timeout;

use crate::acknowledge::Acknowledger;
use crate::config::Start;
use crate::decode::{Decoder, Fate, Spot, Truncates};
use crate::kept::Kept;
use crate::log::Shared;
use crate::placing;
use crate::position::Progress;
use crate::rejects::Rejects;
use crate::topics::Topics;
use crate::truncate::{Marker, Release};

/// The longest time between two boundaries.
const TICK: Duration = Duration::from_millis(200);
/// So many bytes with no pause between them are part of a backlog, whose next fetch is under way.
const BURST_BYTES: usize = 64 << 10;
/// How long that fetch is waited for, before we take it that we have caught up.
const NEXT_FETCH: Duration = Duration::from_millis(30);

/// What truncates mean to this pipeline.
#[derive(Clone, Copy, PartialEq)]
pub enum Truncation {
    /// `skipped.operations` leaves them out.
    Skipped,
    /// They are events, for a sink that keeps all events.
    Events,
    /// They clear a table.
    Tables,
}

pub struct Stream {
    pub shared: Arc<Shared>,
    pub consumer: Consumer,
    pub topics: Topics,
    pub decoder: Decoder,
    pub rejects: Rejects,
    pub acknowledger: Acknowledger,
    pub truncation: Truncation,
    /// How many records the pipeline has ever taken, and at how many this run ends.
    pub records: u64,
    pub last_record: u64,
    /// The bytes read since nothing was waiting.
    pub burst: usize,
}

impl Stream {
    pub async fn run(&mut self, out: &mut dyn Outbox, mut control: Control) -> Result<()> {
        while self.records < self.last_record {
            let found = lock(&self.shared.found).take();
            self.adopt(found.unwrap_or_default()).await?;
            match self.work(out).await {
                // What came before it is committed, so that the next run stops at the same record,
                // and a table that is altered for its sake has had the older ones.
                Err(error)
                    if error.kind() == ErrorKind::BadRecord || error.asks_to_look_again() =>
                {
                    self.settle(out, &mut control).await?;
                    return Err(error);
                }
                outcome => outcome?,
            }
            let pace = self.pace().await;
            if self.boundary(out, &control, pace).await?.1 == Flow::Stop {
                return Ok(());
            }
            if pace == Pace::Behind || self.records >= self.last_record {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                () = self.consumer.arrival() => {}
                () = control.stop.cancelled() => {}
                () = tokio::time::sleep(TICK) => {}
            }
        }
        self.settle(out, &mut control).await?;
        self.shared.exhausted.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn adopt(&mut self, found: Vec<TopicFacts>) -> Result<()> {
        let (cluster, from) = (&self.shared.cluster, (&Start::Earliest, false));
        self.topics
            .adopt(found, from, cluster, &mut self.consumer)
            .await
    }

    async fn work(&mut self, out: &mut dyn Outbox) -> Result<()> {
        for index in 0..self.consumer.next_batch() {
            let Some(Delivery {
                topic: number,
                partition,
                offset,
                arrival,
            }) = self.consumer.get(index)?
            else {
                continue;
            };
            let topic = &mut self.topics.all[number];
            let record = match arrival {
                _ if topic.barrier.holds(partition) => continue,
                Arrival::Record(record) => record,
                Arrival::End => {
                    topic.advance(partition, offset);
                    continue;
                }
                Arrival::OutOfRange => return Err(placing::lost(&topic.name, partition, offset)),
            };
            if self.records >= self.last_record {
                return Ok(());
            }
            self.burst += record.value.map_or(0, <[u8]>::len) + size_of::<i64>();
            let spot = Spot {
                topic: &topic.name,
                partition,
                offset,
            };
            self.decoder.one_partition = topic.place.partitions.len() == 1;
            let shapes = &mut topic.shapes;
            match self
                .decoder
                .send((spot, &record), shapes, Truncates::Report, out)
                .await?
            {
                Fate::Sent => {}
                Fate::Bad(stage, error) => {
                    self.rejects
                        .take((spot, &record), (stage, error), out)
                        .await?
                }
                Fate::Truncate(_) if self.truncation == Truncation::Skipped => {}
                Fate::Truncate(truncate) => {
                    let (stamp, record) = (truncate.stamp, Kept::new(&record));
                    let marker = Marker {
                        offset,
                        stamp,
                        record,
                    };
                    self.meet(number, partition, marker, truncate.everywhere, out)
                        .await?;
                    continue;
                }
            }
            topic.advance(partition, offset + 1);
            self.records += 1;
        }
        // Only between batches, since the rest of one would not follow on from the new offsets.
        for number in 0..self.topics.all.len() {
            if !self.topics.all[number].barrier.is_down() && self.records < self.last_record {
                self.pass_barrier(number, out).await?;
            }
        }
        Ok(())
    }

    /// Sends a truncate, or has its partition wait for the others.
    async fn meet(
        &mut self,
        number: usize,
        partition: i32,
        marker: Marker<Kept>,
        everywhere: bool,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        if self.topics.all[number].barrier.is_down() {
            // A truncate is often what follows the adding of partitions.
            let name = self.topics.all[number].name.clone();
            let found = self.shared.cluster.describe_topics(vec![name]).await?;
            self.adopt(found).await?;
        }
        let topic = &mut self.topics.all[number];
        let (offset, alone) = (marker.offset, topic.place.partitions.len() == 1);
        if everywhere && !alone && self.topics.share.tasks > 1 {
            return Err(Error::stop(format!(
                "topic {} has a truncate, which cannot be carried out while several tasks share \
                 its partitions",
                topic.name
            ))
            .help("set tasks.max=1 until the connector has passed it"));
        }
        if everywhere && !alone {
            topic.advance(partition, offset);
            topic.barrier.hold(partition, marker);
            self.consumer.stop(number, partition);
            return Ok(());
        }
        if !alone && self.truncation == Truncation::Tables {
            let spot = Spot {
                topic: &topic.name,
                partition,
                offset,
            };
            return Err(Error::bad_record(format!(
                "the truncate at {spot} is in one partition only, and nothing tells which rows \
                 of the other partitions came before it"
            ))
            .help(
                "add --set skipped.operations=t to pass over truncates, which leaves their rows \
                 in the table; or have the topic written anew with one partition",
            ));
        }
        self.send_truncate(number, partition, &marker, out).await?;
        let topic = &mut self.topics.all[number];
        topic.advance(partition, offset + 1);
        if alone {
            topic.place.partitions[0].since = offset + 1;
        }
        Ok(())
    }

    async fn pass_barrier(&mut self, number: usize, out: &mut dyn Outbox) -> Result<()> {
        let topic = &mut self.topics.all[number];
        let mut cursors = topic.place.partitions.clone();
        if topic.barrier.wants_extents() {
            let counts = [(topic.name.clone(), cursors.len() as i32)].into();
            let mut extents = self.shared.cluster.partition_extents(counts).await?;
            topic.barrier.extents = extents.remove(&topic.name);
        }
        if !topic.barrier.is_reached(&cursors) {
            return Ok(());
        }
        if let Some(partition) = topic.barrier.beyond_recall(&cursors) {
            return Err(Error::stop(format!(
                "partition {partition} of topic {} lacks a truncate that the others have, and no \
                 longer holds the rows that the truncate would wrongly clear",
                topic.name
            ))
            .help("run `rowtide recopy` for the pipeline that writes the topic, and start again"));
        }
        let Some(Release {
            partition,
            marker,
            moved,
        }) = topic.barrier.release(&mut cursors)
        else {
            return Ok(());
        };
        self.send_truncate(number, partition, &marker, out).await?;
        for partition in moved {
            self.consumer
                .start(number, partition, cursors[partition as usize].next)?;
        }
        let topic = &mut self.topics.all[number];
        (topic.place.partitions, topic.changed) = (cursors, true);
        Ok(())
    }

    async fn send_truncate(
        &mut self,
        number: usize,
        partition: i32,
        marker: &Marker<Kept>,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let (topic, offset) = (&mut self.topics.all[number], marker.offset);
        let record = (
            Spot {
                topic: &topic.name,
                partition,
                offset,
            },
            &marker.record.record(),
        );
        let fate = self
            .decoder
            .send(record, &mut topic.shapes, Truncates::Send, out)
            .await?;
        if let Fate::Bad(stage, error) = fate {
            self.rejects.take(record, (stage, error), out).await?;
        }
        self.records += 1;
        Ok(())
    }

    async fn pace(&mut self) -> Pace {
        if self.consumer.batch_is_full() {
            return Pace::Behind;
        }
        let in_backlog = std::mem::take(&mut self.burst) >= BURST_BYTES;
        match in_backlog && timeout(NEXT_FETCH, self.consumer.arrival()).await.is_ok() {
            true => Pace::Behind,
            false => Pace::CaughtUp,
        }
    }

    async fn boundary(
        &mut self,
        out: &mut dyn Outbox,
        control: &Control,
        pace: Pace,
    ) -> Result<(Position, Flow)> {
        self.rejects.deliver().await?;
        let changes = Progress {
            topics: self.topics.take_changes(),
            records: self.records,
        };
        let changed = !changes.topics.is_empty();
        let position = lock(&self.shared.goals).step(&self.topics, changed);
        if changed {
            out.note(changes.entries());
            self.acknowledger.expect(position, changes);
        }
        self.decoder.position = Position::at(position.log + 1);
        let flow = out.boundary(position, pace).await?;
        self.acknowledger.durable(*control.durable.borrow());
        Ok((position, flow))
    }

    /// Has everything so far committed, and waits until it is durable.
    async fn settle(&mut self, out: &mut dyn Outbox, control: &mut Control) -> Result<()> {
        let (position, mut flow) = self.boundary(out, control, Pace::Awaited).await?;
        while flow == Flow::Continue && *control.durable.borrow_and_update() < position {
            let _ = timeout(TICK, control.durable.changed()).await;
            // This is where a commit that has failed shows.
            flow = out.boundary(position, Pace::CaughtUp).await?;
        }
        self.acknowledger.durable(position);
        Ok(())
    }
}
