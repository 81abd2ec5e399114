//! The receive buffer, which cuts bytes into messages where they lie.

use std::ops::{Index, Range};

use rowtide_model::Result;

use super::errors::violation;

/// A tag, and a length that counts itself.
const HEADER: usize = 5;
const IDLE_SIZE: usize = 8 << 10;
const BUSY_SIZE: usize = 512 << 10;
/// Until the server has let us in, it has nothing long to say.
const LOGIN_LIMIT: usize = 32 << 10;
/// The server cannot build a longer message.
const SESSION_LIMIT: usize = (1 << 30) + HEADER;

pub struct Inbox {
    bytes: Vec<u8>,
    unread: Range<usize>,
    limit: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; IDLE_SIZE],
            unread: 0..0,
            limit: LOGIN_LIMIT,
        }
    }

    pub fn allow_long_messages(&mut self) {
        self.limit = SESSION_LIMIT;
    }

    /// The size of the next message, or of its header while that is incomplete.
    #[inline]
    fn next_size(&self) -> Result<usize> {
        let Some(&[_, length @ ..]) = self.bytes[self.unread.clone()].first_chunk::<HEADER>()
        else {
            return Ok(HEADER);
        };
        match (u32::from_be_bytes(length) as usize).saturating_add(1) {
            size if (HEADER..=self.limit).contains(&size) => Ok(size),
            size => Err(violation(format_args!(
                "it announced a message of {size} bytes"
            ))),
        }
    }

    /// The tag of the next whole message and where its body lies, until the next call of `room`.
    #[inline]
    pub fn take(&mut self) -> Result<Option<(u8, Range<usize>)>> {
        let (start, size) = (self.unread.start, self.next_size()?);
        if self.unread.len() < size {
            return Ok(None);
        }
        self.unread.start += size;
        Ok(Some((self.bytes[start], start + HEADER..start + size)))
    }

    /// Whether the next message has begun to arrive, and needs more than the usual buffer.
    pub fn is_amid_long_message(&self) -> bool {
        self.next_size().is_ok_and(|size| size > BUSY_SIZE)
    }

    /// Space to read into. It is empty if a whole message is already waiting.
    pub fn room(&mut self) -> Result<&mut [u8]> {
        let needed = self.next_size()?;
        if self.unread.len() >= needed {
            return Ok(&mut []);
        }
        let was_filled = self.unread.end == self.bytes.len();
        let usual = (self.bytes.len() * if was_filled { 4 } else { 1 }).min(BUSY_SIZE);
        self.resize(if needed > usual {
            needed + IDLE_SIZE
        } else {
            usual
        });
        Ok(&mut self.bytes[self.unread.end..])
    }

    pub fn received(&mut self, count: usize) {
        self.unread.end += count;
    }

    /// Gives memory back if nothing is waiting.
    pub fn rest(&mut self) {
        if self.unread.is_empty() {
            self.resize(IDLE_SIZE);
        }
    }

    /// Also moves the unread bytes to the front.
    fn resize(&mut self, size: usize) {
        let count = self.unread.len();
        if size != self.bytes.len() {
            let mut bytes = vec![0; size];
            bytes[..count].copy_from_slice(&self.bytes[self.unread.clone()]);
            self.bytes = bytes;
        } else if self.unread.start > 0 {
            self.bytes.copy_within(self.unread.clone(), 0);
        }
        self.unread = 0..count;
    }
}

impl Index<Range<usize>> for Inbox {
    type Output = [u8];

    #[inline]
    fn index(&self, body: Range<usize>) -> &[u8] {
        &self.bytes[body]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn feed(inbox: &mut Inbox, bytes: &[u8]) -> usize {
        let room = inbox.room().unwrap();
        let count = room.len().min(bytes.len());
        room[..count].copy_from_slice(&bytes[..count]);
        inbox.received(count);
        count
    }

    #[test]
    fn another_protocols_greeting_is_refused_at_once() {
        for greeting in [&b"HTTP/1.1 400"[..], b"SSH-2.0", b"R\0\0\0\x03"] {
            let mut inbox = Inbox::new();
            feed(&mut inbox, greeting);
            assert!(inbox.take().is_err());
        }
    }

    #[test]
    fn a_message_is_long_if_its_header_asks_for_a_larger_buffer() {
        for (length, is_long) in [(20_000u32, false), (1_000_000, true)] {
            let mut inbox = Inbox::new();
            inbox.allow_long_messages();
            feed(&mut inbox, b"d");
            assert!(!inbox.is_amid_long_message());
            feed(&mut inbox, &length.to_be_bytes());
            assert_eq!(inbox.is_amid_long_message(), is_long);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::seeded() })]

        #[test]
        fn messages_survive_any_split_and_the_buffer_shrinks_back(
            shapes in vec((any::<u8>(), prop_oneof![20 => 0..40usize, 4 => 0..20_000usize, 1 => 500_000..600_000usize]), 0..12),
            splits in vec(prop_oneof![1..8usize, 1..700_000usize], 1..8),
        ) {
            let body = |tag: u8, size| Vec::from_iter((0..size).map(|at: usize| (at % 251) as u8 ^ tag));
            let sent = Vec::from_iter(shapes.into_iter().map(|(tag, size)| (tag, body(tag, size))));
            let framed = |(tag, body): &(u8, Vec<u8>)| [&[*tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
            let stream = Vec::from_iter(sent.iter().map(framed)).concat();

            let mut inbox = Inbox::new();
            inbox.allow_long_messages();
            let (mut rest, mut splits, mut received) = (&stream[..], splits.iter().cycle(), Vec::new());
            while !rest.is_empty() {
                let piece = &rest[..rest.len().min(*splits.next().unwrap())];
                rest = &rest[feed(&mut inbox, piece)..];
                while let Some((tag, body)) = inbox.take().unwrap() {
                    received.push((tag, inbox[body].to_vec()));
                }
            }
            prop_assert!(received == sent);
            prop_assert!(inbox.room().unwrap().len() <= BUSY_SIZE);
            inbox.rest();
            prop_assert_eq!(inbox.bytes.len(), IDLE_SIZE);
        }
    }
}
