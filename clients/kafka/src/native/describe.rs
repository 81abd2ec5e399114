//! Asks for the ids of topics, which the crate's metadata leaves out.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::slice;

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

use crate::handle::ANSWER;
use crate::producer::Session;

/// Leaves out topics that do not exist. A broker from before topic ids gives 0.
pub(crate) fn topic_ids(session: &Session, topics: &[&str]) -> Result<HashMap<String, u128>, Code> {
    let names: Result<Vec<_>, _> = topics.iter().copied().map(CString::new).collect();
    let names = names.map_err(|_| Code::InvalidTopic)?;
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let client = session.native.client().native_ptr();
    // SAFETY: the client is alive, the names are copied, and null options stand for the defaults.
    // Each object is destroyed once, after its last use; a late answer finds its queue disabled.
    unsafe {
        let asked = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let queue = sys::rd_kafka_queue_new(client);
        sys::rd_kafka_DescribeTopics(client, asked, std::ptr::null(), queue);
        let event = sys::rd_kafka_queue_poll(queue, ANSWER.as_millis() as c_int);
        let ids = match event.is_null() {
            true => Err(Code::OperationTimedOut),
            false => read(event),
        };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        sys::rd_kafka_TopicCollection_destroy(asked);
        ids
    }
}

/// # Safety
/// `event` must be the live answer to `DescribeTopics`.
unsafe fn read(event: *mut sys::rd_kafka_event_t) -> Result<HashMap<String, u128>, Code> {
    // SAFETY: everything that is read belongs to the event.
    unsafe {
        match sys::rd_kafka_event_error(event).into() {
            Code::NoError => {}
            code => return Err(code),
        }
        let (result, mut count) = (sys::rd_kafka_event_DescribeTopics_result(event), 0);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut ids = HashMap::new();
        if count == 0 {
            return Ok(ids);
        }
        for &topic in slice::from_raw_parts(topics, count) {
            match sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)).into() {
                Code::NoError => {}
                Code::UnknownTopicOrPartition => continue,
                code => return Err(code),
            }
            let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(topic));
            let id = sys::rd_kafka_TopicDescription_topic_id(topic);
            let high = sys::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned();
            let low = sys::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned();
            let id = u128::from(high) << 64 | u128::from(low);
            ids.insert(name.to_string_lossy().into_owned(), id);
        }
        Ok(ids)
    }
}
