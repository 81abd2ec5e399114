//! Turns changes into frames.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::sink::{Encoded, Encoder, ExistingRows, Stage, Target};
use rowtide_model::{
    Basis, Change, Error, Op, Record, Result, Shape, Table, Value, async_trait, lock,
};

use crate::admission::table_of;
use crate::cascade::{Cause, Speller};
use crate::claim::Claim;
use crate::frame::{Head, Kind, push};
use crate::key::{Ids, Key};
use crate::keyless::Keyless;
use crate::tenure::{Held, Tenure};
use crate::{Form, Session, is_sought_by_digest};

type Row<'a> = &'a [Value<'a>];

pub struct RowEncoder<S: Session> {
    tenure: Arc<Tenure<S>>,
    holding: Held<S>,
    shape: Arc<Shape>,
    form: Box<dyn Form>,
    ids: Ids,
    keyless: Option<Keyless>,
    is_sought: bool,
    /// Whether a record is a whole document, whatever fields it lacks. One that leaves a large value
    /// as it was comes with a `before`.
    is_flat: bool,
    speller: Speller,
    /// Whether the collection need not have every row.
    is_partial: bool,
    /// Whether it was emptied, so that the next row says what its ids are made of.
    is_emptied: bool,
    rejects: HashMap<u64, Error>,
    id: Vec<u8>,
    old_id: Vec<u8>,
}

impl<S: Session> RowEncoder<S> {
    pub fn new(tenure: &Arc<Tenure<S>>, holding: Held<S>, target: &Target) -> Result<Self> {
        let shape = &target.shape;
        let fields = shape.row().map_or(&[][..], |row| row.fields());
        let ids = Ids::new(shape, !tenure.reads_tables()).ok_or_else(|| {
            Error::stop(format!("the rows of {} lack their key", target.topic))
                .help("leave out the transform that removes or renames it")
        })?;
        let claim = tenure.claim(&holding.name);
        lock(&holding.target).get_or_insert_with(|| target.clone());
        Ok(Self {
            form: tenure.session.form(&holding.collection, target)?,
            keyless: (ids.is_keyless()).then(|| Keyless::new(&tenure.term.pipeline, fields)),
            is_sought: is_sought_by_digest(target),
            is_flat: table_of(target)?.basis == Basis::Flat,
            speller: Speller::new(shape, &claim.map(|claim| claim.plain).unwrap_or_default()),
            is_partial: target.replacing || target.incomplete || target.stage == Stage::Streaming,
            is_emptied: false,
            rejects: lock(&tenure.setbacks).rejects.clone(),
            tenure: tenure.clone(),
            shape: shape.clone(),
            id: Vec::new(),
            old_id: Vec::new(),
            holding,
            ids,
        })
    }

    fn append(&mut self, record: &Record<'_>, change: Change<'_>, out: &mut Vec<u8>) -> Result<()> {
        let origin = &record.origin;
        let head = |kind| Head {
            kind,
            holding: self.holding.number,
            serial: origin.serial,
            fresh: change.op != Op::Update || origin.moved,
            copied: origin.copied,
            may_miss: origin.superseded,
        };
        let [put, delete] = [Kind::Put, Kind::Delete].map(head);
        if change.op == Op::Truncate {
            let head = head(Kind::Truncate);
            self.note_truncate(origin.copied);
            return push(head, [&[]; 2], out, |_| Ok(()));
        }
        if origin.cascade {
            let fields = self.shape.row().map_or(&[][..], |row| row.fields());
            let cause = Cause::of(fields, &change, origin.committed_ms);
            return push(head(Kind::Cascade), [&[]; 2], out, |out| cause.write(out));
        }
        let (before, after) = match change.op {
            Op::Delete => (Some(change.before.ok_or_else(lacks_row)?), None),
            Op::Update => (change.before, Some(change.after.ok_or_else(lacks_row)?)),
            _ => (None, Some(change.after.ok_or_else(lacks_row)?)),
        };
        if let Some(row) = after {
            self.note_row(row);
        }
        let is_whole = change.op != Op::Update || (self.is_flat && before.is_none());
        let has_gaps = !is_whole && after.is_some_and(is_partial_row);
        if self.keyless.is_some() {
            if change.op == Op::Update && (before.is_none() || has_gaps) {
                return Err(lacks_row());
            }
            return self.append_keyless(record, put, [before, after], out);
        }

        let Self {
            form,
            ids,
            id,
            old_id,
            ..
        } = self;
        let old = before.filter(|_| origin.moved || after.is_none());
        if let Some(row) = old {
            ids.write(&mut **form, row, old_id)?;
        }
        let Some(row) = after else {
            return push(delete, [old_id, &[]], out, |_| Ok(()));
        };
        ids.write(&mut **form, row, id)?;
        let old_id = if old.is_some() { &*old_id } else { &*id };
        if has_gaps {
            let kind = Kind::Patch;
            let head = Head { kind, ..put };
            return push(head, [id, old_id], out, |out| form.body(id, row, out));
        }
        if old_id != id {
            push(delete, [old_id, &[]], out, |_| Ok(()))?;
        }
        let kind = if form.merges() { Kind::Merge } else { put.kind };
        push(Head { kind, ..put }, [id, &[]], out, |out| {
            form.body(id, row, out)
        })
    }

    fn append_keyless(
        &mut self,
        record: &Record<'_>,
        put: Head,
        [before, after]: [Option<Row<'_>>; 2],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Self { form, id, .. } = self;
        let keyless = self.keyless.as_mut().expect("the caller has looked");
        if let Some(row) = before {
            let head = Head {
                kind: Kind::Remove,
                may_miss: self.is_partial,
                ..put
            };
            push(head, [&[], &keyless.digest(row)?], out, |_| Ok(()))?;
        }
        let Some(row) = after else { return Ok(()) };
        let digest = keyless.digest(row)?;
        id.clear();
        form.keyless_id(keyless.id(&digest, &record.origin), id);
        let (head, digest) = (Head { fresh: true, ..put }, &digest[..]);
        let other = if self.is_sought { digest } else { &[] };
        push(head, [id, other], out, |out| form.body(id, row, out))
    }

    fn note_truncate(&mut self, copy_follows: bool) {
        self.is_emptied = true;
        self.tenure.update(&self.holding.name, |claim| {
            claim.key = None;
            // Before a copy no cascade is waiting that would go by the old ones.
            if let Some(table) = self.shape.table.as_deref().filter(|_| copy_follows) {
                claim.plain = Claim::all_plain(table);
                self.speller = Speller::new(&self.shape, &claim.plain);
            }
        });
    }

    #[inline]
    fn note_row(&mut self, row: Row<'_>) {
        let (tenure, name) = (&self.tenure, &self.holding.name);
        while let Some(column) = self.speller.spoilt_by(row) {
            tenure.update(name, |claim| claim.plain.remove(&column));
        }
        if std::mem::take(&mut self.is_emptied) {
            tenure.update(name, |claim| {
                claim.key.get_or_insert_with(|| Key::of(&self.shape));
            });
        }
    }
}

fn is_partial_row(row: Row<'_>) -> bool {
    row.iter().any(|value| matches!(value, Value::Absent))
}

fn lacks_row() -> Error {
    Error::bad_record("a change does not say which row it is for, or what became of it")
        .help("give the table a primary key, or have the source log whole rows")
}

impl<S: Session> Encoder for RowEncoder<S> {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        // A tombstone only repeats the delete before it.
        let Some(change) = Change::of(record) else {
            return Ok(Encoded::Done);
        };
        if !self.rejects.is_empty()
            && let Some(error) = self.rejects.get(&record.origin.serial)
        {
            lock(&self.tenure.setbacks)
                .passed
                .insert(record.origin.serial);
            if self.tenure.session.passes_over_refusals() {
                tracing::warn!("a record is passed over: {}", error.message());
                return Ok(Encoded::PassedOver);
            }
            return Err(error.clone());
        }
        let start = batch.len();
        let appended = self.append(record, change, batch);
        appended.inspect_err(|_| batch.truncate(start))?;
        Ok(Encoded::Done)
    }

    fn erase(&mut self, id: &[u8], batch: &mut Vec<u8>) -> Result<()> {
        let head = Head {
            kind: Kind::Delete,
            holding: self.holding.number,
            serial: 0,
            fresh: false,
            copied: false,
            may_miss: true,
        };
        push(head, [id, &[]], batch, |_| Ok(()))
    }
}

/// A run from Kafka may begin with a tombstone, which has only its topic and key. It is for the
/// collection that this topic has filled, and while there is none, there is nothing to delete.
pub struct TombstoneEncoder<S: Session> {
    tenure: Arc<Tenure<S>>,
    target: Target,
    bound: Option<RowEncoder<S>>,
}

impl<S: Session> TombstoneEncoder<S> {
    pub async fn bind(tenure: &Arc<Tenure<S>>, target: &Target) -> Result<Self> {
        let mut encoder = Self {
            tenure: tenure.clone(),
            target: target.clone(),
            bound: None,
        };
        encoder.adapt().await.map(|()| encoder)
    }

    fn filled(&self) -> Result<Option<String>> {
        let (claims, topic) = (lock(&self.tenure.claims), &table_of(&self.target)?.topic);
        let mut filled =
            (claims.iter()).filter(|(_, claim)| claim.topic == *topic && !claim.foreign);
        match (filled.next(), filled.next()) {
            (one, None) => Ok(one.map(|(name, _)| name.clone())),
            _ => Err(Error::bad_record(
                "a tombstone does not say which of its topic's tables it is for",
            )),
        }
    }
}

#[async_trait]
impl<S: Session> Encoder for TombstoneEncoder<S> {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        match &mut self.bound {
            Some(bound) => bound.encode(record, batch),
            None => Ok(self
                .filled()?
                .map_or(Encoded::Done, |_| Encoded::NeedsAdapting)),
        }
    }

    async fn adapt(&mut self) -> Result<()> {
        let (tenure, mut target) = (&self.tenure, self.target.clone());
        // Where topics are merged, the claim names only the first.
        let merges = tenure.existing_rows == ExistingRows::Merge;
        let is_ours = |name: &String| merges && tenure.claim(name).is_some_and(|it| !it.foreign);
        let shared = || tenure.name_of(&target).ok().filter(is_ours);
        let Some(name) = self.filled()?.or_else(shared) else {
            // The user's own documents stay, so one of them may be meant.
            if merges {
                let name = tenure.name_of(&target)?;
                if let Some(opened) = tenure.session.open(&name).await? {
                    self.bound = Some(RowEncoder::new(
                        tenure,
                        tenure.hold(&name, opened),
                        &target,
                    )?);
                }
            }
            return Ok(());
        };
        let (Some(holding), Some(claim)) = (tenure.reopen(&name).await?, tenure.claim(&name))
        else {
            let why = format!("{} `{name}` was removed or replaced", S::NOUN);
            return Err(tenure.replace(&[&target], &why).await);
        };
        let key = Key::of(&target.shape);
        // A key that is a single value has no name.
        let is_its =
            |known: &Key| known.agrees_with(&key) || (known.0.len(), key.0.len()) == (1, 1);
        if !claim.key.as_ref().is_none_or(is_its) {
            let problem = format!("a tombstone's key is not the key of {} `{name}`", S::NOUN);
            return Err(Error::bad_record(problem));
        }
        let table = Table {
            system: claim.system,
            name: claim.source,
            ..table_of(&target)?.clone()
        };
        let shape = Arc::make_mut(&mut target.shape);
        shape.table = Some(Arc::new(table));
        if let (Some(known), Some(guessed)) = (&claim.key, &mut shape.key) {
            *guessed = known.retype(guessed);
        }
        self.bound = Some(RowEncoder::new(tenure, holding, &target)?);
        Ok(())
    }
}
