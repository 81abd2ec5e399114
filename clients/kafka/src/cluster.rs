//! Questions to a cluster, over one standing client that also writes our own small records.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use rdkafka::producer::Producer as _;
use rowtide_model::{Error, ErrorKind, Result, lock};

use crate::admin::Admin;
use crate::config::{Role, Setup};
use crate::error::{from_code, from_kafka};
use crate::handle::{ANSWER, Wait, blocking};
use crate::producer::Session;
use crate::security::Security;
use crate::{ClientSettings, Message, native};

/// How long a cluster may take to answer at all, before we call it unreachable.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
/// Up to this many topics or partitions are asked about one by one, and more in one request.
pub(crate) const FEW: usize = 8;

/// What a cluster looks like now.
#[derive(Debug, Default)]
pub struct Layout {
    pub brokers: Vec<i32>,
    /// The partition count of each topic asked about that exists.
    pub topics: HashMap<String, i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicFacts {
    pub name: String,
    /// Tells it from an earlier topic of the same name. Brokers before 2.8 have none.
    pub id: Option<String>,
    pub partitions: i32,
}

/// A partition's first and next offsets, or their sums over a topic.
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
        self.run(Self::id_now).await
    }

    fn id_now(&self) -> Result<String> {
        let id = self.greet(&*self.session()?, self.settings.security());
        let id = id.inspect_err(|_| self.disconnect())?;
        self.reached.store(true, Ordering::Relaxed);
        Ok(id)
    }

    /// Waits for the cluster's id, and gives up as soon as a broker refuses us.
    fn greet(&self, session: &Session, security: &Security) -> Result<String> {
        // A handshake and a login take several more round trips.
        let wait = Wait::up_to(match security.is_plain() {
            true => FIRST_ANSWER,
            false => ANSWER,
        });
        loop {
            let step = Duration::from_millis(250);
            if let Some(id) = session.native.client().fetch_cluster_id(step) {
                return Ok(id);
            }
            let refused = session.trouble().is_some_and(|it| it.is_refusal());
            if refused || !wait.pause(Duration::from_millis(1)) {
                return Err(self.unreachable(session, security));
            }
        }
    }

    /// An admin client does not report a refusal, so a login of its own is tried by another first.
    pub(crate) fn admin_setup(&self) -> Result<Setup> {
        let Some(setup) = self.settings.admin() else {
            return Ok(self.settings.client(&[]));
        };
        self.greet(&Session::new(&setup, ANSWER)?, &setup.security)?;
        Ok(setup)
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

    /// The names of all topics that this user may see.
    pub async fn topic_names(self: &Arc<Self>) -> Result<Vec<String>> {
        self.run(|cluster| {
            let metadata = cluster.metadata(None)?;
            let topics = metadata.topics().iter();
            Ok(topics.map(|topic| topic.name().to_owned()).collect())
        })
        .await
    }

    /// Those of `topics` that exist, in their order.
    pub async fn describe_topics(self: &Arc<Self>, topics: Vec<String>) -> Result<Vec<TopicFacts>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        self.run(move |cluster| {
            // Unlike the question for ids, this also tells the client of new partitions.
            let counts = cluster.layout_now(&topics)?.topics;
            let names: Vec<_> = topics.iter().map(String::as_str).collect();
            let ids = native::topic_ids(&*cluster.session()?, &names);
            let ids = ids.map_err(|code| from_code(code, "cannot describe topics"))?;
            let facts = topics.into_iter().filter_map(|name| {
                let id = *ids.get(&name)?;
                Some(TopicFacts {
                    id: (id != 0).then(|| format!("{id:032x}")),
                    partitions: *counts.get(&name)?,
                    name,
                })
            });
            Ok(facts.collect())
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

    pub(crate) fn session(&self) -> Result<Arc<Session>> {
        let mut slot = lock(&self.session);
        let session = match slot.take() {
            Some(session) => session,
            None => {
                // A source's user may lack the right to a producer id, and it appends nothing.
                let writes = self.settings.role() == Role::Producer;
                let config = self.settings.client(&[
                    ("enable.idempotence", if writes { "true" } else { "false" }),
                    ("linger.ms", "0"),
                    ("partitioner", "murmur2_random"),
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

    fn unreachable(&self, session: &Session, security: &Security) -> Error {
        let what = format!("cannot reach Kafka at {}", self.settings.brokers());
        let error = security.explain(session.trouble()).during(what);
        match self.reached.load(Ordering::Relaxed) {
            // A broker that goes down in the middle of a handshake seems to refuse us too.
            true => error.with_kind(ErrorKind::Transient),
            false => error,
        }
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let security = self.settings.security();
        if !security.is_plain() && !self.reached.load(Ordering::Relaxed) {
            self.id_now()?;
        }
        let session = self.session()?;
        let reached = self.reached.load(Ordering::Relaxed);
        let limit = if reached { ANSWER } else { FIRST_ANSWER };
        let answer = session.native.client().fetch_metadata(topic, limit);
        let metadata = answer.map_err(|_| {
            self.disconnect();
            self.unreachable(&session, security)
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

    /// Writes to one topic outside any transaction, and returns the last offset once all is durable.
    pub(crate) fn append(&self, topic: &str, messages: &[Message<'_>]) -> Result<i64> {
        let _alone = lock(&self.appending);
        let session = self.session()?;
        (session.topic(topic))
            .and_then(|topic| messages.iter().try_for_each(|it| topic.send(it)))
            .and_then(|()| session.look_up(Some(topic)))
            .and_then(|()| session.deliver())
            .inspect_err(|_| self.disconnect())?;
        Ok(session.last_offset())
    }
}

/// A partition that is new, or has a new leader, refuses questions for a moment.
pub(crate) fn patiently<T>(mut ask: impl FnMut() -> Result<T>) -> Result<T> {
    let wait = Wait::up_to(Duration::from_secs(2));
    loop {
        match ask() {
            Err(error) if error.is_transient() && wait.pause(Duration::from_millis(2)) => {}
            answer => return answer,
        }
    }
}
