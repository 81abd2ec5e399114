//! Looks at the rows of the buckets that differ, and tells a difference from a change on its way.
//!
//! Beside a running pipeline, a round opens the source's log, reads the source, waits until the
//! pipeline has passed that moment, reads the sink, and then the log. So the sink is at least as new
//! as what was read of the source, and a right row is either that or a version from the log.
//!
//! Merely reading twice would not do: a row that goes back and forth can be found different each time.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use rowtide_model::source::{Log, Plan, View};
use rowtide_model::{Error, Record, Result, Value, lock};
use rowtide_schemas::json;
use rustc_hash::FxHashMap;

use crate::pair::{Pair, Row, fields};
use crate::report::{Sample, TableReport};
use crate::scan::{Job, Side, Visit, Visitor};
use crate::spill::{Note, Spill, notes};
use crate::sums::Marks;
use crate::verdict::{Case, Verdict, wrong_in_every_version};
use crate::{Comparison, altered, being_copied, witness};

/// After so many, a row that is still changing is left to the pipeline, which keeps rewriting it.
const ROUNDS: u32 = 3;
const LONGEST_KEY: usize = 200;

/// A note's load is two bytes for each column, and then the key as people write it.
struct Notes {
    marks: Marks,
    spill: Mutex<Spill>,
}

impl Visitor for Notes {
    fn visit(&self, pair: &Pair, side: Side, row: &Row<'_>, _: &Record<'_>) -> Result<()> {
        if !self.marks.contains(row.key) {
            return Ok(());
        }
        let mut load = Vec::from_iter(row.cells().flatten());
        let longest = load.len() + LONGEST_KEY;
        match &pair.stored.documents {
            _ if pair.key.is_empty() => {}
            Some(documents) => load.extend(format!("_id={}", documents.show(row.id)).bytes()),
            None => {
                for (count, &at) in pair.key.iter().enumerate() {
                    load.extend_from_slice(if count > 0 { b", " } else { b"" });
                    load.extend_from_slice(fields(&pair.target.shape)[at].name.as_bytes());
                    load.push(b'=');
                    if json::write_any(&row.values[at], &mut load).is_err() {
                        json::write_any(&Value::Null, &mut load)?;
                    }
                }
            }
        }
        load.truncate(longest);
        lock(&self.spill).push(Note {
            table: pair.number,
            seen: side.into(),
            key: row.key,
            hash: row.hash,
            load: &load,
        })
    }
}

/// What a round has found.
#[derive(Default)]
struct Findings {
    reports: BTreeMap<u32, TableReport>,
    keys: Marks,
    /// Of the differences.
    fingerprints: Marks,
}

impl Comparison<'_> {
    /// Reports on `pairs`, by their numbers.
    pub(crate) async fn recheck(
        &self,
        source: &dyn Log,
        sink: &Arc<dyn View>,
        mut pairs: Vec<Arc<Pair>>,
        mut marks: Marks,
    ) -> Result<BTreeMap<u32, TableReport>> {
        let (mut reports, mut earlier) = (BTreeMap::new(), Marks::default());
        for _ in 0..ROUNDS {
            if pairs.is_empty() {
                break;
            }
            let spill = Mutex::new(Spill::new(marks.rows_of(&pairs)));
            let notes = Arc::new(Visit(Notes { marks, spill }));
            let upset = match self.is_live {
                true => self.read_live(source, sink, &pairs, &notes).await,
                false => self
                    .read(source, sink, &pairs, &notes)
                    .await
                    .map(|()| HashSet::new()),
            };
            let upset = match upset {
                Err(error) if error.is_transient() => {
                    pairs.iter().for_each(|pair| pair.give_up(error.clone()));
                    break;
                }
                upset => upset?,
            };
            pairs.retain(|pair| pair.trouble().is_none());
            let found = self.judge(&pairs, &notes.0.spill, &upset, &earlier).await?;
            pairs.retain(|pair| found.reports[&pair.number].changing > 0);
            reports.extend(found.reports);
            (marks, earlier) = (found.keys, found.fingerprints);
        }
        Ok(reports)
    }

    async fn read(
        &self,
        source: &dyn Log,
        sink: &Arc<dyn View>,
        pairs: &[Arc<Pair>],
        notes: &Arc<Visit<Notes>>,
    ) -> Result<()> {
        self.read_source(source, pairs, notes).await?;
        (self.scanner)
            .scan(Side::Sink, sink, Job::all(pairs, Side::Sink), notes.clone())
            .await
    }

    async fn read_source(
        &self,
        source: &dyn Log,
        pairs: &[Arc<Pair>],
        notes: &Arc<Visit<Notes>>,
    ) -> Result<()> {
        self.scanner.begin("looking at the differences", pairs);
        let asked = Vec::from_iter(pairs.iter().map(|pair| (pair.name.clone(), None)));
        let snapshot = source.snapshot(&asked).await?;
        let job = |(pair, plan): (&Arc<Pair>, Option<Plan>)| {
            if plan.is_none() {
                pair.give_up(altered());
            }
            Some(Job {
                plan: plan?,
                pair: pair.clone(),
            })
        };
        let jobs = pairs.iter().zip(snapshot.plans).filter_map(job).collect();
        self.scanner
            .scan(Side::Source, &snapshot.view, jobs, notes.clone())
            .await
    }

    /// Returns the tables in which rows have changed that the log does not name.
    async fn read_live(
        &self,
        source: &dyn Log,
        sink: &Arc<dyn View>,
        pairs: &[Arc<Pair>],
        notes: &Arc<Visit<Notes>>,
    ) -> Result<HashSet<u32>> {
        let opened = self.open(true).await?;
        for pair in pairs.iter().filter(|it| !opened.tables.contains(&it.name)) {
            let why = opened
                .obstacles
                .iter()
                .find(|it| it.problem.contains(&*pair.name.table));
            let error = Error::transient("its changes cannot be followed");
            pair.give_up(why.map_or(error.clone(), |it| {
                error.because(&it.problem).help(&it.remedy)
            }));
        }
        let reading = async {
            self.read_source(source, pairs, notes).await?;
            let request = self.catch_up().await?;
            self.scanner.begin("looking at the differences", pairs);
            (self.scanner)
                .scan(Side::Sink, sink, Job::all(pairs, Side::Sink), notes.clone())
                .await?;
            let stored = self.remote.stored().await?;
            let copied = being_copied(stored.as_ref());
            for pair in pairs.iter().filter(|it| copied.contains(&it.name)) {
                pair.give_up(Error::transient("a copy of it has begun meanwhile"));
            }
            let log = (&*opened.log, opened.start);
            let mut upset =
                witness::hear(log, &self.scanner, pairs, (&notes.0.marks, &notes.0.spill)).await?;
            // That may have been a request for a copy, which is over by now.
            let was_asked = stored.is_some_and(|stored| stored.last_request > request);
            let cascades = |pair: &Pair| !pair.plan.envelope.table().cascades.is_empty();
            upset.extend(
                pairs
                    .iter()
                    .filter(|it| was_asked || cascades(it))
                    .map(|it| it.number),
            );
            Ok(upset)
        };
        let upset = reading.await;
        opened.log.close().await.and(upset)
    }

    /// In a table that is `upset`, a difference counts only if it is among the `earlier` ones.
    async fn judge(
        &self,
        pairs: &[Arc<Pair>],
        spill: &Mutex<Spill>,
        upset: &HashSet<u32>,
        earlier: &Marks,
    ) -> Result<Findings> {
        let spill = std::mem::replace(&mut *lock(spill), Spill::new(0));
        let pairs = FxHashMap::from_iter(pairs.iter().map(|pair| (pair.number, &**pair)));
        let mut found = Findings::default();
        found.reports.extend(
            pairs
                .values()
                .map(|it| (it.number, TableReport::of(&it.name))),
        );
        self.scanner.progress.begin("matching rows", 0);
        for pile in 0..spill.piles() {
            // With the load of the first note, until the second comes.
            let mut differences = FxHashMap::<u64, (Verdict, Option<Vec<u8>>)>::default();
            let cases = Case::of_pile(&spill, pile)?;
            let width_if_changing = |note: &Note<'_>| {
                let pair = pairs
                    .get(&note.table)
                    .filter(|_| !upset.contains(&note.table))?;
                (cases[&note.key].verdict(pair) == Verdict::Changing)
                    .then(|| fields(&pair.target.shape).len())
            };
            // Only a log of transactions has every version.
            let wrong = match self.is_live && self.spec.source.transaction_id().is_some() {
                true => wrong_in_every_version(&spill, pile, width_if_changing)?,
                false => Vec::new(),
            };
            for (key, case) in cases {
                let (Some(pair), Some(report)) =
                    (pairs.get(&case.table), found.reports.get_mut(&case.table))
                else {
                    continue;
                };
                let mut verdict = match wrong.binary_search(&key) {
                    Ok(_) => Verdict::Different,
                    Err(_) => case.verdict(pair),
                };
                if verdict == Verdict::Equal {
                    continue;
                }
                found.keys.insert(key);
                found.fingerprints.insert(case.fingerprint(key));
                if upset.contains(&case.table) && !earlier.contains(case.fingerprint(key)) {
                    verdict = Verdict::Changing;
                }
                report.count(verdict);
                if verdict != Verdict::Changing && !pair.key.is_empty() {
                    differences.insert(key, (verdict, None));
                }
            }
            for chunk in spill.chunks(pile) {
                for note in notes(&chunk?) {
                    let first = match differences.remove(&note.key) {
                        None => continue,
                        Some((Verdict::Different, None)) => {
                            differences
                                .insert(note.key, (Verdict::Different, Some(note.load.to_vec())));
                            continue;
                        }
                        Some(first) => first,
                    };
                    let report = found.reports.get_mut(&note.table);
                    report
                        .into_iter()
                        .for_each(|it| describe(pairs[&note.table], &first, note.load, it));
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(found)
    }
}

fn describe(
    pair: &Pair,
    (verdict, other): &(Verdict, Option<Vec<u8>>),
    load: &[u8],
    report: &mut TableReport,
) {
    let fields = fields(&pair.target.shape);
    let (cells, key) = load.split_at(2 * fields.len());
    let cells = cells
        .chunks(2)
        .zip(other.as_deref().unwrap_or_default().chunks(2));
    let columns = fields
        .iter()
        .zip(cells)
        .filter(|(_, (ours, theirs))| ours != theirs);
    report.sample(
        *verdict,
        Sample {
            key: String::from_utf8_lossy(key).into_owned(),
            columns: columns.map(|(field, _)| field.name.clone()).collect(),
        },
    );
}
