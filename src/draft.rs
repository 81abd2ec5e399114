//! A pipeline as the user wrote it, in flags and files: only text, with flags having the last word.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rowtide_classes::Role;
use rowtide_model::settings::Settings;
use rowtide_model::sink::Sink;
use rowtide_model::transform::Transform;
use rowtide_model::{Error, Result};

use crate::arguments::Target;
use crate::pipeline_file;

/// With the prefix of a slot's name, it fits Postgres's 63 bytes.
pub const LONGEST_NAME: usize = 50;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Draft {
    pub source: String,
    pub sink: Option<String>,
    /// A program's own, in the place of a URL.
    pub own_sink: Option<Arc<dyn Sink>>,
    pub name: Option<String>,
    pub settings: Settings,
    /// Where in a file each setting stands, such as `shop.toml, line 3`.
    pub places: BTreeMap<String, String>,
    /// The file to give to later commands, if it and the name are enough to pick this pipeline.
    pub file: Option<String>,
    pub state: Option<PathBuf>,
    /// Whether it is a worker's connector, whose settings may have come over the network.
    pub under_worker: bool,
    /// Under one of Connect's classes, its role and its own transforms.
    pub class: Option<(Role, Vec<Arc<dyn Transform>>)>,
}

impl Draft {
    pub fn all(target: &Target) -> Result<Vec<Self>> {
        let is_file =
            target.source.to_lowercase().ends_with(".toml") && !target.source.contains("://");
        let mut drafts = match (is_file, &target.sink) {
            (true, None) => pipeline_file::load(&target.source)?,
            (true, Some(_)) => {
                return Err(Error::usage("a SINK cannot follow a file")
                    .help("write it in the file, as `sink = \"...\"`"));
            }
            (false, sink) => vec![Self {
                source: target.source.clone(),
                sink: sink.clone(),
                ..Self::default()
            }],
        };
        if let Some(name) = &target.name {
            check_name(name)?;
            drafts = pick(drafts, name)?;
        }
        let mut overrides = settings(&target.set)?;
        if !target.tables.is_empty() {
            let tables = target.tables.join(",");
            // An unset shell variable must not widen the pipeline to every table.
            if tables.split(',').all(|pattern| pattern.trim().is_empty()) {
                return Err(Error::usage("--tables is empty").help("leave it out to mean all"));
            }
            // Errors repeat a pattern, and this one may hold a password.
            if tables.contains("://") {
                return Err(Error::usage("--tables is followed by a URL")
                    .help("give it a list of tables, such as --tables orders,users"));
            }
            overrides.insert("tables".to_owned(), tables);
        }
        for draft in &mut drafts {
            draft.places.retain(|key, _| !overrides.contains_key(key));
            draft.settings.extend(overrides.clone());
            draft.state.clone_from(&target.state);
        }
        Ok(drafts)
    }

    /// Whether it neither has a name nor can derive one.
    pub fn is_anonymous(&self) -> bool {
        self.sink.is_none() && self.name.is_none()
    }

    pub fn state_folder(&self) -> PathBuf {
        self.state.clone().unwrap_or_else(|| {
            let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
            let usual = || {
                std::env::home_dir()
                    .unwrap_or_default()
                    .join(".local/state")
            };
            let home = given.filter(|path| path.is_absolute());
            home.unwrap_or_else(usual).join("rowtide")
        })
    }
}

fn pick(mut drafts: Vec<Draft>, name: &str) -> Result<Vec<Draft>> {
    if let [only @ Draft { name: None, .. }] = &mut drafts[..] {
        only.name = Some(name.to_owned());
    }
    let names: Vec<_> = drafts.iter().filter_map(|it| it.name.clone()).collect();
    drafts.retain(|draft| draft.name.as_deref() == Some(name));
    if drafts.is_empty() {
        let remedy = match names.is_empty() {
            true => "give its pipelines names".to_owned(),
            false => format!("it has {}", names.join(", ")),
        };
        return Err(Error::usage(format!("the file has no pipeline `{name}`")).help(remedy));
    }
    Ok(drafts)
}

pub fn check_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(
        Error::usage("the pipeline's name is not valid").help(format!(
            "use 1 to {LONGEST_NAME} lower-case letters, digits and `_`"
        )),
    )
}

/// Whether `text` is safe to repeat in an error as a setting's key.
pub fn is_key(text: &str) -> bool {
    let allowed =
        |letter: char| letter.is_alphanumeric() || matches!(letter, '.' | '_' | '-' | '*');
    !text.is_empty() && text.chars().all(allowed)
}

/// Reads the values of `--set`.
pub fn settings(pairs: &[String]) -> Result<Settings> {
    let read = |(number, pair): (usize, &String)| match pair.split_once('=') {
        Some((key, text)) if is_key(key.trim()) => Ok((key.trim().to_owned(), text.to_owned())),
        _ => Err(
            Error::usage(format!("--set number {number} is not KEY=VALUE"))
                .help("write it like --set format=json"),
        ),
    };
    (1..).zip(pairs).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(items: &[&str]) -> Vec<String> {
        items.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn flags_build_one_flat_map() {
        let target = Target {
            tables: texts(&["a", "b*"]),
            set: texts(&["x=1", "x=2=3", "y="]),
            ..Target::default()
        };
        let settings = &Draft::all(&target).unwrap()[0].settings;
        let pairs: Vec<_> = settings.iter().map(|(k, v)| format!("{k}:{v}")).collect();
        assert_eq!(pairs, ["tables:a,b*", "x:2=3", "y:"]);
    }

    #[test]
    fn a_malformed_set_is_not_repeated() {
        for pair in ["hunter2", "password:hunter2=", "=hunter2"] {
            let error = settings(&texts(&["a=b", pair])).unwrap_err();
            assert_eq!(error.message(), "--set number 2 is not KEY=VALUE");
        }
    }

    #[test]
    fn a_name_is_safe_as_a_slot_and_as_a_folder() {
        assert!(check_name("shop_2").is_ok() && check_name(&"a".repeat(50)).is_ok());
        for name in ["", "Shop", "a-b", "../a", "é", &"a".repeat(51)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_name_picks_among_several_pipelines() {
        let drafts = ["a", "b"].map(|name| Draft {
            name: Some(name.to_owned()),
            source: name.to_owned(),
            ..Draft::default()
        });
        assert_eq!(pick(drafts.to_vec(), "b").unwrap()[0].source, "b");
        let error = pick(drafts.to_vec(), "c").err().unwrap();
        assert_eq!(error.remedy(), Some("it has a, b"));
    }
}
