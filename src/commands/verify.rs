//! `rowtide verify`. It goes by the masks and filters of the pipeline's last run. A repair is the
//! pipeline's own work, on a request that is stored first, as for `rowtide recopy`.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::process::ExitCode;

use rowtide_model::settings::Setting;
use rowtide_model::sink::Request;
use rowtide_model::{Error, Result, TableFilter};
use rowtide_runtime::Remote;
use rowtide_verify::{Options, Report, refuse_incomparable};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::recopy::carry_out;
use super::{is_running, unless_stopped};
use crate::arguments::Verify;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::{console, signals};

pub async fn verify(arguments: Verify) -> Result<ExitCode> {
    let Verify {
        target,
        json,
        repair,
        rate,
    } = arguments;
    let rate = rate.map(|rate| rate.parse::<NonZeroU64>()).transpose();
    let options = Options {
        tables: TableFilter::parse(&target.tables.join(",")).map_err(Error::usage)?,
        rows_per_second: rate.map_err(|_| Error::usage("--rate takes a number of rows above 0"))?,
        ..Options::default()
    };
    let (stop, mut reports) = (signals::watch()?, Vec::new());
    let work = async |plan: Plan| {
        let report = compare_with(plan, options.clone(), repair, &stop).await?;
        if !json {
            console::print(&report)?;
        }
        reports.push(report);
        Ok(())
    };
    let code = super::each(&target, work).await?;
    let is_equal = code == ExitCode::SUCCESS && reports.iter().all(Report::is_equal);
    if json {
        console::print(json!({"equal": is_equal, "pipelines": reports}))?;
    }
    if (reports.iter().flat_map(|it| &it.tables)).any(|table| table.differences() > 0) {
        console::say(match repair {
            false => "help: add --repair to rewrite the rows that differ",
            true => {
                "help: the pipeline's log says if it could not repair a table; `rowtide recopy` writes every row again"
            }
        });
    }
    Ok(if is_equal {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Compares all tables of the pipeline, whether it runs or not.
pub async fn compare(plan: Plan, stop: &CancellationToken) -> Result<Report> {
    compare_with(plan, Options::default(), false, stop).await
}

async fn compare_with(
    plan: Plan,
    mut options: Options,
    repair: bool,
    stop: &CancellationToken,
) -> Result<Report> {
    refuse_incomparable(&plan.spec)?;
    let opening = async {
        let plan = plan.like_last_run().await?;
        let remote = Remote::new(&plan.spec);
        let Some(stored) = remote.stored().await? else {
            return Ok::<_, Error>((plan, None));
        };
        Ok((
            plan.under_stored_settings(stored.settings)?,
            Some(is_running(&remote, 3).await?),
        ))
    };
    let (plan, running) = unless_stopped(stop, opening).await?;
    if repair && running.is_none() {
        let problem = format!(
            "pipeline `{}` has not run yet, so it cannot repair its sink",
            plan.spec.name
        );
        return Err(Error::stop(problem)
            .help("start it with `rowtide run`; if it was given a --name, give that here too"));
    }
    options.running = running == Some(true);
    let look = async |options: &Options| {
        let looking = async {
            tokio::select! {
                report = rowtide_verify::verify(&plan.spec, options) => report,
                never = Progress::choose(false).show_comparison(&options.progress) => match never {},
            }
        };
        unless_stopped(stop, looking).await
    };
    let found = look(&options).await?;
    let differing = found.tables.iter().filter(|table| table.differences() > 0);
    let tables = Vec::from_iter(differing.map(|table| table.name.clone()));
    // One that has stopped may have lost its log, whatever the tables look like.
    if !repair || (options.running && tables.is_empty()) {
        return Ok(found);
    }

    let request = Request::Repair {
        tables,
        rows_per_second: options.rows_per_second,
    };
    let request = Remote::new(&plan.spec).request(&request).await?;
    carry_out(&plan, ("repair", request), options.running, stop).await?;
    let mut report = look(&options).await?;
    let before: HashMap<_, _> = found.tables.iter().map(|it| (&it.name, it)).collect();
    for table in report.tables.iter_mut().filter(|it| it.problem.is_none()) {
        let differed = before.get(&table.name).map_or(0, |it| it.differences());
        table.repaired = differed.saturating_sub(table.differences());
    }
    Ok(report)
}
