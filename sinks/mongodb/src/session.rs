//! One term's work on the collections.
//!
//! MongoDB cannot make a write depend on a document elsewhere, short of a transaction. So a term
//! makes sure that it is the latest before each request, and a new one waits until the server has
//! finished the requests of those before it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use mongodb::bson::{RawDocumentBuf, cstr, rawdoc};
use rowtide_documents::{Document, Form, Opened, Outcome, Query, Session, Term, Write};
use rowtide_model::sink::Target;
use rowtide_model::{Context, Error, Result, TableName, async_trait, lock};

use crate::bulk::{self, Entry};
use crate::collection::{Collection, Place};
use crate::form::{self, Id};
use crate::indexes::{collation_of, design_of};
use crate::refusal::{INVALID, Refusal, TOO_LARGE};
use crate::server::{Server, forgiving};
use crate::shelf::State;
use crate::untangle::Tangle;
use crate::watch::Watch;
use crate::{Mongodb, lookup};

const TERM: &str = "term";
const NAMESPACE_EXISTS: i32 = 48;
/// A document that is kept out by a unique index for longer is worth a warning.
const USUAL_WAIT: Duration = Duration::from_secs(60);

pub struct Tenure {
    pub(crate) server: Server,
    pub(crate) state: Arc<State>,
    pub(crate) term: Term,
    pub(crate) follows_indexes: bool,
    pub(crate) skips_changes: bool,
    pub(crate) doubts: Arc<Doubts>,
    is_behind_router: bool,
    watch: Watch,
}

/// Errors that a fresh look at the source may clear up, and how often each has had one.
#[derive(Default)]
pub(crate) struct Doubts(Mutex<HashMap<String, u32>>);

impl Doubts {
    /// Asks to look again, until `error` has come more than `chances` times.
    pub fn weigh(&self, error: Error, chances: u32) -> Error {
        if chances == 0 {
            return error;
        }
        let mut seen = lock(&self.0);
        let count = seen.entry(error.message().to_owned()).or_default();
        *count += 1;
        match *count > chances {
            true => error,
            false => Error::look_again(error.message()),
        }
    }
}

/// What the server calls the connections that write a pipeline's documents. It takes 128 bytes.
pub(crate) fn application(state: &State, pipeline: &str) -> String {
    let mut name = format!("rowtide into {} {pipeline}", state.database());
    name.truncate(name.floor_char_boundary(128));
    name
}

impl Tenure {
    pub(crate) async fn begin(sink: &Mongodb, term: &Term) -> Result<Self> {
        let state = sink.state.clone();
        let application = application(&state, &term.pipeline);
        let is_earlier = |text: &str| text.parse().is_ok_and(|number: u64| number < term.number);
        let number = term.number.to_string();
        state
            .set_note((&term.pipeline, TERM), &number, is_earlier)
            .await?;

        let server = Server::new(&state.address, &application, state.timeout).await?;
        let tenure = Self {
            is_behind_router: server.hello().await?.is_sharded(),
            server,
            state,
            term: term.clone(),
            follows_indexes: sink.follows_indexes,
            skips_changes: sink.skips_changes,
            doubts: sink.doubts.clone(),
            watch: Watch::default(),
        };
        tenure.outwait(&application, true).await?;
        // The earlier attempt may have gone through another router.
        if tenure.is_behind_router {
            tenure.outwait(&application, false).await?;
        }
        Ok(tenure)
    }

    /// A server goes on with a write whose client has died. Unless `is_local`, a router asks its shards.
    async fn outwait(&self, application: &str, is_local: bool) -> Result<()> {
        let writes = rawdoc! {
            "aggregate": 1,
            "pipeline": [
                {"$currentOp": {"localOps": is_local}},
                {"$match": {"appName": application, "$or": [
                    {"op": {"$in": ["insert", "update", "remove"]}},
                    {"command.ordered": false},
                ]}},
                {"$project": {"op": 1}},
            ],
            "cursor": {},
        };
        for round in 0u64.. {
            match self.server.list("admin", writes.clone()).await {
                Err(error) if error.is_transient() => return Err(error),
                Ok(running) if !running.is_empty() => {}
                // Any user may see their own, but not on Atlas's shared tiers, and on shards only with `inprog`.
                _ => break,
            }
            if round == 100 {
                tracing::warn!("waiting for MongoDB to finish the writes of an earlier attempt");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn assure_term(&self) -> Result<()> {
        match self.state.note(&self.term.pipeline, TERM).await? {
            Some((latest, _)) if latest.parse() == Ok(self.term.number) => Ok(()),
            _ => Err(Error::look_again("another attempt has begun")),
        }
    }

    fn tangle<'a>(
        &'a self,
        collection: &'a Collection,
        waiting: &'a mut HashSet<Bytes>,
    ) -> Tangle<'a> {
        Tangle {
            server: &self.server,
            collection,
            waiting,
        }
    }

    async fn write_to(
        &self,
        collection: &Collection,
        entries: &[Entry<'_>],
    ) -> Result<Vec<Refusal>> {
        let waiting = collection.waiting.read().await;
        if waiting.is_empty() {
            return bulk::write(&self.server, collection, entries).await;
        }
        drop(waiting);
        let mut waiting = collection.waiting.write().await;
        let mut tangle = self.tangle(collection, &mut waiting);
        tangle.supersede(entries).await?;
        let refusals = bulk::write(&self.server, collection, entries).await?;
        tangle.admit().await.map(|()| refusals)
    }

    fn explain(&self, refusal: &Refusal, write: &Write<Collection>) -> Result<Error> {
        let collection = &write.collection;
        let error = refusal.explain(&collection.place.to_string(), &Id(&write.id).to_string());
        let indexes = lock(&collection.indexes);
        // The source may have dropped the index since the last look, or the document may be ahead.
        let is_doubtful = match refusal.is_clash() {
            true => indexes.has_looked(),
            false => indexes.follows_some() && ![INVALID, TOO_LARGE].contains(&refusal.code),
        };
        match self.doubts.weigh(error, is_doubtful.into()) {
            again if again.asks_to_look_again() => Err(again),
            error => Ok(error),
        }
    }
}

/// The runs of writes to one collection, each with the place of its first.
fn runs(writes: &[Write<Collection>]) -> Vec<(usize, &Collection, Vec<Entry<'_>>)> {
    let (mut runs, mut first) = (Vec::new(), 0);
    for run in writes.chunk_by(|one, next| Arc::ptr_eq(&one.collection, &next.collection)) {
        let entries = run.iter().map(|write| Entry {
            id: Id(&write.id),
            body: write.body.as_deref(),
            fresh: write.fresh,
        });
        runs.push((first, &*run[0].collection, entries.collect()));
        first += run.len();
    }
    runs
}

#[async_trait]
impl Session for Tenure {
    type Collection = Collection;

    const NOUN: &str = "collection";

    fn name(&self, table: &TableName, chosen: Option<&str>) -> Result<String> {
        Ok(Place::choose(self.state.address.database(), table, chosen)?.to_string())
    }

    async fn open(&self, name: &str) -> Result<Option<Opened<Collection>>> {
        let place = Place::parse(name);
        let Some(listed) = place
            .look(&self.server)
            .await
            .during(|| format!("cannot look for {place}"))?
        else {
            return Ok(None);
        };
        if listed.kind != "collection" {
            return Err(Error::stop(format!(
                "{place} is a view or a time series, where no document can be replaced"
            ))
            .help("drop it, or choose another name with `destination`"));
        }
        if self.is_behind_router {
            place.refuse_other_shard_key(&self.server).await?;
        }
        self.watch.add(&place, &listed.uuid);
        Ok(Some(Opened {
            collection: Collection::new(place, listed.collation),
            identity: listed.uuid,
        }))
    }

    async fn create(&self, name: &str, target: &Target) -> Result<Opened<Collection>> {
        let place = Place::parse(name);
        let mut command = rawdoc! {"create": &*place.name};
        let collation = design_of(target).and_then(|design| collation_of(design));
        if let Some(Ok(collation)) = collation.map(RawDocumentBuf::try_from) {
            command.append(cstr!("collation"), collation);
        }
        let created = forgiving(
            &[NAMESPACE_EXISTS],
            self.server.change(&place.db, command).await,
        );
        created.during(|| format!("cannot create {place}"))?;
        let opened = self.open(name).await?;
        opened.ok_or_else(|| Error::look_again(format!("{place} has gone")))
    }

    async fn is_occupied(&self, Collection { place, .. }: &Collection) -> Result<bool> {
        let any = rawdoc! {"find": &*place.name, "projection": {"_id": 0, "none": {"$literal": 0}}, "limit": 1};
        Ok(!self.server.list(&place.db, any).await?.is_empty())
    }

    async fn adopt(&self, collection: &Collection) -> Result<()> {
        let (room, mut waiting) = (
            collection.place.waiting_room(),
            collection.waiting.write().await,
        );
        // A user who never has a room needs no right to drop one.
        match room.look(&self.server).await? {
            Some(_) => self.tangle(collection, &mut waiting).empty_room().await,
            None => Ok(()),
        }
    }

    async fn prepare(&self, collection: &Collection, target: &Target) -> Result<()> {
        let Some(design) = design_of(target) else {
            return Ok(());
        };
        let mut waiting = collection.waiting.write().await;
        let mut tangle = self.tangle(collection, &mut waiting);
        if !lock(&collection.indexes).has_looked() {
            tangle.recall().await?;
        }
        self.loosen(collection, target, design).await?;
        tangle.admit().await
    }

    async fn is_finished(&self, collection: &Collection, _: &Target) -> Result<bool> {
        Ok(lock(&collection.indexes).is_finished())
    }

    async fn finish(&self, collection: &Collection, target: &Target) -> Result<()> {
        self.prepare(collection, target).await?;
        self.tighten(collection).await
    }

    fn form(&self, _: &Arc<Collection>, target: &Target) -> Result<Box<dyn Form>> {
        Ok(Box::new(form::RowForm::new(target)?))
    }

    async fn write(&self, writes: &[Write<Collection>]) -> Result<Outcome> {
        self.assure_term().await?;
        let mut outcome = Outcome::default();
        for (first, collection, entries) in runs(writes) {
            let refusals = self.write_to(collection, &entries).await;
            for refusal in refusals.during(|| format!("cannot write to {}", collection.place))? {
                let at = first + refusal.index;
                match refusal.is_clash() {
                    true => outcome.clashes.push(at),
                    false => outcome
                        .refused
                        .push((at, self.explain(&refusal, &writes[at])?)),
                }
            }
        }
        Ok(outcome)
    }

    async fn untangle(&self, writes: &[Write<Collection>]) -> Result<Vec<(usize, Error)>> {
        self.assure_term().await?;
        // Documents that block each other need not have come together.
        let mut tangles = BTreeMap::<&Place, (&Collection, Vec<usize>, Vec<Entry>)>::new();
        for (first, collection, entries) in runs(writes) {
            let tangle =
                (tangles.entry(&collection.place)).or_insert((collection, Vec::new(), Vec::new()));
            tangle.1.extend(first..first + entries.len());
            tangle.2.extend(entries);
        }
        let mut refused = Vec::new();
        for (collection, places, entries) in tangles.into_values() {
            let mut waiting = collection.waiting.write().await;
            for refusal in self
                .tangle(collection, &mut waiting)
                .untangle(&entries)
                .await?
            {
                let at = places[refusal.index];
                refused.push((at, self.explain(&refusal, &writes[at])?));
            }
        }
        refused.sort_by_key(|(at, _)| *at);
        Ok(refused)
    }

    /// Dropping the collection would be faster, but would take the user's indexes, validator and
    /// sharding with it, and end their change streams.
    async fn clear(&self, collection: &Collection, _: bool) -> Result<()> {
        self.assure_term().await?;
        self.adopt(collection).await?;
        let place = &collection.place;
        let command =
            rawdoc! {"delete": &*place.name, "deletes": [{"q": {}, "limit": 0}], "ordered": false};
        let cleared = self.server.change_slowly(&place.db, command).await;
        cleared
            .and_then(|it| it.whole())
            .during(|| format!("cannot empty {place}"))
            .map(drop)
    }

    async fn look_up(
        &self,
        collection: &Collection,
        query: Query<'_>,
    ) -> Result<Option<Vec<Document>>> {
        let (server, place) = (&self.server, &collection.place);
        let found = match query {
            Query::Ids(ids) => lookup::documents(server, place, ids).await,
            Query::Digests(digests) => lookup::by_digests(server, place, digests).await,
            Query::Having {
                target,
                columns,
                values,
            } => lookup::having(server, collection, target, (columns, values)).await,
        };
        found.during(|| format!("cannot read from {place}"))
    }

    fn overlay(&self, body: &[u8], part: &[u8], id: &[u8], out: &mut Vec<u8>) -> Result<()> {
        form::overlay(body, part, Id(id), out)
    }

    async fn watch(&self) -> Result<()> {
        self.watch.look(&self.server, USUAL_WAIT).await
    }

    async fn end(&self) -> Result<()> {
        self.watch.look(&self.server, Duration::ZERO).await
    }
}
