//! The source offsets that Java's workers have stored, and those that we store for their return.
//!
//! Our positions commit with the rows, and what we write here only shows them. So a record of ours is
//! never read back. One of Java's counts once: the commit that accepts it holds a receipt for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowtide_classes::{Offset, Offsets};
use rowtide_client_kafka::{Compacted, Item, Patience, Put};
use rowtide_model::{Checkpoint, Context, Entries, Result};
use serde_json::{Value as Json, json};

use crate::offsets::Position;

const RECEIPTS: &str = "source.inherited";

#[derive(Default)]
pub enum Legacy {
    #[default]
    None,
    /// A standalone worker's file, which is never written.
    File(Vec<Item>),
    Topic(Arc<Compacted>),
}

/// What Java has left for one connector.
#[derive(Default)]
pub struct Bequest {
    class: Option<Arc<dyn Offsets>>,
    /// Each with its receipt.
    offsets: Vec<(String, Offset)>,
}

/// The partition that a key names, if it is one of `connector`'s.
fn partition_of(connector: &str, item: &Item) -> Option<Json> {
    let (name, partition): (String, Json) = serde_json::from_str(&item.key).ok()?;
    (name == connector).then_some(partition)
}

fn offset_of(item: &Item) -> Json {
    // As text it is no offset of any class, which then says what it expects.
    let read = |bytes| serde_json::from_slice(bytes).unwrap_or_else(|_| "unreadable".into());
    item.value.as_deref().map_or(Json::Null, read)
}

impl Legacy {
    async fn items(&self, connector: &str) -> Result<Vec<(Json, Item)>> {
        let pick = |item: &Item| Some((partition_of(connector, item)?, item.clone()));
        Ok(match self {
            Self::None => Vec::new(),
            Self::File(items) => items.iter().filter_map(pick).collect(),
            Self::Topic(topic) => {
                topic.refresh(Patience::Complete).await?;
                topic.view(|latest| latest.items.values().filter_map(pick).collect())
            }
        })
    }

    pub(crate) async fn bequest(&self, connector: &str, position: &Position) -> Result<Bequest> {
        let Position::Source(Some(class)) = position else {
            return Ok(Bequest::default());
        };
        let mut offsets = Vec::new();
        for (partition, item) in self.items(connector).await? {
            let mut left = Offset {
                partition,
                offset: Json::Null,
            };
            // Java too passes over the partitions of an earlier config.
            let is_current = (class.alter(&Checkpoint::default(), &[left.clone()])).is_ok();
            if is_current && !item.is_signed {
                left.offset = offset_of(&item);
                let all = json!([item.key, item.offset, left.offset]).to_string();
                let receipt = hex::encode(&openssl::sha::sha256(all.as_bytes())[..8]);
                offsets.push((receipt, left));
            }
        }
        let class = Some(class.clone());
        Ok(Bequest { class, offsets })
    }

    /// With `is_whole`, the connector's other partitions are cleared.
    pub(crate) async fn leave(
        &self,
        connector: &str,
        offsets: Vec<Offset>,
        is_whole: bool,
    ) -> Result<()> {
        let Self::Topic(topic) = self else {
            return Ok(());
        };
        let (mut known, mut puts) = (self.items(connector).await?, Vec::<Put>::new());
        for Offset { partition, offset } in offsets {
            // Java finds a partition by its key's very bytes.
            let earlier = known.extract_if(.., |(it, _)| *it == partition).last();
            let key = match earlier {
                Some((_, item)) if offset_of(&item) == offset => continue,
                Some((_, item)) => item.key,
                None => json!([connector, partition]).to_string(),
            };
            puts.push((key, Some(offset.to_string().into_bytes())));
        }
        let others = known
            .into_iter()
            .filter(|(_, it)| is_whole && it.value.is_some());
        puts.extend(others.map(|(_, item)| (item.key, None)));
        topic.put(puts).await
    }
}

impl Bequest {
    fn news(&self, stored: &Checkpoint) -> Result<Vec<Offset>> {
        let known: BTreeSet<String> = stored.get(RECEIPTS)?.unwrap_or_default();
        let news = self.offsets.iter().filter(|it| !known.contains(&it.0));
        Ok(news.map(|(_, offset)| offset.clone()).collect())
    }

    pub fn is_accepted(&self, stored: &Checkpoint) -> Result<bool> {
        Ok(self.news(stored)?.is_empty())
    }

    /// What to commit, so that the connector goes on from there. Nothing if it has done so before.
    pub fn accept(&self, stored: &Checkpoint) -> Result<Entries> {
        let (Some(class), mut news) = (&self.class, self.news(stored)?) else {
            return Ok(Entries::default());
        };
        if news.is_empty() {
            return Ok(Entries::default());
        }
        let has_position = !class.show(stored)?.is_empty();
        news.retain(|it| has_position || !it.offset.is_null());
        let mut entries = match news.is_empty() {
            true => Entries::default(),
            false => {
                (class.alter(stored, &news)).during(|| "the offset that Connect has stored")?
            }
        };
        entries.merge(self.receipt());
        Ok(entries)
    }

    pub fn receipt(&self) -> Entries {
        let mut entries = Entries::default();
        if !self.offsets.is_empty() {
            entries.set(
                RECEIPTS,
                &Vec::from_iter(self.offsets.iter().map(|it| &it.0)),
            );
        }
        entries
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<BTreeSet<String>>("1/rare-entries", "/connect/source.inherited");
}
