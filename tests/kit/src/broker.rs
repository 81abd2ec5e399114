//! A Kafka broker, as a test's own client sees it.

use std::sync::LazyLock;

use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    TopicResult,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::{PATIENCE, Topic, wait_until};

/// A broker's address, and what a test does to its topics. Each change is visible on return.
pub struct Broker {
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Broker {
    /// The broker that all tests share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            Broker::at(
                &std::env::var("ROWTIDE_TEST_KAFKA")
                    .unwrap_or_else(|_| crate::shared::start_kafka()),
            )
        });
        &SHARED
    }

    /// The broker at `kafka://host:port`.
    pub fn at(url: &str) -> Self {
        let address = url.strip_prefix("kafka://").expect("not a kafka:// URL");
        let admin = config(address)
            .create()
            .expect("cannot make a Kafka client");
        Self {
            address: address.into(),
            admin,
        }
    }

    pub fn url(&self) -> String {
        format!("kafka://{}", self.address)
    }

    /// `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The start of a configuration for any client of this broker.
    pub fn config(&self) -> ClientConfig {
        config(&self.address)
    }

    /// A reader of the topic `name`, which need not exist yet.
    pub fn topic(&self, name: &str) -> Topic {
        Topic::new(self, name)
    }

    /// The names of the topics that start with `prefix`, sorted.
    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let names = self.partition_counts().into_iter().map(|(name, _)| name);
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    /// How many partitions `topic` has: none if it does not exist.
    pub fn partitions(&self, topic: &str) -> usize {
        let found = self
            .partition_counts()
            .into_iter()
            .find(|(name, _)| name == topic);
        found.map_or(0, |(_, count)| count)
    }

    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: usize, configs: &[(&str, &str)]) {
        let count = partitions.try_into().expect("too many partitions");
        let mut topic = NewTopic::new(name, count, TopicReplication::Fixed(1));
        topic.config = configs.to_vec();
        // Unlike the request below, this one waits for a broker that was restarted.
        self.partition_counts();
        let reply = self.admin.create_topics([&topic], &AdminOptions::new());
        self.settle(name, partitions, reply);
    }

    /// Adds partitions until `topic` has `total`.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, total: usize) {
        let partitions = NewPartitions::new(topic, total);
        let reply = self
            .admin
            .create_partitions([&partitions], &AdminOptions::new());
        self.settle(topic, total, reply);
    }

    #[track_caller]
    pub fn delete_topic(&self, topic: &str) {
        let reply = self.admin.delete_topics(&[topic], &AdminOptions::new());
        self.settle(topic, 0, reply);
    }

    /// The value that one of `topic`'s settings has, such as `cleanup.policy`.
    #[track_caller]
    pub fn topic_config(&self, topic: &str, name: &str) -> Option<String> {
        let topic = ResourceSpecifier::Topic(topic);
        let reply = block_on(self.admin.describe_configs([&topic], &AdminOptions::new()));
        let config = reply.expect("the broker does not answer").remove(0);
        config.expect("the broker refuses").get(name)?.value.clone()
    }

    /// Writes one record, placed by its key as Java would place it.
    #[track_caller]
    pub fn produce(&self, topic: &str, key: Option<&[u8]>, value: Option<&[u8]>) {
        let producer: BaseProducer<MustDeliver> = self
            .config()
            .set("partitioner", "murmur2_random")
            .create_with_context(MustDeliver)
            .expect("cannot make a Kafka client");
        let record = BaseRecord {
            key,
            payload: value,
            ..BaseRecord::to(topic)
        };
        producer
            .send(record)
            .map_err(|(error, _)| error)
            .expect("the client refuses the record");
        producer
            .flush(PATIENCE)
            .expect("the broker does not answer");
    }

    /// Asks for all topics, since asking for one by name may create it.
    fn partition_counts(&self) -> Vec<(String, usize)> {
        let metadata = self.admin.inner().fetch_metadata(None, PATIENCE);
        let metadata = metadata.expect("the broker does not answer");
        let topics = metadata.topics().iter();
        topics
            .map(|topic| (topic.name().into(), topic.partitions().len()))
            .collect()
    }

    #[track_caller]
    fn settle(
        &self,
        topic: &str,
        partitions: usize,
        reply: impl Future<Output = KafkaResult<Vec<TopicResult>>>,
    ) {
        let result = block_on(reply)
            .expect("the broker does not answer")
            .remove(0);
        result.expect("the broker refuses");
        wait_until("the broker to show the change", || {
            self.partitions(topic) == partitions
        });
    }
}

/// `flush` succeeds even when a delivery has failed.
struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            panic!("the record was not delivered: {error}");
        }
    }
}

fn config(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("reconnect.backoff.max.ms", "500");
    config
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("cannot start a runtime").block_on(future)
}
