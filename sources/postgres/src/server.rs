//! How we reach the server, and what our things are called there.

use std::time::{Duration, Instant};

use rowtide_client_postgres::{Address, Connection, Lsn, Mode, in_time};
use rowtide_model::{Error, Result};
use serde::de::DeserializeOwned;

use crate::Config;

/// Starts the name of each slot and publication that we make. The pipeline's name follows.
pub(crate) const PREFIX: &str = "rowtide_";

/// Of the empty message by which we have the log flushed.
pub(crate) const FLUSH_PREFIX: &str = "rowtide";

/// SQLSTATEs that we act on: <https://www.postgresql.org/docs/current/errcodes-appendix.html>.
pub(crate) mod code {
    pub const INVALID_PARAMETER_VALUE: &str = "22023";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const OBJECT_IN_USE: &str = "55006";
    pub const UNDEFINED_TABLE: &str = "42P01";
    pub const UNDEFINED_COLUMN: &str = "42703";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const UNDEFINED_SCHEMA: &str = "3F000";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
}

/// Two seconds outlast `deadlock_timeout`, after which an autovacuum gives way.
pub(crate) const USUAL_LOCK_WAIT: &str = "lock_timeout = '2s'";
/// For trying many tables in turn.
pub(crate) const BRIEF_LOCK_WAIT: &str = "lock_timeout = '5ms'";

/// `None` if the wait for a lock ran out.
pub(crate) fn unless_locked<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(code::LOCK_NOT_AVAILABLE) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Does `work` with [`BRIEF_LOCK_WAIT`].
pub(crate) async fn impatiently<T>(
    connection: &mut Connection,
    work: impl AsyncFnOnce(&mut Connection) -> Result<T>,
) -> Result<T> {
    connection
        .execute(&format!("SET {BRIEF_LOCK_WAIT}"))
        .await?;
    let outcome = work(connection).await;
    let restored = connection.execute(&format!("SET {USUAL_LOCK_WAIT}")).await;
    outcome.and_then(|value| restored.map(|()| value))
}

/// Whether the error says that a table is locked, or is not what it was a moment ago.
pub(crate) fn is_ddl_race(error: &Error) -> bool {
    use code::*;
    matches!(
        error.code(),
        Some(LOCK_NOT_AVAILABLE | UNDEFINED_TABLE | UNDEFINED_COLUMN | UNDEFINED_SCHEMA)
    )
}

pub(crate) struct Server {
    pub address: Address,
    pub config: Config,
}

impl Server {
    pub fn message_topic(&self) -> Option<String> {
        let usual = || format!("{}.message", self.address.database());
        (self.config.messages).then(|| self.config.message_topic.clone().unwrap_or_else(usual))
    }

    /// A connection that never keeps the application waiting behind a lock for long.
    pub async fn sql(&self) -> Result<Connection> {
        self.connect(Mode::Sql, USUAL_LOCK_WAIT).await
    }

    /// While the server decodes a long transaction, it answers us at half its own timeout.
    pub async fn replication(&self) -> Result<Connection> {
        let timeout = self.config.timeout.as_millis().min(i32::MAX as u128);
        self.connect(
            Mode::Replication,
            &format!("wal_sender_timeout = {timeout}"),
        )
        .await
    }

    async fn connect(&self, mode: Mode, setting: &str) -> Result<Connection> {
        let mut connection = Connection::open(&self.address, mode, "rowtide").await?;
        self.in_time(connection.execute(&format!("SET {setting}")))
            .await?;
        // Without this, a backend that waits for a lock outlives its connection.
        let watch = "SET client_connection_check_interval = '1s'";
        match self.in_time(connection.execute(watch)).await {
            // A server refuses it before 14, and where its system cannot tell, as on Windows.
            Err(error)
                if !matches!(
                    error.code(),
                    Some(code::UNDEFINED_OBJECT | code::INVALID_PARAMETER_VALUE)
                ) =>
            {
                Err(error)
            }
            _ => Ok(connection),
        }
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        in_time(self.config.timeout, work).await
    }

    /// The log has a commit before other sessions see it. `wanted` names what we are about to read.
    pub async fn await_visibility(
        &self,
        connection: &mut Connection,
        xids: &[u32],
        wanted: &str,
    ) -> Result<()> {
        let (began, limit) = (Instant::now(), self.config.timeout);
        loop {
            let snapshot = self
                .in_time(connection.rows("SELECT pg_current_snapshot()"))
                .await?;
            // It reads `xmin:xmax:running,...`, in 64 bits, of which the stream has the low 32.
            let numbers = field(&snapshot, 0)?
                .split([':', ','])
                .skip(1)
                .filter(|number| !number.is_empty());
            let numbers = numbers
                .map(|number| parse::<u64>(number).map(|xid| xid as u32))
                .collect::<Result<Vec<_>>>()?;
            let visible = |xid: &u32| {
                numbers.split_first().is_some_and(|(next, running)| {
                    next.wrapping_sub(*xid).cast_signed() > 0 && !running.contains(xid)
                })
            };
            if xids.iter().all(visible) {
                return Ok(());
            }
            if began.elapsed() > limit {
                return Err(Error::transient(format!(
                    "a commit in the log is not visible after {limit:?}, so {wanted} cannot be read: \
                     it probably waits for a synchronous standby"
                ))
                .help("bring the standby back, and see that synchronous_standby_names does not match Rowtide"));
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

/// The only row of a query.
pub(crate) async fn one<T: DeserializeOwned>(
    connection: &mut Connection,
    sql: &str,
    params: &[&str],
) -> Result<T> {
    connection
        .query(sql, params)
        .await?
        .pop()
        .ok_or_else(unexpected_reply)
}

/// One field of the first row of a simple query or a replication command.
pub(crate) fn field(rows: &[Vec<Option<String>>], index: usize) -> Result<&str> {
    rows.first()
        .and_then(|row| row.get(index)?.as_deref())
        .ok_or_else(unexpected_reply)
}

pub(crate) fn parse<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| unexpected_reply())
}

pub(crate) async fn lsn(connection: &mut Connection, function: &str) -> Result<Lsn> {
    parse(field(
        &connection.rows(&format!("SELECT {function}()")).await?,
        0,
    )?)
}

fn unexpected_reply() -> Error {
    Error::stop("cannot make sense of a reply from Postgres")
}
