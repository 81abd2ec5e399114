//! Copies an index's documents into a new one, since a field's type cannot change in place.
//!
//! Nothing else is written meanwhile. After a kill the next term removes the draft, and starts over.
//! The server's own reindex would go on without us, and needs more privileges.

use std::time::Duration;

use bytes::Bytes;
use rowtide_documents::Document;
use rowtide_model::{Error, Result};
use serde_json::Value as Json;

use super::mapping::listed;
use super::{Index, Site, pause};
use crate::bulk::{Bulk, Item};
use crate::client::{Call, segment};
use crate::description::Description;
use crate::layout::Plan;
use crate::names::Role;
use crate::search;

const BACK_OFF: Duration = Duration::from_secs(1);

fn shard_failure() -> Error {
    Error::transient("a shard has failed during a rebuild")
}

impl Index {
    pub(super) async fn rebuild(
        &self,
        site: &mut Site,
        index: &Description,
        plan: &Plan,
    ) -> Result<()> {
        let (cluster, name) = (&self.cluster, &self.name);
        let _alone = cluster.traffic.write().await;
        if !self.keeps_source && self.search().finds_any().await? {
            return Err(self.cannot_rebuild(plan, "it does not keep whole documents"));
        }
        self.outgoing(site).await?;
        tracing::info!(
            "rebuilding index `{name}` to widen {}",
            listed(&plan.retyped)
        );
        let draft = self.draft(site, index, plan, true).await?;
        let alias = self.alias_as(Role::Draft(cluster.term));
        let writes = self.count_writes().await?;
        let is_whole = self.copy_to(&alias).await?;
        if index.note().paused.is_none() {
            let draft = Description::of(&cluster.client, &alias).await?;
            pause::resume(&cluster.client, &alias, &draft).await?;
        }
        search::refresh(&cluster.client, &alias).await?;
        if self.count_writes().await? != writes {
            let problem = format!("another program has written to index `{name}` during a rebuild");
            return Err(Error::transient(problem).help("pause it until the rebuild is over"));
        }
        if !is_whole {
            return Err(self.cannot_rebuild(plan, "another program has chosen a routing"));
        }
        self.adopt(site, draft, site.written != site.shown).await
    }

    /// Grows with each insert, update and delete, since a shard's primary numbers them.
    async fn count_writes(&self) -> Result<i64> {
        let call = Call::get(format!("{}/_stats/docs?level=shards", segment(&self.alias)));
        let stats: Json = self.cluster.client.ask(call).await?.parse()?;
        let last_number = |copies: &Json| {
            let mut copies = copies.as_array()?.iter();
            copies.find(|it| it["routing"]["primary"] == true)?["seq_no"]["max_seq_no"].as_i64()
        };
        let index = stats["indices"]
            .as_object()
            .and_then(|it| it.values().next());
        let shards = index.and_then(|it| it["shards"].as_object());
        let shards = shards.filter(|_| stats["_shards"]["failed"] == 0);
        let count = shards.and_then(|it| it.values().map(last_number).sum());
        count.ok_or_else(shard_failure)
    }

    fn cannot_rebuild(&self, plan: &Plan, why: &str) -> Error {
        let (name, fields) = (&self.name, listed(&plan.retyped));
        Error::stop(format!(
            "index `{name}` needs a wider type for {fields}, and cannot be rebuilt: {why}"
        ))
        .help("remove the index, and the table is copied again")
    }

    /// Says whether every document was found.
    async fn copy_to(&self, alias: &str) -> Result<bool> {
        let (mut scroll, mut copied) = (self.search().scroll().await?, 0);
        loop {
            let ids = scroll.next(&self.cluster.client).await?;
            if ids.is_empty() {
                return Ok(copied == scroll.listed);
            }
            copied += self.copy_page(&ids, alias).await?;
        }
    }

    async fn copy_page(&self, ids: &[Bytes], alias: &str) -> Result<u64> {
        let (mut parts, mut copied) = (vec![ids], 0);
        while let Some(ids) = parts.pop() {
            let too_large = match search::get(&self.cluster.client, &self.alias, ids).await? {
                Some(documents) => match self.store(&documents, alias).await? {
                    Some(error) => error,
                    None => {
                        copied += documents.len() as u64;
                        continue;
                    }
                },
                None => Error::stop(format!(
                    "a document of index `{}` is too large to read",
                    self.name
                )),
            };
            if ids.len() == 1 {
                return Err(too_large.beyond_the_record());
            }
            parts.extend(ids.chunks(ids.len().div_ceil(2)));
        }
        Ok(copied)
    }

    /// Returns why the documents are too large for one request, if they are.
    async fn store(&self, documents: &[Document], alias: &str) -> Result<Option<Error>> {
        // They have been through the index's ingest pipeline once.
        let bulk = Bulk {
            options: "pipeline=_none&",
            ..self.cluster.bulk()
        };
        let mut items = Vec::from_iter(documents.iter().map(|document| Item {
            merges: false,
            index: &self.name,
            alias,
            id: &document.id,
            body: Some(&document.body),
        }));
        loop {
            let outcome = bulk.send(&items).await?;
            if let Some((_, error)) = outcome.refused.into_iter().next() {
                return Err(error.beyond_the_record().during("in a rebuild"));
            }
            let Some(later) = outcome.later else {
                return Ok(outcome.too_large);
            };
            tracing::warn!(
                remedy = later.why.remedy(),
                "{}; trying again",
                later.why.message()
            );
            tokio::time::sleep(later.after.unwrap_or(BACK_OFF)).await;
            items = later.places.iter().map(|&place| items[place]).collect();
        }
    }
}
