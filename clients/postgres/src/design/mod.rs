//! Reads from the catalog all that a working copy of a table needs, besides its rows.
//!
//! It needs no rights beyond those of any role, runs none of the database's own code, and reads
//! nothing that changes without DDL: two looks at an unaltered table give equal designs.

mod counters;
mod inventory;
pub mod native;
mod preset;
mod surroundings;
mod tables;

pub use counters::read_counters;
pub use inventory::{HiddenSequence, hidden_sequences, not_carried, objects};
pub use preset::of as preset_of;
use rowtide_model::{Error, Result};
use serde::de::DeserializeOwned;
pub use surroundings::{read_surroundings, surroundings_stamp};
pub use tables::read_designs;

use crate::Connection;

/// An expression over the `pg_class` row `c` that changes whenever that table's design may have.
/// It takes no lock.
pub const DESIGN_STAMP: &str = "(
    WITH RECURSIVE members(member) AS (
        SELECT c.oid
        UNION ALL
        SELECT inhrelid FROM members JOIN pg_inherits ON inhparent = member WHERE c.relkind = 'p'
    )
    SELECT md5(string_agg(version, ',' ORDER BY version)) FROM members, LATERAL (
        SELECT concat_ws(':', r.oid, r.xmin, rn.xmin) FROM pg_class r
        JOIN pg_namespace rn ON rn.oid = r.relnamespace WHERE r.oid = member
        UNION ALL
        SELECT concat_ws(':', a.attnum, a.xmin, CASE WHEN a.atttypid >= 16384 THEN (
            SELECT concat_ws(':', t.xmin, (SELECT sum(e.xmin::text::int8) FROM pg_enum e WHERE e.enumtypid IN (t.oid, t.typelem)))
            FROM pg_type t WHERE t.oid = a.atttypid) END)
        FROM pg_attribute a WHERE a.attrelid = member AND a.attnum > 0
        UNION ALL
        SELECT concat_ws(':', ad.oid, (
            SELECT sum(s.xmin::text::int8) FROM pg_depend d JOIN pg_class s ON s.oid = d.refobjid
            WHERE d.classid = ad.tableoid AND d.objid = ad.oid AND d.refclassid = s.tableoid))
        FROM pg_attrdef ad WHERE ad.adrelid = member
        UNION ALL
        SELECT concat_ws(':', k.oid, k.xmin, (
            SELECT concat_ws(':', f.relnamespace::regnamespace, f.relname, ARRAY(
                SELECT a.attname FROM pg_attribute a WHERE a.attrelid = f.oid AND a.attnum = ANY (k.confkey) ORDER BY a.attnum))
            FROM pg_class f WHERE f.oid = k.confrelid))
        FROM pg_constraint k WHERE k.conrelid = member
        UNION ALL
        SELECT concat_ws(':', i.indexrelid, i.xmin, (SELECT x.xmin FROM pg_class x WHERE x.oid = i.indexrelid))
        FROM pg_index i WHERE i.indrelid = member
        UNION ALL
        SELECT (SELECT concat_ws(':', s.xmin, q.xmin) FROM pg_sequence q JOIN pg_class s ON s.oid = q.seqrelid WHERE q.seqrelid = d.objid)
        FROM pg_depend d WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = member AND d.refobjsubid > 0 AND d.classid = d.refclassid
    ) versions(version))";

/// A [`native::Numbering`], from the columns of `pg_sequence`.
const NUMBERING: &str = "json_build_object(
    'type', format_type(seqtypid, NULL), 'start', seqstart, 'increment', seqincrement,
    'min', seqmin, 'max', seqmax, 'cache', seqcache, 'cycle', seqcycle)";

/// Runs a query that prints definitions. The server prints those as they are by then, not as the
/// query saw them, so one that was dropped in between is an error or a NULL. A new look is right.
async fn read_printed<T: DeserializeOwned>(
    connection: &mut Connection,
    sql: &str,
    params: &[&str],
) -> Result<Vec<T>> {
    let mut tries = 0;
    loop {
        tries += 1;
        match connection.query(sql, params).await {
            Err(error)
                if tries < 5 && (error.code().is_none() || is_about_a_dropped_object(&error)) => {}
            rows => return rows,
        }
    }
}

fn is_about_a_dropped_object(error: &Error) -> bool {
    matches!(error.code(), Some("XX000" | "42P01" | "42704"))
}
