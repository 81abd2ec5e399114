//! The source while a pipeline runs.
//!
//! Offsets in several files have no order, so a position is only a count of boundaries. An end that
//! is asked for is a position far ahead, to which the count leaps when the files have been read.

use std::sync::OnceLock;
use std::time::Duration;

use rowtide_model::source::{Control, Flow, Layout, Log, Outbox, Pace, Snapshot, Survey};
use rowtide_model::{Error, ErrorKind, Position, Result, TableName, async_trait};
use tokio::sync::Mutex;

use crate::stream::Stream;

const POLL: Duration = Duration::from_millis(50);

pub struct FileLog {
    /// It keeps its place between calls, and so needs no position to go on from.
    stream: Mutex<Stream>,
    opened_at: Position,
    end: OnceLock<Position>,
}

impl FileLog {
    pub fn new(stream: Stream) -> Self {
        Self {
            opened_at: stream.position,
            stream: stream.into(),
            end: OnceLock::new(),
        }
    }
}

#[async_trait]
impl Log for FileLog {
    async fn stream(&self, _: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        let mut stream = self.stream.lock().await;
        loop {
            let end = self.end.get().filter(|end| **end > stream.position);
            let pace = match stream.step(end.copied(), out).await {
                // What came before it is committed, so that the next run stops at the same line,
                // and a table that is altered for its sake has had the older ones.
                Err(error)
                    if error.kind() == ErrorKind::BadRecord || error.asks_to_look_again() =>
                {
                    stream.note(out);
                    out.commit(stream.position).await?;
                    return Err(error);
                }
                outcome => outcome?,
            };
            if out.boundary(stream.position, pace).await? == Flow::Stop {
                return Ok(());
            }
            match pace {
                Pace::Behind => tokio::task::yield_now().await,
                _ => drop(tokio::time::timeout(POLL, control.stop.cancelled()).await),
            }
        }
    }

    async fn end(&self) -> Result<Position> {
        let far_ahead = || Position::at(self.opened_at.log + Position::LEAP);
        Ok(*self.end.get_or_init(far_ahead))
    }

    async fn survey(&self) -> Result<Survey> {
        Ok(Survey::default())
    }

    async fn snapshot(&self, _: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        Err(Error::stop("a file has no tables to copy"))
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
