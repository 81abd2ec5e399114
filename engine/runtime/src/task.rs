//! A spawned task that ends with its handle, so that nothing outlives a failed attempt.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use rowtide_model::{Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument;

tokio::task_local! {
    /// Each task of an attempt holds one until it is dropped.
    static ALIVE: Option<mpsc::Sender<Infallible>>;
}

/// Does `work`, and waits a moment for the tasks that it has ended. They let go of their locks and
/// files only when they are next polled, and the process may be about to exit.
pub(crate) async fn with_its_tasks<T>(work: impl Future<Output = T>) -> T {
    let (alive, mut all_gone) = mpsc::channel(1);
    let outcome = ALIVE.scope(Some(alive), work).await;
    let _ = tokio::time::timeout(Duration::from_secs(1), all_gone.recv()).await;
    outcome
}

pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let alive = ALIVE.try_with(Clone::clone).ok().flatten();
        Self(tokio::spawn(ALIVE.scope(alive, work).in_current_span()))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Cancel-safe. A panic stops the pipeline: a retry would only meet it again.
    pub async fn outcome(&mut self) -> Result<T> {
        (&mut self.0).await.unwrap_or_else(|cause| Err(bug(cause)))
    }
}

pub(crate) fn bug(cause: impl Display) -> Error {
    Error::stop("Rowtide has met a bug")
        .because(cause)
        .help("the position has not moved; please report this")
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn what_an_ended_task_holds_is_free_when_the_work_returns() {
        let held = Arc::new(());
        let holder = held.clone();
        with_its_tasks(async {
            let _task = Task::<()>::spawn(async move {
                let _holder = holder;
                std::future::pending().await
            });
        })
        .await;
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
