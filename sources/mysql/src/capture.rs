//! What the stream, the surveys and the snapshots of one running pipeline share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowtide_client_mysql::definition::{Column, Definition};
use rowtide_model::design::Design;
use rowtide_model::source::Demand;
use rowtide_model::{Envelope, Field, Name, Position, Table, Type, Width};
use rowtide_mysql_ddl::Tracked;
use rowtide_mysql_values::{self as values, Mapping};

use crate::feed::Feed;
use crate::history::History;
use crate::news::Told;
use crate::{foreign_keys, notes};

/// The connector's own members of an event's `source`, named as Debezium names them.
const DETAILS: [(&str, Type); 5] = [
    ("server_id", Type::Int(Width::W64)),
    ("gtid", Type::Text),
    ("file", Type::Text),
    ("pos", Type::Int(Width::W64)),
    ("row", Type::Int(Width::W32)),
];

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
