//! A producer whose commit succeeds only if every record before it was delivered.
//!
//! librdkafka counts a record as in flight until it is acknowledged or its failure has been
//! reported to us. So when the count is 0 and no failure is known, all were delivered. An empty
//! queue alone, which is what `flush` waits for, proves nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer as _, PurgeConfig};
use rowtide_model::{Error, Result, lock};

use crate::ClientSettings;
use crate::backlog::Backlog;
use crate::config::Setup;
use crate::error::{from_code, from_kafka};
use crate::handle::{ANSWER, Handle, Reports, Wait, blocking};
use crate::native::{self, Pair, Topic};
use crate::security::Trouble;

type Native = BaseProducer<Reports>;

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub partition: i32,
    /// Milliseconds since 1970; 0 means now.
    pub time: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

/// The blocking calls, for any thread.
pub(crate) struct Session {
    pub native: Handle<Native>,
    timeout: Duration,
}

impl Session {
    pub fn new(setup: &Setup, timeout: Duration) -> Result<Self> {
        let native = Handle::<Native>::new(setup)?.before_closing(abandon);
        Ok(Self { native, timeout })
    }

    /// Hands librdkafka's waiting reports and logs to [`Reports`].
    pub fn serve(&self) {
        serve(&self.native);
    }

    /// Why it has no connection, if it knows.
    pub fn trouble(&self) -> Option<Trouble> {
        self.serve();
        lock(&self.native.context().trouble).clone()
    }

    /// Besides its answer, this gets librdkafka going. It looks up a new topic only once a second,
    /// and asks again for a producer id only every 500 ms, or else when metadata arrives.
    pub fn look_up(&self, topic: Option<&str>) -> Result<()> {
        let answer = self.native.client().fetch_metadata(topic, ANSWER);
        answer
            .map(drop)
            .map_err(|error| from_kafka(&error, "cannot reach Kafka"))
    }

    pub fn topic(self: &Arc<Self>, name: &str) -> Result<Topic> {
        Topic::new(self.clone(), name).ok_or_else(|| {
            from_code(
                Code::InvalidTopic,
                format_args!("cannot write to topic {name}"),
            )
        })
    }

    /// Fails if any delivery has failed.
    pub fn in_flight(&self) -> Result<usize> {
        self.serve();
        // In this order: a failure is recorded before its record leaves the count.
        let count = self.native.in_flight_count();
        if let Some((code, reason)) = self.native.client().fatal_error() {
            return Err(from_code(code, reason));
        }
        match self.native.context().undelivered.get() {
            Some(error) => Err(error.clone()),
            None => Ok(count.max(0) as usize),
        }
    }

    /// Sends everything now, and waits until it is delivered.
    pub fn deliver(&self) -> Result<()> {
        let wait = Wait::up_to(self.timeout);
        while self.in_flight()? > 0 {
            // A flush does not end while a report waits to be served, so it is done in steps.
            let step = wait.next_pause(Duration::from_millis(2));
            native::flush(self, step.ok_or_else(|| self.stalled())?);
        }
        Ok(())
    }

    /// The offset of the record that was delivered last, if the client reports successes.
    pub fn last_offset(&self) -> i64 {
        self.native.context().last_offset.load(Ordering::SeqCst)
    }

    fn stalled(&self) -> Error {
        let seconds = self.timeout.as_secs();
        Error::transient(format!("Kafka has not acknowledged a write in {seconds} s"))
    }

    fn fence(&self, topic: &str) -> Result<()> {
        let wait = Wait::up_to(self.timeout);
        while let Some(step) = wait.next_pause(Duration::from_millis(3)) {
            match self.native.init_transactions(step) {
                Ok(()) => return self.begin(),
                Err(KafkaError::Transaction(cause)) if cause.is_retriable() => {
                    self.serve();
                    self.look_up(Some(topic))?;
                }
                Err(error) => return Err(from_kafka(&error, "cannot start transactions")),
            }
        }
        Err(
            from_code(Code::CoordinatorNotAvailable, "cannot start transactions")
                .help("`rowtide check` says whether the cluster can keep transactions"),
        )
    }

    /// The broker learns of a transaction with its first record, so an empty one may wait for ever.
    fn begin(&self) -> Result<()> {
        let begun = self.native.begin_transaction();
        begun.map_err(|error| from_kafka(&error, "cannot begin a transaction"))
    }

    fn commit(&self) -> Result<()> {
        self.deliver()?;
        let committed = self.native.commit_transaction(self.timeout);
        committed.map_err(|error| from_kafka(&error, "cannot commit a transaction"))?;
        self.begin()
    }
}

/// A poll serves one event, and the count includes those that wait.
fn serve(native: &Native) {
    let mut count = native.in_flight_count();
    while count > 0 {
        native.poll(Duration::ZERO);
        let before = std::mem::replace(&mut count, native.in_flight_count());
        if count >= before {
            break;
        }
    }
}

/// Consumers wait behind an open transaction, so it is aborted now if the broker can be reached.
fn abandon(native: &Native) {
    native.purge(PurgeConfig::default().queue().inflight());
    serve(native);
    // This fails where there is nothing to abort, or where the broker's timeout must do it.
    let _ = native.abort_transaction(Duration::from_secs(2));
}

/// An idempotent producer. After an error, or a call that was cancelled, it must be dropped.
pub struct Producer {
    session: Arc<Session>,
    backlog: Backlog,
    batch_size: usize,
}

impl Producer {
    /// Connects without disturbing any other producer. `topic` is one that it will write to, and
    /// the user's settings win over `defaults`.
    pub async fn connect(
        settings: &ClientSettings,
        defaults: &[(&str, &str)],
        topic: &str,
    ) -> Result<Self> {
        let config = settings.producer(defaults);
        // A little longer than librdkafka's own timeout, whose error says more.
        let timeout = settings.transaction_timeout() + Duration::from_secs(2);
        let session = blocking(move || Session::new(&config, timeout)).await?;
        let producer = Self {
            session: Arc::new(session),
            backlog: Backlog::default(),
            batch_size: settings.batch_size(),
        };
        producer.look_up(Some(topic)).await?;
        Ok(producer)
    }

    /// Learns where a topic is, or all are. Otherwise its first record waits for up to a second.
    pub async fn look_up(&self, topic: Option<&str>) -> Result<()> {
        let (session, topic) = (self.session.clone(), topic.map(str::to_owned));
        blocking(move || session.look_up(topic.as_deref())).await
    }

    /// Ends every earlier producer with this `transactional.id`, waits until its last transaction
    /// is committed or aborted, and begins one.
    pub async fn fence(&self, topic: &str) -> Result<()> {
        let (session, topic) = (self.session.clone(), topic.to_owned());
        blocking(move || session.fence(&topic)).await
    }

    /// The search takes a lock and grows with the count of topics, so keep the result.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        self.session.topic(name)
    }

    /// Queues a record without waiting. [`Self::make_room`] bounds the queue.
    pub fn send(&mut self, topic: &Topic, message: &Message<'_>) -> Result<()> {
        let headers = message.headers.iter();
        let headers: usize = headers
            .map(|(key, value)| key.len() + size([*value, None]))
            .sum();
        self.backlog
            .add(size([message.key, message.value]) + headers);
        self.backlog
            .add_destination(topic.name.as_ptr().addr(), message.partition);
        topic.send(message)
    }

    /// As [`Self::send`] for many records of one partition, with no headers and the time of now.
    pub fn send_all<'a>(
        &mut self,
        topic: &Topic,
        partition: i32,
        records: impl Iterator<Item = Pair<'a>>,
    ) -> Result<()> {
        self.backlog
            .add_destination(topic.name.as_ptr().addr(), partition);
        let sent = topic.produce(
            partition,
            records.inspect(|record| self.backlog.add(size(*record))),
        );
        sent.map_err(|code| topic.refusal(code))
    }

    /// Waits while the queue is full. Fails if any delivery has failed.
    pub async fn make_room(&mut self) -> Result<()> {
        self.await_full_batches(Backlog::is_full).await?;
        if self.backlog.is_full() {
            self.deliver().await?;
        }
        Ok(())
    }

    /// Waits until everything sent is delivered.
    pub async fn deliver(&mut self) -> Result<()> {
        self.finish(Session::deliver).await
    }

    /// Commits everything sent, and begins the next transaction.
    pub async fn commit(&mut self) -> Result<()> {
        self.finish(Session::commit).await
    }

    async fn finish(&mut self, work: fn(&Session) -> Result<()>) -> Result<()> {
        self.await_full_batches(|_| true).await?;
        let session = self.session.clone();
        blocking(move || work(&session)).await?;
        self.backlog.observe(0);
        Ok(())
    }

    /// Lets full batches leave by themselves, for as long as `needed`. librdkafka has one request
    /// in flight for each partition, and spins on a core while another one is overdue. So
    /// `linger.ms` is long, and a flush, which makes all overdue, is kept for the remainder.
    async fn await_full_batches(&mut self, needed: fn(&Backlog) -> bool) -> Result<()> {
        let wait = Wait::up_to(self.session.timeout);
        loop {
            let in_flight = self.session.in_flight()?;
            self.backlog.observe(in_flight);
            if !needed(&self.backlog) || !self.backlog.has_full_batch(in_flight, self.batch_size) {
                return Ok(());
            }
            let pause = wait.next_pause(Duration::from_micros(500));
            tokio::time::sleep(pause.ok_or_else(|| self.session.stalled())?).await;
        }
    }
}

impl Topic {
    pub(crate) fn send(&self, message: &Message<'_>) -> Result<()> {
        self.produce_one(message).map_err(|code| self.refusal(code))
    }

    /// A refusal is most often the result of an earlier failure, which says more.
    fn refusal(&self, code: Code) -> Error {
        let (name, error) = (&self.name, KafkaError::MessageProduction(code));
        let earlier = self.session.in_flight().err();
        earlier.unwrap_or_else(|| from_kafka(&error, format_args!("cannot write to topic {name}")))
    }
}

fn size(parts: Pair<'_>) -> usize {
    parts.iter().flatten().map(|bytes| bytes.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kf1_a_failed_delivery_is_an_error_although_the_queue_is_empty() {
        // With no broker named, nothing is contacted and the record times out.
        let mut setup = Setup::default();
        setup.config.set("message.timeout.ms", "10");
        let session = Arc::new(Session::new(&setup, ANSWER).unwrap());
        let topic = session.topic("orders").unwrap();
        topic.send(&Message::default()).unwrap();
        session.native.flush(ANSWER).unwrap();
        assert_eq!(
            session.commit().unwrap_err().code(),
            Some("MessageTimedOut")
        );
    }
}
