use std::sync::Arc;

use rowtide_model::sink::{
    Capabilities, Encoded, Encoder, Lane, Lease, Owner, Sink, Store, Target, Writer,
};
use rowtide_model::{Checkpoint, Entries, Finding, Record, Result, Type, Value, async_trait};

use crate::source::OPAQUE;
use crate::world::{Step, World, until};

#[async_trait]
impl Sink for World {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            keyed_log: true,
            transactional: true,
            ..Capabilities::default()
        }
    }

    async fn identify(&self) -> Result<String> {
        Ok("memory".into())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        Some(Arc::new(self.clone()))
    }

    async fn take_over(&self, _: &Owner) -> Result<(Arc<dyn Lease>, Checkpoint)> {
        let mut state = self.state();
        state.epoch += 1;
        let tenure = Tenure {
            world: self.clone(),
            epoch: state.epoch,
            pending: Vec::new(),
        };
        Ok((Arc::new(tenure), state.checkpoint.clone()))
    }
}

#[async_trait]
impl Store for World {
    async fn read(&self, _: &str) -> Result<Checkpoint> {
        Ok(self.state().checkpoint.clone())
    }

    async fn request(&self, _: &str, request: &serde_json::Value) -> Result<u64> {
        let requests = &mut self.state().requests;
        requests.push(request.clone());
        Ok(requests.len() as u64)
    }

    async fn requests(&self, _: &str, after: u64) -> Result<Vec<(u64, serde_json::Value)>> {
        let numbered = (1..).zip(self.state().requests.clone());
        Ok(numbered.skip(after as usize).collect())
    }

    async fn forget(&self, _: &str) -> Result<bool> {
        Ok(!std::mem::take(&mut self.state().checkpoint).0.is_empty())
    }
}

/// A lease, and each of its writers.
#[derive(Clone)]
struct Tenure {
    world: World,
    epoch: u64,
    pending: Vec<u8>,
}

#[async_trait]
impl Lease for Tenure {
    async fn prepare(&self, _: &[Target]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>> {
        assert_eq!(target.topic, "documents");
        assert_eq!(
            (&target.shape.value.ty, &target.shape.table),
            (&Type::Any, &None)
        );
        Ok(Box::new(self.world.clone()))
    }

    async fn open(&self, _: Lane) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }

    async fn watch(&self) -> Result<()> {
        self.world.state().confirm(self.epoch)
    }
}

impl Encoder for World {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        self.pass(Step::Encode)?;
        let Value::Wire(codec, document) = record.value else {
            panic!("the value was changed on its way");
        };
        assert_eq!(codec, &OPAQUE);
        batch.extend(document);
        batch.push(b'\n');
        Ok(Encoded::Done)
    }
}

#[async_trait]
impl Writer for Tenure {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        until("the stall to end", || !self.world.state().stalled).await;
        self.pending.extend(batch);
        self.world.pass(Step::Write)
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        tokio::task::yield_now().await;
        self.world.pass(Step::BeforeCommit)?;
        {
            let mut state = self.world.state();
            state.confirm(self.epoch)?;
            let pending = String::from_utf8(std::mem::take(&mut self.pending)).unwrap();
            state.delivered.extend(pending.lines().map(Vec::from));
            state.checkpoint.apply(entries.clone());
        }
        self.world.pass(Step::AfterCommit)
    }
}
