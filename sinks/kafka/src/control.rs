//! The partition of a pipeline's topic that is written outside transactions: claims of ownership,
//! requests, the registry in use, the topics that were empty when the pipeline first chose them,
//! and how long its topics have been.
//!
//! The latest claim names the owner. A claim's key holds its count of lanes, so compaction keeps
//! the latest claim and also the greatest count there ever was.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_client_kafka::{Cluster, Log, Patience, unique_key};
use rowtide_model::sink::Owner;
use rowtide_model::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use crate::registry::Used;
use crate::store::{CONTROL_PARTITION, decode, encode};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    Claim {
        instance: String,
        copy_lanes: usize,
    },
    Request(serde_json::Value),
    Registry(Used),
    /// Topics, with their partition counts.
    Reserved(HashMap<String, i32>),
    /// Topics, with the least that the sum of their end offsets can be.
    Floors(HashMap<String, i64>),
}

pub struct Control {
    topic: String,
    state: Mutex<State>,
}

struct State {
    log: Log,
    /// The log has moved past a record that cannot be read, so nothing here can be trusted.
    damage: Option<Error>,
    /// The instance and copy lanes of each claim, oldest first.
    claims: Vec<(String, usize)>,
    requests: Vec<(u64, serde_json::Value)>,
    registry: Option<Used>,
    reserved: HashMap<String, i32>,
    floors: HashMap<String, i64>,
}

fn request_number(offset: i64) -> u64 {
    offset as u64 + 1
}

impl Control {
    pub fn new(cluster: Arc<Cluster>, topic: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            state: Mutex::new(State {
                log: Log::new(cluster, topic, CONTROL_PARTITION),
                damage: None,
                claims: Vec::new(),
                requests: Vec::new(),
                registry: None,
                reserved: HashMap::new(),
                floors: HashMap::new(),
            }),
        }
    }

    async fn current(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock().await;
        for item in state.log.catch_up(Patience::Complete).await? {
            match decode(&self.topic, &item) {
                Ok(Some(Note::Claim {
                    instance,
                    copy_lanes,
                })) => state.claims.push((instance, copy_lanes)),
                Ok(Some(Note::Request(request))) => {
                    state.requests.push((request_number(item.offset), request));
                }
                Ok(Some(Note::Registry(used))) => state.registry = Some(used),
                Ok(Some(Note::Reserved(topics))) => state.reserved.extend(topics),
                Ok(Some(Note::Floors(topics))) => state.floors.extend(topics),
                Ok(None) => {}
                Err(error) => state.damage = Some(error),
            }
        }
        state.damage.clone().map_or(Ok(state), Err)
    }

    async fn append(&self, key: &str, note: &Note) -> Result<i64> {
        self.state.lock().await.log.append(key, &encode(note)).await
    }

    pub async fn claim(&self, owner: &Owner) -> Result<()> {
        let note = Note::Claim {
            instance: owner.instance.clone(),
            copy_lanes: owner.copy_lanes,
        };
        let key = format!("claim.{}", owner.copy_lanes);
        self.append(&key, &note).await.map(drop)
    }

    /// Fails unless the latest claim is `owner`'s. Returns the most copy lanes of an earlier claim.
    pub async fn confirm(&self, owner: &Owner) -> Result<usize> {
        let pipeline = &owner.pipeline;
        match self.current().await?.claims.split_last() {
            Some(((instance, _), earlier)) if *instance == owner.instance => {
                Ok(earlier.iter().map(|(_, lanes)| *lanes).max().unwrap_or(0))
            }
            Some(_) => Err(Error::taken_over(pipeline)),
            None => Err(Error::stop(format!(
                "pipeline {pipeline} was dropped: topic {} is gone",
                self.topic
            ))
            .help("restore the topic, or start over after `rowtide drop`")),
        }
    }

    /// The most copy lanes that any claim so far may have used.
    pub async fn lanes_claimed(&self) -> Result<usize> {
        let state = self.current().await?;
        Ok(state.claims.iter().map(|claim| claim.1).max().unwrap_or(0))
    }

    pub async fn request(&self, request: &serde_json::Value) -> Result<u64> {
        let note = Note::Request(request.clone());
        let offset = self.append(&unique_key("request."), &note).await?;
        Ok(request_number(offset))
    }

    pub async fn requests(&self, after: u64) -> Result<Vec<(u64, serde_json::Value)>> {
        let state = self.current().await?;
        let later = state.requests.iter().filter(|(number, _)| *number > after);
        Ok(later.cloned().collect())
    }

    pub async fn use_registry(&self, used: &Used) -> Result<()> {
        let note = Note::Registry(used.clone());
        self.append("registry", &note).await.map(drop)
    }

    pub async fn registry(&self) -> Result<Option<Used>> {
        Ok(self.current().await?.registry.clone())
    }

    /// Notes that these topics are empty, so that whatever they hold later is this pipeline's:
    /// also the rows of a first transaction that was aborted, which left no entry.
    pub async fn reserve(&self, topics: &[(String, i32)]) -> Result<()> {
        for topics in topics.chunks(1000) {
            let note = Note::Reserved(topics.iter().cloned().collect());
            self.append(&unique_key("reserved."), &note).await?;
        }
        Ok(())
    }

    pub async fn set_floors(&self, topics: &[(String, i64)]) -> Result<()> {
        for topics in topics.chunks(1000) {
            let note = Note::Floors(topics.iter().cloned().collect());
            self.append(&unique_key("floors."), &note).await?;
        }
        Ok(())
    }

    pub async fn floors(&self) -> Result<HashMap<String, i64>> {
        Ok(self.current().await?.floors.clone())
    }

    pub async fn reserved(&self) -> Result<HashMap<String, i32>> {
        Ok(self.current().await?.reserved.clone())
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    for place in 0..6 {
        let pointer = format!("/pipeline-topic/notes/{place}/value");
        assert_opens::<Note>("1/rare-entries", &pointer);
    }
}
