//! What a store of documents implements. An id and a body are bytes in its own encoding.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rowtide_courier::Limits;
use rowtide_model::read_back::cannot_read_back;
use rowtide_model::sink::{Refusals, Target};
use rowtide_model::{Arena, Error, Finding, Result, TableName, Value, async_trait};

use crate::Archive;

/// A configured server. Making one does no I/O.
#[async_trait]
pub trait System: Send + Sync + 'static {
    type Session: Session;

    /// As [`Capabilities::indexes`](rowtide_model::sink::Capabilities::indexes).
    const TAKES_INDEXES: bool = false;

    /// For each lane.
    fn limits(&self) -> Limits;

    fn refusals(&self) -> Refusals {
        Refusals::default()
    }

    /// As [`Sink::identify`](rowtide_model::sink::Sink::identify).
    async fn identify(&self) -> Result<String>;

    /// As [`Sink::location`](rowtide_model::sink::Sink::location).
    async fn location(&self) -> Result<String> {
        self.identify().await
    }

    /// As [`Sink::check`](rowtide_model::sink::Sink::check).
    async fn check(&self) -> Result<Vec<Finding>>;

    fn shelf(&self) -> Arc<dyn Shelf>;

    /// Called once `term` is on the shelf. From here on, a request of an earlier term should fail.
    async fn begin(&self, term: &Term) -> Result<Self::Session>;

    /// Opens the collection that [`Session::name`] gives, for reading. It changes nothing.
    async fn archive(&self, _table: &TableName, _chosen: Option<&str>) -> Result<Box<dyn Archive>> {
        Err(cannot_read_back())
    }

    /// For `rowtide drop`: removes what terms have left beside the shelf, never the user's data.
    async fn forget(&self, _pipeline: &str) -> Result<()> {
        Ok(())
    }
}

/// One attempt's right to write.
#[derive(Clone, Debug)]
pub struct Term {
    pub pipeline: String,
    /// Above that of every earlier attempt.
    pub number: u64,
}

/// Small texts in the store itself, by pipeline and name. None is over 1 MB. Each write is durable
/// when it returns, and a read finds the latest.
#[async_trait]
pub trait Shelf: Send + Sync {
    /// It creates nothing.
    async fn get(&self, pipeline: &str, name: &str) -> Result<Option<(String, Revision)>>;

    /// Writes only if the text is at revision `over`, or is missing where that is `None`.
    /// Returns the new revision if it has written.
    async fn put(
        &self,
        pipeline: &str,
        name: &str,
        text: String,
        over: Option<&Revision>,
    ) -> Result<Option<Revision>>;

    /// It is no error if the text is missing.
    async fn remove(&self, pipeline: &str, name: &str) -> Result<()>;
}

/// Tells one write of a text from every other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(pub String);

/// What one [`Term`] does. The lanes call it at the same time.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    /// An index or a collection. Each is opened once in a term.
    type Collection: Send + Sync + 'static;

    /// What users call one: `index` or `collection`.
    const NOUN: &str;

    /// The collection for a table, or for the `destination` that the user has chosen for it.
    fn name(&self, table: &TableName, chosen: Option<&str>) -> Result<String>;

    /// `None` if it does not exist.
    async fn open(&self, name: &str) -> Result<Option<Opened<Self::Collection>>>;

    /// Creates a collection that `open` has not found.
    async fn create(&self, name: &str, target: &Target) -> Result<Opened<Self::Collection>>;

    /// Whether it holds a document, which need not be searchable yet.
    async fn is_occupied(&self, collection: &Self::Collection) -> Result<bool>;

    /// The collection is this pipeline's from now on, with the documents that it has. Removes what
    /// another has kept beside it. [`Session::clear`] does that too.
    async fn adopt(&self, _collection: &Self::Collection) -> Result<()> {
        Ok(())
    }

    /// Shows it the table as it is today, while no writer has anything uncommitted. It is called
    /// again and again, and must be cheap when there is nothing to do.
    async fn prepare(&self, _collection: &Self::Collection, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// As [`Lease::is_finished`](rowtide_model::sink::Lease::is_finished), for one table.
    async fn is_finished(&self, _collection: &Self::Collection, _target: &Target) -> Result<bool> {
        Ok(true)
    }

    /// As [`Lease::finish`](rowtide_model::sink::Lease::finish), for one table.
    async fn finish(&self, _collection: &Self::Collection, _target: &Target) -> Result<()> {
        Ok(())
    }

    /// Rows have the fields of `target.shape.row()`, and the key is `target.shape.key`'s. Documents
    /// of earlier shapes may still be on their way, so what alters the collection belongs in `write`.
    /// For a tombstone the shape may have only the key, and its table the right `system`.
    fn form(&self, collection: &Arc<Self::Collection>, target: &Target) -> Result<Box<dyn Form>>;

    /// One request. No two of the writes that are in flight have the same id, and those of a
    /// collection come together. Fail if its fate is unknown: the next term sends it again.
    async fn write(&self, writes: &[Write<Self::Collection>]) -> Result<Outcome>;

    /// Writes those that have [clashed](Outcome::clashes), once the lane's other writes are done.
    /// Returns those that it refuses, by their places.
    async fn untangle(&self, _writes: &[Write<Self::Collection>]) -> Result<Vec<(usize, Error)>> {
        Ok(Vec::new())
    }

    /// Removes every document, while nothing is in flight to it. If a `copy_follows`, readers may go
    /// on seeing the old ones until [`Session::loaded`], also after a kill; lookups may not.
    async fn clear(&self, collection: &Self::Collection, copy_follows: bool) -> Result<()>;

    /// The copy that [`Write::loading`] or [`Session::clear`] spoke of is over. It may have begun in
    /// an earlier term, and this may be called twice.
    async fn loaded(&self, _collection: &Self::Collection) -> Result<()> {
        Ok(())
    }

    /// Finds documents, and sees every write that is done. `None` if they are too many for one
    /// reply, or the store cannot search so. More than was asked for does no harm.
    async fn look_up(
        &self,
        collection: &Self::Collection,
        query: Query<'_>,
    ) -> Result<Option<Vec<Document>>>;

    /// Appends the stored `body` with the top-level fields that `part` has, as the document `id`.
    /// That may be another id than the body was stored under.
    fn overlay(&self, body: &[u8], part: &[u8], id: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Whether a topic's record that it refuses is only logged, and is no bad record.
    fn passes_over_refusals(&self) -> bool {
        false
    }

    /// Called every second or two. Ask to [look again](Error::look_again) if a collection that is
    /// open has gone or was replaced.
    async fn watch(&self) -> Result<()>;

    /// The pipeline is ending in good order, maybe in the middle of a copy.
    async fn end(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Opened<C> {
    pub collection: C,
    /// Differs once someone else has removed the collection and made another of that name.
    pub identity: String,
}

/// Turns the rows of one shape into documents. After an error, `out` may end in a part of one.
pub trait Form: Send {
    /// `key` has a value for each field of the shape's key. Keys that differ get ids that differ.
    fn id(&mut self, key: &[Value<'_>], out: &mut Vec<u8>) -> Result<()>;

    /// The id for a row with no key. `text` is ASCII: a [`DIGEST`] of the row, then what tells it
    /// from its like.
    fn keyless_id(&mut self, text: &str, out: &mut Vec<u8>);

    /// The document `id`. An absent value gets no field.
    fn body(&mut self, id: &[u8], row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()>;

    /// Whether a body is to be [merged](Write::merges) into its document. Such a pipeline has only
    /// rows with keys, and deletes.
    fn merges(&self) -> bool {
        false
    }

    /// What a stored document has for a column of integers, decimals, dates, text, UUIDs or bytes:
    /// `Int`, `Date`, `Bytes`, or `Text`, which for a number is its digits. `Null` if it has nothing;
    /// `None` for anything else.
    fn field<'a>(&self, body: &'a [u8], column: usize, arena: &'a Arena) -> Option<Value<'a>>;
}

/// How many characters at the start of a [keyless id](Form::keyless_id) are the same for like rows.
pub const DIGEST: usize = 32;

/// Whether a keyless table's rows may be updated or deleted, and so be sought by [`Query::Digests`].
/// Plain records from a topic or a file are only ever added.
pub fn is_sought_by_digest(target: &Target) -> bool {
    let mut table = target.shape.table.iter();
    table.any(|table| table.key.is_empty() && *table.system != *"kafka")
}

pub struct Write<C> {
    pub collection: Arc<C>,
    pub id: Bytes,
    /// `None` deletes the document, which need not exist.
    pub body: Option<Bytes>,
    /// Whether the store is to merge the body into the document that it has, if any.
    pub merges: bool,
    /// A hint: the store probably has no such document yet.
    pub fresh: bool,
    /// Whether it is part of a copy into a collection that began empty, which nobody reads yet.
    pub loading: bool,
    pub(crate) serial: u64,
}

impl<C> Clone for Write<C> {
    fn clone(&self) -> Self {
        Self {
            collection: self.collection.clone(),
            id: self.id.clone(),
            body: self.body.clone(),
            ..*self
        }
    }
}

/// What became of a request. Writes are named by their places in it, ascending, and those that are
/// not named are durable.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Nothing was written, and a smaller request might be.
    pub too_large: Option<Error>,
    /// The store is busy, and surely has not taken these.
    pub later: Option<Later>,
    /// It will never take these. Each error names the collection and the document.
    pub refused: Vec<(usize, Error)>,
    /// Another document has the same value in a unique index, and may be about to lose it.
    pub clashes: Vec<usize>,
}

#[derive(Debug)]
pub struct Later {
    pub places: Vec<usize>,
    pub after: Option<Duration>,
    pub why: Error,
}

#[derive(Clone, Copy)]
pub enum Query<'a> {
    Ids(&'a [Bytes]),
    /// The documents whose [keyless ids](Form::keyless_id) begin with one of these. Bodies may be empty.
    Digests(&'a [&'a str]),
    /// The documents that have one of the `values` in `columns`, which are places in the target's
    /// rows and make up a foreign key. Text must match in any case of its ASCII letters. This comes
    /// often, so it is worth an index.
    Having {
        target: &'a Target,
        columns: &'a [usize],
        values: &'a [&'a [Value<'a>]],
    },
}

pub struct Document {
    pub id: Bytes,
    pub body: Bytes,
}
