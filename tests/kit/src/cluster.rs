//! `rowtide distributed`.

use std::collections::BTreeMap;
use std::fs;

use rowtide_servers::free_port;

use crate::{Api, Broker, Files, Rowtide, Worker, unique_name, wait_for};

/// What the workers of one cluster have in common.
pub struct Cluster {
    /// Of its group. Its topics add `-configs`, `-offsets` and `-status`.
    pub name: String,
    /// A worker's file, less its listener. Java's workers take it too.
    pub properties: String,
    rowtide: Rowtide,
}

/// For each connector and task, its `worker_id`.
pub type Placement = BTreeMap<(String, u64), String>;

impl Cluster {
    /// `rowtide` has no arguments yet. `properties` are lines that win over the usual ones.
    pub fn new(rowtide: &Rowtide, broker: &Broker, properties: &str) -> Self {
        let name = unique_name();
        let properties = format!(
            "bootstrap.servers={}
             group.id={name}
             config.storage.topic={name}-configs
             offset.storage.topic={name}-offsets
             status.storage.topic={name}-status
             {properties}\n",
            broker.address(),
        );
        Self {
            name,
            properties,
            rowtide: rowtide.clone(),
        }
    }

    /// The command line of one more worker, which shares no folder with another.
    pub fn line(&self, properties: &str) -> (Rowtide, Files) {
        let files = Files::create();
        let (file, state) = (files.path("worker.properties"), files.path("state"));
        let listener = format!("listeners=http://127.0.0.1:{}\n", free_port());
        fs::write(&file, [&self.properties, &listener, properties].concat()).expect("cannot write");
        let line = self.rowtide.args(["distributed", &file.to_string_lossy()]);
        (line.env("XDG_STATE_HOME", &state.to_string_lossy()), files)
    }

    #[track_caller]
    pub fn join(&self) -> Worker {
        self.join_with("")
    }

    /// `properties` are lines for this worker alone.
    #[track_caller]
    pub fn join_with(&self, properties: &str) -> Worker {
        let (line, files) = self.line(properties);
        Worker::spawn(line, files)
    }
}

impl Api {
    /// As `worker_id` shows it.
    pub fn worker_id(&self) -> &str {
        self.url().trim_start_matches("http://")
    }

    /// `None` unless every connector has tasks, and all of them are running.
    pub fn placement(&self) -> Option<Placement> {
        let reply = self.call("GET", "/connectors?expand=status", &Default::default());
        let mut placement = Placement::new();
        for (name, connector) in reply.body.as_object().filter(|_| reply.status == 200)? {
            let tasks = connector["status"]["tasks"].as_array();
            for task in tasks.filter(|it| !it.is_empty())? {
                let worker = task["worker_id"].as_str();
                let worker = worker.filter(|_| task["state"] == "RUNNING")?;
                placement.insert((name.clone(), task["id"].as_u64()?), worker.to_owned());
            }
        }
        Some(placement)
    }

    /// Waits until so many `tasks` run, evenly spread over just these `workers`.
    #[track_caller]
    pub fn until_settled(&self, tasks: usize, workers: &[&Api]) -> Placement {
        let is_even = |placement: &Placement| {
            let load = |api: &&Api| {
                placement
                    .values()
                    .filter(|it| *it == api.worker_id())
                    .count()
            };
            let loads = Vec::from_iter(workers.iter().map(load));
            let fair = tasks / workers.len()..=tasks.div_ceil(workers.len());
            (placement.len(), loads.iter().sum()) == (tasks, tasks)
                && loads.iter().all(|it| fair.contains(it))
        };
        wait_for("the tasks to settle", || self.placement().filter(is_even))
    }
}
