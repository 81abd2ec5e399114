//! Keeps a pipeline that is down from filling its source's disk. It runs beside the attempts, and
//! after a failure, since those are the times at which nothing else looks at the source.
//!
//! Invariant: the log is given up only past the budget, by a pipeline that has been delivering
//! nothing for a while, and with a mark on the source that makes the next start copy again.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use rowtide_model::source::Margins;
use rowtide_model::{Error, Result};
use tokio::sync::{Mutex, Notify};

use crate::monitor::{Phase, Status};
use crate::outage::Outage;
use crate::remote::Remote;
use crate::start::Instance;
use crate::watcher::LOOKS_PER_MEASUREMENT;

const FIRST_WARNING_BYTES: u64 = 1 << 30;
/// How often to ask the source whether an attempt's connections have closed.
const TRIES: u32 = 20;

/// How the guard stops the attempts for a moment.
#[derive(Default)]
pub(crate) struct Brake {
    pulled: Notify,
    held: Mutex<()>,
}

impl Brake {
    pub async fn released(&self) {
        drop(self.held.lock().await);
    }

    /// Returns what the attempt is to end with.
    pub async fn pulled(&self) -> Error {
        self.pulled.notified().await;
        Error::transient("the sink takes nothing, and the log that waits for it is over its budget")
    }
}

/// An outage as the guard's looks see it. Only a delivery ends it, or `grace` with no bad look.
struct Downtime {
    outage: Outage,
    last_down: Instant,
}

impl Downtime {
    fn new() -> Self {
        Self {
            outage: Outage::default(),
            last_down: Instant::now(),
        }
    }

    /// For how long the pipeline has been down; `None` if it is up just now.
    fn note(&mut self, status: &Status, grace: Duration) -> Option<Duration> {
        if status.is_healthy() && status.phase != Phase::Paused {
            if self.last_down.elapsed() > grace {
                self.outage.end();
            }
            return None;
        }
        self.last_down = Instant::now();
        Some(self.outage.note(status.delivered()))
    }
}

pub(crate) async fn guard(instance: &Instance) -> Infallible {
    let Instance { spec, monitor, .. } = instance;
    let (budget, grace) = (spec.log_budget(), 3 * spec.config.longest_back_off);
    let period = LOOKS_PER_MEASUREMENT * spec.config.survey_interval;
    let first_warning = budget.map_or(FIRST_WARNING_BYTES, |it| FIRST_WARNING_BYTES.min(it / 2));
    let mut next_warning = first_warning;
    let mut downtime = Downtime::new();
    loop {
        tokio::time::sleep(period).await;
        if monitor.unmeasured_for() > 2 * period {
            measure(instance).await;
        }
        let status = monitor.status();
        let held = status.margins.held_bytes.unwrap_or(0);
        if held > next_warning {
            warn(&status, held);
            next_warning = 2 * held;
        } else if held < first_warning / 2 {
            next_warning = first_warning;
        }
        // One that was refused at its start may have been given another pipeline's name.
        let is_ours = (status.error.as_ref())
            .is_none_or(|it| it.is_transient() || (status.started && !it.is_taken_over()));
        if downtime.note(&status, grace).is_some_and(|it| it >= grace)
            && is_ours
            && let Some(budget) = budget.filter(|budget| held > *budget)
            && let Err(error) = give_up(instance, budget).await
        {
            tracing::error!("the log is over its budget, and cannot be given up: {error}");
        }
    }
}

/// Does what the watcher cannot, while no attempt runs or the sink holds it up.
async fn measure(Instance { spec, monitor, .. }: &Instance) {
    let mut margins = Margins {
        retention: monitor.status().margins.retention,
        ..Margins::default()
    };
    if spec.keeps_log() {
        match Remote::new(spec).hold().await {
            Ok(hold) => margins = hold.map_or(margins, |it| it.margins()),
            Err(error) => return tracing::debug!("cannot measure the log: {}", error.message()),
        }
    }
    monitor.measured(margins);
}

fn warn(status: &Status, held: u64) {
    let room = match status.margins.room_bytes {
        Some(room) => format!("after {} more it may lose its position", HumanBytes(room)),
        None => "nothing limits that".to_owned(),
    };
    tracing::warn!(
        "the source holds {} of log for this pipeline, and {room}\n\
         help: see to what holds the pipeline up, or to a long transaction on the source; \
         `log.budget.mb` sets a limit, and `rowtide drop` frees the log",
        HumanBytes(held)
    );
}

async fn give_up(instance: &Instance, budget: u64) -> Result<()> {
    let (spec, brake) = (&instance.spec, &instance.brake);
    let Some(forfeit) = spec.source.forfeit() else {
        return Ok(());
    };
    let _held = brake.held.lock().await;
    brake.pulled.notify_waiters();
    for _ in 0..TRIES {
        if forfeit.give_up(&spec.name).await? {
            instance.monitor.forfeited();
            let then = match spec.recopies() {
                true => "every table is copied again once the sink is back",
                false => "its changes are lost, and the pipeline will stop for you to decide",
            };
            let budget = HumanBytes(budget);
            tracing::error!("gave up the source's log, which had grown past {budget}; {then}");
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Err(Error::stop("another process runs this pipeline"))
}

#[test]
fn an_outage_outlasts_good_starts_and_ends_after_the_grace() {
    let (moment, hour) = (Duration::from_millis(2), Duration::from_secs(3600));
    let [up, down] = [Phase::Streaming, Phase::Retrying].map(|phase| Status {
        phase,
        ..Status::default()
    });
    let mut downtime = Downtime::new();
    downtime.note(&down, hour);
    std::thread::sleep(moment);
    assert_eq!(downtime.note(&up, hour), None);
    assert!(downtime.note(&down, hour).unwrap() >= moment);

    std::thread::sleep(moment);
    let recovered = Instant::now();
    assert_eq!(downtime.note(&up, moment / 2), None);
    assert!(downtime.note(&down, hour).unwrap() <= recovered.elapsed());
}
