//! A pipeline's parts, in words that hold no secret.

use rowtide_model::settings::Settings;
use rowtide_runtime::{End, Outline};

use crate::draft::Draft;
use crate::{connectors, redact};

pub fn of(draft: &Draft) -> Outline {
    let unnamed = |system: &str| End {
        system: system.to_owned(),
        ..End::default()
    };
    Outline {
        source: end(&draft.source),
        transforms: transforms(&draft.settings),
        sink: match (&draft.sink, &draft.own_sink) {
            (Some(url), _) => end(url),
            (None, Some(_)) => unnamed("custom"),
            (None, None) => unnamed("standard output"),
        },
    }
}

fn end(url: &str) -> End {
    let system = connectors::scheme_of(url).unwrap_or_default();
    let safe = redact::url(url);
    let place = safe.strip_prefix(&connectors::url_start(system));
    // Options may be secrets under any name.
    let place = place.and_then(|place| place.split('?').next());
    End {
        system: system.to_owned(),
        place: place.unwrap_or_default().to_owned(),
    }
}

/// In the order in which they apply.
fn transforms(settings: &Settings) -> Vec<String> {
    let given = |key: &str| settings.get(key).filter(|text| !text.is_empty());
    let built_in = [
        ("skipped.operations", "skip operations"),
        ("column.include.list", "pick columns"),
        ("column.exclude.list", "drop columns"),
        ("destination", "rename"),
    ];
    let built_in = built_in.iter().filter(|(key, _)| given(key).is_some());
    let aliases = given("transforms").into_iter().flat_map(|it| it.split(','));
    let classes = aliases.filter_map(|alias| given(&format!("transforms.{}.type", alias.trim())));
    let classes = classes.filter_map(|class| class.rsplit('.').next());
    let all = built_in.map(|(_, words)| *words).chain(classes);
    all.map(str::to_owned).collect()
}
