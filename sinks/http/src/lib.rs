//! Webhooks: POSTs each event as JSON, alone or in batches.
//!
//! Invariant: a commit returns only when the receiver has answered every event before it with 2xx,
//! or the user has asked to pass over it. The runtime saves the position afterwards, so a crash
//! repeats events, under the ids that they had, and loses none.

mod carrier;
mod config;
mod encoder;
mod endpoint;
mod frame;
mod id;
mod signature;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use rowtide_courier::{Courier, Trouble};
use rowtide_model::settings::Reader;
use rowtide_model::sink::{
    Appetite, Capabilities, Encoder, Lane, Lease, Owner, Sink, Store, Target, Writer,
};
use rowtide_model::{Checkpoint, Error, Finding, Result, async_trait};

use self::carrier::Poster;
pub use self::config::Config;
use self::encoder::EventEncoder;
use self::endpoint::Endpoint;
use self::id::Ids;
use self::writer::OrderedWriter;

/// What is read ahead commits as one, so with a slow receiver a kill repeats about this much.
const APPETITE: Appetite = Appetite {
    bulk_commit: Duration::from_secs(1),
    queue_bytes: 512 << 10,
};

pub struct WebhookSink {
    config: Arc<Config>,
    endpoint: Arc<Endpoint>,
}

impl WebhookSink {
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let config = Arc::new(Config::read(reader));
        let endpoint = Arc::new(Endpoint::new(url, &config, reader)?);
        Ok(Self { config, endpoint })
    }
}

#[async_trait]
impl Sink for WebhookSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            values_only: true,
            fires_events: true,
            appetite: Some(APPETITE),
            ..Capabilities::default()
        }
    }

    fn credentials(&self) -> Vec<String> {
        self.endpoint.credentials.clone()
    }

    async fn identify(&self) -> Result<String> {
        Ok(self.endpoint.identity())
    }

    /// Any request might set something off, so none is sent.
    async fn check(&self) -> Result<Vec<Finding>> {
        let advice = self.endpoint.is_exposed().then(|| {
            Finding::advice(
                format!("rows and headers travel unencrypted to {}", self.endpoint),
                "use https://, unless the network is trusted",
            )
        });
        Ok(Vec::from_iter(advice))
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        None
    }

    async fn take_over(&self, owner: &Owner) -> Result<(Arc<dyn Lease>, Checkpoint)> {
        let poster = Poster {
            endpoint: self.endpoint.clone(),
            config: self.config.clone(),
            pipeline: owner.pipeline.clone(),
        };
        let lease = WebhookLease {
            poster: Arc::new(poster),
            ids: Arc::new(Ids::new(&owner.pipeline)),
            trouble: Arc::default(),
        };
        Ok((Arc::new(lease), Checkpoint::default()))
    }
}

struct WebhookLease {
    poster: Arc<Poster>,
    ids: Arc<Ids>,
    trouble: Arc<Trouble>,
}

#[async_trait]
impl Lease for WebhookLease {
    async fn prepare(&self, _: &[Target]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>> {
        let (config, ids) = (self.poster.config.clone(), self.ids.clone());
        Ok(Box::new(EventEncoder::new(&target.shape, config, ids)))
    }

    async fn open(&self, _: Lane) -> Result<Box<dyn Writer>> {
        let limits = self.poster.config.limits();
        let courier = Courier::new(self.poster.clone(), limits, self.trouble.clone());
        Ok(Box::new(OrderedWriter::new(courier, limits.lines)))
    }

    async fn watch(&self) -> Result<()> {
        Ok(())
    }

    fn trouble(&self) -> Option<Error> {
        self.trouble.current()
    }
}
