//! The right to write as one owner, for one attempt.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowtide_model::cutover::{Audit, ROWS_ONLY};
use rowtide_model::design::Counter;
use rowtide_model::sink::{Encoder, ExistingRows, Lane, Lease, Owner, Target, Writer};
use rowtide_model::{Arena, Checkpoint, Error, Result, async_trait, lock, now_ms};
use tokio::sync::OwnedMutexGuard;

use crate::apply::{Bound, CauseEncoder, TableWriter, Web};
use crate::dialect::{Dialect, FIRST_COPY_SEAT, Place};
use crate::encoder::RowEncoder;
use crate::schema::{NothingToDelete, Schema, is_vague};
use crate::state::{OWNER, State, json};
use crate::store::TableStore;
use crate::{Config, SqlSink};

/// What an attempt that ended with [`Error::look_again`] leaves for the next.
#[derive(Default)]
pub struct Setbacks {
    /// Tables that have refused rows. A second refusal with no commit in between is final.
    pub suspects: Mutex<HashSet<Place>>,
    /// Shapes that need DDL, which cannot run while a writer has the table locked.
    pub shapes: Mutex<Vec<Target>>,
    /// Those that were set aside since the last commit. To ask twice would be to ask for ever.
    pub tried: Mutex<Vec<Target>>,
    /// Tables that have ever refused rows. Their changes are no longer sorted by key.
    pub unsorted: Mutex<HashSet<Place>>,
    /// Records that the database has refused, by their serials. Only the encoder can refuse
    /// one as a bad record, with the source there to name it or set it aside.
    pub rejects: Mutex<HashMap<u64, Error>>,
    /// How often in a row some tables had to be copied again before the last copy had caught up.
    pub vain_copies: Mutex<HashMap<String, u32>>,
}

/// What the schema, the encoders and the writers of one attempt share.
pub struct Tenure {
    pub dialect: Arc<dyn Dialect>,
    pub config: Arc<Config>,
    pub named: bool,
    pub existing_rows: ExistingRows,
    /// As [`ROWS_ONLY`].
    pub rows_only: bool,
    pub state: State,
    /// It differs for each attempt, so that a commit whose reply was lost cannot land later.
    pub token: String,
    pub setbacks: Arc<Setbacks>,
    /// The tables that batches name by number.
    pub bound: Mutex<HashMap<u32, Arc<Bound>>>,
    /// Those of them that unlogged cascades run between, once the stream has named one.
    pub web: Mutex<Option<Arc<Web>>>,
    /// The latest `change_order` of a history.
    last_order: AtomicI64,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Tenure {
    #[inline]
    pub fn next_order(&self) -> i64 {
        let order = |last: i64| Some((last + 1).max(now_ms() * 1000));
        let last = self.last_order.fetch_update(Relaxed, Relaxed, order);
        last.ok().and_then(order).unwrap_or_default()
    }

    /// Has the next attempt take the target's foreign keys off these tables, until it has caught up.
    pub fn untie<'a>(&self, tables: impl IntoIterator<Item = &'a Bound>) -> Result<()> {
        let mut suspects = lock(&self.setbacks.suspects);
        let known = suspects.len();
        suspects.extend(tables.into_iter().map(|table| table.layout.place.clone()));
        match suspects.len() > known {
            true => Err(Error::look_again(
                "the target's foreign keys are in the way",
            )),
            false => Ok(()),
        }
    }

    /// Waits for the right to begin a transaction, where the database has room for only one.
    pub async fn turn(&self) -> Option<OwnedMutexGuard<()>> {
        match self.dialect.traits().single_writer {
            true => Some(self.turn.clone().lock_owned().await),
            false => None,
        }
    }
}

pub struct TableLease {
    tenure: Arc<Tenure>,
    schema: tokio::sync::Mutex<Schema>,
    store: Arc<TableStore>,
}

pub async fn take_over(sink: &SqlSink, owner: &Owner) -> Result<(TableLease, Checkpoint)> {
    let (pipeline, mut session) = (&owner.pipeline, sink.dialect.connect().await?);
    let state = State::open(&sink.dialect, &mut *session, pipeline, true).await?;
    let state =
        state.ok_or_else(|| Error::transient("the state table was dropped as we made it"))?;
    let token = format!("{}.{:016x}", owner.instance, fastrand::u64(..));
    let earlier = state
        .owner(&mut *session)
        .await?
        .filter(|_| owner.returning);
    if owner.returning
        && !earlier
            .as_ref()
            .is_some_and(|token| token.starts_with(&owner.instance))
    {
        return Err(Error::taken_over(pipeline));
    }
    // A frozen owner keeps its locks, the one on its row among them.
    session.evict(pipeline).await?;
    let arena = Arena::new();
    let steps = match &earlier {
        Some(earlier) => vec![state.pass_ownership(earlier, &token, &arena)?],
        None => state.write(&vec![(OWNER.to_owned(), Some(json(&token)))], &arena)?,
    };
    let counts = session.apply(&steps).await?;
    if counts.iter().all(|count| *count == 0) {
        return Err(Error::taken_over(pipeline));
    }
    session.evict(pipeline).await?;
    session.enlist(pipeline, 0).await?;

    let checkpoint = state.checkpoint(&mut *session).await?;
    let tenure = Arc::new(Tenure {
        dialect: sink.dialect.clone(),
        config: sink.config.clone(),
        named: sink.named,
        existing_rows: owner.existing_rows,
        rows_only: checkpoint.0.contains_key(ROWS_ONLY),
        state,
        token,
        setbacks: sink.setbacks.clone(),
        bound: Mutex::default(),
        web: Mutex::default(),
        last_order: AtomicI64::new(0),
        turn: Arc::default(),
    });
    let schema = Schema::load(tenure.clone(), session).await?.into();
    Ok((
        TableLease {
            tenure,
            schema,
            store: sink.store.clone(),
        },
        checkpoint,
    ))
}

#[async_trait]
impl Lease for TableLease {
    async fn prepare(&self, targets: &[Target]) -> Result<Vec<String>> {
        self.schema.lock().await.prepare(targets).await
    }

    async fn is_finished(&self, targets: &[Target]) -> Result<bool> {
        self.schema.lock().await.is_finished(targets).await
    }

    async fn finish(&self, targets: &[Target]) -> Result<()> {
        self.schema.lock().await.finish(targets).await
    }

    async fn advance(&self, counters: &[Counter], pause: bool) -> Result<()> {
        // An index may be building for hours, and the runtime calls again after that.
        match tokio::time::timeout(Duration::from_secs(1), self.schema.lock()).await {
            Ok(mut schema) => schema.advance(counters, pause).await,
            Err(_) => Ok(()),
        }
    }

    async fn audit(&self, targets: &[Target], counters: &[Counter]) -> Result<Audit> {
        self.schema.lock().await.audit(targets, counters).await
    }

    async fn bind(&self, target: &Target) -> Result<Box<dyn Encoder>> {
        let (tenure, mut schema) = (self.tenure.clone(), self.schema.lock().await);
        let binding = match is_vague(target) {
            true => schema.bind_vague(target).await?,
            false => Some(schema.bind(target).await?),
        };
        let is_reached = target.shape.table.iter().any(|it| !it.cascades.is_empty());
        let causes = match is_reached && !target.first.is_some_and(|first| first.copied) {
            true => CauseEncoder::new(schema.web().await?, &target.shape),
            false => None,
        };
        Ok(match (binding, &target.shape.table) {
            (Some(binding), _) => Box::new(RowEncoder::new(tenure, binding, causes)),
            (None, table) => {
                let topic = table.iter().map(|table| &*table.topic).collect();
                Box::new(NothingToDelete { tenure, topic })
            }
        })
    }

    async fn open(&self, lane: Lane) -> Result<Box<dyn Writer>> {
        let seat = match lane {
            Lane::Stream => 1,
            Lane::Copy(number) => FIRST_COPY_SEAT + number,
        };
        let mut session = self.tenure.dialect.connect().await?;
        session.enlist(&self.tenure.state.pipeline, seat).await?;
        Ok(Box::new(TableWriter::new(
            self.tenure.clone(),
            lane,
            session,
        )))
    }

    async fn watch(&self) -> Result<()> {
        let (Tenure { state, token, .. }, mut session) =
            (&*self.tenure, self.store.session().await?);
        match state.owner(&mut *session).await? {
            Some(owner) if owner == *token => self.store.keep(session, ()),
            _ => Err(Error::taken_over(&state.pipeline)),
        }
    }
}
