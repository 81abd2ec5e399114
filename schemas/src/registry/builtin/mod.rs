//! The built-in registry. Any number of processes serve it from one journal, and none leads.

mod catalog;
mod fault;
mod ledger;
mod rest;
mod rules;

use std::sync::Arc;

pub use rest::router;
use rowtide_model::{Journal, Result, async_trait};

use self::catalog::Level;
use self::ledger::Ledger;
use self::rules::{Offer, Request};
use super::{Registered, Registry, Version};

pub struct BuiltinRegistry {
    ledger: Arc<Ledger>,
}

impl BuiltinRegistry {
    /// The journal is first read when the registry is first used. Nobody else may read through
    /// this handle of it.
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self {
            ledger: Arc::new(Ledger::new(journal)),
        }
    }

    async fn add(&self, subject: &str, schema: &str, checked: bool) -> Result<u32> {
        let offer = Offer::new(schema, Vec::new())?;
        let request = Request::Register { offer, checked };
        Ok(self.ledger.submit(Some(subject), request).await?.id)
    }
}

#[async_trait]
impl Registry for BuiltinRegistry {
    async fn registered(&self, id: u32) -> Result<Option<Registered>> {
        let found = self
            .ledger
            .read_permanent(|catalog| catalog.content(id).cloned());
        match found.await {
            Ok(content) => Ok(Some(Registered {
                schema: content.schema.clone(),
                kind: None,
                references: content.references.clone(),
            })),
            Err(fault) if fault.code == fault::code::NO_SCHEMA => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn version(&self, subject: &str, number: Option<u32>) -> Result<Option<Version>> {
        let found = self.ledger.read(|catalog| {
            Ok(catalog
                .entry(subject, number, false)
                .ok()
                .map(|entry| Version {
                    version: entry.version,
                    id: entry.id,
                    schema: catalog.schemas[&entry.id].schema.clone(),
                }))
        });
        Ok(found.await?)
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        let numbers = (self.ledger)
            .read(|catalog| Ok(catalog.entries(subject, false).map(|e| e.version).collect()));
        Ok(numbers.await?)
    }

    async fn is_unchecked(&self, subject: &str) -> Result<bool> {
        let level = self.ledger.read(|catalog| Ok(catalog.level(Some(subject))));
        Ok(level.await? == Level::None)
    }

    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        self.add(subject, schema, true).await
    }

    async fn overrule(&self, subject: &str, schema: &str) -> Result<u32> {
        self.add(subject, schema, false).await
    }
}
