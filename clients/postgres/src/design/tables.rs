//! Reads the designs of tables.

use std::collections::HashMap;

use rowtide_model::design::{ColumnDesign, Design, Fitting, FittingKind, PARTITION_SLOT, Reaction};
use rowtide_model::{Error, Name, Result, TableName, Type};
use serde::Deserialize;

use super::native::*;
use super::{NUMBERING, preset, read_printed};
use crate::{Connection, TypeInfo, describe_types, oid_array};

/// A table, or one of its partitions.
#[derive(Deserialize)]
struct Found {
    root: u32,
    oid: u32,
    name: Option<Qualified>,
    parent: Option<Qualified>,
    bound: Option<String>,
    storage: Storage,
    partition_columns: Vec<Name>,
    older_rows: Vec<(Name, String)>,
    columns: Vec<FoundColumn>,
    indexes: Vec<FoundIndex>,
    constraints: Vec<FoundConstraint>,
}

#[derive(Deserialize)]
struct FoundColumn {
    number: u32,
    name: Name,
    type_oid: u32,
    typmod: i32,
    xmin: Name,
    not_null: bool,
    longest: Option<u32>,
    native: NativeColumn,
    /// Its OID and its expression.
    default: Option<(Name, String)>,
    identity: Option<char>,
    sequences: Vec<FoundSequence>,
}

#[derive(Deserialize)]
struct FoundSequence {
    oid: Name,
    name: Qualified,
    of_identity: bool,
    numbering: Numbering,
}

#[derive(Deserialize)]
struct FoundIndex {
    oid: Name,
    name: Name,
    unique: bool,
    exclusion: bool,
    primary: bool,
    identity: bool,
    plain: bool,
    constraint: Option<String>,
    /// Those that `constraint` leaves out.
    options: Option<String>,
    using: String,
    columns: Vec<Name>,
}

#[derive(Deserialize)]
struct FoundConstraint {
    oid: Name,
    name: Name,
    definition: String,
    columns: Vec<Name>,
    refers: Option<Referred>,
}

#[derive(Deserialize)]
struct Referred {
    table: TableName,
    sql_name: String,
    columns: Vec<Name>,
    on_delete: char,
    on_update: char,
}

/// The design of each table that still exists, without its surroundings. To print an expression
/// the server locks its table, so this waits for a migration of one of these tables to end.
pub async fn read_designs(
    connection: &mut Connection,
    oids: &[u32],
) -> Result<HashMap<u32, Design>> {
    if oids.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = include_str!("tables.sql").replace("{numbering}", NUMBERING);
    let oids = oid_array(oids.iter().copied());
    let found: Vec<Found> = read_printed(connection, &sql, &[&oids]).await?;
    let columns = found.iter().flat_map(|table| &table.columns);
    let mut wanted = Vec::from_iter(columns.map(|column| (column.type_oid, column.typmod)));
    wanted.sort_unstable();
    wanted.dedup();
    let described = describe_types(connection, &wanted).await?;
    let types = HashMap::from_iter(wanted.into_iter().zip(described));
    found
        .chunk_by(|left, right| left.root == right.root)
        .map(|members| Ok((members[0].root, design(members, &types)?)))
        .collect()
}

/// `members` are the table and then its partitions.
fn design(members: &[Found], types: &HashMap<(u32, i32), TypeInfo>) -> Result<Design> {
    let table = &members[0];
    let mut design = Design {
        id: table.oid.to_string().into(),
        ..Design::default()
    };
    for column in &table.columns {
        let ty = &types[&(column.type_oid, column.typmod)];
        let mut older_rows = members.iter().flat_map(|member| &member.older_rows);
        design.columns.push(ColumnDesign {
            name: column.name.clone(),
            id: column.number,
            older_rows: older_rows
                .find(|(name, _)| *name == column.name)
                .and_then(|(_, text)| preset::literal(text, ty)),
            longest: column.longest,
            native: Some(column.native.to_text()?),
        });
        column.add_fittings(ty, &mut design.fittings)?;
    }

    let key = (table.indexes.iter().find(|index| index.identity))
        .or_else(|| table.indexes.iter().find(|index| index.primary));
    let mut native = NativeTable {
        key: key.map(|index| NativeKey {
            name: index.name.clone(),
            columns: index.columns.clone(),
            definition: index.definition(),
            is_identity: index.identity,
        }),
        storage: table.storage.clone(),
        ..NativeTable::default()
    };
    for member in members {
        for index in &member.indexes {
            if key.is_none_or(|key| key.oid != index.oid) {
                design.fittings.push(index.fitting(member)?);
            }
        }
        for constraint in &member.constraints {
            design.fittings.push(constraint.fitting(member)?);
        }
        (native.partition_columns).extend_from_slice(&member.partition_columns);
        if let Some(name) = &member.name {
            design.parts.push(member.oid.to_string().into());
            native.partitions.push(Partition {
                name: name.clone(),
                parent: member.parent.clone(),
                bound: member.bound.clone().ok_or_else(altered_meanwhile)?,
                storage: member.storage.clone(),
            });
        }
    }
    native.partition_columns.sort_unstable();
    native.partition_columns.dedup();
    design.native = Some(native.to_text()?);
    Ok(design)
}

fn altered_meanwhile() -> Error {
    Error::look_again("a table was altered while its design was read")
}

impl Found {
    /// Partitions may use the same names as each other.
    fn slot(&self, kind: &str, name: &str) -> Name {
        match self.name {
            Some(_) => format!("{PARTITION_SLOT}{} {kind} {name}", self.oid).into(),
            None => format!("{kind} {name}").into(),
        }
    }
}

fn native(partition: Option<&Qualified>, definition: Definition) -> Result<Option<Name>> {
    let fitting = NativeFitting {
        partition: partition.cloned(),
        definition,
    };
    fitting.to_text().map(Some)
}

impl FoundColumn {
    fn add_fittings(&self, ty: &TypeInfo, fittings: &mut Vec<Fitting>) -> Result<()> {
        let mut add = |slot: &str, version: &Name, kind, native| {
            fittings.push(Fitting {
                slot: format!("{slot} {}", self.number).into(),
                version: version.clone(),
                name: "".into(),
                columns: vec![self.name.clone()],
                kind,
                native,
            });
        };
        if self.not_null {
            add("not null", &self.xmin, FittingKind::NotNull, None);
        }
        if let Some((oid, expression)) = &self.default {
            let kind = match ty.schema().ty {
                Type::Int(_) if preset::is_next_number(expression) => FittingKind::AutoIncrement,
                _ => FittingKind::Default(preset::of(expression, ty)),
            };
            let owned = |owned: &FoundSequence| (owned.name.clone(), owned.numbering.clone());
            let definition = Definition::Default {
                expression: expression.clone(),
                owns: Vec::from_iter(self.sequences.iter().map(owned)),
            };
            add("default", oid, kind, native(None, definition)?);
        }
        if let Some(sequence) = self.sequences.iter().find(|owned| owned.of_identity) {
            let definition = Definition::Identity {
                always: self.identity == Some('a'),
                sequence: sequence.name.clone(),
                numbering: sequence.numbering.clone(),
            };
            let native = native(None, definition)?;
            add(
                "identity",
                &sequence.oid,
                FittingKind::AutoIncrement,
                native,
            );
        }
        Ok(())
    }
}

impl FoundIndex {
    fn definition(&self) -> Definition {
        let Some(mut constraint) = self.constraint.clone() else {
            return Definition::Index {
                unique: self.unique,
                using: self.using.clone(),
            };
        };
        if let (Some(options), Some(end)) = (&self.options, constraint.rfind(')')) {
            constraint.insert_str(end + 1, &format!(" WITH ({options})"));
        }
        Definition::Constraint(constraint)
    }

    fn fitting(&self, member: &Found) -> Result<Fitting> {
        let kind = match self.constraint {
            Some(_) => "constraint",
            None => "index",
        };
        Ok(Fitting {
            slot: member.slot(kind, &self.name),
            version: self.oid.clone(),
            name: self.name.clone(),
            columns: self.columns.clone(),
            kind: FittingKind::Index {
                refuses: self.unique || self.exclusion,
                plain: self.plain && member.name.is_none(),
            },
            native: native(member.name.as_ref(), self.definition())?,
        })
    }
}

impl FoundConstraint {
    fn fitting(&self, member: &Found) -> Result<Fitting> {
        let (kind, definition) = match &self.refers {
            None => (
                FittingKind::Check,
                Definition::Constraint(self.definition.clone()),
            ),
            Some(refers) => (
                FittingKind::ForeignKey {
                    table: refers.table.clone(),
                    columns: refers.columns.clone(),
                    on_delete: reaction(refers.on_delete),
                    on_update: reaction(refers.on_update),
                },
                around_table(&self.definition, &refers.sql_name).ok_or_else(altered_meanwhile)?,
            ),
        };
        Ok(Fitting {
            slot: member.slot("constraint", &self.name),
            version: self.oid.clone(),
            name: self.name.clone(),
            columns: self.columns.clone(),
            kind,
            native: native(member.name.as_ref(), definition)?,
        })
    }
}

fn around_table(definition: &str, table: &str) -> Option<Definition> {
    let references = format!(" REFERENCES {table}");
    // A column's name may hold the same words, but only between quotes.
    let (start, _) = definition
        .match_indices(&references)
        .find(|(start, _)| definition[..*start].matches('"').count().is_multiple_of(2))?;
    Some(Definition::ForeignKey {
        before: definition[..start].to_owned(),
        after: definition[start + references.len()..].to_owned(),
    })
}

fn reaction(code: char) -> Reaction {
    match code {
        'r' => Reaction::Restrict,
        'c' => Reaction::Cascade,
        'n' => Reaction::SetNull,
        'd' => Reaction::SetDefault,
        _ => Reaction::NoAction,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_named_like_the_reference_does_not_split_a_foreign_key() {
        let definition = r#"FOREIGN KEY (" REFERENCES a.b") REFERENCES a.b(id) NOT VALID"#;
        let expected = Definition::ForeignKey {
            before: r#"FOREIGN KEY (" REFERENCES a.b")"#.to_owned(),
            after: "(id) NOT VALID".to_owned(),
        };
        assert_eq!(around_table(definition, "a.b"), Some(expected));
    }
}
