//! The source while a pipeline runs.

use std::sync::Arc;

use rowtide_model::source::{Control, Layout, Log, Outbox, Snapshot, Survey};
use rowtide_model::{Position, Result, TableName, async_trait};
use tokio::sync::Mutex;

use crate::catalog::Catalog;
use crate::database::Session;
use crate::poller::Poller;
use crate::{snapshot, stream};

pub struct PollingLog<S: Session> {
    pub poller: Arc<Poller<S>>,
    pub catalog: Mutex<Catalog<S>>,
}

#[async_trait]
impl<S: Session> Log for PollingLog<S> {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        stream::run(&self.poller, from, out, control).await
    }

    async fn end(&self) -> Result<Position> {
        // Drawn under the lock, so that a poll with a later position knows of it.
        self.poller
            .wanted
            .send_modify(|end| *end = self.poller.draw());
        Ok(*self.poller.wanted.borrow())
    }

    async fn survey(&self) -> Result<Survey> {
        self.catalog.lock().await.survey(&self.poller).await
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        snapshot::take(&self.poller, tables).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
