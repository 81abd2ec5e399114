//! All that it takes to send one table's rows, resolved once for each version of the table.

use std::sync::{Arc, LazyLock};

use rowtide_model::source::{Outbox, Stale, Window};
use rowtide_model::{Envelope, Error, Name, Position, Result, TableName, lock};
use rowtide_mysql_binlog::TableMap;
use rowtide_mysql_ddl::{Tracked, agree};
use rowtide_mysql_values::Logged;
use rustc_hash::FxHashMap;

use super::cascades::Cascades;
use crate::capture::Capture;

/// A table that we do not know, such as a sequence. It may still be the parent of one that we do.
static STRANGER: LazyLock<Arc<Tracked>> = LazyLock::new(Arc::default);

pub(super) struct Bound {
    pub name: TableName,
    /// `None` if the rows cannot be read.
    pub decoder: Option<Logged>,
    pub key: Vec<usize>,
    /// `None` if its own rows are not wanted.
    pub envelope: Option<Arc<Envelope>>,
    pub window: Window,
    pub cascades: Cascades,
}

struct Binding {
    map: Arc<TableMap>,
    table: Arc<Tracked>,
    bound: Bound,
    /// Whether its window was open when it was made.
    admitted: bool,
}

#[derive(Default)]
pub(super) struct Bindings(FxHashMap<Name, Binding>);

impl Bindings {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub async fn bind(
        &mut self,
        capture: &Capture,
        map: &Arc<TableMap>,
        position: Position,
        out: &mut dyn Outbox,
    ) -> Result<&Bound> {
        let table = lock(&capture.tables)
            .history
            .at(&map.table, position)
            .unwrap_or(&STRANGER)
            .clone();
        let holds = |it: &Binding| {
            Arc::ptr_eq(&it.map, map)
                && Arc::ptr_eq(&it.table, &table)
                && it.admitted == it.bound.window.admits(position)
                && it.bound.cascades.hold_at(position)
        };
        if !self.0.get(&map.table).is_some_and(holds) {
            let bound = Box::pin(Bound::new(capture, map, &table, position, out)).await?;
            let admitted = bound.window.admits(position);
            let binding = Binding {
                map: map.clone(),
                table,
                bound,
                admitted,
            };
            self.0.insert(map.table.clone(), binding);
        }
        Ok(&self.0[&map.table].bound)
    }
}

impl Bound {
    async fn new(
        capture: &Capture,
        map: &TableMap,
        table: &Arc<Tracked>,
        position: Position,
        out: &mut dyn Outbox,
    ) -> Result<Self> {
        let name = capture.feed.server.name_of(&map.table);
        let window = out.window(&name);
        let mut bound = Self {
            cascades: Cascades::of(capture, &map.table, position, out),
            name,
            decoder: None,
            key: Vec::new(),
            envelope: None,
            window,
        };
        let is_wanted = window.admits(position);
        if !is_wanted && bound.cascades.is_empty() {
            return Ok(bound);
        }
        let is_latest = lock(&capture.tables).history.now(&map.table) == Some(table);
        let Some(definition) = &table.definition else {
            // Whatever has made it known since then has also ordered its copy.
            if is_wanted && is_latest {
                out.distrust(&bound.name, lost("we could not follow its definition"));
            }
            return Ok(bound);
        };
        capture.feed.learn_charsets(definition).await?;
        let mappings = capture.mappings(&map.table, table, definition);
        match capture.feed.decoder(definition, &mappings, map) {
            Ok(decoder) => bound.decoder = Some(decoder),
            Err(misfit) => {
                if is_latest {
                    refuse_second_misfit(capture, &bound.name, table, misfit)?;
                    lock(&capture.tables).history.forget(&map.table, position);
                }
                if is_wanted {
                    out.distrust(
                        &bound.name,
                        lost("it was altered without a trace in the binlog"),
                    );
                }
                return Ok(bound);
            }
        }
        bound.key = definition.key_positions();
        if is_wanted {
            bound.envelope = envelope(capture, &map.table, table);
            if bound.envelope.is_none() {
                out.distrust(
                    &bound.name,
                    lost("it has other columns than the sink was told"),
                );
            }
        }

        Ok(bound)
    }
}

/// `None` if the table is unknown, or if the sink mirrors another version of it.
pub(super) fn envelope(capture: &Capture, name: &Name, table: &Tracked) -> Option<Arc<Envelope>> {
    let tables = lock(&capture.tables);
    match tables
        .told
        .get(name)
        .and_then(|told| told.envelope_for(table))
    {
        Some(envelope) => Some(envelope.clone()),
        None if capture.demand.mirrored => None,
        None => Some(capture.envelope(name, table, table.definition.as_ref()?, None)),
    }
}

pub(super) fn lost(reason: &str) -> Stale {
    Stale {
        extra_rows: true,
        lost_changes: true,
        in_design: false,
        reason: reason.to_owned(),
        ..Stale::default()
    }
}

/// If the server has confirmed the definition since its rows last did not fit, no copy will help.
fn refuse_second_misfit(
    capture: &Capture,
    name: &TableName,
    table: &Arc<Tracked>,
    misfit: Error,
) -> Result<()> {
    tracing::debug!(
        "the rows of {name} do not fit its definition: {}",
        misfit.message()
    );
    let earlier = lock(&capture.feed.server.misfits).insert(name.table.clone(), table.clone());
    let earlier = earlier.filter(|earlier| earlier.removals != table.removals);
    match (
        earlier.as_ref().and_then(|it| it.definition.as_ref()),
        &table.definition,
    ) {
        (Some(earlier), Some(now)) if agree(earlier, now) => {
            let remedy = misfit
                .remedy()
                .unwrap_or("leave the table out with --tables")
                .to_owned();
            Err(misfit
                .during(format_args!("cannot read the binlog's rows of {name}"))
                .help(remedy))
        }
        _ => Ok(()),
    }
}
