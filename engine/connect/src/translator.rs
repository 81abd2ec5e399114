//! Turns a connector's config into a pipeline, with Kafka at one end. It connects to nothing.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use rowtide_classes::{Class, Offsets, Recipe, Role};
use rowtide_client_kafka::judge;
use rowtide_model::settings::{Definition, Reader, Setting, Settings, Share};
use rowtide_model::sink::Sink;
use rowtide_model::transform::Transform;
use rowtide_model::{Error, Result};
use rowtide_runtime::{OnChange, Spec};
use tokio::task::block_in_place;

use crate::offsets::{Position, SinkGroup};
use crate::plugins::{self, CLASS, PIPELINE};
use crate::providers::Resolved;
use crate::settings::{WorkerSettings, finish, take_all};
use crate::{Legacy, files, remedies, secrets, spread};

pub const CONVERTERS: [&str; 3] = ["key.converter", "value.converter", "header.converter"];
const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const DEAD_LETTERS: &str = "errors.deadletterqueue.topic.name";
/// Stands before any setting of the pipeline itself.
const OWN: &str = "rowtide.";
const LOCAL: [&str; 2] = ["file:", "sqlite:"];
const LONGEST_NAME: usize = 1000;
const LONGEST_KEY: usize = 500;
const MOST_SETTINGS: usize = 2000;

/// They tune Connect's own machinery. A key that ends in `*` stands for all that start so.
const IGNORED: &[&str] = &[
    "config.action.reload",
    "confluent.license",
    "confluent.topic*",
    "connector.plugin.version",
    "errors.max.retries",
    "exactly.once.support",
    "internal.key.converter*",
    "internal.value.converter*",
    "offset.flush.*",
    "offsets.storage.topic",
    "task.class",
    "tasks.max.enforce",
    "topic.creation.enable",
    "transaction.boundary*",
];

/// A pipeline as `rowtide run` would be given it. It holds secrets, so it has no `Debug`.
pub struct Order {
    pub name: String,
    pub source: String,
    /// `None` prints.
    pub sink: Option<String>,
    pub settings: Settings,
    /// The class's own transforms, unless the pipeline is one of Rowtide's own.
    pub class: Option<(Role, Vec<Arc<dyn Transform>>)>,
    pub state: Option<PathBuf>,
}

impl Order {
    pub(crate) fn role(&self) -> Option<Role> {
        self.class.as_ref().map(|(role, _)| *role)
    }
}

pub struct Planned {
    pub spec: Spec,
    /// What removes the pipeline's slot. It is only safe to show once the source has answered.
    pub drop_command: String,
    /// Whether it writes schemas to the built-in registry.
    pub uses_registry: bool,
}

/// Reads an order's URLs and settings. It does no I/O.
pub type Planner = fn(Order) -> Result<Planned>;

/// A connector that is ready to run.
pub(crate) struct Translation {
    pub planned: Planned,
    /// `None` for a pipeline of Rowtide's own.
    pub role: Option<Role>,
    pub position: Position,
    pub share: Share,
    pub ignored: Vec<String>,
    /// What config providers gave.
    pub provided: Vec<String>,
}

impl Translation {
    /// An error of its pipeline, as the worker's user may see it and can act on it.
    pub fn retell(&self, error: &Error) -> Error {
        remedies::for_connector(secrets::scrub(error, &self.provided))
    }
}

pub struct Translator {
    pub worker: WorkerSettings,
    pub planner: Planner,
    /// The worker's folder, once that is known.
    pub state: Option<PathBuf>,
    /// Keeps this worker's positions in local files apart from another's. Empty if they are shared.
    pub identity: String,
    /// Keeps the positions of a cluster's sources apart from another cluster's.
    pub realm: String,
    /// Keeps the positions of sinks that have no store, in place of the worker's folder.
    pub vault: Option<Arc<dyn Sink>>,
    pub legacy: Legacy,
    /// The types of transform that the planner adds to the built-in ones, with their settings.
    pub transforms: &'static [(&'static str, &'static [Definition])],
}

impl Translator {
    pub fn new(worker: WorkerSettings, planner: Planner) -> Self {
        Self {
            worker,
            planner,
            state: None,
            identity: String::new(),
            realm: String::new(),
            vault: None,
            legacy: Legacy::None,
            transforms: &[],
        }
    }

    /// Fails with everything that is wrong with a connector's config.
    pub fn check(&self, config: &Settings) -> Result<()> {
        self.translate(config).map(drop)
    }

    /// How many tasks a cluster gives the connector. One that cannot run has one, which says why.
    pub(crate) fn count_tasks(&self, config: &Settings) -> usize {
        let count = || {
            let settings = self.worker.providers.resolve(config).ok()?.settings;
            let (order, _) = self.order(&settings, &mut Vec::new()).ok()?;
            let most = NonZeroUsize::parse(settings.get("tasks.max")?).ok()?;
            Some(spread::most_tasks(&order).min(most.get()))
        };
        block_in_place(count).unwrap_or(1)
    }

    /// The connector as one task.
    pub(crate) fn translate(&self, config: &Settings) -> Result<Translation> {
        self.translate_task(config, 0, 1)
    }

    pub(crate) fn translate_task(
        &self,
        config: &Settings,
        task: usize,
        tasks: usize,
    ) -> Result<Translation> {
        // Config providers read files.
        block_in_place(|| self.plan(config, task, tasks))
    }

    fn plan(&self, config: &Settings, task: usize, tasks: usize) -> Result<Translation> {
        refuse_excess(config)?;
        let Resolved { settings, provided } = self.worker.providers.resolve(config)?;
        let mut ignored = Vec::new();
        let scrub = |error| secrets::scrub(&error, &provided);
        let (mut order, offsets) = self.order(&settings, &mut ignored).map_err(scrub)?;
        let share = spread::narrow(&mut order, task, tasks);
        let role = order.role();
        let position = match role {
            Some(Role::Sink) => Position::Group(SinkGroup::new(&order)),
            _ => Position::Source(offsets),
        };
        let consent = order.settings.remove("fix").unwrap_or("false".into());
        let consent = bool::parse(&consent)
            .map_err(|why| scrub(Error::usage(why).during("setting `rowtide.fix`")))?;

        let mut planned = (self.planner)(order).map_err(scrub)?;
        let spec = &mut planned.spec;
        (spec.on_change, spec.consent) = (OnChange::FromNow, consent);
        spec.vault.clone_from(&self.vault);
        // These are stored with the position, where a provider's secret does not belong.
        for (key, text) in &mut spec.shaping {
            // A script has `${` of its own, and its digest must stay.
            let is_filled = |given: &&String| {
                (settings.get(key)).is_some_and(|filled| filled != files::trim(given))
            };
            if let Some(given) = config.get(key).filter(is_filled) {
                text.clone_from(given);
            }
        }
        Ok(Translation {
            planned,
            role,
            position,
            share,
            ignored,
            provided,
        })
    }

    pub(crate) fn order(
        &self,
        config: &Settings,
        ignored: &mut Vec<String>,
    ) -> Result<(Order, Option<Arc<dyn Offsets>>)> {
        let mut reader = Reader::new(config);
        let (name, class) = identify(&mut reader)?;
        let mut own = reader.within(OWN, |reader| take_all(reader, ""));
        let recipe = (class.read)(&mut reader);
        for key in IGNORED.iter().chain(class.ignored) {
            ignored.extend(match key.strip_suffix('*') {
                Some(prefix) => take_all(&mut reader, prefix).into_keys().collect(),
                None => Vec::from_iter(reader.take(key).map(|_| key.to_string())),
            });
        }
        let Recipe {
            url,
            settings,
            transforms,
            offsets,
            mut scope,
        } = recipe?;
        // Many machines run the same connector, each on its own file.
        if class.role == Role::Source && LOCAL.iter().any(|scheme| url.starts_with(scheme)) {
            scope += &self.identity;
        }
        if class.role == Role::Source {
            scope += &self.realm;
        }

        let mut order = Order {
            name: own
                .remove("name")
                .unwrap_or_else(|| pipeline_name(name, &scope)),
            source: String::new(),
            sink: None,
            settings: Settings::new(),
            class: None,
            state: self.state.clone(),
        };
        if class.name == PIPELINE.name {
            order.source = config.get("source").cloned().unwrap_or_default();
            order.sink = config.get("sink").cloned();
            order.settings = take_all(&mut reader, "");
        } else {
            let kafka;
            (kafka, order.settings) = self.common(config, &mut reader, class.role, ignored);
            order.settings.extend(settings);
            order.class = Some((class.role, transforms));
            (order.source, order.sink) = match class.role {
                Role::Source => (url, Some(kafka)),
                Role::Sink => (kafka, Some(url).filter(|url| !url.is_empty())),
            };
        }
        // These could send the worker's own passwords elsewhere.
        for key in own.keys() {
            let why = match CONVERTERS.iter().any(|it| key.starts_with(it)) {
                true => "a converter's settings go beside its class, with nothing in front",
                false if key == spread::SHARE => "it follows from `tasks.max`",
                false if judge(key, "").is_none() => continue,
                false => "a client's settings go under producer.override. and the like",
            };
            reader.refuse(&format!("{OWN}{key}"), why);
        }
        order.settings.extend(own);
        // Nobody attends a worker's start, and after a power cut its servers may come up later.
        let patience = order
            .settings
            .entry("errors.retry.timeout".into())
            .or_default();
        if matches!(patience.as_str(), "" | "0") {
            *patience = "-1".into();
        }
        // Whoever may use the REST API does not thereby choose where code is loaded from.
        if order.settings.contains_key("plugin.path") {
            reader.refuse("plugin.path", "it belongs in the worker's file");
        }
        let plugin_path = self.worker.plugin_path.clone();
        (order.settings).extend(plugin_path.map(|path| ("plugin.path".to_owned(), path)));
        finish(reader).map(|()| (order, offsets))
    }

    /// Kafka's URL, and the settings that all of Connect's classes have.
    fn common(
        &self,
        config: &Settings,
        reader: &mut Reader<'_>,
        role: Role,
        ignored: &mut Vec<String>,
    ) -> (String, Settings) {
        let overrides = self.worker.clients.overrides(reader, role, ignored);
        let (url, mut settings) = self.worker.clients.for_role(role, overrides);
        settings.insert("existing.rows".into(), "merge".into());
        // The class may have looked at these, so they are not picked by what is left.
        let mut take = |prefix: &str| {
            let under = config.iter().filter(|(key, _)| key.starts_with(prefix));
            let take = |(key, text): (&String, &String)| {
                reader.take(key);
                (key.clone(), text.clone())
            };
            Settings::from_iter(under.map(take))
        };
        for prefix in ["transforms", "predicates", "errors."] {
            settings.extend(take(prefix));
        }
        for converter in CONVERTERS {
            settings.extend(self.converter(converter, take(converter), ignored));
        }
        let mut creation = take("topic.creation.");
        creation.retain(|key, text| key != "topic.creation.groups" || !text.is_empty());
        match role {
            Role::Source => {
                settings.extend(creation);
                ignored.extend(take("topics").into_keys());
            }
            Role::Sink => {
                ignored.extend(creation.into_keys());
                subscribe(config, reader, &mut settings);
            }
        }
        if let Some(topic) = settings.remove("errors.topic.name") {
            settings.entry(DEAD_LETTERS.into()).or_insert(topic);
        }
        settings.retain(|key, _| {
            let is_moot = key.ends_with(".plugin.version") || IGNORED.contains(&key.as_str());
            ignored.extend(is_moot.then(|| key.clone()));
            !is_moot
        });
        ignored.sort();
        ignored.dedup();
        (url, settings)
    }

    /// As in Connect, a converter's settings count only beside its class: the connector's, or else
    /// the worker's. Where neither names one, both tune JSON.
    fn converter(&self, key: &str, mut given: Settings, ignored: &mut Vec<String>) -> Settings {
        given.retain(|it, text| it != key || !text.is_empty());
        if given.contains_key(key) {
            return given;
        }
        let mut settings = self.worker.converters.clone();
        settings.retain(|it, text| it.starts_with(key) && (it != key || !text.is_empty()));
        if settings.contains_key(key) {
            ignored.extend(given.into_keys());
        } else {
            settings.extend(given);
            if key != "header.converter" {
                settings.insert(key.into(), JSON.into());
            }
        }
        settings
    }
}

/// Each unknown key is compared with all others, which must not keep a request for minutes.
fn refuse_excess(config: &Settings) -> Result<()> {
    match config.len() > MOST_SETTINGS || config.keys().any(|key| key.len() > LONGEST_KEY) {
        true => Err(Error::usage(format!(
            "a config can have {MOST_SETTINGS} settings, with keys of up to {LONGEST_KEY} bytes"
        ))),
        false => Ok(()),
    }
}

fn identify<'a>(reader: &mut Reader<'a>) -> Result<(&'a str, &'static Class)> {
    let name = reader.take("name").unwrap_or_default();
    if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
        let why = format!("it must have 1 to {LONGEST_NAME} bytes, and no control character");
        reader.refuse("name", why);
    }
    NonZeroUsize::read(reader, "tasks.max", "1");
    let class = reader.take(CLASS).ok_or_else(|| "it is missing".to_owned());
    let refuse = |why| Error::usage(format!("setting `{CLASS}`: {why}"));
    Ok((name, class.and_then(plugins::find).map_err(refuse)?))
}

/// Reads as Connect's consumer would: under its group, and waiting for topics that come later.
fn subscribe(config: &Settings, reader: &mut Reader<'_>, settings: &mut Settings) {
    let given = ["topics", "topics.regex"].map(|key| {
        let text = reader.take(key).filter(|text| !text.is_empty());
        text.map(|text| (key.to_owned(), text.to_owned()))
    });
    match given {
        [Some(one), None] | [None, Some(one)] => settings.extend([one]),
        _ => {
            for key in ["topics", "topics.regex"] {
                reader.refuse(key, "a sink needs either `topics` or `topics.regex`");
            }
        }
    }
    let name = config.get("name").map_or("", String::as_str);
    let group = settings.remove("consumer.group.id");
    let start = match settings.remove("consumer.auto.offset.reset") {
        Some(reset) if reset.eq_ignore_ascii_case("latest") => "group,latest",
        Some(reset) if !reset.eq_ignore_ascii_case("earliest") => {
            let key = "consumer.override.auto.offset.reset";
            reader.refuse(key, "it must be `earliest` or `latest`");
            "group"
        }
        _ => "group",
    };
    settings.extend([
        (
            "group.id".into(),
            group.unwrap_or_else(|| format!("connect-{name}")),
        ),
        ("start.at".into(), start.into()),
        ("topics.wait".into(), "true".into()),
    ]);
}

/// A connector's name is any text, and a pipeline's must do for a slot, a topic and a folder.
/// Stored positions are found by it, so it must never change.
fn pipeline_name(connector: &str, scope: &str) -> String {
    let digest = openssl::sha::sha256(format!("{connector}\0{scope}").as_bytes());
    let label = rowtide_runtime::plain_label(connector, 30);
    format!("connect_{label}_{}", hex::encode(&digest[..5]))
}
