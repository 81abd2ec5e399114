//! Creates a bare table, which is the fastest to load.

use rowtide_client_postgres::design::native::{Generation, Storage};
use rowtide_client_postgres::{Connection, quote_ident};
use rowtide_model::Result;

use super::state::schema_of;
use super::types::exact;
use super::{Catalog, Work, native_of};
use crate::dialect::{ColumnPlan, Dialect, TablePlan};

impl Catalog {
    pub async fn create(
        &mut self,
        dialect: &dyn Dialect,
        connection: &mut Connection,
        table: &TablePlan,
    ) -> Result<()> {
        let mut work = Work::new(self, dialect, connection, table)?;
        work.create().await.map_err(|error| self.explain(error))
    }
}

impl Work<'_> {
    async fn create(&mut self) -> Result<()> {
        self.ddl.ensure_schema(schema_of(&self.plan.place)).await?;
        let columns = self.plan.columns.iter().map(|column| self.define(column));
        let columns = columns.collect::<Result<Vec<_>>>()?.join(", ");
        let mut storage = self.native.storage.clone();
        storage.partitioned_by.take_if(|_| !self.has_partitions());
        let name = self.name.clone();
        self.make(&name, &format!("({columns})"), &storage).await?;
        self.follow_partitions(false).await
    }

    /// Creates a table or a partition. `body` follows its name.
    pub(super) async fn make(&mut self, name: &str, body: &str, storage: &Storage) -> Result<()> {
        let mut sql = format!("CREATE TABLE {name} {body}");
        if let Some(key) = &storage.partitioned_by {
            sql += &format!(" PARTITION BY {key}");
        }
        if storage.full_identity {
            sql += &format!("; ALTER TABLE {name} REPLICA IDENTITY FULL");
        }
        self.ddl.run(&sql).await?;
        if let Some(options) = &storage.options {
            match self
                .ddl
                .run(&format!("ALTER TABLE {name} SET ({options})"))
                .await
            {
                // An older server may not know one, and they change no value.
                Err(error) if !error.is_transient() => {
                    tracing::warn!("{name} goes without the source's storage options: {error}");
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The column as CREATE TABLE and ADD COLUMN take it.
    pub(super) fn define(&self, column: &ColumnPlan) -> Result<String> {
        let plain = format!("{} {}", quote_ident(&column.name), column.ty.sql);
        let Some(generation) = self.generation(column)? else {
            return Ok(plain);
        };
        let is_stored = generation.stored || self.ddl.connection.server_version() < 180_000;
        Ok(format!(
            "{plain} GENERATED ALWAYS AS ({}) {}",
            generation.expression,
            if is_stored { "STORED" } else { "VIRTUAL" }
        ))
    }

    /// The column's expression, if the target is sure to compute the source's values by it.
    pub(super) fn generation(&self, column: &ColumnPlan) -> Result<Option<Generation>> {
        let generation = native_of(column)?.and_then(|native| native.generated);
        Ok(generation.filter(|generation| {
            // The version of a deleted row may have its key alone.
            !self.plan.history
                && !generation.custom
                && self.is_exact(&column.name)
                && generation.inputs.iter().all(|input| self.is_exact(input))
        }))
    }

    /// Whether the table has this column with the source's type and values.
    pub(super) fn is_exact(&self, name: &str) -> bool {
        self.planned(name).is_some_and(|column| {
            matches!(native_of(column), Ok(Some(native)) if exact(&native) == column.ty.sql)
        })
    }
}
