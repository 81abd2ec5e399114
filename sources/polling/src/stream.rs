//! Polls: finds the horizon, and reads up to it page by page.
//!
//! Invariant: a table's mark is noted after the rows up to it, and before the next boundary. So a
//! commit holds both or neither. Behind a settled horizon rows can only go, which is why the end of
//! a page can be found by one query and its rows read by another.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::source::{Control, Flow, Outbox, Pace, Rows, Stale, Window};
use rowtide_model::{
    Arena, Context, Error, Op, Position, Record, Result, async_trait, lock, now_ms,
};

use crate::cursor::{Cursor, Mark, mark_of, order_by};
use crate::database::Session;
use crate::early::{self, Sieve};
use crate::horizon::{Horizon, Sight};
use crate::poller::Poller;
use crate::position::Progress;
use crate::table::{Polled, event};

const BETWEEN_BOUNDARIES: Duration = Duration::from_secs(1);
/// Rows that no poll finds are counted by each poll, or by one in so many if they are not few.
const FEW_STRAYS: u64 = 1000;
const POLLS_PER_COUNT: u64 = 50;
const NO_MARK: &str = "its cursor has changed, or may have started over";
/// The code of the error that takes [`Flow::Stop`] up to [`run`].
const STOPPED: &str = "stopped";

pub async fn run<S: Session>(
    poller: &Poller<S>,
    from: Position,
    out: &mut dyn Outbox,
    control: Control,
) -> Result<()> {
    let mut outlet = Outlet {
        out,
        control,
        reached: Position::at(from.log),
    };
    let polling = async {
        let mut session = outlet.meanwhile(poller.sessions.take()).await?;
        let mut wanted = poller.wanted.subscribe();
        loop {
            let position = poller.draw();
            let is_thorough = *wanted.borrow() > outlet.reached;
            poll(poller, &mut session, &mut outlet, position, is_thorough).await?;
            outlet.reached = position;
            outlet.boundary(Pace::CaughtUp).await?;
            let pause = async {
                let called = async { wanted.wait_for(|end| *end > position).await.map(drop) };
                let _ = tokio::time::timeout(poller.config.interval, called).await;
                Ok(())
            };
            outlet.meanwhile(pause).await?;
        }
    };
    let ended: Result<()> = polling.await;
    ended.or_else(|error| has_stopped(&error).then_some(()).ok_or(error))
}

fn has_stopped(error: &Error) -> bool {
    error.code() == Some(STOPPED)
}

/// A table with rows to read, up to `ceiling`.
struct Due<S: Session> {
    table: Arc<Polled<S>>,
    progress: Progress,
    ceiling: Mark,
}

async fn poll<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    outlet: &mut Outlet<'_>,
    position: Position,
    is_thorough: bool,
) -> Result<()> {
    let (tables, found_ms) = (lock(&poller.tables).clone(), now_ms());
    let (mut due, mut whole) = (Vec::new(), Vec::new());
    let mut horizon = Horizon::new(poller, session, is_thorough);
    for (name, table) in tables {
        let window = outlet.out.window(&name);
        let is_held = window.through != Position::MAX;
        let Some(cursor) = &table.cursor else {
            let read_at = lock(&poller.read_at).get(&name).copied();
            // Whoever waits for the end is served by any read since the start.
            let is_old = |at: Instant| !is_thorough && at.elapsed() >= poller.config.interval;
            let is_due = read_at.is_none_or(is_old);
            whole.extend((window != Window::SHUT && !is_held && is_due).then_some(table));
            continue;
        };
        let known = poller.progress_of(&name, cursor);
        let (progress, sight) = match known.clone() {
            _ if window == Window::SHUT => continue,
            None if is_held => continue,
            None => (Progress::default(), Sight::Doubt(NO_MARK)),
            Some(progress) if is_held => {
                let ceiling = lock(&poller.ceilings).remove(&name);
                (progress, ceiling.map_or(Sight::Nothing, Sight::Rows))
            }
            Some(mut progress) => {
                progress.spares_copy = false;
                let are_few = progress.strays.null + progress.strays.unlike <= FEW_STRAYS;
                let counts = is_thorough || are_few || position.log.is_multiple_of(POLLS_PER_COUNT);
                let looking = horizon.look(&table, cursor, &mut progress, counts);
                let sight = outlet.meanwhile(poller.config.in_time(looking)).await;
                (progress, explained(poller, &table, sight).await?)
            }
        };
        match sight {
            Sight::Doubt(reason) => {
                let stale = Stale {
                    lost_changes: true,
                    reason: reason.to_owned(),
                    ..Stale::default()
                };
                outlet.out.distrust(&name, stale);
            }
            Sight::Rows(ceiling) => due.push(Due {
                table,
                progress,
                ceiling,
            }),
            Sight::Nothing if known.as_ref() == Some(&progress) => {}
            Sight::Nothing => outlet.out.note(poller.record(&name, &progress)),
        }
    }
    outlet.meanwhile(horizon.settle()).await?;
    let found = Vec::from_iter(due.iter().map(|due| due.table.clone()));
    outlet.meanwhile(poller.vouch_for(session, &found)).await?;
    for due in due {
        let table = due.table.clone();
        let sent = send_pages(poller, session, outlet, due, (position, found_ms)).await;
        explained(poller, &table, sent).await?;
    }
    for table in whole {
        let sent = send_whole(poller, session, outlet, &table, position).await;
        explained(poller, &table, sent).await?;
    }
    Ok(())
}

async fn explained<S: Session, T>(
    poller: &Poller<S>,
    table: &Arc<Polled<S>>,
    outcome: Result<T>,
) -> Result<T> {
    match outcome {
        Err(error) if !has_stopped(&error) => {
            Err(poller.explain(std::slice::from_ref(table), error).await)
                .during(|| format!("cannot poll {}", table.described.table.name))
        }
        outcome => outcome,
    }
}

async fn send_pages<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    outlet: &mut Outlet<'_>,
    Due {
        table,
        mut progress,
        ceiling,
    }: Due<S>,
    (position, found_ms): (Position, i64),
) -> Result<()> {
    let cursor: &Cursor = table.cursor.as_ref().expect("only a cursor has a ceiling");
    let (name, from) = (&table.described.table.name, &table.described.from);
    // An update is what makes every sink take a row that it may or may not have.
    let may_be_changed = cursor.is_time && !table.envelope.table().key.is_empty();
    let row = event(
        if may_be_changed {
            Op::Update
        } else {
            Op::Create
        },
        position,
        found_ms,
    );
    let (order, since) = (
        order_by(&cursor.terms, ""),
        poller.and_since_for(cursor, &progress, ceiling.first()),
    );
    let (within, usual) = (cursor.through(&ceiling), poller.config.page_rows.get());
    let mut rows = usual;
    while progress.mark != ceiling {
        let after = cursor.after(&progress.mark);
        let end = format!(
            "{after} AND {within}{since} {order} LIMIT 1 OFFSET {}",
            rows - 1
        );
        let end = poller
            .config
            .in_time(table.find(session, &cursor.terms, &end));
        let end = outlet.meanwhile(end).await?.map(mark_of);
        let end = end.filter(|end| !end.is_empty() && *end != progress.mark);
        let end = end.unwrap_or_else(|| ceiling.clone());

        let page = format!(
            "{from} WHERE {after} AND {}{since} {order}",
            cursor.through(&end)
        );
        let mut sieve = Sieve::new(&progress.early, cursor, outlet.out);
        table.send(session, &page, row, &mut sieve).await?;
        // Each page among rows of one time may have to sort them all.
        rows = match end.first() == progress.mark.first() {
            true => rows.saturating_mul(2).min(usual.saturating_mul(64)),
            false => usual,
        };
        progress.advance(end);
        outlet.out.note(poller.record(name, &progress));
        outlet.boundary(Pace::Behind).await?;
    }
    // A table that is held for a copy must get nothing beyond the copy's mark.
    if may_be_changed && outlet.out.window(name).through == Position::MAX {
        early::send(
            poller,
            session,
            (&table, cursor),
            &mut progress,
            row,
            outlet.out,
        )
        .await?;
        if !progress.early.is_empty() {
            (poller.vouch_for(session, std::slice::from_ref(&table))).await?;
        }
        outlet.out.note(poller.record(name, &progress));
    }
    Ok(())
}

/// Replaces all rows. It is one query and one transaction, so a sink with tables shows either
/// the old rows or the new.
async fn send_whole<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    outlet: &mut Outlet<'_>,
    table: &Polled<S>,
    position: Position,
) -> Result<()> {
    let (name, arena, found_ms) = (&table.described.table.name, Arena::new(), now_ms());
    lock(&poller.read_at).remove(name);
    let truncate = table
        .envelope
        .record(&event(Op::Truncate, position, found_ms), &arena);
    (outlet.out as &mut dyn Rows).send(&truncate).await?;
    let row = event(Op::Read, position, found_ms);
    table
        .send(session, &table.described.from, row, outlet)
        .await?;
    lock(&poller.read_at).insert(name.clone(), Instant::now());
    outlet.boundary(Pace::Behind).await
}

struct Outlet<'a> {
    out: &'a mut dyn Outbox,
    control: Control,
    /// That of the last whole poll.
    reached: Position,
}

impl Outlet<'_> {
    async fn boundary(&mut self, pace: Pace) -> Result<()> {
        heed(self.out.boundary(self.reached, pace).await?)
    }

    /// Lets the runtime commit and stop us while `work` goes on.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            let turn = tokio::time::timeout(BETWEEN_BOUNDARIES, &mut work);
            if let Some(Ok(outcome)) = self.control.stop.run_until_cancelled(turn).await {
                return outcome;
            }
            self.boundary(Pace::CaughtUp).await?;
        }
    }
}

fn heed(flow: Flow) -> Result<()> {
    match flow {
        Flow::Continue => Ok(()),
        Flow::Stop => Err(Error::transient("the stream was asked to stop").with_code(STOPPED)),
    }
}

/// For a read of a whole table, which a sink may have to split if its transactions are short.
#[async_trait]
impl Rows for Outlet<'_> {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        self.out.offer(record)
    }

    async fn make_room(&mut self) -> Result<()> {
        self.out.make_room().await?;
        let inside = Position {
            ordinal: 1,
            ..self.reached
        };
        heed(self.out.boundary(inside, Pace::Behind).await?)
    }
}
