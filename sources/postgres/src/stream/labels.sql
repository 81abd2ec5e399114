-- The type $1 and the types that it is made of. The walk starts at a domain that stands for the column.
WITH RECURSIVE made_of(id, kind, parts) AS (
    SELECT 0::oid, 'd'::"char", ARRAY[$1::oid]
    UNION
    SELECT t.oid, t.typtype, CASE
        WHEN t.typtype = 'd' THEN ARRAY[t.typbasetype]
        WHEN t.typtype = 'e' THEN ARRAY(SELECT e.oid FROM pg_enum e WHERE e.enumtypid = t.oid)
        WHEN t.typtype = 'c' THEN ARRAY(
            SELECT a.atttypid FROM pg_attribute a
            WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)
        WHEN t.typoutput = 'array_out'::regproc THEN ARRAY[t.typelem]
        ELSE ARRAY(SELECT r.rngsubtype FROM pg_range r WHERE t.oid IN (r.rngtypid, r.rngmultitypid)) END
    FROM made_of JOIN pg_type t ON t.oid = ANY (made_of.parts)
    WHERE made_of.kind <> 'e' AND t.oid >= 16384
)
SELECT id::int8 AS id, kind::text AS kind, parts::int8[] AS parts FROM made_of WHERE id <> 0
