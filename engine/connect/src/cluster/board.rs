//! A topic of our own, for what Connect's formats have no place for: the plan, and what each worker
//! reports of its tasks.
//!
//! The last plan in the topic counts, whoever wrote it. One from a worker that was frozen meanwhile
//! moves tasks in vain, and is put right at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowtide_client_kafka::{Cluster, Compacted, Item, Latest, Patience, Put};
use rowtide_model::{Error, FORMAT, Result, Stamped, lock};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::configs::{Revision, parse, put};
use super::plan::Plan;
use crate::task::{State, TaskId};

const PLAN: &str = "plan";
const REPORT: &str = "task.";

/// A worker has a report up for as long as it has the task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub worker: String,
    pub revision: Revision,
    pub connector: State,
    pub task: State,
    pub pipeline: Option<Json>,
}

impl Report {
    /// It must fit into one record, however many tables an error names.
    pub fn shortened(mut self) -> Self {
        const LONGEST_TEXT: usize = 20_000;
        const MOST_ALERTS: usize = 100;
        let shorten = |text: &mut String| {
            if let Some((end, _)) = text.char_indices().nth(LONGEST_TEXT) {
                text.replace_range(end.., "…");
            }
        };
        let traces = [&mut self.task.trace, &mut self.connector.trace];
        traces.into_iter().flatten().for_each(shorten);
        if let Some(pipeline) = &mut self.pipeline {
            for member in ["/error/problem", "/error/remedy"] {
                if let Some(Json::String(text)) = pipeline.pointer_mut(member) {
                    shorten(text);
                }
            }
            if let Some(alerts) = pipeline["alerts"].as_array_mut() {
                alerts.truncate(MOST_ALERTS);
            }
        }
        self
    }
}

#[derive(Default)]
pub struct Notices {
    pub plan: Plan,
    pub reports: BTreeMap<TaskId, Report>,
}

impl Notices {
    /// Unless its worker has gone.
    pub fn live_report(&self, task: &TaskId) -> Option<&Report> {
        let report = self.reports.get(task);
        report.filter(|it| self.plan.workers.contains(&it.worker))
    }
}

pub struct Board {
    pub topic: Compacted,
    /// With the version of the topic that they were read from.
    parsed: Mutex<(u64, Arc<Notices>)>,
}

impl Board {
    pub fn new(kafka: Arc<Cluster>, topic: &str) -> Self {
        Self {
            topic: Compacted::new(kafka, topic),
            parsed: Mutex::default(),
        }
    }

    pub async fn read(&self) -> Result<Arc<Notices>> {
        self.topic.refresh(Patience::None).await?;
        self.topic.view(|latest| {
            let mut parsed = lock(&self.parsed);
            if parsed.0 != latest.version {
                *parsed = (latest.version, Arc::new(self.notices(latest)?));
            }
            Ok(parsed.1.clone())
        })
    }

    fn notices(&self, latest: &Latest) -> Result<Notices> {
        let report = |(key, item): (&str, &Item)| {
            let (number, name) = key.split_once('.')?;
            Some((TaskId::new(name, number.parse().ok()?), parse(item)?))
        };
        let unreadable = || {
            Error::stop(format!("the plan in topic {} is damaged, or from a later release", self.topic.topic()))
                .help("run the release of Rowtide that wrote it, or stop all workers and delete the topic")
        };
        let plan = latest.items.get(PLAN).map(|item| {
            let stamped = parse::<Stamped<Json>>(item).filter(|it| it.format <= FORMAT);
            let plan = stamped.and_then(|it| serde_json::from_value(it.content).ok());
            plan.ok_or_else(unreadable)
        });
        Ok(Notices {
            plan: plan.transpose()?.unwrap_or_default(),
            reports: latest.under(REPORT).filter_map(report).collect(),
        })
    }
}

pub fn plan_record(plan: &Plan) -> Put {
    let (format, content) = (FORMAT, plan);
    put(PLAN, "", json!(Stamped { format, content }))
}

/// `None` takes it down.
pub fn report_record(task: &TaskId, report: Option<&Report>) -> Put {
    let name = format!("{}.{}", task.number, task.connector);
    put(REPORT, &name, json!(report))
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Stamped<Plan>>("1/cluster-topic", "/plan");
    assert_opens::<Report>("1/cluster-topic", "/task.0.lines");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_on_thousands_of_tables_fits_into_a_record() {
        let (long, state) = (
            "é".repeat(1 << 20),
            json!({"word": "FAILED", "worker": "w"}),
        );
        let mut report: Report = serde_json::from_value(json!({
            "worker": "w", "revision": {"changed_at": 0, "restarts": 0}, "connector": state, "task": state,
            "pipeline": {"error": {"problem": long}, "alerts": vec!["x".repeat(300); 10_000]},
        }))
        .unwrap();
        report.task.trace = Some(long);
        assert!(json!(report.shortened()).to_string().len() < 200_000);
    }
}
