//! Answers `rowtide cutover`. The pipeline does that itself, running or started for the purpose,
//! since it alone may alter the sink's tables.

use rowtide_model::cutover::Audit;
use rowtide_model::{Finding, Result, lock};

use super::Coordinator;
use crate::cutover::Drained;
use crate::watcher;

impl Coordinator {
    /// Takes the next step towards the answer to `request`. No copy is wanted.
    pub(super) async fn drain(&mut self, request: u64) -> Result<()> {
        let goal = match self.draining {
            Some((asked, goal)) if asked == request => goal,
            _ => self.log.end().await?,
        };
        self.draining = Some((request, goal));
        let goal = goal.max(self.unfinished.unwrap_or(goal));
        if !self.has_reached(goal) {
            return self.stream_to(goal).await;
        }
        // The stream may have met a new table, and the sink may have asked for a copy.
        self.waiting = watcher::survey(&*self.log, &self.shared).await?;
        self.waiting.extend(self.requests.poll().await?);
        if !self.waiting.is_empty() || !self.notices.is_empty() {
            return Ok(());
        }

        let (targets, counters) = (self.targets()?, self.log.counters().await?);
        let mut audit = match self.shared.lease.audit(&targets, &counters).await {
            // The request is stored, so failing on it would stop every later start too.
            Err(error) if !error.is_transient() && !error.is_taken_over() => Audit {
                findings: vec![Finding::of_error(&error, "mend that in the target")],
                ..Audit::default()
            },
            audit => audit?,
        };
        let alerts = self.shared.monitor.status().alerts.into_iter();
        (audit.findings).extend(alerts.map(|it| Finding::blocker(it.problem, it.remedy)));
        {
            let mut ledger = lock(&self.shared.ledger);
            let stirs = ledger.end_drain();
            let answer = Drained {
                request,
                stirs,
                audit,
            };
            ledger.note(answer.entries());
        }
        self.lane.settle().await
    }
}
