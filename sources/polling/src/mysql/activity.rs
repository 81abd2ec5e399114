//! What may yet commit a row.
//!
//! `NOW()` is when a statement began, and one that waits for a table's lock has no transaction yet.
//! So running statements are listed first. Once those have ended, only transactions that have
//! written matter: any other takes its values later.

use std::time::Duration;

use rowtide_client_mysql::{Connection, number};
use rowtide_model::{Error, Finding, Result};

use crate::database::Activity;

/// Ends our own queries, for which no poll waits.
pub const MARK: &str = "/* polled by Rowtide */";
const LACKS_PRIVILEGE: u16 = 1227;
/// The server renews `innodb_trx` only if nobody has read it for this long.
const CACHE_MS: u64 = 100;
const TRIES: u64 = 25;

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

/// A list is known to be fresh if it shows our own transaction at this very query.
async fn writers(connection: &mut Connection) -> Result<Vec<String>> {
    for tries in 1..=TRIES {
        let nonce = fastrand::u64(..);
        let sql = format!(
            "SELECT {nonce}, trx_id, trx_rows_modified FROM information_schema.innodb_trx
             WHERE trx_rows_modified > 0 OR trx_query LIKE 'SELECT {nonce},%' {MARK}"
        );
        (connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")).await?;
        let found = connection.texts(&sql).await;
        connection.execute("COMMIT").await?;
        let mut found = found?;
        if found
            .extract_if(.., |[.., written]: &mut [String; 3]| written == "0")
            .count()
            > 0
        {
            let name = |[_, id, _]: [String; 3]| {
                format!("transaction {id} in information_schema.innodb_trx")
            };
            return Ok(found.into_iter().map(name).collect());
        }
        // At random, or two pipelines could keep each other out for ever.
        let pause = CACHE_MS + 1 + fastrand::u64(..tries * tries * 10 + 10).min(2000);
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    Err(
        Error::transient("the server shows only an outdated list of transactions").help(
            "have no program read information_schema.innodb_trx more than a few times a second",
        ),
    )
}
