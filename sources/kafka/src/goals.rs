//! Gives the stream's positions their meaning.
//!
//! Offsets in many partitions have no order, so a position is only a count of boundaries. An end
//! that is asked for is a position far ahead, to which the count leaps when every partition has
//! been read to where it ended then.

use std::collections::{HashMap, VecDeque};

use rowtide_client_kafka::{Extent, TopicFacts};
use rowtide_model::Position;

use crate::topics::Topics;

pub struct Goals {
    count: u64,
    open: VecDeque<Goal>,
}

struct Goal {
    count: u64,
    ends: HashMap<String, Vec<Extent>>,
}

impl Goals {
    pub fn new(from: Position) -> Self {
        Self {
            count: from.log,
            open: VecDeque::new(),
        }
    }

    pub fn add(&mut self, ends: HashMap<String, Vec<Extent>>) -> Position {
        let count = self.open.back().map_or(self.count, |goal| goal.count) + Position::LEAP;
        self.open.push_back(Goal { count, ends });
        Position::at(count)
    }

    /// A deleted topic would never be read to its end.
    pub fn keep_only(&mut self, found: &[TopicFacts]) {
        for goal in &mut self.open {
            let exists = |name: &String| found.binary_search_by(|it| it.name.cmp(name)).is_ok();
            goal.ends.retain(|name, _| exists(name));
        }
    }

    /// The position of a boundary. It moves if anything has `changed`.
    pub fn step(&mut self, topics: &Topics, changed: bool) -> Position {
        let limit = self.open.front().map_or(u64::MAX, |goal| goal.count - 1);
        self.count = limit.min(self.count + u64::from(changed));
        while let Some(goal) = self.open.pop_front_if(|goal| goal.is_reached(topics)) {
            self.count = goal.count;
        }
        Position::at(self.count)
    }
}

impl Goal {
    fn is_reached(&self, topics: &Topics) -> bool {
        self.ends.iter().all(|(name, ends)| {
            let cursors = topics.get(name).map_or(&[][..], |it| &it.place.partitions);
            let pairs = (0..).zip(cursors.iter().zip(ends));
            let mut ours =
                pairs.filter(|(partition, _)| topics.share.has_partition(name, *partition));
            cursors.len() >= ends.len() && ours.all(|(_, (cursor, it))| cursor.next >= it.end)
        })
    }
}
