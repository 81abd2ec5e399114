//! The source's log, with typed tables in its surveys and its snapshots.

use std::sync::{Arc, Mutex};

use rowtide_model::source::{Control, Layout, Log, Margins, News, Outbox, Snapshot, Survey};
use rowtide_model::{Position, Result, TableName, async_trait, lock};

use super::catalog::{Catalog, shape_of};
use super::copy::{self, TypedView};
use super::stream::TypedOutbox;

pub struct TypedLog {
    plain: Arc<dyn Log>,
    pub catalog: Arc<Catalog>,
    /// The first survey, until the runtime asks for it.
    first: Mutex<Option<Survey>>,
}

impl TypedLog {
    /// Takes a sample of each collection that has no columns yet.
    pub async fn new(plain: Arc<dyn Log>, catalog: Catalog) -> Result<Self> {
        let first = plain.survey().await?;
        let is_new = |(name, news): &&(TableName, News)| {
            matches!(news, News::Present { .. }) && !catalog.knows(name)
        };
        let new = first.news.iter().filter(is_new);
        let new = Vec::from_iter(new.map(|(name, _)| (name.clone(), None)));
        if !new.is_empty() {
            let snapshot = plain.snapshot(&new).await?;
            let mut reader = snapshot.view.reader().await?;
            for plan in snapshot.plans.iter().flatten() {
                let sample = copy::sample(&mut *reader, plan).await?;
                catalog.begin(&plan.envelope.table().name, &sample.documents())?;
            }
        }
        Ok(Self {
            plain,
            catalog: Arc::new(catalog),
            first: Some(first).into(),
        })
    }
}

#[async_trait]
impl Log for TypedLog {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        let mut out = TypedOutbox::new(out, &self.catalog, from);
        self.plain.stream(from, &mut out, control).await
    }

    async fn end(&self) -> Result<Position> {
        self.plain.end().await
    }

    async fn survey(&self) -> Result<Survey> {
        let first = lock(&self.first).take();
        let mut survey = match first {
            Some(first) => first,
            None => self.plain.survey().await?,
        };
        for (_, news) in &mut survey.news {
            if let News::Present { envelope, .. } = news {
                *envelope = self.catalog.announce(envelope);
            }
        }
        Ok(survey)
    }

    async fn margins(&self, floor: Position) -> Result<Margins> {
        self.plain.margins(floor).await
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        let mut snapshot = self.plain.snapshot(tables).await?;
        let mut view = TypedView::new(snapshot.view, self.catalog.clone());
        for plan in snapshot.plans.iter_mut().flatten() {
            let version = self.catalog.version(&shape_of(&plan.envelope));
            let plain = plan.clone();
            plan.envelope = version.envelope.clone();
            view.add(plain, version);
        }
        snapshot.view = Arc::new(view);
        Ok(snapshot)
    }

    async fn close(&self) -> Result<()> {
        self.plain.close().await
    }

    fn is_exhausted(&self) -> bool {
        self.plain.is_exhausted()
    }
}
