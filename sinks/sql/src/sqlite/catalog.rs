//! Reads what a table is from SQLite's own pragmas.

use std::ffi::CString;

use rowtide_model::{Error, Finding, Name};
use rusqlite::{Connection, OptionalExtension};

use super::SQL;
use super::definition::{Definition, Kind};
use super::error::Outcome;
use super::types::{self, Storage};
use crate::dialect::{Column, ColumnType, Existing};

/// Index names are unique in the whole file. One that is taken gets this and a number behind it.
pub const NAMESAKE: char = '~';

pub struct Index {
    pub name: String,
    /// Without the expressions.
    pub columns: Vec<Name>,
    /// Whether it is unique, and finds any row by `=` on its columns.
    is_key: bool,
    /// Whether it has a CREATE INDEX of its own.
    pub stands_alone: bool,
    is_primary: bool,
}

impl Index {
    /// Without the number of a namesake.
    pub fn wished_name(&self) -> &str {
        match self.name.rsplit_once(NAMESAKE) {
            Some((name, number)) if number.parse::<u32>().is_ok() => name,
            _ => &self.name,
        }
    }
}

pub struct Table {
    /// In the letter case that the file has.
    pub name: String,
    pub definition: Definition,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub key: Vec<Name>,
    /// A name for the rowid, if the table has one that is not also its key.
    pub hidden_rowid: Option<&'static str>,
}

/// `Err` has the kind of the thing of that name that is not a plain table.
fn find(db: &Connection, name: &str) -> Outcome<Option<Result<Table, &'static str>>> {
    let sql = "SELECT name, type, sql FROM sqlite_schema WHERE type <> 'trigger' AND name = ? COLLATE NOCASE";
    let found = db
        .prepare_cached(sql)?
        .query_row([name], |row| row.try_into());
    let Some((name, kind, sql)): Option<(String, String, String)> = found.optional()? else {
        return Ok(None);
    };
    Ok(Some(match (&*kind, Definition::parse(&sql)) {
        ("view", _) => Err("a view"),
        ("index", _) => Err("an index"),
        (_, Some(definition)) if !sql.starts_with("CREATE VIRTUAL") => {
            Ok(Table::read(db, name, definition)?)
        }
        _ => Err("a virtual table"),
    }))
}

pub fn describe(db: &Connection, name: &str) -> Outcome<Option<Existing>> {
    Ok(find(db, name)?.map(|found| match found {
        Ok(table) => table.into_existing(),
        Err(kind) => Existing {
            obstacles: vec![Finding::blocker(
                format!("{name} is {kind} in the target"),
                "rename it, or send the rows to another table",
            )],
            ..Existing::default()
        },
    }))
}

impl Table {
    pub fn named(db: &Connection, name: &str) -> Outcome<Self> {
        let table = find(db, name)?.and_then(Result::ok);
        Ok(table.ok_or_else(|| Error::stop(format!("there is no table {name}")))?)
    }

    fn read(db: &Connection, name: String, definition: Definition) -> Outcome<Self> {
        let sql = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk";
        let key: Vec<Name> = (db
            .prepare_cached(sql)?
            .query_map([&name], |row| row.get(0))?)
        .collect::<Result<_, _>>()?;
        let indexes = indexes(db, &name)?;
        let key_is_rowid = !key.is_empty() && !indexes.iter().any(|index| index.is_primary);
        let is_free = |rowid: &&str| {
            let mut columns = definition.columns.iter();
            !columns.any(|column| column.name.eq_ignore_ascii_case(rowid))
        };
        let hidden_rowid = (["_rowid_", "rowid", "oid"].into_iter().find(is_free))
            .filter(|_| !key_is_rowid && !definition.lacks_rowid);
        let row_identity = hidden_rowid.map_or_else(|| SQL.list(&key), str::to_owned);

        let sql = r#"SELECT name, upper(type), "notnull", dflt_value NOTNULL, hidden > 1 FROM pragma_table_xinfo(?)"#;
        let mut columns = Vec::new();
        for row in (db.prepare_cached(sql)?).query_map([&name], |row| row.try_into())? {
            let (column, declared, not_null, has_default, generated): (
                Name,
                String,
                bool,
                bool,
                _,
            ) = row?;
            let storage = Storage::of(&declared, definition.is_strict);
            let collation = collation(db, &name, &column)?;
            let is_rowid = key_is_rowid && key[0] == column;
            let loose = collation != "BINARY";
            columns.push(Column {
                name: column,
                ty: ColumnType {
                    holds: types::holds(&declared, storage),
                    sql: match loose {
                        true => format!("{declared} COLLATE {}", SQL.quote(&collation)),
                        false => declared,
                    },
                },
                wire: storage.wire(&row_identity),
                nullable: !not_null && !is_rowid,
                generated,
                demands_value: not_null && !(has_default || generated || is_rowid),
                fixed: false,
                loose,
                sequence: None,
            });
        }
        Ok(Self {
            name,
            definition,
            columns,
            indexes,
            key,
            hidden_rowid,
        })
    }

    fn into_existing(self) -> Existing {
        let keys = self.indexes.iter().filter(|index| index.is_key);
        let mut unique_keys = Vec::from_iter(keys.map(|index| index.columns.clone()));
        if !self.key.is_empty() && !self.indexes.iter().any(|index| index.is_primary) {
            unique_keys.insert(0, self.key.clone());
        }
        let constraints = (self.definition.clauses()).filter_map(|clause| clause.name.as_deref());
        let indexes = self.indexes.iter().filter(|index| index.stands_alone);
        let names = constraints.chain(indexes.map(Index::wished_name));
        let mut obstacles = Vec::new();
        if self.key.is_empty() && self.hidden_rowid.is_none() {
            obstacles.push(Finding::blocker(
                format!("the columns of {} hide each name of its rowid", self.name),
                "give it a primary key, or rename its column rowid, oid or _rowid_",
            ));
        }
        Existing {
            names: names.map(Name::from).collect(),
            columns: self.columns,
            unique_keys,
            obstacles,
            ..Existing::default()
        }
    }
}

fn collation(db: &Connection, table: &str, column: &str) -> Outcome<String> {
    let collation: Option<CString> = db.column_metadata(None, table, column)?.1;
    Ok(collation.map_or("BINARY".to_owned(), |name| {
        name.to_string_lossy().to_ascii_uppercase()
    }))
}

pub fn indexes(db: &Connection, table: &str) -> Outcome<Vec<Index>> {
    let sql = r#"SELECT name, "unique" AND NOT partial, origin FROM pragma_index_list(?)"#;
    let mut indexes = Vec::new();
    for row in (db.prepare_cached(sql)?).query_map([table], |row| row.try_into())? {
        let (name, mut is_key, origin): (String, bool, String) = row?;
        let sql = "SELECT name, upper(coll) FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno";
        let mut columns = Vec::new();
        for part in (db.prepare_cached(sql)?).query_map([&name], |row| row.try_into())? {
            let (column, compares_by): (Option<Name>, String) = part?;
            is_key &= match &column {
                Some(column) => compares_by == collation(db, table, column)?,
                None => false,
            };
            columns.extend(column);
        }
        indexes.push(Index {
            name,
            columns,
            is_key,
            stands_alone: origin == "c",
            is_primary: origin == "pk",
        });
    }
    Ok(indexes)
}

/// What SQLite makes of a type that the user has written.
pub fn chosen_type(sql: &str) -> Outcome<ColumnType> {
    let db = Connection::open_in_memory()?;
    db.execute(&format!("CREATE TABLE t (c {sql})"), [])?;
    let Table {
        columns,
        definition,
        ..
    } = Table::named(&db, "t")?;
    let mut clauses = definition.clauses();
    let is_just_a_type = clauses.all(|clause| clause.kind == Kind::Collation);
    match <[Column; 1]>::try_from(columns) {
        Ok([column]) if is_just_a_type => Ok(column.ty),
        _ => Err(Error::usage("it is more than a type and a collation").into()),
    }
}
