//! Reads a table of the target, and what stands in the way of writing it faithfully.

use rowtide_client_postgres::{Connection, quote_ident};
use rowtide_model::{Context, Finding, Name, Result};
use serde::Deserialize;

use super::state::{schema_of, switch_off};
use super::types::{RESOLVED, Resolved};
use crate::dialect::{Column, Dialect, Existing, Holds, Place, Reference};
use crate::postgres::Postgres;

#[derive(Deserialize)]
struct Described {
    is_table: bool,
    /// Whether this session has switched ordinary triggers and rules off.
    replica: bool,
    role: String,
    row_security: bool,
    may_reach: bool,
    missing_rights: Vec<String>,
    has_heirs: bool,
    truncates: bool,
    columns: Vec<DescribedColumn>,
    unique_keys: Vec<Vec<Name>>,
    names: Vec<Name>,
    references: Vec<Reference>,
    reactions: Vec<Reaction>,
}

#[derive(Deserialize)]
struct DescribedColumn {
    name: Name,
    #[serde(rename = "type")]
    ty: Resolved,
    not_null: bool,
    has_default: bool,
    generated: bool,
    fixed: bool,
    sequence: Option<String>,
}

/// A trigger or a rule that our writes would fire.
#[derive(Deserialize)]
struct Reaction {
    kind: String,
    name: String,
    table: String,
}

pub async fn describe(
    dialect: &Postgres,
    connection: &mut Connection,
    place: &Place,
) -> Result<Option<Existing>> {
    let sql = include_str!("describe.sql").replace("{resolved}", RESOLVED);
    let found = connection
        .query(&sql, &[schema_of(place), &place.table])
        .await;
    let mut found: Vec<Described> = found.during(|| format!("cannot look at {place}"))?;
    let name = (dialect as &dyn Dialect).qualified(place);
    let mut reacts = false;
    if let Some(table) = found.last_mut().filter(|_| dialect.fires_triggers) {
        reacts = !table.reactions.is_empty() || !table.references.is_empty();
        table.reactions.retain(|it| it.kind != "trigger");
    }
    Ok(found.pop().map(|table| Existing {
        reacts,
        obstacles: table.obstacles(place, &name, connection.server_version()),
        columns: Vec::from_iter(table.columns.into_iter().map(DescribedColumn::into_column)),
        unique_keys: table.unique_keys,
        names: table.names,
        references: table.references,
        addressed: table.has_heirs.then(|| format!("ONLY {name}")),
        truncates: table.truncates,
    }))
}

impl DescribedColumn {
    fn into_column(self) -> Column {
        let plain = self.ty.column(self.name);
        let nullable = plain.nullable && !self.not_null;
        let is_integer = matches!(plain.ty.holds, Holds::Int { .. });
        Column {
            demands_value: !nullable && !self.has_default && !self.ty.has_default,
            nullable,
            generated: self.generated,
            fixed: self.fixed,
            sequence: self.sequence.filter(|_| is_integer),
            ..plain
        }
    }
}

impl Described {
    fn obstacles(&self, place: &Place, name: &str, version: u32) -> Vec<Finding> {
        if !self.is_table {
            return vec![Finding::blocker(
                format!("{place} exists in the target, but it is not a table"),
                "rename it, or give the table another name in the target",
            )];
        }
        let role = &self.role;
        let mut obstacles = Vec::new();
        if !self.may_reach {
            let schema = quote_ident(schema_of(place));
            obstacles.push(Finding::blocker(
                format!("the target's role {role} may not use the schema of {place}"),
                format!("run GRANT USAGE ON SCHEMA {schema} TO {role}"),
            ));
        }
        if !self.missing_rights.is_empty() {
            let rights = self.missing_rights.join(", ");
            obstacles.push(Finding::blocker(
                format!("the target's role {role} lacks {rights} on {place}"),
                format!("run GRANT {rights} ON {name} TO {role}"),
            ));
        }
        if self.row_security {
            obstacles.push(Finding::blocker(
                format!("row security may hide rows of {place} from the target's role {role}"),
                format!(
                    "run ALTER ROLE {role} BYPASSRLS, or ALTER TABLE {name} DISABLE ROW LEVEL SECURITY"
                ),
            ));
        }
        for Reaction { kind, name, table } in &self.reactions {
            let mut remedy = format!(
                "run ALTER TABLE {table} DISABLE {} {name}",
                kind.to_uppercase()
            );
            if !self.replica {
                remedy = format!("{remedy}, or {}", switch_off(role, version));
            }
            obstacles.push(Finding::blocker(
                format!("the {kind} {name} on {table} would fire in the target, and may change what is written"),
                remedy,
            ));
        }
        obstacles
    }
}
