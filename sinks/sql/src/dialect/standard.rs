//! The pieces of SQL that all dialects spell alike.

use rowtide_model::design::{FittingKind, Literal};
use rowtide_model::{Arena, Error, Result, Value};

use super::{Dialect, Fitted, Holds, Misfit, Place};
use crate::fit::{fit, write_text};

/// `CREATE INDEX`, for a plain index.
pub fn create_index(dialect: &dyn Dialect, table: &Place, index: &Fitted) -> String {
    let is_unique = matches!(index.fitting.kind, FittingKind::Index { refuses: true, .. });
    format!(
        "CREATE {}INDEX {} ON {} ({})",
        if is_unique { "UNIQUE " } else { "" },
        dialect.quote(&index.fitting.name),
        dialect.qualified(table),
        dialect.list(&index.fitting.columns),
    )
}

/// `CONSTRAINT .. FOREIGN KEY (..) REFERENCES .. (..)`, and then what it does on delete and update.
/// `None` for another kind of fitting.
pub fn foreign_key(dialect: &dyn Dialect, key: &Fitted) -> Option<(String, String)> {
    let FittingKind::ForeignKey {
        columns,
        on_delete,
        on_update,
        ..
    } = &key.fitting.kind
    else {
        return None;
    };
    let head = format!(
        "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({})",
        dialect.quote(&key.fitting.name),
        dialect.list(&key.fitting.columns),
        dialect.qualified(key.refers_to.as_ref()?),
        dialect.list(columns),
    );
    Some((
        head,
        format!(
            "ON DELETE {} ON UPDATE {}",
            on_delete.as_sql(),
            on_update.as_sql()
        ),
    ))
}

/// A constant for a column that holds `holds`. `spell` is given the fitted value, and returns SQL
/// for those that a quoted text, a bare number or a boolean would not do for.
pub fn constant(
    dialect: &dyn Dialect,
    literal: &Literal,
    holds: &Holds,
    spell: impl FnOnce(Value<'_>) -> Result<Option<String>, Misfit>,
) -> Result<String> {
    let arena = Arena::new();
    let spelt = || {
        let value = fit(literal.value(&arena), holds, &arena)?;
        if let Some(sql) = spell(value)? {
            return Ok(sql);
        }
        let mut text = Vec::new();
        write_text(value, &mut text)?;
        let text = String::from_utf8_lossy(&text);
        Ok(match value {
            Value::Null => "NULL".to_owned(),
            Value::Bool(_) | Value::Int(_) => text.into_owned(),
            _ => dialect.literal(&text),
        })
    };
    spelt().map_err(|Misfit(why)| Error::stop(format!("its default is a value {why}")))
}

/// The fitted value that a column shows as `text`. Bytes are in hex.
pub fn value_shown<'a>(
    text: &'a str,
    holds: &Holds,
    arena: &'a Arena,
) -> Result<Value<'a>, Misfit> {
    let value = match holds {
        Holds::Bytes { .. } => {
            let bytes = hex::decode(text.trim_start_matches("\\x")).ok();
            bytes.map(|bytes| Value::Bytes(arena.alloc_slice_copy(&bytes)))
        }
        Holds::Float32 => text.parse().ok().map(Value::Float32),
        Holds::Float64 => text.parse().ok().map(Value::Float64),
        // Fitting would drop the zeros at its end.
        Holds::Decimal { .. } => Some(Value::Text(text)),
        Holds::Date | Holds::Time { .. } | Holds::Timestamp { .. } | Holds::Instant { .. } => {
            Some(fit(Value::Text(text), holds, arena).unwrap_or(Value::Verbatim(text)))
        }
        _ => return fit(Value::Text(text), holds, arena),
    };
    value.ok_or(Misfit("of another kind"))
}
