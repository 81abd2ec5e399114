//! `rowtide cutover`. The pipeline drains and audits on request, so one that runs elsewhere is not
//! disturbed by a no-go, and one that is stopped is run here for the while.
//!
//! The source has been quiet between two drains if the second found nothing to bring. Before each,
//! the transactions that are open must end, so that none can commit behind its back.

mod report;
mod reverse;

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use rowtide_model::cutover::{Audit, OWN_COLUMNS, Object, UNMOVED_SEQUENCES, unsuitable};
use rowtide_model::sink::Request;
use rowtide_model::{Error, ErrorKind, Finding, Result};
use rowtide_runtime::{Drained, Metrics, Pipeline, Remote, Retirement, SnapshotMode, Stored};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::report::Report;
use self::reverse::Reverse;
use super::run::mention_hold;
use super::{LOOKS_BEFORE_GIVING_UP, POLL, is_running, unless_stopped};
use crate::arguments::Cutover;
use crate::draft::Draft;
use crate::plan::Plan;
use crate::{console, signals};

/// The least time for which the source must be quiet.
const QUIET: Duration = Duration::from_secs(2);
/// How long an open transaction gets to end.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn cutover(arguments: Cutover) -> Result<ExitCode> {
    // One would be reversed for good, and the next might then make the verdict a no-go.
    if arguments.reverse && Draft::all(&arguments.target)?.len() > 1 {
        return Err(Error::usage("--reverse takes one pipeline at a time")
            .help("get a GO for all without it, and then add --reverse --name NAME for each"));
    }
    let (stop, mut reports) = (signals::watch()?, Vec::new());
    let work = async |plan| {
        let mut report = Report::default();
        match one(plan, &arguments, &mut report, &stop).await {
            Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
            Err(error) => report.fail(&error),
            Ok(()) => report.go = report.is_clear(),
        }
        reports.push(report);
        Ok(())
    };
    let code = super::each(&arguments.target, work).await?;
    let go = code == ExitCode::SUCCESS && reports.iter().all(|report| report.go);
    match arguments.json {
        true => console::print(format_args!(
            "{:#}",
            serde_json::json!({"go": go, "pipelines": reports})
        ))?,
        false => console::print(report::text(&reports, go))?,
    }
    Ok(if go {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn one(
    plan: Plan,
    arguments: &Cutover,
    report: &mut Report,
    stop: &CancellationToken,
) -> Result<()> {
    let (plan, stored) = unless_stopped(stop, as_last_run(plan)).await?;
    report.pipeline.clone_from(&plan.spec.name);
    if let Some(retirement) = stored.retirement {
        let reverse = Reverse::plan(&plan, &stored).await?;
        if retirement == Retirement::Done {
            return reverse.confirm(&plan, report).await;
        }
        // No go was given, so the application may have gone back to the source.
        reverse.take_back().await?;
        Retirement::store(&plan.spec, None).await?;
    }
    if let Some(table) = stored.tables.iter().find(|table| table.copied.is_some()) {
        return Err(Error::stop(format!("{} is still being copied", table.name))
            .help("let the pipeline run until `rowtide status` says `streaming`"));
    }

    let remote = Remote::new(&plan.spec);
    let ours = (!is_running(&remote, 3).await?).then(|| {
        let mut spec = plan.spec.clone();
        spec.config.survey_interval = spec.config.survey_interval.min(POLL);
        Pipeline::start(spec, &Metrics::default())
    });
    let checks = Checks {
        plan: &plan,
        remote,
        ours,
        arguments,
    };
    let mut outcome = unless_stopped(stop, checks.run(report, stop)).await;
    if let Some(pipeline) = &checks.ours {
        pipeline.stop();
        outcome = pipeline.wait().await.and(outcome);
    }
    match outcome {
        Ok(Some(reverse)) if arguments.reverse && report.is_clear() => {
            reverse.set_up(&plan, report).await
        }
        outcome => {
            if let Some(pipeline) = &checks.ours {
                mention_hold(&plan, pipeline).await;
            }
            outcome.map(drop)
        }
    }
}

async fn as_last_run(plan: Plan) -> Result<(Plan, Stored)> {
    if !plan.spec.sink.capabilities().mirrors {
        return Err(unsuitable());
    }
    let plan = plan.like_last_run().await?;
    let stored = Remote::new(&plan.spec).stored().await?.ok_or_else(|| {
        Error::stop(format!("pipeline `{}` has not run yet", plan.spec.name))
            .help("start it with `rowtide run`; if it was given a --name, give that here too")
    })?;
    let mut plan = plan.under_stored_settings(stored.settings.clone())?;
    plan.spec.once = false;
    if !plan.spec.sink.capabilities().mirrors
        || plan.spec.config.snapshot_mode == SnapshotMode::InitialOnly
    {
        return Err(unsuitable());
    }
    // Only some sources can tell.
    plan.spec.source.writers(&plan.spec.config.tables).await?;
    Ok((plan, stored))
}

struct Checks<'a> {
    plan: &'a Plan,
    remote: Remote,
    /// The pipeline, unless another process runs it.
    ours: Option<Pipeline>,
    arguments: &'a Cutover,
}

impl Checks<'_> {
    /// Returns the way back, if there can be one.
    async fn run(&self, report: &mut Report, stop: &CancellationToken) -> Result<Option<Reverse>> {
        tracing::info!("draining {}", self.plan.spec.name);
        let first = self.drain().await?;
        let (reverse, ()) = tokio::join!(self.compare_schemas(&first.audit, report), sleep(QUIET));
        let reverse = reverse?;
        self.confirm_quiet(&first, report).await?;
        if report.is_clear() && !self.arguments.no_verify {
            let verified =
                super::verify::compare(Plan::new(self.plan.named_draft())?, stop).await?;
            report.verified(verified, self.plan.command("verify"));
            if report.is_clear() {
                self.confirm_quiet(&first, report).await?;
            }
        }
        Ok(reverse)
    }

    async fn drain(&self) -> Result<Drained> {
        let request = self.remote.request(&Request::Drain).await?;
        let answered = async {
            loop {
                let answer = Drained::of(&self.remote.checkpoint().await?)?;
                if let Some(answer) = answer.filter(|it| it.request >= request) {
                    return Ok(answer);
                }
                if self.ours.is_none() && !is_running(&self.remote, LOOKS_BEFORE_GIVING_UP).await? {
                    return Err(Error::stop("the pipeline stopped before it had drained")
                        .help("its log says why; so does this command, when run again"));
                }
                sleep(POLL / 2).await;
            }
        };
        let Some(pipeline) = &self.ours else {
            return answered.await;
        };
        tokio::select! {
            answer = answered => answer,
            ended = pipeline.wait() => ended.and(Err(Error::stop("the pipeline has ended"))),
        }
    }

    async fn confirm_quiet(&self, first: &Drained, report: &mut Report) -> Result<()> {
        let (source, tables) = (&self.plan.spec.source, &self.plan.spec.config.tables);
        let (mut writers, began) = (source.writers(tables).await?, Instant::now());
        while !writers.is_empty() && began.elapsed() < PATIENCE {
            sleep(POLL).await;
            let now = source.writers(tables).await?;
            writers.retain(|writer| now.contains(writer));
        }
        let last = self.drain().await?;
        if last.stirs != first.stirs {
            writers.push(Finding::blocker(
                "the source is still being written to",
                "stop the application, its workers and its scheduled jobs",
            ));
        }
        report.quiet = Some(writers.is_empty());
        report.findings.extend(writers);
        report.audited(last.audit, self.arguments.accept_schema);
        Ok(())
    }

    /// Notes what only the source has, and what stands in the way of `--reverse`.
    async fn compare_schemas(&self, audit: &Audit, report: &mut Report) -> Result<Option<Reverse>> {
        let (plan, stored) = (self.plan, super::stored(&self.remote).await?);
        let old = plan.spec.source.inventory(&plan.spec.config.tables).await?;
        let new = reverse::inventory(plan).await?;
        report.tables = stored.tables.len();
        report.findings.extend(old.findings);
        for sequence in old.objects.iter().filter(|it| it.kind == UNMOVED_SEQUENCES) {
            report.unmoved(&sequence.name, self.arguments.accept_schema);
        }
        let carried: HashSet<_> = stored.tables.iter().map(|table| &table.name).collect();
        let left = old.tables.iter().filter(|name| !carried.contains(name));
        report
            .not_carried
            .extend(left.map(|name| Object::new("tables", name)));
        let is_lacking = |object: &Object| !new.objects.iter().any(|other| is_same(object, other));
        report
            .not_carried
            .extend(old.objects.into_iter().filter(is_lacking));

        let way_back = async {
            let reverse = Reverse::plan(plan, &stored).await?;
            Ok::<_, Error>((reverse.obstacles().await?, reverse))
        };
        let (mut obstacles, reverse) = match way_back.await {
            Ok((obstacles, reverse)) => (obstacles, Some(reverse)),
            Err(error) => (vec![report::blocker(&error)], None),
        };
        let own = audit.different.iter().filter(|it| it.kind == OWN_COLUMNS);
        obstacles.extend(own.map(|column| {
            let problem = format!("only the target has column {}", column.name);
            Finding::blocker(problem, "drop it there, or add it to the source")
        }));
        report.reversible(obstacles, self.arguments.reverse);
        Ok(reverse)
    }
}

/// Only Postgres has a function's arguments in its name.
fn is_same(left: &Object, right: &Object) -> bool {
    let is_bare = |bare: &Object, full: &Object| full.name.split('(').next() == Some(&bare.name);
    left.kind == right.kind && (left == right || is_bare(left, right) || is_bare(right, left))
}
