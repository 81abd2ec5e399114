//! Looks at the source's tables, the sink and the store's requests on a timer.

use std::sync::Arc;
use std::time::Duration;

use rowtide_model::design::Counter;
use rowtide_model::sink::{Request, Store};
use rowtide_model::source::{Log, News};
use rowtide_model::{Error, Result, TableName, lock};

use tokio::sync::mpsc;

use crate::shared::Shared;

/// The log's margins cost some sources more than a look at their tables.
pub(crate) const LOOKS_PER_MEASUREMENT: u32 = 5;

pub(crate) enum Notice {
    Table(TableName, News),
    Request(u64, Request),
}

pub(crate) struct Requests {
    pub store: Option<Arc<dyn Store>>,
    pub pipeline: String,
    pub seen: tokio::sync::Mutex<u64>,
}

impl Requests {
    pub async fn poll(&self) -> Result<Vec<Notice>> {
        let Some(store) = &self.store else {
            return Ok(Vec::new());
        };
        let (mut notices, mut seen) = (Vec::new(), self.seen.lock().await);
        for (number, request) in store.requests(&self.pipeline, *seen).await? {
            let request = serde_json::from_value(request).map_err(|cause| {
                Error::stop("a stored request cannot be read")
                    .because(cause)
                    .help("run the release of Rowtide that made it")
            })?;
            notices.push(Notice::Request(number, request));
            *seen = number;
        }
        Ok(notices)
    }
}

pub(crate) async fn survey(log: &dyn Log, shared: &Shared) -> Result<Vec<Notice>> {
    let survey = log.survey().await?;
    shared.monitor.surveyed(&survey);
    Ok(survey
        .news
        .into_iter()
        .map(|(name, news)| Notice::Table(name, news))
        .collect())
}

/// Moves the sink's sequences after the source's, unless they stand at `seen`. With none seen, the
/// pipeline is at a pause.
pub(crate) async fn pass_counters(
    log: &dyn Log,
    shared: &Shared,
    seen: Option<&mut Vec<Counter>>,
) -> Result<()> {
    if !shared.capabilities.mirrors {
        return Ok(());
    }
    let counters = log.counters().await?;
    match seen {
        None if !counters.is_empty() => shared.lease.advance(&counters, true).await?,
        Some(seen) if counters != *seen => {
            shared.lease.advance(&counters, false).await?;
            *seen = counters;
        }
        _ => {}
    }
    Ok(())
}

/// Sends what each look finds. It ends only by failing.
pub(crate) async fn watch(
    log: Arc<dyn Log>,
    shared: Arc<Shared>,
    requests: Arc<Requests>,
    interval: Duration,
    notices: mpsc::UnboundedSender<Vec<Notice>>,
) -> Result<()> {
    let (mut counters, mut looks) = (Vec::new(), 0);
    loop {
        tokio::time::sleep(interval).await;
        // First, so that an instance that was replaced changes nothing more on the source.
        shared.lease.watch().await?;
        shared.monitor.troubled(shared.lease.trouble());
        // Each is sent before the next wait: the coordinator may be about to end, and asks only once.
        let send = |found: Vec<Notice>| {
            if !found.is_empty() {
                let _ = notices.send(found);
            }
        };
        send(survey(&*log, &shared).await?);
        send(requests.poll().await?);
        pass_counters(&*log, &shared, Some(&mut counters)).await?;
        if looks == 0 && shared.spec.config.streams() {
            measure(&*log, &shared).await;
        }
        looks = (looks + 1) % LOOKS_PER_MEASUREMENT;
    }
}

/// A figure that cannot be had is no reason to stop.
async fn measure(log: &dyn Log, shared: &Shared) {
    let floor = lock(&shared.ledger).floor();
    match log.margins(floor).await {
        Ok(margins) => shared.monitor.measured(margins),
        Err(error) => tracing::debug!("cannot measure the log: {}", error.message()),
    }
}
