//! The tables of one run of the stream, by OID. Each is bound at its first wanted change, so
//! history that is only passed over causes no work and no doubts.

use std::sync::Arc;

use rowtide_model::source::{Outbox, Stale, Window};
use rowtide_model::{Position, Result, TableName};
use rustc_hash::FxHashMap;
use tokio::sync::Mutex;

use super::changes::Stamp;
use super::pgoutput::{Tuple, WireRelation, malformed};
use super::relation::{Relation, bind, is_as_known};
use crate::catalog::Oid;
use crate::server::Server;
use crate::tracker::{Known, Tracker};

struct Entry {
    wire: WireRelation,
    /// `None` until a change needs it.
    window: Option<Window>,
    bound: Option<Arc<Relation>>,
}

pub(super) struct Relations<'a> {
    server: &'a Server,
    tracker: &'a Mutex<Tracker>,
    entries: FxHashMap<Oid, Entry>,
    /// What was described since the last change. The server describes a partition right before
    /// its first change, and then sends that change under the root's OID.
    just_described: Option<Oid>,
    /// The tables whose strange labels have been reported.
    mislabelled: Vec<Oid>,
}

impl<'a> Relations<'a> {
    pub fn new(server: &'a Server, tracker: &'a Mutex<Tracker>) -> Self {
        Self {
            server,
            tracker,
            entries: FxHashMap::default(),
            just_described: None,
            mislabelled: Vec::new(),
        }
    }

    pub fn describe(&mut self, wire: WireRelation) {
        self.just_described = Some(wire.oid);
        self.entries.insert(
            wire.oid,
            Entry {
                wire,
                window: None,
                bound: None,
            },
        );
    }

    /// Before a truncate the server describes each of its tables, which are no partitions.
    pub fn forget_partition(&mut self) {
        self.just_described = None;
    }

    /// Whether [`Relations::prepare`] must come before [`Relations::wanted`].
    #[inline]
    pub fn is_unprepared(&self, oid: Oid, position: Position) -> bool {
        let is_ready = |entry: &Entry| {
            entry.bound.is_some() || entry.window.is_some_and(|window| !window.admits(position))
        };
        self.just_described.is_some() || !self.entries.get(&oid).is_some_and(is_ready)
    }

    /// The table of a change, unless the runtime does not want that change.
    #[inline]
    pub fn wanted(&self, oid: Oid, position: Position) -> Option<&Arc<Relation>> {
        let entry = self.entries.get(&oid)?;
        entry
            .bound
            .as_ref()
            .filter(|_| entry.window.is_some_and(|window| window.admits(position)))
    }

    /// A label that we have not seen is new, or else was renamed before we could see it, which
    /// leaves no sign in the catalog. Binds the table anew.
    pub async fn explain_label(
        &mut self,
        oid: Oid,
        stamp: Stamp,
        row: Tuple<'_>,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        if self.mislabelled.contains(&oid) {
            return Ok(());
        }
        self.tracker.lock().await.catch_up_with(oid).await?;
        self.prepare(oid, stamp, out).await?;
        if let Some(relation) = self.wanted(oid, stamp.position)
            && relation.has_strange_label(row)
        {
            let stale = Stale {
                extra_rows: true,
                reason: "an enum label came and was renamed".to_owned(),
                ..Stale::default()
            };
            out.distrust(relation.name(), stale);
            self.mislabelled.push(oid);
        }
        Ok(())
    }

    pub async fn prepare(
        &mut self,
        oid: Oid,
        Stamp { position, xid, .. }: Stamp,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let entry = self.entries.get_mut(&oid).ok_or_else(malformed)?;
        let partition = self
            .just_described
            .take()
            .filter(|described| *described != oid);

        let mut tracker = self.tracker.lock().await;
        let name = TableName {
            db: tracker.db.clone(),
            schema: Some(entry.wire.schema.clone()),
            table: entry.wire.name.clone(),
        };
        let known = tracker.resolve(&name, oid);
        let window = *entry.window.insert(window_of(known, out));
        let is_unseen = |known: &Known| {
            known.facts.partitioned
                && partition.is_some_and(|partition| !known.facts.has_had_oid(partition))
        };
        let Some(known) = known.filter(|_| window.admits(position)) else {
            return Ok(());
        };
        let surprising = !is_as_known(&entry.wire, known) || is_unseen(known);
        tracker.heed(oid, xid, surprising).await?;

        let known = tracker.resolve(&name, oid).cloned();
        let window = *entry.window.insert(window_of(known.as_ref(), out));
        let Some(known) = known.filter(|_| window.admits(position)) else {
            return Ok(());
        };
        let (relation, stale) = self
            .server
            .in_time(bind(&entry.wire, &known, window.absent, &mut tracker))
            .await?;
        let vanished = is_unseen(&known).then(|| Stale {
            extra_rows: true,
            reason: "a partition came and went".to_owned(),
            ..Stale::default()
        });
        if let Some(stale) = vanished.or(stale) {
            out.distrust(relation.name(), stale);
        }
        entry.bound = Some(Arc::new(relation));
        Ok(())
    }
}

fn window_of(known: Option<&Known>, out: &dyn Outbox) -> Window {
    known.map_or(Window::SHUT, |known| {
        out.window(&known.envelope.table().name)
    })
}
