//! What `rowtide cutover` asks of the database.

use rowtide_client_mysql::{Connection, Writer, quote_literal};
use rowtide_model::cutover::{Inventory, Object, UNMOVED_SEQUENCES};
use rowtide_model::sink::STATE_TABLE;
use rowtide_model::{Finding, Result};

use crate::server::Server;

const TABLES: &str = "table_name FROM information_schema.tables WHERE table_schema";
const COLUMNS: &str =
    "CONCAT(table_name, '.', column_name) FROM information_schema.columns WHERE table_schema";
const OF_TABLE: &str = "table_name NOT IN (
    SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'VIEW')";

/// Each kind, where its names are, and which of them are meant.
const OBJECTS: [(&str, &str, &str); 12] = [
    ("views", TABLES, "table_type = 'VIEW'"),
    (
        "functions",
        "routine_name FROM information_schema.routines WHERE routine_schema",
        "TRUE",
    ),
    (
        "triggers",
        "CONCAT(trigger_name, ' on ', event_object_table) FROM information_schema.triggers WHERE trigger_schema",
        "TRUE",
    ),
    (
        "events",
        "event_name FROM information_schema.events WHERE event_schema",
        "TRUE",
    ),
    (UNMOVED_SEQUENCES, TABLES, "table_type = 'SEQUENCE'"),
    (
        "partitioned tables",
        TABLES,
        "create_options LIKE '%partitioned%'",
    ),
    (
        "system-versioned tables",
        TABLES,
        "table_type = 'SYSTEM VERSIONED'",
    ),
    ("generated columns", COLUMNS, "generation_expression <> ''"),
    ("ON UPDATE clauses", COLUMNS, "extra LIKE '%on update%'"),
    (
        "ENUM and SET labels",
        COLUMNS,
        "data_type IN ('enum', 'set')",
    ),
    (
        "collations that ignore case",
        COLUMNS,
        "RIGHT(collation_name, 3) = '_ci' AND data_type NOT IN ('enum', 'set')",
    ),
    ("comments", COLUMNS, "column_comment <> ''"),
];

/// The catalog hides these kinds from a user without the privilege, and says nothing.
const GUARDED: [(&str, &str); 3] = [
    ("triggers", "TRIGGER"),
    ("functions", "EXECUTE"),
    ("events", "EVENT"),
];

/// The server does not say which database a transaction has written to, so all count.
pub(crate) async fn writers(connection: &mut Connection) -> Result<Vec<Finding>> {
    let finding = |Writer {
                       transaction,
                       connection,
                   }| match &*connection {
        "0" => Finding::blocker(
            format!("transaction {transaction} on the source's server is prepared"),
            "find it with XA RECOVER, and end it with XA COMMIT or XA ROLLBACK",
        ),
        _ => Finding::blocker(
            format!(
                "connection {connection} to the source's server has written in the open transaction {transaction}"
            ),
            format!("let it end, or roll it back with KILL {connection};"),
        ),
    };
    Ok(match rowtide_client_mysql::writers(connection).await? {
        Ok(writers) => writers.into_iter().map(finding).collect(),
        Err(refusal) => vec![refusal],
    })
}

pub(crate) async fn inventory(connection: &mut Connection, server: &Server) -> Result<Inventory> {
    let (database, mut inventory) = (server.address.database(), Inventory::default());
    let mut names = async |from: &str, condition: &str| {
        let mut sql = format!(
            "SELECT {from} = {} AND {condition}",
            quote_literal(database)
        );
        if from == COLUMNS {
            sql += &format!(" AND {OF_TABLE}");
        }
        if [TABLES, COLUMNS].contains(&from) {
            sql += &format!(" AND table_name <> '{STATE_TABLE}'");
        }
        let rows = connection.texts::<1>(&format!("{sql} ORDER BY 1")).await;
        rows.map(|rows| rows.concat())
    };
    let tables = names(TABLES, "table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')").await?;
    inventory.tables = Vec::from_iter(tables.into_iter().map(|it| server.name_of(&it.into())));
    for (kind, from, condition) in OBJECTS {
        let found = names(from, condition).await?;
        (inventory.objects).extend(found.iter().map(|name| Object::new(kind, name)));
    }

    let grants = connection.texts::<1>("SHOW GRANTS").await?.concat();
    let has = |privilege: &str| grants.iter().any(|it| gives(it, privilege, database));
    let (kinds, lacking): (Vec<_>, Vec<_>) = GUARDED.into_iter().filter(|it| !has(it.1)).unzip();
    if !kinds.is_empty() {
        inventory.findings.push(Finding::advice(
            format!(
                "this user may not see the source's {}, which are not carried",
                kinds.join(", ")
            ),
            format!(
                "to have them listed, grant it {} on the database",
                lacking.join(", ")
            ),
        ));
    }
    Ok(inventory)
}

/// Whether a line of SHOW GRANTS gives the privilege on all of the database.
fn gives(grant: &str, privilege: &str, database: &str) -> bool {
    let Some((given, rest)) = grant.trim_start_matches("GRANT ").split_once(" ON ") else {
        return false;
    };
    let scope = rest
        .split_once(".* TO ")
        .map(|(scope, _)| scope.replace(['`', '\\'], ""));
    scope.is_some_and(|scope| scope == "*" || scope == database)
        && (given.split(", ")).any(|it| it == privilege || it == "ALL PRIVILEGES")
}
