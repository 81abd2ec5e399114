//! What a producer's queue holds, worked out from what was sent: librdkafka tells only the count.

use rustc_hash::FxHashSet;

/// The memory that queued records may take. One larger record is let through alone.
const QUEUE_BYTES: usize = 5 << 20;
/// librdkafka's own memory for a record.
const RECORD_OVERHEAD: usize = 200;

/// All figures are since the queue was last empty.
#[derive(Default)]
pub(crate) struct Backlog {
    /// An upper bound on the queue's memory.
    memory: usize,
    largest: usize,
    records: usize,
    bytes: usize,
    /// Topic handles, by address, with a partition.
    destinations: FxHashSet<(usize, i32)>,
}

impl Backlog {
    #[inline]
    pub fn add(&mut self, size: usize) {
        self.memory += size + RECORD_OVERHEAD;
        self.largest = self.largest.max(size + RECORD_OVERHEAD);
        self.records += 1;
        self.bytes += size;
    }

    pub fn add_destination(&mut self, topic: usize, partition: i32) {
        self.destinations.insert((topic, partition));
    }

    /// Takes note of how many records are left.
    pub fn observe(&mut self, in_flight: usize) {
        self.memory = self.memory.min(in_flight.saturating_mul(self.largest));
        if in_flight == 0 {
            (self.largest, self.records, self.bytes) = (0, 0, 0);
            self.destinations.clear();
        }
    }

    pub fn is_full(&self) -> bool {
        self.memory >= QUEUE_BYTES
    }

    /// Whether some partition is likely to have a full batch, which leaves without a flush.
    pub fn has_full_batch(&self, in_flight: usize, batch_size: usize) -> bool {
        let average = self.bytes.checked_div(self.records).unwrap_or(0);
        in_flight * average >= batch_size * self.destinations.len().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_room(backlog: &mut Backlog, in_flight: usize) -> bool {
        backlog.observe(in_flight);
        !backlog.is_full()
    }

    #[test]
    fn rt10_a_large_record_fills_the_queue_until_all_is_delivered() {
        let mut backlog = Backlog::default();
        backlog.add(3 * QUEUE_BYTES);
        backlog.add(100);
        assert!(!has_room(&mut backlog, 2));
        assert!(
            !has_room(&mut backlog, 1),
            "the small one may have left first"
        );
        assert!(has_room(&mut backlog, 0));
    }

    #[test]
    fn records_of_one_size_flow_without_emptying_the_queue() {
        let mut backlog = Backlog::default();
        (0..100).for_each(|_| backlog.add(QUEUE_BYTES / 8));
        assert!(!has_room(&mut backlog, 8));
        assert!(has_room(&mut backlog, 7));
    }

    #[test]
    fn records_spread_over_partitions_fill_no_batch() {
        let mut backlog = Backlog::default();
        (0..30).for_each(|_| backlog.add(100));
        assert!(backlog.has_full_batch(30, 1000));
        (0..4).for_each(|partition| backlog.add_destination(1, partition));
        assert!(!backlog.has_full_batch(30, 1000));
    }
}
