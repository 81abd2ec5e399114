//! Parts that are ranges of the first column of a key.
//!
//! Polling has no snapshot that lasts, so a part cannot be a range of pages: an update would move a
//! row from one that is left to one that is done.

use rowtide_model::source::Layout;
use rowtide_model::{Error, Field, Name, Result};
use serde::{Deserialize, Serialize};

use crate::database::{Cell, Described, Session};

/// Keeps the checkpoint small.
pub const MOST_PARTS: u64 = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Ranges {
    pub column: Name,
    /// Where each part but the first starts, rising.
    pub bounds: Vec<Cell>,
}

impl Ranges {
    pub fn layout(&self, estimated_rows: u64) -> Layout {
        Layout {
            parts: self.bounds.len() as u64 + 1,
            estimated_rows,
            detail: serde_json::json!(self),
        }
    }

    /// Whether a copy can go on with `layout`.
    pub fn still_hold(layout: &Layout, column: &Field) -> bool {
        Self::deserialize(&layout.detail).is_ok_and(|ranges| ranges.column == column.name)
    }

    /// As [`Session::part`].
    pub fn part<S: Session>(
        table: &Described<S::Reading>,
        layout: &Layout,
        part: u64,
    ) -> Result<String> {
        let Self { column, bounds } = Self::deserialize(&layout.detail)
            .map_err(|cause| Error::stop("a stored layout cannot be read").because(cause))?;
        let may_be_null = |it: &Field| it.name == column && it.schema.optional;
        let bound = |part: u64| bounds.get(part as usize).map(S::spell);
        let key = S::quote(&column);
        let condition = match (part.checked_sub(1).and_then(bound), bound(part)) {
            (None, None) => "1 = 1".to_owned(),
            (None, Some(end)) if table.table.columns.iter().any(may_be_null) => {
                format!("({key} < {end} OR {key} IS NULL)")
            }
            (None, Some(end)) => format!("{key} < {end}"),
            (Some(start), None) => format!("{key} >= {start}"),
            (Some(start), Some(end)) => format!("{key} >= {start} AND {key} < {end}"),
        };
        Ok(format!("{} WHERE {condition}", table.from))
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Ranges>("1/pipeline-topic", "/table.1/value/copy/layout/detail");
    assert_opens::<Ranges>("1/rare-entries", "/polling/layout");
}
