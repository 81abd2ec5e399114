//! What must be known of a table to read its rows. DDL in the binlog and `information_schema` both
//! give this, and for the same table they give equal values, ids aside. It is stored with positions.

use std::fmt;

use rowtide_model::Name;
use rowtide_model::design::Reaction;
use serde::{Deserialize, Serialize};

use crate::design::words::same;
use crate::quote_literal;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// In the server's order, invisible ones included. Those that no query can name are left out.
    pub columns: Vec<Column>,
    /// The columns of the primary key; empty if there is none.
    pub key: Vec<Name>,
    /// The column that has `AUTO_INCREMENT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto_increment: Option<Name>,
    /// The character set that new text columns get.
    pub charset: Name,
    /// Whether its engine has transactions and read views, as InnoDB does.
    pub transactional: bool,
    /// Whether it has MariaDB's system versioning, which logs the rows of its history too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versioning: Option<Versioning>,
    /// Sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
}

impl Definition {
    /// Where the column `name` stands. The server ignores letter case in the names of columns.
    pub fn position(&self, name: &str) -> Option<usize> {
        (self.columns.iter()).position(|column| same(&column.name, name))
    }

    /// Where the key's columns stand, in its order.
    pub fn key_positions(&self) -> Vec<usize> {
        Vec::from_iter(self.key.iter().filter_map(|name| self.position(name)))
    }
}

/// The character set that has this name, or that a collation of this name belongs to.
pub fn charset_named(name: &str) -> Name {
    let charset = name.split('_').next().unwrap_or(name).to_lowercase();
    match &*charset {
        "utf8" => "utf8mb3".into(),
        _ => charset.into(),
    }
}

/// The most bytes that one character takes.
pub fn charset_width(charset: &str) -> Option<u32> {
    Some(match charset {
        "armscii8" | "ascii" | "binary" | "cp1250" | "cp1251" | "cp1256" | "cp1257" | "cp850"
        | "cp852" | "cp866" | "dec8" | "geostd8" | "greek" | "hebrew" | "hp8" | "keybcs2"
        | "koi8r" | "koi8u" | "latin1" | "latin2" | "latin5" | "latin7" | "macce" | "macroman"
        | "swe7" | "tis620" => 1,
        "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" | "ucs2" => 2,
        "eucjpms" | "ujis" | "utf8mb3" => 3,
        "gb18030" | "utf16" | "utf16le" | "utf32" | "utf8mb4" => 4,
        _ => return None,
    })
}

/// Whether a character set has every Unicode character.
pub fn has_all_characters(charset: &str) -> bool {
    matches!(
        charset,
        "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030"
    )
}

/// See [`Definition::transactional`].
pub fn is_transactional(engine: &str) -> bool {
    (["InnoDB", "RocksDB"].iter()).any(|known| known.eq_ignore_ascii_case(engine))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Versioning {
    /// `row_start` and `row_end` are logged after the columns, and are not among them.
    Implicit,
    /// Both are among the columns. `end` is no part of [`Definition::key`].
    Explicit { start: Name, end: Name },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: Name,
    /// Stays the same when the column is renamed, and is never used again in this table.
    pub id: u32,
    #[serde(rename = "type")]
    pub ty: DataType,
    /// For text, ENUM and SET. `utf8` is spelt `utf8mb3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charset: Option<Name>,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// What it was called before, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Name>,
    /// The constant that older rows got when the column was added, as `SELECT` shows it; bits
    /// as `b'101'`. Never for a TIMESTAMP, which would depend on the session's time zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_rows: Option<Name>,
}

/// Lengths count characters for text, and bytes for binary types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataType {
    /// A signed `tinyint(1)`, which holds any number that a `tinyint` does.
    Boolean,
    /// `bytes` is 1, 2, 3, 4 or 8.
    Int {
        bytes: u8,
        unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit(u8),
    Year,
    Date,
    /// These three have their count of digits after the second.
    Time(u8),
    Datetime(u8),
    Timestamp(u8),
    Char(u32),
    Varchar(u32),
    Text(Size),
    Binary(u32),
    Varbinary(u32),
    Blob(Size),
    Enum(Vec<Name>),
    Set(Vec<Name>),
    /// MySQL's. MariaDB's JSON is a `longtext`.
    Json,
    /// With its kind in lower case, such as `point` or `geometrycollection`.
    Geometry(Name),
    Vector(u32),
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Tiny,
    Plain,
    Medium,
    Long,
}

impl Size {
    fn prefix(self) -> &'static str {
        ["tiny", "", "medium", "long"][self as usize]
    }
}

impl DataType {
    /// The spatial type that has this lower-case name.
    pub fn geometry(name: &str) -> Option<Self> {
        let kind = match name {
            "geomcollection" => "geometrycollection",
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
            | "multipolygon" | "geometrycollection" => name,
            _ => return None,
        };
        Some(Self::Geometry(kind.into()))
    }
}

/// As SQL, for sessions such as ours.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |labels: &[Name]| Vec::from_iter(labels.iter().map(|it| quote_literal(it)));
        match self {
            Self::Boolean => f.write_str("tinyint(1)"),
            Self::Int { bytes, unsigned } => {
                let size = match bytes {
                    1 => "tiny",
                    2 => "small",
                    3 => "medium",
                    4 => "",
                    _ => "big",
                };
                write!(f, "{size}int{}", if *unsigned { " unsigned" } else { "" })
            }
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Bit(bits) => write!(f, "bit({bits})"),
            Self::Year => f.write_str("year"),
            Self::Date => f.write_str("date"),
            Self::Time(0) => f.write_str("time"),
            Self::Time(digits) => write!(f, "time({digits})"),
            Self::Datetime(0) => f.write_str("datetime"),
            Self::Datetime(digits) => write!(f, "datetime({digits})"),
            Self::Timestamp(0) => f.write_str("timestamp"),
            Self::Timestamp(digits) => write!(f, "timestamp({digits})"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Text(size) => write!(f, "{}text", size.prefix()),
            Self::Binary(length) => write!(f, "binary({length})"),
            Self::Varbinary(length) => write!(f, "varbinary({length})"),
            Self::Blob(size) => write!(f, "{}blob", size.prefix()),
            Self::Enum(labels) => write!(f, "enum({})", list(labels).join(",")),
            Self::Set(labels) => write!(f, "set({})", list(labels).join(",")),
            Self::Json => f.write_str("json"),
            Self::Geometry(kind) => f.write_str(kind),
            Self::Vector(length) => write!(f, "vector({length})"),
            Self::Uuid => f.write_str("uuid"),
            Self::Inet4 => f.write_str("inet4"),
            Self::Inet6 => f.write_str("inet6"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: Name,
    pub columns: Vec<Name>,
    /// `None` if the parent is in the same database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_database: Option<Name>,
    pub parent: Name,
    pub parent_columns: Vec<Name>,
    /// InnoDB treats all but `Cascade` and `SetNull` alike, so those are `NoAction`.
    pub on_delete: Reaction,
    pub on_update: Reaction,
}

impl ForeignKey {
    /// Whether a change to a parent's row can change this table's rows.
    pub fn cascades(&self) -> bool {
        self.on_delete != Reaction::NoAction || self.on_update != Reaction::NoAction
    }
}
