//! The source before a pipeline runs: checking, and opening or removing its slot and publication.

use std::sync::Arc;

use rowtide_client_postgres::{Address, Connection, announce};
use rowtide_model::cutover::Inventory;
use rowtide_model::settings::Reader;
use rowtide_model::source::{
    Demand, Forfeit, HANDOVER, Hold, Identity, Opened, Resume, Source, TransactionId,
};
use rowtide_model::{
    Checkpoint, Context, Entries, Finding, Position, Result, TableFilter, Value, async_trait,
};
use tokio::sync::Mutex;

use crate::handover::{self, Handover};
use crate::lineage::{Floor, LINEAGE, Lineage, refuse_rewound};
use crate::log::{PostgresLog, Seat};
use crate::publication::{Publication, drop_ours};
use crate::server::{Server, one};
use crate::slot::{self, Kind};
use crate::tracker::Tracker;
use crate::{Config, check, cutover, forfeit};

/// Messages count among a transaction's changes, and a stored position may be in the midst of one.
/// So they count from a whole transaction on, and go on counting when they are no longer wanted.
const MESSAGES_FROM: &str = "source.messages";

pub struct PostgresSource {
    server: Arc<Server>,
    /// One connection serves the calls of a start in turn, and then the running pipeline.
    spare: Mutex<Option<Connection>>,
}

impl PostgresSource {
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let config = Config::read(reader);
        if config.timeout.as_secs() < 2 {
            reader.refuse(
                "database.timeout.ms",
                "it must be at least 2000, since we ask for a sign of life once a second",
            );
        }
        let filters = [
            ("message.prefix.include.list", &config.included_prefixes),
            ("message.prefix.exclude.list", &config.excluded_prefixes),
        ];
        match Vec::from_iter(filters.iter().filter(|it| !it.1.is_empty()))[..] {
            [(one, _), (other, _)] => {
                reader.refuse(other, format!("it cannot be combined with `{one}`"))
            }
            [(key, _)] if !config.messages => reader.refuse(key, "it needs logical.messages=true"),
            _ => {}
        }
        if let Some(slot) = &config.slot {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            if slot.len() > 63 || !slot.bytes().all(is_allowed) {
                reader.refuse(
                    "slot.name",
                    "it may have 63 lower-case letters, digits and `_`",
                );
            }
            if config.publication.is_none() {
                reader.refuse("slot.name", "it needs `publication.name`");
            }
        }
        Ok(Self {
            server: Arc::new(Server {
                address: Address::parse(url)?,
                config,
            }),
            spare: Mutex::new(None),
        })
    }

    fn slot(&self, pipeline: &str) -> String {
        slot::name_of(&self.server.config, pipeline)
    }

    async fn connection(&self) -> Result<Connection> {
        let spare = self.spare.lock().await.take();
        match spare {
            Some(connection) => Ok(connection),
            None => self.server.sql().await,
        }
    }

    /// Does `work` in time. Unless that fails, its connection is kept for the next call.
    async fn ask<T>(&self, work: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection().await?;
        let outcome = self.server.in_time(work(&mut connection)).await?;
        *self.spare.lock().await = Some(connection);
        Ok(outcome)
    }

    /// Fails, for a reason that is not an outage, unless the log still reaches back to the position.
    async fn continuity(
        &self,
        tracker: &mut Tracker,
        demand: &Demand,
        position: Position,
        lineage: Option<Lineage>,
    ) -> Result<()> {
        let name = self.slot(&demand.pipeline);
        slot::reaches(
            slot::find(&mut tracker.connection, &name).await?.as_ref(),
            &name,
            position,
        )?;
        let publication = Publication::new(&self.server.config, demand);
        match publication.options(&mut tracker.connection).await? {
            Some(options)
                if lineage.is_some_and(|lineage| lineage.publication == Some(options.oid)) =>
            {
                Ok(())
            }
            _ => Err(slot::gap(format!(
                "publication {} is not the one that this pipeline has been reading",
                publication.name
            ))),
        }
    }
}

#[async_trait]
impl Forfeit for PostgresSource {
    async fn give_up(&self, pipeline: &str) -> Result<bool> {
        let slot = self.slot(pipeline);
        self.ask(async |connection| forfeit::give_up(connection, &slot, pipeline).await)
            .await
    }

    async fn is_marked(&self, pipeline: &str) -> Result<bool> {
        let slot = self.slot(pipeline);
        self.ask(async |connection| forfeit::is_marked(connection, &slot).await)
            .await
    }

    async fn unmark(&self, pipeline: &str) -> Result<()> {
        let (mut connection, slot) = (self.connection().await?, self.slot(pipeline));
        let unmarking = forfeit::unmark(&mut connection, &slot);
        self.server.in_time(unmarking).await
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn forfeit(&self) -> Option<&dyn Forfeit> {
        Some(self)
    }

    async fn identify(&self) -> Result<Identity> {
        let sql = "SELECT current_database() AS label, current_database() || ' on system ' || system_identifier AS id FROM pg_control_system()";
        self.ask(async |connection| one(connection, sql, &[]).await)
            .await
    }

    fn transaction_id(&self) -> Option<TransactionId> {
        // The number alone comes round again.
        Some(|source| match source {
            [.., Value::Int(xid), Value::Int(commit), _] => Some(format!("{xid}:{commit}")),
            _ => None,
        })
    }

    fn message_topic(&self) -> Option<String> {
        self.server.message_topic()
    }

    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let config = &self.server.config;
        self.ask(async |connection| check::check(connection, config, demand).await)
            .await
    }

    async fn writers(&self, tables: &TableFilter) -> Result<Vec<Finding>> {
        self.ask(async |connection| cutover::writers(connection, tables).await)
            .await
    }

    async fn inventory(&self, tables: &TableFilter) -> Result<Inventory> {
        self.ask(async |connection| cutover::inventory(connection, tables).await)
            .await
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        self.ask(async |connection| slot::holds(connection).await)
            .await
    }

    async fn standing(&self, pipeline: &str, _: &Checkpoint) -> Result<Option<Hold>> {
        let Some(name) = &self.server.config.slot else {
            return Ok(None);
        };
        let slot = self
            .ask(async |connection| slot::find_for(connection, name, pipeline).await)
            .await?;
        Ok(slot.map(|slot| Hold {
            pipeline: pipeline.to_owned(),
            ..slot.into()
        }))
    }

    async fn release(&self, pipeline: &str) -> Result<Vec<String>> {
        let (mut connection, mut removed) = (self.connection().await?, Vec::new());
        if let Some(slot) = slot::find(&mut connection, &slot::our_name(pipeline)).await? {
            slot::remove(&mut connection, &slot).await?;
            removed.push(format!("replication slot {}", slot.name));
        }
        if let Some(name) = &self.server.config.slot
            && slot::find(&mut connection, name).await?.is_some()
        {
            tracing::warn!(
                "replication slot {name} stays, and the server keeps its log until SELECT pg_drop_replication_slot('{name}')"
            );
        }
        forfeit::unmark(&mut connection, &self.slot(pipeline)).await?;
        removed.extend(drop_ours(&mut connection, Some(pipeline)).await?);
        *self.spare.lock().await = Some(connection);
        Ok(removed)
    }

    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let server = &self.server;
        let mut connection = self.connection().await?;
        server
            .in_time(announce(&mut connection, &demand.pipeline))
            .await?;
        if demand.mirrored
            && resume.position.is_none()
            && let Some(advice) = server.in_time(check::left_behind(&mut connection)).await?
        {
            tracing::info!("{advice}");
        }
        let mut tracker = Tracker::new(connection, server.clone(), demand, resume.tables)?;
        let mut entries = Entries::default();
        if !demand.streams {
            tracker.refresh().await?;
            let log = PostgresLog::new(server.clone(), demand, tracker, None);
            return Ok(Opened {
                log: Arc::new(log),
                anew: resume.position.is_none().then(Position::default),
                entries,
            });
        }

        let mut replication = server.replication().await?;
        let (name, publication) = (
            self.slot(&demand.pipeline),
            Publication::new(&server.config, demand),
        );
        let stored: Option<Lineage> = resume.checkpoint.get(LINEAGE)?;
        let is_first = resume.position.is_none();
        let handover: Option<Handover> = resume.checkpoint.get(HANDOVER)?.filter(|_| is_first);
        let mut adopted = None;
        if is_first && server.config.slot.is_some() && !demand.temporary {
            let connection = &mut tracker.connection;
            let adopting = handover::adopt(connection, &name, &publication, handover.as_ref());
            adopted = server.in_time(adopting).await?;
        }
        let prepare = async {
            drop_ours(&mut tracker.connection, None).await?;
            let existing = slot::find(&mut tracker.connection, &name).await?;
            let existing = existing.filter(|_| adopted.is_none() && !demand.temporary);
            if let Some(slot) = &existing {
                slot::evict(&mut tracker.connection, slot).await?;
            }
            let (timeline, history) = slot::history(
                &mut replication,
                stored.map(|stored| (stored.timeline, resume.furthest)),
            )
            .await?;
            if let Some(position) = resume.position {
                let floor = stored.map_or(0, |stored| stored.floor_on(timeline));
                match history.and(refuse_rewound(existing.as_ref(), floor)).and(
                    self.continuity(&mut tracker, demand, position, stored)
                        .await,
                ) {
                    Ok(()) => return Ok((timeline, true, existing.and_then(|it| it.restart))),
                    Err(error) if error.is_transient() || !resume.accept_gap => return Err(error),
                    Err(error) => tracing::warn!(
                        "{}; starting anew, with a copy of every table",
                        error.message()
                    ),
                }
            }
            if let Some(slot) = existing {
                slot::remove(&mut tracker.connection, &slot).await?;
            }
            if publication.grows
                && publication
                    .options(&mut tracker.connection)
                    .await?
                    .is_none()
            {
                publication
                    .create(&mut tracker.connection)
                    .await
                    .during(|| "cannot create the publication")?;
            }
            tracker.forget_memberships();
            Ok((timeline, false, None))
        };
        let (timeline, continuous, restart) = server.in_time(prepare).await?;

        // The publication comes first: the server reads it as it was at each change that the slot holds.
        tracker.refresh().await?;
        let (name, kind) = if demand.temporary {
            (slot::temporary_name(), Kind::Temporary)
        } else {
            (name, Kind::Lasting)
        };
        let anew = if continuous || adopted.is_some() {
            adopted
        } else {
            Some(slot::create(&mut replication, &name, kind).await?.0)
        };
        let earlier = stored.filter(|_| continuous);
        tracker.sent_by_another =
            (handover.as_ref().map(Handover::sent)).or(earlier.and_then(|it| it.sent_by_another));
        let lineage = Lineage {
            sent_by_another: tracker.sent_by_another,
            timeline,
            publication: tracker.publication_oid,
            slot_floor: earlier.map_or(0, |it| it.floor_on(timeline)),
        };
        tracker.floor = Some(Floor::new(lineage, restart));
        if stored != Some(lineage) {
            entries.set(LINEAGE, &lineage);
        }
        let earlier: Option<u64> = resume.checkpoint.get(MESSAGES_FROM)?;
        let first_whole = match anew {
            Some(start) => start.log,
            None => resume.furthest.log + u64::from(resume.furthest.ordinal > 0),
        };
        let messages_from = (earlier.filter(|_| continuous))
            .or_else(|| (server.config.messages || earlier.is_some()).then_some(first_whole));
        if messages_from != earlier {
            entries.set(MESSAGES_FROM, &messages_from);
        }
        let log = PostgresLog::new(
            server.clone(),
            demand,
            tracker,
            Some(Seat {
                slot: name,
                messages_from,
                connection: Some(replication),
                has_streamed: false,
            }),
        );
        Ok(Opened {
            log: Arc::new(log),
            anew,
            entries,
        })
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Lineage>("1/postgres-checkpoint", "/source.lineage");
    assert_opens::<crate::catalog::Facts>("1/postgres-checkpoint", "/table.1/facts");
}
