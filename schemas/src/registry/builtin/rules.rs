//! What may be written. Every check runs here, before the write, and never when it is replayed.

use std::collections::HashSet;
use std::sync::Arc;

use super::catalog::{Catalog, Change, Content, Entry, Level};
use super::fault::{Answer, Fault, code};
use crate::Reference;
use crate::avro::{Parser, Tree, obstacles};
use crate::registry::MAX_REFERENCES;

const MAX_SUBJECT_BYTES: usize = 1024;
const MAX_REFERENCE_DEPTH: usize = 64;

/// A schema that someone has sent.
pub struct Offer {
    /// Compact JSON.
    pub schema: String,
    pub references: Vec<Reference>,
}

pub enum Request {
    Register {
        offer: Offer,
        checked: bool,
    },
    DeleteSubject {
        permanent: bool,
    },
    /// With no number, the latest.
    DeleteVersion {
        number: Option<u32>,
        permanent: bool,
    },
    SetLevel(Option<Level>),
}

/// Each request fills in what its reply needs.
#[derive(Default)]
pub struct Outcome {
    pub id: u32,
    pub versions: Vec<u32>,
    pub earlier_level: Level,
}

impl Offer {
    pub fn new(text: &str, references: Vec<Reference>) -> Answer<Self> {
        let json: serde_json::Value = serde_json::from_str(text).map_err(Fault::bad_schema)?;
        Ok(Self {
            schema: json.to_string(),
            references,
        })
    }
}

impl Catalog {
    /// Adds to `changes` what `request` needs. Those already there concern other subjects.
    pub fn decide(
        &self,
        subject: Option<&str>,
        request: &Request,
        changes: &mut Vec<Change>,
    ) -> Answer<Outcome> {
        if subject
            .is_some_and(|name| name.len() > MAX_SUBJECT_BYTES || name.contains(char::is_control))
        {
            let rule =
                format!("a subject has at most {MAX_SUBJECT_BYTES} bytes and no control character");
            return Err(Fault::new(code::BAD_SUBJECT, rule));
        }
        let name = subject.unwrap_or_default();
        let mut outcome = Outcome::default();
        match *request {
            Request::Register { ref offer, checked } => {
                outcome.id = self.register(name, offer, checked, changes)?;
            }
            Request::DeleteSubject { permanent } => {
                let entries = self.existing(name, true)?;
                let codes = [code::SUBJECT_HIDDEN, code::SUBJECT_NOT_HIDDEN];
                outcome.versions = self.delete(name, &entries, permanent, codes, changes)?;
                changes.push(Change::Level {
                    subject: Some(name.to_owned()),
                    level: None,
                });
            }
            Request::DeleteVersion { number, permanent } => {
                let entry = self.entry(name, number, permanent || number.is_some())?;
                let codes = [code::VERSION_HIDDEN, code::VERSION_NOT_HIDDEN];
                outcome.versions = self.delete(name, &[entry], permanent, codes, changes)?;
            }
            Request::SetLevel(level) => {
                outcome.earlier_level = match (subject, level) {
                    (Some(subject), None) => self.own_level(subject)?,
                    _ => self.level(subject),
                };
                changes.push(Change::Level {
                    subject: subject.map(str::to_owned),
                    level,
                });
            }
        }
        Ok(outcome)
    }

    fn register(
        &self,
        subject: &str,
        offer: &Offer,
        checked: bool,
        changes: &mut Vec<Change>,
    ) -> Answer<u32> {
        let (content, tree) = self.resolve(offer)?;
        if let Some(entry) = self.lookup(subject, &content, &tree, false) {
            return Ok(entry.id);
        }
        if checked {
            let found = self.conflicts(subject, &tree, None);
            if !found.is_empty() {
                let message = format!(
                    "the schema is incompatible with an earlier one: {}",
                    found.join("; ")
                );
                return Err(Fault::new(code::INCOMPATIBLE, message));
            }
        }
        let mut unwritten = changes.iter().filter_map(|change| match change {
            Change::Schema { id, content } => Some((*id, content)),
            _ => None,
        });
        let next = unwritten
            .clone()
            .next_back()
            .map_or(self.last_id(), |(id, _)| id)
            + 1;
        let known = self.ids.get(&content).copied();
        let known = known.or_else(|| Some(unwritten.find(|(_, other)| ***other == content)?.0));
        let id = known.unwrap_or(next);
        if known.is_none() {
            changes.push(Change::Schema {
                id,
                content: Arc::new(content),
            });
        }
        let version = self.subjects.get(subject).map_or(0, |s| s.last_version) + 1;
        changes.push(Change::Version {
            subject: subject.to_owned(),
            version,
            id,
        });
        Ok(id)
    }

    fn delete(
        &self,
        subject: &str,
        entries: &[Entry],
        permanent: bool,
        [hidden, not_hidden]: [u32; 2],
        changes: &mut Vec<Change>,
    ) -> Answer<Vec<u32>> {
        match (permanent, entries.iter().all(|entry| entry.hidden)) {
            (false, true) => {
                return Err(Fault::new(
                    hidden,
                    "it is soft-deleted already; add ?permanent=true",
                ));
            }
            (true, false) => return Err(Fault::new(not_hidden, "it must be soft-deleted first")),
            _ => {}
        }
        let affected = entries.iter().filter(|entry| entry.hidden == permanent);
        let versions: Vec<u32> = affected.map(|entry| entry.version).collect();
        for &version in &versions {
            if let Some(id) = self.referrers(subject, version).first() {
                let message = format!("schema {id} refers to version {version} of {subject}");
                return Err(Fault::new(code::REFERENCED, message));
            }
        }
        changes.push(Change::Delete {
            subject: subject.to_owned(),
            versions: versions.clone(),
            permanent,
        });
        Ok(versions)
    }

    /// Pins an offer's references to versions that exist, and parses it.
    pub fn resolve(&self, offer: &Offer) -> Answer<(Content, Tree)> {
        let mut references = offer.references.clone();
        for reference in &mut references {
            reference.version = self.referred(reference, false)?.version.into();
        }
        let content = Content {
            schema: offer.schema.clone(),
            references,
        };
        let tree = self.parse(&content)?;
        Ok((content, tree))
    }

    fn referred(&self, reference: &Reference, with_hidden: bool) -> Answer<Entry> {
        let Reference {
            subject, version, ..
        } = reference;
        let number = (*version != -1).then(|| u32::try_from(*version).unwrap_or(0));
        (self.entry(subject, number, with_hidden)).map_err(|_| {
            Fault::bad_schema(format!(
                "it refers to version {version} of {subject}, which does not exist"
            ))
        })
    }

    fn parse(&self, content: &Content) -> Answer<Tree> {
        let mut parser = Parser::default();
        self.include(content, &mut parser, &mut HashSet::new(), 0)?;
        parser.parse(&content.schema).map_err(Fault::bad_schema)
    }

    fn include(
        &self,
        content: &Content,
        parser: &mut Parser,
        seen: &mut HashSet<u32>,
        depth: usize,
    ) -> Answer<()> {
        if depth > MAX_REFERENCE_DEPTH || seen.len() > MAX_REFERENCES {
            let limit = format!(
                "over {MAX_REFERENCES} references, or over {MAX_REFERENCE_DEPTH} levels of them"
            );
            return Err(Fault::bad_schema(limit));
        }
        for reference in &content.references {
            let id = self.referred(reference, true)?.id;
            if seen.insert(id) {
                let inner = &self.schemas[&id];
                self.include(inner, parser, seen, depth + 1)?;
                parser.include(&inner.schema).map_err(Fault::bad_schema)?;
            }
        }
        Ok(())
    }

    /// The version that means the same as `content`. Clients parse a schema and print it their
    /// own way before they look it up, so the texts need not be equal.
    pub fn lookup(
        &self,
        subject: &str,
        content: &Content,
        tree: &Tree,
        with_hidden: bool,
    ) -> Option<Entry> {
        self.entries(subject, with_hidden).rfind(|entry| {
            let stored = &*self.schemas[&entry.id];
            stored == content
                || (stored.references == content.references
                    && self.parse(stored).is_ok_and(|stored| stored == *tree))
        })
    }

    /// How `tree` breaks the subject's level: against `only`, or the versions that the level names.
    pub fn conflicts(&self, subject: &str, tree: &Tree, only: Option<Entry>) -> Vec<String> {
        let (backward, forward, count) = match self.level(Some(subject)) {
            Level::None => return Vec::new(),
            Level::Backward => (true, false, 1),
            Level::Forward => (false, true, 1),
            Level::Full => (true, true, 1),
            Level::BackwardTransitive => (true, false, usize::MAX),
            Level::ForwardTransitive => (false, true, usize::MAX),
            Level::FullTransitive => (true, true, usize::MAX),
        };
        let entries = match only {
            Some(entry) => vec![entry],
            None => self.entries(subject, false).rev().take(count).collect(),
        };
        let mut found = Vec::new();
        for Entry { version, id, .. } in entries {
            match self.parse(&self.schemas[&id]) {
                Ok(old) => {
                    let directions = [
                        (backward, tree, &old, "reading"),
                        (forward, &old, tree, "read by"),
                    ];
                    for (_, reader, writer, how) in directions.into_iter().filter(|d| d.0) {
                        let obstacles = obstacles(reader, writer).into_iter();
                        found.extend(
                            obstacles.map(|why| format!("{why} ({how} version {version})")),
                        );
                    }
                }
                Err(fault) => found.push(format!("version {version}: {}", fault.error.message())),
            }
            if !found.is_empty() {
                break;
            }
        }
        found
    }
}
