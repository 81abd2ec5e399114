//! Shows other processes that a pipeline runs, by a named lock.

use rowtide_model::Result;

use crate::{Connection, quote_literal};

/// A lock's name may have 64 characters.
fn lock_name(pipeline: &str) -> String {
    format!("CONCAT('rowtide ', SHA2({}, 224))", quote_literal(pipeline))
}

/// Says whether it has the lock, which an instance that is being replaced may still hold.
pub async fn announce(connection: &mut Connection, pipeline: &str) -> Result<bool> {
    let sql = format!("SELECT GET_LOCK({}, 0)", lock_name(pipeline));
    Ok(connection.row(&sql).await? == ["1"])
}

pub async fn is_running(connection: &mut Connection, pipeline: &str) -> Result<bool> {
    let sql = format!("SELECT IS_FREE_LOCK({})", lock_name(pipeline));
    Ok(connection.row(&sql).await? == ["0"])
}
