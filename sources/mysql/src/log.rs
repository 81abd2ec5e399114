//! The source while a pipeline runs.

use std::sync::Arc;

use rowtide_client_mysql::design::read_counters;
use rowtide_client_mysql::{Connection, announce};
use rowtide_model::design::Counter;
use rowtide_model::source::{Control, Layout, Log, Margins, Outbox, Snapshot, Survey};
use rowtide_model::{Finding, Position, Result, TableName, async_trait, lock};
use tokio::sync::Mutex;

use crate::capture::Capture;
use crate::lookout::Lookout;
use crate::position::Anchors;
use crate::reconcile::{is_near, reconcile};
use crate::resume::explain;
use crate::snapshot::Snapshots;
use crate::{standing, stream, survey};

/// How often the history is compared with the server's catalog, while nothing suggests a difference.
const SURVEYS_PER_COMPARISON: u32 = 15;

pub(crate) struct MysqlLog {
    capture: Arc<Capture>,
    /// `None` if the pipeline only copies.
    anchors: Option<Mutex<Anchors>>,
    watch: Mutex<Watch>,
    snapshots: Mutex<Snapshots>,
}

struct Watch {
    connection: Connection,
    has_looked: bool,
    is_announced: bool,
    surveys_to_comparison: u32,
    alerts: Vec<Finding>,
}

impl MysqlLog {
    pub fn new(
        capture: Capture,
        anchors: Option<Anchors>,
        connection: Connection,
        has_compared: bool,
    ) -> Self {
        let watch = Watch {
            connection,
            has_looked: false,
            is_announced: capture.demand.temporary,
            surveys_to_comparison: if has_compared {
                SURVEYS_PER_COMPARISON
            } else {
                0
            },
            alerts: Vec::new(),
        };
        Self {
            capture: Arc::new(capture),
            anchors: anchors.map(Mutex::new),
            watch: Mutex::new(watch),
            snapshots: Mutex::default(),
        }
    }

    async fn compare_if_due(&self, watch: &mut Watch) -> Result<()> {
        let capture = &*self.capture;
        let (read, has_unknown) = {
            let tables = lock(&capture.tables);
            let mut all = tables.history.tables().iter();
            let has_unknown =
                all.any(|(name, it)| it.definition.is_none() && capture.captures(&tables, name));
            (tables.read, has_unknown)
        };
        watch.surveys_to_comparison = watch.surveys_to_comparison.saturating_sub(1);
        if capture.demand.streams
            && (has_unknown || watch.surveys_to_comparison == 0)
            && is_near(read, capture.feed.end(&mut watch.connection).await?)
        {
            let mut lookout = Lookout::new(read);
            watch.alerts = reconcile(capture, &mut watch.connection, None, &mut lookout).await?;
            watch.surveys_to_comparison = SURVEYS_PER_COMPARISON;
        }
        Ok(())
    }
}

#[async_trait]
impl Log for MysqlLog {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        let anchors = self.anchors.as_ref();
        let mut anchors = anchors
            .expect("a pipeline that only copies does not stream")
            .lock()
            .await;
        let backlog = self.end().await?;
        let streaming = stream::run(&self.capture, &mut anchors, from, backlog, out, control);
        streaming.await.map_err(explain)
    }

    async fn end(&self) -> Result<Position> {
        let connection = &mut self.watch.lock().await.connection;
        self.capture.feed.end(connection).await
    }

    async fn survey(&self) -> Result<Survey> {
        let (capture, watch) = (&*self.capture, &mut *self.watch.lock().await);
        if !watch.is_announced {
            let announcing = announce(&mut watch.connection, &capture.demand.pipeline);
            watch.is_announced = capture.feed.server.in_time(announcing).await?;
        }
        self.compare_if_due(watch).await.map_err(explain)?;
        let is_first = !std::mem::replace(&mut watch.has_looked, true);
        Ok(Survey {
            news: survey::news(capture, &mut watch.connection, is_first).await?,
            alerts: watch.alerts.clone(),
        })
    }

    async fn margins(&self, floor: Position) -> Result<Margins> {
        let (feed, watch) = (&self.capture.feed, &mut *self.watch.lock().await);
        let measuring = standing::margins(&mut watch.connection, feed.lineage.coordinates(floor));
        feed.server.in_time(measuring).await
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        let mut snapshots = self.snapshots.lock().await;
        snapshots.take(&self.capture, tables).await.map_err(explain)
    }

    async fn counters(&self) -> Result<Vec<Counter>> {
        let (feed, mut watch) = (&self.capture.feed, self.watch.lock().await);
        let reading = read_counters(&mut watch.connection, &feed.database);
        feed.server.in_time(reading).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
