//! A source and a sink in memory, with a log of documents that have no table and no schema.
//! Document `n`, counted from 1, is a transaction of its own at position `n`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rowtide_model::{Checkpoint, Error, Position, Result};
use rowtide_runtime::{Config, Metrics, OnChange, Pipeline, Spec};
use tokio::sync::watch;

/// Where a fault can strike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Open,
    Holds,
    Read,
    Survey,
    Encode,
    Write,
    BeforeCommit,
    AfterCommit,
}

pub enum Fault {
    Fail(Error),
    Panic,
}

#[derive(Default)]
pub struct State {
    pub log: Vec<Vec<u8>>,
    /// How many documents the source has handed over, repeats included.
    pub sent: usize,
    /// How many times the source was opened.
    pub opened: usize,
    /// What the latest stream may acknowledge.
    pub durable: Option<watch::Receiver<Position>>,
    pub delivered: Vec<Vec<u8>>,
    pub checkpoint: Checkpoint,
    pub requests: Vec<serde_json::Value>,
    /// Counts the takeovers.
    pub epoch: u64,
    pub stalled: bool,
    /// Makes the next opening of the source wait until another pipeline has read from it.
    pub slow_to_open: bool,
    /// Each strikes once, in this order.
    pub faults: VecDeque<(Step, Fault)>,
    /// Whether the source was ever let to acknowledge more than the sink had.
    pub overtaken: bool,
}

impl State {
    pub fn confirm(&self, epoch: u64) -> Result<()> {
        match epoch == self.epoch {
            true => Ok(()),
            false => Err(Error::stop("taken over")),
        }
    }

    pub fn acknowledged(&self) -> usize {
        self.durable
            .as_ref()
            .map_or(0, |durable| durable.borrow().log as usize)
    }
}

/// Both ends of one pipeline. Clones share their state.
#[derive(Clone, Default)]
pub struct World(Arc<Mutex<State>>);

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn append(&self, documents: impl IntoIterator<Item = impl ToString>) {
        let bytes = documents.into_iter().map(|it| it.to_string().into_bytes());
        self.state().log.extend(bytes);
    }

    pub fn plan(&self, step: Step, fault: Fault) {
        self.state().faults.push_back((step, fault));
    }

    /// Every step passes here, so each also looks at the acknowledged position.
    pub fn pass(&self, step: Step) -> Result<()> {
        let fault = {
            let mut state = self.state();
            state.overtaken |= state.acknowledged() > state.delivered.len();
            state.faults.pop_front_if(|(at, _)| *at == step)
        };
        match fault {
            None => Ok(()),
            Some((_, Fault::Fail(error))) => Err(error),
            Some((_, Fault::Panic)) => panic!("planned for {step:?}"),
        }
    }

    /// Grows with each log, lease, encoder and writer that a pipeline holds.
    pub fn handles(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub fn spec(&self, name: &str) -> Spec {
        Spec {
            name: name.to_owned(),
            source: Arc::new(self.clone()),
            transforms: Vec::new(),
            sink: Arc::new(self.clone()),
            config: Config {
                heartbeat: Duration::from_millis(10),
                survey_interval: Duration::from_millis(10),
                ..Config::default()
            },
            outline: Default::default(),
            shaping: Default::default(),
            is_remembered: |_, _| false,
            on_change: OnChange::Stop,
            state_folder: Default::default(),
            vault: None,
            host: None,
            temporary: false,
            once: false,
            consent: false,
            mender: None,
        }
    }

    pub fn start(&self) -> Pipeline {
        Pipeline::start(self.spec("p"), &Metrics::default())
    }

    /// Waits until all is acknowledged, and checks that the sink has each document once, in order.
    pub async fn drained(&self) {
        until("the log to be acknowledged", || {
            let state = self.state();
            state.acknowledged() == state.log.len()
        })
        .await;
        let state = self.state();
        assert!(
            state.delivered == state.log,
            "the sink differs from the log"
        );
        assert!(
            !state.overtaken,
            "an acknowledgement came before its commit"
        );
    }
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed().as_secs() < 120,
            "gave up waiting for {what}"
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
