//! What becomes of a record that cannot be read or written.
//!
//! Invariant: a dead letter is delivered before the offset behind it is offered for a commit. So a
//! crash may repeat one, and never loses one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rowtide_client_kafka::{Cluster, Consumed, Message, Producer, Topic, TopicSpec};
use rowtide_model::source::{Outbox, SetAside, Tolerance};
use rowtide_model::{Context, Error, Result, lock};
use rowtide_schemas::connect;
use rowtide_schemas::converter::{Converter, Converters};

use crate::Config;
use crate::decode::{Spot, Stage};

/// What Connect throws for a bad record.
const EXCEPTION: &str = "org.apache.kafka.connect.errors.DataException";

/// Past it, delivered letters are forgotten, and a retry may repeat them.
const REMEMBERED: usize = 100_000;

/// The topic, partition and offset that it stands for.
type Letter = (String, i32, i64);

/// It outlives an attempt, since a SQL sink takes a new one for each row that it refuses.
pub type Delivered = Arc<Mutex<HashSet<Letter>>>;

pub struct Rejects {
    config: Arc<Config>,
    converters: Arc<Converters>,
    cluster: Arc<Cluster>,
    pipeline: String,
    /// With the dead-letter topic and its partition count. It connects for the first bad record.
    producer: Option<(Producer, Topic, i32)>,
    undelivered: Vec<Letter>,
    delivered: Delivered,
    count: u64,
}

impl Rejects {
    pub fn new(
        config: Arc<Config>,
        converters: Arc<Converters>,
        cluster: Arc<Cluster>,
        pipeline: &str,
        delivered: Delivered,
    ) -> Self {
        Self {
            config,
            converters,
            cluster,
            pipeline: pipeline.to_owned(),
            producer: None,
            undelivered: Vec::new(),
            delivered,
            count: 0,
        }
    }

    /// Fails with a bad record's error unless such records may be passed over.
    pub async fn take(
        &mut self,
        (spot, record): (Spot<'_>, &Consumed<'_>),
        (stage, error): (Stage, Error),
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let (what, connect_stage, class) = self.blame(stage, &error);
        let error = error.during(format_args!("{what} at {spot}"));
        let place = (spot.topic.to_owned(), spot.partition, spot.offset);
        let is_new = !lock(&self.delivered).contains(&place);
        if is_new {
            self.keep((spot, record), [connect_stage, class], &error)
                .await?;
        }
        if self.config.tolerance == Tolerance::None {
            self.deliver().await?;
            let remedy = error.remedy().map(|remedy| format!("{remedy}; or "));
            return Err(error.help(format!(
                "{}to set such records aside, add --set errors.tolerance=all \
                 --set errors.deadletterqueue.topic.name=TOPIC",
                remedy.unwrap_or_default()
            )));
        }
        if !is_new {
            return Ok(());
        }
        self.count += 1;
        out.set_aside(match self.config.dead_letters {
            Some(_) => SetAside::DeadLetter,
            None => SetAside::PassedOver,
        });
        if connect::is_logged(self.count, self.config.logs_errors) {
            tracing::warn!("{}; passed over ({} so far)", error.message(), self.count);
        }
        Ok(())
    }

    /// What failed: in our words, as Connect's stage, and as the Java class that has that job.
    fn blame(&self, stage: Stage, error: &Error) -> (&'static str, &'static str, &'static str) {
        let class = |converter: &Option<Converter>| {
            let any = "org.apache.kafka.connect.storage.Converter";
            converter.as_ref().map_or(any, |it| it.class.name)
        };
        let Converters { key, value, header } = &*self.converters;
        match stage {
            Stage::Key => ("cannot read the key", "KEY_CONVERTER", class(key)),
            Stage::Value => ("cannot read the value", "VALUE_CONVERTER", class(value)),
            Stage::Headers => ("cannot read the headers", "HEADER_CONVERTER", class(header)),
            Stage::Sink if error.code() == Some(connect::TRANSFORMATION) => (
                "cannot transform the record",
                connect::TRANSFORMATION,
                "org.apache.kafka.connect.transforms.Transformation",
            ),
            Stage::Sink => (
                "the sink refuses the record",
                "TASK_PUT",
                "org.apache.kafka.connect.sink.SinkTask",
            ),
        }
    }

    /// Posts a dead letter, if there is a topic for them.
    async fn keep(
        &mut self,
        (spot, record): (Spot<'_>, &Consumed<'_>),
        [stage, class]: [&str; 2],
        error: &Error,
    ) -> Result<()> {
        let Some(topic) = self.config.dead_letters.clone() else {
            return Ok(());
        };
        let context = [
            ("__connect.errors.topic", spot.topic.to_owned()),
            ("__connect.errors.partition", spot.partition.to_string()),
            ("__connect.errors.offset", spot.offset.to_string()),
            ("__connect.errors.connector.name", self.pipeline.clone()),
            (
                "__connect.errors.task.id",
                self.config.share.task.to_string(),
            ),
            ("__connect.errors.stage", stage.to_owned()),
            ("__connect.errors.class.name", class.to_owned()),
            (
                "__connect.errors.exception.class.name",
                EXCEPTION.to_owned(),
            ),
            ("__connect.errors.exception.message", error.message().into()),
            (
                "__connect.errors.exception.stacktrace",
                format!("{EXCEPTION}: {error}"),
            ),
        ];
        let context = context.iter().filter(|_| self.config.dead_letter_context);
        let context = context.map(|(name, text)| (*name, Some(text.as_bytes())));
        let own = record.headers.iter();
        let names: Vec<_> = own
            .clone()
            .map(|it| String::from_utf8_lossy(it.0))
            .collect();
        let own = names.iter().zip(own).map(|(name, it)| (&**name, it.1));
        let headers: Vec<_> = own.chain(context).collect();
        let letter = Message {
            partition: spot.partition,
            // With the record's own time, retention might remove the letter at once.
            time: 0,
            key: record.key,
            value: record.value,
            headers: &headers,
        };
        self.undelivered
            .push((spot.topic.to_owned(), spot.partition, spot.offset));
        let posted = self.post(&topic, letter).await;
        posted.during(|| format!("cannot keep the record at {spot} as a dead letter"))
    }

    async fn post(&mut self, name: &str, mut letter: Message<'_>) -> Result<()> {
        let (producer, topic, partitions) = match self.producer.take() {
            Some(connected) => self.producer.insert(connected),
            None => {
                let connected = connect(&self.cluster, &self.config, name).await?;
                self.producer.insert(connected)
            }
        };
        letter.partition %= *partitions;

        producer.send(topic, &letter)?;
        producer.make_room().await
    }

    /// Waits until every dead letter so far is durable.
    pub async fn deliver(&mut self) -> Result<()> {
        if let (Some((producer, ..)), false) = (&mut self.producer, self.undelivered.is_empty()) {
            let delivered = producer.deliver().await;
            delivered.during(|| "cannot keep a dead letter")?;
            let mut delivered = lock(&self.delivered);
            if delivered.len() > REMEMBERED {
                delivered.clear();
            }
            delivered.extend(self.undelivered.drain(..));
        }
        Ok(())
    }
}

async fn connect(
    cluster: &Arc<Cluster>,
    config: &Config,
    topic: &str,
) -> Result<(Producer, Topic, i32)> {
    let topics = vec![topic.to_owned()];
    let mut counts = cluster.layout(topics.clone()).await?.topics;
    if counts.is_empty() {
        let spec = TopicSpec {
            partitions: Some(1),
            replication: Some(config.dead_letter_replicas),
            wish: TopicSpec::LARGE_RECORDS,
            ..TopicSpec::default()
        };
        counts = cluster.create_topics(topics, &spec).await?;
    }
    let producer = Producer::connect(cluster.settings(), &[], topic).await?;
    let handle = producer.topic(topic)?;
    Ok((producer, handle, counts[topic].max(1)))
}
