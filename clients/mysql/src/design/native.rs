//! The native parts of a design: what the MySQL source tells the MySQL sink, as JSON.

use rowtide_model::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::shown::Generation;

pub trait Native: Serialize + DeserializeOwned {
    fn to_text(&self) -> Option<Name> {
        serde_json::to_string(self).ok().map(Name::from)
    }

    fn read(text: Option<&Name>) -> Option<Self> {
        serde_json::from_str(text?).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NativeTable {
    pub collation: String,
    pub comment: Option<String>,
    /// The columns of the primary key, and its [body](super::shown::Index::body).
    pub key: Option<(Vec<Name>, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NativeColumn {
    pub is_mariadb: bool,
    pub ty: String,
    pub charset: Option<Name>,
    /// `None` also if the column has been altered since, so that the server no longer tells.
    pub collation: Option<String>,
    /// `None` for the same reason.
    pub extras: Option<Extras>,
    pub is_generated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub generated: Option<Generation>,
    pub invisible: bool,
    pub srid: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NativeFitting {
    Default {
        value: Option<String>,
        on_update: Option<String>,
    },
    Index {
        kind: String,
        body: String,
    },
    Check {
        body: String,
        /// The column in whose definition it stands. That is how MariaDB marks JSON.
        within: Option<Name>,
    },
}

impl Native for NativeTable {}
impl Native for NativeColumn {}
impl Native for NativeFitting {}
