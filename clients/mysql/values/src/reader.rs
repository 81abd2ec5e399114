//! What a column's values mean. The binlog, a query and a default each unpack their own encoding
//! and end here, which is why they agree.

use std::sync::Arc;

use bumpalo::collections::String as ArenaString;
use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::quote_ident;
use rowtide_model::{Arena, Context, Name, Result, Schema, Type, Value, Width, decimal};

use crate::Mapping;
use crate::charset::Charset;
use crate::fault::{Decoded, Fault, OrMalformed};

pub fn schema(column: &Column, mapping: Mapping) -> Schema {
    let mapping = mapping.suited(&column.ty);
    let ty = match &column.ty {
        _ if mapping.boolean => Type::Bool,
        DataType::Boolean => Type::Int(Width::W8),
        DataType::Int { bytes, unsigned } => integer(u32::from(*bytes) * 8 + u32::from(*unsigned)),
        DataType::Bit(1) => Type::Bool,
        DataType::Bit(bits) => integer(u32::from(*bits) + 1),
        DataType::Year => Type::Int(Width::W16),
        DataType::Decimal { precision, scale } => Type::Decimal {
            precision: (*precision).into(),
            scale: (*scale).into(),
        },
        DataType::Float => Type::Float32,
        DataType::Double => Type::Float64,
        DataType::Date => Type::Date,
        DataType::Time(_) => Type::Time,
        DataType::Datetime(_) => Type::Timestamp,
        DataType::Timestamp(_) => Type::Instant,
        DataType::Char(_) | DataType::Varchar(_) | DataType::Text(_) => Type::Text,
        DataType::Enum(_) | DataType::Set(_) | DataType::Inet4 | DataType::Inet6 => Type::Text,
        DataType::Binary(_) | DataType::Varbinary(_) | DataType::Blob(_) => Type::Bytes,
        DataType::Geometry(_) => Type::Bytes,
        DataType::Json => Type::Json,
        DataType::Vector(_) => Type::List(Arc::new(Schema::required(Type::Float32))),
        DataType::Uuid => Type::Uuid,
    };
    Schema {
        optional: column.nullable || mapping.zero_date_as_null,
        native: Some(column.ty.to_string().into()),
        ..Schema::required(ty)
    }
}

/// The narrowest type with so many bits, the sign included.
fn integer(bits: u32) -> Type {
    match bits {
        ..=8 => Type::Int(Width::W8),
        9..=16 => Type::Int(Width::W16),
        17..=32 => Type::Int(Width::W32),
        33..=64 => Type::Int(Width::W64),
        _ => Type::Decimal {
            precision: 20,
            scale: 0,
        },
    }
}

/// What a whole number becomes.
#[derive(Clone, Copy)]
enum Whole {
    Int,
    Bool,
    Decimal,
}

pub(crate) struct Reader {
    pub name: Name,
    pub ty: DataType,
    pub mapping: Mapping,
    whole: Whole,
    charset: Charset,
    /// MariaDB may store a negative zero, but no query shows its sign.
    hides_sign_of_zero: bool,
}

impl Reader {
    /// One that takes text as UTF-8.
    pub fn new(column: &Column, mapping: Mapping) -> Self {
        Self {
            name: column.name.clone(),
            ty: column.ty.clone(),
            mapping: mapping.suited(&column.ty),
            whole: match schema(column, mapping).ty {
                Type::Bool => Whole::Bool,
                Type::Decimal { .. } => Whole::Decimal,
                _ => Whole::Int,
            },
            charset: Charset::Utf8,
            hides_sign_of_zero: false,
        }
    }

    /// One for each column, which takes text in the column's own character set.
    pub fn all(
        definition: &Definition,
        mappings: &[Mapping],
        is_mariadb: bool,
    ) -> Result<Vec<Self>> {
        let reader = |(place, column): (usize, &Column)| {
            let mut reader = Self::new(column, mappings.get(place).copied().unwrap_or_default());
            reader.hides_sign_of_zero = is_mariadb;
            if let Some(name) = Charset::needed_by(column) {
                reader.charset = Charset::named(name)
                    .during(|| format!("cannot read column {}", quote_ident(&column.name)))?;
            }
            Ok(reader)
        };
        definition.columns.iter().enumerate().map(reader).collect()
    }

    #[inline]
    pub fn whole<'a>(&self, number: i128, arena: &'a Arena) -> Decoded<Value<'a>> {
        match self.whole {
            Whole::Int => Ok(Value::Int(number.try_into().ok().or_malformed()?)),
            Whole::Bool if matches!(number, 0 | 1) => Ok(Value::Bool(number == 1)),
            Whole::Bool => Err(Fault::NotBoolean),
            Whole::Decimal => Ok(Value::Decimal(decimal::unscaled(number, arena), 0)),
        }
    }

    #[inline]
    pub fn float<F: Default + PartialEq>(&self, number: F) -> F {
        match self.hides_sign_of_zero && number == F::default() {
            true => F::default(),
            false => number,
        }
    }

    #[inline]
    pub fn text<'a>(&self, bytes: &'a [u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        let text = self.charset.decode(bytes, arena);
        let text = text.ok_or(Fault::NoUnicode)?;
        Ok(self.mapped(text, arena))
    }

    /// A CHAR, whose spaces at the end are padding.
    #[inline]
    pub fn padded<'a>(&self, bytes: &'a [u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        let text = self.charset.decode(bytes, arena);
        let text = text.ok_or(Fault::NoUnicode)?;
        Ok(self.mapped(text.trim_end_matches(' '), arena))
    }

    #[inline]
    fn mapped<'a>(&self, text: &'a str, arena: &'a Arena) -> Value<'a> {
        match self.mapping.strip_nul && text.contains('\0') {
            true => Value::Text(arena.alloc_str(&text.replace('\0', ""))),
            false => Value::Text(text),
        }
    }

    /// A document as text.
    #[inline]
    pub fn json<'a>(&self, text: &'a [u8], arena: &'a Arena) -> Decoded<Value<'a>> {
        let text = simdutf8::basic::from_utf8(text).or(Err(Fault::NoUnicode))?;
        match self.mapping.strip_nul && text.contains(NUL) {
            true => Ok(Value::Text(arena.alloc_str(&without_escaped_nul(text)))),
            false => Ok(Value::Text(text)),
        }
    }

    /// An ENUM's number. 0 is what the server stores in place of a wrong label.
    #[inline]
    pub fn label<'a>(&self, all: &'a [Name], number: u64, arena: &'a Arena) -> Decoded<Value<'a>> {
        let label = match number.checked_sub(1) {
            None => "",
            Some(place) => all.get(place as usize).or_malformed()?,
        };
        Ok(self.mapped(label, arena))
    }

    /// A SET's bits.
    pub fn labels<'a>(&self, all: &[Name], mut bits: u64, arena: &'a Arena) -> Decoded<Value<'a>> {
        let mut text = ArenaString::new_in(arena);
        while bits != 0 {
            // As in the server, an empty label at the front gets no comma after it.
            if !text.is_empty() {
                text.push(',');
            }
            text.push_str(all.get(bits.trailing_zeros() as usize).or_malformed()?);
            bits &= bits - 1;
        }
        Ok(self.mapped(text.into_bump_str(), arena))
    }
}

const NUL: &str = r"\u0000";

pub(crate) fn without_escaped_nul(json: &str) -> String {
    // Between escaped backslashes, every backslash begins an escape.
    Vec::from_iter(json.split(r"\\").map(|piece| piece.replace(NUL, ""))).join(r"\\")
}

pub(crate) fn vector<'a>(bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
    let (floats, []) = bytes.as_chunks() else {
        return Err(Fault::Malformed);
    };
    let floats = (floats.iter()).map(|bytes| Value::Float32(f32::from_le_bytes(*bytes)));
    Ok(Value::List(arena.alloc_slice_fill_iter(floats)))
}
