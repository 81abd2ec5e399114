//! `write.statements`: each record is a write of its own, such as a `$set`, and none can be folded
//! into another. The position and the ownership are those of the document sink around which this goes.
//!
//! Invariant: a majority has every statement before the position passes it, and they are applied in
//! their order. Only a crash repeats one: after a refusal, the next attempt skips those that were applied.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rowtide_client_mongodb::bson::{self, kind};
use rowtide_client_mongodb::statement::{self, Verb};
use rowtide_model::sink::{
    Capabilities, Encoded, Encoder, Lane, Lease, Owner, Sink, Store, Target, Writer,
};
use rowtide_model::{
    Checkpoint, Entries, Error, Finding, Record, Result, Value, async_trait, lock,
};

use crate::bulk::{COMMAND_WRITES, LARGEST_DOCUMENT};
use crate::collection::Place;
use crate::form::member;
use crate::refusal::{DUPLICATE, ID_INDEX, OTHER_ID, Refusal, TOO_LARGE};
use crate::server::{Server, raw};
use crate::session::application;
use crate::shelf::State;

/// An update that does not suit its document: a path through a value, two paths that conflict, or
/// a filter that lacks the shard key.
const UNSUITABLE: [i32; 5] = [9, 28, 40, 54, 61];

/// What the sink needs to write statements, until it has the sink that keeps its position.
pub struct Statements {
    pub(crate) state: Arc<State>,
    /// Whether a refused statement is passed over, so that those behind it may go first.
    pub(crate) is_tolerant: bool,
}

impl Statements {
    pub fn around(self, documents: Arc<dyn Sink>) -> Arc<dyn Sink> {
        Arc::new(StatementSink {
            config: self,
            documents,
            outcomes: Arc::default(),
        })
    }
}

/// What has become of the records since the last commit, by their serials. It outlives the attempt.
#[derive(Default)]
struct Outcomes {
    applied: HashSet<u64>,
    /// Only an encoder can refuse one as a bad record, with the source there to set it aside.
    refused: HashMap<u64, Error>,
    /// Those that an encoder has refused.
    passed: Vec<u64>,
}

struct StatementSink {
    config: Statements,
    documents: Arc<dyn Sink>,
    outcomes: Arc<Mutex<Outcomes>>,
}

#[async_trait]
impl Sink for StatementSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn identify(&self) -> Result<String> {
        self.documents.identify().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.documents.check().await
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        self.documents.store()
    }

    async fn take_over(&self, owner: &Owner) -> Result<(Arc<dyn Lease>, Checkpoint)> {
        let (documents, checkpoint) = self.documents.take_over(owner).await?;
        let state = &self.config.state;
        let application = application(state, &owner.pipeline);
        match owner.returning {
            true => lock(&self.outcomes).passed.clear(),
            // The position may have been moved since.
            false => *lock(&self.outcomes) = Outcomes::default(),
        }
        let tenure = Tenure {
            server: Server::new(&state.address, &application, state.timeout).await?,
            state: state.clone(),
            is_tolerant: self.config.is_tolerant,
            outcomes: self.outcomes.clone(),
            documents,
        };
        Ok((Arc::new(tenure), checkpoint))
    }
}

#[derive(Clone)]
struct Tenure {
    server: Server,
    state: Arc<State>,
    is_tolerant: bool,
    outcomes: Arc<Mutex<Outcomes>>,
    documents: Arc<dyn Lease>,
}

#[async_trait]
impl Lease for Tenure {
    async fn prepare(&self, _: &[Target]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>> {
        let table = target.shape.table.as_ref().ok_or_else(no_statements)?;
        Ok(Box::new(StatementEncoder {
            place: Place::choose(self.state.address.database(), &table.name, None)?.to_string(),
            refused: lock(&self.outcomes).refused.clone(),
            outcomes: self.outcomes.clone(),
        }))
    }

    async fn open(&self, lane: Lane) -> Result<Box<dyn Writer>> {
        let applied_earlier = lock(&self.outcomes).applied.clone();
        Ok(Box::new(StatementWriter {
            position: self.documents.open(lane).await?,
            tenure: self.clone(),
            applied_earlier,
            seen: Vec::new(),
            has_refusals: false,
        }))
    }

    async fn watch(&self) -> Result<()> {
        self.documents.watch().await
    }

    async fn end(&self, arrived: bool) -> Result<()> {
        self.documents.end(arrived).await
    }
}

fn no_statements() -> Error {
    Error::usage("write.statements takes only the records of MongoSinkConnector")
        .help("leave it out")
}

struct StatementEncoder {
    place: String,
    refused: HashMap<u64, Error>,
    outcomes: Arc<Mutex<Outcomes>>,
}

/// A frame is the serial, the namespace as a BSON string, and the statement.
impl Encoder for StatementEncoder {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        let (Value::Wire(_, bytes), serial) = (record.value, record.origin.serial) else {
            return Err(no_statements());
        };
        if let Some(error) = self.refused.get(&serial) {
            lock(&self.outcomes).passed.push(serial);
            return Err(error.clone());
        }
        if statement::read(bytes)?.1.len() > LARGEST_DOCUMENT {
            let code = TOO_LARGE;
            return Err(explain(
                &Refusal {
                    code,
                    ..Refusal::default()
                },
                &self.place,
            ));
        }
        batch.extend(serial.to_le_bytes());
        bson::append_string(self.place.as_bytes(), batch);
        batch.extend_from_slice(bytes);
        Ok(Encoded::Done)
    }
}

struct Frame<'a> {
    serial: u64,
    /// A record may have several statements.
    is_last: bool,
    place: &'a str,
    verb: Verb,
    write: &'a [u8],
}

fn frames(mut batch: &[u8]) -> Result<Vec<Frame<'_>>> {
    let length =
        |bytes: &[u8]| u32::from_le_bytes(*bytes.first_chunk().expect("a frame is whole")) as usize;
    let mut frames = Vec::new();
    while let Some((serial, rest)) = batch.split_first_chunk() {
        let (place, rest) = rest[4..].split_at(length(rest));
        let (verb, write) = statement::read(&rest[..length(rest)])?;
        batch = &rest[length(rest)..];
        frames.push(Frame {
            serial: u64::from_le_bytes(*serial),
            is_last: !batch.starts_with(serial),
            place: bson::utf8(&place[..place.len() - 1])?,
            verb,
            write,
        });
    }
    Ok(frames)
}

fn explain(refusal: &Refusal, place: &str) -> Error {
    let problem = match refusal.code {
        OTHER_ID => "it would change a document's `_id`".to_owned(),
        DUPLICATE if refusal.unique_index() == ID_INDEX => {
            "another document has its `_id`".to_owned()
        }
        code if UNSUITABLE.contains(&code) => {
            format!("it does not suit the document: error {code}")
        }
        _ => return refusal.explain(place, "of a record"),
    };
    Error::bad_record(format!("{place} refuses a write: {problem}"))
        .help("correct the record or the document, or pass over it with errors.tolerance=all")
}

struct StatementWriter {
    tenure: Tenure,
    position: Box<dyn Writer>,
    applied_earlier: HashSet<u64>,
    /// The serials since the last commit.
    seen: Vec<u64>,
    has_refusals: bool,
}

impl StatementWriter {
    /// Sends some with the same verb and place, and says how many are dealt with.
    async fn send(&mut self, run: &[Frame<'_>]) -> Result<usize> {
        let (Frame { verb, place, .. }, mut bytes) = (&run[0], 0);
        let fits = |frame: &&Frame| {
            bytes += frame.write.len();
            bytes <= LARGEST_DOCUMENT / 2
        };
        let run = &run[..run
            .iter()
            .take(COMMAND_WRITES)
            .take_while(fits)
            .count()
            .max(1)];
        let Place { db, name } = Place::parse(place);
        let command = bson::document(|out| {
            member(kind::STRING, verb.as_str(), out);
            bson::append_string(name.as_bytes(), out);
            member(kind::ARRAY, verb.list(), out);
            let list = bson::open(out);
            for (index, frame) in run.iter().enumerate() {
                member(kind::DOCUMENT, itoa::Buffer::new().format(index), out);
                out.extend_from_slice(frame.write);
            }
            bson::close(out, list);
        });
        let reply = self.tenure.server.change(&db, raw(command)).await?;
        let refusal = reply.write_errors.first();
        let applied = refusal.map_or(run.len(), |it| it.index.min(run.len() - 1));
        let mut outcomes = lock(&self.tenure.outcomes);
        let whole = run[..applied].iter().filter(|it| it.is_last);
        outcomes.applied.extend(whole.map(|it| it.serial));
        let Some(refusal) = refusal else {
            return Ok(applied);
        };
        if !UNSUITABLE.contains(&refusal.code) {
            refusal.blame_document()?;
        }
        outcomes
            .refused
            .insert(run[applied].serial, explain(refusal, place));
        self.has_refusals = true;
        match self.tenure.is_tolerant {
            true => Ok(applied + 1),
            false => Err(refused()),
        }
    }
}

fn refused() -> Error {
    Error::look_again("MongoDB has refused a write")
}

#[async_trait]
impl Writer for StatementWriter {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        let mut frames = frames(&batch)?;
        self.seen.extend(frames.iter().map(|it| it.serial));
        frames.retain(|it| !self.applied_earlier.contains(&it.serial));
        // MongoDB cannot refuse the writes of an instance that has been taken over.
        self.tenure.documents.watch().await?;
        for mut run in frames.chunk_by(|one, next| (one.place, one.verb) == (next.place, next.verb))
        {
            while !run.is_empty() {
                run = &run[self.send(run).await?..];
            }
        }
        Ok(())
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        if self.has_refusals {
            return Err(refused());
        }
        self.position.commit(entries).await?;
        let outcomes = &mut *lock(&self.tenure.outcomes);
        for serial in self.seen.drain(..) {
            outcomes.applied.remove(&serial);
        }
        for serial in outcomes.passed.drain(..) {
            outcomes.refused.remove(&serial);
        }
        Ok(())
    }
}
