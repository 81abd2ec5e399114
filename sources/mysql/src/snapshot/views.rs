//! Opens read views that all show one position of the log.
//!
//! MySQL does not tell a view's position. So we note the log's end, wait until all before it is
//! visible, open the views, and note the end again. They differ from the first position only in the
//! rows that were changed in between; those are left out of the copy, and arrive by stream.
//! MariaDB tells each view's position, and the same goes for the stretch between them.
//!
//! That needs no lock. Where it fails, as for a busy keyless table, that table is copied by itself,
//! from views that are opened under `LOCK TABLES`. Tables are locked one at a time where they can
//! be: holding one while waiting for another may make the server roll back a writer of both.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rowtide_client_mysql::{Connection, number, quote_ident};
use rowtide_model::{Error, Name, Position, Result};
use rowtide_mysql_copy::{Subject, prepare_reader};

use super::changed::{Keys, changed_keys};
use crate::capture::Capture;
use crate::feed::Feed;
use crate::visibility::{Visibility, settle, view_position};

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
/// How long we look for a moment that will do without a lock; and how long, if we may not take one.
const RELUCTANCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn connect(feed: &Feed) -> Result<Connection> {
    let mut connection = feed.connect().await?;
    feed.server.in_time(prepare_reader(&mut connection)).await?;
    feed.server.in_time(connection.execute(SESSION)).await?;

    Ok(connection)
}

pub(super) struct Views {
    pub connections: Vec<Connection>,
    /// The others need views of their own.
    pub tables: BTreeSet<Name>,
    pub position: Position,
    /// No view shows anything after this.
    pub latest: Position,
    pub taken_ms: i64,
    pub changed: BTreeMap<Name, Keys>,
    pub locked: bool,
}

impl Views {
    /// `began` is when an earlier call did, if that was cancelled.
    pub async fn open(
        capture: &Capture,
        mut own: Connection,
        subjects: &[&Subject],
        lanes: usize,
        began: Instant,
    ) -> Result<Self> {
        let feed = &capture.feed;
        let mut views = Self {
            connections: Vec::new(),
            tables: names(subjects),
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
        let mut may_lock = true;
        loop {
            let attempt = views.without_lock(capture, &mut own, subjects);
            let Err(obstacle) = feed.server.in_time(attempt).await? else {
                return Ok(views);
            };
            if may_lock && began.elapsed() > RELUCTANCE {
                let locked = obstacle.with_kin(capture, subjects);
                may_lock =
                    feed.server.in_time(lock_tables(&mut own, &locked)).await? == Lock::Taken;
                if may_lock {
                    feed.server.in_time(views.begin()).await?;
                    views.position = feed.end(&mut own).await?;
                    (views.latest, views.tables) = (views.position, names(&locked));
                    feed.server.in_time(own.execute("UNLOCK TABLES")).await?;
                    return Ok(views);
                }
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
            Visibility::Settled => {}
            Visibility::Anonymous if outwait_writers(own, subjects).await? == Lock::Taken => {}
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
        self.begin().await?;
        if feed.dialect.is_mariadb {
            let mut places = Vec::new();
            for connection in &mut self.connections {
                places.push(view_position(feed, connection).await?);
            }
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

impl<'a> Obstacle<'a> {
    /// The tables that a cascade passes through must be copied as of one position.
    fn with_kin(&self, capture: &Capture, subjects: &[&'a Subject]) -> Vec<&'a Subject> {
        let is_child = |it: &&Subject| it.definition.foreign_keys.iter().any(|key| key.cascades());
        match capture.sink_repeats_cascades() && is_child(&self.subject) {
            true => subjects.iter().copied().filter(is_child).collect(),
            false => vec![self.subject],
        }
    }
}

fn names(subjects: &[&Subject]) -> BTreeSet<Name> {
    subjects.iter().map(|it| it.name.table.clone()).collect()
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

/// Whoever has written to a table has committed by the time that its lock is granted.
async fn outwait_writers(connection: &mut Connection, subjects: &[&Subject]) -> Result<Lock> {
    for subject in subjects {
        if lock_tables(connection, &[subject]).await? == Lock::Denied {
            return Ok(Lock::Denied);
        }
        connection.execute("UNLOCK TABLES").await?;
    }
    Ok(Lock::Taken)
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
