//! Many writes in one round trip. Values travel in binary, and a COPY's rows follow it unasked:
//! after an error the server discards everything up to the pipeline's end, copied rows included.

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;
use rowtide_model::Result;

use super::errors::unsendable;
use super::{Connection, Request};

impl Connection {
    /// Adds a prepared statement. `write` appends `count` binary values, each behind its length.
    pub fn enqueue_binary(
        &mut self,
        sql: &str,
        count: usize,
        write: impl FnOnce(&mut BytesMut),
    ) -> Result<()> {
        self.open_pipeline()?;
        let count = u16::try_from(count).map_err(unsendable)?;
        let out = &mut self.wire.outbox;
        let name = self.statements.prepare(sql, out)?;
        message(b'B', out, |out| {
            out.put_u8(0);
            out.put_slice(name.as_bytes());
            // The end of the name, then one format for all values: binary.
            out.put_slice(&[0, 0, 1, 0, 1]);
            out.put_u16(count);
            write(out);
            out.put_u16(0);
        })?;
        frontend::execute("", 0, out).map_err(unsendable)
    }

    /// Adds a statement that is not worth keeping prepared.
    pub fn enqueue_once(&mut self, sql: &str) -> Result<()> {
        self.open_pipeline()?;
        let out = &mut self.wire.outbox;
        frontend::parse("", sql, [], out).map_err(unsendable)?;
        message(b'B', out, |out| out.put_slice(&[0; 8]))?;
        frontend::execute("", 0, out).map_err(unsendable)
    }

    /// Adds a `COPY .. FROM STDIN`. Nothing but its data may follow until [`Connection::end_copy`].
    pub fn begin_copy(&mut self, sql: &str) -> Result<()> {
        self.enqueue_once(sql)?;
        self.copies = true;
        Ok(())
    }

    /// Adds what `write` appends to the COPY's data.
    pub fn copy_data(&mut self, write: impl FnOnce(&mut BytesMut)) -> Result<()> {
        message(b'd', &mut self.wire.outbox, write)
    }

    pub fn end_copy(&mut self) {
        frontend::copy_done(&mut self.wire.outbox);
    }

    /// Sends the pipeline so far, and waits for no reply.
    pub async fn send(&mut self) -> Result<()> {
        self.wire.flush().await.inspect_err(|_| self.dead = true)
    }

    /// Makes room for about this many bytes of requests at once.
    pub fn reserve(&mut self, bytes: usize) {
        self.wire.outbox.reserve(bytes);
    }

    /// Ends the pipeline, and adds to `counts` how many rows each statement was about. After an
    /// error it has those of the statements before.
    pub async fn complete(&mut self, counts: &mut Vec<u64>) -> Result<()> {
        self.sync();
        self.mid_call = true;
        let mut outcome = Ok(());
        while self.owed > 0 && !self.dead {
            match self.next_awaited().await {
                Ok((b'C', body)) => counts.push(count(&self.wire.inbox[body])),
                other => outcome = outcome.and(other.map(drop)),
            }
        }
        (self.mid_call, self.copies) = (false, false);
        outcome
    }

    pub(super) fn open_pipeline(&mut self) -> Result<()> {
        self.check_usable()?;
        if self.request == Request::Simple {
            self.unwanted = self.owed;
        }
        self.request = Request::OpenPipeline;
        Ok(())
    }
}

/// Appends a whole message, or nothing.
fn message(tag: u8, out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) -> Result<()> {
    let start = out.len();
    out.put_slice(&[tag, 0, 0, 0, 0]);
    write(out);
    let length = i32::try_from(out.len() - start - 1).map_err(unsendable);
    let length = length.inspect_err(|_| out.truncate(start))?;
    out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The number that ends a tag such as `INSERT 0 12`.
fn count(tag: &[u8]) -> u64 {
    let last = str::from_utf8(tag)
        .ok()
        .and_then(|tag| tag.trim_end_matches('\0').rsplit(' ').next());
    last.and_then(|number| number.parse().ok()).unwrap_or(0)
}
