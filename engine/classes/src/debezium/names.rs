//! The names of topics, schemas and fields.

use rowtide_model::settings::Reader;
use rowtide_model::{TableName, choice};

use super::config::Config;
use crate::passing::suits_topic;

const LONGEST_TOPIC: usize = 249;

choice! {
    /// What becomes of a character that Avro forbids.
    pub enum Adjustment {
        None = "none",
        /// An underscore.
        Avro = "avro",
        /// Its code, as for the underscore itself.
        AvroUnicode = "avro_unicode",
    }
}

impl Adjustment {
    fn apply(self, name: &str, keeps_dots: bool) -> String {
        if self == Self::None {
            return name.to_owned();
        }
        let mut adjusted = String::new();
        for (place, unit) in name.encode_utf16().enumerate() {
            let letter = char::from(u8::try_from(unit).unwrap_or_default());
            let may_follow = letter.is_ascii_digit() || (keeps_dots && letter == '.');
            if letter.is_ascii_alphabetic() || (place > 0 && may_follow) {
                adjusted.push(letter);
            } else if self == Self::Avro {
                adjusted.push('_');
                adjusted.extend(letter.is_ascii_digit().then_some(letter));
            } else if unit <= 0xff {
                adjusted += &format!("_u00{unit:x}");
            } else {
                adjusted += &format!("_u{unit:x}");
            }
        }
        adjusted
    }
}

pub struct Names {
    pub prefix: String,
    delimiter: String,
    schemas: Adjustment,
    fields: Adjustment,
}

impl Names {
    pub fn new(config: &Config, reader: &mut Reader<'_>) -> Self {
        let prefix = config.prefix.clone().unwrap_or_default();
        for (key, text) in [
            ("topic.prefix", &prefix),
            ("topic.delimiter", &config.delimiter),
            ("topic.heartbeat.prefix", &config.heartbeat_prefix),
        ] {
            if text.is_empty() || !text.chars().all(suits_topic) {
                reader.refuse(
                    key,
                    "it must be given, in letters, digits, `.`, `_` and `-`",
                );
            }
        }
        Self {
            prefix,
            delimiter: config.delimiter.clone(),
            schemas: config.schema_names,
            fields: config.field_names,
        }
    }

    pub fn topic(&self, name: &TableName) -> String {
        let schema = name.schema.as_ref().unwrap_or(&name.db);
        let whole = [&*self.prefix, schema, &name.table].join(&self.delimiter);
        let units = whole.encode_utf16().take(LONGEST_TOPIC);
        let letters = units.map(|unit| char::from_u32(unit.into()).filter(|it| suits_topic(*it)));
        letters.map(|letter| letter.unwrap_or('_')).collect()
    }

    /// `last` is `Key`, `Value` or `Envelope`.
    pub fn schema(&self, topic: &str, last: &str) -> String {
        self.schemas.apply(&format!("{topic}.{last}"), true)
    }

    pub fn field(&self, column: &str) -> String {
        self.fields.apply(column, false)
    }
}
