//! What one term does with its indices.

use std::sync::{Arc, Mutex, Weak};

use rowtide_documents::{Document, Form, Opened, Outcome, Query, Session, Write};
use rowtide_model::sink::Target;
use rowtide_model::{Error, Result, TableName, async_trait, lock};
use serde_json::json;

use crate::bulk::Item;
use crate::document::{self, Finished, JsonForm};
use crate::index::{self, Cluster, Index};
use crate::names::{self, DIGEST_FIELD};
use crate::search::{self, MOST_HITS};

pub struct SearchSession {
    cluster: Arc<Cluster>,
    passes_over_refusals: bool,
    /// Each index that is open, with its identity.
    open: Mutex<Vec<(Weak<Index>, String)>>,
}

impl SearchSession {
    pub fn new(cluster: Cluster, passes_over_refusals: bool) -> Self {
        Self {
            passes_over_refusals,
            cluster: Arc::new(cluster),
            open: Mutex::default(),
        }
    }

    /// Two names may be aliases of one index, where their tables would overwrite each other's rows.
    fn keep(
        &self,
        Opened {
            collection,
            identity,
        }: Opened<Index>,
    ) -> Result<Opened<Arc<Index>>> {
        let mut open = lock(&self.open);
        let mut same = open
            .iter()
            .filter(|it| it.1 == identity)
            .filter_map(|it| it.0.upgrade());
        if let Some(other) = same.find(|other| other.name != collection.name) {
            return Err(Error::stop(format!(
                "`{}` and `{}` are the same index",
                other.name, collection.name
            ))
            .help("give each table an index of its own"));
        }
        let collection = Arc::new(collection);
        open.push((Arc::downgrade(&collection), identity.clone()));
        Ok(Opened {
            collection,
            identity,
        })
    }

    fn indices(&self) -> Vec<Arc<Index>> {
        lock(&self.open)
            .iter()
            .filter_map(|it| it.0.upgrade())
            .collect()
    }
}

#[async_trait]
impl Session for SearchSession {
    type Collection = Arc<Index>;

    const NOUN: &str = "index";

    fn name(&self, table: &TableName, chosen: Option<&str>) -> Result<String> {
        names::index(chosen.unwrap_or(&table.table))
    }

    async fn open(&self, name: &str) -> Result<Option<Opened<Arc<Index>>>> {
        let opened = self.cluster.open(name).await?;
        opened.map(|opened| self.keep(opened)).transpose()
    }

    async fn create(&self, name: &str, _: &Target) -> Result<Opened<Arc<Index>>> {
        self.keep(self.cluster.create(name).await?)
    }

    async fn is_occupied(&self, index: &Arc<Index>) -> Result<bool> {
        index.search().finds_any().await
    }

    async fn prepare(&self, index: &Arc<Index>, target: &Target) -> Result<()> {
        index.layout.foresee(document::declared(target));
        index.update_mapping(false).await
    }

    fn form(&self, index: &Arc<Arc<Index>>, target: &Target) -> Result<Box<dyn Form>> {
        Ok(match Finished::of(&index.layout, target) {
            Some(finished) => Box::new(finished),
            None => Box::new(JsonForm::new(index.layout.clone(), target)),
        })
    }

    async fn write(&self, writes: &[Write<Arc<Index>>]) -> Result<Outcome> {
        for run in writes.chunk_by(|one, next| Arc::ptr_eq(&one.collection, &next.collection)) {
            let index = &run[0].collection;
            index.update_mapping(true).await?;
            index
                .expect_load(run.iter().filter(|it| it.loading).count())
                .await?;
        }
        let items = Vec::from_iter(writes.iter().map(|write| Item {
            index: &write.collection.name,
            alias: &write.collection.alias,
            id: &write.id,
            body: write.body.as_deref(),
            merges: write.merges,
        }));
        let _shared = self.cluster.traffic.read().await;
        self.cluster.bulk().send(&items).await
    }

    async fn clear(&self, index: &Arc<Index>, copy_follows: bool) -> Result<()> {
        index.clear(copy_follows).await
    }

    async fn loaded(&self, index: &Arc<Index>) -> Result<()> {
        index.publish().await
    }

    async fn look_up(&self, index: &Arc<Index>, query: Query<'_>) -> Result<Option<Vec<Document>>> {
        let (cluster, search) = (&self.cluster, index.search());
        let (queries, with_bodies) = match query {
            Query::Digests(digests) => {
                let some = digests.chunks(MOST_HITS as usize);
                (
                    some.map(|some| json!({"terms": {DIGEST_FIELD: some}}))
                        .collect(),
                    false,
                )
            }
            _ if !index.keeps_source => return Ok(None),
            Query::Ids(ids) => {
                return index
                    .reading(search::get(&cluster.client, &index.alias, ids))
                    .await;
            }
            Query::Having {
                target,
                columns,
                values,
            } => {
                match search::having(
                    &index.layout,
                    target,
                    columns,
                    values,
                    cluster.server.is_recent,
                ) {
                    Some(queries) => (queries, true),
                    None => return Ok(None),
                }
            }
        };
        // The queries go by the layout.
        index.update_mapping(true).await?;
        index.reading(search.run(&queries, with_bodies)).await
    }

    fn overlay(&self, body: &[u8], part: &[u8], id: &[u8], out: &mut Vec<u8>) -> Result<()> {
        document::overlay(body, part, id, out)
    }

    fn passes_over_refusals(&self) -> bool {
        self.passes_over_refusals
    }

    async fn watch(&self) -> Result<()> {
        index::watch(&self.cluster.client, &self.indices()).await
    }

    async fn end(&self) -> Result<()> {
        for index in self.indices() {
            index.leave().await?;
        }
        Ok(())
    }
}
