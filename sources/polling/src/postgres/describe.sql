-- A `Found` for each of the tables and views in $1, which is JSON: pairs of schema and name.
SELECT c.oid::int8, c.relkind AS kind,
json_build_object('db', current_database(), 'schema', n.nspname, 'table', c.relname) AS name,
coalesce(has_schema_privilege(n.oid, 'USAGE') AND NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
      AND NOT has_column_privilege(c.oid, attnum, 'SELECT')), false) AS readable,
c.relrowsecurity AND row_security_active(c.oid) AS row_security,
ARRAY(
    SELECT json_build_object(
        'number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8, 'typmod', a.atttypmod,
        'not_null', a.attnotnull,
        'indexed', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indkey[0] = a.attnum AND indisvalid),
        'sequence', CASE WHEN a.atthasdef OR a.attidentity <> '' THEN (
            SELECT json_build_object(
                'oid', s.oid::int8, 'name', s.oid::regclass::text, 'file', s.relfilenode::int8,
                'cache', seqcache, 'increment', seqincrement,
                'readable', coalesce(has_sequence_privilege(s.oid, 'SELECT, USAGE'), false))
            FROM pg_sequence JOIN pg_class s ON s.oid = seqrelid
            WHERE seqrelid IN (
                SELECT objid FROM pg_depend
                WHERE classid = c.tableoid AND refclassid = c.tableoid AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i'
                UNION ALL
                SELECT refobjid FROM pg_attrdef ad JOIN pg_depend ON classid = ad.tableoid AND objid = ad.oid AND refclassid = c.tableoid
                WHERE adrelid = c.oid AND adnum = a.attnum)
            ORDER BY s.oid LIMIT 1) END)
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
) AS columns,
-- As for the log: the index that REPLICA IDENTITY names, else the primary key, unless it is deferrable.
coalesce((
    SELECT indkey[0:indnkeyatts - 1] FROM pg_index
    WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (indisprimary OR (indisreplident AND c.relreplident = 'i'))
    ORDER BY indisreplident AND c.relreplident = 'i' DESC LIMIT 1), '{}') AS key
FROM json_array_elements($1::json) AS asked(pair)
JOIN pg_namespace n ON n.nspname = (pair ->> 0)::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (pair ->> 1)::name
