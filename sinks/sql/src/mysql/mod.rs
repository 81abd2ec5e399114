//! MySQL and MariaDB.
//!
//! Their DDL is not transactional, and they change some values without an error even in strict
//! mode. `alter` and `encode` say what is done about each.

mod alter;
mod catalog;
mod draft;
mod encode;
mod json;
mod references;
mod rows;
mod session;
mod types;

use std::sync::Arc;

use rowtide_client_mysql::{Address, quote_ident, quote_literal};
use rowtide_model::design::{Fitting, FittingKind, Reaction};
use rowtide_model::{Name, Result, Value, async_trait};

use self::session::MysqlSession;
use crate::dialect::{Column, Dialect, Form, Holds, Layout, Misfit, Session, Traits};

/// Stands for a cell in a statement. No name has this character, while one may have a `?`.
const PLACEHOLDER: &str = "\0";
const MOST_INDEXED_COLUMNS: usize = 16;

#[derive(Clone)]
pub struct Mysql {
    address: Arc<Address>,
}

impl Mysql {
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url)?.into();
        Ok(Self { address })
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
            begin: "BEGIN",
            overriding: "",
        }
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

    fn carries(&self, fitting: &Fitting, _like: bool) -> bool {
        let is_narrow = fitting.columns.len() <= MOST_INDEXED_COLUMNS;
        match fitting.kind {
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
        let bytes = |text: &str| format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)");
        match column.ty.holds {
            Holds::Json => format!(
                "{} <=> {}",
                bytes(&name),
                bytes(&format!("CAST({parameter} AS JSON)"))
            ),
            _ if column.loose => format!("{} <=> {}", bytes(&name), bytes(parameter)),
            _ => format!("{name} <=> {parameter}"),
        }
    }

    fn just_one(&self, _: &Layout, condition: &str) -> String {
        format!("{condition} LIMIT 1")
    }
}
