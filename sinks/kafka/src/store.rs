//! A pipeline's topic, `_rowtide.<pipeline>`. Partition 0 holds the checkpoint, an entry to a key,
//! written inside the lanes' transactions. Partition 1 is [`Control`]'s.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_client_kafka::{Cluster, Item, Log, Patience, TopicSpec, collision_key, topic_name};
use rowtide_model::sink::Store;
use rowtide_model::{Checkpoint, Error, FORMAT, Result, Version, async_trait};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::SCHEMA_TOPIC;
use crate::control::Control;

pub const CHECKPOINT_PARTITION: i32 = 0;
pub const CONTROL_PARTITION: i32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    value: T,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let stored = Stored {
        format: FORMAT,
        value,
    };
    serde_json::to_vec(&stored).expect("stored values are plain data with text keys")
}

/// `None` for a record that removes its key.
pub fn decode<T: DeserializeOwned>(topic: &str, item: &Item) -> Result<Option<T>> {
    let Some(bytes) = &item.value else {
        return Ok(None);
    };
    let damaged = |_| {
        let offset = item.offset;
        Error::stop(format!(
            "the record at offset {offset} of topic {topic} is not Rowtide's"
        ))
        .help("let nothing else write to that topic, and start over after `rowtide drop`")
    };
    let version: Version = serde_json::from_slice(bytes).map_err(damaged)?;
    version.refuse_newer(format_args!("topic {topic}"))?;
    let stored: Stored<T> = serde_json::from_slice(bytes).map_err(damaged)?;
    Ok(Some(stored.value))
}

pub fn topic_of(pipeline: &str) -> Result<String> {
    let refuse = |error: Error| error.help("give the pipeline another --name");
    let topic = topic_name(&format!("_rowtide.{pipeline}")).map_err(refuse)?;
    if collision_key(&topic) == SCHEMA_TOPIC {
        let message = format!("Kafka cannot tell topic {topic} from {SCHEMA_TOPIC}");
        return Err(refuse(Error::usage(message)));
    }
    Ok(topic)
}

pub struct TopicStore {
    cluster: Arc<Cluster>,
    replication: Option<i32>,
    /// By topic, so that asking again reads only what is new.
    controls: Mutex<HashMap<String, Arc<Control>>>,
}

impl TopicStore {
    pub fn new(cluster: Arc<Cluster>, replication: Option<i32>) -> Self {
        Self {
            cluster,
            replication,
            controls: Mutex::default(),
        }
    }

    pub async fn create(&self, topic: &str) -> Result<()> {
        let spec = TopicSpec {
            partitions: Some(2),
            replication: self.replication,
            // The newest segment is never compacted, and a start reads all of it. This size just
            // holds the largest batch.
            wish: ("segment.bytes", &["1100000", "52428800"]),
            ..TopicSpec::default()
        };
        let log = Log::new(self.cluster.clone(), topic, CHECKPOINT_PARTITION);
        log.create(spec).await
    }

    pub async fn checkpoint(&self, topic: &str, patience: Patience) -> Result<Checkpoint> {
        let mut log = Log::new(self.cluster.clone(), topic, CHECKPOINT_PARTITION);
        let mut latest = HashMap::new();
        for item in log.catch_up(patience).await? {
            latest.insert(item.key.clone(), item);
        }
        let mut checkpoint = Checkpoint::default();
        for (key, item) in latest {
            checkpoint
                .0
                .extend(decode(topic, &item)?.map(|value| (key, value)));
        }
        Ok(checkpoint)
    }

    pub async fn control(&self, topic: &str) -> Arc<Control> {
        let mut controls = self.controls.lock().await;
        let new = || Arc::new(Control::new(self.cluster.clone(), topic));
        controls.entry(topic.to_owned()).or_insert_with(new).clone()
    }

    /// Forgets what was read, for a topic that may have been made anew.
    pub async fn reset(&self, topic: &str) {
        self.controls.lock().await.remove(topic);
    }
}

#[async_trait]
impl Store for TopicStore {
    async fn read(&self, pipeline: &str) -> Result<Checkpoint> {
        self.checkpoint(&topic_of(pipeline)?, Patience::Brief).await
    }

    async fn request(&self, pipeline: &str, request: &serde_json::Value) -> Result<u64> {
        let topic = topic_of(pipeline)?;
        self.create(&topic).await?;
        self.control(&topic).await.request(request).await
    }

    async fn requests(&self, pipeline: &str, after: u64) -> Result<Vec<(u64, serde_json::Value)>> {
        let control = self.control(&topic_of(pipeline)?).await;
        control.requests(after).await
    }

    async fn forget(&self, pipeline: &str) -> Result<bool> {
        let topic = topic_of(pipeline)?;
        self.reset(&topic).await;
        self.cluster.delete_topic(&topic).await
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Stored<String>>("1/pipeline-topic", "/sink.schemas");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Option<u32>> {
        let item = Item {
            offset: 3,
            key: "position".into(),
            value: Some(bytes.into()),
            is_signed: false,
        };
        decode("_rowtide.shop", &item)
    }

    #[test]
    fn rt6_a_torn_or_newer_record_stops() {
        assert_eq!(read(&encode(&7)).unwrap(), Some(7));
        assert!(!read(br#"{"format":1,"val"#).unwrap_err().is_transient());
        let newer = read(br#"{"format":2,"other":[]}"#).unwrap_err();
        assert_eq!(newer.remedy(), Some("upgrade Rowtide"));
    }
}
