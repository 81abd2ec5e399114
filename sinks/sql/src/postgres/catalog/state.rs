//! Whether the database suits us, and where our own table lives in it.

use rowtide_client_postgres::Connection;
use rowtide_model::{Context, Error, Finding, Name, Result};
use serde::Deserialize;

use super::Ddl;
use super::ddl::unless_there;
use crate::dialect::{Dialect, Place, STATE_TABLE};

const OWN_SCHEMA: &str = "_rowtide";

pub fn schema_of(place: &Place) -> &str {
    place.schema.as_deref().unwrap_or("public")
}

/// How a role comes to switch triggers and foreign keys off for its own sessions.
pub fn switch_off(role: &str, version: u32) -> String {
    match version {
        ..150_000 => "connect as a superuser".to_owned(),
        _ => format!(
            "have a superuser run GRANT SET ON PARAMETER session_replication_role TO {role}"
        ),
    }
}

#[derive(Deserialize)]
struct Database {
    name: String,
    role: String,
    encoding: String,
    read_only: bool,
    may_create: bool,
    /// Whether it has foreign keys that this session cannot switch off.
    checks_references: bool,
    /// The schema of the state table, and whether we may use that table.
    state: Option<(Name, bool)>,
}

impl Database {
    async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = "
            SELECT quote_ident(current_database()) AS name, quote_ident(current_user) AS role,
                getdatabaseencoding() AS encoding, current_setting('transaction_read_only')::bool AS read_only,
                has_database_privilege(current_database(), 'CREATE') AS may_create,
                current_setting('session_replication_role') <> 'replica'
                    AND EXISTS (SELECT FROM pg_constraint WHERE contype = 'f') AS checks_references,
                (SELECT json_build_array(nspname, usable) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
                     SELECT has_schema_privilege(n.oid, 'USAGE') AND bool_and(has_table_privilege(c.oid, wanted))
                     FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) wanted) rights(usable)
                 WHERE relname = $1 AND relkind = 'r' AND relpersistence <> 't' ORDER BY NOT usable, c.oid LIMIT 1) AS state";
        let mut rows = connection.query(sql, &[STATE_TABLE]).await?;
        (rows.pop()).ok_or_else(|| Error::stop("the target did not describe itself"))
    }

    /// The schema of the state table, or the one that it would be made in.
    async fn home(&self, connection: &mut Connection) -> Result<Result<Name, Finding>> {
        let Self { name, role, .. } = self;
        match &self.state {
            Some((schema, true)) => return Ok(Ok(schema.clone())),
            // A second table would hide the position that this one may hold.
            Some((schema, false)) => {
                return Ok(Err(Finding::blocker(
                    format!("the target's role {role} may not write {schema}.{STATE_TABLE}"),
                    "grant it USAGE on that schema and ALL on that table",
                )));
            }
            None => {}
        }
        let sql = format!(
            "SELECT nspname FROM pg_namespace WHERE nspname = '{OWN_SCHEMA}' AND has_schema_privilege(oid, 'CREATE')
             UNION ALL SELECT '{OWN_SCHEMA}' WHERE {} AND to_regnamespace('{OWN_SCHEMA}') IS NULL;
             SET LOCAL search_path TO DEFAULT;
             SELECT schema FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) schema
             WHERE pg_catalog.has_schema_privilege(schema::pg_catalog.text, 'CREATE'::pg_catalog.text);
             SET LOCAL search_path = ''",
            self.may_create
        );
        let first = connection
            .rows(&sql)
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .next();
        Ok(first.map(Name::from).ok_or_else(|| {
            Finding::blocker(
                format!("the target's role {role} has no schema in which to create {STATE_TABLE}, which keeps the pipeline's position"),
                format!("run GRANT CREATE ON DATABASE {name} TO {role}"),
            )
        }))
    }
}

pub async fn findings(connection: &mut Connection) -> Result<Vec<Finding>> {
    let database = Database::read(connection).await?;
    let mut findings = Vec::from_iter(database.home(connection).await?.err());
    if database.read_only {
        findings.push(Finding::blocker(
            "the target is read-only",
            "connect to the primary, with default_transaction_read_only off",
        ));
    }
    // SQL_ASCII stores any bytes.
    if !matches!(&*database.encoding, "UTF8" | "SQL_ASCII") {
        findings.push(Finding::advice(
            format!(
                "the target's encoding is {}, so a character that it lacks will stop the pipeline",
                database.encoding
            ),
            "create the target with ENCODING 'UTF8'",
        ));
    }
    if database.checks_references {
        findings.push(Finding::advice(
            "the target checks its foreign keys for each row that is written, which is slower",
            switch_off(&database.role, connection.server_version()),
        ));
    }
    Ok(findings)
}

pub async fn state_table(
    dialect: &dyn Dialect,
    connection: &mut Connection,
    create: bool,
) -> Result<Option<Place>> {
    let database = Database::read(connection).await?;
    if database.state.is_none() && !create {
        return Ok(None);
    }
    let schema = (database.home(connection).await?)
        .map_err(|finding| Error::stop(finding.problem).help(finding.remedy))?;
    let place = Place {
        schema: Some(schema.clone()),
        table: STATE_TABLE.into(),
    };
    if database.state.is_none() {
        let mut ddl = Ddl::new(connection);
        ddl.ensure_schema(&schema).await?;
        let create = format!(
            r#"CREATE TABLE {} (pipeline text COLLATE "C", name text COLLATE "C", value text, PRIMARY KEY (pipeline, name))"#,
            dialect.qualified(&place)
        );
        unless_there(ddl.run(&create).await).during(|| format!("cannot create {place}"))?;
    }
    Ok(Some(place))
}
