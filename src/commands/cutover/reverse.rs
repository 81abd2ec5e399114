//! The pipeline from the new database back to the old.
//!
//! No echo: the forward pipeline is fenced and retired before the reverse one takes its position, so
//! all that it ever wrote lies behind that. No gap: the go comes only after the position is stored.
//! The forward log is kept until then, so a failure or a crash on the way can be undone.

use std::collections::HashSet;

use rowtide_model::cutover::{Inventory, ROWS_ONLY};
use rowtide_model::settings::{Reader, Settings};
use rowtide_model::sink::ExistingRows;
use rowtide_model::{Entries, Error, Finding, Name, Result, Severity, TableName};
use rowtide_runtime::{
    Custody, Drained, Metrics, Pipeline, Remote, Retirement, SnapshotMode, Stored,
};

use super::report::Report;
use crate::connectors;
use crate::draft::{Draft, LONGEST_NAME};
use crate::plan::{Plan, is_remembered};
use crate::redact::shell_word;

const SUFFIX: &str = "_reverse";
const COLUMN_MAP: &str = "column.map.";

pub struct Reverse {
    plan: Plan,
    remote: Remote,
    /// As the new database calls them.
    tables: Vec<TableName>,
}

/// The sink's database, seen as a source.
pub async fn inventory(forward: &Plan) -> Result<Inventory> {
    let (url, none) = (
        forward.draft.sink.as_deref().unwrap_or_default(),
        Settings::new(),
    );
    // One that can only be polled wants settings for that, and has no inventory.
    match connectors::source(url, &none)?.make(url, &mut Reader::new(&none)) {
        Ok(source) => source.inventory(&Default::default()).await,
        Err(_) => Ok(Inventory::default()),
    }
}

impl Reverse {
    pub async fn plan(forward: &Plan, stored: &Stored) -> Result<Self> {
        let is_harmless = |(key, text): &(&String, &String)| {
            ["tables", "snapshot.mode"].contains(&key.as_str())
                || key.starts_with(COLUMN_MAP)
                || is_remembered(key, text)
        };
        if let Some((key, _)) = stored.settings.iter().find(|it| !is_harmless(it)) {
            return Err(Error::stop(format!(
                "the setting `{key}` cannot be undone on the way back"
            ))
            .help("do without --reverse"));
        }
        let sources: HashSet<_> = stored.tables.iter().map(|it| place(&it.name)).collect();
        let (mut tables, others): (Vec<_>, Vec<_>) = (inventory(forward).await?.tables.into_iter())
            .partition(|new| sources.contains(&place(new)));
        tables.sort();
        let copies: HashSet<_> = tables.iter().map(place).collect();
        if let Some(old) = (stored.tables.iter()).find(|old| !copies.contains(&place(&old.name))) {
            return Err(Error::stop(format!(
                "the target has no log in which a table is named like {}",
                old.name
            ))
            .help("do without --reverse"));
        }

        let mut draft = Draft {
            source: forward.draft.sink.clone().unwrap_or_default(),
            sink: Some(forward.draft.source.clone()),
            name: forward.draft.name.as_deref().map(reverse_name),
            ..Draft::default()
        };
        // Tables that are made later are then captured too.
        if !others.is_empty() {
            let excluded = Vec::from_iter(others.iter().map(|table| format!("!{table}")));
            draft
                .settings
                .insert("tables".to_owned(), excluded.join(","));
        }
        let mut plan = Plan::new(draft)?.named().await?;
        let remote = Remote::new(&plan.spec);
        // After a rollback, it is the first pipeline again. Its values must arrive as they did, and
        // its role may not own the tables.
        if let Some(mut earlier) = remote.stored().await? {
            earlier
                .settings
                .retain(|key, _| key.starts_with(COLUMN_MAP) || key == "publication.name");
            plan.draft.settings.extend(earlier.settings);
            plan = Plan::new(plan.draft)?.named().await?;
        }
        let filter = &plan.spec.config.tables;
        let wrong = (tables.iter().find(|it| !filter.matches(it)))
            .or(others.iter().find(|it| filter.matches(it)));
        if let Some(table) = wrong {
            return Err(Error::stop(format!(
                "--tables cannot tell {table} from the target's other tables"
            ))
            .help("rename those that did not come from the source"));
        }
        Ok(Self {
            plan,
            remote,
            tables,
        })
    }

    /// The blockers of both its ends. It changes nothing.
    pub async fn obstacles(&self) -> Result<Vec<Finding>> {
        let spec = &self.plan.spec;
        let mut findings = spec.source.check(&spec.demand()).await?;
        findings.extend(spec.sink.check().await?);
        findings.extend(spec.sink.check_as_is(&self.tables).await?);
        findings.retain(|it| it.severity == Severity::Blocker && !it.fixable);
        if self.has_started().await? {
            findings.push(Finding::blocker(
                format!(
                    "pipeline `{}` already leads from the target to the source",
                    spec.name
                ),
                format!("stop it, and run: {}", self.plan.command("drop")),
            ));
        }
        Ok(findings)
    }

    async fn has_started(&self) -> Result<bool> {
        let stored = self.remote.stored().await?;
        Ok(stored.is_some_and(|it| it.retirement.is_none()))
    }

    /// Undoes a set-up that was cut short.
    pub async fn take_back(&self) -> Result<()> {
        if self.has_started().await? {
            self.remote.remove().await?;
        }
        Ok(())
    }

    pub async fn set_up(&self, forward: &Plan, report: &mut Report) -> Result<()> {
        Retirement::store(&forward.spec, Some(Retirement::Begun)).await?;
        if let Err(error) = self.start().await {
            let again = format!(
                "the forward pipeline was stopped; {} resumes it",
                forward.command("run")
            );
            report
                .findings
                .push(Finding::advice("nothing was reversed", again));
            self.remote.remove().await?;
            Retirement::store(&forward.spec, None).await?;
            return Err(error.during("cannot set up the reverse pipeline"));
        }
        self.conclude(forward, report).await
    }

    async fn start(&self) -> Result<()> {
        self.remote.remove().await?;
        let (mut spec, mut entries) = (self.plan.spec.clone(), Entries::default());
        entries.set(ROWS_ONLY, &true);
        Custody::amend(&spec, entries).await?;
        // These hold for this start alone. The consent is for keyless tables, which we made.
        spec.config.snapshot_mode = SnapshotMode::NoData;
        spec.config.existing_rows = ExistingRows::Merge;
        (spec.once, spec.consent) = (true, true);
        let pipeline = Pipeline::start(spec, &Metrics::default());
        pipeline.wait().await?;
        // Each is a table that is not captured.
        let alerts = pipeline.status().alerts.into_iter();
        let blockers = alerts.map(|it| Finding::blocker(it.problem, it.remedy));
        Finding::refuse_blockers(&Vec::from_iter(blockers))
    }

    /// Lets go of the old database's log, which the reverse pipeline would fill.
    async fn conclude(&self, forward: &Plan, report: &mut Report) -> Result<()> {
        let spec = &forward.spec;
        Retirement::store(spec, Some(Retirement::Done)).await?;
        // There is no undoing it now, so a failure must not read as a no-go.
        if let Err(error) = spec.source.release(&spec.name).await {
            let problem = format!("the old database still keeps its log: {}", error.message());
            (report.findings).push(Finding::advice(problem, "run this command again"));
        }
        let mut command = self.plan.command("run");
        for (key, text) in &self.plan.draft.settings {
            command += &match &**key {
                "tables" => format!(" --tables {}", shell_word(text)),
                _ => format!(" --set {}", shell_word(&format!("{key}={text}"))),
            };
        }
        report.reverse_command = Some(command);
        Ok(())
    }

    /// For a pipeline that an earlier command has reversed. Its target may be in use by now.
    pub async fn confirm(&self, forward: &Plan, report: &mut Report) -> Result<()> {
        let problem = if !self.has_started().await? {
            "its reverse was dropped"
        } else if Drained::of(&self.remote.checkpoint().await?)?.is_some() {
            "`rowtide cutover` was run on its reverse too"
        } else {
            report.earlier = true;
            return self.conclude(forward, report).await;
        };
        Err(Error::stop(format!(
            "pipeline `{}` was reversed, and since then {problem}",
            forward.spec.name
        ))
        .help(format!(
            "to turn round once more while the reverse exists: {} --reverse",
            self.plan.command("cutover")
        )))
    }
}

/// Equal for two tables that the pipeline in either direction would take for each other.
fn place(name: &TableName) -> (Name, Name) {
    let schema = name.schema.clone().unwrap_or_else(|| "public".into());
    (schema, name.table.clone())
}

fn reverse_name(name: &str) -> String {
    match name.strip_suffix(SUFFIX).filter(|it| !it.is_empty()) {
        Some(first) => first.to_owned(),
        None => format!("{name:.*}{SUFFIX}", LONGEST_NAME - SUFFIX.len()),
    }
}
