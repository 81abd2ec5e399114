//! Questions to a cluster, over one standing client that also writes our own small records.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use rowtide_model::{Error, Result, lock};

use crate::admin::Admin;
use crate::error::{from_code, from_kafka};
use crate::handle::{ANSWER, Handle, Reports, Wait, blocking};
use crate::producer::Session;
use crate::{ClientSettings, Message};

/// How long a cluster may take to answer at all, before we call it unreachable.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
/// Up to this many topics or partitions are asked about one by one, and more in one request.
const FEW: usize = 8;

/// What a cluster looks like now.
#[derive(Debug, Default)]
pub struct Layout {
    pub brokers: Vec<i32>,
    /// The partition count of each topic asked about that exists.
    pub topics: HashMap<String, i32>,
}

/// A topic's first and next offsets, summed over its partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: i64,
    pub end: i64,
}

/// One Kafka cluster. It connects when first used.
pub struct Cluster {
    settings: ClientSettings,
    session: Mutex<Option<Arc<Session>>>,
    appending: Mutex<()>,
    reached: AtomicBool,
    pub(crate) admin: Mutex<Weak<Admin>>,
}

impl Cluster {
    pub fn new(settings: ClientSettings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            session: Mutex::default(),
            appending: Mutex::default(),
            reached: AtomicBool::new(false),
            admin: Mutex::default(),
        })
    }

    pub fn settings(&self) -> &ClientSettings {
        &self.settings
    }

    pub async fn id(self: &Arc<Self>) -> Result<String> {
        self.run(|cluster| {
            let session = cluster.session()?;
            let wait = Wait::up_to(FIRST_ANSWER);
            loop {
                let step = Duration::from_millis(250);
                if let Some(id) = session.native.client().fetch_cluster_id(step) {
                    cluster.reached.store(true, Ordering::Relaxed);
                    return Ok(id);
                }
                let error = cluster.unreachable(&session);
                if !error.is_transient() || !wait.pause(Duration::from_millis(1)) {
                    return Err(error);
                }
            }
        })
        .await
    }

    pub async fn layout(self: &Arc<Self>, topics: Vec<String>) -> Result<Layout> {
        self.run(move |cluster| cluster.layout_now(&topics)).await
    }

    /// Whether a topic exists and this user may see it.
    pub async fn shows(self: &Arc<Self>, topic: &str) -> Result<bool> {
        match self.layout(vec![topic.to_owned()]).await {
            Err(error) if error.code() == Some("TopicAuthorizationFailed") => Ok(false),
            layout => Ok(layout?.topics.contains_key(topic)),
        }
    }

    /// The extents of topics, given with their partition counts. Open transactions are included.
    pub async fn extents(
        self: &Arc<Self>,
        topics: HashMap<String, i32>,
    ) -> Result<HashMap<String, Extent>> {
        self.run(move |cluster| {
            let partitions: Vec<_> = topics
                .iter()
                .flat_map(|(topic, &count)| (0..count).map(move |index| (topic.as_str(), index)))
                .collect();
            if partitions.len() > FEW {
                return patiently(|| cluster.many_extents(&partitions));
            }
            let mut extents = HashMap::<String, Extent>::new();
            for (topic, partition) in partitions {
                let found = cluster.watermarks(topic, partition)?;
                let sum = extents.entry(topic.to_owned()).or_default();
                sum.start += found.start;
                sum.end += found.end;
            }
            Ok(extents)
        })
        .await
    }

    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cluster = self.clone();
        blocking(move || work(&cluster)).await
    }

    fn session(&self) -> Result<Arc<Session>> {
        let mut slot = lock(&self.session);
        let session = match slot.take() {
            Some(session) => session,
            None => {
                let config = self.settings.client(&[
                    ("enable.idempotence", "true"),
                    ("linger.ms", "0"),
                    ("message.max.bytes", "67108864"),
                    // Otherwise a watermark stops at the first open transaction.
                    ("isolation.level", "read_uncommitted"),
                ]);
                Arc::new(Session::new(&config, ANSWER)?)
            }
        };
        session.serve();
        Ok(slot.insert(session).clone())
    }

    /// Makes the next call start afresh, with no half-open connection or stale topic.
    pub(crate) fn disconnect(&self) {
        lock(&self.session).take();
    }

    fn unreachable(&self, session: &Session) -> Error {
        session.serve();
        let what = format!("cannot reach Kafka at {}", self.settings.brokers());
        let trouble = lock(&session.native.context().trouble).clone();
        match trouble {
            // A broker that goes down in the middle of a handshake gives these codes too.
            Some((Code::Authentication | Code::SSL, reason))
                if !self.reached.load(Ordering::Relaxed) =>
            {
                Error::stop(what)
                    .because(reason)
                    .help("check producer.security.protocol, producer.sasl.* and producer.ssl.*")
            }
            _ => Error::transient(what)
                .because(trouble.map_or("no answer".to_owned(), |(_, reason)| reason))
                .help(
                    "check that the broker runs, that its advertised.listeners can be reached \
                     from here, and that producer.security.protocol matches it",
                ),
        }
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let session = self.session()?;
        let reached = self.reached.load(Ordering::Relaxed);
        let limit = if reached { ANSWER } else { FIRST_ANSWER };
        let answer = session.native.client().fetch_metadata(topic, limit);
        let metadata = answer.map_err(|_| {
            self.disconnect();
            self.unreachable(&session)
        })?;
        self.reached.store(true, Ordering::Relaxed);
        Ok(metadata)
    }

    pub(crate) fn layout_now(&self, topics: &[String]) -> Result<Layout> {
        let questions = match topics.len() {
            1..=FEW => topics.iter().map(|topic| Some(topic.as_str())).collect(),
            _ => vec![None],
        };
        let mut layout = Layout::default();
        let mut counts = HashMap::new();
        for question in questions {
            let metadata = self.metadata(question)?;
            layout.brokers = metadata.brokers().iter().map(|it| it.id()).collect();
            for topic in metadata.topics() {
                let count = topic.partitions().len() as i32;
                counts.insert(topic.name().to_owned(), (count, topic.error()));
            }
        }
        for (topic, (count, error)) in topics.iter().filter_map(|it| counts.remove_entry(it)) {
            match error.map(Code::from) {
                None => drop(layout.topics.insert(topic, count)),
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {}
                Some(code) => return Err(from_code(code, format!("cannot look up {topic}"))),
            }
        }
        Ok(layout)
    }

    pub(crate) fn watermarks(&self, topic: &str, partition: i32) -> Result<Extent> {
        let session = self.session()?;
        let client = session.native.client();
        patiently(|| match client.fetch_watermarks(topic, partition, ANSWER) {
            Ok((start, end)) => Ok(Extent { start, end }),
            Err(error) => Err(from_kafka(&error, format!("cannot reach topic {topic}"))),
        })
        .inspect_err(|_| self.disconnect())
    }

    fn many_extents(&self, partitions: &[(&str, i32)]) -> Result<HashMap<String, Extent>> {
        let failed = |error: KafkaError| from_kafka(&error, "cannot read the offsets of topics");
        let config = self
            .settings
            .client(&[("isolation.level", "read_uncommitted")]);
        let consumer = Handle::<BaseConsumer<Reports>>::new(&config)?;
        let mut extents = HashMap::<String, Extent>::new();
        for edge in [Offset::Beginning, Offset::End] {
            let mut list = TopicPartitionList::with_capacity(partitions.len());
            for (topic, partition) in partitions {
                let mut element = list.add_partition(topic, *partition);
                element.set_offset(edge).map_err(failed)?;
            }
            let answers = consumer.offsets_for_times(list, ANSWER).map_err(failed)?;
            for answer in answers.elements() {
                answer.error().map_err(failed)?;
                let Offset::Offset(offset) = answer.offset() else {
                    return Err(failed(KafkaError::MetadataFetch(Code::OffsetNotAvailable)));
                };
                let sum = extents.entry(answer.topic().to_owned()).or_default();
                match edge {
                    Offset::Beginning => sum.start += offset,
                    _ => sum.end += offset,
                }
            }
        }
        Ok(extents)
    }

    /// Writes one record outside any transaction, and returns its offset once it is durable.
    pub(crate) fn append(&self, message: &Message<'_>) -> Result<i64> {
        let _alone = lock(&self.appending);
        let session = self.session()?;
        session
            .send(message)
            .and_then(|()| session.look_up(Some(message.topic)))
            .and_then(|()| session.deliver())
            .inspect_err(|_| self.disconnect())?;
        Ok(session.last_offset())
    }
}

/// A partition that is new, or has a new leader, refuses questions for a moment.
fn patiently<T>(mut ask: impl FnMut() -> Result<T>) -> Result<T> {
    let wait = Wait::up_to(Duration::from_secs(2));
    loop {
        match ask() {
            Err(error) if error.is_transient() && wait.pause(Duration::from_millis(2)) => {}
            answer => return answer,
        }
    }
}
