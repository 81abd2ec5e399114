-- A `Resolved` for the type `given.type` with `given.typmod` and `given.coll`. The walk goes down
-- through domains and at most one array.
WITH RECURSIVE walk(depth, type, typmod, delimiter, not_null) AS (
    SELECT 0, given.type, given.typmod, NULL::text, false
    UNION ALL
    SELECT depth + 1,
           CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE walk.typmod END,
           CASE t.typtype WHEN 'd' THEN delimiter ELSE (SELECT typdelim::text FROM pg_type WHERE oid = t.typelem) END,
           not_null OR t.typnotnull AND delimiter IS NULL
    FROM walk JOIN pg_type t ON t.oid = walk.type
    WHERE t.typtype = 'd' OR t.typoutput = 'array_out'::regproc AND delimiter IS NULL
)
SELECT json_build_object(
    'sql', concat_ws(' COLLATE ', format_type(given.type, given.typmod), nullif(nullif(given.coll, 0), own.typcollation)::regcollation),
    'base', format_type(base.type, -1), 'modified_base', format_type(base.type, base.typmod),
    'scalar', scalar.type::int8, 'typmod', scalar.typmod, 'delimiter', scalar.delimiter,
    'is_enum', st.typtype = 'e', 'not_null', scalar.not_null, 'has_default', own.typdefaultbin IS NOT NULL,
    'counts_bytes', getdatabaseencoding() = 'SQL_ASCII',
    'loose', st.oid = 1042 OR st.typname = 'citext' OR EXISTS (
        SELECT FROM pg_collation WHERE oid = coalesce(given.coll, own.typcollation) AND NOT collisdeterministic))
FROM pg_type own,
     (SELECT * FROM walk WHERE delimiter IS NULL ORDER BY depth DESC LIMIT 1) base,
     (SELECT * FROM walk ORDER BY depth DESC LIMIT 1) scalar JOIN pg_type st ON st.oid = scalar.type
WHERE own.oid = given.type AND own.typtype <> 'p'
