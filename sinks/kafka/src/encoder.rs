//! Serializes a record, chooses its partition, and refuses what its topic would.

use std::sync::Arc;

use rowtide_model::sink::{Encoded, Encoder};
use rowtide_model::{Context, Error, Op, Record, Result, async_trait};
use rowtide_schemas::converter::HeaderWriter;
use rowtide_schemas::{Serialized, json};

use crate::frame::{self, BATCH_OVERHEAD, EVERYWHERE, HEAD, Head, RECORD_OVERHEAD};
use crate::topics::Route;
use crate::{KafkaSink, partition};

/// Records with no key and no order go to one partition in runs of this many, to fill batches.
const RUN: u32 = 1024;

pub struct RecordEncoder {
    route: Arc<Route>,
    serialized: Serialized,
    unkeyed: u32,
    headers: HeaderWriter,
    /// The headers that every record gets, as a part of its frame.
    static_headers: Vec<u8>,
}

impl RecordEncoder {
    pub fn new(sink: &KafkaSink, route: Arc<Route>, serialized: Serialized) -> Self {
        let (headers, mut framed) = (&sink.config.headers.0, Vec::new());
        for (name, value) in headers {
            frame::push_header(&mut framed, name, Some(value.expose().as_bytes()));
        }
        Self {
            route,
            serialized,
            unkeyed: fastrand::u32(..),
            headers: HeaderWriter::new(sink.serializer.converters.header.clone()),
            static_headers: framed,
        }
    }

    /// May leave a part of the record behind unless it returns `Done`.
    fn append(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        let start = batch.len();
        batch.extend_from_slice(&[0; HEAD]);
        let has_key = !record.key.is_missing();
        if has_key && self.serialized.key(&record.key, batch)? == Encoded::NeedsAdapting {
            return Ok(Encoded::NeedsAdapting);
        }
        let key_end = batch.len();
        let has_value = !record.value.is_missing();
        if has_value && self.serialized.value(&record.value, batch)? == Encoded::NeedsAdapting {
            return Ok(Encoded::NeedsAdapting);
        }
        let value_length = batch.len() - key_end;
        for (name, value) in record.headers {
            let value = self.headers.write(value, record);
            frame::push_header(batch, name, value.during(|| format!("in header `{name}`"))?);
        }
        batch.extend_from_slice(&self.static_headers);
        let headers = batch.len() - key_end - value_length;
        let size = batch.len() - start - HEAD + RECORD_OVERHEAD + BATCH_OVERHEAD;
        if size > self.route.limit {
            return Err(self.too_large(record, size));
        }
        if record.time.is_some_and(|time| time < 0) {
            return Err(self.refuse(record, "has a time before 1970"));
        }
        let key = has_key.then(|| &batch[start + HEAD..key_end]);
        let head = Head {
            route: self.route.number,
            partition: self.partition(record, key)?,
            time: record.time.unwrap_or(0),
            key: key.map(<[u8]>::len),
            value: has_value.then_some(value_length),
            headers,
        };
        head.write(&mut batch[start..]);
        Ok(Encoded::Done)
    }

    fn partition(&mut self, record: &Record<'_>, key: Option<&[u8]>) -> Result<i32> {
        let partitions = self.route.partitions;
        if key.is_none() && self.route.compacted {
            let error = self.refuse(record, "has no key, which a compacted topic needs");
            return Err(error.help("add a primary key, or give the topic cleanup.policy=delete"));
        }
        Ok(match (record.partition, key) {
            _ if record.origin.op == Some(Op::Truncate) => EVERYWHERE,
            (Some(chosen), _) if (0..partitions).contains(&chosen) => chosen,
            (Some(chosen), _) => {
                let problem = format!("is for partition {chosen}, and the topic has {partitions}");
                return Err(self.refuse(record, &problem));
            }
            (None, Some(key)) => partition::of_key(key, partitions),
            // Only their order tells which rows a keyless table holds.
            (None, None) if record.shape.table.is_some() => 0,
            (None, None) => {
                self.unkeyed = self.unkeyed.wrapping_add(1);
                (self.unkeyed / RUN) as i32 % partitions
            }
        })
    }

    #[cold]
    fn too_large(&self, record: &Record<'_>, size: usize) -> Error {
        let Route { topic, limit, .. } = &*self.route;
        let problem = format!("takes {size} bytes, and the topic's limit is {limit}");
        self.refuse(record, &problem).help(format!(
            "raise max.message.bytes of topic {topic} (and past 100 MB the brokers' \
             socket.request.max.bytes), or exclude the large column"
        ))
    }

    #[cold]
    fn refuse(&self, record: &Record<'_>, problem: &str) -> Error {
        let mut which = "a record".to_owned();
        if let Some(table) = &record.shape.table {
            which += &format!(" of {}", table.name);
        }
        let mut key = Vec::new();
        if let Some(schema) = &record.shape.key
            && json::Writer::new(schema)
                .write(&record.key, &mut key)
                .is_ok()
        {
            which += &format!(" with key {:.200}", String::from_utf8_lossy(&key));
        }
        Error::bad_record(format!("{which} for topic {} {problem}", self.route.topic))
    }
}

#[async_trait]
impl Encoder for RecordEncoder {
    fn encode(&mut self, record: &Record<'_>, batch: &mut Vec<u8>) -> Result<Encoded> {
        let start = batch.len();
        let outcome = self.append(record, batch);
        if !matches!(outcome, Ok(Encoded::Done)) {
            batch.truncate(start);
        }
        outcome
    }

    async fn adapt(&mut self) -> Result<()> {
        self.serialized.adapt().await
    }
}
