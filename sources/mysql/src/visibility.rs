//! A server logs a transaction before it commits it, and may wait for a replica in between. So the
//! end of the binlog can be ahead of what a query sees.

use std::time::{Duration, Instant};

use rowtide_client_mysql::Connection;
use rowtide_model::{Error, Position, Result};
use rowtide_mysql_binlog::Coordinates;

use crate::feed::Feed;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    Settled,
    /// A logged transaction has not committed.
    Held,
    /// One without a GTID has not. On a busy server it may have been another at each look.
    Anonymous,
}

/// Waits a moment for all that is in the binlog now to be visible. `connection` is in no transaction.
pub(crate) async fn settle(feed: &Feed, connection: &mut Connection) -> Result<Visibility> {
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut awaited = match feed.dialect.is_mariadb {
        true => Awaited::Position(feed.end(connection).await?),
        false => Awaited::Owners {
            gtids: owned_gtids(connection).await?,
            anonymous: true,
        },
    };
    loop {
        let visibility = awaited.look(feed, connection).await?;
        if visibility == Visibility::Settled || Instant::now() >= deadline {
            return Ok(visibility);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

enum Awaited {
    /// MariaDB tells how far its commits have got.
    Position(Position),
    /// In MySQL, a transaction that is committing owns its GTID, or counts as an anonymous one.
    Owners { gtids: Vec<String>, anonymous: bool },
}

impl Awaited {
    async fn look(&mut self, feed: &Feed, connection: &mut Connection) -> Result<Visibility> {
        let is_held = match self {
            Self::Position(end) => visible_position(feed, connection).await? < *end,
            Self::Owners { gtids, anonymous } => {
                if *anonymous {
                    let sql = "SHOW GLOBAL STATUS LIKE 'Ongoing\\_anonymous\\_transaction\\_count'";
                    let counts = connection.texts(sql).await?;
                    *anonymous = counts.iter().any(|[_, count]| count != "0");
                }
                if *anonymous {
                    return Ok(Visibility::Anonymous);
                }
                if !gtids.is_empty() {
                    let owned = owned_gtids(connection).await?;
                    gtids.retain(|gtid| owned.contains(gtid));
                }
                !gtids.is_empty()
            }
        };
        Ok(if is_held {
            Visibility::Held
        } else {
            Visibility::Settled
        })
    }
}

/// Each as `NUMBER#THREAD`.
async fn owned_gtids(connection: &mut Connection) -> Result<Vec<String>> {
    let [owned] = connection.row("SELECT @@GLOBAL.gtid_owned").await?;
    let owned = owned.split([':', ',']).filter(|it| it.contains('#'));
    Ok(owned.map(str::to_owned).collect())
}

/// Only for MariaDB. It passes the answer through a variable that all sessions share, so one that
/// asks in the same instant may get another's.
pub(crate) async fn view_position(feed: &Feed, connection: &mut Connection) -> Result<Position> {
    let mut earlier = None;
    loop {
        let position = visible_position(feed, connection).await?;
        if earlier.replace(position) == Some(position) {
            return Ok(position);
        }
    }
}

/// The position of the connection's read view, or else of the last commit.
async fn visible_position(feed: &Feed, connection: &mut Connection) -> Result<Position> {
    let sql = "SHOW SESSION STATUS LIKE 'Binlog\\_snapshot\\_%'";
    let found = connection.texts(sql).await?;
    let value = |name: &str| {
        found
            .iter()
            .find(|[key, _]| key.ends_with(name))
            .map(|[_, value]| value)
    };
    let place = || {
        Some(feed.lineage.position(Coordinates {
            file: value("file")?.rsplit_once('.')?.1.parse().ok()?,
            offset: value("position")?.parse().ok()?,
        }))
    };
    place().ok_or_else(|| {
        Error::stop("the server does not tell a read view's place in its binlog")
            .help("check that log_bin is on")
    })
}
