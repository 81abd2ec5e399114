//! OpenSearch indices of a test's own.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rowtide_servers::Opensearch;
use serde_json::{Value, json};

use crate::shared::Server;
use crate::{Proxy, Rowtide, http, unique_name};

/// The indices whose names start with a fresh prefix. Dropping it removes them.
pub struct SearchIndices {
    prefix: String,
    port: u16,
}

impl SearchIndices {
    /// On the shared server.
    pub fn create() -> Self {
        static URL: OnceLock<String> = OnceLock::new();
        let start = || (Opensearch::options().small().start()).expect("cannot start OpenSearch");
        let server = std::env::var(Opensearch::VARIABLE);
        Self::create_at(&server.unwrap_or_else(|_| {
            URL.get_or_init(|| Server::Opensearch(start()).share())
                .clone()
        }))
    }

    /// On the server of a URL that has a port on loopback.
    pub fn create_at(server: &str) -> Self {
        let port = url::Url::parse(server).ok().and_then(|url| url.port());
        Self {
            prefix: unique_name(),
            port: port.expect("the URL has no port"),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    /// The URL with another port: a proxy's.
    pub fn url_at(&self, port: u16) -> String {
        format!("opensearch://127.0.0.1:{port}")
    }

    /// A proxy in front of the server, and the URL through it.
    pub fn proxy(&self) -> (Proxy, String) {
        let proxy = Proxy::to(self.port);
        let url = self.url_at(proxy.port());
        (proxy, url)
    }

    /// The `destination` that keeps a pipeline among these indices.
    pub fn destination(&self) -> String {
        self.index("[table]")
    }

    /// Adds the URL and the `destination`.
    pub fn attach(&self, command: &Rowtide) -> Rowtide {
        (command.arg(self.url())).set("destination", self.destination())
    }

    /// The index of `table`.
    pub fn index(&self, table: &str) -> String {
        format!("{}_{table}", self.prefix)
    }

    /// The status and text of the reply. `@` in `path` and `"@` in `body` stand for the prefix.
    #[track_caller]
    pub fn try_call(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        let prefix = self.index("");
        let url = format!(
            "http://127.0.0.1:{}/{}",
            self.port,
            path.replace('@', &prefix)
        );
        let mut request = http().request(method.parse().expect("no method"), url);
        if !body.is_null() {
            let body = body.to_string().replace("\"@", &format!("\"{prefix}"));
            request = (request.header("content-type", "application/json")).body(body);
        }
        let reply = request.send().expect("OpenSearch does not answer");
        let status = reply.status().as_u16();
        (status, reply.text().expect("the reply was cut short"))
    }

    /// As [`try_call`](Self::try_call), which must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(method, path, &body);
        assert!(status < 300, "{method} {path} gave {status}: {reply}");
        serde_json::from_str(&reply).expect("the reply is not JSON")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    /// Refreshes, and gives the first 10,000 hits of `query` by their ids. No index has no hits.
    #[track_caller]
    pub fn hits(&self, table: &str, query: Value) -> BTreeMap<String, Value> {
        let search = json!({"size": 10_000, "query": query});
        // An index that is being created or swapped may have no shard to answer.
        let reply = crate::wait_for("the index to answer", || {
            self.try_call("POST", &format!("@{table}/_refresh"), &Value::Null);
            let (status, reply) = self.try_call("POST", &format!("@{table}/_search"), &search);
            assert_ne!(status, 400, "{reply}");
            (status < 500).then_some(reply)
        });
        let mut reply: Value = serde_json::from_str(&reply).expect("the reply is not JSON");
        let hits = reply["hits"]["hits"].as_array_mut().into_iter().flatten();
        let id = |hit: &Value| hit["_id"].as_str().expect("a hit has an id").to_owned();
        hits.map(|hit| (id(hit), hit["_source"].take())).collect()
    }

    /// The ids of the documents that `query` finds, in the order of their text.
    #[track_caller]
    pub fn find(&self, table: &str, query: Value) -> Vec<String> {
        self.hits(table, query).into_keys().collect()
    }

    /// Every document by its id.
    #[track_caller]
    pub fn documents(&self, table: &str) -> BTreeMap<String, Value> {
        let documents = self.hits(table, json!({"match_all": {}}));
        assert!(documents.len() < 10_000, "there are too many to read");
        documents
    }

    /// Every document as the row that it stands for: values that were wrapped or set aside are
    /// themselves again, and a row with no key has no digest.
    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<Value> {
        let restore = |(name, value): (&String, &Value)| match name.strip_prefix("_unindexed.") {
            Some(name) => {
                let text = value.as_str().expect("what is set aside is text");
                (
                    name.to_owned(),
                    serde_json::from_str(text).expect("it is not JSON"),
                )
            }
            None => {
                let alone = value.as_object().filter(|members| members.len() == 1);
                (
                    name.clone(),
                    alone
                        .and_then(|it| it.get("_value"))
                        .unwrap_or(value)
                        .clone(),
                )
            }
        };
        let row = |document: &Value| {
            let members = document.as_object().into_iter().flatten();
            members
                .filter(|(name, _)| *name != "_digest")
                .map(restore)
                .collect()
        };
        self.documents(table).values().map(row).collect()
    }

    /// Sends the lines of a bulk request, all of which must succeed.
    #[track_caller]
    pub fn bulk(&self, table: &str, lines: String) {
        let url = format!(
            "http://127.0.0.1:{}/{}/_bulk?filter_path=errors",
            self.port,
            self.index(table)
        );
        let request = http()
            .post(url)
            .header("content-type", "application/x-ndjson");
        let reply = request.body(lines).send().and_then(|reply| reply.text());
        assert_eq!(
            reply.expect("OpenSearch does not answer"),
            r#"{"errors":false}"#
        );
    }

    /// Refreshes, and visits every document with its id, however many there are.
    #[track_caller]
    pub fn scan(&self, table: &str, mut visit: impl FnMut(&str, &Value)) {
        self.call("POST", &format!("@{table}/_refresh"), Value::Null);
        let first = json!({"size": 5000, "sort": ["_doc"]});
        let mut page = self.call("POST", &format!("@{table}/_search?scroll=1m"), first);
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|it| !it.is_empty()) {
            for hit in hits {
                visit(
                    hit["_id"].as_str().expect("a hit has an id"),
                    &hit["_source"],
                );
            }
            let next = json!({"scroll": "1m", "scroll_id": page["_scroll_id"]});
            page = self.call("POST", "_search/scroll", next);
        }
    }

    /// The very text of a document.
    #[track_caller]
    pub fn source(&self, table: &str, id: &str) -> String {
        let (status, text) = self.try_call("GET", &format!("@{table}/_source/{id}"), &Value::Null);
        assert_eq!(status, 200, "{text}");
        text
    }

    /// The `aliases`, `mappings` and flat `settings` of the one index behind the name.
    #[track_caller]
    pub fn describe(&self, table: &str) -> Value {
        let mut reply = self.get(&format!("@{table}?flat_settings=true"));
        let indices = reply.as_object_mut().expect("the reply is no object");
        assert_eq!(indices.len(), 1, "the name stands for several indices");
        indices.values_mut().map(Value::take).next().unwrap()
    }
}

impl Drop for SearchIndices {
    fn drop(&mut self) {
        let (port, prefix) = (self.port, &self.prefix);
        let url = format!("http://127.0.0.1:{port}/*{prefix}*?expand_wildcards=all");
        drop(http().delete(url).send());
    }
}
