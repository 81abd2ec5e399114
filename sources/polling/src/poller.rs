//! What the stream, the surveys and the copies of one running pipeline share.
//!
//! There is no log, so a position is only a count: of polls, snapshots and calls for the end. A poll
//! reports the position that it drew when it began. What has been sent is said by each table's
//! [`Progress`] alone, so a stream that is started from an earlier position repeats nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rowtide_model::source::Demand;
use rowtide_model::{Entries, Error, Position, Result, TableName, lock};
use tokio::sync::watch;

use crate::clock::Clock;
use crate::config::{Config, Mode};
use crate::cursor::{Cursor, Mark};
use crate::database::{Cell, Session};
use crate::inspection::Inspection;
use crate::position::{Progress, Reached, Stored, entry_of};
use crate::sessions::Sessions;
use crate::table::Polled;
use crate::waiting::Waiting;

pub struct Poller<S: Session> {
    pub sessions: Arc<Sessions<S>>,
    pub config: Arc<Config>,
    pub mode: Mode,
    pub demand: Demand,
    /// `timestamp.initial`, in UTC and on the wall clock.
    pub since: Option<[i64; 2]>,
    /// As the last survey saw them.
    pub tables: Mutex<BTreeMap<TableName, Arc<Polled<S>>>>,
    /// By [`entry_of`].
    pub progress: Mutex<HashMap<String, Progress>>,
    /// How far the tables that are held for the last snapshot may be polled.
    pub ceilings: Mutex<HashMap<TableName, Mark>>,
    /// The highest number that a snapshot first saw, and when, by table and cursor signature.
    pub sighted: Mutex<HashMap<(TableName, String), (Mark, Instant)>>,
    /// Under `bulk`, when each table was last read by this attempt.
    pub read_at: Mutex<HashMap<TableName, Instant>>,
    /// The database's clock when each table was last looked at.
    pub clocks: Mutex<HashMap<TableName, Clock>>,
    pub drawn: Mutex<u64>,
    /// The last position that was given as the end. A poll is due at once until that is reached.
    pub wanted: watch::Sender<Position>,
    pub waiting: Waiting,
}

impl<S: Session> Poller<S> {
    pub async fn announce(&self, session: &mut S) -> Result<()> {
        match self.demand.temporary {
            true => Ok(()),
            false => (self.config.in_time(session.announce(&self.demand.pipeline))).await,
        }
    }

    /// A position after all earlier ones.
    pub fn draw(&self) -> Position {
        let mut drawn = lock(&self.drawn);
        *drawn += 1;
        Position::at(*drawn)
    }

    pub fn progress_of(&self, name: &TableName, cursor: &Cursor) -> Option<Progress> {
        let progress = lock(&self.progress).get(&entry_of(name)).cloned();
        progress.filter(|progress| progress.cursor == cursor.signature())
    }

    /// The entries must commit with the rows that were sent up to now.
    pub fn record(&self, name: &TableName, progress: &Progress) -> Entries {
        let (key, mut entries) = (entry_of(name), Entries::default());
        let table = lock(&self.tables).get(name).cloned();
        let cursor = table.as_ref().and_then(|table| table.cursor.as_ref());
        let reached = cursor.and_then(|cursor| Reached::of::<S>(name, cursor, &progress.mark));
        entries.set(&key, &Stored { progress, reached });
        lock(&self.sighted).remove(&(name.clone(), progress.cursor.clone()));
        lock(&self.progress).insert(key, progress.clone());
        entries
    }

    /// What `timestamp.initial` adds to a condition, for times that are written as `like` is.
    pub fn and_since(&self, cursor: &Cursor, like: Option<&Cell>) -> String {
        match (self.since, like) {
            (None, _) => String::new(),
            (Some(_), None) => " AND 1 = 0".to_owned(),
            (Some(since), Some(like)) => {
                let since = cursor.time_like::<S>(since, like);
                format!(" AND {}", cursor.compare(">=", &since))
            }
        }
    }

    /// As [`Self::and_since`]. A cursor that a person has set takes its place.
    pub fn and_since_for(
        &self,
        cursor: &Cursor,
        progress: &Progress,
        like: Option<&Cell>,
    ) -> String {
        match progress.is_chosen {
            true => String::new(),
            false => self.and_since(cursor, like),
        }
    }

    /// Asks to look again if one of the tables was altered since the last survey.
    async fn refuse_altered(&self, session: &mut S, tables: &[Arc<Polled<S>>]) -> Result<()> {
        let known = || tables.iter().map(|table| &table.described.table);
        let names = HashSet::<_>::from_iter(known().map(|table| &table.name));
        let wanted = |name: &TableName| names.contains(name);
        let now = Inspection::among(session, &self.config, self.mode, &self.demand, wanted).await?;
        let now = now.usable.iter().map(|it| &it.described.table);
        let now = HashMap::<_, _>::from_iter(now.map(|table| (&table.name, table)));
        match known().find(|known| now.get(&known.name) != Some(known)) {
            Some(table) => Err(Error::look_again(format!("{} was altered", table.name))),
            None => Ok(()),
        }
    }

    /// Rows may have a column that the last survey did not see. Where no copy will bring its values,
    /// this comes between finding the rows and committing them.
    pub async fn vouch_for(&self, session: &mut S, tables: &[Arc<Polled<S>>]) -> Result<()> {
        match self.demand.recopies || tables.is_empty() {
            true => Ok(()),
            false => (self.config.in_time(self.refuse_altered(session, tables))).await,
        }
    }

    /// A read may have failed only because one of the tables was altered.
    pub async fn explain(&self, tables: &[Arc<Polled<S>>], error: Error) -> Error {
        if error.is_transient() {
            return error;
        }
        let looking = async {
            self.refuse_altered(&mut self.sessions.take().await?, tables)
                .await
        };
        self.config.in_time(looking).await.err().unwrap_or(error)
    }
}
