//! Keeps our publication in step with the tables: it holds each one that can be captured, and
//! none whose being there would make the application's writes fail.

use std::time::{Duration, Instant};

use rowtide_model::{Error, Finding, Result, TableName};

use super::{ByOid, Tracker};
use crate::catalog::{self, Described, Oid};
use crate::check::{Obstacle, Rules, set_full_identity};
use crate::server::is_ddl_race;
use crate::slot::gap;

/// A wait for a lock holds up the look, and one to set an identity the application too. So a
/// wait that ran out is not soon repeated.
const WAIT_AGAIN: Duration = Duration::from_secs(30);

impl Tracker {
    /// Takes the tables that are no longer captured out of our publication.
    pub async fn tidy(&mut self) -> Result<()> {
        let surplus = std::mem::take(&mut self.surplus);
        self.alter_publication("DROP", &surplus).await.map(drop)
    }

    /// Returns the tables that are locked, which a later look tries again.
    async fn alter_publication<'t>(
        &mut self,
        verb: &str,
        tables: &'t [TableName],
    ) -> Result<Vec<&'t TableName>> {
        let patient = Instant::now() >= self.patient_after;
        let locked = self
            .publication
            .alter(&mut self.connection, verb, tables, patient)
            .await?;
        if patient && !locked.is_empty() {
            self.patient_after = Instant::now() + WAIT_AGAIN;
        }
        Ok(locked)
    }

    /// Returns whether partitions are published under their root's name.
    pub(super) async fn check_publication(&mut self) -> Result<bool> {
        if !self.demand.streams {
            return Ok(true);
        }
        // Postgres 18 sends nothing, and no error, for a publication that is missing.
        let options = self.publication.options(&mut self.connection).await?;
        let options = options
            .filter(|options| *self.publication_oid.get_or_insert(options.oid) == options.oid);
        let options = options
            .ok_or_else(|| gap(format!("publication {} was dropped", self.publication.name)))?;
        Finding::refuse_blockers(self.publication.omitted_operations(&options).as_slice())?;
        Ok(options.via_root)
    }

    /// Whether the stream has been following this very table.
    fn follows(&self, table: &Described) -> bool {
        let known = self.tables.get(&table.listed.table_name());
        known.is_some_and(|known| {
            known.captured
                && known.facts.oid == table.listed.oid
                && known.facts.membership.is_some()
        })
    }

    /// Captures those of `oids` that it can, and returns those that are hindered or locked.
    pub(super) async fn take_in(
        &mut self,
        rules: &Rules<'_>,
        oids: &[Oid],
        by_oid: &ByOid,
    ) -> Result<Vec<Described>> {
        let mut tables = self.describe(oids).await?;
        let mended = self.mend(rules, &tables).await;
        if matches!(mended, Ok(true)) {
            tables = self.describe(oids).await?;
        }
        // Out of our publication, a table that has lost its key no longer breaks the application.
        let mut harmful = Vec::new();
        for table in tables.iter().filter(|table| breaks_writes(rules, table)) {
            self.let_go(table.listed.table_name());
            harmful.extend(
                table
                    .listed
                    .membership
                    .is_some()
                    .then(|| table.listed.table_name()),
            );
        }
        self.alter_publication("DROP", &harmful).await?;
        mended?;

        let mut left_out = self.publish(rules, oids, &mut tables).await?;
        for table in tables.extract_if(.., |table| !rules.obstacles(table).is_empty()) {
            if self.follows(&table) {
                Finding::refuse_blockers(&rules.findings([&table], true))?;
            }
            left_out.push(table);
        }
        self.learn(&tables, by_oid).await?;
        Ok(left_out)
    }

    async fn describe(&mut self, oids: &[Oid]) -> Result<Vec<Described>> {
        let scope = self.publication.scope(self.demand.mirrored);
        catalog::describe(&mut self.connection, scope, oids).await
    }

    /// Gives tables an identity, if we may. Says whether any may have changed.
    async fn mend(&mut self, rules: &Rules<'_>, tables: &[Described]) -> Result<bool> {
        if !self.demand.consent || Instant::now() < self.mend_after {
            return Ok(false);
        }
        let mended = set_full_identity(&mut self.connection, rules, tables).await;
        mended.or_else(|error| {
            self.mend_after = Instant::now() + WAIT_AGAIN;
            if is_ddl_race(&error) {
                Ok(true)
            } else {
                Err(error)
            }
        })
    }

    /// Publishes the tables that lack only that, and describes them anew. Takes out and returns
    /// those that are locked.
    async fn publish(
        &mut self,
        rules: &Rules<'_>,
        oids: &[Oid],
        tables: &mut Vec<Described>,
    ) -> Result<Vec<Described>> {
        let Some(publication) = rules.publication else {
            return Ok(Vec::new());
        };
        let is_missing = |table: &Described| {
            table.listed.membership.is_none() && rules.obstacles(table).is_empty()
        };
        let missing: Vec<_> = tables.iter().filter(|table| is_missing(table)).collect();
        if let Some(removed) = missing.iter().find(|table| self.follows(table)) {
            return Err(Error::stop(format!("{} was removed from publication {}, so its changes are missing", removed.sql_name, publication.name))
                .help(format!(
                    "ALTER PUBLICATION {} ADD TABLE {}; and it is copied again, or leave it out with --tables",
                    publication.sql_name(),
                    removed.sql_name
                )));
        }
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let names = Vec::from_iter(missing.iter().map(|table| table.listed.table_name()));
        let locked = self.alter_publication("ADD", &names).await?;
        *tables = self.describe(oids).await?;
        let missing = tables.extract_if(.., |table| is_missing(table));
        Ok(missing
            .filter(|table| locked.contains(&&table.listed.table_name()))
            .collect())
    }
}

/// Whether the table must stay out of a publication that is ours, for the application's sake.
pub(super) fn breaks_writes(rules: &Rules<'_>, table: &Described) -> bool {
    rules
        .publication
        .is_some_and(|publication| publication.ours)
        && rules.obstacles(table).iter().any(Obstacle::breaks_writes)
}
