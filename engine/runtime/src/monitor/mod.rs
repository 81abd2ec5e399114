//! What one pipeline is doing, for people and for Prometheus. Connectors count nothing themselves.

mod counts;
mod metrics;
mod page;
mod routes;
mod status;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::Histogram;
use rowtide_model::source::{Layout, Margins, News, SetAside, Survey};
use rowtide_model::{Error, Op, TableName, lock, now_ms};

pub(crate) use self::counts::Tally;
use self::counts::{Counts, Schemas};
pub use self::metrics::Metrics;
pub use self::status::{CopyStatus, End, Outline, Phase, Status};

/// A pipeline with work waiting and no commit for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Monitor {
    name: String,
    outline: Outline,
    /// The most log that the pipeline may hold while it is down.
    budget_bytes: Option<u64>,
    commits: Histogram,
    state: Mutex<State>,
}

struct State {
    status: Status,
    counts: Counts,
    schemas: Schemas,
    /// By the order in which they began.
    copies: BTreeMap<TableName, (usize, CopyStatus)>,
    /// When the copies took their snapshot, from which the source must keep its log.
    snapshot_at: Instant,
    /// For each commit that is under way, when the source committed its first change.
    waiting: VecDeque<i64>,
    last_progress: Instant,
    /// Since when it does not read the source.
    idle_since: Option<Instant>,
    measured_at: Instant,
    /// Why a writer is retrying by itself.
    trouble: Option<Error>,
    /// With its time. It outlasts the recovery.
    last_error: Option<(Error, i64)>,
    superseded: HashSet<TableName>,
}

impl State {
    fn lag(&self) -> Duration {
        let waited = |oldest: &i64| u64::try_from(now_ms() - oldest).unwrap_or(0);
        let waited = Duration::from_millis(self.waiting.front().map_or(0, waited));
        waited.max(self.idle_since.map_or(Duration::ZERO, |it| it.elapsed()))
    }

    fn is_copying(&self) -> bool {
        self.status.phase == Phase::Copying && !self.copies.is_empty()
    }

    fn has_work(&self) -> bool {
        match self.status.phase {
            Phase::Starting => true,
            // An index takes as long as it takes.
            Phase::Indexing => false,
            Phase::Streaming | Phase::Copying if self.idle_since.is_some() => true,
            _ => self.is_copying() || !self.waiting.is_empty(),
        }
    }
}

impl Monitor {
    fn new(name: &str, outline: Outline, budget_bytes: Option<u64>) -> Self {
        let now = Instant::now();
        let state = State {
            status: Status {
                name: name.to_owned(),
                ..Status::default()
            },
            counts: Counts::default(),
            schemas: Schemas::default(),
            copies: BTreeMap::new(),
            snapshot_at: now,
            waiting: VecDeque::new(),
            last_progress: now,
            idle_since: Some(now),
            measured_at: now,
            trouble: None,
            last_error: None,
            superseded: HashSet::new(),
        };
        Self {
            name: name.to_owned(),
            outline,
            budget_bytes,
            commits: metrics::commit_histogram(name),
            state: Mutex::new(state),
        }
    }

    pub fn status(&self) -> Status {
        let state = lock(&self.state);
        let mut copies: Vec<_> = state.copies.values().collect();
        copies.sort_by_key(|(order, _)| *order);
        let trouble = state.trouble.clone();
        let (phase, error) = match trouble.filter(|_| state.status.phase.is_at_work()) {
            Some(trouble) => (Phase::Retrying, Some(trouble)),
            None => (state.status.phase, state.status.error.clone()),
        };
        let (lag, mut margins) = (state.lag(), state.status.margins);
        let age = match state.is_copying() {
            true => lag.max(state.snapshot_at.elapsed()),
            false => lag,
        };
        let in_budget = (self.budget_bytes.zip(margins.held_bytes))
            .map(|(budget, held)| budget.saturating_sub(held));
        margins.room_bytes = in_budget.into_iter().chain(margins.room_bytes).min();
        Status {
            phase,
            error,
            stuck: state.has_work() && state.last_progress.elapsed() > STUCK_AFTER,
            lag,
            margins,
            room: margins.retention.map(|it| it.saturating_sub(age)),
            copies: copies.into_iter().map(|(_, copy)| copy.clone()).collect(),
            ..state.status.clone()
        }
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = lock(&self.state);
        let earlier = std::mem::replace(&mut state.status.phase, phase);
        state.status.error = None;
        state.status.started |= phase.is_at_work();
        // What was waiting in a failed attempt is read again.
        if !earlier.is_at_work() || matches!(phase, Phase::Paused | Phase::Stopped) {
            state.waiting.clear();
            state.trouble = None;
        }
        let since = state.idle_since.unwrap_or_else(Instant::now);
        state.idle_since = (phase == Phase::Paused).then_some(since);
        if earlier != phase && phase != Phase::Stopped {
            tracing::info!("{}", phase.as_str());
        }
    }

    /// An attempt has had a good start.
    pub fn resumed(&self) {
        lock(&self.state).idle_since = None;
    }

    pub fn fail(&self, phase: Phase, error: &Error) {
        let mut state = lock(&self.state);
        (state.status.phase, state.status.error) = (phase, Some(error.clone()));
        state.last_error = Some((error.clone(), now_ms()));
        state.idle_since.get_or_insert_with(Instant::now);
        state.counts.retries += u64::from(phase == Phase::Retrying);
    }

    pub fn troubled(&self, trouble: Option<Error>) {
        let state = &mut lock(&self.state);
        if let Some(error) = &trouble {
            state.counts.retries += u64::from(state.trouble.is_none());
            state.last_error = Some((error.clone(), now_ms()));
        }
        state.trouble = trouble;
    }

    pub fn surveyed(&self, survey: &Survey) {
        let state = &mut *lock(&self.state);
        let known: HashSet<_> = state.status.alerts.iter().collect();
        for alert in survey.alerts.iter().filter(|it| !known.contains(it)) {
            tracing::warn!("{alert}");
        }
        state.status.alerts.clone_from(&survey.alerts);
        for (name, news) in &survey.news {
            match news {
                News::Present { envelope, .. } => {
                    if state.schemas.has_changed(envelope.table()) {
                        state.counts.of(name.to_string()).schema_changes += 1;
                    }
                }
                _ => state.schemas.forget(name),
            }
        }
    }

    pub fn measured(&self, margins: Margins) {
        let mut state = lock(&self.state);
        (state.status.margins, state.measured_at) = (margins, Instant::now());
    }

    pub fn forfeited(&self) {
        self.measured(Margins::default());
        lock(&self.state).counts.forfeits += 1;
    }

    pub fn unmeasured_for(&self) -> Duration {
        lock(&self.state).measured_at.elapsed()
    }

    pub fn lag_began(&self, committed_ms: i64) {
        let mut state = lock(&self.state);
        if state.waiting.is_empty() {
            state.last_progress = Instant::now();
        }
        state.waiting.push_back(committed_ms);
    }

    pub fn lag_ended(&self) {
        lock(&self.state).waiting.pop_front();
    }

    /// Counts the time that `work` takes as lag, since no change is read meanwhile.
    pub async fn lag_during<T>(&self, work: impl Future<Output = T>) -> T {
        self.lag_began(now_ms());
        let outcome = work.await;
        self.lag_ended();
        outcome
    }

    /// What was waiting is read again, once the next attempt has started.
    pub fn rewind(&self) {
        let mut state = lock(&self.state);
        state.waiting.clear();
        if state.idle_since.is_none() {
            (state.idle_since, state.last_progress) = (Some(Instant::now()), Instant::now());
        }
    }

    pub fn wrote(&self) {
        lock(&self.state).last_progress = Instant::now();
    }

    pub fn committed(&self, took: Duration) {
        self.wrote();
        self.commits.observe(took.as_secs_f64());
    }

    pub fn delivered(&self, tally: &Tally) {
        let state = &mut *lock(&self.state);
        for (label, flows) in tally.labelled() {
            let totals = &mut state.counts.of(label).flows;
            for ((&op, flow), total) in Op::ALL.iter().zip(flows).zip(totals) {
                total.records += flow.records;
                total.bytes += flow.bytes;
                match op {
                    Op::Read => state.status.copied_rows += flow.records,
                    _ => state.status.changes += flow.records,
                }
            }
        }
        for (table, flows) in tally.tables() {
            if let Some((_, copy)) = state.copies.get_mut(table) {
                copy.rows += flows[Op::Read as usize].records;
            }
        }
    }

    pub fn superseded(&self, table: &TableName) {
        let mut state = lock(&self.state);
        if state.superseded.insert(table.clone()) {
            tracing::warn!(
                "an update of {table} was left out: a large value that it did not log is gone, and a later change replaces it"
            );
        }
        state.counts.of(table.to_string()).superseded += 1;
    }

    /// Returns how many there have been of its kind.
    pub fn set_aside(&self, how: SetAside) -> u64 {
        let counts = &mut lock(&self.state).counts;
        let count = match how {
            SetAside::PassedOver => &mut counts.passed_over,
            SetAside::DeadLetter => &mut counts.dead_letters,
        };
        *count += 1;
        *count
    }

    pub fn copy_began(&self, table: &TableName, layout: &Layout, parts_done: u64) {
        let mut state = lock(&self.state);
        (state.last_progress, state.snapshot_at) = (Instant::now(), Instant::now());
        let copies = &mut state.copies;
        let (order, rows) = copies
            .get(table)
            .map_or((copies.len(), 0), |(order, copy)| {
                (*order, if parts_done > 0 { copy.rows } else { 0 })
            });
        let copy = CopyStatus {
            table: table.clone(),
            rows,
            estimated_rows: layout.estimated_rows,
            parts_done,
            parts: layout.parts,
        };
        copies.insert(table.clone(), (order, copy));
    }

    pub fn part_copied(&self, table: &TableName) {
        if let Some((_, copy)) = lock(&self.state).copies.get_mut(table) {
            copy.parts_done += 1;
            if copy.parts_done == copy.parts {
                let plural = if copy.rows == 1 { "" } else { "s" };
                tracing::info!("copied {table}: {} row{plural}", copy.rows);
            }
        }
    }

    pub fn copy_ended(&self, table: &TableName) {
        lock(&self.state).copies.remove(table);
    }
}

#[cfg(test)]
mod tests;
