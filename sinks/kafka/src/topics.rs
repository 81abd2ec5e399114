//! Invariant: all records of a key since its topic's last truncate are in one partition.
//!
//! Keys are placed by the partition count that the checkpoint stores with a topic's first rows,
//! never by what the broker says today. A topic that has another count, is gone, or has fewer
//! records than we have seen in it stops the pipeline, unless it is about to be filled anew.
//! What we have seen is stored too, or a restart would trust a topic that was deleted, made again
//! by a consumer, and then given a few of our rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};

use rowtide_client_kafka::{Cluster, Extent, TopicSpec, collision_key, topic_name};
use rowtide_model::sink::Target;
use rowtide_model::{Checkpoint, Entries, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::KafkaSink;
use crate::control::Control;

const ENTRY_PREFIX: &str = "sink.topic.";
const LIMIT: &str = "max.message.bytes";
const POLICY: &str = "cleanup.policy";
/// The floor of a topic that is known to have lost rows.
const LOST: i64 = i64::MAX;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    partitions: i32,
}

/// A topic as it is written to. Batches name it by `number`.
pub struct Route {
    pub number: u32,
    pub topic: String,
    pub partitions: i32,
    /// The topic's `max.message.bytes`.
    pub limit: usize,
    /// Whether a full batch of small records would be over the limit.
    pub narrow: bool,
    pub compacted: bool,
    /// What to call it in `rowtide recopy --tables`.
    table: String,
    keyed: AtomicBool,
    foreign: bool,
    /// Whether the checkpoint has this route's entry.
    saved: AtomicBool,
    /// The least that the sum of the topic's end offsets can be.
    floor: AtomicI64,
}

impl Route {
    /// Whether it holds rows that this pipeline did not write.
    pub fn foreign(&self) -> bool {
        self.foreign && !self.is_saved()
    }

    pub fn is_saved(&self) -> bool {
        self.saved.load(SeqCst)
    }

    pub fn save(&self, entries: &mut Entries) {
        let partitions = self.partitions;
        entries.set(
            format!("{ENTRY_PREFIX}{}", self.topic),
            &Entry { partitions },
        );
    }

    /// The entry was committed, and rows with it.
    pub fn mark_saved(&self) {
        self.floor.fetch_max(1, SeqCst);
        self.saved.store(true, SeqCst);
    }
}

/// An existing topic as the brokers describe it.
#[derive(Clone, Copy)]
struct Found {
    partitions: i32,
    extent: Extent,
    limit: usize,
    compacted: bool,
}

pub struct Topics {
    cluster: Arc<Cluster>,
    control: Arc<Control>,
    spec: TopicSpec,
    /// Every route there has been, by number.
    routes: RwLock<Vec<Arc<Route>>>,
    known: Mutex<Known>,
}

struct Known {
    /// The partition counts in the checkpoint, and those reserved, when the lease began.
    stored: HashMap<String, i32>,
    reserved: HashMap<String, i32>,
    /// The floors that outlast this lease.
    floors: HashMap<String, i64>,
    /// What was found of the stored topics, in one go, for those that are bound one by one.
    surveyed: Option<HashMap<String, Found>>,
    /// The current routes, by [`collision_key`].
    current: HashMap<String, Arc<Route>>,
}

fn table_of(target: &Target) -> String {
    let table = target.shape.table.as_ref();
    table.map_or_else(|| "TABLE".to_owned(), |table| table.name.to_string())
}

fn needs_recopy(problem: String, table: &str) -> Error {
    Error::stop(problem).help(format!(
        "fill it anew with `rowtide recopy SOURCE SINK --tables {table}`"
    ))
}

fn deleted(topic: &str, table: &str) -> Error {
    let problem = format!("topic {topic} was deleted, with the rows that were written to it");
    needs_recopy(problem, table)
}

fn repartitioned(topic: &str, table: &str, before: i32, now: i32) -> Error {
    let problem = format!(
        "topic {topic} went from {before} to {now} partitions, which would put a key's changes \
         out of order"
    );
    needs_recopy(problem, table)
}

fn name_of(target: &Target) -> Result<String> {
    let remedy = "choose another name with `destination`, or leave the table out with --tables";
    let topic = topic_name(&target.topic).map_err(|error| error.help(remedy))?;
    if ["_rowtide.", "_rowtide_"]
        .iter()
        .any(|ours| topic.starts_with(ours))
    {
        return Err(Error::stop(format!("the name {topic} is kept for Rowtide")).help(remedy));
    }
    Ok(topic)
}

impl Topics {
    pub async fn new(sink: &KafkaSink, control: Arc<Control>, from: &Checkpoint) -> Result<Self> {
        let stored = from.under::<Entry>(ENTRY_PREFIX)?.into_iter();
        let known = Known {
            stored: stored
                .map(|(topic, entry)| (topic.to_owned(), entry.partitions))
                .collect(),
            reserved: control.reserved().await?,
            floors: control.floors().await?,
            surveyed: None,
            current: HashMap::new(),
        };
        Ok(Self {
            cluster: sink.cluster.clone(),
            control,
            spec: sink.config.topic_spec(),
            routes: RwLock::default(),
            known: Mutex::new(known),
        })
    }

    pub fn routes_from(&self, first: usize) -> Vec<Arc<Route>> {
        let routes = self.routes.read();
        routes.unwrap_or_else(PoisonError::into_inner)[first..].to_vec()
    }

    /// The route of each target. Missing topics are created.
    pub async fn resolve(&self, targets: &[Target]) -> Result<Vec<Arc<Route>>> {
        let names: Vec<_> = targets.iter().map(name_of).collect::<Result<_>>()?;
        let mut known = self.known.lock().await;
        known.refuse_collisions(&names)?;
        let mut wanted = HashMap::<&String, &Target>::new();
        for (name, target) in names.iter().zip(targets) {
            let needed = match known.current.get(&collision_key(name)) {
                Some(route) => target.replacing && !self.is_intact(route).await?,
                None => true,
            };
            if needed {
                let chosen = wanted.entry(name).or_insert(target);
                if target.replacing || (!chosen.replacing && target.shape.key.is_some()) {
                    *chosen = target;
                }
            }
        }
        if !wanted.is_empty() {
            self.add(&mut known, wanted).await?;
        }
        let route = |(name, target): (&String, &Target)| {
            let route = known.current[&collision_key(name)].clone();
            route.keyed.fetch_or(target.shape.key.is_some(), SeqCst);
            route
        };
        Ok(names.iter().zip(targets).map(route).collect())
    }

    async fn is_intact(&self, route: &Route) -> Result<bool> {
        let floor = route.floor.load(SeqCst);
        let now = self.cluster.layout(vec![route.topic.clone()]).await?.topics;
        if now.get(&route.topic) != Some(&route.partitions) {
            return Ok(false);
        }
        Ok(floor == 0 || self.cluster.extents(now).await?[&route.topic].end >= floor)
    }

    async fn add(&self, known: &mut Known, wanted: HashMap<&String, &Target>) -> Result<()> {
        let mut found = self.find(known, &wanted).await?;
        for (&topic, target) in wanted.iter().filter(|(_, target)| !target.replacing) {
            known.verify(topic, target, found.get(topic))?;
        }
        let missing = wanted.keys().filter(|topic| !found.contains_key(**topic));
        let missing: Vec<_> = missing.map(|&topic| topic.clone()).collect();
        if !missing.is_empty() {
            let created = self.cluster.create_topics(missing, &self.spec).await?;
            found.extend(self.describe(created, HashMap::new()).await?);
        }
        let unreserved = found.iter().filter(|(topic, found)| {
            found.extent.start == found.extent.end
                && known.reserved.get(*topic) != Some(&found.partitions)
        });
        let unreserved: Vec<_> = unreserved
            .map(|(topic, found)| (topic.clone(), found.partitions))
            .collect();
        self.control.reserve(&unreserved).await?;
        known.reserved.extend(unreserved);
        let ends = Vec::from_iter(found.iter().map(|(topic, found)| (topic, found.extent.end)));
        self.store_floors(known, &ends).await?;

        let batch_size = self.cluster.settings().batch_size();
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        for (topic, target) in wanted {
            let (found, stored) = (found[topic], known.stored.get(topic));
            let again = known.current.contains_key(&collision_key(topic));
            let route = Arc::new(Route {
                number: routes.len() as u32,
                topic: topic.clone(),
                partitions: found.partitions,
                limit: found.limit,
                narrow: found.limit < batch_size + 1024,
                compacted: found.compacted,
                table: table_of(target),
                keyed: AtomicBool::new(false),
                foreign: stored.is_none() && !again && !known.reserved.contains_key(topic),
                saved: (stored == Some(&found.partitions) && !again).into(),
                floor: found.extent.end.into(),
            });
            routes.push(route.clone());
            known.current.insert(collision_key(topic), route);
        }
        Ok(())
    }

    /// Stores a floor only once it has doubled, which keeps the notes few, or when it has fallen
    /// for a topic that is filled anew.
    async fn store_floors(&self, known: &mut Known, floors: &[(&String, i64)]) -> Result<()> {
        let mut changed = Vec::new();
        for &(topic, floor) in floors {
            let stored = known.floors.get(topic).copied().unwrap_or(0);
            if floor / 2 > stored || floor < stored {
                changed.push((topic.clone(), floor));
            }
        }
        self.control.set_floors(&changed).await?;
        known.floors.extend(changed);
        Ok(())
    }

    /// Describes those of the wanted topics that exist.
    async fn find(
        &self,
        known: &mut Known,
        wanted: &HashMap<&String, &Target>,
    ) -> Result<HashMap<String, Found>> {
        let mut asked = BTreeSet::new();
        if known.surveyed.is_none() {
            asked.extend(known.stored.keys().cloned());
        }
        let surveyed = known.surveyed.get_or_insert_default();
        for (&topic, target) in wanted {
            if target.replacing || !surveyed.contains_key(topic) {
                surveyed.remove(topic);
                asked.insert(topic.clone());
            }
        }
        if !asked.is_empty() {
            let existing = self.cluster.layout(Vec::from_iter(asked)).await?.topics;
            surveyed.extend(self.describe(existing.clone(), existing).await?);
        }
        let found = wanted.keys().filter_map(|&it| surveyed.remove_entry(it));
        Ok(found.collect())
    }

    /// Topics that are not among `used` are taken to be empty.
    async fn describe(
        &self,
        topics: HashMap<String, i32>,
        used: HashMap<String, i32>,
    ) -> Result<HashMap<String, Found>> {
        let names: Vec<_> = topics.keys().cloned().collect();
        let (configs, extents) = tokio::try_join!(
            self.cluster.topic_configs(&names, &[LIMIT, POLICY]),
            self.cluster.extents(used)
        )?;
        let described = topics.into_iter().map(|(topic, partitions)| {
            let config = |key| configs.get(&topic)?.get(key);
            let limit = config(LIMIT).and_then(|limit| limit.parse().ok());
            let found = Found {
                partitions,
                extent: extents.get(&topic).copied().unwrap_or_default(),
                // If we may not read the limit, the broker is left to enforce it.
                limit: limit.unwrap_or(usize::MAX).min(crate::frame::LARGEST),
                compacted: config(POLICY).is_some_and(|policy| policy.contains("compact")),
            };
            (topic, found)
        });
        Ok(described.collect())
    }

    /// Fails if a topic in use was deleted or repartitioned.
    pub async fn inspect(&self) -> Result<()> {
        let mut known = self.known.lock().await;
        // Floors are read first, since a commit may raise them while the brokers answer.
        let routes = known.current.values();
        let routes: Vec<_> = routes
            .map(|it| (it.clone(), it.floor.load(SeqCst)))
            .collect();
        if routes.is_empty() {
            return Ok(());
        }
        let names = routes.iter().map(|(route, _)| route.topic.clone());
        let counts = self.cluster.layout(names.collect()).await?.topics;
        let extents = self.cluster.extents(counts.clone()).await?;
        let mut ends = Vec::new();
        for (route, floor) in &routes {
            let Route { topic, table, .. } = &**route;
            let end = extents.get(topic).map_or(0, |extent| extent.end);
            if end < *floor && route.is_saved() {
                self.store_floors(&mut known, &[(topic, LOST)]).await?;
                return Err(deleted(topic, table));
            }
            match counts.get(topic) {
                // Nothing of ours is lost, and the next attempt creates it again.
                None => return Err(Error::transient(format!("topic {topic} was deleted"))),
                Some(&now) if now == route.partitions => {}
                Some(&now) if route.keyed.load(SeqCst) && route.is_saved() => {
                    return Err(repartitioned(topic, table, route.partitions, now));
                }
                // Order holds, but truncates must reach the new partitions.
                Some(_) => {
                    return Err(Error::transient(format!("topic {topic} was repartitioned")));
                }
            }
            route.floor.fetch_max(end, SeqCst);
            ends.push((topic, end));
        }
        self.store_floors(&mut known, &ends).await
    }
}

impl Known {
    fn refuse_collisions(&self, names: &[String]) -> Result<()> {
        let mut seen = HashMap::new();
        for name in names {
            let key = collision_key(name);
            let current = self.current.get(&key).map(|route| &route.topic);
            let other = *seen.entry(key).or_insert(current.unwrap_or(name));
            if other != name {
                return Err(Error::stop(format!(
                    "Kafka cannot have both topics {other} and {name}: it takes `.` and `_` alike"
                ))
                .help("choose other names with `destination`, or leave one out with --tables"));
            }
        }
        Ok(())
    }

    /// An entry is committed with rows, and end offsets never go back. So a topic that has an
    /// entry and ends at 0, or below its floor, was deleted and perhaps made again.
    fn verify(&self, topic: &str, target: &Target, found: Option<&Found>) -> Result<()> {
        let stored = self.stored.get(topic);
        let floor = stored
            .and(self.floors.get(topic))
            .map_or(1, |&it| it.max(1));
        let Some(found) = found.filter(|found| found.extent.end >= floor) else {
            return stored.map_or(Ok(()), |_| Err(deleted(topic, &table_of(target))));
        };
        match stored.or(self.reserved.get(topic)) {
            Some(&before) if before != found.partitions && target.shape.key.is_some() => Err(
                repartitioned(topic, &table_of(target), before, found.partitions),
            ),
            _ => Ok(()),
        }
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Entry>("1/pipeline-topic", "/sink.topic.shop.orders/value");
}
