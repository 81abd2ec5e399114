//! Reads committed records from partitions that the caller chooses, at offsets that it keeps.
//!
//! It joins no group, stores no offset and never moves by itself: an offset that a partition no
//! longer has is reported as [`Arrival::OutOfRange`].

use std::pin::pin;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rowtide_model::Result;

use crate::ClientSettings;
use crate::cluster::FEW;
use crate::error::{from_code, from_kafka};
use crate::handle::{ANSWER, Handle, blocking};
use crate::native::Fetcher;

const BATCH: usize = 1024;

const TUNING: &[(&str, &str)] = &[
    ("check.crcs", "true"),
    // Memory is the queue and one fetch from each broker, which may expand a hundredfold.
    ("fetch.max.bytes", "262144"),
    // librdkafka wants it no higher than that, and limits no record by it.
    ("message.max.bytes", "262144"),
    ("queued.min.messages", "5000"),
    ("queued.max.messages.kbytes", "8192"),
    // A full queue is looked at again this soon. The default of a second would let it run dry.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "50"),
    // A partition that is started waits for the fetch under way, and so does the news of an end.
    ("fetch.wait.max.ms", "100"),
    // A batch over `fetch.max.bytes` still comes whole.
    ("receive.message.max.bytes", "1000000000"),
];

const FIXED: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
];

/// A header's name and value.
pub type RawHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record as the broker has it.
#[derive(Debug)]
pub struct Consumed<'a> {
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<RawHeader<'a>>,
}

pub enum Arrival<'a> {
    Record(Consumed<'a>),
    /// Every committed record below the offset has arrived.
    End,
    /// The partition does not have the offset that was to be read next.
    OutOfRange,
}

/// An [`Arrival`] and where it is from.
pub struct Delivery<'a> {
    /// What [`Consumer::add`] returned.
    pub topic: usize,
    pub partition: i32,
    pub offset: i64,
    pub arrival: Arrival<'a>,
}

pub struct Consumer {
    fetcher: Fetcher,
    names: Vec<String>,
    last_topic: usize,
}

impl Consumer {
    pub async fn new(settings: &ClientSettings) -> Result<Self> {
        let config = settings.consumer(TUNING, FIXED);
        Ok(Self {
            fetcher: Fetcher::new(blocking(move || Handle::new(&config)).await?),
            names: Vec::new(),
            last_topic: 0,
        })
    }

    /// Returns a number for the topic, counting from 0. Each topic may be added once.
    pub fn add(&mut self, topic: &str) -> Result<usize> {
        let added = self.fetcher.add(topic);
        let number = added.map_err(|code| from_code(code, format!("cannot read topic {topic}")))?;
        self.names.push(topic.to_owned());
        Ok(number)
    }

    /// Learns where the partitions of added topics are. Otherwise a new topic waits for a second,
    /// and a new partition for minutes.
    pub async fn look_up(&mut self, topics: &[usize]) -> Result<()> {
        let questions: Vec<_> = match topics.len() {
            ..=FEW => topics
                .iter()
                .map(|&it| Some(self.names[it].clone()))
                .collect(),
            _ => vec![None],
        };
        let client = self.fetcher.client.clone();
        blocking(move || {
            for topic in questions {
                let answer = client.fetch_metadata(topic.as_deref(), ANSWER);
                answer.map_err(|error| from_kafka(&error, "cannot reach Kafka"))?;
            }
            Ok(())
        })
        .await
    }

    /// Makes the partition go on from `offset`, beginning with the next batch.
    pub fn start(&mut self, topic: usize, partition: i32, offset: i64) -> Result<()> {
        let started = self.fetcher.start(topic, partition, offset);
        started.map_err(|code| from_code(code, format!("cannot read topic {}", self.names[topic])))
    }

    /// Leaves the partition out, beginning with the next batch.
    pub fn stop(&mut self, topic: usize, partition: i32) {
        self.fetcher.stop(topic, partition);
    }

    /// Takes the next batch of what has been fetched, without waiting, and returns its length.
    pub fn next_batch(&mut self) -> usize {
        // Only logs and errors that librdkafka mends by itself come this way.
        while self.fetcher.client.poll(Duration::ZERO).is_some() {}
        // What has arrived by now is taken now, so its wake-up would be a false one.
        pin!(self.fetcher.arrived.notified()).enable();
        self.fetcher.take(BATCH);
        self.fetcher.batch().len()
    }

    /// Whether more than the batch may have been waiting.
    pub fn batch_is_full(&self) -> bool {
        self.fetcher.batch().len() == BATCH
    }

    /// After a batch that was not full, waits until there may be more. Cancel-safe.
    pub async fn arrival(&mut self) {
        let arrived = self.fetcher.arrived.notified();
        arrived.await;
    }

    /// One entry of the batch; `None` if it says nothing that matters.
    #[inline]
    pub fn get(&mut self, index: usize) -> Result<Option<Delivery<'_>>> {
        let fetched = &self.fetcher.batch()[index];
        let Some(topic) = self.fetcher.topic_of(fetched, self.last_topic) else {
            return Err(from_code(fetched.code(), "cannot read from Kafka"));
        };
        self.last_topic = topic;
        let (partition, offset) = fetched.place();
        let failed = |code| {
            let name = &self.names[topic];
            let place = format!("topic {name}, partition {partition}, offset {offset}");
            from_code(code, format!("cannot read {place}"))
        };
        let arrival = match fetched.code() {
            Code::NoError => {
                let [key, value] = fetched.key_and_value();
                Arrival::Record(Consumed {
                    time: fetched.time(),
                    key,
                    value,
                    headers: fetched.headers().map_err(failed)?,
                })
            }
            Code::PartitionEOF => Arrival::End,
            Code::AutoOffsetReset => Arrival::OutOfRange,
            // The partition goes on by itself if it comes back.
            Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition => {
                return Ok(None);
            }
            code => return Err(failed(code)),
        };
        Ok(Some(Delivery {
            topic,
            partition,
            offset,
            arrival,
        }))
    }
}
