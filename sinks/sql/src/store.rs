//! The state table as other processes reach it, on a connection that never holds a lock for long.

use std::sync::{Arc, Mutex};

use rowtide_model::sink::Store;
use rowtide_model::{Checkpoint, Error, Result, async_trait, lock};

use crate::dialect::{Dialect, Session};
use crate::schema;
use crate::state::State;

pub struct TableStore {
    dialect: Arc<dyn Dialect>,
    spare: Mutex<Option<Box<dyn Session>>>,
    /// The last pipeline whose rows were found. Describing the table is most of a call's work.
    opened: Mutex<Option<Arc<State>>>,
}

impl TableStore {
    pub fn new(dialect: Arc<dyn Dialect>) -> Self {
        Self {
            dialect,
            spare: Mutex::default(),
            opened: Mutex::default(),
        }
    }

    pub async fn session(&self) -> Result<Box<dyn Session>> {
        let spare = lock(&self.spare).take();
        match spare {
            Some(session) => Ok(session),
            None => self.dialect.connect().await,
        }
    }

    /// Keeps a session for the next call, which a failed call does not.
    pub fn keep<T>(&self, session: Box<dyn Session>, outcome: T) -> Result<T> {
        *lock(&self.spare) = Some(session);
        Ok(outcome)
    }

    pub async fn open(&self, pipeline: &str) -> Result<(Box<dyn Session>, Option<Arc<State>>)> {
        let mut session = self.session().await?;
        let mut state = lock(&self.opened)
            .clone()
            .filter(|state| state.pipeline == pipeline);
        if state.is_none() {
            state = State::open(&self.dialect, &mut *session, pipeline, false)
                .await?
                .map(Arc::new);
            lock(&self.opened).clone_from(&state);
        }
        Ok((session, state))
    }
}

#[async_trait]
impl Store for TableStore {
    async fn read(&self, pipeline: &str) -> Result<Checkpoint> {
        let (mut session, state) = self.open(pipeline).await?;
        let checkpoint = match state {
            Some(state) => state.checkpoint(&mut *session).await?,
            None => Checkpoint::default(),
        };
        self.keep(session, checkpoint)
    }

    async fn request(&self, pipeline: &str, request: &serde_json::Value) -> Result<u64> {
        let (mut session, state) = self.open(pipeline).await?;
        let state =
            state.ok_or_else(|| Error::stop(format!("pipeline `{pipeline}` has not run yet")))?;
        let number = state.request(&mut *session, request).await?;
        self.keep(session, number)
    }

    async fn requests(&self, pipeline: &str, after: u64) -> Result<Vec<(u64, serde_json::Value)>> {
        let (mut session, state) = self.open(pipeline).await?;
        let mut requests = match state {
            Some(state) => state.requests(&mut *session).await?,
            None => Vec::new(),
        };
        requests.retain(|(number, _)| *number > after);
        self.keep(session, requests)
    }

    async fn forget(&self, pipeline: &str) -> Result<bool> {
        let (mut session, Some(state)) = self.open(pipeline).await? else {
            return Ok(false);
        };
        session.evict(pipeline).await?;
        schema::abandon(&*self.dialect, &state, &mut *session).await?;
        let existed = state.forget(&mut *session).await?;
        self.keep(session, existed)
    }
}
