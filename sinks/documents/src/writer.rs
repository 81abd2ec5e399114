//! One lane's writer.
//!
//! Invariant: the position is saved only after every write before it is durable, and what a replay
//! must know is saved before the writes that it speaks of. The stream's changes wait for the commit,
//! so a document gets one write between two commits, and no retry can put an older state over a newer.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use rowtide_model::sink::{Lane, Writer};
use rowtide_model::{Entries, Result, async_trait, lock};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cascade::Web;
use crate::claim::Removal;
use crate::copies::Ending;
use crate::dispatch::{Dispatch, weight};
use crate::frame::{Frame, Kind, frames};
use crate::setbacks::START_OVER;
use crate::stretch::{Doubt, Found, Played, Setting, Slot, State, play};
use crate::tenure::{Holding, Tenure};
use crate::{STRETCH_BYTES, Session, Write};

/// The runtime commits long before, unless its source gives it no chance.
const MOST_HELD_BYTES: usize = 4 * STRETCH_BYTES;
/// More choices of keyless rows would cost more to store than a copy after a crash.
const MOST_CHOICES: usize = 20_000;

pub struct DocumentWriter<S: Session> {
    tenure: Arc<Tenure<S>>,
    lane: Lane,
    dispatch: Dispatch<S>,
    held: Vec<Frame>,
    held_bytes: usize,
    /// The holdings from which keyless rows were removed since the last commit. Where an earlier
    /// attempt was at it too, those of its choices that we have not reached.
    removing: FxHashMap<u32, Option<Vec<Removal>>>,
    unrepeatable: FxHashSet<u32>,
    /// Whether a stretch was written since the last commit.
    has_written: bool,
    /// The holding whose table the stream has last begun to read whole.
    reading: Option<u32>,
}

impl<S: Session> DocumentWriter<S> {
    pub fn new(tenure: Arc<Tenure<S>>, lane: Lane) -> Self {
        Self {
            dispatch: Dispatch::new(tenure.clone()),
            held: Vec::new(),
            held_bytes: 0,
            removing: FxHashMap::default(),
            unrepeatable: FxHashSet::default(),
            has_written: false,
            reading: None,
            tenure,
            lane,
        }
    }

    /// Writes what is held, and waits for it.
    async fn flush(&mut self) -> Result<()> {
        self.dispatch.settle().await?;
        self.held_bytes = 0;
        for wave in waves(std::mem::take(&mut self.held)) {
            self.write_stretch(&wave).await?;
        }
        Ok(())
    }

    async fn write_stretch(&mut self, mut rest: &[Frame]) -> Result<()> {
        let tenure = self.tenure.clone();
        let web = lock(&tenure.web).clone();
        let mut count = rest.len();
        while !rest.is_empty() {
            count = count.min(rest.len());
            match self.rehearse(&web, rest, count).await? {
                Ok(Played {
                    doubt: Some(doubt), ..
                }) => return Err(tenure.give_up(&web, doubt).await),
                Ok(played) => {
                    self.apply(played).await?;
                    rest = &rest[count..];
                    count *= 2;
                }
                Err(_) if count > 1 => count /= 2,
                Err(holding) => {
                    let why = "one change has reached more documents than can be read back";
                    let doubt =
                        Doubt::new(web.all_from(rest[0].head.holding).chain([holding]), why);
                    return Err(tenure.give_up(&web, doubt).await);
                }
            }
        }
        Ok(())
    }

    /// Plays the first `count` frames until they want nothing, or too much of the holding named.
    async fn rehearse(
        &mut self,
        web: &Web,
        frames: &[Frame],
        count: usize,
    ) -> Result<Result<Played, u32>> {
        let (tenure, mut found) = (&*self.tenure, Found::default());
        let overlay = |body: &[u8], part: &[u8], id: &[u8], out: &mut Vec<u8>| {
            tenure.session.overlay(body, part, id, out)
        };
        let (forms, plain, promises) = Default::default();
        let mut setting = Setting {
            overlay: &overlay,
            web,
            forms,
            plain,
            promises,
        };
        let has = |kind| {
            frames[..count]
                .iter()
                .filter(move |it| it.head.kind == kind)
        };
        for number in FxHashSet::from_iter(has(Kind::Remove).map(|frame| frame.head.holding)) {
            let promises = Self::promises(tenure, &self.removing, number);
            setting.promises.extend(promises.map(|it| (number, it)));
        }
        let members = has(Kind::Cascade).take(1).flat_map(|_| &web.members);
        let mut plain = FxHashMap::default();
        for (&number, member) in members {
            let holding = tenure.numbered(number);
            setting.forms.insert(
                number,
                tenure.session.form(&holding.collection, &member.target)?,
            );
            plain.extend(
                tenure
                    .claim(&holding.name)
                    .map(|claim| (number, claim.plain)),
            );
        }
        loop {
            setting.plain.clone_from(&plain);
            let played = play(&mut setting, frames, count, &found)?;
            if played.wants.is_empty() {
                return Ok(Ok(played));
            }
            if let Some(holding) = found.read(tenure, web, played.wants).await? {
                return Ok(Err(holding));
            }
        }
    }

    fn promises(
        tenure: &Tenure<S>,
        removing: &FxHashMap<u32, Option<Vec<Removal>>>,
        number: u32,
    ) -> Option<Vec<Removal>> {
        let stored = || tenure.claim(&tenure.numbered(number).name)?.removing;
        removing.get(&number).map_or_else(stored, Clone::clone)
    }

    async fn apply(&mut self, mut played: Played) -> Result<()> {
        let tenure = self.tenure.clone();
        let mut slots = std::mem::take(&mut played.slots);
        slots.retain(|slot| slot.is_dirty);
        // While it is held, no copy that comes through a topic is taken to be over.
        let mut copying = tenure.copying.lock().await;
        let mut in_sight = Vec::new();
        for (number, copy_follows) in played.cleared.iter_mut().filter(|it| it.1) {
            let holding = tenure.numbered(*number);
            let ending = tenure.begin_copy(&holding, &mut copying).await?;
            self.reading = (ending == Some(Ending::WholeRead)).then_some(*number);
            *copy_follows = ending.is_some();
            in_sight.extend(ending.is_none().then_some(holding));
            copying.last_row = Instant::now();
        }
        // A replay would undo a move with what this commit has written before it.
        if std::mem::replace(&mut self.has_written, true) {
            let moved = slots.iter().filter(|it| it.goes_first);
            played.unrepeatable.extend(moved.map(|it| it.holding));
        }
        self.note(&mut played);
        tenure.save(&Entries::default()).await?;
        for (number, copy_follows) in played.cleared {
            let Holding {
                name, collection, ..
            } = &*tenure.numbered(number);
            tenure.stay_owner().await?;
            tenure.session.clear(collection, copy_follows).await?;
            tenure.update(name, |claim| claim.foreign = false);
        }
        for holding in in_sight {
            tenure.end_copy(&holding).await?;
        }
        // What goes makes room in a unique index for what comes.
        slots.sort_by_key(|it| {
            (
                !it.goes_first,
                it.holding,
                it.state != State::Gone,
                it.fresh,
            )
        });
        let (moved, rest) = slots.split_at(slots.partition_point(|it| it.goes_first));
        self.send(moved).await?;
        // One that is refused must still find its old document in a replay.
        self.dispatch.heed_refusals()?;
        // One that has clashed may need the place of its old document, and then exists only in memory.
        let exposed = if self.dispatch.has_clashes() {
            moved
        } else {
            &[]
        };
        self.expose(exposed, true).await?;
        self.send(rest).await?;
        // Untangling may delete a document before it writes it again.
        if self.dispatch.has_clashes() {
            self.note_unrepeatable(&played.revised);
            tenure.save(&Entries::default()).await?;
        }
        self.dispatch.untangle().await?;
        if let Some(error) = (self.dispatch).refusal_among(exposed.iter().map(|it| it.serial)) {
            let remedy = format!(
                "its key has changed, and its old document has gone: mend the cause, {START_OVER}"
            );
            return Err(error.beyond_the_record().help(remedy));
        }
        self.expose(exposed, false).await?;
        self.dispatch.heed_refusals()?;
        if slots.iter().any(|slot| slot.copied) {
            copying.last_row = Instant::now();
        }
        Ok(())
    }

    /// Waits until the store has answered.
    async fn send(&mut self, slots: &[Slot]) -> Result<()> {
        let parts = |slot: &Slot| (slot.id.clone(), slot.state.body().cloned());
        let bytes = slots.iter().map(|it| weight(&it.id, it.state.body())).sum();
        let mut addresses = Addresses::new(&self.tenure);
        let writes = slots.iter().map(|slot| Write {
            merges: matches!(slot.state, State::Merged(_)),
            fresh: slot.fresh,
            serial: slot.serial,
            ..addresses.write(slot.holding, slot.copied, parts(slot))
        });
        self.dispatch.send(writes, bytes).await?;
        self.dispatch.drain().await
    }

    /// Stores whether a crash would lose these documents, unless it calls for a copy anyway.
    async fn expose(&mut self, slots: &[Slot], is_exposed: bool) -> Result<()> {
        let tenure = &*self.tenure;
        let holdings = FxHashSet::from_iter(slots.iter().map(|it| it.holding));
        for &number in holdings.difference(&self.unrepeatable) {
            tenure.update(&tenure.numbered(number).name, |claim| {
                claim.unrepeatable = is_exposed.then_some(tenure.term.number);
            });
            tenure.save(&Entries::default()).await?;
        }
        Ok(())
    }

    /// The table that the stream was reading whole has all its rows.
    async fn end_read(&mut self) -> Result<()> {
        self.flush().await?;
        let Some(number) = self.reading.take() else {
            return Ok(());
        };
        self.tenure.stay_owner().await?;
        self.tenure.end_copy(&self.tenure.numbered(number)).await
    }

    /// Puts in the claims what a replay of these writes must know.
    fn note(&mut self, played: &mut Played) {
        let tenure = &*self.tenure;
        let name = |number| tenure.numbered(number).name.clone();
        for (number, _) in &played.cleared {
            self.removing.entry(*number).and_modify(|left| *left = None);
            let is_removing = played.choices.contains_key(number);
            tenure.update(&name(*number), |claim| {
                claim.removing.take_if(|_| !is_removing);
            });
        }
        for (number, column) in &played.spoilt {
            tenure.update(&name(*number), |claim| claim.plain.remove(column));
        }
        for (number, [mut choices, left]) in played.choices.drain() {
            let left = Self::promises(tenure, &self.removing, number).map(|_| left);
            let is_first = self.removing.insert(number, left).is_none();
            tenure.update(&name(number), |claim| {
                // Those of this commit's earlier stretches come first, and hold what was left then.
                let mut all = claim
                    .removing
                    .take()
                    .filter(|_| !is_first)
                    .unwrap_or_default();
                let known = FxHashSet::from_iter(&all);
                choices.retain(|choice| !known.contains(choice));
                all.append(&mut choices);
                if all.len() > MOST_CHOICES {
                    played.unrepeatable.insert(number);
                    all.clear();
                }
                claim.removing = Some(all);
            });
        }
        self.note_unrepeatable(&played.unrepeatable);
    }

    fn note_unrepeatable(&mut self, holdings: &FxHashSet<u32>) {
        let tenure = &*self.tenure;
        for &number in holdings {
            self.unrepeatable.insert(number);
            tenure.update(&tenure.numbered(number).name, |claim| {
                claim.unrepeatable = Some(tenure.term.number)
            });
        }
    }
}

/// Only the store knows what a merge makes of a document, so merges cannot be folded. Among them,
/// each document's first change goes in the first wave, its second in the next, and so on.
fn waves(frames: Vec<Frame>) -> Vec<Vec<Frame>> {
    if frames.iter().all(|frame| frame.head.kind != Kind::Merge) {
        return vec![frames];
    }
    let (mut waves, mut counts) = (Vec::<Vec<_>>::new(), FxHashMap::default());
    for frame in frames {
        let earlier = counts
            .entry((frame.head.holding, frame.id.clone()))
            .or_insert(0);
        match waves.get_mut(*earlier) {
            Some(wave) => wave.push(frame),
            None => waves.push(vec![frame]),
        }
        *earlier += 1;
    }
    waves
}

/// Makes writes, and asks the tenure only once about each holding.
struct Addresses<'t, S: Session> {
    tenure: &'t Tenure<S>,
    known: FxHashMap<u32, (Arc<S::Collection>, bool)>,
}

impl<'t, S: Session> Addresses<'t, S> {
    fn new(tenure: &'t Tenure<S>) -> Self {
        let known = FxHashMap::default();
        Self { tenure, known }
    }

    #[inline]
    fn write(
        &mut self,
        number: u32,
        copied: bool,
        (id, body): (Bytes, Option<Bytes>),
    ) -> Write<S::Collection> {
        let (collection, is_loading) = match self.known.entry(number) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let holding = self.tenure.numbered(number);
                let is_loading = self
                    .tenure
                    .claim(&holding.name)
                    .is_some_and(|it| it.loading);
                new.insert((holding.collection.clone(), is_loading))
            }
        };
        Write {
            collection: collection.clone(),
            loading: copied && *is_loading,
            merges: false,
            fresh: true,
            serial: 0,
            id,
            body,
        }
    }
}

#[async_trait]
impl<S: Session> Writer for DocumentWriter<S> {
    async fn write(&mut self, batch: Vec<u8>) -> Result<()> {
        if batch.is_empty() {
            return self.end_read().await;
        }
        self.held_bytes += batch.len();
        self.held.extend(frames(batch.into()));
        // A copy has each row once, so its rows need not wait for each other.
        if self.lane != Lane::Stream && self.held.iter().all(|it| it.head.kind == Kind::Put) {
            self.tenure.save(&Entries::default()).await?;
            let mut addresses = Addresses::new(&self.tenure);
            let write = |it: Frame| addresses.write(it.head.holding, true, (it.id, Some(it.body)));
            self.held_bytes = 0;
            return self
                .dispatch
                .pass_on(self.held.drain(..).map(write).collect())
                .await;
        }
        match self.held_bytes >= MOST_HELD_BYTES {
            true => self.flush().await,
            false => Ok(()),
        }
    }

    async fn commit(&mut self, entries: &Entries) -> Result<()> {
        self.flush().await?;
        self.has_written = false;
        let tenure = &self.tenure;
        let name = |number| tenure.numbered(number).name.clone();
        lock(&tenure.setbacks).forget_passed();
        tenure
            .save_with(entries, || {
                for (number, left) in self.removing.drain() {
                    let left = left.filter(|left| !left.is_empty());
                    tenure.update(&name(number), |claim| claim.removing = left);
                }
                for number in self.unrepeatable.drain() {
                    tenure.update(&name(number), |claim| claim.unrepeatable = None);
                }
            })
            .await
    }
}
