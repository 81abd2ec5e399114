//! Reads and changes the catalog of a Postgres target.
//!
//! Each change is decided from what the catalog says at that moment, so that making it twice, or
//! on a table that a migration tool has made, does no harm. Only `DropColumn` destroys values: a
//! table or partition that is in the way is renamed.

mod alter;
mod create;
mod ddl;
mod describe;
mod fittings;
mod furnish;
mod keys;
mod partitions;
mod sequences;
mod state;
mod types;

use std::collections::{BTreeMap, HashMap};

use rowtide_client_postgres::Connection;
use rowtide_client_postgres::design::native::{Native, NativeColumn, NativeTable};
use rowtide_model::{Error, Result};

use self::ddl::Ddl;
pub use self::describe::describe;
pub use self::fittings::carries;
pub use self::sequences::{advance, pass, sequences_of};
pub use self::state::{findings, state_table};
use crate::dialect::{ColumnPlan, Dialect, TablePlan};

/// What one session has learnt.
#[derive(Default)]
pub struct Catalog {
    /// By their SQL, with any collation.
    types: HashMap<String, types::Resolved>,
    /// Why `furnish` could not do something, by what that was.
    failures: BTreeMap<String, Error>,
}

/// A table being made or altered.
struct Work<'a> {
    catalog: &'a mut Catalog,
    dialect: &'a dyn Dialect,
    ddl: Ddl<'a>,
    plan: &'a TablePlan,
    /// Its name as SQL.
    name: String,
    /// An expression for its OID.
    oid: String,
    /// Empty unless the databases are alike.
    native: NativeTable,
}

impl<'a> Work<'a> {
    fn new(
        catalog: &'a mut Catalog,
        dialect: &'a dyn Dialect,
        connection: &'a mut Connection,
        plan: &'a TablePlan,
    ) -> Result<Self> {
        let design = plan.source.design.as_ref().filter(|_| plan.like);
        let native = design.and_then(|design| design.native.as_deref());
        let name = dialect.qualified(&plan.place);
        Ok(Self {
            catalog,
            dialect,
            ddl: Ddl::new(connection),
            plan,
            oid: ddl::oid_of(&name),
            name,
            native: (native.map(NativeTable::from_text).transpose()?).unwrap_or_default(),
        })
    }

    /// Runs one ALTER TABLE with these clauses, if there are any.
    async fn alter(&mut self, clauses: &[String]) -> Result<()> {
        if clauses.is_empty() {
            return Ok(());
        }
        let sql = format!("ALTER TABLE {} {}", self.name, clauses.join(", "));
        self.ddl.run(&sql).await
    }

    fn planned(&self, name: &str) -> Option<&'a ColumnPlan> {
        (self.plan.columns.iter()).find(|column| *column.name == *name)
    }
}

fn native_of(column: &ColumnPlan) -> Result<Option<NativeColumn>> {
    let design = column.design.as_ref();
    let native = design.and_then(|design| design.native.as_deref());
    native.map(NativeColumn::from_text).transpose()
}

impl Catalog {
    /// Adds the likely cause and the remedy to an error about something that the target lacks.
    fn explain(&self, error: Error) -> Error {
        const DUMP: &str = "create it in the target. Functions, operators and the like are not \
                            carried: `pg_dump --schema-only` of the source prints them";
        if !matches!(error.code(), Some("42704" | "42883" | "3F000" | "42P01")) {
            return error;
        }
        if self.failures.is_empty() {
            return error.help(DUMP);
        }
        let causes = self.failures.values().take(3).map(|cause| {
            let remedy = cause.remedy().map(|remedy| format!(" ({remedy})"));
            format!("{}{}", cause.message(), remedy.unwrap_or_default())
        });
        let causes = Vec::from_iter(causes).join("; ");
        error.help(format!("{DUMP}. It may be missing because we {causes}"))
    }
}
