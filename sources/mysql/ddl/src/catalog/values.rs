//! What DDL does to the values of existing rows, of which the binlog says nothing.
//!
//! A wrong "unchanged" leaves a sink with wrong rows for good, and a wrong "changed" costs a copy.
//! So only the cases listed here count as unchanged.

use rowtide_client_mysql::definition::{Column, DataType};

use crate::charset::{capacity, width};
use crate::session::{Mode, Session};
use crate::statement::Declared;

/// How a statement treats the values that it copies.
pub struct Copying<'a> {
    pub session: &'a Session,
    /// Whether a value that does not fit would have failed the statement.
    pub is_strict: bool,
    /// Whether the table has generated columns, which may read how another column is written.
    pub has_formulas: bool,
}

impl Copying<'_> {
    /// `declared` is `None` for a column that only `CONVERT TO` or a key has changed.
    pub fn keeps_values(
        &self,
        old: &Column,
        was_numbered: bool,
        new: &Column,
        declared: Option<&Declared>,
    ) -> bool {
        let loses_nulls = old.nullable && !new.nullable;
        // Even a strict mode turns NULL into the present time there.
        if loses_nulls && (!self.is_strict || matches!(new.ty, DataType::Timestamp(_))) {
            return false;
        }
        if let Some(declared) = declared {
            let keeps_zeros = was_numbered || self.session.has(Mode::NoAutoValueOnZero);
            let renumbers = declared.auto_increment && (old.nullable || !keeps_zeros);
            let clamps = declared.unsigned && !self.is_strict && range(&new.ty).is_none();
            if renumbers || clamps || declared.rounds || new.generated {
                return false;
            }
        }
        self.keeps_characters(old, new) && self.fits(old, new)
    }

    fn keeps_characters(&self, old: &Column, new: &Column) -> bool {
        let charsets = (old.charset.as_deref(), new.charset.as_deref());
        old.charset == new.charset || charsets == (Some("utf8mb3"), Some("utf8mb4"))
    }

    fn fits(&self, old: &Column, new: &Column) -> bool {
        use DataType::*;
        let width = old.charset.as_deref().and_then(width).unwrap_or(1);
        let pads = self.session.has(Mode::PadCharToFullLength);
        let shows_alike = !self.has_formulas;
        if let (Some(from), Some(to)) = (range(&old.ty), range(&new.ty)) {
            // Arithmetic differs between signed and unsigned numbers.
            let computes_alike = shows_alike || (from.0 == 0) == (to.0 == 0);
            return computes_alike && (self.is_strict || (to.0 <= from.0 && from.1 <= to.1));
        }
        if let (Some(from), Decimal { .. }, Some(to)) = (digits(&old.ty), &new.ty, digits(&new.ty))
        {
            let keeps_fraction = from.1 == to.1 || (from.1 < to.1 && shows_alike);
            return keeps_fraction && (self.is_strict || from.0 <= to.0);
        }
        match (&old.ty, &new.ty) {
            (from, to) if from == to => true,
            (Char(_), Varchar(_) | Text(_)) if pads => false,
            // Even a strict mode cuts off spaces, so no text may get less room.
            (Char(from), Char(to) | Varchar(to))
            | (Varchar(from), Varchar(to))
            | (Varbinary(from), Varbinary(to)) => from <= to,
            (Char(length) | Varchar(length), Text(size)) | (Varbinary(length), Blob(size)) => {
                u64::from(*length) * width <= capacity(*size)
            }
            (Text(from), Text(to)) | (Blob(from), Blob(to)) => from <= to,
            (Enum(from), Enum(to)) | (Set(from), Set(to)) => to.starts_with(from),
            (Time(from), Time(to)) => from < to && shows_alike,
            // A lax mode may turn a date that it finds invalid into zeros.
            (Datetime(from), Datetime(to)) => from < to && shows_alike && self.is_strict,
            // MySQL goes through local time, in which an hour comes twice each autumn.
            (Timestamp(from), Timestamp(to)) => {
                from < to && shows_alike && self.session.dialect.is_mariadb
            }
            _ => false,
        }
    }
}

/// The least and the greatest value of an integer type.
pub fn range(ty: &DataType) -> Option<(i128, i128)> {
    let (bytes, unsigned) = match *ty {
        DataType::Boolean => (1, false),
        DataType::Int { bytes, unsigned } => (bytes.min(8), unsigned),
        _ => return None,
    };
    let count = 1_i128 << (8 * bytes);
    let least = if unsigned { 0 } else { -count / 2 };
    Some((least, least + count - 1))
}

/// The most digits before and after the point.
pub fn digits(ty: &DataType) -> Option<(u32, u8)> {
    match *ty {
        DataType::Decimal { precision, scale } => {
            Some((precision.saturating_sub(scale).into(), scale))
        }
        _ => Some((range(ty)?.1.checked_ilog10()? + 1, 0)),
    }
}
