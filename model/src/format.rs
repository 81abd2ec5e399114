//! The version of all that Rowtide stores: positions, state files and its own topics.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What this release writes. `tests/stored` has a folder for each.
pub const FORMAT: u32 = 1;

/// A stored JSON object, with the version of its format among its members.
#[derive(Serialize, Deserialize)]
pub struct Stamped<T> {
    pub format: u32,
    #[serde(flatten)]
    pub content: T,
}

/// All that is certain of what a later release has stored.
#[derive(Deserialize)]
pub struct Version {
    format: u32,
}

impl Version {
    pub fn refuse_newer(self, what: impl Display) -> Result<()> {
        let Self { format } = self;
        if format <= FORMAT {
            return Ok(());
        }
        Err(Error::stop(format!(
            "a later release has stored {what} in format {format}, and this one reads up to {FORMAT}"
        ))
        .help("upgrade Rowtide"))
    }
}
