//! Turns row messages into records, in order.
//!
//! A row that the log holds whole goes straight from the receive buffer to the outbox. One that
//! needs the server's help waits in a short queue, with everything after it, so that many are
//! completed in one round trip.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::source::{Absent, Flow, Outbox, Pace, Rows, Stale};
use rowtide_model::{Arena, Context, Event, Op, Position, Result, Value};

use super::lookup::{Answer, Lookup, Question};
use super::pgoutput::{Cell, RowChange};
use super::recent::{self, LARGE_ROW, OwnedRow, Recent, own};
use super::relation::Relation;
use crate::server::Server;

const QUEUE_ROWS: usize = 1000;
const QUEUE_BYTES: usize = 4 << 20;

/// Where and when a change happened.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub position: Position,
    pub lsn: u64,
    pub xid: u32,
    pub committed_ms: i64,
    pub seen_ms: i64,
    /// Whether the row is known to go later on.
    pub superseded: bool,
}

impl Stamp {
    /// Our own members of `source`.
    #[inline]
    pub fn details(&self) -> [Value<'static>; 3] {
        let Position { log, ordinal } = self.position;
        [self.xid.into(), log as i64, ordinal as i64].map(Value::Int)
    }
}

/// A row, and what must be asked to complete it.
struct Image {
    row: OwnedRow,
    /// Whether every column is wanted, and not just those that the log holds.
    whole: bool,
    question: Option<Arc<Question>>,
    unanswerable: bool,
}

enum Queued {
    Change {
        relation: Arc<Relation>,
        op: Op,
        stamp: Stamp,
        images: [Option<Image>; 2],
    },
    Boundary(Position, Pace),
}

pub(super) struct Changes {
    server: Arc<Server>,
    cells: Arena,
    values: Arena,
    recent: Recent,
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    lookup: Option<Lookup>,
}

impl Changes {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            cells: Arena::new(),
            values: Arena::new(),
            recent: Recent::default(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            lookup: None,
        }
    }

    /// A table was altered or emptied, perhaps with new values under the same keys.
    pub fn forget_rows(&mut self) {
        self.recent.clear();
    }

    pub fn is_full(&self) -> bool {
        self.queue.len() >= QUEUE_ROWS || self.queued_bytes >= QUEUE_BYTES
    }

    #[inline]
    pub async fn row(
        &mut self,
        relation: &Arc<Relation>,
        change: RowChange<'_>,
        stamp: Stamp,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        self.cells.reset();
        let width = relation.columns.len();
        let (old, new) = self
            .cells
            .alloc_slice_fill_copy(2 * width, Cell::Unsent)
            .split_at_mut(width);
        let whole_old = !change.old_is_key && relation.full_identity;
        change
            .old
            .map(|tuple| relation.spread(tuple, !whole_old, old))
            .transpose()?;
        change
            .new
            .map(|tuple| relation.spread(tuple, false, new))
            .transpose()?;
        let old = change.old.map(|_| &*old);
        let mut new = change.new.map(|_| new);

        let is_whole = |row: &[Cell<&[u8]>]| !row.contains(&Cell::Unsent);
        if let (Some(old), Some(new)) = (old, &mut new) {
            let fillable = new
                .iter_mut()
                .zip(old)
                .zip(&relation.columns)
                .filter(|((new, _), column)| **new == Cell::Unsent && !column.computed);
            fillable.for_each(|((new, old), _)| *new = *old);
        }
        let new = new.map(|new| &*new);
        let earlier = old
            .or(new)
            .filter(|_| self.recent.knows_rows_of(relation))
            .and_then(|row| self.recent.take(relation, row));
        let is_large =
            relation.recalls_rows() && change.new.is_some_and(|tuple| tuple.size() >= LARGE_ROW);
        let is_ready = new.is_none_or(|new| is_whole(new) || relation.spares_lookup(new));

        if self.queue.is_empty() && is_ready && !(whole_old && relation.computes) {
            if let Some(new) = new.filter(|_| is_large) {
                self.recent.remember(relation, own(new));
            }
            return send(
                &mut self.values,
                relation,
                change.op,
                [old, new],
                stamp,
                out,
            )
            .await;
        }

        let (old, mut new) = (old.map(own), new.map(own));
        if let Some(new) = &mut new {
            let known = new
                .iter_mut()
                .zip(earlier.into_iter().flatten())
                .filter(|(cell, _)| **cell == Cell::Unsent);
            known.for_each(|(cell, earlier)| *cell = earlier);
            if relation.recalls_rows() {
                self.recent.remember(relation, new.clone());
            }
        }
        let images = [
            old.map(|row| self.image(row, whole_old)),
            new.map(|row| self.image(row, !is_ready)),
        ];
        self.queue.push_back(Queued::Change {
            relation: relation.clone(),
            op: change.op,
            stamp,
            images,
        });
        Ok(())
    }

    pub fn truncate(&mut self, relation: &Arc<Relation>, stamp: Stamp) {
        self.queue.push_back(Queued::Change {
            relation: relation.clone(),
            op: Op::Truncate,
            stamp,
            images: [None, None],
        });
    }

    /// Passes a boundary on, now or after the changes that wait before it.
    pub async fn boundary(
        &mut self,
        position: Position,
        pace: Pace,
        out: &mut dyn Outbox,
    ) -> Result<Flow> {
        if self.queue.is_empty() {
            return out.boundary(position, pace).await;
        }
        self.queue.push_back(Queued::Boundary(position, pace));
        Ok(Flow::Continue)
    }

    fn image(&mut self, row: OwnedRow, whole: bool) -> Image {
        self.queued_bytes += recent::size(&row);
        Image {
            row,
            whole,
            question: None,
            unanswerable: false,
        }
    }

    /// Gives each waiting row the question for what it lacks. A dropped column stays absent.
    fn pose_questions(&mut self) {
        let mut posed: Vec<(&Arc<Relation>, Arc<Question>)> = Vec::new();
        for queued in &mut self.queue {
            let Queued::Change {
                relation, images, ..
            } = queued
            else {
                continue;
            };
            let relation = &*relation;
            for image in images.iter_mut().flatten().filter(|image| image.whole) {
                let is_missing = |&index: &usize| {
                    let column = &relation.columns[index];
                    image.row[index] == Cell::Unsent
                        && (column.in_key || !column.dropped.load(Relaxed))
                };
                let missing: Vec<_> = (0..image.row.len()).filter(is_missing).collect();
                (image.question, image.unanswerable) = (None, false);
                if missing.is_empty() {
                    continue;
                }
                let same = posed.iter().find(|(other, question)| {
                    Arc::ptr_eq(other, relation) && question.missing == missing
                });
                image.question = same.map(|(_, question)| question.clone()).or_else(|| {
                    let question = Arc::new(Question::new(relation, missing)?);
                    posed.push((relation, question.clone()));
                    Some(question)
                });
                image.unanswerable = image.question.is_none();
            }
        }
    }

    /// Completes and sends everything that waits.
    pub async fn drain(&mut self, out: &mut dyn Outbox) -> Result<Flow> {
        if self.queue.is_empty() {
            return Ok(Flow::Continue);
        }
        self.queued_bytes = 0;
        self.ask().await?;
        while let Some(queued) = self.queue.pop_front() {
            match queued {
                Queued::Boundary(position, pace)
                    if out.boundary(position, pace).await? == Flow::Stop =>
                {
                    return Ok(Flow::Stop);
                }
                Queued::Boundary(..) => {}
                Queued::Change {
                    relation,
                    op,
                    stamp,
                    mut images,
                } => {
                    let answer = self.complete(&relation, &mut images).await?;
                    if answer.is_none()
                        && let Some(lookup) = &mut self.lookup
                        && lookup.finds_dropped_columns(&relation).await?
                    {
                        self.queue.push_front(Queued::Change {
                            relation,
                            op,
                            stamp,
                            images,
                        });
                    } else {
                        let answer = answer.unwrap_or(Answer::Unanswerable);
                        self.send_completed(&relation, op, &images, answer, stamp, out)
                            .await?;
                    }
                    if answer.is_none() {
                        self.ask().await?;
                    }
                }
            }
        }
        Ok(Flow::Continue)
    }

    /// Sends the questions of the whole queue.
    async fn ask(&mut self) -> Result<()> {
        self.pose_questions();
        let (mut questions, mut xids) = (Vec::new(), Vec::new());
        for queued in &self.queue {
            let Queued::Change { images, stamp, .. } = queued else {
                continue;
            };
            for image in images.iter().flatten() {
                questions.extend(
                    image
                        .question
                        .as_deref()
                        .map(|question| (question, &image.row)),
                );
                xids.extend(
                    image
                        .question
                        .iter()
                        .filter(|question| question.reads_table)
                        .map(|_| stamp.xid),
                );
            }
        }
        if questions.is_empty() {
            return Ok(());
        }
        let lookup = match &mut self.lookup {
            Some(lookup) => lookup,
            none => none.insert(Lookup::open(self.server.clone()).await?),
        };
        let calls_custom = questions.iter().any(|(question, _)| question.calls_custom);
        lookup.use_search_path(calls_custom).await?;
        if !xids.is_empty() {
            xids.dedup();
            lookup.await_visibility(&xids).await?;
        }
        lookup.ask(questions.into_iter())
    }

    /// Returns the worse of the two rows' answers, or `None` if the server has refused a question,
    /// and with it all that follow.
    async fn complete(
        &mut self,
        relation: &Relation,
        images: &mut [Option<Image>; 2],
    ) -> Result<Option<Answer>> {
        let mut worst = if images.iter().flatten().any(|image| image.unanswerable) {
            Answer::Unanswerable
        } else {
            Answer::Completed
        };
        for image in images.iter_mut().flatten() {
            let (Some(question), Some(lookup)) = (&image.question, &mut self.lookup) else {
                continue;
            };
            match lookup.answer(relation, question, &mut image.row).await? {
                Answer::Completed => {}
                Answer::RowGone if worst == Answer::Completed => worst = Answer::RowGone,
                Answer::RowGone => {}
                Answer::Unanswerable => return Ok(None),
            }
        }
        Ok(Some(worst))
    }

    async fn send_completed(
        &mut self,
        relation: &Relation,
        op: Op,
        images: &[Option<Image>; 2],
        answer: Answer,
        stamp: Stamp,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let [old, new] = images
            .each_ref()
            .map(|image| image.as_ref().map(|image| &image.row[..]));
        if answer == Answer::Completed {
            return send(&mut self.values, relation, op, [old, new], stamp, out).await;
        }
        if answer == Answer::RowGone && relation.absent != Absent::Never {
            let stamp = Stamp {
                superseded: true,
                ..stamp
            };
            return send(&mut self.values, relation, op, [old, new], stamp, out).await;
        }
        out.superseded(relation.name());
        let leaves_key = old.is_some_and(|old| new.is_none_or(|new| relation.moves(old, new)));
        if answer == Answer::Unanswerable {
            out.distrust(
                relation.name(),
                Stale {
                    extra_rows: leaves_key,
                    lost_changes: true,
                    reason: "a value that the log left out can no longer be read".to_owned(),
                    ..Stale::default()
                },
            );
        } else if leaves_key {
            // The change that follows is about the new key, and would leave the old one behind.
            send(
                &mut self.values,
                relation,
                Op::Delete,
                [old, None],
                stamp,
                out,
            )
            .await?;
        }
        Ok(())
    }
}

#[inline]
async fn send<T: AsRef<[u8]>>(
    arena: &mut Arena,
    relation: &Relation,
    op: Op,
    [old, new]: [Option<&[Cell<T>]>; 2],
    stamp: Stamp,
    out: &mut dyn Outbox,
) -> Result<()> {
    arena.reset();
    let Stamp {
        position,
        lsn,
        committed_ms,
        seen_ms,
        superseded,
        ..
    } = stamp;
    let details = stamp.details();
    let (before, after) = (decode(relation, old, arena)?, decode(relation, new, arena)?);
    let event = Event {
        op,
        before,
        after,
        position,
        committed_ms,
        seen_ms,
        copied: false,
        details: &details,
    };
    let mut record = relation.envelope.record(&event, arena);
    (record.origin.superseded, record.origin.logged_at) = (superseded, lsn);
    (out as &mut dyn Rows).send(&record).await
}

#[inline]
fn decode<'a, T: AsRef<[u8]>>(
    relation: &Relation,
    row: Option<&'a [Cell<T>]>,
    arena: &'a Arena,
) -> Result<Option<&'a [Value<'a>]>> {
    let Some(row) = row else { return Ok(None) };
    let values = arena.alloc_slice_fill_copy(row.len(), Value::Null);
    for (index, (cell, column)) in row.iter().zip(&relation.columns).enumerate() {
        let place = || {
            format!(
                "cannot read column {} of {}",
                relation.envelope.table().columns[index].name,
                relation.name()
            )
        };
        match cell {
            Cell::Text(text) => {
                values[index] = column.decoder.decode(text.as_ref(), arena).during(place)?
            }
            Cell::Unsent => values[index] = Value::Absent,
            Cell::Null => {}
        }
    }
    Ok(Some(values))
}
