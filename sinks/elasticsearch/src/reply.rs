//! What a node answers, and what that means for the pipeline.

use std::time::Duration;

use rowtide_client_http::quote;
use rowtide_model::{Error, Result};
use serde::Deserialize;

pub const CHECK_URL: &str =
    "check the URL, in which a path is a proxy's prefix; `destination` names the indices";
pub const LIFT_BLOCK: &str = "free disk space, or lift the block";

/// The exceptions for a document that does not suit the mapping.
const MISFITS: [&str; 4] = [
    "document_parsing_exception",
    "mapper_parsing_exception",
    "strict_dynamic_mapping_exception",
    "x_content_parse_exception",
];
/// How reasons start that speak of a document's content, and where their part with no value ends.
const OF_CONTENT: [(&str, &str); 8] = [
    ("failed to parse field [", " in document with id"),
    ("object mapping for [", " tried to parse"),
    ("mapping set to strict", " is not allowed"),
    ("Limit of total fields [", " has been exceeded"),
    ("Limit of mapping depth [", " has been exceeded"),
    ("Document contains at least one immense term", " (whose"),
    ("mapper [", " cannot be changed"),
    ("can't merge a non object mapping [", " with an object"),
];
/// The same for those that any other document would get too.
const OF_INDEX: [(&str, &str); 2] = [
    ("routing is required", " for ["),
    ("pipeline with id [", " does not exist"),
];

pub struct Reply {
    pub node: String,
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// `None` if it was too long.
    pub body: Option<Vec<u8>>,
}

/// An exception of the server's. Its reason may quote a document.
#[derive(Debug, Default, Deserialize)]
pub struct Fault {
    #[serde(default, rename = "type")]
    pub kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Fault>>,
    #[serde(default)]
    header: serde_json::Value,
}

impl Reply {
    pub fn is_cut(&self) -> bool {
        self.body.is_none()
    }

    /// The body of a success.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        if !(200..300).contains(&self.status) {
            return Err(self.error());
        }
        self.parse_any().ok_or_else(|| {
            let node = &self.node;
            Error::stop(format!("{node} does not answer like Elasticsearch")).help(CHECK_URL)
        })
    }

    /// `None` if the server says that there is no such thing. A proxy's 404 says nothing of the kind.
    pub fn found<'a, T: Deserialize<'a>>(&'a self) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct Missing {
            found: Option<bool>,
            result: Option<String>,
        }
        let lacks_document = |it: Missing| it.found.is_some() || it.result.is_some();
        let is_missing = self.status == 404
            && (self.fault().is_missing_index() || self.parse_any().is_some_and(lacks_document));
        (!is_missing).then(|| self.parse()).transpose()
    }

    pub fn acknowledged(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Done {
            acknowledged: bool,
        }
        match self.parse::<Done>()?.acknowledged {
            true => Ok(()),
            false => Err(Error::transient(
                "the cluster has not confirmed a change in time",
            )),
        }
    }

    pub fn fault(&self) -> Fault {
        #[derive(Deserialize)]
        struct Failure {
            error: Fault,
        }
        (self.parse_any::<Failure>()).map_or_else(Fault::default, |failure| failure.error)
    }

    pub fn error(&self) -> Error {
        let what = format!("{} answered {}", self.node, self.status);
        self.fault().error(self.status, what)
    }

    fn parse_any<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(self.body.as_deref()?).ok()
    }
}

impl Fault {
    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    pub fn is_missing_index(&self) -> bool {
        self.kind == "index_not_found_exception"
    }

    /// A full disk, or a block that a person has set and will lift.
    pub fn is_block(&self) -> bool {
        self.kind == "cluster_block_exception"
    }

    /// The server is short of memory or threads. A parser that meets this reports it as its own fault.
    pub fn is_busy(&self) -> bool {
        let is_busy = |kind: &str| {
            kind == "circuit_breaking_exception" || kind.ends_with("rejected_execution_exception")
        };
        self.causes().any(|fault| is_busy(&fault.kind))
    }

    /// Whether a 400 for one write is known to be about its document. `illegal_argument_exception`
    /// also stands for a missing ingest pipeline or a full shard, where none may be passed over.
    pub fn blames_document(&self) -> bool {
        let is_processors = !self.header["processor_type"].is_null();
        MISFITS.contains(&&*self.kind) || is_processors || self.reason_among(&OF_CONTENT).is_some()
    }

    /// For a fault that is not about a document's content.
    pub fn error(&self, status: u16, mut what: String) -> Error {
        // A server may repeat the login that it refuses.
        if status != 401 && !self.kind.is_empty() {
            what = format!("{what}: {}: {}", quote(&self.kind), quote(self.reason()));
        }
        match (status, &*self.kind) {
            (_, "index_not_found_exception" | "aliases_not_found_exception") => {
                Error::look_again(what)
            }
            (_, "index_closed_exception") => Error::transient(what).help("open the index"),
            _ if self.is_block() => Error::transient(what).help(LIFT_BLOCK),
            (408 | 429 | 500.., _) | (_, "snapshot_in_progress_exception") => {
                Error::transient(what)
            }
            (300..=399, _) => Error::stop(what)
                .help("redirects are not followed; put the final address in the URL"),
            (401, _) => Error::stop(what).help("check the user and password, or `elastic.api.key`"),
            (403, _) => {
                Error::stop(what).help("grant the privileges that docs/elasticsearch.md lists")
            }
            (413, _) => Error::stop(what)
                .help("raise `http.max_content_length`, or the limit of a proxy on the way"),
            (404 | 405, _) | (_, "") => Error::stop(what).help(CHECK_URL),
            _ => Error::stop(what),
        }
    }

    /// Why a document was refused. Of the reasons, only the starts that hold no value are shown.
    pub fn without_values(&self) -> String {
        match self
            .reason_among(&OF_CONTENT)
            .or_else(|| self.reason_among(&OF_INDEX))
        {
            Some(reason) => format!("{}: {}", quote(&self.kind), quote(reason)),
            None => quote(&self.kind),
        }
    }

    fn reason_among(&self, known: &[(&str, &str)]) -> Option<&str> {
        self.causes().find_map(|fault| {
            // From release 8 on, a line and a column come first.
            let placed = fault.reason().strip_prefix('[');
            let reason = (placed.and_then(|rest| rest.split_once("] ")))
                .map_or(fault.reason(), |(_, rest)| rest);
            let mut fitting = known.iter().filter(|(start, _)| reason.starts_with(start));
            fitting.find_map(|(_, end)| Some(reason.split_once(end)?.0))
        })
    }

    /// It is the first of them itself.
    fn causes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |fault| fault.caused_by.as_deref())
    }

    /// The version that a write has lost to.
    pub fn current_version(&self) -> Option<u64> {
        let (_, rest) = self.reason().rsplit_once("current version [")?;
        rest.split_once(']')?.0.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn es1_a_refusal_names_the_field_and_no_value() {
        for (reason, shown) in [
            (
                "[1:9] failed to parse field [n] of type [long] in document with id '1'. Preview of field's value: 'secret'",
                "x: failed to parse field [n] of type [long]",
            ),
            (
                "mapping set to strict, dynamic introduction of [n] within [_doc] is not allowed",
                "x: mapping set to strict, dynamic introduction of [n] within [_doc]",
            ),
            ("For input string: \"secret\"", "x"),
        ] {
            let fault = json!({"type": "x", "reason": null, "caused_by": {"reason": reason}});
            assert_eq!(Fault::deserialize(fault).unwrap().without_values(), shown);
        }
    }

    #[test]
    fn only_what_is_known_to_be_a_documents_fault_is_blamed_on_it() {
        let fault = |fault: serde_json::Value| Fault::deserialize(fault).unwrap();
        let illegal = "illegal_argument_exception";
        for (kind, reason, is_blamed) in [
            ("mapper_parsing_exception", "failed to parse", true),
            (illegal, "Limit of total fields [3] has been exceeded", true),
            (illegal, "pipeline with id [p] does not exist", false),
            (illegal, "no write index is defined for alias [a]", false),
            (
                illegal,
                "number of documents in the index cannot exceed [9]",
                false,
            ),
            (
                "routing_missing_exception",
                "routing is required for [t]/[1]",
                false,
            ),
            ("", "", false),
        ] {
            let fault = fault(json!({"type": kind, "reason": reason}));
            assert_eq!(fault.blames_document(), is_blamed, "{reason}");
            assert!(!fault.is_busy());
        }
        assert!(
            fault(json!({"type": illegal, "header": {"processor_type": "date"}})).blames_document()
        );
        let cause = json!({"type": "circuit_breaking_exception"});
        assert!(fault(json!({"type": "mapper_parsing_exception", "caused_by": cause})).is_busy());
    }
}
