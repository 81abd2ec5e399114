//! Notices that numbers behind a table's mark are being given out again.
//!
//! Rows there may only go. So the lowest number may not fall, the highest may not rise, and the
//! database's counter may not be below the mark. Each takes one look into an index.

use rowtide_model::{Error, Result};

use crate::config::Config;
use crate::cursor::{Cursor, mark_of, order_by};
use crate::database::{Cell, Session, Term};
use crate::position::Progress;
use crate::table::Polled;

/// Otherwise it notes in `progress` which numbers there are.
pub async fn has_restarted<S: Session>(
    session: &mut S,
    config: &Config,
    (table, cursor): (&Polled<S>, &Cursor),
    progress: &mut Progress,
) -> Result<bool> {
    let Some(mark) = progress.mark.first().and_then(Cell::integer) else {
        return Ok(false);
    };
    let (behind, mut ends) = (cursor.compare("<=", &progress.mark[0]), Vec::new());
    for direction in ["", " DESC"] {
        let terms = &cursor.terms[..1];
        let end = format!("{behind} {} LIMIT 1", order_by(terms, direction));
        let end = table.find(session, terms, &end).await?;
        for cell in end.into_iter().flat_map(mark_of) {
            ends.push(whole::<S>(cursor, &cell)?);
        }
    }
    let (lowest, highest) = match ends[..] {
        [lowest, highest] => (lowest, Some(highest)),
        _ => (mark.saturating_add(1), None),
    };
    let mut is_doubtful = false;
    if let Some(numbering) = cursor
        .numbering
        .as_ref()
        .filter(|_| config.validates_numbering)
    {
        let last = [Term::integer(&numbering.last)];
        let last = session.cells(&table.described, &last, "").await?;
        is_doubtful = match last.and_then(|row| mark_of(row).pop()?.integer()) {
            Some(last) if highest.is_some_and(|highest| last < highest) => {
                return Err(Error::stop(format!("the database would give a new row a lower {} than one has already", cursor.label))
                        .help("move its sequence past the highest row, or accept that with --set validate.incrementing=false"));
            }
            Some(last) => last < mark,
            // The latest rows were deleted, or all were and these are new.
            None => highest.is_some_and(|highest| highest < mark),
        };
    }
    let known = |end: &Option<Cell>| end.as_ref().and_then(Cell::integer);
    let has_grown = known(&progress.lowest).is_some_and(|known| lowest < known)
        || known(&progress.highest).is_some_and(|known| highest > Some(known));
    if !is_doubtful && !has_grown {
        let cell = |number: i128| Cell::Number(number.to_string());
        (progress.lowest, progress.highest) = (Some(cell(lowest)), highest.map(cell));
    }
    Ok(is_doubtful || has_grown)
}

/// SQLite may hold digits as text, which sorts after all numbers and not by its value.
pub fn whole<S: Session>(cursor: &Cursor, cell: &Cell) -> Result<i128> {
    let is_text = S::IS_LOOSE && matches!(cell, Cell::Text(_));
    cell.integer().filter(|_| !is_text).ok_or_else(|| {
        Error::stop(format!(
            "{} holds a value that is no whole number",
            cursor.label
        ))
        .help("correct that row, or name another column in incrementing.column.name")
    })
}
