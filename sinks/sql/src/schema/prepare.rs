//! Makes each table take the rows of today's source, and still those of yesterday's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_model::design::Design;
use rowtide_model::settings::nearest;
use rowtide_model::sink::{ExistingRows, Request, Stage, Target};
use rowtide_model::{Error, Finding, Name, Result, Table, TableName, lock};

use super::claim::Claim;
use super::columns::{self, pair};
use super::wanted::{Tense, Wanted, table_of};
use super::{Schema, Work};
use crate::dialect::{Alteration, Existing, Place};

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
        let shapes = lock(&self.tenure.setbacks.shapes).clone();
        for target in shapes.iter().filter(|_| is_all) {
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
        Ok(Vec::new())
    }

    /// Notes where each table goes, and refuses two that go to the same place.
    pub(super) fn locate(&mut self, targets: &[Target]) -> Result<()> {
        let mut owners = HashMap::new();
        self.places.clear();
        for target in targets {
            let (place, name) = (self.tenure.place_of(target)?, &table_of(target)?.0.name);
            if let Some(other) = owners.insert(self.tenure.folded(&place), name) {
                return Err(collision(other, name, &place));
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
                        .chosen_type(&table.name, field.names())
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
    fn former_place(&self, target: &Target, place: &Place) -> Option<Place> {
        let design = target.shape.table.as_ref()?.design.as_ref()?;
        let mut claims = self
            .claims
            .values()
            .filter(|_| !matches!(target.stage, Stage::Awaiting | Stage::Emptying));
        let claim = claims.find(|claim| claim.id.as_ref() == Some(&design.id))?;
        (!self.claims.contains_key(place)).then(|| claim.place.clone())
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
            .filter(|_| self.tenure.dialect.is_like(table));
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

    pub(super) async fn align(&mut self, target: &Target, tense: Tense) -> Result<()> {
        let wanted = self.wanted(target, tense).await?;
        let (plan, place) = (&wanted.plan, &wanted.plan.place);
        if let Some(from) = self
            .former_place(target, place)
            .filter(|_| tense == Tense::Today)
        {
            let is_there = self.session.describe(&from).await?.is_some();
            let claim = Claim {
                place: place.clone(),
                source: plan.source.name.clone(),
                ..self.claims[&from].clone()
            };
            let rename = [Alteration::RenameFrom(from.clone())];
            self.change(
                plan,
                Work::Alter(if is_there { &rename } else { &[] }),
                claim,
            )
            .await?;
            self.claims.remove(&from);
        }
        let claim = self.claim_for(place, &plan.source).cloned();
        let existing = self.session.describe(place).await?;
        let is_new = claim.is_none() || existing.is_none();
        let (mut claim, existing) = match (claim, existing) {
            // Its rows are about to be replaced, and until then no change arrives.
            (Some(_), Some(_))
                if target.stage == Stage::Awaiting
                    && target.replacing
                    && plan.source.design.is_some() =>
            {
                return Ok(());
            }
            // Its creation failed, so whoever has made it since has had other reasons.
            (Some(claim), Some(existing))
                if claim.columns.is_empty() && self.has_rows(place, &existing).await? =>
            {
                (self.adopt(&wanted, &existing).await?, existing)
            }
            (Some(claim), Some(existing)) => (claim, existing),
            (None, Some(existing)) => (self.adopt(&wanted, &existing).await?, existing),
            (Some(_), None)
                if !target.replacing
                    && matches!(target.stage, Stage::Following | Stage::Refreshing) =>
            {
                return self.describe(place).await.map(drop);
            }
            (_, None) => self.create(&wanted).await?,
        };
        Finding::refuse_blockers(&existing.obstacles)?;
        let mut empty = is_new && (claim.made || !self.has_rows(place, &existing).await?);

        let mut existing = match tense {
            Tense::Today => {
                self.loosen(&wanted, target.stage, existing, &mut claim)
                    .await?
            }
            Tense::Some => existing,
        };
        let replaces_theirs =
            is_new && !empty && self.tenure.existing_rows == ExistingRows::Replace;
        if target.stage == Stage::Emptying || replaces_theirs {
            let clear = Work::Clear(self.clear_statement(place, &existing));
            self.change(plan, clear, claim.clone()).await?;
            empty = true;
        }
        if let Some(design) = wanted
            .design
            .as_ref()
            .filter(|design| claim.id.as_ref() != Some(&design.id))
        {
            // Another table has taken the name, and numbers its columns anew.
            claim.id = Some(design.id.clone());
            claim.columns.iter_mut().for_each(|kept| kept.id = None);
        }
        if self
            .align_columns(&wanted, target, &existing, &mut claim, is_new, empty)
            .await?
        {
            existing = self.describe(place).await?;
        }
        let is_loading = empty && matches!(target.stage, Stage::Awaiting | Stage::Emptying);
        let waits_for_copy =
            target.stage == Stage::Awaiting && claim.made && claim.id.is_some() && !claim.finished;
        self.align_key(&wanted, &existing, &mut claim, is_loading || waits_for_copy)
            .await?;
        if is_new && claim.made {
            self.fit_columns(&wanted).await?;
        }
        Ok(())
    }

    async fn create(&mut self, wanted: &Wanted) -> Result<(Claim, Existing)> {
        let mut claim = Claim::new(&wanted.plan, true);
        if !self.tenure.dialect.traits().key_last {
            claim.own_key = wanted.index();
        }
        if !self.tenure.dialect.traits().transactional_ddl {
            // After a crash, a table without its claim would be taken for the user's.
            self.change(&wanted.plan, Work::Alter(&[]), claim.clone())
                .await?;
        }
        self.change(&wanted.plan, Work::Create, claim.clone())
            .await?;
        tracing::debug!("created {}", claim.place);
        let existing = self.describe(&claim.place).await?;
        Ok((claim, existing))
    }

    /// Takes a table as the user has made it. Only later changes to the source's are followed.
    async fn adopt(&mut self, wanted: &Wanted, existing: &Existing) -> Result<Claim> {
        let place = &wanted.plan.place;
        if self.tenure.existing_rows == ExistingRows::Stop && self.has_rows(place, existing).await?
        {
            return Err(ExistingRows::refusal(&[place.to_string()]));
        }
        let mut claim = Claim::new(&wanted.plan, false);
        (claim.built, claim.declined) = wanted.fittings.iter().cloned().partition(|fitted| {
            fitted.fitting.name.is_empty() || existing.names.contains(&fitted.fitting.name)
        });
        Ok(claim)
    }

    /// Says whether it has altered the table.
    async fn align_columns(
        &mut self,
        wanted: &Wanted,
        target: &Target,
        existing: &Existing,
        claim: &mut Claim,
        is_new: bool,
        empty: bool,
    ) -> Result<bool> {
        let (tenure, place) = (self.tenure.clone(), &wanted.plan.place);
        let mut aligned = claim.clone();
        let mut changes = columns::align(
            &tenure,
            &mut *self.session,
            wanted,
            existing,
            &mut aligned,
            empty,
        )
        .await?;
        if !changes.retyped.is_empty() {
            self.make_way(claim, &changes.retyped).await?;
            aligned = claim.clone();
            changes = columns::align(
                &tenure,
                &mut *self.session,
                wanted,
                existing,
                &mut aligned,
                empty,
            )
            .await?;
        }
        let is_followed =
            matches!(target.stage, Stage::Following | Stage::Refreshing) && !empty && !is_new;
        if is_followed && (changes.lacks_values || !changes.missing.is_empty()) {
            self.request(Request::Refill {
                table: wanted.plan.source.name.clone(),
            })
            .await?;
        }
        for name in &changes.missing {
            tracing::warn!("column {name} has gone from {place}, and is added again");
        }
        let is_intricate = |design: &Arc<Design>| {
            !design.parts.is_empty() || existing.columns.iter().any(|column| column.generated)
        };
        if wanted.plan.like && wanted.design.iter().any(is_intricate) && !is_new {
            changes.alterations.push(Alteration::Native {
                sheds: target.stage == Stage::Emptying,
            });
        }
        // Compared with how they were before any rename, which changes their text.
        let before = claim.built.iter().chain(&claim.declined);
        for (fitted, before) in aligned
            .built
            .iter_mut()
            .chain(&mut aligned.declined)
            .zip(before)
        {
            wanted
                .fittings
                .iter()
                .filter(|now| before.stands_for(now))
                .for_each(|now| fitted.respell(now));
        }
        for part in wanted.design.iter().flat_map(|design| &design.parts) {
            if !aligned.parts.contains(part) {
                aligned.parts.push(part.clone());
            }
        }
        *claim = aligned;
        self.change(
            &wanted.plan,
            Work::Alter(&changes.alterations),
            claim.clone(),
        )
        .await?;
        Ok(!changes.alterations.is_empty())
    }

    /// Gives the table the index by which changes find their rows, unless it is `loading`.
    async fn align_key(
        &mut self,
        wanted: &Wanted,
        existing: &Existing,
        claim: &mut Claim,
        loading: bool,
    ) -> Result<()> {
        let mut plan = wanted.plan.clone();
        let index = index_in_target(wanted, claim);
        plan.key = index[..plan.key.len()].to_vec();
        let is_changed = !claim.own_key.is_empty() && !same_columns(&claim.own_key, &index);
        // A record may just lack its key, or be older than the table's.
        if is_changed
            && wanted.design.is_none()
            && (index.is_empty() || plan.source.design.is_some())
        {
            return Ok(());
        }
        if !index.is_empty() || wanted.design.is_some() {
            claim.key.clone_from(&plan.key);
        }
        let waits = loading && self.tenure.dialect.traits().key_last;
        let mut alterations = Vec::new();
        if is_changed || (waits && !claim.own_key.is_empty() && existing.truncates) {
            alterations.push(Alteration::DropKey(std::mem::take(&mut claim.own_key)));
        }
        if !waits && !has_index(&index, existing, claim, plan.history) {
            alterations.push(Alteration::AddKey);
            claim.own_key = index;
        }
        let altered = self
            .change(&plan, Work::Alter(&alterations), claim.clone())
            .await;
        altered.map_err(|error| match error.remedy().is_none() && !error.is_transient() {
            true => error.help(format!(
                "rows are found by ({}), which must be unique: remove the rows that are in the way, or empty the table",
                plan.key.join(", ")
            )),
            false => error,
        })
    }
}

/// [`Wanted::index`], under the names that the target has for those columns.
pub(super) fn index_in_target(wanted: &Wanted, claim: &Claim) -> Vec<Name> {
    let places = pair(wanted, claim);
    let in_target = |name: Name| {
        let input = wanted
            .inputs
            .iter()
            .position(|wish| wish.field.name == name);
        input
            .and_then(|input| places[input])
            .map_or(name, |place| claim.columns[place].name.clone())
    };
    wanted.index().into_iter().map(in_target).collect()
}

pub(super) fn has_index(index: &[Name], existing: &Existing, claim: &Claim, history: bool) -> bool {
    index.is_empty()
        || (history && same_columns(&claim.own_key, index))
        || existing
            .unique_keys
            .iter()
            .any(|key| same_columns(key, index))
}

fn same_columns(left: &[Name], right: &[Name]) -> bool {
    left.len() == right.len() && left.iter().all(|name| right.contains(name))
}

pub(super) fn collision(first: &TableName, second: &TableName, place: &Place) -> Error {
    let full = |name: &TableName| match &name.schema {
        Some(_) if first.db != second.db => format!("{}.{name}", name.db),
        _ => name.to_string(),
    };
    Error::stop(format!("{} and {} would both be written to {place}", full(first), full(second)))
        .help("give `destination` a template that tells them apart, such as [schema]_[table], or leave one out")
}
