//! The column that the server makes of a declaration.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_model::Name;

use crate::charset::{capacity, holds, size_for, width};
use crate::session::Session;
use crate::statement::{Declared, Generated};

/// The character sets of one statement.
pub struct Charsets {
    pub default: Name,
    /// That of `CONVERT TO`, which overrides even a declared one.
    pub converted: Option<Name>,
}

/// It has no id yet, and the primary key may still make it NOT NULL.
pub fn declare(declared: &Declared, charsets: &Charsets, session: &Session) -> Option<Column> {
    let mut column = Column {
        name: declared.name.clone(),
        id: 0,
        ty: declared.ty.clone(),
        charset: None,
        nullable: is_nullable(declared, session)?,
        generated: declared.generated.is_some(),
        former_names: Vec::new(),
        older_rows: None,
    };
    if !has_charset(&column.ty) {
        return Some(column);
    }
    // MySQL may then make it larger than was said.
    if charsets.converted.is_some() && matches!(column.ty, DataType::Text(_)) {
        return None;
    }
    let own = declared.charset.as_ref().unwrap_or(&charsets.default);
    let charset = match &charsets.converted {
        Some(converted) if **own != *"binary" => converted,
        _ => own,
    };
    if let Some(length) = declared.capacity {
        column.ty = DataType::Text(size_for(u64::from(length) * width(charset)?));
    }
    if let DataType::Enum(labels) | DataType::Set(labels) = &mut column.ty
        && **charset != *"binary"
    {
        for label in labels {
            *label = label.trim_end_matches(' ').into();
        }
    }
    encode(&mut column, charset, session)?;
    Some(column)
}

/// What `CONVERT TO` does to a column that no other clause names.
pub fn convert(column: &mut Column, charset: &Name, session: &Session) -> Option<()> {
    let old = match &column.charset {
        Some(old) if old != charset && **old != *"binary" => old,
        _ => return Some(()),
    };
    match &mut column.ty {
        DataType::Text(size) => *size = size_for(capacity(*size) / width(old)? * width(charset)?),
        DataType::Enum(labels) | DataType::Set(labels) => {
            // The server may keep the bytes of a label, and so read other characters from them.
            let is_like_ascii = |it: &str| !matches!(it, "ucs2" | "utf16" | "utf16le" | "utf32");
            let same_bytes = (is_like_ascii(old) && is_like_ascii(charset))
                && (labels.iter().all(|label| label.is_ascii())
                    || (old.starts_with("utf8") && charset.starts_with("utf8")));
            same_bytes.then_some(())?;
        }
        _ => {}
    }
    encode(column, charset, session)
}

fn has_charset(ty: &DataType) -> bool {
    use DataType::*;
    matches!(ty, Char(_) | Varchar(_) | Text(_) | Enum(_) | Set(_))
}

fn encode(column: &mut Column, charset: &Name, session: &Session) -> Option<()> {
    let longest_varchar = if session.dialect.is_mariadb {
        65_532
    } else {
        65_535
    };
    let width = width(charset)?;
    match &column.ty {
        // A strict `sql_mode` would have refused the statement.
        &DataType::Varchar(length) if u64::from(length) * width > longest_varchar => {
            column.ty = DataType::Text(size_for(u64::from(length) * width));
        }
        DataType::Enum(labels) | DataType::Set(labels) => {
            (labels.iter().all(|label| holds(charset, label))).then_some(())?;
        }
        _ => {}
    }
    if **charset == *"binary" {
        match column.ty {
            DataType::Char(length) => column.ty = DataType::Binary(length),
            DataType::Varchar(length) => column.ty = DataType::Varbinary(length),
            DataType::Text(size) => column.ty = DataType::Blob(size),
            _ => {}
        }
    }
    column.charset = has_charset(&column.ty).then(|| charset.clone());
    Some(())
}

fn is_nullable(declared: &Declared, session: &Session) -> Option<bool> {
    match (declared.generated, declared.nullable, &declared.ty) {
        (Some(Generated::RowStart | Generated::RowEnd), ..) => Some(false),
        (Some(Generated::Formula), ..) if session.dialect.is_mariadb => Some(true),
        (_, None, DataType::Timestamp(_)) => session.explicit_timestamp_defaults,
        (_, stated, _) => Some(stated.unwrap_or(true)),
    }
}
