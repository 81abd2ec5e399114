//! What the lanes of one attempt have in common.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rowtide_model::sink::{Capabilities, ExistingRows, Lease, Stage, Target};
use rowtide_model::source::{Absent, Identity, Stale, Window};
use rowtide_model::transform::{Purpose, Transform};
use rowtide_model::{Checkpoint, Result, Shape, TableName, lock};

use crate::custody::Custody;
use crate::echo::NoEcho;
use crate::keyed_log::Tombstones;
use crate::ledger::{Ledger, TableId};
use crate::monitor::Monitor;
use crate::spec::{SnapshotMode, Spec};
use crate::start::Instance;
use crate::transactions::Transactions;

pub(crate) struct Shared {
    pub spec: Spec,
    pub lease: Arc<dyn Lease>,
    pub capabilities: Capabilities,
    /// Those of `spec`, among the runtime's own.
    pub transforms: Vec<Arc<dyn Transform>>,
    /// It is also among the transforms.
    pub transactions: Option<Transactions>,
    /// The topics of [asides](rowtide_model::aside), each with the setting that names it.
    pub aside_topics: Vec<(&'static str, String)>,
    /// Whether a stretch of the log can be read without being sent, and then again.
    pub rereads: bool,
    pub custody: Option<Arc<Custody>>,
    pub ledger: Mutex<Ledger>,
    pub monitor: Arc<Monitor>,
    /// They outlive the attempt. A doubt commits with the rows that raised it, and a sink that
    /// mirrors may refuse just those.
    pub unsaved_doubts: Arc<Mutex<HashMap<TableName, Stale>>>,
}

impl Shared {
    pub async fn new(
        instance: &Instance,
        identity: &Identity,
        lease: Arc<dyn Lease>,
        custody: Option<Arc<Custody>>,
        checkpoint: &Checkpoint,
        bad_records: Option<Arc<dyn Transform>>,
    ) -> Result<Self> {
        let spec = &instance.spec;
        let (mut capabilities, config) = (spec.sink.capabilities(), &spec.config);
        capabilities.fires_events |= spec.publishes();
        let has_own_keys = (spec.transforms.iter()).any(|it| it.purpose() == Purpose::Keys);
        let tombstones = (capabilities.keyed_log && !has_own_keys)
            .then(|| Arc::new(Tombstones) as Arc<dyn Transform>);
        let same_system = !spec.source.has_tables() && spec.sink.identify().await? == identity.id;
        let no_echo = same_system.then(|| Arc::new(NoEcho(spec.source.clone())) as _);
        let mut aside_topics =
            Vec::from_iter(spec.source.message_topic().map(|it| ("message.topic", it)));
        let mut transactions = None;
        if let Some(id_of) = (spec.source.transaction_id()).filter(|_| config.marks_transactions) {
            let topic = (config.transaction_topic.clone())
                .unwrap_or_else(|| format!("{}.transaction", identity.label));
            transactions = Some(Transactions::new(
                &topic,
                id_of,
                &spec.transforms,
                checkpoint,
            )?);
            aside_topics.push(("transaction.topic", topic));
        }
        // One that chooses the keys also decides how many events a change makes.
        let keyed_at = (spec.transforms.iter()).rposition(|it| it.purpose() == Purpose::Keys);
        let numbered_at = keyed_at.filter(|_| transactions.is_some());
        let (keying, others) = spec.transforms.split_at(numbered_at.map_or(0, |it| it + 1));
        let transforms = tombstones
            .into_iter()
            .chain(numbered_at.and(bad_records.clone()))
            .chain(keying.iter().cloned())
            .chain(transactions.clone().map(|it| Arc::new(it) as _))
            .chain(bad_records)
            .chain(others.iter().cloned())
            .chain(no_echo)
            .collect();

        let mut ledger = Ledger::load(checkpoint)?;
        ledger.mirrored = capabilities.mirrors;
        ledger.merges = config.existing_rows == ExistingRows::Merge;
        ledger.spares_outboxes = spec.publishes() && !spec.recopies();
        if transactions.is_none() {
            ledger.note(Transactions::abandon(checkpoint));
        }
        Ok(Self {
            spec: spec.clone(),
            lease,
            capabilities,
            transforms,
            transactions,
            aside_topics,
            rereads: spec.config.streams() && spec.source.transaction_id().is_some(),
            custody,
            ledger: Mutex::new(ledger),
            monitor: instance.monitor.clone(),
            unsaved_doubts: instance.unsaved_doubts.clone(),
        })
    }

    pub fn target(&self, topic: String, shape: Arc<Shape>) -> Target {
        let ledger = lock(&self.ledger);
        let table = shape.table.as_ref();
        let entry = table.and_then(|table| ledger.table(&table.name));
        let copy = entry.and_then(|(_, entry)| entry.copy.as_ref());
        // Once the copy has begun, its first rows are in the target, and losing that is a loss again.
        let replacing = copy.is_some_and(|copy| copy.replace && copy.layout.is_none());
        let accept_schema = copy.is_some_and(|copy| copy.accept_schema);
        let lacks_parts = |(id, _): (TableId, _)| {
            let layout = copy.and_then(|copy| copy.layout.as_ref());
            layout.is_none_or(|layout| ledger.copied(id).len() < layout.parts)
        };
        let incomplete = copy.is_some_and(|copy| copy.incomplete) && entry.is_some_and(lacks_parts);
        let stage = match copy {
            Some(copy) if copy.fresh && copy.repair.is_none() => Stage::Awaiting,
            Some(_) => Stage::Refreshing,
            None if entry.is_some() && self.has_all_rows() => Stage::Following,
            None => Stage::Streaming,
        };
        Target {
            topic,
            shape,
            replacing,
            accept_schema,
            stage,
            incomplete,
            first: None,
        }
    }

    fn has_all_rows(&self) -> bool {
        self.spec.config.snapshot_mode != SnapshotMode::NoData && self.spec.recopies()
    }

    pub fn windows(&self) -> HashMap<TableName, Window> {
        // Where a crash repeats changes, the row that a sink has may be a later one.
        // A transform that routes may go by any value, so it needs them all.
        let completes_rows = self.capabilities.tables
            && self.capabilities.transactional
            && (self.transforms.iter()).all(|it| it.purpose() == Purpose::Other);
        lock(&self.ledger).windows(|copying| match completes_rows {
            false => Absent::Never,
            true if copying || !self.has_all_rows() => Absent::LastResort,
            true => Absent::Welcome,
        })
    }
}
