//! The monitors of a set of pipelines, as Prometheus's metrics.
//!
//! Each scrape builds its families anew, so a pipeline that is gone leaves no series behind.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Histogram, HistogramOpts, Opts, Registry, TextEncoder};
use rowtide_model::{Error, Op, lock};

use super::counts::Counts;
use super::{Monitor, Outline, Phase, Status};

const VALID: &str = "the metrics' names are valid and distinct";

/// Clones share their pipelines.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Vec<Weak<Monitor>>>>);

impl Metrics {
    pub(crate) fn monitor(
        &self,
        name: &str,
        outline: Outline,
        budget: Option<u64>,
    ) -> Arc<Monitor> {
        let monitor = Arc::new(Monitor::new(name, outline, budget));
        let mut monitors = lock(&self.0);
        monitors.retain(|monitor| monitor.strong_count() > 0);
        monitors.push(Arc::downgrade(&monitor));
        monitor
    }

    /// Reports a pipeline that failed before it could be started, for as long as the result is kept.
    #[must_use]
    pub fn report_failure(&self, pipeline: &str, error: &Error) -> Arc<dyn Send + Sync> {
        let monitor = self.monitor(pipeline, Outline::default(), None);
        monitor.fail(Phase::Failed, error);
        monitor
    }

    /// By name. Of two that share one, the later has taken the other's place.
    pub(super) fn monitors(&self) -> Vec<Arc<Monitor>> {
        let all = lock(&self.0);
        let live = all.iter().filter_map(Weak::upgrade);
        let by_name = BTreeMap::from_iter(live.map(|it| (it.name.clone(), it)));
        by_name.into_values().collect()
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        let mut scrape = Scrape::default();
        #[cfg(target_os = "linux")]
        scrape.add(prometheus::process_collector::ProcessCollector::for_self());
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        scrape.gauge("build_info", "Always 1.", &version, 1.0);
        for monitor in self.monitors() {
            let counts = lock(&monitor.state).counts.clone();
            scrape.status(&monitor.status());
            scrape.counts(&monitor.name, &counts);
            scrape.add(monitor.commits.clone());
        }
        let text = TextEncoder::new().encode_to_string(&scrape.registry.gather());
        text.expect("gathered families are not empty")
    }
}

pub(super) fn commit_histogram(pipeline: &str) -> Histogram {
    let help = "How long the sink takes to commit.";
    let options = HistogramOpts::new("rowtide_commit_duration_seconds", help)
        .const_label("pipeline", pipeline)
        .buckets(prometheus::exponential_buckets(0.001, 2.5, 11).expect(VALID));
    Histogram::with_opts(options).expect(VALID)
}

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
struct Scrape {
    registry: Registry,
    gauges: HashMap<&'static str, GaugeVec>,
    counters: HashMap<&'static str, CounterVec>,
}

impl Scrape {
    fn status(&mut self, status: &Status) {
        let pipeline = ("pipeline", &*status.name);
        for &phase in Phase::ALL {
            let (labels, is_in) = ([pipeline, ("phase", phase.as_str())], phase == status.phase);
            let help = "1 for the phase that the pipeline is in.";
            self.gauge("phase", help, &labels, is_in.into());
        }
        let parts: u64 = status.copies.iter().map(|it| it.parts).sum();
        let done: u64 = status.copies.iter().map(|it| it.parts_done).sum();
        let copied = if parts == 0 {
            1.0
        } else {
            done as f64 / parts as f64
        };
        let bytes = |bytes: Option<u64>| bytes.map(|it| it as f64);
        for (name, help, value) in [
            (
                "stuck",
                "1 if work waits and has not moved for a minute.",
                Some(status.stuck.into()),
            ),
            (
                "lag_seconds",
                "Age of the oldest change that is not durable yet, or the length of an outage.",
                Some(status.lag.as_secs_f64()),
            ),
            (
                "lag_bytes",
                "Log that the source has written past the pipeline's position.",
                bytes(status.margins.behind_bytes),
            ),
            (
                "source_held_bytes",
                "Log that the source keeps for the pipeline.",
                bytes(status.margins.held_bytes),
            ),
            (
                "position_room_bytes",
                "Log that the source may yet write before the position can be lost.",
                bytes(status.margins.room_bytes),
            ),
            (
                "position_room_seconds",
                "Time until the source may discard the pipeline's position.",
                status.room.map(|it| it.as_secs_f64()),
            ),
            (
                "obstacles",
                "Problems that keep tables from being captured until a person acts.",
                Some(status.alerts.len() as f64),
            ),
            (
                "copy_progress_ratio",
                "Share of the copies under way that is done; 1 with none.",
                Some(copied),
            ),
        ] {
            if let Some(value) = value {
                self.gauge(name, help, &[pipeline], value);
            }
        }
    }

    fn counts(&mut self, pipeline: &str, counts: &Counts) {
        let pipeline = ("pipeline", pipeline);
        let help = "Attempts that ended in an outage.";
        self.counter("retries_total", help, &[pipeline], counts.retries);
        let help = "Times that the pipeline gave up its log, at its budget.";
        self.counter("log_forfeits_total", help, &[pipeline], counts.forfeits);
        let help = "Bad records that errors.tolerance left out, with no dead letter.";
        self.counter("passed_over_total", help, &[pipeline], counts.passed_over);
        let help = "Bad records that went to the dead letter topic.";
        self.counter("dead_letters_total", help, &[pipeline], counts.dead_letters);

        for (table, counts) in &counts.tables {
            let table = ("table", &**table);
            let flows = Op::ALL.iter().zip(counts.flows);
            for (op, flow) in flows.filter(|(_, flow)| flow.records > 0) {
                let labels = [pipeline, table, ("op", op.as_str())];
                let help = "Rows and changes that are durable in the sink.";
                self.counter("changes_total", help, &labels, flow.records);
                let help = "Their size, as encoded for the sink.";
                self.counter("change_bytes_total", help, &labels, flow.bytes);
            }
            // A series that begins at 0 lets `increase` see the first one.
            let (labels, help) = ([pipeline, table], "Changes of a table's columns or key.");
            self.counter("schema_changes_total", help, &labels, counts.schema_changes);
            if counts.superseded > 0 {
                let help = "Updates left out because a later change replaces them.";
                self.counter("superseded_changes_total", help, &labels, counts.superseded);
            }
        }
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: &Labels, value: f64) {
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        let new = || register(&self.registry, GaugeVec::new(options(name, help), &names));
        let family = self.gauges.entry(name).or_insert_with(new);
        family.with_label_values(&values).set(value);
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: &Labels, value: u64) {
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        let new = || register(&self.registry, CounterVec::new(options(name, help), &names));
        let family = self.counters.entry(name).or_insert_with(new);
        family.with_label_values(&values).inc_by(value as f64);
    }

    fn add(&self, collector: impl Collector + 'static) {
        self.registry.register(Box::new(collector)).expect(VALID);
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("rowtide")
}

fn register<C: Collector + Clone + 'static>(into: &Registry, family: prometheus::Result<C>) -> C {
    let family = family.expect(VALID);
    into.register(Box::new(family.clone())).expect(VALID);
    family
}
