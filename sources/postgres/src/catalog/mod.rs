//! Reads what the system catalogs say about tables.
//!
//! The queries avoid functions that lock a table, such as `pg_partition_tree` and the view
//! `pg_publication_tables`, so that a long migration does not hold up every other table.

mod facts;
mod staleness;

use std::collections::BTreeMap;

pub(crate) use facts::{ColumnFacts, Facts, former};
use rowtide_client_postgres::design::DESIGN_STAMP;
use rowtide_client_postgres::{Connection, oid_array, quote_ident};
use rowtide_model::sink::STATE_TABLE;
use rowtide_model::{Name, Result, TableName};
use serde::{Deserialize, Serialize};
pub(crate) use staleness::staleness;

pub(crate) type Oid = u32;

/// How many tables to describe at a time, which bounds the memory of a look.
pub(crate) const CHUNK: usize = 100;

/// What a look at the catalog covers. Only stamps of the same scope can be compared.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub publication: &'a str,
    /// Whether a stamp also changes with the table's design.
    pub designs: bool,
    /// Whether columns come with their [`ColumnNotes`].
    pub notes: bool,
}

/// A table, with little more than what tells whether it has changed.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Listed {
    pub oid: Oid,
    pub db: Name,
    pub schema: Name,
    pub name: Name,
    /// Changes whenever anything in [`Described`] does, except the user's roles. `None` if it
    /// was not asked for.
    pub stamp: Option<String>,
    /// Names the catalog rows by which the publication includes it.
    pub membership: Option<String>,
}

impl Listed {
    pub fn table_name(&self) -> TableName {
        TableName {
            db: self.db.clone(),
            schema: Some(self.schema.clone()),
            table: self.name.clone(),
        }
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct Described {
    #[serde(flatten)]
    pub listed: Listed,
    /// The table's name as SQL, quoted only where it must be.
    pub sql_name: String,
    pub partitioned: bool,
    pub owned: bool,
    pub readable: bool,
    pub row_security: bool,
    /// Whether the publication leaves out some of its rows or columns.
    pub filtered: bool,
    /// Counts dropped columns too.
    pub width: i16,
    /// The table that holds its large values.
    pub toast: Option<Oid>,
    /// Whether the publication lists it, and does not just cover its schema or all tables.
    pub published_by_name: bool,
    pub columns: Vec<Column>,
    /// The table itself, then each partition that holds rows.
    pub members: Vec<Member>,
    /// The partitions that are partitioned in turn.
    #[serde(skip)]
    pub branches: Vec<Member>,
    /// The index that REPLICA IDENTITY names, else the primary key. A deferrable one is no key,
    /// since two rows may share it for a moment.
    pub key: Vec<KeyColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub number: i16,
    pub name: Name,
    pub type_oid: Oid,
    #[serde(default = "no_typmod", skip_serializing_if = "is_no_typmod")]
    pub typmod: i32,
    /// The transaction that last altered it.
    pub xmin: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_null: bool,
    /// Whether older rows take a value from the catalog, as after ADD COLUMN with a default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_missing: bool,
    /// The catalog row of its default, which a change of type replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_enum: bool,
    /// The labels of the enums, and the members of the composites, that its values are made of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<ColumnNotes>,
}

/// The members are those of [`rowtide_model::source::note`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnNotes {
    pub base: Name,
    pub labels: Option<Name>,
    pub default: Option<Name>,
}

fn no_typmod() -> i32 {
    -1
}

fn is_no_typmod(typmod: &i32) -> bool {
    *typmod == no_typmod()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generated {
    pub stored: bool,
    pub expression: String,
    /// The numbers of the columns that it reads.
    pub inputs: Vec<i16>,
    /// Whether it calls a function that is not built in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub custom: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyColumn {
    pub number: i16,
    /// The schema of the `=` that its index uses, unless that is `pg_catalog`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operators: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Member {
    #[serde(flatten)]
    pub storage: Storage,
    pub sql_name: String,
    branch: bool,
    pub logged: bool,
    pub foreign: bool,
    pub full_identity: bool,
    /// The columns by which its log identifies a row, unless that is all of them.
    pub identity: Vec<Name>,
    /// Whether it was created as a partition, so that each of its rows went through the log.
    pub born_attached: bool,
    pub toasted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Storage {
    pub oid: Oid,
    /// The relfilenode, which a rewrite or a truncate changes. 0 for a partitioned table.
    pub file: Oid,
    /// The transaction that made it a partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached: Option<u32>,
}

impl Described {
    pub fn column(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }
}

pub(crate) fn qualified(name: &TableName) -> String {
    format!(
        "{}.{}",
        quote_ident(name.schema.as_deref().unwrap_or("public")),
        quote_ident(&name.table)
    )
}

/// The tables to make stamps for, which is most of what a list costs the server.
pub(crate) enum Stamped<'a> {
    All,
    /// Those of these names, in any schema.
    Named(Vec<&'a str>),
}

impl Stamped<'_> {
    pub const NONE: Self = Self::Named(Vec::new());
}

/// Every table that holds the user's rows. A partitioned table stands for its partitions.
pub(crate) async fn list(
    connection: &mut Connection,
    scope: Scope<'_>,
    stamped: Stamped<'_>,
) -> Result<Vec<Listed>> {
    let (condition, names) = match stamped {
        Stamped::All => ("true", None),
        Stamped::Named(names) => (
            "c.relname IN (SELECT json_array_elements_text($2::json)::name)",
            Some(serde_json::Value::from(names).to_string()),
        ),
    };
    let sql = format!(
        "SELECT {} {} ORDER BY n.nspname, c.relname",
        listed(connection, scope, condition),
        from_tables()
    );
    let params = Vec::from_iter([scope.publication].into_iter().chain(names.as_deref()));
    connection.query(&sql, &params).await
}

/// Those of `oids` that still exist.
pub(crate) async fn describe(
    connection: &mut Connection,
    scope: Scope<'_>,
    oids: &[Oid],
) -> Result<Vec<Described>> {
    if oids.is_empty() {
        return Ok(Vec::new());
    }
    let details = include_str!("describe.sql").replace("{tree}", TREE);
    let details = details.replace("{notes}", if scope.notes { NOTES } else { "NULL" });
    let sql = format!(
        "SELECT {}, {details} {} AND c.oid = ANY ($2::oid[]) ORDER BY n.nspname, c.relname",
        listed(connection, scope, "true"),
        from_tables()
    );
    let mut tables: Vec<Described> = connection
        .query(&sql, &[scope.publication, &oid_array(oids.iter().copied())])
        .await?;
    for table in &mut tables {
        table.branches = Vec::from_iter(table.members.extract_if(.., |member| member.branch));
    }
    Ok(tables)
}

/// [`STATE_TABLE`] holds the positions of the pipelines that write to this database.
fn from_tables() -> String {
    format!(
        "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         LEFT JOIN pg_publication pub ON pub.pubname = $1
         LEFT JOIN pg_publication_rel pr ON pr.prpubid = pub.oid AND pr.prrelid = c.oid
         WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't' AND c.oid >= 16384
           AND n.nspname <> 'information_schema' AND c.relname <> '{STATE_TABLE}'
           AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')"
    )
}

/// The table `c` and its partitions at any depth.
const TREE: &str = "
    WITH RECURSIVE tree(oid, attached) AS (
        SELECT c.oid, NULL::xid
        UNION ALL
        SELECT i.inhrelid, i.xmin FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid WHERE c.relkind = 'p'
    )";

/// The [`ColumnNotes`] of the column `a`. A default names no column, so printing it needs no table,
/// and takes no lock.
const NOTES: &str = r"(
    WITH RECURSIVE walk(depth, type, typmod) AS (
        SELECT 0, a.atttypid, a.atttypmod
        UNION ALL
        SELECT depth + 1, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END
        FROM walk JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typoutput = 'array_out'::regproc
    )
    SELECT json_build_object(
        'base', format_type(type, typmod),
        'labels', (SELECT string_agg(replace(enumlabel, ',', '\,'), ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = type),
        'default', (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = ''))
    FROM walk ORDER BY depth DESC LIMIT 1)";

fn listed(connection: &Connection, scope: Scope<'_>, is_stamped: &str) -> String {
    let design = if scope.designs { DESIGN_STAMP } else { "NULL" };
    let by_schema = match connection.server_version() {
        ..150_000 => "NULL",
        _ => {
            // The dependency changes when the table leaves the schema, even if it comes back.
            "(SELECT pn.oid || '/' || d.xmin FROM pg_publication_namespace pn, pg_depend d
              WHERE pnpubid = pub.oid AND pnnspid = n.oid AND classid = 'pg_class'::regclass AND objid = c.oid
                AND refclassid = 'pg_namespace'::regclass LIMIT 1)"
        }
    };
    // A change to the publication's own row may have switched an operation off for a while.
    let membership = format!(
        "pub.xmin::text || '/' || CASE WHEN pub.puballtables THEN pub.oid::text ELSE coalesce({by_schema}, pr.oid::text) END"
    );
    format!(
        "c.oid::int8, current_database() AS db, n.nspname AS schema, c.relname AS name, {membership} AS membership,
         CASE WHEN {is_stamped} THEN md5(concat_ws(';', c.oid, c.xmin, c.relfilenode, n.xmin, {membership}, ({design}),
             (SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
             (SELECT string_agg(xmin::text, ',' ORDER BY indexrelid) FROM pg_index WHERE indrelid = c.oid),
             CASE c.relkind WHEN 'p' THEN ({TREE}
                 SELECT string_agg(concat_ws(',', oid, p.xmin, attached), ',' ORDER BY oid) FROM tree JOIN pg_class p USING (oid)) END,
             (SELECT md5(string_agg(xmin::text, ',' ORDER BY oid)) FROM pg_enum),
             (SELECT md5(string_agg(a.xmin::text, ',' ORDER BY attrelid, attnum))
              FROM pg_class t JOIN pg_attribute a ON attrelid = t.oid WHERE t.relkind = 'c')
         )) END AS stamp"
    )
}
