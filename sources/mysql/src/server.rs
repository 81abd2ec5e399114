//! The server as the user has named it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowtide_client_mysql::{Address, Connection};
use rowtide_model::sink::STATE_TABLE;
use rowtide_model::{Error, Name, Position, Result, TableFilter, TableName};
use rowtide_mysql_ddl::{Tracked, shadow_of};
use rowtide_mysql_values::Mappings;

use crate::Config;

pub(crate) struct Server {
    pub address: Address,
    pub config: Config,
    pub mappings: Mappings,
    /// Tables whose logged rows did not fit what we knew of them. It outlives an attempt.
    pub misfits: Mutex<BTreeMap<Name, Arc<Tracked>>>,
    /// How often in a row a cascade has spoilt a table's copy, and in which run of the stream last.
    pub vain_copies: Mutex<BTreeMap<Name, (Position, u32)>>,
}

impl Server {
    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.address).await
    }

    /// Fails if the server takes longer over `work` than a live one would.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let silence = || Error::transient(format!("{} does not answer", self.address));
        let outcome = tokio::time::timeout(self.config.timeout, work).await;
        outcome.unwrap_or_else(|_| Err(silence()))
    }

    pub fn name_of(&self, table: &Name) -> TableName {
        TableName {
            db: self.address.database().into(),
            schema: None,
            table: table.clone(),
        }
    }

    /// The working table of an online migration is left out, as it stands for the table that it is
    /// named after, unless the user names it. `exists` says whether a table is known.
    pub fn captures(
        &self,
        filter: &TableFilter,
        table: &Name,
        exists: impl Fn(&str) -> bool,
    ) -> bool {
        let name = self.name_of(table);
        **table != *STATE_TABLE
            && filter.matches(&name)
            && (filter.names(&name) || !shadow_of(table).is_some_and(exists))
    }
}

/// Whether the server logs the rows that a foreign key deletes or changes.
pub(crate) async fn logs_cascades(connection: &mut Connection) -> Result<bool> {
    let sql = "SHOW GLOBAL VARIABLES LIKE 'innodb\\_native\\_foreign\\_keys'";
    let found = connection.texts(sql).await?;
    Ok(found.iter().any(|[_, native]| native == "OFF"))
}
