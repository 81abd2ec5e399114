//! One value to one cell of a [`Row`](crate::dialect::Row).

use rowtide_model::{Arena, Value};

use crate::dialect::{Cell, Column, Dialect, Form, Misfit};
use crate::fit::fit;

/// Appends a cell with its length. Says `false` if the value needs [`Form::Plain`].
#[inline]
pub fn push_cell(
    dialect: &dyn Dialect,
    value: Value<'_>,
    column: &Column,
    form: Form,
    arena: &Arena,
    out: &mut Vec<u8>,
) -> Result<bool, Misfit> {
    push_fitted(
        dialect,
        fit(value, &column.ty.holds, arena)?,
        column,
        form,
        out,
    )
}

#[inline]
pub fn push_fitted(
    dialect: &dyn Dialect,
    value: Value<'_>,
    column: &Column,
    form: Form,
    out: &mut Vec<u8>,
) -> Result<bool, Misfit> {
    match value {
        Value::Absent => out.extend_from_slice(&Cell::ABSENT),
        Value::Null => out.extend_from_slice(&Cell::NULL),
        value => {
            let start = out.len() + 4;
            out.extend_from_slice(&[0; 4]);
            if !dialect.encode(value, column, form, out)? {
                return Ok(false);
            }
            let length =
                i32::try_from(out.len() - start).map_err(|_| Misfit("of more than 2 GB"))?;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
    Ok(true)
}
