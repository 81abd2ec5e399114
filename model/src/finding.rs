//! What `rowtide check` finds. All findings are reported together, so one round of fixes is enough.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::settings::nearest;
use crate::{Error, Result, TableFilter, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The pipeline does not start.
    Blocker,
    Advice,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    pub remedy: String,
    /// Whether we can apply the remedy ourselves, given consent.
    pub fixable: bool,
}

impl Finding {
    pub fn blocker(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            severity: Severity::Blocker,
            problem: problem.into(),
            remedy: remedy.into(),
            fixable: false,
        }
    }

    pub fn advice(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            severity: Severity::Advice,
            ..Self::blocker(problem, remedy)
        }
    }

    /// A blocker with the error's remedy, or else the `usual` one.
    pub fn of_error(error: &Error, usual: &str) -> Self {
        Self::blocker(error.message(), error.remedy().unwrap_or(usual))
    }

    /// A blocker for each pattern of `--tables` that matches none of `names`.
    pub fn of_misspelt(filter: &TableFilter, names: &[TableName]) -> Vec<Self> {
        let finding = |pattern: &str| {
            let spell = |name: &TableName| match pattern.contains('.') {
                true => name.to_string(),
                false => name.table.to_string(),
            };
            let spellings = Vec::from_iter(names.iter().map(spell));
            let remedy = match nearest(pattern, spellings.iter().map(String::as_str)) {
                Some(near) => format!(
                    "the nearest is `{near}`; views and single partitions cannot be captured"
                ),
                None => "this database has no tables; check its name in the URL".to_owned(),
            };
            Self::blocker(format!("`{pattern}` matches no table"), remedy)
        };
        filter.unmatched(names).into_iter().map(finding).collect()
    }

    /// Fails with every blocker among `findings`, if there is one.
    pub fn refuse_blockers(findings: &[Finding]) -> Result<()> {
        let blockers: Vec<_> = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Blocker)
            .collect();
        match blockers[..] {
            [] => Ok(()),
            [only] => Err(Error::stop(&only.problem).help(&only.remedy)),
            _ => {
                let list: String = blockers
                    .iter()
                    .map(|finding| format!("\n\n{finding}"))
                    .collect();
                Err(Error::stop(format!(
                    "{} things must be fixed first{list}",
                    blockers.len()
                )))
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nhelp: {}", self.problem, self.remedy)
    }
}
