//! The entry that says whose checkpoint this is, and in which format.

use std::collections::BTreeSet;

use rowtide_model::settings::Settings;
use rowtide_model::source::Identity;
use rowtide_model::{Checkpoint, Entries, FORMAT, Result};
use serde::{Deserialize, Serialize};

pub(super) const PIPELINE: &str = "pipeline";
/// Tables may come and go between runs: each is copied or left by itself.
const TABLES: &str = "tables";
/// Stored for `status` and `recopy`. It does not change what a row looks like.
const SNAPSHOT_MODE: &str = "snapshot.mode";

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
        checkpoint.get(PIPELINE)
    }

    pub fn has_same_tables(&self, other: &Self) -> bool {
        self.settings.get(TABLES) == other.settings.get(TABLES)
    }

    /// A line for each setting that shapes the output otherwise in `given`.
    pub fn differences(&self, given: &Self, is_remembered: fn(&str, &str) -> bool) -> Vec<String> {
        let (stored, given) = (&self.settings, &given.settings);
        let counts = |(key, text): &(&String, &String)| {
            *key != TABLES && *key != SNAPSHOT_MODE && !is_remembered(key, text)
        };
        let keys = BTreeSet::from_iter(stored.iter().chain(given).filter(counts).map(|it| it.0));
        let show = |text: Option<&String>| text.map_or("unset".into(), |text| format!("`{text}`"));
        let line = |key: &String| {
            let (was, is) = (stored.get(key), given.get(key));
            (was != is).then(|| format!("  {key}: was {}, is {}", show(was), show(is)))
        };
        keys.into_iter().filter_map(line).collect()
    }

    pub fn entries(&self) -> Entries {
        let mut entries = Entries::default();
        entries.set(PIPELINE, self);
        entries
    }
}
