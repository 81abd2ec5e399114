//! Follows the catalog: which tables are captured, what they look like, and what has happened to
//! them that the log does not say.
//!
//! A table is reported only once it is published, so any snapshot taken after the report is
//! followed by all of its changes.

mod cascades;
mod designs;
mod learning;
mod publishing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_client_postgres::{Connection, quote_ident};
use rowtide_model::design::Design;
use rowtide_model::source::{Demand, News, Remembered, Stale};
use rowtide_model::{Envelope, Error, ErrorKind, Finding, Name, Result, Severity, TableName};

use self::cascades::Cascades;
use self::designs::Surroundings;
use self::learning::ByOid;
use self::publishing::breaks_writes;
use crate::catalog::{self, CHUNK, Facts, Listed, Oid, Stamped};
use crate::check::{Rules, refuse_misspelt};
use crate::handover::Sent;
use crate::lineage::Floor;
use crate::publication::Publication;
use crate::server::{Server, is_ddl_race};

/// How long the stream waits for a table that is locked, before it lets the pipeline retry.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Known {
    pub facts: Arc<Facts>,
    pub envelope: Arc<Envelope>,
    /// `None` until this process has seen the table, and once it has gone.
    pub stamp: Option<String>,
    captured: bool,
}

impl Known {
    pub fn design(&self) -> Option<&Arc<Design>> {
        self.envelope.table().design.as_ref()
    }

    fn present(&self, stale: Option<Stale>) -> News {
        News::Present {
            envelope: self.envelope.clone(),
            facts: serde_json::json!(*self.facts),
            stale,
        }
    }
}

pub(crate) struct Tracker {
    pub connection: Connection,
    server: Arc<Server>,
    demand: Demand,
    pub pipeline: Name,
    /// As the server spells it.
    pub db: Name,
    publication: Publication,
    /// The publication that the slot's log was read under.
    pub publication_oid: Option<Oid>,
    pub sent_by_another: Option<Sent>,
    /// `None` if the pipeline only copies.
    pub floor: Option<Floor>,
    tables: HashMap<TableName, Known>,
    pub news: Vec<(TableName, News)>,
    pub alerts: Vec<Finding>,
    mend_after: Instant,
    /// Until then, a change to the publication does not wait for locks.
    patient_after: Instant,
    surplus: Vec<TableName>,
    has_looked: bool,
    /// The names of the tables that the next look is likely to pick.
    picked: Vec<Name>,
    surroundings: Surroundings,
    cascades: Cascades,
    /// The tables whose design the last look could not read, which stay as we knew them.
    put_off: BTreeMap<Oid, String>,
}

impl Tracker {
    pub fn new(
        connection: Connection,
        server: Arc<Server>,
        demand: &Demand,
        remembered: Vec<Remembered>,
    ) -> Result<Self> {
        let pipeline = Name::from(demand.pipeline.as_str());
        let recall = |Remembered {
                          name,
                          facts,
                          dropped,
                      }| {
            let facts: Facts = serde_json::from_value(facts).map_err(|cause| {
                Error::stop(format!("what is stored about {name} cannot be read"))
                    .because(cause)
                    .help("start over after `rowtide drop`")
            })?;
            let envelope = Facts::envelope(facts.table(&name, None), &pipeline);
            Ok((
                name,
                Known {
                    facts: Arc::new(facts),
                    envelope,
                    stamp: None,
                    captured: !dropped,
                },
            ))
        };
        Ok(Self {
            picked: remembered.iter().map(|it| it.name.table.clone()).collect(),
            tables: remembered.into_iter().map(recall).collect::<Result<_>>()?,
            publication: Publication::new(&server.config, demand),
            publication_oid: None,
            sent_by_another: None,
            floor: None,
            db: server.address.database().into(),
            demand: demand.clone(),
            news: Vec::new(),
            alerts: Vec::new(),
            mend_after: Instant::now(),
            patient_after: Instant::now(),
            surplus: Vec::new(),
            has_looked: false,
            surroundings: Surroundings::default(),
            cascades: Cascades::default(),
            put_off: BTreeMap::new(),
            connection,
            server,
            pipeline,
        })
    }

    pub fn known(&self, name: &TableName) -> Option<&Known> {
        self.tables.get(name)
    }

    /// The table that changes logged under `name` and `oid` belong to. Under an unknown name, that
    /// is the one which has the OID now, or else the one that left the name and was dropped.
    pub fn resolve(&self, name: &TableName, oid: Oid) -> Option<&Known> {
        let by_name = self
            .tables
            .get(name)
            .filter(|known| known.facts.has_had_oid(oid));
        by_name
            .or_else(|| {
                self.tables
                    .values()
                    .find(|known| known.captured && known.facts.oid == oid)
            })
            .or_else(|| {
                self.tables.values().find(|known| {
                    known.facts.has_had_oid(oid) && known.facts.former_names.contains(name)
                })
            })
    }

    /// After a gap nothing is left to be continuous with, so every table may be published anew.
    pub fn forget_memberships(&mut self) {
        self.tables
            .values_mut()
            .for_each(|known| Arc::make_mut(&mut known.facts).membership = None);
    }

    /// Looks at the catalog. If a migration is in the way, the next look makes up for it.
    pub async fn refresh(&mut self) -> Result<()> {
        match self.catch_up().await {
            Err(error) if self.has_looked && is_ddl_race(&error) => {
                tracing::debug!("cannot look at the catalog now: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Called when the server describes the table `oid` in transaction `xid`, as it does after DDL.
    /// Looks at the catalog if the description is `surprising`.
    pub async fn heed(&mut self, oid: Oid, xid: u32, surprising: bool) -> Result<()> {
        let cascades = self.cascades.start_from(oid);
        if self.demand.mirrored && (surprising || cascades) {
            self.server
                .await_visibility(&mut self.connection, &[xid], "what it has altered")
                .await?;
        }
        if surprising {
            self.catch_up_with(oid).await?;
        }
        if cascades {
            self.server
                .in_time(self.cascades.check(&mut self.connection))
                .await?;
        }
        Ok(())
    }

    /// Looks at the catalog, for a caller that cannot go on without the table `oid`.
    pub async fn catch_up_with(&mut self, oid: Oid) -> Result<()> {
        let began = Instant::now();
        loop {
            self.catch_up().await?;
            match self.put_off.get(&oid) {
                None => return Ok(()),
                Some(name) if began.elapsed() > LONGEST_WAIT => {
                    return Err(Error::transient(format!(
                        "{name} was altered and is locked, so its changes cannot be read yet"
                    ))
                    .help("they follow once the lock ends; pg_locks shows who holds it"));
                }
                Some(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        let server = self.server.clone();
        let outcome = server.in_time(self.look()).await;
        outcome.map_err(|error| {
            if is_ddl_race(&error) {
                error.with_kind(ErrorKind::Transient)
            } else {
                error
            }
        })
    }

    /// All tables as of one moment, with a stamp for each that the pipeline picks.
    async fn list(&mut self) -> Result<Vec<Listed>> {
        let scope = self.publication.scope(self.demand.mirrored);
        let is_picked = |table: &Listed| self.demand.tables.matches(&table.table_name());
        if !self.demand.tables.includes_all() {
            let named = Stamped::Named(self.picked.iter().map(|name| &**name).collect());
            let all = catalog::list(&mut self.connection, scope, named).await?;
            if !all.iter().any(|it| it.stamp.is_none() && is_picked(it)) {
                return Ok(all);
            }
        }
        let all = catalog::list(&mut self.connection, scope, Stamped::All).await?;
        let picked = all.iter().filter(|table| is_picked(table));
        self.picked = picked.map(|table| table.name.clone()).collect();
        Ok(all)
    }

    async fn look(&mut self) -> Result<()> {
        let via_root = self.check_publication().await?;
        let all = self.list().await?;
        if let Some(table) = all.first() {
            self.db = table.db.clone();
        }
        if !self.has_looked {
            // A table that we knew may have been dropped since, which is no typing mistake.
            let names = all
                .iter()
                .map(Listed::table_name)
                .chain(self.tables.keys().cloned());
            refuse_misspelt(&self.demand, &names.collect::<Vec<_>>())?;
        }
        let picked: HashMap<_, _> = all
            .iter()
            .map(|table| (table.table_name(), table))
            .filter(|(name, _)| self.demand.tables.matches(name))
            .collect();
        let is_current = |name, table: &Listed| {
            self.tables
                .get(name)
                .is_some_and(|known: &Known| known.stamp == table.stamp)
        };
        let oids = |published| {
            let changed = picked.iter().filter(|(name, table)| {
                table.membership.is_some() == published && !is_current(*name, table)
            });
            Vec::from_iter(changed.map(|(_, table)| table.oid))
        };
        let (published, unpublished) = (oids(true), oids(false));
        self.put_off.clear();
        self.surroundings.tables = (!self.demand.tables.includes_all())
            .then(|| picked.values().map(|table| table.oid).collect());

        let (publication, role) = (
            self.publication.clone(),
            quote_ident(self.server.address.user()),
        );
        let server_version = self.connection.server_version();
        let rules = Rules {
            publication: self.demand.streams.then_some(&publication),
            via_root,
            server_version,
            role: &role,
        };
        // Published tables come first, and one chunk's failure spares the others, because a table
        // that has lost its key breaks the application until its chunk has had its turn.
        let by_oid = match published.is_empty() && unpublished.is_empty() {
            true => ByOid::new(),
            false => self.by_oid(&all),
        };
        let (mut left_out, mut outcome) = (Vec::new(), Ok(()));
        for oids in published.chunks(CHUNK).chain(unpublished.chunks(CHUNK)) {
            let taken = self.take_in(&rules, oids, &by_oid).await;
            outcome = outcome.and(taken.map(|tables| left_out.extend(tables)));
        }
        outcome?;
        self.look_around(false).await?;
        if self.demand.mirrored && self.demand.streams {
            self.cascades.check(&mut self.connection).await?;
        }

        // A table that was put off may have been renamed.
        let is_gone = |(name, known): &(&TableName, &Known)| {
            !picked.contains_key(name) && !self.put_off.contains_key(&known.facts.oid)
        };
        let gone = self
            .tables
            .iter()
            .filter(is_gone)
            .map(|(name, _)| name.clone());
        let gone = gone.chain(left_out.iter().map(|table| table.listed.table_name()));
        for name in gone.collect::<Vec<_>>() {
            self.let_go(name);
        }
        left_out.sort_by(|a, b| a.sql_name.cmp(&b.sql_name));
        let locked = left_out
            .iter()
            .filter(|table| rules.obstacles(table).is_empty());
        let locked = locked.map(|table| {
            Finding::advice(
                format!(
                    "{} is locked, so it cannot be published yet",
                    table.sql_name
                ),
                "it is copied once the lock ends; pg_locks shows who holds it",
            )
        });
        let put_off = self.put_off.values().map(|name| {
            Finding::advice(
                format!("{name} is locked, so its definition cannot be read yet"),
                "the target follows once the lock ends; pg_locks shows who holds it",
            )
        });
        let alerts = rules
            .findings(&left_out, true)
            .into_iter()
            .chain(locked)
            .chain(put_off);
        self.alerts = alerts
            .map(|alert| Finding {
                severity: Severity::Advice,
                ..alert
            })
            .collect();
        // Those have been seen to.
        let keyless = left_out.iter().filter(|table| breaks_writes(&rules, table));
        let keyless: HashSet<_> = keyless.map(|table| table.listed.oid).collect();
        let is_surplus = |name: &TableName| {
            publication.ours && !self.tables.get(name).is_some_and(|known| known.captured)
        };
        self.surplus = all
            .iter()
            .filter(|table| table.membership.is_some() && !keyless.contains(&table.oid))
            .filter(|table| !self.put_off.contains_key(&table.oid))
            .map(Listed::table_name)
            .filter(is_surplus)
            .collect();
        // Not at the first look: the runtime may yet refuse these settings, and the user go back.
        if std::mem::replace(&mut self.has_looked, true) {
            self.tidy().await?;
        }
        Ok(())
    }

    /// Reports that a table is no longer captured, if it was.
    fn let_go(&mut self, name: TableName) {
        if let Some(known) = self.tables.get_mut(&name).filter(|known| known.captured) {
            (known.captured, known.stamp) = (false, None);
            if known.design().is_some() {
                known.envelope = Facts::envelope(known.facts.table(&name, None), &self.pipeline);
            }
            let news = match self.demand.tables.matches(&name) {
                true => News::Dropped,
                false => News::Left,
            };
            self.news.push((name, news));
        }
    }
}
