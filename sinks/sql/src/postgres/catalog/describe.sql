-- A `Described` for the relation $2 in the schema $1.
WITH RECURSIVE c AS (
    SELECT c.*, current_setting('session_replication_role') = 'replica' AS replica
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2
), tree(oid) AS (
    SELECT oid FROM c
    UNION ALL
    SELECT inhrelid FROM c, tree JOIN pg_inherits ON inhparent = tree.oid WHERE c.relkind = 'p'
), foreign_key AS (
    -- No index finds a constraint by the table that it refers to, but it depends on that table.
    SELECT k.* FROM pg_constraint k WHERE contype = 'f' AND conparentid = 0 AND oid = ANY (ARRAY(
        SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (ARRAY(SELECT oid FROM tree))
            AND classid = 'pg_constraint'::regclass))
)
SELECT c.relkind IN ('r', 'p') AS is_table, c.replica, quote_ident(current_user) AS role,
row_security_active(c.oid) AS row_security,
has_schema_privilege(c.relnamespace, 'USAGE') AS may_reach,
ARRAY(SELECT wanted FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) wanted WHERE NOT has_table_privilege(c.oid, wanted)) AS missing_rights,
c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_heirs,
has_table_privilege(c.oid, 'TRUNCATE')
    AND NOT EXISTS (SELECT FROM foreign_key WHERE conrelid NOT IN (SELECT oid FROM tree))
    AND NOT EXISTS (SELECT FROM tree JOIN pg_constraint ON conrelid = tree.oid WHERE condeferrable) AS truncates,
ARRAY(
    SELECT json_build_object(
        'name', a.attname, 'not_null', a.attnotnull, 'has_default', a.atthasdef OR a.attidentity <> '',
        'generated', a.attgenerated <> '', 'fixed', a.attidentity = 'a',
        'type', (SELECT ({resolved}) FROM (VALUES (a.atttypid, a.atttypmod, a.attcollation)) given(type, typmod, coll)),
        'sequence', CASE WHEN a.atthasdef OR a.attidentity <> '' THEN (
            SELECT seqrelid::regclass::text FROM (
                SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid
                    AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i'
                UNION ALL
                SELECT refobjid FROM pg_attrdef ad JOIN pg_depend ON classid = ad.tableoid AND objid = ad.oid
                WHERE adrelid = c.oid AND adnum = a.attnum AND refclassid = 'pg_class'::regclass
                  AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%::regclass)'
            ) used(oid) JOIN pg_sequence ON seqrelid = used.oid
            WHERE has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT') LIMIT 1) END)
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
) AS columns,
ARRAY(
    SELECT to_json(ARRAY(
        SELECT attname FROM generate_series(0, indnkeyatts - 1) place
        JOIN pg_attribute ON attrelid = c.oid AND attnum = indkey[place] ORDER BY place))
    FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indexprs IS NULL AND indpred IS NULL
    ORDER BY NOT indisprimary, indexrelid
) AS unique_keys,
ARRAY(
    SELECT x.relname FROM tree JOIN pg_index ON indrelid = tree.oid JOIN pg_class x ON x.oid = indexrelid WHERE NOT x.relispartition
    UNION
    SELECT conname FROM c JOIN pg_constraint ON conrelid = c.oid
) AS names,
ARRAY(
    SELECT json_build_object(
        'name', k.conname, 'definition', pg_get_constraintdef(k.oid),
        'from', json_build_object('schema', fn.nspname, 'table', f.relname),
        'to', json_build_object('schema', tn.nspname, 'table', t.relname),
        'cascades', k.confdeltype NOT IN ('a', 'r') OR k.confupdtype NOT IN ('a', 'r'))
    FROM foreign_key k
    JOIN pg_class f ON f.oid = k.conrelid JOIN pg_namespace fn ON fn.oid = f.relnamespace
    JOIN pg_class t ON t.oid = k.confrelid JOIN pg_namespace tn ON tn.oid = t.relnamespace
    WHERE NOT c.replica ORDER BY k.oid
) AS references,
ARRAY(
    SELECT json_build_object('kind', kind, 'name', quote_ident(name), 'table', relation::regclass::text) FROM (
        SELECT 'trigger', tgname, tgrelid, tgenabled FROM tree JOIN pg_trigger ON tgrelid = tree.oid WHERE NOT tgisinternal AND tgparentid = 0
        UNION ALL
        SELECT 'rule', rulename, ev_class, ev_enabled FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'
    ) reactions(kind, name, relation, enabled)
    WHERE enabled::text IN ('A', CASE WHEN c.replica THEN 'R' ELSE 'O' END) ORDER BY kind, name
) AS reactions
FROM c
