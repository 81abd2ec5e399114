//! A change stream as a table with a row for each event, and the entries that tie its position to
//! resume tokens.

use rowtide_model::{Checkpoint, Entries, Field, Position, Result, Table, TableName, Value};
use serde::{Deserialize, Serialize};

use crate::{bson, row};

/// Where the whole event stands in a row.
pub const EVENT: usize = 1;

pub fn table(name: TableName) -> Table {
    let columns = ["_id", "event"].map(|name| Field::new(name, row::document()));
    Table::new(row::SYSTEM, name, columns.into(), vec![0])
}

/// `id` is the event's own: its resume token, unless it stands for a copied document.
#[inline]
pub fn values<'a>(id: &'a [u8], event: &'a [u8]) -> [Value<'a>; 2] {
    [id, event].map(|bytes| Value::Wire(&bson::CODEC, bytes))
}

/// A position, and the token that says more exactly what has been sent, if there is one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub position: Position,
    /// In hex.
    token: Option<String>,
}

impl Mark {
    /// Where the stream has begun, if it has without a copy.
    pub const BEGINNING: &str = "source.events.beginning";
    /// The last place within a cluster time at which the stream has paused.
    pub const PAUSE: &str = "source.events.pause";
    /// Where a person wants the stream to go on. With null it starts over.
    pub const CHOSEN: &str = "source.events.chosen";

    pub fn new(position: Position, token: Option<&[u8]>) -> Self {
        let token = token.map(hex::encode);
        Self { position, token }
    }

    pub fn token(&self) -> Option<Vec<u8>> {
        hex::decode(self.token.as_ref()?).ok()
    }

    /// The mark under `key`, if it is for `position`.
    pub fn at(position: Position, key: &str, checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let mark = checkpoint.get::<Self>(key)?;
        Ok(mark.filter(|mark| mark.position == position))
    }

    pub fn entry(&self, key: &str) -> Entries {
        let mut entries = Entries::default();
        entries.set(key, self);
        entries
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Mark>("1/rare-entries", "/mongodb/source.events.beginning");
    assert_opens::<Mark>("1/rare-entries", "/mongodb/source.events.pause");
    assert_opens::<Option<Mark>>("1/rare-entries", "/mongodb/source.events.chosen/token");
    assert_opens::<Option<Mark>>("1/rare-entries", "/mongodb/source.events.chosen/anew");
}
