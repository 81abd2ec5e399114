//! The entries by which `rowtide cutover` and a pipeline talk to each other.

use rowtide_model::cutover::Audit;
use rowtide_model::{Checkpoint, Entries, Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Custody, Spec};

const DRAINED: &str = "drained";
const RETIRED: &str = "retired";
/// A supervisor may start the pipeline again just as we take it over.
const TAKEOVERS: u32 = 10;

/// The answer to [`Request::Drain`](rowtide_model::sink::Request::Drain).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drained {
    /// It answers the earlier ones too.
    pub request: u64,
    /// Differs between two answers if a change or a copy came in between.
    pub stirs: u64,
    pub audit: Audit,
}

impl Drained {
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.get(DRAINED)
    }

    pub(crate) fn entries(&self) -> Entries {
        let mut entries = Entries::default();
        entries.set(DRAINED, self);
        entries
    }
}

/// Keeps a pipeline from starting, as it would send back what its reverse writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retirement {
    /// Its reverse may not have started yet, and its own log is still kept.
    Begun,
    Done,
}

impl Retirement {
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.get(RETIRED)
    }

    /// Afterwards no instance that was running commits anything. `None` lets it start again.
    pub async fn store(spec: &Spec, retirement: Option<Self>) -> Result<()> {
        let value = retirement.map(|it| serde_json::json!(it));
        let entries = Entries([(RETIRED.to_owned(), value)].into());
        for _ in 1..TAKEOVERS {
            match Custody::amend(spec, entries.clone()).await {
                Err(error) if error.is_taken_over() || error.is_transient() => {}
                outcome => return outcome,
            }
        }
        Custody::amend(spec, entries).await
    }

    pub(crate) fn refuse_start(pipeline: &str, checkpoint: &Checkpoint) -> Result<()> {
        let remedy = match Self::of(checkpoint)? {
            None => return Ok(()),
            Some(Self::Begun) => "`rowtide cutover` has not finished; run it again",
            Some(Self::Done) => {
                "run the pipeline the other way, with SOURCE and SINK swapped; `rowtide cutover` on that one rolls back"
            }
        };
        Err(Error::stop(format!(
            "pipeline `{pipeline}` was reversed, and runs no more"
        ))
        .help(remedy))
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Drained>("1/rare-entries", "/drained");
    assert_opens::<Retirement>("1/rare-entries", "/retired/begun");
    assert_opens::<Retirement>("1/rare-entries", "/retired/done");
}
