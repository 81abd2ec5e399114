//! Schema registries: an outside one over HTTP, and the built-in one.

mod builtin;
mod config;
mod remote;

pub use builtin::{BuiltinRegistry, router};
pub use config::RegistryConfig;
pub use remote::RemoteRegistry;
use rowtide_model::{Error, Result, async_trait};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
pub(crate) const MAX_REFERENCES: usize = 1000;

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub struct Version {
    pub version: u32,
    pub id: u32,
    pub schema: String,
}

/// A schema's use of the types of another subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    /// In a request, -1 stands for the latest.
    pub version: i64,
}

/// What a schema id stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Registered {
    pub schema: String,
    /// `AVRO`, `JSON` or `PROTOBUF`; registries may leave out the first.
    pub kind: Option<String>,
    pub references: Vec<Reference>,
}

/// What writing and reading Avro need of a registry. A registry's refusal has its HTTP status as its code.
#[async_trait]
pub trait Registry: Send + Sync {
    /// The schema with this id, if there is one.
    async fn registered(&self, id: u32) -> Result<Option<Registered>>;

    /// A version by its number, or with `None` the latest.
    async fn version(&self, subject: &str, number: Option<u32>) -> Result<Option<Version>>;

    /// The numbers of a subject's versions; empty if it is unknown.
    async fn versions(&self, subject: &str) -> Result<Vec<u32>>;

    /// Whether the subject's compatibility level, its own or the global one, is known to be NONE.
    async fn is_unchecked(&self, subject: &str) -> Result<bool>;

    /// Returns the schema's id. A schema that the subject has already makes no new version; an
    /// incompatible one fails with the code `409`.
    async fn register(&self, subject: &str, schema: &str) -> Result<u32>;

    /// Registers a schema even if it is incompatible. The subject's settings end up as they were.
    async fn overrule(&self, subject: &str, schema: &str) -> Result<u32>;
}

pub(crate) fn is_incompatible(error: &Error) -> bool {
    error.code() == Some("409")
}
