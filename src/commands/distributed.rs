//! `rowtide distributed`: one of several Kafka Connect workers that share their connectors.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use rowtide_connect::{Api, Distributed, Loggers, WorkerSettings};
use rowtide_model::{Error, Finding, Result};

use super::worker::{self, patiently};
use crate::progress::counted;
use crate::{arguments, console, signals};

pub async fn distributed(arguments: arguments::Distributed) -> Result<ExitCode> {
    let (file, checks_only) = (&arguments.worker, arguments.check);
    let settings = WorkerSettings::load_distributed(file)?;
    let kafka = worker::kafka(&settings, file, "avro")?;
    let vault = worker::kafka(&settings, file, "json")?.sink;
    // What is wrong with them is listed with all else.
    let listeners = worker::listeners(&arguments.listen, &settings);
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let address = listeners.as_ref().map_or(nowhere, |all| all[0].address());
    let mut translator = worker::translator(settings);
    translator.vault = Some(vault.clone());
    let site = Distributed::new(translator, address)?;

    let stop = signals::watch()?;
    let preparing = async {
        let cluster_id = worker::cluster_id(&*kafka.sink).await?;
        let mut obstacles = Vec::from_iter(listeners.as_ref().err().map(as_blocker));
        obstacles.extend(patiently(async || vault.check().await).await?);
        obstacles.retain(|it| it.severity == rowtide_model::Severity::Blocker);
        // Brokers that cannot keep transactions cannot keep groups either, and would never answer.
        if obstacles.len() == usize::from(listeners.is_err()) {
            obstacles.extend(patiently(async || site.obstacles().await).await?);
        }
        let failures = match patiently(async || site.failures(checks_only).await).await {
            Err(_) if !obstacles.is_empty() => Vec::new(),
            failures => failures?,
        };
        if checks_only || !obstacles.is_empty() {
            return list([obstacles, failures].concat()).map(|()| None);
        }
        failures.iter().for_each(|it| tracing::warn!("{it}"));
        patiently(async || site.establish().await).await?;
        Ok(Some(cluster_id))
    };
    let prepared = stop.run_until_cancelled(preparing).await;
    let Some(cluster_id) = prepared.transpose()?.flatten() else {
        return Ok(ExitCode::SUCCESS);
    };

    let loggers = Arc::new(Loggers::new(crate::log::set_levels));
    let api = Api {
        worker: site.worker(),
        loggers: loggers.clone(),
        id: site.id(),
        cluster_id,
    };
    let urls = worker::serve(api, kafka, listeners?).await?;
    worker::announce(&urls);
    site.run(&urls[0], loggers, stop.cancelled()).await?;
    Ok(ExitCode::SUCCESS)
}

fn as_blocker(error: &Error) -> Finding {
    Finding::of_error(error, "correct it")
}

/// Fails unless there are none.
fn list(blockers: Vec<Finding>) -> Result<()> {
    if blockers.is_empty() {
        return console::print("ready");
    }
    let lines = Vec::from_iter(blockers.iter().map(|it| format!("blocker: {it}")));
    let count = counted(blockers.len(), "blocker");
    Err(Error::stop(format!(
        "not ready: {count}\n{}",
        lines.join("\n")
    )))
}
