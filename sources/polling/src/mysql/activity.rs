//! What may yet commit a row.
//!
//! `NOW()` is when a statement began, and one that waits for a table's lock has no transaction yet.
//! So running statements are listed first. Once those have ended, only transactions that have
//! written matter: any other takes its values later.

use std::time::Duration;

use rowtide_client_mysql::{Connection, number};
use rowtide_model::{Error, Finding, Result};

use crate::database::{Activity, senseless};

/// Ends our own queries, for which no poll waits.
pub const MARK: &str = "/* polled by Rowtide */";
const LACKS_PRIVILEGE: u16 = 1227;
const BEAT_MS: u64 = 200;
const TRIES: u64 = 100;

pub async fn read(connection: &mut Connection) -> Result<Result<Activity, Finding>> {
    let sql = format!(
        "SELECT id, time, user FROM information_schema.processlist
         WHERE id <> CONNECTION_ID() AND command <> 'Daemon' AND user <> 'unauthenticated user'
           AND (user = 'system user' OR command NOT IN ('Sleep', 'Binlog Dump', 'Binlog Dump GTID'))
           AND NOT IFNULL(info LIKE 'SELECT %{MARK}', FALSE)
         UNION ALL SELECT 0, 0, 'system user' FROM DUAL WHERE @@global.read_only NOT IN ('0', 'OFF') {MARK}"
    );
    let mut activity = Activity::default();
    for [id, seconds, user] in connection.texts(&sql).await? {
        if user == "system user" {
            let problem = "this server is a replica or read-only, and cannot see the open transactions of its primary";
            return Ok(Err(Finding::blocker(problem, "poll the primary")));
        }
        let age = seconds.parse().ok().map(Duration::from_secs);
        activity
            .running
            .push((format!("a statement of connection {id}"), age));
    }
    match writers(connection).await {
        Err(error) if number(&error) == Some(LACKS_PRIVILEGE) => {
            let [user] = connection.row("SELECT CURRENT_USER()").await?;
            let problem = format!("user {user} may not see the transactions of others");
            Ok(Err(Finding::blocker(problem, "grant it PROCESS ON *.*")))
        }
        writers => writers.map(|uncommitted| {
            Ok(Activity {
                uncommitted,
                ..activity
            })
        }),
    }
}

/// The server renews `innodb_trx` only if nobody has read it for 100 ms, so pipelines that asked as
/// they pleased would keep it stale. They all ask at the same beats of the server's clock instead.
/// The first has it renewed, and the list shows that one's query, which names the beat.
async fn writers(connection: &mut Connection) -> Result<Vec<String>> {
    let mut needed = None;
    for _ in 0..TRIES {
        let [now] = (connection.row("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)")).await?;
        let now: u64 = now.parse().map_err(|_| senseless())?;
        let beat = (now + 1).next_multiple_of(BEAT_MS);
        let needed = *needed.get_or_insert(beat);
        let sql = format!(
            "SELECT {beat} AS beat, trx_id, IF(trx_rows_modified, 0, SUBSTRING_INDEX(SUBSTR(trx_query, 8), ' ', 1))
             FROM information_schema.innodb_trx
             WHERE trx_rows_modified OR trx_query LIKE 'SELECT % AS beat, %{MARK}' {MARK}"
        );
        (connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")).await?;
        tokio::time::sleep(Duration::from_millis(beat - now)).await;
        let found = connection.texts::<3>(&sql).await;
        connection.execute("COMMIT").await?;
        let (writers, askers): (Vec<_>, Vec<_>) =
            found?.into_iter().partition(|[.., asked]| asked == "0");
        if askers
            .iter()
            .any(|[.., asked]| asked.parse().is_ok_and(|asked: u64| asked >= needed))
        {
            let name = |[_, id, _]: [String; 3]| {
                format!("transaction {id} in information_schema.innodb_trx")
            };
            return Ok(writers.into_iter().map(name).collect());
        }
    }
    Err(
        Error::transient("the server shows only an outdated list of transactions").help(
            "have no program read information_schema.innodb_trx more than a few times a second",
        ),
    )
}
