//! Reads and writes one partition of a compacted topic of our own.
//!
//! A `read_committed` consumer reports the end at the first open transaction, and what others
//! committed behind that point would be missed. So a read first takes the true high watermark,
//! waits until every transaction below it has ended, and only then reads to the end.
//!
//! A consumer exists only during a read, and none is needed when the watermark has not moved or
//! the only new records are our own.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Headers as _;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use rowtide_model::{Error, Result};

use crate::error::from_kafka;
use crate::handle::{ANSWER, Handle, Reports, Wait};
use crate::{Cluster, Message, TopicSpec};

const READER: &[(&str, &str)] = &[
    // librdkafka assigns partitions only within a group. It is never joined.
    ("group.id", "rowtide.reader"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    // The end is reported by a fetch that finds nothing, and the broker holds that one this long.
    ("fetch.wait.max.ms", "1"),
    ("fetch.error.backoff.ms", "10"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "2048"),
];

#[derive(Clone, Debug)]
pub struct Item {
    pub offset: i64,
    pub key: String,
    /// `None` removes the key.
    pub value: Option<Vec<u8>>,
    /// Whether it has the header [`Item::SIGNATURE`].
    pub is_signed: bool,
}

impl Item {
    /// Tells our records from another program's, in a topic that both write.
    pub const SIGNATURE: &str = "rowtide";
}

/// What a read does about a transaction that was open when it began.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Wait for it, and fail if it does not end.
    Complete,
    /// Wait a moment, then return what lies before it.
    Brief,
    /// Return what lies before it at once.
    None,
}

/// A key that no other record has, so that compaction keeps the record.
pub fn unique_key(prefix: &str) -> String {
    format!("{prefix}{:032x}", fastrand::u128(..))
}

/// A cancelled call loses nothing: the next read returns what it would have.
pub struct Log {
    cluster: Arc<Cluster>,
    place: Place,
    /// Our own records that follow what was returned, with no other's between them.
    own: Vec<Item>,
}

#[derive(Clone)]
struct Place {
    topic: String,
    partition: i32,
    next: i64,
    /// The offset and key of the last record seen, by which we know the topic again.
    last: Option<(i64, String)>,
}

impl Log {
    pub fn new(cluster: Arc<Cluster>, topic: &str, partition: i32) -> Self {
        let place = Place {
            topic: topic.to_owned(),
            partition,
            next: 0,
            last: None,
        };
        Self {
            cluster,
            place,
            own: Vec::new(),
        }
    }

    /// Creates the topic, or makes sure that the existing one keeps its records. Without a
    /// replication factor in `spec` it gets three replicas, or one on each broker.
    pub async fn create(&self, spec: TopicSpec) -> Result<()> {
        self.establish(spec, false).await
    }

    /// Fails as [`Self::create`] would, and creates nothing.
    pub async fn rehearse(&self, spec: TopicSpec) -> Result<()> {
        self.establish(spec, true).await
    }

    async fn establish(&self, mut spec: TopicSpec, rehearses: bool) -> Result<()> {
        const POLICY: &str = "cleanup.policy";
        let topic = &self.place.topic;
        let topics = vec![topic.clone()];
        let layout = self.cluster.layout(topics.clone()).await?;
        let Some(&partitions) = layout.topics.get(topic) else {
            self.place.expect_empty()?;
            let replicas = layout.brokers.len().clamp(1, 3) as i32;
            spec.replication.get_or_insert(replicas);
            spec.configs.insert(POLICY.into(), "compact".into());
            return match rehearses {
                true => self.cluster.rehearse_topic(topic.clone(), &spec).await,
                false => self.cluster.create_topics(topics, &spec).await.map(drop),
            };
        };
        let needed = spec.partitions.unwrap_or(1);
        let configs = self.cluster.topic_configs(&topics, &[POLICY]).await?;
        let policy = configs.get(topic).and_then(|configs| configs.get(POLICY));
        if partitions < needed || policy.is_some_and(|policy| policy != "compact") {
            return Err(Error::stop(format!(
                "topic {topic} is not set up to keep Rowtide's records"
            ))
            .help(format!(
                "give it cleanup.policy=compact and {needed} partition(s)"
            )));
        }
        Ok(())
    }

    /// Writes outside any transaction, and returns the record's offset once it is durable.
    pub async fn append(&mut self, key: &str, value: &[u8]) -> Result<i64> {
        let place = self.place.clone();
        let (key, value) = (key.to_owned(), Some(value.to_vec()));
        let write = move |cluster: &Cluster| {
            let message = Message {
                partition: place.partition,
                key: Some(key.as_bytes()),
                value: value.as_deref(),
                ..Message::default()
            };
            let offset = cluster.append(&place.topic, &[message])?;
            Ok(Item {
                offset,
                key,
                value,
                is_signed: false,
            })
        };
        let item = self.cluster.run(write).await?;
        let offset = item.offset;
        if offset < self.place.next {
            return Err(self.place.lost());
        }
        if offset == self.place.next {
            self.place.pass(&item);
            self.own.push(item);
        }
        Ok(offset)
    }

    /// The committed records that have not been returned yet. A topic that does not exist has none.
    pub async fn catch_up(&mut self, patience: Patience) -> Result<Vec<Item>> {
        let mut place = self.place.clone();
        let read = move |cluster: &Cluster| Ok((place.read(cluster, patience)?, place));
        let (items, place) = self.cluster.run(read).await?;
        self.place = place;
        Ok(self.own.drain(..).chain(items).collect())
    }
}

impl Place {
    fn pass(&mut self, item: &Item) {
        self.next = item.offset + 1;
        self.last = Some((item.offset, item.key.clone()));
    }

    fn lost(&self) -> Error {
        let topic = &self.topic;
        Error::stop(format!(
            "topic {topic} was deleted or lost records while in use"
        ))
        .help("restore it, or start over after `rowtide drop`")
    }

    fn expect_empty(&self) -> Result<()> {
        if self.next > 0 {
            Err(self.lost())
        } else {
            Ok(())
        }
    }

    /// `None` if the topic does not exist.
    fn end(&self, cluster: &Cluster) -> Result<Option<i64>> {
        let exists = || {
            let layout = cluster.layout_now(std::slice::from_ref(&self.topic));
            layout.map(|layout| !layout.topics.is_empty())
        };
        if self.next == 0 && !exists()? {
            return Ok(None);
        }
        match cluster.watermarks(&self.topic, self.partition) {
            Ok(extent) => Ok(Some(extent.end)),
            Err(_) if !exists()? => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read(&mut self, cluster: &Cluster, patience: Patience) -> Result<Vec<Item>> {
        let end = self.end(cluster)?.unwrap_or(0);
        if end < self.next {
            return Err(self.lost());
        }
        if end == self.next {
            return Ok(Vec::new());
        }
        let consumer = Handle::<BaseConsumer<Reports>>::new(&cluster.settings().client(READER))?;
        let stable = self.await_transactions(&consumer, end, patience)?;
        let items = self.consume(&consumer)?;
        self.next = self.next.max(stable);
        Ok(items)
    }

    fn failed(&self, error: KafkaError) -> Error {
        from_kafka(&error, format!("cannot read topic {}", self.topic))
    }

    /// Returns the offset below which no transaction is open.
    fn await_transactions(
        &self,
        consumer: &BaseConsumer<Reports>,
        end: i64,
        patience: Patience,
    ) -> Result<i64> {
        let wait = Wait::up_to(match patience {
            Patience::Complete => ANSWER,
            Patience::Brief => Duration::from_millis(300),
            Patience::None => Duration::ZERO,
        });
        loop {
            let marks = consumer.fetch_watermarks(&self.topic, self.partition, ANSWER);
            let (_, stable) = marks.map_err(|error| self.failed(error))?;
            if stable >= end {
                return Ok(stable);
            }
            if !wait.pause(Duration::from_millis(2)) {
                let message = format!("a transaction on topic {} is still open", self.topic);
                return match patience {
                    Patience::Complete => Err(Error::transient(message).help(
                        "if it outlasts transaction.timeout.ms, the broker has lost its end: abort what \
                         `kafka-transactions.sh find-hanging --broker-id N --max-transaction-timeout 1` \
                         lists, and then run `rowtide recopy`",
                    )),
                    Patience::Brief | Patience::None => Ok(stable),
                };
            }
        }
    }

    fn consume(&mut self, consumer: &BaseConsumer<Reports>) -> Result<Vec<Item>> {
        let from = self.last.as_ref().map_or(0, |(offset, _)| *offset);
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, self.partition, Offset::Offset(from))
            .and_then(|()| consumer.assign(&list))
            .map_err(|error| self.failed(error))?;
        let mut items = Vec::new();
        let mut wait = Wait::up_to(ANSWER);
        loop {
            let message = match consumer.poll(wait.left()) {
                Some(Ok(message)) => message,
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(items),
                Some(Err(error)) => match error.rdkafka_error_code() {
                    Some(Code::AutoOffsetReset) => return Err(self.lost()),
                    Some(Code::GroupAuthorizationFailed) if !wait.left().is_zero() => continue,
                    _ => return Err(self.failed(error)),
                },
                None => return Err(self.failed(KafkaError::NoMessageReceived)),
            };
            wait = Wait::up_to(ANSWER);
            let item = Item {
                offset: message.offset(),
                key: String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned(),
                value: message.payload().map(<[u8]>::to_vec),
                is_signed: (message.headers())
                    .is_some_and(|all| all.iter().any(|it| it.key == Item::SIGNATURE)),
            };
            match &self.last {
                Some((offset, key)) if *offset == item.offset && *key == item.key => {}
                Some((offset, _)) if *offset == item.offset => return Err(self.lost()),
                _ => {
                    self.pass(&item);
                    items.push(item);
                }
            }
        }
    }
}
