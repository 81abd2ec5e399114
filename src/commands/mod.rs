//! One module for each verb.

mod check;
mod cutover;
#[cfg(feature = "kafka")]
mod distributed;
mod drop;
mod manuals;
mod recopy;
mod registry;
mod run;
#[cfg(feature = "kafka")]
mod standalone;
mod status;
mod verify;
#[cfg(feature = "kafka")]
mod worker;

use std::process::ExitCode;
use std::time::Duration;

use rowtide_model::{Error, Result};
use rowtide_runtime::{Remote, Stored};
use tokio_util::sync::CancellationToken;

use crate::arguments::{Command, Target};
use crate::console;
use crate::plan::Plan;

/// How long to wait between two looks at a pipeline that another process runs.
const POLL: Duration = Duration::from_millis(250);
/// Longer than a pipeline's longest wait between two retries.
const LOOKS_BEFORE_GIVING_UP: u32 = 50;

pub async fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => run::run(arguments).await,
        Command::Check { target, fix } => {
            each(&target, async |it| check::check(it, fix).await).await
        }
        Command::Status { target, json } => status::status(&target, json).await,
        Command::Recopy {
            target,
            accept_schema,
        } => recopy::recopy(target, accept_schema).await,
        Command::Verify(arguments) => verify::verify(arguments).await,
        Command::Cutover(arguments) => cutover::cutover(arguments).await,
        Command::Completions { shell } => manuals::completions(shell),
        Command::Manual => manuals::manual(),
        Command::Drop(target) => each(&target, drop::drop).await,
        Command::Registry(arguments) => registry::registry(arguments).await,
        #[cfg(feature = "kafka")]
        Command::Standalone(arguments) => standalone::standalone(arguments).await,
        #[cfg(feature = "kafka")]
        Command::Distributed(arguments) => distributed::distributed(arguments).await,
    }
}

/// Does `work` for each pipeline in turn. One that fails does not keep the others from it.
async fn each(target: &Target, mut work: impl AsyncFnMut(Plan) -> Result<()>) -> Result<ExitCode> {
    let mut plans = Plan::all(target)?;
    if plans.len() == 1 {
        return work(plans.remove(0)).await.map(|()| ExitCode::SUCCESS);
    }
    let mut code = ExitCode::SUCCESS;
    for (number, plan) in (1..).zip(plans) {
        let label = label(&plan, number);
        if let Err(error) = work(plan).await {
            console::report(&error.during(format_args!("pipeline {label}")));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

async fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = stop.run_until_cancelled(work).await;
    outcome.unwrap_or_else(|| Err(Error::stop("interrupted")))
}

/// For a pipeline that was seen to have run.
async fn stored(remote: &Remote) -> Result<Stored> {
    let stored = remote.stored().await?;
    stored.ok_or_else(|| Error::stop("the pipeline was dropped meanwhile"))
}

/// What to call the `number`th pipeline while it may have no name.
fn label(plan: &Plan, number: usize) -> String {
    plan.draft
        .name
        .clone()
        .unwrap_or_else(|| format!("#{number}"))
}

/// Only a source on which pipelines keep something can list them.
fn need_holds(plan: &Plan) -> Result<()> {
    match plan.spec.source.has_holds() {
        true => Ok(()),
        false => Err(Error::usage("this source does not know its pipelines")
            .help("add the pipeline's SINK, or its --name")),
    }
}

/// A running pipeline lets go of the source for a moment when its set of tables changes, so only
/// several `looks` in a row show that it has stopped.
async fn is_running(remote: &Remote, looks: u32) -> Result<bool> {
    for _ in 0..looks {
        match remote.hold().await? {
            Some(hold) if hold.running => return Ok(true),
            Some(_) => tokio::time::sleep(POLL).await,
            None => break,
        }
    }
    Ok(false)
}
