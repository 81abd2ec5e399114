//! What a table map says beside the types, as far as `binlog_row_metadata` has it: signs, character
//! sets, names and labels. We need none of it, but it shows up a definition that has gone stale.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_client_mysql::design::words::same;
use rowtide_model::{Arena, Name};

use super::code::*;
use super::layout::Stored;
use crate::bytes::{byte, counted, packed};
use crate::charset::{Charset, names};
use crate::fault::{Decoded, OrMalformed};

const SIGNS: u8 = 1;
const COMMON_CHARSET: u8 = 2;
const EACH_CHARSET: u8 = 3;
const NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const COMMON_LABEL_CHARSET: u8 = 10;
const EACH_LABEL_CHARSET: u8 = 11;

/// What the map says of one column.
#[derive(Clone, Default)]
pub(super) struct Extras<'a> {
    pub name: Option<&'a [u8]>,
    is_unsigned: Option<bool>,
    collation: Option<u64>,
    labels: Option<Vec<&'a [u8]>>,
}

impl<'a> Extras<'a> {
    /// Each field of `optional` lists only the columns that it concerns.
    pub fn all(stored: &[Stored], mut optional: &'a [u8], is_mariadb: bool) -> Decoded<Vec<Self>> {
        let mut all = vec![Self::default(); stored.len()];
        while !optional.is_empty() {
            let (field, mut data) = (byte(&mut optional)?, counted(&mut optional)?);
            let concerned = (all.iter_mut().zip(stored))
                .filter(|(_, stored)| concerns(field, stored.code, is_mariadb));
            let mut columns = Vec::from_iter(concerned.map(|(extras, _)| extras));
            if let COMMON_CHARSET | COMMON_LABEL_CHARSET = field {
                let common = Some(packed(&mut data)?);
                columns.iter_mut().for_each(|it| it.collation = common);
                while !data.is_empty() {
                    let exception = columns.get_mut(packed(&mut data)? as usize);
                    exception.or_malformed()?.collation = Some(packed(&mut data)?);
                }
                continue;
            }
            for (place, column) in columns.into_iter().enumerate() {
                match field {
                    SIGNS => {
                        let bits = data.get(place / 8).or_malformed()?;
                        column.is_unsigned = Some(bits << (place % 8) >= 0x80);
                    }
                    NAMES => column.name = Some(counted(&mut data)?),
                    SET_LABELS | ENUM_LABELS => {
                        let labels = (0..packed(&mut data)?).map(|_| counted(&mut data));
                        column.labels = Some(labels.collect::<Decoded<_>>()?);
                    }
                    _ => column.collation = Some(packed(&mut data)?),
                }
            }
        }
        Ok(all)
    }

    /// In what `column` differs, if it does.
    pub fn difference(&self, column: &Column) -> Option<&'static str> {
        if (self.name).is_some_and(|name| !same(&String::from_utf8_lossy(name), &column.name)) {
            return Some("name");
        }
        let is_unsigned = match column.ty {
            DataType::Int { unsigned, .. } => Some(unsigned),
            DataType::Boolean => Some(false),
            _ => None,
        };
        if differ(is_unsigned, self.is_unsigned) {
            return Some("sign");
        }
        let charset = match column.ty {
            DataType::Binary(_) | DataType::Varbinary(_) | DataType::Blob(_) => Some("binary"),
            _ => column.charset.as_deref(),
        };
        if differ(charset, self.collation.and_then(names::of_collation)) {
            return Some("character set");
        }
        match (&column.ty, &self.labels) {
            (DataType::Enum(ours) | DataType::Set(ours), Some(theirs)) => {
                (!same_labels(ours, theirs, charset)).then_some("list of labels")
            }
            _ => None,
        }
    }
}

fn differ<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> bool {
    ours.zip(theirs)
        .is_some_and(|(ours, theirs)| ours != theirs)
}

/// The map has them in the column's character set. Those that are no text there are not compared.
fn same_labels(ours: &[Name], theirs: &[&[u8]], charset: Option<&str>) -> bool {
    let (charset, arena) = (charset.and_then(Charset::known), Arena::new());
    let is_same = |(ours, theirs): (&Name, &&[u8])| {
        let theirs = charset.unwrap_or(Charset::Utf8).decode(theirs, &arena);
        !differ(Some(&**ours), theirs)
    };
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same)
}

fn concerns(field: u8, code: u8, is_mariadb: bool) -> bool {
    match field {
        SIGNS => matches!(
            code,
            TINY | SHORT | INT24 | LONG | LONGLONG | DECIMAL | FLOAT | DOUBLE | YEAR
        ),
        COMMON_CHARSET | EACH_CHARSET => match code {
            STRING | VARCHAR | BLOB | COMPRESSED_VARCHAR | COMPRESSED_BLOB | VECTOR => true,
            GEOMETRY => is_mariadb,
            _ => false,
        },
        NAMES => true,
        SET_LABELS => code == SET,
        ENUM_LABELS => code == ENUM,
        COMMON_LABEL_CHARSET | EACH_LABEL_CHARSET => matches!(code, ENUM | SET),
        _ => false,
    }
}
