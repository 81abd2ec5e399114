//! Asks where partitions begin and end, and where a time falls in them.

use std::collections::HashMap;
use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use rowtide_model::{Error, Result};

use crate::cluster::{FEW, patiently};
use crate::error::from_kafka;
use crate::handle::{ANSWER, Handle, Reports};
use crate::{Cluster, Extent};

/// Topics with their partition counts.
type Counts = HashMap<String, i32>;
/// Topics with something for each partition.
type ByPartition<T> = HashMap<String, Vec<T>>;

impl Cluster {
    /// The extents of topics, each summed over its partitions. Open transactions are included.
    pub async fn extents(self: &Arc<Self>, topics: Counts) -> Result<HashMap<String, Extent>> {
        let sum = |(topic, extents): (String, Vec<Extent>)| {
            let start = extents.iter().map(|it| it.start).sum();
            let end = extents.iter().map(|it| it.end).sum();
            (topic, Extent { start, end })
        };
        let extents = self.partition_extents(topics).await?;
        Ok(extents.into_iter().map(sum).collect())
    }

    /// The extent of each partition. Open transactions are included.
    pub async fn partition_extents(
        self: &Arc<Self>,
        topics: Counts,
    ) -> Result<ByPartition<Extent>> {
        self.run(move |cluster| {
            if topics.values().sum::<i32>() as usize <= FEW {
                let ask = |(topic, count): (String, i32)| {
                    let extents = (0..count).map(|index| cluster.watermarks(&topic, index));
                    let extents = extents.collect::<Result<_>>()?;
                    Ok((topic, extents))
                };
                return topics.into_iter().map(ask).collect();
            }
            patiently(|| {
                let client = cluster.asker("read_uncommitted")?;
                let starts = list(&client, &topics, Offset::Beginning)?;
                let ends = list(&client, &topics, Offset::End)?;
                let pair = |(topic, starts): (String, Vec<Option<i64>>)| {
                    let extents = starts.into_iter().zip(&ends[&topic]);
                    let extents = extents.map(|(start, end)| {
                        let (start, end) = start.zip(*end).ok_or_else(unavailable)?;
                        Ok(Extent { start, end })
                    });
                    let extents = extents.collect::<Result<_>>()?;
                    Ok((topic, extents))
                };
                starts.into_iter().map(pair).collect()
            })
        })
        .await
    }

    /// The offset of each partition's first record at or after `time`, in milliseconds since 1970.
    /// With no such record or no time, it is where the committed records end.
    pub async fn offsets_at(
        self: &Arc<Self>,
        topics: Counts,
        time: Option<i64>,
    ) -> Result<ByPartition<i64>> {
        let ask = move |cluster: &Self| {
            let client = cluster.asker("read_committed")?;
            // The ends come first, so that a record written between the two is not passed over.
            let ends = list(&client, &topics, Offset::End)?;
            let timed = time.map(|time| list(&client, &topics, Offset::Offset(time)));
            let timed = timed.transpose()?;
            let choose = |(topic, ends): (String, Vec<Option<i64>>)| {
                let found = timed.as_ref().map_or(&ends, |timed| &timed[&topic]);
                let offsets = found.iter().zip(&ends);
                let offsets = offsets.map(|(found, end)| found.or(*end).ok_or_else(unavailable));
                let offsets = offsets.collect::<Result<_>>()?;
                Ok((topic, offsets))
            };
            ends.into_iter().map(choose).collect()
        };
        self.run(move |cluster| patiently(|| ask(cluster))).await
    }

    fn asker(&self, isolation: &str) -> Result<Handle<BaseConsumer<Reports>>> {
        Handle::new(&self.settings().client(&[("isolation.level", isolation)]))
    }
}

fn failed(error: KafkaError) -> Error {
    from_kafka(&error, "cannot read the offsets of topics")
}

fn unavailable() -> Error {
    failed(KafkaError::MetadataFetch(Code::OffsetNotAvailable))
}

/// Every topic is in the answer. `Offset::Offset` asks for a time.
fn list(
    client: &BaseConsumer<Reports>,
    topics: &Counts,
    edge: Offset,
) -> Result<ByPartition<Option<i64>>> {
    let (mut asked, mut found) = (TopicPartitionList::new(), ByPartition::new());
    for (topic, &count) in topics {
        found.insert(topic.clone(), vec![None; count as usize]);
        for partition in 0..count {
            let mut element = asked.add_partition(topic, partition);
            element.set_offset(edge).map_err(failed)?;
        }
    }
    if asked.count() == 0 {
        return Ok(found);
    }
    let answers = client.offsets_for_times(asked, ANSWER).map_err(failed)?;
    for answer in answers.elements() {
        answer.error().map_err(failed)?;
        if let (Offset::Offset(offset), Some(offsets)) =
            (answer.offset(), found.get_mut(answer.topic()))
        {
            offsets[answer.partition() as usize] = Some(offset);
        }
    }
    Ok(found)
}
