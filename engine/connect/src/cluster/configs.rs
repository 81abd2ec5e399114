//! The config topic, in Connect's format.
//!
//! Invariant: nothing is written between a change's reading and its commit. All workers write under
//! one transactional id, so whoever begins to write has fenced all others, who then start over.
//! For the same reason an open transaction is always the last thing in the topic, and hides nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide_client_kafka::{Cluster, Compacted, Item, Latest, Patience, Producer, Put};
use rowtide_model::settings::Setting;
use rowtide_model::{Error, Result, lock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::fault::Answer;
use crate::loggers::Level;
use crate::site::Change;
use crate::store::{Entry, Target};

const CONNECTOR: &str = "connector-";
const TARGET: &str = "target-state-";
const TASKS: &str = "commit-";
const RESTART: &str = "restart-connector-";
const LOGGER: &str = "logger-cluster-";

/// How long a change is tried, while others get in its way or Kafka is down.
const PATIENCE: Duration = Duration::from_secs(30);

pub type Connectors = BTreeMap<String, Stored>;

pub struct Stored {
    pub entry: Entry,
    /// The offsets of its records.
    pub config_at: i64,
    target_at: i64,
    pub restarts: Restarts,
}

/// What we add to Connect's request. Only the last one is kept, so it counts all before it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restarts {
    of_all: u64,
    of_task: BTreeMap<usize, u64>,
    pub recopy: bool,
}

/// A task starts anew whenever this changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    changed_at: i64,
    pub restarts: u64,
}

impl Stored {
    pub fn revision(&self, task: usize) -> Revision {
        let Restarts {
            of_all, of_task, ..
        } = &self.restarts;
        Revision {
            changed_at: self.config_at.max(self.target_at),
            restarts: of_all.saturating_add(of_task.get(&task).copied().unwrap_or(0)),
        }
    }
}

pub struct Configs {
    pub topic: Compacted,
    kafka: Arc<Cluster>,
    transactional_id: String,
    /// Kept between changes. If another worker has written meanwhile, its commit is refused.
    writer: tokio::sync::Mutex<Option<Producer>>,
    /// With the version of the topic that they were read from.
    parsed: Mutex<(u64, Arc<Connectors>)>,
}

/// Why a change has not been stored.
enum Miss {
    Retry(Error),
    Final(crate::fault::Fault),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error.is_transient() {
            true => Self::Retry(error),
            false => Self::Final(error.into()),
        }
    }
}

impl Configs {
    pub fn new(kafka: Arc<Cluster>, topic: &str, transactional_id: String) -> Self {
        Self {
            topic: Compacted::new(kafka.clone(), topic),
            kafka,
            transactional_id,
            writer: Default::default(),
            parsed: Mutex::default(),
        }
    }

    pub async fn read(&self) -> Result<Arc<Connectors>> {
        self.topic.refresh(Patience::None).await?;
        Ok(self.topic.view(|latest| {
            let mut parsed = lock(&self.parsed);
            if parsed.0 != latest.version {
                *parsed = (latest.version, Arc::new(connectors(latest)));
            }
            parsed.1.clone()
        }))
    }

    /// The levels that have been set for the whole cluster, in order, with their records' offsets.
    pub fn levels(&self) -> BTreeMap<i64, (String, Level)> {
        let level = |(name, item): (&str, &Item)| {
            let level = Level::parse(parse::<Json>(item)?["level"].as_str()?).ok()?;
            Some((item.offset, (name.to_owned(), level)))
        };
        (self.topic).view(|latest| latest.under(LOGGER).filter_map(level).collect())
    }

    /// Stores the records that `decide` gives, and returns once every worker would read them.
    pub async fn write<T>(
        &self,
        decide: impl Fn(&Connectors) -> Answer<(Vec<Put>, T)>,
    ) -> Answer<T> {
        let (began, mut writer) = (Instant::now(), self.writer.lock().await);
        let mut longest_pause = 1;
        loop {
            match self.attempt(&mut writer, &decide).await {
                Ok(outcome) => return Ok(outcome),
                Err(Miss::Final(fault)) => return Err(fault),
                Err(Miss::Retry(error)) if began.elapsed() > PATIENCE => return Err(error.into()),
                Err(Miss::Retry(error)) => tracing::debug!("{}; trying again", error.message()),
            }
            // Two writers in step would fence each other for ever.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest_pause))).await;
            longest_pause = (2 * longest_pause).clamp(200, 2000);
        }
    }

    async fn attempt<T>(
        &self,
        writer: &mut Option<Producer>,
        decide: impl Fn(&Connectors) -> Answer<(Vec<Put>, T)>,
    ) -> Result<T, Miss> {
        let mut producer = match writer.take() {
            Some(producer) => producer,
            None => {
                let producer = self.fence().await?;
                self.topic.refresh(Patience::Complete).await?;
                producer
            }
        };
        let decision = decide(&*self.read().await?);
        if let Ok((records, _)) = &decision
            && !records.is_empty()
        {
            self.topic.stage(&mut producer, records).await?;
            match producer.commit().await {
                Ok(()) => {}
                Err(error) if error.code() == Some("Fenced") => return Err(Miss::Retry(error)),
                Err(error) => {
                    let error = error.during("the change may or may not be stored");
                    return Err(Miss::Final(error.into()));
                }
            }
            // A commit returns before readers see it. The wait fails only behind a later writer.
            let _ = self.topic.refresh(Patience::Complete).await;
        }
        *writer = Some(producer);
        decision.map(|(_, outcome)| outcome).map_err(Miss::Final)
    }

    async fn fence(&self) -> Result<Producer> {
        fence(&self.kafka, &self.transactional_id, self.topic.topic()).await
    }
}

pub async fn fence(kafka: &Cluster, transactional_id: &str, topic: &str) -> Result<Producer> {
    let settings = [("transactional.id", transactional_id), ("linger.ms", "0")];
    let producer = Producer::connect(kafka.settings(), &settings, topic).await?;
    producer.fence(topic).await.map(|()| producer)
}

pub fn parse<T: DeserializeOwned>(item: &Item) -> Option<T> {
    serde_json::from_slice(item.value.as_ref()?).ok()
}

/// As in Connect, a record that cannot be read counts for nothing.
fn connectors(latest: &Latest) -> Connectors {
    #[derive(Deserialize)]
    struct Config {
        properties: BTreeMap<String, Option<String>>,
    }
    let stored = |(name, item): (&str, &Item)| {
        let beside = |prefix: &str| latest.items.get(&[prefix, name].concat());
        let settings = parse::<Config>(item)?.properties.into_iter();
        let state = beside(TARGET).and_then(parse::<Json>).unwrap_or_default();
        let target = match state["state.v2"].as_str().or(state["state"].as_str()) {
            Some("PAUSED") => Target::Paused,
            Some("STOPPED") => Target::Stopped,
            _ => Target::Running,
        };
        let config = settings
            .filter_map(|(key, text)| Some((key, text?)))
            .collect();
        let stored = Stored {
            entry: Entry { config, target },
            config_at: item.offset,
            target_at: beside(TARGET).map_or(0, |it| it.offset),
            restarts: beside(RESTART).and_then(parse).unwrap_or_default(),
        };
        Some((name.to_owned(), stored))
    };
    latest.under(CONNECTOR).filter_map(stored).collect()
}

pub fn put(prefix: &str, name: &str, value: Json) -> Put {
    let bytes = (!value.is_null()).then(|| value.to_string().into_bytes());
    ([prefix, name].concat(), bytes)
}

pub fn level_record(logger: &str, level: Level) -> Put {
    put(LOGGER, logger, json!({"level": level.as_str()}))
}

pub fn records(name: &str, stored: Option<&Stored>, change: &Change) -> Vec<Put> {
    let aim = |target| {
        let (older, newer) = match target {
            Target::Running => ("STARTED", "STARTED"),
            Target::Paused => ("PAUSED", "PAUSED"),
            Target::Stopped => ("PAUSED", "STOPPED"),
        };
        put(TARGET, name, json!({"state": older, "state.v2": newer}))
    };
    // Otherwise Java would start the tasks of an earlier config, before it makes new ones.
    let no_tasks = put(TASKS, name, json!({"tasks": 0}));
    match change {
        Change::Nothing => Vec::new(),
        Change::Put(Entry { config, target }) => {
            let config = put(CONNECTOR, name, json!({"properties": config}));
            vec![aim(*target), config, no_tasks]
        }
        Change::Aim(Target::Stopped) => vec![no_tasks, aim(Target::Stopped)],
        Change::Aim(target) => vec![aim(*target)],
        Change::Restart { tasks, recopy } => {
            let mut restarts = stored.map(|it| it.restarts.clone()).unwrap_or_default();
            restarts.recopy = *recopy;
            restarts.of_all += u64::from(tasks.is_empty());
            for task in tasks {
                *restarts.of_task.entry(*task).or_default() += 1;
            }
            let mut request = json!(restarts);
            (request["include-tasks"], request["only-failed"]) = (true.into(), false.into());
            vec![put(RESTART, name, request)]
        }
        Change::Delete => Vec::from([CONNECTOR, TARGET].map(|it| put(it, name, Json::Null))),
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Restarts>("1/rare-entries", "/connect/restarts");
}
