//! A running pipeline's handle, and the one retry loop behind it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rowtide_model::{Error, Result, lock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::errors::Patience;
use crate::guard::guard;
use crate::monitor::{Metrics, Monitor, Phase, Status};
use crate::outage::Outage;
use crate::spec::Spec;
use crate::start::Instance;
use crate::task::{Task, bug, with_its_tasks};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// An attempt that has run for this long ends an outage, even with nothing to deliver.
const RECOVERY: Duration = Duration::from_secs(60);
/// Lets the servers notice the closed connections.
const BEFORE_LOOKING_AGAIN: Duration = Duration::from_millis(10);
/// After this many looks in a row for one reason, that counts as an outage, and shows as one.
const QUIET_LOOKS: u32 = 10;
/// How long an attempt gets to end in good order. Cutting it short is as safe as a crash.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wish {
    Run,
    Pause,
    Stop,
}

/// Clones control the same pipeline. It stops when the last one is dropped.
#[derive(Clone)]
pub struct Pipeline {
    wish: watch::Sender<Wish>,
    outcome: watch::Receiver<Option<Result<()>>>,
    monitor: Arc<Monitor>,
}

impl Pipeline {
    /// Starts it in the background, on the current Tokio runtime.
    pub fn start(spec: Spec, metrics: &Metrics) -> Self {
        let monitor = metrics.monitor(&spec.name, spec.outline.clone(), spec.log_budget());
        let (wish, mut wishes) = watch::channel(Wish::Run);
        let (finish, outcome) = watch::channel(None);
        let span = tracing::info_span!("run", pipeline = %spec.name);
        let instance = Arc::new(Instance::new(spec, monitor.clone()));
        let supervising = async move {
            // The guard calls the source too, and ends only by a panic.
            let mut guarding = pin!(AssertUnwindSafe(guard(&instance)).catch_unwind().fuse());
            let outcome = tokio::select! {
                outcome = supervise(&instance, wishes.clone()) => outcome,
                _ = &mut guarding => Err(bug("the guard of the source's log has panicked")),
            };
            let has_failed = outcome.is_err();
            match &outcome {
                Ok(()) => instance.monitor.enter(Phase::Stopped),
                Err(error) => instance.monitor.fail(Phase::Failed, error),
            }
            finish.send_replace(Some(outcome));
            if has_failed {
                tokio::select! {
                    _ = wishes.wait_for(|wish| *wish == Wish::Stop) => {}
                    _ = guarding => {}
                }
            }
        };
        tokio::spawn(supervising.instrument(span));
        Self {
            wish,
            outcome,
            monitor,
        }
    }

    /// Commits what was read and closes its connections. The source keeps the log meanwhile.
    pub fn pause(&self) {
        self.wish_for(Wish::Pause);
    }

    pub fn resume(&self) {
        self.wish_for(Wish::Run);
    }

    /// Asks it to end in good order; [`Pipeline::wait`] says when it has.
    pub fn stop(&self) {
        self.wish_for(Wish::Stop);
    }

    fn wish_for(&self, wish: Wish) {
        self.wish.send_if_modified(|current| {
            *current != Wish::Stop && std::mem::replace(current, wish) != wish
        });
    }

    /// Waits until it has stopped, finished or failed. Cancel-safe.
    pub async fn wait(&self) -> Result<()> {
        let mut outcome = self.outcome.clone();
        let ended = outcome.wait_for(Option::is_some).await.ok();
        (ended.and_then(|outcome| outcome.clone()))
            .unwrap_or_else(|| Err(Error::stop("the pipeline's threads have ended under it")))
    }

    pub fn status(&self) -> Status {
        self.monitor.status()
    }
}

async fn supervise(instance: &Arc<Instance>, mut wishes: watch::Receiver<Wish>) -> Result<()> {
    let config = &instance.spec.config;
    let longest_back_off = config.longest_back_off.max(BEFORE_LOOKING_AGAIN);
    let first_back_off = FIRST_BACK_OFF.min(longest_back_off);
    let (mut back_off, mut outage) = (first_back_off, Outage::default());
    let (mut fruitless, mut last_reason) = (0, String::new());
    loop {
        if *wishes.borrow() == Wish::Pause {
            instance.monitor.enter(Phase::Paused);
            outage.end();
        }
        if !wishes
            .wait_for(|wish| *wish != Wish::Pause)
            .await
            .is_ok_and(|wish| *wish == Wish::Run)
            // Once every handle is gone, the last wish still shows.
            || wishes.has_changed().is_err()
        {
            return Ok(());
        }

        instance.brake.released().await;
        let (stop, began) = (CancellationToken::new(), Instant::now());
        let mut attempt = Task::spawn({
            let (instance, stop) = (instance.clone(), stop.clone());
            async move { with_its_tasks(instance.attempt(stop)).await }
        });
        let outcome = tokio::select! {
            outcome = attempt.outcome() => outcome,
            error = instance.brake.pulled() => Err(error),
            () = interrupted(&mut wishes) => {
                stop.cancel();
                match tokio::time::timeout(GRACE, attempt.outcome()).await {
                    Ok(Err(error)) if !error.is_transient() => return Err(error),
                    Ok(Ok(())) => {}
                    _ => tracing::warn!("could not end in good order; the next start goes on from the last commit"),
                }
                continue;
            }
        };
        drop(attempt);
        let again = outcome
            .as_ref()
            .err()
            .filter(|error| error.asks_to_look_again());
        fruitless = match again {
            Some(error) if began.elapsed() < LONGEST_BACK_OFF && error.message() == last_reason => {
                fruitless + 1
            }
            _ => 0,
        };
        last_reason = again
            .map(|error| error.message().to_owned())
            .unwrap_or_default();
        match outcome {
            Err(error) if error.asks_to_look_again() && fruitless < QUIET_LOOKS => {
                tracing::debug!("starting over from the last commit: {}", error.message());
                instance.monitor.rewind();
                tokio::time::sleep(BEFORE_LOOKING_AGAIN).await;
            }
            Err(error)
                if error.is_transient()
                    && (instance.has_started() || config.patience != Patience::AfterStart) =>
            {
                if let Patience::For(limit) = config.patience {
                    let ran = lock(&instance.running_since).take();
                    if ran.is_some_and(|since| since.elapsed() >= limit.min(RECOVERY)) {
                        outage.end();
                    }
                    if outage.note(instance.monitor.status().delivered()) >= limit {
                        return Err(error.during("the outage has outlasted errors.retry.timeout"));
                    }
                }
                if began.elapsed() > 3 * LONGEST_BACK_OFF {
                    back_off = first_back_off;
                }
                tracing::warn!(
                    remedy = error.remedy(),
                    "{}; trying again in {back_off:.1?}",
                    error.message()
                );
                instance.monitor.fail(Phase::Retrying, &error);
                let _ = tokio::time::timeout(back_off, interrupted(&mut wishes)).await;
                back_off = (2 * back_off).min(longest_back_off);
            }
            outcome => return outcome,
        }
    }
}

async fn interrupted(wishes: &mut watch::Receiver<Wish>) {
    // An error means that every handle is gone, which asks for a stop too.
    let _ = wishes.wait_for(|wish| *wish != Wish::Run).await;
}
