//! How far a table has been read. It commits with the rows, so each is sent once.

use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use crate::cursor::{Cursor, Mark};
use crate::database::{Cell, Session};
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
    /// Whether it goes back to a mark that a person has [chosen](crate::chosen).
    #[serde(default)]
    pub is_chosen: bool,
    /// Whether that mark stands in for a copy. It does until the first poll.
    #[serde(default)]
    pub spares_copy: bool,
}

#[derive(Serialize)]
pub struct Stored<'a> {
    #[serde(flatten)]
    pub progress: &'a Progress,
    pub reached: Option<Reached<'a>>,
}

/// A mark in the same terms for every database, for those who show it.
#[derive(Serialize)]
pub struct Reached<'a> {
    table: &'a TableName,
    micros: Option<i64>,
    /// Otherwise the time is that of a wall clock.
    is_utc: bool,
    number: Option<i64>,
    /// Whether it stands among rows that share the cursor's values.
    is_amid: bool,
}

impl<'a> Reached<'a> {
    /// `None` before all rows.
    pub fn of<S: Session>(table: &'a TableName, cursor: &Cursor, mark: &[Cell]) -> Option<Self> {
        let time = Some(mark.first()?).filter(|_| cursor.is_time);
        let time = time.and_then(|cell| S::moment(cell, &cursor.first().ty));
        let named = &mark[..cursor.named.min(mark.len())];
        let number = named.get(usize::from(cursor.is_time));
        Some(Self {
            table,
            micros: time.map(|it| it.micros - it.offset.unwrap_or(0)),
            is_utc: time.is_some_and(|it| it.offset.is_some()),
            number: number.and_then(|cell| cell.integer()?.try_into().ok()),
            is_amid: mark.len() > cursor.named,
        })
    }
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

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;

    /// A [`Stored`] that can be read.
    #[derive(Serialize, Deserialize)]
    struct Entry {
        #[serde(flatten)]
        progress: Progress,
        reached: serde_json::Value,
    }
    assert_opens::<Entry>("1/pipeline-topic", "/source.cursor.[null,\"orders\"]/value");
    assert_opens::<Entry>("1/rare-entries", "/polling/source.cursor");
    assert_opens::<Vec<Cell>>("1/rare-entries", "/polling/cells");
}
