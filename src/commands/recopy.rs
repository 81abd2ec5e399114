//! `rowtide recopy`. The request is stored first, so it is carried out even if this command is
//! interrupted. A copy that is made here uses the stored masks and filters, not those of the
//! command line, so forgetting one cannot leak what it hides.

use std::process::ExitCode;

use rowtide_model::settings::Setting;
use rowtide_model::{Error, Result, TableFilter};
use rowtide_runtime::{Remote, Stored};
use tokio_util::sync::CancellationToken;

use super::run::{Host, mention_hold};
use super::{LOOKS_BEFORE_GIVING_UP, POLL, is_running, stored, unless_stopped};
use crate::arguments::Target;
use crate::plan::Plan;
use crate::progress::counted;
use crate::{console, credentials, signals};

pub async fn recopy(target: Target, accept_schema: bool) -> Result<ExitCode> {
    let tables = (!target.tables.is_empty()).then(|| TableFilter::parse(&target.tables.join(",")));
    let tables = tables.transpose().map_err(Error::usage)?;
    let stop = signals::watch()?;
    let work = async |plan| one(plan, tables.as_ref(), accept_schema, &stop).await;
    super::each(&target, work).await
}

async fn one(
    plan: Plan,
    tables: Option<&TableFilter>,
    accept_schema: bool,
    stop: &CancellationToken,
) -> Result<()> {
    if plan.draft.is_anonymous() {
        return Err(Error::usage("cannot tell which pipeline should copy again")
            .help("add its SINK, or its --name if it prints"));
    }
    let requesting = async {
        let plan = plan.like_last_run().await?;
        let remote = Remote::new(&plan.spec);
        let running = is_running(&remote, 3).await?;
        // Refused any later, it would leave its request behind for the next run.
        if !running && let Some(stored) = remote.stored().await? {
            credentials::refuse_missing(&plan.spec.sink.credentials(), &stored.settings)?;
        }
        let request = remote.request_recopy(tables, accept_schema).await?;
        Ok::<_, Error>((plan, request, running))
    };
    let (plan, request, running) = unless_stopped(stop, requesting).await?;
    carry_out(&plan, ("copy", request), running, stop).await?;
    console::say(format_args!("{}: copied again", plan.spec.name));
    Ok(())
}

/// Waits for the `work` that a request has asked for, or does it here if the pipeline is not `running`.
pub async fn carry_out(
    plan: &Plan,
    (work, request): (&str, u64),
    running: bool,
    stop: &CancellationToken,
) -> Result<()> {
    let remote = Remote::new(&plan.spec);
    if running {
        tracing::info!("{} is running, and will do the {work}", plan.spec.name);
        stop.run_until_cancelled(follow(&remote, (work, request)))
            .await
            .transpose()?;
    } else {
        let mut plan = plan.under_stored_settings(stored(&remote).await?.settings)?;
        plan.spec.once = true;
        let (pipeline, result) = Host::new(std::slice::from_ref(&plan), stop.clone())
            .follow(&plan)
            .await;
        mention_hold(&plan, &pipeline).await;
        result?;
    }
    if copies_left(&stored(&remote).await?, request) != Some(0) {
        return Err(Error::stop(format!(
            "the {work} of pipeline `{}` is not finished",
            plan.spec.name
        ))
        .help("the request is stored, and the pipeline goes on with it whenever it runs"));
    }
    Ok(())
}

/// `None` until the pipeline has seen the request.
fn copies_left(stored: &Stored, request: u64) -> Option<usize> {
    let copies = stored.tables.iter().filter(|table| table.copied.is_some());
    (stored.last_request >= request).then(|| copies.count())
}

/// Returns when the work is done.
async fn follow(remote: &Remote, (work, request): (&str, u64)) -> Result<()> {
    let (mut told, mut running) = (None, true);
    loop {
        match copies_left(&stored(remote).await?, request) {
            Some(0) => return Ok(()),
            _ if !running => {
                return Err(Error::stop(format!(
                    "the pipeline stopped before the {work} was finished"
                ))
                .help(format!(
                    "its log says why; the {work} goes on when it runs again"
                )));
            }
            Some(left) if told.replace(left) != Some(left) => {
                tracing::info!("{} to {work}", counted(left, "table"));
            }
            _ => {}
        }
        tokio::time::sleep(2 * POLL).await;
        running = is_running(remote, LOOKS_BEFORE_GIVING_UP).await?;
    }
}
