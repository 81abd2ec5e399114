//! Any bytes, as a frame of Postgres's replication stream.

#![no_main]

use libfuzzer_sys::fuzz_target;

use self::pgoutput::{Frame, Message};

mod catalog {
    pub type Oid = u32;
}
#[expect(dead_code)]
#[path = "../../sources/postgres/src/stream/pgoutput.rs"]
mod pgoutput;

fuzz_target!(|bytes: &[u8]| {
    if let Ok(Frame::Data {
        message: Message::Row(change),
        ..
    }) = pgoutput::parse(bytes)
    {
        for tuple in change.old.into_iter().chain(change.new) {
            tuple.cells().take_while(Result::is_ok).for_each(drop);
        }
    }
});
