//! Reads the designs of tables, for a sink that mirrors them.
//!
//! Postgres locks a table to print its indexes and constraints. So one that a migration holds is
//! put off until a later look, and the others go on.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_client_postgres::Connection;
use rowtide_client_postgres::design::{read_designs, read_surroundings, surroundings_stamp};
use rowtide_model::design::Design;
use rowtide_model::{Name, Result};

use super::Tracker;
use crate::catalog::{Described, Facts, Oid};
use crate::server::{impatiently, is_ddl_race};

/// The schemas, types and sequences that all designs share.
#[derive(Default)]
pub(super) struct Surroundings {
    /// The tables that they are limited to, if the user chose some.
    pub tables: Option<Vec<Oid>>,
    stamp: Option<String>,
    text: Option<Name>,
}

impl Tracker {
    /// Leaves out the tables that are locked, or were altered since they were described.
    pub(super) async fn read_designs(
        &mut self,
        tables: &[Described],
    ) -> Result<HashMap<Oid, Design>> {
        if !self.demand.mirrored {
            return Ok(HashMap::new());
        }
        let oids = Vec::from_iter(tables.iter().map(|table| table.listed.oid));
        let mut read = impatiently(&mut self.connection, async |connection| {
            read_unlocked(connection, &oids).await
        })
        .await?;
        // Afterwards, so that they hold every type that the designs name.
        self.look_around(self.surroundings.tables.is_some()).await?;
        let fitting = |table: &Described| {
            let design = read
                .remove(&table.listed.oid)
                .filter(|design| has_columns_of(design, table))?;
            Some((
                table.listed.oid,
                Design {
                    surroundings: self.surroundings.text.clone(),
                    ..design
                },
            ))
        };
        Ok(tables.iter().filter_map(fitting).collect())
    }

    /// Reports every table anew if the surroundings have changed. Their stamp does not show that
    /// the chosen tables use other parts of them, so the caller says whether they may.
    pub(super) async fn look_around(&mut self, other_parts: bool) -> Result<()> {
        if !self.demand.mirrored {
            return Ok(());
        }
        let stamp = Some(surroundings_stamp(&mut self.connection).await?);
        if stamp == self.surroundings.stamp && !other_parts {
            return Ok(());
        }
        let text = Some(
            read_surroundings(&mut self.connection, self.surroundings.tables.as_deref()).await?,
        );
        self.surroundings.stamp = stamp;
        if text == self.surroundings.text {
            return Ok(());
        }
        for (name, known) in &mut self.tables {
            let Some(design) = known.design() else {
                continue;
            };
            let design = Design {
                surroundings: text.clone(),
                ..Design::clone(design)
            };
            known.envelope = Facts::envelope(
                known.facts.table(name, Some(Arc::new(design))),
                &self.pipeline,
            );
            self.news.push((name.clone(), known.present(None)));
        }
        self.surroundings.text = text;
        Ok(())
    }
}

async fn read_unlocked(connection: &mut Connection, oids: &[Oid]) -> Result<HashMap<Oid, Design>> {
    let (mut designs, mut groups) = (HashMap::new(), vec![oids]);
    while let Some(group) = groups.pop() {
        match read_designs(connection, group).await {
            Ok(found) => designs.extend(found),
            Err(error) if !is_ddl_race(&error) => return Err(error),
            Err(_) if group.len() > 1 => groups.extend(group.chunks(group.len().div_ceil(2))),
            Err(_) => {}
        }
    }
    Ok(designs)
}

fn has_columns_of(design: &Design, table: &Described) -> bool {
    let designed = design
        .columns
        .iter()
        .map(|column| (i64::from(column.id), &column.name));
    designed.eq(table
        .columns
        .iter()
        .map(|column| (i64::from(column.number), &column.name)))
}
