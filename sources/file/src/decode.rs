//! Turns one line into a record and offers it to the sink.

use std::borrow::Cow;
use std::sync::Arc;

use encoding_rs::Encoding;
use rowtide_model::source::Outbox;
use rowtide_model::{Arena, Error, ErrorKind, Origin, Record, Result, Schema, Shape, Type, Value};
use rowtide_schemas::{Deserializer, DeserializerConfig, ReadFormat};
use serde::de::IgnoredAny;

use crate::config::{Config, Format};

pub struct Decoder {
    topic: String,
    shape: Arc<Shape>,
    /// `None` where lines are text.
    json: Option<Deserializer>,
    arena: Arena,
}

/// What the bytes after the last line break amount to.
#[derive(PartialEq)]
pub enum Rest {
    /// Nothing that could follow would belong to it.
    Whole,
    Cut,
    Unknown,
}

impl Decoder {
    pub fn new(topic: String, config: &Config) -> Result<Self> {
        let reading = DeserializerConfig {
            format: ReadFormat::Json,
            schema: None,
            wrapped: Some(false),
        };
        let (value, json) = match config.format {
            Some(Format::Json) => (
                Schema::optional(Type::Any),
                Some(Deserializer::new(reading, None)?),
            ),
            _ => (Schema::required(Type::Text), None),
        };
        let shape = Shape {
            key: None,
            value,
            table: None,
        };
        Ok(Self {
            topic,
            shape: Arc::new(shape),
            json,
            arena: Arena::new(),
        })
    }

    pub fn reads_json(&self) -> bool {
        self.json.is_some()
    }

    pub fn judge(&self, rest: &[u8], encoding: &'static Encoding) -> Rest {
        if !self.reads_json() {
            return Rest::Unknown;
        }
        let (text, _) = encoding.decode_without_bom_handling(rest);
        match serde_json::from_str::<IgnoredAny>(&text) {
            Ok(_) if text.trim_ascii_end().ends_with(['}', ']']) => Rest::Whole,
            Err(error) if error.is_eof() && !text.trim_ascii().is_empty() => Rest::Cut,
            _ => Rest::Unknown,
        }
    }

    /// The inner error is the line's own fault.
    #[inline]
    pub async fn send(
        &mut self,
        (line, encoding): (&[u8], &'static Encoding),
        origin: Origin,
        out: &mut dyn Outbox,
    ) -> Result<Result<()>> {
        let text = match text(line, encoding) {
            Ok(text) => text,
            Err(error) => return Ok(Err(error)),
        };
        let error = loop {
            match self.offer(&text, origin, out) {
                Ok(true) => return Ok(Ok(())),
                Ok(false) => {}
                Err(error) => break error,
            }
            if let Err(error) = out.make_room().await {
                if error.kind() == ErrorKind::BadRecord {
                    // It may be the writer's, about an earlier line. Then it comes again.
                    out.make_room().await?;
                }
                break error;
            }
        };
        match error.kind() {
            ErrorKind::BadRecord => Ok(Err(error)),
            _ => Err(error),
        }
    }

    #[inline]
    fn offer(&mut self, text: &str, origin: Origin, out: &mut dyn Outbox) -> Result<bool> {
        let value = match &mut self.json {
            None => Value::Text(text),
            Some(json) => {
                // Files that were joined have a byte order mark at each seam.
                let text = text.trim_start_matches('\u{feff}').trim_ascii();
                if text.is_empty() {
                    return Ok(true);
                }
                let read = json.read(text.as_bytes(), &self.arena).map_err(|error| {
                    error.help(
                        "correct the line: each must be one whole JSON document, as `jq -c` writes \
                         them; --set errors.tolerance=all passes over those that are not",
                    )
                })?;
                read.map_or(Value::Null, |it| it.value)
            }
        };
        out.offer(&Record {
            shape: &self.shape,
            topic: &self.topic,
            // Lines have no key, so only one partition keeps their order.
            partition: Some(0),
            time: None,
            key: Value::Null,
            value,
            headers: &[],
            origin,
        })
    }
}

#[inline]
fn text<'a>(line: &'a [u8], encoding: &'static Encoding) -> Result<Cow<'a, str>> {
    let problem = match encoding.decode_without_bom_handling_and_without_replacement(line) {
        Some(text) if memchr::memchr(0, text.as_bytes()).is_none() => return Ok(text),
        Some(_) => "it has a NUL character, so it is not text in",
        None => "it is not text in",
    };
    Err(
        Error::bad_record(format!("{problem} {}", encoding.name())).help(
            "name the file's encoding, as in --set file.encoding=windows-1252 or utf-16le; a \
             compressed file must be unpacked first",
        ),
    )
}
