//! Recognises the defaults that any database can compute, by their text alone.

use rowtide_model::design::{Literal, Preset};

use super::words::{inside, string};
use crate::definition::DataType;

/// `shown` is what follows DEFAULT. `literal` reads a constant of the column.
pub fn of(shown: &str, ty: &DataType, literal: impl Fn(&str) -> Option<Literal>) -> Option<Preset> {
    let bare = inside(shown).unwrap_or(shown);
    if is_now(bare, ty) {
        return Some(Preset::Now);
    }
    let is_number = |text: &str| text.starts_with(|it: char| it == '-' || it.is_ascii_digit());
    let unicode = ["_utf8mb4", "_utf8mb3"].map(|introducer| bare.strip_prefix(introducer));
    let text = match string(unicode.into_iter().flatten().next().unwrap_or(bare)) {
        Some(text) => text,
        None if bare.starts_with("b'") && matches!(ty, DataType::Bit(_)) => bare.into(),
        None if is_number(bare) && bare.parse::<f64>().is_ok() => bare.into(),
        None => return None,
    };
    // Other databases have no zero date.
    let is_portable = |value: &Literal| !matches!(value, Literal::Verbatim(_) | Literal::Null);
    literal(&text).filter(is_portable).map(Preset::Literal)
}

fn is_now(expression: &str, ty: &DataType) -> bool {
    let function = expression.trim_end_matches(|it: char| it.is_ascii_digit() || "()".contains(it));
    match function {
        "curdate" => *ty == DataType::Date,
        "CURRENT_TIMESTAMP" | "current_timestamp" | "now" => matches!(
            ty,
            DataType::Date | DataType::Datetime(_) | DataType::Timestamp(_)
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_constants_and_the_present_are_presets() {
        let (text, moment) = (DataType::Varchar(9), DataType::Datetime(3));
        let is = |text: &str| Some(Preset::Literal(Literal::Text(text.into())));
        for (shown, ty, expected) in [
            ("'it''s'", &text, is("it's")),
            (r"(_utf8mb4'a\'b')", &text, is("a'b")),
            ("-1.5", &text, is("-1.5")),
            ("(1 + 2)", &text, None),
            ("('a' + 'b')", &text, None),
            ("0xF09F9880", &text, None),
            ("(now())", &text, None),
            ("CURRENT_TIMESTAMP(3)", &moment, Some(Preset::Now)),
            ("(now() + interval 1 day)", &moment, None),
            ("(curdate())", &DataType::Date, Some(Preset::Now)),
        ] {
            let preset = of(shown, ty, |text| Some(Literal::Text(text.into())));
            assert_eq!(preset, expected, "{shown}");
        }
    }
}
