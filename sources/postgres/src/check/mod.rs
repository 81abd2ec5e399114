//! Finds, all at once, what stands between a user and a running pipeline.

mod server;
mod tables;

use rowtide_client_postgres::Connection;
use rowtide_client_postgres::design::not_carried;
use rowtide_model::source::Demand;
use rowtide_model::{ErrorKind, Finding, Result, Severity, TableName};

use self::tables::rereads;
pub(crate) use self::tables::{Obstacle, Rules, set_full_identity};
use crate::catalog::{self, CHUNK, Listed};
use crate::publication::Publication;
use crate::{Config, slot};

pub(crate) async fn check(
    connection: &mut Connection,
    config: &Config,
    demand: &Demand,
) -> Result<Vec<Finding>> {
    let publication = &Publication::new(config, demand);
    let server_version = connection.server_version();
    if server_version < 140_000 {
        return Ok(vec![Finding::blocker(
            format!("this is Postgres {}", server_version / 10_000),
            "upgrade to Postgres 14 or later",
        )]);
    }
    let slot = slot::find(connection, &slot::name_of(config, &demand.pipeline)).await?;
    let resuming = slot.is_some();
    let options = publication.options(connection).await?;
    let setup = server::Setup::read(connection).await?;
    let mut findings = Vec::new();
    if demand.streams {
        if let Some(slot) = slot.filter(|it| it.plugin != "pgoutput" && !demand.temporary) {
            findings.push(Finding::blocker(
                format!("replication slot {} was made for {}, and not for pgoutput", slot.name, slot.plugin),
                "move its reader to pgoutput first, or choose another slot.name, which takes a new copy",
            ));
        }
        findings.extend(setup.findings(demand, resuming, publication.grows && options.is_none()));
        findings.extend(
            options
                .as_ref()
                .and_then(|options| publication.omitted_operations(options)),
        );
    }

    let scope = publication.scope(false);
    let all = catalog::list(connection, scope, catalog::Stamped::NONE).await?;
    if !resuming {
        refuse_misspelt(
            demand,
            &all.iter().map(Listed::table_name).collect::<Vec<_>>(),
        )?;
    }
    let picked: Vec<_> = all
        .iter()
        .filter(|table| demand.tables.matches(&table.table_name()))
        .map(|table| table.oid)
        .collect();
    let rules = Rules {
        publication: demand.streams.then_some(publication),
        via_root: options
            .as_ref()
            .map_or(publication.via_root, |options| options.via_root),
        server_version,
        role: &setup.role,
    };
    let mut tables = Vec::new();
    for oids in picked.chunks(CHUNK) {
        let mut chunk = catalog::describe(connection, scope, oids).await?;
        if demand.consent && set_full_identity(connection, &rules, &chunk).await? {
            chunk = catalog::describe(connection, scope, oids).await?;
        }
        tables.extend(
            chunk
                .into_iter()
                .filter(|table| rereads(table) || !rules.obstacles(table).is_empty()),
        );
    }
    // The remedy is then a publication of every table.
    if options.is_none() && tables.iter().any(|table| !table.owned) {
        tables = catalog::describe(connection, scope, &picked).await?;
    }

    let of_tables = rules.findings(&tables, options.is_some());
    // Once a pipeline runs, a new table that cannot be captured yet must not keep the others down.
    // The tracker still stops for a table that was being captured.
    findings.extend(of_tables.into_iter().map(|finding| Finding {
        severity: if resuming {
            Severity::Advice
        } else {
            finding.severity
        },
        ..finding
    }));
    findings.extend(match demand.mirrored {
        true => left_behind(connection).await?,
        false => rules.advice(&tables),
    });
    Ok(findings)
}

/// Says what the database has that a mirror of its tables lacks.
pub(crate) async fn left_behind(connection: &mut Connection) -> Result<Option<Finding>> {
    let kinds = not_carried(connection).await?;
    let kinds = Vec::from_iter(
        kinds
            .iter()
            .map(|(kind, count)| format!("{kind} ({count})")),
    );
    Ok((!kinds.is_empty()).then(|| Finding::advice(
format!("these are not carried to the target: {}", kinds.join(", ")),
"to bring them to Postgres, load `pg_dump --schema-only --section=pre-data` into the empty target first, \
             and `--section=post-data`, which holds the triggers, when you switch over",
)))
}

/// Fails if a pattern of `--tables` matches none of `names`.
pub(crate) fn refuse_misspelt(demand: &Demand, names: &[TableName]) -> Result<()> {
    let findings = Finding::of_misspelt(&demand.tables, names);
    Finding::refuse_blockers(&findings).map_err(|error| error.with_kind(ErrorKind::Usage))
}
