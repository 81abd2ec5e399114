//! How far a table has been read. It commits with the rows, so each is sent once.

use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use crate::cursor::Mark;
use crate::database::Cell;
use crate::early::Early;

pub const PREFIX: &str = "source.cursor.";

pub fn entry_of(name: &TableName) -> String {
    format!("{PREFIX}{}", serde_json::json!([name.schema, name.table]))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The [signature](crate::cursor::Cursor::signature) of the cursor that it is about.
    pub cursor: String,
    /// Every row up to here has been sent, or is left to the copy.
    pub mark: Mark,
    pub early: Early,
    pub strays: Strays,
    /// The earliest of the times that lay in the future when the copy began.
    pub future: Option<Cell>,
    /// The numbers up to the mark lie between these, as far as that is known.
    pub lowest: Option<Cell>,
    pub highest: Option<Cell>,
}

/// How many rows there are that no poll finds. The copy has taken those, so none may be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Strays {
    pub null: u64,
    pub future: u64,
    /// With a time that is written otherwise than the latest.
    pub unlike: u64,
}

impl Progress {
    pub fn advance(&mut self, mark: Mark) {
        (self.mark, self.highest) = (mark, None);
    }
}
