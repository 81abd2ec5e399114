//! What a pipeline remembers: its position, its tables, its copy progress and its settings.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Version};

/// A place in the source's log. Later changes have greater positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Where a transaction commits, or where the log stands between two transactions.
    pub log: u64,
    /// Counts the changes of a transaction from 1, before any filter. It is 0 between transactions.
    pub ordinal: u64,
}

impl Position {
    pub const MAX: Self = Self {
        log: u64::MAX,
        ordinal: u64::MAX,
    };

    /// How far ahead a source puts its end, if its positions only count boundaries. It is more than
    /// a run has, and few enough for a run every second for eight years.
    pub const LEAP: u64 = 1 << 36;

    /// The place between transactions at `log`.
    pub fn at(log: u64) -> Self {
        Self { log, ordinal: 0 }
    }
}

/// Changes to a checkpoint, committed as one. `None` removes an entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entries(pub BTreeMap<String, Option<serde_json::Value>>);

impl Entries {
    pub fn set(&mut self, key: impl Into<String>, value: &impl Serialize) {
        let value = serde_json::to_value(value).expect("entries are plain data with text keys");
        self.0.insert(key.into(), Some(value));
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }

    /// Adds changes that were made after these.
    pub fn merge(&mut self, later: Entries) {
        self.0.extend(later.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Named entries, each typed by its owner. Names that start with `source.` are the source's, those
/// with `sink.` the sink's, and the rest the runtime's. A member `format` is the entry's [`Version`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint(pub BTreeMap<String, serde_json::Value>);

impl Checkpoint {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(|value| read(key, value)).transpose()
    }

    /// The entries whose names start with `prefix`, by the rest of the name.
    pub fn under<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(&str, T)>> {
        let entries = self
            .0
            .iter()
            .filter_map(|(key, value)| Some((key, key.strip_prefix(prefix)?, value)));
        entries
            .map(|(key, rest, value)| Ok((rest, read(key, value)?)))
            .collect()
    }

    /// Fails if any entry is from a later release, even one that this release would never read.
    pub fn refuse_newer(&self) -> Result<()> {
        (self.0.iter()).try_for_each(|(key, value)| refuse_newer(key, value))
    }

    pub fn apply(&mut self, entries: Entries) {
        for (key, value) in entries.0 {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

/// An entry that states no `format` is in the first.
fn refuse_newer(key: &str, value: &serde_json::Value) -> Result<()> {
    // Serde would also take a list of one number for a version.
    match value.is_object().then(|| Version::deserialize(value)) {
        Some(Ok(version)) => version.refuse_newer(format_args!("the entry `{key}`")),
        _ => Ok(()),
    }
}

fn read<T: DeserializeOwned>(key: &str, value: &serde_json::Value) -> Result<T> {
    refuse_newer(key, value)?;
    T::deserialize(value).map_err(|cause| {
        Error::stop(format!("the stored entry `{key}` cannot be read"))
            .because(cause)
            .help("run the release of Rowtide that wrote it, or start over after `rowtide drop`")
    })
}

#[test]
fn any_entry_of_a_later_release_is_refused() {
    use serde_json::{Value, json};
    let with = |value: Value| Checkpoint([("source.new".to_owned(), value)].into());
    let later = with(json!({"format": crate::FORMAT + 1}));
    for outcome in [
        later.refuse_newer(),
        later.get::<Value>("source.new").map(drop),
        later.under::<Value>("source.").map(drop),
    ] {
        assert_eq!(outcome.unwrap_err().remedy(), Some("upgrade Rowtide"));
    }
    for ours in [json!({"format": 1}), json!({}), json!([2]), json!(2)] {
        with(ours).refuse_newer().unwrap();
    }
}
