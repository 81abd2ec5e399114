//! Compares the tables of a source with what a sink holds, and repairs the differences.
//!
//! Both sides are read by the sources' decoders, and `form` spells equal values alike. Nothing is
//! sorted: a row is a hash of its key and a hash of its values. Three steps narrow the search:
//!
//! 1. Between like servers, `ranges` has them sum up their rows.
//! 2. `sums` adds up the hashes of the rest in buckets, and a table whose totals agree is done.
//! 3. The rows of the other buckets go to a `spill` file, where `verdict` matches them by key.
//!
//! In the last step `recheck` tells a difference from a change that is on its way. `mend` takes the
//! last two steps inside a pipeline, which holds the tables still.

mod form;
mod mend;
mod pair;
mod ranges;
mod recheck;
mod report;
mod scan;
mod spill;
mod sums;
mod verdict;
mod witness;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use rowtide_model::read_back::cannot_read_back;
use rowtide_model::sink::{Request, Target};
use rowtide_model::source::{Demand, Log, News, Resume};
use rowtide_model::{Error, ErrorKind, Finding, Position, Result, TableFilter, TableName};
use rowtide_runtime::{Remote, Spec, Stored, recall};

pub use self::mend::Repairs;
use self::pair::Pairing;
pub use self::report::{Report, Sample, TableReport};
pub use self::scan::{Progress, Reading};
use self::scan::{Scanner, Side};

/// How often a table is looked at that is altered or out of reach just then.
const ATTEMPTS: u32 = 2;
const POLL: Duration = Duration::from_millis(50);
/// Longer than a pipeline's longest wait between two retries.
const LOOKS_BEFORE_GIVING_UP: u32 = 250;

#[derive(Clone, Default)]
pub struct Options {
    /// Which of the pipeline's tables to compare.
    pub tables: TableFilter,
    /// Whether some process runs the pipeline. Otherwise the sink is taken as it stands.
    pub running: bool,
    /// The most to read from the source.
    pub rows_per_second: Option<NonZeroU64>,
    pub progress: Arc<Progress>,
}

/// It changes no row, and does not take the pipeline over.
pub async fn verify(spec: &Spec, options: &Options) -> Result<Report> {
    refuse_incomparable(spec)?;
    let sink = spec.sink.location().await?;
    spec.source.keep_away_from(&sink).await?;
    let comparison = Comparison {
        spec,
        picked: &options.tables,
        remote: Remote::new(spec),
        scanner: Scanner::new(
            spec,
            &spec.transforms,
            options.rows_per_second,
            &options.progress,
        ),
        is_live: options.running && spec.demand().streams,
    };
    let (mut reports, mut vain) = (Reports::new(), 0);
    let compared = |reports: &Reports| reports.values().filter(|it| it.problem.is_none()).count();
    loop {
        let before = compared(&reports);
        let obstacles = comparison.attempt(&mut reports).await?;
        // A source may show only some of its tables at a time.
        vain += u32::from(compared(&reports) == before);
        if reports.is_empty() && obstacles.is_empty() {
            return Err(Error::stop("the source has no table to compare")
                .help("check its URL, and --tables"));
        }
        if compared(&reports) == reports.len() || vain == ATTEMPTS {
            return Ok(Report {
                pipeline: spec.name.clone(),
                running: options.running,
                tables: reports.into_values().collect(),
                obstacles: obstacles.into_iter().map(|it| it.problem).collect(),
            });
        }
        if comparison.is_live {
            comparison.catch_up().await?;
        }
    }
}

/// Needs no connection.
pub fn refuse_incomparable(spec: &Spec) -> Result<()> {
    if !spec.source.has_tables() {
        return Err(Error::usage("this source has no tables to compare")
            .help("give the database that its records come from"));
    }
    match spec.sink.capabilities().tables {
        true => Ok(()),
        false => Err(cannot_read_back()),
    }
}

type Reports = BTreeMap<TableName, TableReport>;

/// The source, as a try-out sees it.
struct Look {
    log: Arc<dyn Log>,
    start: Position,
    tables: BTreeSet<TableName>,
    /// What keeps other tables from being read.
    obstacles: Vec<Finding>,
}

struct Comparison<'a> {
    spec: &'a Spec,
    picked: &'a TableFilter,
    remote: Remote,
    scanner: Scanner,
    /// Whether changes are on their way to the sink.
    is_live: bool,
}

impl Comparison<'_> {
    /// Compares the tables that have no report yet, or one with a problem. Returns what keeps
    /// the source from naming others.
    async fn attempt(&self, reports: &mut Reports) -> Result<Vec<Finding>> {
        let Look {
            log,
            tables: names,
            obstacles,
            ..
        } = self.open(false).await?;
        let stored = self.remote.stored().await?;
        let followed = stored.iter().flat_map(|it| &it.tables);
        let known = Vec::from_iter(followed.map(|it| &it.name).chain(&names).cloned());
        let misspelt = Finding::of_misspelt(self.picked, &known);
        Finding::refuse_blockers(&misspelt).map_err(|it| it.with_kind(ErrorKind::Usage))?;
        reports.retain(|_, report| report.problem.is_none());
        let (mut asked, copied) = (Vec::new(), being_copied(stored.as_ref()));
        for name in names.into_iter().filter(|name| self.picked.matches(name)) {
            if reports.contains_key(&name) {
                continue;
            }
            if copied.contains(&name) {
                let error = Error::stop("it is being copied")
                    .help("`rowtide status` shows how far that is");
                reports.insert(name.clone(), TableReport::failed(&name, &error));
            } else {
                reports.insert(name.clone(), TableReport::failed(&name, &altered()));
                asked.push((name, None));
            }
        }
        if asked.is_empty() {
            return Ok(obstacles);
        }

        let snapshot = log.snapshot(&asked).await?;
        let plans = Vec::from_iter(snapshot.plans.into_iter().flatten());
        let target = |topic, shape| Target {
            topic,
            shape,
            replacing: false,
            accept_schema: false,
            stage: Default::default(),
            incomplete: false,
            first: None,
        };
        let pairing = Pairing::new(self.spec, &self.spec.transforms, plans, &target).await?;
        let mut found = BTreeMap::new();
        if let Some(sink) = &pairing.view {
            let views = [snapshot.view, sink.clone()];
            let left = ranges::narrow(&self.scanner, &views, &pairing.pairs).await?;
            let (suspects, marks) = sums::sift(&self.scanner, &views, left).await?;
            drop(views);
            found = self.recheck(&*log, sink, suspects, marks).await?;
        }
        for (name, error) in &pairing.refused {
            reports.insert(name.clone(), TableReport::failed(name, error));
        }
        for pair in &pairing.pairs {
            let report = match pair.trouble() {
                Some(error) => TableReport::failed(&pair.name, &error),
                None => TableReport {
                    rows: pair.tally(Side::Source).rows,
                    ..found
                        .remove(&pair.number)
                        .unwrap_or_else(|| TableReport::of(&pair.name))
                },
            };
            reports.insert(pair.name.clone(), report);
        }
        Ok(obstacles)
    }

    /// Opens the source as a try-out that knows what the pipeline knows, such as the earlier names
    /// that masks follow. With `streams`, its log begins now.
    async fn open(&self, streams: bool) -> Result<Look> {
        let own = self.spec.demand();
        let demand = Demand {
            tables: own.tables.clone().narrowed(self.picked),
            pipeline: format!("try_{:08x}", fastrand::u32(..)),
            temporary: true,
            streams,
            copies: !streams,
            consent: false,
            ..own
        };
        let checkpoint = self.remote.checkpoint().await?;
        let known = recall(&checkpoint)?;
        let position = known.position.filter(|_| !streams);
        let opened = self
            .spec
            .source
            .open(&demand, Resume { position, ..known })
            .await?;
        let survey = opened.log.survey().await?;
        let present = |(name, news)| matches!(news, News::Present { .. }).then_some(name);
        let tables = survey.news.into_iter().filter_map(present).collect();
        Ok(Look {
            log: opened.log,
            start: opened.anew.unwrap_or_default(),
            obstacles: survey.alerts,
            tables,
        })
    }

    /// Waits until the sink has all that the source has now. Returns the request's number.
    async fn catch_up(&self) -> Result<u64> {
        self.scanner.progress.begin("waiting for the pipeline", 0);
        let (request, mut missed) = (self.remote.request(&Request::CatchUp).await?, 0);
        while missed < LOOKS_BEFORE_GIVING_UP {
            tokio::time::sleep(POLL).await;
            let stored = self.remote.stored().await?;
            if stored.is_some_and(|it| it.last_request >= request && !it.is_catching_up) {
                return Ok(request);
            }
            let is_running = self.remote.hold().await?.is_some_and(|hold| hold.running);
            missed = if is_running { 0 } else { missed + 1 };
        }
        Err(Error::stop("the pipeline has stopped before it caught up").help("its log says why"))
    }
}

fn being_copied(stored: Option<&Stored>) -> HashSet<&TableName> {
    let tables = stored.into_iter().flat_map(|stored| &stored.tables);
    let copied = tables.filter(|table| table.copied.is_some());
    copied.map(|table| &table.name).collect()
}

fn altered() -> Error {
    Error::transient("it was altered or locked while it was read").help("try again")
}
