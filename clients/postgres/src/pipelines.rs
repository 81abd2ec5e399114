//! What all pipelines that read from Postgres do alike, by its log or by polling.

use rowtide_model::{Result, TableName};

use crate::{Connection, quote_literal};

pub fn topic_of(TableName { db, schema, table }: &TableName) -> String {
    match schema.as_deref() {
        None | Some("public") => format!("{db}.{table}"),
        Some(schema) => format!("{db}.{schema}.{table}"),
    }
}

/// A running pipeline holds a shared advisory lock, which every user can see in `pg_locks`. Its
/// slot would not do, as that is idle during a first copy.
pub async fn announce(connection: &mut Connection, pipeline: &str) -> Result<()> {
    connection
        .execute(&format!(
            "SELECT pg_try_advisory_lock_shared(hashtext('rowtide'), hashtext({}))",
            quote_literal(pipeline)
        ))
        .await
}

/// SQL for whether the pipeline named by the expression `pipeline` has been announced.
pub fn is_running(pipeline: &str) -> String {
    format!(
        "EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = pg_locks.database AND d.datname = current_database()
                 WHERE locktype = 'advisory' AND classid = hashtext('rowtide')::oid AND objid = hashtext({pipeline})::oid)"
    )
}
