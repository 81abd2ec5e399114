//! The source while a pipeline runs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rowtide_model::source::{Control, Demand, Layout, Log, Margins, Outbox, Snapshot, Survey};
use rowtide_model::{Position, Result, TableName, async_trait, lock};

use crate::catalog::Catalog;
use crate::deployment::Deployment;
use crate::listing::{Listing, list};
use crate::position::ClusterTime;
use crate::snapshot::{self, Bookmarks};
use crate::stream::{Collections, Stream};
use crate::{Config, check, indexes};

pub(crate) struct Capture {
    pub deployment: Deployment,
    pub demand: Demand,
    pub catalog: Mutex<Catalog>,
    pub bookmarks: Bookmarks,
    /// The look that the start has taken, until the first survey reports it. Two surveys may run
    /// at once, and the older listing must not be the last word, so they take turns by this lock.
    first_look: tokio::sync::Mutex<Option<(Listing, ClusterTime)>>,
    leaves_some_out: AtomicBool,
}

impl Capture {
    pub fn new(
        deployment: Deployment,
        demand: Demand,
        catalog: Catalog,
        first_look: (Listing, ClusterTime),
    ) -> Self {
        Self {
            deployment,
            demand,
            catalog: Mutex::new(catalog),
            bookmarks: Bookmarks::default(),
            first_look: Some(first_look).into(),
            leaves_some_out: AtomicBool::new(false),
        }
    }

    pub fn config(&self) -> &Config {
        &self.deployment.config
    }

    /// Whether the last survey saw collections that are not captured.
    pub fn leaves_some_out(&self) -> bool {
        self.leaves_some_out.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Log for Capture {
    /// The server needs no acknowledgement, and the stream asks the runtime often enough whether to stop.
    async fn stream(&self, from: Position, out: &mut dyn Outbox, _: Control) -> Result<()> {
        let handler = Collections::new(self, from, out);
        Stream::new(&self.deployment, handler, from).run(out).await
    }

    async fn end(&self) -> Result<Position> {
        Ok(self.deployment.now().await?.passed())
    }

    async fn survey(&self) -> Result<Survey> {
        let mut turn = self.first_look.lock().await;
        let (mut listing, now) = match turn.take() {
            Some(look) => look,
            None => (list(&self.deployment).await?, self.deployment.now().await?),
        };
        if self.demand.indexes {
            let captured = check::captured(&listing, &self.demand);
            let due = lock(&self.catalog).due_for_indexes(&listing, captured);
            indexes::describe(&self.deployment, &mut listing, due).await?;
        }
        let some = self.deployment.output.is_some()
            || listing.keys().any(|name| !self.demand.tables.matches(name));
        self.leaves_some_out.store(some, Ordering::Relaxed);
        Ok(lock(&self.catalog).update(&listing, now, &self.demand))
    }

    async fn margins(&self, _: Position) -> Result<Margins> {
        self.deployment.margins().await
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        snapshot::take(self, tables).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
