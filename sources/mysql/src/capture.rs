//! What the stream, the surveys and the snapshots of one running pipeline share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowtide_client_mysql::Connection;
use rowtide_client_mysql::definition::{Column, Definition};
use rowtide_model::design::Design;
use rowtide_model::source::Demand;
use rowtide_model::{Envelope, Error, Field, Name, Position, Result, Table, Type, Width};
use rowtide_mysql_binlog::{self as binlog, Binlog, Options, Start};
use rowtide_mysql_ddl::{Dialect, Logged, Statement, Tracked};
use rowtide_mysql_values::{self as values, Mapping};

use crate::history::History;
use crate::news::Told;
use crate::position::Lineage;
use crate::server::Server;
use crate::{foreign_keys, notes};

/// The connector's own members of an event's `source`, named as Debezium names them.
const DETAILS: [(&str, Type); 5] = [
    ("server_id", Type::Int(Width::W64)),
    ("gtid", Type::Text),
    ("file", Type::Text),
    ("pos", Type::Int(Width::W64)),
    ("row", Type::Int(Width::W32)),
];

/// One server's binlog.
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
        let text = Logged {
            sql: &values::statement_text(&logged.sql, collation),
            database: &logged.database,
            sql_mode: logged.sql_mode,
            explicit_timestamp_defaults: logged.explicit_timestamp_defaults,
        };
        let statement = rowtide_mysql_ddl::parse(&text, self.dialect);
        Ok(if logged.failed {
            statement.failed()
        } else {
            statement
        })
    }

    /// Must come before a decoder is made for the table.
    pub async fn learn_charsets(&self, definition: &Definition) -> Result<()> {
        if values::knows_charsets(definition) {
            return Ok(());
        }
        let mut connection = self.server.connect().await?;
        let learning = values::learn_charsets(&mut connection, definition);
        self.server.in_time(learning).await
    }
}

pub(crate) struct Capture {
    pub feed: Feed,
    pub demand: Demand,
    pub logs_cascades: bool,
    pub tables: Mutex<Tables>,
}

pub(crate) struct Tables {
    pub history: History,
    pub told: BTreeMap<Name, Told>,
    /// The stream has met every statement before this.
    pub read: Position,
}

impl Capture {
    pub fn sink_repeats_cascades(&self) -> bool {
        self.demand.into_tables && self.demand.streams && !self.logs_cascades
    }

    pub fn captures(&self, tables: &Tables, name: &Name) -> bool {
        // Between the two renames of a cut-over, only the runtime's memory has the table.
        let exists =
            |name: &str| tables.history.now(name).is_some() || tables.told.contains_key(name);
        self.feed.server.captures(&self.demand.tables, name, exists)
    }

    pub fn mappings(&self, name: &Name, table: &Tracked, definition: &Definition) -> Vec<Mapping> {
        let mappings = &self.feed.server.mappings;
        let of_column = |column: &Column| {
            let names = std::iter::once(name).chain(table.former_names.iter().rev());
            let mut found = names.map(|name| mappings.of(name, column));
            let mapping = found
                .find(|it| *it != Mapping::default())
                .unwrap_or_default();
            match definition.key.contains(&column.name) {
                true => mapping.in_key(),
                false => mapping,
            }
        };
        definition.columns.iter().map(of_column).collect()
    }

    pub fn envelope(
        &self,
        name: &Name,
        table: &Tracked,
        definition: &Definition,
        design: Option<Design>,
    ) -> Arc<Envelope> {
        let server = &self.feed.server;
        let columns = definition
            .columns
            .iter()
            .zip(self.mappings(name, table, definition));
        let columns = Vec::from_iter(columns.map(|(column, mapping)| {
            let mut schema = values::schema(column, mapping);
            if server.config.notes {
                schema = schema.noting(|it| notes::add(it, column, definition, design.as_ref()));
            }
            Field {
                former_names: column.former_names.clone(),
                ..Field::new(column.name.clone(), schema)
            }
        }));
        let former_names = table.former_names.iter().map(|name| server.name_of(name));
        let table = Table {
            former_names: former_names.collect(),
            cascades: foreign_keys::declared(self, definition, design.as_ref()),
            design: design.filter(|_| self.demand.mirrored).map(Arc::new),
            ..Table::new(
                "mysql",
                server.name_of(name),
                columns,
                definition.key_positions(),
            )
        };
        Arc::new(Envelope::new(
            table,
            self.demand.pipeline.as_str().into(),
            &DETAILS,
        ))
    }
}
