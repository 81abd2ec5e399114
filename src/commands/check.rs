//! `rowtide check`: every finding of source and sink at once.

use rowtide_model::source::Demand;
use rowtide_model::{Error, Finding, Result, Severity};
use rowtide_runtime::derive_name;

use crate::console;
use crate::plan::Plan;
use crate::progress::counted;

pub async fn check(plan: Plan, fix: bool) -> Result<()> {
    let mut spec = plan.spec;
    spec.consent = fix;
    let (source, sink) = (spec.source.clone(), spec.sink.clone());
    let of_source = async {
        if spec.name.is_empty() {
            // With the sink out of reach there is no name, and the source is checked as for a new one.
            let derived = derive_name(&*source, &*sink).await;
            spec.name = derived.unwrap_or_else(|_| "unnamed".to_owned());
        }
        let demand = Demand {
            thorough: true,
            ..spec.demand()
        };
        source.check(&demand).await
    };
    let (of_source, of_sink) = tokio::join!(of_source, sink.check());
    let mut findings = [or_blocker(of_source, "source"), or_blocker(of_sink, "sink")].concat();
    findings.sort_by_key(|finding| finding.severity);

    let mut blockers = 0;
    for finding in &findings {
        let kind = match finding.severity {
            Severity::Blocker => "blocker",
            Severity::Advice => "advice",
        };
        blockers += usize::from(finding.severity == Severity::Blocker);
        console::print(format_args!("{kind}: {finding}\n"))?;
    }
    if blockers == 0 {
        return match &plan.draft.name {
            Some(name) => console::print(format_args!("{name}: ready")),
            None => console::print("ready"),
        };
    }
    let error = Error::stop(format!("not ready: {}", counted(blockers, "blocker")));
    let fixable = findings.iter().filter(|finding| finding.fixable).count();
    Err(match fixable > 0 && !fix {
        true => error.help(format!("--fix applies {fixable} of the remedies")),
        false => error,
    })
}

/// A side that cannot be checked is one more finding.
fn or_blocker(checked: Result<Vec<Finding>>, side: &str) -> Vec<Finding> {
    checked.unwrap_or_else(|error| {
        let usual = format!("check the {side}'s URL, and that it is up");
        vec![Finding::of_error(&error, &usual)]
    })
}
