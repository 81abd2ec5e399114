//! Takes off the indexes and constraints that are in the way of rows still to come.

use rowtide_model::design::{Fitting, FittingKind};
use rowtide_model::sink::Stage;
use rowtide_model::{Context, Name, Result, lock};

use super::claim::Claim;
use super::wanted::Wanted;
use super::{Schema, Work};
use crate::dialect::{Alteration, Dialect, Existing, Fitted, Place, Reference};

impl Fitted {
    /// Whether `wanted` is this very fitting, perhaps after a column or a table was renamed.
    pub(super) fn stands_for(&self, wanted: &Self) -> bool {
        let (built, other) = (&self.fitting, &wanted.fitting);
        let has_same_names = (&built.kind, &built.columns) == (&other.kind, &other.columns);
        built.slot == other.slot
            && match built.kind {
                FittingKind::NotNull => true,
                FittingKind::Default(_) | FittingKind::AutoIncrement => {
                    (&built.kind, &built.native) == (&other.kind, &other.native)
                }
                _ if has_same_names => built.native == other.native,
                _ => built.version == other.version,
            }
    }

    /// Takes on how `wanted` spells it, and keeps the name that it was made under.
    pub(super) fn respell(&mut self, wanted: &Self) {
        let Fitting { name, version, .. } = self.fitting.clone();
        *self = wanted.clone();
        (self.fitting.name, self.fitting.version) = (name, version);
    }

    /// Whether it can refuse a row.
    fn is_guard(&self) -> bool {
        use FittingKind::{AutoIncrement, Default, Index};
        !matches!(
            self.fitting.kind,
            Default(_) | AutoIncrement | Index { refuses: false, .. }
        )
    }

    /// Whether it only gives new rows their values.
    pub(super) fn is_preset(&self) -> bool {
        matches!(
            self.fitting.kind,
            FittingKind::Default(_) | FittingKind::AutoIncrement
        )
    }

    pub(super) fn is_of_column(&self) -> bool {
        self.is_preset() || self.fitting.kind == FittingKind::NotNull
    }

    fn is_index(&self) -> bool {
        matches!(self.fitting.kind, FittingKind::Index { .. })
    }
}

pub(super) fn restoration(dialect: &dyn Dialect, reference: &Reference) -> String {
    let (table, name) = (
        dialect.qualified(&reference.from),
        dialect.quote(&reference.name),
    );
    format!(
        "ALTER TABLE {table} ADD CONSTRAINT {name} {}",
        reference.definition
    )
}

impl Schema {
    /// Returns the table as it is afterwards.
    pub(super) async fn loosen(
        &mut self,
        wanted: &Wanted,
        stage: Stage,
        mut existing: Existing,
        claim: &mut Claim,
    ) -> Result<Existing> {
        let place = &wanted.plan.place;
        let is_suspect = lock(&self.tenure.setbacks.suspects).contains(place);
        let is_copied = matches!(stage, Stage::Awaiting | Stage::Emptying | Stage::Refreshing);
        let reloads = stage == Stage::Emptying && claim.made;
        let must_go = |built: &Fitted| match wanted
            .fittings
            .iter()
            .find(|wanted| built.stands_for(wanted))
        {
            // Rows from before a change of default must get the old one.
            None => !built.is_preset(),
            Some(_) if reloads => built.is_index() || built.refers_to.is_some(),
            // It was off for a while in the source. Or it does not hold for the source's old rows,
            // or while a copy has renewed one row and not yet another.
            Some(now) => {
                let was_off = now.fitting.version != built.fitting.version;
                is_suspect
                    && built.is_guard()
                    && (was_off || (is_copied && built.fitting.kind != FittingKind::NotNull))
            }
        };
        let gone = Vec::from_iter(claim.built.iter().filter(|built| must_go(built)).cloned());
        let mut is_altered = !gone.is_empty() || reloads;
        if reloads
            || gone
                .iter()
                .any(|built| built.is_index() && built.is_guard())
        {
            self.release_references_to(claim).await?;
        }
        self.take_off(claim, |built| gone.contains(built)).await?;
        if is_altered {
            existing = self.describe(place).await?;
        }

        // A table that is being copied is ahead of the others in places, and behind them in others.
        is_altered = false;
        for reference in existing
            .references
            .iter()
            .filter(|_| wanted.design.is_some() && (is_copied || is_suspect))
        {
            self.suspend(reference, claim).await?;
            is_altered = true;
        }
        if is_altered {
            self.describe(place).await
        } else {
            Ok(existing)
        }
    }

    /// Takes off what would keep these columns from getting another type.
    pub(super) async fn make_way(
        &mut self,
        claim: &mut Claim,
        retyped: &[(Name, bool)],
    ) -> Result<()> {
        let is_key = |name| {
            claim.own_key.contains(name)
                || claim.built.iter().any(|built| {
                    built.is_index() && built.is_guard() && built.fitting.columns.contains(name)
                })
        };
        if !claim.made || retyped.iter().any(|(name, _)| is_key(name)) {
            self.release_references_to(claim).await?;
        }
        let is_in_the_way = |built: &Fitted| {
            let survives = |widens: bool| match built.fitting.kind {
                FittingKind::NotNull => true,
                FittingKind::Default(_) | FittingKind::ForeignKey { .. } => false,
                _ => widens,
            };
            retyped
                .iter()
                .any(|(name, widens)| built.fitting.columns.contains(name) && !survives(*widens))
        };
        self.take_off(claim, is_in_the_way).await
    }

    /// A table that the source has dropped keeps its rows, which must not hold on to their parents.
    pub(super) async fn release_orphans(&mut self) -> Result<()> {
        let ties = |claim: &&Claim| {
            !self.places.contains_key(&claim.source)
                && claim.built.iter().any(|built| built.refers_to.is_some())
        };
        for mut claim in Vec::from_iter(self.claims.values().filter(ties).cloned()) {
            if self.session.describe(&claim.place).await?.is_some() {
                self.take_off(&mut claim, |built| built.refers_to.is_some())
                    .await?;
            }
        }
        Ok(())
    }

    /// A table that the source has dropped gives up an index whose name another now has.
    pub(super) async fn free_names(&mut self, place: &Place, fittings: &[Fitted]) -> Result<()> {
        if self.tenure.dialect.names_indexes_by_table() || fittings.iter().all(Fitted::is_of_column)
        {
            return Ok(());
        }
        let is_needed = |built: &Fitted| {
            built.is_index()
                && fittings
                    .iter()
                    .any(|new| new.fitting.name == built.fitting.name)
        };
        let holds_one = |claim: &&Claim| {
            claim.place.schema == place.schema
                && !self.places.contains_key(&claim.source)
                && claim.built.iter().any(is_needed)
        };
        for mut claim in Vec::from_iter(self.claims.values().filter(holds_one).cloned()) {
            if self.session.describe(&claim.place).await?.is_some() {
                self.take_off(&mut claim, is_needed).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn release_references_to(&mut self, claim: &mut Claim) -> Result<()> {
        let source = claim.source.clone();
        let refers = |built: &Fitted| matches!(&built.fitting.kind, FittingKind::ForeignKey { table, .. } if *table == source);
        let others = self
            .claims
            .values()
            .filter(|other| other.place != claim.place && other.built.iter().any(refers));
        for mut other in Vec::from_iter(others.cloned()) {
            self.take_off(&mut other, refers).await?;
        }
        self.take_off(claim, refers).await
    }

    /// `finish` puts back those that the source still has.
    pub(super) async fn take_off(
        &mut self,
        claim: &mut Claim,
        pick: impl Fn(&Fitted) -> bool,
    ) -> Result<()> {
        let mut gone = Vec::from_iter(claim.built.extract_if(.., |built| pick(built)));
        if gone.is_empty() {
            return Ok(());
        }
        let is_gone = |reference: &Reference| {
            reference.from == claim.place
                && gone
                    .iter()
                    .any(|built| built.fitting.name == reference.name)
        };
        if self.suspended.iter().any(is_gone) {
            let rest = self
                .suspended
                .iter()
                .filter(|reference| !is_gone(reference));
            self.suspend_as(rest.cloned().collect(), None).await?;
        }
        // A foreign key rests on an index, and an identity on NOT NULL.
        gone.sort_by_key(|built| (built.refers_to.is_none(), !built.is_preset()));
        let alterations = Vec::from_iter(gone.into_iter().map(Alteration::Remove));
        self.change(&claim.bare_plan(), Work::Alter(&alterations), claim.clone())
            .await
    }

    /// `claim` is newer than the stored one of its table.
    async fn suspend(&mut self, reference: &Reference, claim: &mut Claim) -> Result<()> {
        let is_it =
            |built: &Fitted| built.refers_to.is_some() && built.fitting.name == reference.name;
        let mut other = self.claims.get(&reference.from).cloned();
        let holder = if reference.from == claim.place {
            Some(claim)
        } else {
            other.as_mut()
        };
        if let Some(holder) = holder.filter(|holder| holder.made && holder.built.iter().any(is_it))
        {
            return self.take_off(holder, is_it).await;
        }
        let dialect = &*self.tenure.dialect;
        let sql = format!(
            "ALTER TABLE {} DROP CONSTRAINT {}",
            dialect.qualified(&reference.from),
            dialect.quote(&reference.name)
        );
        let suspended = self.suspended.iter().chain([reference]).cloned().collect();
        let Reference { name, from, .. } = reference;
        tracing::info!("foreign key {name} of {from} is off until the tables are in step again");
        let outcome = self.suspend_as(suspended, Some(sql)).await;
        outcome
            .map_err(|error| error.help(SWITCH_OFF))
            .during(|| format!("cannot take off foreign key {name} of {from}"))
    }
}

pub(super) const SWITCH_OFF: &str = "drop the foreign key, or let Rowtide's sessions skip it: GRANT SET ON PARAMETER session_replication_role TO its role";

/// The error for a foreign key that records from several topics would have to satisfy.
pub(super) fn unordered(place: &Place, reference: &Reference) -> rowtide_model::Error {
    let Reference { name, from, .. } = reference;
    rowtide_model::Error::stop(format!("{place} is tied by foreign key {name} of {from}, and these changes do not keep their order across tables"))
        .help(SWITCH_OFF)
}
