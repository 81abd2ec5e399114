//! Reads the replication stream.
//!
//! Invariant: the slot is never confirmed past what the sink has committed. Postgres may discard
//! the log behind that point, so a crash can replay, never skip. A change's position is its
//! transaction's commit and its ordinal there, which are the same on every replay.

mod changes;
mod labels;
mod lookup;
mod messages;
mod pgoutput;
mod recent;
mod relation;
mod relations;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_client_postgres::{Connection, CopySender, Reply};
use rowtide_model::source::{Control, Flow, Outbox, Pace};
use rowtide_model::{Position, Result, now_ms};
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;

use self::changes::{Changes, Stamp};
use self::messages::Messages;
use self::pgoutput::{Emitted, Frame, Message, malformed};
use self::relations::Relations;
use crate::handover::Sent;
use crate::server::Server;
use crate::tracker::Tracker;

/// How old a transaction is, when the server sends it, for us to read in gulps. Waking a reader
/// for each message costs the server more than decoding it.
const GULP_AFTER_MS: i64 = 20;
/// As above, for the runtime to commit in bulk.
const BEHIND_AFTER_MS: i64 = 100;
/// A pause after which a backlog has ended. It is longer than the wait for one gulp.
const LULL: Duration = Duration::from_millis(25);
const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    connection: &mut Connection,
    server: &Arc<Server>,
    tracker: &Mutex<Tracker>,
    from: Position,
    messages_from: u64,
    out: &mut dyn Outbox,
    control: Control,
) -> Result<()> {
    // In a task of its own, so that the server hears from us while the sink is stalled.
    let sender = connection.copy_sender();
    let reporting = AbortOnDropHandle::new(tokio::spawn(report(
        sender.clone(),
        control.durable.clone(),
    )));
    let relations = Relations::new(server, tracker);
    let messages = {
        let tracker = tracker.lock().await;
        Messages::new(server, &tracker.pipeline, &tracker.db, out)
    };
    let mut stream = Stream {
        relations,
        messages,
        messages_from,
        changes: Changes::new(server.clone()),
        stamp: Stamp::default(),
        reached: from,
        inside: false,
        age_ms: 0,
        sent_by_another: tracker.lock().await.sent_by_another.unwrap_or_default(),
    };

    // Only time spent waiting for the server counts, not time spent on a stalled sink.
    let mut silence = Duration::ZERO;
    loop {
        // The stream must not wait for a look at the catalog.
        let news = (tracker.try_lock().ok()).and_then(|mut it| it.floor.as_mut()?.take_news());
        news.into_iter().for_each(|entries| out.note(entries));
        if stream.read_buffer(connection, out).await? == Flow::Stop {
            break;
        }
        connection.read_in_gulps(stream.age_ms > GULP_AFTER_MS);
        let patience = if stream.age_ms > GULP_AFTER_MS {
            LULL
        } else {
            TICK
        };
        let waiting = Instant::now();
        let filled = tokio::select! {
            biased;
            filled = connection.fill() => filled.map(|()| true)?,
            () = control.stop.cancelled(), if !stream.inside => false,
            () = tokio::time::sleep(patience) => false,
        };
        (silence, stream.age_ms) = if filled {
            (Duration::ZERO, stream.age_ms)
        } else {
            (silence + waiting.elapsed(), 0)
        };
        if silence > server.config.timeout {
            return Err(rowtide_client_postgres::silence(server.config.timeout));
        }
    }
    drop(reporting);
    let durable = control.durable.borrow().log;
    server
        .in_time(sender.send(&pgoutput::status(durable, now_ms(), false)))
        .await
}

/// Acknowledges what is durable, and asks for a sign of life each second.
async fn report(sender: CopySender, mut durable: watch::Receiver<Position>) -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(100);
    let mut asked: Option<Instant> = None;
    loop {
        let ask = asked.is_none_or(|asked| asked.elapsed() >= TICK / 2);
        asked = if ask { Some(Instant::now()) } else { asked };
        let position = durable.borrow_and_update().log;
        sender
            .send(&pgoutput::status(position, now_ms(), ask))
            .await?;
        tokio::time::sleep(PAUSE).await;
        let _ = tokio::time::timeout(TICK - 2 * PAUSE, durable.changed()).await;
    }
}

struct Stream<'a> {
    relations: Relations<'a>,
    messages: Messages<'a>,
    /// The first commit whose messages count.
    messages_from: u64,
    changes: Changes,
    /// Of the latest change.
    stamp: Stamp,
    /// Everything up to here has been read.
    reached: Position,
    /// Whether a transaction has begun and not committed.
    inside: bool,
    /// How long after its commit the server sent the latest message, by the server's clock.
    age_ms: i64,
    sent_by_another: Sent,
}

impl Stream<'_> {
    async fn read_buffer(
        &mut self,
        connection: &mut Connection,
        out: &mut dyn Outbox,
    ) -> Result<Flow> {
        self.stamp.seen_ms = now_ms();
        let mut awaited = false;
        while let Some(reply) = connection.next_reply()? {
            let Reply::CopyData(bytes) = reply else {
                return Err(malformed());
            };
            let flow = match pgoutput::parse(bytes)? {
                Frame::Data {
                    lsn,
                    sent_ms,
                    message,
                } => {
                    self.stamp.lsn = lsn;
                    let flow = self.handle(message, out).await?;
                    self.age_ms = sent_ms.saturating_sub(self.stamp.committed_ms);
                    flow
                }
                Frame::Keepalive { end, wants_reply } => {
                    if !self.inside {
                        self.reached = self.reached.max(Position::at(end));
                    }
                    awaited |= wants_reply;
                    Flow::Continue
                }
            };
            if flow == Flow::Stop
                || (self.changes.is_full() && self.changes.drain(out).await? == Flow::Stop)
            {
                return Ok(Flow::Stop);
            }
        }
        if self.changes.drain(out).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        match self.inside {
            // Nothing of this transaction has been read yet, and the last one has had its boundary.
            true if self.stamp.position.ordinal == 0 => Ok(Flow::Continue),
            true => out.boundary(self.stamp.position, self.pace()).await,
            false => {
                out.boundary(
                    self.reached,
                    if awaited { Pace::Awaited } else { self.pace() },
                )
                .await
            }
        }
    }

    fn pace(&self) -> Pace {
        if self.age_ms > BEHIND_AFTER_MS {
            Pace::Behind
        } else {
            Pace::CaughtUp
        }
    }

    #[inline]
    async fn handle(&mut self, message: Message<'_>, out: &mut dyn Outbox) -> Result<Flow> {
        match message {
            Message::Row(change) => {
                let position = self.count_change(change.oid, out).await?;
                if self.was_sent_by_another() {
                    return Ok(Flow::Continue);
                }
                let mut wanted = self.relations.wanted(change.oid, position);
                if let (Some(relation), Some(row)) = (wanted, change.new)
                    && relation.has_strange_label(row)
                {
                    self.changes.forget_rows();
                    Box::pin(
                        self.relations
                            .explain_label(change.oid, self.stamp, row, out),
                    )
                    .await?;
                    wanted = self.relations.wanted(change.oid, position);
                }
                if let Some(relation) = wanted {
                    self.changes.row(relation, change, self.stamp, out).await?;
                }
            }
            Message::Begin {
                commit_lsn,
                committed_ms,
                xid,
            } => {
                self.stamp = Stamp {
                    position: Position::at(commit_lsn),
                    xid,
                    committed_ms,
                    ..self.stamp
                };
                self.inside = true;
            }
            Message::Commit { end_lsn } => {
                (self.reached, self.inside) = (self.reached.max(Position::at(end_lsn)), false);
                return self.changes.boundary(self.reached, self.pace(), out).await;
            }
            Message::Relation(relation) => {
                self.changes.forget_rows();
                self.relations.describe(relation);
            }
            Message::Truncate(oids) => {
                self.changes.forget_rows();
                self.relations.forget_partition();
                for oid in oids {
                    let position = self.count_change(oid, out).await?;
                    if !self.was_sent_by_another()
                        && let Some(relation) = self.relations.wanted(oid, position)
                    {
                        self.changes.truncate(relation, self.stamp);
                    }
                }
            }
            Message::Emitted(message) => return Box::pin(self.pass_on(message, out)).await,
            Message::Aside => {}
        }
        Ok(Flow::Continue)
    }

    /// One that is not transactional stands for a transaction of its own, just before its end.
    async fn pass_on(&mut self, message: Emitted<'_>, out: &mut dyn Outbox) -> Result<Flow> {
        if !message.transactional {
            self.stamp.position = Position::at(message.lsn.saturating_sub(1));
            self.stamp.committed_ms = self.stamp.seen_ms;
        }
        if self.stamp.position.log < self.messages_from {
            return Ok(Flow::Continue);
        }
        self.stamp.position.ordinal += 1;
        let is_sent = message.transactional && self.was_sent_by_another();
        if !is_sent && self.messages.wants(&message, &self.stamp) {
            if self.changes.drain(out).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
            self.messages.send(&message, self.stamp, out).await?;
        }
        if message.transactional {
            return Ok(Flow::Continue);
        }
        self.reached = self.reached.max(Position::at(message.lsn));
        self.changes.boundary(self.reached, self.pace(), out).await
    }

    #[inline]
    fn was_sent_by_another(&mut self) -> bool {
        self.sent_by_another.covers(self.stamp.xid, self.stamp.lsn)
    }

    /// Gives the next change its position, wanted or not, and readies its table.
    #[inline]
    async fn count_change(&mut self, oid: u32, out: &mut dyn Outbox) -> Result<Position> {
        self.stamp.position.ordinal += 1;
        let position = self.stamp.position;
        if self.relations.is_unprepared(oid, position) {
            Box::pin(self.relations.prepare(oid, self.stamp, out)).await?;
        }
        Ok(position)
    }
}
