//! Finds how far tables can be read, so that no row appears behind that later.
//!
//! A horizon is the highest value that a table really has, never a reading of the clock. It is
//! settled in two steps. First the clock must have left that value's tick for good, also across a
//! change from summer time. Then everything that is active at that moment must have ended.
//!
//! That holds for values which the database assigns in the writing transaction. Of the ways in
//! which they can fail to rise, we look for those that an index shows.

use std::time::{Duration, Instant};

use rowtide_model::{Error, Result, lock};

use crate::clock::{Clock, Span};
use crate::cursor::{Cursor, Mark, mark_of, order_by};
use crate::database::{Cell, Session, Term};
use crate::numbering::{has_restarted, whole};
use crate::poller::Poller;
use crate::position::Progress;
use crate::table::Polled;
use crate::time::{HOUR, MINUTE, Moment, SECOND};

/// A row that is further ahead of the clock is not waited for.
const FUTURE: i64 = MINUTE;
/// No two wall clocks differ by more.
const ZONES: i64 = 27 * HOUR;
/// A statement reads the clock a moment before it shows as active.
const SHORTEST_TICK: i64 = 20_000;

const ONE_FORM: &str = "write all times in one form, and convert the rows that have another";

/// Taken from the value, since an application may write whole seconds into any column.
fn tick(moment: Moment) -> i64 {
    let divides = |tick: &i64| moment.micros % tick == 0;
    let ticks = [SECOND, SECOND / 10];
    ticks.into_iter().find(divides).unwrap_or(SHORTEST_TICK)
}

pub enum Sight {
    Nothing,
    /// It may be read up to here, once the horizon is settled.
    Rows(Mark),
    /// Rows may have appeared behind its mark, for this reason.
    Doubt(&'static str),
}

pub struct Horizon<'a, S: Session> {
    poller: &'a Poller<S>,
    session: &'a mut S,
    /// Whether to wait for rows that a delay or the wall clock holds back, or to leave them for later.
    is_thorough: bool,
    clock: Option<Clock>,
    /// The times that the clock must pass.
    due: Vec<Moment>,
    /// `None` while there is nothing to settle.
    not_before: Option<Instant>,
}

impl<'a, S: Session> Horizon<'a, S> {
    pub fn new(poller: &'a Poller<S>, session: &'a mut S, is_thorough: bool) -> Self {
        Self {
            poller,
            session,
            is_thorough,
            clock: None,
            due: Vec::new(),
            not_before: None,
        }
    }

    /// Where a table stands once it is copied as it is now.
    pub async fn start(&mut self, table: &Polled<S>, cursor: &Cursor) -> Result<Progress> {
        let (name, poller) = (&table.described.table.name, self.poller);
        let mut progress = Progress {
            cursor: cursor.signature(),
            ..Progress::default()
        };
        if let Some(mut earlier) = poller.progress_of(name, cursor)
            && self.doubt(table, cursor, &mut earlier).await?.is_none()
        {
            progress.mark = earlier.mark;
        }
        // The runtime may give up on a snapshot sooner than a delay ends, and ask again. So a number
        // that is settled is kept, and one that is not has its delay counted from the first time.
        if cursor.is_time {
            let top = self.top(table, cursor, &mut progress, true).await?;
            progress.mark = top.unwrap_or(progress.mark);
        } else if progress.mark.is_empty() {
            let top = highest(self.session, table, cursor, &cursor.after(&[])).await?;
            let sighted = (top.unwrap_or_default(), Instant::now());
            let key = (name.clone(), cursor.signature());
            let (mark, at) = lock(&poller.sighted).entry(key).or_insert(sighted).clone();
            if let Some(number) = mark.first() {
                whole::<S>(cursor, number)?;
                self.not_before = self.not_before.max(Some(at + poller.config.delay));
            }
            progress.mark = mark;
            // Only for its errors: the rows behind the mark are not settled yet.
            self.doubt(table, cursor, &mut progress.clone()).await?;
        }
        self.count_strays(table, cursor, &mut progress).await?;
        // A count would not show that such a row has changed.
        if progress.strays.unlike > 0 {
            let problem = format!(
                "{} holds times in several forms, which sort apart",
                cursor.label
            );
            return Err(Error::stop(problem).help(ONE_FORM));
        }
        Ok(progress)
    }

    /// Where a table stands if someone else has sent its rows up to `mark`.
    pub async fn resume(
        &mut self,
        table: &Polled<S>,
        cursor: &Cursor,
        mark: Mark,
    ) -> Result<Progress> {
        let mut progress = Progress {
            cursor: cursor.signature(),
            is_chosen: !mark.is_empty(),
            spares_copy: true,
            mark,
            ..Progress::default()
        };
        // A poll would take the rows that it cannot find for new ones.
        self.top(table, cursor, &mut progress, true).await?;
        self.count_strays(table, cursor, &mut progress).await?;
        Ok(progress)
    }

    /// Why rows may have appeared behind the mark.
    async fn doubt(
        &mut self,
        table: &Polled<S>,
        cursor: &Cursor,
        progress: &mut Progress,
    ) -> Result<Option<&'static str>> {
        if !cursor.is_time {
            let restarted =
                has_restarted(self.session, &self.poller.config, (table, cursor), progress);
            return Ok(restarted
                .await?
                .then_some("its numbering may have started over"));
        }
        let ty = &cursor.first().ty;
        let Some(mark) = progress.mark.first().and_then(|cell| S::moment(cell, ty)) else {
            return Ok(None);
        };
        let clock = match self.clock {
            Some(clock) => clock,
            None => *self.clock.insert(Clock::read(self.session).await?),
        };
        let earlier = lock(&self.poller.clocks).insert(table.described.table.name.clone(), clock);
        let setback = earlier.and_then(|earlier| clock.setback(&earlier, mark));
        Ok((mark.micros > setback.unwrap_or(clock.span(mark).latest))
            .then_some("the database's clock has been set back"))
    }

    /// Updates all of `progress` but its mark. Rows that are behind it for good are only counted
    /// with `counts`, since there may be many.
    pub async fn look(
        &mut self,
        table: &Polled<S>,
        cursor: &Cursor,
        progress: &mut Progress,
        counts: bool,
    ) -> Result<Sight> {
        if let Some(reason) = self.doubt(table, cursor, progress).await? {
            return Ok(Sight::Doubt(reason));
        }
        let (known, config) = (progress.strays, &self.poller.config);
        let top = self.top(table, cursor, progress, false).await?;
        if counts || top.is_some() {
            let mut ahead = progress.clone();
            ahead.mark = top.clone().unwrap_or(ahead.mark);
            self.count_strays(table, cursor, &mut ahead).await?;
            progress.strays = ahead.strays;
        }
        let (label, now) = (&cursor.label, progress.strays);
        let (what, remedy) = if now.null > known.null && config.validates_nulls {
            (
                "is NULL",
                "give it a value in those rows, or accept that they are missed with --set validate.non.null=false",
            )
        } else if now.future > known.future {
            (
                "lies in the future",
                "set db.timezone to the zone that it is written in, or correct those rows; `rowtide recopy` takes them as they are",
            )
        } else if now.unlike > known.unlike {
            ("is not written as in the latest row", ONE_FORM)
        } else {
            return Ok(top.map_or(Sight::Nothing, Sight::Rows));
        };
        Err(Error::stop(format!(
            "there are new rows whose {label} {what}, and no poll would find them"
        ))
        .help(remedy))
    }

    /// Waits until no row can appear up to the marks that were found.
    pub async fn settle(self) -> Result<()> {
        let (Some(not_before), config) = (self.not_before, &self.poller.config) else {
            return Ok(());
        };
        tokio::time::sleep_until(not_before.into()).await;
        while !self.due.is_empty() {
            let clock = config.in_time(Clock::read(self.session)).await?;
            let lacks = self
                .due
                .iter()
                .map(|due| due.micros - clock.span(*due).earliest);
            match lacks.max().and_then(|lack| u64::try_from(lack).ok()) {
                Some(lack) => {
                    tokio::time::sleep(Duration::from_micros(lack.min(SECOND as u64))).await
                }
                None => break,
            }
        }
        self.poller.waiting.outlast(self.session, config).await
    }

    /// The highest mark after `progress` that will be settled soon. Also counts the rows of the future.
    async fn top(
        &mut self,
        table: &Polled<S>,
        cursor: &Cursor,
        progress: &mut Progress,
        is_start: bool,
    ) -> Result<Option<Mark>> {
        let (after, delay) = (cursor.after(&progress.mark), self.poller.config.delay);
        progress.strays.future = 0;
        let Some(mut top) = highest(self.session, table, cursor, &after).await? else {
            return Ok(None);
        };
        if !cursor.is_time {
            whole::<S>(cursor, &top[0])?;
            self.wait_at_least(delay);
            return Ok(Some(top));
        }
        let mut moment = self.moment(cursor, &top[0])?;
        let clock = *self.clock.insert(Clock::read(self.session).await?);
        let span @ Span { earliest, latest } = clock.span(moment);
        if moment.micros > latest + FUTURE {
            if is_start && !moment.is_utc() && moment.micros < latest + ZONES {
                let minutes = (moment.micros - latest) / MINUTE;
                return Err(Error::stop(format!(
                    "its latest {} is {minutes} minutes ahead of the database's clock",
                    cursor.label
                ))
                .help("set db.timezone to the zone that it is written in"));
            }
            let future = cursor.compare(">", &S::time(latest + FUTURE, &top[0]));
            progress.strays.future = count(self.session, table, &future).await?;
            if is_start {
                let terms = &cursor.terms[..1];
                let first = format!("{future} {} LIMIT 1", order_by(terms, ""));
                let first = table.find(self.session, terms, &first).await?;
                progress.future = first.and_then(|row| mark_of(row).pop());
            }
        }
        let limit = match self.is_thorough {
            true => latest + FUTURE,
            false => span.limit(delay),
        };
        if moment.micros > limit {
            let within = format!(
                "{after} AND {}",
                cursor.compare("<=", &S::time(limit, &top[0]))
            );
            let Some(lower) = highest(self.session, table, cursor, &within).await? else {
                return Ok(None);
            };
            (moment, top) = (self.moment(cursor, &lower[0])?, lower);
        }
        // A time without a zone may be the present in another one than we think.
        let may_be_now = !moment.is_utc() && moment.micros > earliest - ZONES;
        self.wait_at_least(Duration::from_micros(tick(moment) as u64) * u32::from(may_be_now));
        moment.micros += tick(moment) + delay.as_micros() as i64;
        self.due
            .extend((moment.micros >= earliest).then_some(moment));
        Ok(Some(top))
    }

    fn wait_at_least(&mut self, wait: Duration) {
        self.not_before = self.not_before.max(Some(Instant::now() + wait));
    }

    fn moment(&self, cursor: &Cursor, cell: &Cell) -> Result<Moment> {
        let label = &cursor.label;
        match S::moment(cell, &cursor.first().ty).filter(|moment| moment.has_seconds) {
            None => Err(Error::stop(format!(
                "{label} holds a value that is no date with a time to the second"
            ))
            .help("correct that row, or name another column in timestamp.column.name")),
            Some(Moment {
                offset: Some(offset),
                ..
            }) if offset != 0 && self.poller.config.zone.is_none() => Err(Error::stop(format!(
                "{label} holds local times, which sort by their text"
            ))
            .help("set db.timezone to the zone that they are written in")),
            Some(moment) => Ok(moment),
        }
    }

    async fn count_strays(
        &mut self,
        table: &Polled<S>,
        cursor: &Cursor,
        progress: &mut Progress,
    ) -> Result<()> {
        let first = &cursor.first().sql;
        if cursor.may_be_null && self.poller.config.validates_nulls {
            progress.strays.null = count(self.session, table, &format!("{first} IS NULL")).await?;
        }
        let like = progress.mark.first().filter(|_| cursor.is_time);
        if let Some(unlike) = like.and_then(|like| S::unlike(first, like)) {
            progress.strays.unlike = count(self.session, table, &unlike).await?;
        }
        Ok(())
    }
}

/// The mark of the last row for which `condition` holds.
pub async fn highest<S: Session>(
    session: &mut S,
    table: &Polled<S>,
    cursor: &Cursor,
    condition: &str,
) -> Result<Option<Mark>> {
    let terms = &cursor.terms[..cursor.named];
    let last = format!("{condition} {} LIMIT 1", order_by(terms, " DESC"));
    match table.find(session, terms, &last).await?.map(mark_of) {
        Some(mark) if mark.is_empty() => Err(Error::stop(format!(
            "{} holds a value that cannot be read",
            cursor.label
        ))
        .help("correct that row")),
        mark => Ok(mark),
    }
}

async fn count<S: Session>(session: &mut S, table: &Polled<S>, condition: &str) -> Result<u64> {
    let row = table
        .find(session, &[Term::integer("count(*)")], condition)
        .await?;
    let count = row.and_then(|row| mark_of(row).pop()?.integer()?.try_into().ok());
    count.ok_or_else(crate::database::senseless)
}
