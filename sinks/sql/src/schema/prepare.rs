//! Makes each table take the rows of today's source, and still those of yesterday's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_model::settings::nearest;
use rowtide_model::sink::{ExistingRows, Stage, Target};
use rowtide_model::{Error, Result, Table, lock};

use super::Schema;
use super::claim::Claim;
use super::wanted::{Tense, Wanted, table_of};
use crate::dialect::Place;

impl Schema {
    pub async fn prepare(&mut self, targets: &[Target]) -> Result<Vec<String>> {
        self.unbind();
        // Tables that are being emptied come by themselves.
        let is_all = targets.iter().all(|target| target.stage != Stage::Emptying);
        if is_all {
            self.locate(targets)?;
        }
        let mut due = Vec::new();
        for target in targets {
            let (place, (table, _)) = (self.tenure.place_of(target)?, table_of(target)?);
            let is_done = |(known, stage): &(Arc<_>, Stage)| {
                Arc::ptr_eq(known, table) && *stage == target.stage
            };
            if !is_all || !self.prepared.get(&place).is_some_and(is_done) {
                due.push((target, place));
            }
        }
        for (target, place) in &due {
            self.shed_partitions(target, place).await?;
        }
        let occupied = self.occupied(&due).await?;
        if !occupied.is_empty() {
            return Ok(occupied);
        }
        if is_all && !targets.is_empty() {
            self.refuse_idle_types(targets)?;
            self.release_orphans().await?;
        }
        for (target, place) in due {
            self.furnish(target).await?;
            self.align(target, Tense::Today).await?;
            self.prepared
                .insert(place, (table_of(target)?.0.clone(), target.stage));
        }
        if !is_all {
            return Ok(Vec::new());
        }
        let shapes = lock(&self.tenure.setbacks.shapes).clone();
        for target in &shapes {
            let is_captured = |name| {
                self.places
                    .get(name)
                    .is_some_and(|place| self.claims.contains_key(place))
            };
            let (table, _) = table_of(target)?;
            if table.design.is_none() || is_captured(&table.name) {
                self.align(target, Tense::Some).await?;
            }
        }
        lock(&self.tenure.setbacks.shapes).clear();
        // A column that is refused must show before the application has moved, not at its first change.
        if self.tenure.rows_only {
            for target in targets.iter().filter(|it| it.stage == Stage::Streaming) {
                self.bind(target).await?;
            }
            self.unbind();
        }
        Ok(Vec::new())
    }

    /// Notes where each table goes, and refuses two that go to the same place.
    pub(super) fn locate(&mut self, targets: &[Target]) -> Result<()> {
        let mut owners = HashMap::new();
        self.note_cascades(targets);
        self.places.clear();
        for target in targets {
            let (place, name) = (self.tenure.place_of(target)?, &table_of(target)?.0.name);
            if let Some(other) = owners.insert(self.tenure.folded(&place), name) {
                return Err(Error::one_target(other, name, &place));
            }
            self.places.insert(name.clone(), place);
        }
        Ok(())
    }

    /// A misspelt `column.type.*` would show only when a value does not fit.
    fn refuse_idle_types(&self, targets: &[Target]) -> Result<()> {
        let (config, mut used, mut known) = (&self.tenure.config, HashSet::new(), Vec::new());
        if config.types.0.is_empty() || !self.claims.is_empty() {
            return Ok(());
        }
        for target in targets {
            let (table, fields) = table_of(target)?;
            for field in fields {
                used.extend(
                    config
                        .types
                        .of_column(&table.name, field.names())
                        .map(|(key, _)| key),
                );
                known.push(format!("{}.{}", table.name.table, field.name));
            }
        }
        let Some(idle) = config
            .types
            .0
            .keys()
            .find(|key| !used.contains(key.as_str()))
        else {
            return Ok(());
        };
        let near = nearest(idle, known.iter().map(String::as_str)).unwrap_or_default();
        Err(
            Error::usage(format!("setting `column.type.{idle}` applies to no column"))
                .help(format!("the nearest is `{near}`")),
        )
    }

    /// Our claim on the place, unless it is for another of the source's tables.
    pub(super) fn claim_for(&self, place: &Place, source: &Table) -> Option<&Claim> {
        // Topics may share a table, if the user says so. A source's tables may not.
        let is_shared = self.tenure.existing_rows == ExistingRows::Merge && self.places.is_empty();
        self.claims
            .get(place)
            .filter(|claim| claim.source == source.name || is_shared)
    }

    /// Where the table was until the source renamed it, or the user changed `destination`.
    pub(super) fn former_place(&self, target: &Target, place: &Place) -> Option<Place> {
        let design = target.shape.table.as_ref()?.design.as_ref()?;
        if self.claims.contains_key(place)
            || matches!(target.stage, Stage::Awaiting | Stage::Emptying)
        {
            return None;
        }
        let mut claims = self.claims.values();
        let claim = claims.find(|claim| claim.id.as_ref() == Some(&design.id))?;
        Some(claim.place.clone())
    }

    /// The tables that hold rows of others, if that is to stop us. Nothing has been changed yet.
    async fn occupied(&mut self, due: &[(&Target, Place)]) -> Result<Vec<String>> {
        let mut occupied = Vec::new();
        for (target, place) in due {
            if self.tenure.existing_rows == ExistingRows::Stop
                && self.claim_for(place, table_of(target)?.0).is_none()
                && self.former_place(target, place).is_none()
                && let Some(existing) = self.session.describe(place).await?
                && self.has_rows(place, &existing).await?
            {
                occupied.push(place.to_string());
            }
        }
        Ok(occupied)
    }

    pub(super) async fn furnish(&mut self, target: &Target) -> Result<()> {
        let (table, _) = table_of(target)?;
        let design = table
            .design
            .as_ref()
            .filter(|_| self.tenure.dialect.is_like(table) && !self.tenure.rows_only);
        if let Some(surroundings) = design.and_then(|design| design.surroundings.as_ref())
            && self.furnished.as_ref() != Some(surroundings)
        {
            self.session.furnish(surroundings).await?;
            self.furnished = Some(surroundings.clone());
        }
        Ok(())
    }

    pub(super) async fn wanted(&mut self, target: &Target, tense: Tense) -> Result<Wanted> {
        Wanted::new(
            &self.tenure,
            &mut *self.session,
            target,
            tense,
            &self.places,
        )
        .await
    }
}
