//! Runs DDL, inside a transaction or outside.
//!
//! A statement that fails leaves an open transaction as it was, so the caller may try another way.
//! One that waits for a lock says so, and lets those who queue behind it pass now and then.

use rowtide_client_postgres::{Connection, quote_ident, quote_literal};
use rowtide_model::{Context, Error, Result};

const LOCK_NOT_AVAILABLE: &str = "55P03";

pub struct Ddl<'a> {
    pub connection: &'a mut Connection,
}

impl<'a> Ddl<'a> {
    pub fn new(connection: &'a mut Connection) -> Self {
        Self { connection }
    }

    /// Runs statements that succeed or fail together.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        let limited =
            format!("SET LOCAL lock_timeout = '10s'; {sql}\n; SET LOCAL lock_timeout = 0");
        loop {
            match self.rows(&limited).await {
                Err(error) if error.code() == Some(LOCK_NOT_AVAILABLE) => {
                    let start = String::from_iter(sql.chars().take(100));
                    tracing::warn!(
                        "waiting for another session of the target to release its lock (pg_locks \
                         shows which), in order to run: {start}"
                    );
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Runs a query that may fail.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        if !self.connection.in_transaction() {
            return self.connection.rows(sql).await;
        }
        let guarded = format!("SAVEPOINT rowtide_ddl; {sql}\n; RELEASE rowtide_ddl");
        let rows = self.connection.rows(&guarded).await;
        if rows.is_err() && !self.connection.is_broken() {
            let undo = "ROLLBACK TO rowtide_ddl; RELEASE rowtide_ddl";
            // After a syntax error there is no savepoint, and the first error tells more.
            let _ = self.connection.execute(undo).await;
        }
        rows
    }

    /// Every value that a query of the catalog returns, but NULL.
    pub async fn values(&mut self, sql: &str) -> Result<Vec<String>> {
        let rows = self.connection.rows(sql).await?;
        Ok(Vec::from_iter(rows.into_iter().flatten().flatten()))
    }

    /// Whether there is a row in what follows FROM.
    pub async fn exists(&mut self, from: &str) -> Result<bool> {
        let rows = self.values(&format!("SELECT 1 FROM {from} LIMIT 1")).await;
        Ok(!rows?.is_empty())
    }

    /// Runs the statements that a query returns.
    pub async fn run_each(&mut self, query: &str) -> Result<()> {
        for statement in self.values(query).await? {
            self.run(&statement).await?;
        }
        Ok(())
    }

    /// Whether a table, an index or a sequence has this name.
    pub async fn is_taken(&mut self, schema: &str, name: &str) -> Result<bool> {
        self.exists(&format!(
            "pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {}",
            quote_literal(schema),
            quote_literal(name)
        ))
        .await
    }

    /// IF NOT EXISTS would need the right to create a schema even where it exists.
    pub async fn ensure_schema(&mut self, schema: &str) -> Result<()> {
        let found = format!("pg_namespace WHERE nspname = {}", quote_literal(schema));
        if self.exists(&found).await? {
            return Ok(());
        }
        let create = format!("CREATE SCHEMA {}", quote_ident(schema));
        unless_there(self.run(&create).await)
            .during(|| format!("cannot create the schema {schema}"))
    }
}

/// Takes it for success that the object exists, or that another session has just created it.
pub fn unless_there(created: Result<()>) -> Result<()> {
    let is_there =
        |error: &Error| matches!(error.code(), Some("42P06" | "42P07" | "42710" | "23505"));
    created.or_else(|error| if is_there(&error) { Ok(()) } else { Err(error) })
}

/// An expression for the OID of a relation, which is NULL if there is none.
pub fn oid_of(sql_name: &str) -> String {
    format!("to_regclass({})", quote_literal(sql_name))
}
