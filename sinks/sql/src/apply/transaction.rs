//! One lane's transactions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::sink::{Lane, Request};
use rowtide_model::{Arena, Error, ErrorKind, Result, lock};
use tokio::sync::OwnedMutexGuard;

use super::frame::{Change, Kind};
use super::order::write_script;
use super::script::{Refusal, Script, Shortfall, batch};
use super::{Bound, Care, Tables};
use crate::dialect::{Action, Batch, Failure, Pair, Place, Session};
use crate::lease::{Setbacks, Tenure};
use crate::state::Writes;

/// How many stretches a table is spared the hopeful way after that has clashed.
const CAUTIOUS_STRETCHES: u8 = 16;

pub struct Transactions {
    pub tenure: Arc<Tenure>,
    lane: Lane,
    session: Box<dyn Session>,
    /// Set while a transaction is open.
    turn: Option<Option<OwnedMutexGuard<()>>>,
    /// What the next step must be preceded by.
    opening: Vec<&'static str>,
    touched: Tables,
    /// The tables that have taken changes of the stream.
    proven: HashSet<u32>,
    /// The table whose rows the session has taken and not yet answered for.
    pouring: Option<Arc<Bound>>,
    cautious: HashMap<Place, u8>,
    /// How far each sequence has been moved.
    passed: HashMap<String, i64>,
}

impl Transactions {
    pub fn new(tenure: Arc<Tenure>, lane: Lane, session: Box<dyn Session>) -> Self {
        let (opening, touched, proven, cautious, passed) = Default::default();
        Self {
            tenure,
            lane,
            session,
            turn: None,
            opening,
            touched,
            proven,
            pouring: None,
            cautious,
            passed,
        }
    }

    async fn open(&mut self, tables: &Tables) {
        if self.turn.is_none() {
            self.turn = Some(self.tenure.turn().await);
            self.opening = vec![self.tenure.dialect.traits().begin];
        }
        self.touched.extend(tables.clone());
    }

    async fn open_now(&mut self, tables: &Tables) -> Result<()> {
        self.end_pouring().await?;
        self.open(tables).await;
        for sql in std::mem::take(&mut self.opening) {
            self.session.execute(sql).await?;
        }
        Ok(())
    }

    /// Runs a query on `table`, which sees all that was applied.
    pub async fn search(&mut self, table: &Bound, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.open_now(&Tables::new()).await?;
        let rows = self.session.search(sql).await;
        rows.map_err(|error| self.blame(&[table], error))
    }

    /// Rolls the open transaction back, and leaves the requests for the next attempt.
    pub async fn give_up_for(&mut self, requests: &[Request]) -> Result<()> {
        self.open_now(&Tables::new()).await?;
        self.session.execute("ROLLBACK").await?;
        for request in requests {
            let (state, session) = (&self.tenure.state, &mut *self.session);
            state.request(session, request).await?;
        }
        Ok(())
    }

    /// Inserts rows, all with the same columns, into a table that has no index for them to clash on.
    pub async fn pour(&mut self, table: &Arc<Bound>, changes: &[Change<'_>]) -> Result<()> {
        if self
            .pouring
            .as_ref()
            .is_none_or(|open| open.number != table.number)
        {
            self.open_now(&Tables::from([(table.number, table.clone())]))
                .await?;
            self.pouring = Some(table.clone());
        }
        let rows = Vec::from_iter(changes.iter().map(|change| Pair {
            find: change.new,
            set: change.new,
        }));
        let first = batch(table, changes[0].head.form, Action::Insert, rows[0]);
        let poured = self.session.pour(Batch { rows, ..first }).await;
        poured.map_err(|error| self.blame(&[table], error))
    }

    async fn end_pouring(&mut self) -> Result<()> {
        let Some(table) = self.pouring.take() else {
            return Ok(());
        };
        let ended = self.session.end_pouring().await;
        ended.map_err(|error| self.blame(&[&table], error))
    }

    /// Comes after the `apply` that was given the last writes.
    pub async fn commit(&mut self) -> Result<()> {
        let touched = std::mem::take(&mut self.touched);
        // Deferred constraints are checked only now.
        if let Err(error) = self.session.execute("COMMIT").await {
            let tables = Vec::from_iter(touched.values().map(|table| &**table));
            return Err(if tables.is_empty() {
                error
            } else {
                self.blame(&tables, error)
            });
        }
        self.turn = None;
        // A copy that starts over gets through its good rows again, which proves nothing.
        for number in self.proven.drain() {
            let Setbacks {
                suspects,
                tried,
                rejects,
                ..
            } = &*self.tenure.setbacks;
            lock(suspects).remove(&touched[&number].layout.place);
            lock(tried).clear();
            lock(rejects).clear();
        }
        Ok(())
    }

    /// With `last`, also does what goes before a commit.
    pub async fn apply(
        &mut self,
        changes: &[Change<'_>],
        tables: &Tables,
        last: Option<&Writes>,
    ) -> Result<()> {
        self.end_pouring().await?;
        self.open(tables).await;
        if self.lane == Lane::Stream {
            let runs = changes.chunk_by(|left, right| {
                (left.head.table, left.head.kind) == (right.head.table, right.head.kind)
            });
            let heads = runs
                .map(|run| run[0].head)
                .filter(|head| head.kind != Kind::Truncate);
            self.proven.extend(heads.map(|head| head.table));
        }
        let tenure = self.tenure.clone();
        let mut care = HashMap::new();
        for table in tables.values() {
            if let Some(left @ 1..) = self.cautious.get_mut(&table.layout.place) {
                *left -= 1;
                care.insert(table.number, Care::Cautious);
            }
        }
        let moves = if last.is_some() {
            self.sequence_moves()
        } else {
            Vec::new()
        };
        self.opening.push("SAVEPOINT stretch");
        loop {
            let arena = Arena::new();
            let mut script = Script::default();
            self.opening.drain(..).for_each(|sql| script.sql(sql));
            write_script(changes, tables, &mut care, &arena, &mut script);
            if let Some(writes) = last {
                moves.iter().for_each(|sql| script.sql(sql));
                script.push(
                    tenure
                        .state
                        .pass_ownership(&tenure.token, &tenure.token, &arena)?,
                    Shortfall::Fenced,
                );
                for step in tenure.state.write(writes, &arena)? {
                    script.push(step, Shortfall::Harmless);
                }
            }
            let (table, failure, row) = match script.run(&mut *self.session).await {
                Ok(outcome) if outcome.fenced => {
                    return Err(Error::taken_over(&tenure.state.pipeline));
                }
                Ok(outcome) => {
                    self.opening.push("RELEASE SAVEPOINT stretch");
                    return self.ask_for_refills(&outcome.lost).await;
                }
                Err(Refusal {
                    table: Some(table),
                    failure,
                    row,
                }) => (table, failure, row),
                Err(Refusal { failure, .. }) => {
                    return Err(failure.error.during("cannot store the position"));
                }
            };
            let (care, place) = (
                care.entry(table.number).or_insert(Care::Hopeful),
                &table.layout.place,
            );
            let is_record = table.takes_records
                && (failure.clash || failure.error.kind() == ErrorKind::BadRecord);
            let is_last_try = *care == Care::InOrder || table.layout.valid_to.is_some();
            let is_it = |change: &&Change<'_>| {
                row.is_some_and(|row| {
                    [change.new, change.old]
                        .iter()
                        .any(|own| std::ptr::eq(own.0, row.0))
                })
            };
            if is_record
                && is_last_try
                && let Some(change) = changes.iter().find(is_it)
            {
                return Err(self.reject(table, change.head.serial, failure));
            }
            if is_last_try || !(failure.clash || is_record) {
                return Err(self.blame(&[table], failure.error));
            }
            let stretches;
            (*care, stretches) = match *care {
                Care::Hopeful if failure.clash => (Care::Cautious, CAUTIOUS_STRETCHES),
                _ => (Care::InOrder, 0),
            };
            tracing::debug!("changes to {place} clash, so they are applied again: {care:?}");
            self.cautious.insert(place.clone(), stretches);
            self.opening.push("ROLLBACK TO SAVEPOINT stretch");
        }
    }

    /// A sequence moves at once and is never rolled back, so it is ahead of whatever commits.
    fn sequence_moves(&mut self) -> Vec<String> {
        let mut moves = Vec::new();
        for (_, counter) in self.touched.values().flat_map(|table| &table.counters) {
            let highest = counter.highest.load(Relaxed);
            if highest
                > self
                    .passed
                    .get(&counter.sequence)
                    .copied()
                    .unwrap_or(i64::MIN)
            {
                self.passed.insert(counter.sequence.clone(), highest);
                moves.extend(self.tenure.dialect.pass(&counter.sequence, highest));
            }
        }
        moves
    }

    /// The request commits with the update that could not be made.
    async fn ask_for_refills(&mut self, tables: &[&Bound]) -> Result<()> {
        for table in tables {
            let Some(refillable) = &table.refillable else {
                return Err(Error::stop(format!(
                    "{} lacks a row whose update leaves out unchanged values",
                    table.layout.place
                ))
                .help("have the row copied first; with REPLICA IDENTITY FULL at the source, every update is whole"));
            };
            let request = Request::Refill {
                table: table.source.clone(),
            };
            if refillable.swap(false, Relaxed)
                && self
                    .tenure
                    .state
                    .try_request(&mut *self.session, &request)
                    .await?
                    .is_none()
            {
                return Err(Error::look_again("another request came in between"));
            }
        }
        Ok(())
    }

    /// Has the next attempt's encoder refuse the row.
    fn reject(&self, table: &Bound, serial: u64, failure: Failure) -> Error {
        let (
            Setbacks {
                unsorted, rejects, ..
            },
            place,
        ) = (&*self.tenure.setbacks, &table.layout.place);
        // A clash may be of our own making, as long as we sort.
        if lock(unsorted).insert(place.clone()) && failure.clash {
            return Error::look_again(format!("changes to {place} clash"));
        }
        let error = failure
            .error
            .during(format_args!("{place} refuses it"))
            .help("alter the table or its types, so that it takes the row")
            .with_kind(ErrorKind::BadRecord);
        let mut rejects = lock(rejects);
        match rejects.insert(serial, error.clone()) {
            None => Error::look_again(format!("{} rows are refused", rejects.len())),
            Some(_) => error,
        }
    }

    /// The source may have altered the table a moment ago, to let in just these rows.
    fn blame(&self, tables: &[&Bound], error: Error) -> Error {
        let places = Vec::from_iter(tables.iter().map(|table| table.layout.place.to_string()));
        let error = error.during(format_args!("cannot write to {}", places.join(", ")));
        if error.is_transient() {
            return error;
        }
        lock(&self.tenure.setbacks.unsorted)
            .extend(tables.iter().map(|table| table.layout.place.clone()));
        let mut suspects = lock(&self.tenure.setbacks.suspects);
        let known = suspects.len();
        suspects.extend(tables.iter().map(|table| table.layout.place.clone()));
        match error.remedy() {
            _ if suspects.len() > known => Error::look_again(error.message()),
            Some(_) => error,
            None => error
                .help("nothing was lost: remove what is in the way in the target, and start again"),
        }
    }
}
