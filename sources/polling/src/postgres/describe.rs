//! Reads what tables, views and queries are made of.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_client_postgres::design::{read_designs, read_surroundings};
use rowtide_client_postgres::{Connection, Reply, TypeInfo, describe_types, quote_ident, topic_of};
use rowtide_model::design::Design;
use rowtide_model::{Error, Field, Finding, Name, Result, Schema, Table, TableName};
use serde::Deserialize;

use super::Reading;
use crate::config::Kind;
use crate::database::{Described, Descriptions, Numbering, QUERY, Relation, id_by_name, senseless};

/// A user's query names its tables as it would anywhere else.
const USUAL_PATH: &str = "SET LOCAL search_path TO DEFAULT; ";

#[derive(Deserialize)]
struct Found {
    oid: u32,
    kind: char,
    name: TableName,
    readable: bool,
    row_security: bool,
    columns: Vec<Column>,
    key: Vec<u32>,
}

#[derive(Deserialize)]
struct Column {
    number: u32,
    name: Name,
    type_oid: u32,
    typmod: i32,
    not_null: bool,
    indexed: bool,
    sequence: Option<Sequence>,
}

#[derive(Deserialize)]
struct Sequence {
    oid: u32,
    name: String,
    /// RESTART gives it another.
    file: u32,
    cache: i64,
    increment: i64,
    readable: bool,
}

/// A partitioned table stands for its partitions.
pub async fn relations(connection: &mut Connection) -> Result<Vec<Relation>> {
    #[derive(Deserialize)]
    struct Listed {
        #[serde(flatten)]
        name: TableName,
        kind: char,
    }
    let sql = "
        SELECT current_database() AS db, n.nspname AS schema, c.relname AS table, c.relkind AS kind
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND c.relpersistence <> 't'
          AND c.oid >= 16384 AND n.nspname <> 'information_schema'
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')";
    let relation = |Listed { name, kind }| Relation {
        name,
        kind: match kind {
            'v' => Kind::View,
            'm' => Kind::MaterializedView,
            'f' => Kind::ForeignTable,
            _ => Kind::Table,
        },
    };
    let listed = connection.query(sql, &[]).await?;
    Ok(listed.into_iter().map(relation).collect())
}

pub async fn tables(
    connection: &mut Connection,
    relations: &[Relation],
    designs: bool,
) -> Result<Descriptions<Reading>> {
    let asked = relations.iter().map(|it| (&it.name.schema, &it.name.table));
    let asked = serde_json::json!(Vec::from_iter(asked)).to_string();
    let found: Vec<Found> = connection
        .query(include_str!("describe.sql"), &[&asked])
        .await?;
    let columns = found.iter().flat_map(|table| &table.columns);
    let mut wanted = Vec::from_iter(columns.map(|column| (column.type_oid, column.typmod)));
    wanted.sort_unstable();
    wanted.dedup();
    let types = describe_types(connection, &wanted).await?;
    let types = HashMap::<_, _>::from_iter(wanted.into_iter().zip(types));

    let designed = found.iter().filter(|it| designs && it.is_table());
    let mut oids = Vec::from_iter(designed.map(|table| table.oid));
    oids.sort_unstable();
    let mut designs = read_designs(connection, &oids).await?;
    if !designs.is_empty() {
        let surroundings = read_surroundings(connection, Some(&oids)).await?;
        (designs.values_mut()).for_each(|design| design.surroundings = Some(surroundings.clone()));
    }
    let mut described = Vec::new();
    for table in found {
        let design = designs.remove(&table.oid);
        let fits = |design: &Design| {
            let columns = design.columns.iter().map(|it| (it.id, &it.name));
            columns.eq(table.columns.iter().map(|it| (it.number, &it.name)))
        };
        if oids.binary_search(&table.oid).is_ok() && !design.as_ref().is_some_and(fits) {
            return Err(Error::look_again(format!("{} was altered", table.name)));
        }
        described.push((table.name.clone(), table.describe(&types, design)));
    }
    Ok(described)
}

impl Found {
    fn is_table(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    fn describe(
        self,
        types: &HashMap<(u32, i32), TypeInfo>,
        design: Option<Design>,
    ) -> Result<Described<Reading>> {
        let schema = quote_ident(self.name.schema.as_deref().unwrap_or_default());
        let qualified = format!("{schema}.{}", quote_ident(&self.name.table));
        if !self.readable {
            return Err(Error::stop("this role may not read it").help(format!(
                "grant it USAGE ON SCHEMA {schema} and SELECT ON {qualified}, or leave the table out with --tables"
            )));
        } else if self.row_security {
            return Err(
                Error::stop("row-level security would hide rows from this role")
                    .help("give the role BYPASSRLS, or leave the table out with --tables"),
            );
        }
        let ty = |column: &Column| &types[&(column.type_oid, column.typmod)];
        let fields = self.columns.iter().map(|column| {
            let optional = !column.not_null;
            Field::new(
                column.name.clone(),
                Schema {
                    optional,
                    ..ty(column).schema()
                },
            )
        });
        let place = |number: &u32| self.columns.iter().position(|it| it.number == *number);
        let key = self.key.iter().filter_map(place).collect();
        let numbering =
            |(place, column): (usize, &Column)| Some(column.sequence.as_ref()?.numbering(place));
        let indexed = self
            .columns
            .iter()
            .filter(|it| it.indexed)
            .map(|it| it.name.clone());
        let (is_table, only) = (self.is_table(), if self.kind == 'r' { "ONLY " } else { "" });
        // A migration often drops a view and makes it again.
        let id_of = |column: &Column| {
            if is_table {
                column.number
            } else {
                id_by_name(&column.name)
            }
        };
        Ok(Described {
            from: format!("{only}{qualified}"),
            id: if is_table {
                self.oid.to_string()
            } else {
                String::new()
            },
            stamp: String::new(),
            parts: Default::default(),
            column_ids: self.columns.iter().map(id_of).collect(),
            numberings: self
                .columns
                .iter()
                .enumerate()
                .filter_map(numbering)
                .collect(),
            indexed: (is_table || self.kind == 'm').then(|| indexed.collect()),
            reading: Reading {
                decoders: self.columns.iter().map(|it| ty(it).decoder()).collect(),
                prelude: if is_table { "" } else { USUAL_PATH },
                oid: is_table.then_some(self.oid),
            },
            table: Table {
                design: design.map(Arc::new),
                ..table(self.name.clone(), fields.collect(), key)
            },
        })
    }
}

fn table(name: TableName, columns: Vec<Field>, key: Vec<usize>) -> Table {
    Table {
        topic: topic_of(&name),
        ..Table::new("postgresql", name, columns, key)
    }
}

impl Sequence {
    fn numbering(&self, column: usize) -> Numbering {
        let Self { oid, name, .. } = self;
        let flaw = match self {
            Self { increment: ..0, .. } => Some(Finding::blocker(
                format!("sequence {name} counts downwards"),
                "choose another mode",
            )),
            Self { cache: 2.., .. } => Some(Finding::blocker(
                format!(
                    "each session caches numbers of sequence {name}, and may use a low one late"
                ),
                format!("run ALTER SEQUENCE {name} CACHE 1"),
            )),
            Self {
                readable: false, ..
            } => Some(Finding::advice(
                format!(
                    "this role may not read sequence {name}, so its table is copied again whenever the latest row is deleted"
                ),
                format!("grant it SELECT ON SEQUENCE {name}"),
            )),
            _ => None,
        };
        Numbering {
            column,
            last: format!(
                "CASE WHEN has_sequence_privilege({oid}::oid, 'SELECT, USAGE') THEN pg_sequence_last_value({oid}::oid) END"
            ),
            stamp: format!("{oid}/{}", self.file),
            flaw,
        }
    }
}

pub async fn query(connection: &mut Connection, from: String) -> Result<Described<Reading>> {
    // A row of NULLs with the query's columns tells their names.
    let sql = format!(
        "{USUAL_PATH}SELECT current_database(), json_object_keys(to_json(blank.*)) FROM (
             SELECT no_rows.* FROM (SELECT) AS one LEFT JOIN (SELECT * FROM {from} LIMIT 0) AS no_rows ON true) AS blank"
    );
    let named = connection.rows(&sql).await?;
    let text =
        |row: &Vec<Option<String>>, place: usize| Some(Name::from(row.get(place)?.as_deref()?));
    let db = named
        .first()
        .and_then(|row| text(row, 0))
        .ok_or_else(senseless)?;
    let names = Vec::from_iter(named.iter().filter_map(|row| text(row, 1)));

    let list = Vec::from_iter(names.iter().map(|name| quote_ident(name))).join(", ");
    (connection.start(&format!("{USUAL_PATH}SELECT {list} FROM {from} LIMIT 0"))).await?;
    let mut types = Vec::new();
    loop {
        match connection.next_reply()? {
            Some(Reply::Columns(sent)) => {
                types = Vec::from_iter(sent.iter().map(|it| (it.type_oid, it.typmod)))
            }
            Some(Reply::Ready) => break,
            Some(_) => {}
            None => connection.fill().await?,
        }
    }
    let types = describe_types(connection, &types).await?;
    let fields = names
        .iter()
        .zip(&types)
        .map(|(name, ty)| Field::new(name.clone(), ty.schema()));
    let name = TableName {
        db,
        schema: Some("public".into()),
        table: QUERY.into(),
    };
    Ok(Described {
        table: table(name, fields.collect(), Vec::new()),
        from,
        id: String::new(),
        stamp: String::new(),
        parts: Default::default(),
        column_ids: names.iter().map(|name| id_by_name(name)).collect(),
        numberings: Vec::new(),
        indexed: None,
        reading: Reading {
            decoders: types.iter().map(TypeInfo::decoder).collect(),
            prelude: USUAL_PATH,
            oid: None,
        },
    })
}
