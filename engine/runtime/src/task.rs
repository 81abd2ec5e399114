//! A spawned task that ends with its handle, so that nothing outlives a failed attempt.

use std::future::Future;

use rowtide_model::{Error, Result};
use tokio::task::JoinHandle;
use tracing::Instrument;

pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(tokio::spawn(work.in_current_span()))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Cancel-safe. A panic stops the pipeline: a retry would only meet it again.
    pub async fn outcome(&mut self) -> Result<T> {
        (&mut self.0).await.unwrap_or_else(|cause| {
            Err(Error::stop("Rowtide has met a bug")
                .because(cause)
                .help("the position has not moved; please report this"))
        })
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
