//! A table's design, for its values as they are sent.

use std::collections::BTreeMap;

use rowtide_client_mysql::definition::Definition;
use rowtide_client_mysql::design::Today;
use rowtide_model::design::{Design, FittingKind};
use rowtide_model::{Name, TableName};

use crate::{Mapping, literal};

/// As [`Today::design`], with one of `mappings` for each column.
pub fn design(
    today: &Today,
    table: &TableName,
    id: u64,
    definition: &Definition,
    dropped: &BTreeMap<Name, u32>,
    mappings: &[Mapping],
) -> Design {
    let constant =
        |place: usize, text: &str| literal(&definition.columns[place], mappings[place], text);
    let mut design = today.design(table, id, definition, dropped, &constant);
    let may_be_null = |column: &Name| {
        let place = definition.position(column);
        place.is_some_and(|place| mappings[place].zero_date_as_null)
    };
    design.fittings.retain(|fitting| {
        fitting.kind != FittingKind::NotNull || !fitting.columns.iter().any(may_be_null)
    });
    design
}
