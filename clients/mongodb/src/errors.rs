//! Tells outages from what a person must mend, by the server's codes.

use mongodb::error::{CommandError, ErrorKind};
use rowtide_model::Error;

/// The server's codes that callers decide by.
pub mod code {
    pub const UNAUTHORIZED: i32 = 13;
    pub const NAMESPACE_NOT_FOUND: i32 = 26;
    /// A pre-image or a post-image that was required is not there.
    pub const NO_MATCHING_DOCUMENT: i32 = 47;
    pub const TIME_LIMIT: i32 = 50;
    /// The collection was dropped or renamed under a cursor.
    pub const QUERY_PLAN_KILLED: i32 = 175;
    pub const SNAPSHOT_TOO_OLD: i32 = 239;
    pub const SNAPSHOT_UNAVAILABLE: i32 = 246;
    /// These two say that a chunk has moved to another shard since the snapshot.
    pub const STALE_CHUNK_HISTORY: i32 = 250;
    pub const MIGRATION_CONFLICT: i32 = 272;
    pub const CHANGE_STREAM_HISTORY_LOST: i32 = 286;
    /// A name does not belong to the collection that a read has asked for.
    pub const COLLECTION_UUID_MISMATCH: i32 = 361;
    /// `$sample` has met the same documents too often.
    pub const SAMPLE_FAILED: i32 = 28799;
}

/// Elections, shutdowns, lost cursors, interruptions, and shards that cannot be reached or have moved.
const OUTAGES: [i32; 31] = [
    6, 7, 24, 43, 50, 63, 89, 91, 94, 133, 134, 136, 150, 175, 189, 202, 211, 234, 237, 249, 262,
    279, 462, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436,
];
/// WriteConflict, TemporarilyUnavailable and TransactionTooLargeForCache. The storage engine undoes
/// a write with one of these to relieve its cache, and which one depends on what else is written.
const CACHE_FULL: [i32; 3] = [112, 365, 388];
const DISK_FULL: i32 = 14031;
/// Tells these codes from those of other systems.
const OURS: &str = "mongodb ";
const RETRY_LABELS: [&str; 2] = ["ResumableChangeStreamError", "RetryableError"];

pub fn from_driver(error: mongodb::error::Error) -> Error {
    // The driver calls any refusal during a login a failed login, also that of a server that is ending.
    if matches!(*error.kind, ErrorKind::Authentication { .. })
        && let Some(cause) = std::error::Error::source(&error)
        && let Some(cause) = cause.downcast_ref::<Box<mongodb::error::Error>>()
        && let cause = from_driver((**cause).clone())
        && cause.is_transient()
    {
        return cause;
    }
    let has_label = RETRY_LABELS.iter().any(|label| error.contains_label(label));
    match *error.kind {
        ErrorKind::Command(refusal) => from_server(refusal, has_label),
        ErrorKind::Authentication { message, .. } => Error::stop("cannot log in to MongoDB")
            .because(message)
            .help("check the user and the password; if the user is defined in `admin`, add ?authSource=admin to the URL"),
        ErrorKind::InvalidTlsConfig { message, .. } => Error::usage("cannot set up TLS for MongoDB")
            .because(message)
            .help("tlsCAFile and tlsCertificateKeyFile must name PEM files, and the key must have no password"),
        ErrorKind::InvalidArgument { message, .. } => {
            Error::usage("the MongoDB URL is not valid").because(message)
        }
        ErrorKind::ServerSelection { message, .. } => Error::transient("cannot reach MongoDB")
            .because(unreached(&message))
            .help(
                "check the host, the port, and tls=true and tlsCAFile in the URL; \
                 if the replica set's own host names cannot be reached from here, add directConnection=true",
            ),
        ErrorKind::DnsResolve { message, .. } => Error::transient("cannot find MongoDB in DNS")
            .because(message)
            .help("check the host's name; mongodb+srv:// needs SRV records for it, and mongodb:// does not"),
        kind @ (ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. }) => {
            Error::transient("cannot reach MongoDB").because(kind)
        }
        // What could not be read may be a document.
        ErrorKind::Bson(_) | ErrorKind::BsonDeserialization(_) => {
            Error::stop("MongoDB has sent a reply that cannot be read")
        }
        kind => Error::stop("cannot use MongoDB").because(kind),
    }
}

fn from_server(refusal: CommandError, has_label: bool) -> Error {
    let error = match refusal.code {
        // The rest of the message repeats the whole command, which may hold keys.
        code::UNAUTHORIZED => Error::stop("MongoDB does not allow it")
            .because(refusal.message.split(" { ").next().unwrap_or_default())
            .help("put a user in the URL that has the role `read` on the database, or `readAnyDatabase` for a whole deployment"),
        code if let Some(shortage) = shortage(code) => shortage,
code if has_label || OUTAGES.contains(&code) => {
            Error::transient("MongoDB has broken off").because(refusal.message)
        }
        _ => Error::stop("MongoDB refuses").because(refusal.message),
    };
    error.with_code(format!("{OURS}{}", refusal.code))
}

/// Whether a code in a reply means that the same request may succeed later.
pub fn is_outage(code: i32) -> bool {
    OUTAGES.contains(&code)
}

/// The error for a code by which the server says that it has no room just now. Unlike an outage,
/// that leaves no doubt about the writes before it.
pub fn shortage(code: i32) -> Option<Error> {
    match code {
        DISK_FULL => Some(Error::transient("MongoDB's disk is full").help("make room on it")),
        _ if CACHE_FULL.contains(&code) => Some(
            Error::transient(format!("MongoDB's cache is full, with error {code}"))
                .help("if that lasts, raise its wiredTigerCacheSizeGB"),
        ),
        _ => None,
    }
}

/// The server's code, if the error is the server's.
pub fn code_of(error: &Error) -> Option<i32> {
    error.code()?.strip_prefix(OURS)?.parse().ok()
}

/// For the error of a sink, which passes through the source. If that sink is a MongoDB too, its
/// code would be taken for one of the source's server.
pub fn from_sink(error: Error) -> Error {
    match code_of(&error) {
        Some(number) => error.with_code(format!("sink {number}")),
        None => error,
    }
}

/// The driver describes all that it knows of each server. Its address and its error are what helps.
fn unreached(description: &str) -> String {
    let servers = description.split("{ Address: ").skip(1).map(|server| {
        let address = server.split(',').next().unwrap_or_default();
        let error = server.split_once("Error: Kind: ");
        match error.and_then(|(_, error)| error.split(", labels:").next()) {
            Some(error) => format!("{address}: {error}"),
            None => format!("{address} is no primary, or does not answer"),
        }
    });
    match Vec::from_iter(servers).join("; ") {
        none if none.is_empty() => "no server belongs to the replica set that the URL names".into(),
        servers => servers,
    }
}

#[test]
fn a_sinks_code_is_not_the_sources() {
    let refusal = Error::stop("MongoDB refuses").with_code(format!("{OURS}8"));
    assert_eq!(code_of(&refusal), Some(8));
    assert_eq!(code_of(&from_sink(refusal)), None);
    assert!(from_sink(Error::look_again("a new column")).asks_to_look_again());
}
