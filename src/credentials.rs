//! Keeps a command from running a webhook's pipeline without the secrets of its last run.
//!
//! A database refuses a login that lacks its password, but a receiver sees the rows before it can
//! refuse them. The secrets cannot be stored, so their names are.

use rowtide_model::settings::Settings;
use rowtide_model::{Error, Result};

/// Stored among the settings.
pub const CREDENTIALS: &str = "http.credentials";
/// No header's name holds it.
const BETWEEN: &str = ", ";

/// Adds the `names` of the sink's secrets to the settings that will be stored.
pub fn note(names: &[String], shaping: &mut Settings) {
    if !names.is_empty() {
        shaping.insert(CREDENTIALS.to_owned(), names.join(BETWEEN));
    }
}

pub fn refuse_missing(given: &[String], stored: &Settings) -> Result<()> {
    let used = (stored.get(CREDENTIALS).into_iter()).flat_map(|names| names.split(BETWEEN));
    let missing = Vec::from_iter(used.filter(|name| !given.iter().any(|it| it == name)));
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the last run sent its requests with what this command lacks: {}",
        missing.join(BETWEEN)
    ))
    .help("secrets are not stored, so give them here too, or start the pipeline first"))
}

#[test]
fn each_secret_of_the_last_run_is_asked_for() {
    let (names, mut stored) = (["a", "b", "c"].map(String::from), Settings::new());
    refuse_missing(&[], &stored).unwrap();
    note(&names[..2], &mut stored);
    let error = refuse_missing(&names[1..], &stored).unwrap_err();
    assert!(error.message().ends_with("lacks: a"), "{error}");
    refuse_missing(&names, &stored).unwrap();
}
