//! Kafka's FileStream connectors: a record for each line, and a line for each record.

use std::sync::Arc;

use rowtide_model::settings::{Reader, Settings};
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{
    Arena, Checkpoint, Entries, Error, Record, Result, Schema, Shape, Type, Value, lock, settings,
};
use rowtide_schemas::java;
use serde_json::{Value as Json, json};

use crate::passing::suits_topic;
use crate::{Class, Offset, Offsets, Recipe, Role};

/// The file source's entries: how far it has read, and where a person wants it to go on.
const PROGRESS: &str = "source.file";
const CHOSEN: &str = "source.file.chosen";

settings! {
    struct SourceConfig {
        /// The file to follow.
        "file" file: String = "",
        /// The topic that takes its lines.
        "topic" topic: String = "",
    }
}

settings! {
    struct SinkConfig {
        /// The file to append to. Empty means standard output.
        "file" file: Option<String> = "",
    }
}

pub static SOURCE: Class = Class {
    name: "org.apache.kafka.connect.file.FileStreamSourceConnector",
    role: Role::Source,
    definitions: &[SourceConfig::DEFINITIONS],
    ignored: &["batch.size"],
    secrets: &[],
    read: source,
};

pub static SINK: Class = Class {
    name: "org.apache.kafka.connect.file.FileStreamSinkConnector",
    role: Role::Sink,
    definitions: &[SinkConfig::DEFINITIONS],
    ignored: &[],
    secrets: &[],
    read: sink,
};

fn source(reader: &mut Reader<'_>) -> Result<Recipe> {
    let SourceConfig { file, topic } = SourceConfig::read(reader);
    if file.is_empty() {
        reader.refuse(
            "file",
            "it must name a file; standard input has no position to go on from",
        );
    }
    if topic.is_empty() || !topic.chars().all(suits_topic) {
        reader.refuse(
            "topic",
            "it must name one topic, in letters, digits, `.`, `_` and `-`",
        );
    }
    let settings = [
        ("destination", &*topic),
        ("file.format", "text"),
        ("file.wait", "true"),
    ];
    Ok(Recipe {
        url: url_of(&file),
        settings: settings.map(|(key, text)| (key.into(), text.into())).into(),
        transforms: Vec::new(),
        offsets: Some(Arc::new(BytePosition { file: file.clone() })),
        scope: file,
    })
}

fn sink(reader: &mut Reader<'_>) -> Result<Recipe> {
    let file = (SinkConfig::read(reader).file).filter(|file| file != "/dev/stdout");
    let settings = [("format", "json"), ("raw.strings", "true")];
    Ok(Recipe {
        url: file.as_deref().map(url_of).unwrap_or_default(),
        settings: Settings::from(settings.map(|(key, text)| (key.into(), text.into()))),
        transforms: vec![Arc::new(AsJavaText)],
        offsets: None,
        scope: file.unwrap_or_default(),
    })
}

/// Two slashes would make a host of the first folder.
fn url_of(path: &str) -> String {
    match path.strip_prefix('/') {
        Some(rest) => format!("file:/{}", rest.trim_start_matches('/')),
        None => format!("file:{path}"),
    }
}

struct BytePosition {
    file: String,
}

impl Offsets for BytePosition {
    fn show(&self, stored: &Checkpoint) -> Result<Vec<Offset>> {
        let read = || {
            stored.0.get(PROGRESS)?["cursors"]
                .as_array()?
                .last()?
                .get("offset")
        };
        let show = |position| Offset {
            partition: json!({"filename": self.file}),
            offset: json!({"position": position}),
        };
        Ok(Vec::from_iter(stored.0.get(CHOSEN).or_else(read).map(show)))
    }

    fn alter(&self, _: &Checkpoint, offsets: &[Offset]) -> Result<Entries> {
        let mut entries = Entries::default();
        for Offset { partition, offset } in offsets {
            if partition["filename"] != self.file {
                return Err(Error::usage(
                    "the partition's `filename` must be the connector's `file`",
                ));
            }
            let position = match offset {
                Json::Null => Some(0),
                offset => offset["position"].as_u64(),
            };
            let refuse = || Error::usage("an offset is null, or has a `position` of 0 or more");
            entries.set(CHOSEN, &position.ok_or_else(refuse)?);
        }
        Ok(entries)
    }
}

/// Makes each value the text that Java prints for it, which for a tombstone is `null`.
struct AsJavaText;

impl Transform for AsJavaText {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let output = Shape {
            key: None,
            value: Schema::required(Type::Text),
            table: None,
        };
        Ok(Some(Box::new(Printing {
            schema: input.value.clone(),
            output: Arc::new(output),
            buffer: Default::default(),
        })))
    }
}

struct Printing {
    schema: Schema,
    output: Arc<Shape>,
    buffer: std::sync::Mutex<Vec<u8>>,
}

impl Step for Printing {
    fn apply(&self, record: Record<'_>, _: &Arena, next: Next<'_>) -> Result<()> {
        let mut buffer = lock(&self.buffer);
        buffer.clear();
        java::write(&self.schema, &record.value, &mut buffer)?;
        next(Record {
            shape: &self.output,
            key: Value::Null,
            value: Value::Text(&String::from_utf8_lossy(&buffer)),
            ..record
        })
    }
}
