//! One lane's transactions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::sink::{Request, Writer};
use rowtide_model::{Arena, Entries, Error, Result, async_trait, lock};
use tokio::sync::OwnedMutexGuard;

use super::fold::{Folded, fold};
use super::frame::{self, Change};
use super::replay::replay;
use super::script::{Refusal, Script, Shortfall};
use super::{Bound, Care, history};
use crate::dialect::{Place, Session};
use crate::lease::{Setbacks, Tenure};
use crate::state::{Writes, entry_writes, taken_over};

/// Half the runtime's queue, so that the next stretch is read while this one is applied.
const STRETCH_BYTES: usize = 1 << 20;
/// How many stretches a table is spared the hopeful way after that has clashed.
const CAUTIOUS_STRETCHES: u8 = 16;

type Tables = BTreeMap<u32, Arc<Bound>>;

pub struct TableWriter {
    tenure: Arc<Tenure>,
    session: Box<dyn Session>,
    pending: Vec<Vec<u8>>,
    pending_bytes: usize,
    transaction: Option<Transaction>,
    cautious: HashMap<Place, u8>,
    /// How far each sequence has been moved.
    passed: HashMap<String, i64>,
}

struct Transaction {
    _turn: Option<OwnedMutexGuard<()>>,
    touched: Tables,
    /// What the next script must begin with.
    opening: Vec<&'static str>,
}

impl TableWriter {
    pub fn new(tenure: Arc<Tenure>, session: Box<dyn Session>) -> Self {
        let (cautious, passed) = Default::default();
        Self {
            tenure,
            session,
            pending: Vec::new(),
            pending_bytes: 0,
            transaction: None,
            cautious,
            passed,
        }
    }

    /// Applies what is pending, and with `last` also what goes before a commit.
    async fn flush(&mut self, last: Option<&Writes>) -> Result<()> {
        let mut transaction = match self.transaction.take() {
            Some(transaction) => transaction,
            None => {
                let opening = vec![self.tenure.dialect.traits().begin];
                Transaction {
                    _turn: self.tenure.turn().await,
                    touched: Tables::new(),
                    opening,
                }
            }
        };
        let batches = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let changes = Vec::from_iter(batches.iter().flat_map(|batch| frame::changes(batch)));
        let mut rest = &changes[..];
        loop {
            let (stretch, tables) = self.next_stretch(&mut rest);
            transaction.touched.extend(tables.clone());
            self.apply(
                &mut transaction,
                stretch,
                &tables,
                last.filter(|_| rest.is_empty()),
            )
            .await?;
            if rest.is_empty() {
                self.transaction = Some(transaction);
                return Ok(());
            }
        }
    }

    /// Takes changes for as long as all those of one table have the same cells for the same values.
    fn next_stretch<'c, 'a>(&self, rest: &mut &'c [Change<'a>]) -> (&'c [Change<'a>], Tables) {
        let bound = lock(&self.tenure.bound);
        let (mut tables, mut layouts, mut previous) = (Tables::new(), HashMap::new(), None);
        let fits = |change: &&Change<'_>| {
            let layout = (change.head.table, change.head.form);
            if previous.replace(layout) == Some(layout) {
                return true;
            }
            let table = &bound[&layout.0];
            let fits = *layouts.entry(&table.layout.place).or_insert(layout) == layout;
            if fits {
                tables.entry(layout.0).or_insert_with(|| table.clone());
            }
            fits
        };
        let stretch;
        (stretch, *rest) = rest.split_at(rest.iter().take_while(fits).count());
        (stretch, tables)
    }

    async fn apply(
        &mut self,
        transaction: &mut Transaction,
        changes: &[Change<'_>],
        tables: &Tables,
        last: Option<&Writes>,
    ) -> Result<()> {
        let tenure = self.tenure.clone();
        let mut care = HashMap::new();
        for table in tables.values() {
            if let Some(left @ 1..) = self.cautious.get_mut(&table.layout.place) {
                *left -= 1;
                care.insert(table.number, Care::Cautious);
            }
        }
        let moves = if last.is_some() {
            self.sequence_moves(&transaction.touched)
        } else {
            Vec::new()
        };
        transaction.opening.push("SAVEPOINT stretch");
        loop {
            let arena = Arena::new();
            let mut script = Script::default();
            transaction
                .opening
                .drain(..)
                .for_each(|sql| script.sql(sql));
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
            let (table, failure) = match script.run(&mut *self.session).await {
                Ok(outcome) if outcome.fenced => return Err(taken_over(&tenure.state.pipeline)),
                Ok(outcome) => {
                    transaction.opening.push("RELEASE SAVEPOINT stretch");
                    return self.ask_for_refills(&outcome.lost).await;
                }
                Err(Refusal {
                    table: Some(table),
                    failure,
                }) => (table, failure),
                Err(Refusal { failure, .. }) => {
                    return Err(failure.error.during("cannot store the position"));
                }
            };
            let (care, place) = (
                care.entry(table.number).or_insert(Care::Hopeful),
                &table.layout.place,
            );
            if !failure.clash || *care == Care::InOrder || table.layout.valid_to.is_some() {
                return Err(self.blame(&[table], failure.error));
            }
            let stretches;
            (*care, stretches) = match *care {
                Care::Hopeful => (Care::Cautious, CAUTIOUS_STRETCHES),
                _ => (Care::InOrder, 0),
            };
            tracing::debug!("changes to {place} clash, so they are applied again: {care:?}");
            self.cautious.insert(place.clone(), stretches);
            transaction.opening.push("ROLLBACK TO SAVEPOINT stretch");
        }
    }

    /// A sequence moves at once and is never rolled back, so it is ahead of whatever commits.
    fn sequence_moves(&mut self, tables: &Tables) -> Vec<String> {
        let mut moves = Vec::new();
        for (_, counter) in tables.values().flat_map(|table| &table.counters) {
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
                    .request(&mut *self.session, &request)
                    .await?
                    .is_none()
            {
                return Err(Error::look_again("another request came in between"));
            }
        }
        Ok(())
    }

    /// The source may have altered the table a moment ago, to let in just these rows.
    fn blame(&self, tables: &[&Bound], error: Error) -> Error {
        let places = Vec::from_iter(tables.iter().map(|table| table.layout.place.to_string()));
        let error = error.during(format_args!("cannot write to {}", places.join(", ")));
        if error.is_transient() {
            return error;
        }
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

/// Where foreign keys are checked, parents are written before their children and deleted after them.
fn write_script<'a>(
    changes: &[Change<'a>],
    tables: &'a Tables,
    care: &mut HashMap<u32, Care>,
    arena: &'a Arena,
    script: &mut Script<'a>,
) {
    let mut sorted;
    let by_table = match tables.len() {
        ..=1 => changes,
        _ => {
            sorted = changes.to_vec();
            sorted.sort_by_key(|change| change.head.table);
            &sorted
        }
    };
    let (mut tied, mut tied_in_order) = (Vec::<(&Bound, Folded)>::new(), false);
    for own in by_table.chunk_by(|left, right| left.head.table == right.head.table) {
        let table = &*tables[&own[0].head.table];
        if table.layout.valid_to.is_some() {
            history::append(table, own, arena, script);
            continue;
        }
        let care = care.entry(table.number).or_insert(Care::Hopeful);
        match (*care < Care::InOrder)
            .then(|| fold(table, own, *care, arena))
            .flatten()
        {
            Some(folded) if table.ties.is_some() => tied.push((table, folded)),
            Some(Folded {
                clear,
                deletes,
                writes,
            }) => [clear, deletes, writes]
                .into_iter()
                .for_each(|part| script.append(part)),
            None => {
                *care = Care::InOrder;
                match table.ties {
                    Some(_) => tied_in_order = true,
                    None => own.iter().for_each(|change| replay(table, change, script)),
                }
            }
        }
    }
    if tied_in_order {
        for change in changes {
            let table = &*tables[&change.head.table];
            if table.ties.is_some() && table.layout.valid_to.is_none() {
                care.insert(table.number, Care::InOrder);
                replay(table, change, script);
            }
        }
        return;
    }
    let mut ordered = parents_first(tied);
    ordered
        .iter_mut()
        .rev()
        .for_each(|folded| script.append(std::mem::take(&mut folded.clear)));
    ordered
        .iter_mut()
        .for_each(|folded| script.append(std::mem::take(&mut folded.writes)));
    ordered
        .into_iter()
        .rev()
        .for_each(|folded| script.append(folded.deletes));
}

/// A cycle is entered anywhere. If that clashes, the source's own order is taken.
fn parents_first<T>(mut tables: Vec<(&Bound, T)>) -> Vec<T> {
    let mut ordered = Vec::new();
    while !tables.is_empty() {
        let waits_for = |child: &Bound, parent: &Bound| {
            child.number != parent.number
                && child
                    .ties
                    .iter()
                    .any(|ties| ties.parents.contains(&parent.layout.place))
        };
        let is_free =
            |(child, _): &(&Bound, T)| !tables.iter().any(|(parent, _)| waits_for(child, parent));
        ordered.push(
            tables
                .remove(tables.iter().position(is_free).unwrap_or(0))
                .1,
        );
    }
    ordered
}

#[async_trait]
impl Writer for TableWriter {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        self.pending_bytes += batch.len();
        self.pending.push(batch);
        match self.pending_bytes {
            ..STRETCH_BYTES => Ok(()),
            _ => self.flush(None).await,
        }
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        self.flush(Some(&entry_writes(entries))).await?;
        let transaction = self
            .transaction
            .take()
            .expect("a flush leaves its transaction open");
        let tables = Vec::from_iter(transaction.touched.values().map(|table| &**table));
        // Deferred constraints are checked only now.
        if let Err(error) = self.session.execute("COMMIT").await {
            return Err(if tables.is_empty() {
                error
            } else {
                self.blame(&tables, error)
            });
        }
        if !tables.is_empty() {
            let Setbacks { suspects, shapes } = &*self.tenure.setbacks;
            lock(suspects).retain(|place| tables.iter().all(|table| table.layout.place != *place));
            lock(shapes).clear();
        }
        Ok(())
    }
}
