//! Gets a lane's writes to the store, several requests at once, and keeps those that it would not take.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rowtide_courier::{Carrier, Courier, Reply};
use rowtide_model::{Error, Result, async_trait, lock};
use rustc_hash::FxHashMap;

use crate::tenure::Tenure;
use crate::{Later, Session, Write};

/// What a write adds to a request besides its id and body.
const FRAMING: usize = 64;
/// Less is not worth a request of its own.
const SMALLEST_SHARE: usize = 64 << 10;

pub fn weight(id: &Bytes, body: Option<&Bytes>) -> usize {
    FRAMING + id.len() + body.map_or(0, Bytes::len)
}

struct Porter<S: Session> {
    tenure: Arc<Tenure<S>>,
    /// With their serials.
    refused: Mutex<Vec<(u64, Error)>>,
    clashed: Mutex<Vec<Write<S::Collection>>>,
}

impl<S: Session> Porter<S> {
    fn note_refusals(
        &self,
        writes: &[Write<S::Collection>],
        refused: Vec<(usize, Error)>,
    ) -> Result<()> {
        for (place, error) in refused {
            match writes[place].serial {
                // Only a topic's or a file's record can be set aside.
                0 => return Err(error.beyond_the_record()),
                serial => lock(&self.refused).push((serial, error)),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<S: Session> Carrier for Porter<S> {
    type Parcel = Write<S::Collection>;

    fn weight(write: &Self::Parcel) -> usize {
        weight(&write.id, write.body.as_ref())
    }

    async fn carry(&self, writes: &[Self::Parcel]) -> Result<Reply> {
        self.tenure.stay_owner().await?;
        let mut outcome = self.tenure.session.write(writes).await?;
        match outcome.too_large {
            Some(error) if writes.len() == 1 => outcome.refused.push((0, error)),
            Some(error) => return Ok(Reply::TooLarge(error)),
            None => {}
        }
        self.note_refusals(writes, outcome.refused)?;
        lock(&self.clashed).extend(outcome.clashes.iter().map(|&place| writes[place].clone()));
        Ok(match outcome.later {
            Some(Later { places, after, why }) => Reply::Later {
                left: Some(places),
                after,
                why,
            },
            None => Reply::Delivered,
        })
    }
}

pub struct Dispatch<S: Session> {
    porter: Arc<Porter<S>>,
    courier: Courier<Porter<S>>,
}

impl<S: Session> Dispatch<S> {
    pub fn new(tenure: Arc<Tenure<S>>) -> Self {
        let (limits, trouble) = (tenure.limits, tenure.trouble.clone());
        let porter = Arc::new(Porter {
            tenure,
            refused: Mutex::default(),
            clashed: Mutex::default(),
        });
        let courier = Courier::new(porter.clone(), limits, trouble);
        Self { porter, courier }
    }

    /// No two of the writes since the last [`Self::drain`] may have the same id. `bytes` is about
    /// what they weigh.
    pub async fn send(
        &mut self,
        writes: impl Iterator<Item = Write<S::Collection>>,
        bytes: usize,
    ) -> Result<()> {
        let limits = self.porter.tenure.limits;
        // Shares of one size, as many for each line, so that the lines end together.
        let shares = bytes.div_ceil(limits.lines * limits.bytes).max(1) * limits.lines;
        let (size, mut share, mut weight) = ((bytes / shares).max(SMALLEST_SHARE), Vec::new(), 0);
        for write in writes {
            weight += Porter::<S>::weight(&write);
            share.push(write);
            if weight >= size {
                weight = 0;
                self.courier.send(std::mem::take(&mut share)).await?;
            }
        }
        self.courier.send(share).await
    }

    /// As [`Self::send`], for one of many small batches, which the lines join by themselves.
    pub async fn pass_on(&mut self, writes: Vec<Write<S::Collection>>) -> Result<()> {
        self.courier.send(writes).await
    }

    /// Waits until the store has answered every write.
    pub async fn drain(&mut self) -> Result<()> {
        self.courier.drain().await
    }

    pub fn has_clashes(&self) -> bool {
        !lock(&self.porter.clashed).is_empty()
    }

    /// Waits until every write is durable.
    pub async fn settle(&mut self) -> Result<()> {
        self.untangle().await?;
        self.heed_refusals()
    }

    /// Waits until every write is durable, or refused.
    pub async fn untangle(&mut self) -> Result<()> {
        self.drain().await?;
        let (porter, tenure) = (&self.porter, &self.porter.tenure);
        let clashed = std::mem::take(&mut *lock(&porter.clashed));
        if !clashed.is_empty() {
            porter.note_refusals(&clashed, tenure.session.untangle(&clashed).await?)?;
        }
        Ok(())
    }

    /// Why a write was refused, of the first of `serials` that was.
    pub fn refusal_among(&self, mut serials: impl Iterator<Item = u64>) -> Option<Error> {
        let refused = lock(&self.porter.refused);
        let by_serial =
            FxHashMap::from_iter(refused.iter().map(|(serial, error)| (*serial, error)));
        serials.find_map(|serial| by_serial.get(&serial).map(|&error| error.clone()))
    }

    /// Fails if a write was refused.
    pub fn heed_refusals(&self) -> Result<()> {
        let (porter, tenure) = (&self.porter, &self.porter.tenure);
        let refused = std::mem::take(&mut *lock(&porter.refused));
        let Some((_, first)) = refused.first() else {
            return Ok(());
        };
        let (first, mut setbacks) = (first.clone(), lock(&tenure.setbacks));
        let rejects = &mut setbacks.rejects;
        let known = rejects.len();
        rejects.extend(refused);
        Err(match rejects.len() > known {
            true => Error::look_again(first.message()),
            false => first.beyond_the_record(),
        })
    }
}
