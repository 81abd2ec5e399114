//! `rowtide run`. Each pipeline is a future of its own, so one that fails or hangs, even while it
//! learns its name, does not disturb the others.

use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, ready};
use rowtide_model::{Error, Result, Severity};
use rowtide_runtime::{Metrics, OnChange, Pipeline, Threads, leaves_hold};
use rowtide_sink_file::StdoutSink;
use tokio_util::sync::CancellationToken;

use super::POLL;
use crate::arguments::Run;
use crate::listener::Listener;
use crate::plan::Plan;
use crate::progress::{Progress, counted};
use crate::{console, log, redact, signals};

pub async fn run(arguments: Run) -> Result<ExitCode> {
    let mut plans = Plan::all(&arguments.target)?;
    let (address, auth) = (&arguments.listen.address, arguments.listen.auth.as_deref());
    let listener = address.as_ref().map(|address| Listener::new(address, auth));
    let listener = listener.transpose()?;
    for Plan { spec, .. } in &mut plans {
        (spec.once, spec.consent) = (arguments.once, arguments.fix);
        spec.on_change = match (arguments.recopy, arguments.from_now) {
            (true, _) => OnChange::Recopy,
            (_, true) => OnChange::FromNow,
            _ => OnChange::Stop,
        };
    }

    let mut host = Host::new(&plans, signals::watch()?);
    if let Some(listener) = listener {
        host.listen(listener, &plans).await?;
        host.outlives_failure = !arguments.once;
    }
    let mut starts = Vec::new();
    for (number, plan) in (1..).zip(plans) {
        let label = super::label(&plan, number);
        let mut naming = plan.named().boxed_local();
        // Questions come one at a time, and before anything is drawn or printed.
        if console::is_attended() && !arguments.fix {
            let asking = async { seek_consent(naming.await?).await };
            let Some(asked) = host.stop.run_until_cancelled(asking).await else {
                return Ok(ExitCode::SUCCESS);
            };
            naming = ready(asked).boxed_local();
        }
        starts.push((label, naming));
    }

    let several = starts.len() > 1;
    let attend = |(label, naming)| host.attend(label, naming, several);
    let outcomes = join_all(starts.into_iter().map(attend)).await;
    let failed = outcomes.iter().any(|outcome| outcome.result.is_err());
    if failed && host.outlives_failure && !host.stop.is_cancelled() {
        tracing::warn!("staying up to report the failure at /health");
        host.stop.cancelled().await;
    }
    match outcomes
        .into_iter()
        .find_map(|outcome| outcome.result.err())
    {
        None => Ok(ExitCode::SUCCESS),
        Some(_) if several => Ok(ExitCode::FAILURE),
        Some(error) => Ok(console::exit_code(&error)),
    }
}

async fn seek_consent(mut plan: Plan) -> Result<Plan> {
    let mut findings = plan.spec.source.check(&plan.spec.demand()).await?;
    let fixable = findings.iter().filter(|finding| finding.fixable).count();
    if fixable == 0 {
        return Ok(plan);
    }
    findings
        .iter()
        .filter(|it| it.fixable)
        .for_each(|it| console::say(format_args!("{it}\n")));
    let question = format!(
        "Let Rowtide apply {} now, and to later tables?",
        counted(fixable, "such change")
    );
    plan.spec.consent = console::confirm(&question).await;
    findings.retain(|finding| finding.severity == Severity::Blocker);
    if !plan.spec.consent && !findings.is_empty() && findings.iter().all(|it| it.fixable) {
        return Err(Error::stop("not started, and nothing was changed")
            .help("apply the remedies above, or leave those tables out with --tables"));
    }
    Ok(plan)
}

/// What the pipelines of this process share.
pub struct Host {
    stop: CancellationToken,
    metrics: Metrics,
    progress: Progress,
    /// The sink whose built-in registry is served, and where.
    served: Option<(String, String)>,
    outlives_failure: bool,
    names: RefCell<HashSet<String>>,
    announced: RefCell<HashSet<String>>,
    /// They outlive their pipelines, since a connection that was made there may still be used.
    threads: RefCell<Vec<Threads>>,
}

struct Outcome {
    result: Result<()>,
    /// Keeps an ended pipeline in `/health` and `/metrics`.
    _listed: Arc<dyn Send + Sync>,
}

impl Host {
    pub fn new(plans: &[Plan], stop: CancellationToken) -> Self {
        let given = plans.iter().filter_map(|plan| plan.draft.name.clone());
        Self {
            stop,
            metrics: Metrics::default(),
            progress: Progress::choose(plans.iter().any(|plan| plan.draft.sink.is_none())),
            served: None,
            outlives_failure: false,
            names: RefCell::new(given.collect()),
            announced: RefCell::default(),
            threads: RefCell::default(),
        }
    }

    async fn listen(&mut self, listener: Listener, plans: &[Plan]) -> Result<()> {
        let registry = plans
            .iter()
            .find_map(|it| it.draft.sink.clone().zip(it.registry.clone()));
        let (sink, routes) = registry.unzip();
        let own = self.metrics.router("/health").merge(log::router());
        let url = listener
            .serve(own.merge(routes.unwrap_or_default()))
            .await?;
        tracing::info!("listening on {url}: /metrics, /health, and the status page {url}/ui");
        self.served = sink.map(|sink| (sink, url));
        Ok(())
    }

    /// Sees a pipeline through to its end, and tells the user about a failure at once.
    async fn attend(
        &self,
        label: String,
        naming: LocalBoxFuture<'_, Result<Plan>>,
        several: bool,
    ) -> Outcome {
        let report = |name: &str, error: &Error| match several {
            true => console::report(&error.clone().during(format_args!("pipeline {name}"))),
            false => console::report(error),
        };
        let starting = async {
            let plan = self.claim_name(naming.await?)?;
            let pipeline = match several {
                true => self.start_apart(&plan)?,
                false => Pipeline::start(plan.spec.clone(), &self.metrics),
            };
            Ok((plan, pipeline))
        };
        let (result, _listed): (_, Arc<dyn Send + Sync>) =
            match self.stop.run_until_cancelled(starting).await {
                None => (Ok(()), Arc::new(())),
                Some(Err(error)) => {
                    report(&label, &error);
                    let listed = self.metrics.report_failure(&label, &error);
                    (Err(error), listed)
                }
                Some(Ok((plan, pipeline))) => {
                    let (pipeline, result) = self.see_through(&plan, pipeline).await;
                    let result = result.inspect_err(|error| report(&plan.spec.name, error));
                    mention_hold(&plan, &pipeline).await;
                    (result, Arc::new(pipeline))
                }
            };
        Outcome { result, _listed }
    }

    fn start_apart(&self, plan: &Plan) -> Result<Pipeline> {
        let (threads, pipeline) = Threads::start(plan.spec.clone(), &self.metrics)?;
        self.threads.borrow_mut().push(threads);
        Ok(pipeline)
    }

    /// Two pipelines that reach the same systems by other URLs derive the same name.
    fn claim_name(&self, plan: Plan) -> Result<Plan> {
        let name = &plan.spec.name;
        if plan.draft.name.is_none() && !self.names.borrow_mut().insert(name.clone()) {
            return Err(Error::usage(format!("two pipelines are named `{name}`"))
                .help("give each its own `name`"));
        }
        Ok(plan)
    }

    fn announce_registry(&self, plan: &Plan) {
        let Some(sink) = plan.draft.sink.as_ref().filter(|_| plan.registry.is_some()) else {
            return;
        };
        if !self.announced.borrow_mut().insert(sink.clone()) {
            return;
        }
        match &self.served {
            Some((served, url)) if served == sink => {
                tracing::info!("consumers find the Avro schemas at schema.registry.url={url}");
            }
            _ => tracing::info!(
                "Avro schemas are kept in Kafka; serve them to consumers with: rowtide registry {}",
                redact::shell_word(&redact::url(sink))
            ),
        }
    }

    /// Runs a named pipeline until it ends, or a signal has stopped it.
    pub async fn follow(&self, plan: &Plan) -> (Pipeline, Result<()>) {
        let pipeline = Pipeline::start(plan.spec.clone(), &self.metrics);
        self.see_through(plan, pipeline).await
    }

    async fn see_through(&self, plan: &Plan, pipeline: Pipeline) -> (Pipeline, Result<()>) {
        // Only after a good start, so that a mistake gets its error and nothing else.
        let announcing = async {
            while !pipeline.status().started {
                tokio::time::sleep(POLL).await;
            }
            self.announce_registry(plan);
            std::future::pending::<Infallible>().await
        };
        let result = tokio::select! {
            never = announcing => match never {},
            result = pipeline.wait() => result,
            never = self.progress.show(&pipeline) => match never {},
            () = self.stop.cancelled() => {
                pipeline.stop();
                pipeline.wait().await
            }
        };
        let status = pipeline.status();
        if status.started {
            self.announce_registry(plan);
        }
        match result {
            // The reader has seen enough, as `head` does.
            Err(error) if error.code() == Some(StdoutSink::CLOSED) => return (pipeline, Ok(())),
            Ok(()) if status.started => tracing::info!(
                "{}: stopped after {} and {}",
                status.name,
                counted(status.copied_rows as usize, "copied row"),
                counted(status.changes as usize, "change"),
            ),
            _ => {}
        }
        (pipeline, result)
    }
}

/// A forgotten slot fills the source's disk.
pub async fn mention_hold(plan: &Plan, pipeline: &Pipeline) {
    let (spec, status) = (&plan.spec, pipeline.status());
    // Whoever took it over has the slot now, or has removed it.
    let is_replaced = status.error.is_some_and(|it| it.is_taken_over());
    if !is_replaced && leaves_hold(spec, status.started).await {
        console::say(format_args!(
            "note: pipeline `{}` keeps its slot, so the source holds on to its log until the next run\n\
             help: if there will be none, run: {}",
            spec.name,
            plan.command("drop")
        ));
    }
}
