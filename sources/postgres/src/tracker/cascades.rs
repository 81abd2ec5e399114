//! Notices in time that a foreign key which deletes or changes rows has gone.
//!
//! A mirror may have the same key. If it applied a delete from after the key went, it would lose
//! rows that the source keeps, and no error would say so. Dropping a key alters both its tables, so
//! the server describes the one referred to before its next change. The stream then checks here,
//! and a restart has the sink take the key off first.

use std::collections::BTreeSet;

use rowtide_client_postgres::Connection;
use rowtide_model::{Error, Result};
use serde::Deserialize;

use crate::catalog::Oid;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Cascade {
    parent: Oid,
    oid: Oid,
}

/// Those that this process has seen.
#[derive(Default)]
pub(super) struct Cascades(BTreeSet<Cascade>);

impl Cascades {
    pub fn start_from(&self, table: Oid) -> bool {
        self.0.iter().any(|cascade| cascade.parent == table)
    }

    /// Once it has failed, it does so every time.
    pub async fn check(&mut self, connection: &mut Connection) -> Result<()> {
        let sql = "SELECT confrelid::int8 AS parent, oid::int8 FROM pg_constraint
                   WHERE contype = 'f' AND conparentid = 0 AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
                     AND NOT pg_is_other_temp_schema(connamespace)";
        let present = BTreeSet::from_iter(connection.query(sql, &[]).await?);
        if !self.0.is_subset(&present) {
            return Err(Error::look_again("a foreign key that cascades was dropped"));
        }
        self.0 = present;
        Ok(())
    }
}
