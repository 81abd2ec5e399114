//! Gives a table a new definition, by the two procedures of
//! <https://sqlite.org/lang_altertable.html#otheralter>. Both run in the caller's transaction, so
//! a reader or a crash sees the old table or the new one.

use rowtide_model::{Arena, Error};
use rusqlite::{Connection, OptionalExtension};

use super::catalog::Table;
use super::definition::{Definition, Kind};
use super::error::Outcome;
use super::types::Storage;
use super::{SQL, cell};
use crate::dialect::{Column, Misfit};

pub const SPARE_NAME: &str = "_rowtide_reshaped";

/// For foreign keys and NOT NULL, which do not change how a row is stored or read. A default does:
/// rows from before an added column show its present default.
pub fn rewrite_text(db: &Connection, table: &Table, new: &Definition) -> Outcome<()> {
    let demanded = table.columns.iter().zip(&new.columns);
    let demanded = demanded.filter(|(old, new)| old.nullable && new.has(Kind::NotNull));
    let nulls = Vec::from_iter(demanded.map(|(old, _)| {
        let (quoted, literal) = (SQL.quote(&old.name), SQL.literal(&old.name));
        format!("WHEN {quoted} IS NULL THEN {literal}")
    }));
    if !nulls.is_empty() {
        let (nulls, name) = (nulls.join(" "), SQL.quote(&table.name));
        let sql = format!("SELECT c FROM (SELECT CASE {nulls} END c FROM {name}) WHERE c NOTNULL");
        let found: Option<String> = db.query_row(&sql, [], |row| row.get(0)).optional()?;
        if let Some(column) = found {
            let problem = format!("NOT NULL constraint failed: {}.{column}", table.name);
            return Err(Error::stop(problem).into());
        }
    }
    let version: i32 = db.query_row("PRAGMA schema_version", [], |row| row.get(0))?;
    db.execute_batch("PRAGMA writable_schema = ON")?;
    let sql = "UPDATE sqlite_schema SET sql = ? WHERE type = 'table' AND name = ?";
    let written = (db.execute(sql, [&new.sql(&table.name), &table.name]))
        .and_then(|_| db.pragma_update(None, "schema_version", version.wrapping_add(1)));
    db.execute_batch("PRAGMA writable_schema = RESET")?;
    written?;
    // This parses the new text, so that one that SQLite cannot read is never committed.
    db.prepare(&format!("SELECT 1 FROM {}", SQL.quote(&table.name)))?;
    Ok(())
}

/// For any change. `new` has the table's columns, in their order.
pub fn rebuild(db: &Connection, old: &Table, new: &Definition) -> Outcome<()> {
    let sql = "SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND type <> 'table' AND sql NOTNULL ORDER BY rowid";
    let attached: Vec<String> =
        (db.prepare(sql)?.query_map([&old.name], |row| row.get(0))?).collect::<Result<_, _>>()?;
    let counter: Option<i64> = match db.table_exists(None, "sqlite_sequence")? {
        true => {
            let sql = "SELECT seq FROM sqlite_sequence WHERE name = ?";
            db.query_row(sql, [&old.name], |row| row.get(0))
                .optional()?
        }
        false => None,
    };

    let name = SQL.quote(&old.name);
    if db.prepare(&format!("SELECT 1 FROM {name}"))?.exists([])? {
        db.execute(&new.sql(SPARE_NAME), [])?;
        copy(db, old, &Table::named(db, SPARE_NAME)?)?;
        db.execute(&format!("DROP TABLE {name}"), [])?;
        // Otherwise the rename fails over each view of the table that has just gone.
        db.execute_batch("PRAGMA legacy_alter_table = ON")?;
        let renamed = db.execute(&format!("ALTER TABLE {SPARE_NAME} RENAME TO {name}"), []);
        db.execute_batch("PRAGMA legacy_alter_table = OFF")?;
        renamed?;
    } else {
        // A rename parses the whole schema, which adds up over many new tables.
        db.execute(&format!("DROP TABLE {name}"), [])?;
        db.execute(&new.sql(&old.name), [])?;
    }

    for sql in attached {
        db.execute(&sql, [])?;
    }
    if let Some(counter) = counter {
        db.execute("DELETE FROM sqlite_sequence WHERE name = ?", [&old.name])?;
        let sql = "INSERT INTO sqlite_sequence VALUES (?, ?)";
        db.execute(sql, (&old.name, counter))?;
    }
    Ok(())
}

/// The values of a retyped column take the way of new ones, so they are converted exactly or refused.
fn copy(db: &Connection, old: &Table, new: &Table) -> Outcome<()> {
    let pairs = old.columns.iter().zip(&new.columns);
    let pairs: Vec<(&Column, &Column)> = pairs.filter(|(_, to)| !to.generated).collect();
    let mut names = Vec::from_iter(pairs.iter().map(|(_, to)| SQL.quote(&to.name)));
    // A full-text index refers to rows by their rowid.
    names.extend(old.hidden_rowid.and(new.hidden_rowid).map(str::to_owned));
    let (list, marks) = (names.join(", "), vec!["?"; names.len()].join(", "));
    let mut select = db.prepare(&format!("SELECT {list} FROM {}", SQL.quote(&old.name)))?;
    let mut insert = db.prepare(&format!(
        "INSERT OR ABORT INTO {SPARE_NAME} ({list}) VALUES ({marks})"
    ))?;

    let plans = Vec::from_iter(pairs.iter().map(|(from, to)| (from, to, from.ty != to.ty)));
    let (mut arena, mut buffer) = (Arena::new(), Vec::new());
    let mut rows = select.raw_query();
    while let Some(row) = rows.next()? {
        for index in 0..names.len() {
            let mut value = row.get_ref(index)?;
            if let Some(&(from, to, is_retyped)) = plans.get(index) {
                if is_retyped {
                    let (holds, storage) = (&to.ty.holds, Storage::of_column(to));
                    value = cell::meaning(value, &from.ty.holds)
                        .and_then(|value| cell::stored(value, holds, storage, &arena, &mut buffer))
                        .map_err(|Misfit(why)| {
                            let (name, ty) = (&to.name, &to.ty.sql);
                            Error::stop(format!("{name} cannot become {ty}: it has a value {why}"))
                        })?;
                }
                super::session::refuse_null(value, &old.name, to)?;
            }
            insert.raw_bind_parameter(index + 1, value)?;
        }
        insert.raw_execute()?;
        arena.reset();
    }
    Ok(())
}
