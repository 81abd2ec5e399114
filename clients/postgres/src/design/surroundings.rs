//! Reads what tables are made of: schemas, extensions, collations, sequences and types.

use std::collections::HashSet;

use rowtide_model::{Name, Result};
use serde::Deserialize;

use super::native::{Native, Object, Surroundings};
use super::{NUMBERING, read_printed};
use crate::{Connection, oid_array};

#[derive(Deserialize)]
struct Found {
    oid: u32,
    /// The types or extensions that must be there first.
    parts: Vec<u32>,
    object: Object,
}

/// [`Surroundings`] as text: of the whole database, or just what `tables` depend on. The latter
/// also changes with the designs of those tables.
pub async fn read_surroundings(
    connection: &mut Connection,
    tables: Option<&[u32]>,
) -> Result<Name> {
    let sql = include_str!("surroundings.sql").replace("{numbering}", NUMBERING);
    let (all, oids) = (
        tables.is_none().to_string(),
        oid_array(tables.unwrap_or_default().iter().copied()),
    );
    Surroundings(parts_first(
        read_printed(connection, &sql, &[&all, &oids]).await?,
    ))
    .to_text()
}

/// The order of creation nearly does, but a type can gain a member of a younger type.
fn parts_first(mut waiting: Vec<Found>) -> Vec<Object> {
    let mut missing: HashSet<u32> = waiting.iter().map(|found| found.oid).collect();
    let mut ordered = Vec::with_capacity(waiting.len());
    loop {
        let before = ordered.len();
        let ready = waiting.extract_if(.., |found| {
            let waits = |part: &u32| *part != found.oid && missing.contains(part);
            let is_ready = !found.parts.iter().any(waits);
            if is_ready {
                missing.remove(&found.oid);
            }
            is_ready
        });
        ordered.extend(ready.map(|found| found.object));
        if ordered.len() == before {
            ordered.extend(waiting.into_iter().map(|found| found.object));
            return ordered;
        }
    }
}

/// Changes whenever the surroundings of the whole database do. It takes no lock.
pub async fn surroundings_stamp(connection: &mut Connection) -> Result<String> {
    let sql = "
        SELECT md5(string_agg(concat(id, ':', version), ',' ORDER BY id, version::text)) FROM (
            SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_'
            UNION ALL SELECT oid, xmin FROM pg_extension
            UNION ALL SELECT oid, xmin FROM pg_collation WHERE oid >= 16384
            UNION ALL SELECT oid, xmin FROM pg_enum
            UNION ALL SELECT oid, xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('e', 'd', 'r', 'm')
            UNION ALL SELECT oid, xmin FROM pg_constraint WHERE contypid > 0
            UNION ALL SELECT oid, xmin FROM pg_class WHERE relkind IN ('c', 'S') AND relpersistence <> 't'
            UNION ALL SELECT oid, s.xmin FROM pg_sequence s JOIN pg_class ON oid = seqrelid WHERE relpersistence <> 't'
            UNION ALL SELECT oid, a.xmin FROM pg_class JOIN pg_attribute a ON attrelid = oid WHERE relkind = 'c'
        ) versions(id, version)";
    let rows = connection.rows(sql).await?;
    Ok(rows.into_iter().flatten().flatten().collect())
}
