//! The PostgreSQL dialect.
//!
//! New rows go in by COPY, and updates and deletes join the table to arrays, so nothing is staged.
//! Rows of common types travel in binary, which spares the server the parsing.

mod bulk;
mod catalog;
mod cell;
mod session;

use std::sync::Arc;

use rowtide_client_postgres::Address;
use rowtide_model::design::Fitting;
use rowtide_model::sink::Refusals;
use rowtide_model::{Result, TableName, Value, async_trait};

use self::cell::Wire;
use self::session::PostgresSession;
use crate::dialect::{Column, Dialect, Form, Layout, Misfit, Place, Session, Traits};

const DEFAULT_SCHEMA: &str = "public";

#[derive(Clone)]
pub struct Postgres {
    address: Arc<Address>,
    fires_triggers: bool,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            address: Arc::new(Address::parse(url)?),
            fires_triggers: false,
        })
    }
}

#[async_trait]
impl Dialect for Postgres {
    fn traits(&self) -> Traits {
        Traits {
            system: "postgresql",
            key_last: true,
            transactional_ddl: true,
            single_writer: false,
            ignores_case: false,
            longest_name: 63,
            counts_characters: false,
            begin: "BEGIN",
            overriding: " OVERRIDING SYSTEM VALUE",
        }
    }

    fn refusals(&self) -> Refusals {
        Refusals {
            odd_times: true,
            nul_in_text: true,
            has_booleans: true,
            ..Refusals::default()
        }
    }

    fn fire_triggers(&mut self) {
        self.fires_triggers = true;
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(PostgresSession::open(self.clone()).await?))
    }

    fn place(&self, name: &TableName) -> Place {
        let schema = name.schema.clone().unwrap_or_else(|| DEFAULT_SCHEMA.into());
        Place {
            schema: Some(schema),
            table: name.table.clone(),
        }
    }

    fn place_named(&self, name: &str) -> Place {
        let (schema, table) = name.split_once('.').unwrap_or((DEFAULT_SCHEMA, name));
        Place {
            schema: Some(schema.into()),
            table: table.into(),
        }
    }

    fn carries(&self, fitting: &Fitting, like: bool) -> bool {
        catalog::carries(fitting, like)
    }

    fn form(&self, columns: &[Column]) -> Form {
        match columns.iter().all(cell::packs) {
            true => Form::Packed,
            false => Form::Plain,
        }
    }

    #[inline]
    fn encode(
        &self,
        value: Value<'_>,
        column: &Column,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit> {
        match form {
            Form::Packed => cell::binary(value, column, out),
            Form::Plain => cell::text(value, column, out).map(|()| true),
        }
    }

    fn takes_native(&self, column: &Column, loading: bool) -> bool {
        cell::has_portable_binary(column) && (loading || cell::packs(column))
    }

    fn native_integer(&self, cell: &[u8]) -> Option<i64> {
        let sign = i64::from(cell.first()?.cast_signed() >> 7);
        (cell.len() <= 8).then(|| {
            cell.iter()
                .fold(sign, |high, &byte| high << 8 | i64::from(byte))
        })
    }

    fn parameter(&self, number: usize, column: &Column, form: Form) -> String {
        let wire = Wire::of(column, form);
        wire.cast(&format!("${number}::{}", wire.sent))
    }

    fn is_same(&self, column: &Column, parameter: &str) -> String {
        let name = self.quote(&column.name);
        match (cell::compares_exactly(column), column.nullable) {
            (true, false) => format!("{name} = {parameter}"),
            (true, true) => format!("{name} IS NOT DISTINCT FROM {parameter}"),
            (false, _) => format!(
                "ROW({name})::text = ROW({parameter}::{})::text",
                column.ty.sql
            ),
        }
    }

    fn just_one(&self, table: &Layout, condition: &str) -> String {
        // Two partitions may have the same ctid.
        format!(
            "(tableoid, ctid) = (SELECT tableoid, ctid FROM {} WHERE {condition} LIMIT 1)",
            table.addressed
        )
    }

    fn constant(&self, cell: &[u8], column: &Column) -> String {
        Wire::of(column, Form::Plain).cast(&self.literal(&String::from_utf8_lossy(cell)))
    }

    /// The cast takes off the padding of a `char(n)`.
    fn shown(&self, name: &str, column: &Column) -> String {
        let cast = if column.wire == "bpchar" {
            "::text"
        } else {
            ""
        };
        format!("{name}{cast}")
    }

    fn exact(&self, text: &str) -> String {
        format!(r#"{text}::text COLLATE "C""#)
    }

    fn has_character(&self, text: &str, characters: &str) -> String {
        format!("{} ~ '[{characters}]'", self.exact(text))
    }

    fn pass(&self, sequence: &str, value: i64) -> Option<String> {
        Some(catalog::pass(self, sequence, value))
    }
}
