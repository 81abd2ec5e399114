//! What the registry holds. Applying a change checks nothing and cannot fail, so that releases
//! with different rules still agree on the same journal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fault::{Answer, Fault, code};
use crate::Reference;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
    None,
}

/// What an id stands for. It is held once, as text, and parsed only to be compared.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub schema: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Schema {
        id: u32,
        content: Arc<Content>,
    },
    Version {
        subject: String,
        version: u32,
        id: u32,
    },
    Delete {
        subject: String,
        versions: Vec<u32>,
        permanent: bool,
    },
    /// With no subject, the global level.
    Level {
        subject: Option<String>,
        level: Option<Level>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub version: u32,
    pub id: u32,
    /// Soft-deleted.
    pub hidden: bool,
}

#[derive(Default)]
pub struct Subject {
    entries: Vec<Entry>,
    /// Never goes down, so a number means one schema for ever.
    pub last_version: u32,
    pub level: Option<Level>,
}

#[derive(Default)]
pub struct Catalog {
    /// Nothing is ever removed: events that were written with an id stay readable.
    pub schemas: BTreeMap<u32, Arc<Content>>,
    pub ids: HashMap<Arc<Content>, u32>,
    pub subjects: BTreeMap<String, Subject>,
    global_level: Level,
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Schema { id, content } => {
                self.ids.insert(content.clone(), id);
                self.schemas.insert(id, content);
            }
            Change::Version {
                subject,
                version,
                id,
            } => {
                let subject = self.subjects.entry(subject).or_default();
                subject.last_version = version;
                subject.entries.push(Entry {
                    version,
                    id,
                    hidden: false,
                });
            }
            Change::Delete {
                subject,
                versions,
                permanent,
            } => {
                let subject = self.subjects.entry(subject).or_default();
                subject.entries.retain_mut(|entry| {
                    let meant = versions.contains(&entry.version);
                    entry.hidden |= meant;
                    !(meant && permanent)
                });
            }
            Change::Level {
                subject: Some(subject),
                level,
            } => {
                self.subjects.entry(subject).or_default().level = level;
            }
            Change::Level {
                subject: None,
                level,
            } => self.global_level = level.unwrap_or_default(),
        }
    }

    pub fn last_id(&self) -> u32 {
        self.schemas.last_key_value().map_or(0, |(id, _)| *id)
    }

    /// The level in force.
    pub fn level(&self, subject: Option<&str>) -> Level {
        let own = subject.and_then(|subject| self.subjects.get(subject)?.level);
        own.unwrap_or(self.global_level)
    }

    pub fn own_level(&self, subject: &str) -> Answer<Level> {
        let level = self.subjects.get(subject).and_then(|found| found.level);
        level.ok_or_else(|| {
            Fault::new(
                code::NO_LEVEL,
                format!("the subject {subject} has no level of its own"),
            )
        })
    }

    /// A subject's versions, the oldest first.
    pub fn entries<'a>(
        &'a self,
        subject: &str,
        with_hidden: bool,
    ) -> impl DoubleEndedIterator<Item = Entry> + use<'a> {
        let entries = self
            .subjects
            .get(subject)
            .map_or(&[][..], |found| &found.entries);
        (entries.iter().copied()).filter(move |entry| with_hidden || !entry.hidden)
    }

    /// The same, for a subject that must exist.
    pub fn existing(&self, subject: &str, with_hidden: bool) -> Answer<Vec<Entry>> {
        let entries: Vec<_> = self.entries(subject, with_hidden).collect();
        if entries.is_empty() {
            return Err(Fault::new(
                code::NO_SUBJECT,
                format!("there is no subject {subject}"),
            ));
        }
        Ok(entries)
    }

    /// A version by its number, or the latest.
    pub fn entry(&self, subject: &str, number: Option<u32>, with_hidden: bool) -> Answer<Entry> {
        let mut entries = self.existing(subject, with_hidden)?.into_iter();
        let found = entries.rfind(|entry| number.is_none_or(|number| number == entry.version));
        found.ok_or_else(|| {
            Fault::new(
                code::NO_VERSION,
                format!("the subject {subject} has no such version"),
            )
        })
    }

    /// Every version of every subject.
    pub fn all(&self, with_hidden: bool) -> impl Iterator<Item = (&str, Entry)> {
        self.subjects.keys().flat_map(move |subject| {
            (self.entries(subject, with_hidden)).map(move |entry| (subject.as_str(), entry))
        })
    }

    pub fn content(&self, id: u32) -> Answer<&Arc<Content>> {
        (self.schemas.get(&id))
            .ok_or_else(|| Fault::new(code::NO_SCHEMA, format!("there is no schema {id}")))
    }

    /// The ids of the schemas in use that refer to a version.
    pub fn referrers(&self, subject: &str, version: u32) -> Vec<u32> {
        let refers = |id: &u32| {
            let mut references = self.schemas[id].references.iter();
            references.any(|r| r.subject == subject && r.version == i64::from(version))
        };
        let mut ids: Vec<_> = self
            .all(false)
            .map(|(_, entry)| entry.id)
            .filter(refers)
            .collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
