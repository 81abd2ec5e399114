//! Keeps librdkafka's blocking calls away from async tasks, and collects what it reports.

use std::ops::Deref;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message};
use rowtide_model::{Error, Result, lock};

use crate::config::Setup;
use crate::error::from_kafka;
use crate::native;
use crate::security::{Renewal, Trouble};

/// How long a question to a broker may take.
pub(crate) const ANSWER: Duration = Duration::from_secs(10);

/// Runs `work` on a new thread. Tokio's pool would make the process's exit wait for it.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    thread::Builder::new()
        .spawn(move || sender.send(work()).is_ok())
        .map_err(|cause| Error::transient("cannot start a thread").because(cause))?;
    let panicked = |_| Error::stop("a call to Kafka panicked");
    receiver.await.map_err(panicked)?
}

/// Paces a wait for something that librdkafka does not signal. Each pause is a small part of the
/// time waited so far, so a short wait ends promptly and a long one costs nothing.
pub(crate) struct Wait {
    start: Instant,
    limit: Duration,
}

impl Wait {
    pub fn up_to(limit: Duration) -> Self {
        Self {
            start: Instant::now(),
            limit,
        }
    }

    pub fn left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    /// `None` once the time is up.
    pub fn next_pause(&self, shortest: Duration) -> Option<Duration> {
        let waited = self.start.elapsed();
        (waited < self.limit).then(|| (waited / 8).clamp(shortest, Duration::from_millis(250)))
    }

    /// Says whether there was time left to pause.
    pub fn pause(&self, shortest: Duration) -> bool {
        self.next_pause(shortest).map(thread::sleep).is_some()
    }
}

/// A producer, a consumer or an admin client.
pub(crate) trait Kind: FromClientConfigAndContext<Reports> + Send + Sync + 'static {
    fn base(&self) -> &Client<Reports>;
}

impl Kind for BaseProducer<Reports> {
    fn base(&self) -> &Client<Reports> {
        self.client()
    }
}

impl Kind for BaseConsumer<Reports> {
    fn base(&self) -> &Client<Reports> {
        self.client()
    }
}

impl Kind for AdminClient<Reports> {
    fn base(&self) -> &Client<Reports> {
        self.inner()
    }
}

/// A librdkafka handle that is closed in the background: closing joins its threads, which takes
/// from 100 ms to as long as a name lookup.
pub(crate) struct Handle<T: Kind> {
    client: Option<Arc<T>>,
    before_closing: fn(&T),
    _renewal: Option<Renewal>,
}

impl<T: Kind> Handle<T> {
    /// It blocks, to read key stores or to fetch a token.
    pub fn new(Setup { config, security }: &Setup) -> Result<Self> {
        let client: T = (security.complete(config)?)
            .create_with_context(Reports::default())
            .map_err(|error| from_kafka(&error, "cannot set up a Kafka client"))?;
        let client = Arc::new(client);
        let weak = Arc::downgrade(&client);
        let renewal = security.tokens().map(|tokens| {
            tokens.supply(move |token| match weak.upgrade() {
                Some(client) => native::set_token(client.base(), token),
                None => Ok(()),
            })
        });
        Ok(Self {
            _renewal: renewal.transpose()?,
            client: Some(client),
            before_closing: |_| (),
        })
    }

    pub fn before_closing(mut self, action: fn(&T)) -> Self {
        self.before_closing = action;
        self
    }
}

impl<T: Kind> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.client.as_deref().expect("taken only when dropped")
    }
}

impl<T: Kind> Handle<T> {
    /// Blocks until it is closed, which a drop leaves to another thread.
    pub fn close_here(mut self) {
        if let Some(client) = self.client.take() {
            (self.before_closing)(&client);
        }
    }
}

impl<T: Kind> Drop for Handle<T> {
    fn drop(&mut self) {
        let (client, action) = (self.client.take(), self.before_closing);
        // If no thread can be had, the closure is dropped here, and the client with it.
        let _ = thread::Builder::new().spawn(move || client.as_deref().map(action));
    }
}

/// What a client has reported so far. It fills up only while the client is polled.
#[derive(Default)]
pub(crate) struct Reports {
    /// The first delivery that failed. It is never cleared, so no later commit can succeed.
    pub undelivered: OnceLock<Error>,
    pub last_offset: AtomicI64,
    /// Why the latest connection failed, or why one was refused.
    pub trouble: Mutex<Option<Trouble>>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        match error.rdkafka_error_code() {
            None | Some(Code::AllBrokersDown | Code::PartitionEOF) => {}
            Some(code) => {
                let (new, mut kept) = (Trouble::new(code, reason), lock(&self.trouble));
                // A broker or an address that is down must not hide another's refusal.
                if new.is_refusal() || !kept.as_ref().is_some_and(Trouble::is_refusal) {
                    *kept = Some(new);
                }
            }
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) => self.last_offset.store(message.offset(), Ordering::SeqCst),
            Err((error, message)) => {
                let what = format_args!("cannot write to topic {}", message.topic());
                self.undelivered.get_or_init(|| from_kafka(error, what));
            }
        }
    }
}
