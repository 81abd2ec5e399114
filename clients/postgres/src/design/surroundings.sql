-- A `Found` for each object that the tables in $2 depend on, or for all if $1.
WITH RECURSIVE used(class, oid) AS (
    SELECT 'pg_class'::regclass::oid, unnest($2::oid[])
    UNION
    SELECT next.* FROM used, LATERAL (
        -- What it is made of. A sequence is not made of the table that owns it.
        SELECT refclassid, refobjid FROM pg_depend
        WHERE classid = used.class AND objid = used.oid AND NOT (classid = 'pg_class'::regclass AND refclassid = classid)
        UNION ALL
        -- Its parts: defaults, constraints, indexes, partitions, sequences and members.
        SELECT classid, objid FROM pg_depend
        WHERE refclassid = used.class AND refobjid = used.oid AND deptype IN ('a', 'i')
          AND classid IN ('pg_class'::regclass, 'pg_attrdef'::regclass, 'pg_constraint'::regclass)
          AND NOT EXISTS (SELECT FROM pg_constraint k WHERE classid = 'pg_constraint'::regclass AND k.oid = objid AND contype = 'f')
    ) next
), object(rank, class, oid, namespace, name, kind, parts) AS (
    SELECT 0, tableoid, oid, oid, nspname, to_json('schema'::text), '{}'::oid[] FROM pg_namespace
    UNION ALL
    SELECT 1, tableoid, oid, extnamespace, extname, to_json('extension'::text),
        ARRAY(SELECT refobjid FROM pg_depend WHERE classid = e.tableoid AND objid = e.oid AND refclassid = classid)
    FROM pg_extension e WHERE extname <> 'plpgsql'
    UNION ALL
    -- The columns for the locale differ from version to version.
    SELECT 2, tableoid, oid, collnamespace, collname, json_build_object('collation', concat_ws(', ',
        CASE collprovider WHEN 'c' THEN format('lc_collate = %L, lc_ctype = %L', collcollate, collctype)
        ELSE format('provider = %s, locale = %L', CASE collprovider WHEN 'i' THEN 'icu' ELSE 'builtin' END,
            coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale', collcollate::text)) END,
        CASE WHEN NOT collisdeterministic THEN 'deterministic = false' END,
        'rules = ' || quote_literal(to_jsonb(c) ->> 'collicurules'))), '{}'
    FROM pg_collation c WHERE oid >= 16384
    UNION ALL
    SELECT 3, s.tableoid, s.oid, relnamespace, relname, json_build_object('sequence', {numbering}), '{}'
    FROM pg_sequence JOIN pg_class s ON s.oid = seqrelid
    WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = s.tableoid AND objid = s.oid AND deptype = 'i')
    UNION ALL
    SELECT 4, t.tableoid, t.oid, typnamespace, typname, CASE typtype
        WHEN 'e' THEN json_build_object('enum', ARRAY(
            SELECT json_build_array(oid::int8, enumlabel) FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
        WHEN 'd' THEN json_build_object('domain', json_build_object(
            'base', concat_ws(' COLLATE ', format_type(typbasetype, typtypmod),
                nullif(typcollation, (SELECT typcollation FROM pg_type WHERE oid = t.typbasetype))::regcollation),
            'default', pg_get_expr(typdefaultbin, 0), 'not_null', typnotnull,
            'checks', ARRAY(
                SELECT json_build_array(conname, pg_get_constraintdef(oid)) FROM pg_constraint
                WHERE conrelid = 0 AND contypid = t.oid AND contype = 'c' AND convalidated ORDER BY conname)))
        WHEN 'c' THEN json_build_object('composite', ARRAY(
            SELECT json_build_array(attname, concat_ws(' COLLATE ', format_type(atttypid, atttypmod),
                nullif(attcollation, member.typcollation)::regcollation))
            FROM pg_attribute JOIN pg_type member ON member.oid = atttypid WHERE attrelid = t.typrelid AND attnum > 0 ORDER BY attnum))
        ELSE (
            SELECT json_build_object('range', concat_ws(', ',
                'subtype = ' || format_type(rngsubtype, NULL), 'multirange_type_name = ' || format_type(rngmultitypid, NULL),
                (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault),
                'collation = ' || nullif(rngcollation, (SELECT typcollation FROM pg_type WHERE oid = rngsubtype))::regcollation,
                'canonical = ' || nullif(rngcanonical::oid, 0)::regproc, 'subtype_diff = ' || nullif(rngsubdiff::oid, 0)::regproc))
            FROM pg_range WHERE rngtypid = t.oid) END,
        ARRAY(
            -- An array comes with its element, and a multirange with its range.
            SELECT coalesce((SELECT rngtypid FROM pg_range WHERE rngmultitypid = element), element)
            FROM pg_depend JOIN pg_type part ON refclassid = part.tableoid AND refobjid = part.oid,
                coalesce(nullif(part.typelem, 0), part.oid) element
            WHERE (classid, objid) IN ((t.tableoid, t.oid), ('pg_class'::regclass::oid, nullif(t.typrelid, 0))) ORDER BY 1)
    FROM pg_type t
    WHERE t.oid >= 16384 AND (typtype IN ('e', 'd', 'r') OR typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
)
SELECT o.oid::int8, o.parts::int8[], json_build_object('name', json_build_array(n.nspname, o.name), 'kind', o.kind) AS object
FROM object o JOIN pg_namespace n ON n.oid = o.namespace
WHERE (o.rank = 1 OR n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', '_rowtide'))
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = o.class AND objid = o.oid AND deptype = 'e')
  AND ($1::bool OR (o.class, o.oid) IN (SELECT * FROM used))
ORDER BY o.rank, o.oid
