//! An index as the server describes it, with our note in its mapping's `_meta`.

use std::collections::BTreeMap;

use rowtide_model::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::client::{Call, Client, segment};
use crate::kind::Kind;
use crate::search::MOST_HITS;
use crate::server::Server;

pub const BLOCKS: &str = "index.blocks.";
pub const REFRESH: &str = "index.refresh_interval";

pub type Object = Map<String, Json>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Description {
    #[serde(skip)]
    pub name: String,
    pub aliases: Object,
    pub mappings: Object,
    pub settings: Object,
    pub data_stream: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// The fields that we have mapped. All others are the user's.
    pub fields: BTreeMap<String, Kind>,
    /// Whether we have set `dynamic` to false, because documents have too many fields.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// Set while we keep refresh off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// Null where the setting had its default.
    #[serde(default)]
    pub refresh_interval: Json,
}

/// Says that the index with this [`history`](Description::history) goes on from an earlier one. In a
/// copy of the mapping, or an index restored from a snapshot, it says nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub history: String,
    pub identity: String,
}

impl Description {
    /// Each index that `names` stand for.
    pub async fn of_all(client: &Client, names: &[&str]) -> Result<Vec<Self>> {
        Self::ask(client, names, "").await
    }

    /// As [`of_all`](Self::of_all), with no more of the mapping than the identity needs.
    pub async fn outlines(client: &Client, names: &[&str]) -> Result<Vec<Self>> {
        let filter = "&filter_path=*.aliases,*.settings,*.mappings._meta.rowtide.lineage";
        Self::ask(client, names, filter).await
    }

    async fn ask(client: &Client, names: &[&str], filter: &str) -> Result<Vec<Self>> {
        let names = Vec::from_iter(names.iter().map(|name| segment(name))).join(",");
        let call = Call::get(format!(
            "{names}?flat_settings=true&ignore_unavailable=true{filter}"
        ));
        let found: Option<BTreeMap<String, Self>> = client.ask(call).await?.found()?;
        let named = found.into_iter().flatten();
        Ok(named.map(|(name, rest)| Self { name, ..rest }).collect())
    }

    /// The one index that `name` has stood for until now.
    pub async fn of(client: &Client, name: &str) -> Result<Self> {
        let found = <[Self; 1]>::try_from(Self::of_all(client, &[name]).await?);
        let [one] =
            found.map_err(|_| Error::look_again(format!("`{name}` is no longer one index")))?;
        Ok(one)
    }

    /// As [`Search::needs_primary`](crate::search::Search::needs_primary).
    pub fn needs_primary(&self) -> bool {
        self.setting("index.replication.type") == Some("SEGMENT")
    }

    pub fn most_hits(&self) -> u64 {
        let window = self.setting("index.max_result_window");
        (window.and_then(|it| it.parse().ok())).map_or(MOST_HITS, |it| MOST_HITS.min(it))
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_str()
    }

    /// An index that is restored over itself keeps its uuid, and gets another for its history.
    pub fn history(&self) -> String {
        let uuids = ["index.uuid", "index.history.uuid"].map(|key| self.setting(key));
        uuids.into_iter().flatten().collect()
    }

    /// Stays the same when we move the name to another index.
    pub fn identity(&self) -> String {
        let history = self.history();
        let lineage = self.note().lineage.filter(|it| it.history == history);
        lineage.map_or(history, |it| it.identity)
    }

    /// The setting of a block that is on.
    pub fn block(&self) -> Option<&str> {
        let mut keys = self.settings.keys().map(String::as_str);
        keys.find(|key| key.starts_with(BLOCKS) && self.setting(key) == Some("true"))
    }

    pub fn properties(&self) -> impl Iterator<Item = (&String, &Json)> {
        let properties = self.mappings.get("properties").and_then(Json::as_object);
        properties.into_iter().flatten()
    }

    pub fn property(&self, field: &str) -> Option<&Json> {
        self.mappings.get("properties")?.get(field)
    }

    /// Whether the server gives back each document as it was sent.
    pub fn keeps_source(&self, server: &Server) -> bool {
        if server.hides_vectors
            && self.setting("index.mapping.exclude_source_vectors") != Some("false")
        {
            let mappings = json!(self.mappings).to_string();
            let has = |kind| mappings.contains(&format!(r#""type":"{kind}""#));
            if ["dense_vector", "rank_vectors", "sparse_vector"]
                .into_iter()
                .any(has)
            {
                return false;
            }
        }
        let source = self.mappings.get("_source").unwrap_or(&Json::Null);
        let is_unfiltered = |key| source[key].as_array().is_none_or(Vec::is_empty);
        let modes = [
            source["mode"].as_str(),
            self.setting("index.mapping.source.mode"),
        ];
        source["enabled"] != false
            && is_unfiltered("includes")
            && is_unfiltered("excludes")
            && (modes.iter().flatten()).all(|mode| mode.eq_ignore_ascii_case("stored"))
            && self
                .setting("index.mode")
                .is_none_or(|mode| mode == "standard" || mode == "lookup")
            && self.setting("index.derived_source.enabled") != Some("true")
    }

    pub fn note(&self) -> Note {
        let note = self
            .mappings
            .get("_meta")
            .and_then(|meta| meta.get("rowtide"));
        note.and_then(|note| Note::deserialize(note).ok())
            .unwrap_or_default()
    }

    /// The whole `_meta` with another note, since the server replaces it as one.
    pub fn meta_with(&self, note: &Note) -> Json {
        let meta = self.mappings.get("_meta").filter(|meta| meta.is_object());
        let mut meta = meta.cloned().unwrap_or_default();
        meta["rowtide"] = json!(note);
        meta
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Note>("1/rare-entries", "/document-store/mapping");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Flat;

    #[test]
    fn a_source_with_a_part_missing_is_never_taken_for_the_document() {
        let server = Server {
            cluster: String::new(),
            flat: Flat::Flattened,
            is_recent: true,
            hides_vectors: true,
        };
        let vectors = json!({"properties": {"v": {"type": "dense_vector"}}});
        for (mappings, settings, is_whole) in [
            (json!({}), json!({}), true),
            (json!({"_source": {"enabled": false}}), json!({}), false),
            (json!({"_source": {"excludes": ["a"]}}), json!({}), false),
            (
                json!({}),
                json!({"index.mapping.source.mode": "synthetic"}),
                false,
            ),
            (vectors.clone(), json!({}), false),
            (
                vectors,
                json!({"index.mapping.exclude_source_vectors": "false"}),
                true,
            ),
        ] {
            let index = json!({"mappings": mappings, "settings": settings});
            let found = Description::deserialize(&index)
                .unwrap()
                .keeps_source(&server);
            assert_eq!(found, is_whole, "{index}");
        }
    }
}
