//! A table as the server has it.
//!
//! To change one thing about a column, MySQL must be told all of it again. `SHOW CREATE TABLE` has
//! that in a form that the server reads back, which `information_schema` has not.

use std::mem::discriminant;

use rowtide_client_mysql::{Connection, number, quote_ident};
use rowtide_model::{Name, Result};

use super::types::SqlType;

const NO_SUCH_TABLE: u16 = 1146;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub name: Name,
    pub columns: Vec<Definition>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// `None` for a view.
    pub engine: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub name: Name,
    pub ty: SqlType,
    pub generated: bool,
    pub not_null: bool,
    pub default: Option<String>,
    pub on_update: Option<String>,
    pub auto_increment: bool,
    /// Its comment, visibility and the like.
    pub rest: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub name: Name,
    pub unique: bool,
    /// The empty name stands for an expression, or for all of a FULLTEXT or SPATIAL index.
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: Name,
    pub columns: Vec<Name>,
    pub to: Name,
    pub to_columns: Vec<Name>,
    /// What follows ADD.
    pub clause: String,
}

impl Index {
    pub const PRIMARY: &str = "PRIMARY";

    pub fn is_plain(&self) -> bool {
        !self.columns.contains(&Name::default())
    }
}

/// The names of columns and indexes are the same in any letter case.
pub fn same(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

pub fn starts_with(names: &[Name], start: &[Name]) -> bool {
    names.len() >= start.len()
        && names
            .iter()
            .zip(start)
            .all(|(left, right)| same(left, right))
}

impl Catalog {
    pub async fn read(connection: &mut Connection, table: &str) -> Result<Option<Self>> {
        let quoted = quote_ident(table);
        let [_, statement] = match connection.row(&format!("SHOW CREATE TABLE {quoted}")).await {
            Err(error) if number(&error) == Some(NO_SUCH_TABLE) => return Ok(None),
            row => row?,
        };
        let mut catalog = Self::parse(table, &statement);
        for (name, ty) in column_types(connection, &quoted).await? {
            let mut columns = catalog.columns.iter_mut();
            if let Some(column) = columns.find(|column| *column.name == name) {
                column.ty = ty;
            }
        }
        Ok(Some(catalog))
    }

    fn parse(table: &str, statement: &str) -> Self {
        let mut catalog = Self {
            name: table.into(),
            ..Self::default()
        };
        let ["CREATE", "TABLE", _, body, options @ ..] = &split(statement, ' ')[..] else {
            return catalog;
        };
        let engine = options.iter().find_map(|word| word.strip_prefix("ENGINE="));
        catalog.engine = Some(engine.unwrap_or_default().into());
        for item in split(inside(body), ',') {
            let index = |name, unique, parts| Index {
                name,
                unique,
                columns: names(parts),
            };
            match split(item, ' ')[..] {
                ["PRIMARY", "KEY", parts, ..] => {
                    catalog
                        .indexes
                        .push(index(Index::PRIMARY.into(), true, parts))
                }
                ["KEY", name, parts, ..] => {
                    catalog.indexes.push(index(unquote(name), false, parts))
                }
                ["UNIQUE", "KEY", name, parts, ..] => {
                    catalog.indexes.push(index(unquote(name), true, parts))
                }
                [_, "KEY", name, ..] => {
                    catalog
                        .indexes
                        .push(index(unquote(name), false, "(special)"))
                }
                [
                    "CONSTRAINT",
                    name,
                    "FOREIGN",
                    "KEY",
                    from,
                    "REFERENCES",
                    to,
                    parts,
                    ..,
                ] => {
                    catalog.foreign_keys.push(ForeignKey {
                        name: unquote(name),
                        columns: names(from),
                        to: unquote(to),
                        to_columns: names(parts),
                        clause: item.into(),
                    });
                }
                [name, _, ref attributes @ ..] if name.starts_with('`') => {
                    catalog.columns.push(Definition::parse(name, attributes));
                }
                _ => {}
            }
        }
        catalog
    }

    pub fn column(&self, name: &str) -> Option<&Definition> {
        self.columns.iter().find(|column| same(&column.name, name))
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| same(&index.name, name))
    }

    pub fn is_in_primary_key(&self, column: &str) -> bool {
        let key = self.index(Index::PRIMARY);
        key.is_some_and(|key| key.columns.iter().any(|name| same(name, column)))
    }
}

pub async fn column_types(
    connection: &mut Connection,
    table: &str,
) -> Result<Vec<(String, SqlType)>> {
    let columns = connection
        .texts(&format!("SHOW FULL COLUMNS FROM {table}"))
        .await?;
    let read = |[name, ty, collation]: [String; 3]| (name, SqlType::parse(&ty, &collation));
    Ok(columns.into_iter().map(read).collect())
}

impl Definition {
    pub fn new(name: &str, ty: SqlType) -> Self {
        Self {
            name: name.into(),
            ty,
            ..Self::default()
        }
    }

    fn parse(name: &str, mut words: &[&str]) -> Self {
        let mut column = Self::new(&unquote(name), SqlType::default());
        loop {
            let taken = match *words {
                [] => return column,
                ["CHARACTER", "SET", _, ..] => 3,
                ["COLLATE", _, ..] | ["DEFAULT", "NULL", ..] => 2,
                ["unsigned" | "NULL", ..] => 1,
                ["NOT", "NULL", ..] => {
                    column.not_null = true;
                    2
                }
                ["DEFAULT", value, ..] => {
                    column.default = Some(value.into());
                    2
                }
                ["ON", "UPDATE", value, ..] => {
                    column.on_update = Some(value.into());
                    3
                }
                [word, ..] => {
                    match word {
                        "AUTO_INCREMENT" => column.auto_increment = true,
                        "GENERATED" => column.generated = true,
                        _ => column.rest.push(word.into()),
                    }
                    1
                }
            };
            words = &words[taken..];
        }
    }

    /// Gives it another type, and takes off what may not go with that.
    pub fn retype(&mut self, ty: SqlType) {
        let (from, to) = (self.ty.column_type().holds, ty.column_type().holds);
        if discriminant(&from) != discriminant(&to) || self.ty != ty && self.on_update.is_some() {
            (self.default, self.on_update, self.auto_increment) = (None, None, false);
            self.rest.retain(|word| word != "zerofill");
        }
        if ty.is_large() && !self.ty.is_large() {
            self.default = self.default.take().map(|value| format!("({value})"));
        }
        self.ty = ty;
    }

    /// For a column that is not generated.
    pub fn sql(&self) -> String {
        let mut words = vec![quote_ident(&self.name), self.ty.column_type().sql];
        let (of_type, rest): (Vec<_>, Vec<_>) = self
            .rest
            .iter()
            .cloned()
            .partition(|word| word == "zerofill");
        words.extend(of_type);
        words.push(if self.not_null { "NOT NULL" } else { "NULL" }.into());
        words.extend(self.default.iter().map(|value| format!("DEFAULT {value}")));
        words.extend(
            self.on_update
                .iter()
                .map(|value| format!("ON UPDATE {value}")),
        );
        words.extend(self.auto_increment.then(|| "AUTO_INCREMENT".into()));
        words.extend(rest);
        words.join(" ")
    }
}

/// Splits at each `separator` that is outside all quotes and brackets.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut quote, mut depth, mut escaped) = (None, 0, false);
    let separates = |next: char| {
        match (quote, next) {
            _ if std::mem::take(&mut escaped) => {}
            (Some('\''), '\\') => escaped = true,
            (Some(open), _) if open == next => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '`') => quote = Some(next),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            (None, _) => return depth == 0 && next == separator,
        }
        false
    };
    let pieces = text.split(separates).map(str::trim);
    pieces.filter(|piece| !piece.is_empty()).collect()
}

fn inside(bracketed: &str) -> &str {
    let inner = bracketed
        .strip_prefix('(')
        .and_then(|it| it.strip_suffix(')'));
    inner.unwrap_or_default()
}

/// The quoted name at the start of `text`.
fn unquote(text: &str) -> Name {
    let quoted = text.strip_prefix('`').and_then(|it| it.rsplit_once('`'));
    quoted.unwrap_or_default().0.replace("``", "`").into()
}

fn names(bracketed: &str) -> Vec<Name> {
    split(inside(bracketed), ',')
        .into_iter()
        .map(unquote)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_keeps_what_we_do_not_understand() {
        let mut catalog = Catalog::parse(
            "t",
            r"CREATE TABLE `t` (
              `a``, (` timestamp(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3) /*!80023 INVISIBLE */ COMMENT 'NOT NULL, \\',
              `b` longtext CHARACTER SET latin1 NOT NULL DEFAULT (concat(_utf8mb4'a\') ',`a`)),
              PRIMARY KEY (`b`(10) DESC,`a``, (`),
              UNIQUE KEY `u` ((lower(`b`))),
              CONSTRAINT `f` FOREIGN KEY (`b`) REFERENCES `p` (`id`) ON DELETE CASCADE
            ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
        );
        catalog.columns[0].ty = SqlType::parse("datetime(3)", "");
        assert_eq!(
            catalog.columns[0].sql(),
            r"`a``, (` datetime(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3) /*!80023 INVISIBLE */ COMMENT 'NOT NULL, \\'"
        );
        let second = &catalog.columns[1];
        assert!(second.not_null && second.rest.is_empty());
        assert_eq!(
            second.default.as_deref(),
            Some(r"(concat(_utf8mb4'a\') ',`a`))")
        );
        assert_eq!(catalog.indexes[0].columns, ["b".into(), "a`, (".into()]);
        assert_eq!(catalog.indexes[1].columns, ["".into()]);
        assert_eq!(&*catalog.foreign_keys[0].to, "p");
        assert_eq!(catalog.engine.as_deref(), Some("InnoDB"));
    }
}
