//! Turns the markers that a truncate leaves in every partition into one truncate.
//!
//! Invariant: once no partition waits, the sink has from each partition exactly the records after
//! the last marker read there (its [`Cursor`]). At the end of the topic, that is the source's table.
//!
//! A partition waits at its marker until the others have reached theirs, so that as a rule nothing
//! from after the truncate has been sent when it clears the table. But a partition may lack the
//! marker: it was added later, we began behind it, or compaction has removed it. So whatever does
//! not wait at a marker when the truncate is sent is read again from its last one. That makes the
//! result right whichever markers are taken to be the same truncate. Their times only spare work.
//!
//! A waiting partition's cursor stays at the marker, and moves in the commit that holds the
//! truncate. So nothing else is stored: after a crash it waits again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowtide_client_kafka::Extent;

use crate::position::Cursor;

/// A writer without transactions gets this long to finish writing its markers.
const GRACE: Duration = Duration::from_secs(1);

pub struct Marker<R> {
    pub offset: i64,
    /// When the truncate was written, by its writer's clock.
    pub stamp: i64,
    pub record: R,
}

/// The partitions of one topic that wait.
pub struct Barrier<R> {
    waiting: BTreeMap<i32, Marker<R>>,
    raised: Instant,
    /// The partitions as they were after the grace. A marker that is not below the end is not there.
    pub extents: Option<Vec<Extent>>,
}

/// What is to be done for one truncate.
pub struct Release<R> {
    pub partition: i32,
    pub marker: Marker<R>,
    /// The partitions that go on from their new cursors.
    pub moved: Vec<i32>,
}

impl<R> Default for Barrier<R> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            raised: Instant::now(),
            extents: None,
        }
    }
}

impl<R> Barrier<R> {
    pub fn is_down(&self) -> bool {
        self.waiting.is_empty()
    }

    #[inline]
    pub fn holds(&self, partition: i32) -> bool {
        self.waiting.contains_key(&partition)
    }

    pub fn hold(&mut self, partition: i32, marker: Marker<R>) {
        if self.is_down() {
            *self = Self::default();
        }
        self.waiting.insert(partition, marker);
    }

    /// Whether it is time to set `extents`.
    pub fn wants_extents(&self) -> bool {
        self.extents.is_none() && self.raised.elapsed() >= GRACE
    }

    /// Whether each partition waits, or is known to lack a marker.
    pub fn is_reached(&self, cursors: &[Cursor]) -> bool {
        let mut free = self.free(cursors);
        !self.is_down()
            && free.all(|(partition, cursor)| {
                self.extent(partition)
                    .is_some_and(|it| cursor.next >= it.end)
            })
    }

    /// A partition that would have to be read again from an offset that it no longer has.
    pub fn beyond_recall(&self, cursors: &[Cursor]) -> Option<i32> {
        let is_gone = |&(partition, cursor): &(i32, &Cursor)| {
            let start = self.extent(partition).map_or(0, |it| it.start);
            cursor.since < cursor.next && cursor.since < start
        };
        self.free(cursors)
            .find(is_gone)
            .map(|(partition, _)| partition)
    }

    /// Lets the earliest truncate through. Partitions at a later one go on waiting.
    pub fn release(&mut self, cursors: &mut [Cursor]) -> Option<Release<R>> {
        let earliest = self.waiting.values().map(|marker| marker.stamp).min()?;
        let (mut moved, mut chosen) = (Vec::new(), None);
        for (partition, cursor) in (0..).zip(cursors) {
            match self.waiting.get(&partition) {
                Some(marker) if marker.stamp > earliest => continue,
                Some(marker) => {
                    *cursor = Cursor::at(marker.offset + 1);
                    chosen = self.waiting.remove_entry(&partition);
                }
                None if cursor.since == cursor.next => continue,
                None => cursor.next = cursor.since,
            }
            moved.push(partition);
        }
        (self.raised, self.extents) = (Instant::now(), None);
        chosen.map(|(partition, marker)| Release {
            partition,
            marker,
            moved,
        })
    }

    fn free<'a>(&self, cursors: &'a [Cursor]) -> impl Iterator<Item = (i32, &'a Cursor)> {
        let all = (0..).zip(cursors);
        all.filter(|(partition, _)| !self.holds(*partition))
    }

    fn extent(&self, partition: i32) -> Option<Extent> {
        self.extents.as_ref()?.get(partition as usize).copied()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[derive(Clone, Copy)]
    enum Item {
        Row(u32),
        Marker(i64),
    }

    /// Three partitions. With `damaged`, markers go missing and the writer's clock is random.
    fn topic(random: &mut Rng, damaged: bool) -> Vec<Vec<Item>> {
        let mut partitions = vec![Vec::new(); 3];
        for step in 0..40 {
            if random.u8(..6) > 0 {
                partitions[random.usize(..3)].push(Item::Row(step));
                continue;
            }
            let stamp = if damaged {
                random.i64(0..3)
            } else {
                step.into()
            };
            let reached = partitions.iter_mut().filter(|_| !damaged || random.bool());
            reached.for_each(|items| items.push(Item::Marker(stamp)));
        }
        partitions
    }

    /// Reads at uneven speed with crashes. Returns the table, and how many items were sent.
    fn read(partitions: &[Vec<Item>], random: &mut Rng) -> (Vec<u32>, usize) {
        let ends = || partitions.iter().map(|items| items.len() as i64);
        let (mut cursors, mut barrier) = ([Cursor::at(0); 3], Barrier::default());
        let (mut table, mut sent) = (Vec::new(), 0);
        while cursors.iter().zip(ends()).any(|(it, end)| it.next < end) {
            let index = random.usize(..3).min(random.usize(..3));
            let (partition, offset) = (index as i32, cursors[index].next);
            match partitions[index].get(offset as usize) {
                _ if random.u8(..30) == 0 => barrier = Barrier::default(),
                _ if barrier.holds(partition) => {
                    barrier.extents = Some(ends().map(|end| Extent { start: 0, end }).collect());
                }
                Some(&Item::Row(row)) => {
                    table.push(row);
                    (cursors[index].next, sent) = (offset + 1, sent + 1);
                }
                Some(&Item::Marker(stamp)) => {
                    let record = ();
                    barrier.hold(
                        partition,
                        Marker {
                            offset,
                            stamp,
                            record,
                        },
                    );
                }
                None => {}
            }
            if barrier.is_reached(&cursors) && barrier.release(&mut cursors).is_some() {
                table.clear();
                sent += 1;
            }
        }
        table.sort();
        (table, sent)
    }

    #[test]
    fn kf10_the_table_ends_with_the_rows_after_each_partitions_last_marker() {
        for seed in 0..2000 {
            let (mut random, damaged) = (Rng::with_seed(seed), seed % 4 > 0);
            let partitions = topic(&mut random, damaged);
            let row = |item: &Item| match item {
                Item::Row(row) => Some(*row),
                Item::Marker(_) => None,
            };
            let tails = partitions
                .iter()
                .flat_map(|it| it.iter().rev().map_while(row));
            let mut wanted: Vec<_> = tails.collect();
            wanted.sort();
            let (table, sent) = read(&partitions, &mut random);
            assert_eq!(table, wanted, "seed {seed}");
            assert!(damaged || sent == 40, "seed {seed}: something was repeated");
        }
    }

    #[test]
    fn kf10_rows_that_cannot_be_read_again_are_noticed() {
        let (mut barrier, cursors) = (Barrier::default(), [Cursor { since: 3, next: 8 }; 2]);
        let (offset, stamp, record) = (8, 0, ());
        barrier.hold(
            0,
            Marker {
                offset,
                stamp,
                record,
            },
        );
        for (start, partition) in [(3, None), (4, Some(1))] {
            barrier.extents = Some(vec![Extent { start, end: 8 }; 2]);
            assert_eq!(barrier.beyond_recall(&cursors), partition);
        }
    }
}
