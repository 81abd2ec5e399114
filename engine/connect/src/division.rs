//! How a position is dealt out among a connector's tasks, and put together again.
//!
//! Each task is dealt the whole of it, and moves only its own part.

use std::collections::BTreeMap;

use rowtide_classes::{Offset, Offsets};
use rowtide_model::settings::{Setting, Share};
use rowtide_model::{Checkpoint, Entries, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::offsets::{PLACES, Place, Position};

/// In the first task's checkpoint, unless that has the whole position. As an entry of the source's
/// it outlasts a first start that fails.
const ENTRY: &str = "source.division";
/// When a polling source first started, which `timestamp.initial=-1` counts from.
const ORIGIN: &str = "source.polling";

pub struct Division {
    /// The first task's.
    pub share: Share,
    /// Whether no task may start under it any more.
    pub is_closed: bool,
    /// A source's offsets as they were dealt.
    dealt: Vec<Offset>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    share: String,
    closed: bool,
    dealt: Vec<(Json, Json)>,
}

impl Division {
    pub fn new(share: &Share, position: &Position, whole: &Checkpoint) -> Result<Self> {
        Ok(Self {
            share: share.clone(),
            is_closed: false,
            dealt: match position {
                Position::Source(Some(class)) => class.show(whole)?,
                _ => Vec::new(),
            },
        })
    }

    pub fn load(first: &Checkpoint) -> Result<Option<Self>> {
        let Some(stored) = first.get::<Stored>(ENTRY)? else {
            return Ok(None);
        };
        let damaged = |why| Error::stop(format!("the stored entry `{ENTRY}` is damaged: {why}"));
        let dealt = stored.dealt.into_iter();
        Ok(Some(Self {
            share: Share::parse(&stored.share).map_err(damaged)?,
            is_closed: stored.closed,
            dealt: (dealt.map(|(partition, offset)| Offset { partition, offset })).collect(),
        }))
    }

    pub fn entries(self) -> Entries {
        let dealt = self.dealt.into_iter().map(|it| (it.partition, it.offset));
        let stored = Stored {
            share: self.share.to_string(),
            closed: self.is_closed,
            dealt: dealt.collect(),
        };
        let mut entries = Entries::default();
        entries.set(ENTRY, &stored);
        entries
    }

    pub fn close(mut self) -> Entries {
        self.is_closed = true;
        self.entries()
    }

    /// What to commit for a task other than the first, which has `earlier` from another division.
    pub fn deal(
        &self,
        position: &Position,
        whole: &Checkpoint,
        earlier: &Checkpoint,
    ) -> Result<Entries> {
        let is_outdated = |key: &&String| match position {
            Position::Group(_) => key.starts_with(PLACES),
            Position::Source(_) => !key.starts_with("sink."),
        };
        let mut entries = Entries::default();
        (earlier.0.keys().filter(is_outdated)).for_each(|key| entries.remove(key));
        match position {
            Position::Group(_) => {
                let places = whole.0.iter().filter(|(key, _)| key.starts_with(PLACES));
                places.for_each(|(key, place)| entries.set(key, place));
            }
            Position::Source(Some(class)) => {
                entries.merge(class.alter(&Checkpoint::default(), &self.dealt)?);
                (whole.0.get(ORIGIN).into_iter()).for_each(|origin| entries.set(ORIGIN, origin));
            }
            Position::Source(None) => {}
        }
        Ok(entries)
    }

    /// What to commit for the first task, so that it has the whole. `parts` are by task.
    pub fn merge(&self, position: &Position, parts: &[Checkpoint]) -> Result<Entries> {
        let mut entries = match position {
            Position::Group(_) => self.merge_places(parts)?,
            Position::Source(Some(class)) => self.merge_offsets(&**class, parts)?,
            Position::Source(None) => Entries::default(),
        };
        entries.remove(ENTRY);
        Ok(entries)
    }

    /// Where a partition's task has not met it yet, any other task knows where it begins.
    fn merge_places(&self, parts: &[Checkpoint]) -> Result<Entries> {
        let mut places = BTreeMap::new();
        for (task, part) in parts.iter().enumerate() {
            for (topic, place) in part.under::<Place>(PLACES)? {
                let merged = places.entry(topic).or_insert_with(|| place.clone());
                if merged.id != place.id {
                    continue;
                }
                for (partition, cursor) in (0..).zip(place.partitions) {
                    let is_its = self.share.task_of_partition(topic, partition) == task;
                    match merged.partitions.get_mut(partition as usize) {
                        Some(known) if is_its => *known = cursor,
                        Some(_) => {}
                        None => merged.partitions.push(cursor),
                    }
                }
            }
        }
        let mut entries = Entries::default();
        for (topic, place) in places {
            entries.set([PLACES, topic].concat(), &place);
        }
        Ok(entries)
    }

    /// A task that has not started yet still shows all that it was dealt.
    fn merge_offsets(&self, class: &dyn Offsets, parts: &[Checkpoint]) -> Result<Entries> {
        let mut latest = BTreeMap::new();
        for part in parts {
            for offset in class.show(part)? {
                let key = offset.partition.to_string();
                if !self.dealt.contains(&offset) || !latest.contains_key(&key) {
                    latest.insert(key, offset);
                }
            }
        }
        // The first task's own entries are more exact than their offsets.
        let known = class.show(&parts[0])?;
        let news = Vec::from_iter(latest.into_values().filter(|it| !known.contains(it)));
        class.alter(&parts[0], &news)
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Stored>("1/rare-entries", "/connect/source.division");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn checkpoint(next: &[i64]) -> Checkpoint {
        let cursors = Vec::from_iter(next.iter().map(|it| json!({"next": it, "since": 0})));
        let place = json!({"id": "1f", "partitions": cursors, "format": 1});
        Checkpoint([(format!("{PLACES}t"), place)].into())
    }

    #[test]
    fn each_partition_goes_on_where_its_own_task_has_left_it() {
        let division = Division {
            share: Share::parse("0/3:t").unwrap(),
            is_closed: true,
            dealt: Vec::new(),
        };
        // The first task has not seen the fourth partition, and the last has never committed.
        let parts = [
            checkpoint(&[9, 5, 5]),
            checkpoint(&[5, 2, 5, 0, 7]),
            Checkpoint::default(),
        ];
        let mut merged = Checkpoint::default();
        merged.apply(division.merge_places(&parts).unwrap());
        assert_eq!(merged, checkpoint(&[9, 2, 5, 0, 7]));
    }
}
