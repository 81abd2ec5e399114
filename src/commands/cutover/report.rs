//! What `rowtide cutover` prints. The verdict is the last line.

use std::fmt;

use rowtide_model::cutover::{Audit, Object};
use rowtide_model::{Error, Finding, Severity};
use serde::Serialize;

use crate::progress::counted;

/// How many names of one kind the text has.
const SHOWN: usize = 20;

#[derive(Default, Serialize)]
pub struct Report {
    pub pipeline: String,
    pub go: bool,
    /// Whether an earlier command has reversed it, so that nothing was checked.
    pub earlier: bool,
    pub tables: usize,
    /// `None` unless it came to a drain.
    pub quiet: Option<bool>,
    verify: Option<rowtide_verify::Report>,
    missing: Vec<Object>,
    different: Vec<Object>,
    pub not_carried: Vec<Object>,
    pub findings: Vec<Finding>,
    reversible: Option<bool>,
    pub reverse_command: Option<String>,
    #[serde(skip)]
    is_numbered: bool,
    #[serde(skip)]
    has_unmoved: bool,
}

pub fn blocker(error: &Error) -> Finding {
    Finding::of_error(error, "run this command again")
}

fn blocker_unless(is_advice: bool, problem: String, remedy: impl Into<String>) -> Finding {
    match is_advice {
        true => Finding::advice(problem, remedy),
        false => Finding::blocker(problem, remedy),
    }
}

impl Report {
    pub fn is_clear(&self) -> bool {
        self.findings
            .iter()
            .all(|it| it.severity != Severity::Blocker)
    }

    pub fn fail(&mut self, error: &Error) {
        self.findings.push(blocker(error));
    }

    pub fn audited(&mut self, audit: Audit, accepted: bool) {
        self.is_numbered = audit.findings.is_empty();
        self.findings.extend(audit.findings);
        if !audit.missing.is_empty() && !accepted {
            self.findings.push(Finding::blocker(
                "the target lacks the indexes, constraints or defaults that are listed as missing",
                "create them there, or add --accept-schema; where Rowtide has tried, the pipeline's log has the cause",
            ));
        }
        (self.missing, self.different) = (audit.missing, audit.different);
    }

    /// A sequence that the source cannot tell the sink about.
    pub fn unmoved(&mut self, sequence: &str, accepted: bool) {
        self.has_unmoved = true;
        self.findings.push(blocker_unless(accepted,
            format!("Rowtide does not move sequence {sequence}"),
            "once writes have stopped, set the target's to its next_not_cached_value, and add --accept-schema",
        ));
    }

    pub fn verified(&mut self, verified: rowtide_verify::Report, verify: String) {
        if !verified.is_equal() {
            self.findings.push(Finding::blocker(
                "the rows were not found to be equal",
                format!("unless the application has already written to the target, whose rows this would undo: {verify} --repair"),
            ));
        }
        self.verify = Some(verified);
    }

    /// They only count if the way back is `wanted`. Otherwise a rehearsal shows them.
    pub fn reversible(&mut self, obstacles: Vec<Finding>, wanted: bool) {
        self.reversible = Some(obstacles.is_empty());
        self.findings.extend(obstacles.into_iter().map(|it| {
            let problem = format!("for --reverse: {}", it.problem);
            blocker_unless(!wanted, problem, it.remedy)
        }));
    }

    fn steps(&self) -> Vec<(&str, String)> {
        let either = |holds: bool, yes: &str, no: &str| if holds { yes } else { no }.to_owned();
        let mut steps = Vec::new();
        if let Some(quiet) = self.quiet {
            let rows = match &self.verify {
                Some(verified) => either(verified.is_equal(), "equal", "NOT equal"),
                None => "not compared".to_owned(),
            };
            steps.extend([
                (
                    "writes",
                    either(quiet, "stopped", "NOT known to have stopped"),
                ),
                ("drained", counted(self.tables, "table")),
                (
                    "sequences",
                    either(
                        self.is_numbered && !self.has_unmoved,
                        "moved",
                        "NOT all moved",
                    ),
                ),
                (
                    "indexes",
                    either(
                        self.missing.is_empty(),
                        "there, with constraints and defaults",
                        "see what is missing",
                    ),
                ),
                ("rows", rows),
            ]);
        }
        let way_back = match (&self.reverse_command, self.reversible) {
            (Some(_), _) => Some(either(
                self.earlier,
                "set up earlier; nothing was checked again",
                "set up",
            )),
            (None, reversible) => {
                reversible.map(|it| either(it, "possible, with --reverse", "not possible yet"))
            }
        };
        steps.extend(way_back.map(|text| ("way back", text)));
        steps
    }
}

fn list<'a>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    objects: impl Iterator<Item = &'a Object>,
) -> fmt::Result {
    let mut kinds = Vec::<(&str, Vec<&str>)>::new();
    for Object { kind, name } in objects {
        match kinds.iter_mut().find(|(known, _)| known == kind) {
            Some((_, names)) => names.push(name),
            None => kinds.push((kind, vec![name])),
        }
    }
    if !kinds.is_empty() {
        writeln!(f, "\n{title}")?;
    }
    for (kind, names) in kinds {
        let shown = names[..names.len().min(SHOWN)].join(", ");
        write!(f, "  {kind}: {}", shown.replace(char::is_control, "?"))?;
        match names.len().saturating_sub(SHOWN) {
            0 => writeln!(f)?,
            more => writeln!(f, ", and {more} more that --json lists")?,
        }
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.pipeline.is_empty() {
            writeln!(f, "{}", self.pipeline)?;
        }
        for (label, text) in self.steps() {
            writeln!(f, "  {label:<11}{text}")?;
        }
        list(f, "missing in the target:", self.missing.iter())?;
        list(
            f,
            "not carried, or different:",
            self.not_carried.iter().chain(&self.different),
        )?;
        if let Some(verified) = self.verify.as_ref().filter(|it| !it.is_equal()) {
            writeln!(f, "\n{verified}")?;
        }
        for (severity, kind) in [(Severity::Advice, "advice"), (Severity::Blocker, "blocker")] {
            for finding in self.findings.iter().filter(|it| it.severity == severity) {
                writeln!(f, "\n{kind}: {finding}")?;
            }
        }
        match &self.reverse_command {
            Some(command) => writeln!(f, "\nkeep the old database current with:\n  {command}"),
            None => Ok(()),
        }
    }
}

pub fn text(reports: &[Report], go: bool) -> String {
    let mut parts = Vec::from_iter(reports.iter().map(ToString::to_string));
    parts.push(match go {
        true => "GO: point the application at the target".to_owned(),
        false => "NO-GO: do not switch yet".to_owned(),
    });
    parts.join("\n")
}
