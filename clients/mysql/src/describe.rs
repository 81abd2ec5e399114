//! The definitions of a database's tables as they are now, read with no grant but SELECT.
//!
//! The queries share no snapshot, so a table that DDL changes meanwhile may come out mixed. The
//! caller learns of that DDL from the binlog.

mod labels;
mod references;
mod types;

use std::collections::BTreeMap;

use rowtide_model::{Error, Name, Result};

use crate::definition::{
    Column, DataType, Definition, Versioning, charset_named, is_transactional,
};
use crate::{Connection, quote_ident, quote_literal};

#[derive(Debug)]
pub struct Described {
    /// The database's default.
    pub charset: Name,
    /// Under `lower_case_table_names` the names are in lower case, as they are in the binlog.
    pub tables: BTreeMap<Name, Result<Definition>>,
}

/// Base tables only. Each table's columns have the ids from 1 up.
pub async fn describe(
    connection: &mut Connection,
    database: &str,
    only: Option<&[Name]>,
) -> Result<Described> {
    let server = connection.server();
    if !server.is_mariadb && server.version >= (8, 0, 30) {
        let sql = "SET show_gipk_in_create_table_and_information_schema = ON";
        connection.execute(sql).await?;
    }
    let sql = format!(
        "SELECT default_character_set_name, @@lower_case_table_names
        FROM information_schema.schemata WHERE schema_name = {}",
        quote_literal(database)
    );
    let Some([charset, folding]) = connection.texts(&sql).await?.pop() else {
        let problem = format!("there is no database {}", quote_ident(database));
        return Err(Error::stop(problem).help("create it, and grant the user SELECT on it"));
    };
    let mut reading = Reading {
        connection,
        database,
        only,
        folds_names: folding != "0",
        tables: BTreeMap::new(),
    };
    if only.is_none_or(|names| !names.is_empty()) {
        reading.read_tables().await?;
        reading.read_columns().await?;
        reading.read_keys().await?;
        reading.read_references().await?;
        reading.read_hidden_labels().await?;
    }
    Ok(Described {
        charset: charset_named(&charset),
        tables: reading.tables,
    })
}

struct Reading<'a> {
    connection: &'a mut Connection,
    database: &'a str,
    only: Option<&'a [Name]>,
    folds_names: bool,
    tables: BTreeMap<Name, Result<Definition>>,
}

impl Reading<'_> {
    fn folded(&self, name: &str) -> Name {
        match self.folds_names {
            true => name.to_lowercase().into(),
            false => name.into(),
        }
    }

    fn definition(&mut self, table: &str) -> Option<&mut Definition> {
        let table = self.folded(table);
        self.tables.get_mut(&table)?.as_mut().ok()
    }

    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", quote_ident(self.database), quote_ident(table))
    }

    fn refuse(&mut self, table: &str, error: Error) {
        let error = error.during(format_args!("cannot read {}", self.qualified(table)));
        self.tables.insert(self.folded(table), Err(error));
    }

    /// A condition for the tables in question, in a view that has their database in `column`.
    fn scope(&self, column: &str) -> String {
        let database = format!("{column} = {}", quote_literal(self.database));
        let Some(only) = self.only else {
            return database;
        };
        let names = Vec::from_iter(only.iter().map(|name| quote_literal(name)));
        format!("{database} AND table_name IN ({})", names.join(", "))
    }

    async fn read_tables(&mut self) -> Result<()> {
        let sql = format!(
            "SELECT table_name, table_type, engine, table_collation FROM information_schema.tables
            WHERE {} AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
            self.scope("table_schema")
        );
        // MariaDB's views compare names without regard to case.
        let wanted = self.only.map(|names| {
            std::collections::BTreeSet::from_iter(names.iter().map(|name| self.folded(name)))
        });
        for [table, kind, engine, collation] in self.connection.texts(&sql).await? {
            let table = self.folded(&table);
            if wanted.as_ref().is_some_and(|it| !it.contains(&table)) {
                continue;
            }
            if collation.is_empty() {
                let error = Error::stop("the server cannot open it");
                self.refuse(&table, error.help("repair or drop the table"));
                continue;
            }
            let definition = Definition {
                charset: charset_named(&collation),
                transactional: is_transactional(&engine),
                versioning: (kind == "SYSTEM VERSIONED").then_some(Versioning::Implicit),
                ..Definition::default()
            };
            self.tables.insert(table, Ok(definition));
        }
        Ok(())
    }

    async fn read_columns(&mut self) -> Result<()> {
        // Sorting here spares the server a temporary table of long texts.
        let sql = format!(
            "SELECT ordinal_position, table_name, column_name, column_type, character_set_name,
                is_nullable, extra, LEFT(generation_expression, 10)
            FROM information_schema.columns WHERE {}",
            self.scope("table_schema")
        );
        let mut rows = self.connection.texts(&sql).await?;
        rows.sort_by_cached_key(|row| row[0].parse::<u32>().ok());
        for [_, table, name, shown, charset, nullable, extra, formula] in rows {
            let Some(definition) = self.definition(&table) else {
                continue;
            };
            let Some(ty) = types::parse(&shown) else {
                let name = quote_ident(&name);
                let problem = format!("its column {name} has the unsupported type {shown}");
                let remedy = "change the column's type, or leave the table out";
                self.refuse(&table, Error::stop(problem).help(remedy));
                continue;
            };
            let name = Name::from(name);
            if extra.contains("auto_increment") {
                definition.auto_increment = Some(name.clone());
            }
            if let Some(versioning) = &mut definition.versioning {
                note_period_column(versioning, &name, &formula);
            }
            let charset = match ty {
                DataType::Enum(_) | DataType::Set(_) if charset.is_empty() => Some("binary".into()),
                DataType::Enum(_)
                | DataType::Set(_)
                | DataType::Char(_)
                | DataType::Varchar(_)
                | DataType::Text(_) => Some(charset_named(&charset)),
                _ => None,
            };
            definition.columns.push(Column {
                name,
                id: definition.columns.len() as u32 + 1,
                ty,
                charset,
                nullable: nullable == "YES",
                generated: !formula.is_empty(),
                former_names: Vec::new(),
                older_rows: None,
            });
        }
        // Those were dropped since the first query.
        (self.tables).retain(|_, table| !table.as_ref().is_ok_and(|it| it.columns.is_empty()));
        Ok(())
    }

    async fn read_keys(&mut self) -> Result<()> {
        // `column_key` would also mark a unique index that stands in for a missing key.
        let sql = format!(
            "SELECT table_name, column_name FROM information_schema.statistics
            WHERE {} AND index_name = 'PRIMARY' ORDER BY seq_in_index",
            self.scope("table_schema")
        );
        for [table, column] in self.connection.texts(&sql).await? {
            let Some(definition) = self.definition(&table) else {
                continue;
            };
            let ends_rows = matches!(&definition.versioning,
                Some(Versioning::Explicit { end, .. }) if **end == *column);
            if let Some(place) = definition.position(&column).filter(|_| !ends_rows) {
                definition.key.push(definition.columns[place].name.clone());
            }
        }
        Ok(())
    }
}

fn note_period_column(versioning: &mut Versioning, column: &Name, formula: &str) {
    let (start, end) = match (formula, &*versioning) {
        ("ROW START" | "ROW END", Versioning::Implicit) => (column, column),
        ("ROW START", Versioning::Explicit { end, .. }) => (column, end),
        ("ROW END", Versioning::Explicit { start, .. }) => (start, column),
        _ => return,
    };
    *versioning = Versioning::Explicit {
        start: start.clone(),
        end: end.clone(),
    };
}
