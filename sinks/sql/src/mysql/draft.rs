//! Changes to a table, gathered into one statement.
//!
//! They are made to a copy of its catalog, and the statement is the difference. So a change that
//! has been made before, by a run that then crashed, comes to nothing.

use rowtide_client_mysql::design::shown::Index;
use rowtide_client_mysql::design::words::{lasting_name, same};
use rowtide_client_mysql::{quote_ident, quote_literal};
use rowtide_model::design::{FittingKind, Literal, Preset};
use rowtide_model::{Arena, Error, Field, Name, Result, Type, Value};

use super::catalog::{Catalog, Definition, starts_with};
use super::encode::encode;
use super::like;
use super::types::{KEY_BYTES, SqlType};
use crate::dialect::{Holds, Misfit, TablePlan};
use crate::fit::fit;

const UNIQUE_KEY: &str = "_rowtide_key";
const HISTORY_INDEX: &str = "_rowtide_history";

pub struct Draft {
    pub stored: Catalog,
    pub wanted: Catalog,
    /// Whether it follows a like source, whose generated columns and indexes it has as they are.
    pub like: bool,
    /// Whether values may be cut or rounded, as they were by the same change at the source.
    pub converts: bool,
}

/// Whether the constraint that `table` has as `stored` was made as `name`, perhaps before the table
/// was renamed.
pub fn is_called(stored: &str, name: &str, table: &str) -> bool {
    let lasting = lasting_name(stored, table);
    same(stored, name) || (lasting != stored && name.ends_with(lasting))
}

impl Draft {
    pub fn new(stored: Catalog, like: bool) -> Self {
        Self {
            wanted: stored.clone(),
            stored,
            like,
            converts: false,
        }
    }

    /// Does nothing to a column that is missing, or that the user has made a generated one.
    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Definition)) {
        let may_change = |column: &Definition| self.like || column.traits.generated.is_none();
        let mut columns = self.wanted.columns.iter_mut();
        if let Some(column) = columns.find(|it| same(&it.name, name) && may_change(it)) {
            change(column);
        }
    }

    /// Puts it in front of the first of `later` that is there, or else last.
    pub fn add_column(&mut self, column: Definition, later: &[&Name]) {
        if self.wanted.column(&column.name).is_none() {
            let columns = &mut self.wanted.columns;
            let place = columns.iter().position(|it| later.contains(&&it.name));
            columns.insert(place.unwrap_or(columns.len()), column);
        }
    }

    /// Left to itself, the server would keep the rest of an index, which may not be unique.
    pub fn drop_column(&mut self, name: &str) {
        let Catalog {
            columns, indexes, ..
        } = &mut self.wanted;
        columns.retain(|column| !same(&column.name, name));
        indexes.retain(|index| !index.columns.iter().any(|column| same(column, name)));
    }

    pub fn allow_null(&mut self, name: &str) {
        if !self.wanted.is_in_primary_key(name) {
            self.change(name, |column| {
                (column.traits.not_null, column.traits.auto_increment) = (false, false)
            });
        }
    }

    pub fn add_index(&mut self, name: &str, kind: &str, columns: Vec<Name>, body: Option<String>) {
        if self.wanted.index(name).is_none() {
            self.wanted.indexes.push(Index {
                name: name.into(),
                kind: kind.into(),
                columns,
                body: body.unwrap_or_default(),
            });
        }
    }

    pub fn add_key(&mut self, plan: &TablePlan) {
        let key = plan.key.clone();
        let is_key = |index: &Index| {
            index.is_unique()
                && index.columns.len() == key.len()
                && starts_with(&index.columns, &key)
        };
        if key.is_empty() || self.wanted.indexes.iter().any(is_key) {
            return;
        }
        if plan.history {
            let last = plan.columns.last().map(|column| column.name.clone());
            self.add_index(
                HISTORY_INDEX,
                "",
                key.into_iter().chain(last).collect(),
                None,
            );
        } else if self.wanted.index(Index::PRIMARY).is_some() {
            self.add_index(UNIQUE_KEY, "UNIQUE", key, None);
        } else {
            key.iter()
                .for_each(|name| self.change(name, |column| column.traits.not_null = true));
            self.add_index(Index::PRIMARY, Index::PRIMARY, key, like::key_body(plan));
        }
    }

    pub fn drop_key(&mut self, key: &[Name], plan: &TablePlan) {
        self.wanted.indexes.retain(|index| {
            let width = match &*index.name {
                Index::PRIMARY | UNIQUE_KEY => key.len(),
                HISTORY_INDEX => key.len() + 1,
                _ => return true,
            };
            index.columns.len() != width || !starts_with(&index.columns, key)
        });
        // They could not lose NOT NULL while the key stood.
        let is_required = |name: &Name| {
            let mut columns = plan.source.columns.iter();
            columns.any(|it| it.name == *name && !it.schema.optional)
        };
        let freed = key.iter().filter(|name| plan.like && !is_required(name));
        freed.for_each(|name| self.allow_null(name));
    }

    /// Makes room in a row that is too large: the wider half of the VARCHARs that are being
    /// defined become LONGTEXT, which is stored apart. Says whether there were any.
    pub fn move_text_out(&mut self, plan: &TablePlan) -> bool {
        let fittings = plan
            .source
            .design
            .iter()
            .flat_map(|design| &design.fittings);
        let refers = fittings.filter(|it| matches!(it.kind, FittingKind::ForeignKey { .. }));
        let Catalog {
            columns, indexes, ..
        } = &mut self.wanted;
        let indexed = indexes.iter().flat_map(|index| &index.columns);
        let pinned = Vec::from_iter(indexed.chain(refers.flat_map(|fitting| &fitting.columns)));
        let mut movable = Vec::from_iter(columns.iter_mut().filter(|column| {
            let is_new = self
                .stored
                .column(&column.name)
                .is_none_or(|stored| stored.ty != column.ty);
            is_new && column.ty.base == "varchar" && !pinned.contains(&&column.name)
        }));
        movable.sort_by_key(|column| column.ty.argument(0));
        let half = movable.len() / 2;
        for column in &mut movable[half..] {
            column.retype(SqlType::parse("longtext", &column.ty.collation));
        }
        !movable.is_empty()
    }

    /// The statement that makes the wanted table, unless it is there.
    pub fn statement(&self) -> Option<String> {
        let Self { stored, wanted, .. } = self;
        let (table, mut clauses) = (quote_ident(&wanted.name), Vec::new());
        let is_new = stored.columns.is_empty();
        let add = if is_new { "" } else { "ADD " };
        let stays = |index: &Index| {
            stored.indexes.contains(index)
                && wanted.indexes.contains(index)
                && !self.outgrows(index)
        };
        for check in stored
            .checks
            .iter()
            .filter(|it| !wanted.checks.contains(it))
        {
            clauses.push(format!("DROP CONSTRAINT {}", quote_ident(&check.name)));
        }
        for index in stored.indexes.iter().filter(|index| !stays(index)) {
            clauses.push(format!("DROP INDEX {}", quote_ident(&index.name)));
        }
        for column in stored
            .columns
            .iter()
            .filter(|it| wanted.column(&it.name).is_none())
        {
            clauses.push(format!("DROP COLUMN {}", quote_ident(&column.name)));
        }
        let is_stored = |column: &Definition| stored.column(&column.name).is_some();
        for (place, column) in wanted.columns.iter().enumerate() {
            let (before, after) = wanted.columns.split_at(place);
            let sql = column.sql(&wanted.collation);
            match (stored.column(&column.name), before.last()) {
                (Some(old), _) if old == column => {}
                (Some(_), _) => clauses.push(format!("MODIFY {sql}")),
                _ if is_new || !after.iter().any(is_stored) => clauses.push(format!("{add}{sql}")),
                (_, Some(it)) => clauses.push(format!("ADD {sql} AFTER {}", quote_ident(&it.name))),
                (_, None) => clauses.push(format!("ADD {sql} FIRST")),
            }
        }
        for index in wanted.indexes.iter().filter(|index| !stays(index)) {
            let head = match &*index.kind {
                Index::PRIMARY => "PRIMARY KEY".into(),
                "" => format!("INDEX {}", quote_ident(&index.name)),
                kind => format!("{kind} INDEX {}", quote_ident(&index.name)),
            };
            clauses.push(
                match index.body.is_empty() || stored.indexes.contains(index) {
                    true => format!("{add}{head} ({})", parts(wanted, &index.columns)),
                    false => format!("{add}{head} {}", index.body),
                },
            );
        }
        for check in wanted
            .checks
            .iter()
            .filter(|it| !stored.checks.contains(it))
        {
            let name = quote_ident(&check.name);
            clauses.push(format!("{add}CONSTRAINT {name} CHECK {}", check.body));
        }
        // Foreign keys and AUTO_INCREMENT need an index that starts with their columns.
        let numbered = wanted
            .columns
            .iter()
            .filter(|column| column.traits.auto_increment);
        let needs = numbered.map(|column| std::slice::from_ref(&column.name));
        for columns in needs.chain(wanted.foreign_keys.iter().map(|key| &key.columns[..])) {
            if !wanted
                .indexes
                .iter()
                .any(|index| starts_with(&index.columns, columns))
            {
                clauses.push(format!("{add}INDEX ({})", parts(wanted, columns)));
            }
        }
        let clauses = Some(clauses.join(", ")).filter(|clauses| !clauses.is_empty())?;
        if !is_new {
            return Some(format!("ALTER TABLE {table} {clauses}"));
        }
        // Our long keys need this format, which is also the server's default.
        let format = if self.like { "" } else { " ROW_FORMAT=DYNAMIC" };
        let comment = wanted.comment.iter().map(|text| format!(" COMMENT={text}"));
        Some(format!(
            "CREATE TABLE {table} ({clauses}) ENGINE=InnoDB{format} COLLATE={}{}",
            wanted.collation,
            String::from_iter(comment)
        ))
    }

    /// An index on a column that has grown may need a prefix now, or a shorter one. A like source
    /// has seen to that itself, unless the index is one that we keep for as long as its columns.
    fn outgrows(&self, index: &Index) -> bool {
        let parts = |table| parts(table, &index.columns);
        index.is_plain()
            && (!self.like || index.kind == Index::PRIMARY)
            && parts(&self.stored) != parts(&self.wanted)
    }
}

/// The columns of an index. Those too long for it share what the others leave, as prefixes.
/// A unique index then refuses more rows than the source's, and never fewer.
fn parts(table: &Catalog, columns: &[Name]) -> String {
    let size = |name: &Name| {
        table
            .column(name)
            .map_or((0, None), |it| it.ty.indexed_size())
    };
    let mut by_size = Vec::from_iter(columns.iter().map(size).enumerate());
    by_size.sort_by_key(|(_, (bytes, unit))| (unit.is_some(), *bytes));
    let mut parts = Vec::from_iter(columns.iter().map(|name| quote_ident(name)));
    let mut room = KEY_BYTES;
    for (done, (place, (mut bytes, unit))) in by_size.into_iter().enumerate() {
        let share = room / (columns.len() - done) as u64;
        if let Some(unit) = unit.filter(|_| bytes > share) {
            parts[place] += &format!("({})", share / unit);
            bytes = share;
        }
        room = room.saturating_sub(bytes);
    }
    parts.join(", ")
}

/// What follows DEFAULT, for the plan's column.
pub fn preset(preset: &Preset, column: &Definition, plan: &TablePlan) -> Result<Option<String>> {
    let is_instant = |field: &Field| field.name == column.name && field.schema.ty == Type::Instant;
    Ok(Some(match (preset, column.ty.column_type().holds) {
        (Preset::Literal(literal), _) => return constant(literal, &column.ty),
        (_, Holds::Date) => "(CURRENT_DATE)".into(),
        (_, Holds::Time { digits }) => format!("(CURRENT_TIME({digits}))"),
        // The column is in UTC, whatever the zone of the session that inserts.
        (_, Holds::Timestamp { digits }) if plan.source.columns.iter().any(is_instant) => {
            format!("(UTC_TIMESTAMP({digits}))")
        }
        (_, Holds::Timestamp { digits } | Holds::Instant { digits }) => {
            format!("CURRENT_TIMESTAMP({digits})")
        }
        _ => return Err(Error::stop("its default is the present time")),
    }))
}

pub fn constant(literal: &Literal, ty: &SqlType) -> Result<Option<String>> {
    let (arena, holds, mut sql) = (Arena::new(), ty.column_type().holds, Vec::new());
    let wire = ty.wire(Default::default());
    let refuse = |Misfit(why)| Error::stop(format!("its default is a value {why}"));
    let value = fit(literal.value(&arena), &holds, &arena).map_err(refuse)?;
    if value.is_missing() {
        return Ok(None);
    }
    encode(value, &holds, &wire, &mut sql).map_err(refuse)?;
    // These types take only an expression. And the server shows some characters and bytes of a
    // default wrongly, so that they would not survive the next MODIFY, except in hex.
    let is_expression = ty.is_large() || holds == Holds::Json;
    let is_shown_right = |it: char| match is_expression {
        true => matches!(it, ' '..='~') && !matches!(it, '\'' | '\\'),
        false => it.len_utf8() < 4,
    };
    Ok(Some(match value {
        Value::Bytes(bytes) => format!("(UNHEX('{}'))", hex::encode(bytes)),
        Value::Text(text) if !text.chars().all(is_shown_right) => {
            format!("(CONVERT(UNHEX('{}') USING utf8mb4))", hex::encode(text))
        }
        Value::Text(text) if is_expression => format!("({})", quote_literal(text)),
        _ => String::from_utf8_lossy(&sql).into_owned(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_columns_share_an_index_and_a_repeated_change_comes_to_nothing() {
        let column = |name, ty, collation| Definition::new(name, SqlType::parse(ty, collation));
        let mut draft = Draft::new(
            Catalog {
                name: "t".into(),
                columns: vec![
                    column("a", "longtext", "bin"),
                    column("b", "varchar(10)", "bin"),
                ],
                ..Catalog::default()
            },
            false,
        );
        let alter = |draft: &mut Draft| {
            draft.add_column(column("c", "longblob", ""), &[]);
            draft.change("B", |column| column.traits.not_null = true);
            draft.add_index("i", "", vec!["a".into(), "b".into(), "c".into()], None);
            draft.statement()
        };
        assert_eq!(
            alter(&mut draft).unwrap(),
            "ALTER TABLE `t` MODIFY `b` varchar(10) COLLATE bin NOT NULL, ADD `c` longblob NULL, \
             ADD INDEX `i` (`a`(379), `b`, `c`(1516))"
        );
        assert_eq!(alter(&mut Draft::new(draft.wanted, false)), None);
    }
}
