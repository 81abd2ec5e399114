//! Reads how far sequences have come, which the log does not say.

use rowtide_model::design::Counter;
use rowtide_model::{Result, TableName};

use super::is_about_a_dropped_object;
use crate::{Connection, oid_array};

/// Reading a sequence locks it until the statement ends, and the server has room for few locks.
const AT_A_TIME: usize = 500;

const LOCK_NOT_AVAILABLE: &str = "55P03";

/// Which tables take numbers from which sequences, by an identity or a default.
pub(super) const USES: &str = "(
    SELECT refobjid, objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i'
    UNION
    SELECT adrelid, refobjid FROM pg_attrdef ad JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    JOIN pg_type t ON t.oid = atttypid AND typcategory = 'N'
    JOIN pg_depend ON classid = ad.tableoid AND objid = ad.oid JOIN pg_sequence ON seqrelid = refobjid
    WHERE refclassid = 'pg_class'::regclass
) uses(user_oid, sequence_oid)";

/// The relations that a migration holds.
const LOCKED: &str = "(
    SELECT relation FROM pg_locks JOIN pg_database d ON d.oid = database
    WHERE relation IS NOT NULL AND datname = current_database()
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock'))";

/// The sequences that the role may read and that have moved, and again under its table's name
/// each ascending one that is a table's only one. One that a migration has locked is left for the
/// next call. The connection must have no transaction open.
pub async fn read_counters(connection: &mut Connection) -> Result<Vec<Counter>> {
    let listed = connection
        .rows(
            "SELECT oid FROM pg_sequence JOIN pg_class c ON oid = seqrelid
             WHERE (relpersistence = 'p' OR relpersistence = 'u' AND NOT pg_is_in_recovery())
               AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
             ORDER BY oid",
        )
        .await?;
    let oids = listed.into_iter().flatten().flatten();
    let oids = Vec::from_iter(oids.filter_map(|oid| oid.parse().ok()));
    let mut counters = Vec::new();
    for oids in oids.chunks(AT_A_TIME) {
        let oids = oid_array(oids.iter().copied());
        let rows = match read(connection, &oids).await {
            // It was locked or dropped just now, which a second look sees.
            Err(error)
                if error.code() == Some(LOCK_NOT_AVAILABLE)
                    || is_about_a_dropped_object(&error) =>
            {
                read(connection, &oids).await?
            }
            rows => rows?,
        };
        counters.extend(rows.into_iter().filter_map(counter));
    }
    Ok(counters)
}

async fn read(connection: &mut Connection, oids: &str) -> Result<Vec<Vec<Option<String>>>> {
    // One that was restarted has no last value, and only its own row says where it stands.
    let uncalled = format!(
        "SET LOCAL lock_timeout = '250ms';
         SELECT format('WHEN %1$s THEN (SELECT last_value - %2$s FROM %3$s WHERE (last_value::numeric - %4$s) / %2$s >= 1)',
                       seqrelid, seqincrement, seqrelid::regclass, seqstart)
         FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid WHERE CASE
             WHEN c.oid = ANY ('{oids}'::oid[]) AND has_schema_privilege(relnamespace, 'USAGE')
                 AND has_sequence_privilege(c.oid, 'SELECT') AND c.oid NOT IN {LOCKED}
             THEN pg_sequence_last_value(c.oid) IS NULL END"
    );
    let uncalled = connection.rows(&uncalled).await?;
    let uncalled = Vec::from_iter(uncalled.into_iter().flatten().flatten()).join(" ");
    let sql = format!(
        "SET LOCAL lock_timeout = '250ms';
         WITH sequences AS MATERIALIZED (SELECT c.oid, CASE
             WHEN has_sequence_privilege(c.oid, 'SELECT, USAGE') AND c.oid NOT IN {LOCKED}
             THEN coalesce(pg_sequence_last_value(c.oid), CASE c.oid::int8 WHEN 0 THEN NULL::int8 {uncalled} END) END AS last
         FROM pg_class c WHERE c.oid = ANY ('{oids}'::oid[])
         ), counters(oid, last) AS (
             TABLE sequences UNION ALL SELECT user_oid, last FROM sequences s
             JOIN (SELECT user_oid, min(sequence_oid::int8)::oid FROM {USES} GROUP BY 1 HAVING count(*) = 1) one(user_oid, oid) USING (oid)
             JOIN pg_sequence ON seqrelid = s.oid WHERE seqincrement > 0 AND NOT seqcycle AND last > 0
         )
         SELECT current_database(), nspname, relname, relkind, last
         FROM counters JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY c.oid"
    );
    connection.rows(&sql).await
}

fn counter(row: Vec<Option<String>>) -> Option<Counter> {
    let [db, schema, name, kind, last] = row.try_into().ok()?;
    Some(Counter {
        name: TableName {
            db: db?.into(),
            schema: Some(schema?.into()),
            table: name?.into(),
        },
        of_table: kind? != "S",
        last: last?.parse().ok()?,
    })
}
