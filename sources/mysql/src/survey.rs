//! Turns the history's latest tables into news for the runtime.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_client_mysql::Connection;
use rowtide_client_mysql::definition::{Column, Definition};
use rowtide_client_mysql::design::Today;
use rowtide_model::source::News;
use rowtide_model::{Envelope, Error, Finding, Name, Result, TableName, lock};
use rowtide_mysql_ddl::Tracked;
use rowtide_mysql_values::design;

use crate::capture::{Capture, Tables};
use crate::check::{hidden_parent, unlogged_cascade};
use crate::config::UnloggedCascades;
use crate::news::{Facts, Told};

pub(crate) async fn news(
    capture: &Capture,
    connection: &mut Connection,
    is_first: bool,
) -> Result<Vec<(TableName, News)>> {
    let untold = untold(capture, &lock(&capture.tables));
    let demand = &capture.demand;
    let mut today = None;
    // A history has no design, but its foreign keys must say how they compare text.
    let needs_today = |(_, table): &(Name, Arc<Tracked>)| {
        let mut keys = table.definition.iter().flat_map(|it| &it.foreign_keys);
        demand.mirrored
            || capture.feed.server.config.notes
            || (capture.sink_repeats_cascades() && keys.any(|key| key.cascades()))
    };
    if untold.iter().any(needs_today) {
        let names = Vec::from_iter(untold.iter().map(|(name, _)| name.clone()));
        let only = (!is_first).then_some(&names[..]);
        let reading = Today::read(connection, &capture.feed.database, only);
        today = Some(capture.feed.server.in_time(reading).await?);
    }

    refuse_lost_cascades(capture, connection, &untold).await?;

    let mut tables = lock(&capture.tables);
    let mut news = Vec::new();
    if demand.mirrored {
        follow_renames(capture, &mut tables, is_first, &mut news)?;
    }
    report_gone(capture, &mut tables, &mut news);
    for (name, table) in untold {
        // The stream may have gone on meanwhile; then the next survey tells.
        let is_current = tables
            .history
            .now(&name)
            .is_some_and(|now| Arc::ptr_eq(now, &table));
        let (true, Some(definition)) = (is_current, &table.definition) else {
            continue;
        };

        let envelope = envelope(capture, &name, &table, definition, today.as_ref());
        let is_constant = |column: &Column| {
            let design = envelope.table().design.as_ref();
            let designed = design.and_then(|design| design.column(&column.name));
            designed.is_some_and(|designed| designed.older_rows.is_some())
        };
        let earlier = tables.told.get(&name).map(|told| &told.facts);
        let stale = earlier.and_then(|earlier| earlier.staleness(&table, definition, is_constant));
        let facts = Facts::new(&table, definition, earlier);
        let present = News::Present {
            envelope: envelope.clone(),
            facts: serde_json::json!(facts),
            stale,
        };
        news.push((capture.feed.server.name_of(&name), present));
        let told = Told {
            facts,
            dropped: false,
            present: Some((table, envelope)),
        };
        tables.told.insert(name, told);
    }
    Ok(news)
}

/// The captured tables that are known, and not as the runtime was told.
fn untold(capture: &Capture, tables: &Tables) -> Vec<(Name, Arc<Tracked>)> {
    let is_untold = |(name, table): &(&Name, &Arc<Tracked>)| {
        let told = tables
            .told
            .get(*name)
            .and_then(|told| told.present.as_ref());
        table.definition.is_some()
            && told.is_none_or(|(told, _)| !Arc::ptr_eq(told, table))
            && capture.captures(tables, name)
    };
    let untold = tables.history.tables().iter().filter(is_untold);
    untold
        .map(|(name, table)| (name.clone(), table.clone()))
        .collect()
}

/// Where names are swapped or used again, each is reported by itself, and so copied again.
fn follow_renames(
    capture: &Capture,
    tables: &mut Tables,
    is_first: bool,
    news: &mut Vec<(TableName, News)>,
) -> Result<()> {
    let Tables { history, told, .. } = &*tables;
    let renamed = |(old, was): (&Name, &Told)| {
        if was.dropped || history.now(old).is_some() {
            return None;
        }
        let (new, table) = history
            .tables()
            .iter()
            .find(|(_, it)| it.id == was.facts.id)?;
        let is_free = !told.contains_key(new) && capture.captures(tables, new);
        (is_free && table.definition.is_some()).then(|| (old.clone(), new.clone()))
    };
    let server = &capture.feed.server;
    for (old, new) in Vec::from_iter(told.iter().filter_map(renamed)) {
        if !is_first {
            return Err(Error::look_again(format!("{old} is now called {new}")));
        }
        news.push((server.name_of(&old), News::Renamed(server.name_of(&new))));
        let moved = tables.told.remove(&old);
        tables.told.extend(moved.map(|told| (new, told)));
    }
    Ok(())
}

fn report_gone(capture: &Capture, tables: &mut Tables, news: &mut Vec<(TableName, News)>) {
    let followed = tables.told.iter().filter(|(_, told)| !told.dropped);
    for name in Vec::from_iter(followed.map(|(name, _)| name.clone())) {
        if tables.history.now(&name).is_none() {
            news.push((capture.feed.server.name_of(&name), News::Dropped));
            let told = tables.told.entry(name);
            told.and_modify(|told| (told.dropped, told.present) = (true, None));
        } else if !capture.captures(tables, &name) {
            news.push((capture.feed.server.name_of(&name), News::Left));
            tables.told.remove(&name);
        }
    }
}

/// We cannot tell what a delete takes along if it begins in another database, or passes through a
/// table that is hidden from us.
async fn refuse_lost_cascades(
    capture: &Capture,
    connection: &mut Connection,
    children: &[(Name, Arc<Tracked>)],
) -> Result<()> {
    let server = &capture.feed.server;
    if capture.logs_cascades
        || !capture.demand.streams
        || server.config.unlogged_cascades == UnloggedCascades::Accept
    {
        return Ok(());
    }
    let (mut left, mut findings) = (children.to_vec(), Vec::new());
    let mut seen = BTreeSet::from_iter(children.iter().map(|(name, _)| name.clone()));
    while let Some((name, table)) = left.pop() {
        let keys = table.definition.iter().flat_map(|it| &it.foreign_keys);
        for key in Vec::from_iter(keys.filter(|key| key.cascades())) {
            if key.parent_database.is_some() {
                findings.push(unlogged_cascade(&server.name_of(&name), key));
            } else if seen.insert(key.parent.clone()) {
                let known = lock(&capture.tables).history.now(&key.parent).cloned();
                match known {
                    Some(parent) => left.push((key.parent.clone(), parent)),
                    None => {
                        let child = server.name_of(&name);
                        findings.extend(
                            server
                                .in_time(hidden_parent(connection, &child, key))
                                .await?,
                        );
                    }
                }
            }
        }
    }
    Finding::refuse_blockers(&findings)
}

fn envelope(
    capture: &Capture,
    name: &Name,
    table: &Tracked,
    definition: &Definition,
    today: Option<&Today>,
) -> Arc<Envelope> {
    let design = today.map(|today| {
        let mappings = capture.mappings(name, table, definition);
        let name = capture.feed.server.name_of(name);
        design(
            today,
            &name,
            table.id,
            definition,
            &table.dropped,
            &mappings,
        )
    });
    capture.envelope(name, table, definition, design)
}
