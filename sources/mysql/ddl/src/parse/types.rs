//! A column's type, under all the names that it goes by.

use rowtide_client_mysql::definition::{DataType, Size};

use super::Cursor;
use crate::lexer::Token;
use crate::session::Mode;
use crate::statement::Declared;

/// The most bits of precision that `FLOAT(p)` keeps in four bytes.
const FLOAT_BITS: u32 = 24;
const DEFAULT_VECTOR_LENGTH: u32 = 2048;

const VARYING: &[&str] = &["VARYING", "VARCHAR", "VARCHARACTER"];

impl Cursor<'_> {
    /// Reads a column's name and type.
    pub(super) fn declaration(&mut self) -> Option<Declared> {
        let name = self.name()?;
        let spelling = self.type_name().filter(|_| !self.doubts_types)?;
        let mut column = Declared {
            name,
            ty: DataType::Json,
            capacity: None,
            charset: None,
            rounds: false,
            unsigned: false,
            nullable: None,
            default: None,
            auto_increment: false,
            generated: None,
            constrains: false,
        };
        column.ty = match &*spelling {
            "enum" => DataType::Enum(self.bracketed(|this| this.label().map(Into::into))?),
            "set" => DataType::Set(self.bracketed(|this| this.label().map(Into::into))?),
            _ => {
                let numbers = match self.at_symbol('(') {
                    true => self.bracketed(Self::number)?,
                    false => Vec::new(),
                };
                while self.at_any(&["SIGNED", "UNSIGNED", "ZEROFILL"]) {
                    column.unsigned |= !self.at("SIGNED");
                    self.advance();
                }
                (self.number_type(&spelling, &numbers, &mut column))
                    .or_else(|| self.string_type(&spelling, &numbers, &mut column))
                    .or_else(|| other_type(&spelling, &numbers))?
            }
        };
        Some(column)
    }

    /// In lower case, with names of several words reduced to one.
    fn type_name(&mut self) -> Option<String> {
        let Token::Word(word) = self.advance() else {
            return None;
        };
        let word = word.to_ascii_lowercase();
        let reduced = match &*word {
            "double" if self.eat("PRECISION") => "double",
            "char" | "character" if self.eat("VARYING") => "varchar",
            "national" | "nchar" => {
                if word == "national" {
                    self.eat_any(&["CHAR", "CHARACTER"]);
                }
                match self.eat_any(VARYING) {
                    true => "nvarchar",
                    false => "nchar",
                }
            }
            "long" if self.eat("VARBINARY") => "mediumblob",
            "long" => {
                self.eat_any(&[
                    "CHAR VARYING",
                    "CHARACTER VARYING",
                    "VARCHAR",
                    "VARCHARACTER",
                ]);
                "mediumtext"
            }
            _ => return Some(word),
        };
        Some(reduced.into())
    }

    fn label(&mut self) -> Option<String> {
        // The server itself writes `?` for some characters, and escapes whatever the mode.
        let (is_shown, is_raw) = (self.is_shown, self.session.has(Mode::NoBackslashEscapes));
        let is_doubtful =
            |it: &String| is_shown && (it.contains('?') || is_raw && it.contains('\\'));
        let is_null = self.session.mariadb_has(Mode::EmptyStringIsNull);
        (self.text()).filter(|label| !(is_doubtful(label) || is_null && label.is_empty()))
    }

    fn number_type(&self, name: &str, numbers: &[u32], column: &mut Declared) -> Option<DataType> {
        let unsigned = column.unsigned;
        let int = |bytes| DataType::Int { bytes, unsigned };
        let small = |place: usize| u8::try_from(numbers.get(place).copied().unwrap_or(0)).ok();
        let ty = match name {
            "bool" | "boolean" => DataType::Boolean,
            "tinyint" | "int1" if numbers == [1] && !unsigned => DataType::Boolean,
            "tinyint" | "int1" => int(1),
            "smallint" | "int2" => int(2),
            "mediumint" | "middleint" | "int3" => int(3),
            "int" | "integer" | "int4" => int(4),
            "bigint" | "int8" => int(8),
            "serial" => {
                column.auto_increment = true;
                column.nullable = Some(false);
                DataType::Int {
                    bytes: 8,
                    unsigned: true,
                }
            }
            "decimal" | "dec" | "numeric" | "fixed" => DataType::Decimal {
                precision: small(0).map(|digits| if digits == 0 { 10 } else { digits })?,
                scale: small(1)?,
            },
            "float" | "float4" if matches!(numbers, [bits] if *bits > FLOAT_BITS) => {
                DataType::Double
            }
            "float" | "float4" => DataType::Float,
            "real" if self.session.has(Mode::RealAsFloat) => DataType::Float,
            "real" | "double" | "float8" => DataType::Double,
            "bit" => DataType::Bit(small(0)?.max(1)),
            _ => return None,
        };
        column.rounds = matches!(ty, DataType::Float | DataType::Double) && numbers.len() == 2;
        Some(ty)
    }

    fn string_type(&self, name: &str, numbers: &[u32], column: &mut Declared) -> Option<DataType> {
        let length = numbers.first().copied();
        let ty = match name {
            "char" | "character" | "nchar" | "binary" => DataType::Char(length.unwrap_or(1)),
            "varchar" | "varcharacter" | "nvarchar" | "varbinary" => DataType::Varchar(length?),
            "tinytext" | "tinyblob" => DataType::Text(Size::Tiny),
            "text" | "blob" => {
                column.capacity = length.filter(|&length| length > 0 || !self.is_mariadb());
                DataType::Text(Size::Plain)
            }
            "mediumtext" | "mediumblob" => DataType::Text(Size::Medium),
            "longtext" | "longblob" => DataType::Text(Size::Long),
            "json" if self.is_mariadb() => DataType::Text(Size::Long),
            _ => return None,
        };
        column.charset = match name {
            "nchar" | "nvarchar" => Some("utf8mb3".into()),
            "json" => Some("utf8mb4".into()),
            _ if name.ends_with("binary") || name.ends_with("blob") => Some("binary".into()),
            _ => None,
        };
        Some(ty)
    }
}

fn other_type(name: &str, numbers: &[u32]) -> Option<DataType> {
    let first = numbers.first().copied();
    let digits = u8::try_from(first.unwrap_or(0)).ok().filter(|it| *it <= 6);
    Some(match name {
        "year" | "sql_tsi_year" if first != Some(2) => DataType::Year,
        "date" => DataType::Date,
        "time" => DataType::Time(digits?),
        "datetime" => DataType::Datetime(digits?),
        "timestamp" => DataType::Timestamp(digits?),
        "json" => DataType::Json,
        "vector" => DataType::Vector(first.unwrap_or(DEFAULT_VECTOR_LENGTH)),
        "uuid" => DataType::Uuid,
        "inet4" => DataType::Inet4,
        "inet6" => DataType::Inet6,
        _ => return DataType::geometry(name),
    })
}
