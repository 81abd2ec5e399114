//! Reads what tables, views and queries are made of, from SQLite's pragmas.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::design::{ColumnDesign, Design, Fitting, FittingKind, Literal, Preset};
use rowtide_model::{Arena, Error, Field, Finding, Name, Result, Schema, Table, TableName, Value};
use rusqlite::types::ValueRef;

use super::values::{Meaning, parse_mapping};
use super::{Sqlite, fault};
use crate::config::Kind;
use crate::database::{
    Described, Descriptions, Numbering, QUERY, Relation, Session, id_by_name, unless_outage,
};

struct Column {
    name: Name,
    declared: String,
    not_null: bool,
    default: Option<String>,
    /// Its place in the key, from 1.
    in_key: i64,
}

struct Index {
    name: String,
    is_unique: bool,
    is_primary: bool,
    is_partial: bool,
    /// `None` stands for an expression.
    columns: Vec<Option<Name>>,
}

impl Sqlite {
    fn name_of(&self, table: &str) -> TableName {
        TableName {
            db: self.name(),
            schema: None,
            table: table.into(),
        }
    }

    /// Without virtual tables, and the tables that those keep their data in.
    pub(super) fn list(&self) -> rusqlite::Result<Vec<Relation>> {
        let sql = r"SELECT name, type = 'view' FROM pragma_table_list
            WHERE schema = 'main' AND type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'";
        let relation = |row: &rusqlite::Row<'_>| {
            Ok(Relation {
                name: self.name_of(&row.get::<_, String>(0)?),
                kind: if row.get(1)? { Kind::View } else { Kind::Table },
            })
        };
        self.db.prepare(sql)?.query_map([], relation)?.collect()
    }

    pub(super) fn describe_all(
        &self,
        relations: &[Relation],
        designs: bool,
    ) -> Result<Descriptions<Vec<Meaning>>> {
        let (entries, mut found) = (self.entries().map_err(fault)?, Vec::new());
        for Relation { name, kind } in relations {
            let described = self.columns("main", &name.table).and_then(|columns| {
                let from = format!("main.{}", Self::quote(&name.table));
                let mut described = self.described(name.clone(), from, &columns);
                if *kind == Kind::Table && !columns.is_empty() {
                    self.furnish(&mut described, &columns, designs)?;
                    let entry = entries.get(&*name.table).unwrap_or(&0);
                    described.stamp = format!("{}/{entry}", self.file.1);
                }
                Ok(described)
            });
            let described = unless_outage(described.map_err(fault))?;
            if !described
                .as_ref()
                .is_ok_and(|it| it.table.columns.is_empty())
            {
                found.push((name.clone(), described));
            }
        }
        Ok(found)
    }

    /// The row of each table in `sqlite_schema`, which has no index by name.
    fn entries(&self) -> rusqlite::Result<HashMap<String, i64>> {
        let sql = "SELECT name, rowid FROM sqlite_schema WHERE type = 'table'";
        let entry = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get(1)?));
        self.db.prepare(sql)?.query_map([], entry)?.collect()
    }

    /// A temporary view is kept apart from the file.
    pub(super) fn describe_select(&self, from: String) -> Result<Described<Vec<Meaning>>> {
        let run = |sql: &str| self.db.execute(sql, []).map_err(fault);
        run("DROP VIEW IF EXISTS temp._rowtide_query")?;
        run(&format!(
            "CREATE TEMP VIEW _rowtide_query AS SELECT * FROM {from}"
        ))?;
        let columns = self.columns("temp", "_rowtide_query").map_err(fault)?;
        let is_namesake = |column: &Column| {
            let first = column.name.rsplit_once(':').map(|(first, _)| first);
            columns.iter().any(|it| Some(&*it.name) == first)
        };
        match columns.iter().any(is_namesake) {
            true => Err(Error::stop("two of its columns have the same name")),
            false => Ok(self.described(self.name_of(QUERY), from, &columns)),
        }
    }

    fn columns(&self, schema: &str, table: &str) -> rusqlite::Result<Vec<Column>> {
        let sql = "SELECT name, type, `notnull`, dflt_value, pk FROM pragma_table_xinfo(?1, ?2) ORDER BY cid";
        let column = |row: &rusqlite::Row<'_>| {
            Ok(Column {
                name: row.get::<_, String>(0)?.into(),
                declared: row.get(1)?,
                not_null: row.get(2)?,
                default: row.get(3)?,
                in_key: row.get(4)?,
            })
        };
        self.db
            .prepare_cached(sql)?
            .query_map([table, schema], column)?
            .collect()
    }

    fn indexes(&self, table: &str) -> rusqlite::Result<Vec<Index>> {
        let sql = "SELECT list.name, `unique`, origin = 'pk', partial, info.name
            FROM pragma_index_list(?1, 'main') AS list, pragma_index_info(list.name, 'main') AS info
            ORDER BY list.name, seqno";
        let (mut statement, mut indexes) = (self.db.prepare_cached(sql)?, Vec::<Index>::new());
        let mut rows = statement.query([table])?;
        while let Some(row) = rows.next()? {
            let (name, column): (String, Option<String>) = (row.get(0)?, row.get(4)?);
            match indexes.last_mut().filter(|index| index.name == name) {
                Some(index) => index.columns.push(column.map(Name::from)),
                None => indexes.push(Index {
                    name,
                    is_unique: row.get(1)?,
                    is_primary: row.get(2)?,
                    is_partial: row.get(3)?,
                    columns: vec![column.map(Name::from)],
                }),
            }
        }
        Ok(indexes)
    }

    /// `column.map.*` itself is for the columns that are declared with a date.
    fn meaning(&self, table: &TableName, column: &Column) -> Meaning {
        let (declared, mappings) = (Meaning::declared(&column.declared), &self.config.mappings);
        let names = [&*column.name]
            .into_iter()
            .chain(declared.is_dated().then_some("*"));
        let mapped = mappings
            .of_column(table, names)
            .and_then(|(_, word)| parse_mapping(word).ok()?);
        mapped.unwrap_or(declared)
    }

    fn described(
        &self,
        name: TableName,
        from: String,
        columns: &[Column],
    ) -> Described<Vec<Meaning>> {
        let meanings = Vec::from_iter(columns.iter().map(|it| self.meaning(&name, it)));
        let fields = columns.iter().zip(&meanings).map(|(column, meaning)| {
            let schema = Schema {
                optional: !column.not_null,
                native: Some(column.declared.as_str().into()),
                ..Schema::required(meaning.ty())
            };
            Field::new(column.name.clone(), schema)
        });
        let mut key = Vec::from_iter((0..columns.len()).filter(|&place| columns[place].in_key > 0));
        key.sort_by_key(|&place| columns[place].in_key);
        Described {
            table: Table::new("sqlite", name, fields.collect(), key),
            from,
            id: String::new(),
            stamp: String::new(),
            parts: Default::default(),
            column_ids: columns.iter().map(|it| id_by_name(&it.name)).collect(),
            numberings: Vec::new(),
            indexed: None,
            reading: meanings,
        }
    }

    /// Adds what only a table has.
    fn furnish(
        &self,
        described: &mut Described<Vec<Meaning>>,
        columns: &[Column],
        designs: bool,
    ) -> rusqlite::Result<()> {
        let indexes = self.indexes(&described.table.name.table)?;
        let mut indexed = Vec::from_iter(indexes.iter().filter_map(|it| it.columns[0].clone()));
        // A key that needs no index is the rowid.
        if let [place] = described.table.key[..]
            && !indexes.iter().any(|index| index.is_primary)
        {
            described.table.columns[place].schema.optional = false;
            indexed.push(columns[place].name.clone());
            described.numberings.push(self.numbering(described, place)?);
        }
        described.indexed = Some(indexed);
        described.table.design = designs.then(|| Arc::new(design(described, columns, &indexes)));
        Ok(())
    }

    fn numbering(
        &self,
        described: &Described<Vec<Meaning>>,
        column: usize,
    ) -> rusqlite::Result<Numbering> {
        let Described { table, from, .. } = described;
        let (name, key) = (&table.name, &*table.columns[column].name);
        let (.., counts) = self.db.column_metadata(Some("main"), &*name.table, key)?;
        let literal = Self::spell(&crate::database::Cell::Text(name.table.to_string()));
        let counted =
            format!("ifnull((SELECT seq FROM sqlite_sequence WHERE name = {literal}), 0)");
        Ok(Numbering {
            column,
            last: match counts {
                true => format!("max({counted}, ifnull((SELECT max({}) FROM {from}), 0))", Self::quote(key)),
                false => "NULL".to_owned(),
            },
            stamp: String::new(),
            flaw: (!counts).then(|| {
                Finding::blocker(
                    format!("{key} of {name} has no AUTOINCREMENT, so after the latest row is deleted, the next gets its number and would be missed"),
                    "make the table anew with AUTOINCREMENT, or choose another mode",
                )
            }),
        })
    }
}

fn design(described: &Described<Vec<Meaning>>, columns: &[Column], indexes: &[Index]) -> Design {
    let table = &described.table.name.table;
    let mut design = Design {
        id: table.clone(),
        ..Design::default()
    };
    let fitting = |slot: String, name: &str, columns, kind| Fitting {
        slot: slot.into(),
        version: Name::default(),
        name: name.into(),
        columns,
        kind,
        native: None,
    };
    for (place, column) in columns.iter().enumerate() {
        let id = described.column_ids[place];
        design.columns.push(ColumnDesign {
            name: column.name.clone(),
            id,
            ..ColumnDesign::default()
        });
        let preset = column
            .default
            .as_deref()
            .and_then(|sql| preset(sql, described.reading[place]));
        let is_numbered = described.numberings.iter().any(|it| it.column == place);
        for (slot, kind) in [
            ("not null", column.not_null.then_some(FittingKind::NotNull)),
            (
                "default",
                preset
                    .map(|it| FittingKind::Default(Some(it)))
                    .filter(|_| !is_numbered),
            ),
            (
                "numbering",
                (is_numbered && described.reading[place] == Meaning::Integer)
                    .then_some(FittingKind::AutoIncrement),
            ),
        ] {
            let of_column =
                |kind| fitting(format!("{slot} {id}"), "", vec![column.name.clone()], kind);
            design.fittings.extend(kind.map(of_column));
        }
    }
    for index in indexes.iter().filter(|it| !it.is_primary && !it.is_partial) {
        let Some(columns) = index.columns.iter().cloned().collect::<Option<Vec<_>>>() else {
            continue;
        };
        let name = match index.name.starts_with("sqlite_") {
            true => format!("{table}_{}_key", columns.join("_")),
            false => index.name.clone(),
        };
        let kind = FittingKind::Index {
            refuses: index.is_unique,
            plain: true,
        };
        design
            .fittings
            .push(fitting(format!("index {name}"), &name, columns, kind));
    }
    design
}

/// A constant, or the present.
fn preset(sql: &str, meaning: Meaning) -> Option<Preset> {
    let text = sql.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
    let text = text
        .filter(|it| !it.replace("''", "").contains('\''))
        .map(|it| it.replace("''", "'"));
    let stored = match (&*sql.to_ascii_uppercase().replace(' ', ""), &text) {
        (_, Some(text)) => ValueRef::Text(text.as_bytes()),
        (
            "CURRENT_TIMESTAMP" | "CURRENT_DATE" | "DATETIME('NOW')" | "DATETIME('NOW','SUBSEC')",
            _,
        ) => {
            return meaning.is_dated().then_some(Preset::Now);
        }
        ("TRUE", _) => ValueRef::Integer(1),
        ("FALSE", _) => ValueRef::Integer(0),
        _ => (sql.parse().map(ValueRef::Integer).ok())
            .or_else(|| sql.parse().map(ValueRef::Real).ok())?,
    };
    let arena = Arena::new();
    let value = meaning
        .value(stored, &arena)
        .filter(|it| !matches!(it, Value::Verbatim(_)) && meaning != Meaning::Any);
    Literal::of(&value?).map(Preset::Literal)
}
