//! MySQL and MariaDB.
//!
//! Their DDL is not transactional, and they change some values without an error even in strict
//! mode. `alter` and `encode` say what is done about each.

mod alter;
mod blanks;
mod catalog;
mod draft;
mod encode;
mod json;
mod like;
mod read;
mod references;
mod rows;
mod session;
mod types;

use std::sync::Arc;

use rowtide_client_mysql::{Address, quote_ident, quote_literal};
use rowtide_model::design::{Fitting, FittingKind, Reaction};
use rowtide_model::{Arena, Name, Result, Value, async_trait};

use self::session::MysqlSession;
use self::types::SqlType;
use crate::dialect::standard::value_shown;
use crate::dialect::{Column, ColumnType, Dialect, Form, Holds, Layout, Misfit, Session, Traits};

/// Stands for a cell in a statement. No name has this character, while one may have a `?`.
const PLACEHOLDER: &str = "\0";
const MOST_INDEXED_COLUMNS: usize = 16;

#[derive(Clone)]
pub struct Mysql {
    address: Arc<Address>,
    fires_triggers: bool,
}

impl Mysql {
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url)?.into();
        Ok(Self {
            address,
            fires_triggers: false,
        })
    }
}

fn list<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    Vec::from_iter(names.map(|name| quote_ident(name))).join(", ")
}

#[async_trait]
impl Dialect for Mysql {
    fn traits(&self) -> Traits {
        Traits {
            system: "mysql",
            key_last: false,
            transactional_ddl: false,
            single_writer: false,
            ignores_case: true,
            longest_name: 64,
            counts_characters: true,
            begin: "BEGIN",
            overriding: "",
        }
    }

    fn fire_triggers(&mut self) {
        self.fires_triggers = true;
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(MysqlSession::open(self.clone()).await?))
    }

    fn quote(&self, name: &str) -> String {
        quote_ident(name)
    }

    fn literal(&self, text: &str) -> String {
        quote_literal(text)
    }

    fn carries(&self, fitting: &Fitting, like: bool) -> bool {
        let is_narrow = fitting.columns.len() <= MOST_INDEXED_COLUMNS;
        match fitting.kind {
            _ if like && fitting.native.is_some() => true,
            FittingKind::NotNull | FittingKind::AutoIncrement => true,
            FittingKind::Default(ref preset) => preset.is_some(),
            FittingKind::Index { plain, .. } => plain && is_narrow,
            FittingKind::Check => false,
            FittingKind::ForeignKey {
                on_delete,
                on_update,
                ..
            } => is_narrow && ![on_delete, on_update].contains(&Reaction::SetDefault),
        }
    }

    fn names_indexes_by_table(&self) -> bool {
        true
    }

    fn is_intricate(&self, column: &Column) -> bool {
        column.generated || column.wire == encode::wire::GEOMETRY
    }

    fn in_step(
        &self,
        present: &ColumnType,
        wanted: &ColumnType,
        in_key: bool,
    ) -> Option<ColumnType> {
        Some(like::in_step(&SqlType::of(present), SqlType::of(wanted), in_key).column_type())
    }

    #[inline]
    fn encode(
        &self,
        value: Value<'_>,
        column: &Column,
        _: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        encode::encode(value, &column.ty.holds, &column.wire, out).map(|()| true)
    }

    fn parameter(&self, _: usize, _: &Column, _: Form) -> String {
        PLACEHOLDER.into()
    }

    fn is_same(&self, column: &Column, parameter: &str) -> String {
        let name = quote_ident(&column.name);
        let bytes = |text: &str| self.exact(text);
        match column.ty.holds {
            Holds::Json => format!(
                "{} <=> {}",
                bytes(&name),
                bytes(&format!("CAST({parameter} AS JSON)"))
            ),
            Holds::Float32 | Holds::Float64 if !column.wire.is_empty() => {
                format!("{name} + 0e0 <=> {}", read::as_rounded(parameter, column))
            }
            Holds::List(_) => format!("CAST({name} AS BINARY) <=> {parameter}"),
            _ if column.loose => format!("{} <=> {}", bytes(&name), bytes(parameter)),
            _ => format!("{name} <=> {parameter}"),
        }
    }

    fn constant(&self, cell: &[u8], _: &Column) -> String {
        read::constant(cell)
    }

    fn listed_rows(&self, rows: &str) -> String {
        rows.to_owned()
    }

    fn shown(&self, name: &str, column: &Column) -> String {
        read::shown(name, column)
    }

    /// A vector is written as its bytes.
    fn read_back(
        &self,
        shown: &str,
        column: &Column,
        arena: &Arena,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let holds = match &column.ty.holds {
            Holds::List(_) => &Holds::Bytes { most: None },
            holds => holds,
        };
        encode::encode(value_shown(shown, holds, arena)?, holds, &column.wire, out)
    }

    /// Without its quotes.
    fn text_in<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell.get(1..cell.len().saturating_sub(1)).unwrap_or(cell)
    }

    fn exact(&self, text: &str) -> String {
        format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
    }

    fn has_character(&self, text: &str, characters: &str) -> String {
        format!("CONVERT({text} USING utf8mb4) COLLATE utf8mb4_bin REGEXP '[{characters}]'")
    }

    fn just_one(&self, _: &Layout, condition: &str) -> String {
        format!("{condition} LIMIT 1")
    }
}
