//! The source before a pipeline runs: checking, and finding where each topic is read from.

use std::sync::{Arc, Mutex, OnceLock};

use rowtide_client_kafka::{ClientSettings, Cluster, Consumer, SCHEMA_TOPIC, TopicJournal};
use rowtide_model::settings::{Reader, Setting};
use rowtide_model::source::{Demand, Hold, Identity, Opened, Resume, Source};
use rowtide_model::{Context, Finding, Op, Position, Result, async_trait, lock};
use rowtide_schemas::converter::Converters;
use rowtide_schemas::{
    BuiltinRegistry, Deserializer, DeserializerConfig, Registry, RemoteRegistry,
};

use crate::acknowledge::{Acknowledger, Audience};
use crate::check;
use crate::config::{Config, Start};
use crate::decode::Decoder;
use crate::goals::Goals;
use crate::log::{KafkaLog, Shared};
use crate::position::Progress;
use crate::rejects::{Delivered, Rejects};
use crate::selection::Selection;
use crate::stream::{Stream, Truncation};
use crate::topics::Topics;

pub struct KafkaSource {
    pub(crate) config: Arc<Config>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) selection: Arc<Selection>,
    /// Of keys and of values.
    pub(crate) formats: [DeserializerConfig; 2],
    converters: Arc<Converters>,
    pub(crate) remote: Option<Arc<RemoteRegistry>>,
    registry: Arc<dyn Registry>,
    skips_truncates: bool,
    /// The stored count of records at the first opening. `max.records` counts from here, so that
    /// what a retry reads again counts once.
    records_before: OnceLock<u64>,
    /// The position of a try-out that has begun.
    tried: OnceLock<Arc<Mutex<Progress>>>,
    dead_letters: Delivered,
}

impl KafkaSource {
    /// Reads [`Config`] and the registry's settings. It connects to nothing.
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let mut config = Config::read(reader);
        config.validate(reader);
        let converters = Config::converters(reader);
        let remote = RemoteRegistry::new(&Config::registry(&converters, reader))?.map(Arc::new);
        let cluster = Cluster::new(ClientSettings::for_consumer(url, &config.consumer, reader)?);
        let registry: Arc<dyn Registry> = match &remote {
            Some(remote) => remote.clone(),
            None => {
                let journal = TopicJournal::new(cluster.clone(), SCHEMA_TOPIC, None);
                Arc::new(BuiltinRegistry::new(Arc::new(journal)))
            }
        };
        // The setting is the transforms', which report a bad value.
        let skipped = Vec::<Op>::parse(reader.take("skipped.operations").unwrap_or_default());
        let source = Self {
            selection: Arc::new(Selection::new(&config, reader)),
            formats: config.formats(&converters, reader),
            converters: Arc::new(converters),
            config: Arc::new(config),
            skips_truncates: skipped.is_ok_and(|ops| ops.contains(&Op::Truncate)),
            records_before: OnceLock::new(),
            tried: OnceLock::new(),
            dead_letters: Delivered::default(),
            cluster,
            remote,
            registry,
        };
        source.decoder()?;
        Ok(source)
    }

    fn decoder(&self) -> Result<Decoder> {
        let ([keys, values], registry) = (self.formats.clone(), Some(self.registry.clone()));
        let keys = Deserializer::for_keys(keys, registry.clone());
        let values = Deserializer::new(values, registry);
        let Converters { key, value, header } = &*self.converters;
        let parts = [
            keys.during(|| "the settings for keys")?.like(key.as_ref()),
            values
                .during(|| "the settings for values")?
                .like(value.as_ref()),
        ];
        Ok(Decoder::new(parts, header.clone()))
    }

    /// `all` is where every topic stands at `position`.
    fn acknowledger(&self, demand: &Demand, position: Position, all: Progress) -> Acknowledger {
        let audience = if demand.temporary {
            Audience::Memory(
                self.tried
                    .get_or_init(|| Arc::new(all.clone().into()))
                    .clone(),
            )
        } else {
            let group = self.config.group.clone();
            let group = group.unwrap_or_else(|| own_group(&demand.pipeline));
            Audience::group(self.cluster.clone(), group, self.config.share.clone())
        };
        let mut acknowledger = Acknowledger::new(audience);
        acknowledger.expect(position, all);
        acknowledger
    }
}

fn own_group(pipeline: &str) -> String {
    format!("rowtide.{pipeline}")
}

#[async_trait]
impl Source for KafkaSource {
    /// The topics are no part of it, so that a pipeline resumes when they change.
    async fn identify(&self) -> Result<Identity> {
        Ok(Identity {
            label: "kafka".to_owned(),
            id: self.cluster.id().await?,
        })
    }

    fn has_tables(&self) -> bool {
        false
    }

    fn has_holds(&self) -> bool {
        false
    }

    fn reads(&self, topic: &str) -> bool {
        self.selection.includes(topic)
    }

    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        check::findings(self, demand).await
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(Vec::new())
    }

    /// A group that the user has named is the user's.
    async fn release(&self, pipeline: &str) -> Result<Vec<String>> {
        let group = own_group(pipeline);
        let deleted = self.cluster.delete_group(&group).await?;
        Ok(Vec::from_iter(
            deleted.then(|| format!("consumer group {group}")),
        ))
    }

    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let (stored, start) = match (self.tried.get(), resume.position) {
            (Some(tried), _) => (lock(tried).clone(), &Start::Earliest),
            (None, Some(_)) => match &self.config.start {
                group @ Start::Group { .. } => (Progress::load(resume.checkpoint)?, group),
                _ => (Progress::load(resume.checkpoint)?, &Start::Earliest),
            },
            // A task may have been given places before its first start.
            (None, None) => (Progress::load(resume.checkpoint)?, &self.config.start),
        };
        let (cluster, records) = (&self.cluster, stored.records);
        let (found, mut consumer) = tokio::try_join!(
            self.selection.find(cluster),
            Consumer::new(cluster.settings())
        )?;
        if self.records_before.get().is_none() {
            for pattern in self.selection.unmatched(&found) {
                tracing::warn!("`{pattern}` matches no topic yet");
            }
        }
        let mut topics = Topics::new(stored.topics, self.config.share.clone());
        topics
            .adopt(found, (start, resume.accept_gap), cluster, &mut consumer)
            .await?;
        let changes = Progress {
            topics: topics.take_changes(),
            records,
        };
        let all = topics
            .all
            .iter()
            .map(|it| (it.name.clone(), it.place.clone()));
        let all = Progress {
            topics: all.collect(),
            records,
        };

        let position = resume.position.unwrap_or_default();
        let before = *self.records_before.get_or_init(|| records);
        let most = self
            .config
            .max_records
            .map_or(u64::MAX, |it| it.get() as u64);
        let stream = Stream {
            shared: Arc::new(Shared {
                cluster: cluster.clone(),
                selection: self.selection.clone(),
                goals: Goals::new(position).into(),
                found: Mutex::default(),
                exhausted: false.into(),
            }),
            decoder: self.decoder()?,
            rejects: Rejects::new(
                self.config.clone(),
                self.converters.clone(),
                cluster.clone(),
                &demand.pipeline,
                self.dead_letters.clone(),
            ),
            acknowledger: self.acknowledger(demand, position, all),
            truncation: match (self.skips_truncates, demand.into_tables) {
                (true, _) => Truncation::Skipped,
                (false, true) => Truncation::Tables,
                (false, false) => Truncation::Events,
            },
            last_record: before.saturating_add(most),
            burst: 0,
            records,
            consumer,
            topics,
        };
        Ok(Opened {
            log: Arc::new(KafkaLog::new(stream)),
            anew: resume.position.is_none().then_some(position),
            entries: changes.entries(),
        })
    }
}
