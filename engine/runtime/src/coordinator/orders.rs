//! Turns notices and doubts into the ledger's tables and their copy orders.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowtide_model::sink::Request;
use rowtide_model::source::{News, Stale};
use rowtide_model::{Envelope, Error, Result, TableName, lock};

use super::Coordinator;
use crate::chain::{self, Chain};
use crate::ledger::{CopyOrder, Ledger, Repair, Standing, TableId};
use crate::shared::Shared;
use crate::watcher::Notice;

/// Whether tables that the sink does not follow yet start with a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NewTables {
    Copy,
    StreamOnly,
}

/// Whether the notice only updates what the source remembers about a table.
pub(super) fn is_routine(
    notice: &Notice,
    shared: &Shared,
    envelopes: &HashMap<TableName, Arc<Envelope>>,
) -> bool {
    let Notice::Table(
        name,
        News::Present {
            stale: None,
            envelope,
            ..
        },
    ) = notice
    else {
        return false;
    };
    let is_unchanged = envelopes
        .get(name)
        .is_some_and(|known| known.table() == envelope.table());
    let is_captured = lock(&shared.ledger)
        .table(name)
        .is_some_and(|(_, table)| table.standing == Standing::Captured);
    let takes_designs = shared.capabilities.mirrors || shared.capabilities.indexes;
    is_captured && (is_unchanged || !takes_designs)
}

pub(super) fn file_routine(
    notice: Notice,
    shared: &Shared,
    envelopes: &mut HashMap<TableName, Arc<Envelope>>,
) {
    let mut ledger = lock(&shared.ledger);
    if let Notice::Table(
        name,
        News::Present {
            envelope, facts, ..
        },
    ) = notice
        && let Some((id, _)) = ledger.table(&name)
    {
        ledger.update(id, |table| table.facts = facts.into());
        envelopes.insert(name, envelope);
    }
}

fn file_request(ledger: &mut Ledger, number: u64, request: Request) {
    match request {
        Request::Recopy {
            tables,
            accept_schema,
        } => {
            let tables = tables.map(HashSet::<TableName>::from_iter);
            let is_asked = |name: &TableName| tables.as_ref().is_none_or(|it| it.contains(name));
            let order = CopyOrder {
                accept_schema,
                ..CopyOrder::default()
            };
            ledger.replace_where(is_asked, order);
            tracing::info!("copying again, as `rowtide recopy` asked");
        }
        Request::Repair {
            tables,
            rows_per_second,
        } => {
            let tables = HashSet::<TableName>::from_iter(tables);
            let repair = Repair { rows_per_second };
            ledger.repair_where(|name| tables.contains(name), repair, false);
        }
        Request::Refill { table } => {
            let stale = Stale {
                reason: "the sink lacks a row or a column".to_owned(),
                ..Stale::default()
            };
            ledger.doubt(&table, stale);
        }
        Request::Replace { table, reason } => {
            let stale = Stale {
                extra_rows: true,
                reason,
                ..Stale::default()
            };
            ledger.doubt(&table, stale);
        }
        Request::CatchUp => ledger.set_catching_up(true),
        Request::Drain => ledger.owe_drain(number),
    }
}

impl Coordinator {
    /// Files the waiting notices and the stream's doubts. The next commit stores the result, facts
    /// and orders together, so after a crash the source finds again whatever was not stored.
    pub async fn absorb(&mut self) -> Result<()> {
        self.file_waiting(NewTables::Copy)?;
        self.prepare_targets().await
    }

    pub fn file_waiting(&mut self, new_tables: NewTables) -> Result<()> {
        let shared = self.shared.clone();
        let mut ledger = lock(&shared.ledger);
        for notice in std::mem::take(&mut self.waiting) {
            match notice {
                Notice::Table(name, news) => {
                    if new_tables == NewTables::Copy {
                        self.refuse_old_rows(&ledger, &name, &news)?;
                    }
                    self.file_news(&mut ledger, name, news, new_tables);
                }
                Notice::Request(number, request) => {
                    file_request(&mut ledger, number, request);
                    ledger.request_done(number);
                }
            }
        }
        for (name, stale) in lock(&shared.unsaved_doubts).drain() {
            ledger.doubt(&name, stale);
        }
        for (id, stale) in ledger.take_doubts() {
            let table = ledger.entry(id);
            if stale.lost_changes
                && !self.shared.spec.recopies()
                && table.standing == Standing::Captured
                && table.copy.is_none()
            {
                return Err(Error::stop(format!(
                    "a change to {} could not be sent, because {}",
                    table.name, stale.reason
                ))
                .help(format!(
                    "`rowtide recopy SOURCE SINK --tables {}` makes the sink right again",
                    table.name
                )));
            }
            self.order_recopy(&mut ledger, id, &stale);
        }
        Ok(())
    }

    /// A renamed table counts as a new one, whose copy stands in for its latest changes.
    fn refuse_old_rows(&self, ledger: &Ledger, name: &TableName, news: &News) -> Result<()> {
        let News::Present { envelope, .. } = news else {
            return Ok(());
        };
        let is_followed =
            (ledger.table(name)).is_some_and(|(_, it)| it.standing == Standing::Captured);
        if is_followed || !self.shared.capabilities.fires_events || self.shared.spec.recopies() {
            return Ok(());
        }
        match envelope.table().former_names.last() {
            None => Ok(()),
            Some(old) => Err(Error::stop(format!(
                "{old} is now called {name}, and following it takes a copy, which would send its old rows"
            ))
            .help("run once with --set recopy.automatic=true to send them as `r` events, or leave it out with --tables")),
        }
    }

    fn file_news(
        &mut self,
        ledger: &mut Ledger,
        name: TableName,
        news: News,
        new_tables: NewTables,
    ) {
        if let News::Renamed(to) = &news {
            if ledger.rename(&name, to) {
                return tracing::info!("{name} is now called {to}");
            }
            return self.file_news(ledger, name, News::Dropped, new_tables);
        }
        let known = ledger.table(&name).map(|(id, table)| (id, table.standing));
        let News::Present {
            envelope,
            facts,
            stale,
        } = news
        else {
            let Some((id, _)) = known else { return };
            let standing = if matches!(news, News::Dropped) {
                Standing::Dropped
            } else {
                Standing::Left
            };
            tracing::info!("{name} is no longer captured; what the sink holds of it stays");
            ledger.end_copy(id);
            ledger.update(id, |table| table.standing = standing);
            self.envelopes.remove(&name);
            self.shared.monitor.copy_ended(&name);
            return;
        };
        let id = known.map_or_else(|| ledger.add(name.clone()), |(id, _)| id);
        ledger.update(id, |table| {
            (table.standing, table.facts) = (Standing::Captured, facts.into());
            table.is_outbox = chain::publishes(&self.shared.transforms, &envelope);
        });
        let stale = stale.filter(|stale| !self.needs_no_copy(stale, &envelope));
        self.envelopes.insert(name, envelope);
        match (known.map(|(_, standing)| standing), stale) {
            (Some(Standing::Captured), None) => {}
            (Some(Standing::Captured), Some(stale)) => self.order_recopy(ledger, id, &stale),
            _ if new_tables == NewTables::StreamOnly => {}
            (Some(Standing::Left), _) if ledger.spares(ledger.entry(id)) => {}
            (None | Some(Standing::Dropped), _)
                if ledger.entry(id).is_outbox && self.shared.rereads =>
            {
                ledger.order_outbox(id)
            }
            // The stream may not have passed the old table's last changes yet, so it goes on.
            (Some(Standing::Dropped), _) => ledger.order_copy(
                id,
                CopyOrder {
                    replace: true,
                    ..CopyOrder::default()
                },
            ),
            (earlier, _) => ledger.order_copy(
                id,
                CopyOrder {
                    fresh: true,
                    replace: earlier.is_some(),
                    ..CopyOrder::default()
                },
            ),
        }
    }

    /// A mask would have to be applied to the value that a new column has in the older rows.
    fn needs_no_copy(&self, stale: &Stale, envelope: &Envelope) -> bool {
        let is_unmasked = || {
            let outcome = Chain::new(&self.shared.transforms).outcome(envelope);
            let shape = outcome.ok().flatten().map(|(_, shape)| shape);
            let row = shape.as_ref().and_then(|shape| shape.row());
            row.is_some_and(|row| row.fields().iter().all(|field| !field.masked))
        };
        stale.in_design && self.shared.capabilities.mirrors && is_unmasked()
    }

    fn order_recopy(&self, ledger: &mut Ledger, id: TableId, stale: &Stale) {
        let table = ledger.entry(id);
        if table.standing != Standing::Captured {
            return;
        }
        let (name, reason) = (&table.name, &stale.reason);
        // Even to start its first copy over would publish events twice.
        if table.is_outbox && ledger.spares_outboxes {
            if stale.extra_rows {
                tracing::warn!(
                    "the outbox {name} may hold events that the log lacks, because {reason}; \
                     `rowtide recopy --set recopy.automatic=true` publishes all its rows again"
                );
            }
            return;
        }
        if !self.shared.spec.recopies() && !stale.is_asked && table.copy.is_none() {
            return tracing::warn!(
                "the sink's older rows of {name} are out of date, because {reason}; `rowtide recopy` renews them"
            );
        }
        tracing::info!("copying {name} again, because {reason}");
        let envelope = self.envelopes.get(name);
        let is_keyless = envelope.is_some_and(|envelope| envelope.table().key.is_empty());
        ledger.order_copy(
            id,
            CopyOrder {
                replace: stale.extra_rows || is_keyless,
                ..CopyOrder::default()
            },
        );
    }
}
