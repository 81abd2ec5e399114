//! A [`Journal`] on a topic with one partition. No two records share a key, so compaction keeps all.

use std::sync::Arc;

use rowtide_model::{Error, Journal, Result, async_trait};
use tokio::sync::Mutex;

use crate::{Cluster, Log, Patience, TopicSpec, unique_key};

/// Where the built-in registry keeps the schemas of every pipeline on a cluster.
pub const SCHEMA_TOPIC: &str = "_rowtide_schemas";

/// Starts the keys of the records that name the topic. The first of them counts.
const IDENTITY: &str = "_identity.";

pub struct TopicJournal {
    replication: Option<i32>,
    reader: Mutex<Reader>,
}

struct Reader {
    log: Log,
    created: bool,
    identity: Option<String>,
    unreturned: Vec<(String, Vec<u8>)>,
}

impl Reader {
    async fn read(&mut self) -> Result<()> {
        for item in self.log.catch_up(Patience::Complete).await? {
            if let Some(identity) = item.key.strip_prefix(IDENTITY) {
                self.identity.get_or_insert_with(|| identity.to_owned());
            } else {
                let value = item.value.unwrap_or_default();
                self.unreturned.push((item.key, value));
            }
        }
        Ok(())
    }

    async fn append(&mut self, replication: Option<i32>, key: &str, value: &[u8]) -> Result<()> {
        if !self.created {
            let spec = TopicSpec {
                partitions: Some(1),
                replication,
                wish: TopicSpec::LARGE_RECORDS,
                ..TopicSpec::default()
            };
            self.log.create(spec).await?;
            self.created = true;
        }
        self.log.append(key, value).await.map(drop)
    }
}

impl TopicJournal {
    /// The topic is created by the first write.
    pub fn new(cluster: Arc<Cluster>, topic: &str, replication: Option<i32>) -> Self {
        let reader = Mutex::new(Reader {
            log: Log::new(cluster, topic, 0),
            created: false,
            identity: None,
            unreturned: Vec::new(),
        });
        Self {
            replication,
            reader,
        }
    }

    /// What tells this topic from an earlier or later one of the same name, if it was given one.
    pub async fn identity(&self) -> Result<Option<String>> {
        let mut reader = self.reader.lock().await;
        reader.read().await?;
        Ok(reader.identity.clone())
    }

    /// Returns the identity, after creating the topic and giving it one if need be.
    pub async fn establish(&self) -> Result<String> {
        if let Some(identity) = self.identity().await? {
            return Ok(identity);
        }
        self.append(&unique_key(IDENTITY), b"{}").await?;
        let identity = self.identity().await?;
        identity.ok_or_else(|| Error::transient("a record that Kafka acknowledged is not there"))
    }
}

#[async_trait]
impl Journal for TopicJournal {
    async fn append(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut reader = self.reader.lock().await;
        reader.append(self.replication, key, value).await
    }

    async fn catch_up(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let mut reader = self.reader.lock().await;
        reader.read().await?;
        Ok(std::mem::take(&mut reader.unreturned))
    }
}
