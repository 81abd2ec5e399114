//! One server's binlog, and what it takes to read its statements and rows.

use std::sync::Arc;

use rowtide_client_mysql::Connection;
use rowtide_client_mysql::definition::Definition;
use rowtide_model::{Error, Name, Position, Result};
use rowtide_mysql_binlog::{self as binlog, Binlog, Options, Start, TableMap};
use rowtide_mysql_ddl::{self as ddl, Dialect, Statement};
use rowtide_mysql_values::{self as values, Logged, Mapping};

use crate::position::Lineage;
use crate::server::Server;

pub(crate) struct Feed {
    pub server: Arc<Server>,
    pub dialect: Dialect,
    /// As the binlog spells it.
    pub database: Name,
    pub lineage: Lineage,
}

impl Feed {
    /// A connection to this very server, which its address may no longer lead to.
    pub async fn connect(&self) -> Result<Connection> {
        let mut connection = self.server.connect().await?;
        let found = self.server.in_time(binlog::identity(&mut connection));
        match found.await? == self.lineage.server {
            true => Ok(connection),
            false => Err(Error::transient(
                "another server has taken the source's place",
            )),
        }
    }

    pub async fn end(&self, connection: &mut Connection) -> Result<Position> {
        let end = self.server.in_time(binlog::end(connection)).await?;
        Ok(self.lineage.position(end))
    }

    pub fn read(&self, start: Start, with_rows: bool) -> Binlog {
        let options = Options {
            server: self.lineage.server.clone(),
            database: if with_rows { &*self.database } else { "" }.into(),
            folds_names: self.dialect.folds_names,
            timeout: self.server.config.timeout,
        };
        Binlog::read(self.server.address.clone(), start, options)
    }

    pub async fn parse(&self, logged: &binlog::Statement) -> Result<Statement> {
        let collation = logged.client_collation;
        if !values::knows_client_charset(&logged.sql, collation) {
            let mut connection = self.server.connect().await?;
            let learning = values::learn_client_charset(&mut connection, collation);
            self.server.in_time(learning).await?;
        }
        let text = ddl::Logged {
            sql: &values::statement_text(&logged.sql, collation),
            database: &logged.database,
            sql_mode: logged.sql_mode,
            explicit_timestamp_defaults: logged.explicit_timestamp_defaults,
        };
        let statement = ddl::parse(&text, self.dialect);
        Ok(if logged.failed {
            statement.failed()
        } else {
            statement
        })
    }

    /// Must come before a [decoder](Self::decoder) is made for the table.
    pub async fn learn_charsets(&self, definition: &Definition) -> Result<()> {
        if values::knows_charsets(definition) {
            return Ok(());
        }
        let mut connection = self.server.connect().await?;
        let learning = values::learn_charsets(&mut connection, definition);
        self.server.in_time(learning).await
    }

    /// Fails if the rows that follow `map` do not fit `definition`.
    pub fn decoder(
        &self,
        definition: &Definition,
        mappings: &[Mapping],
        map: &TableMap,
    ) -> Result<Logged> {
        let (types, is_mariadb) = (&map.types, self.dialect.is_mariadb);
        Logged::new(
            definition,
            mappings,
            types,
            &map.metadata,
            &map.optional,
            is_mariadb,
        )
    }
}
