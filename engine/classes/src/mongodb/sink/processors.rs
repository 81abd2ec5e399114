//! `post.processor.chain`: projections, renamings and additions.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_client_mongodb::bson::{self, Element, Elements, kind, utf8};
use rowtide_model::settings::{Reader, Setting};
use rowtide_model::{Error, Record, Result, choice, settings};
use rustc_hash::FxHashSet;

use super::Java;
use super::edit::{compose, descend, keep, rewrite};
use crate::mongodb::ShellJson;

choice! {
    pub(super) enum Name {
        IdAdder = "DocumentIdAdder",
        AllowKey = "AllowListKeyProjector",
        AllowValue = "AllowListValueProjector",
        BlockKey = "BlockListKeyProjector",
        BlockValue = "BlockListValueProjector",
        WhiteKey = "WhitelistKeyProjector",
        WhiteValue = "WhitelistValueProjector",
        BlackKey = "BlacklistKeyProjector",
        BlackValue = "BlacklistValueProjector",
        Rename = "RenameByMapping",
        KafkaMeta = "KafkaMetaAdder",
        RemoveNulls = "NullFieldValueRemover",
    }
}

choice! {
    pub(super) enum ListType {
        None = "none",
        Allow = "allowlist",
        Block = "blocklist",
        White = "whitelist",
        Black = "blacklist",
    }
}

settings! {
    pub(super) struct Config {
        /// The classes that work on each key and value, in order. `DocumentIdAdder` is first if it is not named.
        "post.processor.chain" chain: Vec<Java<Name>> = "com.mongodb.kafka.connect.sink.processor.DocumentIdAdder",
        /// `allowlist` or `blocklist`, for `PartialKeyStrategy`.
        "key.projection.type" key_type: Option<ListType> = "none",
        /// The paths for a key's projector, with `*` and `**` as wildcards.
        "key.projection.list" key_paths: Vec<String> = "",
        /// `allowlist` or `blocklist`, for `PartialValueStrategy`.
        "value.projection.type" value_type: Option<ListType> = "none",
        /// The paths for a value's projector.
        "value.projection.list" value_paths: Vec<String> = "",
        /// For `RenameByMapping`: a JSON array such as `[{"oldName": "value.a.b", "newName": "c"}]`.
        "field.renamer.mapping" renamings: Renamings = "[]",
    }
}

/// New names, by the old paths.
#[derive(Clone, Debug, Default)]
pub(super) struct Renamings(BTreeMap<String, String>);

impl Setting for Renamings {
    fn parse(text: &str) -> Result<Self, String> {
        let Some(ShellJson(json)) = Option::parse(text)? else {
            return Ok(Self::default());
        };
        let pair = |it: &serde_json::Value| {
            let new = it["newName"].as_str().filter(|name| !name.contains('\0'))?;
            Some((it["oldName"].as_str()?.to_owned(), new.to_owned()))
        };
        let pairs = json
            .as_array()
            .and_then(|all| all.iter().map(pair).collect());
        Ok(Self(pairs.ok_or(
            "it must be an array of objects with `oldName` and `newName`",
        )?))
    }
}

pub(super) enum Processor {
    /// Stands where the `_id` is added.
    IdAdder,
    Project(Projection),
    /// Paths start with `key` or `value`.
    Rename(&'static str, Renamings),
    KafkaMeta,
    RemoveNulls,
}

impl Config {
    /// Those for keys, and those for values.
    pub fn processors(&self) -> [Vec<Processor>; 2] {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        if !self.chain.contains(&Java(Name::IdAdder)) {
            values.push(Processor::IdAdder);
        }
        let allow = |paths| Processor::Project(Projection::allowing(paths));
        let block = |paths: &[String]| Processor::Project(Projection::Block(paths.to_vec()));
        for Java(name) in &self.chain {
            match name {
                Name::IdAdder => values.push(Processor::IdAdder),
                Name::AllowKey | Name::WhiteKey => keys.push(allow(&self.key_paths)),
                Name::AllowValue | Name::WhiteValue => values.push(allow(&self.value_paths)),
                Name::BlockKey | Name::BlackKey => keys.push(block(&self.key_paths)),
                Name::BlockValue | Name::BlackValue => values.push(block(&self.value_paths)),
                Name::Rename => {
                    keys.push(Processor::Rename("key", self.renamings.clone()));
                    values.push(Processor::Rename("value", self.renamings.clone()));
                }
                Name::KafkaMeta => values.push(Processor::KafkaMeta),
                Name::RemoveNulls => values.push(Processor::RemoveNulls),
            }
        }
        [keys, values]
    }
}

impl Processor {
    /// Appends what becomes of `document`.
    pub fn apply(&self, document: &[u8], record: &Record<'_>, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::IdAdder => rewrite(document, out, keep),
            Self::Project(projection) => projection.apply(document, out),
            Self::Rename(root, renamings) => rename(&renamings.0, root, document, out),
            Self::RemoveNulls => remove_nulls(document, out),
            Self::KafkaMeta => {
                let ((partition, offset), mut place) =
                    (record.origin.spot.unwrap_or_default(), Vec::new());
                let text = format!("{}-{partition}-{offset}", record.topic);
                bson::append_string(text.as_bytes(), &mut place);
                let time = record.time.unwrap_or_default().to_le_bytes();
                let added = [
                    Element::new(kind::STRING, "topic-partition-offset", &place),
                    Element::new(kind::INT64, "CREATE_TIME", &time),
                ];
                let count = 1 + usize::from(record.time.is_some());
                compose(&[], (document, |_| false), &added[..count], out)
            }
        }
    }
}

fn remove_nulls(document: &[u8], out: &mut Vec<u8>) -> Result<()> {
    rewrite(document, out, |member, out| match member.kind {
        kind::NULL => Ok(()),
        _ => descend(member, out, &remove_nulls),
    })
}

/// A renamed member goes to the end, and those below it are known by its new name.
fn rename(
    names: &BTreeMap<String, String>,
    path: &str,
    document: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    let (start, mut renamed, mut taken) = (bson::open(out), Vec::new(), FxHashSet::default());
    for member in Elements::of(document)? {
        let member = member?;
        let old = utf8(member.name)?;
        let new = names
            .get(&format!("{path}.{old}"))
            .map_or(old, String::as_str);
        if !taken.insert(new) {
            // Java drops the one that is renamed.
            return Err(
                Error::bad_record(format!("a renaming gives two fields the name `{new}`"))
                    .help("remove one of them with a projector"),
            );
        }
        let (member, into) = (
            Element::new(member.kind, new, member.bytes),
            if new == old { &mut *out } else { &mut renamed },
        );
        match member.kind {
            kind::DOCUMENT => descend(member, into, &|inner, out| {
                rename(names, &format!("{path}.{new}"), inner, out)
            })?,
            _ => member.append_to(into),
        }
    }
    out.append(&mut renamed);
    bson::close(out, start);
    Ok(())
}

pub(super) enum Projection {
    /// The paths, and all that lead to them.
    Allow(BTreeSet<String>),
    Block(Vec<String>),
}

impl Projection {
    /// `key` is the setting of its type.
    pub fn new(ty: Option<ListType>, paths: &[String], key: &str, reader: &mut Reader<'_>) -> Self {
        match ty {
            Some(ListType::Block | ListType::Black) => return Self::Block(paths.to_vec()),
            Some(ListType::Allow | ListType::White) => {}
            _ => reader.refuse(key, "it must be `allowlist` or `blocklist`"),
        }
        Self::allowing(paths)
    }

    fn allowing(paths: &[String]) -> Self {
        let ways = paths.iter().flat_map(|path| {
            let ends = path
                .match_indices('.')
                .map(|(at, _)| at)
                .chain([path.len()]);
            ends.map(|end| path[..end].to_owned())
        });
        Self::Allow(ways.collect())
    }

    pub fn apply(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Allow(paths) if paths.contains("**") => rewrite(document, out, keep),
            Self::Allow(paths) => allow(paths, "", document, out),
            Self::Block(paths) => block(
                &Vec::from_iter(paths.iter().map(String::as_str)),
                document,
                out,
            ),
        }
    }
}

fn starts(pattern: &str, name: &str) -> bool {
    let start = pattern
        .strip_suffix('*')
        .filter(|it| !it.is_empty() && !it.contains('.'));
    start.is_some_and(|start| name.starts_with(start))
}

/// `above` ends in a dot, unless it is empty.
fn allow(
    patterns: &BTreeSet<String>,
    above: &str,
    document: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    rewrite(document, out, |member, out| {
        let path = format!("{above}{}", utf8(member.name)?);
        let fits = |pattern: &String| {
            let (wanted, given) = (pattern.split('.'), path.split('.'));
            let is_as_long = wanted.clone().count() == given.clone().count();
            starts(pattern, &path)
                || (is_as_long && wanted.zip(given).all(|(it, name)| it == "*" || it == name))
        };
        match member.kind {
            _ if !patterns.iter().any(fits) => Ok(()),
            kind::DOCUMENT if patterns.contains(&format!("{path}.**")) => keep(member, out),
            _ => descend(member, out, &|inner, out| {
                allow(patterns, &format!("{path}."), inner, out)
            }),
        }
    })
}

fn block(patterns: &[&str], document: &[u8], out: &mut Vec<u8>) -> Result<()> {
    rewrite(document, out, |member, out| {
        let (name, mut deeper) = (utf8(member.name)?, Vec::new());
        for pattern in patterns {
            let (first, rest) = pattern
                .split_once('.')
                .map_or((*pattern, None), |(it, rest)| (it, Some(rest)));
            match (first, rest) {
                ("**", _) => return Ok(()),
                ("*", _) if member.kind != kind::DOCUMENT => return Ok(()),
                (_, None) if first == name || starts(first, name) => return Ok(()),
                (_, Some(rest)) if first == name || first == "*" => deeper.push(rest),
                _ => {}
            }
        }
        match deeper.is_empty() {
            true => keep(member, out),
            false => descend(member, out, &|inner, out| block(&deeper, inner, out)),
        }
    })
}
