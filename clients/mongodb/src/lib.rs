//! Connecting to MongoDB, and its documents. No password reaches an error from here.

mod address;
pub mod bson;
mod errors;
pub mod events;
mod hello;
mod location;
pub mod row;
pub mod statement;
pub mod token;

use ::bson::Bson;

pub use address::Address;
pub use errors::{code, code_of, from_driver, from_sink, is_outage, shortage};
pub use hello::Hello;
pub use location::{Location, OWN_PREFIX};

/// Reads Extended JSON, in any of its forms. The error may repeat a part of `text`.
pub fn from_json(text: &str) -> Result<Bson, String> {
    let tree: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    Bson::try_from(tree).map_err(|error| error.to_string())
}
