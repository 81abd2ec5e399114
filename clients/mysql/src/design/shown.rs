//! A table as `SHOW CREATE TABLE` has it.
//!
//! That has defaults, expressions and indexes in a form that the server reads back, which
//! `information_schema` has not.

use rowtide_model::Name;
use serde::{Deserialize, Serialize};

use super::words::{inside, same, split, unquote};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShownTable {
    pub columns: Vec<ShownColumn>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub checks: Vec<Check>,
    /// `None` for a view.
    pub engine: Option<String>,
    pub charset: String,
    /// Empty if it is the default of the character set.
    pub collation: String,
    /// In its quotes.
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShownColumn {
    pub name: Name,
    /// Such as `int(5) unsigned zerofill`.
    pub ty: String,
    /// Each of these two is empty unless it is shown.
    pub charset: String,
    pub collation: String,
    pub traits: ColumnTraits,
}

/// All of a column but its name and type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnTraits {
    pub generated: Option<Generation>,
    pub not_null: bool,
    pub default: Option<String>,
    pub on_update: Option<String>,
    pub auto_increment: bool,
    pub invisible: bool,
    pub srid: Option<String>,
    /// In its quotes.
    pub comment: Option<String>,
    /// MariaDB's own check of the column, in its brackets.
    pub check: Option<String>,
    /// The words that mean nothing to us.
    pub rest: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    /// In its brackets; without any for the period of a system-versioned table.
    pub expression: String,
    pub stored: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub name: Name,
    /// The word before `KEY`, if there is one.
    pub kind: String,
    /// The empty name stands for an expression.
    pub columns: Vec<Name>,
    /// Its parts in their brackets, and its options.
    pub body: String,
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

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub name: Name,
    /// What follows CHECK.
    pub body: String,
}

impl Index {
    pub const PRIMARY: &str = "PRIMARY";

    pub fn is_unique(&self) -> bool {
        matches!(&*self.kind, "PRIMARY" | "UNIQUE")
    }

    /// Whether it orders rows by columns, or by their prefixes.
    pub fn is_plain(&self) -> bool {
        (self.kind.is_empty() || self.is_unique()) && !self.columns.contains(&Name::default())
    }
}

fn names(bracketed: &str) -> Vec<Name> {
    let parts = split(inside(bracketed).unwrap_or_default(), ',');
    parts.into_iter().map(unquote).collect()
}

impl ShownTable {
    pub fn parse(statement: &str) -> Self {
        let mut table = Self::default();
        let ["CREATE", "TABLE", _, body, options @ ..] = &split(statement, ' ')[..] else {
            return table;
        };
        // A partitioning starts on a new line.
        let option = |key| {
            let value = options.iter().find_map(|word| word.strip_prefix(key))?;
            value.lines().next().map(str::to_owned)
        };
        table.engine = Some(option("ENGINE=").unwrap_or_default());
        table.charset = option("CHARSET=").unwrap_or_default();
        table.collation = option("COLLATE=").unwrap_or_default();
        table.comment = option("COMMENT=");
        for item in split(inside(body).unwrap_or_default(), ',') {
            table.add(item);
        }
        table
    }

    fn add(&mut self, item: &str) {
        let mut index = |name, kind: &str, body: &[&str]| {
            self.indexes.push(Index {
                name,
                kind: kind.into(),
                columns: names(body.first().unwrap_or(&"")),
                body: body.join(" "),
            })
        };
        match split(item, ' ')[..] {
            [name, ty, ref words @ ..] if name.starts_with('`') => {
                self.columns.push(ShownColumn::parse(name, ty, words));
            }
            ["PRIMARY", "KEY", ref body @ ..] => index(Index::PRIMARY.into(), "PRIMARY", body),
            ["KEY", name, ref body @ ..] => index(unquote(name), "", body),
            [kind, "KEY", name, ref body @ ..] => index(unquote(name), kind, body),
            ["CONSTRAINT", name, "CHECK", ref body @ ..] => self.checks.push(Check {
                name: unquote(name),
                body: body.join(" "),
            }),
            ["CONSTRAINT", name, "FOREIGN", _, from, _, to, parts, ..] => {
                self.foreign_keys.push(ForeignKey {
                    name: unquote(name),
                    columns: names(from),
                    to: unquote(to),
                    to_columns: names(parts),
                    clause: item.into(),
                });
            }
            _ => {}
        }
    }

    pub fn column(&self, name: &str) -> Option<&ShownColumn> {
        let exact = self.columns.iter().find(|column| *column.name == *name);
        exact.or_else(|| self.columns.iter().find(|column| same(&column.name, name)))
    }
}

impl ShownColumn {
    fn parse(name: &str, ty: &str, mut words: &[&str]) -> Self {
        let (mut ty, mut charset, mut collation) = (ty.to_owned(), "", "");
        let mut traits = ColumnTraits::default();
        while !words.is_empty() {
            let mut set = |field: fn(&mut ColumnTraits) -> &mut Option<String>, value: &str| {
                *field(&mut traits) = Some(value.into());
            };
            words = match words {
                [word @ ("unsigned" | "zerofill"), rest @ ..] => {
                    ty = format!("{ty} {word}");
                    rest
                }
                ["CHARACTER", "SET", value, rest @ ..] => {
                    charset = value;
                    rest
                }
                ["COLLATE", value, rest @ ..] => {
                    collation = value;
                    rest
                }
                ["DEFAULT", "NULL", rest @ ..] | ["NULL", rest @ ..] => rest,
                ["DEFAULT", value, rest @ ..] => {
                    set(|it| &mut it.default, value);
                    rest
                }
                ["ON", "UPDATE", value, rest @ ..] => {
                    set(|it| &mut it.on_update, value);
                    rest
                }
                ["COMMENT", value, rest @ ..] => {
                    set(|it| &mut it.comment, value);
                    rest
                }
                ["CHECK", value, rest @ ..] => {
                    set(|it| &mut it.check, value);
                    rest
                }
                [_, "SRID", value, "*/", rest @ ..] => {
                    set(|it| &mut it.srid, value);
                    rest
                }
                ["NOT", "NULL", rest @ ..] => {
                    traits.not_null = true;
                    rest
                }
                ["GENERATED", "ALWAYS", "AS", expression, kind, rest @ ..] => {
                    traits.generated = Some(Generation {
                        expression: (*expression).into(),
                        stored: *kind != "VIRTUAL",
                    });
                    rest
                }
                ["INVISIBLE", rest @ ..] | ["/*!80023", "INVISIBLE", "*/", rest @ ..] => {
                    traits.invisible = true;
                    rest
                }
                ["AUTO_INCREMENT", rest @ ..] => {
                    traits.auto_increment = true;
                    rest
                }
                [word, rest @ ..] => {
                    traits.rest.push((*word).into());
                    rest
                }
                [] => words,
            };
        }
        Self {
            name: unquote(name),
            ty,
            charset: charset.into(),
            collation: collation.into(),
            traits,
        }
    }
}
