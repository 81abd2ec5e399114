//! A session with the server.
//!
//! Invariant: a reply is never credited to the wrong request. The server ends each query and each
//! pipeline with one ReadyForQuery. We count those still owed, and after an error we skip all
//! replies up to the last of them.

mod auth;
mod errors;
mod gulps;
mod inbox;
mod open;
mod pipeline;
mod reply;
mod statements;
mod tls;
mod wire;

use std::{ops::Range, time::Duration};

use errors::{Report, lost, unsendable, violation};
use postgres_protocol::message::frontend;
pub use reply::{ColumnOrigin, Fields, Reply};
use rowtide_model::{Error, Result};
use serde::de::DeserializeOwned;
use statements::Statements;
pub use wire::CopySender;
use wire::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sql,
    /// Logical replication. It accepts simple SQL too, but neither `query` nor `enqueue`.
    Replication,
}

/// The latest request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Request {
    Simple,
    /// Statements that no Sync has followed yet.
    OpenPipeline,
    SyncedPipeline,
    Replication,
}

pub struct Connection {
    wire: Wire,
    server_version: u32,
    statements: Statements,
    request: Request,
    /// How many ReadyForQuery messages are yet to come.
    owed: usize,
    /// How many of those end replies that nobody wants.
    unwanted: usize,
    /// As the last ReadyForQuery has said.
    in_transaction: bool,
    gulps: bool,
    /// Whether the pipeline holds the rows for its COPY statements.
    copies: bool,
    /// Set while a call awaits its replies, so that it stays set if the call is cancelled.
    mid_call: bool,
    /// The server has hung up, or its messages can no longer be followed.
    dead: bool,
}

impl Connection {
    fn new(wire: Wire, server_version: u32) -> Self {
        Self {
            wire,
            server_version,
            statements: Statements::default(),
            request: Request::Simple,
            owed: 0,
            unwanted: 0,
            in_transaction: false,
            gulps: false,
            copies: false,
            mid_call: false,
            dead: false,
        }
    }

    /// As `server_version_num`: 180006 for 18.6.
    pub fn server_version(&self) -> u32 {
        self.server_version
    }

    /// Whether the connection was lost or a call was cancelled midway. Every request then fails.
    pub fn is_broken(&self) -> bool {
        self.mid_call || self.dead
    }

    /// Whether the last request that has ended left a transaction open, failed or not.
    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub async fn close(mut self) {
        frontend::terminate(&mut self.wire.outbox);
        // Dropping the socket ends the session all the same.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.wire.flush()).await;
    }

    /// Runs one or more statements.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.begin(sql).await?;
        self.finish(|_| Ok(())).await
    }

    /// Runs one or more statements and returns the rows of them all.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.begin(sql).await?;
        let text = |bytes: &[u8]| {
            String::from_utf8(bytes.to_vec())
                .map_err(|_| violation("it sent text that is not UTF-8"))
        };
        let mut rows = Vec::new();
        self.finish(|fields| {
            rows.push(
                fields
                    .map(|field| field?.map(text).transpose())
                    .collect::<Result<_>>()?,
            );
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    /// Runs one SELECT and reads each row into a `T`, by column name.
    ///
    /// Rows travel through `to_json`, which makes a string of an `oid`: cast it to `int8`.
    pub async fn query<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        params: &[&str],
    ) -> Result<Vec<T>> {
        self.settle().await?;
        let select = sql.trim_end().trim_end_matches(';');
        let sql = format!("SELECT pg_catalog.to_json(result.*) FROM ({select}\n) AS result");
        self.enqueue(
            &sql,
            &Vec::from_iter(params.iter().map(|param| Some(param.as_bytes()))),
        )?;
        self.sync();
        let mut rows = Vec::new();
        self.finish(|mut fields| {
            let json = fields.next().transpose()?.flatten().unwrap_or_default();
            rows.push(serde_json::from_slice(json).map_err(unexpected_row::<T>)?);
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    /// Sends a simple query. Read its replies with `next_reply`, up to `Ready` or an error.
    pub async fn start(&mut self, sql: &str) -> Result<()> {
        self.begin(sql).await?;
        self.mid_call = true;
        self.wire.flush().await?;
        self.mid_call = false;
        Ok(())
    }

    /// Adds a prepared statement to the pipeline. It yields its `Row`s and one `Complete`.
    ///
    /// An error discards the replies of everything that was enqueued before it was returned.
    pub fn enqueue(&mut self, sql: &str, params: &[Option<&[u8]>]) -> Result<()> {
        self.open_pipeline()?;
        self.statements.run(sql, params, &mut self.wire.outbox)
    }

    /// Ends the pipeline. `fill` sends it, and `Ready` is its last reply.
    pub fn sync(&mut self) {
        frontend::sync(&mut self.wire.outbox);
        self.request = Request::SyncedPipeline;
        self.owed += 1;
    }

    /// Sends `START_REPLICATION` and waits until the server agrees. `CopyData` replies follow.
    pub async fn start_replication(&mut self, command: &str) -> Result<()> {
        self.wire.gulps.expect_small_writes().map_err(lost)?;
        self.begin(command).await?;
        self.mid_call = true;
        let started = loop {
            match self.next_awaited().await {
                Ok((b'W', _)) => break Ok(()),
                Ok((b'Z', _)) => break Err(Error::stop("the command did not start replication")),
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        self.mid_call = false;
        started.map(|()| self.request = Request::Replication)
    }

    /// Ends the stream and discards what was still on its way. The slot is then free.
    pub async fn end_replication(&mut self) -> Result<()> {
        self.settle().await
    }

    pub fn copy_sender(&self) -> CopySender {
        self.wire.copy_sender()
    }

    /// While on, `fill` waits a few milliseconds for a large amount, which makes the server faster.
    pub fn read_in_gulps(&mut self, on: bool) {
        self.gulps = on;
    }

    /// The next reply in the buffer. On `None`, call `fill`.
    #[inline]
    pub fn next_reply(&mut self) -> Result<Option<Reply<'_>>> {
        let Some((tag, body)) = self.next_message()? else {
            return Ok(None);
        };
        let body = &self.wire.inbox[body];
        Ok(Some(match tag {
            b'D' => Reply::Row(Fields::new(body)?),
            b'd' => Reply::CopyData(body),
            b'T' => Reply::Columns(reply::columns(body)?),
            b'C' | b'I' => Reply::Complete,
            b'Z' => Reply::Ready,
            _ => return Err(violation("it started replication unasked")),
        }))
    }

    /// Waits for more bytes, and meanwhile sends what was enqueued. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        self.check_usable()?;
        if self.request == Request::OpenPipeline && !self.wire.outbox.is_empty() {
            // With no Sync to come yet, the server would hold its replies back.
            frontend::flush(&mut self.wire.outbox);
        }
        self.wire
            .fill(self.gulps)
            .await
            .inspect_err(|_| self.dead = true)
    }

    fn check_usable(&self) -> Result<()> {
        if self.is_broken() {
            return Err(lost("an earlier request failed or was cancelled"));
        }
        Ok(())
    }

    async fn begin(&mut self, sql: &str) -> Result<()> {
        self.settle().await?;
        let outbox = &mut self.wire.outbox;
        let before = outbox.len();
        frontend::query(sql, outbox)
            .map_err(unsendable)
            .inspect_err(|_| outbox.truncate(before))?;
        self.request = Request::Simple;
        self.owed += 1;
        Ok(())
    }

    /// Brings earlier requests to their end.
    async fn settle(&mut self) -> Result<()> {
        self.check_usable()?;
        match self.request {
            Request::OpenPipeline => self.sync(),
            Request::Replication => {
                frontend::copy_done(&mut self.wire.outbox);
                self.request = Request::Simple;
            }
            Request::Simple | Request::SyncedPipeline => {}
        }
        self.finish(|_| Ok(())).await
    }

    /// Reads every reply that is owed, even after an error, and returns the first error.
    async fn finish(&mut self, mut on_row: impl FnMut(Fields<'_>) -> Result<()>) -> Result<()> {
        self.mid_call = true;
        let mut outcome = Ok(());
        while self.owed > 0 && !self.dead {
            let step = match self.next_awaited().await {
                Ok((b'D', body)) => Fields::new(&self.wire.inbox[body]).and_then(&mut on_row),
                other => other.map(drop),
            };
            outcome = outcome.and(step);
        }
        self.mid_call = false;
        outcome
    }

    async fn next_awaited(&mut self) -> Result<(u8, Range<usize>)> {
        loop {
            if let Some(message) = self.next_message()? {
                return Ok(message);
            }
            self.wire
                .fill(false)
                .await
                .inspect_err(|_| self.dead = true)?;
        }
    }

    /// The next buffered message that concerns the caller.
    #[inline]
    fn next_message(&mut self) -> Result<Option<(u8, Range<usize>)>> {
        while let Some((tag, body)) = self.wire.inbox.take().inspect_err(|_| self.dead = true)? {
            if matches!(tag, b'D' | b'd') {
                if self.unwanted == 0 {
                    return Ok(Some((tag, body)));
                }
            } else if self.track(tag, body.clone())? {
                // Tracking a ReadyForQuery may have replaced the buffer.
                return Ok(Some((tag, if tag == b'Z' { 0..0 } else { body })));
            }
        }
        Ok(None)
    }

    /// Follows the state of the session, and says whether the caller should see the message.
    fn track(&mut self, tag: u8, body: Range<usize>) -> Result<bool> {
        let is_wanted = self.unwanted == 0;
        match tag {
            b'Z' => {
                self.in_transaction = self.wire.inbox[body] != *b"I";
                self.owed = self.owed.saturating_sub(1);
                self.unwanted = self.unwanted.saturating_sub(1);
                let is_idle = self.owed == 0 && self.request != Request::OpenPipeline;
                if is_idle {
                    self.wire.inbox.rest();
                }
                return Ok(is_wanted || is_idle);
            }
            b'E' => {
                let report = Report(&self.wire.inbox[body]);
                self.dead |= report.is_fatal();
                if is_wanted || self.dead {
                    let error = report.to_error();
                    self.abandon_requests();
                    return Err(error);
                }
            }
            // A server that shuts down completes the command without a CopyDone.
            b'c' | b'C' if self.request == Request::Replication => {
                self.dead = true;
                return Err(lost("the server ended the replication stream"));
            }
            b'T' | b'C' | b'I' | b'W' => return Ok(is_wanted),
            b'N' => Report(&self.wire.inbox[body]).log(),
            b'G' if self.copies => {}
            b'G' => {
                frontend::copy_fail("not supported", &mut self.wire.outbox).map_err(unsendable)?
            }
            // Acknowledgements, changed settings, notifications, and the ends of a COPY TO.
            b'1' | b'2' | b'3' | b'n' | b'S' | b'A' | b'H' | b'c' => {}
            _ => {
                self.dead = true;
                return Err(violation(format_args!(
                    "it sent a message of type {tag:#04x}"
                )));
            }
        }
        Ok(false)
    }

    fn abandon_requests(&mut self) {
        match self.request {
            Request::OpenPipeline => self.sync(),
            Request::Replication => self.request = Request::Simple,
            Request::Simple | Request::SyncedPipeline => {}
        }
        self.unwanted = self.owed;
        self.statements.forget();
    }
}

/// Serde quotes the value that it found, so we keep only what it expected.
fn unexpected_row<T>(error: serde_json::Error) -> Error {
    let cause = error.to_string();
    let start = cause
        .rfind("expected ")
        .or_else(|| cause.rfind("missing field"));
    Error::stop(format!(
        "cannot read a row as {}",
        std::any::type_name::<T>()
    ))
    .because(start.map_or("it has another shape", |start| &cause[start..]))
}
