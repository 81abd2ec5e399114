//! Gets one request's parcels through, by waiting and by splitting.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowtide_model::Result;

use crate::{Carrier, Limits, Reply, Trouble};

const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A shorter wait is how a busy server paces us, and no trouble.
const WORTH_TELLING: Duration = Duration::from_millis(800);

pub(crate) struct Delivery<C> {
    carrier: Arc<C>,
    trouble: Arc<Trouble>,
    most_parcels: usize,
    /// It shrinks when the receiver finds a request too large.
    most_bytes: AtomicUsize,
}

impl<C: Carrier> Delivery<C> {
    pub fn new(carrier: Arc<C>, limits: Limits, trouble: Arc<Trouble>) -> Self {
        Self {
            carrier,
            trouble,
            most_parcels: limits.parcels,
            most_bytes: limits.bytes.into(),
        }
    }

    /// Delivers one request from the front of `pile`, which is not empty. Returns its weight.
    pub async fn make(&self, pile: &mut VecDeque<C::Parcel>) -> Result<usize> {
        let (mut request, mut delivered) = (self.fill(pile), 0);
        let (mut back_off, mut _reported) = (FIRST_BACK_OFF, None);
        loop {
            let weight: usize = request.iter().map(C::weight).sum();
            match self.carrier.carry(&request).await? {
                Reply::Delivered => return Ok(delivered + weight),
                Reply::TooLarge(error) if request.len() == 1 => return Err(error),
                Reply::TooLarge(_) => {
                    self.most_bytes.fetch_min(weight / 2, Relaxed);
                    request.into_iter().rev().for_each(|it| pile.push_front(it));
                    request = self.fill(pile);
                }
                Reply::Later { left, after, why } => {
                    if let Some(left) = left.filter(|left| left.len() < request.len()) {
                        let mut places = 0..;
                        request.retain(|_| {
                            (places.next()).is_some_and(|it| left.binary_search(&it).is_ok())
                        });
                        delivered += weight - request.iter().map(C::weight).sum::<usize>();
                        (back_off, _reported) = (FIRST_BACK_OFF, None);
                        if request.is_empty() {
                            return Ok(delivered);
                        }
                    }
                    // Lines that were refused together should not come back together.
                    let wait = back_off.mul_f32(1.0 + fastrand::f32() / 4.0);
                    let wait = wait.max(after.unwrap_or_default());
                    if wait >= WORTH_TELLING {
                        tracing::warn!(
                            remedy = why.remedy(),
                            "{}; trying again in {wait:.1?}",
                            why.message()
                        );
                        _reported = Some(self.trouble.report(why));
                    }
                    tokio::time::sleep(wait).await;
                    back_off = (2 * back_off).min(LONGEST_BACK_OFF);
                }
            }
        }
    }

    fn fill(&self, pile: &mut VecDeque<C::Parcel>) -> Vec<C::Parcel> {
        let (most_bytes, mut bytes) = (self.most_bytes.load(Relaxed), 0);
        let fitting = pile.iter().take(self.most_parcels).take_while(|parcel| {
            bytes += C::weight(parcel);
            bytes <= most_bytes
        });
        let count = fitting.count().max(1);
        pile.drain(..count).collect()
    }
}
