//! A worker on its own, where each connector is one task.
//!
//! A change is stored before it takes effect, so what a reply has promised survives a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use rowtide_model::{Result, async_trait, lock};

use crate::fault::{Answer, Fault};
use crate::runner::{Launch, Runner};
use crate::site::{Change, Decide, Site, View};
use crate::store::{Entry, FileStore};
use crate::task::{Run, Task, TaskId};
use crate::worker::refuse_shared_slot;
use crate::{Submission, Translator, Worker};

pub struct Standalone {
    runner: Arc<Runner>,
    store: FileStore,
    /// The connectors whose files say anew at each start what they are.
    from_files: Mutex<BTreeSet<String>>,
    /// Held from the check of a config against the others until it is among them. A turn would not
    /// do, since it is for one connector.
    admitting: tokio::sync::Mutex<()>,
}

impl Standalone {
    /// Takes the stored connectors and those of `files`. None runs before [`Standalone::start`].
    pub fn new(
        translator: Translator,
        store: FileStore,
        files: Vec<Submission>,
    ) -> Result<Arc<Self>> {
        let (runner, mut connectors) = (Runner::new(translator), store.load()?);
        let from_files = BTreeSet::from_iter(files.iter().map(|it| it.name.clone()));
        for Submission { name, entry } in files {
            if connectors.insert(name.clone(), entry).is_some() {
                tracing::warn!("the file for connector `{name}` replaces the one made over REST");
                store.put(&name, None)?;
            }
        }
        for name in from_files.iter() {
            refuse_shared_slot(name, &connectors[name], connectors.iter())?;
        }
        for (name, entry) in connectors {
            runner.set(&TaskId::new(&name, 0), entry);
        }
        Ok(Arc::new(Self {
            runner,
            store,
            from_files: from_files.into(),
            admitting: Default::default(),
        }))
    }

    pub fn worker(self: &Arc<Self>) -> Worker {
        Worker::new(self.runner.clone(), self.clone())
    }

    /// `url` is where the worker listens.
    pub async fn start(&self, url: &str) {
        self.runner.listens_at(url);
        for id in self.runner.all().into_keys() {
            let _turn = self.runner.turn(&id.connector).await;
            // A request may have come first.
            if (self.runner.get(&id)).is_some_and(|it| matches!(it.run, Run::Idle)) {
                self.relaunch(&id, false).await;
            }
        }
    }

    /// Lets every pipeline commit what it has read, and starts no more.
    pub async fn stop(&self) {
        self.runner.close();
        let retire = async |id: TaskId| {
            let _turn = self.runner.turn(&id.connector).await;
            self.runner.retire(&id).await;
        };
        join_all(self.runner.all().into_keys().map(retire)).await;
    }

    async fn relaunch(&self, id: &TaskId, recopy: bool) {
        let launch = Launch {
            tasks: 1,
            tenure: None,
            recopy,
        };
        self.runner.relaunch(id, launch).await;
    }

    fn is_from_file(&self, name: &str) -> bool {
        lock(&self.from_files).contains(name)
    }

    fn keep(&self, id: &TaskId, entry: Entry) -> Result<()> {
        if !self.is_from_file(&id.connector) {
            self.store.put(&id.connector, Some(&entry))?;
        }
        self.runner.set(id, entry);
        Ok(())
    }

    async fn admit(&self, id: &TaskId, entry: Entry) -> Answer<()> {
        let _alone = self.admitting.lock().await;
        let tasks = self.runner.all();
        let all = (tasks.iter()).map(|(other, task)| (&other.connector, &task.entry));
        refuse_shared_slot(&id.connector, &entry, all).map_err(Fault::invalid_config)?;
        Ok(self.keep(id, entry)?)
    }

    fn task(&self, name: &str) -> Option<Task> {
        self.runner.get(&TaskId::new(name, 0))
    }
}

#[async_trait]
impl Site for Standalone {
    async fn views(&self, only: Option<&str>) -> Result<BTreeMap<String, View>> {
        let mut all = self.runner.all();
        all.retain(|id, _| only.is_none_or(|name| name == id.connector));
        let view = |task: Task| View {
            state: task.connector_state(),
            tasks: Vec::from_iter(task.state()),
            pipelines: BTreeMap::from_iter(task.pipeline().map(|it| (0, it.to_json()))),
            entry: task.entry,
        };
        let views = all.into_iter().map(|(id, task)| (id.connector, view(task)));
        Ok(views.collect())
    }

    async fn change(&self, name: &str, decide: Decide<'_>) -> Answer<bool> {
        let (id, earlier) = (TaskId::new(name, 0), self.task(name).map(|it| it.entry));
        match (decide(earlier.clone())?, &earlier) {
            (Change::Put(entry), _) => {
                self.admit(&id, entry).await?;
                if self.is_from_file(name) {
                    tracing::warn!("{id} is from a file, which counts again at the next start");
                }
                self.relaunch(&id, false).await;
            }
            (Change::Nothing, _) | (_, None) => {}
            (Change::Aim(target), Some(Entry { config, .. })) => {
                let config = config.clone();
                self.keep(&id, Entry { config, target })?;
                self.relaunch(&id, false).await;
            }
            (Change::Restart { recopy, .. }, _) => self.relaunch(&id, recopy).await,
            (Change::Delete, _) => {
                self.store.put(name, None)?;
                self.runner.retire(&id).await;
                self.runner.forget(&id);
                lock(&self.from_files).remove(name);
            }
        }
        Ok(earlier.is_some())
    }

    async fn topics(&self, name: &str) -> Result<BTreeSet<String>> {
        let topics = self.task(name).map(|it| it.topics.names());
        Ok(topics.unwrap_or_default())
    }

    async fn reset_topics(&self, name: &str) -> Result<()> {
        if let Some(task) = self.task(name) {
            task.topics.take();
        }
        Ok(())
    }
}
