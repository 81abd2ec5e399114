//! Agreement with no leader.
//!
//! Each record says how many accepted records its writer had seen, and readers accept it only if
//! that count is current. So an accepted record was decided on exactly the catalog that it changes,
//! and all readers accept the same ones. A writer reads its record back, and decides again if it
//! lost. Keys are unique: keyed by schema id, compaction would keep the loser and drop the winner.
//!
//! A crash leaves a whole record or none. Callers that wait together share one round trip.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use rowtide_model::{Error, FORMAT, Journal, Result, Version, lock};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::catalog::{Catalog, Change};
use super::fault::Answer;
use super::rules::{Outcome, Request};

/// Schema text per record, well under Kafka's default limit of a megabyte even when escaped.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Record<C> {
    format: u32,
    seen: u64,
    changes: C,
}

/// One for each write of a round.
type Answers = Vec<Answer<Outcome>>;

pub struct Ledger {
    journal: Arc<dyn Journal>,
    state: Mutex<State>,
    waiting: Mutex<Waiting>,
    /// Held by the one task that is using the journal.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    catalog: Catalog,
    accepted: u64,
    /// Set for good by a record that we cannot read, since all that follow build on it.
    unreadable: Option<Error>,
}

#[derive(Default)]
struct Waiting {
    readers: Vec<oneshot::Sender<Answer<()>>>,
    writers: VecDeque<Write>,
}

struct Write {
    subject: Option<String>,
    request: Request,
    reply: oneshot::Sender<Answer<Outcome>>,
}

impl Ledger {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self {
            journal,
            state: Mutex::default(),
            waiting: Mutex::default(),
            turn: Default::default(),
        }
    }

    /// Looks at a catalog that holds everything written before the call.
    pub async fn read<T>(self: &Arc<Self>, look: impl FnOnce(&Catalog) -> Answer<T>) -> Answer<T> {
        let (reply, answer) = oneshot::channel();
        lock(&self.waiting).readers.push(reply);
        self.serve(answer).await?;
        look(&lock(&self.state).catalog)
    }

    /// For what can never change once found: it catches up only before it gives a refusal.
    pub async fn read_permanent<T>(
        self: &Arc<Self>,
        look: impl Fn(&Catalog) -> Answer<T>,
    ) -> Answer<T> {
        let known = look(&lock(&self.state).catalog);
        match known {
            Ok(found) => Ok(found),
            Err(_) => self.read(look).await,
        }
    }

    pub async fn submit(
        self: &Arc<Self>,
        subject: Option<&str>,
        request: Request,
    ) -> Answer<Outcome> {
        let (reply, answer) = oneshot::channel();
        let subject = subject.map(str::to_owned);
        lock(&self.waiting).writers.push_back(Write {
            subject,
            request,
            reply,
        });
        self.serve(answer).await
    }

    /// The journal is used in a task of its own: a caller that goes away must not drop records
    /// half read, or the requests of others. One round for each caller is always enough.
    async fn serve<T>(self: &Arc<Self>, answer: oneshot::Receiver<Answer<T>>) -> Answer<T> {
        tokio::spawn(self.clone().round());
        (answer.await).map_err(|_| Error::transient("the schema registry is shutting down"))?
    }

    async fn round(self: Arc<Self>) {
        let _turn = self.turn.lock().await;
        let (readers, writes) = lock(&self.waiting).take();
        if readers.is_empty() && writes.is_empty() {
            return;
        }
        let (answers, caught_up) = match self.settle(&writes).await {
            Ok(answers) => (answers, Ok(())),
            Err(error) => {
                let answers = writes.iter().map(|_| Err(error.clone().into()));
                (answers.collect(), Err(error.into()))
            }
        };
        // A send fails only if its caller has gone.
        for (write, answer) in writes.into_iter().zip(answers) {
            write.reply.send(answer).ok();
        }
        for reader in readers {
            reader.send(caught_up.clone()).ok();
        }
    }

    /// Answers `writes`, and leaves the catalog caught up. It does not catch up first: usually
    /// nobody else has written, and if someone has, the record loses and does no harm.
    async fn settle(&self, writes: &[Write]) -> Result<Answers> {
        let mut caught_up = false;
        loop {
            let (answers, record) = lock(&self.state).draft(writes)?;
            let settled = if !record.changes.is_empty() {
                self.append(&record).await?
            } else if caught_up {
                true
            } else {
                self.catch_up(None).await?;
                lock(&self.state).accepted == record.seen
            };
            if settled {
                return Ok(answers);
            }
            caught_up = true;
        }
    }

    /// Says whether the record was accepted.
    async fn append(&self, record: &Record<Vec<Change>>) -> Result<bool> {
        let mut random = [0; 16];
        openssl::rand::rand_bytes(&mut random)
            .map_err(|cause| Error::stop("no random numbers").because(cause))?;
        let key = hex::encode(random);
        let value = serde_json::to_vec(record).expect("a record is plain data");
        self.journal.append(&key, &value).await?;
        let accepted = self.catch_up(Some(&key)).await?;
        accepted.ok_or_else(|| {
            Error::transient("the schema journal did not return a record just written")
        })
    }

    /// Says whether the record under `watched` was accepted, if it came by.
    async fn catch_up(&self, watched: Option<&str>) -> Result<Option<bool>> {
        let records = self.journal.catch_up().await?;
        let mut state = lock(&self.state);
        let mut verdict = None;
        for (key, value) in records {
            let accepted = state
                .replay(&value)
                .inspect_err(|error| state.unreadable = Some(error.clone()))?;
            if watched == Some(&key) {
                // A retried append may have left the record twice.
                verdict = verdict.or(Some(accepted));
            }
        }
        Ok(verdict)
    }
}

impl State {
    fn draft(&self, writes: &[Write]) -> Result<(Answers, Record<Vec<Change>>)> {
        if let Some(error) = &self.unreadable {
            return Err(error.clone());
        }
        let mut changes = Vec::new();
        let decide = |write: &Write| {
            (self.catalog).decide(write.subject.as_deref(), &write.request, &mut changes)
        };
        let answers = writes.iter().map(decide).collect();
        Ok((
            answers,
            Record {
                format: FORMAT,
                seen: self.accepted,
                changes,
            },
        ))
    }

    fn replay(&mut self, value: &[u8]) -> Result<bool> {
        let foreign = || {
            Error::stop("the schema journal holds a record that Rowtide did not write").help(
                "nothing else may write to its topic; restore it, or set `schema.registry.url`",
            )
        };
        let version: Version = serde_json::from_slice(value).map_err(|_| foreign())?;
        version.refuse_newer("the schema journal")?;
        let record: Record<&RawValue> = serde_json::from_slice(value).map_err(|_| foreign())?;
        if record.seen > self.accepted {
            return Err(Error::stop(
                "the schema journal has lost records, so ids could be given out twice",
            )
            .help("restore its topic, which must keep every record for ever"));
        }
        if record.seen < self.accepted {
            return Ok(false);
        }
        let changes: Vec<Change> =
            serde_json::from_str(record.changes.get()).map_err(|_| foreign())?;
        for change in changes {
            if matches!(&change, Change::Version { id, .. } if !self.catalog.schemas.contains_key(id))
            {
                return Err(foreign());
            }
            self.catalog.apply(change);
        }
        self.accepted += 1;
        Ok(true)
    }
}

impl Waiting {
    /// Every reader, and the writes that can share a record: registrations under different
    /// subjects, none of which can affect whether another is allowed.
    fn take(&mut self) -> (Vec<oneshot::Sender<Answer<()>>>, Vec<Write>) {
        let (mut subjects, mut bytes) = (HashSet::new(), 0);
        let sharing = self
            .writers
            .iter()
            .take_while(|write| match &write.request {
                Request::Register { offer, .. } if offer.references.is_empty() => {
                    bytes +=
                        offer.schema.len() + write.subject.as_ref().map_or(0, String::len) + 100;
                    bytes <= BATCH_BYTES && subjects.insert(&write.subject)
                }
                _ => false,
            });
        let count = sharing.count().max(1).min(self.writers.len());
        (
            std::mem::take(&mut self.readers),
            self.writers.drain(..count).collect(),
        )
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Record<Vec<Change>>>("1/schema-topic", "/815e9d6f84b10acbd094e46bf62944ec");
    assert_opens::<Record<Vec<Change>>>("1/rare-entries", "/schema-topic/record");
}
