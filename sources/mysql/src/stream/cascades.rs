//! The actions of foreign keys, where the server does not log them.
//!
//! For each row that a parent loses or re-keys, the sink is sent a record in the child's shape that
//! stands for all the rows which referred to it. The sink carries that on to the child's own
//! children. This is right only if all those tables stand at the same place in the log. Otherwise
//! they are copied again, together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowtide_client_mysql::definition::{Definition, ForeignKey};
use rowtide_model::design::Reaction;
use rowtide_model::source::Outbox;
use rowtide_model::{
    Arena, Envelope, Finding, Name, Op, Position, Record, Result, TableName, Value, lock,
};
use rowtide_mysql_ddl::Tracked;

use super::bound::{envelope, lost};
use super::changes::{Change, Stamp};
use crate::capture::Capture;
use crate::check::unlogged_cascade;
use crate::config::UnloggedCascades;

/// What a change to one table's rows sets off.
#[derive(Default)]
pub(super) struct Cascades(Vec<Child>);

struct Child {
    key: ForeignKey,
    /// Where the key's columns stand in the parent and in the child.
    columns: Vec<(usize, usize)>,
    /// The child and its descendants, as far as their changes are wanted here.
    family: Vec<TableName>,
    way: Way,
}

enum Way {
    Send(Arc<Envelope>),
    CopyAgain,
    Stop(Finding),
}

/// The foreign keys that act on changes to `parent`, each with its table.
pub(crate) fn children<'a>(
    tables: &'a BTreeMap<Name, Arc<Tracked>>,
    parent: &'a str,
) -> impl Iterator<Item = (&'a Name, &'a Definition, &'a ForeignKey)> {
    let known = tables
        .iter()
        .filter_map(|(name, it)| Some((name, it.definition.as_ref()?)));
    known.flat_map(move |(name, definition)| {
        let keys = definition.foreign_keys.iter();
        let keys = keys.filter(move |key| {
            key.cascades() && key.parent_database.is_none() && *key.parent == *parent
        });
        keys.map(move |key| (name, definition, key))
    })
}

/// `table`, and all that a change to it can reach.
pub(crate) fn family(tables: &BTreeMap<Name, Arc<Tracked>>, table: &Name) -> BTreeSet<Name> {
    let (mut found, mut waiting) = (BTreeSet::new(), vec![table.clone()]);
    while let Some(next) = waiting.pop() {
        if found.insert(next.clone()) {
            waiting.extend(children(tables, &next).map(|(name, ..)| name.clone()));
        }
    }
    found
}

impl Cascades {
    pub fn of(capture: &Capture, parent: &Name, position: Position, out: &mut dyn Outbox) -> Self {
        let (server, demand) = (&capture.feed.server, &capture.demand);
        let is_accepted = server.config.unlogged_cascades == UnloggedCascades::Accept;
        if capture.logs_cascades || (is_accepted && !demand.into_tables) {
            return Self::default();
        }
        let tables = lock(&capture.tables).history.all_at(position);
        let own = tables.get(parent).and_then(|it| it.definition.as_ref());
        let is_wanted = |name: &Name| out.window(&server.name_of(name)).admits(position);
        let child = |(name, definition, key): (&Name, &Definition, &ForeignKey)| {
            let family = family(&tables, name);
            let wanted = Vec::from_iter(family.iter().filter(|it| is_wanted(it)));
            let first = server.name_of(wanted.first()?);
            let pairs = key.parent_columns.iter().zip(&key.columns);
            let columns = pairs
                .map(|(theirs, ours)| Some((own?.position(theirs)?, definition.position(ours)?)));
            let columns = columns.collect::<Option<Vec<_>>>();
            let envelope = envelope(capture, name, &tables[name]);
            let way = match envelope.filter(|_| columns.is_some() && wanted.len() == family.len()) {
                _ if !demand.into_tables => Way::Stop(unlogged_cascade(&first, key)),
                Some(envelope) => Way::Send(envelope),
                None => Way::CopyAgain,
            };
            Some(Child {
                key: key.clone(),
                columns: columns.unwrap_or_default(),
                family: wanted
                    .into_iter()
                    .map(|name| server.name_of(name))
                    .collect(),
                way,
            })
        };
        Self(children(&tables, parent).filter_map(child).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a change to the parent that cannot be read.
    pub fn distrust_all(&self, out: &mut dyn Outbox) {
        self.0.iter().for_each(|child| child.distrust(out));
    }

    /// What must be sent before the parent's own `change`.
    pub fn records<'a>(
        &'a self,
        change: Change<'a>,
        stamp: &'a Stamp,
        arena: &'a Arena,
        out: &mut dyn Outbox,
    ) -> Result<&'a [Record<'a>]> {
        let mut records = Vec::new();
        for child in &self.0 {
            let (reaction, before) = match (change.op, change.before) {
                (Op::Delete, before) => (child.key.on_delete, before),
                (Op::Update, before) => (child.key.on_update, before),
                _ => continue,
            };
            let pairs = || child.columns.iter().copied();
            let is_idle = |old: &[Value]| {
                let is_kept = |new: &[Value]| pairs().all(|(at, _)| old[at] == new[at]);
                !child.columns.is_empty()
                    && (pairs().any(|(at, _)| old[at] == Value::Null)
                        || change.after.is_some_and(is_kept))
            };
            if reaction == Reaction::NoAction || before.is_some_and(is_idle) {
                continue;
            }
            let old = before.filter(|old| pairs().all(|(at, _)| old[at] != Value::Absent));
            let (envelope, old) = match (&child.way, old) {
                (Way::Send(envelope), Some(old)) => (envelope, old),
                (Way::Stop(finding), _) => {
                    return Finding::refuse_blockers(std::slice::from_ref(finding))
                        .map(|()| &[][..]);
                }
                _ => {
                    child.distrust(out);
                    continue;
                }
            };
            let row = |parent: Option<&[Value<'a>]>| {
                let row =
                    arena.alloc_slice_fill_copy(envelope.table().columns.len(), Value::Absent);
                pairs().for_each(|(theirs, ours)| {
                    row[ours] = parent.map_or(Value::Null, |it| it[theirs])
                });
                &*row
            };
            let after = match reaction {
                Reaction::Cascade => change.after.map(|new| row(Some(new))),
                _ => Some(row(None)),
            };
            let cascade = Change {
                op: if after.is_some() {
                    Op::Update
                } else {
                    Op::Delete
                },
                before: Some(row(Some(old))),
                after,
                complete: false,
            };
            let mut record = stamp.record(envelope, cascade, arena);
            (record.origin.cascade, record.origin.moved) = (true, false);
            records.push(record);
        }
        Ok(arena.alloc_slice_copy(&records))
    }
}

impl Child {
    fn distrust(&self, out: &mut dyn Outbox) {
        let reason = format!(
            "foreign key {} has changed rows without logging them",
            self.key.name
        );
        self.family
            .iter()
            .for_each(|table| out.distrust(table, lost(&reason)));
    }
}
