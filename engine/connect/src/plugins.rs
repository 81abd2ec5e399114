//! The classes that a worker has, and the names by which they are found.

use rowtide_classes::{CLASSES, Class, Recipe, Role};
use rowtide_model::settings::{Definition, Settings, nearest};
use rowtide_schemas::converter;

use crate::Translator;

pub const CLASS: &str = "connector.class";

/// Any pipeline of Rowtide's own. The translator hands its other settings on as they are.
pub static PIPELINE: Class = Class {
    name: "rowtide.PipelineConnector",
    role: Role::Source,
    definitions: &[&[
        Definition {
            key: "source",
            default: "",
            doc: "The source's URL, as `rowtide run` takes it.",
        },
        Definition {
            key: "sink",
            default: "",
            doc: "The sink's URL. Any other setting is one of `rowtide run --set`.",
        },
    ]],
    ignored: &[],
    secrets: &[],
    read: |reader| {
        for key in ["source", "sink"] {
            if reader.take(key).is_none_or(str::is_empty) {
                reader.refuse(key, "it must be a URL, as `rowtide run` takes it");
            }
        }
        Ok(Recipe::default())
    },
};

/// What every connector has.
pub const COMMON: &[Definition] = &[
    Definition {
        key: "name",
        default: "",
        doc: "The connector's name.",
    },
    Definition {
        key: CLASS,
        default: "",
        doc: "The class, by its full name or the last part of that.",
    },
    Definition {
        key: "tasks.max",
        default: "1",
        doc: "The most tasks. Only a cluster gives a connector more than one.",
    },
    Definition {
        key: "key.converter",
        default: "",
        doc: "The class that writes or reads keys. Empty means the worker's.",
    },
    Definition {
        key: "value.converter",
        default: "",
        doc: "The class that writes or reads values. Empty means the worker's.",
    },
    Definition {
        key: "transforms",
        default: "",
        doc: "Names of your choice for transforms, in the order in which they apply.",
    },
];

pub fn all() -> impl Iterator<Item = &'static Class> {
    CLASSES.iter().copied().chain([&PIPELINE])
}

/// A class that is no connector.
pub struct Part {
    pub kind: &'static str,
    pub class: String,
    pub definitions: &'static [Definition],
}

pub fn parts(translator: &Translator) -> impl Iterator<Item = Part> {
    let added = (translator.transforms.iter()).map(|&(name, definitions)| Part {
        kind: "transformation",
        class: name.to_owned(),
        definitions,
    });
    let transforms = rowtide_transforms::plugins().into_iter().map(|it| Part {
        kind: if it.is_predicate {
            "predicate"
        } else {
            "transformation"
        },
        class: it.class,
        definitions: it.definitions,
    });
    let converters = converter::Class::ALL.iter().map(|it| Part {
        kind: if it.name.ends_with("HeaderConverter") {
            "header_converter"
        } else {
            "converter"
        },
        class: it.name.to_owned(),
        definitions: &[],
    });
    transforms.chain(added).chain(converters)
}

/// A full name may be shortened to its last part, and that may lose its `Connector`.
pub fn is_called(class: &str, name: &str) -> bool {
    let simple = class.rsplit('.').next().unwrap_or_default();
    [class, simple, simple.trim_end_matches("Connector")].contains(&name)
}

pub fn find(name: &str) -> Result<&'static Class, String> {
    let found = all().find(|class| is_called(class.name, name));
    found.ok_or_else(|| {
        let near = nearest(name, all().map(|class| class.name)).unwrap_or_default();
        format!(
            "there is no class `{name:.200}`; the nearest is `{near}`, and Rowtide loads no jars"
        )
    })
}

pub fn class_of(config: &Settings) -> Option<&'static Class> {
    find(config.get(CLASS)?.trim()).ok()
}

/// `source`, `sink` or `unknown`.
pub fn type_of(config: &Settings) -> &'static str {
    class_of(config).map_or("unknown", |class| word_for(class.role))
}

pub fn word_for(role: Role) -> &'static str {
    match role {
        Role::Source => "source",
        Role::Sink => "sink",
    }
}
