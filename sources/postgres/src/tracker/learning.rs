//! Compares tables with what we knew of them, and reports the difference.
//!
//! For a sink that mirrors, a renamed table goes on under its new name. The runtime can only take
//! that in before anything streams, so a later look that finds one asks for a restart. Until then
//! the table stays known by its old name, and its first change under the new one asks the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_client_postgres::{TypeInfo, describe_types, oid_array};
use rowtide_model::design::Design;
use rowtide_model::source::News;
use rowtide_model::{Error, Result, TableName};

use super::{Known, Tracker};
use crate::catalog::{self, Described, Facts, Listed, Oid, staleness};

/// The tables as we knew them before a look.
pub(super) type ByOid = HashMap<Oid, Earlier>;

pub(super) struct Earlier {
    name: TableName,
    facts: Arc<Facts>,
    /// Whether it was captured, and no other table has its name now.
    may_move: bool,
}

impl Tracker {
    pub(super) fn by_oid(&self, all: &[Listed]) -> ByOid {
        let holders: HashMap<_, _> = all
            .iter()
            .map(|table| (table.table_name(), table.oid))
            .collect();
        // A renamed table may be known twice, and the entry with more names is the later one.
        let mut known = Vec::from_iter(&self.tables);
        known.sort_by_key(|(_, known)| (known.captured, known.facts.former_names.len()));
        let earlier = |(name, known): (&TableName, &Known)| {
            let oid = known.facts.oid;
            let may_move = known.captured && holders.get(name).is_none_or(|holder| *holder == oid);
            (
                oid,
                Earlier {
                    name: name.clone(),
                    facts: known.facts.clone(),
                    may_move,
                },
            )
        };
        known.into_iter().map(earlier).collect()
    }

    /// Takes note of tables that can be captured, and reports those that are news.
    pub(super) async fn learn(&mut self, tables: &[Described], by_oid: &ByOid) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        let type_of = |column: &catalog::Column| (column.type_oid, column.typmod);
        let types: HashSet<_> = tables
            .iter()
            .flat_map(|table| table.columns.iter().map(type_of))
            .collect();
        let types = Vec::from_iter(types);
        let infos = if types.is_empty() {
            Vec::new()
        } else {
            describe_types(&mut self.connection, &types).await?
        };
        let infos: HashMap<_, TypeInfo> = types.into_iter().zip(infos).collect();
        let mut designs = self.read_designs(tables).await?;

        for table in tables {
            let design = designs.remove(&table.listed.oid);
            if self.demand.mirrored && design.is_none() {
                self.put_off
                    .insert(table.listed.oid, table.sql_name.clone());
                continue;
            }
            let itself = by_oid.get(&table.listed.oid);
            self.follow_rename(table.listed.table_name(), itself)?;
            let types = table
                .columns
                .iter()
                .map(|column| infos[&type_of(column)].clone());
            self.learn_table(table, types.collect(), design, itself)
                .await?;
        }
        Ok(())
    }

    fn follow_rename(&mut self, name: TableName, itself: Option<&Earlier>) -> Result<()> {
        let is_free = self.demand.mirrored
            && self.demand.tables.matches(&name)
            && !self.tables.contains_key(&name);
        let Some(old) = itself.filter(|itself| is_free && itself.may_move) else {
            return Ok(());
        };
        if self.has_looked {
            return Err(Error::look_again(format!(
                "{} is now called {name}",
                old.name
            )));
        }
        if let Some(known) = self.tables.remove(&old.name) {
            self.tables.insert(name.clone(), known);
            self.news.push((old.name.clone(), News::Renamed(name)));
        }
        Ok(())
    }

    async fn learn_table(
        &mut self,
        table: &Described,
        types: Vec<TypeInfo>,
        mut design: Option<Design>,
        itself: Option<&Earlier>,
    ) -> Result<()> {
        let name = table.listed.table_name();
        let earlier = self.tables.get(&name).cloned();
        let earlier_facts = earlier.as_ref().map(|earlier| &*earlier.facts);
        let itself = itself.map(|itself| (&itself.name, &*itself.facts));
        let mut facts = Facts::new(
            table,
            types,
            earlier_facts.or_else(|| self.moved_from(&name)),
            itself,
        );
        let stale = match earlier_facts {
            Some(earlier) => {
                let attached = attached_partitions(table, earlier);
                // Each may have brought values of its own for older rows.
                if let Some(design) = design.as_mut().filter(|_| !attached.is_empty()) {
                    design
                        .columns
                        .iter_mut()
                        .for_each(|column| column.older_rows = None);
                }
                let filled = self.filled(attached).await?;
                staleness(earlier, &facts, design.as_ref(), &filled)
            }
            None => {
                // Whatever had this name before goes on under another, and keeps its changes.
                facts.retired_oids.clear();
                None
            }
        };
        if let Some(design) = &mut design {
            let still_holds = stale.as_ref().is_none_or(|stale| stale.in_design);
            facts.share_older_rows(design, earlier_facts.filter(|_| still_holds));
        }

        let shape = facts.table(&name, design.map(Arc::new));
        let same = earlier
            .as_ref()
            .filter(|earlier| **earlier.envelope.table() == shape);
        let is_news = same.is_none_or(|same| same.stamp.is_none() || *same.facts != facts);
        let known = Known {
            envelope: same.map_or_else(
                || Facts::envelope(shape, &self.pipeline),
                |same| same.envelope.clone(),
            ),
            facts: Arc::new(facts),
            stamp: table.listed.stamp.clone(),
            captured: true,
        };
        if is_news {
            self.news.push((name.clone(), known.present(stale)));
        }
        self.tables.insert(name, known);
        Ok(())
    }

    /// The table that has left `name` by a rename. Its masks also cover the next to take the name.
    fn moved_from(&self, name: &TableName) -> Option<&Facts> {
        let facts = self.tables.values().map(|known| &*known.facts);
        facts
            .filter(|facts| self.demand.mirrored && facts.former_names.contains(name))
            .max_by_key(|facts| facts.oid)
    }

    /// Those of `partitions` that may hold rows.
    async fn filled(&mut self, partitions: Vec<Oid>) -> Result<Vec<Oid>> {
        if partitions.is_empty() {
            return Ok(partitions);
        }
        let sql = format!(
            "SELECT oid FROM unnest('{}'::oid[]) oid WHERE pg_relation_size(oid) > 0",
            oid_array(partitions)
        );
        let oids = self
            .connection
            .rows(&sql)
            .await?
            .into_iter()
            .flatten()
            .flatten();
        Ok(oids.filter_map(|oid| oid.parse().ok()).collect())
    }
}

/// The partitions that were attached since `earlier`, and may have brought rows with them.
fn attached_partitions(table: &Described, earlier: &Facts) -> Vec<Oid> {
    let is_new = |oid| earlier.storage.iter().all(|old| old.oid != oid);
    // A partition may have been born to a branch that was itself attached only later.
    let grafted = table
        .branches
        .iter()
        .any(|branch| !branch.born_attached && !earlier.branches.contains(&branch.storage));
    let attached = table
        .members
        .iter()
        .filter(|member| member.storage.attached.is_some() && (grafted || !member.born_attached));
    attached
        .map(|member| member.storage.oid)
        .filter(|oid| is_new(*oid))
        .collect()
}
