//! A whole sink around one method. A batch holds its events as JSON, one after another.

use std::sync::Arc;

use rowtide_model::sink::{
    Capabilities, Encoded, Encoder, Lane, Lease, Owner, Sink, Store, Target, Writer,
};
use rowtide_model::{Checkpoint, Entries, Error, Finding, Record, Result, async_trait};
use rowtide_schemas::json;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Mutex;

/// A record. Its key and value stay text, so that no number loses a digit on its way to your types.
#[derive(Debug, Deserialize)]
pub struct Event {
    pub topic: String,
    /// `null` for a table with no key.
    pub key: Box<RawValue>,
    /// For a row or a change, the envelope with `before`, `after`, `source` and `op`.
    pub value: Box<RawValue>,
}

#[async_trait]
pub trait Handler: Send + 'static {
    /// Gets the changes of each row in order. Return `Ok` only when they are safe, since the
    /// position then moves past them. After [`Error::transient`] or a crash, they and some earlier
    /// ones come again; any other error stops the pipeline.
    async fn handle(&mut self, events: Vec<Event>) -> Result<()>;
}

#[derive(Clone)]
pub(super) struct HandlerSink(Arc<Mutex<dyn Handler>>);

impl HandlerSink {
    pub fn new(handler: impl Handler) -> Self {
        Self(Arc::new(Mutex::new(handler)))
    }
}

#[async_trait]
impl Sink for HandlerSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn identify(&self) -> Result<String> {
        Ok("handler".to_owned())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        None
    }

    async fn take_over(&self, _: &Owner) -> Result<(Arc<dyn Lease>, Checkpoint)> {
        Ok((Arc::new(self.clone()), Checkpoint::default()))
    }
}

#[async_trait]
impl Lease for HandlerSink {
    async fn prepare(&self, _: &[Target]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(EventEncoder {
            head: format!(r#"{{"topic":{},"key":"#, serde_json::json!(target.topic)),
            key: target.shape.key.as_ref().map(json::Writer::new),
            value: json::Writer::new(&target.shape.value),
        }))
    }

    async fn open(&self, _: Lane) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }

    async fn watch(&self) -> Result<()> {
        Ok(())
    }
}

struct EventEncoder {
    head: String,
    key: Option<json::Writer>,
    value: json::Writer,
}

impl EventEncoder {
    fn append(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        batch.extend_from_slice(self.head.as_bytes());
        match &mut self.key {
            Some(key) => key.write(&record.key, batch)?,
            None => json::write_any(&record.key, batch)?,
        }
        batch.extend_from_slice(br#","value":"#);
        self.value.write(&record.value, batch)?;
        batch.push(b'}');
        Ok(Encoded::Done)
    }
}

impl Encoder for EventEncoder {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        let start = batch.len();
        let appended = self.append(record, batch);
        appended.inspect_err(|_| batch.truncate(start))
    }
}

#[async_trait]
impl Writer for HandlerSink {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        let events = serde_json::Deserializer::from_slice(&batch).into_iter();
        let events = events.collect::<Result<_, _>>();
        let events = events.map_err(|cause| Error::stop("an event is not JSON").because(cause))?;
        self.0.lock().await.handle(events).await
    }

    async fn commit(&mut self, _: &Entries) -> Result<()> {
        Ok(())
    }
}
