//! Runs a pipeline's command line as it is, or as a `Pipeline` connector of a worker.
//!
//! A worker is started first, and timed from the connector's creation. It has no `--once`, so its
//! work ends with the last change of its phase or its count of rows, once the machine is at rest.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rowtide_kit::{Broker, Cluster, Files, PATIENCE, Rowtide, Running, Worker};
use serde_json::{Value, json};

use crate::usage::{self, Usage};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Host {
    #[default]
    Run,
    Standalone,
    /// A cluster of one worker
    Distributed,
}

/// It holds for every scenario, so they do not each hand it on.
pub static HOST: OnceLock<Host> = OnceLock::new();

/// Some figures are only taken of `rowtide run`.
pub fn is_worker() -> bool {
    HOST.get().is_some_and(|host| *host != Host::Run)
}

/// How long nothing must move, and the machine rest, before a worker counts as done.
const REST: Duration = Duration::from_secs(1);

/// A pipeline that runs until it is ended.
pub enum Hosted {
    Run(Running),
    Worker {
        worker: Box<Worker>,
        path: String,
        created: Instant,
    },
}

impl Hosted {
    pub fn spawn(line: &Rowtide) -> Result<Self> {
        // A pipeline's name, and so its position, depends on its cluster.
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        let program = line.without_args();
        let worker = match HOST.get().copied().unwrap_or_default() {
            Host::Run => return Ok(Self::Run(line.spawn())),
            // With no offset file, its positions are in the line's own state folder.
            Host::Standalone => {
                let files = Files::create();
                let file = files.path("worker.properties");
                let address = Broker::shared().address();
                std::fs::write(&file, format!("bootstrap.servers={address}\n"))?;
                let listen = format!("--listen={}", rowtide_kit::servers::free_port());
                let line = program.args(["standalone", &file.to_string_lossy(), &listen]);
                Worker::spawn(line, files)
            }
            Host::Distributed => CLUSTER
                .get_or_init(|| Cluster::new(&program, Broker::shared(), ""))
                .join(),
        };
        let (name, config) = connector(line.arguments())?;
        let created = Instant::now();
        worker.api.create(&name, config).expect(201);
        Ok(Self::Worker {
            worker: Box::new(worker),
            path: format!("/connectors/{name}"),
            created,
        })
    }

    pub fn process(&mut self) -> &mut Running {
        match self {
            Self::Run(process) => process,
            Self::Worker { worker, .. } => &mut worker.process,
        }
    }

    /// Keeps the position.
    pub fn terminate(self) {
        match self {
            Self::Run(process) => process.terminate(),
            Self::Worker { worker, path, .. } => {
                worker.api.delete(&path).expect(204);
                worker.process.terminate()
            }
        };
    }
}

/// The name and the config of the connector that does what `rowtide run` does with `arguments`.
fn connector(arguments: &[String]) -> Result<(String, Value)> {
    let [_, source, sink, flags @ ..] = arguments else {
        bail!("a worker's pipeline needs a source and a sink");
    };
    let mut config = json!({"connector.class": "Pipeline", "source": source, "sink": sink});
    let mut name = "";
    for flag in flags.chunks(2) {
        match flag {
            [flag, text] if flag == "--name" => name = text,
            [flag, text] if flag == "--tables" => config["tables"] = json!(text),
            [flag, pair] if flag == "--set" => {
                let (key, text) = pair.split_once('=').context("a setting has no value")?;
                config[key] = json!(text);
            }
            _ => bail!("a worker has no {}", flag[0]),
        }
    }
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((source, sink, name));
    Ok((format!("bench_{hash:x}"), config))
}

/// Does all the work that is waiting for `line`.
pub fn catch_up(line: &Rowtide) -> Result<Usage> {
    if !is_worker() {
        let (usage, exit) = Usage::of_command(&line.once())?;
        let (status, log) = (exit.status, exit.stderr);
        ensure!(status.success(), "rowtide failed ({status}):\n{log}");
        return Ok(usage);
    }
    let hosted = Hosted::spawn(line)?;
    let Hosted::Worker {
        worker,
        path,
        created,
    } = &hosted
    else {
        unreachable!("the host is a worker");
    };
    let (process, path) = (worker.process.id(), format!("{path}/pipeline"));
    let cpu_at_first = usage::cpu(process)?;
    let (mut seen, mut moved, mut cpu) = ((Value::Null, 0), *created, cpu_at_first);
    let mut rest = (Instant::now(), usage::cpu_of_machine()?);
    loop {
        let asked = Instant::now();
        let status = worker.api.call("GET", &path, &Value::Null).body;
        ensure!(
            status["phase"] != "failed" && moved.elapsed() < PATIENCE * 5,
            "the connector does not finish: {status}"
        );
        let now = (status["phase"].clone(), delivered(worker)?);
        if now != seen {
            (seen, moved, cpu) = (now, asked, usage::cpu(process)?);
            rest = (asked, usage::cpu_of_machine()?);
        } else if rest.0.elapsed() >= REST {
            let busy = usage::cpu_of_machine()?;
            if seen.0 == "streaming" && status["lag_seconds"] == 0.0 && busy - rest.1 < REST / 2 {
                break;
            }
            rest = (asked, busy);
        }
        // Asking must not take much of the machine, however many tables there are.
        std::thread::sleep((asked.elapsed() * 10).clamp(REST / 50, REST / 4));
    }
    let usage = Usage {
        elapsed: moved - *created,
        cpu: cpu - cpu_at_first,
        peak_mb: usage::peak_mb(process)?,
    };
    hosted.terminate();
    Ok(usage)
}

/// How many rows and changes are durable.
pub fn delivered(worker: &Worker) -> Result<u64> {
    let metrics = worker.api.get("/metrics");
    let lines = metrics.as_str().unwrap_or_default().lines();
    let counts = lines.filter(|line| line.starts_with("rowtide_changes_total{"));
    let count = |line: &str| line.rsplit(' ').next().unwrap_or_default().parse::<u64>();
    Ok(counts.map(count).sum::<Result<_, _>>()?)
}
