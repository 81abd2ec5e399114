//! Declared types, and how SQLite treats a value that is stored under one.
//!
//! A declared type only chooses an affinity, by the words in its name, and an affinity converts
//! what it can: <https://sqlite.org/datatype3.html>. The types that we declare convert nothing
//! that we store in them.

use rowtide_model::Type;

use crate::dialect::{Column, ColumnType, Holds};

/// `REAL` would turn -0.0 into 0.0. The word `BLOB` switches affinity off.
const FLOAT: &str = "FLOAT_BLOB";

pub fn natural(ty: &Type) -> ColumnType {
    let declared = match ty {
        Type::Bool => "BOOLEAN",
        Type::Int(_) => "INTEGER",
        Type::Float32 | Type::Float64 => FLOAT,
        Type::Decimal { precision, scale } => &format!("DECIMAL_TEXT({precision},{scale})"),
        Type::Numeric => "DECIMAL_TEXT",
        Type::Text => "TEXT",
        Type::Uuid => "UUID_TEXT",
        Type::Bytes => "BLOB",
        Type::Date => "DATE_TEXT",
        Type::Time => "TIME_TEXT",
        Type::Timestamp => "TIMESTAMP_TEXT",
        Type::Instant => "TIMESTAMPTZ_TEXT",
        Type::Json | Type::List(_) | Type::Map(_) | Type::Struct(_) | Type::Any => "JSON_TEXT",
    };
    ColumnType {
        sql: declared.to_owned(),
        holds: holds(declared, Storage::of(declared, false)),
    }
}

/// `declared` is in upper case.
pub fn holds(declared: &str, storage: Storage) -> Holds {
    match (declared, storage) {
        ("BOOLEAN", _) => Holds::Bool,
        ("BLOB", _) => Holds::Bytes { most: None },
        ("DECIMAL_TEXT", _) => Holds::Numeric,
        ("UUID_TEXT", _) => Holds::Uuid,
        ("JSON_TEXT", _) => Holds::Json,
        ("DATE_TEXT", _) => Holds::Date,
        ("TIME_TEXT", _) => Holds::Time { digits: 6 },
        ("TIMESTAMP_TEXT", _) => Holds::Timestamp { digits: 6 },
        ("TIMESTAMPTZ_TEXT", _) => Holds::Instant { digits: 6 },
        (FLOAT, _) | (_, Storage::Real | Storage::StrictReal) => Holds::Float64,
        (_, Storage::Integer) => Holds::int(64),
        (_, Storage::Text) => decimal(declared).unwrap_or(Holds::TEXT),
        (_, Storage::Untouched | Storage::Decimal | Storage::Numeric) => Holds::Any,
    }
}

fn decimal(declared: &str) -> Option<Holds> {
    let arguments = declared.strip_prefix("DECIMAL_TEXT(")?.strip_suffix(')')?;
    let (precision, scale) = arguments.split_once(',')?;
    let number = |text: &str| text.trim().parse::<u16>().ok().map(i32::from);
    Some(Holds::Decimal {
        whole: number(precision)? - number(scale)?,
        scale: number(scale)?,
    })
}

/// A STRICT table knows only a few names. This is the one that keeps the values of `declared`.
pub fn strict(declared: &str) -> &'static str {
    let declared = declared.trim().to_ascii_uppercase();
    match (&*declared, Storage::of(&declared, true)) {
        ("BLOB", _) => "BLOB",
        ("BOOLEAN", _) | (_, Storage::Integer) => "INTEGER",
        (_, Storage::Text) => "TEXT",
        (_, Storage::StrictReal) => "REAL",
        _ => "ANY",
    }
}

/// A column's affinity, with the further differences that matter to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Storage {
    Integer = b'i',
    Text = b't',
    Untouched = b'u',
    Real = b'r',
    /// It refuses text, so it has no way to hold NaN.
    StrictReal = b's',
    /// NUMERIC affinity in a column that is meant for numbers, where `1.50` and `1.5` are the same.
    Decimal = b'd',
    /// NUMERIC affinity in a column such as `DATETIME` or `STRING`, where they are not.
    Numeric = b'n',
}

impl Storage {
    /// `declared` is in upper case.
    pub fn of(declared: &str, is_strict: bool) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        if has(&["INT"]) {
            Self::Integer
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() || (is_strict && declared == "ANY") {
            Self::Untouched
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            if is_strict {
                Self::StrictReal
            } else {
                Self::Real
            }
        } else if has(&["DEC", "NUM", "MONEY"]) {
            Self::Decimal
        } else {
            Self::Numeric
        }
    }

    /// A [`Column::wire`]: this, and then the SQL for what tells the table's rows apart.
    pub fn wire(self, row_identity: &str) -> String {
        format!("{}{row_identity}", char::from(self as u8))
    }

    #[inline]
    pub fn of_column(column: &Column) -> Self {
        match column.wire.as_bytes().first() {
            Some(b'i') => Self::Integer,
            Some(b't') => Self::Text,
            Some(b'r') => Self::Real,
            Some(b's') => Self::StrictReal,
            Some(b'd') => Self::Decimal,
            Some(b'n') => Self::Numeric,
            _ => Self::Untouched,
        }
    }
}

/// The second part of a [`Storage::wire`].
pub fn row_identity(column: &Column) -> Option<&str> {
    column.wire.get(1..)
}
