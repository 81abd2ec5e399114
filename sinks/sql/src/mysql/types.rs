//! MySQL's types: which to choose for a new column, and what an existing one holds.

use rowtide_client_mysql::design::words::{split, string};
use rowtide_client_mysql::{Server, quote_literal};
use rowtide_model::{Schema, Type, Width};

use super::encode::wire;
use crate::dialect::{ColumnType, ColumnWish, Holds};

/// The most bytes in an InnoDB index entry.
pub const KEY_BYTES: u64 = 3072;
/// The most that we give one column of an index, so that a few numbers fit beside it.
const INDEXED_BYTES: u64 = 2800;
/// All the VARCHARs of a row share 65,535 bytes, and a character counts as four.
const LONGEST_VARCHAR: u64 = 4096;

/// It tells apart any two texts, even those that differ in trailing spaces.
pub fn exact_collation(server: Server) -> &'static str {
    match server.is_mariadb {
        true => "utf8mb4_nopad_bin",
        false => "utf8mb4_0900_bin",
    }
}

/// Whether the server has a way to tell a label with characters of four bytes, such as an emoji.
pub fn tells_wide_labels(server: Server) -> bool {
    !server.is_mariadb && server.version >= (9, 0, 0)
}

/// A type as the server shows it, such as `int(11) unsigned`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SqlType {
    pub base: String,
    /// What stands in its brackets.
    pub arguments: String,
    pub unsigned: bool,
    pub zerofill: bool,
    /// Empty unless it holds text.
    pub collation: String,
}

impl SqlType {
    /// Spells it the same whichever server has shown it.
    pub fn parse(text: &str, collation: &str) -> Self {
        let (base, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
        let bracketed = rest.strip_prefix('(').and_then(|it| it.rsplit_once(')'));
        let (arguments, rest) = bracketed.unwrap_or(("", rest));
        let mut ty = Self {
            base: base.replace("geomcollection", "geometrycollection"),
            arguments: arguments.into(),
            unsigned: rest.contains("unsigned"),
            zerofill: rest.contains("zerofill"),
            collation: collation.replace("utf8_", "utf8mb3_"),
        };
        if ty.has_labels() {
            let labels = split(arguments, ',').into_iter().filter_map(string);
            ty.arguments = Vec::from_iter(labels.map(|label| quote_literal(&label))).join(",");
        } else if base == "year" || ty.usual_width() == Some(ty.argument(0)) {
            ty.arguments.clear();
        }
        ty
    }

    /// The display width that an integer has unless it is given one.
    fn usual_width(&self) -> Option<u64> {
        let sign = u64::from(!self.unsigned);
        Some(match &*self.base {
            "tinyint" => 3 + sign,
            "smallint" => 5 + sign,
            "mediumint" => 8 + sign,
            "int" => 10 + sign,
            "bigint" => 20,
            _ => return None,
        })
    }

    pub fn is_integer(&self) -> bool {
        self.usual_width().is_some()
    }

    pub fn has_labels(&self) -> bool {
        matches!(&*self.base, "enum" | "set")
    }

    pub fn is_geometry(&self) -> bool {
        let kind = self.base.trim_start_matches("multi");
        matches!(kind, "point" | "linestring" | "polygon") || kind.starts_with("geometry")
    }

    pub fn charset(&self) -> &str {
        self.collation.split('_').next().unwrap_or_default()
    }

    /// Reads [`ColumnType::sql`].
    pub fn of(ty: &ColumnType) -> Self {
        // A label may hold the same word.
        let collated = ty.sql.rsplit_once(" COLLATE ");
        let collated = collated.filter(|(_, collation)| !collation.contains('\''));
        let (text, collation) = collated.unwrap_or((&ty.sql, ""));
        Self::parse(text, collation)
    }

    pub fn uncollated(&self) -> String {
        let mut sql = self.base.clone();
        if !self.arguments.is_empty() {
            sql += &format!("({})", self.arguments);
        }
        if self.unsigned {
            sql += " unsigned";
        }
        if self.zerofill {
            sql += " zerofill";
        }
        sql
    }

    pub fn column_type(&self) -> ColumnType {
        let mut sql = self.uncollated();
        if !self.collation.is_empty() {
            sql += &format!(" COLLATE {}", self.collation);
        }
        let holds = self.holds();
        ColumnType { sql, holds }
    }

    /// The number at this place in its brackets, or 0.
    pub fn argument(&self, place: usize) -> u64 {
        let argument = self.arguments.split(',').nth(place);
        argument.and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    fn holds(&self) -> Holds {
        let (first, digits) = (self.argument(0), self.argument(0) as u32);
        let unsigned = |bits: u32| Holds::Int {
            min: 0,
            max: (1 << bits) - 1,
        };
        let int = |bits| {
            if self.unsigned {
                unsigned(bits)
            } else {
                Holds::int(bits)
            }
        };
        let text = |chars, bytes| Holds::Text { chars, bytes };
        let large = match self.base.get(..4) {
            Some("tiny") => Some(0xff),
            Some("medi") => Some(0xff_ffff),
            Some("long") => None,
            _ => Some(0xffff),
        };
        match &*self.base {
            "tinyint" => int(8),
            "smallint" => int(16),
            "mediumint" => int(24),
            "int" => int(32),
            "bigint" => int(64),
            "year" => Holds::Int { min: 0, max: 2155 },
            "bit" if first == 1 => Holds::Bool,
            "bit" => Holds::Any,
            "float" => Holds::Float32,
            "double" => Holds::Float64,
            "decimal" => {
                let scale = self.argument(1) as i32;
                Holds::Decimal {
                    whole: first as i32 - scale,
                    scale,
                }
            }
            "char" | "varchar" => text(Some(first), None),
            "tinytext" | "text" | "mediumtext" | "longtext" => text(None, large),
            "binary" | "varbinary" => Holds::Bytes { most: Some(first) },
            "tinyblob" | "blob" | "mediumblob" | "longblob" => Holds::Bytes { most: large },
            "json" => Holds::Json,
            "uuid" => Holds::Uuid,
            "date" => Holds::Date,
            "time" => Holds::Time { digits },
            "datetime" => Holds::Timestamp { digits },
            "timestamp" => Holds::Instant { digits },
            "vector" => Holds::List(Holds::Float32.into()),
            _ if self.is_geometry() => Holds::Bytes { most: None },
            _ => Holds::Other { rounds: false },
        }
    }

    pub fn wire(&self, server: Server) -> String {
        match &*self.base {
            "char" => wire::CHAR.into(),
            "binary" => wire::BINARY.into(),
            "bit" => format!("{}{}", wire::BITS, self.argument(0)),
            "enum" => [wire::ENUM, &self.labels()].concat(),
            "set" => [wire::SET, &self.labels()].concat(),
            // The oldest that we have seen read every double exactly.
            "json" if server.version < (9, 6, 0) => wire::ROUGH_JSON.into(),
            "year" => wire::YEAR.into(),
            "float" | "double" if !self.arguments.is_empty() => {
                let [digits, scale] = [0, 1].map(|place| self.argument(place) as u8);
                String::from_iter(wire::ROUNDED.chars().chain([digits, scale].map(char::from)))
            }
            "inet4" | "inet6" => String::new(),
            _ if self.is_geometry() => wire::GEOMETRY.into(),
            _ if matches!(self.holds(), Holds::Other { .. }) => wire::REFUSED.into(),
            _ => String::new(),
        }
    }

    /// Those of an ENUM or a SET, with a zero byte between them.
    pub fn labels(&self) -> String {
        let labels = split(&self.arguments, ',').into_iter().filter_map(string);
        Vec::from_iter(labels).join("\0")
    }

    /// The labels of an ENUM or a SET are all different under its collation, and we write no others.
    pub fn is_loose(&self) -> bool {
        let is_exact =
            self.collation.ends_with("_0900_bin") || self.collation.ends_with("_nopad_bin");
        matches!(self.holds(), Holds::Text { .. }) && !is_exact
    }

    /// Whether an index can take only the start of it.
    pub fn is_large(&self) -> bool {
        self.base.ends_with("text") || self.base.ends_with("blob")
    }

    /// The most bytes that it takes in an index, and those of one character if a prefix may do.
    pub fn indexed_size(&self) -> (u64, Option<u64>) {
        let unit = match self.charset() {
            "" | "ascii" | "latin1" => 1,
            "utf8mb3" => 3,
            _ => 4,
        };
        match self.holds() {
            _ if self.is_large() => (u64::MAX, Some(unit)),
            Holds::Text { .. } | Holds::Bytes { most: Some(_) } => {
                (self.argument(0) * unit, Some(unit))
            }
            Holds::Decimal { .. } => (32, None),
            _ => (16, None),
        }
    }
}

/// The type that holds every value of the wish, as far as MySQL has one.
pub fn natural(wish: &ColumnWish<'_>, server: Server) -> SqlType {
    let plain = |sql: &str| SqlType::parse(sql, "");
    let collated = |sql: &str| SqlType::parse(sql, exact_collation(server));
    let share = wish.key_width.map(|width| KEY_BYTES / width.max(1) as u64);
    let room = share.or(wish.indexed.then_some(KEY_BYTES));
    let room = room.map(|bytes| bytes.min(INDEXED_BYTES));
    let text = |longest: Option<u64>| match (longest, room) {
        (_, Some(room)) => collated(&format!(
            "varchar({})",
            longest.unwrap_or(room).min(room / 4)
        )),
        (Some(longest @ ..=LONGEST_VARCHAR), None) => collated(&format!("varchar({longest})")),
        _ => collated("longtext"),
    };
    match wish.schema.ty {
        Type::Bool => plain("tinyint(1)"),
        Type::Int(Width::W8) => plain("tinyint"),
        Type::Int(Width::W16) => plain("smallint"),
        Type::Int(Width::W32) => plain("int"),
        Type::Int(Width::W64) => plain("bigint"),
        Type::Float32 => plain("float"),
        Type::Float64 => plain("double"),
        Type::Decimal {
            precision: precision @ 1..=65,
            scale: scale @ ..=30,
        } => plain(&format!("decimal({precision},{scale})")),
        Type::Numeric => plain("decimal(65,30)"),
        Type::Text => text(longest(wish)),
        Type::Uuid => collated("char(36)"),
        Type::Bytes => room.map_or_else(
            || plain("longblob"),
            |room| plain(&format!("varbinary({room})")),
        ),
        Type::Date => plain("date"),
        Type::Time => plain("time(6)"),
        Type::Timestamp | Type::Instant => plain("datetime(6)"),
        // MariaDB's JSON is text anyway, and MySQL's cannot be indexed.
        _ if !server.is_mariadb && room.is_none() && suits_json(wish.schema) => plain("json"),
        _ => text(None),
    }
}

fn longest(wish: &ColumnWish<'_>) -> Option<u64> {
    let by_name = || {
        let (base, length) = wish
            .schema
            .native
            .as_ref()?
            .strip_suffix(')')?
            .split_once('(')?;
        let is_bounded = matches!(base, "character varying" | "character" | "varchar" | "char");
        length.parse().ok().filter(|_| is_bounded)
    };
    let longest = wish.design.and_then(|design| design.longest);
    longest.or_else(by_name).map(u64::from)
}

/// MySQL's JSON keeps neither spacing nor the order of keys, and reads fractions as doubles.
fn suits_json(schema: &Schema) -> bool {
    fn is_exact(schema: &Schema) -> bool {
        match &schema.ty {
            Type::List(item) => is_exact(item),
            Type::Map(pair) => pair.iter().all(is_exact),
            Type::Struct(fields) => fields.iter().all(|field| is_exact(&field.schema)),
            Type::Float32 | Type::Float64 | Type::Decimal { .. } | Type::Numeric => false,
            Type::Json | Type::Any => false,
            _ => true,
        }
    }
    schema.native.as_deref() == Some("jsonb") || is_exact(schema)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_spelt_alike_whichever_server_shows_it() {
        for (shown, collation, sql) in [
            ("int(10) unsigned", "", "int unsigned"),
            ("tinyint(1)", "", "tinyint(1)"),
            ("int(5) unsigned zerofill", "", "int(5) unsigned zerofill"),
            ("geomcollection", "", "geometrycollection"),
            (
                "set('it''s')",
                "utf8_bin",
                r"set('it\'s') COLLATE utf8mb3_bin",
            ),
            (
                "enum('a) unsigned','b')",
                "latin1_bin",
                "enum('a) unsigned','b') COLLATE latin1_bin",
            ),
        ] {
            let ty = SqlType::parse(shown, collation);
            assert_eq!(ty.column_type().sql, sql);
            assert_eq!(SqlType::of(&ty.column_type()), ty);
        }
    }

    #[test]
    fn labels_are_unquoted() {
        let ty = SqlType::parse(r"enum('','a,b','it''s','c\\d')", "");
        assert_eq!(ty.labels(), "\0a,b\0it's\0c\\d");
    }
}
