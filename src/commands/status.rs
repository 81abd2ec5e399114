//! `rowtide status`: what the source keeps for a pipeline, and what the pipeline last committed.

use std::fmt;
use std::process::ExitCode;

use indicatif::HumanBytes;
use rowtide_model::Result;
use rowtide_model::settings::Setting;
use rowtide_model::source::Hold;
use rowtide_runtime::{Remote, SnapshotMode, Stored};
use serde::Serialize;

use crate::arguments::Target;
use crate::console;
use crate::plan::Plan;

pub async fn status(target: &Target, json: bool) -> Result<ExitCode> {
    let mut reports = Vec::new();
    let gather = async |plan| gather(plan).await.map(|found| reports.extend(found));
    let code = super::each(target, gather).await?;
    let texts: Vec<_> = reports.iter().map(ToString::to_string).collect();
    match (json, texts.is_empty()) {
        (true, _) => console::print(format_args!(
            "{:#}",
            serde_json::json!({"pipelines": reports})
        ))?,
        (false, false) => console::print(texts.join("\n\n"))?,
        (false, true) if code == ExitCode::SUCCESS => {
            console::print("no pipelines on this source")?
        }
        (false, true) => {}
    }
    Ok(code)
}

async fn gather(plan: Plan) -> Result<Vec<Report>> {
    if plan.draft.is_anonymous() {
        super::need_holds(&plan)?;
        let holds = plan.spec.source.holds().await?.into_iter();
        let report = |hold: Hold| Report::new(hold.pipeline.clone(), Some(hold), None, true);
        return Ok(holds.map(report).collect());
    }
    let spec = plan.like_last_run().await?.spec;
    let remote = Remote::new(&spec);
    let (hold, stored) = tokio::try_join!(remote.hold(), remote.stored())?;
    let mode = stored
        .as_ref()
        .and_then(|stored| stored.settings.get("snapshot.mode"));
    let streams =
        mode.is_none_or(|mode| SnapshotMode::parse(mode) != Ok(SnapshotMode::InitialOnly));
    if hold.is_none() && !spec.source.has_holds() {
        return Ok(vec![Report::without_hold(spec.name, stored.is_some())]);
    }
    Ok(vec![Report::new(spec.name, hold, stored, streams)])
}

#[derive(Serialize)]
struct Report {
    name: String,
    phase: &'static str,
    keeps: Option<String>,
    position: Option<String>,
    lag_bytes: Option<u64>,
    held_bytes: Option<u64>,
    /// `None` where the stored position was not found.
    tables: Option<Vec<TableReport>>,
}

#[derive(Serialize)]
struct TableReport {
    name: String,
    /// The share of its copy that is done, while one is wanted.
    copied: Option<f64>,
}

impl Report {
    /// Such a source cannot tell whether the pipeline runs, or how far behind it is.
    fn without_hold(name: String, started: bool) -> Self {
        Self {
            phase: if started { "started" } else { "not started" },
            ..Self::new(name, None, None, true)
        }
    }

    fn new(name: String, hold: Option<Hold>, stored: Option<Stored>, streams: bool) -> Self {
        let is_reversed = stored.as_ref().is_some_and(|it| it.retirement.is_some());
        let tables: Option<Vec<_>> = stored.map(|stored| {
            let tables = stored.tables.into_iter().map(|table| TableReport {
                name: table.name.to_string(),
                copied: table.copied,
            });
            tables.collect()
        });
        let copying = tables.iter().flatten().any(|table| table.copied.is_some());
        let phase = match (&hold, &tables) {
            _ if is_reversed => "reversed",
            (None, None) => "not started",
            (None, Some(_)) if streams => "log lost",
            (Some(hold), _) if hold.lost => "log lost",
            (Some(hold), None) if hold.running => "running",
            (Some(hold), _) if hold.running && copying => "copying",
            (Some(hold), _) if hold.running => "streaming",
            _ => "stopped",
        };
        Self {
            name,
            phase,
            keeps: hold.as_ref().map(|hold| hold.description.clone()),
            lag_bytes: hold.as_ref().and_then(|hold| hold.behind_bytes),
            held_bytes: hold.as_ref().map(|hold| hold.held_bytes),
            position: hold.and_then(|hold| hold.position),
            tables,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.phase)?;
        let size = |bytes: Option<u64>| bytes.map(|bytes| HumanBytes(bytes).to_string());
        for (label, text) in [
            ("keeps", self.keeps.clone()),
            ("position", self.position.clone()),
            ("lag", size(self.lag_bytes)),
            ("log held", size(self.held_bytes)),
            (
                "tables",
                self.tables.as_ref().map(|all| all.len().to_string()),
            ),
        ] {
            text.iter()
                .try_for_each(|text| write!(f, "\n  {label:<10}{text}"))?;
        }
        for table in self.tables.iter().flatten() {
            write!(f, "\n    {}", table.name)?;
            if let Some(share) = table.copied {
                write!(f, "  {:.0}% copied", (share * 100.0).floor())?;
            }
        }
        if self.phase == "log lost" {
            f.write_str("\nhelp: `rowtide verify --repair` rewrites the rows that differ in a database or an index, and `rowtide recopy` copies every table again; the stream goes on from there")?;
        }
        Ok(())
    }
}
