//! Keeps a command from running a webhook's pipeline without the secrets of its last run.
//!
//! A database refuses a login that lacks its password, but a receiver sees the rows before it can
//! refuse them. The secrets cannot be stored, so their names are.

use rowtide_model::settings::Settings;
use rowtide_model::{Error, Result};
use rowtide_runtime::CREDENTIALS;

use crate::draft::Draft;
use crate::redact;

const SIGNING: &str = "http.signing.secrets";
const HEADERS: &str = "http.headers.";
/// No header's name holds it.
const BETWEEN: &str = ", ";

/// Adds the names of the draft's secrets to the settings that will be stored.
pub fn note(draft: &Draft, shaping: &mut Settings) {
    let names = names(draft);
    if !names.is_empty() {
        shaping.insert(CREDENTIALS.to_owned(), names.join(BETWEEN));
    }
}

pub fn refuse_missing(draft: &Draft, stored: &Settings) -> Result<()> {
    let given = names(draft);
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

fn names(draft: &Draft) -> Vec<String> {
    let Some(url) = draft.sink.as_deref().filter(|url| redact::is_secret(url)) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for (key, text) in &draft.settings {
        let is_blank = text.split(',').all(|part| part.trim().is_empty());
        if !is_blank && (key == SIGNING || key.starts_with(HEADERS)) {
            names.push(key.to_ascii_lowercase());
        }
    }
    // The pipeline's name depends on neither, so it would be found without them.
    let mut parts = url.split(['/', '\\', '?', '#']).filter(|it| !it.is_empty());
    if parts.nth(1).is_some_and(|host| host.contains('@')) {
        names.push("the URL's login".to_owned());
    }
    if url.contains('?') {
        names.push("the URL's query".to_owned());
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "https://app:hunter2@host/hook?token=hunter2";

    fn draft(url: &str, keys: &[&str]) -> Draft {
        let settings = keys
            .iter()
            .map(|key| (key.to_string(), "hunter2".to_owned()));
        Draft {
            sink: Some(url.to_owned()),
            settings: settings.collect(),
            ..Draft::default()
        }
    }

    #[test]
    fn each_secret_of_the_last_run_is_asked_for_and_none_is_stored() {
        let (keys, mut stored) = ([SIGNING, "http.headers.X-Key"], Settings::new());
        note(&draft(URL, &keys), &mut stored);
        assert!(!stored[CREDENTIALS].contains("hunter2"));
        for (url, given, missing) in [
            (URL, &keys[1..], SIGNING),
            (URL, &keys[..1], "http.headers.x-key"),
            ("https://host/a@b?token=new", &keys[..], "the URL's login"),
            ("https://app:new@host/hook", &keys[..], "the URL's query"),
        ] {
            let error = refuse_missing(&draft(url, given), &stored).unwrap_err();
            assert!(
                error.message().ends_with(&format!("lacks: {missing}")),
                "{error}"
            );
        }
        let more = draft(URL, &[SIGNING, "http.headers.x-KEY", "http.headers.Other"]);
        refuse_missing(&more, &stored).unwrap();
        refuse_missing(&draft("https://host", &[]), &Settings::new()).unwrap();
    }
}
