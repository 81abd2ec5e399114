//! What a tombstone needs from the records before it, since it has only a topic and a key.
//!
//! A tombstone that is not known to repeat a delete deletes: compaction may have left it alone.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rowtide_model::{Error, Result, Value, lock};

use super::plan::{Plan, Writer};

/// Past it, the topics that no step holds are forgotten.
const TOPICS: usize = 20_000;
/// Other partitions' records may come between a delete and its tombstone.
const RECENT_DELETES: usize = 1024;

#[derive(Default)]
pub(super) struct Topics(Mutex<HashMap<String, Arc<Topic>>>);

impl Topics {
    pub fn get(&self, name: &str) -> Arc<Topic> {
        let mut topics = lock(&self.0);
        if topics.len() > TOPICS {
            topics.retain(|_, topic| Arc::strong_count(topic) > 1);
        }
        topics.entry(name.to_owned()).or_default().clone()
    }
}

#[derive(Default)]
pub(super) struct Topic {
    /// Whether the last record with a value was a delete.
    follows_delete: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The newest with a key, or with none if there is no such.
    latest: Option<Arc<Plan>>,
    has_several_tables: bool,
    /// Hashes of keys, the newest first.
    deleted: VecDeque<u64>,
}

impl Topic {
    pub fn note(&self, plan: &Arc<Plan>) {
        let state = &mut *lock(&self.state);
        if plan.writer == Writer::Tombstone || plan.envelope.table().columns.is_empty() {
            return;
        }
        let latest = state.latest.as_deref();
        state.has_several_tables |= latest.is_some_and(|latest| !latest.has_table_of(plan));
        if plan.is_keyed() || !latest.is_some_and(Plan::is_keyed) {
            state.latest = Some(plan.clone());
        }
    }

    pub fn latest(&self) -> Option<Arc<Plan>> {
        lock(&self.state).latest.clone()
    }

    /// The latest, if it is of the same table as `plan`.
    pub fn latest_of(&self, plan: &Plan) -> Option<Arc<Plan>> {
        self.latest().filter(|latest| latest.has_table_of(plan))
    }

    /// Notes a record with a value, and its key if it is a delete.
    #[inline]
    pub fn saw(&self, deleted: Option<Value<'_>>) {
        self.follows_delete.store(deleted.is_some(), Relaxed);
        if let Some(key) = deleted {
            let recent = &mut lock(&self.state).deleted;
            recent.truncate(RECENT_DELETES - 1);
            recent.push_front(hash(key));
        }
    }

    /// It changes nothing, so a tombstone that is offered twice gets the same answer.
    pub fn repeats_delete(&self, key: Value<'_>) -> Result<bool> {
        let (state, key) = (lock(&self.state), hash(key));
        match state.has_several_tables {
            false => Ok(self.follows_delete.load(Relaxed) && state.deleted.front() == Some(&key)),
            true if state.deleted.contains(&key) => Ok(true),
            true => Err(Error::bad_record(
                "a tombstone follows no delete, and its topic holds several tables",
            )
            .help("give each table a topic of its own, or do not compact this one")),
        }
    }
}

fn hash(key: Value<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for value in key.members().unwrap_or(&[key]) {
        match *value {
            Value::Int(number) => number.hash(&mut hasher),
            Value::Text(text) => text.hash(&mut hasher),
            Value::Bytes(bytes) | Value::Wire(_, bytes) => bytes.hash(&mut hasher),
            other => format!("{other:?}").hash(&mut hasher),
        }
    }
    hasher.finish()
}
