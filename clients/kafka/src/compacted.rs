//! A compacted topic as a map: the latest record of each key, over all of its partitions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use rowtide_model::{Result, lock};

use crate::{Cluster, Item, Log, Message, Patience, Producer, TopicSpec};

/// A key and its new value. `None` removes the key.
pub type Put = (String, Option<Vec<u8>>);

/// Leaves the partition to the key's hash, which is Java's.
const BY_KEY: i32 = -1;

pub struct Compacted {
    cluster: Arc<Cluster>,
    topic: String,
    /// Empty until the topic has been seen.
    logs: tokio::sync::Mutex<Vec<Log>>,
    latest: Mutex<Latest>,
}

#[derive(Default)]
pub struct Latest {
    /// Those that remove their key are among them.
    pub items: BTreeMap<String, Item>,
    /// Rises with each record that is read.
    pub version: u64,
}

impl Latest {
    /// The records whose keys start with `prefix`, by the rest of the key.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Item)> {
        let from = self.items.range(prefix.to_owned()..);
        from.map_while(move |(key, item)| Some((key.strip_prefix(prefix)?, item)))
    }
}

impl Compacted {
    pub fn new(cluster: Arc<Cluster>, topic: &str) -> Self {
        Self {
            cluster,
            topic: topic.to_owned(),
            logs: Default::default(),
            latest: Mutex::default(),
        }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// As [`Log::create`]. A topic that exists may have any number of partitions.
    pub async fn create(&self, spec: TopicSpec) -> Result<()> {
        self.log(0).create(self.unless_made(spec).await?).await
    }

    pub async fn rehearse(&self, spec: TopicSpec) -> Result<()> {
        self.log(0).rehearse(self.unless_made(spec).await?).await
    }

    async fn unless_made(&self, spec: TopicSpec) -> Result<TopicSpec> {
        Ok(match self.partitions().await? {
            0 => spec,
            _ => TopicSpec::default(),
        })
    }

    fn log(&self, partition: i32) -> Log {
        Log::new(self.cluster.clone(), &self.topic, partition)
    }

    /// None if the topic does not exist.
    pub async fn partitions(&self) -> Result<i32> {
        let layout = self.cluster.layout(vec![self.topic.clone()]).await?;
        Ok(layout.topics.get(&self.topic).copied().unwrap_or(0))
    }

    /// Reads all that was written before the call. Cancel-safe.
    pub async fn refresh(&self, patience: Patience) -> Result<()> {
        let mut logs = self.logs.lock().await;
        if logs.is_empty() {
            logs.extend((0..self.partitions().await?).map(|it| self.log(it)));
        }
        let reads = logs.iter_mut().map(|log| self.absorb(log, patience));
        try_join_all(reads).await.map(drop)
    }

    async fn absorb(&self, log: &mut Log, patience: Patience) -> Result<()> {
        let items = log.catch_up(patience).await?;
        let mut latest = lock(&self.latest);
        latest.version += items.len() as u64;
        (latest.items).extend(items.into_iter().map(|it| (it.key.clone(), it)));
        Ok(())
    }

    /// Shows what has been read so far.
    pub fn view<T>(&self, look: impl FnOnce(&Latest) -> T) -> T {
        look(&lock(&self.latest))
    }

    /// Writes outside any transaction, and returns once the records are durable.
    pub async fn put(&self, records: Vec<Put>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let topic = self.topic.clone();
        let write = move |cluster: &Cluster| {
            cluster.append(&topic, &Vec::from_iter(records.iter().map(signed)))
        };
        self.cluster.run(write).await.map(drop)
    }

    /// Writes in `producer`'s transaction. The topic must have one partition.
    pub async fn stage(&self, producer: &mut Producer, records: &[Put]) -> Result<()> {
        let topic = producer.topic(&self.topic)?;
        for record in records {
            let message = Message {
                partition: 0,
                ..signed(record)
            };
            producer.send(&topic, &message)?;
        }
        producer.deliver().await
    }
}

fn signed((key, value): &Put) -> Message<'_> {
    Message {
        partition: BY_KEY,
        time: 0,
        key: Some(key.as_bytes()),
        value: value.as_deref(),
        headers: &[(Item::SIGNATURE, None)],
    }
}
