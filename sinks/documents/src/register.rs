//! A pipeline's checkpoint, on a shelf that can swap only one text at a time.
//!
//! That text is the *head*. It names the owner, holds the entries that have lately changed, and
//! points to the *base*, which holds the rest in pieces that never change. So a commit is one small
//! write, which fails once another owner has rewritten the head.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowtide_model::sink::{Owner, Store};
use rowtide_model::{Checkpoint, Entries, Error, FORMAT, Result, Stamped, async_trait, now_ms};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Revision, Shelf, System, Term};

const HEAD: &str = "head";
const REQUESTS: &str = "requests";
const PIECE_BYTES: usize = 900 << 10;
/// A head up to this size is never worth a new base.
const SMALL_HEAD: usize = 8 << 10;
/// Far more than can wait for a pipeline at once.
const KEPT_REQUESTS: usize = 5000;

#[derive(Default, Serialize, Deserialize)]
struct Head {
    instance: String,
    term: u64,
    base: Vec<String>,
    set: BTreeMap<String, serde_json::Value>,
    removed: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Requests {
    requests: Vec<(u64, serde_json::Value)>,
}

/// One pipeline's part of the shelf.
#[derive(Clone)]
struct Drawer {
    shelf: Arc<dyn Shelf>,
    pipeline: String,
}

impl Drawer {
    async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<(T, Revision)>> {
        let Some((text, revision)) = self.shelf.get(&self.pipeline, name).await? else {
            return Ok(None);
        };
        let stored = Checkpoint([(name.to_owned(), self.parse(&text)?)].into());
        Ok(stored.get(name)?.map(|content| (content, revision)))
    }

    fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T> {
        serde_json::from_str(text).map_err(|cause| self.damaged().because(cause))
    }

    fn damaged(&self) -> Error {
        let pipeline = &self.pipeline;
        Error::stop(format!(
            "the stored position of pipeline `{pipeline}` cannot be read"
        ))
        .help("restore it, or run `rowtide drop` to start the pipeline over")
    }

    /// The head, and the whole checkpoint.
    async fn read(&self) -> Result<Option<(Head, Revision, Checkpoint)>> {
        let mut failed_at = None;
        'anew: loop {
            let Some((head, revision)) = self.get::<Head>(HEAD).await? else {
                return Ok(None);
            };
            let mut text = String::new();
            for name in &head.base {
                match self.shelf.get(&self.pipeline, name).await? {
                    Some((piece, _)) => text.push_str(&piece),
                    None if failed_at.as_ref() == Some(&revision) => return Err(self.damaged()),
                    // The owner has just made a new base.
                    None => {
                        failed_at = Some(revision);
                        continue 'anew;
                    }
                }
            }
            let mut checkpoint = match text.is_empty() {
                true => Checkpoint::default(),
                false => self.parse(&text)?,
            };
            checkpoint.0.retain(|name, _| !head.removed.contains(name));
            checkpoint.0.extend(head.set.clone());
            return Ok(Some((head, revision, checkpoint)));
        }
    }

    async fn put(
        &self,
        name: &str,
        text: String,
        over: Option<&Revision>,
    ) -> Result<Option<Revision>> {
        self.shelf.put(&self.pipeline, name, text, over).await
    }
}

fn json(content: &impl Serialize) -> String {
    serde_json::to_string(content).expect("what is stored is plain data with text keys")
}

fn stamped(content: &impl Serialize) -> String {
    let format = FORMAT;
    json(&Stamped { format, content })
}

/// The owner's side. After an error it is not used again.
pub struct Register {
    drawer: Drawer,
    head: Head,
    revision: Revision,
    whole: Checkpoint,
    /// What a new base would cost to write, and what heads have cost since the last.
    base_bytes: usize,
    spent_bytes: usize,
}

impl Register {
    pub async fn take_over(shelf: Arc<dyn Shelf>, owner: &Owner) -> Result<Self> {
        let pipeline = owner.pipeline.clone();
        let drawer = Drawer { shelf, pipeline };
        loop {
            let (mut head, over, whole) = match drawer.read().await? {
                Some((head, revision, whole)) => (head, Some(revision), whole),
                None => Default::default(),
            };
            if owner.returning && head.instance != owner.instance {
                return Err(Error::taken_over(&owner.pipeline));
            }
            // The clock keeps it above the terms from before a `rowtide drop`.
            head.term = (head.term + 1).max(now_ms().unsigned_abs());
            head.instance.clone_from(&owner.instance);
            if let Some(revision) = drawer.put(HEAD, stamped(&head), over.as_ref()).await? {
                return Ok(Self {
                    base_bytes: head.base.len() * PIECE_BYTES,
                    spent_bytes: 0,
                    drawer,
                    head,
                    revision,
                    whole,
                });
            }
        }
    }

    pub fn term(&self) -> Term {
        Term {
            pipeline: self.drawer.pipeline.clone(),
            number: self.head.term,
        }
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.whole
    }

    pub async fn commit(&mut self, entries: Entries) -> Result<()> {
        for (name, value) in &entries.0 {
            self.head.removed.remove(name);
            match value {
                Some(value) => drop(self.head.set.insert(name.clone(), value.clone())),
                None if self.whole.0.contains_key(name) || !self.head.base.is_empty() => {
                    self.head.set.remove(name);
                    self.head.removed.insert(name.clone());
                }
                None => {}
            }
        }
        self.whole.apply(entries);
        let (mut text, mut outdated) = (stamped(&self.head), Vec::new());
        self.spent_bytes += text.len();
        if text.len() > PIECE_BYTES
            || (text.len() > SMALL_HEAD && self.spent_bytes > self.base_bytes)
        {
            let base = self.write_base().await?;
            outdated = std::mem::replace(&mut self.head.base, base);
            (self.head.set, self.head.removed) = Default::default();
            text = stamped(&self.head);
        }
        let Drawer { shelf, pipeline } = &self.drawer;
        let written = self.drawer.put(HEAD, text, Some(&self.revision)).await?;
        self.revision = written.ok_or_else(|| Error::taken_over(pipeline))?;
        for name in outdated {
            shelf.remove(pipeline, &name).await?;
        }
        Ok(())
    }

    async fn write_base(&mut self) -> Result<Vec<String>> {
        let (text, mut names) = (json(&self.whole), Vec::new());
        let mut rest = &*text;
        while !rest.is_empty() {
            let (piece, name);
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            name = format!("base.{:032x}", fastrand::u128(..));
            let written = self.drawer.put(&name, piece.to_owned(), None).await?;
            written.ok_or_else(|| Error::transient("cannot store the position"))?;
            names.push(name);
        }
        (self.base_bytes, self.spent_bytes) = (text.len(), 0);
        Ok(names)
    }
}

/// Fails unless `term` is still the latest.
pub async fn confirm(shelf: Arc<dyn Shelf>, term: &Term) -> Result<()> {
    let pipeline = term.pipeline.clone();
    match (Drawer { shelf, pipeline }).get::<Head>(HEAD).await? {
        Some((head, _)) if head.term == term.number => Ok(()),
        _ => Err(Error::taken_over(&term.pipeline)),
    }
}

/// Other processes' side.
pub struct ShelfStore<S>(pub Arc<S>);

impl<S: System> ShelfStore<S> {
    fn drawer(&self, pipeline: &str) -> Drawer {
        let (shelf, pipeline) = (self.0.shelf(), pipeline.to_owned());
        Drawer { shelf, pipeline }
    }
}

#[async_trait]
impl<S: System> Store for ShelfStore<S> {
    async fn read(&self, pipeline: &str) -> Result<Checkpoint> {
        let read = self.drawer(pipeline).read().await?;
        Ok(read.map(|(_, _, whole)| whole).unwrap_or_default())
    }

    async fn request(&self, pipeline: &str, request: &serde_json::Value) -> Result<u64> {
        let drawer = self.drawer(pipeline);
        loop {
            let (stored, over) = drawer.get::<Requests>(REQUESTS).await?.unzip();
            let mut requests = stored.unwrap_or_default().requests;
            let number = requests.last().map_or(0, |(number, _)| *number) + 1;
            requests.drain(..requests.len().saturating_sub(KEPT_REQUESTS));
            requests.push((number, request.clone()));
            let text = stamped(&Requests { requests });
            if drawer.put(REQUESTS, text, over.as_ref()).await?.is_some() {
                return Ok(number);
            }
        }
    }

    async fn requests(&self, pipeline: &str, after: u64) -> Result<Vec<(u64, serde_json::Value)>> {
        let stored = self.drawer(pipeline).get::<Requests>(REQUESTS).await?;
        let all = stored.into_iter().flat_map(|(stored, _)| stored.requests);
        Ok(all.filter(|(number, _)| *number > after).collect())
    }

    async fn forget(&self, pipeline: &str) -> Result<bool> {
        let shelf = self.0.shelf();
        let Some((head, _)) = shelf.get(pipeline, HEAD).await? else {
            return Ok(false);
        };
        // This is also the way out of a head that cannot be read.
        let base = serde_json::from_str::<Head>(&head).unwrap_or_default().base;
        self.0.forget(pipeline).await?;
        for name in [REQUESTS, HEAD]
            .into_iter()
            .chain(base.iter().map(String::as_str))
        {
            shelf.remove(pipeline, name).await?;
        }
        Ok(true)
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Stamped<Head>>("1/document-store", "/head");
    assert_opens::<Stamped<Requests>>("1/rare-entries", "/document-store/requests");
}
