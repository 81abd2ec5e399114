//! Decides which change a record stands for, and passes it on.

use rowtide_model::transform::Next;
use rowtide_model::{Arena, Error, Event, Op, Record, Result, Value};
use rowtide_schemas::json;

use super::plan::{Plan, Writer};
use super::topic::Topic;
use super::{Parts, Row, Shared};
use crate::content::{Heading, member, no_after};

/// On the delete by which Debezium begins to report a change of key. A tombstone and a create follow.
const NEW_KEY: &str = "__debezium.newkey";

pub(super) struct Sender<'a> {
    pub shared: &'a Shared,
    pub record: Record<'a>,
    pub heading: Option<&'a Heading<'a>>,
    pub arena: &'a Arena,
}

impl<'a> Sender<'a> {
    #[inline]
    pub fn send(
        &self,
        topic: &Topic,
        plan: &Plan,
        parts: Parts<Option<Row<'a>>>,
        next: Next<'_>,
    ) -> Result<()> {
        let (arena, key) = (self.arena, parts.key.unwrap_or_default());
        let op = match self.heading.and_then(|heading| heading.op) {
            _ if plan.writer == Writer::Tombstone => return self.tombstone(topic, plan, key, next),
            Some(op) => op,
            None if plan.is_keyed() => Op::Update,
            None => Op::Create,
        };
        topic.saw((op == Op::Delete).then_some(self.record.key));
        let whole = |row| plan.row(row, key, &self.shared.placeholder, arena);
        let old = || match parts.before {
            // Beside the key, Debezium makes up zeros and Avro has nulls for what was not sent.
            before if plan.is_keyed() => plan.key_row(before, key, arena),
            Some(before) => whole(before).map(|(row, _)| Some(row)),
            None => Ok(None),
        };
        match op {
            Op::Truncate => {
                let known = topic.latest_of(plan);
                self.emit(known.as_deref().unwrap_or(plan), op, [None, None], next)
            }
            Op::Delete => match (old()?, self.moved(plan, parts.before)?) {
                (old @ Some(_), new @ Some(_)) => {
                    let mut sender = Self { ..*self };
                    // If the sink lacks the row, the create that follows brings it or is refused.
                    sender.record.origin.superseded = true;
                    sender.emit(plan, Op::Update, [old, new], next)
                }
                (old, _) => self.emit(plan, op, [old, None], next),
            },
            Op::Read | Op::Create | Op::Update => {
                let after = parts.after.ok_or_else(|| no_after(op))?;
                let (after, has_gaps) = whole(after)?;
                let before = if parts.before.is_some() && op == Op::Update {
                    old()?
                } else {
                    // Else a flat record would be the whole document, with no field for a gap.
                    let is_part = has_gaps && self.shared.documents && plan.writer == Writer::Flat;
                    (is_part && plan.is_keyed()).then_some(after)
                };
                // As a create, it would put NULL in the gaps.
                let op = if has_gaps { Op::Update } else { op };
                self.emit(plan, op, [before, Some(after)], next)
            }
        }
    }

    fn tombstone(&self, topic: &Topic, guessed: &Plan, key: Row<'_>, next: Next<'_>) -> Result<()> {
        if topic.repeats_delete(self.record.key)? {
            return Ok(());
        }
        let Some(key) = guessed.key_row(None, key, self.arena)? else {
            return Err(Error::bad_record(
                "a tombstone's key has a field with no value",
            ));
        };
        let latest = topic.latest();
        let known = latest
            .as_deref()
            .and_then(|plan| Some((plan, plan.adopt(guessed, key, self.arena)?)));
        let (plan, old) = known.unwrap_or((guessed, key));
        self.emit(plan, Op::Delete, [Some(old), None], next)
    }

    /// The new key, if this delete is half of a change of key. The create lacks the row's unchanged
    /// large values, so the row is moved to meet it. Across partitions it may have come already.
    fn moved<'p>(&self, plan: &'p Plan, before: Option<Row<'a>>) -> Result<Option<Row<'p>>>
    where
        'a: 'p,
    {
        let header = self
            .record
            .headers
            .iter()
            .find(|(name, _)| *name == NEW_KEY);
        let (Some((_, Value::Text(header))), Some(before), true) =
            (header, before, self.record.origin.one_partition)
        else {
            return Ok(None);
        };
        let Ok(mut new_key) = json::open(header.as_bytes(), self.arena) else {
            return Ok(None);
        };
        if let (Value::Wire(..), Value::Wire(_, payload)) =
            (member(new_key, "schema"), member(new_key, "payload"))
        {
            new_key = json::open(payload, self.arena)?;
        }
        let row = self.arena.alloc_slice_copy(before);
        let table = plan.envelope.table();
        for &column in &table.key {
            // A header has no schema, so only what JSON spells as the row does can be believed.
            match (
                row.get_mut(column),
                member(new_key, &table.columns[column].name),
            ) {
                (Some(old @ Value::Int(_)), new @ Value::Int(_))
                | (Some(old @ Value::Text(_)), new @ Value::Text(_)) => *old = new,
                _ => return Ok(None),
            }
        }
        plan.key_row(Some(row), &[], self.arena)
    }

    #[inline]
    fn emit(
        &self,
        plan: &Plan,
        op: Op,
        [before, after]: [Option<Row<'_>>; 2],
        next: Next<'_>,
    ) -> Result<()> {
        let Record {
            time,
            headers,
            origin,
            ..
        } = self.record;
        let seen_ms = time.unwrap_or(origin.committed_ms);
        let event = Event {
            op,
            before,
            after,
            position: origin.position,
            committed_ms: self
                .heading
                .and_then(|it| it.committed_ms)
                .unwrap_or(seen_ms),
            seen_ms,
            copied: self.heading.is_some_and(|heading| heading.copied),
            details: &[],
        };
        let mut record = plan.envelope.record(&event, self.arena);
        (record.time, record.headers, record.origin.superseded) =
            (time, headers, origin.superseded);
        (record.origin.serial, record.origin.spot) = (origin.serial, origin.spot);
        next(record)
    }
}
