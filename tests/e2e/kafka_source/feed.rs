//! A topic on the shared broker that a test writes to by hand.

use std::ops::Range;

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use rowtide_kit::{Broker, PATIENCE, unique_name};

pub struct Feed {
    pub name: String,
    pub producer: BaseProducer,
}

impl Feed {
    pub fn new(partitions: usize) -> Self {
        Self::named(&unique_name(), partitions, &[])
    }

    pub fn named(name: &str, partitions: usize, configs: &[(&str, &str)]) -> Self {
        Broker::shared().create_topic(name, partitions, configs);
        Self::open(name, &[])
    }

    /// Another producer for a topic that exists. It sees the partitions that are there now.
    pub fn open(name: &str, settings: &[(&str, &str)]) -> Self {
        let mut config = Broker::shared().config();
        config
            .set("enable.idempotence", "true")
            .set("linger.ms", "1");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        let producer: BaseProducer = config.create().unwrap();
        producer
            .client()
            .fetch_metadata(Some(name), PATIENCE)
            .unwrap();
        Self {
            name: name.to_owned(),
            producer,
        }
    }

    /// Another producer, inside a transaction.
    pub fn transaction(&self) -> Self {
        let feed = Self::open(&self.name, &[("transactional.id", &unique_name())]);
        feed.producer.init_transactions(PATIENCE).unwrap();
        feed.producer.begin_transaction().unwrap();
        feed
    }

    pub fn record(&self, partition: i32) -> BaseRecord<'_, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    /// Queues a record, for [`Self::flush`].
    pub fn queue(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.producer
            .send(record)
            .map_err(|(error, _)| error)
            .unwrap();
    }

    pub fn flush(&self) {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(std::time::Duration::from_millis(1));
        }
    }

    pub fn put(&self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.queue(BaseRecord {
            key,
            payload: value,
            ..self.record(partition)
        });
        self.flush();
    }

    /// Writes each number as a record.
    pub fn count(&self, partition: i32, numbers: Range<i64>) {
        for number in numbers {
            self.queue(
                self.record(partition)
                    .payload(number.to_string().as_bytes()),
            );
        }
        self.flush();
    }

    /// Removes the records below `offset`, as retention does.
    pub fn expire(&self, partition: i32, offset: i64) {
        let admin: AdminClient<_> = Broker::shared().config().create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset))
            .unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let answer = runtime.block_on(admin.delete_records(&list, &AdminOptions::new()));
        answer.unwrap().elements()[0].error().unwrap();
    }
}

/// What a lag tool sees of `group` in each partition of `topic`.
pub fn group_offsets(group: &str, topic: &str) -> Vec<Option<i64>> {
    let broker = Broker::shared();
    let consumer: BaseConsumer = broker.config().set("group.id", group).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, broker.partitions(topic) as i32 - 1);
    let list = consumer.committed_offsets(list, PATIENCE).unwrap();
    let offsets = list.elements().into_iter().map(|it| it.offset().to_raw());
    offsets.map(|offset| offset.filter(|it| *it >= 0)).collect()
}
