//! Compares the history with the server's own catalog. That mends whatever the log did not tell or
//! we did not understand: the table is then taken as it is now, and copied again.
//!
//! The server's catalog is of today, so it counts only for tables that no statement has touched
//! between the stream's position and the moment that it was read.

use std::time::{Duration, Instant};

use rowtide_client_mysql::{Connection, describe};
use rowtide_model::{Finding, Name, Position, Result, lock};
use rowtide_mysql_ddl::agree;

use crate::capture::{Capture, Feed};
use crate::lookout::Lookout;

/// How much log is read twice, rather than wait for the stream to get there.
const NEAR_BYTES: u64 = 64 << 20;
const LONGEST_SETTLING: Duration = Duration::from_secs(1);

pub(crate) fn is_near(from: Position, to: Position) -> bool {
    to.log.saturating_sub(from.log) <= NEAR_BYTES
}

/// Waits until all that is in the binlog now is also visible, and says whether it got so far.
///
/// MySQL logs a transaction before it commits it. In between, the transaction owns its GTID, or
/// counts as an anonymous one. On a busy server without GTIDs that count may never be seen at 0.
pub(crate) async fn settle(feed: &Feed, connection: &mut Connection) -> Result<bool> {
    if feed.dialect.is_mariadb {
        return Ok(true);
    }
    let deadline = Instant::now() + LONGEST_SETTLING;
    let (mut awaited, mut anonymous) = (None::<Vec<String>>, true);
    loop {
        let [owned] = connection.row("SELECT @@GLOBAL.gtid_owned").await?;
        let owned = Vec::from_iter(owned.split([':', ',']).filter(|it| it.contains('#')));
        let awaited =
            awaited.get_or_insert_with(|| owned.iter().map(|it| it.to_string()).collect());
        awaited.retain(|gtid| owned.contains(&gtid.as_str()));
        if anonymous {
            let sql = "SHOW GLOBAL STATUS LIKE 'Ongoing\\_anonymous\\_transaction\\_count'";
            anonymous = connection
                .texts(sql)
                .await?
                .iter()
                .any(|[_, count]| count != "0");
        }
        if awaited.is_empty() && !anonymous {
            return Ok(true);
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Checks `only` those tables, or all. `lookout` must have begun at the stream's position.
/// Returns what is wrong with the captured tables that cannot be read.
pub(crate) async fn reconcile(
    capture: &Capture,
    connection: &mut Connection,
    only: Option<&[Name]>,
    lookout: &mut Lookout,
) -> Result<Vec<Finding>> {
    let feed = &capture.feed;
    let tracked = lock(&capture.tables).history.tables().clone();
    let reading = async {
        settle(feed, connection).await?;
        describe(connection, &feed.database, only).await
    };
    let mut found = feed.server.in_time(reading).await?.tables;
    let is_asked = |name: &&Name| only.is_none_or(|only| only.contains(name));
    let gone = tracked.keys().filter(is_asked);
    let gone = Vec::from_iter(gone.filter(|name| !found.contains_key(*name)));
    found.retain(|name, described| {
        let known = tracked
            .get(name)
            .and_then(|table| table.definition.as_ref());
        match (known, described) {
            (Some(known), Ok(described)) => !agree(known, described),
            (known, _) => known.is_none(),
        }
    });
    if found.is_empty() && gone.is_empty() {
        return Ok(Vec::new());
    }

    let mut end = Position::default();
    if capture.demand.streams {
        end = feed.end(connection).await?;
        lookout.advance(feed, end).await?;
    }
    let (mut tables, mut findings) = (lock(&capture.tables), Vec::new());
    for name in gone {
        if !lookout.saw_altered(name) && tables.history.now(name) == tracked.get(name) {
            tables.history.remove(name, end);
        }
    }
    for (name, described) in found {
        if lookout.saw_altered(&name) || tables.history.now(&name) != tracked.get(&name) {
            continue;
        }
        match described {
            Ok(definition) => tables.history.adopt(&name, definition, end),
            Err(error) if capture.captures(&tables, &name) => findings.push(Finding::blocker(
                format!(
                    "cannot capture {}: {}",
                    feed.server.name_of(&name),
                    error.message()
                ),
                error.remedy().unwrap_or("leave it out with --tables"),
            )),
            Err(_) => {}
        }
    }
    Ok(findings)
}
