//! Opens read views that all show one position of the log.
//!
//! MySQL does not tell a view's position. So we note the log's end, wait until all before it is
//! visible, open the views, and note the end again. They differ from the first position only in the
//! rows that were changed in between; those are left out of the copy, and arrive by stream.
//! MariaDB tells each view's position, and the same goes for the stretch between them.
//!
//! That needs no lock. Where it fails, as for a busy keyless table, the views are opened under
//! `LOCK TABLES`, which holds up writers to these tables for a moment.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rowtide_client_mysql::{Connection, number, quote_ident};
use rowtide_model::{Error, Name, Position, Result};
use rowtide_mysql_copy::{Subject, prepare_reader};

use super::changed::{Keys, changed_keys};
use crate::capture::{Capture, Feed};
use crate::visibility::{Visibility, settle, visible_position};

/// Writers queue behind a lock that we wait for, so we do not wait for long.
const SESSION: &str =
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET lock_wait_timeout = 1";
const OPEN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SAVEPOINT untouched";
/// Releases the tables that a view has read, and keeps the view.
pub(super) const LET_GO: &str = "ROLLBACK TO SAVEPOINT untouched";
const LOCK_TIMEOUT: u16 = 1205;
const HELD: &str =
    "a transaction is in the binlog and not yet committed, as when it waits for a replica";
const ACCESS_DENIED: [u16; 2] = [1044, 1142];
/// For a moment that will do without a lock, if we may not take one.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn connect(feed: &Feed) -> Result<Connection> {
    let mut connection = feed.connect().await?;
    feed.server.in_time(prepare_reader(&mut connection)).await?;
    feed.server.in_time(connection.execute(SESSION)).await?;

    Ok(connection)
}

pub(super) struct Views {
    pub connections: Vec<Connection>,
    pub position: Position,
    /// No view shows anything after this.
    pub latest: Position,
    pub taken_ms: i64,
    pub changed: BTreeMap<Name, Keys>,
    pub locked: bool,
}

impl Views {
    pub async fn open(
        capture: &Capture,
        mut own: Connection,
        subjects: &[&Subject],
        lanes: usize,
    ) -> Result<Self> {
        let feed = &capture.feed;
        let mut views = Self {
            connections: Vec::new(),
            position: Position::default(),
            latest: Position::default(),
            taken_ms: feed.server.in_time(clock(&mut own)).await?,
            changed: BTreeMap::new(),
            locked: subjects.iter().any(|it| !it.definition.transactional),
        };
        if views.locked {
            // Without a stream nothing must match, and each query is consistent by itself.
            if capture.demand.streams {
                if feed.server.in_time(lock_tables(&mut own, subjects)).await? == Lock::Denied {
                    return Err(needs_lock(
                        feed,
                        subjects[0],
                        "its engine has no read views",
                    ));
                }
                views.position = feed.end(&mut own).await?;
            }
            (views.latest, views.connections) = (views.position, vec![own]);
            return Ok(views);
        }

        views.connections = try_join_all((0..lanes).map(|_| connect(feed))).await?;
        if !capture.demand.streams {
            feed.server.in_time(views.begin()).await?;
            return Ok(views);
        }
        let (began, mut may_lock) = (Instant::now(), true);
        loop {
            let attempt = views.without_lock(capture, &mut own, subjects);
            let Err(obstacle) = feed.server.in_time(attempt).await? else {
                return Ok(views);
            };
            may_lock = may_lock
                && feed.server.in_time(lock_tables(&mut own, subjects)).await? == Lock::Taken;
            if may_lock {
                feed.server.in_time(views.begin()).await?;
                views.position = feed.end(&mut own).await?;
                views.latest = views.position;
                feed.server.in_time(own.execute("UNLOCK TABLES")).await?;
                return Ok(views);
            }
            if began.elapsed() > PATIENCE {
                return Err(needs_lock(feed, obstacle.subject, obstacle.why));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn begin(&mut self) -> Result<()> {
        self.taken_ms = clock(&mut self.connections[0]).await?;
        try_join_all(self.connections.iter_mut().map(|it| it.execute(OPEN)))
            .await
            .map(drop)
    }

    async fn without_lock<'a>(
        &mut self,
        capture: &Capture,
        own: &mut Connection,
        subjects: &[&'a Subject],
    ) -> Result<Result<(), Obstacle<'a>>> {
        let feed = &capture.feed;
        self.position = feed.end(own).await?;
        match settle(feed, own).await? {
            Visibility::Settled => self.begin().await?,
            Visibility::Held => {
                return Err(Error::transient(HELD).with_code(LOCK_TIMEOUT.to_string()));
            }
            Visibility::Anonymous => {
                let why =
                    "the server is never between commits, and has no GTIDs to tell them apart";
                return Ok(Err(Obstacle {
                    subject: subjects[0],
                    why,
                }));
            }
        }
        if feed.dialect.is_mariadb {
            let places = self
                .connections
                .iter_mut()
                .map(|it| visible_position(feed, it));
            let places = try_join_all(places).await?;
            self.position = places.iter().copied().min().unwrap_or_default();
            self.latest = places.iter().copied().max().unwrap_or_default();
        } else {
            self.latest = feed.end(own).await?;
        }
        let changed = changed_keys(capture, subjects, self.position, self.latest).await?;
        Ok(changed.map(|changed| self.changed = changed))
    }
}

/// Why views that were opened without a lock will not do.
pub(super) struct Obstacle<'a> {
    pub subject: &'a Subject,
    pub why: &'static str,
}

/// The time as the binlog would have it, which in MariaDB is to the second.
async fn clock(connection: &mut Connection) -> Result<i64> {
    let digits = if connection.server().is_mariadb { 0 } else { 3 };
    let sql = format!("SELECT CAST(UNIX_TIMESTAMP(NOW({digits})) * 1000 AS SIGNED)");
    let [now] = connection.row(&sql).await?;
    now.parse()
        .map_err(|_| Error::stop("the server does not tell its time"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    Taken,
    Denied,
}

/// A READ lock lets overlapping writers go first, for ever. A WRITE lock does not, but holds up
/// readers too, so it comes second.
async fn lock_tables(connection: &mut Connection, subjects: &[&Subject]) -> Result<Lock> {
    let lock = |mode: &str| {
        let tables = subjects
            .iter()
            .map(|it| format!("{} {mode}", quote_ident(&it.name.table)));
        format!("LOCK TABLES {}", Vec::from_iter(tables).join(", "))
    };
    match connection.execute(lock("READ")).await {
        Err(error) if number(&error).is_some_and(|it| ACCESS_DENIED.contains(&it)) => {
            Ok(Lock::Denied)
        }
        // A read-only replica refuses the second, and that says no more than the first.
        Err(error) if number(&error) == Some(LOCK_TIMEOUT) => connection
            .execute(lock("WRITE"))
            .await
            .map(|_| Lock::Taken)
            .map_err(|_| error),
        outcome => outcome.map(|_| Lock::Taken),
    }
}

fn needs_lock(feed: &Feed, subject: &Subject, why: &str) -> Error {
    Error::stop(format!(
        "cannot copy {} in step with the binlog, without a lock: {why}",
        subject.name
    ))
    .help(format!(
        "GRANT LOCK TABLES ON {}.* TO the pipeline's user",
        quote_ident(&feed.database)
    ))
}
