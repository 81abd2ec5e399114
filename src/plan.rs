//! A draft whose settings have been read. Making one does no I/O.

use std::sync::Arc;

use rowtide_classes::Role;
use rowtide_model::settings::{Definition, Reader, Settings};
use rowtide_model::{Error, Result};
use rowtide_runtime::{Config, OnChange, Remote, Spec, derive_name};

use crate::arguments::Target;
use crate::connectors::{self, Outlet};
use crate::draft::Draft;
use crate::redact::{self, shell_word};
use crate::scripts::{self, Surroundings};
use crate::{credentials, outline};

pub struct Plan {
    pub draft: Draft,
    /// Its name is empty until [`Plan::named`] has derived it.
    pub spec: Spec,
    pub registry: Option<axum::Router>,
}

impl Plan {
    /// Fails with the mistakes of all pipelines together.
    pub fn all(target: &Target) -> Result<Vec<Self>> {
        let (mut plans, mut errors) = (Vec::new(), Vec::new());
        for draft in Draft::all(target)? {
            match Self::new(draft) {
                Ok(plan) => plans.push(plan),
                Err(error) => errors.push(error),
            }
        }
        match errors.is_empty() {
            true => Ok(plans),
            false => Err(together(errors)),
        }
    }

    pub fn new(draft: Draft) -> Result<Self> {
        let source = connectors::source(&draft.source, &draft.settings);
        let (source, sink) = match (source, connectors::sink(draft.sink.as_deref())) {
            (Ok(source), Ok(sink)) => (source, sink),
            (source, sink) => return Err(together(source.err().into_iter().chain(sink.err()))),
        };
        // The default of `snapshot.mode` depends on the sink.
        let common = (Config::DEFINITIONS.iter()).filter(|it| it.key != "snapshot.mode");
        let definitions = sink.definitions().chain(source.definitions()).chain(common);
        let definitions = Vec::from_iter(definitions);
        let mut shaping = shaping(&draft.settings, &definitions);
        // A converter that only reads may be corrected like any format.
        if !sink.definitions().any(|it| it.key == "value.converter") {
            shaping.retain(|key, _| !rowtide_schemas::converter::shapes_output(key));
        }

        let mut reader = Reader::new(&draft.settings);
        // A file's own keys are gone from its settings, and may be misspelt like any of them.
        for key in ["source", "sink", "name"] {
            if !draft.places.is_empty() && !draft.settings.contains_key(key) {
                reader.take(key);
            }
        }
        if connectors::poller(&draft.source).is_some() && !connectors::polls(&draft.settings) {
            reader.take("mode");
            let keys = draft.settings.keys();
            for key in keys.filter(|key| connectors::shapes_polling(key)) {
                if reader.take(key).is_some_and(|text| !text.is_empty()) {
                    reader.refuse(key, "it is for polling, which needs the setting `mode`");
                }
            }
        }
        let mut config = Config::read(&mut reader);
        let source = source.make(&draft.source, &mut reader);
        let outlet = match draft.own_sink.clone() {
            Some(sink) => Ok(Outlet::plain(sink)),
            None => sink.make(draft.sink.as_deref().unwrap_or_default(), &mut reader),
        };
        let can = (outlet.as_ref().map(|it| it.sink.capabilities())).unwrap_or_default();
        let reads_records = source.as_ref().is_ok_and(|source| !source.has_tables());
        let around = Surroundings {
            under_worker: draft.under_worker,
            from_tables: !reads_records,
            into_tables: can.tables,
        };
        let chain = scripts::chain(&mut reader, around, &mut shaping);
        let reshapes = chain.has_listed();
        if (can.mirrors || can.documents) && chain.keeps_every_change() {
            config.budget_as_mirror();
        }
        let changes = (can.tables && reads_records)
            .then(|| rowtide_transforms::as_changes(&mut reader, can.documents));
        let last = Vec::from_iter(source.iter().filter_map(|source| source.last_transform()));
        let mut transforms = match (draft.class.clone(), changes) {
            (Some((Role::Source, own)), _) => chain.for_source_class([last, own].concat()),
            (Some((Role::Sink, own)), changes) => chain.for_sink_class(own, changes),
            (None, Some(changes)) => [chain.around(changes), last].concat(),
            (None, None) => [chain.joined(), last].concat(),
        };
        if can.tables && reshapes {
            transforms.push(rowtide_transforms::into_tables());
        }
        if can.values_only && (reads_records || reshapes) {
            transforms.push(rowtide_transforms::tombstones_as_deletes());
        }
        let read = reader.finish().map_err(|error| locate(&error, &draft));
        let (source, outlet) = match (source, outlet, read) {
            (Ok(source), Ok(outlet), Ok(())) => (source, outlet),
            (source, outlet, read) => {
                return Err(together(
                    [source.err(), outlet.err(), read.err()]
                        .into_iter()
                        .flatten(),
                ));
            }
        };

        credentials::note(&outlet.sink.credentials(), &mut shaping);
        if outlet.sink.capabilities().fires_events {
            config.copy_only_on_request(&draft.settings);
        }

        let temporary = draft.is_anonymous();
        let try_out = temporary.then(|| format!("try_{:08x}", fastrand::u32(..)));
        let spec = Spec {
            name: draft.name.clone().or(try_out).unwrap_or_default(),
            source,
            transforms,
            sink: outlet.sink,
            config,
            outline: outline::of(&draft),
            shaping,
            is_remembered,
            on_change: OnChange::Stop,
            state_folder: draft.state_folder(),
            vault: None,
            host: None,
            temporary,
            once: false,
            consent: false,
            mender: Some(Arc::new(rowtide_verify::Repairs)),
        };
        spec.refuse_asides()?;
        Ok(Self {
            draft,
            spec,
            registry: outlet.registry,
        })
    }

    /// Asks source and sink who they are, unless it has a name.
    pub async fn named(mut self) -> Result<Self> {
        if self.spec.name.is_empty() {
            self.spec.name = derive_name(&*self.spec.source, &*self.spec.sink).await?;
        }
        Ok(self)
    }

    /// As [`Plan::named`], and it polls or reads the log as the pipeline's last run did. That spares
    /// the commands about a pipeline its `mode`, and keeps them from overlooking a slot.
    pub async fn like_last_run(self) -> Result<Self> {
        let plan = self.named().await?;
        if connectors::poller(&plan.draft.source).is_none() {
            return Ok(plan);
        }
        // If the sink is out of reach, the command itself says so.
        let stored = Remote::new(&plan.spec).stored().await.ok().flatten();
        let polls = connectors::polls(&plan.draft.settings);
        let Some(mut stored) = stored.filter(|it| connectors::polls(&it.settings) != polls) else {
            return Ok(plan);
        };
        let mut draft = plan.draft;
        (draft.settings).retain(|key, _| !connectors::shapes_polling(key));
        (stored.settings).retain(|key, _| connectors::shapes_polling(key));
        draft.settings.extend(stored.settings);
        let mut same = Self::new(draft)?;
        same.spec.name = plan.spec.name;
        Ok(same)
    }

    /// The same pipeline with the masks and filters of its last run, whatever the command line says.
    pub fn under_stored_settings(&self, mut stored: Settings) -> Result<Self> {
        credentials::refuse_missing(&self.spec.sink.credentials(), &stored)?;
        stored.remove(credentials::CREDENTIALS);
        for (key, given) in &self.spec.shaping {
            if key != "tables" && is_shaping(key) && stored.get(key) != Some(given) {
                tracing::warn!(
                    "`{key}` stays as in the last run; `rowtide run --recopy` changes it"
                );
            }
        }
        #[cfg(feature = "script")]
        let stored = rowtide_script::restore(stored, &self.draft.settings, &self.spec.shaping)?;
        let mut draft = self.draft.clone();
        draft.settings.retain(|key, _| !is_shaping(key));
        for (key, text) in stored {
            draft.settings.entry(key).or_insert(text);
        }
        let mut same = Self::new(draft)?;
        same.spec.name.clone_from(&self.spec.name);
        Ok(same)
    }

    /// For another plan of this very pipeline.
    pub fn named_draft(&self) -> Draft {
        Draft {
            name: Some(self.spec.name.clone()),
            ..self.draft.clone()
        }
    }

    /// The command `verb` for this pipeline, with no password. Only call it after connecting.
    pub fn command(&self, verb: &str) -> String {
        let draft = &self.draft;
        let slot = draft.settings.get("slot.name");
        if let Some(slot) = slot.filter(|slot| verb == "drop" && !slot.is_empty()) {
            return format!("SELECT pg_drop_replication_slot('{slot}')");
        }
        let mut words = match &draft.file {
            Some(file) => vec![file.clone()],
            None => {
                let urls = std::iter::once(&draft.source).chain(&draft.sink);
                urls.map(|url| redact::url(url)).collect()
            }
        };
        // What is left of a secret URL would derive another name.
        let is_cut = draft.file.is_none() && draft.sink.as_deref().is_some_and(redact::is_secret);
        if let Some(name) = draft.name.as_ref().or(is_cut.then_some(&self.spec.name)) {
            words.extend(["--name".to_owned(), name.clone()]);
        }
        if let Some(state) = &draft.state {
            words.extend(["--state".to_owned(), state.display().to_string()]);
        }
        let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        format!("rowtide {verb} {}", words.join(" "))
    }
}

/// Whether a setting decides what the output looks like. None of these is a secret.
pub fn is_shaping(key: &str) -> bool {
    const KEYS: &[&str] = &[
        "tables",
        "snapshot.mode",
        "format",
        "file.format",
        "write.mode",
        "target.timezone",
        "history.column.prefix",
        "pipeline",
        "publish.full.document.only",
        "output.schema.infer.value",
        "provide.transaction.metadata",
        "transaction.topic",
        "logical.messages",
        "message.topic",
        "message.prefix.include.list",
        "message.prefix.exclude.list",
        "events.enable",
        "events.namespace",
    ];
    KEYS.contains(&key)
        || key.starts_with("column.map.")
        || rowtide_transforms::shapes_output(key)
        || rowtide_schemas::converter::shapes_output(key)
        || connectors::shapes_polling(key)
}

/// Whether a setting is stored so that other commands run the pipeline under it, while a run may
/// change it as it likes. `existing.rows=replace` is consent for one start.
pub fn is_remembered(key: &str, text: &str) -> bool {
    const KEYS: &[&str] = &[
        "publication.name",
        "http.max.in.flight.requests",
        "http.ssl.ca.location",
        credentials::CREDENTIALS,
    ];
    KEYS.contains(&key)
        || key.starts_with("column.type.")
        || key.starts_with("http.batch.")
        || (key == "existing.rows" && text.trim().eq_ignore_ascii_case("merge"))
}

/// Spelling out a default changes nothing, so it must not read as a change.
fn shaping(settings: &Settings, definitions: &[&Definition]) -> Settings {
    let mut shaping = settings.clone();
    shaping.retain(|key, text| {
        let definition = definitions.iter().find(|definition| definition.key == key);
        let is_default = definition.is_some_and(|it| it.default.eq_ignore_ascii_case(text.trim()));
        // A transform's prefix or fixed text may be empty on purpose.
        let is_set = !text.is_empty() || key.starts_with("transforms.");
        (is_shaping(key) || is_remembered(key, text)) && is_set && !is_default
    });
    shaping
}

/// Puts its place in the file before each of a [`Reader`]'s problems, which quote their key first.
fn locate(error: &Error, draft: &Draft) -> Error {
    let place = |problem: &str| {
        let key = problem.split('`').nth(1);
        match key.and_then(|key| draft.places.get(key)) {
            Some(place) => format!("{place}: {problem}"),
            None => problem.to_owned(),
        }
    };
    let problems: Vec<_> = error.message().lines().map(place).collect();
    let located = Error::usage(problems.join("\n"));
    error.remedy().into_iter().fold(located, Error::help)
}

fn together(errors: impl IntoIterator<Item = Error>) -> Error {
    let mut texts: Vec<_> = errors.into_iter().map(|error| error.to_string()).collect();
    texts.dedup();
    Error::usage(texts.join("\nerror: "))
}

#[cfg(all(test, feature = "kafka", feature = "postgres"))]
mod tests {
    use super::*;

    fn plan(source: &str, sink: Option<&str>, set: &[&str]) -> Result<Plan> {
        let target = Target {
            source: source.to_owned(),
            sink: sink.map(str::to_owned),
            set: set.iter().map(ToString::to_string).collect(),
            ..Target::default()
        };
        Plan::all(&target).map(|mut plans| plans.remove(0))
    }

    const SOURCE: &str = "postgres://app:hunter2@db/shop?sslmode=disable";
    const KAFKA: Option<&str> = Some("kafka://broker:9092");

    #[test]
    fn all_mistakes_come_together_and_show_no_password() {
        let set = ["producer.client.id=a", "snapshot.mod=initial"];
        let error = plan(
            "postgres://a:hunter2@db:x/s",
            Some("kafka://a:hunter2@b"),
            &set,
        );
        let error = error.err().unwrap().to_string();
        assert_eq!(error.matches("\nerror: ").count(), 2, "{error}");
        assert!(error.contains("the nearest is `snapshot.mode`"), "{error}");
        assert!(
            !error.contains("hunter2") && !error.contains("client.id"),
            "{error}"
        );
    }

    #[test]
    fn an_unknown_scheme_names_the_known_ones() {
        for source in [
            "oracle://a:hunter2@db",
            "a:hunter2@db/shop",
            "a:hunter2@x://",
        ] {
            let error = plan(source, None, &[]).err().unwrap().to_string();
            assert!(
                error.contains("postgres://") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn only_printing_without_a_name_is_a_try_out() {
        let spec = plan(SOURCE, None, &[]).unwrap().spec;
        assert!(spec.temporary && spec.name.starts_with("try_"));
        assert!(!plan(SOURCE, KAFKA, &[]).unwrap().spec.temporary);
    }

    #[test]
    fn only_a_pipeline_that_loses_nothing_by_a_new_copy_has_a_budget_unasked() {
        let budget =
            |sink, set: &[&str]| plan(SOURCE, sink, set).unwrap().spec.config.log_budget_mb;
        let replica = Some("postgres://new/shop");
        let masked = [
            "transforms=m",
            "transforms.m.type=MaskField",
            "transforms.m.fields=t.a",
        ];
        for set in [&[][..], &["column.exclude.list=a"], &masked] {
            assert_eq!(budget(replica, set), Some(10_240), "{set:?}");
        }
        let other = "transforms.f.type=org.apache.kafka.connect.transforms.ReplaceField$Value";
        for set in [
            &["write.mode=history"][..],
            &["skipped.operations=d"],
            &["existing.rows=merge"],
            &["snapshot.mode=no_data"],
            &["recopy.automatic=false"],
            &["transforms=f", other, "transforms.f.exclude=a"],
        ] {
            assert_eq!(budget(replica, set), None, "{set:?}");
        }
        assert_eq!(budget(KAFKA, &[]), None);
        assert_eq!(budget(KAFKA, &["log.budget.mb=5"]), Some(5));
        assert_eq!(budget(replica, &["log.budget.mb=0"]), Some(0));
    }

    #[test]
    fn the_source_of_an_outbox_does_not_count_on_a_new_copy() {
        let recopies = |set: &[&str]| plan(SOURCE, KAFKA, set).unwrap().spec.demand().recopies;
        let router = "transforms.o.type=io.debezium.transforms.outbox.EventRouter";
        assert!(recopies(&[]));
        assert!(!recopies(&["transforms=o", router]));
        assert!(recopies(&["transforms=o", router, "recopy.automatic=true"]));
    }

    #[test]
    fn stores_only_what_shapes_the_output() {
        let set = [
            "format=Avro",
            "destination=[table]",
            "producer.sasl.password=hunter2",
        ];
        let shaping = plan(SOURCE, KAFKA, &set).unwrap().spec.shaping;
        assert_eq!(shaping.keys().collect::<Vec<_>>(), ["destination"]);
    }

    #[test]
    fn a_printed_command_has_no_password() {
        assert_eq!(
            plan(SOURCE, KAFKA, &[]).unwrap().command("drop"),
            "rowtide drop 'postgres://app@db/shop?sslmode=disable' kafka://broker:9092"
        );
    }
}
