//! Takes records from librdkafka in batches. The crate's `poll` allocates, reads the clock and
//! takes several locks for each one.
//!
//! Partitions are started one by one into a queue of our own, with no group. Logs and connection
//! errors stay on the client's main queue.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Notify;

use crate::consumer::RawHeader;
use crate::handle::{Handle, Reports};

pub(crate) struct Fetcher {
    queue: NonNull<sys::rd_kafka_queue_t>,
    topics: Vec<Started>,
    /// Boxed, since the queue keeps its address.
    pub arrived: Box<Notify>,
    batch: Vec<Fetched>,
    /// The last field, since the client must outlive all of the above.
    pub client: Arc<Handle<BaseConsumer<Reports>>>,
}

struct Started {
    handle: NonNull<sys::rd_kafka_topic_t>,
    partitions: Vec<i32>,
}

// SAFETY: librdkafka's queues, topics and messages may be used, and destroyed, from any thread.
unsafe impl Send for Fetcher {}

unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, arrived: *mut c_void) {
    // SAFETY: this is the fetcher's `arrived`, and the callback is removed before that is freed.
    unsafe { &*arrived.cast::<Notify>() }.notify_one();
}

fn last_error() -> Code {
    // SAFETY: it reads a thread-local number.
    unsafe { sys::rd_kafka_last_error() }.into()
}

impl Fetcher {
    pub fn new(client: Handle<BaseConsumer<Reports>>) -> Self {
        let arrived = Box::new(Notify::new());
        // SAFETY: the client is alive, and `Drop` removes the callback.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_new(client.client().native_ptr());
            let opaque = ptr::from_ref(&*arrived).cast_mut().cast();
            sys::rd_kafka_queue_cb_event_enable(queue, Some(wake), opaque);
            queue
        };
        Self {
            queue: NonNull::new(queue).expect("librdkafka aborts when it cannot allocate"),
            topics: Vec::new(),
            arrived,
            batch: Vec::new(),
            client: client.into(),
        }
    }

    /// Returns the topic's number, which counts from 0. Each topic may be added once.
    pub fn add(&mut self, name: &str) -> Result<usize, Code> {
        let name = CString::new(name).map_err(|_| Code::InvalidTopic)?;
        let client = self.client.client().native_ptr();
        // SAFETY: the client is alive, and the name ends in a zero and is copied.
        let handle = unsafe { sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) };
        self.topics.push(Started {
            handle: NonNull::new(handle).ok_or_else(last_error)?,
            partitions: Vec::new(),
        });
        Ok(self.topics.len() - 1)
    }

    pub fn start(&mut self, topic: usize, partition: i32, offset: i64) -> Result<(), Code> {
        self.stop(topic, partition);
        let (topic, queue) = (&mut self.topics[topic], self.queue.as_ptr());
        // SAFETY: both handles are alive.
        let outcome = unsafe {
            sys::rd_kafka_consume_start_queue(topic.handle.as_ptr(), partition, offset, queue)
        };
        if outcome != 0 {
            return Err(last_error());
        }
        topic.partitions.push(partition);
        Ok(())
    }

    /// No later batch has anything that was fetched for the partition before this.
    pub fn stop(&mut self, topic: usize, partition: i32) {
        let topic = &mut self.topics[topic];
        if let Some(at) = topic.partitions.iter().position(|it| *it == partition) {
            topic.partitions.swap_remove(at);
            // SAFETY: the handle is alive and the partition was started. The call waits for
            // librdkafka's own thread, never for a broker.
            unsafe { sys::rd_kafka_consume_stop(topic.handle.as_ptr(), partition) };
        }
    }

    /// Replaces the batch with up to `most` of what waits.
    pub fn take(&mut self, most: usize) {
        self.batch.clear();
        self.batch.reserve(most);
        // SAFETY: there is room for `most` pointers, which is all that a `Fetched` is, and
        // librdkafka fills in as many as it says with messages that are then ours.
        unsafe {
            let room = self.batch.as_mut_ptr().cast();
            let count = sys::rd_kafka_consume_batch_queue(self.queue.as_ptr(), 0, room, most);
            self.batch.set_len(count.try_into().unwrap_or(0));
        }
    }

    pub fn batch(&self) -> &[Fetched] {
        &self.batch
    }

    /// The number of the topic that `fetched` is about. `likely` is tried first.
    #[inline]
    pub fn topic_of(&self, fetched: &Fetched, likely: usize) -> Option<usize> {
        let is_it = |topic: &Started| topic.handle.as_ptr() == fetched.message().rkt;
        match self.topics.get(likely) {
            Some(topic) if is_it(topic) => Some(likely),
            _ => self.topics.iter().position(is_it),
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.batch.clear();
        // SAFETY: all handles are ours and are not used again. Removing the callback takes the
        // lock under which it runs.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            for Started { handle, partitions } in self.topics.drain(..) {
                for partition in partitions {
                    sys::rd_kafka_consume_stop(handle.as_ptr(), partition);
                }
                sys::rd_kafka_topic_destroy(handle.as_ptr());
            }
            sys::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

/// A record, or news about a partition.
#[repr(transparent)]
pub(crate) struct Fetched(NonNull<sys::rd_kafka_message_t>);

/// # Safety
/// Unless it is null, `start` must point to `length` bytes that last for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

impl Fetched {
    #[inline]
    fn message(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn code(&self) -> Code {
        self.message().err.into()
    }

    #[inline]
    pub fn place(&self) -> (i32, i64) {
        (self.message().partition, self.message().offset)
    }

    #[inline]
    pub fn key_and_value(&self) -> super::Pair<'_> {
        let it = self.message();
        // SAFETY: both belong to the message.
        unsafe { [bytes(it.key, it.key_len), bytes(it.payload, it.len)] }
    }

    #[inline]
    pub fn time(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the kind of the time may be left unasked.
        let time = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (time >= 0).then_some(time)
    }

    /// Allocates nothing for a record that has none. It is not for two threads at once, since the
    /// first call parses them: `Fetched` is not `Sync`.
    #[inline]
    pub fn headers(&self) -> Result<Vec<RawHeader<'_>>, Code> {
        let (mut all, mut found) = (ptr::null_mut(), Vec::new());
        // SAFETY: the message is alive, and keeps the parsed headers.
        match unsafe { sys::rd_kafka_message_headers(self.0.as_ptr(), &raw mut all) }.into() {
            Code::NoError => {}
            Code::NoEnt => return Ok(found),
            code => return Err(code),
        }
        loop {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: as above. A name ends in a zero.
            unsafe {
                let (name_at, value_at) = (&raw mut name, &raw mut value);
                let code =
                    sys::rd_kafka_header_get_all(all, found.len(), name_at, value_at, &mut length);
                if Code::from(code) != Code::NoError {
                    return Ok(found);
                }
                found.push((CStr::from_ptr(name).to_bytes(), bytes(value, length)));
            }
        }
    }
}

impl Drop for Fetched {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours and is not used again.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
