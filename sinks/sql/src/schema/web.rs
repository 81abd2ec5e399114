//! Binds all tables that an unlogged cascade may reach, whether or not a record names them.

use std::collections::HashSet;
use std::sync::Arc;

use rowtide_model::sink::{Stage, Target};
use rowtide_model::{Result, lock, now_ms};

use super::Schema;
use crate::apply::{Member, Web};

impl Schema {
    /// Keeps those of all `targets` that have such a foreign key, or that one refers to.
    pub(super) fn note_cascades(&mut self, targets: &[Target]) {
        let tables = targets.iter().filter_map(|it| it.shape.table.as_ref());
        let keys = tables.flat_map(|table| table.cascades.iter().map(move |key| (table, key)));
        let names =
            HashSet::<_>::from_iter(keys.flat_map(|(table, key)| [&table.name, &key.parent]));
        let is_named =
            |target: &&Target| (target.shape.table.iter()).any(|it| names.contains(&it.name));
        self.cascading = (targets.iter().filter(is_named).cloned().collect(), now_ms());
    }

    pub async fn web(&mut self) -> Result<Arc<Web>> {
        if let Some(web) = lock(&self.tenure.web).clone() {
            return Ok(web);
        }
        let ((targets, since_ms), mut members) = (self.cascading.clone(), Vec::new());
        for target in &targets {
            let binding = match target.stage == Stage::Awaiting || target.replacing {
                true => None,
                false => Some(self.bind(target).await?),
            };
            members.extend(Member::new(target, binding));
        }
        let web = Arc::new(Web::new(members, since_ms));
        Ok(lock(&self.tenure.web).insert(web).clone())
    }
}
