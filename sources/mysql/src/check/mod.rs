//! Finds, all at once, what stands between a user and a running pipeline.
//!
//! It runs at every start, where only blockers count and it must be quick. Advice, and whatever
//! reads every table, is left to a [thorough](Demand::thorough) check.

mod grants;
mod setup;
mod tables;
mod values;

use std::time::Duration;

use rowtide_client_mysql::{Connection, describe};
use rowtide_model::source::Demand;
use rowtide_model::{Finding, Name, Result};

use self::grants::Grants;
pub(crate) use self::grants::hidden_parent;
use self::setup::Setup;
pub(crate) use self::tables::{unlogged_cascade, unreadable};
use crate::server::Server;

/// For a pipeline that goes on after a restart of the server, or on another.
pub(crate) async fn refuse_setup(connection: &mut Connection, database: &str) -> Result<()> {
    let setup = Setup::read(connection).await?;
    Finding::refuse_blockers(&setup.blockers(connection, database).await?)
}

/// For how long the server keeps its binlog, if it tells.
pub(crate) async fn retention(connection: &mut Connection) -> Result<Option<Duration>> {
    let setup = Setup::read(connection).await?;
    Ok(setup.retention_seconds().map(Duration::from_secs))
}

pub(crate) async fn check(
    connection: &mut Connection,
    server: &Server,
    demand: &Demand,
) -> Result<Vec<Finding>> {
    if let Some(too_old) = setup::too_old(connection.server()) {
        return Ok(vec![too_old]);
    }
    let setup = Setup::read(connection).await?;
    let database = &setup.fold(server.address.database());
    let grants = Grants::read(connection, database).await?;
    let all = tables::list(connection, database, &setup).await?;
    let exists = |name: &str| all.contains_key(name);
    let mut captured = all.clone();
    captured.retain(|name, _| server.captures(&demand.tables, name, exists));

    let mut findings = grants.to_read(connection, &captured).await?;
    if demand.streams {
        findings.extend(grants.to_stream(connection).await?);
        findings.extend(setup.blockers(connection, database).await?);
        findings.extend(grants.to_lock(connection, &captured, demand).await?);
        findings.extend(tables::cascades(connection, server, demand, database, &captured).await?);
    }
    if !demand.thorough {
        return Ok(findings);
    }
    if demand.streams && !demand.temporary {
        findings.extend(setup.advice(connection).await?);
    }
    let names = Vec::from_iter(all.keys().map(|name| server.name_of(name)));
    findings.extend(Finding::of_misspelt(&demand.tables, &names));
    let names = Vec::<Name>::from_iter(captured.into_keys());
    let mut flags = Vec::new();
    for (name, definition) in describe(connection, database, Some(&names)).await?.tables {
        let name = server.name_of(&name);
        match definition {
            Ok(definition) => {
                let scan = values::Scan::new(server, demand, &name, &definition);
                findings.extend(scan.run(connection, &mut flags).await?);
            }
            Err(error) => findings.push(tables::unreadable(&name, &error)),
        }
    }
    findings.extend(values::boolean_advice(&flags));
    Ok(findings)
}
