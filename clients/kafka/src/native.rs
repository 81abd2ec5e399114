//! The calls of librdkafka that the rdkafka crate does not offer, and the only unsafe code.
//!
//! The crate's `send` looks its topic up in a list and takes several locks for each record. Its
//! `flush` ends before the broker threads have seen it, so records still wait out `linger.ms`.

#![allow(unsafe_code)]

mod consume;
mod describe;
mod token;

use std::ffi::{CString, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::{
    RD_KAFKA_MSG_F_COPY, rd_kafka_flush, rd_kafka_header_add, rd_kafka_headers_destroy,
    rd_kafka_headers_new, rd_kafka_message_t, rd_kafka_produce_batch, rd_kafka_producev,
    rd_kafka_resp_err_t, rd_kafka_topic_destroy, rd_kafka_topic_new, rd_kafka_topic_t,
    rd_kafka_vtype_t,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;

pub(crate) use self::consume::Fetcher;
pub(crate) use self::describe::{group_clients, topic_ids};
pub(crate) use self::token::set_token;
use crate::producer::{Message, Session};

/// A record's key and value. `None` is null.
pub type Pair<'a> = [Option<&'a [u8]>; 2];

/// One producer's handle on a topic.
pub struct Topic {
    handle: NonNull<rd_kafka_topic_t>,
    pub(crate) name: String,
    /// The client must outlive the handle.
    pub(crate) session: Arc<Session>,
}

// SAFETY: librdkafka's topic handles may be used, and destroyed, from any thread.
unsafe impl Send for Topic {}
// SAFETY: as above; producing takes librdkafka's own locks.
unsafe impl Sync for Topic {}

impl Topic {
    /// `None` if librdkafka refuses the name.
    pub(crate) fn new(session: Arc<Session>, name: &str) -> Option<Self> {
        let text = CString::new(name).ok()?;
        let client = session.native.client().native_ptr();
        // SAFETY: the client is alive, the name ends in a zero and is copied, and a null
        // configuration stands for the client's own.
        let handle = unsafe { rd_kafka_topic_new(client, text.as_ptr(), ptr::null_mut()) };
        Some(Self {
            handle: NonNull::new(handle)?,
            name: name.to_owned(),
            session,
        })
    }

    /// Queues records for one partition, in order. After an error, later ones may be queued
    /// without an earlier one, so the producer must not commit.
    pub(crate) fn produce<'a>(
        &self,
        partition: i32,
        records: impl Iterator<Item = Pair<'a>>,
    ) -> Result<(), Code> {
        let message = |[key, value]: Pair<'a>| rd_kafka_message_t {
            err: rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: ptr::null_mut(),
            partition,
            payload: address(value),
            len: value.map_or(0, <[u8]>::len),
            key: address(key),
            key_len: key.map_or(0, <[u8]>::len),
            offset: 0,
            _private: ptr::null_mut(),
        };
        let mut messages: Vec<_> = records.map(message).collect();
        let count = c_int::try_from(messages.len()).map_err(|_| Code::QueueFull)?;
        // SAFETY: `messages` has `count` entries, whose keys and values are borrowed for this whole
        // call. With the copy flag, librdkafka only reads them and keeps no pointer.
        let queued = unsafe {
            rd_kafka_produce_batch(
                self.handle.as_ptr(),
                partition,
                RD_KAFKA_MSG_F_COPY,
                messages.as_mut_ptr(),
                count,
            )
        };
        if queued == count {
            return Ok(());
        }
        let mut codes = messages.iter().map(|message| Code::from(message.err));
        Err(codes
            .find(|code| *code != Code::NoError)
            .unwrap_or(Code::Fail))
    }

    /// Queues one record with its time and headers, which the call for many has no room for.
    pub(crate) fn produce_one(&self, message: &Message<'_>) -> Result<(), Code> {
        use rd_kafka_vtype_t::*;
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        // SAFETY: each argument has the C type that its tag asks for, and the list has its end.
        // Keys, values and headers are copied. The list of headers is ours until the record is queued.
        let code = unsafe {
            let headers = match message.headers.len() {
                0 => ptr::null_mut(),
                count => rd_kafka_headers_new(count),
            };
            for (name, value) in message.headers {
                let (name_length, value_length) = (name.len() as isize, length(*value) as isize);
                let (name, value) = (name.as_ptr().cast(), address(*value));
                rd_kafka_header_add(headers, name, name_length, value, value_length);
            }
            #[rustfmt::skip]
            let code = rd_kafka_producev(
                self.session.native.client().native_ptr(),
                RD_KAFKA_VTYPE_RKT, self.handle.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION, message.partition,
                RD_KAFKA_VTYPE_MSGFLAGS, RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, address(message.key), length(message.key),
                RD_KAFKA_VTYPE_VALUE, address(message.value), length(message.value),
                RD_KAFKA_VTYPE_TIMESTAMP, message.time,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_END,
            );
            if Code::from(code) != Code::NoError && !headers.is_null() {
                rd_kafka_headers_destroy(headers);
            }
            code
        };
        match Code::from(code) {
            Code::NoError => Ok(()),
            code => Err(code),
        }
    }
}

fn address(bytes: Option<&[u8]>) -> *mut c_void {
    bytes.map_or(ptr::null_mut(), |bytes| bytes.as_ptr() as *mut c_void)
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: the handle is ours and is not used again. Queued records hold their own references.
        unsafe { rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

/// Has every queued record sent at once, and waits up to `limit` for the queue to empty.
pub(crate) fn flush(session: &Session, limit: Duration) {
    let millis = c_int::try_from(limit.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: the client is alive. The result only says whether the queue is empty, which the
    // caller finds out for itself.
    unsafe { rd_kafka_flush(session.native.client().native_ptr(), millis) };
}
