//! Compares the history with the server's own catalog. That mends whatever the log did not tell or
//! we did not understand: the table is then taken as it is now, and copied again.
//!
//! The server's catalog is of today, so it counts only for tables that no statement has touched
//! between the stream's position and the moment that it was read.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_client_mysql::definition::Definition;
use rowtide_client_mysql::{Connection, describe};
use rowtide_model::{Finding, Name, Position, Result, lock};
use rowtide_mysql_ddl::{Tracked, agree};

use crate::capture::Capture;
use crate::check::unreadable;
use crate::feed::Feed;
use crate::lookout::Lookout;
use crate::visibility::{Visibility, settle};

/// How much log is read twice, rather than wait for the stream to get there.
const NEAR_BYTES: u64 = 64 << 20;

pub(crate) fn is_near(from: Position, to: Position) -> bool {
    to.log.saturating_sub(from.log) <= NEAR_BYTES
}

/// What the server says of the tables that are not as tracked; `None` if it has no such table.
type Differences = BTreeMap<Name, Option<Result<Definition>>>;

async fn differences(
    feed: &Feed,
    connection: &mut Connection,
    only: Option<&[Name]>,
    tracked: &BTreeMap<Name, Arc<Tracked>>,
) -> Result<Differences> {
    let asked = match only {
        Some(only) => Vec::from_iter(only.iter().filter(|name| tracked.contains_key(*name))),
        None => Vec::from_iter(tracked.keys()),
    };
    let mut found = Differences::from_iter(asked.into_iter().map(|name| (name.clone(), None)));
    let described = describe(connection, &feed.database, only).await?.tables;
    found.extend(described.into_iter().map(|(name, it)| (name, Some(it))));
    found.retain(|name, described| {
        let known = tracked.get(name).and_then(|it| it.definition.as_ref());
        match (known, described) {
            (Some(known), Some(Ok(described))) => !agree(known, described),
            // The log has told us more than the catalog can.
            (Some(_), Some(Err(_))) => false,
            _ => true,
        }
    });
    Ok(found)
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
    let looking = async {
        if differences(feed, connection, only, &tracked)
            .await?
            .is_empty()
        {
            return Ok(Differences::new());
        }
        // DDL that the stream has met may not have been visible yet.
        if settle(feed, connection).await? == Visibility::Held {
            return Ok(Differences::new());
        }
        differences(feed, connection, only, &tracked).await
    };
    let found = feed.server.in_time(looking).await?;
    if found.is_empty() {
        return Ok(Vec::new());
    }

    let mut end = Position::default();
    if capture.demand.streams {
        end = feed.end(connection).await?;
        lookout.advance(feed, end).await?;
    }
    let (mut tables, mut findings) = (lock(&capture.tables), Vec::new());
    for (name, described) in found {
        if lookout.saw_altered(&name) || tables.history.now(&name) != tracked.get(&name) {
            continue;
        }
        match described {
            None => tables.history.remove(&name, end),
            Some(Ok(definition)) => tables.history.adopt(&name, definition, end),
            Some(Err(error)) if capture.captures(&tables, &name) => {
                findings.push(unreadable(&feed.server.name_of(&name), &error))
            }
            Some(Err(_)) => {}
        }
    }
    Ok(findings)
}
