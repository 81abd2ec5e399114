//! What `rowtide cutover` asks of the database.

use rowtide_client_postgres::Connection;
use rowtide_client_postgres::design::{HiddenSequence, hidden_sequences, objects};
use rowtide_model::cutover::Inventory;
use rowtide_model::sink::STATE_TABLE;
use rowtide_model::{Finding, Result, TableFilter, TableName};
use serde::Deserialize;

use crate::catalog::{self, Listed, Scope};

/// A transaction keeps its lock on each table that it has written, also once it is prepared. Any
/// role sees those. A table that it has created has no name yet for others.
const WRITERS: &str = "
    SELECT DISTINCT ON (l.virtualtransaction, root.oid) l.virtualtransaction AS id, l.pid, a.usename AS role,
        (SELECT quote_literal(gid) FROM pg_prepared_xacts JOIN pg_locks x ON x.transactionid = transaction
         WHERE x.virtualtransaction = l.virtualtransaction AND x.mode = 'ExclusiveLock' LIMIT 1) AS prepared,
        CASE WHEN root.oid IS NOT NULL THEN
            json_build_object('db', current_database(), 'schema', nspname, 'table', root.relname) END AS table
    FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
    LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    LEFT JOIN pg_class c ON c.oid = l.relation
    LEFT JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid)
    LEFT JOIN pg_namespace n ON n.oid = root.relnamespace
    WHERE l.locktype = 'relation' AND l.granted AND l.relation::int8 >= 16384
      AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
      AND (c.oid IS NULL OR c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.relname <> $1)
      -- Without a transaction id it has changed nothing, as VACUUM has not.
      AND EXISTS (SELECT FROM pg_locks x WHERE x.virtualtransaction = l.virtualtransaction AND x.locktype = 'transactionid')
    ORDER BY l.virtualtransaction, root.oid";

#[derive(Deserialize)]
struct Writer {
    id: String,
    pid: Option<i32>,
    role: Option<String>,
    prepared: Option<String>,
    table: Option<TableName>,
}

pub(crate) async fn writers(
    connection: &mut Connection,
    tables: &TableFilter,
) -> Result<Vec<Finding>> {
    let mut writers: Vec<Writer> = connection.query(WRITERS, &[STATE_TABLE]).await?;
    writers.retain(|it| it.table.as_ref().is_none_or(|table| tables.matches(table)));
    writers.dedup_by(|later, earlier| later.id == earlier.id);
    let finding = |writer: Writer| match (writer.prepared, writer.pid) {
        (Some(gid), _) => Finding::blocker(
            format!("the prepared transaction {gid} has written to the source"),
            format!("run COMMIT PREPARED {gid}; or ROLLBACK PREPARED {gid};"),
        ),
        (None, pid) => {
            let (pid, role) = (pid.unwrap_or_default(), writer.role.unwrap_or_default());
            Finding::blocker(
                format!(
                    "session {pid} of {role} has an open transaction that has written to the source"
                ),
                format!("let it end, or roll it back with SELECT pg_terminate_backend({pid});"),
            )
        }
    };
    Ok(writers.into_iter().map(finding).collect())
}

pub(crate) async fn inventory(
    connection: &mut Connection,
    tables: &TableFilter,
) -> Result<Inventory> {
    let scope = Scope {
        publication: "",
        designs: false,
        notes: false,
    };
    let listed = catalog::list(connection, scope, catalog::Stamped::NONE).await?;
    let finding = |HiddenSequence { name, role, users }| {
        let problem = format!("role {role} may not read sequence {name}, so it is not moved");
        let remedy = format!("GRANT SELECT ON SEQUENCE {name} TO {role};");
        match tables.includes_all() || users.iter().any(|table| tables.matches(table)) {
            true => Finding::blocker(problem, remedy),
            false => Finding::advice(problem, remedy),
        }
    };
    let hidden = hidden_sequences(connection).await?;
    Ok(Inventory {
        tables: listed.iter().map(Listed::table_name).collect(),
        objects: objects(connection).await?,
        findings: hidden.into_iter().map(finding).collect(),
    })
}
