//! The actions of foreign keys, where the server does not log them.
//!
//! For each row that a parent loses or re-keys, the sink is sent a record in the child's shape that
//! stands for all the rows which referred to it. The parent itself need not be captured. The sink
//! finds those rows, and through them the child's own children. So every table on the way must be
//! in the sink, at this very position; the runtime holds such tables together. A table that lies
//! behind one that is not is copied again instead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rowtide_client_mysql::definition::Definition;
use rowtide_model::cascade::Effect;
use rowtide_model::design::Reaction;
use rowtide_model::source::{Outbox, Window};
use rowtide_model::{
    Arena, Envelope, Error, Finding, Name, Op, Position, Record, Result, TableName, Value, lock,
};
use rowtide_mysql_ddl::Tracked;

use super::bound::{envelope, lost};
use super::changes::{Change, Stamp};
use crate::capture::Capture;
use crate::check::unlogged_cascade;
use crate::config::UnloggedCascades;
use crate::foreign_keys::{ForeignKeys, Referred, Step};
use crate::server::Server;

/// How often in a row a table may go stale while it is copied.
const MOST_VAIN_COPIES: u32 = 5;
const WHOLE_ROWS: &str = "have the server and its clients use binlog_row_image=FULL";

/// What a change to one table's rows sets off.
#[derive(Default)]
pub(super) struct Cascades {
    actions: Vec<Action>,
    /// Past this, the window of some child has opened or shut.
    through: Option<Position>,
}

/// What one foreign key does about one kind of change.
struct Action {
    on: Op,
    referred: Referred,
    /// Set if the sink is told: the child's envelope, and where the key's columns stand in it.
    child: Option<(Arc<Envelope>, Vec<usize>)>,
    sets_null: bool,
    /// The tables that the sink cannot keep right even so.
    beyond_reach: Loss,
    /// All that it may change, for when the parent's values are not known.
    all: Loss,
    /// Set for a sink without tables.
    refusal: Option<Finding>,
}

/// Tables that only a copy can make right.
struct Loss {
    server: Arc<Server>,
    tables: BTreeSet<TableName>,
    reason: String,
    remedy: String,
    is_reported: AtomicBool,
}

impl Cascades {
    pub fn of(capture: &Capture, parent: &Name, position: Position, out: &mut dyn Outbox) -> Self {
        let (server, demand) = (&capture.feed.server, &capture.demand);
        let is_accepted = server.config.unlogged_cascades == UnloggedCascades::Accept;
        if capture.logs_cascades || (is_accepted && !demand.into_tables) {
            return Self::default();
        }
        let tables = lock(&capture.tables).history.family_at(parent, position);
        let planner = Planner {
            capture,
            keys: &ForeignKeys::new(server, &tables),
            tables: &tables,
            position,
            out,
        };
        let mut actions = Vec::new();
        for on in [Op::Delete, Op::Update] {
            let steps = planner.keys.first_steps(parent, on == Op::Delete);
            actions.extend(steps.filter_map(|step| planner.action(on, step)));
            actions.extend(planner.through_unknown(on));
        }
        let windows = planner
            .keys
            .0
            .iter()
            .map(|(table, _)| planner.out.window(table));
        let edges = windows.flat_map(|window| [window.after, window.through]);
        let through = edges.filter(|edge| position <= *edge).min();
        Self { actions, through }
    }

    #[inline]
    pub fn hold_at(&self, position: Position) -> bool {
        self.through.is_none_or(|through| position <= through)
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    /// For a change to the parent that cannot be read.
    pub fn distrust_all(&self, stamp: &Stamp, out: &mut dyn Outbox) -> Result<()> {
        self.actions.iter().try_for_each(|action| {
            Finding::refuse_blockers(action.refusal.as_slice())?;
            action.all.report(stamp, out)
        })
    }

    /// What must be sent before the parent's own `change`.
    pub fn records<'a>(
        &'a self,
        change: Change<'a>,
        stamp: &'a Stamp,
        arena: &'a Arena,
        out: &mut dyn Outbox,
    ) -> Result<&'a [Record<'a>]> {
        let mut records = bumpalo::collections::Vec::new_in(arena);
        for action in &self.actions {
            if action.on != change.op || action.referred.is_idle(&change) {
                continue;
            }
            Finding::refuse_blockers(action.refusal.as_slice())?;
            let Referred(theirs) = &action.referred;
            let is_known = |old: &&[Value]| theirs.iter().all(|&at| old[at] != Value::Absent);
            let Some(old) = change.before.filter(is_known) else {
                action.all.report(stamp, out)?;
                continue;
            };
            action.beyond_reach.report(stamp, out)?;
            let Some((envelope, ours)) = &action.child else {
                continue;
            };
            let row = |parent: Option<&[Value<'a>]>| {
                let width = envelope.table().columns.len();
                let row = arena.alloc_slice_fill_copy(width, Value::Absent);
                for (&theirs, &ours) in theirs.iter().zip(ours) {
                    row[ours] = parent.map_or(Value::Null, |it| it[theirs]);
                }
                &*row
            };
            let after = match action.sets_null {
                true => Some(row(None)),
                false => change.after.map(|new| row(Some(new))),
            };
            let cascade = Change {
                op: after.map_or(Op::Delete, |_| Op::Update),
                before: Some(row(Some(old))),
                after,
                complete: false,
            };
            let mut record = stamp.record(envelope, cascade, arena);
            (record.origin.cascade, record.origin.moved) = (true, false);
            records.push(record);
        }
        Ok(records.into_bump_slice())
    }
}

struct Planner<'a> {
    capture: &'a Capture,
    keys: &'a ForeignKeys,
    tables: &'a BTreeMap<Name, Arc<Tracked>>,
    position: Position,
    out: &'a dyn Outbox,
}

impl Planner<'_> {
    fn is_wanted(&self, table: &TableName) -> bool {
        self.out.window(table).admits(self.position)
    }

    /// Those among the tables of `steps` whose changes are wanted here.
    fn wanted<'s>(&self, steps: impl IntoIterator<Item = Step<'s>>) -> BTreeSet<TableName> {
        let tables = steps.into_iter().map(|(table, ..)| table);
        tables.filter(|it| self.is_wanted(it)).cloned().collect()
    }

    fn loss(&self, tables: BTreeSet<TableName>, reason: String, remedy: &str) -> Loss {
        Loss {
            server: self.capture.feed.server.clone(),
            tables,
            reason,
            remedy: remedy.to_owned(),
            is_reported: false.into(),
        }
    }

    fn definition(&self, table: &TableName) -> Option<&Definition> {
        self.tables.get(&table.table)?.definition.as_ref()
    }

    /// `None` if it reaches nothing that is wanted.
    fn action(&self, on: Op, first: Step<'_>) -> Option<Action> {
        let ((table, key, effect), capture) = (first, self.capture);
        let steps = [vec![first], self.keys.steps_after(table, effect)].concat();
        let all = self.wanted(steps.iter().copied());
        let (someone, definition) = (all.first()?, self.definition(table)?);
        let referred = Referred::new(key, self.definition(&key.parent));
        let columns = key.columns.iter().map(|name| definition.position(name));
        let child = envelope(capture, &table.table, &self.tables[&table.table])
            .zip(columns.collect::<Option<_>>())
            .filter(|_| self.is_wanted(table) && !referred.0.is_empty());

        let (mut beyond_reach, mut gaps) = (BTreeSet::new(), BTreeSet::new());
        for &(table, _, effect) in steps.iter().filter(|(table, ..)| !self.is_wanted(table)) {
            let behind = self.wanted(self.keys.steps_after(table, effect));
            gaps.extend((!behind.is_empty()).then_some(&*table.table));
            beyond_reach.extend(behind);
            // It stands elsewhere in the log, and the sink would change it all the same.
            if child.is_some() && self.out.window(table) != Window::SHUT {
                beyond_reach.insert(table.clone());
            }
        }
        if child.is_none() {
            beyond_reach.clone_from(&all);
        }
        let (name, gaps) = (&key.name, Vec::from_iter(gaps).join(","));
        let (reason, remedy) = match &*gaps {
            "" => (
                format!("foreign key {name} has changed its rows unlogged"),
                "leave the table out with --tables".to_owned(),
            ),
            _ => (
                format!(
                    "foreign key {name} has changed its rows by way of {gaps}, which the sink does not follow"
                ),
                format!("add {gaps} to --tables"),
            ),
        };
        let own = definition
            .foreign_keys
            .iter()
            .find(|it| it.name == key.name);
        let refusal = own.filter(|_| !capture.demand.into_tables);
        let unknown =
            format!("the binlog does not say which of its rows foreign key {name} has changed");
        Some(Action {
            on,
            referred,
            child,
            sets_null: match on {
                Op::Delete => effect != Effect::Deletes,
                _ => key.on_update != Reaction::Cascade,
            },
            refusal: refusal.map(|key| unlogged_cascade(someone, key)),
            beyond_reach: self.loss(beyond_reach, reason, &remedy),
            all: self.loss(all, unknown, WHOLE_ROWS),
        })
    }

    /// A captured table whose definition we have lost may be any table's child. It is copied again
    /// anyway, but its own children are not.
    fn through_unknown(&self, on: Op) -> Option<Action> {
        let (capture, mut behind) = (self.capture, BTreeSet::new());
        for (name, _) in self.tables.iter().filter(|(_, it)| it.definition.is_none()) {
            if capture.demand.into_tables && lock(&capture.tables).told.contains_key(name) {
                let table = capture.feed.server.name_of(name);
                for effect in [Effect::Deletes, Effect::SetsAny] {
                    behind.extend(self.wanted(self.keys.steps_after(&table, effect)));
                }
            }
        }
        let reason = "we could not follow the definition of a table that it refers to";
        let remedy = "leave both tables out with --tables";
        (!behind.is_empty()).then(|| Action {
            on,
            referred: Referred(Vec::new()),
            child: None,
            sets_null: false,
            beyond_reach: self.loss(behind.clone(), reason.to_owned(), remedy),
            all: self.loss(behind, reason.to_owned(), remedy),
            refusal: None,
        })
    }
}

impl Loss {
    /// Once is enough: the copy is ordered when the stream has stopped.
    #[inline]
    fn report(&self, stamp: &Stamp, out: &mut dyn Outbox) -> Result<()> {
        if self.tables.is_empty() || self.is_reported.swap(true, Relaxed) {
            return Ok(());
        }
        for table in &self.tables {
            let mut all = lock(&self.server.vain_copies);
            let (run, copies) = all.entry(table.table.clone()).or_default();
            // After a copy the stream begins with what happened meanwhile.
            if std::mem::replace(run, stamp.backlog) != stamp.backlog {
                *copies = if stamp.position < stamp.backlog {
                    *copies + 1
                } else {
                    0
                };
            }
            if *copies >= MOST_VAIN_COPIES {
                let reason = &self.reason;
                let problem = format!("{table} goes stale faster than it can be copied: {reason}");
                return Err(Error::stop(problem).help(&self.remedy));
            }
            out.distrust(table, lost(&self.reason));
        }
        Ok(())
    }
}
