//! The entry that says whose checkpoint this is, and in which format.

use rowtide_model::settings::Settings;
use rowtide_model::source::Identity;
use rowtide_model::{Checkpoint, Entries, Result};
use serde::{Deserialize, Serialize};

pub(super) const FORMAT: u32 = 1;
pub(super) const PIPELINE: &str = "pipeline";

/// Committed before anything is created on the source, so a slot without it is not ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charter {
    format: u32,
    pub source: Identity,
    pub settings: Settings,
    /// Whether the source may apply fixes, to later tables too.
    pub consent: bool,
}

impl Charter {
    pub fn new(source: Identity, settings: Settings, consent: bool) -> Self {
        Self {
            format: FORMAT,
            source,
            settings,
            consent,
        }
    }

    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.refuse_newer(PIPELINE, FORMAT, |format| {
            format!(
                "the stored position has format {format}, and this release reads up to {FORMAT}"
            )
        })?;
        checkpoint.get(PIPELINE)
    }

    pub fn entries(&self) -> Entries {
        let mut entries = Entries::default();
        entries.set(PIPELINE, self);
        entries
    }
}
