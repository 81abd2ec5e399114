//! Giving a slot up, and remembering that on the server, since the sink is down just then.
//!
//! The mark is a physical slot that has never been used. It holds no log, needs no right beyond
//! REPLICATION, and can be made on a standby.

use rowtide_client_postgres::{Connection, quote_literal};
use rowtide_model::Result;

use crate::server::{PREFIX, field};
use crate::slot;

/// As SQL. A slot's name may be as long as the mark's can be.
fn mark_of(slot: &str) -> String {
    let digest = format!("md5(current_database() || '/' || {})", quote_literal(slot));
    format!("('{PREFIX}given_up_' || {digest})")
}

/// Returns `false` if some process reads the slot, or runs the pipeline.
pub(crate) async fn give_up(
    connection: &mut Connection,
    name: &str,
    pipeline: &str,
) -> Result<bool> {
    let Some(slot) = slot::find_for(connection, name, pipeline).await? else {
        return Ok(true);
    };
    if slot.running || slot.reader.is_some() {
        return Ok(false);
    }
    // In this order, since no other slot may be free. Without its mark, the pipeline stops and asks.
    let (slot, mark) = (quote_literal(name), mark_of(name));
    let sql = format!(
        "SELECT pg_drop_replication_slot({slot});
         SELECT pg_create_physical_replication_slot({mark})
         WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {mark})"
    );
    connection.execute(&sql).await.map(|()| true)
}

pub(crate) async fn is_marked(connection: &mut Connection, name: &str) -> Result<bool> {
    let sql = format!("SELECT EXISTS (SELECT {})", marks(name));
    Ok(field(&connection.rows(&sql).await?, 0)? == "t")
}

pub(crate) async fn unmark(connection: &mut Connection, name: &str) -> Result<()> {
    let sql = format!("SELECT pg_drop_replication_slot(slot_name) {}", marks(name));
    connection.execute(&sql).await
}

fn marks(slot: &str) -> String {
    format!(
        "FROM pg_replication_slots WHERE slot_name = {}",
        mark_of(slot)
    )
}
