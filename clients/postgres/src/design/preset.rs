//! Recognises the defaults that any database can compute, by their text alone.
//!
//! Asking the server for a default's value would run the table owner's code with our rights.

use rowtide_model::design::{Literal, Preset};
use rowtide_model::{Arena, Type};

use crate::TypeInfo;

/// `expression` is as `pg_get_expr` prints it, and `ty` is the column's.
pub fn of(expression: &str, ty: &TypeInfo) -> Option<Preset> {
    let kind = ty.schema().ty;
    if is_now(expression, &kind) {
        return Some(Preset::Now);
    }
    let mut text = constant(expression, ty.native())?;
    match kind {
        Type::Bool => text.truncate(text.chars().next()?.len_utf8()),
        Type::Decimal { scale, .. } if scale > 0 => {
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            text = format!("{whole}.{fraction:0<0$}", scale as usize);
        }
        _ => {}
    }
    // Other databases have no such value, or the column would round it.
    let is_portable = |value: &Literal| !matches!(value, Literal::Verbatim(_));
    literal(&text, ty).filter(is_portable).map(Preset::Literal)
}

pub fn literal(text: &str, ty: &TypeInfo) -> Option<Literal> {
    let arena = Arena::new();
    Literal::of(&ty.decoder().decode(text.as_bytes(), &arena).ok()?)
}

pub fn is_next_number(expression: &str) -> bool {
    let argument = expression.strip_prefix("nextval(").and_then(quoted);
    argument.is_some_and(|(_, rest)| rest == "::regclass)")
}

fn is_now(expression: &str, kind: &Type) -> bool {
    let function = expression.trim_end_matches(|c: char| c.is_ascii_digit() || "()".contains(c));
    match function {
        "CURRENT_DATE" => *kind == Type::Date,
        "now"
        | "CURRENT_TIMESTAMP"
        | "LOCALTIMESTAMP"
        | "transaction_timestamp"
        | "statement_timestamp"
        | "clock_timestamp" => {
            matches!(kind, Type::Date | Type::Timestamp | Type::Instant)
        }
        _ => false,
    }
}

/// The text of a constant, under casts that change it no more than the column's type would.
fn constant(expression: &str, column_type: &str) -> Option<String> {
    let unmodified = column_type.split('(').next()?;
    let inner = expression.strip_prefix('(').and_then(|cast| {
        let (inner, ty) = cast.rsplit_once(")::")?;
        [column_type, unmodified].contains(&ty).then_some(inner)
    });
    let expression = inner.unwrap_or(expression);
    let is_number = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    if is_number(expression) || matches!(expression, "true" | "false") {
        return Some(expression.to_owned());
    }
    // The server puts every operator in parentheses, so what follows a leading constant is its type.
    let (text, rest) = quoted(expression)?;
    let ty = rest.strip_prefix("::")?;
    (ty == column_type || !ty.contains('(')).then_some(text)
}

/// The text of the string that `sql` starts with, and what follows it.
fn quoted(sql: &str) -> Option<(String, &str)> {
    let (mut text, mut rest) = (String::new(), sql.strip_prefix('\'')?);
    loop {
        let (piece, after) = rest.split_once('\'')?;
        text.push_str(piece);
        let Some(more) = after.strip_prefix('\'') else {
            return Some((text, after));
        };
        text.push('\'');
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_constants_and_the_present_are_presets() {
        let ty = |native: &str, scalar| -> TypeInfo {
            serde_json::from_value(json!({"native": native, "scalar": scalar})).unwrap()
        };
        let (int, text) = (ty("bigint", json!("int64")), ty("text", json!("text")));
        let price = json!({"decimal": {"precision": 5, "scale": 2}});
        let price = ty("numeric(5,2)", price);
        let instant = ty("timestamp with time zone", json!("instant"));
        let is = |literal| Some(Preset::Literal(literal));
        for (expression, ty, expected) in [
            ("42", &int, is(Literal::Int(42))),
            ("('-1'::integer)::bigint", &int, is(Literal::Int(-1))),
            ("1.5", &int, None),
            ("(1 + 2)", &int, None),
            ("(1)::numeric", &price, is(Literal::Decimal(vec![100], 2))),
            ("1.005", &price, None),
            ("'it''s'::text", &text, is(Literal::Text("it's".into()))),
            ("('a'::text || 'b'::text)", &text, None),
            ("'abc'::character varying(2)", &text, None),
            ("('now'::text)::date", &text, None),
            ("now()", &text, None),
            ("CURRENT_TIMESTAMP(3)", &instant, Some(Preset::Now)),
            ("CURRENT_DATE", &instant, None),
            (
                "true",
                &ty("boolean", json!("bool")),
                is(Literal::Bool(true)),
            ),
        ] {
            assert_eq!(of(expression, ty), expected, "{expression}");
        }
    }

    #[test]
    fn a_serial_default_is_the_next_number_and_nothing_more() {
        assert!(is_next_number("nextval('public.\"it''s\"'::regclass)"));
        assert!(!is_next_number("(nextval('public.s'::regclass) * 2)"));
    }
}
