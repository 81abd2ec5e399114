//! What DDL does to the values of existing rows, of which the binlog says nothing.
//!
//! A wrong "unchanged" leaves a sink with wrong rows for good, and a wrong "changed" costs a copy.
//! So only the cases listed here count as unchanged.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_client_mysql::definition::{Column, DataType};

use super::filling::{Filling, filling, refilling};
use super::redefine::{Redefinition, Slot};
use crate::charset::{capacity, width};
use crate::session::{Mode, Session};
use crate::statement::{Clause, Declared};

impl Redefinition<'_> {
    /// Sets `older_rows`. Says why values may have changed, and whether those of the key may.
    pub fn judge_values(
        &self,
        slots: &mut [Slot],
        key: &[usize],
        transactional: bool,
    ) -> (Option<String>, bool) {
        if self.is_new() {
            return (None, false);
        }
        let ignores = (self.clauses.iter()).any(|clause| matches!(clause, Clause::Ignore));
        let can_undo = transactional && self.old.transactional;
        let copying = Copying {
            session: self.session,
            is_strict: !ignores
                && (self.session.has(Mode::StrictAllTables)
                    || (can_undo && self.session.has(Mode::StrictTransTables))),
            has_formulas: slots.iter().any(|slot| slot.column.generated),
        };
        let other_defaults =
            BTreeSet::from_iter(self.clauses.iter().filter_map(|clause| match clause {
                Clause::ChangeDefault(name) => Some(name.to_lowercase()),
                _ => None,
            }));
        let (mut reason, mut in_key) = (None, false);
        for (
            place,
            Slot {
                column,
                was,
                declared,
            },
        ) in slots.iter_mut().enumerate()
        {
            let name = column.name.clone();
            column.older_rows = None;
            match (*was, *declared) {
                (Some(was), _)
                    if copying.keeps_values(was, self.was_numbered(was), column, *declared) =>
                {
                    let Some(constant) = &was.older_rows else {
                        continue;
                    };
                    column.older_rows = refilling(constant, column);
                    if column.older_rows.is_some() {
                        continue;
                    }
                }
                (None, Some(declared)) if !other_defaults.contains(&name.to_lowercase()) => {
                    match filling(declared, column) {
                        Filling::Null => continue,
                        Filling::Constant(constant) => {
                            column.older_rows = Some(constant);
                            continue;
                        }
                        Filling::Unknown => {}
                    }
                }
                _ => {}
            }
            in_key |= key.contains(&place);
            reason.get_or_insert_with(|| match was {
                Some(_) => format!("a change to its column {name} may have changed values"),
                None => format!("its new column {name} has values that the binlog does not hold"),
            });
        }
        if copying.has_formulas && self.passes_a_name_on(slots) {
            reason.get_or_insert("a generated column may now be made of another column".into());
        }
        let key_is_generated = key.iter().any(|&place| slots[place].column.generated);
        let in_key = in_key || (reason.is_some() && key_is_generated);
        (reason, in_key)
    }

    /// Whether a column now has the name that another had.
    fn passes_a_name_on(&self, slots: &[Slot]) -> bool {
        let old = self.old.columns.iter();
        let ids = BTreeMap::from_iter(old.map(|it| (it.name.to_lowercase(), it.id)));
        slots.iter().any(|Slot { column, .. }| {
            (ids.get(&column.name.to_lowercase())).is_some_and(|&id| id != column.id)
        })
    }
}

/// How a statement treats the values that it copies.
struct Copying<'a> {
    session: &'a Session,
    /// Whether a value that does not fit would have failed the statement.
    is_strict: bool,
    /// Whether the table has generated columns, which may read how another column is written.
    has_formulas: bool,
}

impl Copying<'_> {
    /// `declared` is `None` for a column that only `CONVERT TO` or a key has changed.
    fn keeps_values(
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
