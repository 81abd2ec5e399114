//! The replication slot, which keeps the log for a pipeline.
//!
//! Invariant: we stream only from a slot that reaches back to our stored position, on the history
//! that the sink has seen. Asked for an older position, the server silently starts at the slot's.

use std::time::Duration;

use rowtide_client_postgres::{Connection, Lsn, is_running, quote_ident, quote_literal};
use rowtide_model::source::Hold;
use rowtide_model::{Context, Error, Position, Result};
use serde::Deserialize;

use crate::Config;
use crate::server::{PREFIX, field, parse};

#[derive(Debug, Deserialize)]
pub(crate) struct Slot {
    pub name: String,
    pub confirmed: Option<Lsn>,
    pub restart: Option<Lsn>,
    pub lost: bool,
    pub plugin: String,
    /// The process that reads it.
    pub reader: Option<i32>,
    pub running: bool,
    pub behind_bytes: u64,
    pub held_bytes: u64,
    pub room_bytes: Option<u64>,
}

/// The slot that we keep for a pipeline, unless the user names one.
pub(crate) fn our_name(pipeline: &str) -> String {
    format!("{PREFIX}{pipeline}")
}

pub(crate) fn name_of(config: &Config, pipeline: &str) -> String {
    config.slot.clone().unwrap_or_else(|| our_name(pipeline))
}

/// A name for a slot that ends with its connection.
pub(crate) fn temporary_name() -> String {
    format!("{PREFIX}temporary_{:016x}", fastrand::u64(..))
}

pub(crate) async fn find(connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    Ok(select(connection, None, "slot_name = $1", name)
        .await?
        .pop())
}

impl From<Slot> for Hold {
    fn from(slot: Slot) -> Self {
        Self {
            pipeline: (slot.name.strip_prefix(PREFIX).unwrap_or(&slot.name)).to_owned(),
            description: format!("replication slot {}", slot.name),
            running: slot.running,
            position: slot.confirmed.map(|lsn| lsn.to_string()),
            behind_bytes: Some(slot.behind_bytes),
            held_bytes: slot.held_bytes,
            room_bytes: slot.room_bytes,
            lost: slot.lost,
        }
    }
}

pub(crate) async fn holds(connection: &mut Connection) -> Result<Vec<Hold>> {
    let ours = "starts_with(slot_name, $1) AND NOT temporary";
    let slots = select(connection, None, ours, PREFIX).await?;
    Ok(slots.into_iter().map(Hold::from).collect())
}

/// As [`find`], for a slot that the user may have named, so that it does not tell its pipeline.
pub(crate) async fn find_for(
    connection: &mut Connection,
    name: &str,
    pipeline: &str,
) -> Result<Option<Slot>> {
    let mut slots = select(connection, Some(pipeline), "slot_name = $1", name).await?;
    Ok(slots.pop())
}

/// Without a `pipeline`, each slot is that of the one in its name.
async fn select(
    connection: &mut Connection,
    pipeline: Option<&str>,
    condition: &str,
    param: &str,
) -> Result<Vec<Slot>> {
    let in_name = || format!("substr(slot_name, {})", PREFIX.len() + 1);
    let running = is_running(&pipeline.map_or_else(in_name, quote_literal));
    // Through JSON, because `invalidation_reason` came with Postgres 17.
    let sql = format!(
        "SELECT slot_name AS name, plugin, confirmed_flush_lsn AS confirmed, restart_lsn AS restart, active_pid AS reader, {running} AS running,
                coalesce(wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false) AS lost,
                greatest(log.head - confirmed_flush_lsn, 0) AS behind_bytes, greatest(log.head - restart_lsn, 0) AS held_bytes,
                CASE WHEN safe_wal_size < 0 THEN 0 ELSE safe_wal_size END AS room_bytes
         FROM pg_replication_slots s,
              (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) log(head)
         WHERE database = current_database() AND {condition} ORDER BY slot_name"
    );
    connection.query(&sql, &[param]).await
}

/// What the log lacks, so that only a new copy can make the sink right.
pub(crate) fn gap(problem: impl Into<String>) -> Error {
    Error::stop(problem).help("changes may be missing, so run `rowtide verify SOURCE SINK --repair`, which rewrites the rows that differ in a database or an index, or `rowtide recopy SOURCE SINK`, which copies every table again; both go on from there")
}

/// Fails unless `slot` can stream from `position`.
pub(crate) fn reaches(slot: Option<&Slot>, name: &str, position: Position) -> Result<()> {
    match slot {
        None => Err(gap(format!("replication slot {name} no longer exists"))),
        Some(slot) if slot.lost => Err(gap(format!(
            "the server has invalidated replication slot {name}, and discarded its log"
        ))),
        Some(Slot {
            confirmed: Some(confirmed),
            ..
        }) if confirmed.0 > position.log => Err(gap(format!(
            "replication slot {name} is at {confirmed}, past our position {}: it was advanced or created anew",
            Lsn(position.log)
        ))),
        Some(_) => Ok(()),
    }
}

/// The server's timeline, and whether its history includes everything up to `furthest` on `earlier`.
pub(crate) async fn history(
    replication: &mut Connection,
    earlier: Option<(u32, Position)>,
) -> Result<(u32, Result<()>)> {
    let system = replication.rows("IDENTIFY_SYSTEM").await?;
    let (timeline, mut end): (u32, Lsn) = (parse(field(&system, 1)?)?, parse(field(&system, 2)?)?);
    let Some((earlier, furthest)) = earlier else {
        return Ok((timeline, Ok(())));
    };
    if earlier != timeline {
        end = Lsn(0);
        if timeline > earlier {
            let history = replication
                .rows(&format!("TIMELINE_HISTORY {timeline}"))
                .await?;
            let switch = field(&history, 1)?.lines().find_map(|line| {
                line.strip_prefix(&format!("{earlier}\t"))?
                    .split('\t')
                    .next()
            });
            end = switch.map_or(Ok(end), parse)?;
        }
    }
    let diverged = || {
        gap(format!(
            "the sink holds changes up to {} on timeline {earlier}, but this server has that history only up to {end}: \
             it was promoted or restored from before then",
            Lsn(furthest.log)
        ))
    };
    Ok((
        timeline,
        if furthest.log <= end.0 {
            Ok(())
        } else {
            Err(diverged())
        },
    ))
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Lasting,
    Temporary,
    /// Temporary, and it exports a snapshot that lasts until the connection's next command.
    Snapshot,
}

/// Returns where the slot starts, and the name of its snapshot. The server first waits for the
/// transactions that are writing, so none is half inside the snapshot.
pub(crate) async fn create(
    replication: &mut Connection,
    name: &str,
    kind: Kind,
) -> Result<(Position, Option<String>)> {
    let options = match kind {
        Kind::Lasting if replication.server_version() >= 170_000 => {
            "LOGICAL pgoutput (SNAPSHOT 'nothing', FAILOVER)"
        }
        Kind::Lasting => "LOGICAL pgoutput NOEXPORT_SNAPSHOT",
        Kind::Temporary => "TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT",
        Kind::Snapshot => "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
    };
    let command = format!("CREATE_REPLICATION_SLOT {} {options}", quote_ident(name));
    // Only SQL starts the timer of `client_connection_check_interval`, which then runs until the
    // session is idle. It frees the sender and the slot if we give up during the wait.
    replication.execute("SELECT").await?;
    let explain = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        tracing::info!(
            "waiting for open transactions on the source to end; pg_stat_activity and pg_prepared_xacts show them"
        );
        std::future::pending().await
    };
    let created = tokio::select! {
        created = replication.rows(&command) => created.during(|| "cannot create a replication slot")?,
        never = explain => never,
    };
    Ok((
        Position::at(parse::<Lsn>(field(&created, 1)?)?.0),
        field(&created, 2).ok().map(str::to_owned),
    ))
}

/// Ends the session of whoever reads the slot, which the same role may do. Only the sink's owner
/// calls it, so that reader has been fenced or has died.
pub(crate) async fn evict(connection: &mut Connection, slot: &Slot) -> Result<()> {
    let Some(reader) = slot.reader else {
        return Ok(());
    };
    let name = quote_literal(&slot.name);
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = {name} AND active_pid = {reader}"
    );
    connection.execute(&sql).await.during(|| {
        format!(
            "replication slot {} is in use by process {reader}",
            slot.name
        )
    })
}

pub(crate) async fn remove(connection: &mut Connection, slot: &Slot) -> Result<()> {
    evict(connection, slot).await?;
    connection
        .execute(&format!(
            "SELECT pg_drop_replication_slot({})",
            quote_literal(&slot.name)
        ))
        .await
}
