//! The source while a pipeline runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_client_postgres::design::read_counters;
use rowtide_client_postgres::{Connection, Lsn, quote_ident, quote_literal};
use rowtide_model::design::Counter;
use rowtide_model::source::{
    Control, Demand, Hold, Layout, Log, Margins, Outbox, Snapshot, Survey,
};
use rowtide_model::{Context, Position, Result, TableName, async_trait};
use tokio::sync::Mutex;

use crate::publication::{Publication, drop_ours};
use crate::server::{FLUSH_PREFIX, Server, code, field, is_ddl_race, lsn, parse};
use crate::tracker::Tracker;
use crate::{slot, snapshot, stream};

/// A look at a large catalog takes a while, and we spend at most one part in this many on looking.
const LOOK_SHARE: u32 = 25;
/// A slow look may only have waited for a lock, and a table that loses its key cannot wait for long.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

fn pause_after(look: Duration) -> Duration {
    (look * (LOOK_SHARE - 1)).min(LONGEST_PAUSE)
}

/// Has the server flush its log, which only a commit that has written does. Otherwise what an idle
/// server logs by itself would make each schema change wait for the WAL writer.
async fn flush(connection: &mut Connection) {
    let sql = format!(
        "SELECT set_config('synchronous_commit', 'local', true), pg_logical_emit_message(true, '{FLUSH_PREFIX}', '')"
    );
    if let Err(error) = connection.execute(&sql).await {
        tracing::debug!("cannot have the log flushed: {error}");
    }
}

/// The slot, and a replication connection that is not streaming. A temporary slot lives only as
/// long as its connection, so a try-out always has one.
pub(crate) struct Seat {
    pub slot: String,
    /// The first commit whose messages are read and counted, if any are.
    pub messages_from: Option<u64>,
    pub connection: Option<Connection>,
    /// The server ends a second stream on one connection at once.
    pub has_streamed: bool,
}

pub(crate) struct PostgresLog {
    server: Arc<Server>,
    demand: Demand,
    tracker: Mutex<Tracker>,
    /// `None` if the pipeline only copies.
    seat: Mutex<Option<Seat>>,
    /// `None` at first, since opening has just looked.
    next_look: Mutex<Option<Instant>>,
}

impl PostgresLog {
    pub fn new(server: Arc<Server>, demand: &Demand, tracker: Tracker, seat: Option<Seat>) -> Self {
        let (tracker, seat) = (Mutex::new(tracker), Mutex::new(seat));
        Self {
            server,
            demand: demand.clone(),
            tracker,
            seat,
            next_look: Mutex::new(None),
        }
    }

    async fn lasting_slot(&self) -> Option<String> {
        let seat = self.seat.lock().await;
        let seat = seat.as_ref().filter(|_| !self.demand.temporary);
        seat.map(|seat| seat.slot.clone())
    }

    /// A connection that can stream, and the slot to stream from.
    async fn take_seat(&self) -> Result<(Connection, String)> {
        let mut seat = self.seat.lock().await;
        let seat = seat
            .as_mut()
            .expect("a pipeline that only copies does not stream");
        let spent = std::mem::replace(&mut seat.has_streamed, true);
        let earlier = match seat.connection.take() {
            Some(connection) if !spent => return Ok((connection, seat.slot.clone())),
            earlier => earlier,
        };
        let mut connection = self.server.replication().await?;
        if let Some(earlier) = earlier {
            let name = slot::temporary_name();
            let copy = format!(
                "SELECT pg_copy_logical_replication_slot({}, {}, true)",
                quote_literal(&seat.slot),
                quote_literal(&name)
            );
            self.server.in_time(connection.execute(&copy)).await?;
            seat.slot = name;
            earlier.close().await;
        }
        Ok((connection, seat.slot.clone()))
    }

    async fn start_stream(
        &self,
        connection: &mut Connection,
        name: &str,
        from: Position,
        messages: bool,
    ) -> Result<()> {
        let publication =
            quote_literal(&Publication::new(&self.server.config, &self.demand).sql_name());
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {publication}, messages '{messages}')",
            quote_ident(name),
            Lsn(from.log)
        );
        // The sender of our last stream may take a moment to let go of the slot.
        let started = loop {
            match connection.start_replication(&command).await {
                Err(error) if error.code() == Some(code::OBJECT_IN_USE) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                outcome => break outcome,
            }
        };
        // Nobody else can move the slot now, so this check holds for the whole stream.
        slot::reaches(
            slot::find(&mut self.tracker.lock().await.connection, name)
                .await?
                .as_ref(),
            name,
            from,
        )?;
        started.during(|| "cannot start replication")
    }
}

#[async_trait]
impl Log for PostgresLog {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        let (mut connection, name) = self.take_seat().await?;
        let messages_from = (self.seat.lock().await.as_ref()).and_then(|it| it.messages_from);
        self.server
            .in_time(self.start_stream(&mut connection, &name, from, messages_from.is_some()))
            .await?;
        stream::run(
            &mut connection,
            &self.server,
            &self.tracker,
            from,
            messages_from.unwrap_or(u64::MAX),
            out,
            control,
        )
        .await?;
        if self.demand.temporary {
            connection.end_replication().await?;
            let mut seat = self.seat.lock().await;
            seat.as_mut().expect("it has streamed").connection = Some(connection);
        } else {
            // This lets the last acknowledgement arrive, but the server would first finish a long transaction.
            let _ = tokio::time::timeout(Duration::from_millis(250), connection.end_replication())
                .await;
            connection.close().await;
        }
        Ok(())
    }

    async fn end(&self) -> Result<Position> {
        let connection = &mut self.tracker.lock().await.connection;
        // The stream ends where the log is flushed. An asynchronous commit gets there within three
        // rounds of the WAL writer, and what is still unflushed after those is no commit.
        let flushed = async {
            let sql = "SELECT pg_current_wal_insert_lsn(), setting FROM pg_settings WHERE name = 'wal_writer_delay'";
            let now = connection.rows(sql).await?;
            let inserted: Lsn = parse(field(&now, 0)?)?;
            let mut may_hasten = self.demand.mirrored;
            let deadline = Instant::now() + 3 * Duration::from_millis(parse(field(&now, 1)?)?);
            loop {
                let flushed = lsn(connection, "pg_current_wal_flush_lsn").await?;
                if flushed >= inserted || Instant::now() >= deadline {
                    // The log may be flushed up to the middle of a later record.
                    return Ok(Position::at(flushed.min(inserted).0));
                }
                match std::mem::take(&mut may_hasten) {
                    true => flush(connection).await,
                    false => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        };
        self.server.in_time(flushed).await
    }

    async fn survey(&self) -> Result<Survey> {
        let seat = self.lasting_slot().await;
        let (mut tracker, mut next_look) = (self.tracker.lock().await, self.next_look.lock().await);
        let began = Instant::now();
        if *next_look.get_or_insert(began) < began {
            tracker.refresh().await?;
            *next_look = Some(Instant::now() + pause_after(began.elapsed()));
        }
        if let Some(name) = seat {
            let found = self
                .server
                .in_time(slot::find(&mut tracker.connection, &name))
                .await?;
            slot::reaches(found.as_ref(), &name, Position::MAX)?;
            if let Some(floor) = &mut tracker.floor {
                floor.see(found.and_then(|slot| slot.restart));
            }
        }
        Ok(Survey {
            news: std::mem::take(&mut tracker.news),
            alerts: tracker.alerts.clone(),
        })
    }

    async fn margins(&self, _: Position) -> Result<Margins> {
        let Some(name) = self.lasting_slot().await else {
            return Ok(Margins::default());
        };
        let connection = &mut self.tracker.lock().await.connection;
        let found = self.server.in_time(slot::find(connection, &name)).await?;
        Ok(found.map_or_else(Margins::default, |slot| Hold::from(slot).margins()))
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        snapshot::take(&self.server, &self.tracker, &self.demand, tables).await
    }

    async fn counters(&self) -> Result<Vec<Counter>> {
        if !self.demand.mirrored {
            return Ok(Vec::new());
        }
        let connection = &mut self.tracker.lock().await.connection;
        match self.server.in_time(read_counters(connection)).await {
            // Counters only move forwards, so the next call makes up for it.
            Err(error) if is_ddl_race(&error) => {
                tracing::debug!("cannot read the sequences now: {error}");
                Ok(Vec::new())
            }
            outcome => outcome,
        }
    }

    async fn close(&self) -> Result<()> {
        if self.demand.temporary {
            let mut connection = self.server.sql().await?;
            return self
                .server
                .in_time(drop_ours(&mut connection, Some(&self.demand.pipeline)))
                .await
                .map(drop);
        }
        // A short run may not have had the second look, which takes left tables out of the publication.
        if let Err(error) = self.tracker.lock().await.tidy().await {
            tracing::debug!("cannot tidy the publication: {error}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_that_waited_for_a_lock_does_not_put_off_the_next_for_long() {
        assert_eq!(pause_after(Duration::from_millis(10)).as_millis(), 240);
        assert_eq!(pause_after(Duration::from_secs(2)).as_secs(), 5);
    }
}
