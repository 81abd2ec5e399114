//! DEFAULT clauses, whose values are stored as ours are.

use rowtide_model::design::Literal;
use rowtide_model::{Arena, Error};

use super::cell;
use super::definition::{Clause, ColumnDefinition, Kind};
use super::error::Outcome;
use super::types::{self, Storage};
use crate::dialect::{Holds, Misfit};

fn nature(column: &ColumnDefinition, is_strict: bool) -> (Holds, Storage) {
    let declared = column.declared.to_ascii_uppercase();
    let storage = Storage::of(&declared, is_strict);
    (types::holds(&declared, storage), storage)
}

pub fn constant(column: &ColumnDefinition, literal: &Literal, is_strict: bool) -> Outcome<Clause> {
    let ((holds, storage), arena) = (nature(column, is_strict), Arena::new());
    let sql = cell::stored(
        literal.value(&arena),
        &holds,
        storage,
        &arena,
        &mut Vec::new(),
    )
    .map(cell::spell)
    .map_err(|Misfit(why)| {
        Error::stop(format!("the default of {} is a value {why}", column.name))
    })?;
    Ok(Clause::new(Kind::Default, format!("DEFAULT {sql}")))
}

pub fn present(column: &ColumnDefinition) -> Clause {
    let sql = match nature(column, false).0 {
        Holds::Date => "DEFAULT CURRENT_DATE",
        Holds::Time { .. } => "DEFAULT CURRENT_TIME",
        Holds::Instant { .. } => "DEFAULT (CURRENT_TIMESTAMP || '+00:00')",
        _ => "DEFAULT CURRENT_TIMESTAMP",
    };
    Clause::new(Kind::Default, sql)
}
