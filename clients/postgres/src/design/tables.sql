-- A `Found` for each table in $1. Catalog columns that Postgres 14 lacks are avoided.
WITH RECURSIVE tree(root, oid, parent, depth) AS (
    SELECT oid, oid, NULL::oid, 0 FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind IN ('r', 'p')
    UNION ALL
    SELECT root, m.oid, tree.oid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid
    JOIN pg_class m ON m.oid = inhrelid AND m.relispartition AND m.relkind IN ('r', 'p')
), member AS (
    SELECT tree.*, m.relname, m.relkind, m.relreplident, m.relpartbound, m.reloptions, n.nspname,
           CASE WHEN depth > 0 THEN json_build_array(n.nspname, m.relname) END AS name
    FROM tree JOIN pg_class m USING (oid) JOIN pg_namespace n ON n.oid = m.relnamespace
)
SELECT m.root::int8, m.oid::int8, m.name,
(SELECT json_build_array(n.nspname, p.relname) FROM pg_class p JOIN pg_namespace n ON n.oid = p.relnamespace
 WHERE p.oid = m.parent AND m.depth > 1) AS parent,
CASE WHEN m.depth > 0 THEN pg_get_expr(m.relpartbound, m.oid) END AS bound,
json_build_object(
    'partitioned_by', CASE m.relkind WHEN 'p' THEN pg_get_partkeydef(m.oid) END,
    'options', (SELECT string_agg(format('%I=%L', option_name, option_value), ', ') FROM pg_options_to_table(m.reloptions)),
    'full_identity', m.relreplident = 'f') AS storage,
ARRAY(
    SELECT a.attname FROM pg_depend d JOIN pg_attribute a ON a.attrelid = m.oid AND a.attnum = d.objsubid
    WHERE m.relkind = 'p' AND d.classid = 'pg_class'::regclass AND d.objid = m.oid
      AND d.refclassid = d.classid AND d.refobjid = m.oid AND d.deptype = 'i' ORDER BY a.attnum
) AS partition_columns,
ARRAY(
    SELECT json_build_array(attname, array_to_string(attmissingval, '')) FROM pg_attribute
    WHERE attrelid = m.oid AND atthasmissing AND NOT attisdropped
) AS older_rows,
ARRAY(
    SELECT json_build_object(
        'number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8, 'typmod', a.atttypmod,
        'xmin', a.xmin::text,
        'not_null', a.attnotnull AND NOT EXISTS (
            SELECT FROM pg_constraint WHERE conrelid = m.oid AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated),
        'longest', (
            WITH RECURSIVE base(oid, typmod) AS (
                SELECT a.atttypid, a.atttypmod
                UNION ALL SELECT typbasetype, typtypmod FROM base JOIN pg_type USING (oid) WHERE typtype = 'd')
            SELECT typmod - 4 FROM base WHERE oid IN (1042, 1043) AND typmod >= 4),
        'native', json_build_object(
            'type', format_type(a.atttypid, a.atttypmod),
            'collation', nullif(a.attcollation, t.typcollation)::regcollation::text,
            'generated', CASE WHEN a.attgenerated <> '' THEN (
                SELECT json_build_object(
                    'expression', pg_get_expr(ad.adbin, m.oid), 'stored', a.attgenerated = 's',
                    'inputs', coalesce(array_agg(DISTINCT input.attname) FILTER (WHERE input.attnum <> a.attnum), '{}'),
                    'custom', count(*) FILTER (WHERE d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_ts_config'::regclass)
                        AND d.refobjid >= 16384
                        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = d.refclassid AND objid = d.refobjid AND deptype = 'e')) > 0)
                FROM pg_depend d
                LEFT JOIN pg_attribute input ON d.refclassid = 'pg_class'::regclass AND d.refobjid = m.oid
                    AND input.attrelid = m.oid AND input.attnum = d.refobjsubid AND input.attnum > 0
                -- Before 15 the column depends on what it uses, and since then its expression does.
                WHERE (d.classid, d.objid, d.objsubid) IN (('pg_attrdef'::regclass, ad.oid, 0), ('pg_class'::regclass, m.oid, a.attnum))
            ) END),
        'default', CASE WHEN a.attgenerated = '' AND ad.oid IS NOT NULL THEN json_build_array(ad.oid::text, pg_get_expr(ad.adbin, m.oid)) END,
        'identity', nullif(a.attidentity::text, ''),
        'sequences', ARRAY(
            SELECT json_build_object('oid', s.oid::text, 'name', json_build_array(m.nspname, s.relname),
                'of_identity', d.deptype = 'i', 'numbering', {numbering})
            FROM pg_depend d JOIN pg_class s ON s.oid = d.objid JOIN pg_sequence ON seqrelid = s.oid
            WHERE (ad.oid IS NOT NULL OR a.attidentity <> '') AND d.classid = 'pg_class'::regclass
              AND d.refclassid = d.classid AND d.refobjid = m.oid AND d.refobjsubid = a.attnum ORDER BY s.oid))
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef ad ON ad.adrelid = m.oid AND ad.adnum = a.attnum
    WHERE m.depth = 0 AND a.attrelid = m.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
) AS columns,
ARRAY(
    SELECT json_build_object(
        'oid', coalesce(k.oid, x.oid)::text, 'name', x.relname,
        'unique', i.indisunique, 'exclusion', i.indisexclusion,
        'primary', i.indisprimary AND i.indimmediate, 'identity', i.indisreplident AND m.relreplident = 'i',
        'plain', x.relam = 403 AND i.indexprs IS NULL AND i.indpred IS NULL AND i.indimmediate AND NOT i.indisexclusion
            AND (i.indnatts = i.indnkeyatts OR NOT i.indisunique),
        'constraint', pg_get_constraintdef(k.oid),
        'options', CASE WHEN k.contype <> 'x' THEN (
            SELECT string_agg(format('%I=%L', option_name, option_value), ', ') FROM pg_options_to_table(x.reloptions)) END,
        'using', substr(pg_get_indexdef(x.oid), 1 + length(format('CREATE %sINDEX %I ON %s%I.%I ',
            CASE WHEN i.indisunique THEN 'UNIQUE ' END, x.relname, CASE x.relkind WHEN 'I' THEN 'ONLY ' END, m.nspname, m.relname))),
        'columns', ARRAY(
            SELECT attname FROM pg_attribute a WHERE attrelid = m.oid AND attnum > 0 AND NOT attisdropped AND (
                attnum = ANY (i.indkey) OR (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND EXISTS (
                    SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = x.oid
                        AND refclassid = classid AND refobjid = m.oid AND refobjsubid = a.attnum))
            ORDER BY array_position(i.indkey::int2[], attnum), attnum))
    FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
    LEFT JOIN pg_constraint k ON k.conrelid = m.oid AND k.conindid = x.oid AND k.contype IN ('p', 'u', 'x')
    WHERE i.indrelid = m.oid AND i.indisvalid AND NOT x.relispartition ORDER BY x.relname
) AS indexes,
ARRAY(
    SELECT json_build_object(
        'oid', k.oid::text, 'name', k.conname,
        -- Older servers have no NOT NULL that is NOT VALID.
        'definition', CASE k.contype WHEN 'n' THEN (
            SELECT format('CHECK (%I IS NOT NULL) NOT VALID', attname) FROM pg_attribute WHERE attrelid = m.oid AND attnum = k.conkey[1])
            ELSE pg_get_constraintdef(k.oid) END,
        'columns', ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = m.oid AND attnum > 0 AND NOT attisdropped
                -- 0 stands for the whole row.
                AND k.conkey && ARRAY[attnum, 0::int2]
            ORDER BY array_position(k.conkey, attnum), attnum),
        'refers', (
            SELECT json_build_object(
                'table', json_build_object('db', current_database(), 'schema', n.nspname, 'table', f.relname),
                'sql_name', f.oid::regclass::text, 'on_delete', k.confdeltype, 'on_update', k.confupdtype,
                'columns', ARRAY(
                    SELECT attname FROM pg_attribute WHERE attrelid = f.oid AND attnum = ANY (k.confkey)
                    ORDER BY array_position(k.confkey, attnum)))
            FROM pg_class f JOIN pg_namespace n ON n.oid = f.relnamespace WHERE f.oid = k.confrelid))
    FROM pg_constraint k
    WHERE k.conrelid = m.oid AND (k.contype IN ('c', 'f') OR k.contype = 'n' AND NOT k.convalidated)
      AND k.conparentid = 0 AND (m.depth = 0 OR k.coninhcount = 0) ORDER BY k.conname
) AS constraints
FROM member m ORDER BY m.root, m.depth, m.oid
