//! Carries items from the reading task to its owner, in batches and a bounded way ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rowtide_model::{Error, Result};
use tokio::sync::mpsc;

use crate::Item;

pub(crate) const BATCH_BYTES: usize = 256 << 10;
const BATCHES_AHEAD: usize = 4;

pub(crate) struct Outbox {
    sender: mpsc::Sender<Result<Vec<Item>>>,
    batch: Vec<Item>,
    bytes: usize,
    more_is_coming: Arc<AtomicBool>,
}

pub(crate) struct Inbox {
    receiver: mpsc::Receiver<Result<Vec<Item>>>,
    more_is_coming: Arc<AtomicBool>,
}

pub(crate) fn channel() -> (Outbox, Inbox) {
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let more_is_coming = Arc::new(AtomicBool::new(false));
    let outbox = Outbox {
        sender,
        batch: Vec::new(),
        bytes: 0,
        more_is_coming: more_is_coming.clone(),
    };
    let inbox = Inbox {
        receiver,
        more_is_coming,
    };
    (outbox, inbox)
}

impl Outbox {
    pub async fn put(&mut self, item: Item) {
        if self.bytes >= BATCH_BYTES {
            self.flush(true).await;
        }
        self.bytes += item.weight();
        self.batch.push(item);
    }

    pub async fn flush(&mut self, more_is_coming: bool) {
        self.more_is_coming.store(more_is_coming, Ordering::Relaxed);
        if !self.batch.is_empty() {
            let next = Vec::with_capacity(self.batch.len());
            let batch = std::mem::replace(&mut self.batch, next);
            self.bytes = 0;
            // If the owner has gone, it has aborted this task too.
            _ = self.sender.send(Ok(batch)).await;
        }
    }

    pub async fn fail(mut self, error: Error) {
        self.flush(false).await;
        _ = self.sender.send(Err(error)).await;
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Result<Vec<Item>> {
        let next = self.receiver.recv().await;
        next.unwrap_or_else(|| Err(Error::transient("the reading of the binlog has ended")))
    }

    pub fn has_more(&self) -> bool {
        !self.receiver.is_empty() || self.more_is_coming.load(Ordering::Relaxed)
    }
}
