//! Carries one lane's batches and commits to its writer, in order and bounded in bytes.
//!
//! Commits that have piled up behind a slow one become a single commit. So a sink that keeps up
//! commits each source transaction at once, and one that does not takes them in bulk, with no timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rowtide_model::sink::Writer;
use rowtide_model::{Entries, Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::custody::Custody;
use crate::monitor::Monitor;
use crate::task::Task;

/// What any item counts for at least, so that small ones are bounded too.
const ITEM_BYTES: usize = 512;
const LONGEST_DEFERRAL: Duration = Duration::from_millis(500);

/// Runs once a commit is durable.
pub(crate) type Sequel = Box<dyn FnOnce() + Send>;

enum Item {
    Batch(Vec<u8>),
    Commit(Entries, Sequel),
}

pub(crate) struct Queue {
    items: mpsc::UnboundedSender<(Item, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    /// A larger batch waits until it has the queue to itself.
    bytes: usize,
    queued_commits: Arc<AtomicUsize>,
    writing: Task<()>,
    failure: Option<Error>,
}

impl Queue {
    pub fn new(
        writer: Box<dyn Writer>,
        bytes: usize,
        stretch_bytes: Option<usize>,
        custody: Option<Arc<Custody>>,
        monitor: Arc<Monitor>,
    ) -> Self {
        let (items, inbox) = mpsc::unbounded_channel();
        let queued_commits = Arc::new(AtomicUsize::new(0));
        let writing = Task::spawn(write(
            writer,
            inbox,
            queued_commits.clone(),
            stretch_bytes.unwrap_or(usize::MAX),
            custody,
            monitor,
        ));
        Self {
            items,
            room: Arc::new(Semaphore::new(bytes)),
            bytes,
            queued_commits,
            writing,
            failure: None,
        }
    }

    pub async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        self.push(batch.capacity(), Item::Batch(batch)).await
    }

    /// Queues a commit of everything written so far, and does not wait for it.
    pub async fn commit(&mut self, entries: Entries, sequel: Sequel) -> Result<()> {
        self.push(0, Item::Commit(entries, sequel)).await
    }

    /// Commits and waits.
    pub async fn settle(&mut self, entries: Entries, sequel: Sequel) -> Result<()> {
        let (tell, durable) = oneshot::channel();
        let sequel = move || {
            sequel();
            let _ = tell.send(());
        };
        self.commit(entries, Box::new(sequel)).await?;
        match durable.await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.failure().await),
        }
    }

    /// Fails if the writer has, so that an idle lane notices too.
    pub async fn check(&mut self) -> Result<()> {
        if self.writing.is_finished() {
            Err(self.failure().await)
        } else {
            Ok(())
        }
    }

    async fn push(&mut self, bytes: usize, item: Item) -> Result<()> {
        let weight = bytes.clamp(ITEM_BYTES, self.bytes) as u32;
        let permit = self
            .room
            .clone()
            .acquire_many_owned(weight)
            .await
            .expect("the semaphore is never closed");
        if matches!(item, Item::Commit(..)) {
            self.queued_commits.fetch_add(1, Ordering::Relaxed);
        }
        match self.items.send((item, permit)) {
            Ok(()) => Ok(()),
            Err(_) => Err(self.failure().await),
        }
    }

    async fn failure(&mut self) -> Error {
        if self.failure.is_none() {
            self.failure = self
                .writing
                .outcome()
                .await
                .err()
                .map(Error::beyond_the_record);
        }
        self.failure
            .clone()
            .expect("while the queue exists, its writer ends only by failing")
    }
}

async fn write(
    mut writer: Box<dyn Writer>,
    mut inbox: mpsc::UnboundedReceiver<(Item, OwnedSemaphorePermit)>,
    queued_commits: Arc<AtomicUsize>,
    most_deferred_bytes: usize,
    custody: Option<Arc<Custody>>,
    monitor: Arc<Monitor>,
) -> Result<()> {
    let (mut entries, mut sequels) = (Entries::default(), Vec::new());
    let (mut deferred_since, mut bytes) = (None, 0);
    while let Some((item, _room)) = inbox.recv().await {
        match item {
            Item::Batch(batch) => {
                monitor.wrote();
                bytes += batch.len();
                writer.write(batch).await?;
            }
            Item::Commit(later, sequel) => {
                entries.merge(later);
                sequels.push(sequel);
                let another_follows = queued_commits.fetch_sub(1, Ordering::Relaxed) > 1;
                if another_follows
                    && bytes < most_deferred_bytes
                    && deferred_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_DEFERRAL
                {
                    continue;
                }
                (deferred_since, bytes) = (None, 0);
                let (entries, started) = (std::mem::take(&mut entries), Instant::now());
                writer.commit(&entries).await?;
                if let Some(custody) = &custody {
                    custody.save(entries).await?;
                }
                monitor.committed(started.elapsed());
                sequels.drain(..).for_each(|sequel| sequel());
            }
        }
    }
    Ok(())
}
