//! What the source keeps in the sink's checkpoint.

use std::collections::BTreeMap;

use rowtide_model::{Checkpoint, Entries, FORMAT, Result};
use serde::{Deserialize, Serialize};

const TOPIC: &str = "source.topic.";
const RECORDS: &str = "source.records";

/// Where a topic stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    format: u32,
    /// Kafka's id for the topic.
    pub id: Option<String>,
    pub partitions: Vec<Cursor>,
}

/// The records from `since` up to `next` are those of a partition that count in the sink.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Where we began, or the offset after the last truncate.
    pub since: i64,
    pub next: i64,
}

impl Cursor {
    pub fn at(offset: i64) -> Self {
        Self {
            since: offset,
            next: offset,
        }
    }
}

impl Place {
    pub fn new(id: Option<String>) -> Self {
        Self {
            format: FORMAT,
            id,
            partitions: Vec::new(),
        }
    }
}

/// The whole position, or the part of it that has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub topics: BTreeMap<String, Place>,
    /// How many records the pipeline has ever taken.
    pub records: u64,
}

impl Progress {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let topics = checkpoint.under(TOPIC)?.into_iter();
        Ok(Self {
            topics: topics.map(|(name, it)| (name.to_owned(), it)).collect(),
            records: checkpoint.get(RECORDS)?.unwrap_or(0),
        })
    }

    pub fn entries(&self) -> Entries {
        let mut entries = Entries::default();
        for (topic, place) in &self.topics {
            entries.set(format!("{TOPIC}{topic}"), place);
        }
        if !entries.is_empty() {
            entries.set(RECORDS, &self.records);
        }
        entries
    }

    pub fn merge(&mut self, later: Self) {
        self.topics.extend(later.topics);
        self.records = later.records;
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Place>("1/kafka-checkpoint", "/source.topic.shop.orders");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_position_is_read_back_unless_it_is_from_a_later_release() {
        let mut place = Place::new(Some("1f".into()));
        place.partitions.push(Cursor { since: 2, next: 9 });
        let progress = Progress {
            topics: [("a.b".into(), place)].into(),
            records: 7,
        };
        let mut checkpoint = Checkpoint::default();
        checkpoint.apply(progress.entries());
        let stored = r#"{"format":1,"id":"1f","partitions":[{"since":2,"next":9}]}"#;
        assert_eq!(checkpoint.0["source.topic.a.b"].to_string(), stored);
        assert_eq!(Progress::load(&checkpoint).unwrap(), progress);

        let later = serde_json::json!({"format": 2});
        checkpoint.0.insert("source.topic.c".into(), later);
        let error = Progress::load(&checkpoint).unwrap_err();
        assert_eq!(error.remedy(), Some("upgrade Rowtide"));
    }
}
