//! An opened source. The stream reads; the survey looks for new topics and partitions, and leaves
//! what it finds for the stream's next batch.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide_client_kafka::{Cluster, Configs, TopicFacts};
use rowtide_model::source::{Control, Layout, Log, Margins, Outbox, Snapshot, Survey};
use rowtide_model::{Error, Finding, Position, Result, TableName, async_trait, lock};

use crate::goals::Goals;
use crate::placing;
use crate::selection::Selection;
use crate::stream::Stream;

/// How long the topics' retention is taken to stay, since their configs are a large answer.
const RETENTION_HOLDS: Duration = Duration::from_secs(600);

pub struct Shared {
    pub cluster: Arc<Cluster>,
    pub selection: Arc<Selection>,
    pub goals: Mutex<Goals>,
    /// The latest look at the topics, until the stream takes it.
    pub found: Mutex<Option<Vec<TopicFacts>>>,
    pub exhausted: AtomicBool,
}

pub struct KafkaLog {
    shared: Arc<Shared>,
    /// It keeps its place between calls, and so needs no position to go on from.
    stream: tokio::sync::Mutex<Stream>,
    /// One look at a time, so that an older one never undoes what a newer one has found.
    looking: tokio::sync::Mutex<()>,
    margins: Mutex<Option<(Margins, Instant)>>,
}

impl KafkaLog {
    pub fn new(stream: Stream) -> Self {
        Self {
            shared: stream.shared.clone(),
            stream: stream.into(),
            looking: Default::default(),
            margins: Mutex::default(),
        }
    }

    async fn look(&self) -> Result<Vec<TopicFacts>> {
        let found = self.shared.selection.find(&self.shared.cluster).await?;
        lock(&self.shared.goals).keep_only(&found);
        *lock(&self.shared.found) = Some(found.clone());
        Ok(found)
    }
}

#[async_trait]
impl Log for KafkaLog {
    async fn stream(&self, _: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        self.stream.lock().await.run(out, control).await
    }

    /// The ends include open transactions, since committed records may lie behind one.
    async fn end(&self) -> Result<Position> {
        let _alone = self.looking.lock().await;
        let counts = placing::counts(&self.look().await?);
        let ends = self.shared.cluster.partition_extents(counts).await?;
        Ok(lock(&self.shared.goals).add(ends))
    }

    async fn survey(&self) -> Result<Survey> {
        let _alone = self.looking.lock().await;
        let found = self.look().await?;
        let missing = self.shared.selection.missing(&found).into_iter();
        let alert = |topic| {
            let problem = format!("topic {topic} has been deleted, or is not there yet");
            Finding::blocker(problem, "create it, or take it out of `topics`")
        };
        Ok(Survey {
            alerts: missing.map(alert).collect(),
            ..Survey::default()
        })
    }

    /// Its retention is the shortest of the topics that discard records by their age.
    async fn margins(&self, _: Position) -> Result<Margins> {
        let known = *lock(&self.margins);
        if let Some((margins, _)) = known.filter(|(_, at)| at.elapsed() < RETENTION_HOLDS) {
            return Ok(margins);
        }
        let (cluster, keys) = (&self.shared.cluster, ["cleanup.policy", "retention.ms"]);
        let found = self.shared.selection.find(cluster).await?;
        let names = Vec::from_iter(found.into_iter().map(|topic| topic.name));
        let retention = |configs: Configs| {
            let deletes = configs.get(keys[0])?.contains("delete");
            let millis = configs.get(keys[1]).filter(|_| deletes)?.parse().ok()?;
            Some(Duration::from_millis(millis))
        };
        let configs = cluster.topic_configs(&names, &keys).await?;
        let margins = Margins {
            retention: configs.into_values().filter_map(retention).min(),
            ..Margins::default()
        };
        *lock(&self.margins) = Some((margins, Instant::now()));
        Ok(margins)
    }

    async fn snapshot(&self, _: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        Err(Error::stop("a Kafka source has no tables to copy"))
    }

    async fn close(&self) -> Result<()> {
        self.stream.lock().await.acknowledger.close().await;
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        self.shared.exhausted.load(Ordering::Relaxed)
    }
}
